"""The finding for a warp that has been examined: at a live stop, after an exception or in a dump."""

from __future__ import annotations

from dataclasses import replace

from ...model.access import AccessFinding, Wrap
from ...model.facts import Assumption, Fact, WhyMissing, unavailable
from ...model.findings import Assertion, BarrierError, Excerpt, Finding
from ...model.kinds import BAD_INDICES, BAD_POINTERS, CAUSE_OF_KIND, WINDOWS, Build, Cause, Kind, Space, Violation
from ...model.reports import Record, Report
from ...sass.instruction import WINDOW_MASK
from ...source.python import triton_calls
from ...source.tree import Node
from .. import advice
from ..access.which_expression import call_inward
from ..bounds import conditions, dimensions
from ..bounds.int_overflow import find_wrap
from ..location import device_frames
from ..origin import index_history, wrong_type
from ..triton import tile_values as tiles
from ..variables.evaluator import Scope
from . import from_log, index_and_length, lane_table
from .examine_warp import WarpAnalysis

_BARRIERS = ("WARPSYNC", "BAR", "SHFL", "VOTE", "MATCH")


def diagnose(found: WarpAnalysis, report: Report) -> Finding:
    subject, snapshot = found.subject, found.snapshot
    finding = _begun(found, report)
    cause, marked = finding.cause.value, subject.chosen.node if subject.chosen else None
    if cause is Cause.ASSERT:
        marked = _asserted(found.reading.scope)
        finding = _with_assertion(finding, found.reading.scope, marked) if marked else finding
    elif cause is not Cause.BARRIER and (subject.access or subject.chosen):
        finding = _with_access(finding, found)
    elif snapshot.exception and subject.instruction and subject.instruction.opcode in _BARRIERS:
        finding = replace(finding, cause=Fact(Cause.BARRIER), payload=BarrierError(subject.instruction.opcode))
    elif cause is Cause.UNKNOWN:
        finding = replace(finding, payload=AccessFinding(found.reading.address))
    return replace(finding, excerpt=_excerpt(found, marked or call_inward(found.reading.scope)))


def _begun(found: WarpAnalysis, report: Report) -> Finding:
    """What every fault has, whatever its cause."""
    snapshot, fault, lane = found.snapshot, found.fault, found.reading.lane
    logged = fault.first if fault else Record(_kind(found))
    record = replace(logged, block=lane.block, thread=found.thread.value)
    is_other = not found.is_named(snapshot.focus) and record.kind != Kind.EXCEPTION
    threads = from_log.logged_threads(fault, report, snapshot.threads_per_block) if fault else None
    if threads and threads.is_complete and record.thread and (record.block, record.thread) not in threads.members:
        threads = replace(threads, is_other_run=True)
    return Finding(
        record,
        snapshot.evidence,
        Fact(CAUSE_OF_KIND.get(record.kind, Cause.UNKNOWN)),
        device_frames.locate(record, snapshot.frames, found.reading.scope.sources, found.subject.scope.depth),
        found.thread,
        exception=snapshot.exception,
        count=fault.count if fault else 1,
        threads=threads,
        logs_first_thread=(logged.block, logged.thread) if is_other and logged.block and logged.thread else None,
        odd_record=from_log.odd_record(fault) if fault else None,
    )


def _kind(found: WarpAnalysis) -> str:
    if found.snapshot.violation is Violation.ASSERT:
        return str(Kind.ASSERT)
    return str(Kind.EXCEPTION if found.snapshot.exception else Kind.MEMCHECK)


def _excerpt(found: WarpAnalysis, marked: Node | None) -> Fact[Excerpt]:
    scope, build = found.reading.scope, found.snapshot.build
    source, frame = scope.source, scope.frame
    if source and frame.line:
        on_the_way = source.route(marked.start).conditions if marked else None
        earliest = source.line_of(on_the_way[-1].condition.start) if on_the_way else None
        return Fact(device_frames.excerpt(source, frame.line, marked, earliest))
    if frame.file and not source:
        return unavailable(WhyMissing.FILE_NOT_FOUND, scope.sources.why_missing(frame.file))
    if build is None:
        return unavailable(WhyMissing.NO_MODULE)
    return unavailable(WhyMissing.BUILT_WITHOUT_LINES if build is Build.RELEASE else WhyMissing.NO_LINE)


def _asserted(scope: Scope) -> Node | None:
    calls = (node for top in scope.expressions() for node in top.walk() if node.kind == "call" and node.children)
    return next((call.children[0] for call in calls if "assert" in call.label.lower()), None)


def _with_assertion(finding: Finding, scope: Scope, condition: Node) -> Finding:
    """The call that reports the assert reuses registers, so only values that make it fail are believed."""
    assertion = Assertion(unavailable(WhyMissing.REGISTERS_REUSED))
    for candidate in (scope.like(redo=True), scope):
        outcome = candidate.attempt(condition)
        if outcome and not outcome.number():
            operands = conditions.operand_values(candidate, condition)
            assertion = Assertion(Fact(operands), index_history.of_condition(candidate, condition))
            break
    return replace(finding, expression=scope.show(condition), payload=assertion)


