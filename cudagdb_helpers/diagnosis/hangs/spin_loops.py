"""Loops that only wait: they read one place over and over, change nothing, and end by what they read."""

from __future__ import annotations

import re
from typing import Iterable, Iterator, NamedTuple

from ...binary.names import demangle, short_name
from ...model.hangs import Wait
from ...sass.effects import PREDICATE, following
from ...sass.instruction import SIZE, Instruction
from ...source.caching import cached_method
from ..variables.snapshot import Code

_NAME = re.compile(r"\bU?[RP]\d+(?:\.64)?")
_TIMER = re.compile(r"SR_(?:CLOCK|GLOBALTIMER)")
_WORK = re.compile(r"(?:ST[GS]?|STSM|STAS|RED\w*|LDGSTS|BAR|UCGABAR\w+|UBLK\w+|UTMA\w+|SU\w+|\w*MMA)$")
#: Unoptimised code calls a function for what is otherwise one instruction.
_CALLS = (
    (re.compile(r"(?:try|test)_wait"), Wait.MBARRIER),
    (re.compile(r"[aA]tomic|(?:^|::)load$|^__ld(?:cv|cg)$"), Wait.POLL),
    (re.compile(r"nanosleep|threadfence"), Wait.NOTHING),
)
_READS = re.compile(r"LD(?!C)|TEX|TLD|SHFL|VOTE|SYNCS")
_MAX_BODY = 600


class Loop(NamedTuple):
    wait: Wait
    body: frozenset[int]
    poll: Instruction | None  #: it may be a call
    gives_up: bool  #: a count or a clock can end it too
    callee: str = ""


def successors(one: Instruction) -> list[int]:
    target = one.target if one.opcode == "BRA" else None
    return [at for at in (one.offset + SIZE if one.falls_through else None, target) if at is not None]


def is_phase_check(one: Instruction) -> bool:
    return one.opcode == "SYNCS" and "PHASECHK" in one.modifiers


def _names(operands: Iterable[str]) -> list[str]:
    found = [name for operand in operands for name in _NAME.findall(operand)]
    return [name.partition(".")[0] for name in found] + [following(name[:-3]) for name in found if "." in name]


def _inputs(one: Instruction) -> list[str]:
    """The operands that are written stand first: a result and its carries, or two predicates."""
    operands = list(one.operands)
    if one.results:
        operands = operands[next((n for n, text in enumerate(operands) if one.results[0] in _names([text])), 0) + 1 :]
        while operands and PREDICATE.match(operands[0]) and one.operation != "VOTE":
            operands.pop(0)
    elif one.writes:
        operands = operands[2 if all(map(PREDICATE.match, operands[:2])) and one.operation != "VOTE" else 1 :]
    return _names([*operands, one.guard or ""])


