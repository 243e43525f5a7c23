"""Represents a Triton expression as a function of a place in its tile and of loops' iterations, and solves it."""

from __future__ import annotations

import itertools
import math
import operator
from dataclasses import dataclass, replace
from typing import Callable, Dict, Hashable, Iterator, NamedTuple

from ...sass.arithmetic import signed
from ..variables.values import COMPARISONS, NoValueError, WhyNoValue

_LOGICAL = ("&", "|", "^", "&&", "||")
_LONGEST_SHIFT = 63
_MAX_TRIED = 1 << 17
_MAX_SOLUTIONS = 2048
_MODULUS = 1 << 32


class Unknown(NamedTuple):
    """Stands for a number from 0 to below `count`."""

    key: Hashable  #: an axis of the tile, or a loop
    count: int  # type: ignore[assignment]


Point = Dict[Unknown, int]


class Base(NamedTuple):
    """Describes the kernel parameter that a pointer was derived from."""

    name: str
    address: int
    item_size: int
    item_type: str  #: as Triton spells it, such as `i64`


@dataclass(frozen=True, eq=False)
class Term:
    at: Callable[[Point], int]
    unknowns: frozenset[Unknown] = frozenset()
    bits: int = 0  #: 0 for a compile-time constant, which has no width
    base: Base | None = None  #: set if it is a pointer
    addends: tuple[Term, ...] = ()  #: these add up to it, modulo 2^32

    @property
    def parts(self) -> tuple[Term, ...]:
        return self.addends or (self,)

    def fixed(self) -> int:
        if self.unknowns:
            raise NoValueError(WhyNoValue.CHANGES)
        return self.at({})


def constant(number: int, bits: int = 0, base: Base | None = None) -> Term:
    return Term(lambda _: number, bits=bits, base=base)


def unknown(key: Hashable, count: int) -> Term:
    variable = Unknown(key, count)
    return Term(lambda point: point[variable], frozenset({variable}), 32) if count > 1 else constant(0, 32)


def applied(function: Callable[..., int], bits: int, *operands: Term) -> Term:
    def at(point: Point) -> int:
        try:
            number = int(function(*(operand.at(point) for operand in operands)))
        except (ArithmeticError, ValueError):
            raise NoValueError(WhyNoValue.NOT_A_NUMBER) from None
        return number & 1 if bits == 1 else signed(number, bits) if bits else number

    unknowns = frozenset(variable for operand in operands for variable in operand.unknowns)
    return Term(at, unknowns, bits) if unknowns else constant(at({}), bits)


def widest(*operands: Term) -> int:
    return max(operand.bits for operand in operands)


