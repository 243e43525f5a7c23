"""Words what happens to a watched job, and what the folder that it leaves shows."""

import shlex
from pathlib import Path
from typing import Sequence

from ...binary.names import short_name
from ...model.events import Ending, GuardSide, Launch, ProcessFacts
from ...model.notices import Category, Notice
from ...model.runs import FailedProcess
from ..next_commands import FIND_IT
from ..words import count, process_name

_UNPACKERS = {".gz": "gunzip", ".xz": "unxz"}  # cuda-gdb opens only a plain dump

PASS_PROVES_NOTHING = (
    "No fault was seen. While it waits to write a dump, the GPU drops an overrun by a kernel's very last store; "
    "a job that is watched with no dump is checked for those too."
)
NOTHING_WATCHED = Notice(
    Category.COVERAGE,
    "No journal in this folder shows a kernel's fault, and there is no dump. If the job left one, copy it here too.",
)
MISALIGNED_UNDER_GUARDS = Notice(
    Category.COVERAGE,
    "A kernel made a misaligned access, which may be the guards' doing: they align a buffer to only 16 bytes.",
    "Watch the job without --guard.",
)


def overdue(process: ProcessFacts, launch: Launch, seconds: float, folder: Path) -> str:
    kernel = short_name(launch.kernel) if launch.kernel else "a kernel"
    who = process_name(process.rank, process.pid)
    return (
        f"cudafault: {who} launched {kernel} over {count(round(seconds / 60), 'minute')} "
        "ago, and has not seen it finish. The job is left to run. To see where it waits:\n"
        f"  cudafault look {shlex.quote(str(folder))}"
    )


def evidence_kept(folder: Path) -> str:
    return f"The evidence is in {folder}; `cudafault explain` reads that folder anywhere."


def outlived(folder: Path) -> str:
    return f"The job has left a process that still uses CUDA. If that faults, its evidence will be in {folder}."


def failures_dropped(processes: int) -> Notice:
    message = f"{processes:,} more process(es) failed later. Their files were deleted, to save space."
    return Notice(Category.RANKS, message)


def dump_to_open(failure: FailedProcess) -> Notice:
    left, path = f"The fault in {process_name(failure.rank, failure.pid)} left a dump.", str(failure.dump)
    if unpacker := _UNPACKERS.get(Path(path).suffix):
        return Notice(Category.DUMP, f"{left} Unpack it in a shell, and load again.", f"{unpacker} {shlex.quote(path)}")
    return Notice(Category.DUMP, left, f"target cudacore {path}")


def failed_first(failures: Sequence[FailedProcess], left_out: int = 0) -> Notice:
    who = process_name(failures[0].rank, failures[0].pid)
    more = f" {left_out} later fault(s) are not shown." if left_out > 0 else ""
    return Notice(Category.RANKS, f"{len(failures)} processes failed; by their hosts' clocks, {who} was first.{more}")


def unexplained(failure: FailedProcess) -> Notice:
    who = process_name(failure.rank, failure.pid)
    return Notice(Category.DEGRADED, f"A kernel faulted in {who}, but its files don't show where.", FIND_IT)


def aborted(processes: Sequence[ProcessFacts]) -> Notice:
    """Name one of the processes that aborted and have no dump, preferring one that the driver aborted."""
    first = max(processes, key=lambda process: process.ending)
    who = process_name(first.rank, first.pid).capitalize()
    if first.ending == Ending.ABORTED_BY_DRIVER:
        message = f"{who} was aborted by the driver, as happens after a kernel's fault, but its dump is missing."
    else:
        message = f"{who} aborted. Whether a kernel had faulted is unknown, because it has no dump here."
    next_step = "If the job left a dump, give it to `cudafault explain` with the journal."
    return Notice(Category.DEGRADED, message, next_step)


RUN_FOR_INSTRUCTION = Notice(
    Category.ORIGIN,
    "The instruction is unavailable, because it takes a replay of that launch from before it ran.",
    "cudafault run -- PROGRAM ARGS...",
)


def nan_seen(title: str, folder: Path) -> str:
    return f"cudafault: {title}. The job goes on; the rest is shown when it ends, and is kept in {folder}."


def unscanned(skipped: int, scanned: int, guard: GuardSide) -> str:
    remedy = "" if guard else " The arrays in CuPy's and Numba's pools have a type only with --guard."
    return (
        f"cudafault: {skipped:,} of {skipped + scanned:,} launches were not scanned for NaNs, because their buffers "
        f"have no known type or can't be scanned.{remedy}"
    )
