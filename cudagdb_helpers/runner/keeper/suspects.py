"""Reads from the journal which launches may be the guilty one, and what may have changed their inputs."""

import itertools
from collections.abc import Sequence

from ...capture.replay import Replay
from ...diagnosis.launch import which_launch
from ...model.blocks import overlap
from ...model.captures import CapturedLaunch
from ...model.errors import UnavailableError
from ...model.events import Event, EventKind, Launch, Transfer
from ...model.reports import Allocation
from ...recorder.timeline import Timeline
from .collect import Node, nodes_of, shares_arrays
from .messages import Order


def suspects_in(timeline: Timeline, order: Order) -> list[Node]:
    """Return the launches to collect. Before a graph's kernel, those are its nodes as far as that one."""
    if order.wanted:
        nodes = nodes_of(timeline.launches_at(order.sequence))
        counted = [node for node in nodes if which_launch.is_named_by(order.wanted.pattern, node.launch.kernel)]
        return nodes[: counted[order.place].place + 1]
    launches = sorted(which_launch.suspects(timeline), key=lambda launch: launch.sequence)
    if not launches:
        raise UnavailableError("the journal doesn't show which launch was running")
    context = _failed_context(timeline, launches)
    nodes = [node for node in nodes_of(launches) if node.launch.context == context]
    # A collective waits for the other ranks, so it can't run alone.
    if not (nodes := [node for node in nodes if "ncclDevKernel" not in (node.launch.kernel or "")]):
        raise UnavailableError("it is a collective, which needs the other ranks")
    return nodes


def _failed_context(timeline: Timeline, launches: Sequence[Launch]) -> int:
    """Return the context of the call that got the error, if a suspect is in it, and otherwise the last suspect's."""
    told = next(timeline.newest_first([EventKind.DEVICE_ERROR]), None)
    return told.context if told and any(each.context == told.context for each in launches) else launches[-1].context


def contested_arrays(replay: Replay, timeline: Timeline, launches: Sequence[CapturedLaunch]) -> set[Allocation]:
    """Return the arrays of a launch that may have been written between it and the last of these, which faults too."""
    first = launches[0]
    others = (each for each in launches[:-1] if (each.kernel, each.arguments) != (first.kernel, first.arguments))
    later = timeline.events([EventKind.MEMSET], first.sequence)
    memsets = list(itertools.takewhile(lambda event: event.sequence < launches[-1].sequence, later))
    writes = [*memsets, *graphs_writes(replay, timeline, launches[-1])]
    copied = (array for array in first.arrays if may_write(writes, array))
    return {*copied, *(array for each in others for array in shares_arrays(first, each))}


def graphs_writes(replay: Replay, timeline: Timeline, node: CapturedLaunch) -> list[Event]:
    """Return the copies and memsets in a launch's graph, if it is in one."""
    before = timeline.newest_first(EventKind, node.sequence) if replay.recorded(timeline, node).replay else ()
    return list(itertools.takewhile(lambda event: event.kind == EventKind.UNSEEN_WRITE, before))


def may_write(events: Sequence[Event], array: Allocation) -> bool:
    written = (Allocation(copy.to, copy.size * max(1, copy.rows)) for copy in events if isinstance(copy, Transfer))
    return any(not block.size or overlap(block, array) for block in written)
