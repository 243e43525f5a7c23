"""Works out which of a job's memory a launch can reach: through its arguments, and through pointers in memory.

A kernel's parameters have no types here, so any aligned word that lies in a buffer is taken for a pointer. That also
finds the pointers in structs and in TMA descriptors. A word that only looks like one costs some memory, and no more.
"""

from __future__ import annotations

import bisect
import itertools
from array import array
from typing import Callable, Iterable, Iterator, NamedTuple, Sequence

from ..model.blocks import merged, overlap
from ..model.errors import UnavailableError, tolerated
from ..model.events import EventKind, Flag, Launch, MemoryEvent, MemoryKind
from ..model.reports import Allocation
from ..recorder.timeline import Timeline

Read = Callable[[Allocation, Allocation], bytes]  #: returns the bytes of a part of a buffer, given both
_BEFORE_START = 64 << 10  # a pointer may lie this far before its buffer, as one for an array that counts from 1 does
_WHOLE_SEGMENT = 1 << 30  # of a larger segment of a pool, only the tensors are taken
_LONGEST_TABLE, _MAX_BUFFERS = 64 << 20, 4096


class Reached(NamedTuple):
    buffers: tuple[Allocation, ...]
    arrays: tuple[Allocation, ...]


class _Target(NamedTuple):
    buffer: Allocation
    tensor: Allocation | None
    pointer: int


class JobMemory:
    """Finds the buffers behind pointers, as they were when a launch was made."""

    def __init__(self, timeline: Timeline, since: int, variables: Iterable[Allocation] = ()) -> None:
        frees = (event for event in timeline.events([EventKind.FREE], since) if isinstance(event, MemoryEvent))
        self._blocks = sorted([*timeline.live(), *frees], key=lambda event: event.block)
        self._starts = [event.block.start for event in self._blocks]
        self._furthest = list(itertools.accumulate((event.block.end for event in self._blocks), max))
        self.chunks = [event.block for event in self._blocks if event.memory_kind == MemoryKind.MAPPED]
        self._mapped, self._variables = merged(self.chunks), list(variables)
        self._tables: dict[Allocation, list[int]] = {}
        blocks = [*(event.block for event in self._blocks), *self._variables]
        self._high_words = {high for block in blocks for high in range(block.start >> 32, (block.end >> 32) + 1)}

    def kind_of(self, buffer: Allocation) -> MemoryKind | None:
        kinds = (event.memory_kind for event in self._touching(buffer.start, buffer.start))
        return next((kind for kind in kinds if not kind.is_pooled), None)

    def _touching(self, low: int, high: int) -> Iterator[MemoryEvent]:
        for n in reversed(range(bisect.bisect_right(self._starts, high))):
            if self._furthest[n] < low:
                return
            if self._blocks[n].block.end >= low:
                yield self._blocks[n]

    def _valid(self, launch: Launch, low: int, high: int) -> list[MemoryEvent]:
        made = (event for event in self._touching(low, high) if event.born < launch.sequence)
        return [event for event in made if event.kind != EventKind.FREE or event.sequence > launch.sequence]

    def _targets(self, launch: Launch, pointer: int) -> Iterator[_Target]:
        yield from (_Target(variable, None, pointer) for variable in self._variables if variable.holds(pointer))
        if pointer >> 32 not in self._high_words:
            return
        events = self._valid(launch, pointer, pointer) or self._valid(launch, pointer, pointer + _BEFORE_START)[-1:]
        tensor = next((e.block for e in events if e.memory_kind.is_pooled and e.block.holds(pointer)), None)
        for event in (event for event in events if not event.memory_kind.is_pooled):
            buffer = next((joined for joined in self._mapped if joined.holds(event.block.start)), event.block)
            own = tensor if tensor and buffer.holds(*tensor) else None
            yield _Target(own if own and buffer.size > _WHOLE_SEGMENT else buffer, own, pointer)

    def _given(self, launch: Launch) -> list[_Target]:
        return [target for word in launch.words.values() for target in self._targets(launch, word)]

    def given_to(self, launch: Launch) -> set[Allocation]:
        """Return the buffers that a launch's arguments point into."""
        return {target.buffer for target in self._given(launch)}

    def arrays_of(self, launch: Launch) -> tuple[Allocation, ...]:
        return _arrays(self._given(launch))

    def in_tables(self) -> list[Allocation]:
        """Return the buffers whose addresses the host has copied to the GPU, newest first."""
        sent = (event for event in self._blocks if event.flags & Flag.ADDRESS_SENT and not event.memory_kind.is_pooled)
        return [event.block for event in sorted(sent, key=lambda event: -event.born)]

    def reached_by(self, launch: Launch, values: Sequence[bytes], read: Read, searched: int) -> Reached:
        """Return what a launch can reach from its arguments and these values of its module's variables.

        The first `searched` bytes of each array are searched for pointers, and more of one that starts as a table does.
        A buffer that can't be read raises UnavailableError if an argument points to it, and is otherwise left out.
        """
        targets = self._given(launch)
        pointers = [word for value in values for word in self._pointers_in(value)]
        pointers += [word for target in targets for word in self._table_at(target, read, searched)]
        followed: set[int] = set()
        for pointer in pointers:  # it grows as tables are found
            if pointer not in followed and len(targets) < _MAX_BUFFERS:
                followed.add(pointer)
                for target in self._targets(launch, pointer):
                    with tolerated(UnavailableError):
                        pointers += self._table_at(target, read, searched)
                        targets.append(target)
        return Reached(tuple(sorted({target.buffer for target in targets})), _arrays(targets))

    def _pointers_in(self, data: bytes) -> list[int]:
        if not any(high.to_bytes(4, "little") in data for high in self._high_words):
            return []
        words = set(array("Q", data[: len(data) - len(data) % 8]))
        return [word for word in words if word >> 32 in self._high_words and next(self._touching(word, word), None)]

    def _table_at(self, target: _Target, read: Read, searched: int) -> list[int]:
        """Return the pointers that lie in an array."""
        whole = target.tensor or target.buffer
        start = whole.start if target.pointer - whole.start < searched else target.pointer
        rest = overlap(Allocation(start + -start % 8, _LONGEST_TABLE), whole)
        rest = rest or Allocation(whole.start, 1)  # any read shows whether the buffer can be had
        if rest not in self._tables:
            pointers = self._pointers_in(read(target.buffer, rest._replace(size=min(rest.size, searched))))
            is_longer = pointers and rest.size > searched
            self._tables[rest] = self._pointers_in(read(target.buffer, rest)) if is_longer else pointers
        return self._tables[rest]


def _arrays(targets: Sequence[_Target]) -> tuple[Allocation, ...]:
    """Return the tensors. A buffer that has none is cut at each pointer into it, since it may be a pool."""
    arrays = {target.tensor for target in targets if target.tensor}
    cuts: dict[Allocation, set[int]] = {}
    for buffer, _, pointer in (target for target in targets if not target.tensor):
        cuts.setdefault(buffer, {buffer.start, buffer.end}).add(min(max(pointer, buffer.start), buffer.end))
    edges = (sorted(points) for points in cuts.values())
    arrays |= {Allocation(start, end - start) for points in edges for start, end in zip(points, points[1:])}
    return tuple(sorted(arrays))
