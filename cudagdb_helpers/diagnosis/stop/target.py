"""Says which thread to stop, and finds the instructions in a module to stop it at."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from ...binary.cubin import Cubin, Function
from ...binary.names import demangle, file_name, identifier, stem
from ...model.kinds import Kind
from ...model.reports import Fault, Frame, Record
from ...model.stops import Waypoint, Write
from ...sass import floats
from ...sass.gate.module import Gated
from ...sass.instruction import SIZE, Instruction
from ...sass.listing import disassemble_section

_MAX_FUNCTIONS = 8
_MAX_SITES = 64
_NOISE = frozenset({"const", "volatile", "void", "restrict", "__restrict__", "abi"})


class Location(NamedTuple):
    sites: list[tuple[int, int]]  #: (section, offset)
    fallback: str | None = None  #: where the sites are instead, if the report's offset doesn't fit this module


class Patch(NamedTuple):
    """Pairs a gated module with its original, which analysis uses so that the gate never shows."""

    original: Cubin
    record: Record
    location: Location
    gated: Gated


@dataclass
class Target:
    fault: Fault
    index: tuple[str, int] | None = None
    condition: str | None = None
    write: Write | None = None  #: in place of a fault, the store that gave it its value
    sites: tuple[tuple[int, int], ...] | None = None  #: if they are known, as they are in the one module of a replay
    waypoint: Waypoint | None = None
    ordinary: Target | None = None  #: what was armed before this one, which has a waypoint

    @property
    def record(self) -> Record:
        return self.fault.first

    @property
    def by_hand(self) -> bool:
        """Return whether the user, and not the report's address, says which hit to stop at."""
        return bool(self.index or self.condition) or (self.record.address is None and not self.record.trapped)

    @property
    def makes_nan(self) -> bool:
        """Return whether the site is arithmetic, and not an access."""
        return self.record.kind == Kind.NAN and not self.record.trapped

    def name_patterns(self) -> list[bytes]:
        """Return byte strings, one of which is in any module or library that holds the site."""
        names = [stem(frame.function) for frame in self.record.frames if frame.function]
        spelled = [form for name in names for form in (f"{len(name)}{name}", f"\0{name}\0")]
        return [pattern.encode() for pattern in spelled or [file_name(self.record.frame.file or "\0\0")]]

    def locate(self, cubin: Cubin) -> Location:
        """Return the reported instruction if this build has it, and otherwise the similar accesses on its line."""
        frame = self.record.frame
        if self.sites is not None:
            return Location(list(self.sites))
        if self.makes_nan:
            return Location(_where_nan_is_made(cubin, frame))
        named = [function for caller in self.record.frames for function in _functions_named(cubin, caller)]
        if frame.offset is not None:
            for name in dict.fromkeys(identifier(demangle(function.name)) for function in named):
                exact = [(f.section, f.start + frame.offset) for f in named if identifier(demangle(f.name)) == name]
                if exact := [site for site in dict.fromkeys(exact) if self._is_reported(cubin, *site)]:
                    return Location(self._with_unrolled(cubin, exact))
        has_lines = bool(frame.file and frame.line and cubin.lines.rows)
        functions = named or (cubin.functions if has_lines and not frame.function else [])
        code = dict.fromkeys((f.section, at) for f in functions for at in range(f.start, f.start + f.size, SIZE))
        places = [site for site in code if not has_lines or _is_on_line(cubin, frame, *site)]
        sites = self._similar_accesses(cubin, places)
        if not sites and self.record.access is None and not self.record.trapped:
            sites = list({section: (section, offset) for section, offset in reversed(places)}.values())
        if frame.offset is None or not sites:
            return Location(sites)
        place = f"{file_name(frame.file or '')}:{frame.line}" if has_lines else identifier(frame.function)
        return Location(sites, place)

    def _with_unrolled(self, cubin: Cubin, exact: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Add an unrolled loop's other copies of a shared access, since a trap in one could end the kernel first."""
        if self.record.space != "shared" or self.by_hand:
            return exact
        copies = [
            (section, instruction.offset)
            for section, offset in exact
            for instruction in disassemble_section(cubin, section)
            if self._fits(instruction, same_size=True)
            and _lines(cubin, section, instruction.offset) == _lines(cubin, section, offset) != []
        ]
        return list(dict.fromkeys(exact + copies))[:_MAX_SITES]

    def _is_reported(self, cubin: Cubin, section: int, offset: int) -> bool:
        frame = self.record.frame
        if offset % SIZE or offset >= cubin.elf.sections[section].size:
            return False
        if frame.line and cubin.lines.rows and not _is_on_line(cubin, frame, section, offset):
            return False
        same_size = offset not in cubin.emulated_atomics(section)  # memcheck reports 2 bytes for those
        return self.record.access is None or self._fits(disassemble_section(cubin, section)[offset // SIZE], same_size)

    def _fits(self, instruction: Instruction, same_size: bool) -> bool:
        record = self.record
        return any(
            access.direction == (record.access or access.direction)
            and not (self.write and access.direction == "read")
            and not (record.kind == Kind.NAN and access.direction == "write")
            and access.space in ("generic", record.space or access.space)
            and (not same_size or record.size in (access.size, None) or record.access == "atomic")
            for access in instruction.accesses
        )

    def _similar_accesses(self, cubin: Cubin, places: list[tuple[int, int]]) -> list[tuple[int, int]]:
        sections = list(dict.fromkeys(section for section, _ in places))[:_MAX_FUNCTIONS]
        listings = {section: disassemble_section(cubin, section) for section in sections}
        sites = [(n, at) for n, at in places if n in listings and self._fits(listings[n][at // SIZE], same_size=False)]
        return sites if self.record.trapped else sites[:_MAX_SITES]  # a trap may be at any of them


def _where_nan_is_made(cubin: Cubin, frame: Frame) -> list[tuple[int, int]]:
    """Return the instruction and, if it is in one of the compiler's routines, those that see its operands first."""
    sites = []
    for function in (f for f in cubin.functions if f.name == frame.function and (frame.offset or 0) < f.size):
        routine = floats.in_routine(function.name)
        kernels = cubin.kernels_reaching(function.section) if routine else []
        for section in dict.fromkeys(kernel.section for kernel in kernels[:_MAX_FUNCTIONS]):
            earlier = floats.with_operands(disassemble_section(cubin, section), routine)
            sites += [(section, op.offset) for op in earlier if cubin.function_at(section, op.offset) != function]
        sites = [*sites[:_MAX_SITES], (function.section, function.start + (frame.offset or 0))]
    return sites


def is_branched_past(cubin: Cubin, section: int, offset: int) -> bool:
    """Return whether a branch leads to the next instruction, from where cuda-gdb would move warps to a breakpoint."""
    return any(op.opcode == "BRA" and op.target == offset + SIZE for op in disassemble_section(cubin, section))


def _lines(cubin: Cubin, section: int, offset: int) -> list[tuple[str, int]]:
    return [(row.file.path, row.line) for row in cubin.lines.chain(section, offset)]


def _is_on_line(cubin: Cubin, frame: Frame, section: int, offset: int) -> bool:
    name = file_name(frame.file or "")
    # A kernel compiled at run time may get a new temporary name each time.
    temporary = re.match(r"[0-9a-f]{16}|tmp", name)
    rows = cubin.lines.chain(section, offset)
    return any(row.line == frame.line and (temporary or file_name(row.file.path) == name) for row in rows)


def _words(name: str) -> Counter[str]:
    name = re.sub(r"\([a-z ]+\)(?=-?\d)|\bT\d+\b|(?<=\d)[ul]+\b", "", name).replace("true", "1").replace("false", "0")
    return Counter(word for word in re.findall(r"\w+|\*", name) if word not in _NOISE)


def _functions_named(cubin: Cubin, frame: Frame) -> list[Function]:
    """Return the functions that a frame may name. Of a template's instances and overloads, only the closest count."""
    if not frame.function:
        return []
    name, spelled = identifier(frame.function), stem(frame.function)
    same = [f for f in cubin.functions if f.name == frame.function]
    same = same or [
        f for f in cubin.functions if spelled in f.name and name in (identifier(f.name), identifier(demangle(f.name)))
    ]
    if len(same) < 2:
        return same
    wanted = _words(frame.function)
    missing = {function: sum((wanted - _words(demangle(function.name))).values()) for function in same}
    return [function for function in same if missing[function] == min(missing.values())][:_MAX_FUNCTIONS]
