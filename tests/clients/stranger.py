"""Calls the lab agent's peer port at argv[2]:9477 with no certificate.

`ask` prints, for each way of asking, the bytes that came back. `flood SECONDS` keeps 600 connections open,
silent or begun with a ClientHello, and replaces them in turn, at most 3,000 a second.
"""

import collections
import contextlib
import socket
import ssl
import sys
import time

ADDRESS = (sys.argv[2], 9477)
CALL = b'{"gather":[{"describe":{}}]}'
FRAME = len(CALL).to_bytes(4, "big") + CALL
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE


def answer(stream: socket.socket) -> str:
    with stream:
        try:
            stream.sendall(FRAME)
            return stream.recv(4096).hex()
        except (ssl.SSLError, ConnectionError):
            return ""


def client_hello() -> bytes:
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing).do_handshake()
    return outgoing.read()


def flood(seconds: float) -> None:
    held: collections.deque[socket.socket] = collections.deque()
    hello, start, made = client_hello(), time.monotonic(), 0
    while time.monotonic() < start + seconds:
        with contextlib.suppress(OSError):
            held.append(socket.create_connection(ADDRESS, timeout=1))
            made += 1
            held[-1].sendall(hello if made % 2 else b"")
            if made == 600:
                print("flooding", flush=True)
        if len(held) > 600:
            held.popleft().close()
        time.sleep(max(0, start + made / 3000 - time.monotonic()))


if sys.argv[1] == "flood":
    flood(float(sys.argv[3]))
else:
    print("plain=" + answer(socket.create_connection(ADDRESS, timeout=10)))
    print("tls=" + answer(context.wrap_socket(socket.create_connection(ADDRESS, timeout=10))))
