"""Joins and compares ranges of addresses."""

from __future__ import annotations

import bisect
from typing import Generic, Iterable, TypeVar

from .reports import Allocation

_Value = TypeVar("_Value")


def merged(blocks: Iterable[Allocation], unit: int = 1) -> list[Allocation]:
    """Return the blocks rounded outwards to the unit, in order, with those that overlap or touch made one."""
    runs: list[Allocation] = []
    for start, end in sorted((block.start // unit * unit, -(-block.end // unit) * unit) for block in blocks):
        if runs and start <= runs[-1].end:
            start, end = runs[-1].start, max(end, runs.pop().end)
        runs.append(Allocation(start, end - start))
    return runs


def overlap(first: Allocation, second: Allocation) -> Allocation | None:
    start, end = max(first.start, second.start), min(first.end, second.end)
    return Allocation(start, end - start) if start < end else None


class AddressMap(Generic[_Value]):
    """Gives each address the value that was last assigned to a block that holds it."""

    def __init__(self) -> None:
        self._starts = [0]
        self._values: list[_Value | None] = [None]  # each holds from its start to the next

    def assign(self, block: Allocation, value: _Value | None) -> None:
        if block.size:
            first, last = bisect.bisect_left(self._starts, block.start), bisect.bisect_right(self._starts, block.end)
            self._values[first:last] = [value, self._values[last - 1]]
            self._starts[first:last] = [block.start, block.end]

    def at(self, address: int) -> _Value | None:
        return self._values[bisect.bisect_right(self._starts, address) - 1]

    def within(self, block: Allocation) -> list[_Value]:
        first, last = bisect.bisect_right(self._starts, block.start) - 1, bisect.bisect_left(self._starts, block.end)
        return [value for value in self._values[first:last] if value is not None]
