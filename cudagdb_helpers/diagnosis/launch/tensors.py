"""Finds the host's tensor that a pointer is in, and the user's name for it.

A variable in the launch's Python frames is the best evidence, since it is the very view that was passed. A temporary or
a result has no variable yet. Its shape is then the one that it was allocated with, and its name is read from the
statement that allocated it.
"""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import replace

from ...model.context import Inspection
from ...model.events import EventKind, Launch, MemoryEvent
from ...model.tensors import Tensor
from ...recorder.timeline import Timeline
from ...source.caching import cached_method
from ...source.cpp.reader import CppSource
from ...source.locate import Sources
from ..location.host_frames import own_python_frames, running_expression, user_frame

#: PyTorch's types with their sizes, by its numbers for them.
_SCALAR_TYPES = {
    0: ("uint8", 1), 1: ("int8", 1), 2: ("int16", 2), 3: ("int32", 4), 4: ("int64", 8), 5: ("float16", 2),
    6: ("float32", 4), 7: ("float64", 8), 8: ("complex32", 4), 9: ("complex64", 8), 10: ("complex128", 16),
    11: ("bool", 1), 15: ("bfloat16", 2), 23: ("float8_e5m2", 1), 24: ("float8_e4m3fn", 1), 27: ("uint16", 2),
    28: ("uint32", 4), 29: ("uint64", 8),
}  # fmt: skip
_EVENTS_IN_A_CALL = 2000


class Tensors:
    def __init__(self, timeline: Timeline, launch: Launch, inspection: Inspection, sources: Sources) -> None:
        self._timeline, self._launch, self._inspection, self._sources = timeline, launch, inspection, sources

    @cached_method
    def at(self, pointer: int) -> Tensor | None:
        """Return the tensor that a base pointer starts or lies in. For null, that is the call's only empty tensor."""
        return self._find(pointer) if pointer else self._empty()

    def holding(self, address: int) -> Tensor | None:
        """Return a tensor that has an element at this address."""
        noted = (tensor for tensor in self._inspection.tensors if tensor.address)
        tensor = next((tensor for tensor in noted if tensor.element_at(address) is not None), None)
        tensor = self._named(tensor) if tensor else self.at(address)
        return tensor if tensor and tensor.element_at(address) is not None else None

    def passed(self) -> list[Tensor]:
        """Return the tensors that the launch's arguments point into."""
        return list(dict.fromkeys(filter(None, map(self.at, filter(None, self._launch.words.values())))))

    def _empty(self) -> Tensor | None:
        empty = [tensor for tensor in self._inspection.tensors if not tensor.address]
        running = running_expression(self._timeline.stack(self._launch.stack), self._sources)
        words = set(re.findall(r"\w+", running[0].show(running[1]))) if running else set()
        given = [tensor for tensor in empty if tensor.alias or re.split(r"\W", tensor.name or "")[0] in words]
        return given[0] if len({(tensor.dtype, tensor.shape) for tensor in given}) == 1 else None

    def _find(self, pointer: int) -> Tensor | None:
        tensor = next((tensor for tensor in self._inspection.tensors if tensor.address == pointer), None)
        allocations = (self._timeline.allocation_of(at, self._launch) for at in (pointer, pointer - 1))  # or its end
        allocation = next(filter(None, allocations), None)
        tensor = tensor or (as_allocated(allocation) if allocation else None)
        return tensor and self._named(tensor)

    def _named(self, tensor: Tensor) -> Tensor:
        allocation = None if tensor.name else self._timeline.allocation_of(tensor.address, self._launch)
        whole = allocation and as_allocated(allocation)
        is_whole = whole and (whole.shape, whole.strides) == (tensor.shape, tensor.strides)
        name = tensor.name or (self.allocated_as(tensor.address) if is_whole else None)
        passed = [] if self._inspection.model else self._inspection.passed  # a compiler's names say nothing
        offsets = zip(passed, (at for at, _ in self._launch.layout))
        parameters = (name for (name, _), at in offsets if self._launch.words.get(at) == tensor.address)
        return replace(tensor, name=name, alias=next(parameters, tensor.alias))

    @cached_method
    def allocated_as(self, pointer: int) -> str | None:
        """Return the host's variable that an allocation was made for, or that it is a copy of."""
        allocation = self._timeline.allocation_of(pointer, self._launch)
        if allocation is None or allocation.block.start != pointer:
            return None
        stack = self._timeline.stack(allocation.born_stack)
        if running := running_expression(stack, self._sources):
            source, node = running
            name = None if stack.forward else source.variable_for(node)
            return name if name and self._is_only_result(allocation) else None
        frame = user_frame(self._timeline, allocation.born_stack)
        file, line = (self._sources.get(frame.file, line=frame.line), frame.line) if frame else (None, None)
        return file.allocated(line) if isinstance(file, CppSource) and line and not file.changed else None

    def is_from_python(self, pointer: int) -> bool:
        allocation = self._timeline.allocation_of(pointer, self._launch)
        return bool(allocation and running_expression(self._timeline.stack(allocation.born_stack), self._sources))

    def _is_only_result(self, allocation: MemoryEvent) -> bool:
        """Return whether its call returned, and left nothing else that it had allocated."""
        timeline, call = self._timeline, own_python_frames(self._timeline.stack(allocation.born_stack))
        earlier, later = timeline.newest_first(EventKind, allocation.born), timeline.events(since=allocation.born)
        kept: set[int] = set()
        freed: set[int] = set()
        for events in (earlier, later):
            own = (event for event in events if event.stack and event.kind not in (EventKind.NOTE, EventKind.COUNTERS))
            within = itertools.takewhile(lambda event: own_python_frames(timeline.stack(event.stack)) == call, own)
            for event in itertools.islice(within, _EVENTS_IN_A_CALL):
                if isinstance(event, MemoryEvent) and (event.shape or not allocation.shape):
                    (kept if event.kind == EventKind.ALLOCATE else freed).add(event.born)
        stacks = (timeline.stack(event.stack) for event in timeline.events(since=allocation.born) if event.stack)
        return kept - freed == {allocation.born} and any(own_python_frames(stack) not in ([], call) for stack in stacks)


def as_allocated(allocation: MemoryEvent) -> Tensor | None:
    shape = allocation.shape
    if shape is None or shape.scalar_type not in _SCALAR_TYPES:
        return None
    (dtype, item_size), axes = _SCALAR_TYPES[shape.scalar_type], list(zip(shape.sizes, shape.nesting))
    if math.prod(shape.sizes) * item_size != allocation.block.size:  # its strides leave gaps
        return None
    strides = (item_size * math.prod(size for size, depth in axes if depth > own) for own in shape.nesting)
    return Tensor(None, allocation.block.start, dtype, item_size, shape.sizes, tuple(strides))
