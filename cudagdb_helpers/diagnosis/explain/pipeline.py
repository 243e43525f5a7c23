"""Turns evidence into a typed result. Every command comes through `explain`, which needs no debugger.

A debugger's part is to fill in `Evidence` with snapshots, whose lanes are read on demand. The best evidence decides how
a fault is explained: a stopped warp, or else the logs, or else a dump's tables and the journal. Each finding then gains
what the journal knows about it, and last of all its advice.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Sequence

from ...capture.replay import Replay
from ...model.context import BadIndex, CheckedIndex
from ...model.errors import FaultError
from ...model.events import Launch
from ...model.explanation import Explanation
from ...model.facts import Missing
from ...model.findings import Finding, HostCrash
from ...model.hangs import JobFinding, KernelWaits
from ...model.kinds import Cause, Kind
from ...model.notices import Caveat, CaveatKind
from ...model.remarks import RemarkKind
from ...model.reports import Fault, Record, Report
from ...model.sightings import Sighting
from ...recorder.timeline import Timeline
from ...source.locate import Sources
from .. import advice
from ..launch import python_notes, tma, which_launch
from ..launch.tensors import Tensors
from ..location import cupy_script, library_call
from ..nan import which_sighting
from ..races import stream_order
from ..variables.snapshot import WarpSnapshot
from . import (
    from_host,
    from_journal,
    from_log,
    from_nan,
    from_replay,
    from_reuse,
    from_sighting,
    from_waits,
    from_warp,
    host_names,
    other_warps,
)
from .examine_warp import WarpAnalysis, examine


@dataclass(frozen=True)
class StoppedWarp:
    """Holds a warp that a debugger has stopped, live or in a dump."""

    snapshot: WarpSnapshot
    fault: Fault | None = None  #: the logs' fault at the same instruction
    launches: Sequence[Launch] = ()  #: the journal's launches that it may belong to
    wanted: Fault | None = None  #: the logs' fault that the user selected
    why_elsewhere: Missing | None = None  #: why this is not a warp that the log names
    survey: other_warps.Survey = lambda _: frozenset()


@dataclass(frozen=True)
class Evidence:
    sources: Sources
    report: Report = field(default_factory=Report)
    timeline: Timeline | None = None
    warp: StoppedWarp | None = None
    exception: Record | None = None  #: by a dump's tables, for when its warp can't be read
    kernels: Sequence[KernelWaits] = ()  #: one sample of kernels that were interrupted as they ran
    job: JobFinding | None = None  #: several samples of a job that stands still
    crash: HostCrash | None = None
    replay: Replay | None = None  #: the warp or the logs are of this, and the timeline is its job's
    sighting: Sighting | None = None  #: of the timeline's, the one that the way that its run ended makes a fault
    caveats: tuple[Caveat, ...] = ()  #: what could not be gathered


def explain(evidence: Evidence) -> Explanation:
    """Return everything that the evidence shows."""
    try:
        explanation = _diagnose(evidence)
    except FaultError as error:
        if evidence.warp is None:
            raise
        unread = Caveat(CaveatKind.NO_GPU_STATE, missing=Missing.after(error))
        explanation = _of_logs(evidence).with_notices(unread)
    findings = tuple(replace(finding, clue=advice.find(finding)) for finding in explanation.findings)
    return _without_outdated_advice(replace(explanation, findings=findings)).with_notices(*evidence.caveats)


def _diagnose(evidence: Evidence) -> Explanation:
    timeline, sources = evidence.timeline, evidence.sources
    if evidence.crash:
        return Explanation((from_host.diagnose_crash(evidence.crash, sources),))
    if evidence.job or evidence.kernels:
        return Explanation((from_waits.diagnose(evidence.kernels, evidence.job, timeline, sources),))
    if timeline and evidence.replay and evidence.replay.capture.nan and _is_about_nan(evidence):
        analysis = analyse_warp(evidence, evidence.warp) if evidence.warp else None
        return Explanation((from_nan.Replayed(evidence.replay, timeline, sources).diagnose(analysis, evidence.report),))
    if timeline and evidence.sighting:
        return Explanation((from_sighting.of_sighting(timeline, evidence.sighting, sources),))
    if evidence.warp:
        return _of_warp(evidence, evidence.warp)
    is_only_trapped = all(fault.first.trapped for fault in evidence.report.faults)
    if is_only_trapped and not evidence.replay and (exception := _exception(evidence)):
        return _of_exception(evidence, exception)
    return _of_logs_and_journal(evidence, timeline) if timeline else _of_logs(evidence)


def _is_about_nan(evidence: Evidence) -> bool:
    has_raised = evidence.warp and evidence.warp.snapshot.exception
    return not has_raised and all(fault.first.kind == Kind.NAN for fault in evidence.report.faults)


def _silent_fault(timeline: Timeline, sources: Sources) -> Finding | None:
    """Return a fault that a journal shows by itself, though no kernel has faulted."""
    if sighting := which_sighting.guilty(timeline):
        return from_sighting.of_sighting(timeline, sighting, sources)
    reuse = stream_order.first_in(timeline)
    return reuse and from_reuse.diagnose(timeline, reuse, sources)


def _of_logs(evidence: Evidence) -> Explanation:
    report = evidence.report
    findings = tuple(from_log.diagnose(fault, report, evidence.sources) for fault in report.faults)
    return Explanation(findings, verdict_if_no_fault=report.verdict, report=report)


def _of_logs_and_journal(evidence: Evidence, timeline: Timeline) -> Explanation:
    """Explain a run's logs. An assert ends its launch at once, so only then does the journal name the launch."""
    explanation = _of_logs(evidence)
    if not explanation.findings:
        silent = None if evidence.replay else _silent_fault(timeline, evidence.sources)
        return replace(explanation, findings=(silent,)) if silent else explanation
    first, suspects = explanation.findings[0], which_launch.suspects(timeline)
    is_named = first.record.kind == Kind.ASSERT and len({launch.kernel for launch in suspects if launch.kernel}) == 1
    launches = [evidence.replay.recorded(timeline)] if evidence.replay else suspects if is_named else []
    if evidence.replay and evidence.replay.capture.contested:
        explanation = explanation.with_notices(Caveat(CaveatKind.PERHAPS_LATER_LAUNCH))
    placed = from_journal.with_context(first, timeline, launches)
    placed = (
        placed if placed.where.library else library_call.at_users_call(placed, evidence.sources, timeline, launches)
    )
    return explanation.replacing(first, placed)


