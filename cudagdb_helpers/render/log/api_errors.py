"""Words the host's calls in a log: those that failed, and those that a record's stacks show."""

from __future__ import annotations

import re
from typing import Sequence

from ...binary.ownership import is_library, named_callers
from ...model.kinds import Kind
from ...model.notices import Category, Notice
from ...model.remarks import CallProblem
from ...model.reports import FailedCall, Frame, OtherCause, Record, Report, Witness
from ..next_commands import CHECK_THE_GPU, FIND_IT, find_it
from ..words import Aside, joined, when

_MAX_PROCESSES = 4
_FATAL = (Kind.MEMCHECK, Kind.EXCEPTION, Kind.ASSERT)  # the other tools let a kernel go on

_LATE = "Kernels run asynchronously, so this is an earlier kernel's fault surfacing late"
_WHY_NOT_THE_CAUSE = {
    Witness.WATCHDOG: "NCCL's watchdog thread only noticed it.",
    Witness.LAUNCH: "with CUDA_LAUNCH_BLOCKING=1, the error stays at this launch only if it is the guilty one.",
}
_PROBLEMS = {
    CallProblem.NO_CODE: (
        "The kernel did not run: the program holds no code that this GPU and driver can use.",
        "Build for this GPU (nvcc -arch=native), or install a package that was.",
    ),
    CallProblem.NO_FEATURE: (
        "The kernel needs instructions of one architecture, and it was not built with them.",
        "Build with that architecture's own features, such as -arch=sm_90a and not sm_90, and run on such a GPU.",
    ),
    CallProblem.BAD_LAUNCH: (
        "The kernel did not run.",
        "Check the launch's sizes: none may be 0, a block holds at most 1,024 threads, and shared memory is limited.",
    ),
    CallProblem.TOO_MANY_REGISTERS: (
        "The kernel did not run: a block needs more registers than the GPU has.",
        "Use smaller blocks, or limit the registers with __launch_bounds__.",
    ),
    CallProblem.NO_GPU: ("It found no GPU and driver that it could use.", "cudafault doctor"),
    CallProblem.OUT_OF_MEMORY: (
        "The GPU's memory ran out.",
        "Allocate less, or see what else is using the GPU: nvidia-smi",
    ),
    CallProblem.WATCHDOG: (
        "The display's watchdog ended a kernel that ran for too long.",
        "Look for an endless loop, shorten the kernel, or use a GPU that drives no display.",
    ),
    CallProblem.HARDWARE: ("This is a hardware error, not a bug in a kernel.", CHECK_THE_GPU),
    CallProblem.PEER_OR_HARDWARE: (
        "This may be hardware trouble. It may also be a bad access to another GPU's memory, or a peer that has died.",
        f"Look for an Xid in dmesg, which tells these apart, and for an earlier error on another rank. {CHECK_THE_GPU}",
    ),
}
_OTHER_CAUSES = {
    OtherCause.XID: "That need not be a kernel's fault: the Xid in this log can cause it too.",
    OtherCause.HARDWARE_ERROR: "That need not be a kernel's fault: the hardware error in this log can cause it too.",
    OtherCause.TRAP: "That follows from the other trouble in this log, after which the kernel ends itself.",
}
_TRAPPED = re.compile(r"launch.?fail|illegal.?instruction|\b71[59]\b", re.IGNORECASE)
_ARCHITECTURE = re.compile(r"CUDA arch (?!1300)(\d+)0\b|capability sm_(\d+)")  # ggml says 1300 if it has no idea
_ORDER_THEM = "Order the two: use one stream for both, or make the second wait for an event recorded after the first."
_HOST_SIDE = {
    "Use-after-free": ("Memory may have been used after it was freed: nothing orders the two streams.", _ORDER_THEM),
    "Use-before-alloc": ("Memory was used on a stream that does not wait for its allocation.", _ORDER_THEM),
    "Free-before-alloc": ("Memory was freed on a stream that does not wait for its allocation.", _ORDER_THEM),
    "Fatal UVM": ("A unified-memory access faulted.", FIND_IT),
    "Host API memory access error": (
        "A copy read device memory that was never written.",
        "cudafault run --tool initcheck -- PROGRAM ARGS...",
    ),
}


