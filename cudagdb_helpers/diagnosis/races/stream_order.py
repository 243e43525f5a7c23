"""Finds a pool's tensor whose memory was used again while another stream may still have been using it.

This goes by the calls alone, so it doesn't matter who won the race. Each stream has a vector clock, which holds the
latest work of every stream that it is sure to follow. The host has one too, and passes it on to all later work.

A kernel's struct may have an old pointer in its padding. So a pointer that is not a whole parameter counts only if a
Python variable at the launch holds that tensor.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Dict, Iterator, NamedTuple, Tuple

from ...model.blocks import AddressMap
from ...model.events import (
    LEGACY_STREAM,
    Event,
    EventKind,
    Flag,
    HandleEvent,
    JournalGap,
    Launch,
    MemoryEvent,
    Transfer,
)
from ...recorder.timeline import Timeline
from ..launch.python_notes import inspection_of

_Queue = Tuple[int, ...]
_Clock = Dict[_Queue, int]
_SPOILING_GAPS = {JournalGap.SHARED_EVENTS, JournalGap.DAMAGED, JournalGap.CUT_SHORT, JournalGap.DISK_FULL}


class Use(NamedTuple):
    event: Event
    pointer: int


class Reuse(NamedTuple):
    use: Use  #: of the freed tensor
    free: MemoryEvent
    allocation: MemoryEvent  #: of the tensor that got its memory
    overwrite: Use  #: of that one


@dataclass
class _Tensor:
    allocation: MemoryEvent
    uses: dict[_Queue, Use] = field(default_factory=dict)  # the latest in each stream
    inherited: list[tuple[Use, MemoryEvent]] = field(default_factory=list)  # of the tensors that had its memory


class _Order:
    def __init__(self) -> None:
        self._host: _Clock = {}
        self._streams: dict[_Queue, _Clock] = {}
        self._blocking: dict[_Queue, Event] = {}
        self._recorded: dict[int, _Clock] = {}

    def clock_of(self, event: Event) -> _Clock:
        """Return the clock of the event's stream, brought up to date with the host and the legacy default stream."""
        clock = self._streams.setdefault(event.queue, {})
        _join(clock, self._host)
        if not event.flags & Flag.NON_BLOCKING:
            self._blocking[event.queue] = event
            for queue, other in self._blocking.items():
                if other.context == event.context and LEGACY_STREAM in (event.stream, other.stream):
                    _join(clock, self._streams[queue])
        return clock

    def follow(self, event: Event) -> None:
        """Take account of an event that is no use of memory."""
        handle = event.handle if isinstance(event, HandleEvent) else 0
        if event.kind == EventKind.RECORD_EVENT:
            self._recorded[handle] = dict(self.clock_of(event))
        elif event.kind == EventKind.WAIT_EVENT:
            _join(self.clock_of(event), self._recorded.get(handle, {}))
        elif event.kind == EventKind.SYNC_EVENT:
            _join(self._host, self._recorded.get(handle, {}))
        elif event.kind == EventKind.SYNC_STREAM or (event.kind == EventKind.COPY and not event.flags & Flag.IN_STREAM):
            _join(self._host, self.clock_of(event))
        elif event.kind in (EventKind.SYNC_CONTEXT, EventKind.UNSEEN_ORDER, EventKind.RESET_CONTEXT, EventKind.FREE):
            for clock in self._streams.values():
                _join(self._host, clock)


def _join(clock: _Clock, other: _Clock) -> None:
    for queue, sequence in other.items():
        if sequence > clock.get(queue, 0):
            clock[queue] = sequence


def _precedes(use: Use, clock: _Clock) -> bool:
    return use.event.sequence <= clock.get(use.event.queue, 0)


class _Pool:
    def __init__(self) -> None:
        self.live: AddressMap[_Tensor] = AddressMap()
        #: Each stream's latest use of a freed tensor. Whatever follows that one follows its earlier uses too.
        self._freed: dict[_Queue, AddressMap[tuple[Use, MemoryEvent]]] = defaultdict(AddressMap)

    def allocate(self, event: MemoryEvent) -> None:
        inherited = [pair for uses in self._freed.values() for pair in uses.within(event.block)]
        self.live.assign(event.block, _Tensor(event, inherited=inherited))

    def free(self, event: MemoryEvent) -> None:
        tensor = self.live.at(event.block.start)
        if tensor and tensor.allocation.block.start == event.block.start:
            self.live.assign(tensor.allocation.block, None)
            for queue, use in tensor.uses.items():
                self._freed[queue].assign(event.block, (use, event))


def _reuses(timeline: Timeline) -> Iterator[Reuse]:
    order, pool = _Order(), _Pool()
    for event in (event for event in timeline.events() if not event.flags & Flag.CAPTURED):
        if isinstance(event, MemoryEvent) and event.memory_kind.is_pooled:
            pool.allocate(event) if event.kind == EventKind.ALLOCATE else pool.free(event)
            continue
        if isinstance(event, Launch) or event.kind in (EventKind.COPY, EventKind.MEMSET):
            clock = order.clock_of(event)
            clock[event.queue] = event.sequence
            for pointer in _pointers(event):
                if tensor := pool.live.at(pointer):
                    tensor.uses[event.queue] = use = Use(event, pointer)
                    early = (pair for pair in tensor.inherited if not _precedes(pair[0], clock))
                    yield from (Reuse(*pair, tensor.allocation, use) for pair in early)
        order.follow(event)


def _pointers(event: Event) -> set[int]:
    """Return the words that may point to tensors. A graph's kernels use a pool of their own."""
    if isinstance(event, Launch):
        return set() if event.replay else set(event.words.values())
    return {event.to, event.source} if isinstance(event, Transfer) else set()


def _is_certain(timeline: Timeline, use: Use) -> bool:
    launch = use.event
    if not isinstance(launch, Launch) or any(
        size == 8 and launch.words.get(at) == use.pointer for at, size in launch.layout
    ):
        return True
    return any(tensor.address == use.pointer for tensor in inspection_of(timeline, launch).tensors)


def _is_certain_write(timeline: Timeline, reuse: Reuse) -> bool:
    """Return whether the new tensor's use is real. It is if its own call allocated that tensor, as its result."""
    event = reuse.overwrite.event
    is_result = timeline.stack(event.stack).python == timeline.stack(reuse.allocation.stack).python
    return is_result or _is_certain(timeline, reuse.overwrite)


def can_check(timeline: Timeline) -> bool:
    return not (timeline.process.settings.unpooled or timeline.gaps & _SPOILING_GAPS)


def first_in(timeline: Timeline) -> Reuse | None:
    """Return the first such reuse among the events that the journal still holds."""
    if not (timeline.process.has_several_streams and can_check(timeline)):
        return None
    doubted: set[tuple[int, int]] = set()
    for reuse in _reuses(timeline):
        if (calls := (reuse.use.event.stack, reuse.overwrite.event.stack)) not in doubted:
            if _is_certain(timeline, reuse.use) and _is_certain_write(timeline, reuse):
                return reuse
            doubted.add(calls)
    return None
