"""Finds spin-wait loops, which read one address over and over, change nothing, and end on what they read."""

from __future__ import annotations

import re
from typing import Container, Iterable, Iterator, NamedTuple

from ...binary.names import demangle, short_name
from ...model.hangs import Wait
from ...sass.effects import PREDICATE, following
from ...sass.flow import Flow
from ...sass.instruction import SIZE, Instruction
from ...source.caching import cached_method
from ..variables.snapshot import Code

_REGISTER = re.compile(r"\bU?[RP]\d+(?:\.64)?")
_TIMER = re.compile(r"SR_(?:CLOCK|GLOBALTIMER)")
_DOES_WORK = re.compile(r"(?:ST[GS]?|STSM|STAS|RED\w*|LDGSTS|BAR|UCGABAR\w+|UBLK\w+|UTMA\w+|SU\w+|\w*MMA)$")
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
    poll: Instruction | None  #: the read that polls, or the call that does
    gives_up: bool  #: a counter or a clock can also end it
    callee: str = ""


def successors(instruction: Instruction) -> list[int]:
    target = instruction.target if instruction.opcode == "BRA" else None
    return [at for at in (instruction.offset + SIZE if instruction.falls_through else None, target) if at is not None]


def is_phase_check(instruction: Instruction) -> bool:
    return instruction.opcode == "SYNCS" and "PHASECHK" in instruction.modifiers


def _registers_in(operands: Iterable[str]) -> list[str]:
    names = [name for operand in operands for name in _REGISTER.findall(operand)]
    return [name.partition(".")[0] for name in names] + [following(name[:-3]) for name in names if "." in name]


def inputs_of(instruction: Instruction) -> list[str]:
    """Return the registers that an instruction reads. Its results and carries, or two predicates, come before them."""
    operands = list(instruction.operands)
    if instruction.results:
        result = next((n for n, text in enumerate(operands) if instruction.results[0] in _registers_in([text])), 0)
        operands = operands[result + 1 :]
        while operands and PREDICATE.match(operands[0]) and instruction.operation != "VOTE":
            operands.pop(0)
    elif instruction.writes:
        operands = operands[2 if all(map(PREDICATE.match, operands[:2])) and instruction.operation != "VOTE" else 1 :]
    return _registers_in([*operands, instruction.predicate or ""])


def feeding_of(flow: Flow, within: Container[int], readers: list[tuple[int, list[str]]]) -> set[int]:
    """Return the offsets, among `within`, whose results flow into the registers that each reader names."""
    feeding: set[int] = set()
    while readers:
        at, registers = readers.pop()
        fresh = {source for name in registers for source in flow.definitions(at, name) if source in within} - feeding
        feeding |= fresh
        readers += [(source, inputs_of(flow.at(source))) for source in fresh]
    return feeding


