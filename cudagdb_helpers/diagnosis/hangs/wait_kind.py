"""Decides what a thread waits for, from the code around its PC, and groups the threads that wait alike."""

from __future__ import annotations

import re
from typing import Iterable, NamedTuple

from ...binary.names import identifier, short_name
from ...binary.ownership import is_library
from ...model.errors import UnavailableError
from ...model.facts import Missing
from ...model.hangs import Group, ThreadGroup, Wait
from ...model.reports import Coords, Frame
from ...sass.instruction import SIZE, Instruction
from ...source.caching import cached_method
from ..location.device_frames import user_depth
from ..variables.snapshot import Code, StackFrame
from .kernel_snapshot import KernelSnapshot, LaneGroup, frame_pcs, frames_at, user_frame
from .spin_loops import Loop, Loops, early_exits, is_phase_check

_MAX_OVERRUN = 4  # instructions that a warp may get past a barrier before it is held, if they touch no memory
_LIBRARY_WAITS = (
    (re.compile(r"cooperative_groups::.*(?:grid_group::sync|grid::sync|sync_grids)"), Wait.GRID),
    (re.compile(r"cuda::.*barrier\w*::(?:wait|wait_parity|arrive_and_wait)$"), Wait.MBARRIER),
    (re.compile(r"cuda::.*(?:atomic\w*::wait|semaphore\w*::acquire|latch\w*::wait)$"), Wait.POLL),
)
_WRAPPER = re.compile(r"wait|arrive|expect|acquire|release|commit", re.IGNORECASE)
_BARRIERS = {"BAR": Wait.BLOCK, "UCGABAR_WAIT": Wait.CLUSTER, "ACQBULK": Wait.EARLIER_KERNEL}
_WARP_WAITS = {"WARPSYNC": Wait.WARP, "BSYNC": Wait.REJOIN}


class WaitPoint(NamedTuple):
    wait: Wait
    frames: tuple[StackFrame, ...] = (StackFrame(None, None, None),)
    code: Code | None = None  #: the section that holds the instruction and the loop
    instruction: Instruction | None = None  #: the barrier, or the read that polls
    loop: Loop | None = None
    is_in_callee: bool = False  #: the thread is in a function that the loop calls, so its registers are not the loop's
    unread: Missing | None = None

    @property
    def frame(self) -> Frame:
        return self.frames[user_depth(self.frames)].plain


class Waiter(NamedTuple):
    lane_group: LaneGroup
    point: WaitPoint


class WaitPoints:
    def __init__(self, kernel: KernelSnapshot) -> None:
        self._kernel = kernel
        self._loops: dict[int, Loops] = {}

    @cached_method
    def of(self, stack: tuple[int, ...], is_split: bool) -> WaitPoint:
        try:
            return self._find(stack, is_split) if stack else WaitPoint(Wait.UNKNOWN)
        except UnavailableError as error:
            return WaitPoint(Wait.UNKNOWN, unread=Missing.after(error))

    def _find(self, stack: tuple[int, ...], is_split: bool) -> WaitPoint:
        places = [(code := self._kernel.code_at(pc), pc - code.base) for pc in frame_pcs(stack)]
        callers = [frames_at(*place) for place in places]

        def point(wait: Wait, depth: int, at: Instruction | None, loop: Loop | None = None) -> WaitPoint:
            code, offset = places[depth]
            frames = frames_at(code, at.offset if at else offset) + [f for c in callers[depth + 1 :] for f in c]
            frames = from_call_site(code, frames) if wait is Wait.MBARRIER else frames
            return WaitPoint(wait, tuple(frames), code, at, loop, depth > 0)

        named = _library_wait([frame for chain in callers for frame in chain])
        for depth, (code, offset) in enumerate(places):
            if code.base not in self._loops:
                self._loops[code.base] = Loops(code)
            if loop := self._loops[code.base].around(offset):
                return point(named or loop.wait, depth, loop.poll, loop._replace(gives_up=loop.gives_up and not named))
        held = _barrier_holding(*places[0], is_split)
        if held and (not named or held[0] is Wait.BLOCK or len(places) == 1):
            return point(held[0], 0, held[1])
        return point(named or Wait.NOTHING, 0, None)


