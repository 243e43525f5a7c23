"""Words a live stop: how sure it is, or why there was none."""

from __future__ import annotations

import math

from ...model.events import DEVICE_ERRORS
from ...model.explanation import RunSummary
from ...model.notices import Category, Notice
from ...model.reports import Record
from ...model.results import Json
from ...model.stops import Decision, Stop, StopEnding, Unconfirmed
from ..words import count, thread_name

AT_STORE = "Stopped just before the store that wrote the bad value. `fault origin` goes on from here."
_AFTER_MISSED_ERROR = "Try again, or use `cudafault run -- PROGRAM ARGS...`, which finds a fault with no debugger."
_DOUBTS = {
    Unconfirmed.NO_ADDRESS: "its address is unavailable, because {}",
    Unconfirmed.LOW_BITS_ONLY: "only the low bits of its address can be compared with the report's",
    Unconfirmed.INSIDE_NEIGHBOUR: "it is where the report says, but inside another allocation",
    Unconfirmed.FREED_IN_STREAM: "its memory was freed in stream order, and this kernel may come before that",
    Unconfirmed.UNSEEN_MEMORY: "it lies in memory whose allocation was not seen",
    Unconfirmed.OTHER_SIZES: "the access is bad, but this run has no allocation of the size that the report gives",
    Unconfirmed.FIRST_MATCH: "it is this thread's first pass that meets the condition",
    Unconfirmed.NOT_EVALUATED: "the condition could not be evaluated, because {}",
    Unconfirmed.UNLIKE_THE_JOB: "this replay may not do what the job did",
}
#: For each ending: the state as the JSON names it, the message, and the next step.
_ENDINGS = {
    StopEnding.AT_FAULT: ("at-fault", "", None),
    StopEnding.AT_STORE: ("at-store", AT_STORE, None),
    StopEnding.EXCEPTION: ("exception", "Stopped by a hardware exception; the kernel can't go on.", None),
    StopEnding.EARLY_EXCEPTION: (
        "exception",
        "Stopped by a hardware exception before the reported thread was caught; the kernel can't go on.",
        None,
    ),
    StopEnding.STUCK: ("stuck", "cuda-gdb failed while it waited for the stop. {detail}", "fault recover"),
    StopEnding.SIGNAL: ("signal", "The program stopped on {detail}, on the host, before any GPU fault.", "backtrace"),
    StopEnding.OTHER_BREAKPOINT: ("stopped", "The program stopped at another breakpoint first.", "continue"),
    StopEnding.NO_GPU_CODE: (
        "no-device-debugging",
        "{ended}cuda-gdb saw no GPU code. It ran none, ran it in a child process that did not get to the fault, "
        "or device debugging doesn't work here. {detail}",
        "cudafault doctor",
    ),
    StopEnding.NO_EXCEPTION: ("exited", "{ended}no exception was raised.", "cudafault run -- PROGRAM ARGS..."),
    StopEnding.NO_SITE: (
        "not-found",
        "{ended}it loaded no code that has the site in {detail}.",
        "Check that the report is from this program.",
    ),
    StopEnding.NO_BREAKPOINT: ("not-found", "{ended}the breakpoint could not be set.", "fault break"),
    StopEnding.NO_BAD_HIT: (
        "exited",
        "{ended}{detail} {passes}.",
        "Check the arguments and environment against the report's run; or the fault is fixed.",
    ),
}


def reported_thread(record: Record) -> str:
    return thread_name(record.block, record.thread) if record.block and record.thread else "its threads"


def at_fault(decision: Decision | None) -> str:
    if decision is None or decision.unconfirmed is None:
        return "Stopped just before the faulting access."
    unconfirmed = _DOUBTS[decision.unconfirmed].format(decision.reason)
    return f"Stopped on the thread, but not confirmed as the faulting execution: {unconfirmed}."


def stop_message(stop: Stop) -> str:
    how = "killed by a signal" if stop.exit_status is None else f"exit status {stop.exit_status}"
    passes = f"passed the site harmlessly whenever it was checked ({count(stop.harmless_hits, 'time')})"
    message = _ENDINGS[stop.ending][1].format(
        ended=f"The program ended ({how}) without the stop: ",
        detail=stop.detail,
        passes=passes if stop.harmless_hits else "was not seen at the site",
    )
    if stop.missed_error:
        error = DEVICE_ERRORS.get(stop.missed_error, "a failed assert")
        message += f" A kernel did fail ({error}), but cuda-gdb missed that."
    return message.strip() or at_fault(stop.decision)


def _next_step(stop: Stop) -> str | None:
    return _AFTER_MISSED_ERROR if stop.missed_error else _ENDINGS[stop.ending][2]


def stop_result(stop: Stop) -> Json:
    return {
        "state": _ENDINGS[stop.ending][0],
        "message": stop_message(stop),
        "next": _next_step(stop),
        "confirmed": bool(stop.decision and not stop.decision.unconfirmed),
        "gated": stop.gated,
        "harmless_passes": stop.harmless_hits,
        "replayed": stop.replayed,
    }


def run_summary(name: str, seconds: float, stop: Stop) -> RunSummary:
    return RunSummary(name, seconds, _ENDINGS[stop.ending][0].replace("-", " "))


def no_stop(stop: Stop) -> Notice:
    return Notice(Category.NO_STOP, stop_message(stop), _next_step(stop))


def waiting_for_block(reached: int, wanted: int, passes: int, seconds_left: float | None) -> str:
    left = "" if seconds_left is None else f"; about {math.ceil(seconds_left):,} s to go"
    return f"At block {reached:,}, waiting for block {wanted:,}; {passes:,} harmless passes so far{left}."


def launches_so_far(launches: int) -> str:
    return f"Kernel launches so far: {launches:,}."
