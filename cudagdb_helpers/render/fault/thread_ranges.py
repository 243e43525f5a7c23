"""Sums up many threads in one phrase."""

from __future__ import annotations

from typing import Iterable

from ...model.findings import Threads
from ...model.reports import Coords
from ..words import count, when

_MAX_RANGES = 4


def _ranges(numbers: Iterable[int]) -> str:
    ordered = sorted(set(numbers))
    steps = {b - a for a, b in zip(ordered, ordered[1:])}
    if len(ordered) > 3 and len(steps) == 1 and steps != {1}:
        return f"{ordered[0]}..{ordered[-1]} step {steps.pop()}"
    runs: list[list[int]] = []
    for number in ordered:
        if runs and runs[-1][1] + 1 == number:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    if len(runs) > _MAX_RANGES:
        return f"scattered over {ordered[0]}..{ordered[-1]}"
    return " and ".join(str(low) if low == high else f"{low}..{high}" for low, high in runs)


def region(noun: str, points: set[Coords]) -> str:
    noun += when(len(points) > 1, "s")
    axes = [{point[axis] for point in points} for axis in range(3)]
    if axes[1] == axes[2] == {0}:
        return f"{noun} {_ranges(axes[0])}"
    whole = len(axes[0]) * len(axes[1]) * len(axes[2]) == len(points)
    return f"{noun} {'' if whole else 'within '}({', '.join(map(_ranges, axes))})"


def describe(threads: Threads) -> str:
    """Return a phrase such as "512 threads, all of blocks 16..19"."""
    members, per_block = threads.members, threads.per_block
    blocks, inside = {block for block, _ in members}, {thread for _, thread in members}
    total = ("" if threads.is_complete else "at least ") + count(len(members), "thread")
    in_blocks = region("block", blocks) + when(threads.is_other_run, ", in the log's run")
    if per_block and len(members) == per_block * len(blocks) and per_block > 1:
        return f"{total}, all of {in_blocks}"
    if len(blocks) * len(inside) == len(members):
        return f"{total}: {region('thread', inside)} of {in_blocks}"
    return f"{total}: some of {region('thread', inside)}, in {in_blocks}"