def from_call_site(code: Code, frames: list[StackFrame]) -> list[StackFrame]:
    """Drop the user's own wrappers around a barrier's instruction, which are the same for every barrier."""
    depth = user_depth(frames)
    function = frames[depth].function
    if depth + 1 < len(frames) and (_WRAPPER.search(identifier(function)) or _only_uses_barriers(code, function)):
        return from_call_site(code, frames[depth + 1 :])
    return frames


def _only_uses_barriers(code: Code, function: str | None) -> bool:
    """Return whether a function touches no memory but mbarriers."""
    working = (op for op in code.flow.listing if op.opcode != "SYNCS" and (op.accesses or op.opcode == "CALL"))
    return not any(frame.function == function for op in working for frame in frames_at(code, op.offset))


def _library_wait(frames: list[StackFrame]) -> Wait | None:
    names = [short_name(frame.function) for frame in frames if is_library(frame.function, frame.file)]
    return next((wait for pattern, wait in _LIBRARY_WAITS if any(map(pattern.search, names))), None)


def _barrier(instruction: Instruction) -> Wait | None:
    return None if "ARV" in instruction.modifiers else _BARRIERS.get(instruction.opcode)


def _barrier_holding(code: Code, offset: int, is_split: bool) -> tuple[Wait, Instruction] | None:
    at = offset // SIZE
    here, behind = code.flow.at(offset), code.flow.listing[max(0, at - _MAX_OVERRUN) : at][::-1]
    if is_split and here.opcode in _WARP_WAITS:
        after = code.flow.at(offset + SIZE)
        gathers = here.opcode == "WARPSYNC" and _barrier(after)  # the compiler puts a WARPSYNC before a barrier
        return (gathers, after) if gathers else (_WARP_WAITS[here.opcode], here)
    for instruction in behind:
        if wait := _barrier(instruction):
            return wait, instruction
        if instruction.opcode == "NANOSLEEP":
            return None
        if is_phase_check(instruction) and instruction is behind[0]:
            return Wait.MBARRIER, instruction  # a first try, which sleeps for a while before its loop begins
        if instruction.accesses or instruction.opcode in ("BRA", "EXIT", "CALL", "RET", "SYNCS"):
            break
    if wait := _barrier(here):
        return wait, here
    is_gathering = is_split and behind and behind[0].opcode in _WARP_WAITS
    return (_WARP_WAITS[behind[0].opcode], behind[0]) if is_gathering else None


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
    for lane_group, _ in alike:
        masks[lane_group.block] = masks.get(lane_group.block, 0) | lane_group.threads
    return Group(alike[0].point.wait, alike[0].point.frame, ThreadGroup(tuple(masks.items()), kernel.block_size))


def groups(kernel: KernelSnapshot, waiters: Iterable[Waiter]) -> tuple[Group, ...]:
    return tuple(group_of(kernel, alike) for alike in by_wait(waiters))


def exited(kernel: KernelSnapshot, block: list[Waiter]) -> ThreadGroup | None:
    """Return the threads of one block that are no longer on the GPU."""
    gone = (1 << kernel.threads_per_block) - 1 - sum(waiter.lane_group.threads for waiter in block)
    return ThreadGroup(((block[0].lane_group.block, gone),), kernel.block_size) if gone else None


def exits_before(kernel: KernelSnapshot, waiter: Waiter, offset: int | None = None) -> tuple[Frame, ...]:
    """Return the lines at which a thread can leave the kernel before it reaches the waiter, or `offset`."""
    pc = frame_pcs(waiter.lane_group.stack)[-1]
    code = kernel.code_at(pc)
    frames = (user_frame(code, at) for at in early_exits(code, pc - code.base if offset is None else offset))
    return tuple(dict.fromkeys(frame for frame in frames if frame.line))