class Loops:
    """Of one code section."""

    def __init__(self, code: Code) -> None:
        self._flow = code.flow
        self._before: dict[int, list[int]] = {}
        for one in code.flow.listing:
            for after in successors(one):
                self._before.setdefault(after, []).append(one.offset)
        symbols = code.cubin.symbols
        self._callees = {row.offset: symbols[row.symbol].name for row in code.cubin.elf.relocations(code.section)}
        self._bodies = sorted(self._find_bodies(), key=len)

    def around(self, offset: int) -> Loop | None:
        """The innermost waiting loop that an instruction is in."""
        return next(filter(None, (self._judge(body) for body in self._bodies if offset in body)), None)

    def _find_bodies(self) -> Iterator[frozenset[int]]:
        for head, sources in self._before.items():
            tails = [at for at in sources if at >= head]
            body, queue = {head, *tails}, [at for at in tails if at != head]
            while queue and len(body) <= _MAX_BODY:
                fresh = set(self._before.get(queue.pop(), ())) - body
                body |= fresh
                queue += fresh
            if tails and not queue and (head == 0 or 0 not in body):
                yield frozenset(body)

    def _callee(self, one: Instruction) -> str:
        return demangle(self._callees.get(one.offset, ""))

    def _called(self, one: Instruction) -> Wait | None:
        name = short_name(self._callee(one))
        return next((wait for pattern, wait in _CALLS if pattern.search(name)), None)

    def _does_work(self, one: Instruction) -> bool:
        if one.opcode == "CALL":
            return self._called(one) is None
        return bool(_WORK.match(one.opcode)) or (one.opcode == "SYNCS" and not is_phase_check(one))

    @cached_method
    def _judge(self, body: frozenset[int]) -> Loop | None:
        members = [self._flow.at(at) for at in sorted(body)]
        # Unoptimised code hands a library its arguments through the stack, with generic stores.
        calls_wait = any(one.opcode == "CALL" and self._called(one) is Wait.MBARRIER for one in members)
        if any(self._does_work(one) for one in members if not (calls_wait and one.opcode == "ST")):
            return None
        branches = [one for one in members if one.opcode in ("BRA", "EXIT", "RET") and one.falls_through]
        exits = [one for one in branches if one.opcode != "BRA" or not body.issuperset(successors(one))]
        for tests in (exits, branches):
            feeding = self._feeding(body, [(one.offset, _inputs(one)) for one in tests])
            for one in members:
                if one.offset in feeding and (wait := self._polls(one, body)):
                    callee = self._callee(one) if one.opcode == "CALL" else ""
                    return Loop(wait, body, one, self._varies(body, feeding), callee)
        reads = any(one.accesses or _READS.match(one.opcode) or self._polls(one, body) for one in members)
        may_end = bool(exits) and self._varies(body, set(body))
        return None if reads or may_end else Loop(Wait.ENDLESS_LOOP, body, None, False)

    def _polls(self, one: Instruction, body: frozenset[int]) -> Wait | None:
        if is_phase_check(one):
            return Wait.MBARRIER
        if one.opcode == "CALL":
            return None if self._called(one) is Wait.NOTHING else self._called(one)
        access = one.access()
        if access is None or access.space == "local":
            return None
        is_fresh = access.direction == "atomic" or access.space == "shared" or {"STRONG", "MMIO"} & {*one.modifiers}
        address = self._feeding(body, [(one.offset, [term.register for term in access.terms])])
        return Wait.POLL if is_fresh and one.offset not in address and not self._varies(body, address) else None

    def _feeding(self, body: frozenset[int], readers: list[tuple[int, list[str]]]) -> set[int]:
        """The loop's instructions whose results go into these registers."""
        found: set[int] = set()
        while readers:
            at, registers = readers.pop()
            fresh = {source for name in registers for source in self._flow.definitions(at, name)} & body - found
            found |= fresh
            readers += [(source, _inputs(self._flow.at(source))) for source in fresh]
        return found

    def _varies(self, body: frozenset[int], instructions: set[int]) -> bool:
        """Whether any of them reads a clock, or builds on its own result from the pass before."""
        for one in map(self._flow.at, instructions):
            computes = not (one.accesses or is_phase_check(one) or one.operation in ("MOV", "R2UR", "CALL"))
            accumulates = computes and one.offset in self._feeding(body, [(one.offset, _inputs(one))])
            if accumulates or _TIMER.search(str(one)):
                return True
        return False


def early_exits(code: Code, target: int) -> list[int]:
    """The tests on the way to an instruction at which a thread can leave the kernel, doing nothing more."""
    tests = (one for one in code.flow.listing[: target // SIZE] if one.opcode in ("BRA", "EXIT") and one.falls_through)
    leaving = (one for one in tests if one.opcode == "EXIT" or any(_only_exits(code, at) for at in successors(one)))
    return [one.offset for one in leaving if target in code.flow.reachable(one.offset)]


def _only_exits(code: Code, start: int) -> bool:
    rest = map(code.flow.at, code.flow.reachable(start))
    return not any(one.accesses or one.opcode in ("CALL", "SYNCS") or _WORK.match(one.opcode) for one in rest)
