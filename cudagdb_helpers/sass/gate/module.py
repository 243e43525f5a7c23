"""Adds gates to a cubin, with the stack and the table that they need."""

from __future__ import annotations

import ctypes
import hashlib
import struct
from typing import Mapping, NamedTuple

from ...binary import elf
from ...binary.cubin import Cubin, Function
from ...model.errors import UnavailableError
from ...model.plan_layout import layout
from ..patch import patchable
from .scratch import FEWEST_REGISTERS, STACK_BYTES
from .section import GatedSection
from .trampoline import Gate, GateTest, Thread

TABLE_PREFIX = "__cudafault_table_"
_UNBOUNDED = 0xFFFFFFFF  # the stack size of a recursive kernel


class Gated(NamedTuple):
    image: bytes
    copies: dict[tuple[int, int], int]  #: the original offset of each copied instruction, by (section, offset)
    exits: dict[tuple[int, int], list[int]]  #: the offsets of each gate's last instructions, by (section, offset)
    table: str  #: the symbol of the gates' table, which no other module or gate shares


def add_gates(cubin: Cubin, tests: Mapping[tuple[int, int], GateTest], reported: Thread) -> Gated:
    """Gate each (section, offset) with its test, or raise UnavailableError with the reason why that isn't safe."""
    image = patchable(cubin)
    sections = open_sections(cubin, image, sorted({section for section, _ in tests}))
    table = TABLE_PREFIX + hashlib.sha256(cubin.image + repr((tests, reported)).encode()).hexdigest()[:16]
    symbol, copies = _add_table(image, table), {}
    for section, offset in sorted(tests):
        Gate(sections[section], offset, tests[section, offset], reported).insert()
    for section, patch in sections.items():
        patch.keep_clear_of_sites()
        patch.write_checked(image, symbol)
        copies.update({(section, copy): original for copy, original in patch.copies.items()})
    exits = {(section, gate): ends for section, patch in sections.items() for gate, ends in patch.exits.items()}
    return Gated(image.to_bytes(), copies, exits, table)


def open_sections(cubin: Cubin, image: elf.Elf, numbers: list[int]) -> dict[int, GatedSection]:
    """Return sections to patch, having given the kernels that reach them the stack to spill to."""
    kernels = _kernels_reaching(cubin, numbers)
    registers, entries = min(_make_room(cubin, image, kernel) for kernel in kernels), {k.section for k in kernels}
    sections = {section: GatedSection(cubin, section, registers) for section in numbers}
    for number in entries & sections.keys():
        sections[number].await_stack_pointer()
    return sections


def _kernels_reaching(cubin: Cubin, sections: list[int]) -> set[Function]:
    kernels = {kernel for section in sections for kernel in cubin.kernels_reaching(section)}
    counts = cubin.register_counts()
    if not kernels or not all(kernel.symbol in counts and cubin.stack_sizes(kernel) for kernel in kernels):
        raise UnavailableError("the module doesn't record its register counts and stack sizes")
    return kernels


def _make_room(cubin: Cubin, image: elf.Elf, kernel: Function) -> int:
    """Give a kernel the stack that a gate spills to, and enough registers to borrow from. Return how many it has."""
    info, text = image.find(".nv.info") or 0, image.sections[kernel.section]
    for size, at in cubin.stack_sizes(kernel):
        image.write(info, at, struct.pack("<I", min(size + STACK_BYTES, _UNBOUNDED)))
    count, at = cubin.register_counts()[kernel.symbol]
    count = max(count, FEWEST_REGISTERS)
    image.write(info, at, struct.pack("<I", count))
    if text.info >> 24:
        text.info = text.info & 0xFFFFFF | count << 24
    return count


def _add_table(image: elf.Elf, name: str) -> int:
    """Define the gates' table as a zeroed global variable, and return its symbol's number."""
    number = image.find(".nv.global")
    if number is None:
        number = image.add_section(".nv.global", elf.Section(0, elf.NOBITS, 3, 0, 0, 0, 0, 0, 16, 0))
    section, size = image.sections[number], ctypes.sizeof(layout.GateTable)
    start = section.size + -section.size % 16
    section.size, section.align = start + size, max(section.align, 16)
    return image.add_object(name, number, start, size)
