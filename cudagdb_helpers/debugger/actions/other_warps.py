"""Finds which threads of the other warps fault too, and whether that is all of them."""

from __future__ import annotations

from dataclasses import replace

from ...diagnosis.explain.examine_warp import WarpAnalysis
from ...diagnosis.explain.sizes_from_log import lists_every_thread
from ...model.errors import UnavailableError, tolerated
from ...model.facts import Assumption
from ...model.findings import Finding, Threads
from ...model.kinds import Evidence, LaneState
from ...model.notices import Notice
from ...model.reports import Coords
from ...render.session import notices
from ..gdb_api import focus
from ..gdb_api.calls import is_dump
from ..gdb_api.lanes import Warp
from ..read import warp_snapshot
from ..session import session

_SURVEY_WARPS = 24


def _survey(analysis: WarpAnalysis) -> Threads:
    """Return the threads that have a bad address, in the warps that are at the same instruction."""
    snapshot, own = analysis.snapshot, analysis.access.lane.block
    is_there = snapshot.was_passed_at if snapshot.exception else lambda pc: pc == snapshot.pc
    rows = [row for row in focus.warps() if is_there(row.pc)]
    rows.sort(key=lambda row: (row.block[::-1] < own[::-1], row.block[::-1]))
    faulting: set[tuple[Coords, Coords]] = set()
    for row in rows[:_SURVEY_WARPS]:
        with tolerated(UnavailableError):
            at = focus.to_slot(row.slot, any_lane=True)
            warp = Warp(at)
            warp.architecture = snapshot.code.cubin.architecture if snapshot.code else 0
            lanes, _ = warp_snapshot.read_lanes(session.process, warp, at, LaneState.EXITED)
            faulting.update((lane.block, lane.thread) for lane in lanes if analysis.faults_in(lane))
    blocks = snapshot.grid[0] * snapshot.grid[1] * snapshot.grid[2]
    is_everyone = len(faulting) == blocks * snapshot.threads_per_block  # or else more may be on their way to it
    return Threads(frozenset(faulting), snapshot.threads_per_block, is_everyone)


def with_threads(finding: Finding, analysis: WarpAnalysis) -> Finding:
    """Add the faulting threads of the other warps, if that is more than the log lists."""
    snapshot, report, fault = analysis.snapshot, session.report, analysis.fault
    all_in_log = fault and report.errors and not report.unprinted and fault.first.allocation
    is_at_breakpoint = snapshot.evidence is Evidence.LIVE and not snapshot.exception
    if all_in_log or is_at_breakpoint or not analysis.holds_for_other_warps:
        return finding
    with tolerated(UnavailableError):
        threads = _survey(analysis)
        faulting = len(threads.members)
        if faulting > max(1, len(fault.samples) if fault else 0):
            # Blocks that had not started are in no dump, but a log's total can vouch for the count.
            is_vouched = fault is not None and 0 <= (report.errors or -1) - faulting <= 2
            threads = replace(threads, is_complete=threads.is_complete or is_vouched)
            return replace(finding, threads=threads, count=fault.count if fault else faulting)
    return finding


def doubts_about_sizes(analysis: WarpAnalysis) -> list[Notice]:
    """Return a notice if the log's sizes would make threads fault in the dump that the log doesn't list."""
    snapshot, fault = analysis.snapshot, analysis.fault
    is_flagged = snapshot.exception or snapshot.instrumented
    is_on_logs_word = Assumption.LOGS_SIZES in analysis.log_bounds.assumptions and not is_flagged
    if is_on_logs_word and is_dump() and fault and lists_every_thread(fault, session.report):
        with tolerated(UnavailableError):
            omitted = _survey(analysis).members.difference(fault.samples) if analysis.holds_for_other_warps else ()
            return [notices.doubtful_sizes(len(omitted))] if omitted else []
    return []
