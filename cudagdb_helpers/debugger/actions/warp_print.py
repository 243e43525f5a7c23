"""Implements `warp print` and `warp indices`, which read a warp across its lanes."""

from __future__ import annotations

from typing import NamedTuple

import gdb

from ...binary.names import short_name
from ...diagnosis.access.site import AccessSite
from ...diagnosis.explain import lane_table
from ...diagnosis.explain.examine_warp import WarpAnalysis, without_access
from ...diagnosis.launch.python_notes import inspection_of
from ...diagnosis.location import device_frames
from ...diagnosis.nan import operation
from ...diagnosis.triton import scalars
from ...diagnosis.variables import user_expression
from ...diagnosis.variables.evaluator import Scope
from ...diagnosis.variables.snapshot import READABLE, WarpSnapshot
from ...model.errors import InputError, UnavailableError, lowered, tolerated
from ...model.facts import Missing, WhyMissing
from ...model.kinds import LaneState
from ...model.lanes import Address, Cell, LaneTable
from ...model.results import Json
from ...render.fault import certainty
from ...render.fault.lane_table import table, value_of
from ...render.result import source_result
from ...render.words import capital, place
from ..gdb_api import focus
from ..gdb_api.calls import DebuggerError, contained
from ..gdb_api.lanes import GdbLane
from ..read import warp_snapshot
from ..session import session
from .fault_explain import analyse

_MAX_VALUE = 60


class Evaluated(NamedTuple):
    cell: Cell
    is_worked_out: bool = False  #: from the source or the instructions, since cuda-gdb has no value for it
    is_unknown: bool = False  #: cuda-gdb knows no such name, and it could not be worked out


def position(site: AccessSite) -> Json:
    source, frame = site.scope.source, site.scope.frame
    marked = site.expression.node if site.expression else None
    excerpt = device_frames.excerpt(source, frame.line, marked) if source and frame.line else None
    return {"location": f"{short_name(frame.function)}, {place(frame.plain)}", "source": source_result(excerpt)}


def examine_here() -> WarpAnalysis:
    snapshot = warp_snapshot.take(session.process)
    if snapshot.access():
        return analyse(snapshot)
    return without_access(snapshot, session.sources())


def indices() -> Json:
    with focus.kept():
        analysis = examine_here()
        site, address, written = analysis.site, analysis.access.address, analysis.access.element.written
        instruction = site.snapshot.instruction and str(site.snapshot.instruction)
        lanes = lane_table.indices(analysis, whole_line=True)
        if site.operand:
            assumptions = address.assumptions + written.candidate.assumptions
            notes = certainty.inferences(assumptions, written.array, address.why_missing)
        elif operands := _operands_of_nan(site):
            lanes, notes = operands, ["The operands are shown for the lanes in which the instruction makes a NaN."]
        else:
            why = site.snapshot.no_code or f"`{instruction}` is no memory access; `warp stepi` moves on"
            notes = [f"Addresses are unavailable, because {why}."]
        return {**table(lanes), **position(site), "instruction": instruction, "notes": notes}


def _operands_of_nan(site: AccessSite) -> LaneTable | None:
    made = operation.in_focus(site.snapshot, site.scope.source, site.scope.frame.line)
    return made.lanes if made else None


def value_in(scope: Scope, expression: str, level: int = 0) -> Evaluated:
    """Evaluate an expression in the scope's lane. A call is never given to cuda-gdb, which would run it."""
    lane, failure = scope.lane, Evaluated(Missing(WhyMissing.NOT_EVALUATED))
    assert isinstance(lane, GdbLane)
    try:
        if not user_expression.has_call(expression):
            return Evaluated(lane.in_focus(lambda: _evaluate(lane.warp.with_grid(expression), level)))
    except UnavailableError as error:
        is_unknown = isinstance(error, DebuggerError) and error.is_unknown_name
        failure = Evaluated(Missing(WhyMissing.FAILED, lowered(str(error))), is_unknown=is_unknown)
    cell = user_expression.worked_out(scope, expression)
    if cell is None and expression.isidentifier():
        cell = scalars.value_of(scope, expression)
    if cell is None:
        return failure
    # What the source's definitions give is true only of a lane that has reached them.
    return Evaluated(cell if lane.state is LaneState.ACTIVE else Missing(WhyMissing.LANE_ELSEWHERE), is_worked_out=True)


