"""Words what a log says besides its faults, each thing with the next step that fits it."""

from __future__ import annotations

import shlex

from ...model.kinds import KnownProblem
from ...model.notices import Category, Notice
from ...model.remarks import DebuggerFailure, DebuggerFailureKind, Remark, RemarkKind, Xid
from ...model.reports import MAX_NOTICES, JobEnding, LogMessage, Report
from ..next_commands import FIND_IT, WATCH_FOR_A_STALL, WHOLE_LOG, find_it
from ..words import count, joined, when
from . import hangs, known_problems
from .api_errors import of_calls, of_host_stacks, own_place
from .xids import of_xid

#: Each kind of remark's notice, with places for the log's own words.
_REMARKS = {
    RemarkKind.LEAK: Notice(Category.LEAK, "{text}: memory that was never freed.", "Free it before the context ends."),
    RemarkKind.UNUSED_MEMORY: Notice(
        Category.INITCHECK,
        "Some allocated memory was never written. That is waste, not a bad access. {text}.",
        "Allocate less, or run without --track-unused-memory.",
    ),
    RemarkKind.TOOL_FAILURE: Notice(
        Category.TOOL_FAILURE, "The sanitizer did not check the program, or not all of it: {text}", "cudafault doctor"
    ),
    RemarkKind.UNKNOWN_ERROR: Notice(
        Category.UNEXPLAINED,
        "The sanitizer reported an error of a kind that cudafault doesn't know: {text}",
        "Read that record in the log itself.",
    ),
    RemarkKind.CUT_RECORD: Notice(Category.UNREADABLE, "A record is cut off or mixed with another{ending}", WHOLE_LOG),
    RemarkKind.CUT_ASSERT: Notice(Category.UNREADABLE, "An assert's line is cut off: {text}", WHOLE_LOG),
    RemarkKind.CUT_XML: Notice(Category.UNREADABLE, "The XML could be read only in part: {text}.", WHOLE_LOG),
    RemarkKind.UNLOCATED: Notice(
        Category.MEMCHECK, "A record names no thread, as in a suppression file: {text}", FIND_IT
    ),
    RemarkKind.COMPILED_BOUNDS_CHECK: Notice(
        Category.ASSERT,
        "This assert is a bounds check that torch.compile made: an index is outside a dimension {size}.",
        "Run without compilation (TORCHDYNAMO_DISABLE=1) to have the operator named.",
    ),
    RemarkKind.DEBUGGERS_EXCEPTION: Notice(
        Category.CUDA_GDB_EXCEPTION, "cuda-gdb caught {text}; no thread is named.", FIND_IT
    ),
    RemarkKind.DRIVERS_EXCEPTION: Notice(
        Category.CUDA_GDB_EXCEPTION, "The driver caught {text}; it names no thread.", FIND_IT
    ),
    RemarkKind.DUMPS_FRAME: Notice(Category.CUDA_GDB_EXCEPTION, "The faulting warp was in {text}."),
    RemarkKind.DUMP_WRITTEN: Notice(
        Category.CUDA_GDB_EXCEPTION, "The driver wrote a dump.", "cudafault explain {quoted}"
    ),
}
#: What each of cuda-gdb's own failures costs, and the command to go on with.
_FAILURES = {
    DebuggerFailureKind.BAD_READ: (
        "one address could not be read, which is often the bad access itself; the session is fine",
        "fault explain",
    ),
    DebuggerFailureKind.LOST_WARP: (
        "cuda-gdb could not read some of the GPU's state; other warps may be fine",
        "fault status",
    ),
    DebuggerFailureKind.REFUSED: (
        "that thread is not on the GPU now, so the focus, and every value printed next, is still the old thread's",
        "info cuda threads",
    ),
    DebuggerFailureKind.STUCK: ("cuda-gdb lost track of the program while it waited for a stop", "fault recover"),
    DebuggerFailureKind.NO_DEVICE: (
        "cuda-gdb and the driver don't work together, so kernels can't be debugged",
        "cudafault doctor",
    ),
    DebuggerFailureKind.DEAD: ("cuda-gdb itself failed", "cudafault setup"),
}
_FIND_THE_KILLER = "Find what killed it: dmesg or the scheduler's log shows a memory limit or a cancel."
_ENDINGS = {
    JobEnding.TIME_LIMIT: ("ran out of time", WATCH_FOR_A_STALL),
    JobEnding.KILLED: ("was killed", _FIND_THE_KILLER),
    JobEnding.CRASHED: ("crashed", None),
    JobEnding.FAILED: ("failed", None),
}


