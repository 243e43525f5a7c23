"""Decides which launches may have written a buffer. One is ruled out only if it had no way to learn the address."""

from __future__ import annotations

import itertools
import re
from functools import cached_property

from ...binary.names import parameter_types
from ...model.events import EventKind, Flag, JournalGap, Launch, MemoryEvent, MemoryKind
from ...model.memory import is_device_pointer
from ...model.reports import Allocation
from ...recorder.timeline import Timeline

_LAUNCHES_SEARCHED = 2048
_CANT_HOLD_ADDRESS = re.compile(r"(?:(?:un)?signed |const| |bool|char|short|int|float|double|__half|__nv_bfloat16)+\*")


class Reach:
    """Knows the ways in which a launch could get the address of one allocation or tensor."""

    def __init__(self, timeline: Timeline, allocation: MemoryEvent) -> None:
        around = [event for event in timeline.blocks_at(allocation.block.start) if event.born <= allocation.born]
        whole = next((event for event in around if not event.origin.is_pooled), allocation)
        self._timeline, self._born = timeline, allocation.born
        self._buffer, self._on_host = timeline.buffer_of(allocation), timeline.host_blocks()
        self._end = None if timeline.blocks_at(self._buffer.end) else self._buffer.end  # a one-past-the-end pointer
        mapped = (event for event in timeline.live() if event.origin == MemoryKind.MAPPED)
        chunks = [chunk for chunk in mapped if self._buffer.holds(chunk.block.start)]
        is_sent = any(event.flags & Flag.ADDRESS_SENT for event in (allocation, whole, *chunks))
        self._is_in_table = is_sent or JournalGap.UNSEARCHED_COPIES in timeline.gaps
        is_aliased = whole.origin == MemoryKind.MAPPED and JournalGap.SHARED_MAPPINGS in timeline.gaps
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

    def may_have_been_told(self, launch: Launch) -> bool:
        """Return whether a launch was given a buffer in which an earlier launch could have stored the address."""
        tables = (table for filled, table in self._filled_tables if filled < launch.sequence)
        return any(table.holds(word) for table in tables for word in _table_words(launch))

    @cached_property
    def _filled_tables(self) -> list[tuple[int, Allocation]]:
        """Return each buffer in which a launch may have stored the address, after the first such launch's sequence."""
        recent = self._timeline.newest_first([EventKind.LAUNCH, EventKind.REPLAY], since=self._born)
        launches = (event for event in itertools.islice(recent, _LAUNCHES_SEARCHED) if isinstance(event, Launch))
        others = {word: launch for launch in filter(self.is_given, launches) for word in _table_words(launch)}
        pointers = ((word, launch) for word, launch in others.items() if is_device_pointer(word))
        tables = ((launch, self._timeline.allocation_of(word, launch)) for word, launch in pointers)
        return [(launch.sequence, table.block) for launch, table in tables if table and table.block != self._buffer]


def _types_by_offset(launch: Launch) -> dict[int, str]:
    """Return the parameters' types, or none of them if the kernel's name doesn't give event for each."""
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
