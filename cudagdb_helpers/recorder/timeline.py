"""Answers questions about a journal, such as which launch is running and which memory is valid for it."""

from __future__ import annotations

import itertools
import math
from functools import cached_property
from typing import Callable, Iterable, Iterator, Sequence

from ..model.blocks import merged
from ..model.events import (
    LEGACY_STREAM,
    Event,
    EventKind,
    Flag,
    HandleEvent,
    JournalGap,
    Launch,
    MemoryEvent,
    MemoryKind,
    ProcessFacts,
)
from ..model.memory import Memory
from ..model.reports import Allocation
from .journal import Journal

_LAUNCHES = (EventKind.LAUNCH, EventKind.REPLAY)
_FREES_KEPT = 4096
_MAX_CANDIDATES = 64
_MAX_AHEAD = 8192  # launches, which is more than the driver lets the host get ahead by
_LOSES_ALLOCATIONS = {
    JournalGap.DISK_FULL, JournalGap.TOO_MANY_ALLOCATIONS, JournalGap.UNLISTED_MEMORY, JournalGap.CUT_SHORT,
    JournalGap.DAMAGED,
}  # fmt: skip


class Timeline:
    def __init__(self, path: str) -> None:
        self.path, self._journal = path, Journal(path)
        self.process, self.gaps, self.marks_at = self._journal.process, self._journal.gaps, self._journal.marks_at
        self.reached = self._journal.reached  #: the streams' marks when a call first returned a kernel's fault
        self.stack, self.text, self.end = self._journal.stack, self._journal.text, self._journal.end
        self.sightings = self._journal.sightings

    def events(self, kinds: Iterable[EventKind] = EventKind, since: int = 0) -> Iterator[Event]:
        """Yield the events that the journal still holds, oldest first. A graph's replay comes as its launches."""
        return self._journal.events(set(kinds), range(max(since, self._journal.start), self.end))

    def newest_first(
        self, kinds: Iterable[EventKind], before: int = 0, kernel: str | None = None, since: int = 0
    ) -> Iterator[Event]:
        """Yield the events, newest first. With `kernel`, only its launches are decoded."""
        return self._journal.events(
            set(kinds), range(max(since, self._journal.start), before or self.end)[::-1], kernel
        )

    def is_whole_since(self, sequence: int) -> bool:
        """Return whether the journal still holds every event from this one on."""
        return sequence >= self._journal.start and not self.gaps & _LOSES_ALLOCATIONS

    @cached_property
    def _blocks(self) -> list[MemoryEvent]:
        """Return each known allocation, newest first, as its free's event if it has been freed."""
        frees = [event for event in self.events([EventKind.FREE]) if isinstance(event, MemoryEvent)]
        return sorted([*self.live(), *frees], key=lambda event: -event.born)

    def blocks_at(self, address: int) -> list[MemoryEvent]:
        return [event for event in self._blocks if event.block.holds(address)]

    def allocation_of(self, address: int, launch: Launch, pooled: bool = True) -> MemoryEvent | None:
        """Return the newest tensor or allocation that held an address before the launch, even if freed since."""
        made = launch.replay.made if launch.replay else launch.sequence
        earlier = (event for event in self.blocks_at(address) if event.born < made)
        return next((event for event in earlier if pooled or not event.memory_kind.is_pooled), None)

    def live(self) -> list[MemoryEvent]:
        return sorted(self._journal.live(), key=lambda event: event.born)

    def marked_launches(self, marks: Sequence[int]) -> list[Launch]:
        """Return the launches that the streams have reached. A mark is the low 32 bits of a sequence number."""
        sequences = (self.end - (self.end - mark) % (1 << 32) for mark in marks if mark)
        marked = [launch for at in sequences for launch in self.launches_at(at)]
        has_unmarked = JournalGap.UNMARKED_LAUNCHES in self.gaps
        return marked + self._unmarked_behind({last.sequence for last in marked}) if has_unmarked else marked

    def _unmarked_behind(self, reached: set[int]) -> list[Launch]:
        """Return the launches with no mark that follow each stream's latest, since any of them may have started."""
        chains: dict[object, list[Launch]] = {}
        settled = set()
        for launch in itertools.islice(self.newest_first(_LAUNCHES), _MAX_AHEAD):
            if not isinstance(launch, Launch) or launch.flags & Flag.CAPTURED or launch.queue in settled:
                continue
            if launch.flags & Flag.UNMARKED:
                chains.setdefault(launch.queue, []).append(launch)
            elif launch.sequence in reached:
                settled.add(launch.queue)
            else:  # its stream has not got this far
                chains.pop(launch.queue, None)
        return [launch for chain in chains.values() for launch in reversed(chain)]

    def aftermath(self, launch: Launch) -> Aftermath:
        return Aftermath(launch, is_order_known=JournalGap.SHARED_EVENTS not in self.gaps)

    def outstanding_launch(self) -> Launch | None:
        """Return a stream's last launch that no wait of any kind has shown to have finished, if there is one."""
        last: dict[object, Launch] = {}
        for launch in self.unfinished_launches(lambda _: True):
            last.setdefault(launch.queue, launch)
        return next((launch for launch in last.values() if not self.has_finished(launch)), None)

    def has_finished(self, launch: Launch, before: float = math.inf) -> bool:
        """Return whether the host has waited for a launch, before the event with this sequence number."""
        aftermath = self.aftermath(launch)
        for event in itertools.takewhile(lambda event: event.sequence < before, self.events(since=launch.sequence + 1)):
            aftermath.includes(event)
            if aftermath.has_finished or self._is_waiting_free(event, launch):
                return True
        return False

    def _is_waiting_free(self, event: Event, launch: Launch) -> bool:
        """Return whether the event is a `cudaFree` that waited for the launch, which it doesn't with pools off."""
        is_free = (
            isinstance(event, MemoryEvent) and event.kind == EventKind.FREE and event.memory_kind == MemoryKind.DEVICE
        )
        waits = not event.flags & Flag.IN_STREAM and not self.process.settings.unpooled
        return is_free and waits and event.context == launch.context

    def buffer_of(self, chunk: MemoryEvent) -> Allocation:
        """Return an allocation's block, together with the chunks that were mapped side by side with it."""
        if chunk.memory_kind != MemoryKind.MAPPED:
            return chunk.block
        chunks = [event for event in self._blocks if event.memory_kind == MemoryKind.MAPPED]
        return next(buffer for buffer in _joined(chunks) if buffer.holds(chunk.block.start))

    def host_blocks(self) -> list[Allocation]:
        """Return the memory that the GPU can read and the host can write without a call."""
        return [event.block for event in self._blocks if event.memory_kind in (MemoryKind.HOST, MemoryKind.MANAGED)]

    def shares(self, since: int = 0) -> list[HandleEvent]:
        """Return an event, with the address and size, for each buffer that was offered to other processes."""
        return [event for event in self.events([EventKind.SHARE], since) if isinstance(event, HandleEvent)]

    def launches_at(self, sequence: int) -> list[Launch]:
        return [event for event in self._journal.at(sequence) if isinstance(event, Launch)]

    def unfinished_launches(self, fits: Callable[[Launch], bool]) -> list[Launch]:
        """Return the launches that may be running, since no wait for them has succeeded, newest first."""
        return list(itertools.islice(filter(fits, self._unfinished()), _MAX_CANDIDATES))

    def unfinished_among(self, launches: Sequence[Launch]) -> list[Launch]:
        """Return those of the launches that may be running, reading back only as far as the oldest."""
        oldest = min((launch.sequence for launch in launches), default=self.end)
        unfinished = {launch.sequence for launch in self._unfinished(oldest)}
        return [launch for launch in launches if launch.sequence in unfinished]

    def _unfinished(self, since: int = 0) -> Iterator[Launch]:
        done_before: dict[object, int] = {}  # by stream or context
        refused = set()
        kinds = {*_LAUNCHES, EventKind.LAUNCH_FAILED, EventKind.SYNC_STREAM, EventKind.SYNC_CONTEXT}
        for event in self.newest_first(kinds, since=since):
            if isinstance(event, Launch):
                waited_for = max(done_before.get(event.queue, 0), done_before.get(event.context, 0))
                if event.sequence >= waited_for and event.sequence not in refused and not event.flags & Flag.CAPTURED:
                    yield event
            elif isinstance(event, HandleEvent) and event.kind == EventKind.LAUNCH_FAILED:
                refused.add(event.handle)
            elif isinstance(event, HandleEvent):
                scope = event.queue if event.kind == EventKind.SYNC_STREAM else event.handle or event.context
                done_before.setdefault(scope, event.value)

    def memory(self, launches: Sequence[Launch] = ()) -> Memory:
        """Return the memory as a launch finds it, though the host may have run ahead, or else at the journal's end.

        Of several launches that may be the one, only what holds for them all is certain.
        """
        first = self._memory(launches[0]) if launches else self._memory_at_end()
        if len(launches) < 2:
            return first
        last = self._memory(launches[-1])
        changed = set(first.allocations) ^ set(last.allocations)
        first.allocations += sorted(changed - set(first.allocations))
        first.tensors = sorted(set(first.tensors) & set(last.tensors))
        first.complete = first.complete and not changed
        return first

    def _memory(self, launch: Launch) -> Memory:
        frees = [free for free in self._frees(launch.sequence) if free.born < launch.sequence]
        later = {event.sequence for event in self._changes_after(launch)}
        since = [free for free in frees if launch.sequence < free.sequence]
        valid = [free for free in since if free.sequence in later or free.memory_kind.is_pooled]
        freed = [free for free in frees if free.sequence not in later and not free.memory_kind.is_pooled]
        reused = [free.block for free in since if not free.memory_kind.is_pooled]
        valid += [made for made in self.live() if made.born not in later and not _is_too_new(made, launch, reused)]
        born_before = launch.replay.made if launch.replay else launch.sequence
        return Memory(
            _joined([made for made in valid if not made.memory_kind.is_pooled]),
            [free.block for free in freed],
            tensors=[made.block for made in valid if made.memory_kind == MemoryKind.TENSOR and made.born < born_before],
            complete=not self.gaps & _LOSES_ALLOCATIONS,
        )

    def _memory_at_end(self) -> Memory:
        """Return the memory for an unknown launch. A free after any unfinished launch may not have happened yet."""
        unfinished = itertools.islice(self._unfinished(), _FREES_KEPT)
        oldest = min((launch.sequence for launch in unfinished), default=self.end)
        frees = [free for free in self._frees(oldest) if not free.memory_kind.is_pooled]
        doubtful = [free for free in frees if free.sequence > oldest]
        freed = [free for free in frees if free.sequence < oldest]
        return Memory(
            _joined([event for event in (*self.live(), *doubtful) if not event.memory_kind.is_pooled]),
            [free.block for free in freed],
            [free.block for free in freed if free.flags & Flag.IN_STREAM],
            complete=not doubtful and not self.gaps & _LOSES_ALLOCATIONS,
        )

    def _frees(self, sequence: int) -> list[MemoryEvent]:
        """Return all the frees since this sequence number and some before it, oldest first."""
        frees = [event for event in self.events([EventKind.FREE], sequence) if isinstance(event, MemoryEvent)]
        earlier = self.newest_first([EventKind.FREE], before=sequence)
        own = (event for event in earlier if isinstance(event, MemoryEvent) and not event.memory_kind.is_pooled)
        return [*reversed(list(itertools.islice(own, _FREES_KEPT))), *frees]

    def _changes_after(self, launch: Launch) -> Iterator[MemoryEvent]:
        """Yield the allocations and frees that can't take effect until the launch has ended."""
        aftermath = self.aftermath(launch)
        for event in self.events(since=launch.sequence + 1):
            follows = aftermath.includes(event)
            if isinstance(event, MemoryEvent) and event.kind == EventKind.FREE:
                waits = not event.flags & Flag.IN_STREAM and event.memory_kind != MemoryKind.MAPPED
                if follows or waits:
                    yield event
            elif isinstance(event, MemoryEvent) and follows and event.memory_kind == MemoryKind.STREAM_ORDERED:
                yield event


