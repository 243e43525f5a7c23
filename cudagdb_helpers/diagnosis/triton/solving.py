"""Finds the points at which a term has a given value."""

from __future__ import annotations

import itertools
import math
from typing import Iterator

from ..variables.values import NoValueError, Obstacle
from .terms import Point, Term, Unknown

_MAX_TRIED = 1 << 15
_MAX_SOLUTIONS = 2048
_MODULUS = 1 << 32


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
        raise NoValueError(Obstacle.TOO_LONG)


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
