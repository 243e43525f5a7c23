"""Tables with a row for each run of lanes that behave alike."""

from __future__ import annotations

from typing import Any, NamedTuple, Union

from ..errors import UnavailableError
from .cause import judge, standing
from .measure import Site
from .snapshot import ACTIVE, DIVERGED, UNREADABLE, Lane, WarpSnapshot

Cell = Union[int, str, None]
_MAX_HEADING = 24


class Address(int):
    """An integer that is shown in hexadecimal."""


class Row(NamedTuple):
    lane: Lane
    cells: list[Cell]
    state: str
    faults: bool = False


def coordinate_columns(snapshot: WarpSnapshot) -> list[str]:
    return [f"threadIdx.{axis}" for axis, size in zip("xyz", snapshot.block_size) if axis == "x" or size > 1]


def _step(one: Cell, other: Cell) -> int | None:
    return other - one if isinstance(one, int) and isinstance(other, int) else 0 if one == other else None


def _continues(run: list[Row], row: Row) -> bool:
    last = run[-1]
    steps = [_step(a, b) for a, b in zip(last.cells, row.cells)]
    if (last.state, last.faults) != (row.state, row.faults) or None in steps or row.lane.number != last.lane.number + 1:
        return False
    return len(run) == 1 or steps == [_step(a, b) for a, b in zip(run[0].cells, run[1].cells)]


def _fold(rows: list[Row]) -> list[list[Row]]:
    runs: list[list[Row]] = []
    for at, row in enumerate(rows):
        ahead = rows[at + 1 : at + 3]
        starts_a_line = len(ahead) == 2 and _continues([row], ahead[0]) and _continues([row, ahead[0]], ahead[1])
        if not runs or not _continues(runs[-1], row):
            runs.append([row])
        elif len(runs[-1]) == 1 and starts_a_line and not _continues([*runs[-1], row], ahead[0]):
            runs.append([row])  # any two lanes make a run, but an odd one out should stand alone
        else:
            runs[-1].append(row)
    return runs


def _show(cell: Cell) -> str:
    return "" if cell is None else hex(cell) if isinstance(cell, Address) else str(cell)


def _span(cells: list[Cell]) -> str:
    step = _step(cells[0], cells[1]) if len(cells) > 1 else 0
    if not step:
        return _show(cells[0])
    if isinstance(cells[0], Address):
        return f"{_show(cells[0])} step {step}"
    if len(cells) == 2 and abs(step) != 1:
        return f"{cells[0]}, {cells[1]}"
    return f"{cells[0]}..{cells[-1]}" + (f" step {step}" if abs(step) != 1 else "")


def table(snapshot: WarpSnapshot, columns: list[str], rows: list[Row]) -> dict[str, Any]:
    """`lanes` has every value; `runs` has them folded for display."""
    axes = coordinate_columns(snapshot)
    rows = [
        row._replace(
            cells=[
                *(row.lane.thread["xyz".index(axis[-1])] for axis in axes),
                *row.cells,
                *[None] * (len(columns) - len(row.cells)),
            ]
        )
        for row in rows
    ]
    return {
        "block": list(snapshot.focus.block),
        "thread": list(snapshot.focus.thread),
        "focus": snapshot.focus.number,
        "columns": axes + columns,
        "lanes": [
            {
                "lane": row.lane.number,
                "thread": list(row.lane.thread),
                "state": row.state,
                "faults": row.faults,
                "values": {
                    name: hex(cell) if isinstance(cell, Address) else cell
                    for name, cell in zip(columns, row.cells[len(axes) :])
                },
            }
            for row in rows
        ],
        "runs": [
            {
                "first": run[0].lane.number,
                "last": run[-1].lane.number,
                "state": run[0].state,
                "faults": run[0].faults,
                "cells": [_span(list(cells)) for cells in zip(*(row.cells for row in run))],
            }
            for run in _fold(rows)
        ],
    }


def at_site(snapshot: WarpSnapshot, lane: Lane) -> bool:
    """Whether the lane is at the instruction, or was when it raised the exception."""
    if snapshot.exception:
        return lane.state == ACTIVE
    return lane.state in (ACTIVE, DIVERGED) and lane.pc == snapshot.pc


def indices(site: Site, whole_line: bool) -> dict[str, Any]:
    """Each lane's index at the access and whether it is in bounds; with `whole_line`, the other indices too."""
    snapshot, scope = site.snapshot, site.scope
    own = site.read(scope.lane)
    own_name = scope.show(own.subscript) if own.subscript and own.subscript.kind != "number" else "index"
    others = {
        scope.show(access.subscript): access.subscript
        for access in (site.accesses if whole_line else [])
        if access.subscript and access.subscript.kind not in ("number", "tuple") and not access.is_argument
    }
    measured = bool(site.access or site.chosen)
    for name in (*coordinate_columns(snapshot), *[own_name] * measured):
        others.pop(name, None)
    show_index = measured and own.index is not None and own_name not in coordinate_columns(snapshot)
    show_address = measured and (whole_line or own.index is None)
    label = scope.show(site.chosen.node) if site.chosen else ""
    label = label if 0 < len(label) <= _MAX_HEADING and label not in (own_name, *others) else "access"
    columns = [*[own_name] * show_index, *others, *["address"] * show_address, *[label] * measured]
    rows = []
    for lane in snapshot.lanes:
        if not at_site(snapshot, lane):
            rows.append(Row(lane, [], lane.state))
            continue
        try:
            lane.special("TID.X")  # fails here, with the reason, if the lane can't be read at all
            reading = site.read(lane)
            if reading.skipped:
                rows.append(Row(lane, [], "predicated off"))
                continue
            verdict = judge(site, reading, snapshot.instrumented)
            values = [reading.scope.attempt(node) for node in others.values()]
        except UnavailableError as error:
            rows.append(Row(lane, [], f"{UNREADABLE}, because {error}"))
            continue
        known = reading.address is not None
        cells: list[Cell] = [
            *[reading.index] * show_index,
            *(value.integer() if value else "unavailable" for value in values),
            *[Address(reading.address or 0) if known else None] * show_address,
            *[standing(reading, verdict) if known or verdict.is_bad else f"unavailable, because {reading.missing}"]
            * measured,
        ]
        rows.append(
            Row(
                lane,
                cells,
                ACTIVE,
                measured and (verdict.is_bad or snapshot.instrumented or (lane.block, lane.thread) in site.named),
            )
        )
    return table(snapshot, columns, rows)
