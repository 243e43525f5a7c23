"""Computes an instruction's result again. An opcode, modifier or operand that isn't known here is unavailable."""

from __future__ import annotations

import re
import struct
from typing import Callable

from ..model.errors import UnavailableError
from .effects import PREDICATE, following
from .instruction import Instruction

WORD = 0xFFFFFFFF
IMMEDIATE = re.compile(r"-?0x[0-9a-f]+$")
CONSTANT = re.compile(r"c\[0x0\]\[(?:(U?R\w+)\+?)?(-?0x[0-9a-f]+)?\]$")
COPIES = ("MOV", "R2UR")
ADDS = ("IADD3", "IADD", "VIADD", "IADD32I")
_ZEROS = ("RZ", "URZ", "SRZ")
_HALF = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?$")


def signed(value: int, bits: int = 32) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def split_sign(operand: str) -> tuple[str, str]:
    """Split an operand into the `-`, `~` or `!` that is applied to it, and the rest."""
    return (operand[0], operand[1:]) if operand[:1] in ("-", "~", "!") else ("", operand)


def high_half(operand: str) -> str:
    """Return the operand that holds the upper word of a pair."""
    if match := CONSTANT.match(operand):
        return f"c[0x0][{match[1] + '+' if match[1] else ''}{int(match[2] or '0', 16) + 4:#x}]"
    return following(operand)


def _with_sign(sign: str, value: int, bits: int) -> int:
    """Apply a `-` or `~`. Negating 0 leaves a carry above the top bit, as it does in the hardware's adder."""
    return (value ^ (1 << bits) - 1) + (sign == "-") if sign else value


class Inputs:
    """Evaluates one instruction's operands. `read` gives the word in a register, a predicate or a constant."""

    def __init__(self, instruction: Instruction, read: Callable[[str], int]) -> None:
        self.instruction, self._read = instruction, read
        self.modifiers, self.sources = instruction.modifiers, instruction.sources
        self.bits = 64 if "64" in self.modifiers or "WIDE" in self.modifiers else 32  #: the result's width

    def word(self, operand: str) -> int:
        if IMMEDIATE.match(operand):
            return int(operand, 16) & WORD
        sign, name = split_sign(operand)
        value = 0 if name in _ZEROS else 1 if name in ("PT", "UPT") else self._read(name)
        return int(not value) if sign == "!" else _with_sign(sign, value, 32)

    def pair(self, operand: str) -> int:
        if IMMEDIATE.match(operand):
            return int(operand, 16) % (1 << 64)
        sign, name = split_sign(operand)
        if name.startswith("SR_"):
            raise UnavailableError(f"{name} has changed since")
        return _with_sign(sign, self.word(name) | self.word(high_half(name)) << 32, 64)

    def sized(self, operand: str) -> int:
        """Return the operand's value, read as wide as the result."""
        return self.pair(operand) if self.bits == 64 else self.word(operand)

    def number(self, operand: str) -> int:
        return self.word(operand) & WORD if "U32" in self.modifiers else signed(self.word(operand))

    def carry(self) -> int:
        carries = filter(PREDICATE.match, self.instruction.operands[-2:]) if "X" in self.modifiers else ()
        return sum(map(self.word, carries))


def _copy(inputs: Inputs) -> int:
    return inputs.sized(inputs.sources[0])


def _add(inputs: Inputs) -> int:
    return sum(map(inputs.sized, inputs.sources)) + inputs.carry()


def _multiply_add(inputs: Inputs) -> int:
    a, b, addend = inputs.sources
    return inputs.number(a) * inputs.number(b) + inputs.sized(addend) + inputs.carry()


def _shift_add(inputs: Inputs) -> int:
    """Compute LEA. A sign on the first operand applies once it has been shifted."""
    sign, first = split_sign(inputs.sources[0])
    whole, shift = inputs.word(first), inputs.word(inputs.sources[-1])
    if "HI" in inputs.modifiers:
        whole = signed(whole) if "SX32" in inputs.modifiers else whole | inputs.word(inputs.sources[2]) << 32
    shifted = whole << shift >> (32 if "HI" in inputs.modifiers else 0) & WORD
    return _with_sign(sign, shifted, 32) + inputs.word(inputs.sources[1]) + inputs.carry()


def _funnel_shift(inputs: Inputs) -> int:
    low, shift, high = map(inputs.word, inputs.sources)
    modifiers, whole = set(inputs.modifiers), low | high << 32
    shift = min(shift, 63 if {"U64", "S64"} & modifiers else 32)
    whole = signed(whole, 64) if {"S32", "S64"} & modifiers else whole
    return (whole << shift if "L" in modifiers else whole >> shift) >> (32 if "HI" in modifiers else 0)


def _logic(inputs: Inputs) -> int:
    a, b, c, table = map(inputs.word, inputs.sources)
    rows = (row for row in range(8) if table >> row & 1)
    return sum((a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) & WORD for row in rows)


def _select(inputs: Inputs) -> int:
    return inputs.sized(inputs.sources[0 if inputs.word(inputs.instruction.operands[-1]) else 1])


def _extreme(inputs: Inputs) -> int:
    return (min if inputs.word(inputs.instruction.operands[-1]) else max)(map(inputs.number, inputs.sources))


def _two_halves(inputs: Inputs) -> int:
    """Compute `HFMA2 R0, -RZ, RZ, high, low`, which makes a constant while the integer unit is busy."""
    factors, halves = inputs.sources[:2], inputs.sources[2:]
    if factors != ("-RZ", "RZ") or not all(map(_HALF.match, halves)):
        raise _cannot_redo(inputs.instruction)
    return int.from_bytes(struct.pack(">ee", *map(float, halves)), "big")


#: Gives each opcode's function, the numbers of source operands that it may have, and the modifiers that it understands.
_OPERATIONS: dict[str, tuple[Callable[[Inputs], int], tuple[int, ...], str]] = {
    **dict.fromkeys((*COPIES, "S2R", "S2UR", "CS2R"), (_copy, (1,), "32 64")),
    **dict.fromkeys(ADDS, (_add, (2, 3), "X 64")),
    **dict.fromkeys(("IMNMX", "VIMNMX"), (_extreme, (2,), "U32 S32")),
    "IMAD": (_multiply_add, (3,), "WIDE U32 X MOV SHL IADD"),
    "LEA": (_shift_add, (3, 4), "HI X SX32"),
    "SHF": (_funnel_shift, (3,), "L R HI U32 S32 U64 S64"),
    "LOP3": (_logic, (4,), "LUT"),
    "SEL": (_select, (2,), "64"),
    "HFMA2": (_two_halves, (4,), "MMA"),
}


def _cannot_redo(instruction: Instruction) -> UnavailableError:
    return UnavailableError(f"its register has been overwritten, and {instruction.opcode} can't be redone")


def compute(inputs: Inputs) -> int:
    """Return the instruction's result, with any carry left above its top bit."""
    function, source_counts, modifiers = _OPERATIONS.get(inputs.instruction.operation, (None, (), ""))
    if not function or len(inputs.sources) not in source_counts or set(inputs.modifiers) - set(modifiers.split()):
        raise _cannot_redo(inputs.instruction)
    return function(inputs)
