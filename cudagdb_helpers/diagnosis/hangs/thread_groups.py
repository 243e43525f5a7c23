"""Waiting threads, gathered by where they wait and for what."""

from __future__ import annotations

from typing import Iterable

from ...model.hangs import Group, ThreadGroup, Wait
from ...model.reports import Coords, Frame
from .kernel_snapshot import KernelSnapshot, own_frame, places_of
from .spin_loops import early_exits
from .wait_kind import Waiter

_ORDER = list(Wait)


def gathered(waiters: Iterable[Waiter]) -> list[list[Waiter]]:
    """Those that are likelier to hold up the others come first."""
    found: dict[tuple[Wait, Frame], list[Waiter]] = {}
    frames: dict[int, Frame] = {}
    for waiter in waiters:
        if id(waiter.point) not in frames:
            frames[id(waiter.point)] = waiter.point.frame
        found.setdefault((waiter.point.wait, frames[id(waiter.point)]), []).append(waiter)
    return sorted(found.values(), key=lambda alike: _ORDER.index(alike[0].point.wait))


def group_of(scene: KernelSnapshot, alike: list[Waiter]) -> Group:
    masks: dict[Coords, int] = {}
    for strand, _ in alike:
        masks[strand.block] = masks.get(strand.block, 0) | strand.threads
    return Group(alike[0].point.wait, alike[0].point.frame, ThreadGroup(tuple(masks.items()), scene.block_size))


def groups(scene: KernelSnapshot, waiters: Iterable[Waiter]) -> tuple[Group, ...]:
    return tuple(group_of(scene, alike) for alike in gathered(waiters))


def exited(scene: KernelSnapshot, block: list[Waiter]) -> ThreadGroup | None:
    """The threads of one block that are no longer on the GPU."""
    gone = (1 << scene.threads_per_block) - 1 - sum(waiter.strand.threads for waiter in block)
    return ThreadGroup(((block[0].strand.block, gone),), scene.block_size) if gone else None


def exits_before(scene: KernelSnapshot, waiter: Waiter, offset: int | None = None) -> tuple[Frame, ...]:
    """Where a thread can leave before it gets to the waiter's place in the kernel, or to another offset in it."""
    pc = places_of(waiter.strand.stack)[-1]
    code = scene.code_at(pc)
    found = (own_frame(code, at) for at in early_exits(code, pc - code.base if offset is None else offset))
    return tuple(dict.fromkeys(frame for frame in found if frame.line))
