"""Splits and joins fat binaries, which hold one module for several architectures."""

from __future__ import annotations

import struct
import tempfile
from pathlib import Path
from typing import Iterator, NamedTuple

from ..model.errors import UnavailableError
from ..toolchain.programs import run_tool
from . import elf

MAGIC = struct.pack("<I", 0xBA55ED50)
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
        cubins = extract_cubins(join([self]))
        if not cubins:
            raise UnavailableError("cuobjdump could not unpack the module")
        return cubins[0]

    def holding(self, cubin: bytes) -> Entry:
        """Return this entry with another cubin in it, not compressed."""
        header, payload = bytearray(self.header), cubin + bytes(-len(cubin) % 8)
        struct.pack_into("<QI", header, 8, len(payload), 0)
        struct.pack_into("<Q", header, 40, int.from_bytes(header[40:48], "little") & ~_COMPRESSED)
        struct.pack_into("<Q", header, 56, 0)
        return Entry(bytes(header), payload)


def embedded_in(program: str) -> Iterator[bytes]:
    """Yield the fat binaries that lie in a program's file."""
    data, at = Path(program).read_bytes(), 0
    while 0 <= (at := data.find(MAGIC + struct.pack("<HH", 1, _HEADER.size), at)) <= len(data) - _HEADER.size:
        start, at = at, at + _HEADER.size + _HEADER.unpack_from(data, at)[3]
        yield data[start:at]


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


def runnable_on(entries: list[Entry], architectures: set[int]) -> list[int]:
    """Return, in order, the places of the entries that any of these GPUs would run."""
    return sorted({n for architecture in architectures for n in runnable(entries, architecture)})


def runnable(entries: list[Entry], device: int) -> list[int]:
    """Return the positions of the cubins that the driver would choose for this architecture."""
    fits = {n: e.architecture for n, e in enumerate(entries) if e.is_cubin and e.architecture <= device}
    best = max((built_for for built_for in fits.values() if built_for // 10 == device // 10), default=None)
    return [n for n, built_for in fits.items() if built_for == best]


def extract_cubins(container: bytes | Path) -> list[bytes]:
    """Return every cubin in a fat binary, or in a program or library on disk."""
    with tempfile.TemporaryDirectory(prefix="cudafault-") as folder:
        path = container.resolve() if isinstance(container, Path) else Path(folder, "module.fatbin")
        if isinstance(container, bytes):
            path.write_bytes(container)
        run_tool("cuobjdump", ["-xelf", "all", str(path)], folder)
        return [cubin.read_bytes() for cubin in sorted(Path(folder).glob("*.cubin"))]
