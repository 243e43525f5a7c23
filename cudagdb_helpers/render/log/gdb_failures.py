"""What each of cuda-gdb's own failures costs, and the command to go on with."""

from __future__ import annotations

from ...model.notices import Category, Notice
from ...model.remarks import Failure, FailureKind

_MEANINGS = {
    FailureKind.BAD_READ: (
        "one address could not be read, which is often the bad access itself; the session is fine",
        "fault explain",
    ),
    FailureKind.LOST_WARP: ("cuda-gdb could not read some of the GPU's state; other warps may be fine", "fault status"),
    FailureKind.REFUSED: (
        "that thread is not on the GPU now, so the focus, and every value printed next, is still the old thread's",
        "info cuda threads",
    ),
    FailureKind.STUCK: ("cuda-gdb lost track of the program while it waited for a stop", "fault recover"),
    FailureKind.NO_DEVICE: (
        "cuda-gdb and the driver don't work together, so kernels can't be debugged",
        "cudafault doctor",
    ),
    FailureKind.DEAD: ("cuda-gdb itself failed", "cudafault setup"),
}


def describe(failure: Failure) -> str:
    known = ", ".join(filter(None, [*(f"{axis} {value}" for axis, value in failure.coordinates), failure.code]))
    return f'"{failure.text}": {_MEANINGS[failure.kind][0]}{f" ({known})" if known else ""}.'


def of_failure(failure: Failure) -> Notice:
    return Notice(Category.DEBUGGER_FAILURE, describe(failure), _MEANINGS[failure.kind][1])
