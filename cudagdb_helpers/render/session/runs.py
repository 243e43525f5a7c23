"""Words the runs of the program: their names and outcomes, and what a search did and didn't cover."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Sequence

from ...model.events import GuardSide
from ...model.explanation import RunSummary
from ...model.hangs import JobFinding
from ...model.notices import Category, Notice
from ...model.progress import FaultFound, ProgressEvent, RunEnded, RunStarted, Tracing
from ...model.remarks import RemarkKind
from ...model.runs import Cutoff, Dump, Outcome, Purpose, Retry, RunSpec
from ..hang import describe
from ..words import when
from . import coverage

DEBUGGER = "under cuda-gdb"
LOOKING = ProgressEvent("The log locates no fault, so it is looked for.")
MAY_REPEAT = ProgressEvent("The program may run several times; --max-runs bounds that.")
INTERRUPTED = Notice(Category.INTERRUPTED, "The investigation was interrupted; this is what it had found.")
TRACING = Tracing("The bad value came from memory; looking for what wrote it.")
_PURPOSES: dict[Purpose | Retry, str] = {
    Purpose.OVERRUN: "so that the GPU traps an overrun",
    Purpose.UNFILLED: "without filling new memory",
    Retry.OWN_GRAPHS: "with no scans in the graphs that it captures",
    Retry.MEANT_NAN: "past a NaN that the program writes on purpose",
    Purpose.UNDERRUN: "for an access before a buffer's start",
    Retry.SANITIZER_CRASH: "since the sanitizer itself crashed",
    Retry.LOST_REPORT: "since memcheck gave no report of that exception",
    Retry.SHARED_BUFFERS: "sparing the buffers that it shares between processes",
    Purpose.AS_IT_IS: "since guards can hide a use after free",
    Purpose.HANG: "to see whether it hangs without guards",
    Purpose.RATE: "to see how often it fails",
    Purpose.WRAPPER: "to see it fail there",
    Purpose.COMPARISON: "to compare",
    Purpose.ASKED: "as asked",
    Purpose.BAD_ACCESS: "to find a bad access",
    Purpose.MEMCHECK_AFTER_GUARDS: "for what guards can't see",
    Purpose.MEMCHECK_POOLS_OFF: "since an overrun can hide in a neighbour or a pool",
    Purpose.THREADS: "to learn which threads fault",
    Purpose.BAD_INDEX: "testing PyTorch's indices on their way in",
    Purpose.DUMP: "to see the faulting warp",
    Retry.SMALLER_DUMP: "with a smaller dump",
    Retry.STALL: "with no dump, which may be what kept cuda-gdb from looking at it",
    Purpose.STOP: "to stop on the thread",
    Purpose.CAPTURE: "as far as the launch",
    Purpose.RECAPTURE: "to capture the guilty launch before it runs",
    Purpose.REPLAY: "on a replay",
    Purpose.HOST_BACKTRACE: "for the host backtrace",
}
_GUARDS = {GuardSide.AFTER: "guards after each buffer", GuardSide.BEFORE: "guards before each buffer"}
_CUTOFFS = {
    Cutoff.TIMEOUT: "no end after {:.0f} s",
    Cutoff.DISK_FULL: "the disk was nearly full",
    Cutoff.UNSEEN: "it stalled",
    Cutoff.STUCK_AFTER_FAULT: "it stalled after a kernel's fault",
    Cutoff.HUNG_WITH_GUARDS: "it hung",
}

NO_SANITIZER = Notice(
    Category.DEGRADED, "compute-sanitizer was not found, so only hardware exceptions can be caught.", "cudafault doctor"
)
SEEN_ONLY_UNPOOLED = Notice(
    Category.SETTINGS, "memcheck sees this only with --padding and the frameworks' memory pools off."
)
UNFINISHED = Notice(Category.COVERAGE, "No fault was seen, but not every check ran to its end.")
KERNEL_LEFT_RUNNING = Notice(
    Category.COVERAGE,
    "No fault was seen, but a process ended abruptly without waiting for its last kernel, which was not checked.",
    "Have it synchronise before it ends, or run without --quick.",
)
UNEXPLAINED_NAN = Notice(
    Category.COVERAGE,
    "A NaN came to the host or was printed, but where it was made is unknown, because not all work could be scanned.",
    "If the program means to have it, add --allow-nan.",
)
MANY_MEANT_NANS = Notice(
    Category.COVERAGE,
    "The program writes NaNs on purpose in so many places that the search for others was given up.",
    "Add --allow-nan.",
)
LAUNCH_FAILED = Notice(Category.COVERAGE, "No fault was seen, but a kernel failed to launch, so it was not checked.")
NO_KERNEL = Notice(Category.COVERAGE, "No fault was seen, but no kernel was seen to run.", "cudafault doctor")


def run_name(spec: RunSpec) -> str:
    if spec.tool:
        name = spec.tool + when(spec.settings.padding, " with padding and no pools")
        name += when(spec.kernels, " on the suspect kernel")
        return name + when(spec.dump != Dump.NONE, ", writing a dump")
    if spec.wrapper:
        return f"under {os.path.basename(spec.wrapper[0])}"
    return f"with {_GUARDS[spec.settings.guard]}" if spec.settings.guard else "the program alone"


def announcement(number: int, name: str, purpose: Purpose | Retry) -> RunStarted:
    return RunStarted(f"Run {number}: {name}, {_PURPOSES[purpose]}.", number=number, name=name)


def ended(run: RunSummary) -> RunEnded:
    return RunEnded(f"  {run.outcome} ({run.seconds:.1f} s)", **run._asdict())


def found(title: str) -> FaultFound:
    return FaultFound(f"Found: {title}.", headline=title)


def interrupted(folder: object) -> ProgressEvent:
    return ProgressEvent(f"Interrupted. What was gathered is in {folder}; `cudafault explain` reopens it.")


def outcome(run: Outcome) -> str:
    if run.cutoff is Cutoff.CAPTURED or (run.spec.wanted and run.replayable):
        return "it came to the launch"
    if run.found_silent_fault or run.cutoff is Cutoff.FOUND:
        return "a NaN or unwritten memory" if run.spec.settings.scans else "a race"
    if run.cutoff:
        return f"ended early: {_CUTOFFS[run.cutoff].format(run.seconds)}"
    if run.found_fault:
        return "found a fault" if run.report.sites else "a GPU exception"
    if run.report.remarks(RemarkKind.TOOL_FAILURE):
        return "the sanitizer checked nothing"
    if run.sanitizer_crashed:
        return f"compute-sanitizer itself crashed ({run.crash})"
    how = run.crash or (f"signal {-run.status}" if run.status < 0 else f"exit status {run.status}")
    checked = when(run.report.starts, ", 0 errors in device code")
    return (f"failed: {how}{when(run.saw_gpu_error, ', with a CUDA error')}" if run.failed else "passed") + checked


def no_recorder(reason: str) -> Notice:
    return Notice(Category.DEGRADED, f"No recorder, because {reason}. So there are no guards, and no launch is known.")


def guards_abandoned(run: Outcome) -> Notice:
    why = f"The run with {_GUARDS[run.spec.settings.guard]} proves nothing ({outcome(run)})"
    if run.device_error:
        message = f"{why}: guards align a buffer to 16 bytes, and this program seems to need more."
        return Notice(Category.COVERAGE, message)
    return Notice(Category.COVERAGE, f"{why}; it may not work with memory pools off. It ends with: {run.last_line}")


def unguarded(count: int) -> Notice:
    return Notice(
        Category.COVERAGE,
        f"{count:,} allocation(s) had no guard: they were managed, pinned, mapped by the program, shared between "
        "processes, from a special pool or a graph's own, or memory ran short.",
    )


def unrecorded(count: int) -> Notice:
    return Notice(
        Category.COVERAGE,
        f"{count:,} process(es) that used CUDA could not be recorded, so a fault in them may have been missed.",
        "Have each child keep LD_PRELOAD and the CUDAFAULT_ variables, and let it write to the evidence folder.",
    )


def hung_with_guards(guard: GuardSide, job: JobFinding) -> Notice:
    message = f"It hung with {_GUARDS[guard]}, and is not known to hang without them, so they may be the cause."
    next_step = "cudafault watch --stall SECONDS -- PROGRAM ARGS..."
    return Notice(Category.STALL, f"{message} {describe.state(job)}", next_step)


def trapped_by(guard: GuardSide) -> Notice:
    return Notice(Category.SETTINGS, f"It was found with {_GUARDS[guard]} and the frameworks' memory pools off.")


def sanitizer_stopped(run: Outcome) -> Notice:
    next_step = None if run.cutoff == Cutoff.STUCK_AFTER_FAULT else "Raise --timeout, or narrow it with --kernel."
    return Notice(Category.DEGRADED, f"The sanitizer {outcome(run)}.", next_step)


def under_wrapper(wrapper: str, plain: Outcome | None) -> Notice:
    if plain is None:
        without = "No run was left to try it without the wrapper."
    elif plain.failed:
        without = "It fails without the wrapper too."
    else:
        without = "It passes without the wrapper, which changes timing and memory layout."
    return Notice(Category.WRAPPER, f"A kernel faulted under {wrapper}. {without}")


def limit_reached(limit: int | None, name: str) -> str:
    return f"the limit of {limit} run(s) was reached before: {name}"


def out_of_runs(limit: int | None, wanted: RunSpec) -> Notice:
    message = f"No fault was found: {limit_reached(limit, run_name(wanted))}."
    return Notice(Category.DEGRADED, message, "Raise --max-runs.")


def step_failed(step: str, error: Exception, suggests_doctor: bool) -> Notice:
    message = f"No {step}, because {str(error).rstrip('.')}."
    return Notice(Category.DEGRADED, message, "cudafault doctor" if suggests_doctor else None)


def dump_kept(dump: Path) -> Notice:
    next_step = f"cudafault explain {shlex.quote(str(dump))}"
    return Notice(Category.DEGRADED, "A kernel raised an exception, and its dump is kept.", next_step)


def rate(failures: int, runs: int) -> Notice:
    return Notice(Category.RATE, f"It failed in {failures} of {runs} runs by itself.")


def fails_alone(run: Outcome, runs: Sequence[Outcome]) -> Notice:
    if run.cutoff == Cutoff.DISK_FULL:
        message = "The run was ended, because the disk was nearly full."
        return Notice(Category.DEGRADED, message, "Free some, or move --out.")
    why = "a CUDA error that left no dump" if run.saw_gpu_error else outcome(run)
    checks = coverage.ruled_out([each for each in runs if not each.cutoff])
    other = next(
        (each for each in runs if not each.cutoff and (each.status, each.last_line) != (run.status, run.last_line)),
        None,
    )
    next_step = (
        "Compare each kernel's result with a reference; --out DIR keeps all that the runs print." if checks else None
    )
    if run.cutoff:
        next_step = "Raise --timeout, or give the program less work."
    elif other and other.passed:
        next_step = "Look for a race in global memory, or for a missing wait; --repeat N gives the rate of failure."
    message = f"The program fails by itself ({why}), but no fault was found on the GPU. It ends with: {run.last_line}"
    message += when(checks, f" Ruled out, as far as it ran: {checks}.")
    if other and not run.cutoff:
        message += f" The runs differed: the one {run_name(other.spec)} ({outcome(other)}) ends with: {other.last_line}"
    return Notice(Category.PROGRAM_FAILED, message, next_step)


def fails_when_filled(run: Outcome) -> Notice:
    message = (
        "It fails only when new GPU memory is filled with a pattern, so it may depend on memory that was never "
        f"written. No such use was traced. It ends with: {run.last_line}"
    )
    return Notice(Category.PROGRAM_FAILED, message, "cudafault run --tool initcheck -- PROGRAM ARGS...")


def tool_induced(failed: Outcome, passes_memcheck: bool) -> Notice:
    message = (
        f"It fails only with a tool ({run_name(failed.spec)}) and passes by itself"
        f"{when(passes_memcheck, ' and under memcheck')}, so the tool is the likely cause. "
        "That is a likelihood, not a proof: a tool also changes timing and memory layout."
    )
    return Notice(Category.TOOL_INDUCED, message, "Try another version of the tool or the driver.")


def clean(passed: Sequence[Outcome], kernel: str | None) -> Notice:
    launches, unchecked = max(run.launches for run in passed), coverage.not_checked(passed, kernel)
    message = f"{launches:,} kernel launch(es) ran. Ruled out: {coverage.ruled_out(passed)}. Not checked: {unchecked}."
    return Notice(Category.COVERAGE, message)


def shared_out(folder: str) -> Notice:
    message = f"Another run used this folder at the same time; its faults, from {folder}, are included."
    return Notice(Category.SHARED_OUT, message)


def same_site(dump: str) -> Notice:
    return Notice(Category.RANKS, f"{dump} has a fault at the same place as an earlier dump, and is not shown again.")
