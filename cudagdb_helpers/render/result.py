"""Turns a typed result into JSON. This is the last step: text and the other formats only lay this JSON out."""

from __future__ import annotations

from ..model.access import Load
from ..model.explanation import Explanation
from ..model.findings import Finding
from ..model.hangs import Hang
from ..model.kinds import Cause
from ..model.notices import Caveat, Notice
from ..model.results import SCHEMA, Diagnosis, FaultResult, Json, LoadResult, NoticeResult, ProcessResult, Result
from .fault import describe as faults
from .fault import lane_table, origin, thread_ranges
from .hang import describe as hangs
from .json_parts import frame_result, launch_result, optional_frame, source_result
from .log import log_notices
from .next_commands import FIND_IT
from .session import notices, stops
from .words import loaded_from


def result_of(explanation: Explanation) -> Result:
    result: Result = {
        "schema": SCHEMA,
        "verdict": explanation.verdict.value,
        "faults": [fault_result(finding) for finding in explanation.findings],
        "notices": _notices(explanation),
    }
    if explanation.stop:
        result["stop"] = stops.stop_result(explanation.stop)
    if explanation.runs:
        result["runs"] = [{**run._asdict(), "seconds": round(run.seconds, 2)} for run in explanation.runs]
    if explanation.commands:
        result["commands"] = [reply._asdict() for reply in explanation.commands]
    if explanation.versions:
        result["versions"] = explanation.versions
    return result


def _notices(explanation: Explanation) -> list[NoticeResult]:
    worded = log_notices.of_report(explanation.report, has_fault=bool(explanation.findings))
    worded += [notices.of_caveat(notice) if isinstance(notice, Caveat) else notice for notice in explanation.notices]
    if explanation.runs:  # the user has already done as this step says
        worded = [notice._replace(next=None) if notice.next == FIND_IT else notice for notice in worded]
    return [notice_result(notice) for notice in dict.fromkeys(worded)]


def notice_result(notice: Notice) -> NoticeResult:
    return {"category": notice.category.value, "message": notice.message, "next": notice.next}


def fault_result(finding: Finding) -> FaultResult:
    record, where = finding.record, finding.where
    fault: FaultResult = {
        "kind": record.kind, "count": finding.count, "space": record.space, "access": record.access,
        "size": record.size,
        "function": where.innermost.function, "file": where.innermost.file, "line": where.innermost.line,
        "block": record.block and list(record.block), "thread": record.thread and list(record.thread),
        "address": record.address,
        "user_frame": optional_frame(where.own),
        "frames": [frame_result(frame) for frame in where.frames],
        "launch": launch_result(finding), "rank": finding.rank, "process": _process(finding),
        "pattern": thread_ranges.describe(finding.threads) if finding.threads else None,
        "diagnosis": _diagnosis(finding),
    }  # fmt: skip
    if isinstance(finding.payload, Hang):
        fault["waiting"] = hangs.waiting_rows(finding.payload, finding.rank)
        if not finding.payload.kernels:
            fault["host_threads"] = hangs.host_thread_rows(finding.payload)
    if finding.ranks:
        fault["ranks"] = list(finding.ranks)
    return fault


def _diagnosis(finding: Finding) -> Diagnosis:
    account = hangs.account(finding.payload) if isinstance(finding.payload, Hang) else faults.account(finding)
    return {
        "cause": (finding.cause.value or Cause.UNKNOWN).value,
        "expression": account.expression, "index": account.index, "length": account.length,
        "evidence": finding.evidence.value,
        "summary": account.summary, "label": account.label, "details": account.details, "inferred": account.inferred,
        "next": account.next, "byte_offset": account.byte_offset, "values": account.values,
        "source": source_result(finding.excerpt.value),
        "warp": lane_table.table(finding.lanes) if finding.lanes else None,
        "coordinates": list(account.coordinates) if account.coordinates else None,
        "loaded": [_load_result(load) for load in finding.loads],
        "root": origin.root_cause(finding), "buffer": account.buffer, "candidates": origin.candidates(finding),
    }  # fmt: skip


def _process(finding: Finding) -> ProcessResult | None:
    process, test = finding.context.process, finding.context.test
    test = test and test.rsplit(" (", 1)[0]  # pytest adds the phase
    return {"pid": process.pid, "command": list(process.command), "test": test} if process else None


def _load_result(load: Load) -> LoadResult:
    address = None if load.address is None else hex(load.address)
    return {"expression": loaded_from(load), "value": load.value, "address": address}


def launch_report(finding: Finding) -> Json:
    """Return the JSON of `fault launch`."""
    recorded = finding.context.launch and finding.context.launch.kernel
    kernel = recorded or next(reversed(finding.where.frames), finding.where.innermost).function
    return {"kernel": kernel, "launch": launch_result(finding), "process": _process(finding), "rank": finding.rank}