def with_bad_index(explanation: Explanation, finding: Finding, bad_index: CheckedIndex) -> Explanation:
    """Add to an assert the index that another run, which tested PyTorch's indices, found to be out of range."""
    moved = from_journal.with_bad_index(finding, bad_index)
    return _without_outdated_advice(explanation.replacing(finding, replace(moved, clue=advice.find(moved))))


def _without_outdated_advice(explanation: Explanation) -> Explanation:
    """Drop the advice on how to find the index behind a compiled model's assert, once that has been found."""
    report = explanation.report
    is_found = any(isinstance(finding.payload, BadIndex) for finding in explanation.findings)
    outdated = report.remarks(RemarkKind.COMPILED_BOUNDS_CHECK) if is_found else []
    kept = [message for message in report.messages if message not in outdated]
    return replace(explanation, report=replace(report, messages=kept)) if outdated else explanation


def _exception(evidence: Evidence) -> Record | None:
    """Return the exception as a dump's tables give it, or as the journal does if they name no kernel."""
    if evidence.exception and evidence.exception.frames:
        return evidence.exception
    return (evidence.timeline and which_launch.trapped_record(evidence.timeline)) or evidence.exception


def _of_exception(evidence: Evidence, exception: Record) -> Explanation:
    report = Report()
    finding = from_log.diagnose(report.add(exception), report, evidence.sources)
    caveats: list[Caveat] = []
    if evidence.timeline:
        finding, caveats = from_journal.with_suspect_launch(finding, evidence.timeline, exception is evidence.exception)
    return Explanation((finding,), tuple(caveats), report=evidence.report)


def analyse_warp(evidence: Evidence, warp: StoppedWarp) -> WarpAnalysis:
    """Tie a warp's instruction to the source and pick the guilty lane, with the journal's tensors to help."""
    if evidence.timeline and len(warp.launches) == 1:
        warp.snapshot.inspection = python_notes.inspection_of(evidence.timeline, warp.launches[0])
        warp.snapshot.tensor_at = Tensors(
            evidence.timeline, warp.launches[0], warp.snapshot.inspection, evidence.sources
        ).at
        warp.snapshot.descriptor_address = tma.address_of(evidence.timeline, warp.launches[0], warp.snapshot)
    return examine(warp.snapshot, evidence.sources, warp.fault, evidence.report)


