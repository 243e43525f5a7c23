"""Chooses the registers that a gate borrows, and the places on the stack that keep their values meanwhile.

A gate adds no registers to a kernel, because the kernels that people debug have used all that their launch allows. It
spills four pairs below the stack pointer and reloads them before the site, so any register would do, but for two kinds.
A matrix instruction works on its registers in the background. And the compiler may leave a slow result with no
scoreboard, because it waits for a later one of its pipeline. The gate can wait for neither, so it leaves those alone.
"""

from __future__ import annotations

import itertools
from functools import cached_property
from typing import Iterable, Sequence

from ...model.errors import UnavailableError
from .. import encode
from ..effects import REGISTER, following
from ..flow import ENTRY, Flow
from ..instruction import SIZE, Instruction

#: In a warp that lacks the reported thread, this word below the stack pointer has the site's offset in suspect lanes.
SUSPECT_OFFSET = -8
SPILL_OFFSETS = (-16, -24, -32, -40)
STACK_BYTES = 48
FEWEST_REGISTERS = 24  #: no launch is limited by so few, and `setmaxnreg` can't leave a warp with fewer
_RESERVED_REGISTERS = 2  # the hardware keeps a thread's two highest registers
_FRAGMENT = 4  # the registers of a matrix operand
_SLOW_PIPELINES = (("MUFU", "F2I", "I2F", "F2F", "FRND", "POPC", "FLO", "BREV"), ("DADD", "DMUL", "DFMA"))


class Lender:
    def __init__(self, listing: Sequence[Instruction], encodings: Sequence[int], register_count: int) -> None:
        self._listing = listing
        changes_count = any(op.opcode == "USETMAXREG" for op in listing)
        self.usable = register_count - _RESERVED_REGISTERS
        self.lendable = FEWEST_REGISTERS - _RESERVED_REGISTERS if changes_count else self.usable
        self._in_background = {name for op in listing if op.opcode.endswith("GMMA") for name in _matrices(op)}
        loads = (op for op in listing if op.opcode.startswith(("LD", "ATOM", "TEX", "TLD", "SHFL")))
        self._unscored = {op.offset for op in loads if not encode.is_scoreboarded(encodings[op.offset // SIZE])}
        self._slow = _awaited_later(listing, encodings)
        self._may_be_late = {name for offset in self._unscored for name in listing[offset // SIZE].writes}

    @cached_property
    def _flow(self) -> Flow:
        return Flow(self._listing)

    def pairs(self, site: Instruction, needed: Iterable[str]) -> list[int]:
        """Return the first register of each pair to borrow at a site, sparing those that its test needs."""
        pending = (op for op, window in self._slow if site.offset in window)
        spared = {*needed, *self._in_background, *(name for op in pending for name in op.writes)}
        pairs = {n: {f"R{n}", f"R{n + 1}"} for n in range(encode.STACK_POINTER + 1, self.lendable - 1, 2)}
        free = sorted((n for n in pairs if not pairs[n] & spared), key=lambda n: bool(pairs[n] & self._may_be_late))
        settled = (n for n in free if not any(self._is_on_its_way(site, name) for name in pairs[n]))
        chosen = list(itertools.islice(settled, len(SPILL_OFFSETS)))
        if len(chosen) < len(SPILL_OFFSETS):
            raise UnavailableError(f"at `{site}`, other work may still be writing to the registers that a gate needs")
        return chosen

    def is_awaited_later(self, site: Instruction) -> bool:
        """Return whether an instruction is slow, and leaves it to a later one to signal that its result has come."""
        return any(op is site for op, _ in self._slow)

    def _is_on_its_way(self, site: Instruction, register: str) -> bool:
        writers = self._flow.definitions(site.offset, register) if register in self._may_be_late else {ENTRY}
        return bool(writers & self._unscored)


def _awaited_later(listing: Sequence[Instruction], encodings: Sequence[int]) -> list[tuple[Instruction, range]]:
    """Return the slow arithmetic that has no scoreboard, each with the offsets up to the next of its kind that has."""
    found = []
    for opcodes in _SLOW_PIPELINES:
        waiting: list[Instruction] = []
        for op in (op for op in listing if op.opcode in opcodes):
            waiting.append(op)
            if encode.is_scoreboarded(encodings[op.offset // SIZE]):
                found += [(earlier, range(earlier.offset + SIZE, op.offset + SIZE)) for earlier in waiting[:-1]]
                waiting = []
    return found


def _matrices(op: Instruction) -> set[str]:
    operands = (operand for operand in op.operands if REGISTER.match(operand))
    return {*op.writes, *(following(operand, n) for operand in operands for n in range(_FRAGMENT))}
