"""Reads and edits just enough ELF64 to read a cubin or a dump's tables, and to grow a cubin."""

from __future__ import annotations

import struct
from dataclasses import astuple, dataclass
from typing import Callable, Iterator, NamedTuple

from ..model.errors import UnavailableError

MAGIC = b"\x7fELF"
EM_CUDA = 190
RELA, NOBITS, REL = 4, 8, 9
OBJECT, FUNC = 1, 2
HEADER_SIZE = 64
SECTION = struct.Struct("<IIQQQQIIQQ")
SEGMENT = struct.Struct("<IIQQQQQQ")
SYMBOL = struct.Struct("<IBBHQQ")
_PAGE = 1024


@dataclass
class Section:
    name_at: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int
    entry_size: int


class Symbol(NamedTuple):
    number: int
    name: str
    kind: int
    other: int
    section: int
    value: int
    size: int


class Relocation(NamedTuple):
    offset: int
    symbol: int
    addend: int | None


def section_table(read: Callable[[int, int], bytes]) -> list[Section]:
    start, count = struct.unpack("<Q12xH", read(0x28, 22))
    if start and not count:  # too many for the header, so the first section holds the number
        count = SECTION.unpack(read(start, SECTION.size))[5]
    return [Section(*row) for row in SECTION.iter_unpack(read(start, count * SECTION.size))]


def image_size(read: Callable[[int, int], bytes]) -> int:
    """Return the length of an ELF image that is known only by where it starts."""
    segments_at, sections_at, segments = struct.unpack("<QQ8xH", read(0x20, 26))
    sections = section_table(read)
    ends = [segments_at + segments * SEGMENT.size, sections_at + len(sections) * SECTION.size]
    return int(max(ends + [s.offset + s.size for s in sections if s.kind != NOBITS]))


class Elf:
    def __init__(self, image: bytes) -> None:
        if image[:5] != MAGIC + b"\x02" or len(image) < HEADER_SIZE:
            raise UnavailableError("it is not a 64-bit ELF image")
        self.body = bytearray(image)
        segments_at, sections_at, self.flags = struct.unpack_from("<QQI", image, 0x20)
        segments, _, count, self._names = struct.unpack_from("<HHHH", image, 0x38)
        try:
            self.sections = [Section(*SECTION.unpack_from(image, sections_at + n * SECTION.size)) for n in range(count)]
            self._segments = [list(SEGMENT.unpack_from(image, segments_at + n * SEGMENT.size)) for n in range(segments)]
        except struct.error:
            raise UnavailableError("the ELF image is cut short") from None
        if not self._names < count:
            raise UnavailableError("the ELF image is damaged: it has no table of section names")
        self._segments_at = segments_at
        self._numbers = {self.string(self._names, s.name_at): n for n, s in enumerate(self.sections)}

    def find(self, name: str) -> int | None:
        return self._numbers.get(name)

    def name(self, number: int) -> str:
        return self.string(self._names, self.sections[number].name_at)

    def data(self, number: int | None) -> bytes:
        if number is None or self.sections[number].kind == NOBITS:
            return b""
        section = self.sections[number]
        return bytes(self.body[section.offset : section.offset + section.size])

    def string(self, table: int, at: int) -> str:
        start = self.sections[table].offset + at
        return self.body[start : self.body.find(0, start)].decode(errors="replace")

    def symbols(self) -> list[Symbol]:
        table = self.find(".symtab")
        if table is None:
            return []
        names = self.sections[table].link
        return [
            Symbol(number, self.string(names, name), info & 15, other, section, value, size)
            for number, (name, info, other, section, value, size) in enumerate(SYMBOL.iter_unpack(self.data(table)))
        ]

    def relocations(self, target: int) -> Iterator[Relocation]:
        for number, section in enumerate(self.sections):
            if section.info == target and section.kind in (REL, RELA):
                for row in struct.iter_unpack("<QIIq" if section.kind == RELA else "<QII", self.data(number)):
                    yield Relocation(row[0], row[2], row[3] if section.kind == RELA else None)

    def write(self, number: int, at: int, data: bytes) -> None:
        start = self.sections[number].offset + at
        self.body[start : start + len(data)] = data

    def grow(self, number: int, data: bytes) -> int:
        """Append data to a section, moving all that follows it, and return the data's offset in the section."""
        section = self.sections[number]
        end, start = section.offset + section.size, section.size
        shift = len(data) + -len(data) % _PAGE  # keeps every later section aligned
        self.body[end:end] = data.ljust(shift, b"\0")
        for other in self.sections:
            if other is not section and other.offset >= end:
                other.offset += shift
        for segment in self._segments:
            if segment[2] >= end:
                segment[2] += shift
            elif segment[2] + segment[5] >= end:
                more = len(data) if segment[2] + segment[5] == end else shift
                segment[5] += more
                segment[6] += more
        if self._segments_at >= end:
            self._segments_at += shift
        section.size += len(data)
        return start

    def add_section(self, name: str, section: Section) -> int:
        section.name_at = self.grow(self._names, name.encode() + b"\0")
        self.body += bytes(16 - len(self.body) % 8)
        section.offset = len(self.body) - 8
        self.sections.append(section)
        self._numbers[name] = len(self.sections) - 1
        return len(self.sections) - 1

    def add_object(self, name: str, section: int, value: int, size: int) -> int:
        """Define a global data symbol and return its number."""
        table = self._numbers[".symtab"]
        name_at = self.grow(self.sections[table].link, name.encode() + b"\0")
        return self.grow(table, SYMBOL.pack(name_at, 1 << 4 | OBJECT, 0, section, value, size)) // SYMBOL.size

    def to_bytes(self) -> bytes:
        """Return the image with fresh tables at its end, which is where the driver takes its length from."""
        image = self.body + bytes(-len(self.body) % 8)
        sections_at = len(image)
        image += b"".join(SECTION.pack(*astuple(section)) for section in self.sections)
        segments_at = len(image) if self._segments else 0
        for kind, flags, offset, *rest in self._segments:
            image += SEGMENT.pack(kind, flags, segments_at if offset == self._segments_at else offset, *rest)
        struct.pack_into("<QQ", image, 0x20, segments_at, sections_at)
        struct.pack_into("<H", image, 0x3C, len(self.sections))
        return bytes(image)
