"""Recover what a register held at an earlier instruction, and where an address came from.

A value is read from the register if nothing has overwritten it since. Otherwise it is computed again
from the instruction that made it. Anything else is unavailable: nothing here guesses.
"""

from __future__ import annotations

import re
from typing import Callable, Iterator, NamedTuple, Protocol

from ..errors import UnavailableError
from .flow import ENTRY, Flow
from .instruction import Access, Instruction, following

WORD = 0xFFFFFFFF
_MAX_DEPTH = 150
_REGISTER = re.compile(r"U?R\d+$")
_PREDICATE = re.compile(r"!?U?P[0-6T]$")
_CONSTANT = re.compile(r"c\[0x0\]\[(?:(U?R\w+)\+?)?(-?0x[0-9a-f]+)?\]$")
_LOADS = ("LD", "LDG", "LDS", "LDL")
_COPIES = ("MOV", "R2UR")
_ADDS = ("IADD3", "IADD", "VIADD", "IADD32I")


class Machine(Protocol):
    """One lane's state. Every method raises UnavailableError for what it can't give."""

    def register(self, name: str) -> int: ...
    def special(self, name: str) -> int: ...
    def constant(self, address: int) -> int: ...
    def read(self, address: int, size: int, space: str) -> bytes: ...


class Root(NamedTuple):
    """A 64-bit value that an address was built on."""

    value: int | None
    parameter: int | None  #: its address in constant bank 0, if it is (part of) a kernel parameter


def signed(value: int, bits: int = 32) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _operation(one: Instruction) -> str:
    """The opcode without the U that marks its uniform twin."""
    return one.opcode[1:] if one.opcode.startswith("U") else one.opcode


def _sources(one: Instruction) -> list[str]:
    operands = [operand for operand in one.operands if not _PREDICATE.match(operand)]
    return operands[1:]


def _high(operand: str) -> str:
    match = _CONSTANT.match(operand)
    return f"c[0x0][{int(match[2] or '0', 16) + 4:#x}]" if match and not match[1] else following(operand)


