"""Answers questions about a thread's earlier values from its trace, where the code alone would leave them open."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from ...model.errors import UnavailableError, tolerated
from ...model.memory import is_device_pointer
from ..arithmetic import signed
from ..effects import REGISTER
from ..flow import Flow
from ..instruction import Access, Instruction
from ..values import Machine, RegisterHistory
from . import operations, overflow
from .evaluation import Evaluation, Execution, Word
from .path import Arrival, arrivals

_MAX_ARRIVALS = 4096
_IS_INCLUSIVE = {"LT": False, "GE": False, "LE": True, "GT": True}


class TracedLoad(NamedTuple):
    op: Instruction
    address: int
    size: int
    value: int
    real: float | None  #: its value, if the thread took it for a floating-point number
    execution: Execution


class Trace(RegisterHistory):
    """Holds the path on which a thread came to a site."""

    def __init__(self, flow: Flow, machine: Machine, arrival: Arrival, words: list[Word | None]) -> None:
        super().__init__(flow, machine, None)
        self._evaluation, self._site = arrival.evaluation, arrival.execution
        self._executions = self._evaluation.behind(words, self._goes_on_through)
        self._at = {**arrival.latest, **{each.op.offset: each for each in reversed(self._executions)}}

    @classmethod
    def to_access(
        cls, flow: Flow, machine: Machine, entry: int, site: Instruction, access: Access, address: int, *others: str
    ) -> Trace:
        """Follow the thread until it makes this access at this address, or raise UnavailableError.

        The trace holds what went into the address, or else into any other registers that are named.
        """
        for arrival in itertools.islice(arrivals(flow, machine, entry, site.offset), _MAX_ARRIVALS):
            if arrival.evaluation.address(arrival.execution, access) == address:
                return cls(
                    flow, machine, arrival, [arrival.execution.inputs[name] for name in others or access.registers]
                )
        raise UnavailableError("the thread's path could not be followed to the access")

    @classmethod
    def to_assert(cls, flow: Flow, machine: Machine, entry: int, call: Instruction) -> Trace:
        """Follow the thread until a condition that can be computed sends it to this call, or raise UnavailableError."""
        for arrival in itertools.islice(arrivals(flow, machine, entry, call.offset), 1):
            return cls(flow, machine, arrival, [arrival.decided_by])
        raise UnavailableError("the thread's path could not be followed to the assert")

    def _goes_on_through(self, execution: Execution) -> bool:
        """Return whether what went into an execution matters too. For a load, it does if that picks a pointer."""
        address = self._evaluation.outcome(execution).address
        return address is None or is_device_pointer(self._number(execution))

    def _number(self, execution: Execution) -> int:
        written, results = self._evaluation.outcome(execution).written or {}, execution.op.results
        return signed(sum(written[name] << 32 * n for n, name in enumerate(results)), 32 * len(results))

    def _recover(self, offset: int, register: str) -> int:
        if offset not in self._at:
            raise UnavailableError("the thread didn't come that way")
        return self._evaluation.value(self._at[offset].inputs.get(register))

    def loads(self) -> list[TracedLoad]:
        """Return the values from global memory that went into the address or the condition, the latest first."""
        found = []
        for execution in self._executions:
            op, address = execution.op, self._evaluation.outcome(execution).address
            if address is not None and op.opcode in ("LD", "LDG") and (used := self._words_used(execution)):
                first, size = op.results.index(min(used, key=op.results.index)), min(op.accesses[0].size, 4 * len(used))
                value = signed(self._number(execution) >> 32 * first, max(32, 8 * size))
                real = self._as_real(execution, value, size)
                found += [TracedLoad(op, address + 4 * first, size, value, real, execution)] if size <= 8 else []
        return found

    def _readers(self, execution: Execution) -> list[tuple[Execution, Word]]:
        reads = ((each, word) for each in self._executions for word in self._evaluation.outcome(each).read)
        return [(reader, word) for reader, word in reads if word.execution is execution]

    def _words_used(self, execution: Execution) -> set[str]:
        """Return the words of a load that matter, since one instruction may load several elements."""
        return {word.register for _, word in self._readers(execution)} or set(execution.op.results)

    def _as_real(self, execution: Execution, value: int, size: int) -> float | None:
        is_real = size > 1 and any(reader.op.operation in operations.ON_REALS for reader, _ in self._readers(execution))
        return operations.as_real(value % (1 << 8 * size), size) if is_real else None

    def step_of(self, load: TracedLoad, access: Access) -> int | None:
        """Return how many bytes the address moves for each unit of a loaded integer, or None if not in proportion."""
        shift = 8 * (load.address - (self._evaluation.outcome(load.execution).address or 0))
        others = self._number(load.execution) & ~((1 << 8 * load.size) - 1 << shift)
        with tolerated(UnavailableError):
            supposed = (Evaluation(self._evaluation.machine, {load.execution: others | n << shift}) for n in (0, 1))
            start, second = (evaluation.address(self._site, access) for evaluation in supposed)
            last = self._evaluation.address(self._site, access)
            return second - start if load.real is None and last - start == load.value * (second - start) else None
        return None

    def limit_of(self, load: TracedLoad) -> int | None:
        """Return the number that the condition wants a loaded value to be below, if it compares it with just one."""
        tainted, limits = {load.execution}, set()
        for execution in reversed(self._executions):
            if any(word.execution in tainted for word in self._evaluation.outcome(execution).read):
                limits |= self._limits(execution, load.value, tainted)
                tainted.add(execution)
        upper = {limit for limit in limits if limit > 0}
        is_unsigned = all("U32" in each.op.modifiers for each in tainted if each.op.operation == "ISETP")
        may_be_lower = load.value < 0 and upper == limits and not is_unsigned  # as in `assert(n >= 4)`
        return upper.pop() if len(upper) == 1 and not may_be_lower else None

    def _limits(self, execution: Execution, value: int, tainted: set[Execution]) -> set[int]:
        op, inputs = execution.op, self._evaluation.inputs(execution)
        if op.operation != "ISETP" or "EX" in op.modifiers or op.modifiers[0] not in _IS_INCLUSIVE:
            return set()
        sides = op.operands[2:4]
        words = [self._evaluation.writer(execution.inputs[side]) if REGISTER.match(side) else None for side in sides]
        own = [n for n, word in enumerate(words) if word and word.execution in tainted]
        if len(own) != 1 or (value >= 0 and signed(inputs.word(sides[own[0]])) != signed(value)):
            return set()
        limit = signed(inputs.word(sides[1 - own[0]])) + (_IS_INCLUSIVE[op.modifiers[0]] != bool(own[0]))
        return {limit}

    def wrapped(self, access: Access, base_pointer: int) -> overflow.Wrapped | None:
        return overflow.find(self._evaluation, self._site, access, base_pointer)
