"""Finds what last wrote a loaded value, as far as the journal's order of events shows."""

from __future__ import annotations

import itertools
import re
from functools import cached_property
from typing import Iterator, Sequence

from ...binary.names import parameter_types
from ...model.access import Load
from ...model.context import Candidates, Copied, Freed, LaunchFacts, Lifetime, NeverWritten, ValueOrigin, Written
from ...model.events import Event, EventKind, Flag, JournalGap, Launch, MemoryEvent, MemoryKind, Probe, Transfer
from ...model.memory import is_device_pointer
from ...model.reports import Allocation
from ...recorder.timeline import Timeline
from ..launch.arguments import facts_of
from ..launch.python_notes import inspection_of
from ..location.host_frames import is_built_in, user_frame

_MAX_CANDIDATES = 64
_WORK = (EventKind.LAUNCH, EventKind.REPLAY, EventKind.COPY, EventKind.MEMSET, EventKind.UNSEEN_WRITE)
_LOSES_EVENTS = {JournalGap.CUT_SHORT, JournalGap.DAMAGED, JournalGap.DISK_FULL}
_WRITTEN_UNSEEN = (MemoryKind.HOST, MemoryKind.MANAGED, MemoryKind.IMPORTED)  # by the host or another process
_LAUNCHES_SEARCHED = 2048
_CANT_HOLD_ADDRESS = re.compile(r"(?:(?:un)?signed |const| |bool|char|short|int|float|double|__half|__nv_bfloat16)+\*")


def trace(timeline: Timeline, launch: Launch, load: Load) -> ValueOrigin | None:
    """Return what last wrote the value that a launch loaded, or else the launches that may have."""
    allocation = timeline.allocation_of(load.address or 0, launch)
    if allocation is None or allocation.memory_kind in _WRITTEN_UNSEEN:
        return None
    return _taken_by_pool(timeline, launch, load, allocation) or _last_writes(timeline, launch, load, allocation)


def _last_writes(timeline: Timeline, launch: Launch, load: Load, allocation: MemoryEvent) -> ValueOrigin | None:
    """Collect the possible writes of the loaded address, back to its latest copy or else to its allocation."""
    reach, address, has_unseen_write = BufferReach(timeline, allocation), load.address or 0, False
    likely: list[Launch] = []
    unlikely: list[Launch] = []  # these cast doubt on the copy, but would bury the likely ones in a list
    before: Copied | NeverWritten | None = None
    later_nodes = _nodes_from(timeline, launch)
    for event in _work_before(timeline, launch, allocation):
        if isinstance(event, Transfer) and _is_unseen_write(event, address):
            has_unseen_write = True
        elif isinstance(event, Transfer) and _covers(event, address):
            before = _copied(timeline, event, load)
        elif isinstance(event, Launch) and not event.flags & Flag.CAPTURED:
            if reach.may_write(event):
                likely.append(event)
            elif len(unlikely) < 2 and event not in later_nodes and reach.may_read_stored_address(event):
                unlikely.append(event)
        if before or len(likely) == _MAX_CANDIDATES:
            break
    if not before and len(likely) < _MAX_CANDIDATES and timeline.is_whole_since(allocation.born):
        before = NeverWritten(load, user_frame(timeline, allocation.born_stack))
    if reach.is_shared or has_unseen_write or timeline.gaps & _LOSES_EVENTS or (likely and unlikely):
        before = None
    if not (launches := tuple(likely or unlikely[:1])):
        return before
    latest = _one_per_kernel(timeline, launches)
    return Candidates(load, launches, latest, before, reach.is_shared, has_unseen_write, len(unlikely) > 1)


def _copied(timeline: Timeline, copy: Transfer, load: Load) -> Copied:
    on_device = [block for block in timeline.blocks_at(copy.source) if block.memory_kind != MemoryKind.HOST]
    source = next((block for block in on_device if block.born < copy.sequence), None)
    allocated = user_frame(timeline, source.born_stack) if source else None
    return Copied(load, user_frame(timeline, copy.stack), copy.kind == EventKind.MEMSET, bool(on_device), allocated)


def _one_per_kernel(timeline: Timeline, launches: Sequence[Launch]) -> tuple[LaunchFacts, ...]:
    """Describe each kernel's latest launch, newest first."""
    latest = {launch.kernel: launch for launch in reversed(launches)}.values()
    return tuple(facts_of(timeline, launch) for launch in sorted(latest, key=launches.index))


def _is_unseen_write(transfer: Transfer, address: int) -> bool:
    """Return whether a transfer may have written the address at a time, or with a value, that went unrecorded."""
    if transfer.kind == EventKind.UNSEEN_WRITE:
        return not transfer.size or _covers(transfer, address)
    return bool(transfer.flags & Flag.CAPTURED) and _covers(transfer, address)


