"""Examines a stopped warp: ties the instruction to the source and the log to this run, and picks the faulting lane."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Collection

from ...model.access import CauseEvidence
from ...model.facts import Assumption, Fact, Missing, WhyMissing
from ...model.kinds import BAD_POINTERS, CAUSE_OF_KIND, Cause, EvidenceKind, Kind, Space, Violation
from ...model.reports import Coords, Fault, Record, Report
from ...source.locate import Sources
from ..access import fix_inlined_line, guess_base
from ..access.site import AccessSite, LaneAccess
from ..access.which_expression import matched, where_formed
from ..bounds.classify import Classification, classify
from ..bounds.faulting_lane import single_out
from ..launch import tma
from ..variables.snapshot import Lane, WarpSnapshot
from .sizes_from_log import LogBounds, with_log_bounds


@dataclass(frozen=True)
class WarpAnalysis:
    site: AccessSite
    fault: Fault | None
    access: LaneAccess  #: the faulting lane's, or that of the lane in focus if the faulting one is unknown
    classification: Classification
    thread: Fact[Coords]
    log_bounds: LogBounds = LogBounds()
    invalid: frozenset[Coords] = frozenset()  #: the threads of this warp that are taken to have raised the exception

    @property
    def snapshot(self) -> WarpSnapshot:
        return self.site.snapshot

    @property
    def reported_cause(self) -> Cause | None:
        """Return the cause, if the tool that reported the fault names it."""
        return CAUSE_OF_KIND.get(self.fault.first.kind) if self.fault else None

    def is_in_log(self, lane: Lane) -> bool:
        return bool(self.fault and (lane.block, lane.thread) in self.fault.samples and not self.log_bounds.is_misfit)

    def is_invalid(self, lane: Lane) -> bool:
        """Return whether the hardware or memcheck objected to this lane's access."""
        return lane.thread in self.invalid or (self.snapshot.instrumented and not self.reported_cause)

    @property
    def shows_fault(self) -> bool:
        is_flagged = self.snapshot.exception or self.snapshot.instrumented
        return bool(is_flagged or self.classification.is_bad or self.is_in_log(self.snapshot.focus))

    @property
    def holds_for_other_warps(self) -> bool:
        """Return whether every thread has the same array, so that its address is enough to classify it."""
        access, array = self.access, self.access.element.written.candidate
        is_common = access.space is Space.SHARED or bool(access.pointer and access.pointer.parameter is not None)
        is_whole_array = array.base == access.base_pointer and 0 <= array.offset < (array.item_size or 1)
        return self.classification.is_bad and is_common and (is_whole_array or self.snapshot.instrumented)

    def faults_in(self, lane: Lane) -> bool:
        """Return whether the same access faults in a lane of another warp."""
        address = self.site.read_address(lane).address if self.snapshot.is_at_instruction(lane) else Fact()
        if address.value is None:
            return False
        other = replace(self.access, address=address, element=self.access.element.at(address.value))
        return self.snapshot.instrumented or classify(self.site, other).is_bad


def examine(
    snapshot: WarpSnapshot, sources: Sources, fault: Fault | None, report: Report, disabled: Collection[str] = ()
) -> WarpAnalysis:
    """Analyse the warp's access. `disabled` names providers, language readers and guesses to do without."""
    record, lane = fault.first if fault else Record(), snapshot.focus
    sample = fault.samples.get((lane.block, lane.thread)) if fault else None
    logged = sample.address if sample else None
    site = fix_inlined_line.on_true_line(AccessSite.of(snapshot, sources, record.space, disabled=disabled))
    site = where_formed(matched(site, lane, record.access, logged), record.access, logged)
    snapshot, log_bounds = with_log_bounds(site, fault, report) if fault else (site.snapshot, LogBounds())
    site = replace(site, scope=site.scope.like(snapshot=snapshot))
    site = _with_guess(site, [site.read(lane)], record.access, logged)
    access = site.read(lane)

    is_in_log = sample is not None and not log_bounds.is_misfit and record.kind != Kind.EXCEPTION
    # At a live stop, the log's thread may be at a harmless execution of the instruction.
    is_memcheck_dump = record.kind == Kind.MEMCHECK and snapshot.evidence is EvidenceKind.DUMP
    classification = classify(site, access, known_bad=is_memcheck_dump and (is_in_log or snapshot.instrumented))
    analysis = WarpAnalysis(site, fault, access, classification, Fact(lane.thread), log_bounds)
    # For an exception, memcheck names the whole warp and gives no address.
    is_lane_known = is_in_log and (record.kind != Kind.MEMCHECK or record.address is not None or snapshot.instrumented)
    if snapshot.exception and snapshot.violation is not Violation.ASSERT and not is_lane_known:
        analysis = _on_faulting_lane(analysis, record.access)
    return _at_first_fault(_with_logged_free(analysis, report))