class Aftermath:
    """Tracks the work that CUDA promises to run after a launch, judging by the calls and not by who won a race."""

    def __init__(self, launch: Event, is_order_known: bool = True) -> None:
        self._queues: dict[tuple[int, ...], Event] = {launch.queue: launch}  # each stream's first event that follows
        self._recorded: dict[int, int] = {}  # when each CUDA event was recorded in those streams
        self.has_finished = False  #: the host has waited for the launch
        self._is_order_known = is_order_known

    def includes(self, event: Event) -> bool:
        """Return whether the event is ordered after the launch. It must be given every later event in turn."""
        if event.flags & Flag.CAPTURED:
            return False
        self._is_order_known = self._is_order_known and event.kind != EventKind.UNSEEN_ORDER
        if isinstance(event, HandleEvent):
            self.has_finished = self.has_finished or self._waits_on_host(event)
        joins = event.kind == EventKind.WAIT_EVENT and isinstance(event, HandleEvent) and event.handle in self._recorded
        if event.stream and (joins or any(_share_legacy_order(first, event) for first in self._queues.values())):
            self._queues.setdefault(event.queue, event)
        follows = self.has_finished or event.queue in self._queues
        if isinstance(event, HandleEvent) and event.kind == EventKind.RECORD_EVENT:
            self._recorded.pop(event.handle, None)
            if follows:
                self._recorded[event.handle] = event.sequence
        # A copy that isn't asynchronous may return early, but to call a free a race we must be sure.
        if follows and event.kind == EventKind.COPY and not event.flags & Flag.IN_STREAM:
            self.has_finished = True
        return follows or not self._is_order_known  # after a call that may order work unseen, all of it may follow

    def _waits_on_host(self, event: HandleEvent) -> bool:
        if event.kind == EventKind.SYNC_EVENT:
            return self._recorded.get(event.handle, event.value) < event.value
        started = [first for first in self._queues.values() if first.sequence < event.value]
        if event.kind == EventKind.SYNC_CONTEXT:
            return any(first.context == (event.handle or event.context) for first in started)
        return event.kind == EventKind.SYNC_STREAM and any(
            first.queue == event.queue or _share_legacy_order(first, event) for first in started
        )


