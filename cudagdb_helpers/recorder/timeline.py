"""What a process did, in order: which launch is running, and which memory is good for it."""

from __future__ import annotations

import itertools
import math
from functools import cached_property
from typing import Callable, Iterable, Iterator, Sequence

from ..model.events import (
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
from .ordering import Aftermath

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
        self.reached = self._journal.reached  #: the marks, as they stood when a kernel's fault was first returned
        self.stack, self.text, self.end = self._journal.stack, self._journal.text, self._journal.end

    def events(self, kinds: Iterable[EventKind] = EventKind, since: int = 0) -> Iterator[Event]:
        """Those still in the window, oldest first. A replay comes as its launches."""
        return self._journal.events(set(kinds), self._window(since))

    def newest_first(
        self, kinds: Iterable[EventKind], before: int = 0, kernel: str | None = None, since: int = 0
    ) -> Iterator[Event]:
        """With `kernel`, only launches of it, which spares decoding the rest."""
        return self._journal.events(set(kinds), self._window(since, before)[::-1], kernel)

    def _window(self, since: int, before: int = 0) -> range:
        return range(max(since, self._journal.start), before or self.end)

    def is_whole_since(self, sequence: int) -> bool:
        """Whether the window holds every event from this one on."""
        return sequence >= self._journal.start and not self.gaps & _LOSES_ALLOCATIONS

    @cached_property
    def _blocks(self) -> list[MemoryEvent]:
        """Each allocation that is known, by its free if it has had one. The newest first."""
        frees = [event for event in self.events([EventKind.FREE]) if isinstance(event, MemoryEvent)]
        return sorted([*self.live(), *frees], key=lambda event: -event.born)

    def blocks_at(self, address: int) -> list[MemoryEvent]:
        return [event for event in self._blocks if event.block.holds(address)]

    def allocation_of(self, address: int, launch: Launch, pooled: bool = True) -> MemoryEvent | None:
        """The newest tensor or allocation that held an address when the launch was made, whether or not freed since."""
        made = launch.replay.made if launch.replay else launch.sequence
        earlier = [one for one in self.blocks_at(address) if one.born < made and (pooled or not one.origin.is_pooled)]
        return next(iter(earlier), None)

    def live(self) -> list[MemoryEvent]:
        return sorted(self._journal.live(), key=lambda event: event.born)

    def marked_launches(self, marks: Sequence[int]) -> list[Launch]:
        """The launches that the streams have reached. A mark is the low 32 bits of a sequence number."""
        sequences = (self.end - (self.end - mark) % (1 << 32) for mark in marks if mark)
        marked = [launch for at in sequences for launch in self.launches_at(at)]
        has_unmarked = JournalGap.UNMARKED_LAUNCHES in self.gaps
        return marked + self._unmarked_behind({one.sequence for one in marked}) if has_unmarked else marked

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
        return next((launch for launch in self._last_launches() if not self._has_finished(launch)), None)

    def _last_launches(self) -> list[Launch]:
        last: dict[object, Launch] = {}
        for launch in self.unfinished_launches(lambda _: True):
            last.setdefault(launch.queue, launch)
        return list(last.values())

    def _has_finished(self, launch: Launch) -> bool:
        aftermath = self.aftermath(launch)
        for event in self.events(since=launch.sequence + 1):
            aftermath.includes(event)
            if aftermath.has_finished or self._is_waiting_free(event, launch):
                return True
        return False

    def _is_waiting_free(self, event: Event, launch: Launch) -> bool:
        """`cudaFree` waits for its context, unless the recorder stands in for a pool."""
        is_free = isinstance(event, MemoryEvent) and event.kind == EventKind.FREE and event.origin == MemoryKind.DEVICE
        waits = not event.flags & Flag.IN_STREAM and not self.process.settings.unpooled
        return is_free and waits and event.context == launch.context

    def buffer_of(self, chunk: MemoryEvent) -> Allocation:
        """Return an allocation's block, together with the chunks that were mapped side by side with it."""
        if chunk.origin != MemoryKind.MAPPED:
            return chunk.block
        chunks = [one for one in self._blocks if one.origin == MemoryKind.MAPPED]
        return next(buffer for buffer in _joined(chunks) if buffer.holds(chunk.block.start))

    def host_blocks(self) -> list[Allocation]:
        """Return the memory that the GPU can read and the host can write without a call."""
        return [one.block for one in self._blocks if one.origin in (MemoryKind.HOST, MemoryKind.MANAGED)]

    def shares(self, since: int = 0) -> list[HandleEvent]:
        """Each buffer that was offered to other processes, by its address and size."""
        return [event for event in self.events([EventKind.SHARE], since) if isinstance(event, HandleEvent)]

    def launches_at(self, sequence: int) -> list[Launch]:
        return [event for event in self._journal.at(sequence) if isinstance(event, Launch)]

    def unfinished_launches(self, fits: Callable[[Launch], bool]) -> list[Launch]:
        """Those that the program has not waited for with success, newest first. Any of them may be running."""
        return list(itertools.islice(filter(fits, self._unfinished()), _MAX_CANDIDATES))

    def unfinished_among(self, launches: Sequence[Launch]) -> list[Launch]:
        """It reads the journal only as far back as the oldest of them."""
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
        """As a launch finds it, though the host may have run ahead. With no launch, as the journal ends.

        Of several launches that may be the one, only what holds for them all is certain.
        """
        first = self._memory(launches[0] if launches else None)
        if len(launches) < 2:
            return first
        last = self._memory(launches[-1])
        changed = set(first.allocations) ^ set(last.allocations)
        first.allocations += sorted(changed - set(first.allocations))
        first.tensors = sorted(set(first.tensors) & set(last.tensors))
        first.complete = first.complete and not changed
        return first

    def _memory(self, launch: Launch | None) -> Memory:
        if launch is None:
            return self._memory_at_end()
        frees = [free for free in self._frees(launch.sequence) if free.born < launch.sequence]
        later = {event.sequence for event in self._changes_after(launch)}
        since = [free for free in frees if launch.sequence < free.sequence]
        good = [free for free in since if free.sequence in later or free.origin.is_pooled]
        gone = [free for free in frees if free.sequence not in later and not free.origin.is_pooled]
        taken = [free.block for free in since if not free.origin.is_pooled]
        good += [one for one in self.live() if one.born not in later and not _is_too_new(one, launch, taken)]
        born_before = launch.replay.made if launch.replay else launch.sequence
        return Memory(
            _joined([one for one in good if not one.origin.is_pooled]),
            [free.block for free in gone],
            tensors=[one.block for one in good if one.origin == MemoryKind.TENSOR and one.born < born_before],
            complete=not self.gaps & _LOSES_ALLOCATIONS,
        )

    def _memory_at_end(self) -> Memory:
        """With the launch unknown, a free that follows any unfinished one may come after it."""
        oldest = min(
            (launch.sequence for launch in itertools.islice(self._unfinished(), _FREES_KEPT)), default=self.end
        )
        frees = [free for free in self._frees(oldest) if not free.origin.is_pooled]
        doubtful = [free for free in frees if free.sequence > oldest]
        gone = [free for free in frees if free.sequence < oldest]
        return Memory(
            _joined([one for one in (*self.live(), *doubtful) if not one.origin.is_pooled]),
            [free.block for free in gone],
            [free.block for free in gone if free.flags & Flag.IN_STREAM],
            complete=not doubtful and not self.gaps & _LOSES_ALLOCATIONS,
        )

    def _frees(self, sequence: int) -> list[MemoryEvent]:
        """All since this point, and some before it. Oldest first."""
        frees = [event for event in self.events([EventKind.FREE], sequence) if isinstance(event, MemoryEvent)]
        earlier = self.newest_first([EventKind.FREE], before=sequence)
        own = (event for event in earlier if isinstance(event, MemoryEvent) and not event.origin.is_pooled)
        return [*reversed(list(itertools.islice(own, _FREES_KEPT))), *frees]

    def _changes_after(self, launch: Launch) -> Iterator[MemoryEvent]:
        """The allocations and frees that can't take effect until the launch has ended."""
        aftermath = self.aftermath(launch)
        for event in self.events(since=launch.sequence + 1):
            follows = aftermath.includes(event)
            if isinstance(event, MemoryEvent) and event.kind == EventKind.FREE:
                waits = not event.flags & Flag.IN_STREAM and event.origin != MemoryKind.MAPPED
                if follows or waits:
                    yield event
            elif isinstance(event, MemoryEvent) and follows and event.origin == MemoryKind.STREAM_ORDERED:
                yield event


def _is_too_new(made: MemoryEvent, launch: Launch, taken: Iterable[Allocation]) -> bool:
    """A running kernel may be handed new memory, but not where it had a buffer, or where an argument pointed."""
    block = made.block
    is_at_chosen_address = made.origin in (MemoryKind.MAPPED, MemoryKind.HOST)  # which may be passed in advance
    return made.born > launch.sequence and (
        any(block.start < other.end and other.start < block.end for other in taken)
        or (not is_at_chosen_address and any(map(block.holds, launch.words.values())))
    )


def _joined(events: list[MemoryEvent]) -> list[Allocation]:
    """Chunks that were mapped side by side are one buffer."""
    buffers: list[Allocation] = []
    for chunk in sorted(event.block for event in events if event.origin == MemoryKind.MAPPED):
        if buffers and buffers[-1].end >= chunk.start:
            buffers[-1] = Allocation(buffers[-1].start, max(buffers[-1].end, chunk.end) - buffers[-1].start)
        else:
            buffers.append(chunk)
    return buffers + [event.block for event in events if event.origin != MemoryKind.MAPPED]


def failing_order(process: ProcessFacts) -> tuple[float, int]:
    """Sort by when a kernel's fault was seen, and processes that saw none by who launched most."""
    return process.failed_at or math.inf, -process.launches


def first_to_fail(timelines: Sequence[Timeline]) -> Timeline:
    return min(timelines, key=lambda one: failing_order(one.process))
