"""A finding as a fault in a result: its figures as they are, and its sentences in order."""

from __future__ import annotations

from ...binary.names import short_name
from ...diagnosis import advice as next_clue
from ...diagnosis.explain import from_log
from ...model import results
from ...model.access import AccessFinding, Array, Load, ReportedAccess
from ...model.facts import Fact
from ...model.findings import Assertion, BarrierError, Excerpt, FaultLocation, Finding
from ...model.kinds import Cause, Evidence
from ...model.reports import Frame, Record, Report, notice
from ...model.results import Diagnosis, FaultResult, FrameResult, Json, LaunchResult, LoadResult, Result
from ...source.locate import Sources
from ..log import log_notices
from ..words import count, loaded_from, place
from . import access, advice, conditions, headline, index_history, lane_table, log_access, thread_ranges, wrong_type
from .certainty import inferences, missing


def explain_report(report: Report, sources: Sources) -> Result:
    """The result for a log by itself."""
    return report_result(report, [from_log.diagnose(fault, report, sources) for fault in report.faults])


def report_result(report: Report, findings: list[Finding]) -> Result:
    notices = log_notices.of_report(report)
    if report.unprinted:
        notices.append(notice("truncated", f"{count(report.unprinted, 'more error')} were not printed in the log."))
    if report.unreadable > 1:
        notices.append(notice("unreadable", f"{report.unreadable:,} records could not be read in full."))
    return results.result(report.verdict, map(fault_result, findings), notices)


def fault_result(finding: Finding) -> FaultResult:
    found = located(finding.record, finding.where, _diagnosis(finding))
    found["count"], found["pattern"] = (
        finding.count,
        thread_ranges.describe(finding.threads) if finding.threads else None,
    )
    return found


def located(record: Record, where: FaultLocation, diagnosis: Diagnosis) -> FaultResult:
    innermost, launch = where.innermost, where.launch
    return {
        "kind": record.kind, "count": 1, "space": record.space, "access": record.access, "size": record.size,
        "function": innermost.function, "file": innermost.file, "line": innermost.line,
        "block": record.block and list(record.block), "thread": record.thread and list(record.thread),
        "address": record.address,
        "user_frame": frame_result(where.own) if where.own else None,
        "frames": [frame_result(frame) for frame in where.frames],
        "launch": LaunchResult(function=launch.function, file=launch.file, line=launch.line) if launch else None,
        "rank": record.rank, "process": None, "pattern": None, "diagnosis": diagnosis,
    }  # fmt: skip


def frame_result(frame: Frame) -> FrameResult:
    return {"function": frame.function, "file": frame.file, "line": frame.line}


def source_result(excerpt: Excerpt | None) -> Json | None:
    if excerpt is None:
        return None
    mark = excerpt.mark
    return {
        "path": excerpt.path,
        "lines": [{"number": number, "text": text} for number, text in excerpt.lines],
        "mark": mark and {"line": mark.line, "start": mark.start, "end": mark.end},
        "changed": excerpt.changed,
    }


def _diagnosis(finding: Finding) -> Diagnosis:
    cause, clue = finding.cause.value or Cause.UNKNOWN, next_clue.find(finding)
    diagnosis = results.diagnosis(finding.evidence.value, headline.summary(finding), cause.value)
    diagnosis["expression"], diagnosis["label"] = finding.expression, _label(finding)
    diagnosis["details"], diagnosis["inferred"] = _details(finding), _inferred(finding)
    diagnosis["next"] = advice.advise(clue, finding) if clue else None
    diagnosis["source"] = source_result(finding.excerpt.value)
    diagnosis["warp"] = lane_table.table(finding.lanes) if finding.lanes else None
    if isinstance(figures := finding.payload, (AccessFinding, ReportedAccess)):
        diagnosis["index"], diagnosis["length"] = figures.index.value, figures.length.value
        diagnosis["byte_offset"] = figures.byte_offset
    diagnosis["loaded"] = [_load_result(load) for load in finding.loads]
    diagnosis["root"] = (
        wrong_type.root_result(finding.access.root_cause) if finding.access and finding.access.root_cause else None
    )
    if finding.access and finding.access.coordinates:
        diagnosis["coordinates"] = list(finding.access.coordinates)
    if isinstance(finding.payload, Assertion):
        diagnosis["values"] = {operand.text: operand.value for operand in finding.payload.operands.value or ()}
    return diagnosis


def _load_result(load: Load) -> LoadResult:
    address = None if load.address is None else hex(load.address)
    return {"expression": loaded_from(load), "value": load.value, "address": address}


def _label(finding: Finding) -> str | None:
    record, cause = finding.record, finding.cause.value
    if finding.access:
        return access.label(finding.access, cause)
    if isinstance(finding.payload, ReportedAccess):
        return log_access.label(finding.payload, record)
    if isinstance(finding.payload, Assertion):
        values = conditions.operands(finding.payload.operands.value or ())
        return f"is false: {values}" if values else "is false"
    if cause is Cause.ASSERT and finding.expression:
        return f"assert({finding.expression}) failed"
    if cause is Cause.BARRIER:
        return record.problem or (
            f"{finding.exception}, at {finding.payload.opcode}" if isinstance(finding.payload, BarrierError) else None
        )
    return None


def _details(finding: Finding) -> list[str]:
    lines = log_access.source_doubts(finding.source_doubt) if finding.source_doubt else []
    if finding.where.is_host_call:
        lines.append(_inside_library(finding))
    if finding.candidates and finding.evidence is Evidence.REPORT:
        lines.append(f"The report doesn't say which access on the line it was: {' or '.join(finding.candidates)}.")
    elif finding.candidates:
        lines.append(f"It is one of these accesses: {', '.join(finding.candidates)}.")
    if finding.lanes:
        lines += missing("The exception flags the whole warp. Which lane is guilty is", finding.thread.gap)
    if finding.access:
        lines += access.details(finding, finding.access)
    if isinstance(finding.payload, ReportedAccess):
        lines += log_access.details(finding.payload, finding.record)
    if isinstance(finding.payload, Assertion):
        lines += missing("The operands are", finding.payload.operands.gap) + index_history.steps(
            finding.payload.history
        )
    return lines + missing("The source is", finding.excerpt.gap) + log_access.records(finding)


def _inside_library(finding: Finding) -> str:
    innermost, kernel = finding.where.frames[0], short_name(finding.where.frames[-1].function)
    at = f", at {place(innermost)}" if innermost.file else ""
    inside = f"launches a library's kernel, {kernel}, and the fault is inside that{at}."
    if finding.where.own and not finding.where.own.line:
        return f"A call in {finding.where.own.function} {inside} Build with -g as well to get the call's line."
    return f"This call {inside}"


def _inferred(finding: Finding) -> list[str]:
    facts: list[Fact[object]] = [finding.thread]
    array, gap = Array(), None
    if found := finding.access:
        facts += [found.address, found.index, found.length]
        array, gap = found.array, found.address.gap
    elif isinstance(finding.payload, ReportedAccess):
        facts += [finding.payload.index, finding.payload.length]
        array = Array(item_size=finding.payload.item_size)
    lines = [access.dimension(found.dimension)] if found and found.dimension and not array.view else []
    lines += [wrong_type.inference(found.root_cause)] if found and found.root_cause else []
    if listed := finding.where.listed_line:
        lines.append(
            f"The line is inferred from the pointer: the line table has the call on line {listed}, "
            "which doesn't use that pointer."
        )
    return lines + inferences(
        (assumption for fact in (*facts, finding.cause) for assumption in fact.assumptions), array, gap
    )