def _work_before(timeline: Timeline, launch: Launch, allocation: MemoryEvent) -> Iterator[Event]:
    """Yield the work since the allocation, newest first. A graph's nodes are unordered, so all its others count."""
    for event in timeline.newest_first(_WORK, before=launch.sequence + 1):
        if event.sequence < allocation.born:
            return
        if event != launch:
            yield event


def _covers(transfer: Transfer, address: int) -> bool:
    row, column = divmod(address - transfer.to, transfer.pitch) if transfer.pitch else (0, address - transfer.to)
    return 0 <= row < max(1, transfer.rows) and 0 <= column < transfer.size


def _taken_by_pool(timeline: Timeline, launch: Launch, load: Load, allocation: MemoryEvent) -> Freed | None:
    """Detect that a pool gave the loaded tensor's memory to another, whose writes may run before the launch."""
    if not allocation.memory_kind.is_pooled or allocation.kind != EventKind.FREE:
        return None
    pooled = (block for block in timeline.blocks_at(load.address or 0) if block.memory_kind.is_pooled)
    successors = [block for block in pooled if block.born > allocation.sequence]
    if not successors:
        return None
    successor, aftermath = successors[-1], timeline.aftermath(launch)
    reach = BufferReach(timeline, successor)
    is_in_graph = launch.replay is not None and launch.replay.made <= allocation.sequence < launch.sequence
    for event in timeline.events(since=successor.born if is_in_graph else launch.sequence + 1):
        is_after = event.sequence > launch.sequence and aftermath.includes(event)
        writes = isinstance(event, Launch) and not event.replay and reach.is_given(event)
        writes = writes or (isinstance(event, Transfer) and _covers(event, load.address or 0))
        if writes and event.sequence > successor.born and not is_after:
            stacks = allocation.born_stack, allocation.stack, successor.born_stack, event.stack
            how = Lifetime.HELD_BY_GRAPH if is_in_graph else Lifetime.REUSED_BY_POOL
            return Freed(how, load.array, *(user_frame(timeline, stack) for stack in stacks))
    return None


def able_to_precede(timeline: Timeline, reader: Launch, candidates: Candidates) -> list[Launch]:
    """Return the candidates, newest first, without the kernels that were put into the reader's graph after it."""
    later_nodes = _nodes_from(timeline, reader)
    return [launch for launch in candidates.launches if launch not in later_nodes]


def _nodes_from(timeline: Timeline, launch: Launch) -> list[Launch]:
    """Return a launch in a graph, and the kernels that were put into that graph after it."""
    return list(itertools.dropwhile(lambda node: node != launch, timeline.launches_at(launch.sequence)))


def narrowed(
    timeline: Timeline, launch: Launch, candidates: Candidates, probes: Sequence[Probe], size: int
) -> tuple[ValueOrigin, Launch | None]:
    """Narrow the candidates to the last launch that wrote the bad value, using probes from before and after each."""
    load, before, mask = candidates.load, candidates.before, (1 << 8 * size) - 1
    value = (load.value or 0) & mask
    own = sorted(probe for probe in probes if probe.address == load.address and probe.launch <= launch.sequence)
    changes = [probe.launch for probe in own if probe.before & mask != value]
    changes = [at for at in changes if at < launch.sequence or launch.replay]
    last = next((probe for probe in own if changes and probe.launch == changes[-1]), None)
    if last is None or (before and last.launch < candidates.launches[-1].sequence):
        was_followed = {writer.sequence for writer in candidates.launches} <= {probe.launch for probe in own}
        return before if isinstance(before, Copied) and was_followed else candidates, None
    allocation = timeline.allocation_of(last.address, launch, pooled=False)
    if not allocation or (last.launch < launch.sequence and last.after & mask != value):
        return candidates, None
    writers = list(filter(BufferReach(timeline, allocation).may_write, timeline.launches_at(last.launch)))
    writers = [writer for writer in writers if writer.kernel != launch.kernel] or writers
    if len(writers) != 1 or (candidates.has_unseen_write and writers[0].replay):
        return candidates, None  # in a graph, one of its own copies may be the writer
    return Written(load, facts_of(timeline, writers[0]), is_built_in(timeline, writers[0])), writers[0]


