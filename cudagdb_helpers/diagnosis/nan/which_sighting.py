"""Decides which of the scans' sightings is a fault.

Correct programs make NaNs and read unwritten memory all the time, and drop the results. So a NaN is a fault only if it
has reached the host, or if the program failed while its last launches were using it. The recorder has already left out
those that the program supplied and those that a loss scaler has seen. Where it comes to the host in a buffer of unknown
type, the program's printing a NaN shows that it has.

Copying unwritten memory to the host is no fault either, since the host may ignore that part. It is one if the program
then prints NaNs that it doesn't print without the fill, or if it fails and that copy was among its last.
"""

from __future__ import annotations

import itertools
import re
from typing import Collection

from ...model.events import EventKind, Launch
from ...model.sightings import OddElements, Reason, Role, Sighting
from ...recorder.timeline import Timeline

_PRINTED_NAN = re.compile(r"(?<![\w.])(?:nan|NaN|2146795509|9220416504501469173)(?!\w)")
_NAN_AS_VALUE = re.compile(r"(?<!\b(?:no|is|of|or) )(?<!\b(?:any|has|for|and) )(?<![\w./])nan(?![\w.]| ?[:?=]| count)")
_LAST_COPIES = 8


def printed_nans(output: str) -> int:
    """Return how often a program's output has a NaN in it, or the fill as an integer."""
    return len(_PRINTED_NAN.findall(output))


def call_of(timeline: Timeline, launch: Launch) -> tuple[object, ...]:
    """Return a key for the kernel and the call that launched it, which is the same in every run."""
    return launch.kernel, timeline.stack(launch.stack)


def guilty(
    timeline: Timeline, has_failed: bool = False, excused: Collection[object] = (), output: str = "", since: int = 0
) -> Sighting | None:
    """Return the first sighting of a NaN that is a fault. `excused` has the calls that write one on purpose."""
    recent = (sighting for sighting in timeline.sightings() if sighting.seen.time >= since)
    sightings = [s for s in recent if s.launch and call_of(timeline, s.launch) not in excused]
    reasons = [Reason.REACHED_HOST]
    reasons += [Reason.MAY_HAVE_REACHED_HOST] if _NAN_AS_VALUE.search(output) else []
    reasons += [Reason.USED_AT_END] if has_failed else []
    return next((s for reason in reasons for s in sightings if s.reason is reason), None)


def unwritten_copy(timeline: Timeline, has_failed: bool) -> Sighting | None:
    """Return the copy of unwritten memory that is most likely to matter: after a failure one of the last, if any."""
    copies = [s for s in timeline.sightings() if s.reason is Reason.COPIED_UNWRITTEN]
    return next((s for s in reversed(copies) if _is_among_last(timeline, s)) if has_failed else iter(copies), None)


def odd_inputs(timeline: Timeline) -> list[Role]:
    """Return the infinite and unwritten inputs that the scans knew of, just before the launch that was captured."""
    return [role for each in timeline.sightings() if each.reason is Reason.ABOUT_TO_RUN for role in each.inputs]


def is_unexplained(timeline: Timeline, output: str) -> bool:
    """Return whether a NaN has come to the host from work that the scans could not follow."""
    process, sightings = timeline.process, timeline.sightings()
    if any(s.reason is Reason.REACHED_HOST and not s.launch for s in sightings):
        return True
    has_own = process.excused_copies or any(s.reason is Reason.REACHED_HOST for s in sightings)
    return bool((process.unscanned_copies or process.unscanned) and not has_own and _NAN_AS_VALUE.search(output))


def _is_among_last(timeline: Timeline, sighting: Sighting) -> bool:
    last = itertools.islice(timeline.newest_first([EventKind.COPY]), _LAST_COPIES)
    return any(copy.stack == sighting.seen.stack for copy in last)


def launch_that_ran(timeline: Timeline, source: OddElements) -> Launch | None:
    """Return the launch that left these elements. For one in a graph, that is its run in the replay, if still known."""
    launch = source.launch
    if launch is None or not source.replay:
        return launch
    nodes = (node for node in timeline.newest_first([EventKind.REPLAY]) if isinstance(node, Launch) and node.replay)
    in_replay = (node for node in nodes if node.replay and node.replay.number == source.replay)
    alike = [node for node in in_replay if (node.kernel, node.stack) == (launch.kernel, launch.stack)]
    alike = [node for node in alike if node.arguments == launch.arguments] if launch.arguments else alike
    return alike[0] if len(alike) == 1 else launch
