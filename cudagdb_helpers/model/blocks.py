"""Joins and compares ranges of addresses."""

from __future__ import annotations

from typing import Iterable

from .reports import Allocation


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
