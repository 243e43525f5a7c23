"""Tabulates each lane's index at an access, and whether it is in bounds."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from ...model.errors import UnavailableError
from ...model.facts import Missing, WhyMissing
from ...model.kinds import BAD_POINTERS, LaneState
from ...model.lanes import Address, Cell, Heading, LaneRow, LaneTable, thread_columns
from ...source.tree import Node
from ..access.site import LaneAccess
from ..bounds.classify import classify, standing
from ..variables.snapshot import Lane
from .examine_warp import WarpAnalysis

_MAX_HEADING = 24
_NOT_WORTH_A_COLUMN = ("number", "tuple")


class _Columns(NamedTuple):
    """Holds the table's headings. One that is None is left out."""

    own_index: str | Heading | None
    others: dict[str, Node]
    address: Heading | None
    access: str | Heading | None


def row(lane: Lane, cells: Iterable[Cell] = (), faults: bool = False) -> LaneRow:
    return LaneRow(lane.number, lane.thread, lane.state, tuple(cells), faults, lane.why_missing)


def indices(analysis: WarpAnalysis, whole_line: bool) -> LaneTable:
    """Return the table of indices. With `whole_line`, it has the addresses and the line's other indices too."""
    snapshot, columns, focus = analysis.snapshot, _columns(analysis, whole_line), analysis.access.lane
    headings = (columns.own_index, *columns.others, columns.address, columns.access)
    rows = tuple(_measured(analysis, lane, columns) for lane in snapshot.lanes)
    return LaneTable(focus.block, snapshot.block_size, focus.number, focus.thread, tuple(filter(None, headings)), rows)


def _columns(analysis: WarpAnalysis, whole_line: bool) -> _Columns:
    site, scope, written = analysis.site, analysis.site.scope, analysis.access.element.written
    shown = thread_columns(analysis.snapshot.block_size)
    direct = (access for access in site.on_line if whole_line and not (access.is_argument or access.call))
    subscripts = (access.subscript for access in direct if access.subscript)
    others = {scope.show(node): node for node in subscripts if node.kind not in _NOT_WORTH_A_COLUMN}
    others = {text: node for text, node in others.items() if text not in shown}
    if not site.operand and not site.expression:
        return _Columns(None, others, None, None)
    subscript = written.candidate.subscript
    own = scope.show(subscript) if subscript and subscript.kind not in _NOT_WORTH_A_COLUMN else None
    others.pop(own or "", None)
    text = scope.show(site.expression.node) if site.expression else ""
    return _Columns(
        None if written.index is None or own in shown else own or Heading.INDEX,
        others,
        Heading.ADDRESS if whole_line or written.index is None else None,
        text if 0 < len(text) <= _MAX_HEADING and text not in (own, *others) else Heading.ACCESS,
    )


def _measured(analysis: WarpAnalysis, lane: Lane, columns: _Columns) -> LaneRow:
    if not analysis.snapshot.is_at_instruction(lane):
        return row(lane)
    try:
        lane.special("TID.X")  # fails here, with the reason, if the lane can't be read at all
        access = analysis.site.read(lane)
        if access.skipped:
            return LaneRow(lane.number, lane.thread, LaneState.PREDICATED_OFF)
        outcome, faults = _outcome(analysis, access)
        values = [access.scope.attempt(node) for node in columns.others.values()]
    except UnavailableError as error:
        return LaneRow(lane.number, lane.thread, LaneState.UNREADABLE, why_missing=Missing.after(error))
    address = access.address.value
    cells: list[Cell] = [_index(analysis.access, access, columns)] if columns.own_index else []
    cells += [value.integer() if value else Missing(WhyMissing.NOT_EVALUATED) for value in values]
    cells += [None if address is None else Address(address)] if columns.address else []
    cells += [outcome] if columns.access else []
    return LaneRow(lane.number, lane.thread, LaneState.ACTIVE, tuple(cells), faults and columns.access is not None)


def _index(reported: LaneAccess, access: LaneAccess, columns: _Columns) -> int | None:
    """Return the subscript's value if that heads the column, or else the index in the array that is reported."""
    if columns.own_index is not Heading.INDEX or not reported.element.displaced:
        return access.element.written.index
    if access.element.measured.buffer == reported.element.measured.buffer:
        return reported.element.at(access.address.value).index
    return access.element.index


def _outcome(analysis: WarpAnalysis, access: LaneAccess) -> tuple[Cell, bool]:
    """Return what the table says of the access, and whether it faults. One that faults is never in bounds."""
    lane, reported, is_invalid = access.lane, analysis.classification, analysis.is_invalid(access.lane)
    if analysis.reported_cause and (analysis.is_in_log(lane) or analysis.snapshot.instrumented):
        return analysis.reported_cause, True
    shares_pointer = reported.cause in BAD_POINTERS and access.base_pointer == analysis.access.base_pointer is not None
    is_reported = shares_pointer or (lane is analysis.access.lane and reported.is_bad)
    classification = reported if is_reported else classify(analysis.site, access, is_invalid)
    is_known = access.address.value is not None or classification.is_bad
    return standing(
        access, classification
    ) if is_known else access.address.why_missing, classification.is_bad or is_invalid
