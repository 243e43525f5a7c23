"""What each cause is called."""

from __future__ import annotations

from ...model.findings import Finding
from ...model.kinds import Cause, Violation

_SUMMARIES = {
    Cause.PAST_END: "Out-of-bounds {access}",
    Cause.BEFORE_START: "Out-of-bounds {access}",
    Cause.INT32_OVERFLOW: "Out-of-bounds {access} from a 32-bit overflow",
    Cause.MISALIGNED: "Misaligned {access}",
    Cause.SHARED_SIZE: "Shared-memory {access} beyond the launch's size",
    Cause.LOCAL_OVERRUN: "Out-of-bounds {access} on a local array",
    Cause.NULL_POINTER: "Null-pointer {access}",
    Cause.HOST_POINTER: "Device {access} through a host pointer",
    Cause.STALE_POINTER: "Use after free: {access}",
    Cause.ASSERT: "Failed assert",
    Cause.UNINITIALIZED: "Read of uninitialized memory",
    Cause.RACE: "Shared-memory race",
    Cause.BARRIER: "Barrier error",
}
#: For formats that list their rules.
MEANINGS: dict[str, str] = {
    Cause.PAST_END: "An access beyond the end of its array or allocation.",
    Cause.BEFORE_START: "An access before the start of its array or allocation.",
    Cause.INT32_OVERFLOW: "An index whose arithmetic wrapped in 32 bits.",
    Cause.MISALIGNED: "An address that is not a multiple of the access's size.",
    Cause.SHARED_SIZE: "An access beyond the dynamic shared memory that the launch asked for.",
    Cause.LOCAL_OVERRUN: "An access outside an array on the thread's stack.",
    Cause.NULL_POINTER: "An access through a null pointer.",
    Cause.HOST_POINTER: "A kernel's access to host memory that the GPU was never given.",
    Cause.STALE_POINTER: "An access to memory that has been freed.",
    Cause.ASSERT: "An assert that failed in device code.",
    Cause.UNINITIALIZED: "A read of device memory that nothing has written.",
    Cause.RACE: "Two accesses to shared memory, one a write, with no barrier between them.",
    Cause.BARRIER: "A barrier or warp operation that the wrong threads reached.",
    Cause.DEADLOCK: "Threads that wait for something that can no longer happen.",
    Cause.UNKNOWN: "A fault whose cause the evidence doesn't show.",
}


def summary(finding: Finding) -> str:
    record, cause = finding.record, finding.cause.value
    if cause is Cause.STALE_POINTER and not record.access:
        return "Use after free"
    if cause in _SUMMARIES:
        return _SUMMARIES[cause].format(access=record.access or "access")
    if finding.access and finding.access.is_in_bounds and not finding.exception:
        return f"Unconfirmed invalid {record.access or 'access'}"
    problem = finding.exception or record.problem
    is_plain = not problem or Violation.named_in(problem) is Violation.OUT_OF_BOUNDS
    return f"Invalid {record.access or 'access'}" if is_plain else problem or ""
