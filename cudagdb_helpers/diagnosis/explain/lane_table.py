"""Each lane's index at an access, and whether it is in bounds."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from ...model.access import Array
from ...model.errors import UnavailableError
from ...model.facts import Missing, WhyMissing
from ...model.kinds import BAD_POINTERS, LaneState
from ...model.lanes import Address, Cell, Heading, LaneRow, LaneTable, thread_columns
from ...source.tree import Node
from ..access.site import LaneAccess
from ..bounds.classify import judge, standing
from ..variables.snapshot import Lane
from . import index_and_length
from .examine_warp import WarpAnalysis

_MAX_HEADING = 24


class _Columns(NamedTuple):
    """Each is None if the table goes without it."""

    own_index: str | Heading | None
    others: dict[str, Node]
    address: Heading | None
    access: str | Heading | None
    counted: Array | None = None  #: what `own_index` counts from, if that is not the pointer in the source


def row(lane: Lane, cells: Iterable[Cell] = (), faults: bool = False) -> LaneRow:
    return LaneRow(lane.number, lane.thread, lane.state, tuple(cells), faults, lane.gap)


def indices(found: WarpAnalysis, whole_line: bool) -> LaneTable:
    """With `whole_line`, the addresses and the line's other indices too."""
    snapshot, columns = found.snapshot, _columns(found, whole_line)
    headings = (columns.own_index, *columns.others, columns.address, columns.access)
    rows = tuple(_measured(found, lane, columns) for lane in snapshot.lanes)
    focus = found.reading.lane
    return LaneTable(focus.block, snapshot.block_size, focus.number, focus.thread, tuple(filter(None, headings)), rows)


def _columns(found: WarpAnalysis, whole_line: bool) -> _Columns:
    subject, scope, view = found.subject, found.subject.scope, found.reading.view
    shown = list(thread_columns(found.snapshot.block_size))
    others = {
        scope.show(access.subscript): access.subscript
        for access in (subject.accesses if whole_line else [])
        if access.subscript
        and access.subscript.kind not in ("number", "tuple")
        and not (access.is_argument or access.call)
    }
    others = {text: node for text, node in others.items() if text not in shown}
    if not subject.access and not subject.chosen:
        return _Columns(None, others, None, None)
    own = scope.show(view.subscript) if view.subscript and view.subscript.kind not in ("number", "tuple") else None
    counted = index_and_length.count(found)
    others.pop(own or "", None)
    text = scope.show(subject.chosen.node) if subject.chosen else ""
    return _Columns(
        None if view.index is None or own in shown else own or Heading.INDEX,
        others,
        Heading.ADDRESS if whole_line or view.index is None else None,
        text if 0 < len(text) <= _MAX_HEADING and text not in (own, *others) else Heading.ACCESS,
        counted.array
        if counted.derived and not view.subscript and counted.array.base == found.reading.base_pointer
        else None,
    )


def _measured(found: WarpAnalysis, lane: Lane, columns: _Columns) -> LaneRow:
    if not found.snapshot.is_at_instruction(lane):
        return row(lane)
    try:
        lane.special("TID.X")  # fails here, with the reason, if the lane can't be read at all
        reading = found.subject.read(lane)
        if reading.skipped:
            return LaneRow(lane.number, lane.thread, LaneState.PREDICATED_OFF)
        outcome, faults = _outcome(found, reading)
        values = [reading.scope.attempt(node) for node in columns.others.values()]
    except UnavailableError as error:
        return LaneRow(lane.number, lane.thread, LaneState.UNREADABLE, gap=Missing.after(error))
    address = reading.address.value
    cells: list[Cell] = [_index(reading, columns)] if columns.own_index else []
    cells += [value.integer() if value else Missing(WhyMissing.NOT_EVALUATED) for value in values]
    cells += [None if address is None else Address(address)] if columns.address else []
    cells += [outcome] if columns.access else []
    return LaneRow(lane.number, lane.thread, LaneState.ACTIVE, tuple(cells), faults and columns.access is not None)


def _index(reading: LaneAccess, columns: _Columns) -> int | None:
    """A bare pointer is at its own index 0 in every lane, so it is counted as in the label, from where it came."""
    if (
        not (columns.counted and columns.counted.item_size)
        or reading.address.value is None
        or reading.base_pointer is None
    ):
        return reading.view.index
    return reading.distance(reading.address.value, reading.base_pointer) // columns.counted.item_size


def _outcome(found: WarpAnalysis, reading: LaneAccess) -> tuple[Cell, bool]:
    """What the access amounts to, and whether it faults. One that faults is never in bounds."""
    lane, is_invalid = reading.lane, found.is_invalid(reading.lane)
    verdict = judge(found.subject, reading, is_invalid)
    shares_pointer = (
        found.verdict.cause in BAD_POINTERS and reading.base_pointer == found.reading.base_pointer is not None
    )
    if shares_pointer or (lane is found.reading.lane and found.verdict.is_bad):
        verdict = found.verdict
    if found.tools_cause and (found.is_named(lane) or found.snapshot.instrumented):
        return found.tools_cause, True
    is_known = reading.address.value is not None or verdict.is_bad
    return standing(reading, verdict) if is_known else reading.address.gap, verdict.is_bad or is_invalid
