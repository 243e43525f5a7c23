"""Builds the finding for a NaN or for unwritten memory from a scan's sighting alone."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from ...model.context import Infinity, Unwritten
from ...model.events import Launch
from ...model.facts import Fact
from ...model.findings import Finding
from ...model.kinds import Cause, EvidenceKind, Kind
from ...model.location import FaultLocation
from ...model.nans import Arrival, Nan
from ...model.reports import Frame, Record
from ...model.sightings import Format, Oddity, Reason, Role, Sighting
from ...recorder.timeline import Timeline
from ...source.locate import Sources
from ..location import device_frames, library_call
from ..location.host_frames import user_frame
from ..nan import elements
from ..nan.which_sighting import launch_that_ran
from ..variables.snapshot import WarpSnapshot
from . import from_journal


def arrival_of(timeline: Timeline, sighting: Sighting) -> Arrival:
    return Arrival(sighting.reason, user_frame(timeline, sighting.seen.stack))


def of_sighting(timeline: Timeline, sighting: Sighting, sources: Sources) -> Finding:
    """Return what the scans show by themselves: the launch, the tensor and the element."""
    source, arrival = sighting.roles[0].source, arrival_of(timeline, sighting)
    launch = launch_that_ran(timeline, source)
    if sighting.reason is Reason.COPIED_UNWRITTEN or launch is None:
        return _of_copy(timeline, sighting, sources)
    odd = [role for role in sighting.inputs if role.source.allocation.born != source.allocation.born]
    unwritten = (as_scanned(timeline, role, sources) for role in odd if role.oddity is Oddity.UNWRITTEN)
    infinite = [role for role in sighting.inputs if role.oddity is Oddity.INFINITY]
    output, producer = elements.first_of(timeline, source, sources), elements.producer_of(timeline, launch, sources)
    nan = Nan(output, producer, unwritten=tuple(filter(None, unwritten)), arrival=arrival)
    finding = located(Record(Kind.NAN.value), [Frame(launch.kernel)], sources)
    if source.format in (Format.INT32, Format.INT64):
        finding = replace(finding, cause=Fact(Cause.UNINITIALIZED))
    origins = [replace(infinity_in(timeline, role, sources), is_proven=False) for role in infinite[:1]]
    return in_context(replace(finding, payload=nan), timeline, launch, sources, origins)


def as_scanned(timeline: Timeline, role: Role, sources: Sources) -> Unwritten | None:
    element, launch = elements.first_of(timeline, role.source, sources), role.source.launch
    return (
        Unwritten(element, None, elements.producer_of(timeline, launch, sources) if launch else None)
        if element
        else None
    )


def infinity_in(timeline: Timeline, role: Role, sources: Sources) -> Infinity:
    launch = launch_that_ran(timeline, role.source)
    producer = elements.producer_of(timeline, launch, sources) if launch else None
    return Infinity(elements.first_of(timeline, role.source, sources), producer)


def _of_copy(timeline: Timeline, sighting: Sighting, sources: Sources) -> Finding:
    arrival, unwritten = arrival_of(timeline, sighting), as_scanned(timeline, sighting.roles[0], sources)
    frame, origins = arrival.frame or Frame(), (unwritten,) if unwritten else ()
    finding = Finding(
        Record(Kind.NAN.value), EvidenceKind.REPORT, Fact(Cause.UNINITIALIZED),
        FaultLocation(frame, arrival.frame, (), None), Fact(), Fact(device_frames.excerpt_at(arrival.frame, sources)),
        payload=Nan(None, None, unwritten=origins, arrival=arrival),
    )  # fmt: skip
    context = replace(
        finding.context, process=timeline.process, test=timeline.text(sighting.seen.test), origins=origins
    )
    return replace(finding, context=context)


def located(record: Record, frames: device_frames.Frames, sources: Sources) -> Finding:
    where = device_frames.locate(record, frames, sources)
    excerpt = device_frames.excerpt_at(where.own or where.innermost, sources)
    return Finding(record, EvidenceKind.REPORT, Fact(Cause.NAN), where, Fact(record.thread), Fact(excerpt))


def in_context(
    finding: Finding,
    timeline: Timeline,
    launch: Launch,
    sources: Sources,
    origins: Sequence[Infinity | Unwritten],
    snapshot: WarpSnapshot | None = None,
) -> Finding:
    finding = from_journal.with_launch(finding, timeline, [launch])
    finding = replace(finding, context=replace(finding.context, origins=tuple(origins)))
    placed = library_call.at_users_call(finding, sources, timeline, [launch], snapshot)
    return placed if library_call.has_readable_names(finding) else replace(placed, lanes=None)


def with_sighting(finding: Finding, timeline: Timeline, sighting: Sighting, sources: Sources) -> Finding:
    """Add to a replay's finding what only the first run saw: why the NaN matters, and a graph's earlier kernels."""
    if not isinstance(nan := finding.payload, Nan):
        return finding
    origin, infinite = finding.context.origin, [role for role in sighting.inputs if role.oddity is Oddity.INFINITY]
    if isinstance(origin, Infinity) and origin.element and len(infinite) == 1 and infinite[0].source.replay:
        finding = replace(
            finding, context=replace(finding.context, origins=(infinity_in(timeline, infinite[0], sources),))
        )
    return replace(finding, payload=replace(nan, arrival=arrival_of(timeline, sighting)))