class BufferReach:
    """Decides which launches may write a buffer. One is ruled out only if it had no way to learn the address."""

    def __init__(self, timeline: Timeline, allocation: MemoryEvent) -> None:
        around = [event for event in timeline.blocks_at(allocation.block.start) if event.born <= allocation.born]
        whole = next((event for event in around if not event.memory_kind.is_pooled), allocation)
        self._timeline, self._born = timeline, allocation.born
        self._real_offsets: dict[tuple[str | None, int], list[int]] = {}  # by kernel and module
        self._buffer, self._on_host = timeline.buffer_of(allocation), timeline.host_blocks()
        self._end = None if timeline.blocks_at(self._buffer.end) else self._buffer.end  # a one-past-the-end pointer
        mapped = (event for event in timeline.live() if event.memory_kind == MemoryKind.MAPPED)
        chunks = [chunk for chunk in mapped if self._buffer.holds(chunk.block.start)]
        is_sent = any(event.flags & Flag.ADDRESS_SENT for event in (allocation, whole, *chunks))
        self._is_in_table = is_sent or JournalGap.UNSEARCHED_COPIES in timeline.gaps
        is_aliased = whole.memory_kind == MemoryKind.MAPPED and JournalGap.SHARED_MAPPINGS in timeline.gaps
        is_offered = any(whole.block.holds(share.handle) for share in timeline.shares(since=whole.born))
        #: Says that another process or device may write the buffer at any time.
        self.is_shared = bool(whole.flags & Flag.SHARED) or is_aliased or is_offered

    def is_given(self, launch: Launch) -> bool:
        """Return whether the launch's arguments point into the buffer, other than to const."""
        types = _types_by_offset(launch)
        read_only = [at for at, type in types.items() if type.endswith("const*") and type.count("*") == 1]
        given = (at for at, word in launch.words.items() if self._buffer.holds(word) or word == self._end)
        return any(at not in read_only for at in given)

    def may_write(self, launch: Launch) -> bool:
        """Return whether a launch was given the buffer, has unknown arguments, or may find the address in memory."""
        return self._is_in_table or _has_unknown_arguments(launch) or self.is_given(launch) or self._reads_table(launch)

    def _reads_table(self, launch: Launch) -> bool:
        """Return whether a launch is given a pointer to pointers, or host memory, which is filled with no copy."""
        if any(type.count("*") > 1 for type in parameter_types(launch.kernel)):
            return True
        return any(table.holds(word) for word in launch.words.values() for table in self._on_host)

    def may_read_stored_address(self, launch: Launch) -> bool:
        """Return whether a launch was given a buffer in which an earlier launch could have stored the address."""
        tables = (table for filled, table in self._filled_tables if filled < launch.sequence)
        given = {word for table in tables for word in _table_words(launch) if table.holds(word)}
        return bool(given and given - self._pointers_to_reals(launch))

    def _pointers_to_reals(self, launch: Launch) -> set[int | None]:
        """Return the arguments that a Triton kernel's signature gives a floating-point element type."""
        if (kernel := (launch.kernel, launch.module)) not in self._real_offsets:
            passed = zip(inspection_of(self._timeline, launch).passed, launch.layout)
            self._real_offsets[kernel] = [at for (_, type), (at, _) in passed if type.startswith(("*fp", "*bf"))]
        return {launch.words.get(at) for at in self._real_offsets[kernel]}

    @cached_property
    def _filled_tables(self) -> list[tuple[int, Allocation]]:
        """Return each buffer in which a launch may have stored the address, after the first such launch's sequence."""
        recent = self._timeline.newest_first([EventKind.LAUNCH, EventKind.REPLAY], since=self._born)
        launches = (event for event in itertools.islice(recent, _LAUNCHES_SEARCHED) if isinstance(event, Launch))
        others = {word: launch for launch in filter(self.is_given, launches) for word in _table_words(launch)}
        pointers = [(word, launch) for word, launch in others.items() if is_device_pointer(word)]
        pointers = [(word, launch) for word, launch in pointers if word not in self._pointers_to_reals(launch)]
        tables = ((launch, self._timeline.allocation_of(word, launch)) for word, launch in pointers)
        return [(launch.sequence, table.block) for launch, table in tables if table and table.block != self._buffer]


def _types_by_offset(launch: Launch) -> dict[int, str]:
    """Return the parameters' types, or none of them if the kernel's name doesn't give one for each."""
    types = parameter_types(launch.kernel)
    return {at: type for (at, _), type in zip(launch.layout, types)} if len(types) == len(launch.layout) else {}


def _table_words(launch: Launch) -> list[int]:
    """Return the argument words that could point to a table of pointers, going by their types."""
    plain = {at for at, type in _types_by_offset(launch).items() if _CANT_HOLD_ADDRESS.fullmatch(type)}
    return [word for at, word in launch.words.items() if at not in plain]


def _has_unknown_arguments(launch: Launch) -> bool:
    """Return whether any argument went unrecorded. Only a mangled name can show that a kernel takes none."""
    if launch.arguments:
        return bool(launch.flags & Flag.PARTIAL)
    name = launch.kernel or ""
    return bool(parameter_types(name)) or not (name.startswith("_Z") and name.endswith("v"))
