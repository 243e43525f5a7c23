"""Recover what a register held at an earlier instruction, and where an address came from.

A value is read from the register if nothing has overwritten it since. Otherwise it is computed again
from the instruction that made it. Anything else is unavailable: nothing here guesses.
"""

from __future__ import annotations

from typing import Iterator, NamedTuple, NoReturn, Protocol

from ..model.errors import UnavailableError, tolerated
from .arithmetic import ADDS, CONSTANT, COPIES, IMMEDIATE, WORD, Inputs, compute, high_half, signed, split_sign
from .effects import PREDICATE, REGISTER, following
from .flow import ENTRY, Flow
from .instruction import Access, Instruction

_MAX_DEPTH = 100
_MAX_INPUTS = 300
_MAX_EXACT_DEPTH = 40
_LOADS = ("LD", "LDG", "LDS", "LDL")
_CONSTANT_LOADS = ("LDC", "LDCU")
_NARROW = frozenset({"U8", "S8", "U16", "S16"})
_ZEROS = ("RZ", "URZ")
_CLUSTER_RANK = "SR_CgaCtaId"


class Machine(Protocol):
    """One lane's state. Every method raises UnavailableError for what it can't give."""

    def register(self, name: str) -> int: ...
    def special(self, name: str) -> int: ...
    def constant(self, address: int) -> int: ...
    def read(self, address: int, size: int, space: str) -> bytes: ...


class BasePointer(NamedTuple):
    """A 64-bit value that an address was built on."""

    value: int | None
    parameter: int | None  #: its address in constant bank 0, if it is (part of) a kernel parameter


