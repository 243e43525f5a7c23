"""Finds an index that was read too early, by a launch that may overlap the one before it."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator

from ...model.access import Load
from ...model.context import Copied, NotAwaited
from ...model.errors import UnavailableError, tolerated
from ...model.events import EventKind, Flag, Launch
from ...recorder.timeline import Timeline
from ..access.executed import Executed
from ..access.site import AccessSite, LaneAccess
from ..launch.arguments import facts_of
from .last_writer import BufferReach, trace
from .loads_in_code import element_read_by, frame_of

_MAY_START_EARLY = 6  # CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
_WAITS_FOR_EARLIER_GRID = "ACQBULK"


def find(timeline: Timeline, launch: Launch, site: AccessSite, access: LaneAccess) -> NotAwaited | None:
    """Return a load behind the address that no wait precedes, from a buffer that the launch before can write."""
    if launch.replay or not any(attribute[0] == _MAY_START_EARLY for attribute in launch.attributes):
        return None
    earlier = _launch_before(timeline, launch)
    for load in _unawaited_loads(site, access) if earlier else ():
        allocation = timeline.allocation_of(load.address or 0, launch)
        if earlier and allocation and BufferReach(timeline, allocation).is_given(earlier):
            before = trace(timeline, earlier, load)
            return NotAwaited(load, facts_of(timeline, earlier), before if isinstance(before, Copied) else None)
    return None


def _launch_before(timeline: Timeline, launch: Launch) -> Launch | None:
    """Return the stream's previous work, if that is a launch and the host has not waited for it."""
    work = timeline.newest_first(
        [EventKind.LAUNCH, EventKind.REPLAY, EventKind.COPY, EventKind.MEMSET], launch.sequence
    )
    last = next((event for event in work if event.queue == launch.queue and not event.flags & Flag.CAPTURED), None)
    if not isinstance(last, Launch) or last.replay:
        return None
    return None if timeline.has_finished(last, launch.sequence) else last


def _unawaited_loads(site: AccessSite, access: LaneAccess) -> Iterator[Load]:
    if (executed := site.executed_by(access.lane)) is None:
        return
    registers = executed.registers
    for op in registers.index_loads(executed.instruction, executed.access):
        before = map(registers.flow.at, registers.flow.leading_to(op.offset))
        if not any(earlier.opcode in (_WAITS_FOR_EARLIER_GRID, "CALL") for earlier in before):
            with tolerated(UnavailableError):
                if read := element_read_by(Executed(registers, op, op.accesses[0]), access.scope, site.owners):
                    yield replace(read[0], frame=frame_of(site, op))
