"""The sentences of `fault status` and `fault recover`."""

from __future__ import annotations

from typing import NamedTuple

from ...model.reports import Coords
from ..words import thread_name


class Situation(NamedTuple):
    """A state as the JSON names it, in words, and with the command to go on with."""

    state: str
    message: str
    next_step: str | None = None  #: with none, it is to load a fault or to run to it


RUNNING = Situation(
    "running", "The program is running, or cuda-gdb thinks so and the session is stuck.", "fault recover"
)
STUCK = Situation(
    "stuck", "The session is stuck: cuda-gdb thinks that the program is running, but it is stopped.", "fault recover"
)
NOT_STARTED = Situation("not-started", "No program is running.")
DUMP = Situation("dump", "A GPU dump is open: it can be read, but not stepped.", "fault explain")
EXCEPTION = Situation(
    "exception", "A hardware exception has ended the kernel: it can be read, but not stepped.", "fault explain"
)
ON_GPU = Situation("stopped", "Stopped on the GPU.", "warp indices")
ON_HOST = Situation("stopped", "Stopped on the host.")

INTERRUPTED = "Interrupted the program. If it doesn't stop, `fault recover` again restarts it."
NO_READABLE_WARP = "No warp in this dump is readable."
NOTHING_TO_RECOVER = "Nothing needs recovering."
ENDED = "The program was ended. The loaded faults and the breakpoints are kept."
TRY_A_DUMP = "cudafault run -- PROGRAM ARGS...  (it falls back to a dump)"


def lost_warp(error: Exception) -> Situation:
    return Situation(
        "lost-warp", f"The warp in focus is unreadable: {error}. Other warps may be fine.", "fault recover"
    )


def selection(number: int, total: int, is_armed: bool) -> str:
    return f"Fault {number} of {total} is selected and {'armed' if is_armed else 'not armed'}."


def condition(is_gated: bool) -> str:
    return f"Its condition runs on the {'GPU' if is_gated else 'host'}."


def focus(block: Coords, thread: Coords, lane: int) -> str:
    return f"The focus is on {thread_name(block, thread)} (lane {lane})."


def refocused(block: Coords, thread: Coords) -> str:
    return f"The focus is now on a readable warp: {thread_name(block, thread)}."