def _quotient(a: int, b: int) -> int:
    """Divide and round towards zero, unlike Python."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "//": _quotient,
    "mod": lambda a, b: a - b * _quotient(a, b), "<<": lambda a, b: a << min(b, _LONGEST_SHIFT),
    ">>": operator.rshift, "&": operator.and_, "|": operator.or_, "^": operator.xor,
    "&&": lambda a, b: a and b, "||": lambda a, b: a or b,
}  # fmt: skip


def binary(label: str, left: Term, right: Term) -> Term:
    if label in COMPARISONS:
        return applied(COMPARISONS[label], min(1, widest(left, right)), left, right)
    if right.base and not left.base and label == "+":
        left, right = right, left
    if right.base or (left.base and label not in ("+", "-")):
        raise NoValueError(WhyNoValue.NOT_A_NUMBER)
    if left.base:
        right = binary("*", right, constant(left.base.item_size, 64))
    term = applied(_ARITHMETIC[label], _result_bits(label, left, right), left, right)
    return replace(term, base=left.base, addends=_addends(label, left, right) if term.unknowns else ())


def _result_bits(label: str, left: Term, right: Term) -> int:
    bits = widest(left, right)
    if not bits and label in ("//", "mod") and min(left.fixed(), right.fixed()) < 0:
        raise NoValueError(
            WhyNoValue.NOT_A_NUMBER
        )  # it rounds down or towards zero, by how the constants were declared
    if bits != 1:
        return bits
    numbers = [operand.fixed() for operand in (left, right) if not operand.bits]
    if label in _LOGICAL and set(numbers) <= {0, 1}:
        return 1
    if not numbers:
        raise NoValueError(WhyNoValue.NOT_A_NUMBER)
    return 32


def _addends(label: str, left: Term, right: Term) -> tuple[Term, ...]:
    if 0 < widest(left, right) < 32:
        return ()
    if label in ("+", "-"):
        return (*left.parts, *_scaled(right, 1 if label == "+" else -1))
    if label == "*" and not (left.unknowns and right.unknowns):
        return _scaled(left, right.fixed()) if left.unknowns else _scaled(right, left.fixed())
    return ()


def _scaled(term: Term, factor: int) -> tuple[Term, ...]:
    return term.parts if factor == 1 else tuple(applied(operator.mul, 0, part, constant(factor)) for part in term.parts)


def converted(term: Term, bits: int) -> Term:
    return replace(applied(int, bits, term), addends=term.addends if bits >= 32 else ())


def selected(test: Term, then: Term, otherwise: Term) -> Term:
    """Return a term that evaluates only the side that is taken, since the other may load from anywhere."""
    if then.base != otherwise.base:
        raise NoValueError(WhyNoValue.NOT_A_NUMBER)
    unknowns, bits = test.unknowns | then.unknowns | otherwise.unknowns, widest(then, otherwise)
    return Term(lambda point: (then if test.at(point) else otherwise).at(point), unknowns, bits, then.base)


def solutions(term: Term, value: int, mask: Term | None) -> list[Point]:
    """Return every such point that the mask lets through. Addends that share no unknown are tabulated apart."""
    groups = _independent(term.parts)
    free = mask.unknowns - term.unknowns if mask else frozenset()
    *others, largest = sorted((_table(unknowns, addends) for unknowns, addends in groups), key=len)
    _limit(math.prod(map(len, others)), _MAX_TRIED)
    matches: list[Point] = []
    for rows in itertools.product(*(table.items() for table in others)):
        rest = largest.get((value - sum(total for total, _ in rows)) % _MODULUS)
        choices = [rest, *(points for _, points in rows), list(_points(free))] if rest else [[]]
        _limit(math.prod(map(len, choices)), _MAX_TRIED)
        merged = (dict(pair for part in points for pair in part.items()) for points in itertools.product(*choices))
        matches += [point for point in merged if term.at(point) == value and (mask is None or mask.at(point))]
        _limit(len(matches), _MAX_SOLUTIONS)
    return matches


def _limit(number: int, most: int) -> None:
    if number > most:
        raise NoValueError(WhyNoValue.TOO_LONG)


def _independent(addends: tuple[Term, ...]) -> list[tuple[frozenset[Unknown], list[Term]]]:
    """Group the addends so that no two groups share an unknown."""
    groups: list[tuple[frozenset[Unknown], list[Term]]] = []
    for addend in addends:
        joined = [group for group in groups if group[0] & addend.unknowns]
        groups = [group for group in groups if not group[0] & addend.unknowns]
        unknowns = addend.unknowns.union(*(unknowns for unknowns, _ in joined))
        groups.append((unknowns, [addend, *(term for _, terms in joined for term in terms)]))
    return groups


def _points(unknowns: frozenset[Unknown]) -> Iterator[Point]:
    _limit(math.prod(unknown.count for unknown in unknowns), _MAX_TRIED)
    ranges = [range(unknown.count) for unknown in unknowns]
    return (dict(zip(unknowns, values)) for values in itertools.product(*ranges))


def _table(unknowns: frozenset[Unknown], addends: list[Term]) -> dict[int, list[Point]]:
    """Return the points of these unknowns, by the sum that the addends have there."""
    table: dict[int, list[Point]] = {}
    for point in _points(unknowns):
        table.setdefault(sum(addend.at(point) for addend in addends) % _MODULUS, []).append(point)
    return table
