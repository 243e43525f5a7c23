"""Words the problems that a tool or an assert names itself: what each one means, and what to do about it."""

from __future__ import annotations

from typing import NamedTuple

from ...model.kinds import KnownProblem
from ..next_commands import FIND_IT


class Guidance(NamedTuple):
    meaning: str | None
    fix: str | None
    from_log: str | None = None  #: the step to take in its place while there is only a log


_FIND_THE_INDEX = f"Find the call, the tensor and the index: {FIND_IT}"
GUIDANCE = {
    KnownProblem.ABSENT_BLOCK: Guidance(
        "A block used the shared memory of another block of its cluster, which had exited or had not yet started.",
        "Call cluster.sync() before the first use of another block's shared memory, and again before any block exits.",
    ),
    KnownProblem.OUTSIDE_CLUSTER: Guidance(
        "An access to another block's shared memory lies outside that memory, or names a block beyond the cluster.",
        "Check the block's rank against the cluster's size, and the index against that block's shared memory.",
    ),
    KnownProblem.STACK_OVERFLOW: Guidance(
        "A thread ran out of stack, as deep recursion or large local arrays can make it.",
        "Bound the recursion, or raise the limit with cudaDeviceSetLimit(cudaLimitStackSize, BYTES).",
    ),
    KnownProblem.ILLEGAL_INSTRUCTION: Guidance(
        "The GPU refused an instruction or its operands, such as a warp-wide operation that leaves a thread out.",
        None,
        f"Stop on that instruction: {FIND_IT}",
    ),
    KnownProblem.WRONG_SPACE: Guidance(
        "An instruction was given a kind of memory that it can't use, as when an atomic is on a local variable.",
        "Check which memory the pointer on that line leads to.",
    ),
    KnownProblem.INVALID_PC: Guidance(
        "The thread jumped to an address that holds no GPU code.",
        "Check for a function pointer, or an object with virtual functions, that was made on the host.",
    ),
    KnownProblem.DEVICE_HEAP: Guidance(
        None, "Device code must free only what its own malloc or new returned, and only once."
    ),
    KnownProblem.MISSING_WAIT: Guidance(
        "Threads arrived at an mbarrier again, though none had waited for its previous phase to complete.",
        "Have a thread wait for each phase of this barrier, before any arrives for the next phase.",
    ),
    KnownProblem.MISSING_INIT: Guidance(
        "An mbarrier was used before it was initialized.",
        "Initialize it in one thread, and synchronize the block or the cluster before any other thread uses it.",
    ),
    KnownProblem.DIVERGENT_BLOCK: Guidance(
        "Only some of the block's threads came to this barrier.",
        "Move the barrier out of any branch or loop that differs between the threads of a block.",
    ),
    KnownProblem.DIVERGENT_WARP: Guidance(
        "Only some of the warp's threads came to a barrier that needs them all.",
        "Move the barrier out of the branch, or give it a mask of just the threads that take it.",
    ),
    KnownProblem.BAD_MASK: Guidance(
        "The operation's arguments don't fit the threads that reached it.",
        "Check that the mask names this thread, and that every thread that it names passes the same mask.",
    ),
    KnownProblem.BAD_PROBABILITIES: Guidance(
        "This is PyTorch's own check of the probabilities that it was given. The bad value was made earlier.",
        "Look for an overflow in half precision, a row that is masked out entirely, or a temperature of 0.",
        f"Find the kernel that made the first NaN: {FIND_IT}",
    ),
    KnownProblem.BAD_INDEX: Guidance(None, None, _FIND_THE_INDEX),
    KnownProblem.FAILED_BOUNDS_CHECK: Guidance(
        None, None, "Compare the indices with the array's size, above all in a launch's last block and at the edges."
    ),
    KnownProblem.HOST_VIEW: Guidance(
        "Device code used a Kokkos view whose memory is on the host.", "Give the kernel a view in device memory."
    ),
    KnownProblem.UNWRITTEN: Guidance(
        None,
        None,
        "Write or clear that buffer before this kernel. To name it: cudafault run --tool initcheck -- PROGRAM",
    ),
}


def next_step(problem: KnownProblem, is_from_log: bool) -> str | None:
    guidance = GUIDANCE[problem]
    return (guidance.from_log if is_from_log else None) or guidance.fix
