"""Prints what the process argv[1] holds: its descriptors by kind, and the entries of its BPF hash maps."""

import collections
import ctypes
import json
import os
import platform
import re
import struct
import sys
from pathlib import Path

SYS_BPF = {"x86_64": 321, "aarch64": 280}[platform.machine()]
GET_NEXT_KEY, MAP_GET_FD_BY_ID = 4, 14
# LRU maps forget by themselves.
PLAIN_HASH = "1"
libc = ctypes.CDLL(None)


def bpf(command: int, attributes: bytes) -> int:
    return int(libc.syscall(SYS_BPF, command, ctypes.create_string_buffer(attributes), len(attributes)))


def entries(map_id: int) -> int:
    fd = bpf(MAP_GET_FD_BY_ID, struct.pack("I", map_id))
    assert fd >= 0, f"cannot open map {map_id}"
    key, previous, count = ctypes.create_string_buffer(512), 0, 0
    while bpf(GET_NEXT_KEY, struct.pack("IQQ", fd, previous, ctypes.addressof(key))) == 0:
        previous, count = ctypes.addressof(key), count + 1
    return count


process = Path("/proc", sys.argv[1])
held: collections.Counter[str] = collections.Counter()
maps = set()
for descriptor in (process / "fd").iterdir():
    try:
        target, info = os.readlink(descriptor), (process / "fdinfo" / descriptor.name).read_text()
    except FileNotFoundError:
        continue
    held[re.sub(r":\[\d+\]", "", target)] += 1
    fields = dict(re.findall(r"(\w+):\s*(\S+)", info))
    if fields.get("map_type") == PLAIN_HASH:
        maps.add(int(fields["map_id"]))
held["map entries"] = sum(map(entries, maps))
print(json.dumps(held))
