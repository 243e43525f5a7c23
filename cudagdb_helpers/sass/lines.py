"""A cubin's DWARF line table, with NVIDIA's extension for inlined calls."""

from __future__ import annotations

import bisect
import posixpath
import struct
from typing import NamedTuple

from .elf import Elf, Symbol

_END_SEQUENCE, _SET_ADDRESS, _INLINED_CALL = 1, 2, 0x90


class File(NamedTuple):
    path: str
    size: int  #: at build time; 0 if the compiler didn't record it


class Row(NamedTuple):
    offset: int
    file: File
    line: int
    function: str | None  #: the inlined function this row is in
    caller: Row | None


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, size: int) -> int:
        if self.at + size > len(self.data):
            raise IndexError("line table is cut short")
        self.at += size
        return int.from_bytes(self.data[self.at - size : self.at], "little")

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


class LineTable:
    def __init__(self, elf: Elf, symbols: list[Symbol]) -> None:
        self._elf, self._symbols = elf, symbols
        self.rows: dict[int, list[Row]] = {}
        number = elf.find(".debug_line")
        if number is None:
            return
        self._relocations = {entry.offset: entry for entry in elf.relocations(number)}
        reader = _Reader(elf.data(number))
        try:
            while reader.at < len(reader.data):
                self._read_unit(reader)
        except (IndexError, ValueError, struct.error):
            pass  # keep the rows before the damage
        for rows in self.rows.values():
            rows.sort(key=lambda row: row.offset)
        self._offsets = {section: [row.offset for row in rows] for section, rows in self.rows.items()}

    def chain(self, section: int, offset: int) -> list[Row]:
        """The source position of an instruction, then each call that it was inlined through."""
        if section not in self.rows:
            return []
        at = bisect.bisect_right(self._offsets[section], offset)
        row, chain = self.rows[section][at - 1] if at else None, []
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

    def _read_unit(self, reader: _Reader) -> None:
        end = reader.take(4) + reader.at
        version = reader.take(2)
        program = reader.take(4) + reader.at
        if not 2 <= version <= 4:
            reader.at = end
            return
        step = reader.take(1)
        reader.take(2 if version == 4 else 1)
        line_base, line_range, first_special = struct.unpack("<bBB", reader.take(3).to_bytes(3, "little"))
        arguments = [reader.take(1) for _ in range(first_special - 1)]
        folders, files = ["", *iter(reader.text, "")], [File("", 0)]
        for name in iter(reader.text, ""):
            folder, _, size = reader.leb(), reader.leb(), reader.leb()
            files.append(File(posixpath.join(folders[folder], name), size))
        names, names_at = self._elf.find(".debug_str"), reader.take(4) if program - reader.at >= 4 else 0
        reader.at = program
        section, offset, file, line = 0, 0, 1, 1
        function, caller = None, None
        sequence: list[Row] = []
        while reader.at < end:
            code = reader.take(1)
            if code >= first_special:
                offset += (code - first_special) // line_range * step
                line += line_base + (code - first_special) % line_range
            elif code == 0:
                after = reader.leb() + reader.at
                extended = reader.take(1)
                if extended == _END_SEQUENCE:
                    self.rows.setdefault(section, []).extend(sequence)
                    sequence, file, line, function, caller = [], 1, 1, None, None
                elif extended == _SET_ADDRESS:
                    section, offset = self._place(reader.at, reader.take(8))
                elif extended == _INLINED_CALL:
                    context, name_at = reader.leb(), reader.leb()
                    caller = sequence[context - 1] if 0 < context <= len(sequence) else None
                    function = self._elf.string(names, names_at + name_at) if caller and names else None
                reader.at = after
            elif code == 2:
                offset += reader.leb() * step
            elif code == 3:
                line += reader.leb(signed=True)
            elif code == 4:
                file = reader.leb()
            elif code == 8:
                offset += (255 - first_special) // line_range * step
            elif code == 9:
                offset += reader.take(2)
            else:
                for _ in range(arguments[code - 1]):
                    reader.leb()
            if code == 1 or code >= first_special:
                sequence.append(Row(offset, files[file], line, function, caller))
