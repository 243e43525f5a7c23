"""A hang as a fault in a result, and what to say of a job that was looked at and may only be slow."""

from __future__ import annotations

from typing import Sequence

from ...binary.names import short_name
from ...diagnosis.explain import from_journal
from ...diagnosis.hangs.stuck_job import is_collective, lock_cycle
from ...diagnosis.launch.which_launch import Running, candidates
from ...diagnosis.location import device_frames
from ...model import results
from ...model.findings import FaultLocation
from ...model.hangs import HostThread, HostWait, JobFinding, KernelWaits, Member, Polled, Progress, Role, Wait
from ...model.kinds import Cause, Evidence, Kind
from ...model.reports import Frame, Notice, Record, notice
from ...model.results import FaultResult, Result
from ...recorder.timeline import Timeline
from ...source.locate import Sources
from ..fault.certainty import because, missing
from ..fault.context import add_context
from ..fault.fault_json import frame_result, located, source_result
from ..words import count, place, process_name
from . import reason
from .wait_table import at, host_waiting, waiting

_THREADS_SHOWN, _FRAMES_SHOWN, _PEERS_SHOWN = 4, 4, 5
_HOST_WAITS = {
    HostWait.CUDA: "is in a CUDA call",
    HostWait.LOCK: "waits for another thread, with no time limit",
    HostWait.CHILD: "waits for a child process",
    HostWait.PROCESS: "waits on a lock or semaphore that another process shares",
    HostWait.SIGNAL: "waits for a signal",
    HostWait.OTHER: "runs, sleeps or waits for input",
}
_ONE_LOOK = "This is one look at the kernel, so it can't show that nothing moves."
_ONE_LOOK_AT_POLL = "This is one look at the kernel. It can't rule out a later write by the host or another kernel."
_LOOK_TWICE = "`cudafault run --stall SECONDS -- PROGRAM` looks more than once, and tells a hang from slow work."


def _kernel_fault(kernels: Sequence[KernelWaits], timeline: Timeline | None, is_deadlock: bool) -> FaultResult:
    kernel, told = kernels[0], reason.account(kernels[0])
    cause = Cause.DEADLOCK if is_deadlock else Cause.UNKNOWN
    diagnosis = results.diagnosis(kernel.evidence.value, "Deadlock" if is_deadlock else "Possible hang", cause.value)
    diagnosis["label"], diagnosis["inferred"], diagnosis["next"] = told.label, told.inferred, told.next
    diagnosis["details"] = told.details + missing("The source is", kernel.excerpt.gap)
    diagnosis["details"] += missing("What some threads wait for is", kernel.unread)
    diagnosis["source"] = source_result(kernel.excerpt.value)
    fault = located(Record(Kind.HANG.value, block=kernel.block, thread=kernel.thread), kernel.where, diagnosis)
    if isinstance(polled := kernel.obstacle, Polled) and polled.address.value is not None:
        fault["address"], diagnosis["index"] = f"{polled.address.value:#x}", polled.index
        diagnosis["expression"] = reason.element(polled)
        if diagnosis["expression"] and polled.value.value is not None:
            diagnosis["values"] = {diagnosis["expression"]: str(polled.value.value)}
    if timeline:
        running = Running(kernel.names, kernel.grid, kernel.block_size, {})
        add_context(fault, from_journal.of_fault(timeline, candidates(timeline, (), running)))
    fault["waiting"] = waiting(kernels, fault["rank"])
    return fault


def one_look(kernels: Sequence[KernelWaits], timeline: Timeline | None) -> Result:
    """From a dump, or at an interrupt."""
    kernel = kernels[0]
    fault = _kernel_fault(kernels, timeline, kernel.is_deadlock)
    diagnosis = fault["diagnosis"]
    if not kernel.is_deadlock:
        diagnosis["details"] += ["Some threads are not waiting for anything."] * (not kernel.is_all_waiting)
        diagnosis["next"] = _LOOK_TWICE
    diagnosis["inferred"].append(_ONE_LOOK_AT_POLL if kernel.is_deadlock and kernel.polls else _ONE_LOOK)
    return results.result("fault", [fault])


