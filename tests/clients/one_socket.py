"""Asks the resolver at argv[1] for argv[2] again and again from one socket, as nginx and c-ares do.

After a query that gets no reply it waits for SIGUSR1.
"""

import signal
import socket
import sys
import time

labels = b"".join(bytes([len(label)]) + label.encode() for label in sys.argv[2].split("."))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
with socket.socket(type=socket.SOCK_DGRAM) as resolver:
    resolver.connect((sys.argv[1], 53))
    resolver.settimeout(1)
    for number in range(600):
        resolver.send(number.to_bytes(2, "big") + b"\1\0\0\1\0\0\0\0\0\0" + labels + b"\0\0\1\0\1")
        try:
            resolver.recv(512)
            print("ok", flush=True)
            time.sleep(0.2)
        except OSError:
            print("timeout", flush=True)
            signal.sigwait([signal.SIGUSR1])
