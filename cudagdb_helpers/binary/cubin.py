"""Reads a cubin's functions, and what the compiler recorded about them."""

from __future__ import annotations

import struct
from functools import cached_property
from typing import Iterator, NamedTuple

from ..model.errors import UnavailableError
from ..model.reports import Frame
from . import elf
from .lines import LineTable
from .names import demangle

_ENTRY, _EMULATED_ATOMICS, _JUMP_TARGETS = 0x10, 0x2E, 0x34
_FRAME_SIZE, _STACK_SIZE, _MAX_STACK_SIZE = 0x11, 0x12, 0x23
_RESERVED_SHARED = 0x400  #: from sm_90 on, the system's own part comes first
_PARAM_BANK, _PARAM, _REGISTER_COUNT, _WIDE_PARAM = 0x0A, 0x17, 0x2F, 0x45


class Function(NamedTuple):
    name: str
    symbol: int
    section: int
    start: int  #: offset in its section, which optimised code shares between a kernel and its callees
    size: int
    is_kernel: bool


class Parameter(NamedTuple):
    ordinal: int
    address: int  #: its offset in constant bank 0
    size: int


class Cubin:
    def __init__(self, image: bytes) -> None:
        self.image = image
        self.elf = elf.Elf(image)
        self.architecture: int = (self.elf.flags >> 8 if image[8] >= 8 else self.elf.flags) & 0xFF
        try:
            self.symbols = self.elf.symbols()
        except (IndexError, struct.error):
            raise UnavailableError("the module's table of symbols is damaged") from None
        sections = self.elf.sections
        self.functions = [
            Function(s.name, s.number, s.section, s.value - sections[s.section].address, s.size, bool(s.other & _ENTRY))
            for s in self.symbols
            if s.kind == elf.FUNC and 0 < s.section < len(sections) and s.size
        ]

    @cached_property
    def lines(self) -> LineTable:
        return LineTable(self.elf, self.symbols)

    @property
    def build(self) -> str:
        """Return how the module was built: `debug` (-G), `lineinfo` or `release`."""
        if self.elf.find(".nv_debug_info_reg_sass") is not None:
            return "debug"
        return "lineinfo" if self.elf.find(".debug_line") is not None else "release"

    def base(self, section: int) -> int:
        """Return the address at which the section is loaded, or 0 in a cubin that the driver has not relocated."""
        return self.elf.sections[section].address

    def function_at(self, section: int, offset: int) -> Function | None:
        inside = [f for f in self.functions if f.section == section and f.start <= offset < f.start + f.size]
        return min(inside, key=lambda function: function.size, default=None)

    def frames_at(self, section: int, offset: int) -> list[Frame]:
        """Return an instruction's place, and then the calls that it was inlined through."""
        function = self.function_at(section, offset)
        name, rows = function and demangle(function.name), self.lines.chain(section, offset)
        return [Frame(demangle(r.function) if r.function else name, r.file.path, r.line) for r in rows] or [Frame(name)]

    def section_at(self, address: int) -> int | None:
        loaded = (function.section for function in self.functions if self.base(function.section))
        return next((n for n in loaded if 0 <= address - self.base(n) < self.elf.sections[n].size), None)

    def variables(self) -> list[elf.Symbol]:
        """Return the symbols of the `__device__` variables."""
        sections = (self.elf.find(".nv.global"), self.elf.find(".nv.global.init"))
        return [symbol for symbol in self.symbols if symbol.section in sections and symbol.size]

    def parameters(self, kernel: Function) -> list[Parameter]:
        info = ".nv.info." + kernel.name
        base = next((start for _, start in self._attributes(info, "<4xH2x", _PARAM_BANK)), 0)
        narrow = [(n, offset, packed >> 18) for _, n, offset, packed in self._attributes(info, "<4xHHI", _PARAM)]
        wide = [(n, offset, size) for _, n, offset, size in self._attributes(info, "<4xHHH2x", _WIDE_PARAM)]
        return sorted(Parameter(ordinal, base + offset, size) for ordinal, offset, size in narrow + wide)

    def register_counts(self) -> dict[int, tuple[int, int]]:
        """Return each function's register count and the count's offset in `.nv.info`, by symbol number."""
        counts = self._attributes(".nv.info", "<II", _REGISTER_COUNT)
        return {symbol: (count, at + 4) for at, symbol, count in counts}

    def stack_sizes(self, kernel: Function) -> list[tuple[int, int]]:
        """Return each figure for the stack that a launch needs, with the figure's offset in `.nv.info`."""
        return self._sizes_of(kernel, _STACK_SIZE, _MAX_STACK_SIZE)

    def frame_size(self, kernel: Function) -> int:
        """Return the size of the kernel's own stack frame, without those of the functions that it calls."""
        return next((size for size, _ in self._sizes_of(kernel, _FRAME_SIZE)), 0)

    def stack_size(self, kernel: Function) -> int:
        return next((size for size, _ in self._sizes_of(kernel, _STACK_SIZE)), 0)

    def _sizes_of(self, kernel: Function, *kinds: int) -> list[tuple[int, int]]:
        sizes = self._attributes(".nv.info", "<II", *kinds)
        return [(size, at + 4) for at, symbol, size in sizes if symbol == kernel.symbol]

    def static_shared_size(self, kernel: Function) -> int:
        section = self.elf.find(".nv.shared." + kernel.name)
        return 0 if section is None else self.elf.sections[section].size

    def shared_start(self, kernel: Function, static_size: int = 0) -> int | None:
        """Return where the kernel's own shared memory starts, if exactly this much of it is static."""
        start = _RESERVED_SHARED if self.architecture >= 90 else 0
        return start if self.static_shared_size(kernel) == start + static_size else None

    def kernels_reaching(self, section: int) -> list[Function]:
        """Return the kernels that can run this section's code, which is all of them when calls are indirect."""
        kernels = [function for function in self.functions if function.is_kernel]
        own = [kernel for kernel in kernels if kernel.section == section]
        if own:
            return own
        calls = list(struct.iter_unpack("<ii", self.elf.data(self.elf.find(".nv.callgraph"))))
        # Rows with a negative callee open a list; only the first list holds direct calls.
        later = [n for n, (_, callee) in enumerate(calls) if callee < -1]
        if later and any(callee >= 0 for _, callee in calls[later[0] :]):
            return kernels
        reached = {function.symbol for function in self.functions if function.section == section}
        while more := {caller for caller, callee in calls if callee in reached} - reached:
            reached |= more
        return [kernel for kernel in kernels if kernel.symbol in reached] or kernels

    def sections_reached_by(self, kernel: str) -> list[int]:
        sections = sorted({function.section for function in self.functions})
        return [n for n in sections if any(each.name == kernel for each in self.kernels_reaching(n))]

    def emulated_atomics(self, section: int) -> set[int]:
        """Return the offsets of the 32-bit accesses that stand for a 16-bit atomic."""
        lists = (value for value in self._about_code(section, _EMULATED_ATOMICS) if not len(value) % 8)
        return {offset for value in lists for (offset,) in struct.iter_unpack("<I4x", value)}

    def entries(self, section: int) -> set[int]:
        """Return the offsets at which functions start, and those that the tables of `switch` statements lead to."""
        targets = {function.start for function in self.functions if function.section == section}
        for value in self._about_code(section, _JUMP_TARGETS):
            words = struct.unpack_from(f"<{len(value) // 4}I", value)
            while len(words) > 3:  # each table follows its branch's offset, a word of flags and its length
                targets.update(words[3 : 3 + words[2]])
                words = words[3 + words[2] :]
        return targets

    def _about_code(self, section: int, attribute: int) -> Iterator[bytes]:
        infos = [".nv.info." + function.name for function in self.functions if function.section == section]
        return (value for info in infos for _, value in self._values(info, attribute))

    def _attributes(self, section: str, layout: str, *wanted: int) -> Iterator[tuple[int, ...]]:
        """Yield the offset and then the fields of each wanted attribute whose value has this `struct` layout."""
        for at, value in self._values(section, *wanted):
            if len(value) == struct.calcsize(layout):
                yield (at, *struct.unpack(layout, value))

    def _values(self, section: str, *wanted: int) -> Iterator[tuple[int, bytes]]:
        """Yield the offset and the value of each wanted attribute."""
        data, at = self.elf.data(self.elf.find(section)), 0
        while at + 4 <= len(data):
            form, attribute, size = struct.unpack_from("<BBH", data, at)
            value = data[at + 4 : at + 4 + size] if form == 4 else b""
            if attribute in wanted:
                yield at + 4, value
            at += 4 + len(value)
