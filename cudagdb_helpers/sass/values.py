"""Recovers what a register held at an earlier instruction, and how an address was computed.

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
LOADS = ("LD", "LDG", "LDS", "LDL")
CONSTANT_LOADS = ("LDC", "LDCU")
_NARROW = frozenset({"U8", "S8", "U16", "S16"})
_ZEROS = ("RZ", "URZ")
_CLUSTER_RANK = "SR_CgaCtaId"


class Machine(Protocol):
    """Reads one lane's state. Every method raises UnavailableError for what it can't give."""

    def register(self, name: str) -> int: ...
    def special(self, name: str) -> int: ...
    def constant(self, address: int) -> int: ...
    def read(self, address: int, size: int, space: str) -> bytes: ...


class BasePointer(NamedTuple):
    """A base pointer is a 64-bit value that was added into an address."""

    value: int | None
    parameter: int | None  #: its address in constant bank 0, if it is (part of) a kernel parameter


class RegisterHistory:
    """Recovers the values that one lane had the last time that it ran each instruction.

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
        return all(self._inputs(site).word(predicate) for predicate in (site.predicate, access.only_if) if predicate)

    def value(self, offset: int, register: str) -> int:
        """Return what the register held when the instruction at `offset` read it."""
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
                pass  # the value stays unavailable, as beyond _MAX_DEPTH
            finally:
                self._depth -= 1
        known = self._known[key]
        if isinstance(known, UnavailableError):
            raise known
        return known

    def _recover(self, offset: int, register: str) -> int:
        varies = self.first_pass and any(map(self.flow.in_loop, self.flow.definitions(offset, register) - {ENTRY}))
        if not varies and self._is_intact(register, offset):
            return self.machine.register(register)
        self.recomputed = True
        source = self._definition(offset, register)
        if source is None:
            raise UnavailableError(f"{register} has been overwritten")
        return self._result(source, register) & WORD

    def _is_intact(self, register: str, since: int) -> bool:
        return self.now is not None and self.flow.survives(register, since, self.now)

    def _definition(self, offset: int, register: str) -> Instruction | None:
        offsets = self.flow.definitions(offset, register)
        if self.first_pass:
            offsets = frozenset(earlier for earlier in offsets if earlier < offset)
        return self.flow.at(min(offsets)) if len(offsets) == 1 and ENTRY not in offsets else None

    def _inputs(self, op: Instruction) -> Inputs:
        return Inputs(op, lambda name: self._read(op.offset, name))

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

    def _result(self, op: Instruction, register: str) -> int:
        if register in op.results:
            return self._compute(op) >> 32 * op.results.index(register)
        if _carry_out(op) == register:
            return min(self._compute(op) >> self._inputs(op).bits, 1)
        raise UnavailableError(f"{register} has been overwritten")

    def _compute(self, op: Instruction) -> int:
        if op.opcode in LOADS and op.accesses:
            access = op.accesses[0]
            data = self.machine.read(self.address(op, access), access.size, access.space)
            return int.from_bytes(data, "little", signed="S8" in op.modifiers or "S16" in op.modifiers)
        if _loads_constant(op) and not _NARROW.intersection(op.modifiers):
            start = self._constant_address(op.offset, op.sources[0])
            return sum(self.machine.constant(start + 4 * n) << 32 * n for n in range(len(op.results)))
        return compute(self._inputs(op))

    def _literal(self, offset: int, operand: str) -> int | None:
        """Return an operand's value if the code alone fixes it."""
        with tolerated(UnavailableError):
            code_alone = RegisterHistory(self.flow, SharedState(None), None, self.first_pass)
            return code_alone._inputs(self.flow.at(offset)).word(operand)
        return None

    def base_pointers(self, site: Instruction, access: Access) -> list[BasePointer]:
        """Return each base pointer that is added into the address, found by following the address's high word."""
        bases = []
        queue = [(site.offset, following(term.register)) for term in access.terms if term.wide]
        visited = set(queue)
        while queue:
            offset, operand = queue.pop()
            if CONSTANT.match(operand):
                bases.append(self._base_in_parameter(offset, operand, 0))
            for earlier in self.flow.definitions(offset, operand) if REGISTER.match(operand) else ():
                op = self.flow.at(max(earlier, 0))
                word = op.results.index(operand) if earlier != ENTRY and operand in op.results else None
                if word is None:
                    bases.append(BasePointer(None, None))
                elif _loads_constant(op):
                    bases.append(self._base_in_parameter(earlier, op.sources[0], word))
                elif op.accesses or op.operation in CONSTANT_LOADS:
                    bases.append(self._base_from_load(op, word))
                else:
                    unvisited = [(earlier, source) for source in _added(op, word) if (earlier, source) not in visited]
                    visited.update(unvisited)
                    queue += unvisited
        return list(dict.fromkeys(bases))

    def _base_in_parameter(self, offset: int, constant: str, word: int) -> BasePointer:
        """Return the base pointer whose high word lies this many words after a constant."""
        with tolerated(UnavailableError):
            address = self._constant_address(offset, constant) + 4 * (word - 1)
            return BasePointer(self.machine.constant(address) | self.machine.constant(address + 4) << 32, address)
        return BasePointer(None, None)

    def _base_from_load(self, op: Instruction, word: int) -> BasePointer:
        with tolerated(UnavailableError):
            return BasePointer(self._compute(op) >> 32 * (word - 1) & (1 << 64) - 1 if word else None, None)
        return BasePointer(None, None)

    def _feeding(self, offset: int, operand: str) -> Iterator[Instruction]:
        """Yield the instructions that feed an operand, nearest first, for as long as each input has one definition."""
        visited: set[int] = set()
        queue = [(offset, operand)]
        for at, source in queue:
            name = split_sign(source)[1]
            op = self._definition(at, name) if REGISTER.match(name) else None
            if op and op.offset not in visited and len(visited) < _MAX_INPUTS:
                visited.add(op.offset)
                yield op
                queue += [(op.offset, inner) for inner in op.sources if not op.accesses]

    def _feeding_address(self, site: Instruction, access: Access) -> list[Instruction]:
        return [op for term in access.terms for op in self._feeding(site.offset, term.register)]

    def index_loads(self, site: Instruction, access: Access) -> list[Instruction]:
        """Return the loads, other than of the pointer itself, whose results went into the address."""
        return [op for op in self._feeding_address(site, access) if op.opcode in ("LD", "LDG") and op.accesses]

    def has_atomic_index(self, site: Instruction, access: Access) -> bool:
        """Return whether the result of an atomic on global memory went into the address."""
        return any(op.opcode in ("ATOM", "ATOMG") for op in self._feeding_address(site, access))

    def scale(self, site: Instruction, access: Access) -> int | None:
        """Return what the index was multiplied by to make the address, which as a rule is the size of an element."""
        for term in access.terms[:1]:
            if term.scale > 1:
                return term.scale
            for op in self._feeding(site.offset, term.register):
                if not _only_moves_or_adds(op):
                    return self._factor(op)
        return None

    def _factor(self, op: Instruction) -> int | None:
        if len(op.sources) < 3 or {"HI", "R"}.intersection(op.modifiers):
            return None
        if op.operation == "IMAD":
            return self._literal(op.offset, op.sources[1]) or self._literal(op.offset, op.sources[0])
        shift = op.sources[-1 if op.operation == "LEA" else 1]
        return 1 << int(shift, 16) % 64 if op.operation in ("LEA", "SHF") and IMMEDIATE.match(shift) else None

    def window_start(self, site: Instruction, access: Access) -> int | None:
        """Return where a shared array starts, from the constant that is combined with the block's cluster rank.

        GPUs before sm_90 have no clusters. Their code folds the start into the index, where it can't be told apart.
        """
        starts = set()
        for op in self._feeding_address(site, access):
            others = [source for source in op.sources[:3] if not self._is_cluster_rank(op.offset, source)]
            if op.operation in ("LEA", "PRMT") and len(others) == 2:
                starts.add(self._literal(op.offset, others[0]))
        return starts.pop() if len(starts) == 1 else self._shared_start

    def _is_cluster_rank(self, offset: int, operand: str) -> bool:
        definition = next((op for op in self._feeding(offset, operand) if not _only_moves(op)), None)
        return definition is not None and definition.sources == (_CLUSTER_RANK,)

    def overflow(self, site: Instruction, access: Access) -> tuple[int, int] | None:
        """Return the wrapped and the true value of a 32-bit index that overflowed before it was widened."""
        upper = [op for t in access.terms if t.wide for op in self._feeding(site.offset, following(t.register))]
        shifts = [(op, op.sources[0]) for op in upper if _is_upper_shift(op)]
        added_at_site = [(site, term.register) for term in access.terms if term.wide and len(access.terms) > 1]
        earlier = [(op, narrow) for op in self._feeding_address(site, access) for narrow in _widened(op)]
        for op, narrow in shifts + added_at_site + earlier:
            if self._may_be_low_word(op, narrow):
                continue
            with tolerated(UnavailableError):
                exact = self._exact(op.offset, narrow, 0)
                is_pair = op is site or "64" in op.modifiers
                wide = [signed(self._inputs(op).pair(narrow), 64)] if is_pair else self._as_widened(op, exact, upper)
                wrapped = next((value for value in (signed(exact), exact & WORD) if value in wide), None)
                if wrapped is not None and exact not in wide:
                    return wrapped, exact
        return None

    def _may_be_low_word(self, user: Instruction, operand: str) -> bool:
        """Return whether the operand is, or is added as if it were, the unsigned low half of a 64-bit value."""
        definition = next((op for op in self._feeding(user.offset, operand) if not _only_moves(op)), None)
        is_computed = definition is not None and definition.operation in (*ADDS, "IMAD", "LEA", "SHF")
        return bool(definition and _widened(definition)) or (not is_computed and user.operation != "IMAD")

    def _as_widened(self, op: Instruction, exact: int, upper: list[Instruction]) -> list[int]:
        """Return the 64-bit values that an operand may be the low word of. `upper` makes the address's high word."""
        low = exact & WORD
        if _is_upper_shift(op):
            return [signed(low | self._inputs(op).word(op.sources[2]) << 32, 64)]
        if op.operation == "IMAD":
            is_partial = "U32" in op.modifiers and any(self._is_cross_term(other, op) for other in upper)
            if is_partial:
                return [low, signed(low)] if abs(exact) >> 31 else [exact]
            return [low] if "U32" in op.modifiers else [signed(low)]
        carry = _carry_out(op) or ""
        takers = (other for other in upper if carry in other.operands[-2:] and "X" in other.modifiers)
        partner = next((other for other in takers if self._definition(other.offset, carry) is op), None)
        if partner is None or "SX32" in partner.modifiers:
            return [signed(low)]
        highs = [source for source in _upper_words(partner) if source not in _ZEROS]
        is_zero_extended = len(highs) < sum(source not in _ZEROS for source in _widened(op))
        words = [self._inputs(partner).word(source) for source in highs] + ([0] if is_zero_extended else [])
        return [signed(low | word << 32, 64) for word in words]

    def _is_cross_term(self, other: Instruction, product: Instruction) -> bool:
        """Return whether `other` multiplies a high word by the product's second factor, as 64-bit products do."""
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
        op = self._definition(offset, operand) if REGISTER.match(operand) and depth < _MAX_EXACT_DEPTH else None
        with tolerated(UnavailableError):
            if op and (exact := self._exact_result(op, depth + 1)) is not None:
                return exact
        return signed(self._inputs(self.flow.at(offset)).word(operand))

    def _exact_result(self, op: Instruction, depth: int) -> int | None:
        """Return what plain 32-bit arithmetic would have given if it could not overflow."""
        sources = op.sources
        if {"X", "HI", "WIDE", "64"} & set(op.modifiers) or len(op.writes) != 1:
            return None

        def exact(operand: str) -> int:
            return self._exact(op.offset, operand, depth)

        if op.operation in (*COPIES, *ADDS):
            return sum(map(exact, sources if op.operation in ADDS else sources[:1]))
        if op.operation == "IMAD":
            return exact(sources[0]) * exact(sources[1]) + exact(sources[2])
        if op.operation == "LEA":
            return (exact(sources[0]) << (exact(sources[2]) & 31)) + exact(sources[1])
        if op.operation == "SHF" and op.modifiers == ("L", "U32"):
            return exact(sources[0]) << (exact(sources[1]) & 31)
        return None


