"""Formats a table of lanes, with a row for each run of lanes that behave alike."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from ...model.facts import Missing, WhyMissing
from ...model.kinds import Cause
from ...model.lanes import Address, Cell, Heading, LaneRow, LaneTable, Standing, thread_columns
from ...model.results import Json
from ..words import number
from .certainty import because

_WORDS: dict[object, str] = {
    Standing.IN_BOUNDS: "in bounds",
    Standing.PAST_END: "past the end",
    Standing.BEFORE_START: "before the start",
    Standing.BEFORE_ALLOCATION: "before its allocation",
    Cause.PAST_END: "past the end",
    Cause.BEFORE_START: "before the start",
    Cause.UNKNOWN: "bounds unknown",
    Cause.STALE_POINTER: "freed memory",
    Cause.HOST_POINTER: "host memory",
}


def value_of(cell: Cell) -> int | str | None:
    """Return a cell as JSON holds it."""
    if isinstance(cell, Missing):
        return "unavailable" if cell.reason is WhyMissing.NOT_EVALUATED else f"unavailable, because {because(cell)}"
    if isinstance(cell, (Standing, Cause)):
        return _WORDS.get(cell) or str(cell).replace("-", " ")
    return hex(cell) if isinstance(cell, Address) else cell


def _state(row: LaneRow) -> str:
    return f"{row.state}, because {because(row.why_missing)}" if row.why_missing else str(row.state)


def _step(first: Cell, other: Cell) -> int | None:
    return other - first if isinstance(first, int) and isinstance(other, int) else 0 if first == other else None


def _steps(first: LaneRow, other: LaneRow) -> list[int | None]:
    return [_step(a, b) for a, b in zip(first.cells, other.cells)]


def _continues(run: list[LaneRow], row: LaneRow) -> bool:
    """Return whether the row's cells go on from the run's by the same steps."""
    last, steps = run[-1], _steps(run[-1], row)
    is_alike = (_state(last), last.faults, last.number + 1) == (_state(row), row.faults, row.number)
    return is_alike and None not in steps and (len(run) == 1 or steps == _steps(run[0], run[1]))


def _fold(rows: list[LaneRow]) -> list[list[LaneRow]]:
    runs: list[list[LaneRow]] = []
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


def _span(cells: Sequence[Cell]) -> str:
    first, step = cells[0], _step(cells[0], cells[1]) if len(cells) > 1 else 0
    if not step or not isinstance(first, int):
        return "" if first is None else str(value_of(first))
    if isinstance(first, Address):
        return f"{number(first)} step {step}"
    if len(cells) == 2 and abs(step) != 1:
        return f"{first}, {cells[1]}"
    return f"{first}..{cells[-1]}" + (f" step {step}" if abs(step) != 1 else "")


def table(lanes: LaneTable) -> Json:
    """Return the table as JSON. Its `lanes` has every value, and its `runs` has them folded for display."""
    axes = thread_columns(lanes.block_size)
    columns = [name.name.lower() if isinstance(name, Heading) else name for name in lanes.columns]
    rows = [replace(row, cells=(*row.cells, *[None] * (len(columns) - len(row.cells)))) for row in lanes.rows]
    whole = [replace(row, cells=(*(row.thread[axis] for axis in axes.values()), *row.cells)) for row in rows]
    return {
        "block": list(lanes.block),
        "thread": list(lanes.thread),
        "focus": lanes.focus,
        "columns": [*axes, *columns],
        "lanes": [_lane(row, columns) for row in rows],
        "runs": [_run(run) for run in _fold(whole)],
    }


def _lane(row: LaneRow, columns: list[str]) -> Json:
    values, thread = dict(zip(columns, map(value_of, row.cells))), list(row.thread)
    return {"lane": row.number, "thread": thread, "state": _state(row), "faults": row.faults, "values": values}


def _run(run: list[LaneRow]) -> Json:
    first, last, cells = run[0], run[-1], [_span(cells) for cells in zip(*(row.cells for row in run))]
    return {"first": first.number, "last": last.number, "state": _state(first), "faults": first.faults, "cells": cells}
