"""One disassembled instruction: what it writes, where it goes, and what memory it touches."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Callable, NamedTuple

SIZE = 16
WINDOW_MASK = 0xFFFFFF  #: shared and local addresses are 24-bit offsets into a window

_REGISTER = re.compile(r"(U?R)(\d+)")
_PREDICATE = re.compile(r"U?P[0-6T]$")
_MEMORY = {
    "LD": ("generic", "read"), "LDG": ("global", "read"), "LDS": ("shared", "read"), "LDSM": ("shared", "read"),
    "LDL": ("local", "read"), "ST": ("generic", "write"), "STG": ("global", "write"), "STS": ("shared", "write"),
    "STSM": ("shared", "write"), "STL": ("local", "write"), "ATOM": ("generic", "atomic"),
    "ATOMG": ("global", "atomic"), "ATOMS": ("shared", "atomic"), "RED": ("generic", "atomic"),
    "REDG": ("global", "atomic"),
}  # fmt: skip
_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "S64": 8, "U64": 8, "F64": 8, "128": 16, "256": 32}
_NO_RESULT = frozenset(
    "BRA BRX JMP JMX CALL RET EXIT BAR BSSY BSYNC BREAK WARPSYNC NANOSLEEP NOP YIELD BPT KILL".split()
)
_ONLY_PREDICATES = ("SETP", "PLOP3", "FCHK")
_PAIR_RESULT = frozenset({"DADD", "DMUL", "DFMA", "DMNMX", "CS2R", "LEPC"})


class Term(NamedTuple):
    register: str
    wide: bool  #: with the next register as its high word
    scale: int


class Access(NamedTuple):
    space: str
    direction: str
    size: int
    terms: tuple[Term, ...]
    displacement: int

    def address(self, read: Callable[[str], int]) -> int:
        total = self.displacement
        for term in self.terms:
            high = read(following(term.register)) << 32 if term.wide else 0
            total += (read(term.register) | high) * term.scale
        return total & (WINDOW_MASK if self.space in ("shared", "local") else (1 << 64) - 1)


def following(register: str, count: int = 1) -> str:
    match = _REGISTER.fullmatch(register)
    return f"{match[1]}{int(match[2]) + count}" if match else register


@dataclass(frozen=True)
class Instruction:
    offset: int
    guard: str | None  #: `P0` or `!P0`
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]

    @classmethod
    def parse(cls, offset: int, text: str) -> Instruction:
        words = re.sub(r'\(\*"[^"]*"\*\)|\.reuse', "", text).strip(" ;").split(None, 1) or ["?"]
        guard = None
        if words[0].startswith("@") and len(words) > 1:
            guard, words = words[0][1:], words[1].split(None, 1)
        opcode, *modifiers = words[0].split(".")
        operands = tuple(part.strip() for part in words[1].split(",")) if len(words) > 1 else ()
        return cls(offset, None if guard == "PT" else guard, opcode, tuple(modifiers), operands)

    def __str__(self) -> str:
        guard = f"@{self.guard} " if self.guard else ""
        return f"{guard}{'.'.join((self.opcode, *self.modifiers))} {', '.join(self.operands)}".strip()

    @property
    def target(self) -> int | None:
        """Where a direct branch or a call within the section goes."""
        if self.opcode == "BRA" or (self.opcode == "CALL" and "REL" in self.modifiers):
            last = self.operands[-1].split()[-1]
            return int(last, 16) if re.fullmatch(r"0x[0-9a-f]+", last) else None
        return None

    @property
    def falls_through(self) -> bool:
        if self.guard or self.opcode not in ("BRA", "BRX", "JMP", "JMX", "EXIT", "RET"):
            return True
        return self.opcode in ("BRA", "EXIT") and len(self.operands) > (self.opcode == "BRA")

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        brackets = [operand for operand in self.operands if operand.endswith("]")]
        size = next((_SIZES[modifier] for modifier in self.modifiers if modifier in _SIZES), 4)
        if self.guard == "!PT":  # never runs: the compiler's way of waiting on a scoreboard
            return ()
        if self.opcode == "LDGSTS" and len(brackets) == 2:
            kinds = [("global", "read", brackets[1]), ("shared", "write", brackets[0])]
        elif self.opcode in _MEMORY and brackets:
            kinds = [(*_MEMORY[self.opcode], brackets[0])]
            size = 16 if self.opcode in ("LDSM", "STSM") else size
        else:
            return ()
        found = (self._access(space, direction, size, operand) for space, direction, operand in kinds)
        return tuple(access for access in found if access)

    def access(self, space: str | None = None) -> Access | None:
        """The memory access; for an instruction with two, the one in this space."""
        return next((access for access in self.accesses if access.space == space), next(iter(self.accesses), None))

    def _access(self, space: str, direction: str, size: int, operand: str) -> Access | None:
        terms, displacement = [], 0
        for part in operand[operand.rindex("[") + 1 : -1].split("+"):
            name, *suffixes = part.strip().split(".")
            if re.fullmatch(r"-?0x[0-9a-f]+", name):
                displacement += int(name, 16)
            elif _REGISTER.fullmatch(name):
                wide = space in ("global", "generic") and "E" in self.modifiers and "U32" not in suffixes
                scale = next((int(suffix[1:]) for suffix in suffixes if suffix.startswith("X")), 1)
                terms.append(Term(name, wide, scale))
            elif name not in ("RZ", "URZ"):
                return None
        return Access(space, direction, size, tuple(terms), displacement)

    @cached_property
    def results(self) -> tuple[str, ...]:
        """The registers that receive the main result, low word first."""
        if self.opcode in _NO_RESULT or self.opcode.endswith(_ONLY_PREDICATES):
            return ()
        first = next((operand for operand in self.operands if not _PREDICATE.match(operand)), "")
        if not _REGISTER.fullmatch(first):
            return ()
        return tuple(following(first, n) for n in range(self._result_words()))

    def _result_words(self) -> int:
        modifiers = self.modifiers
        if self.opcode.endswith("GMMA"):
            return 128
        if self.opcode.endswith("MMA") or self.opcode in ("LDSM", "TEX", "TLD", "TLD4", "SULD"):
            return 4
        if "128" in modifiers or "256" in modifiers:
            return 8 if "256" in modifiers else 4
        if self.opcode in ("F2F", "I2F", "F2I", "FRND"):
            wide = ("S64", "U64") if self.opcode == "F2I" else ("F64",)
            return 2 if any(name in wide for name in (modifiers[:1] if self.opcode == "F2F" else modifiers)) else 1
        if self.opcode in _PAIR_RESULT:
            return 1 if "32" in modifiers else 2
        pair = ("64", "WIDE") if self.opcode in ("SHF", "USHF") else ("64", "WIDE", "F64", "S64", "U64")
        return 2 if any(name in pair for name in modifiers) else 1

    @cached_property
    def writes(self) -> frozenset[str]:
        if self.opcode == "R2P":
            return frozenset(f"P{n}" for n in range(7))
        if self.opcode in _NO_RESULT:
            return frozenset()
        predicates = []
        for n, operand in enumerate(self.operands[: 2 if self.opcode in ("VOTE", "VOTEU", "PLOP3") else 3]):
            if _PREDICATE.match(operand):
                predicates.append(operand)
            elif n:
                break
        if self.opcode == "VOTE" and not self.results and self.operands[0] != "RZ":
            predicates = predicates[:1]
        return frozenset((*self.results, *predicates)) - {"PT", "UPT"}
