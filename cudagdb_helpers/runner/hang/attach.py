"""Samples a running job without harming it: attaches cuda-gdb to each process, reads it, and detaches."""

import os
import signal
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from ...diagnosis.explain.pipeline import Evidence, explain
from ...diagnosis.hangs import stuck_job
from ...diagnosis.hangs.stuck_job import SampledProcess
from ...model.errors import FaultError, tolerated
from ...model.events import ProcessFacts
from ...model.explanation import Explanation
from ...model.hangs import HostWait, JobFinding, ProcessSample
from ...recorder.folder import listing_of, timelines_in
from ...recorder.timeline import Timeline
from ...source.locate import Sources
from ...toolchain import processes
from ..gdb import mi, session
from ..options import Options
from . import python_stacks

_INTERVAL = 1.0  # seconds for which a process runs freely between two samples
_COMMAND_SECONDS = 120  # seconds for one command: ending cuda-gdb in the middle of one may leave the GPU suspended
_MAX_PROCESSES = 16
_WORLD_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS")
_NEVER_AWAITED = {
    signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT, python_stacks.SIGNAL,
    *range(signal.SIGSYS + 1, signal.SIGRTMIN),  # the C library's own
}  # fmt: skip


def _sample(process: SampledProcess, options: Options) -> ProcessSample:
    try:
        with mi.connect(options.cuda_gdb, _COMMAND_SECONDS, lambda _: None) as debugger:
            session.configure(debugger, (), options, 1)
            may_run_kernel = bool(process.timeline and process.timeline.outstanding_launch())
            sample = cast("ProcessSample", debugger.fetch("sample", process.pid, may_run_kernel))
            return replace(sample, signals=frozenset(processes.caught_signals(process.pid) - _NEVER_AWAITED))
    except (FaultError, OSError) as error:
        return ProcessSample(unseen=str(error))


def _world_size(pid: int) -> int:
    variables = processes.variables_of(pid)
    return max((int(size) for name in _WORLD_SIZES if (size := variables.get(name, "")).isdecimal()), default=0)


def _samples_needed(job: Sequence[SampledProcess]) -> int:
    suspects = [process.samples[-1] for process in job if process.samples and not stuck_job.has_moved(process.samples)]
    if any(kernel.is_signature_weak for sample in suspects for kernel in sample.kernels):
        return 3
    return 2 if any(sample.kernels or stuck_job.may_be_locked(sample.threads) for sample in suspects) else 1


def _sample_until_sure(job: Sequence[SampledProcess], options: Options) -> None:
    rounds = 0
    while not rounds or rounds < _samples_needed(job):
        time.sleep(_INTERVAL if rounds else 0)
        for process in job:
            if os.path.exists(f"/proc/{process.pid}/exe"):
                process.samples.append(_sample(process, options))
            else:
                process.samples.clear()
        rounds += 1
    for process in filter(lambda process: process.samples, job):
        process.samples[:] = python_stacks.with_python_frames(process.pid, process.samples)


def _only_waits_for_children(pid: int, options: Options) -> bool:
    threads = _sample(SampledProcess(pid, None, []), options).threads
    return bool(threads) and all(thread.wait is HostWait.CHILD for thread in threads)


def _exited_ranks(listed: dict[str, ProcessFacts], job: Sequence[SampledProcess]) -> list[SampledProcess]:
    """Return the last process of each rank that has none now."""
    running = {process.rank for process in job}
    last = {old.rank: (old.pid, path) for path, old in listed.items() if old.rank not in running and old.launches}
    gone = [(pid, path) for rank, (pid, path) in last.items() if rank and not os.path.exists(f"/proc/{pid}/exe")]
    return [SampledProcess(pid, Timeline(path), []) for pid, path in gone[-_MAX_PROCESSES:]]


def _has_work_elsewhere(job: Sequence[SampledProcess], launchers: set[int], options: Options) -> bool:
    """Return whether a launcher or a rank that was not seen may be at work, while these wait for ever."""
    has_other_ranks = max(process.world_size for process in job) > len(job)
    return has_other_ranks or not all(_only_waits_for_children(pid, options) for pid in launchers)


def examine(alive: set[int], folders: Sequence[Path], options: Options) -> JobFinding:
    """Sample the processes that use CUDA or have no children, and judge the job. The other processes are launchers."""
    listed = {path: process for folder in folders for path, process in listing_of(folder).processes.items()}
    journals = {process.pid: path for path, process in listed.items()}
    chosen = [*(pid for pid in journals if pid in alive), *sorted(processes.childless(alive) - set(journals))]
    job = [
        SampledProcess(pid, Timeline(journals[pid]) if pid in journals else None, [], _world_size(pid))
        for pid in chosen[:_MAX_PROCESSES]
    ]
    started = time.monotonic()
    _sample_until_sure(job, options)
    seconds, job = time.monotonic() - started, [*job, *_exited_ranks(listed, job)]
    whole = stuck_job.assess_job(job, len(chosen) <= _MAX_PROCESSES, seconds)
    if any(member.sample.kernels for member in whole.members):
        return whole
    part = stuck_job.assess_job(job, False, seconds)
    return part if part.progress != whole.progress and _has_work_elsewhere(job, alive - set(chosen), options) else whole


def explain_job(job: JobFinding, folders: Sequence[Path], options: Options) -> Explanation:
    """Explain a job that makes no progress. Its processes must still be there."""
    pid, beside = job.members[0].pid, []
    with tolerated(OSError):
        beside.append(os.path.dirname(os.readlink(f"/proc/{pid}/exe")))
    timelines = [timeline for folder in folders for timeline in timelines_in(folder, pid)]
    return explain(Evidence(Sources(options.sources, beside), timeline=timelines[-1] if timelines else None, job=job))