def _with_access(finding: Finding, found: WarpAnalysis) -> Finding:
    subject, scope = found.subject, found.reading.scope
    is_ambiguous = len(subject.candidates) > 1 and not subject.chosen
    finding = replace(
        finding,
        record=_as_measured(finding.record, found),
        expression=scope.show(subject.chosen.node) if subject.chosen else None,
        candidates=tuple(scope.show(one.node) for one in subject.candidates) if is_ambiguous else (),
        lanes=lane_table.indices(found, whole_line=False),
    )
    if found.thread.value is None:
        is_misaligned = found.snapshot.violation is Violation.MISALIGNED
        return replace(finding, cause=Fact(Cause.MISALIGNED if is_misaligned else Cause.UNKNOWN))
    cause, wrap = _cause(found)
    access = _access(found, cause.value, wrap)
    if _is_triton(found) and cause.value not in BAD_POINTERS:
        access = tiles.with_values(access, subject, found.reading)
    return _with_accident(replace(finding, cause=cause, payload=access), found)


def _is_triton(found: WarpAnalysis) -> bool:
    chosen, source = found.subject.chosen, found.reading.scope.source
    return bool(chosen and source and source.python and triton_calls.is_call(chosen.node))


def _with_accident(finding: Finding, found: WarpAnalysis) -> Finding:
    access = finding.access
    load = advice.guilty_load(access) if access and finding.cause.value in (*BAD_INDICES, Cause.SHARED_SIZE) else None
    if access is None or load is None:
        return finding
    misreading = wrong_type.misreading(load, found.reading.lane, found.reading.base_pointer)
    return replace(finding, payload=replace(access, misreading=misreading, root_cause=wrong_type.root(misreading)))


def _as_measured(record: Record, found: WarpAnalysis) -> Record:
    access, reading = found.subject.access, found.reading
    space = reading.strays_into or reading.space or (Space.GLOBAL if access else None)
    address = reading.address.value if found.thread.value else None
    return replace(
        record,
        access=access.direction if access else record.access,
        size=reading.size or record.size,
        space=space.value if space else record.space,
        address=None if address is None else hex(address & WINDOW_MASK if reading.space in WINDOWS else address),
    )


def _cause(found: WarpAnalysis) -> tuple[Fact[Cause], Wrap | None]:
    """The verdict, unless the tool names the cause or arithmetic that wrapped lies behind it."""
    verdict, length = found.verdict, found.verdict.length
    if found.tools_cause:
        return Fact(found.tools_cause), None
    assumptions = (Assumption.NO_ALLOCATIONS,) if verdict.inferred else ()
    can_be_wrap = verdict.cause in (Cause.PAST_END, Cause.BEFORE_START, Cause.UNKNOWN)
    wrap = find_wrap(found.subject, found.reading) if can_be_wrap else None
    if wrap and abs(wrap.exact) >> 31 and (length is None or 0 <= wrap.exact < length or wrap.got < 0):
        return Fact(Cause.INT32_OVERFLOW), wrap
    if wrap and wrap.exact < 0 < wrap.got:
        return Fact(Cause.BEFORE_START, assumptions), wrap
    return Fact(verdict.cause or Cause.UNKNOWN, assumptions), None


def _access(found: WarpAnalysis, cause: Cause | None, wrap: Wrap | None) -> AccessFinding:
    subject, reading, verdict, snapshot = found.subject, found.reading, found.verdict, found.snapshot
    scope, view, chosen, counted = reading.scope, reading.view, found.subject.chosen, index_and_length.count(found)
    has_bounds = not found.tools_cause
    is_thread_number = cause is Cause.PAST_END and conditions.is_thread_number(scope, view.subscript)
    index: Fact[int] = unavailable(
        WhyMissing.NO_POINTER if reading.address.value is not None else WhyMissing.NO_ADDRESS
    )
    length: Fact[int] = unavailable(WhyMissing.NO_ALLOCATION) if has_bounds else Fact()
    return AccessFinding(
        reading.address,
        reading.size,
        counted.array,
        index if counted.index is None else Fact(counted.index, view.assumptions),
        length if counted.length is None else Fact(counted.length, found.borrowed.assumptions),
        counted.byte_offset,
        subscript=scope.show(view.subscript) if view.subscript and view.subscript.kind != "tuple" else None,
        coordinates=tuple(axis.value for axis in view.axes),
        dimension=None if counted.derived else dimensions.out_of_range(scope, view, counted.length),
        derived=counted.derived,
        base_pointer=reading.base_pointer,
        allocation=verdict.allocation,
        cause_evidence=verdict.cause_evidence,
        is_bad=verdict.is_bad,
        is_in_bounds=verdict.cause is None,
        strays_into=reading.strays_into,
        history=() if cause in BAD_POINTERS else index_history.of_index(subject, reading),
        conditions=conditions.on_index(chosen, reading) if cause in BAD_INDICES and not wrap else Fact(),
        wrap=wrap,
        lacks_mask=_is_triton(found) and chosen is not None and triton_calls.lacks_mask(chosen.node),
        threads_started=snapshot.grid[0] * snapshot.block_size[0] if is_thread_number else None,
        threads_per_block=snapshot.threads_per_block,
    )
