"""One look at one launch: group its threads, find the waiter that holds up the rest, and say what it lacks."""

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
from . import barriers, polled_address, thread_groups
from .kernel_snapshot import KernelSnapshot
from .wait_kind import Waiter, WaitPoints

_BLOCKS_TRIED, _GROUPS_COMPARED, _BLOCKS_COMPARED = 8, 12, 2
_POLLS = (Wait.POLL, Wait.GRID)
_HELD = (Wait.BLOCK, Wait.WARP, Wait.REJOIN, Wait.CLUSTER)
_STACK_BYTES = 256


class _Lead(NamedTuple):
    waiter: Waiter
    obstacle: Obstacle | None = None
    is_deadlock: bool = False


class _Look:
    def __init__(self, scene: KernelSnapshot, sources: Sources) -> None:
        self.scene, self.sources, points = scene, sources, WaitPoints(scene)
        self.waiters = [Waiter(strand, points.of(strand)) for strand in scene.strands]
        self.gathered = thread_groups.gathered(self.waiters)
        self.blocks: dict[Coords, list[Waiter]] = {}
        for waiter in self.waiters:
            self.blocks.setdefault(waiter.strand.block, []).append(waiter)

    def lead(self) -> _Lead:
        """A deadlock if one shows; otherwise the first wait about which anything is known."""
        fallback = None
        for lead in self._candidates():
            if lead.is_deadlock:
                return lead
            fallback = fallback or lead
        return fallback or _Lead(self.gathered[0][0])

    def _held_blocks(self) -> list[list[Waiter]]:
        held = [block for block in self.blocks.values() if all(one.point.wait in _HELD for one in block)]
        return held[:_BLOCKS_TRIED]

    def _candidates(self) -> Iterator[_Lead]:
        for block in self._held_blocks():
            yield from self._held(block)
        for alike in self.gathered[:_GROUPS_COMPARED]:
            wait, tried = alike[0].point.wait, _one_per_block(alike)
            if wait is Wait.ENDLESS_LOOP:
                yield _Lead(alike[0], None, alike[0].point.loop is not None and len(alike[0].point.loop.body) == 1)
            elif wait in _POLLS:
                leads = [self._polling(waiter) for waiter in tried]
                yield from sorted(leads, key=_waits_for_a_waiter)
            elif wait is Wait.MBARRIER:
                yield from map(self._at_mbarrier, tried)

    def _held(self, block: list[Waiter]) -> Iterator[_Lead]:
        for alike in thread_groups.gathered(block):
            if counted := barriers.named_barrier(self.scene, alike[0], block):
                yield _Lead(alike[0], counted, not counted.elsewhere)
        if found := barriers.split(self.scene, block):
            # Lanes that stand just past a barrier, or at a point where they rejoin, may be about to go on.
            lanes = [one for one in block if one.strand.first == found[0].strand.first]
            yield _Lead(*found, found[1].is_one_warp and sum(map(_needs_whole_warp, lanes)) > 1)

    def _polling(self, waiter: Waiter) -> _Lead:
        polled = polled_address.read(self.scene, waiter)
        polled = polled_address.explain(self.scene, waiter, self.waiters, polled, self.sources)
        fate = polled.writer.fate if polled.writer else None
        is_count = polled.writer is not None and polled.writer.block is None and not polled.is_lock
        if (is_count or waiter.point.wait is Wait.GRID) and (absent := polled_address.absent(self.scene)):
            is_everyone = all(any(one.point.wait in _POLLS for one in block) for block in self.blocks.values())
            polled, fate = (replace(polled, absent=absent), absent.fate) if is_everyone else (polled, fate)
        # A value that was not read, or that is no longer 0, may be just what the loop is waiting for.
        is_unmet = polled.value.value == (len(self.blocks) if polled.absent else 0)
        gives_up = waiter.point.loop is not None and waiter.point.loop.gives_up
        is_stuck = fate is Fate.EXITED or (fate is Fate.NOT_STARTED and _all_wait(self.waiters))
        return _Lead(waiter, polled, is_stuck and is_unmet and not gives_up)

    def _at_mbarrier(self, waiter: Waiter) -> _Lead:
        block, state = self.blocks[waiter.strand.block], barriers.state_of(self.scene, waiter, self.sources)
        counted = barriers.mbarrier(self.scene, waiter, block, state)
        return _Lead(waiter, counted, _all_wait(block) and _falls_short(counted, self.scene.threads_per_block))

    def polled_addresses(self) -> tuple[int | None, ...]:
        pollers = (one for alike in self.gathered if alike[0].point.wait in _POLLS for one in _one_per_block(alike))
        found = (polled_address.read(self.scene, one) for one in pollers)
        return tuple(dict.fromkeys(one.address.value for one in found if not one.is_shared))

    def compared(self) -> list[Waiter]:
        known = [alike for alike in self.gathered if alike[0].point.wait is not Wait.UNKNOWN]
        firsts = [waiter for alike in known[:_GROUPS_COMPARED] for waiter in _firsts(alike)[:_BLOCKS_COMPARED]]
        running = {one.strand.stack: one for one in self.waiters if one.point.wait is Wait.NOTHING}
        # A block that is wholly at a barrier may just be passing through it.
        return [*firsts, *list(running.values())[:_BLOCKS_TRIED], *(block[0] for block in self._held_blocks())]

    def signature(self) -> str:
        alive = [(block, sum(one.strand.threads for one in waiters)) for block, waiters in self.blocks.items()]
        states = [(one.strand.block, one.strand.thread, one.point.frame, self._state(one)) for one in self.compared()]
        return hashlib.sha256(repr((self.scene.launch, alive, sorted(map(repr, states)))).encode()).hexdigest()

    def _state(self, waiter: Waiter) -> object:
        """What changes if the thread gets anywhere, and doesn't while it merely goes round a waiting loop."""
        point = waiter.point
        watched: object = None
        if point.wait in _POLLS:
            watched = polled_address.read(self.scene, waiter)
        elif point.wait is Wait.MBARRIER:
            watched = barriers.state_of(self.scene, waiter, self.sources)
        # A loop that calls an atomic function may be making progress, unless its word is seen to stay the same.
        is_opaque = point.loop and point.loop.callee and isinstance(watched, Polled) and watched.value.value is None
        if _hides_registers(waiter) and not is_opaque:
            return point.wait, watched
        spins = point.loop is not None and not point.loop.gives_up and not is_opaque
        return point.wait, watched, None if spins else waiter.strand.stack, list(self._registers(waiter, spins))

    def _registers(self, waiter: Waiter, spins: bool) -> Iterator[object]:
        """Only those that its code writes: the rest may hold anything."""
        code, loop, lane = waiter.point.code, waiter.point.loop, self.scene.lane(waiter.strand)
        listing = [one for pc in waiter.strand.stack for one in self.scene.code_at(pc).flow.listing]
        names = {name for one in listing for name in one.results}
        names -= {name for at in loop.body for name in code.flow.writes(at)} if code and loop and spins else set()
        warp = (one for one in self.blocks[waiter.strand.block] if one.strand.first == waiter.strand.first)
        is_alone = all(one.point.wait is waiter.point.wait for one in warp)  # its warp shares the uniform registers
        for name in sorted(name for name in names if is_alone or not name.startswith("U")):
            with tolerated(UnavailableError):
                yield lane.register(name)
        with tolerated(UnavailableError):
            if not spins and any(one.opcode == "STL" for one in listing):
                top = lane.register("R1")
                yield from (lane.read(at, 8, "local") for at in range(top, min(top + _STACK_BYTES, STACK_TOP), 8))


