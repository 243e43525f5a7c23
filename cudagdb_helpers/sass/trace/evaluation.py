"""Computes the values along a thread's path on demand, so that only the memory that matters is read."""

from __future__ import annotations

from typing import Callable, Iterable, Mapping, NamedTuple

from ...model.errors import UnavailableError
from ..arithmetic import CONSTANT, WORD, Inputs, signed
from ..instruction import Access, Instruction
from ..values import CONSTANT_LOADS, LOADS, Machine
from . import operations

_NARROW = {"U8": 8, "S8": 8, "U16": 16, "S16": 16}


class Execution:
    """Stands for one run of an instruction, with what each register that it names held at the time."""

    __slots__ = ("inputs", "number", "op")

    def __init__(self, number: int, op: Instruction, inputs: dict[str, Word | None]) -> None:
        self.number, self.op, self.inputs = number, op, inputs


class Word(NamedTuple):
    """Stands for what an execution left in a register or a predicate."""

    execution: Execution
    register: str


class Outcome(NamedTuple):
    written: Mapping[str, int] | None  #: None if its predicate switched it off
    read: tuple[Word, ...]  #: the words that its result came from
    address: int | None = None  #: set for a load


class _NotYet(Exception):
    """Interrupts one computation for another. A loop's values can be nested more deeply than Python recurses."""


class Evaluation:
    """Gives the value of any word. `replaced` has values to take for some loads, in place of what memory holds."""

    def __init__(self, machine: Machine, replaced: Mapping[Execution, int] | None = None) -> None:
        self.machine, self._replaced = machine, replaced or {}
        self._outcomes: dict[Execution, Outcome | UnavailableError] = {}

    def outcome(self, execution: Execution) -> Outcome:
        pending = [execution]
        while execution not in self._outcomes:
            try:
                self._outcomes[pending[-1]] = self._run(pending[-1])
            except _NotYet as needed:
                pending.append(needed.args[0])
                continue
            except UnavailableError as error:
                self._outcomes[pending[-1]] = error
            pending.pop()
        return self._finished(execution)

    def _finished(self, execution: Execution) -> Outcome:
        if (outcome := self._outcomes.get(execution)) is None:
            raise _NotYet(execution)
        if isinstance(outcome, UnavailableError):
            raise UnavailableError(str(outcome))
        return outcome

    def writer(self, word: Word | None) -> Word:
        """Return a word as the execution that really wrote it, passing over those that were switched off."""
        return _writer(word, self.outcome)

    def value(self, word: Word | None) -> int:
        return _value(self.writer(word), self.outcome)

    def inputs(self, execution: Execution) -> Inputs:
        return Inputs(execution.op, lambda name: self._operand(execution, name, self.value))

    def address(self, execution: Execution, access: Access) -> int:
        return access.address(self.inputs(execution).word)

    def behind(self, words: Iterable[Word | None], through: Callable[[Execution], bool]) -> list[Execution]:
        """Return the executions that some words came from, latest first. It goes on only `through` some of them."""
        queue = list(dict.fromkeys(self.writer(word).execution for word in words))
        found = set(queue)
        for execution in queue:
            earlier = {word.execution for word in self.outcome(execution).read if through(execution)} - found
            found |= earlier
            queue += earlier
        return sorted(found, key=lambda execution: -execution.number)

    def _operand(self, execution: Execution, name: str, value_of: Callable[[Word | None], int]) -> int:
        if CONSTANT.match(name):
            return self.machine.constant(_constant_address(execution, name, value_of))
        return self.machine.special(name[3:]) if name.startswith("SR_") else value_of(execution.inputs.get(name))

    def _run(self, execution: Execution) -> Outcome:
        op, read = execution.op, []

        def value_of(word: Word | None) -> int:
            read.append(_writer(word, self._finished))
            return _value(read[-1], self._finished)

        inputs, address = Inputs(op, lambda name: self._operand(execution, name, value_of)), None
        if op.predicate and not inputs.word(op.predicate):
            return Outcome(None, ())
        read.clear()
        if op.opcode in LOADS and (access := op.access()) and access.space != "local":
            address = access.address(inputs.word)
            result = self._replaced.get(execution)
            if result is None:
                result = int.from_bytes(self.machine.read(address, access.size, access.space), "little")
        elif op.operation in CONSTANT_LOADS and CONSTANT.match(op.sources[0]):
            start = _constant_address(execution, op.sources[0], value_of)
            words = (self.machine.constant(start - start % 4 + 4 * n) << 32 * n for n in range(len(op.results)))
            result = sum(words) >> 8 * (start % 4)
        else:
            return Outcome(operations.outputs(inputs), tuple(read))
        return Outcome(_loaded(op, result), tuple(read), address)


def _writer(word: Word | None, outcome: Callable[[Execution], Outcome]) -> Word:
    while word and outcome(word.execution).written is None:
        word = word.execution.inputs.get(word.register)
    if word is None:
        raise UnavailableError("it depends on a value that was not followed")
    return word


def _value(word: Word, outcome: Callable[[Execution], Outcome]) -> int:
    written = outcome(word.execution).written or {}
    if word.register not in written:
        raise UnavailableError(f"`{word.execution.op}` can't be redone")
    return written[word.register]


def _constant_address(execution: Execution, operand: str, value_of: Callable[[Word | None], int]) -> int:
    match = CONSTANT.match(operand)
    assert match
    is_indexed = match[1] and not match[1].endswith("Z")
    return int(match[2] or "0", 16) + (signed(value_of(execution.inputs.get(match[1]))) if is_indexed else 0)


def _loaded(op: Instruction, data: int) -> dict[str, int]:
    for name in _NARROW.keys() & set(op.modifiers):
        data = signed(data, _NARROW[name]) if name.startswith("S") else data % (1 << _NARROW[name])
    return {register: data >> 32 * n & WORD for n, register in enumerate(op.results)}
