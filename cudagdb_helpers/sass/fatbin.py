"""Fat binaries: the container that holds one module for several architectures."""

from __future__ import annotations

import struct
from typing import NamedTuple

from ..errors import UnavailableError
from . import binutils, elf

MAGIC = struct.pack("<I", 0xBA55ED50)
WRAPPER_MAGIC = struct.pack("<I", 0x466243B1)
_HEADER = struct.Struct("<4sHHQ")
_CUBIN = 2
_COMPRESSED = 0x1000 | 0x2000 | 0x8000


class Entry(NamedTuple):
    header: bytes
    payload: bytes

    @property
    def is_cubin(self) -> bool:
        return self.header[0] == _CUBIN

    @property
    def architecture(self) -> int:
        return int.from_bytes(self.header[28:32], "little")

    def cubin(self) -> bytes:
        if not int.from_bytes(self.header[40:48], "little") & _COMPRESSED and self.payload.startswith(elf.MAGIC):
            return self.payload
        cubins = binutils.extract_cubins(join([self]))
        if not cubins:
            raise UnavailableError("cuobjdump could not unpack the module")
        return cubins[0]

    def holding(self, cubin: bytes) -> Entry:
        """This entry with another cubin in it, not compressed."""
        header, payload = bytearray(self.header), cubin + bytes(-len(cubin) % 8)
        struct.pack_into("<QI", header, 8, len(payload), 0)
        struct.pack_into("<Q", header, 40, int.from_bytes(header[40:48], "little") & ~_COMPRESSED)
        struct.pack_into("<Q", header, 56, 0)
        return Entry(bytes(header), payload)


def image_size(header: bytes) -> int:
    _, _, header_size, size = _HEADER.unpack_from(header)
    return int(header_size + size)


def split(image: bytes) -> list[Entry]:
    entries, at = [], _HEADER.unpack_from(image)[2]
    while at + 64 <= len(image):
        header_size, size = struct.unpack_from("<IQ", image, at + 4)
        if header_size < 64:
            raise UnavailableError("the fat binary has a layout that this tool doesn't know")
        entries.append(Entry(image[at : at + header_size], image[at + header_size : at + header_size + size]))
        at += header_size + size
    return entries


def join(entries: list[Entry]) -> bytes:
    body = b"".join(entry.header + entry.payload for entry in entries)
    return _HEADER.pack(MAGIC, 1, _HEADER.size, len(body)) + body


def runnable(entries: list[Entry], device: int) -> list[int]:
    """The positions of the cubins that the driver would choose for this architecture."""
    fits = {n: e.architecture for n, e in enumerate(entries) if e.is_cubin and e.architecture <= device}
    best = max((found for found in fits.values() if found // 10 == device // 10), default=None)
    return [n for n, found in fits.items() if found == best]