def of_report(report: Report, has_fault: bool = False) -> list[Notice]:
    """Return a log's notices. With `has_fault`, other evidence shows a fault, so a quiet log is not remarked on."""
    messages = {notice[:2]: notice for notice in map(_of_message, report.messages)}
    notices = [*of_calls(report), *messages.values(), *([hangs.of_timeouts(report)] if report.timeouts else [])]
    notices += [*_of_ending(report), *([] if has_fault else _of_counts(report))]
    if len(notices) > MAX_NOTICES or len(report.messages) > MAX_NOTICES:
        notices[MAX_NOTICES:] = [Notice(Category.TRUNCATED, f"Only the first {MAX_NOTICES} notices are listed.")]
    notices += [Notice(Category.BAD_INPUT, problem) for problem in report.refused]
    if report.unprinted:
        message = f"{count(report.unprinted, 'more error')} were not printed in the log."
        notices.append(Notice(Category.TRUNCATED, message))
    if report.unreadable > 1:
        notices.append(Notice(Category.UNREADABLE, f"{report.unreadable:,} records could not be read in full."))
    return notices


def _of_message(message: LogMessage) -> Notice:
    if isinstance(message, Remark):
        return of_remark(message)
    if isinstance(message, Xid):
        return of_xid(message)
    return of_failure(message) if isinstance(message, DebuggerFailure) else of_host_stacks(message)


def of_failure(failure: DebuggerFailure) -> Notice:
    meaning, next_step = _FAILURES[failure.kind]
    known = joined(", ", *(f"{axis} {value}" for axis, value in failure.coordinates), failure.code)
    return Notice(Category.DEBUGGER_FAILURE, f'"{failure.text}": {meaning}{when(known, f" ({known})")}.', next_step)


def of_remark(remark: Remark) -> Notice:
    text, (category, message, next_step) = remark.text, _REMARKS[remark.kind]
    size = f"of {text}" if text.isdigit() else "whose size is set at run time"
    words = {"text": text, "quoted": shlex.quote(text), "ending": f": {text}." if text else ".", "size": size}
    next_step = next_step and next_step.format(**words)
    meaning, allocated = None, own_place(remark.host_frames)
    if category is Category.CUDA_GDB_EXCEPTION and (problem := KnownProblem.named_in(text)):
        meaning, next_step = known_problems.GUIDANCE[problem].meaning, known_problems.next_step(problem, True)
    notes = (f"{note.rstrip('.')}." for note in remark.notes)
    message = joined(" ", message.format(**words), meaning, *notes, allocated and f"It was allocated {allocated}.")
    return Notice(Category.of(remark.category) or category, message, next_step)


def _of_ending(report: Report) -> list[Notice]:
    """Say how the job ended: always for a host crash, and otherwise only if the log doesn't show why."""
    if report.ending is None:
        return []
    ending, line = report.ending
    if ending is JobEnding.SEGFAULT:
        message = "The program crashed on the host (a segmentation fault)."
        return [Notice(Category.HOST_CRASH, message, "cudafault run --repeat 5 -- PROGRAM ARGS...")]
    if report.sites or report.has_notices:
        return []
    if ending is JobEnding.DOUBTFUL:
        message = f'A line may show a failure ("{line}").'
        return [Notice(Category.PROGRAM_FAILED, message, FIND_IT)] if report.errors == 0 else []
    what, next_step = _ENDINGS[ending]
    message = f'The program {what} ("{line}"), and no GPU fault was recognised: its kernels may not all have run.'
    return [Notice(Category.PROGRAM_FAILED, message, next_step or "Fix the program's own error, then: " + FIND_IT)]


def _of_counts(report: Report) -> list[Notice]:
    """Say what the sanitizer's summary amounts to, in a log that has no fault."""
    if report.sites or not report.logs:
        return []
    if report.errors and report.unexplained == report.errors and not report.unknown_records and not report.unreadable:
        message = f"The log counts {count(report.errors, 'error')}, but holds no record that could be read."
        return [Notice(Category.UNREADABLE, message, WHOLE_LOG)]
    if report.unexplained > report.unknown_records + report.unreadable + report.unprinted:
        message = f"The log counts {report.errors:,} errors, and no record was found for {report.unexplained:,}."
        return [Notice(Category.UNREADABLE, message, WHOLE_LOG)]
    return [] if report.has_notices or _of_ending(report) else [_of_quiet_log(report)]


def _of_quiet_log(report: Report) -> Notice:
    if report.interrupted:
        return hangs.of_interruption(report.interrupted)
    if 0 < report.summaries < report.starts:
        message = f"The sanitizer started {report.starts} times, but only {report.summaries} of them reached a summary."
        return Notice(Category.NO_FAULT, message, WHOLE_LOG)
    if report.errors == 0:
        message = "The log reports 0 errors. An overrun into a neighbouring allocation or a pool would not show in it."
        return Notice(Category.COVERAGE, message, FIND_IT)
    if report.starts:
        message = "The log shows no fault, but it ends before the sanitizer's summary."
        return Notice(Category.NO_FAULT, message, WHOLE_LOG)
    return Notice(Category.NO_FAULT, "No CUDA fault or sanitizer record was recognised in the log.", find_it(report))
