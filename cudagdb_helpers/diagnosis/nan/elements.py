"""Describes, in the user's terms, an element that a scan has singled out and the launch that wrote it."""

from __future__ import annotations

import re
from dataclasses import replace

from ...binary.names import demangle, short_name
from ...model.context import Element, Producer
from ...model.events import Launch, MemoryEvent
from ...model.reports import Frame
from ...model.sightings import Format, OddElements
from ...recorder.timeline import Timeline
from ...source.locate import Sources
from ..launch import arguments
from ..launch.python_notes import inspection_of
from ..launch.tensors import Tensors, as_allocated
from ..location.host_frames import is_built_in, user_frame

_FRAMEWORKS = re.compile(r"/(?:torch|triton|cupy|numba|numba_cuda|recorder/startup)/|^<frozen")
_OPERATOR = re.compile(r"CUDAFunctor(?:OnSelf|OnOther)?_(\w+)|(\w+?)_kernel(?:_cuda|_impl)?\(|(\w+)Functor\b|(\w+)Ops<")
_WRAPPERS = re.compile(r".*(?:elementwise|reduce|gpu|gpu_index|apply|Unary|Binary)$")
_MAX_INPUTS = 4


def tensors_of(timeline: Timeline, launch: Launch, sources: Sources) -> Tensors:
    return Tensors(timeline, launch, inspection_of(timeline, launch), sources)


def nearest_caller(timeline: Timeline, stack: int, kernel: str | None = None) -> Frame | None:
    """Return the innermost Python frame outside the frameworks, even if it is a library's, or else the user's own."""
    frames = (frame for frame in timeline.stack(stack).python if not _FRAMEWORKS.search(frame.file or "/torch/"))
    return next((Frame(*frame[:3]) for frame in frames), None) or user_frame(timeline, stack, kernel)


def element_at(
    timeline: Timeline, tensors: Tensors | None, allocation: MemoryEvent, address: int, format: Format
) -> Element:
    tensor, block = (tensors and tensors.holding(address)) or as_allocated(allocation), allocation.block
    allocated, place = nearest_caller(timeline, allocation.born_stack), tensor.element_at(address) if tensor else None
    if tensor and place is not None:
        return Element(tensor.known_as, tensor.dtype, tensor.shape, place, allocated)
    name, index = tensors.allocated_as(block.start) if tensors else None, (address - block.start) // format.width
    return Element(name, format.name.lower(), (block.size // format.width,), (index,), allocated)


def first_of(timeline: Timeline, source: OddElements, sources: Sources) -> Element | None:
    """Return the first of the odd elements, unless their buffer could not be scanned."""
    if not source.number:
        return None
    tensors = tensors_of(timeline, source.launch, sources) if source.launch else None
    element = element_at(timeline, tensors, source.allocation, source.first, source.format)
    return replace(element, alike=source.number)


def operator_of(kernel: str | None) -> str:
    """Return the operator that one of PyTorch's kernels is an instance for, or else the kernel's own name."""
    names = (next(filter(None, match.groups())) for match in _OPERATOR.finditer(demangle(kernel or "")))
    name = next((name for name in names if not _WRAPPERS.match(name)), None)
    return name.lower() if name and "at::" in short_name(kernel) else short_name(kernel)


def producer_of(timeline: Timeline, launch: Launch, sources: Sources) -> Producer:
    call = nearest_caller(timeline, launch.stack, launch.kernel)
    operator = operator_of(launch.kernel) if is_built_in(timeline, launch) else None
    return Producer(arguments.describe(timeline, [launch], [], None), operator, call, statement_at(call, sources))


def statement_at(frame: Frame | None, sources: Sources) -> str | None:
    source = sources.get(frame.file, line=frame.line) if frame else None
    is_there = source and frame and frame.line and source.has_line(frame.line) and not source.changed
    return source.lines[frame.line - 1].strip()[:200] if is_there and source and frame and frame.line else None


def matching_inputs(tensors: Tensors, launch: Launch, address: int) -> list[tuple[int, Format]]:
    """Return the inputs' elements that one of the output's is made from, if the kernel goes element by element.

    That is certain only for PyTorch's vectorized kernels, whose tensors are all laid out alike.
    """
    output, pointers = tensors.holding(address), [word for word in launch.words.values() if word]
    if output is None or "vectorized_elementwise_kernel" not in (launch.kernel or "") or output.address not in pointers:
        return []
    pointers.remove(output.address)  # if it is there again, the operator works in place
    given = ((pointer, tensor) for pointer in dict.fromkeys(pointers) if (tensor := tensors.at(pointer)))
    found = [(pointer + output.index_of(address) * each.item_size, Format.of(each.dtype)) for pointer, each in given]
    return [(at, format) for at, format in found if format.can_be_judged and tensors.holding(at)][:_MAX_INPUTS]
