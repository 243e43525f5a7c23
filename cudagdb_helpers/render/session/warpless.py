"""Explain a fault that no warp can be examined for, from a dump's tables and a journal."""

from __future__ import annotations

from ...binary.names import identifier, short_name
from ...diagnosis.explain import from_journal
from ...diagnosis.launch.which_launch import suspects, trapped_record
from ...model.events import Launch
from ...model.reports import Record, Report
from ...model.results import Result
from ...recorder.timeline import Timeline
from ...source.locate import Sources
from ..fault.context import add_context
from ..fault.fault_json import explain_report
from . import runs as wording
from .stops import journal_notices


def explain_without_warp(raised: Record | None, timeline: Timeline | None, sources: Sources) -> Result:
    """`raised` has the kernel and the line, if a dump's tables give them. The journal has the launch."""
    report = Report()
    record = raised if raised and raised.frames else (timeline and trapped_record(timeline)) or raised
    if record:
        report.add(record)
    result = explain_report(report, sources)
    if record and timeline:
        names = {identifier(frame.function) for frame in record.frames}
        marked = suspects(timeline)
        own, may_be_earlier = _launches_of(names, timeline, marked)
        add_context(result["faults"][0], from_journal.of_fault(timeline, own))
        kernels = sorted({short_name(launch.kernel) for launch in marked})
        result["notices"] += journal_notices(timeline.gaps) + [wording.one_of(kernels)] * bool(kernels and not names)
        result["notices"] += [wording.PERHAPS_EARLIER_LAUNCH] * (may_be_earlier and record is raised)
    return result


def _launches_of(names: set[str], timeline: Timeline, marked: list[Launch]) -> tuple[list[Launch], bool]:
    """The streams may have gone on after the warp's exit. Also gives whether launches before these are unfinished."""
    reached = max((launch.sequence for launch in marked), default=timeline.end)
    begun = timeline.unfinished_launches(lambda one: identifier(one.kernel) in names and one.sequence <= reached)
    own = [launch for launch in marked if identifier(launch.kernel) in names] or begun
    return sorted(own, key=lambda one: one.sequence), len(begun) > len(own)
