"""Examine a stopped warp: tie the instruction to the source and the log to this run, and pick the guilty lane."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...model.access import CauseEvidence
from ...model.facts import Assumption, Fact, Missing, WhyMissing
from ...model.kinds import BAD_POINTERS, CAUSE_OF_KIND, Cause, Evidence, Kind, Space, Violation
from ...model.reports import Coords, Fault, Record, Report
from ...source.locate import Sources
from ..access import fix_inlined_line, guess_base
from ..access.site import AccessSite, LaneAccess
from ..access.which_expression import choose, where_formed
from ..bounds.classify import Classification, judge
from ..bounds.faulting_lane import single_out
from ..variables.snapshot import Lane, WarpSnapshot
from .sizes_from_log import LogBounds, borrow


@dataclass(frozen=True)
class WarpAnalysis:
    subject: AccessSite
    fault: Fault | None
    reading: LaneAccess  #: of the guilty lane, or of the lane in focus if that is unknown
    verdict: Classification
    thread: Fact[Coords]
    borrowed: LogBounds = LogBounds()
    invalid: frozenset[Coords] = frozenset()  #: the threads of this warp that the hardware is taken to object to

    @property
    def snapshot(self) -> WarpSnapshot:
        return self.subject.snapshot

    @property
    def tools_cause(self) -> Cause | None:
        """The cause, if the tool that reported the fault names it."""
        return CAUSE_OF_KIND.get(self.fault.first.kind) if self.fault else None

    def is_named(self, lane: Lane) -> bool:
        return bool(self.fault and (lane.block, lane.thread) in self.fault.samples and not self.borrowed.is_misfit)

    def is_invalid(self, lane: Lane) -> bool:
        return lane.thread in self.invalid or (self.snapshot.instrumented and not self.tools_cause)

    @property
    def shows_fault(self) -> bool:
        snapshot = self.snapshot
        return bool(snapshot.exception or snapshot.instrumented or self.verdict.is_bad or self.is_named(snapshot.focus))

    @property
    def holds_for_other_warps(self) -> bool:
        """Whether the pointer is the same in every thread, so that an address is enough to judge one."""
        reading, origin = self.reading, self.reading.view.origin
        is_common = reading.space is Space.SHARED or bool(origin and origin.parameter is not None)
        return (
            self.verdict.is_bad
            and is_common
            and (reading.view.base == reading.base_pointer or self.snapshot.instrumented)
        )

    def would_convict(self, lane: Lane) -> bool:
        """For a lane of another warp."""
        reading, view = self.reading, self.reading.view
        address = self.subject.read_address(lane).address if self.snapshot.is_at_instruction(lane) else Fact()
        if address.value is None:
            return False
        index = reading.distance(address.value, view.base or 0) // (view.item_size or 1)
        moved = replace(reading, address=address, view=replace(view, index=index))
        return self.snapshot.instrumented or judge(self.subject, moved).is_bad


def examine(snapshot: WarpSnapshot, sources: Sources, fault: Fault | None, report: Report) -> WarpAnalysis:
    record, lane = fault.first if fault else Record(), snapshot.focus
    sample = fault.samples.get((lane.block, lane.thread)) if fault else None
    subject, logged = _subject(snapshot, sources, record.space), sample.address if sample else None
    choose(subject, lane, record.access, logged)
    subject = where_formed(subject, record.access, logged)
    reading = subject.read(lane)
    borrowed = borrow(subject, reading, fault, report) if fault else LogBounds()
    reading = _with_assumed_pointer(subject, reading, record.access, logged)

    is_named = sample is not None and not borrowed.is_misfit and record.kind != Kind.EXCEPTION
    # At a live stop, the named thread may be on a harmless pass.
    known_bad = record.kind == Kind.MEMCHECK and snapshot.evidence is Evidence.DUMP
    known_bad = known_bad and (is_named or snapshot.instrumented)
    found = WarpAnalysis(subject, fault, reading, judge(subject, reading, known_bad), Fact(lane.thread), borrowed)
    if snapshot.exception and snapshot.violation is not Violation.ASSERT and not _is_exact(record, is_named, snapshot):
        found = _on_guilty_lane(found, record)
    return _at_first_fault(_with_logs_free(found, report))


def without_access(snapshot: WarpSnapshot, sources: Sources) -> WarpAnalysis:
    """For a warp whose instruction touches no memory, so that there is nothing to judge."""
    subject = AccessSite(snapshot, sources)
    return WarpAnalysis(
        subject, None, subject.read(snapshot.focus), Classification(Cause.UNKNOWN), Fact(snapshot.focus.thread)
    )


def _is_exact(record: Record, is_named: bool, snapshot: WarpSnapshot) -> bool:
    """Whether a tool has picked the lane in focus. The sanitizer names a whole warp for an exception."""
    is_exception = record.kind == Kind.MEMCHECK and record.address is None and not snapshot.instrumented
    return is_named and not is_exception


def _subject(snapshot: WarpSnapshot, sources: Sources, space: str | None) -> AccessSite:
    """With the snapshot's frames put right, if the line table has a call under its neighbour's line."""
    subject = AccessSite(snapshot, sources, space)
    executed = subject.executed_by(snapshot.focus) if len(snapshot.frames) > 1 else None
    root = executed.root() if executed else None
    parameter = snapshot.descriptor_address or (root and root.parameter)
    if parameter and (frames := fix_inlined_line.corrected(subject.scope, parameter)):
        snapshot.frames = frames
        return AccessSite(snapshot, sources, space)
    return subject


def _with_assumed_pointer(
    subject: AccessSite, reading: LaneAccess, access: str | None, logged: int | None
) -> LaneAccess:
    if not guess_base.is_lost(subject.snapshot, reading):
        return reading
    subject.assumed_base = guess_base.assume(subject, reading)
    if subject.assumed_base and not subject.is_exact and subject.read(reading.lane).view.holder:
        choose(subject, reading.lane, access, logged)
    return subject.read(reading.lane) if subject.assumed_base else reading


def _on_guilty_lane(found: WarpAnalysis, record: Record) -> WarpAnalysis:
    subject, snapshot = found.subject, found.snapshot
    lanes = [lane for lane in snapshot.lanes if snapshot.is_at_instruction(lane)]
    readings = [subject.read(lane) for lane in lanes]
    if subject.assumed_base is None and (lost := [one for one in readings if guess_base.is_lost(snapshot, one)]):
        _with_assumed_pointer(subject, lost[0], record.access, None)
        readings = [subject.read(lane) for lane in lanes] if subject.assumed_base else readings
    suspects = single_out(subject, [reading for reading in readings if not reading.skipped] or [found.reading])
    if not suspects.readings:
        address = found.reading.address
        gap = address.gap if address.value is None and address.gap else Missing(WhyMissing.NO_BOUNDS)
        return replace(found, verdict=judge(subject, found.reading), thread=Fact(gap=gap))
    lane = suspects.readings[0].lane
    choose(subject, lane, record.access)
    reading = subject.read(lane)
    return replace(
        found,
        reading=reading,
        verdict=judge(subject, reading, known_bad=True),
        thread=Fact(lane.thread, (suspects.assumption,) if suspects.assumption else ()),
        invalid=frozenset(suspect.lane.thread for suspect in suspects.readings),
    )


def _with_logs_free(found: WarpAnalysis, report: Report) -> WarpAnalysis:
    """A pointer that is itself invalid, in a program whose log has a use after free."""
    saw_free = any(Violation.named_in(fault.first.problem) is Violation.USE_AFTER_FREE for fault in report.faults)
    if saw_free and found.verdict.cause_evidence is CauseEvidence.POINTER_INVALID:
        return replace(
            found, verdict=Classification(Cause.STALE_POINTER, cause_evidence=CauseEvidence.FREED_IN_LOG, inferred=True)
        )
    return found


def _at_first_fault(found: WarpAnalysis) -> WarpAnalysis:
    """An exception lets a loop run on. With a bad pointer, though, the first pass was already the fault."""
    subject, snapshot, reading = found.subject, found.snapshot, found.reading
    has_run_on = snapshot.exception and not snapshot.instrumented
    if not (has_run_on and snapshot.code and subject.instruction and subject.access):
        return found
    if not snapshot.code.flow.in_loop(subject.instruction.offset):
        return found
    if found.verdict.cause in BAD_POINTERS:
        subject.first_pass = True
        reading = subject.read(reading.lane)
        assumptions: tuple[Assumption, ...] = (Assumption.FIRST_PASS,)
    else:
        is_unawaited = subject.access.direction != "read" or subject.instruction.opcode == "LDGSTS"
        assumptions = reading.address.assumptions + (Assumption.LOOP_RAN_ON,) * is_unawaited
    return replace(found, reading=replace(reading, address=replace(reading.address, assumptions=assumptions)))
