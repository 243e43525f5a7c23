"""Words a hang, and the state of a job that was sampled and may only be slow."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from ...binary.names import short_name
from ...model.hangs import Hang, HangKind, HostThread, HostWait, JobFinding, KernelWaits, Member, Progress, Role, Wait
from ...model.notices import Category, Notice
from ...model.results import Json, Waiting, frame_result
from ..fault.certainty import because
from ..words import Account, capital, count, host_place, place, process_name, when
from . import reason
from .wait_table import at, host_waiting, waiting

_SUMMARIES = {
    HangKind.DEADLOCK: "Deadlock",
    HangKind.HANG: "Hang",
    HangKind.POSSIBLE_HANG: "Possible hang",
    HangKind.HOST_DEADLOCK: "Host deadlock",
    HangKind.MISSED_COLLECTIVE: "Missed collective",
    HangKind.HOST_HANG: "Hang on the host",
}
_THREADS_SHOWN, _FRAMES_SHOWN, _PEERS_SHOWN = 4, 4, 5
_HOST_WAITS = {
    HostWait.CUDA: "is in a CUDA call",
    HostWait.LOCK: "waits for another thread, with no time limit",
    HostWait.CHILD: "waits for a child process",
    HostWait.PROCESS: "waits on a lock or semaphore that another process shares",
    HostWait.SIGNAL: "waits for a signal",
    HostWait.OTHER: "runs, sleeps or waits for input",
}
_ONE_SAMPLE = "This is one look at the kernel, so it can't show that nothing moves."
_ONE_POLL_SAMPLE = "This is one look at the kernel. It can't rule out a later write by the host or another kernel."
_SAMPLE_MORE = "`cudafault run --stall SECONDS -- PROGRAM` looks more than once, and tells a hang from slow work."
ATTACHING = "Looking at the job. Each process is paused while cuda-gdb reads it, and then runs on."
ENDED = "The job hangs, so it is ended."
MOVED = "The job is launching kernels, or has ended, so it does not hang."


def account(hang: Hang) -> Account:
    own = reason.account(hang.kernels[0]) if hang.kernels else _on_host(hang)
    if hang.is_collective:  # its code is the library's
        own = replace(own, details=[], next=None)
    own = _with_job(own, hang, hang.job) if hang.job else _from_one_sample(own, hang.kernels[0])
    return replace(own, summary=_SUMMARIES[hang.kind])


def _on_host(hang: Hang) -> Account:
    details = ["No kernel is running in this process: it is the host that waits.", *_thread_lines(hang.host_threads)]
    if hang.lock_cycle == 1:
        return Account("waits for a mutex that it holds itself", details)
    if hang.lock_cycle:
        next_step = "Take these mutexes in the same order in every thread."
        return Account("waits for a mutex that another waiter holds", details, next=next_step)
    return Account(details=details if hang.host_threads else [])


def _from_one_sample(own: Account, kernel: KernelWaits) -> Account:
    own.inferred.append(_ONE_POLL_SAMPLE if kernel.is_deadlock and kernel.polls else _ONE_SAMPLE)
    if not kernel.is_deadlock and not kernel.is_all_waiting:
        own.details.append("Some threads are not waiting for anything.")
    return own if kernel.is_deadlock else replace(own, next=_SAMPLE_MORE)


def _with_job(own: Account, hang: Hang, job: JobFinding) -> Account:
    own.details += [*_peers(job), *_behind(job)]
    own.details.append(f"Nothing moved in {count(job.samples, 'look')}, over {job.seconds:.0f} s.")
    if job.progress is not Progress.NEVER:
        own.details.append("The host or another process could still have ended the wait.")
    if hang.kind is HangKind.MISSED_COLLECTIVE:
        own.next = f"Make {_name(job.members[0])} call the same collectives as the others, in the same order."
    return own


def waiting_rows(hang: Hang, rank: str | None) -> list[Waiting]:
    rows = waiting(hang.kernels, rank) + host_waiting(hang.host_threads, rank)
    for peer in hang.job.members[1:] if hang.job else ():
        rows += waiting(peer.sample.kernels, peer.rank or f"pid {peer.pid}")
    return rows


def host_thread_rows(hang: Hang) -> list[Json]:
    return [
        {"id": thread.id, "on": thread.wait.value, "holder": thread.owner,
         "stack": [frame_result(frame) for frame in thread.own or thread.frames]}
        for thread in hang.host_threads
    ]  # fmt: skip


def _name(member: Member) -> str:
    return process_name(member.rank, member.pid)


def _stack(thread: HostThread) -> str:
    frames = thread.own or [frame._replace(file=None) for frame in thread.frames if frame.function]
    return " <- ".join(host_place(frame) or "?" for frame in frames[:_FRAMES_SHOWN]) or "an unknown place"


def _kernel_name(kernel: KernelWaits) -> str:
    return short_name(kernel.where.frames[-1].function if kernel.where.frames else None)


def _doing(member: Member) -> str:
    """Say what a process is doing, in words that follow its name."""
    sample = member.sample
    if member.role is Role.EXITED:
        return "has exited"
    if member.role is Role.UNSEEN:
        unread = (because(kernel.unread) for kernel in sample.kernels if kernel.unread)
        why = sample.unseen or next(unread, "no warp was read")
        host = f"; its host is at {_stack(sample.threads[0])}" if sample.threads else ""
        return f"could not be examined, because {why.rstrip('.')}{host}"
    if not sample.kernels:
        return "runs no kernel: it is the host, at " + (_stack(sample.threads[0]) if sample.threads else "no thread")
    name, lead = _kernel_name(sample.kernels[0]), sample.kernels[0].groups[0]
    if member.role is Role.MOVING:
        return f"is making progress in {name}" + when(lead.frame.file, f" ({place(lead.frame)})")
    if member.role is Role.AWAITS_PEERS:
        return f"waits for its peers in {name}"
    return f"is stuck in its own kernel, {name}" + when(lead.wait is not Wait.NOTHING, f", {at(lead)}")


def _sentence(member: Member, doing: str | None = None) -> str:
    return f"{capital(_name(member))} {doing or _doing(member)}."


def _peers(job: JobFinding) -> list[str]:
    """Say what each process is doing, if there are several. Those that do the same share a sentence."""
    alike: dict[str, list[Member]] = {}
    for member in job.members[1:]:
        if member.rank or member.sample.kernels:
            alike.setdefault(_doing(member), []).append(member)
    lines = [_sentence(job.members[0])] if alike else []
    for doing, members in list(alike.items())[:_PEERS_SHOWN]:
        names = ", ".join(map(_name, members[:_PEERS_SHOWN])) + when(len(members) > _PEERS_SHOWN, " and others")
        lines.append(f"Each of {names} {doing}." if len(members) > 1 else _sentence(members[0]))
    return lines


def _behind(job: JobFinding) -> list[str]:
    """Say so if the process that holds up the job has launched fewer collectives than a peer."""
    lead, ahead = job.members[0], job.peer_ahead
    if ahead is None:
        return []
    kernel, times = _kernel_name(ahead.sample.kernels[0]), count(ahead.launched or 0, "time")
    did = f"has launched {kernel} {count(lead.launched, 'time')}" if lead.launched else f"never launched {kernel}"
    return [_sentence(lead, f"{did}; {_name(ahead)} has launched it {times}")]


def _thread_lines(threads: Sequence[HostThread]) -> list[str]:
    lines = []
    for thread in threads[:_THREADS_SHOWN]:
        what = f"wants a mutex that thread {thread.owner} holds" if thread.owner else _HOST_WAITS[thread.wait]
        lines.append(f"Thread {thread.id} {what}: {_stack(thread)}.")
    more = len(threads) - len(lines)
    return [*lines, f"{count(more, 'more thread')}: see --json."] if more else lines


def state(job: JobFinding) -> str:
    """Say what a job is doing that is not known to hang."""
    return " ".join(_peers(job) + _behind(job)) or _sentence(job.members[0])


def looking(seconds: float) -> str:
    return f"No kernel has been launched or waited for in {seconds:.0f} s. Looking at the job."


def left_running(job: JobFinding) -> str:
    why = when(job.progress is Progress.NONE, " Nothing moves, but the host or another process may yet end the wait.")
    return f"{state(job)}{why} It is left to run."


def last_seen(job: JobFinding) -> Notice:
    return Notice(Category.STALL, f"When it was ended: {state(job)}")


def no_hang(job: JobFinding) -> list[Notice]:
    """Say where each process is, for a job that was looked at on request."""
    notices = []
    for member in job.members:
        threads = () if member.sample.kernels else sorted(member.sample.threads, key=lambda thread: not thread.own)
        doing = "runs no kernel" if threads and member.role is not Role.UNSEEN else _doing(member)
        notices.append(Notice(Category.STALL, " ".join([_sentence(member, doing), *_thread_lines(threads)])))
    return [*notices, Notice(Category.STALL, "Nothing shows that the job hangs.")]


def not_looked_at(error: Exception) -> Notice:
    return Notice(Category.DEGRADED, f"The job could not be looked at, because {str(error).rstrip('.')}.")