def _firsts(alike: list[Waiter]) -> list[Waiter]:
    """The first of each block."""
    return list({waiter.strand.block: waiter for waiter in reversed(alike)}.values())[::-1]


def _one_per_block(alike: list[Waiter]) -> list[Waiter]:
    """Of the first blocks and the last: a chain of waits starts at one end."""
    firsts = _firsts(alike)
    return firsts if len(firsts) <= _BLOCKS_TRIED else [*firsts[: _BLOCKS_TRIED - 2], *firsts[-2:]]


def _all_wait(waiters: list[Waiter]) -> bool:
    return all(one.point.wait not in (Wait.NOTHING, Wait.EARLIER_KERNEL, Wait.UNKNOWN) for one in waiters)


def _waits_for_a_waiter(lead: _Lead) -> bool:
    writer = lead.obstacle.writer if isinstance(lead.obstacle, Polled) else None
    return writer is not None and writer.fate is Fate.WAITING


def _needs_whole_warp(waiter: Waiter) -> bool:
    """Whether it stands at a WARPSYNC. One that names some lanes may be met without the others."""
    code = waiter.point.code
    here = code.flow.at(waiter.strand.stack[0] - code.base) if code else None
    return here is not None and here.opcode == "WARPSYNC"


def _falls_short(counted: Counted, threads: int) -> bool:
    state = counted.state.value
    if state is None or counted.elsewhere:
        return False
    if state.pending_bytes:
        sizes = counted.announced_bytes, counted.copied_bytes
        return sizes[0] is not None and sizes[1] is not None and sizes[0] - sizes[1] == state.pending_bytes
    exited = counted.exited.size if counted.exited else 0
    return state.pending > 0 and state.expected - state.pending >= threads - exited


def _hides_registers(waiter: Waiter) -> bool:
    """Whether its wait goes through calls, so that it may be caught in any of several functions."""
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


def _kernel_names(scene: KernelSnapshot) -> frozenset[str]:
    with tolerated(UnavailableError, IndexError):
        code = scene.code_at(scene.strands[0].stack[-1])
        return frozenset(kernel.name for kernel in code.cubin.kernels_reaching(code.section))
    return frozenset()


def examine(scene: KernelSnapshot, sources: Sources) -> KernelWaits:
    look = _Look(scene, sources)
    (strand, point), obstacle, is_deadlock = look.lead()
    groups = [thread_groups.group_of(scene, alike) for alike in look.gathered]
    groups.sort(key=lambda group: (group.wait, group.frame) != (point.wait, point.frame))
    return KernelWaits(
        scene.evidence, _kernel_names(scene), scene.grid, scene.block_size, tuple(groups),
        device_frames.locate(Record("hang"), point.frames, sources), strand.block,
        point_at(strand.thread, scene.block_size),
        _excerpt(point.frames[device_frames.user_depth(point.frames, sources)], sources), obstacle, is_deadlock,
        look.polled_addresses(), look.signature(), any(map(_hides_registers, look.compared())),
        next(filter(None, (one.point.unread for one in look.waiters)), None),
    )  # fmt: skip