class SharedState:
    """Gives only the part of a lane's state that the whole launch shares. With no lane, it gives nothing."""

    def __init__(self, lane: Machine | None) -> None:
        self._lane = lane

    def constant(self, address: int) -> int:
        return self._lane.constant(address) if self._lane else self._nothing()

    def read(self, address: int, size: int, space: str) -> bytes:
        return self._lane.read(address, size, space) if self._lane and space != "local" else self._nothing()

    def _nothing(self, *_: object) -> NoReturn:
        raise UnavailableError("it depends on the thread")

    register = special = _nothing


def _loads_constant(op: Instruction) -> bool:
    return op.operation in CONSTANT_LOADS and bool(CONSTANT.match(op.sources[0]))


def _only_moves(op: Instruction) -> bool:
    return op.operation in COPIES or (op.operation == "IMAD" and op.sources[:2] == ("RZ", "RZ"))


def _only_moves_or_adds(op: Instruction) -> bool:
    return _only_moves(op) or op.operation in ADDS or "IADD" in op.modifiers


def _carry_out(op: Instruction) -> str | None:
    """Return the predicate that receives a sum's carry, if exactly one does."""
    has_one = op.operation in (*ADDS, "LEA") and len(op.writes) == len(op.results) + 1
    return op.operands[1] if has_one else None


