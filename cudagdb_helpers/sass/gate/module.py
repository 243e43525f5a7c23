"""Adds gates to a cubin, with the registers and the table that they need."""

from __future__ import annotations

import ctypes
import hashlib
import struct
from typing import Mapping, NamedTuple

from ...binary import elf
from ...binary.cubin import Cubin
from ...model.errors import UnavailableError
from ...model.plan_layout import layout
from ..patch import patchable
from .trampoline import SCRATCH_REGISTERS, Gate, GatedSection, GateTest, Thread

TABLE_PREFIX = "__cudafault_table_"
_RESERVED_REGISTERS = 2  # the hardware keeps a thread's two highest registers
_COMMON_BLOCK_SIZES = (384, 512, 1024)


class Gated(NamedTuple):
    image: bytes
    copies: dict[tuple[int, int], int]  #: the original offset of each copied instruction, by (section, offset)
    table: str  #: the symbol of the gates' table, which no other module or gate shares
    suspect: int  #: at the site, this register is 1 in the suspect lanes of a warp that lacks the reported thread


def add_gates(
    cubin: Cubin, tests: Mapping[tuple[int, int], GateTest], reported: Thread, block_threads: int = 0
) -> Gated:
    """Gate each (section, offset) with its test, or raise UnavailableError with the reason why that isn't safe.

    `block_threads` is the size of the blocks that it will be launched with, if that is known.
    """
    image = patchable(cubin)
    sections = {section: GatedSection(cubin, section) for section in sorted({section for section, _ in tests})}
    scratch = _add_registers(cubin, image, list(sections), block_threads)
    table = TABLE_PREFIX + hashlib.sha256(cubin.image + repr((tests, reported)).encode()).hexdigest()[:16]
    symbol, copies = _add_table(image, table), {}
    for section, offset in sorted(tests):
        gate = Gate(sections[section], offset, scratch, tests[section, offset], reported)
        gate.insert()
    for section, patch in sections.items():
        patch.write_checked(image, symbol)
        copies.update({(section, copy): original for copy, original in patch.copies.items()})
    return Gated(image.to_bytes(), copies, table, gate.temporary)


def _add_registers(cubin: Cubin, image: elf.Elf, sections: list[int], block_threads: int) -> int:
    """Give scratch registers to every kernel that can reach a gate, and return the first one's number."""
    counts = cubin.register_counts()
    kernels = {kernel for section in sections for kernel in cubin.kernels_reaching(section)}
    if not kernels or any(kernel.symbol not in counts for kernel in kernels):
        raise UnavailableError("the module doesn't record its register counts")
    first = max(counts[kernel.symbol][0] for kernel in kernels)
    first += first % 2
    needed = first + SCRATCH_REGISTERS + _RESERVED_REGISTERS
    for kernel in kernels:
        count, at = counts[kernel.symbol]
        bound = cubin.max_threads(kernel)
        sizes = filter(None, [block_threads, *([bound] if bound else _COMMON_BLOCK_SIZES)])
        limits = [65536 // (size + -size % 128) // 8 * 8 for size in sizes]  # registers are dealt to warps in fours
        if needed > 255 or any(count <= limit < needed for limit in limits):
            raise UnavailableError(f"the kernel uses {count} registers, and {needed} could make its launch fail")
        image.write(image.find(".nv.info") or 0, at, struct.pack("<I", needed))
        text = image.sections[kernel.section]
        if text.info >> 24:
            text.info = text.info & 0xFFFFFF | needed << 24
    return first


def _add_table(image: elf.Elf, name: str) -> int:
    """Define the gates' table as a zeroed global variable, and return its symbol's number."""
    number = image.find(".nv.global")
    if number is None:
        number = image.add_section(".nv.global", elf.Section(0, elf.NOBITS, 3, 0, 0, 0, 0, 0, 16, 0))
    section, size = image.sections[number], ctypes.sizeof(layout.GateTable)
    start = section.size + -section.size % 16
    section.size, section.align = start + size, max(section.align, 16)
    return image.add_object(name, number, start, size)