# A job


def _name(member: Member) -> str:
    return process_name(member.rank, member.pid)


def _frame(frame: Frame) -> str:
    name = short_name(frame.function) if "(" in (frame.function or "") else frame.function
    return f"{place(frame)} in {name}" if frame.file else name or "?"


def _stack(thread: HostThread) -> str:
    frames = thread.own or [frame._replace(file=None) for frame in thread.frames if frame.function]
    return " <- ".join(map(_frame, frames[:_FRAMES_SHOWN])) or "an unknown place"


def _kernel_name(kernel: KernelWaits) -> str:
    return short_name(kernel.where.frames[-1].function if kernel.where.frames else None)


def _doing(member: Member) -> str:
    """What follows the process's name."""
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
        return f"is making progress in {name}" + f" ({place(lead.frame)})" * bool(lead.frame.file)
    if member.role is Role.AWAITS_PEERS:
        return f"waits for its peers in {name}"
    return f"is stuck in its own kernel, {name}" + f", {at(lead)}" * (lead.wait is not Wait.NOTHING)


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def _peers(job: JobFinding) -> list[str]:
    """The first process, then the others, with those that do the same thing as one."""
    lead = job.members[0]
    alike: dict[str, list[Member]] = {}
    for member in job.members[1:]:
        if member.rank or member.sample.kernels:
            alike.setdefault(_doing(member), []).append(member)
    lines = [_sentence(f"{_name(lead)} {_doing(lead)}")] * bool(alike)
    for doing, members in list(alike.items())[:_PEERS_SHOWN]:
        names = ", ".join(map(_name, members[:_PEERS_SHOWN])) + " and others" * (len(members) > _PEERS_SHOWN)
        lines.append(_sentence(f"{'each of ' * (len(members) > 1)}{names} {doing}"))
    return lines


def _behind(job: JobFinding) -> list[str]:
    lead = job.members[0]
    ahead = max((one for one in job.members if one.role is Role.AWAITS_PEERS), key=_launched, default=None)
    if ahead is None or lead.launched is None or lead.launched >= _launched(ahead):
        return []
    kernel = _kernel_name(ahead.sample.kernels[0])
    did = f"has launched {kernel} {count(lead.launched, 'time')}" if lead.launched else f"never launched {kernel}"
    return [_sentence(f"{_name(lead)} {did}; {_name(ahead)} has launched it {count(_launched(ahead), 'time')}")]


def _launched(member: Member) -> int:
    return member.launched or 0


def _thread_lines(threads: Sequence[HostThread]) -> list[str]:
    lines = []
    for thread in threads[:_THREADS_SHOWN]:
        what = f"wants a mutex that thread {thread.holder} holds" if thread.holder else _HOST_WAITS[thread.wait]
        lines.append(f"Thread {thread.id} {what}: {_stack(thread)}.")
    return lines + [f"{count(len(threads) - len(lines), 'more thread')}: see --json."] * (len(threads) > len(lines))


def _host_fault(job: JobFinding, timeline: Timeline | None, sources: Sources) -> FaultResult:
    member, is_final = job.members[0], job.progress is Progress.NEVER
    cycle = lock_cycle(member.sample.threads)
    threads = sorted(member.sample.threads, key=lambda thread: (thread not in cycle, not thread.own))
    is_locked = member.role is Role.HOST_LOCKED and not _behind(job)
    summary = "Host deadlock" if is_locked and is_final else "Missed collective" if _behind(job) else "Hang on the host"
    diagnosis = results.diagnosis(Evidence.LIVE.value, summary, (Cause.DEADLOCK if is_final else Cause.UNKNOWN).value)
    if threads:
        diagnosis["details"] = ["No kernel is running in this process: it is the host that waits."]
        diagnosis["details"] += _thread_lines(threads)
    if cycle:
        diagnosis["label"] = "waits for a mutex that " + (
            "it holds itself" if len(cycle) == 1 else "another waiter holds"
        )
        diagnosis["next"] = "Take these mutexes in the same order in every thread." if len(cycle) > 1 else None
    frames = tuple(threads[0].own or threads[0].frames) if threads else ()
    own = frames[0] if threads and threads[0].own else None
    source = sources.get(own.file) if own else None
    diagnosis["source"] = (
        source_result(device_frames.excerpt(source, own.line)) if source and own and own.line else None
    )
    where = FaultLocation(next(iter(frames), Frame()), own, frames[:1], None)
    fault = located(Record(Kind.HANG.value, rank=member.rank), where, diagnosis)
    if timeline:
        add_context(fault, from_journal.of_fault(timeline, ()))
    fault["waiting"] = host_waiting(threads, member.rank)
    fault["host_threads"] = [
        {
            "id": one.id,
            "on": one.wait.value,
            "holder": one.holder,
            "stack": list(map(frame_result, one.own or one.frames)),
        }
        for one in threads
    ]
    return fault


