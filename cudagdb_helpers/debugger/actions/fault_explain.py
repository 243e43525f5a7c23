"""Explain the fault from whatever state the debugger is in, and say what is missing from it."""

from __future__ import annotations

import itertools
from typing import Iterator, NamedTuple, Sequence

from ...diagnosis.explain import from_journal, from_log, from_warp, tensor_coordinates
from ...diagnosis.explain.examine_warp import WarpAnalysis, examine
from ...diagnosis.explain.sizes_from_log import is_about
from ...diagnosis.launch import tma
from ...diagnosis.location import cupy_script, library_call
from ...diagnosis.variables.snapshot import WarpSnapshot
from ...model import results
from ...model.context import JournalContext
from ...model.errors import FaultError, UnavailableError, tolerated
from ...model.events import Launch
from ...model.facts import Missing, WhyMissing
from ...model.findings import Finding
from ...model.kinds import Kind
from ...model.reports import Coords, Fault, Notice, Record
from ...model.results import FaultResult, Result
from ...model.stops import Stop, StopEnding
from ...render.fault.context import add_context
from ...render.fault.fault_json import fault_result, report_result
from ...render.session import notices
from ...render.session.runs import WARP_GONE
from ...render.session.stops import journal_notices, stop_result
from ...render.session.warpless import explain_without_warp
from ..gdb_api import focus
from ..gdb_api.calls import DebuggerError, is_dump, is_live, is_running
from ..read import all_warps, other_warps, warp_snapshot
from ..session import session

_THREADS_TRIED = 8


class Seen(NamedTuple):
    """What the debugger's state adds to the log."""

    notices: list[Notice]
    finding: Finding | None = None
    fault: Fault | None = None  #: the log's fault at the same instruction
    is_misfit: bool = False
    slot: focus.HardwareSlot | None = None  #: the guilty thread's
    launches: Sequence[Launch] = ()  #: those that it may be in
    context: JournalContext | None = None
    gone: Record | None = None  #: the exception of a warp that is no longer there


def fault_at(taken: WarpSnapshot) -> Fault | None:
    """The loaded fault that this warp is at: the selected one if it fits, else the best fit."""
    fitting = [fault for fault in (session.fault, *session.report.faults) if fault and is_about(fault, taken)]
    access = taken.access()
    return next((f for f in fitting if not access or f.first.access in (None, access.direction)), None)


def _named_threads(fault: Fault) -> Iterator[tuple[Coords, Coords]]:
    """The report's first thread; then, since listing the warps is slow, those in blocks that are on the GPU."""
    named = iter(fault.samples)
    yield from itertools.islice(named, 1)
    with tolerated(DebuggerError):
        resident = {row.block for row in focus.warps()}
        yield from (who for who in named if who[0] in resident)


def _find_guilty_warp(gaps: list[Missing]) -> tuple[WarpSnapshot, Fault | None]:
    """Move to a thread that the report names, if one is at its instruction; otherwise stay, and add why to `gaps`."""
    start = focus.require()
    fault, raised = session.fault, None
    with tolerated(UnavailableError):
        first = warp_snapshot.take(session.process)
        fault, raised = (fault_at(first), first) if first.exception else (fault, None)
    if fault and fault.first.kind != Kind.EXCEPTION and not (is_live() and session.at_armed_fault()):
        for block, thread in itertools.islice(_named_threads(fault), _THREADS_TRIED):
            try:
                focus.to_thread(block, thread)
                taken = warp_snapshot.take(session.process, raised=raised)
                if is_about(fault, taken) and (taken.access() or taken.exception or fault.first.kind == Kind.SYNCCHECK):
                    return taken, fault
                gaps.append(Missing(WhyMissing.THREAD_ELSEWHERE))
            except UnavailableError as error:
                gaps.append(Missing.after(error))
        focus.to_slot(start.slot)
    taken = warp_snapshot.take(session.process)
    return taken, fault_at(taken)


def _why_no_fault(found: WarpAnalysis, gaps: list[Missing]) -> Notice:
    taken = found.snapshot
    block, thread = taken.focus.block, taken.focus.thread
    if session.fault and not found.fault:
        return notices.other_place(session.fault.first.frame, taken.frames[0].plain, block, thread)
    return notices.no_thread(gaps[0]) if gaps else notices.no_fault(block, thread, has_log=found.fault is not None)