def of_calls(report: Report) -> list[Notice]:
    """Word the failed calls. Those that only repeat the error of a fault in the log get one short mention."""
    calls, late = list(report.failed_calls.values()), report.late_errors
    if not report.sites or not late:
        return [_of_call(call, report) for call in calls]
    best = min(late, key=lambda call: call.witness is not Witness.SANITIZER)
    mention = Notice(Category.API_ERROR, Aside(f"{_what_failed(best)}: an earlier kernel's fault, surfacing late."))
    if all(fault.first.is_placed_by_host for fault in report.faults):
        mention = Notice(Category.API_ERROR, f"{_what_failed(best)}.", find_it(report))
    return [mention, *(_of_call(call, report) for call in calls if not call.is_late)]


def _of_call(call: FailedCall, report: Report) -> Notice:
    opening = _what_failed(call) + when(call.description, f" ({call.description})")
    meaning, next_step = _late_meaning(call, report) if call.is_late else _own_meaning(call, report)
    callers = ", from ".join(map(_place, call.callers or named_callers(call.host_frames)[:1]))
    reporter = "The launch that reported it is at" if call.witness is Witness.LAUNCH else "It was called from"
    reporter = "The kernel says so at" if call.traps else reporter
    message = joined(" ", f"{opening}.", meaning, callers and f"{reporter} {callers}.")
    return Notice(Category.API_ERROR, message, next_step)


def _what_failed(call: FailedCall) -> str:
    if call.witness is Witness.SANITIZER:
        return f"{call.function} returned {call.error}"
    if call.witness is Witness.DRIVER:
        return f"The driver refused a call: {call.error}"
    if call.witness is Witness.BACKTRACE:
        return "A backtrace that starts in libcuda shows where the host was waiting"
    named, more = call.processes[:_MAX_PROCESSES], len(call.processes) - _MAX_PROCESSES
    who = ", ".join(named).capitalize() + (f" and {more:,} more" if more > 0 else "") or "The program"
    device = "" if call.device is None else f" on device {call.device}"
    return f'{who} saw "{call.error}"{device}' + (f", in {call.function}" if call.function else "")


def _late_meaning(call: FailedCall, report: Report) -> tuple[str, str | None]:
    other = report.other_cause
    if other and (other is not OtherCause.TRAP or _TRAPPED.search(call.error)):
        return _OTHER_CAUSES[other], None
    why = _WHY_NOT_THE_CAUSE.get(call.witness, "the call that reports it is not the cause.")
    return f"{_LATE}: {why}", find_it(report)


def _own_meaning(call: FailedCall, report: Report) -> tuple[str, str | None]:
    if call.problem is CallProblem.NO_CODE and (match := _ARCHITECTURE.search(call.error)):
        architecture = f"sm_{match[1] or match[2]}"
        return _PROBLEMS[call.problem][0], f"Build it for {architecture}, or install a package that was built for that."
    if call.problem:
        meaning, next_step = _PROBLEMS[call.problem]
        return meaning, None if call.witness is Witness.DRIVER else next_step
    if call.witness is Witness.PROGRAM or call.witness is Witness.LAUNCH:
        if any(fault.first.kind in _FATAL for fault in report.faults):
            return "It may follow from the fault: once a kernel has failed, its process's later calls fail too.", None
        if report.other_cause or report.late_errors:
            return "It may follow from another error in this log.", None
        return "The log does not show what led to it.", find_it(report)
    return "", call.function and f"Check the arguments and the result of {call.function}."


def _place(frame: Frame) -> str:
    return f"{frame.file[-200:]}:{frame.line or '?'}" if frame.file else (frame.function or "")[:200]


def own_place(stack: Sequence[Frame]) -> str | None:
    """Return the place of a host stack's innermost frame in the program's own code."""
    placed = (frame for frame in stack if frame.file and not is_library(frame.function, frame.file))
    best = next(placed, next(iter(named_callers(stack)), None))
    return best and f"{'at' if best.file else 'in'} {_place(best)}"


def of_host_stacks(record: Record) -> Notice:
    """Word what a record says of its buffer, and of the host's calls that allocated, freed and used it."""
    is_located = record.headline and record.thread is not None
    meaning, next_step = _HOST_SIDE.get("" if is_located else record.headline or "", (None, None))
    buffer = record.allocation and f"The buffer is {record.allocation.size:,} bytes at {record.allocation.start:#x}."
    places = [(event.value, own_place(stack)) for event, stack in record.host_stacks.items()]
    events = " and ".join(f"{event} {place}" for event, place in places if place)
    unlocated = when(record.thread is None, "The log names no thread for it.")
    message = joined(" ", meaning, buffer, events and f"It was {events}.", unlocated)
    return Notice(Category.of(record.kind) or Category.MEMCHECK, message, next_step)
