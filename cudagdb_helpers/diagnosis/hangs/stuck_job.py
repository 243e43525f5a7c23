"""Decides from samples of a job's processes whether it moves, whether it still can, and which process holds it up.

A job is ended on `Progress.NEVER`, so that takes proof: nothing that could end the wait may be left. Anything that was
not observed counts as able to end it: a thread, a signal, another kernel, or a peer that no variable announces.
"""

from __future__ import annotations

import os
import re
import signal
from typing import NamedTuple, Sequence

from ...binary.names import identifier
from ...model.events import EventKind, Flag, JournalGap, Launch, MemoryEvent, MemoryKind
from ...model.hangs import HostThread, HostWait, JobFinding, KernelWaits, Member, ProcessSample, Progress, Role, Wait
from ...model.reports import Frame
from ...recorder.timeline import Timeline

_COLLECTIVE = re.compile(r"nccl|nvshmem|mscclpp|cross_device_reduce", re.IGNORECASE)
_INTERPRETER = re.compile(r"(?:lib)?(?:python|julia|jvm)")
_LOSES_LAUNCHES = {
    JournalGap.DISK_FULL, JournalGap.HEAP_FULL, JournalGap.UNCOUNTED_LAUNCHES, JournalGap.CUT_SHORT, JournalGap.DAMAGED,
}  # fmt: skip


class SampledProcess(NamedTuple):
    pid: int
    timeline: Timeline | None
    samples: list[ProcessSample]  #: empty if it has exited
    world_size: int = 0  #: how many ranks its environment variables announce

    @property
    def rank(self) -> str | None:
        return self.timeline.process.rank if self.timeline else None


def is_collective(kernel: KernelWaits) -> bool:
    return any(map(_COLLECTIVE.search, kernel.names))


def culprit_first(kernels: Sequence[KernelWaits]) -> tuple[KernelWaits, ...]:
    return tuple(sorted(kernels, key=lambda kernel: (kernel.is_parked, is_collective(kernel), not kernel.is_deadlock)))


def has_moved(samples: Sequence[ProcessSample]) -> bool:
    return len({tuple(sorted(kernel.signature for kernel in sample.kernels)) for sample in samples}) > 1


def lock_cycle(threads: Sequence[HostThread]) -> list[HostThread]:
    """Return a cycle of threads in which each waits for a mutex that the next holds, or []."""
    by_id = {thread.id: thread for thread in threads}
    for start in threads:
        chain = [start]
        while (owner := by_id.get(chain[-1].owner or 0)) and owner not in chain:
            chain.append(owner)
        if owner is start:
            return chain
    return []


def may_be_locked(threads: Sequence[HostThread]) -> bool:
    """Return whether every thread waits for another, or some are in a cycle of mutexes."""
    waits = {thread.wait for thread in threads}
    return bool(lock_cycle(threads)) or (HostWait.LOCK in waits and waits <= {HostWait.LOCK, HostWait.CHILD})


def _may_await_signal(sample: ProcessSample) -> bool:
    """Return whether a signal could be what it waits for. Python's Ctrl-C handler alone doesn't show that."""
    if sample.signals != {signal.SIGINT}:
        return bool(sample.signals)
    in_python = ([frame for frame in thread.frames if (frame.file or "").endswith(".py")] for thread in sample.threads)
    innermost = [frames[0].function for frames in in_python if frames]
    return len(innermost) < 2 or "wait" in innermost


def _is_locked(samples: Sequence[ProcessSample]) -> bool:
    last, locked = samples[-1], {tuple(lock_cycle(sample.threads) or sample.threads) for sample in samples}
    is_final = bool(lock_cycle(last.threads)) or (may_be_locked(last.threads) and not _may_await_signal(last))
    return len(samples) > 1 and len(locked) == 1 and is_final


def is_in_interpreter(frame: Frame) -> bool:
    return bool(_INTERPRETER.match(os.path.basename(frame.module or ""))) or "/lib-dynload/" in (frame.module or "")


def _runs_program(thread: HostThread) -> bool:
    """Return whether a thread may run the user's code. An interpreter's do, though only its own frames show."""
    return bool(thread.own) or not thread.frames or any(map(is_in_interpreter, thread.frames))


def _is_blocked(samples: Sequence[ProcessSample]) -> bool:
    """Return whether the user's host code has stopped. While it waits for the GPU, libraries' threads don't count."""
    own = [thread for sample in samples for n, thread in enumerate(sample.threads) if not n or _runs_program(thread)]
    waits = {thread.wait for thread in own}
    return waits <= {HostWait.CUDA, HostWait.LOCK} and (HostWait.CUDA in waits or _is_locked(samples))


def _polled_buffers(process: SampledProcess, kernel: KernelWaits) -> list[MemoryEvent]:
    live = process.timeline.live() if process.timeline else []
    return [event for event in live if any(address is None or event.block.holds(address) for address in kernel.polls)]


