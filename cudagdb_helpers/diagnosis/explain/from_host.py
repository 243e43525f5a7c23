"""Makes findings for trouble in host code: a crash, or a process that waits with no kernel running."""

from dataclasses import replace

from ...model.facts import Fact
from ...model.findings import Finding, HostCrash
from ...model.hangs import Hang, HangKind, JobFinding, Progress, Role
from ...model.kinds import Cause, EvidenceKind, Kind
from ...model.location import FaultLocation
from ...model.reports import Frame, Record
from ...source.locate import Sources
from ..hangs.stuck_job import lock_cycle
from ..location import device_frames


def diagnose_crash(crash: HostCrash, sources: Sources) -> Finding:
    frames, record = crash.backtrace.value or (), Record(Kind.HOST_CRASH.value)
    own = frames[device_frames.user_depth(frames, sources)] if frames else None
    return Finding(
        record,
        EvidenceKind.REPORT if crash.backtrace.why_missing else EvidenceKind.LIVE,
        Fact(Cause.UNKNOWN),
        device_frames.locate(record, frames, sources),
        Fact(),
        Fact(device_frames.excerpt_at(own, sources)),
        payload=replace(crash, is_in_driver=bool(frames) and "libcuda" in (frames[0].module or "")),
    )


def diagnose_hang(job: JobFinding, sources: Sources) -> Finding:
    """Blame a thread in a cycle of mutexes, or else one that is in the user's own code."""
    process, is_final = job.members[0], job.progress is Progress.NEVER
    cycle = lock_cycle(process.sample.threads)
    threads = tuple(sorted(process.sample.threads, key=lambda thread: (thread not in cycle, not thread.own)))
    kind = HangKind.HOST_DEADLOCK if process.role is Role.HOST_LOCKED and is_final else HangKind.HOST_HANG
    frames = (threads[0].own or threads[0].frames)[:1] if threads else ()
    own = frames[0] if threads and threads[0].own else None
    return Finding(
        Record(Kind.HANG.value, rank=process.rank),
        EvidenceKind.LIVE,
        Fact(Cause.DEADLOCK if is_final else Cause.UNKNOWN),
        FaultLocation(next(iter(frames), Frame()), own, frames, None),
        Fact(),
        Fact(device_frames.excerpt_at(own, sources)),
        payload=Hang(HangKind.MISSED_COLLECTIVE if job.peer_ahead else kind, job, (), False, threads, len(cycle)),
    )