def job_result(job: JobFinding, timeline: Timeline | None, sources: Sources) -> Result:
    """`timeline` is that of the process that holds up the rest."""
    lead, kernels = job.members[0], job.members[0].sample.kernels
    if kernels:
        is_deadlock = job.progress is Progress.NEVER and (kernels[0].is_deadlock or kernels[0].is_all_waiting)
        fault = _kernel_fault(kernels, timeline, is_deadlock)
        fault["diagnosis"]["summary"] = (
            "Deadlock" if is_deadlock else "Hang" if job.progress is Progress.NEVER else "Possible hang"
        )
        if is_collective(kernels[0]):  # its buffers and its code are the library's
            fault["diagnosis"]["details"], fault["diagnosis"]["next"] = [], None
    else:
        fault = _host_fault(job, timeline, sources)
    diagnosis = fault["diagnosis"]
    diagnosis["details"] += [*_peers(job), *_behind(job)]
    diagnosis["details"].append(f"Nothing moved in {count(job.samples, 'look')}, over {job.seconds:.0f} s.")
    if job.progress is not Progress.NEVER:
        diagnosis["details"].append("The host or another process could still have ended the wait.")
    if _behind(job) and not kernels:
        diagnosis["next"] = f"Make {_name(lead)} call the same collectives as the others, in the same order."
    for member in job.members[1:]:
        fault["waiting"] += waiting(member.sample.kernels, member.rank or f"pid {member.pid}")
    return results.result("fault", [fault])


def state(job: JobFinding) -> str:
    """Of a job that is not known to hang."""
    lead = job.members[0]
    return " ".join(_peers(job) + _behind(job)) or _sentence(f"{_name(lead)} {_doing(lead)}")


def looking(seconds: float) -> str:
    return f"No kernel has been launched or waited for in {seconds:.0f} s. Looking at the job."


def left_running(job: JobFinding) -> str:
    why = " Nothing moves, but the host or another process may yet end the wait." * (job.progress is Progress.NONE)
    return f"{state(job)}{why} It is left to run."


def last_seen(job: JobFinding) -> Notice:
    return notice("stall", f"When it was ended: {state(job)}")


def no_hang(job: JobFinding) -> Result:
    """Say where each process is, for a job that was looked at on request."""
    notices = []
    for member in job.members:
        threads = () if member.sample.kernels else sorted(member.sample.threads, key=lambda thread: not thread.own)
        doing = "runs no kernel" if threads and member.role is not Role.UNSEEN else _doing(member)
        notices.append(notice("stall", " ".join([_sentence(f"{_name(member)} {doing}"), *_thread_lines(threads)])))
    return results.result("inconclusive", notices=[*notices, notice("stall", "Nothing shows that the job hangs.")])


def not_looked_at(error: Exception) -> Notice:
    return notice("degraded", f"The job could not be looked at, because {str(error).rstrip('.')}.")


ATTACHING = "Looking at the job. Each process is paused while cuda-gdb reads it, and then runs on."
ENDED = "The job hangs, so it is ended."
MOVED = "The job is launching kernels, or has ended, so it does not hang."