def _awaits_peers(process: SampledProcess, kernel: KernelWaits, job: Sequence[SampledProcess]) -> bool:
    shared = {MemoryKind.IMPORTED}
    if len(job) > 1 or process.world_size > 1:
        shared.add(MemoryKind.HOST)
    if process.timeline and JournalGap.SHARED_MAPPINGS in process.timeline.gaps:
        shared.add(MemoryKind.MAPPED)
    polled = _polled_buffers(process, kernel)
    return is_collective(kernel) or any(event.memory_kind in shared or event.flags & Flag.SHARED for event in polled)


def _role(process: SampledProcess, job: Sequence[SampledProcess]) -> Role:
    if not process.samples:
        return Role.EXITED
    last = process.samples[-1]
    if any(sample.unseen for sample in process.samples) and not lock_cycle(last.threads):
        return Role.UNSEEN
    if has_moved(process.samples):
        return Role.MOVING
    if not last.kernels:
        return Role.HOST_LOCKED if _is_locked(process.samples) else Role.HOST
    if any(all(group.wait is Wait.UNKNOWN for group in kernel.groups) for kernel in last.kernels):
        return Role.UNSEEN
    return Role.AWAITS_PEERS if _awaits_peers(process, last.kernels[0], job) else Role.OWN_KERNEL


def _launches_of(timeline: Timeline | None, kernel: KernelWaits) -> int | None:
    """Return how often a process has launched a kernel, or None if its journal doesn't reach back far enough."""
    if timeline is None or timeline.gaps & _LOSES_LAUNCHES:
        return None
    names, recorded = set(map(identifier, kernel.names)), 0
    for launch in timeline.newest_first((EventKind.LAUNCH, EventKind.REPLAY)):
        if isinstance(launch, Launch) and launch.kernel and identifier(launch.kernel) in names:
            return launch.number
        recorded += 1
    return 0 if recorded >= timeline.process.launches else None


def _is_stuck_in_own_kernel(process: SampledProcess, job: Sequence[SampledProcess]) -> bool:
    """Return whether a kernel can never end. The host or another kernel can end a poll; in host memory, anyone can."""
    kernel, *others = process.samples[-1].kernels
    if kernel.is_parked or not (kernel.is_deadlock or (kernel.is_all_read and kernel.is_all_waiting)):
        return False
    if not kernel.polls:
        return True
    is_in_host_memory = any(event.memory_kind == MemoryKind.HOST for event in _polled_buffers(process, kernel))
    may_end = (_awaits_peers(process, other, job) or not (other.is_all_waiting or other.is_parked) for other in others)
    return _is_blocked(process.samples) and not is_in_host_memory and not any(may_end)


def _progress(job: Sequence[SampledProcess], roles: Sequence[Role], is_whole: bool) -> Progress:
    for process, role in zip(job, roles):
        if role is Role.OWN_KERNEL and _is_stuck_in_own_kernel(process, job):
            return Progress.NEVER
        if role is Role.HOST_LOCKED and lock_cycle(process.samples[-1].threads):
            return Progress.NEVER
    if Role.MOVING in roles:
        return Progress.SOME
    alive = [(process, role) for process, role in zip(job, roles) if role is not Role.EXITED]
    if Role.AWAITS_PEERS in roles:
        unlocked = [(process, role) for process, role in alive if role is not Role.HOST_LOCKED]
        is_closed = all(role is Role.AWAITS_PEERS and _is_blocked(process.samples) for process, role in unlocked)
        ranks = {process.rank for process in job if process.rank}
        has_every_rank = 1 < max(process.world_size for process in job) <= len(ranks)
        return Progress.NEVER if is_closed and is_whole and has_every_rank else Progress.NONE
    if alive and all(role is Role.HOST_LOCKED for _, role in alive):
        return Progress.NEVER if is_whole else Progress.NONE
    return Progress.NONE if Role.OWN_KERNEL in roles else Progress.SOME


def assess_job(job: Sequence[SampledProcess], is_whole: bool, seconds: float) -> JobFinding:
    """Decide whether a job can make progress. If not `is_whole`, it has other processes, which may yet end a wait."""
    roles = [_role(process, job) for process in job]
    samples = [process.samples[-1] if process.samples else ProcessSample() for process in job]
    awaited = next((sample.kernels[0] for sample, role in zip(samples, roles) if role is Role.AWAITS_PEERS), None)
    members = [
        Member(process.pid, process.rank, role, sample, _launches_of(process.timeline, awaited) if awaited else None)
        for process, role, sample in zip(job, roles, samples)
    ]
    most = max((member.launched or 0 for member in members), default=0)

    def order(member: Member) -> tuple[bool, ...]:
        is_behind = member.launched is not None and member.launched < most
        is_bystander = member.role is Role.EXITED or (bool(awaited) and member.rank is None)
        return member.role is not Role.OWN_KERNEL, not (is_behind and member.rank is not None), is_bystander

    members.sort(key=lambda member: (order(member), list(Role).index(member.role)))
    count = max((len(process.samples) for process in job), default=0)
    return JobFinding(_progress(job, roles, is_whole), tuple(members), count, seconds)
