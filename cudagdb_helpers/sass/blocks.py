"""Cuts a kernel's code into basic blocks, and each block into the stretches that belong to one line of source."""

from __future__ import annotations

import itertools
from typing import Iterator, NamedTuple, Sequence

from ..binary.cubin import Cubin
from ..model.reports import Frame
from .instruction import SIZE, Instruction
from .listing import disassemble_section

_ENDS_BLOCK = frozenset("BRA BRX BRXU JMP JMX CALL RET EXIT".split())
_STEERS = frozenset("BRA BSSY BSYNC NOP WARPSYNC".split())


class Stretch(NamedTuple):
    instructions: tuple[Instruction, ...]
    frames: tuple[Frame, ...]  #: its line, and then the calls that it was inlined through. Some code has no line
    is_predicated: bool  #: the compiler has put one predicate on all of the line, in place of a branch around it

    @property
    def start(self) -> int:
        return self.instructions[0].offset

    @property
    def does_work(self) -> bool:
        """Return whether it does more than steer the warp."""
        return any(op.opcode not in _STEERS for op in self.instructions)


class Block(NamedTuple):
    """Holds instructions that are entered only at the first, and left only after the last."""

    section: int
    stretches: tuple[Stretch, ...]

    @property
    def instructions(self) -> list[Instruction]:
        return [op for stretch in self.stretches for op in stretch.instructions]

    @property
    def start(self) -> int:
        return self.stretches[0].start

    @property
    def last(self) -> Instruction:
        return self.stretches[-1].instructions[-1]

    @property
    def does_work(self) -> bool:
        return any(stretch.does_work for stretch in self.stretches)

    def holds(self, section: int, offset: int) -> bool:
        return section == self.section and self.start <= offset <= self.last.offset


def blocks_of(cubin: Cubin, kernel: str) -> list[Block]:
    """Return the blocks of all the code that a kernel can reach."""
    return [block for section in cubin.sections_reached_by(kernel) for block in _blocks_in(cubin, section)]


def _blocks_in(cubin: Cubin, section: int) -> Iterator[Block]:
    listing = disassemble_section(cubin, section)
    starts = {0, len(listing) * SIZE, *cubin.entries(section)}
    jumps = [op for op in listing if op.opcode in _ENDS_BLOCK and (op.opcode, op.target) != ("BRA", op.offset + SIZE)]
    starts |= {at for op in jumps for at in (op.offset + SIZE, op.target or 0)}
    edges = sorted(start // SIZE for start in starts if start <= len(listing) * SIZE)
    for first, end in zip(edges, edges[1:]):
        yield Block(section, tuple(_stretches(cubin, section, listing[first:end])))


def _stretches(cubin: Cubin, section: int, block: Sequence[Instruction]) -> Iterator[Stretch]:
    function = cubin.function_at(section, block[0].offset)

    def frames_of(op: Instruction) -> tuple[Frame, ...]:
        rows = cubin.lines.chain(section, op.offset)
        is_own = rows and rows[0].line and function and rows[0].offset >= function.start
        return tuple(Frame(row.function, row.file.path, row.line) for row in rows) if is_own else ()

    runs = [(frames, tuple(ops)) for frames, ops in itertools.groupby(block, frames_of)]
    for frames, ops in runs:
        on_line = [op for others, rest in runs if others == frames for op in rest]
        is_predicated = len({op.predicate for op in on_line}) == 1 and bool(ops[0].predicate)
        yield Stretch(ops, frames, is_predicated and on_line[-1].opcode not in _ENDS_BLOCK)
