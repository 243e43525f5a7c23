"""Finds the instruction at which the arithmetic behind an address wrapped in 32 bits.

An address's low word is computed alike in 32 bits and in 64. So redoing that word's additions and multiplications with
no limit gives the offset that the source meant. If the thread used another, the wrap is at the first result that
differs from its unlimited value and has no part of the pointer in it.
"""

from __future__ import annotations

from typing import Callable, NamedTuple

from ..arithmetic import ADDS, COPIES, WORD, signed, split_sign
from ..effects import REGISTER
from ..instruction import Access, Instruction
from .evaluation import Evaluation, Execution, Word

_ALIGNMENT = 256  # a mask that changes less than this only rounds its operand


class Wrapped(NamedTuple):
    op: Instruction
    terms: tuple[tuple[int, ...], ...]  #: the sum that it computed, with each term as its factors
    exact: int
    address: int  #: the one that was meant


class _Unlimited:
    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        self.values: dict[Execution, int] = {}  #: of each execution's low word
        self.terms: dict[Execution, tuple[tuple[int, ...], ...]] = {}
        self.operands: dict[Execution, list[Execution]] = {}

    def add(self, execution: Execution) -> None:
        op, self.operands[execution] = execution.op, []
        if not op.results:
            return
        written = self._evaluation.outcome(execution).written or {}
        if op.accesses and len(op.results) == 2:
            self.values[execution] = signed(written[op.results[0]] | written[op.results[1]] << 32, 64)
        elif terms := self._terms(execution, lambda name: self.operand(execution, name), written[op.results[0]]):
            self.terms[execution] = terms
            self.values[execution] = sum(term[0] * (term[1:] or (1,))[0] for term in terms)

    def operand(self, execution: Execution, operand: str) -> int:
        sign, name = split_sign(operand)
        if sign == "-" and REGISTER.match(name):
            return -self.operand(execution, name)
        if REGISTER.match(operand):
            earlier, register = self._evaluation.writer(execution.inputs.get(operand))
            if earlier in self.values and register == earlier.op.results[0]:
                self.operands.setdefault(execution, []).append(earlier)
                return self.values[earlier]
        return signed(self._evaluation.inputs(execution).word(operand))

    def _terms(self, execution: Execution, exact: Callable[[str], int], result: int) -> tuple[tuple[int, ...], ...]:
        op, sources, word = execution.op, execution.op.sources, self._evaluation.inputs(execution).word
        if {"X", "HI"} & set(op.modifiers):
            return ()
        if op.operation in (*ADDS, *COPIES):
            return tuple((exact(source),) for source in (sources if op.operation in ADDS else sources[:1]))
        if op.operation == "SEL":
            return ((exact(sources[0 if word(op.operands[-1]) else 1]),),)
        if op.operation == "IMAD":
            return (exact(sources[0]), exact(sources[1])), (exact(sources[2]),)
        if op.operation == "LEA":
            return (exact(sources[0]), 1 << word(sources[2]) % 32), (exact(sources[1]),)
        if op.operation == "SHF" and op.modifiers == ("L", "U32"):
            return ((exact(sources[0]), 1 << word(sources[1]) % 32),)
        if op.operation == "LOP3" and result == sum(map(word, sources[:3])):  # it joins bits that don't overlap
            return tuple((exact(source),) for source in sources[:3])
        is_rounded = op.operation == "LOP3" and result ^ word(sources[0]) < _ALIGNMENT
        return ((exact(sources[0]),), (result - word(sources[0]),)) if is_rounded else ()


def find(evaluation: Evaluation, site: Execution, access: Access, base_pointer: int) -> Wrapped | None:
    words: list[Word | None] = [site.inputs.get(term.register) for term in access.terms]
    unlimited = _Unlimited(evaluation)
    for execution in reversed(evaluation.behind(words, lambda execution: not execution.op.accesses)):
        unlimited.add(execution)
    low = access.displacement + sum(unlimited.operand(site, term.register) * term.scale for term in access.terms)
    meant = base_pointer + low - signed(base_pointer)
    if meant == evaluation.address(site, access):
        return None
    queue = list(unlimited.operands.get(site, ()))
    for execution in queue:
        queue += [earlier for earlier in unlimited.operands[execution] if earlier not in queue]
    narrow = (each for each in queue if each in unlimited.terms and _is_narrow(each.op))
    wrapped = [each for each in narrow if _has_wrapped(unlimited.values[each], unlimited.terms[each], base_pointer)]
    first = min(wrapped, key=lambda execution: execution.number, default=None)
    return Wrapped(first.op, unlimited.terms[first], unlimited.values[first], meant) if first else None


def _is_narrow(op: Instruction) -> bool:
    """Return whether an instruction has neither a second word nor a carry for what doesn't fit in the first."""
    return len(op.writes) == 1


def _has_wrapped(exact: int, terms: tuple[tuple[int, ...], ...], base_pointer: int) -> bool:
    factors = [factor for term in terms for factor in term]
    is_of_offsets = all(
        (factor == signed(factor) and factor & WORD != base_pointer & WORD) or not factor for factor in factors
    )
    return exact != signed(exact) and is_of_offsets