def _from_indices(site: AccessSite, expressions: list[str], values: list[list[Evaluated]]) -> None:
    """Fill in missing values from the columns of `warp indices`, which can go by the instruction's operands."""
    if not any(isinstance(value.cell, Missing) for row in values for value in row):
        return
    is_access = site.snapshot.access() is not None
    shown = lane_table.indices(analyse(site.snapshot), whole_line=True) if is_access else _operands_of_nan(site)
    if shown is None:
        return
    columns = [user_expression.spelling(name if isinstance(name, str) else name.name.lower()) for name in shown.columns]
    for row, measured in zip(values, shown.rows):
        for n, (text, value) in enumerate(zip(expressions, row)):
            cells = (cell for column, cell in zip(columns, measured.cells) if column == user_expression.spelling(text))
            cell = next((cell for cell in cells if isinstance(cell, int if is_access else str)), None)
            if isinstance(value.cell, Missing) and cell is not None:
                row[n] = Evaluated(cell, is_worked_out=True)


def _evaluate(expression: str, level: int) -> Cell:
    frame = gdb.newest_frame()
    for _ in range(level):
        frame = frame.older() or frame
    frame.select()
    value = gdb.parse_and_eval(expression)
    if value.is_optimized_out:
        raise UnavailableError("it is not live at this instruction")
    code = value.type.strip_typedefs().code
    if code == gdb.TYPE_CODE_PTR:
        return Address(int(value))
    if code == gdb.TYPE_CODE_INT:
        return int(value)
    value.fetch_lazy()
    text = " ".join(str(value).split())
    return text if len(text) <= _MAX_VALUE else text[: _MAX_VALUE - 3] + "..."


def selected_level() -> int:
    with tolerated(DebuggerError):
        return contained(lambda: gdb.selected_frame().level())
    return 0


def tabulate(
    snapshot: WarpSnapshot, expressions: list[str], level: int = 0, thorough: bool = False
) -> tuple[Json, list[Evaluated]]:
    """Return the table and every value in it. `thorough` also examines the access, for values that are missing."""
    depth = next((depth for depth, frame in enumerate(snapshot.frames) if level and frame.level == level), None)
    site = AccessSite.of(snapshot, session.sources(), depth=depth)
    for text in filter(user_expression.has_call, expressions):
        if not user_expression.is_harmless(site.scope, text):
            raise InputError(f"{text!r} could have side effects, so it is not evaluated.")
    values = [
        [value_in(site.scope.like(lane), expression, level) for expression in expressions if lane.state in READABLE]
        for lane in snapshot.lanes
    ]
    if thorough:
        _from_indices(site, expressions, values)
    rows = tuple(lane_table.row(lane, (value.cell for value in row)) for lane, row in zip(snapshot.lanes, values))
    own = snapshot.focus
    shown = table(LaneTable(own.block, snapshot.block_size, own.number, own.thread, tuple(expressions), rows))
    names = ", ".join(sorted({text for row in values for text, value in zip(expressions, row) if value.is_worked_out}))
    notes = [f"The debug information has no value here for {names}; it is worked out from the code."] if names else []
    return {**shown, **position(site), "notes": notes}, [value for row in values for value in row]


def show(expressions: list[str]) -> Json:
    level = selected_level()
    with focus.kept():
        snapshot, timeline, launches = (
            warp_snapshot.take(session.process),
            session.process.timeline(),
            session.process.launches(),
        )
        if timeline and len(launches) == 1:
            snapshot.inspection = inspection_of(timeline, launches[0])
        shown, values = tabulate(snapshot, expressions, level, thorough=not level)
    if values and all(value.is_unknown for value in values):
        raise InputError(capital(f"{value_of(values[0].cell)}."))
    return shown