def without_access(snapshot: WarpSnapshot, sources: Sources) -> WarpAnalysis:
    """Return the analysis of a warp whose instruction touches no memory."""
    site, lane = AccessSite.of(snapshot, sources), snapshot.focus
    return WarpAnalysis(site, None, site.read(lane), Classification(Cause.UNKNOWN), Fact(lane.thread))


def _with_guess(site: AccessSite, accesses: list[LaneAccess], direction: str | None, logged: int | None) -> AccessSite:
    """Guess a base pointer if a lane has none, and choose the expression again if an object holds that pointer."""
    lost = None if site.guess else next(filter(guess_base.is_lost, accesses), None)
    if lost is None or not (guess := guess_base.guess(site, lost)):
        return site
    site = replace(site, guess=guess)
    pointer = None if site.match.is_exact else site.read(lost.lane).pointer
    return matched(site, lost.lane, direction, logged) if pointer and pointer.owner else site


def _on_faulting_lane(analysis: WarpAnalysis, direction: str | None) -> WarpAnalysis:
    site, snapshot = analysis.site, analysis.snapshot
    if tma.is_tile_copy(snapshot) and (snapshot.frames[0].file or "").endswith(".py"):
        return replace(analysis, thread=Fact(snapshot.lanes[0].thread, (Assumption.LANE_ELECTED,)))
    lanes = list(filter(snapshot.is_at_instruction, snapshot.lanes))
    accesses = list(map(site.read, lanes))
    site = _with_guess(site, accesses, direction, None)
    accesses = accesses if site is analysis.site else list(map(site.read, lanes))
    suspects = single_out(site, [access for access in accesses if not access.skipped] or [analysis.access])
    if not suspects.accesses:
        address = analysis.access.address
        why_missing = (
            address.why_missing if address.value is None and address.why_missing else Missing(WhyMissing.NO_BOUNDS)
        )
        return replace(
            analysis, site=site, classification=classify(site, analysis.access), thread=Fact(why_missing=why_missing)
        )
    lane = suspects.accesses[0].lane
    site = matched(site, lane, direction)
    access = site.read(lane)
    thread = Fact(lane.thread, (suspects.assumption,) if suspects.assumption else ())
    invalid = frozenset(suspect.lane.thread for suspect in suspects.accesses)
    classification = classify(site, access, known_bad=True)
    return WarpAnalysis(site, analysis.fault, access, classification, thread, analysis.log_bounds, invalid)


def _with_logged_free(analysis: WarpAnalysis, report: Report) -> WarpAnalysis:
    """Take a pointer that is itself invalid for a stale one, if the log has a use after free."""
    has_free = any(Violation.named_in(fault.first.problem) is Violation.USE_AFTER_FREE for fault in report.faults)
    if has_free and analysis.classification.cause_evidence is CauseEvidence.POINTER_INVALID:
        stale = Classification(Cause.STALE_POINTER, cause_evidence=CauseEvidence.FREED_IN_LOG, inferred=True)
        return replace(analysis, classification=stale)
    return analysis


def _at_first_fault(analysis: WarpAnalysis) -> WarpAnalysis:
    """Allow for a loop that ran on after the exception. With a bad pointer, its first iteration was the fault."""
    site, access, snapshot = analysis.site, analysis.access, analysis.snapshot
    instruction, operand = snapshot.instruction, site.operand
    if not (snapshot.has_run_on and snapshot.code and instruction and operand):
        return analysis
    if not snapshot.code.flow.in_loop(instruction.offset):
        return analysis
    assumptions = access.address.assumptions
    if analysis.classification.cause in BAD_POINTERS:
        site = replace(site, is_first_iteration=True)
        access, assumptions = site.read(access.lane), (Assumption.FIRST_ITERATION,)
    elif operand.direction != "read" or instruction.opcode == "LDGSTS":  # nothing waits for these to finish
        assumptions += (Assumption.LOOP_RAN_ON,)
    access = replace(access, address=replace(access.address, assumptions=assumptions))
    return replace(analysis, site=site, access=access)
