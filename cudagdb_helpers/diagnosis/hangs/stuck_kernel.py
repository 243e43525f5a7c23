"""Analyzes one sample of a launch: groups its threads, and finds the waiter that holds up the rest and why."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from typing import Iterator, NamedTuple

from ...model.errors import UnavailableError, tolerated
from ...model.facts import Fact, WhyMissing, unavailable
from ...model.hangs import Counted, Fate, KernelWaits, Obstacle, Polled, Wait, point_at
from ...model.location import Excerpt
from ...model.reports import Coords, Record
from ...source.locate import Sources
from ..bounds.classify import STACK_TOP
from ..location import device_frames
from ..variables.snapshot import StackFrame
from . import barriers, polled_address, wait_kind
from .kernel_snapshot import KernelSnapshot
from .wait_kind import Waiter, WaitPoints

_BLOCKS_TRIED, _GROUPS_COMPARED, _BLOCKS_COMPARED = 8, 12, 2
_POLLS = (Wait.POLL, Wait.GRID)
_BARRIERS = (Wait.BLOCK, Wait.WARP, Wait.REJOIN, Wait.CLUSTER)
_STACK_BYTES = 256


class _Suspect(NamedTuple):
    waiter: Waiter
    obstacle: Obstacle | None = None
    is_deadlock: bool = False


class _Sample:
    def __init__(self, kernel: KernelSnapshot, sources: Sources) -> None:
        self.kernel, self.sources, points = kernel, sources, WaitPoints(kernel)
        self.waiters = [
            Waiter(lane_group, points.of(lane_group.stack, lane_group.is_split)) for lane_group in kernel.lane_groups
        ]
        self.by_wait = wait_kind.by_wait(self.waiters)
        self.blocks: dict[Coords, list[Waiter]] = {}
        for waiter in self.waiters:
            self.blocks.setdefault(waiter.lane_group.block, []).append(waiter)

    def suspect(self) -> _Suspect:
        """Return a deadlocked waiter if there is one, or else the first waiter about which anything is known."""
        fallback = None
        for suspect in self._candidates():
            if suspect.is_deadlock:
                return suspect
            fallback = fallback or suspect
        return fallback or _Suspect(self.by_wait[0][0])

    def _blocks_at_barriers(self) -> list[list[Waiter]]:
        held = [block for block in self.blocks.values() if all(point.wait in _BARRIERS for _, point in block)]
        return held[:_BLOCKS_TRIED]

    def _candidates(self) -> Iterator[_Suspect]:
        for block in self._blocks_at_barriers():
            yield from self._at_barrier(block)
        for alike in self.by_wait[:_GROUPS_COMPARED]:
            wait, tried = alike[0].point.wait, _from_end_blocks(alike)
            if wait is Wait.ENDLESS_LOOP:
                yield _Suspect(alike[0], None, alike[0].point.loop is not None and len(alike[0].point.loop.body) == 1)
            elif wait in _POLLS:
                suspects = [self._polling(waiter) for waiter in tried]
                yield from sorted(suspects, key=_waits_for_a_waiter)
            elif wait is Wait.MBARRIER:
                yield from map(self._at_mbarrier, tried)

    def _at_barrier(self, block: list[Waiter]) -> Iterator[_Suspect]:
        for alike in wait_kind.by_wait(block):
            if counted := barriers.named_barrier(self.kernel, alike[0], block):
                yield _Suspect(alike[0], counted, not counted.elsewhere)
        if split := barriers.split(self.kernel, block):
            # Lanes that stand just past a barrier, or at a point where they rejoin, may be about to go on.
            lanes = [waiter for waiter in block if waiter.lane_group.first == split[0].lane_group.first]
            yield _Suspect(*split, split[1].is_one_warp and sum(map(_is_at_warpsync, lanes)) > 1)

    def _polling(self, waiter: Waiter) -> _Suspect:
        polled = polled_address.read(self.kernel, waiter)
        polled = polled_address.explain(self.kernel, waiter, self.waiters, polled, self.sources)
        fate = polled.writer.fate if polled.writer else None
        is_count = polled.writer is not None and polled.writer.block is None and not polled.is_lock
        if (is_count or waiter.point.wait is Wait.GRID) and (absent := polled_address.absent(self.kernel)):
            is_everyone = all(any(point.wait in _POLLS for _, point in block) for block in self.blocks.values())
            polled, fate = (replace(polled, absent=absent), absent.fate) if is_everyone else (polled, fate)
        # A value that was not read, or that is no longer 0, may be just what the loop is waiting for.
        is_unmet = polled.value.value == (len(self.blocks) if polled.absent else 0)
        gives_up = waiter.point.loop is not None and waiter.point.loop.gives_up
        is_stuck = fate is Fate.EXITED or (fate is Fate.NOT_STARTED and _all_wait(self.waiters))
        return _Suspect(waiter, polled, (polled.is_abandoned or (is_stuck and is_unmet)) and not gives_up)

    def _at_mbarrier(self, waiter: Waiter) -> _Suspect:
        block, state = self.blocks[waiter.lane_group.block], barriers.state_of(self.kernel, waiter, self.sources)
        counted = barriers.mbarrier(self.kernel, waiter, block, state, self.sources)
        is_deadlock = _all_wait(block) and _can_never_complete(counted, self.kernel.threads_per_block)
        return _Suspect(waiter, counted, is_deadlock)

    def polled_addresses(self) -> tuple[int | None, ...]:
        pollers = (alike for alike in self.by_wait if alike[0].point.wait in _POLLS)
        polls = (polled_address.read(self.kernel, waiter) for alike in pollers for waiter in _from_end_blocks(alike))
        return tuple(dict.fromkeys(poll.address.value for poll in polls if not poll.is_shared))

    def compared(self) -> list[Waiter]:
        known = [alike for alike in self.by_wait if alike[0].point.wait is not Wait.UNKNOWN]
        firsts = [waiter for alike in known[:_GROUPS_COMPARED] for waiter in _one_per_block(alike)[:_BLOCKS_COMPARED]]
        running = {w.lane_group.stack: w for w in self.waiters if w.point.wait is Wait.NOTHING}
        # A block that is wholly at a barrier may just be passing through it.
        return [*firsts, *list(running.values())[:_BLOCKS_TRIED], *(block[0] for block in self._blocks_at_barriers())]

    def signature(self) -> str:
        alive = [
            (block, sum(lane_group.threads for lane_group, _ in waiters)) for block, waiters in self.blocks.items()
        ]
        states = [(w.lane_group.block, w.lane_group.thread, w.point.frame, self._state(w)) for w in self.compared()]
        return hashlib.sha256(repr((self.kernel.launch, alive, sorted(map(repr, states)))).encode()).hexdigest()

    def _state(self, waiter: Waiter) -> object:
        """Return state that changes if a thread makes progress, but not while it only goes round a spin-wait loop."""
        point = waiter.point
        watched: object = None
        if point.wait in _POLLS:
            watched = polled_address.read(self.kernel, waiter)
        elif point.wait is Wait.MBARRIER:
            watched = barriers.state_of(self.kernel, waiter, self.sources)
        # A loop that calls an atomic function may be making progress, unless its word is seen to stay the same.
        is_opaque = point.loop and point.loop.callee and isinstance(watched, Polled) and watched.value.value is None
        if _hides_registers(waiter) and not is_opaque:
            return point.wait, watched
        spins = point.loop is not None and not point.loop.gives_up and not is_opaque
        return point.wait, watched, None if spins else waiter.lane_group.stack, list(self._registers(waiter, spins))

    def _registers(self, waiter: Waiter, spins: bool) -> Iterator[object]:
        """Yield the values of the registers and stack that a thread's code writes. The rest may hold anything."""
        code, loop, lane = waiter.point.code, waiter.point.loop, self.kernel.lane(waiter.lane_group)
        listing = [op for pc in waiter.lane_group.stack for op in self.kernel.code_at(pc).flow.listing]
        names = {name for op in listing for name in op.results}
        names -= {name for at in loop.body for name in code.flow.writes(at)} if code and loop and spins else set()
        warp = (
            point
            for lane_group, point in self.blocks[waiter.lane_group.block]
            if lane_group.first == waiter.lane_group.first
        )
        is_alone = all(point.wait is waiter.point.wait for point in warp)  # its warp shares the uniform registers
        for name in sorted(name for name in names if is_alone or not name.startswith("U")):
            with tolerated(UnavailableError):
                yield lane.register(name)
        with tolerated(UnavailableError):
            if not spins and any(op.opcode == "STL" for op in listing):
                top = lane.register("R1")
                yield from (lane.read(at, 8, "local") for at in range(top, min(top + _STACK_BYTES, STACK_TOP), 8))


