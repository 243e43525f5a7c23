"""Words what `warp back` did, or why it stayed."""

from __future__ import annotations

from ...model.errors import lowered
from ...model.stops import AssignmentDoubt, Stop, StopEnding
from ..words import count, when
from . import stops

SHORT_OF_IT = "The replay has stopped near that place, but cuda-gdb could not step to it. See `fault status`."
NOT_COMPARED = (
    "After an exception, the replay's values can't be compared with the thread's own. "
    "They differ if the launch had changed its own inputs."
)
OTHER_VALUES = (
    "The replay takes the same path, but some of the thread's values differ from those at the stop. "
    "The launch may have changed its own inputs, or they depend on timing."
)
_DOUBTS = {
    None: "",
    AssignmentDoubt.MAY_ASSIGN: " The line may leave it as it is.",
    AssignmentDoubt.NO_BRANCH: " Its condition has no branch in this build, and may not have held this time.",
    AssignmentDoubt.FOLDED: " Another line that assigns it has no instructions of its own, and may have run since.",
}


def capturing(is_detached: bool) -> str:
    fate = "detached" if is_detached else "ended"
    return f"Capturing this launch, to go back in a replay of it. The program is {fate} once that is known to work."


def captured(left_out: int, is_detached: bool) -> str:
    fate = "The process was detached, and runs on" if is_detached else "`fault run` starts the program again"
    missing = when(left_out, f" {left_out >> 20:,} MiB of its memory was left out, and reads as zeros.")
    return f"Captured the launch; this is now a replay of it.{missing} {fate}."


def went_back(moved: int, wanted: int) -> str:
    return f"Went back {count(moved, 'line')}{when(moved < wanted, ', to the first that the thread ran')}."


def before_assignment(name: str, line: int, doubt: AssignmentDoubt | None) -> str:
    return f"Went back to just before {name} was last assigned, on line {line}.{_DOUBTS[doubt]}"


def stays(why: Exception) -> str:
    return f"The warp stays where it is, because {why}."


def lost(refusal: str | None, stop: Stop) -> str:
    has_faulted = stop.missed_error or stop.ending in (StopEnding.EXCEPTION, StopEnding.EARLY_EXCEPTION)
    has_ended = stop.ending is StopEnding.NO_BAD_HIT
    ending = "the thread took another path" if has_ended else lowered(stops.stop_message(stop)).rstrip(".")
    why = refusal or ("another thread faulted first" if has_faulted else ending)
    return f"The replay did not come to that place, because {why}. `fault run` starts again."
