"""Builds the finding for a warp that has been examined, at a live stop, after an exception or in a dump."""

from __future__ import annotations

from dataclasses import replace

from ...model.access import AccessFinding, Derivation, Step, Wrap
from ...model.errors import UnavailableError, tolerated
from ...model.facts import Assumption, Fact, WhyMissing, unavailable
from ...model.findings import Assertion, BarrierError, Finding
from ...model.kinds import BAD_INDICES, BAD_POINTERS, CAUSE_OF_KIND, WINDOWS, Build, Cause, Kind, Space, Violation
from ...model.location import Excerpt
from ...model.reports import Record, Report
from ...reports.asserts import HEADLINE
from ...sass.flow import ENTRY
from ...sass.instruction import WINDOW_MASK
from ...sass.trace.registers import Trace
from ...source.python import triton_calls
from ...source.tree import Node
from .. import advice
from ..access.site import AccessSite
from ..access.which_expression import call_inward
from ..bounds import conditions, dimensions
from ..bounds.int_overflow import depends_on_load, find_wrap
from ..location import device_frames
from ..origin import index_history, loads_in_code, wrong_type
from ..races.barriers import race_of
from ..triton import tile_values as tiles
from ..variables.evaluator import Scope
from . import from_log, lane_table
from .examine_warp import WarpAnalysis

_BARRIERS = ("WARPSYNC", "BAR", "SHFL", "VOTE", "MATCH")


def diagnose(analysis: WarpAnalysis, report: Report) -> Finding:
    site, snapshot = analysis.site, analysis.snapshot
    finding = _common_parts(analysis, report)
    cause, marked = finding.cause.value, site.expression.node if site.expression else None
    if cause is Cause.ASSERT:
        calls = analysis.access.scope.nodes("call")
        marked = next((call.children[0] for call in calls if call.children and "assert" in call.label.lower()), None)
        finding = _with_assertion(finding, analysis.access.scope, marked) if marked else _with_printed_text(finding)
        finding = finding if finding.loads else _with_traced_loads(finding, site)
    elif cause is not Cause.BARRIER and (site.operand or site.expression):
        finding = _with_access(finding, analysis)
    elif snapshot.exception and snapshot.instruction and snapshot.instruction.opcode in _BARRIERS:
        finding = replace(finding, cause=Fact(Cause.BARRIER), payload=BarrierError(snapshot.instruction.opcode))
    elif cause is Cause.UNKNOWN:
        finding = replace(finding, payload=AccessFinding(analysis.access.address))
    finding = _as_race(finding, analysis) if finding.record.partners else finding
    return replace(finding, excerpt=_excerpt(analysis, marked or call_inward(analysis.access.scope)))


def _as_race(finding: Finding, analysis: WarpAnalysis) -> Finding:
    """Return the race of the finding's record, with the element that this access shows it to be on."""
    assert analysis.fault
    race, access = race_of(analysis.fault.first, analysis.access.scope.sources), finding.access
    return replace(
        finding,
        payload=replace(race, array=access.array.name, index=access.index.value) if access else race,
        lanes=None,
        threads=None,
    )


def _common_parts(analysis: WarpAnalysis, report: Report) -> Finding:
    """Return the parts of a finding that every fault has, whatever its cause."""
    snapshot, fault, lane = analysis.snapshot, analysis.fault, analysis.access.lane
    kind = Kind.EXCEPTION if snapshot.exception else Kind.MEMCHECK
    logged = fault.first if fault else Record(str(Kind.ASSERT if snapshot.violation is Violation.ASSERT else kind))
    record = replace(logged, block=lane.block, thread=analysis.thread.value)
    is_other = not analysis.is_in_log(snapshot.focus) and record.kind != Kind.EXCEPTION
    threads = from_log.logged_threads(fault, report, snapshot.threads_per_block) if fault else None
    if threads and threads.is_complete and record.thread and (record.block, record.thread) not in threads.members:
        threads = replace(threads, is_other_run=True)
    return Finding(
        record,
        snapshot.evidence,
        Fact(CAUSE_OF_KIND.get(record.kind, Cause.UNKNOWN)),
        device_frames.locate(record, snapshot.frames, analysis.access.scope.sources, analysis.site.scope.depth),
        analysis.thread,
        exception=snapshot.exception,
        count=fault.count if fault else 1,
        threads=threads,
        logs_first_thread=(logged.block, logged.thread) if is_other and logged.block and logged.thread else None,
        odd_record=from_log.odd_record(fault) if fault else None,
    )