def _one_per_block(alike: list[Waiter]) -> list[Waiter]:
    return list({waiter.lane_group.block: waiter for waiter in reversed(alike)}.values())[::-1]


def _from_end_blocks(alike: list[Waiter]) -> list[Waiter]:
    """Return one waiter from each of the first few blocks and the last two, since a chain of waits starts at an end."""
    firsts = _one_per_block(alike)
    return firsts if len(firsts) <= _BLOCKS_TRIED else [*firsts[: _BLOCKS_TRIED - 2], *firsts[-2:]]


def _all_wait(waiters: list[Waiter]) -> bool:
    return all(waiter.point.wait not in (Wait.NOTHING, Wait.EARLIER_KERNEL, Wait.UNKNOWN) for waiter in waiters)


def _waits_for_a_waiter(suspect: _Suspect) -> bool:
    writer = suspect.obstacle.writer if isinstance(suspect.obstacle, Polled) else None
    return writer is not None and writer.fate is Fate.WAITING


def _is_at_warpsync(waiter: Waiter) -> bool:
    code = waiter.point.code
    here = code.flow.at(waiter.lane_group.stack[0] - code.base) if code else None
    return here is not None and here.opcode == "WARPSYNC"


def _can_never_complete(counted: Counted, threads: int) -> bool:
    state = counted.state.value
    if state is None or counted.elsewhere:
        return False
    if state.pending_bytes:
        sizes = counted.announced_bytes, counted.copied_bytes
        return sizes[0] is not None and sizes[1] is not None and sizes[0] - sizes[1] == state.pending_bytes
    exited = counted.exited.size if counted.exited else 0
    return state.pending > 0 and state.expected - state.pending >= threads - exited