def _of_warp(evidence: Evidence, warp: StoppedWarp) -> Explanation:
    """Explain the warp, and the logs' other faults beside it."""
    callers = library_call.python_callers(warp.fault, evidence.timeline, warp.launches)
    script = cupy_script.supply(evidence.sources, warp.snapshot.frames, callers)
    analysis = analyse_warp(evidence, warp)
    explanation = _of_logs(evidence).with_notices(*_warp_caveats(warp, analysis))
    if analysis.log_bounds.is_misfit:
        explanation = replace(explanation, findings=tuple(map(from_log.without_length, explanation.findings)))
    if not analysis.shows_fault:
        return explanation
    finding = _warp_finding(evidence, warp, analysis)
    finding = cupy_script.in_script(finding, script) if script else finding
    wants_index = finding.cause.value is Cause.ASSERT and from_journal.wants_checked_index(
        finding, bool(evidence.replay)
    )
    if wants_index and evidence.timeline and (bad_index := python_notes.bad_index_in(evidence.timeline)):
        finding = from_journal.with_bad_index(finding, bad_index)
    doubts = other_warps.doubts_about_sizes(analysis, evidence.report, warp.survey)
    if evidence.replay:
        finding = from_replay.judged(finding, analysis, evidence.replay)
        doubts = [*doubts, *from_replay.caveats(finding, evidence.replay)]
    explanation = _with_finding(explanation.with_notices(*doubts), finding, warp.fault)
    return explanation.with_notices(*from_journal.caveats(evidence.timeline))


def _warp_finding(evidence: Evidence, warp: StoppedWarp, analysis: WarpAnalysis) -> Finding:
    timeline, sources = evidence.timeline, evidence.sources
    finding = from_warp.diagnose(analysis, evidence.report)
    finding = other_warps.with_threads(finding, analysis, evidence.report, warp.survey)
    if timeline and len(warp.launches) == 1:
        tensors = Tensors(timeline, warp.launches[0], warp.snapshot.inspection, sources)
        is_foreign = library_call.is_foreign(finding, sources, timeline, warp.launches)
        finding = host_names.with_names(finding, tensors, is_foreign and not library_call.has_readable_names(finding))
        finding = host_names.as_bad_index(finding, tensors) if is_foreign else finding
    if timeline:
        finding = from_journal.with_context(finding, timeline, warp.launches, analysis)
    if timeline and len(warp.launches) == 1 and warp.snapshot.has_run_on and not evidence.replay:
        finding = from_journal.with_early_start(finding, timeline, warp.launches[0], analysis)
    return library_call.at_users_call(finding, sources, timeline, warp.launches, warp.snapshot)


def _with_finding(explanation: Explanation, finding: Finding, logged: Fault | None) -> Explanation:
    """Put the warp's finding in the place of its log's, or else ahead of the logs' findings."""
    if logged:
        return explanation.replacing(explanation.findings[explanation.report.faults.index(logged)], finding)
    others = [other for other in explanation.findings if other.record.frames or not other.record.trapped]
    if others:  # an exception with no place is this one
        explanation = explanation.with_notices(Caveat(CaveatKind.LOG_OF_OTHER_FAULT))
    return replace(explanation, findings=(finding, *others))


def _warp_caveats(warp: StoppedWarp, analysis: WarpAnalysis) -> list[Caveat]:
    caveats, source = [], analysis.access.scope.source
    if warp.snapshot.no_code:
        caveats.append(Caveat(CaveatKind.NO_MACHINE_CODE, warp.snapshot.no_code))
    if source and source.changed:
        caveats.append(Caveat(CaveatKind.SOURCE_CHANGED))
    if analysis.log_bounds.is_misfit:
        caveats.append(Caveat(CaveatKind.LOG_OF_OTHER_SIZES))
    elif not analysis.shows_fault:
        caveats.append(_why_no_fault(warp, analysis))
    return caveats


def _why_no_fault(warp: StoppedWarp, analysis: WarpAnalysis) -> Caveat:
    thread = warp.snapshot.focus.block, warp.snapshot.focus.thread
    if warp.wanted and not warp.fault:
        frames = warp.wanted.first.frame, analysis.snapshot.frames[0].plain
        return Caveat(CaveatKind.LOG_OF_OTHER_PLACE, thread=thread, frames=frames)
    if warp.why_elsewhere:
        return Caveat(CaveatKind.NO_REPORTED_THREAD, missing=warp.why_elsewhere)
    return Caveat(CaveatKind.NOT_AT_FAULT if warp.fault else CaveatKind.NOT_AT_FAULT_AND_NO_LOG, thread=thread)