class Recovery:
    """Values as of one lane's latest pass through each instruction.

    `now` is the lane's offset, or None if its registers belong to other code. With `first_pass`,
    loops are taken at their first iteration and registers are read only where no loop changes them.
    """

    def __init__(self, flow: Flow, machine: Machine, now: int | None, first_pass: bool = False) -> None:
        self.flow, self.machine, self.now, self.first_pass = flow, machine, now, first_pass
        self.recomputed = False
        self._known: dict[tuple[int, str], int | UnavailableError] = {}
        self._depth = 0

    def address(self, site: Instruction, access: Access) -> int:
        return access.address(lambda register: self.value(site.offset, register))

    def enabled(self, site: Instruction) -> bool:
        return site.guard is None or bool(self._operand(site.offset, site.guard))

    def value(self, offset: int, register: str) -> int:
        """What the instruction at `offset` finds in the register."""
        key = (offset, register)
        if key not in self._known:
            self._known[key] = UnavailableError(f"{register} has been overwritten")
            self._depth += 1
            try:
                if self._depth < _MAX_DEPTH:
                    self._known[key] = self._recover(offset, register)
            except UnavailableError as error:
                self._known[key] = error
            finally:
                self._depth -= 1
        known = self._known[key]
        if isinstance(known, UnavailableError):
            raise known
        return known

    def _recover(self, offset: int, register: str) -> int:
        varies = self.first_pass and any(
            self.flow.in_loop(at) for at in self.flow.definitions(offset, register) - {ENTRY}
        )
        if self.now is not None and not varies and self.flow.survives(register, offset, self.now):
            return self.machine.register(register)
        self.recomputed = True
        source = self._definition(offset, register)
        if source is None:
            raise UnavailableError(f"{register} has been overwritten")
        return self._result(source, register) & WORD

    def _definition(self, offset: int, register: str) -> Instruction | None:
        found = self.flow.definitions(offset, register)
        if self.first_pass:
            found = frozenset(earlier for earlier in found if earlier < offset)
        return self.flow.at(min(found)) if len(found) == 1 and ENTRY not in found else None

    def _operand(self, offset: int, operand: str) -> int:
        if operand[0] in "-~!" and not operand.startswith("-0x"):
            value = self._operand(offset, operand[1:])
            return int(not value) if operand[0] == "!" else (value ^ WORD) + (operand[0] == "-")
        if operand in ("RZ", "URZ", "SRZ", "PT", "UPT"):
            return int(operand.endswith("T"))
        if re.fullmatch(r"-?0x[0-9a-f]+", operand):
            return int(operand, 16) & WORD
        if _CONSTANT.match(operand):
            return self.machine.constant(self._constant_address(offset, operand))
        if _REGISTER.match(operand) or _PREDICATE.match(operand):
            return self.value(offset, operand)
        if operand.startswith("SR_"):
            return self.machine.special(operand[3:])
        raise UnavailableError(f"the operand {operand} can't be read")

    def _constant_address(self, offset: int, operand: str) -> int:
        match = _CONSTANT.match(operand)
        assert match
        return int(match[2] or "0", 16) + (self._operand(offset, match[1]) if match[1] else 0)

    def _result(self, one: Instruction, register: str) -> int:
        if register in one.results:
            return self._compute(one) >> 32 * one.results.index(register)
        if _operation(one) in (*_ADDS, "LEA") and register == one.operands[1] and len(one.writes) == 2:
            return min(self._compute(one) >> 32, 1)  # the carry
        raise UnavailableError(f"{register} has been overwritten")

    def _compute(self, one: Instruction) -> int:
        """The instruction's result, with any carry left above its top bit."""
        operation, modifiers, sources = _operation(one), one.modifiers, _sources(one)

        def get(operand: str) -> int:
            return self._operand(one.offset, operand)

        def pair(operand: str) -> int:
            return get(operand) | get(_high(operand)) << 32

        as_number: Callable[[int], int] = int if "U32" in modifiers else signed
        carries = [operand for operand in one.operands[-2:] if _PREDICATE.match(operand)]
        carry = sum(map(get, carries)) if "X" in modifiers else 0
        if one.opcode in _LOADS and one.accesses:
            access = one.accesses[0]
            data = self.machine.read(self.address(one, access), access.size, access.space)
            return int.from_bytes(data, "little", signed="S8" in modifiers or "S16" in modifiers)
        if (
            operation in ("LDC", "LDCU")
            and _CONSTANT.match(sources[0])
            and not {"U8", "S8", "U16", "S16"} & set(modifiers)
        ):
            start = self._constant_address(one.offset, sources[0])
            return sum(self.machine.constant(start + 4 * n) << 32 * n for n in range(len(one.results)))
        if operation in (*_COPIES, "S2R", "S2UR") or (operation == "CS2R" and sources == ["SRZ"]):
            return pair(sources[0]) if "64" in modifiers else get(sources[0])
        if operation in _ADDS and set(modifiers) <= {"X", "64"}:
            return sum(map(pair if "64" in modifiers else get, sources)) + carry
        if operation == "IMAD" and "HI" not in modifiers:
            if "WIDE" in modifiers:
                return as_number(get(sources[0])) * as_number(get(sources[1])) + pair(sources[2]) + carry
            return get(sources[0]) * get(sources[1]) + get(sources[2]) + carry & WORD
        if operation == "LEA":
            shift, low = get(sources[-1]), get(sources[0])
            if "HI" not in modifiers:
                return (low << shift & WORD) + get(sources[1]) + carry
            whole = signed(low) if "SX32" in modifiers else low | get(sources[2]) << 32
            return (whole << shift >> 32 & WORD) + get(sources[1]) + carry
        if operation == "SHF" and "W" not in modifiers:
            whole, shift = get(sources[0]) | get(sources[2]) << 32, get(sources[1])
            shift = min(shift, 64 if {"U64", "S64"} & set(modifiers) else 32)
            whole = signed(whole, 64) if {"S32", "S64"} & set(modifiers) else whole
            return (whole << shift if "L" in modifiers else whole >> shift) >> 32 * ("HI" in modifiers)
        if operation == "LOP3":
            a, b, c, table = map(get, sources)
            return sum(
                (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) & WORD
                for row in range(8)
                if table >> row & 1
            )
        if operation == "SEL" and not modifiers:
            return get(sources[0] if get(one.operands[-1]) else sources[1])
        if operation in ("IMNMX", "VIMNMX") and set(modifiers) <= {"U32", "S32"} and len(sources) == 2:
            return (min if get(one.operands[-1]) else max)(as_number(get(operand)) for operand in sources)
        raise UnavailableError(f"its register has been overwritten, and {one.opcode} can't be redone")

    # Where an address came from

    def roots(self, site: Instruction, access: Access) -> list[Root]:
        """Each 64-bit value that is added into the address. Found by following its high word."""
        found: dict[object, Root] = {}
        seen: set[tuple[int, str]] = set()
        queue = [(site.offset, following(term.register)) for term in access.terms if term.wide]
        while queue:
            offset, operand = key = queue.pop()
            if key in seen:
                continue
            seen.add(key)
            if _CONSTANT.match(operand):
                found[operand] = self._parameter_root(lambda: self._constant_address(offset, operand) - 4)  # noqa: B023
            for earlier in self.flow.definitions(offset, operand) if _REGISTER.match(operand) else ():
                one = self.flow.at(max(earlier, 0))
                word = one.results.index(operand) if earlier != ENTRY and operand in one.results else None
                if word is None:
                    found[earlier] = Root(None, None)
                elif _operation(one) in ("LDC", "LDCU") and _CONSTANT.match(_sources(one)[0]):
                    found[earlier] = self._parameter_root(
                        lambda: self._constant_address(one.offset, _sources(one)[0]) + 4 * word - 4  # noqa: B023
                    )
                elif one.accesses or _operation(one) in ("LDC", "LDCU"):
                    found[earlier] = self._loaded_root(one, word)
                else:
                    queue += [(earlier, source) for source in _added(one, word)]
        return list(dict.fromkeys(found.values()))

    def _parameter_root(self, find: Callable[[], int]) -> Root:
        try:
            address = find()
            return Root(self.machine.constant(address) | self.machine.constant(address + 4) << 32, address)
        except UnavailableError:
            return Root(None, None)

    def _loaded_root(self, one: Instruction, word: int) -> Root:
        try:
            return Root(self._compute(one) >> 32 * (word - 1) & (1 << 64) - 1 if word else None, None)
        except UnavailableError:
            return Root(None, None)

    def _inputs(self, offset: int, operand: str) -> Iterator[Instruction]:
        """The instructions that feed an operand, nearest first, as far as each has one source."""
        seen: set[int] = set()
        queue = [(offset, operand.lstrip("-~"))]
        for at, name in queue:
            one = self._definition(at, name) if _REGISTER.match(name) else None
            if one and one.offset not in seen and len(seen) < 300:
                seen.add(one.offset)
                yield one
                if not one.accesses:
                    queue += [(one.offset, source.lstrip("-~")) for source in _sources(one)]

    def index_loads(self, site: Instruction, access: Access) -> list[Instruction]:
        """The loads, other than of the pointer itself, whose results went into the address."""
        inputs = (one for term in access.terms for one in self._inputs(site.offset, term.register))
        return [one for one in inputs if one.opcode in ("LD", "LDG") and one.accesses]

    def scale(self, site: Instruction, access: Access) -> int | None:
        """What the index was multiplied by to make the address: the size of an element, as a rule."""
        for term in access.terms[:1]:
            for one in self._inputs(site.offset, term.register):
                operation, sources = _operation(one), _sources(one)
                factor = sources[-1 if operation == "LEA" else 1] if len(sources) > 2 else ""
                if operation in ("IMAD", "LEA", "SHF") and factor.startswith("0x") and "HI" not in one.modifiers:
                    return int(factor, 16) if operation == "IMAD" else 1 << int(factor, 16)
                if operation not in (*_COPIES, *_ADDS) and "MOV" not in one.modifiers:
                    break
        return None

    def window_start(self, site: Instruction, access: Access) -> int | None:
        """For shared memory: the constant that the address was built on, which is where the array starts."""
        inputs = [one for term in access.terms for one in self._inputs(site.offset, term.register)]
        starts = {
            int(_sources(one)[0], 16) for one in inputs if one.opcode == "UMOV" and _sources(one)[0].startswith("0x")
        }
        return starts.pop() if len(starts) == 1 else None

    def overflow(self, site: Instruction, access: Access) -> tuple[int, int] | None:
        """A 32-bit index that wrapped before it was widened: what it gave, and its true value."""
        for term in access.terms:
            for one in self._inputs(site.offset, term.register):
                sources, operation = _sources(one), _operation(one)
                widened = []
                if operation == "IMAD" and "WIDE" in one.modifiers:
                    widened = sources[:1]
                elif operation in (*_ADDS, "LEA") and len(one.writes) == 2:  # the low half of a 64-bit sum
                    widened = sources[: 1 if operation == "LEA" else None]
                for narrow in widened:
                    if found := self._wrapped(one.offset, narrow, "U32" not in one.modifiers):
                        return found
        return None

    def _wrapped(self, offset: int, operand: str, is_signed: bool) -> tuple[int, int] | None:
        try:
            exact = self._exact(offset, operand, 0)
        except UnavailableError:
            return None
        got = signed(exact) if is_signed else exact & WORD
        return None if got == exact else (got, exact)

    def _exact(self, offset: int, operand: str, depth: int) -> int:
        if operand.startswith("-R") or operand.startswith("-U"):
            return -self._exact(offset, operand[1:], depth)
        one = self._definition(offset, operand) if _REGISTER.match(operand) and depth < 40 else None
        try:
            exact = self._exact_result(one, depth + 1) if one else None
        except UnavailableError:
            exact = None
        return signed(self._operand(offset, operand)) if exact is None else exact

    def _exact_result(self, one: Instruction, depth: int = 0) -> int | None:
        """The result of plain 32-bit arithmetic, had there been room for it."""
        operation, sources = _operation(one), _sources(one)
        if {"X", "HI", "WIDE", "64"} & set(one.modifiers) or len(one.writes) != 1:
            return None

        def exact(operand: str) -> int:
            return self._exact(one.offset, operand, depth)

        if operation in (*_COPIES, *_ADDS):
            return sum(map(exact, sources if operation in _ADDS else sources[:1]))
        if operation == "IMAD":
            return exact(sources[0]) * exact(sources[1]) + exact(sources[2])
        if operation == "LEA":
            return (exact(sources[0]) << (exact(sources[2]) & 31)) + exact(sources[1])
        return None


def _added(one: Instruction, word: int) -> list[str]:
    """The operands that are added, unscaled, into this word of the result."""
    operation, sources = _operation(one), _sources(one)
    if operation in (*_COPIES, *_ADDS, "SEL"):
        added = sources
    elif operation == "IMAD":
        added = sources[2:] + sources[:1] * (sources[1] == "0x1" and "WIDE" not in one.modifiers)
    else:
        added = sources[1:2] if operation == "LEA" else []
    return [_high(source) if word else source for source in added]
