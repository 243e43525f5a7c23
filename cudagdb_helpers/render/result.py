"""Turns a typed result into JSON. This is the last step: text and the other formats only lay this JSON out."""

from __future__ import annotations

from dataclasses import asdict

from ..binary.names import demangle, identifier
from ..model import results
from ..model.access import AccessFinding, Load, ReportedAccess
from ..model.context import Argument, BadIndex, Buffer, Descriptor, LaunchFacts, Meaning
from ..model.events import LEGACY_STREAM, PER_THREAD_STREAM
from ..model.explanation import Explanation
from ..model.findings import Finding
from ..model.hangs import Hang
from ..model.kinds import Cause, Kind
from ..model.location import Excerpt, FaultLocation, LibraryKernel
from ..model.notices import Category, Caveat, Notice
from ..model.reports import Frame, Record
from ..model.results import SCHEMA, Diagnosis, FaultResult, Json, NoticeResult, Result, frame_result
from .asides import asides_in
from .fault import describe as faults
from .fault import lane_table, origin, race, thread_ranges
from .hang import describe as hangs
from .log import log_notices
from .next_commands import FIND_IT
from .session import notices, stops
from .words import Aside, loaded_from, when

_DEFAULT_STREAMS = {LEGACY_STREAM: "default", PER_THREAD_STREAM: "per-thread default"}


def result_of(explanation: Explanation) -> Result:
    result: Result = {
        "schema": SCHEMA,
        "verdict": explanation.verdict.value,
        "faults": [fault_result(finding) for finding in explanation.findings],
        "notices": _notices(explanation),
    }
    if explanation.findings:
        result = {**result, "asides": list(dict.fromkeys(map(str, asides_in(result))))}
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
    worded = [
        each._replace(message=Aside(each.message)) if each.category is Category.SETTINGS else each for each in worded
    ]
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
        "user_frame": _optional_frame(where.own),
        "frames": [frame_result(frame) for frame in where.frames],
        "launch": _launch(finding), "rank": finding.rank, "process": _process(finding),
        "pattern": thread_ranges.describe(finding.threads) if finding.threads else None,
        "kernel": _kernel(finding), "record": _record(record),
        "capture": finding.capture, "library": _library(where.library), "diagnosis": _diagnosis(finding),
    }  # fmt: skip
    if isinstance(finding.payload, Hang):
        fault["waiting"] = hangs.waiting_rows(finding.payload, finding.rank)
        if not finding.payload.kernels:
            fault["host_threads"] = hangs.host_thread_rows(finding.payload)
    return fault


def _kernel(finding: Finding) -> str | None:
    """Return the kernel's whole name. An assert or a runtime names only the function that it is in."""
    record, recorded = finding.record, finding.context.launch and finding.context.launch.kernel
    has_whole_stack = finding.is_examined or not (record.runtime or record.kind in (Kind.ASSERT, Kind.EXCEPTION))
    stacks = (record.frames, finding.where.frames) if has_whole_stack and record.kind != Kind.HOST_CRASH else ()
    names = [recorded or "", *(frames[-1].function or "" for frames in stacks if frames)]
    outermost = identifier(recorded or names[-1])
    return max((demangle(name) for name in names if identifier(name) == outermost), key=len, default=None) or None


def _record(record: Record) -> Json | None:
    if not record.headline:
        return None
    allocation = record.allocation
    return {
        "headline": record.headline, "problem": record.problem, "rating": record.rating, "notes": record.notes,
        "runtime": record.runtime, "offset": record.frame.offset,
        "allocation": allocation and {"address": hex(allocation.start), "size": allocation.size},
        "host_frames": [{**frame_result(frame), "module": frame.module} for frame in record.host_frames],
    }  # fmt: skip


def _diagnosis(finding: Finding) -> Diagnosis:
    account = hangs.account(finding.payload) if isinstance(finding.payload, Hang) else faults.account(finding)
    byte_offset = finding.payload.byte_offset if isinstance(finding.payload, (AccessFinding, ReportedAccess)) else None
    return {
        "cause": (finding.cause.value or Cause.UNKNOWN).value,
        "expression": account.expression, "index": account.index, "length": account.length,
        "evidence": finding.evidence.value,
        "summary": account.summary, "label": account.label, "details": account.details, "inferred": account.inferred,
        "next": account.next, "byte_offset": byte_offset, "values": account.values,
        "source": source_result(finding.excerpt.value),
        "warp": lane_table.table(finding.lanes) if finding.lanes else None,
        "coordinates": list(account.coordinates) if account.coordinates else None,
        "loaded": [_load(load) for load in finding.loads],
        "root": origin.root_cause(finding), "buffer": _accessed_buffer(finding),
        "candidates": origin.candidates(finding), "conflict": race.conflict(finding),
    }  # fmt: skip


def _library(library: LibraryKernel | None) -> Json | None:
    if library is None:
        return None
    package, frame = library.package, library.frame or Frame()
    return {
        "package": package and package.name, "version": package and package.version, "binary": library.binary,
        "kernel": library.kernel, "generated": bool(library.compiler), "file": frame.file, "line": frame.line,
        "offset": library.offset, "instruction": library.instruction, "source": source_result(library.excerpt),
    }  # fmt: skip


