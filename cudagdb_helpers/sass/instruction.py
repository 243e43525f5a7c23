"""Parses one disassembled instruction, and tells what it writes, where it goes and what memory it touches."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Callable, NamedTuple

from .effects import PREDICATE, REGISTER, following, results_of, without_uniform, written_by

SIZE = 16
WINDOW_MASK = 0xFFFFFF  #: shared and local addresses are 24-bit offsets into a window

_MEMORY = {
    "LD": ("generic", "read"), "LDG": ("global", "read"), "LDS": ("shared", "read"), "LDSM": ("shared", "read"),
    "LDL": ("local", "read"), "ST": ("generic", "write"), "STG": ("global", "write"), "STS": ("shared", "write"),
    "STSM": ("shared", "write"), "STL": ("local", "write"), "ATOM": ("generic", "atomic"),
    "ATOMG": ("global", "atomic"), "ATOMS": ("shared", "atomic"), "RED": ("generic", "atomic"),
    "REDG": ("global", "atomic"),
}  # fmt: skip
_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "S64": 8, "U64": 8, "F64": 8, "128": 16, "256": 32}


class Term(NamedTuple):
    register: str
    wide: bool  #: whether the next register is its high word
    scale: int


class Access(NamedTuple):
    space: str
    direction: str
    size: int
    terms: tuple[Term, ...]
    displacement: int
    only_if: str | None = None  #: an asynchronous copy reads nothing, and fills with zeros, unless this predicate holds
    partial: bool = False  #: the address's low bits count the bytes that are filled with zeros instead of read

    @property
    def registers(self) -> list[str]:
        """Return the registers that the address is made from, high words included."""
        return [following(term.register, n) for term in self.terms for n in range(1 + term.wide)]

    def address(self, read: Callable[[str], int]) -> int:
        total = self.displacement
        for term in self.terms:
            high = read(following(term.register)) << 32 if term.wide else 0
            total += (read(term.register) | high) * term.scale
        return total & (WINDOW_MASK if self.space in ("shared", "local") else (1 << 64) - 1)


@dataclass(frozen=True)
class Instruction:
    offset: int
    predicate: str | None  #: the predicate that it runs under, such as `P0` or `!P0`
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]

    @classmethod
    def parse(cls, offset: int, text: str) -> Instruction:
        words = re.sub(r'\(\*"[^"]*"\*\)|\.reuse', "", text).strip(" ;").split(None, 1) or ["?"]
        predicate = None
        if words[0].startswith("@") and len(words) > 1:
            predicate, words = words[0][1:], words[1].split(None, 1)
        opcode, *modifiers = words[0].split(".")
        operands = tuple(part.strip() for part in words[1].split(",")) if len(words) > 1 else ()
        return cls(offset, None if predicate == "PT" else predicate, opcode, tuple(modifiers), operands)

    def __str__(self) -> str:
        prefix = f"@{self.predicate} " if self.predicate else ""
        return f"{prefix}{'.'.join((self.opcode, *self.modifiers))} {', '.join(self.operands)}".strip()

    @property
    def target(self) -> int | None:
        """Return where a direct branch, or a call within the section, goes."""
        if self.opcode == "BRA" or (self.opcode == "CALL" and "REL" in self.modifiers):
            last = self.operands[-1].split()[-1]
            return int(last, 16) if re.fullmatch(r"0x[0-9a-f]+", last) else None
        return None

    @property
    def falls_through(self) -> bool:
        if self.predicate or self.opcode not in ("BRA", "BRX", "JMP", "JMX", "EXIT", "RET"):
            return True
        return self.opcode in ("BRA", "EXIT") and len(self.operands) > (self.opcode == "BRA")

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        brackets = [operand for operand in self.operands if operand.endswith("]")]
        size = next((_SIZES[modifier] for modifier in self.modifiers if modifier in _SIZES), 4)
        if self.predicate == "!PT":  # never runs: the compiler's way of waiting on a scoreboard
            return ()
        if self.opcode == "LDGSTS" and len(brackets) == 2:
            kinds = [("global", "read", brackets[1]), ("shared", "write", brackets[0])]
        elif self.opcode in _MEMORY and brackets:
            kinds = [(*_MEMORY[self.opcode], brackets[0])]
            size = 16 if self.opcode in ("LDSM", "STSM") else size
        else:
            return ()
        parsed = (self._access(space, direction, size, operand) for space, direction, operand in kinds)
        return tuple(filter(None, parsed))

    def access(self, space: str | None = None) -> Access | None:
        """Return the instruction's memory access. If it makes two, return the one in this space."""
        return next((access for access in self.accesses if access.space == space), next(iter(self.accesses), None))

    def _access(self, space: str, direction: str, size: int, operand: str) -> Access | None:
        terms, displacement = [], 0
        for part in operand[operand.rindex("[") + 1 : -1].split("+"):
            name, *suffixes = part.strip().split(".")
            if re.fullmatch(r"-?0x[0-9a-f]+", name):
                displacement += int(name, 16)
            elif REGISTER.match(name):
                wide = space in ("global", "generic") and "E" in self.modifiers and "U32" not in suffixes
                scale = next((int(suffix[1:]) for suffix in suffixes if suffix.startswith("X")), 1)
                terms.append(Term(name, wide, scale))
            elif name not in ("RZ", "URZ"):
                return None
        is_async_read = self.opcode == "LDGSTS" and space == "global"
        only_if = self.operands[-1] if is_async_read and PREDICATE.match(self.operands[-1]) else None
        partial = is_async_read and "ZFILL" in self.modifiers
        return Access(space, direction, size, tuple(terms), displacement, only_if, partial)

    @property
    def is_volatile(self) -> bool:
        """Return whether the access is marked as ordered with other threads'. One to shared memory never is."""
        return not {"STRONG", "MMIO"}.isdisjoint(self.modifiers)

    @property
    def is_repeatable(self) -> bool:
        """Return whether this is an access that does no harm if it runs twice in a row.

        A volatile store may release a lock, and one to shared memory doesn't show whether it is volatile.
        """
        access = self.access()
        if access is None or access.direction == "atomic":
            return False
        if access.direction == "write":
            return access.space != "shared" and not self.is_volatile
        return not self.writes & {*access.registers, (self.predicate or "").lstrip("!")}

    @cached_property
    def results(self) -> tuple[str, ...]:
        return results_of(self.operation, self.modifiers, self.operands)

    @cached_property
    def writes(self) -> frozenset[str]:
        return written_by(self.operation, self.modifiers, self.operands)

    @property
    def operation(self) -> str:
        return without_uniform(self.opcode)

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """Return the operands after the result, without the predicates."""
        return tuple(operand for operand in self.operands if not PREDICATE.match(operand))[1:]
