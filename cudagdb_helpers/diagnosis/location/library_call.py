"""Restates a fault in the terms of the host code, where none of the device code is the user's."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, Sequence

from ...binary.names import short_name
from ...model.access import AccessFinding, Derivation, PointerName, Step
from ...model.events import Launch
from ...model.facts import Assumption, Fact
from ...model.findings import Finding
from ...model.kinds import Cause
from ...model.lanes import Heading
from ...model.reports import Fault, Frame
from ...recorder.timeline import Timeline
from ...source.cpp.reader import CppSource
from ...source.locate import Sources
from ...source.tree import Node, Source
from . import device_frames
from .host_frames import is_built_in, user_frame, user_frames


def at_users_call(
    finding: Finding, sources: Sources, timeline: Timeline | None = None, launches: Sequence[Launch] = ()
) -> Finding:
    """Put the user's call to a library first, if every device frame is that library's."""
    stacks = {tuple(user_frames(timeline.stack(launch.stack), launch.kernel)) for launch in launches if timeline}
    named = list(stacks.pop()) if len(stacks) == 1 else []
    recorded = [frame for frame in named if frame.file and frame.line]
    callers, frames = recorded or device_frames.callers(finding.record, sources) or named, finding.where.frames
    if not callers or not frames or finding.cause.value is Cause.ASSERT:
        return finding
    has_lines = any(frame.file for frame in frames)
    is_frameworks = timeline and recorded and not has_lines and is_built_in(timeline, launches[0])
    if not is_frameworks and device_frames.user_depths(frames, sources, callers):
        return finding
    call, source = callers[0], sources.get(callers[0].file, line=callers[0].line)
    excerpt = device_frames.excerpt(source, call.line, _main_call(source, call.line)) if source and call.line else None
    lanes = finding.lanes and replace(finding.lanes, columns=_plain_headings(finding.lanes.columns))
    own = Frame(call.function and short_name(call.function), call.file, call.line)
    return replace(
        finding,
        where=replace(finding.where, own=own, launch=call, is_host_call=True),
        excerpt=Fact(excerpt),
        lanes=lanes,
        candidates=(),
        source_doubt=None,
        payload=_without_library_names(finding.access) if finding.access else finding.payload,
    )


def python_callers(fault: Fault | None, timeline: Timeline | None, launches: Sequence[Launch]) -> list[Frame]:
    """Return the Python frames that made the launch, from the journal or else from the log."""
    stacks = [timeline.stack(launch.stack) for launch in launches] if timeline else []
    recorded = [Frame(frame.function, frame.file, frame.line) for stack in stacks for frame in stack.python]
    logged = fault.first.host_frames if fault else ()
    return recorded or [frame for frame in logged if (frame.file or "").endswith(".py")]


def _main_call(source: Source, line: int) -> Node | None:
    """Return the line's call with the most arguments, as opposed to a check around it or an iterator inside it."""
    calls = source.nodes(line, "call")
    most = [call for call in calls if len(call.children) == max(len(other.children) for other in calls)]
    return most[0] if len(most) == 1 else None


def _plain_headings(columns: tuple[str | Heading, ...]) -> tuple[str | Heading, ...]:
    """Replace the library's source text in the headings with "index" and, for the last, "access"."""
    indices = (Heading.INDEX if isinstance(column, str) else column for column in columns[:-1])
    return (*indices, Heading.ACCESS) if columns else ()


def _without_library_names(access: AccessFinding) -> AccessFinding:
    """Drop the library's variables and conditions, which mean nothing at the user's line. Keep its loads."""
    loads = tuple(Step(Derivation.FED, load=step.load) if step.name else step for step in access.history if step.load)
    unnamed = {Assumption.COUNTED_FROM_PARAMETER: Assumption.COUNTED_FROM_BASE}
    index = replace(access.index, assumptions=tuple(unnamed.get(each, each) for each in access.index.assumptions))
    bare = replace(access, array=replace(access.array, view=None), index=index, history=loads, conditions=Fact())
    bare = replace(bare, subscript=None, derived=None, coordinates=(), dimension=None)
    return _renamed(bare, lambda name, at: name if name and name.is_hosts else PointerName(address=at))


def with_buffers_named(finding: Finding, sources: Sources, timeline: Timeline, launches: Sequence[Launch]) -> Finding:
    """Give each pointer that the user's device code doesn't name the host variable it was allocated as."""
    if finding.access is None or len(launches) != 1:
        return finding
    callers = user_frames(timeline.stack(launches[0].stack), launches[0].kernel)
    callers = callers or device_frames.callers(finding.record, sources)
    is_foreign = finding.where.frames and not device_frames.user_depths(finding.where.frames, sources, callers)

    def named(name: PointerName | None, pointer: int) -> PointerName | None:
        is_good = name and name.text and name.byte is None and not is_foreign
        text = None if is_good else _allocated_as(pointer, sources, timeline, launches[0])
        if text:
            return PointerName(text, name.parameter if name else None, is_hosts=True)
        return PointerName(address=pointer) if is_foreign and callers else name

    return replace(finding, payload=_renamed(finding.access, named))


def _renamed(access: AccessFinding, named: Callable[[PointerName | None, int], PointerName | None]) -> AccessFinding:
    """Rename the array's pointer and each load's. `named` takes a pointer's name and value, and returns a name."""
    array, steps = access.array, []
    for step in access.history:
        if (load := step.load) and load.address is not None and load.size:
            name = named(load.array, load.address - load.offset) or load.array
            step = replace(step, load=replace(load, array=name))
        steps.append(step)
    array = array if array.base is None else replace(array, name=named(array.name, array.base))
    return replace(access, array=array, history=tuple(steps))


def _allocated_as(pointer: int, sources: Sources, timeline: Timeline, launch: Launch) -> str | None:
    allocation = timeline.allocation_of(pointer, launch)
    frame = user_frame(timeline, allocation.born_stack) if allocation and allocation.block.start == pointer else None
    source, line = (sources.get(frame.file, line=frame.line), frame.line) if frame else (None, None)
    return source.allocated(line) if isinstance(source, CppSource) and line and not source.changed else None
