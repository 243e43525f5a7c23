"""Put a fault in its context: everything that its process's journal adds."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from ...model.context import Buffer, Context, Inspection, Tensor
from ...model.events import EventKind, Launch
from ...model.findings import AccessFinding, Finding, Overrun
from ...model.kinds import Cause
from ...recorder.timeline import Timeline
from ..launch import arguments, python_notes, tma
from ..location.host_frames import own_frame
from ..origin import last_writer
from .examine_warp import Examination


def of_fault(
    timeline: Timeline, launches: Sequence[Launch], finding: Finding | None = None, seen: Examination | None = None
) -> Context:
    """`launches` are those that the fault may be in. Without a finding, only they and the process are described."""
    tests = {timeline.text(launch.test) for launch in launches}
    context = Context(timeline.process, frozenset(timeline.gaps), tests.pop() if len(tests) == 1 else None)
    if finding and finding.cause.value is Cause.ASSERT:
        context = replace(context, bad_index=python_notes.bad_index_in(timeline))
    if not launches:
        return context
    access = finding.access if finding else None
    facts = arguments.describe(timeline, launches, _parameter_names(seen), access.length.value if access else None)
    context = replace(context, launch=facts)
    if finding is None or len(launches) > 1:
        return context
    launch = launches[0]
    if seen and tma.is_tile_copy(seen.snapshot):
        return replace(context, descriptor=tma.overreaching(timeline, launch, seen.snapshot))
    buffer = _buffer(timeline, launch, access, finding.cause.value) if access else None
    return replace(
        context,
        buffer=buffer,
        coordinates=_place_in(buffer.tensor, finding) if buffer and buffer.tensor else None,
        root=last_writer.find(timeline, launch, finding, facts),
    )


def _parameter_names(seen: Examination | None) -> list[str | None]:
    if seen is None:
        return []
    kernel = seen.reading.scope.like(depth=len(seen.snapshot.frames) - 1)
    names = {address: declared.name for declared, address, _ in kernel.kernel_parameters()}
    return [names.get(parameter.address) for parameter in seen.snapshot.parameters]


def _buffer(timeline: Timeline, launch: Launch, access: AccessFinding, cause: Cause | None) -> Buffer | None:
    pointer = access.array.base or access.anchor
    found = (
        arguments.buffer_at(timeline, launch, pointer, python_notes.inspection_of(timeline, launch))
        if pointer
        else None
    )
    home = timeline.home_of(pointer or 0, launch)
    if found is None or home is None:
        return None
    is_freed = cause is Cause.STALE_POINTER and home.kind == EventKind.FREE
    return replace(found[0], freed=own_frame(timeline, home.stack)) if is_freed else found[0]


def _place_in(tensor: Tensor, finding: Finding) -> tuple[int, ...] | None:
    """A loaded position that runs off an inner dimension lands in the next row, but it is that dimension's."""
    address = finding.access.address.value if finding.access else None
    plain = _coordinates(tensor, address)
    if address is None or plain is None or _is_inside(tensor, plain):
        return plain
    for load in finding.loads:
        for n, (size, stride) in enumerate(zip(tensor.shape, tensor.strides)):
            rest = (
                _coordinates(tensor, address - load.value * stride)
                if load.value and not 0 <= load.value < size and abs(load.value) < 2 * size
                else None
            )
            if rest and not rest[n] and _is_inside(tensor, rest):
                return (*rest[:n], load.value or 0, *rest[n + 1 :])
    return plain


def _is_inside(tensor: Tensor, coordinates: tuple[int, ...]) -> bool:
    return all(0 <= at < size for at, size in zip(coordinates, tensor.shape))


def inspection(timeline: Timeline | None, launches: Sequence[Launch]) -> Inspection:
    return python_notes.inspection_of(timeline, launches[0]) if timeline and len(launches) == 1 else Inspection()


def with_overrun(finding: Finding, seen: Inspection) -> Finding:
    """Add the coordinate that is outside the host's tensor, if just one is."""
    access = finding.access
    pointer = access and (access.array.base or access.anchor)
    tensor = next((tensor for tensor in seen.tensors if tensor.address == pointer), None)
    if not access or not tensor:
        return finding
    axes = zip(_place_in(tensor, finding) or (), tensor.shape, tensor.strides)
    outside = [Overrun(at, stride) for at, size, stride in axes if not 0 <= at < size]
    return replace(finding, access=replace(access, overrun=outside[0])) if len(outside) == 1 else finding


def _coordinates(tensor: Tensor, address: int | None) -> tuple[int, ...] | None:
    """The dimension with the longest stride takes up the excess. None if the address is no element's."""
    if address is None or not tensor.shape:
        return None
    order = sorted((n for n, size in enumerate(tensor.shape) if size > 1), key=lambda n: -tensor.strides[n]) or [0]
    rest, found = address - tensor.address, [0] * len(tensor.shape)
    for n in order:
        if tensor.strides[n] > 0:
            found[n], rest = divmod(rest, tensor.strides[n])
    return None if rest else tuple(found)