def _excerpt(analysis: WarpAnalysis, marked: Node | None) -> Fact[Excerpt]:
    scope, build = analysis.access.scope, analysis.snapshot.build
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


def _with_assertion(finding: Finding, scope: Scope, condition: Node) -> Finding:
    """Add the assert's operands. Its call reuses registers, so only values that make it fail are believed."""
    assertion = Assertion(unavailable(WhyMissing.REGISTERS_REUSED))
    for candidate in (scope.like(recompute=True), scope):
        outcome = candidate.attempt(condition)
        if outcome and not outcome.number():
            operands = conditions.operand_values(candidate, condition)
            assertion = Assertion(Fact(operands), index_history.of_condition(candidate, condition))
            break
    return replace(finding, expression=scope.show(condition), payload=assertion)


def _with_printed_text(finding: Finding) -> Finding:
    return replace(finding, expression=finding.record.problem) if finding.record.headline == HEADLINE else finding


def _with_traced_loads(finding: Finding, site: AccessSite) -> Finding:
    """Add the values from memory that the machine code tested on its way to an assert."""
    code, kernel, call = site.snapshot.code, site.snapshot.kernel, site.snapshot.instruction
    if not (code and kernel and call and call.opcode == "CALL" and kernel.section == code.section):
        return finding
    with tolerated(UnavailableError):
        trace = Trace.to_assert(code.flow, site.scope.lane, kernel.start, call)
        if loads := loads_in_code.traced(site, trace):
            known = finding.payload if isinstance(finding.payload, Assertion) else Assertion()
            history = (*known.history, *(Step(Derivation.FED, load=load) for load, _ in loads))
            limit = trace.limit_of(loads[0][1]) if len(loads) == 1 else None
            return replace(finding, payload=Assertion(Fact(known.operands.value), history, limit))
    return finding


def _stores_float32(site: AccessSite) -> bool:
    """Return whether the instruction stores a result of 32-bit floating-point arithmetic as it is."""
    code, store, operand = site.snapshot.code, site.snapshot.instruction, site.operand
    if not (code and store and operand and operand.direction == "write" and operand.size >= 4):
        return False
    writers = code.flow.definitions(store.offset, store.operands[-1]) - {ENTRY}
    return any(code.flow.at(offset).opcode in ("FADD", "FMUL", "FFMA") for offset in writers)


def _with_access(finding: Finding, analysis: WarpAnalysis) -> Finding:
    site, scope = analysis.site, analysis.access.scope
    is_ambiguous = len(site.match.candidates) > 1 and not site.expression
    finding = replace(
        finding,
        record=_as_measured(finding.record, analysis),
        expression=scope.show(site.expression.node) if site.expression else None,
        candidates=tuple(scope.show(candidate.node) for candidate in site.match.candidates) if is_ambiguous else (),
        lanes=lane_table.indices(analysis, whole_line=False),
    )
    if analysis.thread.value is None:
        is_misaligned = analysis.snapshot.violation is Violation.MISALIGNED
        return replace(finding, cause=Fact(Cause.MISALIGNED if is_misaligned else Cause.UNKNOWN))
    cause, wrap = _cause(analysis)
    access = _access(analysis, cause.value, wrap)
    if _is_triton(analysis) and cause.value not in BAD_POINTERS:
        access = tiles.with_values(access, site, analysis.access)
        cause = Fact(Cause.INT32_OVERFLOW) if access.wrap and not wrap else cause
    access = dimensions.with_overrun(access)
    if cause.value in (*BAD_INDICES, Cause.SHARED_SIZE) and (load := advice.guilty_load(access)):
        misread = wrong_type.misreading(load, scope.lane, scope.snapshot.memory, access.base_pointer)
        access = replace(access, misreading=misread, root_cause=wrong_type.root_cause(misread))
    return replace(finding, cause=cause, payload=access)


def _is_triton(analysis: WarpAnalysis) -> bool:
    expression, source = analysis.site.expression, analysis.access.scope.source
    return bool(expression and source and source.python and triton_calls.is_call(expression.node))


