"""Reads a cubin's DWARF line table, with NVIDIA's extension for inlined calls."""

from __future__ import annotations

import bisect
import posixpath
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from ..model.errors import tolerated
from .elf import Elf, Symbol

_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONSTANT_ADVANCE, _FIXED_ADVANCE = 0, 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS, _INLINED_CALL = 1, 2, 0x90  # these follow _EXTENDED


class File(NamedTuple):
    path: str
    size: int  #: its size at build time, or 0 if the compiler didn't record it


class LineEntry(NamedTuple):
    offset: int
    file: File
    line: int
    function: str | None  #: the inlined function this row is in
    caller: LineEntry | None


@dataclass
class _State:
    """Holds the registers of DWARF's line program, and the rows of its current sequence."""

    section: int = 0
    offset: int = 0
    file: int = 1
    line: int = 1
    function: str | None = None
    caller: LineEntry | None = None
    sequence: list[LineEntry] = field(default_factory=list)


class _ByteReader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, size: int, signed: bool = False) -> int:
        if self.at + size > len(self.data):
            raise IndexError("line table is cut short")
        self.at += size
        return int.from_bytes(self.data[self.at - size : self.at], "little", signed=signed)

    def leb(self, signed: bool = False) -> int:
        value = shift = 0
        while True:
            byte = self.data[self.at]
            self.at += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value

    def text(self) -> str:
        start, self.at = self.at, self.data.index(0, self.at) + 1
        return self.data[start : self.at - 1].decode(errors="replace")


class _Header:
    """Reads the part of a unit's header that follows its version and its length."""

    def __init__(self, reader: _ByteReader, version: int, end: int) -> None:
        self.step = reader.take(1)
        reader.take(2 if version == 4 else 1)
        self.line_base, self.line_range = reader.take(1, signed=True), reader.take(1)
        self.first_special = reader.take(1)
        self.arguments = [reader.take(1) for _ in range(self.first_special - 1)]  #: how many each standard opcode takes
        folders, self.files = ["", *iter(reader.text, "")], [File("", 0)]
        for name in iter(reader.text, ""):
            folder, _, size = reader.leb(), reader.leb(), reader.leb()
            self.files.append(File(posixpath.join(folders[folder], name), size))
        self.names_at = reader.take(4) if end - reader.at >= 4 else 0  #: of inlined functions' names, in `.debug_str`
        reader.at = end

    def advance(self, special: int) -> int:
        return (special - self.first_special) // self.line_range * self.step


class LineTable:
    def __init__(self, elf: Elf, symbols: list[Symbol]) -> None:
        self._elf, self._symbols = elf, symbols
        self.rows: dict[int, list[LineEntry]] = {}
        number = elf.find(".debug_line")
        if number is None:
            return
        reader = _ByteReader(elf.data(number))
        with tolerated(IndexError, ValueError, ZeroDivisionError, struct.error):  # keep the rows before the damage
            self._relocations = {entry.offset: entry for entry in elf.relocations(number)}
            while reader.at < len(reader.data):
                self._read_unit(reader)
        for rows in self.rows.values():
            rows.sort(key=lambda row: row.offset)

    def chain(self, section: int, offset: int) -> list[LineEntry]:
        """Return the source position of an instruction, then each call that it was inlined through."""
        rows = self.rows.get(section, [])
        after = bisect.bisect_left(rows, (offset + 1,))  # a row is a tuple that starts with its offset
        row, chain = rows[after - 1] if after else None, []
        while row:
            chain.append(row)
            row = row.caller
        return chain

    def _place(self, at: int, stored: int) -> tuple[int, int]:
        for number, section in enumerate(self._elf.sections):
            if section.address and section.flags & 4 and 0 <= stored - section.address < section.size:
                return number, stored - section.address
        entry = self._relocations.get(at)
        if entry is None:
            return 0, stored
        symbol = self._symbols[entry.symbol]
        start = symbol.value - self._elf.sections[symbol.section].address
        return symbol.section, start + (stored if entry.addend is None else entry.addend)

    def _read_unit(self, reader: _ByteReader) -> None:
        end = reader.take(4) + reader.at
        version, program = reader.take(2), reader.take(4) + reader.at
        header = _Header(reader, version, program) if 2 <= version <= 4 else None
        state = _State()
        while header and reader.at < end:
            code = reader.take(1)
            if code >= header.first_special:
                state.offset += header.advance(code)
                state.line += header.line_base + (code - header.first_special) % header.line_range
            elif code == _EXTENDED:
                state = self._extended(reader, header, state)
            else:
                _standard(code, reader, header, state)
            if code == _COPY or code >= header.first_special:
                file = header.files[state.file]
                state.sequence.append(LineEntry(state.offset, file, state.line, state.function, state.caller))
        reader.at = end

    def _extended(self, reader: _ByteReader, header: _Header, state: _State) -> _State:
        after = reader.leb() + reader.at
        code = reader.take(1)
        if code == _END_SEQUENCE:
            self.rows.setdefault(state.section, []).extend(state.sequence)
            state = _State(state.section, state.offset)
        elif code == _SET_ADDRESS:
            state.section, state.offset = self._place(reader.at, reader.take(8))
        elif code == _INLINED_CALL:
            row, name_at, names = reader.leb(), reader.leb(), self._elf.find(".debug_str")
            state.caller = state.sequence[row - 1] if 0 < row <= len(state.sequence) else None
            state.function = self._elf.string(names, header.names_at + name_at) if state.caller and names else None
        reader.at = after
        return state


def _standard(code: int, reader: _ByteReader, header: _Header, state: _State) -> None:
    if code == _ADVANCE_PC:
        state.offset += reader.leb() * header.step
    elif code == _ADVANCE_LINE:
        state.line += reader.leb(signed=True)
    elif code == _SET_FILE:
        state.file = reader.leb()
    elif code == _CONSTANT_ADVANCE:
        state.offset += header.advance(255)
    elif code == _FIXED_ADVANCE:
        state.offset += reader.take(2)
    else:
        for _ in range(header.arguments[code - 1]):
            reader.leb()
