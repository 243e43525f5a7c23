"""Put a fault in its context: everything that its process's journal adds."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from ...model.access import AccessFinding
from ...model.context import Buffer, Inspection, JournalContext
from ...model.events import EventKind, Launch
from ...model.findings import Finding
from ...model.kinds import Cause
from ...recorder.timeline import Timeline
from ..launch import arguments, python_notes, tma
from ..location.host_frames import own_frame
from ..origin import last_writer
from .examine_warp import WarpAnalysis
from .tensor_coordinates import place_in


def of_fault(
    timeline: Timeline, launches: Sequence[Launch], finding: Finding | None = None, seen: WarpAnalysis | None = None
) -> JournalContext:
    """`launches` are those that the fault may be in. Without a finding, only they and the process are described."""
    tests = {timeline.text(launch.test) for launch in launches}
    context = JournalContext(timeline.process, frozenset(timeline.gaps), tests.pop() if len(tests) == 1 else None)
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
        coordinates=place_in(buffer.tensor, finding) if buffer and buffer.tensor else None,
        root=last_writer.find(timeline, launch, finding, facts),
    )


def _parameter_names(seen: WarpAnalysis | None) -> list[str | None]:
    if seen is None:
        return []
    kernel = seen.reading.scope.like(depth=len(seen.snapshot.frames) - 1)
    names = {address: declared.name for declared, address, _ in kernel.kernel_parameters()}
    return [names.get(parameter.address) for parameter in seen.snapshot.parameters]


def _buffer(timeline: Timeline, launch: Launch, access: AccessFinding, cause: Cause | None) -> Buffer | None:
    pointer = access.array.base or access.base_pointer
    found = (
        arguments.buffer_at(timeline, launch, pointer, python_notes.inspection_of(timeline, launch))
        if pointer
        else None
    )
    home = timeline.allocation_of(pointer or 0, launch)
    if found is None or home is None:
        return None
    is_freed = cause is Cause.STALE_POINTER and home.kind == EventKind.FREE
    return replace(found[0], freed=own_frame(timeline, home.stack)) if is_freed else found[0]


def inspection(timeline: Timeline | None, launches: Sequence[Launch]) -> Inspection:
    return python_notes.inspection_of(timeline, launches[0]) if timeline and len(launches) == 1 else Inspection()