def _is_upper_shift(op: Instruction) -> bool:
    """Return whether the instruction gives the high word of a 64-bit shift to the left."""
    return op.operation == "SHF" and {"L", "HI"} <= set(op.modifiers) and bool({"U64", "S64"} & set(op.modifiers))


def _addends_of_imad(op: Instruction) -> tuple[str, ...]:
    return op.sources[2:] + op.sources[:1] if op.sources[1] == "0x1" else op.sources[2:]


def _upper_words(op: Instruction) -> tuple[str, ...]:
    """Return the high words of the terms, for an instruction that takes a sum's carry."""
    if op.operation == "LEA":
        return op.sources[2:3]
    return _addends_of_imad(op) if op.operation == "IMAD" else op.sources


def _widened(op: Instruction) -> tuple[str, ...]:
    """Return the 32-bit operands that the instruction makes part of a 64-bit sum."""
    if op.operation == "IMAD" and "WIDE" in op.modifiers:
        return op.sources[:1]
    if _carry_out(op) or (op.operation in ADDS and "64" in op.modifiers):
        return op.sources[: 1 if op.operation == "LEA" else None]
    return ()


def _added(op: Instruction, word: int) -> list[str]:
    """Return the operands that are added, unscaled, into this word of the result."""
    sources = op.sources
    if op.operation in (*COPIES, *ADDS, "SEL"):
        added = sources
    elif op.operation == "IMAD":
        added = sources[2:] if "WIDE" in op.modifiers else _addends_of_imad(op)
    else:
        added = sources[1:2] if op.operation == "LEA" else ()
    return [high_half(source) if word else source for source in added]
