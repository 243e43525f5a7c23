"""What each cause is called and what to do about it, whatever the evidence was."""

from __future__ import annotations

from typing import Sequence

from ..names import identifier, is_library, short_name
from ..reports.model import Frame, Record
from ..results import Diagnosis, FaultResult, FrameResult, Json
from ..source.files import Sources, file_name
from ..source.tree import Node, Source
from .snapshot import StackFrame

_SUMMARIES = {
    "past-end": "Out-of-bounds {access}",
    "before-start": "Out-of-bounds {access}",
    "int32-overflow": "Out-of-bounds {access} from a 32-bit overflow",
    "misaligned": "Misaligned {access}",
    "shared-size": "Shared-memory {access} beyond the launch's size",
    "local-overrun": "Out-of-bounds {access} on a local array",
    "null-pointer": "Null-pointer {access}",
    "host-pointer": "Device {access} through a host pointer",
    "stale-pointer": "Use after free: {access}",
    "assert": "Failed assert",
    "uninitialized": "Read of uninitialized memory",
    "race": "Shared-memory race",
    "barrier": "Barrier error",
}
NEXT_STEPS = {
    "past-end": "Keep the index below the length (index < length), or allocate more.",
    "before-start": "Check the lower bound too (index >= 0), or clamp the index.",
    "int32-overflow": "Do the index arithmetic in 64 bits: cast an operand to size_t before multiplying.",
    "misaligned": "Pad rows to a multiple of the access's size, or use scalar accesses.",
    "shared-size": "Raise the launch's shared-memory size (the third <<<>>> argument); it counts bytes, not elements.",
    "local-overrun": "Keep the index within the local array, or make the array larger.",
    "null-pointer": "Check that this pointer was allocated, and that the allocation succeeded, before the launch.",
    "host-pointer": "Allocate it with cudaMalloc and copy the data over; a pointer inside a struct needs that too.",
    "stale-pointer": "Free the buffer only after its last launch, or allocate it again.",
    "assert": "Find where the offending value is produced; the assert only caught it.",
    "uninitialized": "Write or cudaMemset the whole buffer before this kernel reads it.",
    "race": "Put a __syncthreads() between the write and the other access.",
    "barrier": "Make every thread that the barrier or its mask names reach it, and no others.",
    "unknown": "Let the tool stop on it with every allocation known: cudafault run -- PROGRAM ARGS...",
}
CAUSE_OF_KIND = {"assert": "assert", "initcheck": "uninitialized", "racecheck": "race", "synccheck": "barrier"}


def conclude(diagnosis: Diagnosis, cause: str, access: str | None, problem: str | None) -> None:
    diagnosis["cause"], diagnosis["next"] = cause, diagnosis["next"] or NEXT_STEPS[cause]
    named = problem if problem and problem != "out of bounds" else "Invalid {access}"
    diagnosis["summary"] = _SUMMARIES.get(cause, named).replace("{access}", access or "access")


def frame_result(frame: Frame | StackFrame) -> FrameResult:
    return {"function": frame.function, "file": frame.file, "line": frame.line}


def place(frame: FrameResult) -> str:
    return f"{file_name(frame['file'])}:{frame['line']}" if frame["file"] else "no line information"


def races(record: Record) -> list[str]:
    return [f"It races with the {access} at {place(frame_result(frame))}." for access, frame in record.partners[:4]]


def user_depth(frames: Sequence[Frame | StackFrame]) -> int:
    """The innermost frame in the user's own code."""
    own = [n for n, frame in enumerate(frames) if not is_library(frame.function, frame.file)]
    return next((n for n in own if frames[n].file), own[0] if own else 0)


def fault_result(
    record: Record, frames: Sequence[Frame | StackFrame], diagnosis: Diagnosis, sources: Sources
) -> FaultResult:
    innermost, own = (frames[0], frames[user_depth(frames)]) if frames else (Frame(), None)
    user_frame = None
    if own and not is_library(own.function, own.file):
        printed = (frame.file for frame in record.frames if file_name(frame.file or "") == file_name(own.file or "?"))
        user_frame = frame_result(Frame(own.function and short_name(own.function), next(printed, own.file), own.line))
    if record.frame.file or not innermost.file or record.kind == "assert":
        innermost = record.frame if record.frames else own or innermost
    return {
        "kind": record.kind, "count": 1, "space": record.space, "access": record.access, "size": record.size,
        "function": innermost.function, "file": innermost.file, "line": innermost.line,
        "block": record.block and list(record.block), "thread": record.thread and list(record.thread),
        "address": record.address,
        "user_frame": user_frame,
        "frames": [frame_result(frame) for frame in frames],
        "launch": _launch(record, frames[-1], sources) if frames else None,
        "rank": record.rank, "pattern": None, "diagnosis": diagnosis,
    }  # fmt: skip


def _launch(record: Record, kernel: Frame | StackFrame, sources: Sources) -> FrameResult | None:
    """The host line that launched the kernel: from the report, or else the source's only launch of it."""
    name = identifier(kernel.function)
    for frame in record.host_frames:
        generated = (frame.function or "").startswith("__") or identifier(frame.function) == name
        if frame.file and not generated and not is_library(frame.function, frame.file):
            return frame_result(frame)
    source = sources.get(kernel.file)
    lines = source.launches(name) if source and not source.changed else []
    return {"function": None, "file": kernel.file, "line": lines[0]} if len(lines) == 1 else None


def excerpt(source: Source, line: int, marked: Node | None, earliest: int | None = None) -> Json | None:
    """The lines to show, and the span to underline."""
    if not 0 < line <= len(source.lines):
        return None
    mark = None
    first = last = line
    if marked:
        at = source.line_of(marked.start)
        start = source.start_of(at)
        mark = {"line": at, "start": marked.start - start, "end": min(marked.end - start, len(source.lines[at - 1]))}
        first, last = min(line, at), min(max(line, source.line_of(marked.end)), line + 4)
    if earliest and 0 < first - earliest <= 3:
        first = earliest
    lines = [{"number": n, "text": source.lines[n - 1][:2000]} for n in range(max(first, line - 4), last + 1)]
    return {"path": source.path, "lines": lines, "mark": mark, "changed": source.changed}
