"""Checks the limits of the metrics port at argv[1]:argv[2]."""

import socket
import sys
import time

ADDRESS = (sys.argv[1], int(sys.argv[2]))
SCRAPE = b"GET /metrics HTTP/1.0\r\n\r\n"


def status(request: bytes) -> bytes:
    """Empty if the agent hangs up with no reply."""
    time.sleep(0.15)
    with socket.create_connection(ADDRESS, timeout=5) as connection:
        try:
            connection.sendall(request)
            return connection.recv(12)[9:]
        except ConnectionError:
            return b""


assert status(SCRAPE) == b"200"
assert status(b"GET /debug HTTP/1.0\r\n\r\n") == b"404"
assert status(b"POST /metrics HTTP/1.0\r\n\r\n") == b"405"
assert status(b"GET /metrics HTTP/1.0\r\nPadding: " + b"x" * 9000 + b"\r\n\r\n") in (b"431", b"")
time.sleep(0.5)
idle = [socket.create_connection(ADDRESS, timeout=30) for _ in range(4)]
assert status(SCRAPE) == b"", "a fifth connection from one address was served"
print("full", flush=True)
assert all(connection.recv(1) == b"" for connection in idle)
assert status(SCRAPE) == b"200"
print("freed", flush=True)
