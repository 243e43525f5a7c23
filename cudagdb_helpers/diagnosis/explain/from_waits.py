"""Makes the finding for a hang, from samples of where a job's threads wait."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from ...model.facts import Fact
from ...model.findings import Finding
from ...model.hangs import Hang, HangKind, JobFinding, KernelWaits, Polled, Progress
from ...model.kinds import Cause, Kind
from ...model.reports import Record
from ...recorder.timeline import Timeline
from ...source.locate import Sources
from ..hangs.stuck_job import is_collective
from ..launch.python_notes import inspection_of
from ..launch.tensors import Tensors
from ..launch.which_launch import Running, candidates
from . import from_host, from_journal


def diagnose(
    kernels: Sequence[KernelWaits], job: JobFinding | None, timeline: Timeline | None, sources: Sources
) -> Finding:
    """Explain a job, or else one sample of kernels. The timeline is that of the process that holds up the rest."""
    kernels = job.members[0].sample.kernels if job else kernels
    finding = from_host.diagnose_hang(job, sources) if job and not kernels else _in_kernel(tuple(kernels), job)
    if timeline is None:
        return finding
    running = [Running(kernel.names, kernel.grid, kernel.block_size, {}) for kernel in kernels[:1]]
    launches = candidates(timeline, (), *running) if running else []
    if len(launches) == 1 and isinstance(hang := finding.payload, Hang):
        tensors = Tensors(timeline, launches[0], inspection_of(timeline, launches[0]), sources)
        finding = replace(finding, payload=replace(hang, kernels=(_named(kernels[0], tensors), *kernels[1:])))
    return from_journal.with_launch(finding, timeline, launches)


def _named(kernel: KernelWaits, tensors: Tensors) -> KernelWaits:
    """Give a polled element its name on the host, if it is in a tensor of one dimension."""
    polled = kernel.obstacle
    if not isinstance(polled, Polled) or polled.is_shared or (address := polled.address.value) is None:
        return kernel
    tensor = tensors.holding(address)
    if tensor is None or not tensor.known_as or len(tensor.shape) != 1:
        return kernel
    return replace(kernel, obstacle=replace(polled, array=tensor.known_as, index=tensor.index_of(address)))


def _in_kernel(kernels: tuple[KernelWaits, ...], job: JobFinding | None) -> Finding:
    kernel, kind = kernels[0], _kind(kernels[0], job)
    polled = kernel.obstacle.address.value if isinstance(kernel.obstacle, Polled) else None
    address = None if polled is None else hex(polled)
    return Finding(
        Record(Kind.HANG.value, block=kernel.block, thread=kernel.thread, address=address),
        kernel.evidence,
        Fact(Cause.DEADLOCK if kind is HangKind.DEADLOCK else Cause.UNKNOWN),
        kernel.where,
        Fact(kernel.thread),
        kernel.excerpt,
        payload=Hang(kind, job, kernels, job is not None and is_collective(kernel)),
    )


def _kind(kernel: KernelWaits, job: JobFinding | None) -> HangKind:
    if job is None:
        return HangKind.DEADLOCK if kernel.is_deadlock else HangKind.POSSIBLE_HANG
    if job.progress is not Progress.NEVER:
        return HangKind.POSSIBLE_HANG
    return HangKind.DEADLOCK if kernel.is_deadlock or kernel.is_all_waiting else HangKind.HANG