def _share_legacy_order(event: Event, other: Event) -> bool:
    """Return whether one event is in the legacy default stream, and so is ordered with the other's stream."""
    blocking = not (event.flags | other.flags) & Flag.NON_BLOCKING
    return blocking and event.context == other.context and LEGACY_STREAM in (event.stream, other.stream)


def _is_too_new(allocation: MemoryEvent, launch: Launch, reused: Iterable[Allocation]) -> bool:
    """Return whether memory that was allocated after a launch can't have been meant for it.

    A running kernel may be handed new memory, but not where it had a buffer, or where an argument pointed.
    """
    block = allocation.block
    is_at_chosen_address = allocation.memory_kind in (
        MemoryKind.MAPPED,
        MemoryKind.HOST,
    )  # which may be passed in advance
    return allocation.born > launch.sequence and (
        any(block.start < other.end and other.start < block.end for other in reused)
        or (not is_at_chosen_address and any(map(block.holds, launch.words.values())))
    )


def _joined(events: list[MemoryEvent]) -> list[Allocation]:
    """Return the allocations, with chunks that were mapped side by side joined into one buffer."""
    buffers = merged(event.block for event in events if event.memory_kind == MemoryKind.MAPPED)
    return buffers + [event.block for event in events if event.memory_kind != MemoryKind.MAPPED]


def failing_order(process: ProcessFacts) -> tuple[float, int]:
    """Return a key that sorts by when a kernel's fault was seen, and otherwise by who launched most."""
    return process.failed_at or math.inf, -process.launches


def first_to_fail(timelines: Sequence[Timeline]) -> Timeline:
    return min(timelines, key=lambda timeline: failing_order(timeline.process))
