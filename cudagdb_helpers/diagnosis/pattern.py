"""Many faulting threads, in one phrase."""

from __future__ import annotations

from typing import Collection, Iterable

from ..reports.model import Coords

_MAX_RANGES = 4


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def coords(point: Iterable[int]) -> str:
    return f"({','.join(map(str, point))})"


def thread_name(block: Iterable[int], thread: Iterable[int]) -> str:
    return f"block {coords(block)}, thread {coords(thread)}"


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


def _region(noun: str, points: set[Coords]) -> str:
    noun += "s" * (len(points) > 1)
    axes = [{point[axis] for point in points} for axis in range(3)]
    if axes[1] == axes[2] == {0}:
        return f"{noun} {_ranges(axes[0])}"
    whole = len(axes[0]) * len(axes[1]) * len(axes[2]) == len(points)
    return f"{noun} {'' if whole else 'within '}({', '.join(map(_ranges, axes))})"


def describe(threads: Collection[tuple[Coords, Coords]], per_block: int | None, complete: bool) -> str | None:
    """Such as "512 threads, all of blocks 16..19"."""
    if not threads:
        return None
    blocks, inside = {block for block, _ in threads}, {thread for _, thread in threads}
    total = ("" if complete else "at least ") + count(len(threads), "thread")
    if per_block and len(threads) == per_block * len(blocks) and per_block > 1:
        return f"{total}, all of {_region('block', blocks)}"
    joint = " of " if len(blocks) * len(inside) == len(threads) else ", in "
    return f"{total}: {'some of ' * (joint != ' of ')}{_region('thread', inside)}{joint}{_region('block', blocks)}"
