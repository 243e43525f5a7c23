"""Implements `fault explain`: it gathers evidence from whatever state the debugger is in, for the pipeline."""

from __future__ import annotations

import functools
import itertools
from dataclasses import replace
from typing import Iterator

import gdb

from ...diagnosis.explain.examine_warp import WarpAnalysis
from ...diagnosis.explain.pipeline import Evidence, StoppedWarp, analyse_warp, explain
from ...diagnosis.explain.sizes_from_log import is_about
from ...diagnosis.variables.snapshot import WarpSnapshot
from ...model.errors import FaultError, UnavailableError, tolerated
from ...model.explanation import Explanation
from ...model.facts import Missing, WhyMissing
from ...model.findings import Finding
from ...model.hangs import KernelWaits
from ...model.kinds import Kind
from ...model.notices import Caveat, CaveatKind
from ...model.reports import Coords, Fault
from ...model.stops import Stop, StopEnding
from ...render.session import notices
from ..gdb_api import focus
from ..gdb_api.calls import DebuggerError, is_dump, is_live, is_running, settings
from ..read import all_warps, warp_snapshot
from ..session import session

_THREADS_TRIED = 8


def explain_stop(move_focus: bool = False) -> Explanation:
    """Explain the loaded faults and the GPU's state, or else the fault that the user has moved away from.

    With `move_focus`, leave the focus on the guilty thread.
    """
    if is_dump():
        session.forget_fault()
    explanation = _explain_here(move_focus)
    if (finding := explanation.examined) is None:
        return session.caught[0].explanation.with_notices(Caveat(CaveatKind.MOVED)) if session.caught else explanation
    if is_live() and _is_new(finding):
        session.caught = [session.catch(explanation, finding)]
    return explanation


def _is_new(finding: Finding) -> bool:
    """Return whether this is a stop on a fault of its own, and not a place that the user has moved to from one."""
    if finding.exception and session.caught:
        return finding.where.innermost != session.caught[0].finding.where.innermost
    return not session.is_on_detour() and (session.at_armed_fault() or not session.caught)


def remember_fault() -> None:
    """Explain a stop on a fault before the user moves away from it."""
    has_raised = getattr(session.last_stop, "stop_signal", "").startswith("CUDA_EXCEPTION")
    if has_raised or (session.at_armed_fault() and not session.caught):
        with tolerated(FaultError):
            explain_stop()


def _stopped_by_itself(_: object) -> None:
    """Remember a fault that cuda-gdb's own `run` has come to, since its own `next` gives no warning."""
    if not session.driving and session.at_armed_fault():
        with tolerated(Exception), settings():
            remember_fault()


gdb.events.stop.connect(_stopped_by_itself)


def _explain_here(move_focus: bool) -> Explanation:
    if not session.report.sites and not is_dump() and not is_live():
        raise FaultError(notices.NOTHING_TO_EXPLAIN)
    with focus.kept():
        evidence = _gather()
        explanation = explain(evidence)
    if move_focus and (finding := explanation.examined) and finding.record.block:
        with tolerated(UnavailableError):
            fallback = evidence.warp.snapshot.focus.thread if evidence.warp else (0, 0, 0)
            focus.to_thread(finding.record.block, finding.record.thread or fallback)
    if (decision := session.decision()) and decision.unconfirmed:
        stop = Stop(StopEnding.AT_FAULT, decision=decision, gated=session.is_gated(), replayed=bool(session.replay))
        return replace(explanation, stop=stop)
    return explanation


def _gather() -> Evidence:
    evidence = Evidence(session.sources(), session.report, replay=session.replay)
    if not (is_dump() or is_live()):
        return evidence
    if kernels := _interrupted_kernels():
        return replace(evidence, kernels=kernels, timeline=session.process.timeline())
    try:
        return replace(evidence, warp=_guilty_warp(), timeline=session.process.timeline())
    except warp_snapshot.WarpGoneError as error:
        caveats = (Caveat(CaveatKind.WARP_EXITED),)
        return replace(evidence, exception=error.raised, timeline=session.process.timeline(), caveats=caveats)
    except FaultError as error:
        is_empty = is_dump() and not is_running() and not focus.current()
        missing = Missing(WhyMissing.NO_THREAD) if is_empty else Missing.after(error)
        return replace(evidence, caveats=(Caveat(CaveatKind.NO_GPU_STATE, missing=missing),))


def _interrupted_kernels() -> tuple[KernelWaits, ...]:
    """Return the running kernels if the GPU was stopped from outside, and no fault is loaded that could be meant."""
    with tolerated(UnavailableError):
        if not session.report.sites and all_warps.was_interrupted(session.last_stop, bool(session.armed_fault)):
            return all_warps.sample(session.process, session.sources)
    return ()


def _fault_at(snapshot: WarpSnapshot) -> Fault | None:
    """Return the loaded fault that this warp is at: the selected one if it fits, or else the first that does."""
    fitting = [fault for fault in (session.fault, *session.report.faults) if fault and is_about(fault, snapshot)]
    access = snapshot.access()
    return next((fault for fault in fitting if not access or fault.first.access in (None, access.direction)), None)


def _named_threads(fault: Fault) -> Iterator[tuple[Coords, Coords]]:
    """Yield the log's first thread, and then, since listing the warps is slow, its others that are on the GPU."""
    named = iter(fault.samples)
    yield from itertools.islice(named, 1)
    with tolerated(DebuggerError):
        resident = {row.block for row in focus.warps()}
        yield from ((block, thread) for block, thread in named if block in resident)


def _guilty_warp() -> StoppedWarp:
    """Move to a thread that the log names, if one is at its instruction, and read that warp or else this one."""
    start, reasons = focus.require(), []
    fault, raised = session.fault, None
    with tolerated(UnavailableError):
        first = warp_snapshot.take(session.process)
        fault, raised = (_fault_at(first), first) if first.exception else (fault, None)
    if fault and fault.first.kind != Kind.EXCEPTION and not (is_live() and session.at_armed_fault()):
        for block, thread in itertools.islice(_named_threads(fault), _THREADS_TRIED):
            try:
                focus.to_thread(block, thread)
                snapshot = warp_snapshot.take(session.process, raised=raised)
                may_fault = snapshot.exception or fault.first.kind == Kind.SYNCCHECK
                if is_about(fault, snapshot) and (snapshot.access() or may_fault):
                    return _stopped(snapshot, fault)
                reasons.append(Missing(WhyMissing.THREAD_ELSEWHERE))
            except UnavailableError as error:
                reasons.append(Missing.after(error))
        focus.to_slot(start.slot)
    snapshot = warp_snapshot.take(session.process)
    return replace(_stopped(snapshot, _fault_at(snapshot)), why_elsewhere=next(iter(reasons), None))


def _stopped(snapshot: WarpSnapshot, fault: Fault | None) -> StoppedWarp:
    survey = functools.partial(warp_snapshot.threads_where, session.process, snapshot)
    return StoppedWarp(snapshot, fault, session.process.launches(), session.fault, survey=survey)


def analyse(snapshot: WarpSnapshot) -> WarpAnalysis:
    evidence = Evidence(session.sources(), session.report, session.process.timeline())
    return analyse_warp(evidence, _stopped(snapshot, _fault_at(snapshot)))
