"""Groups waiting threads by where they wait and what they wait for."""

from __future__ import annotations

from typing import Iterable

from ...model.hangs import Group, ThreadGroup, Wait
from ...model.reports import Coords, Frame
from .kernel_snapshot import KernelSnapshot, frame_pcs, user_frame
from .spin_loops import early_exits
from .wait_kind import Waiter


def by_wait(waiters: Iterable[Waiter]) -> list[list[Waiter]]:
    """Group waiters by kind of wait and by line. The groups likelier to hold up the others come first."""
    groups: dict[tuple[Wait, Frame], list[Waiter]] = {}
    frames: dict[int, Frame] = {}
    for waiter in waiters:
        if id(waiter.point) not in frames:
            frames[id(waiter.point)] = waiter.point.frame
        groups.setdefault((waiter.point.wait, frames[id(waiter.point)]), []).append(waiter)
    return sorted(groups.values(), key=lambda alike: list(Wait).index(alike[0].point.wait))


def group_of(kernel: KernelSnapshot, alike: list[Waiter]) -> Group:
    masks: dict[Coords, int] = {}
    for strand, _ in alike:
        masks[strand.block] = masks.get(strand.block, 0) | strand.threads
    return Group(alike[0].point.wait, alike[0].point.frame, ThreadGroup(tuple(masks.items()), kernel.block_size))


def groups(kernel: KernelSnapshot, waiters: Iterable[Waiter]) -> tuple[Group, ...]:
    return tuple(group_of(kernel, alike) for alike in by_wait(waiters))


def exited(kernel: KernelSnapshot, block: list[Waiter]) -> ThreadGroup | None:
    """Return the threads of one block that are no longer on the GPU."""
    gone = (1 << kernel.threads_per_block) - 1 - sum(waiter.strand.threads for waiter in block)
    return ThreadGroup(((block[0].strand.block, gone),), kernel.block_size) if gone else None


def exits_before(kernel: KernelSnapshot, waiter: Waiter, offset: int | None = None) -> tuple[Frame, ...]:
    """Return the lines at which a thread can leave the kernel before it reaches the waiter, or `offset`."""
    pc = frame_pcs(waiter.strand.stack)[-1]
    code = kernel.code_at(pc)
    frames = (user_frame(code, at) for at in early_exits(code, pc - code.base if offset is None else offset))
    return tuple(dict.fromkeys(frame for frame in frames if frame.line))