def examine_warp(taken: WarpSnapshot, fault: Fault | None, launches: Sequence[Launch]) -> WarpAnalysis:
    """`launches` are those that it may be in."""
    timeline = session.process.timeline()
    taken.inspection = from_journal.inspection(timeline, launches)
    taken.descriptor_address = tma.address_of(timeline, launches, taken)
    return examine(taken, session.sources(), fault, session.report)


def _look() -> Seen:
    gaps: list[Missing] = []
    taken, fault = _find_guilty_warp(gaps)
    timeline, launches = session.process.timeline(), session.process.launches()
    string = cupy_script.supply(session.sources(), taken.frames, library_call.python_callers(fault, timeline, launches))
    found = examine_warp(taken, fault, launches)
    source, is_misfit = found.reading.scope.source, found.borrowed.is_misfit
    told = [notices.no_code(taken.no_code)] if taken.no_code else []
    told += [notices.source_changed()] if source and source.changed else []
    told += [notices.other_sizes()] if is_misfit else []
    if not found.shows_fault:
        return Seen(told if is_misfit else [*told, _why_no_fault(found, gaps)], None, fault, is_misfit)
    told += other_warps.doubts_about_sizes(found)
    finding = other_warps.with_threads(from_warp.diagnose(found, session.report), found)
    slot = None
    with tolerated(UnavailableError):
        slot = focus.to_thread(found.reading.lane.block, found.reading.lane.thread).slot
    finding = tensor_coordinates.with_overrun(finding, taken.inspection)
    finding = library_call.with_buffers_named(finding, session.sources(), timeline, launches) if timeline else finding
    around = from_journal.of_fault(timeline, launches, finding, found) if timeline else None
    finding = library_call.lead(finding, session.sources(), timeline, launches)
    finding = cupy_script.in_script(finding, string) if string else finding
    return Seen(told, finding, fault, is_misfit, slot, launches, around)


def _look_if_stopped() -> Seen:
    with focus.kept():
        try:
            return _look() if is_dump() or is_live() else Seen([])
        except warp_snapshot.WarpGoneError as error:
            return Seen([WARP_GONE], gone=error.raised)
        except FaultError as error:
            is_empty = is_dump() and not is_running() and not focus.current()
            return Seen([notices.no_state(Missing(WhyMissing.NO_THREAD) if is_empty else Missing.after(error))])


def _finding_for(fault: Fault, seen: Seen) -> Finding:
    if fault is seen.fault and seen.finding:
        return seen.finding
    finding = from_log.diagnose(fault, session.report, session.sources())
    return from_log.without_length(finding) if seen.is_misfit else finding


def explain_stop(move_focus: bool = False) -> Result:
    return all_warps.explain_if_interrupted(move_focus) or look_and_explain(move_focus)[0]


def examined(result: Result, seen: Seen) -> FaultResult:
    return result["faults"][session.report.faults.index(seen.fault) if seen.fault else 0]


def look_and_explain(move_focus: bool = False) -> tuple[Result, Seen]:
    report = session.report
    if not report.sites and not is_dump() and not is_live():
        raise FaultError(notices.NOTHING_TO_EXPLAIN)
    seen = _look_if_stopped()
    if move_focus and seen.slot:
        focus.to_slot(seen.slot)
    findings = [_finding_for(fault, seen) for fault in report.faults]
    result = report_result(report, findings) if findings else results.result("inconclusive")
    if seen.gone and all(fault.first.trapped for fault in report.faults):
        result = explain_without_warp(seen.gone, session.process.timeline(), session.sources())
    result["notices"] += seen.notices
    if seen.finding and not seen.fault:
        result["notices"] += [notices.other_fault()] if findings else []
        result["faults"].insert(0, fault_result(seen.finding))
        result["verdict"] = "fault"
    if seen.context:
        add_context(examined(result, seen), seen.context)
        result["notices"] += journal_notices(seen.context.gaps)
    if (decision := session.decision()) and decision.doubt:
        result["stop"] = stop_result(Stop(StopEnding.AT_FAULT, decision=decision, gated=session.is_gated()))
    return result, seen