class RegisterHistory:
    """Values as of one lane's latest pass through each instruction.

    `now` is the lane's offset, or None if its registers belong to other code. With `first_pass`,
    loops are taken at their first iteration and registers are read only where no loop changes them.
    `shared_start` is where the kernel's shared arrays start, if they all do at one place.
    """

    def __init__(
        self, flow: Flow, machine: Machine, now: int | None, first_pass: bool = False, shared_start: int | None = None
    ) -> None:
        self._shared_start = shared_start
        self.flow, self.machine, self.now, self.first_pass = flow, machine, now, first_pass
        self.recomputed = False
        self._known: dict[tuple[int, str], int | UnavailableError] = {}
        self._depth = 0

    def address(self, site: Instruction, access: Access) -> int:
        return access.address(lambda register: self.value(site.offset, register))

    def enabled(self, site: Instruction, access: Access) -> bool:
        return all(self._inputs(site).word(predicate) for predicate in (site.guard, access.only_if) if predicate)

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
            except RecursionError:
                pass  # as good as too deep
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

    def _inputs(self, one: Instruction) -> Inputs:
        return Inputs(one, lambda name: self._read(one.offset, name))

    def _read(self, offset: int, name: str) -> int:
        if CONSTANT.match(name):
            return self.machine.constant(self._constant_address(offset, name))
        if REGISTER.match(name) or PREDICATE.match(name):
            return self.value(offset, name)
        if name.startswith("SR_"):
            return self.machine.special(name[3:])
        raise UnavailableError(f"the operand {name} can't be read")

    def _constant_address(self, offset: int, operand: str) -> int:
        match = CONSTANT.match(operand)
        assert match
        indexed = signed(self._inputs(self.flow.at(offset)).word(match[1])) if match[1] else 0
        return int(match[2] or "0", 16) + indexed

    def _result(self, one: Instruction, register: str) -> int:
        if register in one.results:
            return self._compute(one) >> 32 * one.results.index(register)
        if _carry_out(one) == register:
            return min(self._compute(one) >> self._inputs(one).bits, 1)
        raise UnavailableError(f"{register} has been overwritten")

    def _compute(self, one: Instruction) -> int:
        if one.opcode in _LOADS and one.accesses:
            access = one.accesses[0]
            data = self.machine.read(self.address(one, access), access.size, access.space)
            return int.from_bytes(data, "little", signed="S8" in one.modifiers or "S16" in one.modifiers)
        if _loads_constant(one) and not _NARROW.intersection(one.modifiers):
            start = self._constant_address(one.offset, one.sources[0])
            return sum(self.machine.constant(start + 4 * n) << 32 * n for n in range(len(one.results)))
        return compute(self._inputs(one))

    def _literal(self, offset: int, operand: str) -> int | None:
        """An operand's value, if the code alone fixes it."""
        with tolerated(UnavailableError):
            code_alone = RegisterHistory(self.flow, _NoLane(), None, self.first_pass)
            return code_alone._inputs(self.flow.at(offset)).word(operand)
        return None

    # Where an address came from

    def roots(self, site: Instruction, access: Access) -> list[BasePointer]:
        """Each 64-bit value that is added into the address. Found by following its high word."""
        found = []
        queue = [(site.offset, following(term.register)) for term in access.terms if term.wide]
        seen = set(queue)
        while queue:
            offset, operand = queue.pop()
            if CONSTANT.match(operand):
                found.append(self._parameter_root(offset, operand, 0))
            for earlier in self.flow.definitions(offset, operand) if REGISTER.match(operand) else ():
                one = self.flow.at(max(earlier, 0))
                word = one.results.index(operand) if earlier != ENTRY and operand in one.results else None
                if word is None:
                    found.append(BasePointer(None, None))
                elif _loads_constant(one):
                    found.append(self._parameter_root(earlier, one.sources[0], word))
                elif one.accesses or one.operation in _CONSTANT_LOADS:
                    found.append(self._loaded_root(one, word))
                else:
                    fresh = [(earlier, source) for source in _added(one, word) if (earlier, source) not in seen]
                    seen.update(fresh)
                    queue += fresh
        return list(dict.fromkeys(found))

    def _parameter_root(self, offset: int, constant: str, word: int) -> BasePointer:
        """The root whose high word lies this many words after a constant."""
        with tolerated(UnavailableError):
            address = self._constant_address(offset, constant) + 4 * (word - 1)
            return BasePointer(self.machine.constant(address) | self.machine.constant(address + 4) << 32, address)
        return BasePointer(None, None)

    def _loaded_root(self, one: Instruction, word: int) -> BasePointer:
        with tolerated(UnavailableError):
            return BasePointer(self._compute(one) >> 32 * (word - 1) & (1 << 64) - 1 if word else None, None)
        return BasePointer(None, None)

    def _feeding(self, offset: int, operand: str) -> Iterator[Instruction]:
        """The instructions that feed an operand, nearest first, as far as each has one source."""
        seen: set[int] = set()
        queue = [(offset, operand)]
        for at, source in queue:
            name = split_sign(source)[1]
            one = self._definition(at, name) if REGISTER.match(name) else None
            if one and one.offset not in seen and len(seen) < _MAX_INPUTS:
                seen.add(one.offset)
                yield one
                queue += [(one.offset, inner) for inner in one.sources if not one.accesses]

    def _feeding_address(self, site: Instruction, access: Access) -> list[Instruction]:
        return [one for term in access.terms for one in self._feeding(site.offset, term.register)]

    def index_loads(self, site: Instruction, access: Access) -> list[Instruction]:
        """The loads, other than of the pointer itself, whose results went into the address."""
        return [one for one in self._feeding_address(site, access) if one.opcode in ("LD", "LDG") and one.accesses]

    def scale(self, site: Instruction, access: Access) -> int | None:
        """What the index was multiplied by to make the address: the size of an element, as a rule."""
        for term in access.terms[:1]:
            if term.scale > 1:
                return term.scale
            for one in self._feeding(site.offset, term.register):
                if not _only_moves_or_adds(one):
                    return self._factor(one)
        return None

    def _factor(self, one: Instruction) -> int | None:
        if len(one.sources) < 3 or {"HI", "R"}.intersection(one.modifiers):
            return None
        if one.operation == "IMAD":
            return self._literal(one.offset, one.sources[1]) or self._literal(one.offset, one.sources[0])
        shift = one.sources[-1 if one.operation == "LEA" else 1]
        return 1 << int(shift, 16) % 64 if one.operation in ("LEA", "SHF") and IMMEDIATE.match(shift) else None

    def window_start(self, site: Instruction, access: Access) -> int | None:
        """Where a shared array starts: the constant that the block's rank in its cluster is joined to.

        GPUs before sm_90 have no clusters. Their code folds the start into the index, where it can't be told apart.
        """
        starts = set()
        for one in self._feeding_address(site, access):
            others = [source for source in one.sources[:3] if not self._is_cluster_rank(one.offset, source)]
            if one.operation in ("LEA", "PRMT") and len(others) == 2:
                starts.add(self._literal(one.offset, others[0]))
        return starts.pop() if len(starts) == 1 else self._shared_start

    def _is_cluster_rank(self, offset: int, operand: str) -> bool:
        origin = next((one for one in self._feeding(offset, operand) if not _only_moves(one)), None)
        return origin is not None and origin.sources == (_CLUSTER_RANK,)

    def overflow(self, site: Instruction, access: Access) -> tuple[int, int] | None:
        """A 32-bit index that wrapped before it was widened: what it gave, and its true value."""
        upper = [one for t in access.terms if t.wide for one in self._feeding(site.offset, following(t.register))]
        shifts = [(one, one.sources[0]) for one in upper if _is_upper_shift(one)]
        added_at_site = [(site, term.register) for term in access.terms if term.wide and len(access.terms) > 1]
        earlier = [(one, narrow) for one in self._feeding_address(site, access) for narrow in _widened(one)]
        for one, narrow in shifts + added_at_site + earlier:
            if self._may_be_low_word(one, narrow):
                continue
            with tolerated(UnavailableError):
                exact = self._exact(one.offset, narrow, 0)
                is_pair = one is site or "64" in one.modifiers
                wide = [signed(self._inputs(one).pair(narrow), 64)] if is_pair else self._as_widened(one, exact, upper)
                got = next((value for value in (signed(exact), exact & WORD) if value in wide), None)
                if got is not None and exact not in wide:
                    return got, exact
        return None

    def _may_be_low_word(self, user: Instruction, operand: str) -> bool:
        """Whether it is half of a 64-bit result, or is added as the half of a pointer would be. That has no sign."""
        made = next((one for one in self._feeding(user.offset, operand) if not _only_moves(one)), None)
        is_computed = made is not None and made.operation in (*ADDS, "IMAD", "LEA", "SHF")
        return bool(made and _widened(made)) or (not is_computed and user.operation != "IMAD")

    def _as_widened(self, one: Instruction, exact: int, upper: list[Instruction]) -> list[int]:
        """The 64-bit values that an operand may be the low word of. `upper` makes the address's high word."""
        low = exact & WORD
        if _is_upper_shift(one):
            return [signed(low | self._inputs(one).word(one.sources[2]) << 32, 64)]
        if one.operation == "IMAD":
            is_partial = "U32" in one.modifiers and any(self._is_cross_term(other, one) for other in upper)
            if is_partial and not abs(exact) >> 31:
                return [exact]
            return [low] + [signed(low)] * is_partial if "U32" in one.modifiers else [signed(low)]
        carry = _carry_out(one) or ""
        takers = (other for other in upper if carry in other.operands[-2:] and "X" in other.modifiers)
        partner = next((other for other in takers if self._definition(other.offset, carry) is one), None)
        if partner is None or "SX32" in partner.modifiers:
            return [signed(low)]
        highs = [source for source in _upper_words(partner) if source not in _ZEROS]
        is_zero_extended = len(highs) < sum(source not in _ZEROS for source in _widened(one))
        words = [self._inputs(partner).word(source) for source in highs] + [0] * is_zero_extended
        return [signed(low | word << 32, 64) for word in words]

    def _is_cross_term(self, other: Instruction, product: Instruction) -> bool:
        """Whether it multiplies a high word by the product's second factor, as a 64-bit multiplication does."""
        if other is product or other.operation != "IMAD" or _only_moves_or_adds(other):
            return False
        with tolerated(UnavailableError):
            factors = [self._inputs(other).word(source) for source in other.sources[:2]]
            first, second = (self._inputs(product).word(source) for source in product.sources[:2])
            return any(sorted(factors) == sorted((second, high)) for high in (0, WORD) if high != first)
        return False

    def _exact(self, offset: int, operand: str, depth: int) -> int:
        sign, name = split_sign(operand)
        if sign == "-" and REGISTER.match(name):
            return -self._exact(offset, name, depth)
        one = self._definition(offset, operand) if REGISTER.match(operand) and depth < _MAX_EXACT_DEPTH else None
        with tolerated(UnavailableError):
            if one and (exact := self._exact_result(one, depth + 1)) is not None:
                return exact
        return signed(self._inputs(self.flow.at(offset)).word(operand))

    def _exact_result(self, one: Instruction, depth: int) -> int | None:
        """The result of plain 32-bit arithmetic, had there been room for it."""
        sources = one.sources
        if {"X", "HI", "WIDE", "64"} & set(one.modifiers) or len(one.writes) != 1:
            return None

        def exact(operand: str) -> int:
            return self._exact(one.offset, operand, depth)

        if one.operation in (*COPIES, *ADDS):
            return sum(map(exact, sources if one.operation in ADDS else sources[:1]))
        if one.operation == "IMAD":
            return exact(sources[0]) * exact(sources[1]) + exact(sources[2])
        if one.operation == "LEA":
            return (exact(sources[0]) << (exact(sources[2]) & 31)) + exact(sources[1])
        if one.operation == "SHF" and one.modifiers == ("L", "U32"):
            return exact(sources[0]) << (exact(sources[1]) & 31)
        return None


