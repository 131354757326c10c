"""Sends the resolver at argv[1] a bounded burst of malformed, cut and misleading DNS packets."""

import random
import socket
import sys

HEADER = b"\x00\x07\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00"
A_RECORD = b"\x00\x01\x00\x01"
ESCAPE = HEADER + b"\x05\x1b[2J\n\x04test\x00" + A_RECORD
LOOP = HEADER + b"\xc0\x0c" + A_RECORD
CROWDED = HEADER[:4] + b"\xff\xff" * 4 + ESCAPE[12:]

dice = random.Random(5)
with socket.socket(type=socket.SOCK_DGRAM) as sender:
    packets = [ESCAPE, LOOP, CROWDED, HEADER + b"\x3f" * 1400]
    packets += [ESCAPE[:end] for end in range(1, len(ESCAPE))]
    packets += [HEADER + dice.randbytes(dice.randrange(80)) for _ in range(int(sys.argv[2]))]
    for packet in packets:
        sender.sendto(packet, (sys.argv[1], 53))