class Loops:
    def __init__(self, code: Code) -> None:
        self._flow = code.flow
        self._predecessors: dict[int, list[int]] = {}
        for op in code.flow.listing:
            for after in successors(op):
                self._predecessors.setdefault(after, []).append(op.offset)
        symbols = code.cubin.symbols
        self._callees = {row.offset: symbols[row.symbol].name for row in code.cubin.elf.relocations(code.section)}
        self._bodies = sorted(self._find_bodies(), key=len)

    def around(self, offset: int) -> Loop | None:
        """Return the innermost spin-wait loop that contains an instruction."""
        return next(filter(None, (self._classify(body) for body in self._bodies if offset in body)), None)

    def _find_bodies(self) -> Iterator[frozenset[int]]:
        """Yield the loops' bodies. A loop that starts where its outer one does has the nearer branches back."""
        for head, sources in self._predecessors.items():
            tails = sorted(at for at in sources if at >= head)
            yield from filter(None, (self._body(head, tails[: n + 1]) for n in range(len(tails))))

    def _body(self, head: int, tails: list[int]) -> frozenset[int] | None:
        body, queue = {head, *tails}, [at for at in tails if at != head]
        while queue and len(body) <= _MAX_BODY:
            fresh = set(self._predecessors.get(queue.pop(), ())) - body
            body |= fresh
            queue += fresh
        return frozenset(body) if not queue and (head == 0 or 0 not in body) else None

    def _callee(self, op: Instruction) -> str:
        return demangle(self._callees.get(op.offset, ""))

    def _wait_of_call(self, op: Instruction) -> Wait | None:
        name = short_name(self._callee(op))
        return next((wait for pattern, wait in _CALLS if pattern.search(name)), None)

    def _does_work(self, op: Instruction) -> bool:
        if op.opcode == "CALL":
            return self._wait_of_call(op) is None
        return bool(_DOES_WORK.match(op.opcode)) or (op.opcode == "SYNCS" and not is_phase_check(op))

    @cached_method
    def _classify(self, body: frozenset[int]) -> Loop | None:
        members = [self._flow.at(at) for at in sorted(body)]
        # Unoptimised code hands a library its arguments through the stack, with generic stores.
        calls_wait = any(op.opcode == "CALL" and self._wait_of_call(op) is Wait.MBARRIER for op in members)
        work = [op for op in members if self._does_work(op) and not (calls_wait and op.opcode == "ST")]
        branches = [op for op in members if op.opcode in ("BRA", "EXIT", "RET") and op.falls_through]
        exits = [op for op in branches if op.opcode != "BRA" or not body.issuperset(successors(op))]
        if work:
            return self._relayed_poll(body, work, exits)
        for tests in (exits, branches):
            feeding = feeding_of(self._flow, body, [(op.offset, inputs_of(op)) for op in tests])
            for op in members:
                if op.offset in feeding and (wait := self._polls(op, body)):
                    callee = self._callee(op) if op.opcode == "CALL" else ""
                    return Loop(wait, body, op, self._varies(body, feeding), callee)
        reads = any(op.accesses or _READS.match(op.opcode) or self._polls(op, body) for op in members)
        may_end = bool(exits) and self._varies(body, set(body))
        return None if reads or may_end else Loop(Wait.ENDLESS_LOOP, body, None, False)

    def _relayed_poll(self, body: frozenset[int], work: list[Instruction], exits: list[Instruction]) -> Loop | None:
        """Recognise a loop in which one thread polls, and tells its block through shared memory, as Triton's do."""
        stores = [op for op in work if op.opcode != "BAR"]
        if len(stores) != 1 or stores[0].opcode != "STS":
            return None
        tested = feeding_of(self._flow, body, [(op.offset, inputs_of(op)) for op in exits])
        stored = feeding_of(self._flow, body, [(stores[0].offset, inputs_of(stores[0]))])
        is_read_back = any(
            op.opcode == "LDS" and op.operands[1] == stores[0].operands[0] for op in map(self._flow.at, tested)
        )
        reads = [op for op in map(self._flow.at, stored) if op.accesses]
        if not is_read_back or len(reads) != 1 or self._polls(reads[0], body) is not Wait.POLL:
            return None
        return Loop(Wait.POLL, body, reads[0], self._varies(body, tested | stored))

    def _polls(self, op: Instruction, body: frozenset[int]) -> Wait | None:
        if is_phase_check(op):
            return Wait.MBARRIER
        if op.opcode == "CALL":
            return None if self._wait_of_call(op) is Wait.NOTHING else self._wait_of_call(op)
        access = op.access()
        if access is None or access.space == "local":
            return None
        is_fresh = access.direction == "atomic" or access.space == "shared" or op.is_volatile
        address = feeding_of(self._flow, body, [(op.offset, [term.register for term in access.terms])])
        return Wait.POLL if is_fresh and op.offset not in address and not self._varies(body, address) else None

    def _varies(self, body: frozenset[int], instructions: set[int]) -> bool:
        """Return whether any of these instructions reads a clock, or builds on its result from the last iteration."""
        for op in map(self._flow.at, instructions):
            computes = not (op.accesses or is_phase_check(op) or op.operation in ("MOV", "R2UR", "CALL"))
            accumulates = computes and op.offset in feeding_of(self._flow, body, [(op.offset, inputs_of(op))])
            if accumulates or _TIMER.search(str(op)):
                return True
        return False


def early_exits(code: Code, target: int) -> list[int]:
    """Return the branches before `target` at which a thread can leave the kernel without doing more work."""
    tests = (op for op in code.flow.listing[: target // SIZE] if op.opcode in ("BRA", "EXIT") and op.falls_through)
    leaving = (op for op in tests if op.opcode == "EXIT" or any(_only_exits(code, at) for at in successors(op)))
    return [op.offset for op in leaving if target in code.flow.reachable(op.offset)]


def _only_exits(code: Code, start: int) -> bool:
    rest = map(code.flow.at, code.flow.reachable(start))
    return not any(op.accesses or op.opcode in ("CALL", "SYNCS") or _DOES_WORK.match(op.opcode) for op in rest)