def _process(finding: Finding) -> results.ProcessResult | None:
    process, test = finding.context.process, finding.context.test
    test = test and test.rsplit(" (", 1)[0]  # pytest adds the phase
    return {"pid": process.pid, "command": list(process.command), "test": test} if process else None


def _load(load: Load) -> results.LoadResult:
    address = None if load.address is None else hex(load.address)
    return {"expression": loaded_from(load), "value": load.value, "address": address}


def launch_report(finding: Finding) -> Json:
    """Return the JSON of `fault launch`."""
    recorded = finding.context.launch and finding.context.launch.kernel
    kernel = recorded or next(reversed(finding.where.frames), finding.where.innermost).function
    return {"kernel": kernel, "launch": _launch(finding), "process": _process(finding), "rank": finding.rank}


def source_result(excerpt: Excerpt | None) -> Json | None:
    if excerpt is None:
        return None
    return {**asdict(excerpt), "lines": [{"number": number, "text": text} for number, text in excerpt.lines]}


def _optional_frame(frame: Frame | None) -> results.FrameResult | None:
    return frame_result(frame) if frame else None


def _accessed_buffer(finding: Finding) -> Json | None:
    if isinstance(bad := finding.payload, BadIndex) and (table := bad.indexed):
        return {"name": table.name, "dtype": table.dtype, "shape": list(table.shape), "allocated": None, "freed": None}
    buffer = finding.payload.buffer if isinstance(finding.payload, Descriptor) else finding.context.buffer
    return _buffer(buffer) if buffer else None


def _buffer(buffer: Buffer) -> Json:
    tensor = buffer.tensor
    return {
        "name": tensor and tensor.name, "dtype": tensor and tensor.dtype, "shape": tensor and list(tensor.shape),
        "strides": tensor and [stride // (tensor.item_size or 1) for stride in tensor.strides], "size": buffer.size,
        "allocated": _optional_frame(buffer.allocated), "freed": _optional_frame(buffer.freed),
        "made_by": buffer.made_by and when(buffer.is_for_backward, "the backward pass of ") + buffer.made_by,
    }  # fmt: skip


def _launch(finding: Finding) -> results.LaunchResult | None:
    """Return the launch. A log's frame stands in for one with no line, except in a graph, where it is the replay's."""
    facts, logged = finding.context.launch, finding.where.launch
    return launch_result(facts, logged) if facts else _logged_launch(finding.where)


def _logged_launch(where: FaultLocation) -> results.LaunchResult | None:
    own = where.launch or next(iter(where.launchers), None)
    function, file, line = (own or Frame())[:3]
    launch = results.LaunchResult(function=function, file=file, line=line)
    if where.in_graph:
        replayed = next((frame for frame in where.launchers if frame.line), next(iter(where.launchers), None))
        return {**launch, "graph": {"replay": None, "replayed": _optional_frame(replayed)}}
    if own and not where.launch:
        return {**launch, "stack": list(map(frame_result, where.launchers))}
    return launch if own else None


def launch_result(facts: LaunchFacts, logged: Frame | None = None) -> results.LaunchResult:
    own = facts.stack[0] if facts.stack else Frame()
    if logged and not own.line and not facts.in_graph:
        own = logged._replace(function=logged.function or own.function)
    arguments = enumerate(facts.arguments or (), 1)
    return {
        "function": own.function, "file": own.file, "line": own.line,
        "stack": [frame_result(frame) for frame in facts.stack or ()],
        "number": facts.number,
        "stream": None if facts.stream is None else _DEFAULT_STREAMS.get(facts.stream, hex(facts.stream)),
        "graph": {"replay": facts.replay, "replayed": _optional_frame(facts.replayed)} if facts.in_graph else None,
        "grid": facts.grid and list(facts.grid),
        "block_size": facts.block_size and list(facts.block_size),
        "shared": facts.shared,
        "arguments": [_argument(n, argument, facts.compared) for n, argument in arguments] or None,
        "counters": dict(facts.counters or ()),
        "forward": _optional_frame(facts.forward), "backward": _optional_frame(facts.backward),
    }  # fmt: skip


def _argument(number: int, argument: Argument, compared: int) -> Json:
    value: object = argument.value
    if value is not None and argument.meaning is not Meaning.INTEGER:
        value = f"{value:g}" if argument.meaning is Meaning.REAL else f"{value:#x}"
    return {
        "name": argument.name, "size": argument.size, "value": value,
        "remark": _remark(number, argument, compared),
        "buffer": argument.buffer and _buffer(argument.buffer),
        "offset": argument.offset if argument.buffer else None,
    }  # fmt: skip


def _remark(number: int, argument: Argument, compared: int) -> str | None:
    """Say what is odd about an argument, if anything is."""
    oddities = []
    if argument.tile:
        name, size = argument.tile
        oddities.append(f"that is no multiple of {f'{name} = {size}' if name else f'the block size, {size}'}")
    if argument.earlier:
        oddities.append(f"the {compared:,} before it passed {' or '.join(map(str, argument.earlier))}")
    name = argument.name or f"argument {number}"
    remark = f"{name} is {argument.value}; {', and '.join(oddities)}"
    return None if not oddities else remark if argument.is_relevant else Aside(remark)