def _hides_registers(waiter: Waiter) -> bool:
    """Return whether a wait goes through calls, so that a sample may catch it in any of several functions."""
    point = waiter.point
    if point.loop and point.code:
        return not point.loop.gives_up and any(point.code.flow.at(at).opcode == "CALL" for at in point.loop.body)
    return point.wait in (*_POLLS, Wait.MBARRIER) and point.instruction is None


def _excerpt(frame: StackFrame, sources: Sources) -> Fact[Excerpt]:
    if not frame.file or not frame.line:
        return unavailable(WhyMissing.BUILT_WITHOUT_LINES)
    if source := sources.get(frame.file, frame.file_size, line=frame.line):
        return Fact(device_frames.excerpt(source, frame.line))
    return unavailable(WhyMissing.FILE_NOT_FOUND, frame.file)


def _kernel_names(kernel: KernelSnapshot) -> frozenset[str]:
    with tolerated(UnavailableError, IndexError):
        code = kernel.code_at(kernel.lane_groups[0].stack[-1])
        return frozenset(kernel.name for kernel in code.cubin.kernels_reaching(code.section))
    return frozenset()


def examine(kernel: KernelSnapshot, sources: Sources) -> KernelWaits:
    sample = _Sample(kernel, sources)
    (lane_group, point), obstacle, is_deadlock = sample.suspect()
    groups = [wait_kind.group_of(kernel, alike) for alike in sample.by_wait]
    groups.sort(key=lambda group: (group.wait, group.frame) != (point.wait, point.frame))
    return KernelWaits(
        kernel.evidence, _kernel_names(kernel), kernel.grid, kernel.block_size, tuple(groups),
        device_frames.locate(Record("hang"), point.frames, sources), lane_group.block,
        point_at(lane_group.thread, kernel.block_size),
        _excerpt(point.frames[device_frames.user_depth(point.frames, sources)], sources), obstacle, is_deadlock,
        sample.polled_addresses(), sample.signature(), any(map(_hides_registers, sample.compared())),
        next(filter(None, (waiter.point.unread for waiter in sample.waiters)), None),
    )  # fmt: skip
