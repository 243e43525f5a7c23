"""Follows one thread from a kernel's first instruction to a site, noting which execution wrote each register."""

from __future__ import annotations

import functools
import re
from typing import Iterator, NamedTuple

from ...model.errors import UnavailableError, tolerated
from ..effects import following
from ..flow import Flow
from ..instruction import SIZE, Instruction
from ..values import Machine
from .evaluation import Evaluation, Execution, Word

_MAX_EXECUTIONS, _MAX_READS = 200_000, 1500  # each takes about a second
_NAMED = re.compile(r"\bU?[RP]\d+")
_PREDICATES = tuple(f"P{n}" for n in range(7))


class Arrival(NamedTuple):
    """Holds one execution of the site."""

    evaluation: Evaluation
    execution: Execution
    decided_by: Word | None  #: the predicate of the last branch on the way
    latest: dict[int, Execution]  #: of each instruction, by its offset


class _Metered:
    """Reads each address once, and gives up after many, since each read goes through the debugger."""

    def __init__(self, machine: Machine) -> None:
        self.register, self.special, self.constant = machine.register, machine.special, machine.constant
        self._read = functools.lru_cache(None)(machine.read)

    def read(self, address: int, size: int, space: str) -> bytes:
        if self._read.cache_info().misses > _MAX_READS:
            raise UnavailableError("the thread has read too much memory to follow")
        return self._read(address, size, space)


def arrivals(flow: Flow, machine: Machine, entry: int, site: int) -> Iterator[Arrival]:
    """Yield each time that the thread comes to the site, for as long as its path can be followed."""
    walk, offset = _Walk(flow, Evaluation(_Metered(machine)), site), entry
    for number in range(_MAX_EXECUTIONS):
        if not 0 <= offset < len(flow.listing) * SIZE or not (walk.returns or offset in walk.leads_to_site):
            return
        execution = walk.begin(number, flow.at(offset))
        if offset == site:
            yield Arrival(walk.evaluation, execution, walk.decided_by, walk.latest)
        offset = walk.finish(execution)


class _Walk:
    def __init__(self, flow: Flow, evaluation: Evaluation, site: int) -> None:
        self._flow, self.evaluation, self._site = flow, evaluation, site
        self.leads_to_site = flow.leading_to(site)
        self._registers: dict[str, Word | None] = {}
        self._stack: dict[int, Word | None] = {}
        self._named: dict[int, tuple[str, ...]] = {}
        self.returns: list[int] = []
        self.latest: dict[int, Execution] = {}
        self.decided_by: Word | None = None

    def begin(self, number: int, op: Instruction) -> Execution:
        if op.offset not in self._named:
            names = [name for text in (*op.operands, op.predicate or "") for name in _NAMED.findall(text)]
            names += [*map(following, names), *op.results, *(_PREDICATES if op.opcode == "P2R" else ())]
            self._named[op.offset] = tuple(dict.fromkeys(names))
        inputs = {name: self._registers.get(name) for name in self._named[op.offset]}
        self.latest[op.offset] = Execution(number, op, inputs)
        return self.latest[op.offset]

    def finish(self, execution: Execution) -> int:
        """Take an execution's effects, and return the offset of the next instruction, or -1 if there is none."""
        op = execution.op
        if op.opcode in ("BRA", "CALL", "RET"):
            return self._jump(execution)
        if op.opcode in ("STL", "LDL"):
            self._move_through_stack(execution)
        else:
            self._registers.update((name, Word(execution, name)) for name in op.writes)
        if op.opcode == "EXIT" and op.predicate:  # the thread is still there, so it didn't leave
            self.decided_by = execution.inputs.get(op.predicate.lstrip("!"))
        return op.offset + SIZE if op.falls_through else -1

    def _runs(self, execution: Execution) -> bool | None:
        op = execution.op
        conditions = [op.predicate, *(op.operands[:-1] if op.opcode == "BRA" else ())]
        with tolerated(UnavailableError):
            return all(self.evaluation.inputs(execution).word(condition) for condition in filter(None, conditions))
        return None

    def _move_through_stack(self, execution: Execution) -> None:
        """Follow a register that the compiler spills and reloads."""
        op, runs, address = execution.op, self._runs(execution), None
        if runs is False or (access := op.access()) is None:
            return
        with tolerated(UnavailableError):
            address = self.evaluation.address(execution, access)
        is_whole, words = runs and access.size >= 4, range(max(1, access.size // 4))
        if op.opcode == "LDL":
            for n, name in enumerate(op.results):
                self._registers[name] = self._stack.get(address + 4 * n) if is_whole and address is not None else None
        elif address is None:
            self._stack.clear()
        else:
            stored = (self._registers.get(following(op.operands[-1], n)) if is_whole else None for n in words)
            self._stack.update(zip((address - address % 4 + 4 * n for n in words), stored))

    def _jump(self, execution: Execution) -> int:
        op, after = execution.op, execution.op.offset + SIZE
        runs = False if "DIV" in op.modifiers else self._runs(execution)  # that way is only for a diverged warp
        if op.opcode == "BRA" and op.predicate:
            self.decided_by = execution.inputs.get(op.predicate.lstrip("!"))
        if runs is False:
            return after
        if op.opcode == "RET":
            return self._leave_call() if runs is None else self.returns.pop() if self.returns else -1
        if op.opcode == "CALL" and (runs is None or op.target is None):
            return self._forget(range(op.offset, after, SIZE))
        if op.target is None:
            return -1
        if op.opcode == "CALL":
            self.returns.append(after)
        return op.target if runs else self._unknown_branch(op, op.target)

    def _unknown_branch(self, op: Instruction, target: int) -> int:
        """Take the way that leads to the site. If both do, go on from where they meet, knowing less."""
        after = op.offset + SIZE
        if self.returns:
            return self._leave_call()
        if not {target, after} <= self.leads_to_site:
            return target if target in self.leads_to_site else after
        if target <= op.offset:
            return self._forget(range(target, after, SIZE))
        end = target
        for at in range(after, len(self._flow.listing) * SIZE, SIZE):
            if at >= end:
                break
            inner = self._flow.at(at)
            end = max(end, inner.target or 0) if inner.opcode == "BRA" and "DIV" not in inner.modifiers else end
        if after <= self._site < end:
            return target if target <= self._site else after
        return self._forget(range(after, end, SIZE))

    def _leave_call(self) -> int:
        call = self.returns.pop() - SIZE if self.returns else None
        return -1 if call is None else self._forget(range(call, call + SIZE, SIZE))

    def _forget(self, offsets: range) -> int:
        """Pass over some instructions, leaving whatever they may write unknown, and return the offset after them."""
        self._registers.update(dict.fromkeys(name for at in offsets for name in self._flow.writes(at)))
        if any(self._flow.at(at).opcode == "STL" for at in offsets):
            self._stack.clear()
        return offsets.stop
