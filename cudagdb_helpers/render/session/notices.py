"""What was loaded, and what an explanation of the debugger's state could not do."""

from __future__ import annotations

from ...binary.names import short_name
from ...model.errors import FaultError, InputError, internal, lowered
from ...model.facts import Missing
from ...model.reports import Coords, Frame, Notice, notice
from ..fault.certainty import because
from ..words import count, place, thread_name

NOTHING_TO_EXPLAIN = "There is nothing to explain: load a report (`fault load FILE`) or open a dump."
EARLIER_FAULTS_KEPT = notice("kept", "The faults that were loaded before are kept.", "fault list")
_SAME_RUN = "Check that both are from the same program and run."


def no_code(why: str) -> Notice:
    return notice("degraded", f"The machine code is unavailable, because {why}.", "cudafault doctor")


def no_state(gap: Missing) -> Notice:
    why = lowered(because(gap).rstrip("."))
    return notice("degraded", f"The GPU's state is unavailable, because {why}.", "fault status")


def no_thread(gap: Missing) -> Notice:
    return notice("degraded", f"The reported thread is unavailable, because {because(gap)}.")


def no_fault(block: Coords, thread: Coords, has_log: bool) -> Notice:
    message = f"The thread in focus ({thread_name(block, thread)}) is at no fault that can be shown."
    return notice("no-fault", message, None if has_log else "Add a sanitizer's log that names a thread.")


def dump_not_read(error: Exception) -> Notice:
    if isinstance(error, InputError):
        return notice("bad-input", str(error))
    if isinstance(error, (FaultError, OSError)):
        return notice("degraded", f"The dump was not read, because {error}.", "cudafault doctor")
    return notice("degraded", f"The dump was not read, and may be damaged: {internal(error)}.")


def journals_loaded(number: int) -> Notice:
    return notice("journal", f"{number} journal(s) loaded.")


def source_changed() -> Notice:
    return notice(
        "source-changed", "The source file is not the one that was compiled.", "Rebuild, or give --source DIR."
    )


def other_place(logged: Frame, here: Frame, block: Coords, thread: Coords) -> Notice:
    stop = f"in {short_name(here.function)} ({place(here)}), {thread_name(block, thread)}"
    message = f"The log's fault, in {short_name(logged.function)}, is not where the GPU stopped: {stop}."
    return notice("mismatch", message, _SAME_RUN)


def other_fault() -> Notice:
    return notice("mismatch", "The log's faults are not at the place where the GPU stopped; both are shown.")


def doubtful_sizes(omitted: int) -> Notice:
    message = (
        f"By the log's length, {count(omitted, 'more thread')} here would be out of bounds too, and the log lists none "
        "of them. If it is from a run with other sizes, that length and the thread that it blames are wrong."
    )
    return notice("mismatch", message, _SAME_RUN)


def other_sizes() -> Notice:
    message = "The log doesn't fit the GPU's state: it is from a run with other sizes, so its length is not used."
    return notice("mismatch", message, _SAME_RUN)
