"""Decides where a fault's bad value came from: a free, an earlier write, or an argument of the launch."""

from __future__ import annotations

from ...model.access import AccessFinding, Load, PointerName
from ...model.context import BadArgument, Freed, LaunchFacts, Lifetime, Meaning, ValueOrigin
from ...model.events import EventKind, Launch
from ...model.findings import ClueKind, Finding
from ...model.kinds import BAD_POINTERS, Cause
from ...recorder.timeline import Timeline
from .. import advice
from ..launch.arguments import names_behind
from ..location.host_frames import user_frame
from .last_writer import trace


def load_to_trace(finding: Finding) -> Load | None:
    """Return the load whose value made the index bad or the assert fail."""
    clue = advice.find(finding)
    if clue and clue.comparison:  # the condition is what is wrong
        return None
    loads = finding.global_loads
    best = clue.load if clue and clue.load else finding.access and advice.guilty_load(finding.access)
    if best:
        return best if best in loads else None
    access = finding.access
    if access and access.wrap:
        return None
    if access and len(loads) == 1 and (access.index.value or 0) < 0:  # such as a one-based number that is 0
        return loads[0] if loads[0].step is None or loads[0].step > 0 or loads[0].value else None
    return next((load for load in loads if access and _is_a_row_too_far(load, access)), None)


def _is_a_row_too_far(load: Load, access: AccessFinding) -> bool:
    """Return whether a loaded value is negative, or is one past the last row of an array of unknown row width."""
    value, index, length = load.value or 0, access.index.value, access.length.value
    if load.step is not None or not (value > 1 and index and length):
        return value < 0
    return not length % value and index * value // length == value


def find(timeline: Timeline, launch: Launch, finding: Finding, facts: LaunchFacts) -> ValueOrigin | None:
    access, cause = finding.access, finding.cause.value
    if access and cause is Cause.STALE_POINTER and (pointer := access.base_pointer or access.address.value):
        return _freed(timeline, launch, pointer, access.array.name)
    if load := load_to_trace(finding):
        return trace(timeline, launch, load)
    return _passed(finding, access, facts) if access and access.is_bad and cause not in BAD_POINTERS else None


def _freed(timeline: Timeline, launch: Launch, pointer: int, name: PointerName | None) -> Freed | None:
    free = timeline.allocation_of(pointer, launch, pooled=False)
    if free is None or free.kind != EventKind.FREE:
        return None
    how = Lifetime.FREED_IN_OTHER_STREAM if free.sequence > launch.sequence else Lifetime.FREED_BEFORE
    if launch.replay and launch.replay.made <= free.sequence < launch.sequence:
        how = Lifetime.HELD_BY_GRAPH
    return Freed(how, name, user_frame(timeline, free.born_stack), user_frame(timeline, free.stack))


def _passed(finding: Finding, access: AccessFinding, facts: LaunchFacts) -> BadArgument | None:
    """Return an argument used by the index or its condition that is new in this launch, or is too large a bound."""
    used, clue = names_behind(finding), advice.find(finding)
    bound = clue.comparison.high if clue and clue.comparison and clue.kind is ClueKind.BOUND_TOO_LARGE else None
    if clue and clue.comparison and not bound:  # the condition itself is wrong
        return None
    numbers = [arg for arg in facts.arguments or () if arg.meaning is Meaning.INTEGER and arg.name in used]
    unusual = [arg for arg in numbers if arg.name == bound] or [arg for arg in numbers if arg.earlier]
    return BadArgument(unusual[0], next(iter(facts.stack or ()), None)) if unusual else None