def _as_measured(record: Record, analysis: WarpAnalysis) -> Record:
    """Return the log's record with the direction, size, space and address that the instruction shows."""
    operand, access = analysis.site.operand, analysis.access
    space = access.strays_into or access.space or (Space.GLOBAL if operand else None)
    address = access.address.value if analysis.thread.value else None
    return replace(
        record,
        access=operand.direction if operand else record.access,
        size=access.size or record.size,
        space=space.value if space else record.space,
        address=None if address is None else hex(address & WINDOW_MASK if access.space in WINDOWS else address),
    )


def _cause(analysis: WarpAnalysis) -> tuple[Fact[Cause], Wrap | None]:
    """Return the classification's cause, unless the tool names another or 32-bit arithmetic wrapped."""
    classification = analysis.classification
    if analysis.reported_cause:
        return Fact(analysis.reported_cause), None
    assumptions = (Assumption.NO_ALLOCATIONS,) if classification.inferred else ()
    can_be_wrap = classification.cause in (Cause.PAST_END, Cause.BEFORE_START, Cause.UNKNOWN)
    wrap = find_wrap(analysis.site, analysis.access) if can_be_wrap else None
    if wrap and abs(wrap.exact) >> 31 and _is_to_blame(wrap, analysis):
        return Fact(Cause.INT32_OVERFLOW), wrap
    if wrap and (wrap.exact < 0 < wrap.got or wrap.got < 0 < wrap.exact >> 31):
        return Fact(Cause.BEFORE_START, assumptions), replace(wrap, meant=None)
    return Fact(classification.cause or Cause.UNKNOWN, assumptions), None


def _is_to_blame(wrap: Wrap, analysis: WarpAnalysis) -> bool:
    """Return whether a wrap is the mistake. It is not if a loaded value would be out of range in 64 bits too."""
    element = analysis.access.element
    if element.length is None or 0 <= wrap.exact < element.length or element.measured.holds(wrap.meant or 0):
        return True
    return (wrap.got < 0 or wrap.meant is not None) and not depends_on_load(analysis.site, analysis.access)


def _access(analysis: WarpAnalysis, cause: Cause | None, wrap: Wrap | None) -> AccessFinding:
    site, access, classification, snapshot = analysis.site, analysis.access, analysis.classification, analysis.snapshot
    scope, expression, element = access.scope, site.expression, access.element
    written = element.written.candidate
    counted = element.written if cause is Cause.MISALIGNED else element  # there the byte offset is what is wrong
    index = Fact(counted.index, written.assumptions)
    if counted.index is None:
        index = unavailable(WhyMissing.NO_ADDRESS if access.address.value is None else WhyMissing.NO_POINTER)
    length = Fact(counted.length, analysis.log_bounds.assumptions)
    if counted.length is None or not classification.has_bounds:
        length = Fact() if analysis.reported_cause else unavailable(WhyMissing.NO_ALLOCATION)
    is_thread_number = cause is Cause.PAST_END and conditions.is_thread_number(scope, written.subscript)
    is_passed = access.pointer and access.pointer.parameter is not None
    tensor = snapshot.tensor_at(access.base_pointer or 0) if access.base_pointer or is_passed else None
    return AccessFinding(
        access.address,
        access.size,
        element.array,
        index,
        length,
        element.byte_offset,
        subscript=scope.show(written.subscript) if written.subscript and written.subscript.kind != "tuple" else None,
        coordinates=tuple(axis.value for axis in written.axes),
        dimension=dimensions.out_of_range(scope, element),
        derived=element.derived,
        base_pointer=access.base_pointer,
        allocation=classification.allocation,
        cause_evidence=classification.cause_evidence,
        is_bad=classification.is_bad,
        is_in_bounds=classification.cause is None,
        strays_into=access.strays_into,
        history=() if cause in BAD_POINTERS else index_history.of_index(site, access),
        conditions=conditions.on_index(expression, access) if cause in BAD_INDICES and not wrap else Fact(),
        wrap=wrap,
        tensor=tensor,
        stores_float32=tensor is not None and tensor.dtype in ("float16", "bfloat16") and _stores_float32(site),
        lacks_mask=_is_triton(analysis) and expression is not None and triton_calls.lacks_mask(expression.node),
        threads_started=snapshot.grid[0] * snapshot.block_size[0] if is_thread_number else None,
        threads_per_block=snapshot.threads_per_block,
    )