class _NoLane:
    def _nothing(self, *_: object) -> NoReturn:
        raise UnavailableError("it depends on the thread or the launch")

    register = special = constant = read = _nothing


def _loads_constant(one: Instruction) -> bool:
    return one.operation in _CONSTANT_LOADS and bool(CONSTANT.match(one.sources[0]))


def _only_moves(one: Instruction) -> bool:
    return one.operation in COPIES or (one.operation == "IMAD" and one.sources[:2] == ("RZ", "RZ"))


def _only_moves_or_adds(one: Instruction) -> bool:
    return _only_moves(one) or one.operation in ADDS or "IADD" in one.modifiers


def _carry_out(one: Instruction) -> str | None:
    """The predicate that receives a sum's carry, if one alone does."""
    has_one = one.operation in (*ADDS, "LEA") and len(one.writes) == len(one.results) + 1
    return one.operands[1] if has_one else None


def _is_upper_shift(one: Instruction) -> bool:
    """Whether it gives the high word of a 64-bit shift to the left."""
    return one.operation == "SHF" and {"L", "HI"} <= set(one.modifiers) and bool({"U64", "S64"} & set(one.modifiers))


def _upper_words(one: Instruction) -> tuple[str, ...]:
    """The high words of the terms, in an instruction that takes a sum's carry."""
    if one.operation == "LEA":
        return one.sources[2:3]
    return one.sources[2:] + one.sources[:1] * (one.sources[1] == "0x1") if one.operation == "IMAD" else one.sources


def _widened(one: Instruction) -> tuple[str, ...]:
    """The 32-bit operands that it makes part of a 64-bit sum."""
    if one.operation == "IMAD" and "WIDE" in one.modifiers:
        return one.sources[:1]
    if _carry_out(one) or (one.operation in ADDS and "64" in one.modifiers):
        return one.sources[: 1 if one.operation == "LEA" else None]
    return ()


def _added(one: Instruction, word: int) -> list[str]:
    """The operands that are added, unscaled, into this word of the result."""
    sources = one.sources
    if one.operation in (*COPIES, *ADDS, "SEL"):
        added = sources
    elif one.operation == "IMAD":
        added = sources[2:] + sources[:1] * (sources[1] == "0x1" and "WIDE" not in one.modifiers)
    else:
        added = sources[1:2] if one.operation == "LEA" else ()
    return [high_half(source) if word else source for source in added]
