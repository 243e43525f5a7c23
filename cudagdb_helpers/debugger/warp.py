"""Read a warp across its lanes."""

from __future__ import annotations

import contextlib

import gdb

from ..diagnosis import lanes, wording
from ..diagnosis.explain import examine
from ..diagnosis.measure import Site
from ..diagnosis.scope import Scope
from ..diagnosis.snapshot import ACTIVE, DIVERGED, WarpSnapshot
from ..errors import InputError, UnavailableError, lowered
from ..names import short_name
from ..results import Json
from ..source import expressions, tokens
from . import focus, snapshot
from .calls import DebuggerError, contained
from .explaining import fault_at
from .lanes import GdbLane
from .session import session

_MAX_VALUE = 60


def position(site: Site) -> Json:
    scope = site.scope
    frame = scope.frame
    source = (
        wording.excerpt(scope.source, frame.line, site.chosen.node if site.chosen else None)
        if scope.source and frame.line
        else None
    )
    return {"location": f"{short_name(frame.function)}, {wording.place(wording.frame_result(frame))}", "source": source}


def site_here() -> Site:
    taken = snapshot.take(session.memory())
    if taken.access():
        return examine(taken, session.sources(), fault_at(taken)).site
    return Site(taken, session.sources())


def indices() -> Json:
    with focus.kept():
        site = site_here()
        taken, notes = site.snapshot, []
        if taken.no_code:
            notes.append(f"Addresses are unavailable, because {taken.no_code}.")
        elif not site.access:
            notes.append(
                f"Addresses are unavailable, because `{site.instruction}` is no memory access; `warp stepi` moves on."
            )
        else:
            notes += site.read(site.scope.lane).inferred
        instruction = site.instruction and str(site.instruction)
        return {**lanes.indices(site, whole_line=True), **position(site), "instruction": instruction, "notes": notes}


def value_in(scope: Scope, expression: str, level: int = 0) -> tuple[lanes.Cell, bool]:
    """The expression's value in the scope's lane, and whether it was worked out from the source."""
    lane = scope.lane
    assert isinstance(lane, GdbLane)
    try:
        return lane.on_it(lambda: _evaluate(lane.warp.with_grid(expression), level)), False
    except UnavailableError as error:
        parts = [tokens.Token(token.text, scope.position, scope.position) for token in tokens.tokenize(expression, {})]
        node = expressions.parse(parts) if "No symbol" in str(error) and scope.frame.level is None else None
        value = scope.attempt(node) if node else None
        if value is None:
            return f"unavailable, because {lowered(str(error))}", False
        return (
            lanes.Address(value.integer())
            if value.points
            else value.integer()
            if value.type.kind == "int"
            else str(value)
        ), True


def _evaluate(expression: str, level: int) -> lanes.Cell:
    frame = gdb.newest_frame()
    for _ in range(level):
        frame = frame.older() or frame
    frame.select()
    value = gdb.parse_and_eval(expression)
    if value.is_optimized_out:
        raise UnavailableError("it is not live at this instruction")
    code = value.type.strip_typedefs().code
    if code == gdb.TYPE_CODE_PTR:
        return lanes.Address(int(value))
    if code == gdb.TYPE_CODE_INT:
        return int(value)
    value.fetch_lazy()
    text = " ".join(str(value).split())
    return text if len(text) <= _MAX_VALUE else text[: _MAX_VALUE - 3] + "..."


def selected_level() -> int:
    with contextlib.suppress(DebuggerError):
        return contained(lambda: gdb.selected_frame().level())
    return 0


def tabulate(taken: WarpSnapshot, wanted: list[str], level: int = 0) -> Json:
    site, rows, inferred = Site(taken, session.sources()), [], set()
    selected = [depth for depth, frame in enumerate(taken.frames) if level and frame.level == level]
    site.scope = site.scope.like(depth=selected[0]) if selected else site.scope
    for lane in taken.lanes:
        cells = []
        for expression in wanted if lane.state in (ACTIVE, DIVERGED) else ():
            cell, worked_out = value_in(site.scope.like(lane), expression, level)
            # What the source's definitions give is true only of a lane that has reached them.
            cells.append(
                cell if not worked_out or lane.state == ACTIVE else "unavailable, because the lane is elsewhere"
            )
            inferred |= {expression} if worked_out else set()
        rows.append(lanes.Row(lane, cells, lane.state))
    notes = [f"This build has no variables; {', '.join(sorted(inferred))} is worked out from the source."] * bool(
        inferred
    )
    return {**lanes.table(taken, wanted, rows), **position(site), "notes": notes}


def show(wanted: list[str]) -> Json:
    level = selected_level()
    with focus.kept():
        table = tabulate(snapshot.take(session.memory()), wanted, level)
    cells = [str(value) for lane in table["lanes"] for value in lane["values"].values() if value is not None]
    if cells and all("no symbol" in cell for cell in cells):
        raise InputError(cells[0][0].upper() + cells[0][1:] + ".")
    return table
