"""Reads the arithmetic that a stopped warp is about to make a NaN by, and finds it on the source line."""

from __future__ import annotations

import re
from typing import NamedTuple

from ...model.errors import UnavailableError, tolerated
from ...model.lanes import LaneRow, LaneTable
from ...model.nans import Arithmetic, Operation
from ...sass import floats
from ...source.tree import Node, Source
from ..variables.snapshot import Lane, WarpSnapshot

_OPERATORS = {Arithmetic.ADD: "+", Arithmetic.SUBTRACT: "-", Arithmetic.MULTIPLY: "*", Arithmetic.DIVIDE: "/"}
_MAX_HEADING = 24
_CALLS = {
    Arithmetic.SQUARE_ROOT: re.compile(r"r?sqrt"),
    Arithmetic.LOGARITHM: re.compile(r"log(?!ic|it)|pow"),
    Arithmetic.SINE: re.compile(r"sin|cos|tan"),
    Arithmetic.CONSTANT: re.compile(r"sqrt|log(?!ic|it)|pow|sin|cos|atanh|fmod|erfinv"),
}


def in_lane(snapshot: WarpSnapshot, lane: Lane) -> Operation | None:
    """Return how the lane is about to make a NaN, if it is."""
    code, op = snapshot.code, snapshot.instruction
    if code is None or op is None or not snapshot.is_at_instruction(lane):
        return None
    operation, function = floats.operation_in(lane, op, code.flow), code.cubin.function_at(code.section, op.offset)
    routine = function and floats.in_routine(function.name)
    return Operation(routine) if operation and routine else operation


def _expression_for(operation: Operation, source: Source, line: int) -> Node | None:
    """Return the part of the line that does this arithmetic, if only one can."""
    if operator := _OPERATORS.get(operation.arithmetic):
        nodes = source.nodes(line, "binary", "assign")
        fitting = [
            node for node in nodes if node.label in (operator, f"{operator}=") and not _is_index(node, source, line)
        ]
    else:
        fitting = [node for node in source.nodes(line, "call") if _CALLS[operation.arithmetic].search(node.label)]
    return fitting[0] if len(fitting) == 1 else None


def _is_index(node: Node, source: Source, line: int) -> bool:
    """Return whether the node is part of a subscript, or of the address in one of Triton's loads and stores."""
    subscripts = [each.children[-1] for each in source.nodes(line, "index")]
    calls = (call for call in source.nodes(line, "call") if call.label.endswith((".load", ".store")) and call.children)
    return any(
        part.start <= node.start and node.end <= part.end for part in (*subscripts, *(c.children[0] for c in calls))
    )


def _operand_texts(operation: Operation, expression: Node | None, source: Source | None) -> tuple[str, ...]:
    """Return the source's operands, unless the compiler may have swapped them."""
    values = operation.operands
    is_ordered = operation.arithmetic not in (Arithmetic.ADD, Arithmetic.MULTIPLY)
    if not (source and expression and is_ordered and len(expression.children) == len(values)):
        return ()
    return tuple(map(source.show, expression.children))


class Made(NamedTuple):
    """Describes the NaN that the lane in focus is about to make."""

    operation: Operation
    expression: Node | None
    texts: tuple[str, ...]  #: of the operands
    lanes: LaneTable | None


def in_focus(snapshot: WarpSnapshot, source: Source | None, line: int | None) -> Made | None:
    with tolerated(UnavailableError):
        if operation := in_lane(snapshot, snapshot.focus):
            expression = _expression_for(operation, source, line) if source and line and not source.changed else None
            texts = _operand_texts(operation, expression, source)
            is_short = texts and max(map(len, texts)) <= _MAX_HEADING and len(set(texts)) == len(texts)
            headings = texts if is_short else tuple(f"operand {n}" for n, _ in enumerate(operation.operands, 1))
            return Made(operation, expression, texts, _lane_table(snapshot, headings) if headings else None)
    return None


def _lane_table(snapshot: WarpSnapshot, headings: tuple[str, ...]) -> LaneTable:
    """Return each lane's operands, where it is about to make a NaN."""
    rows = []
    for lane in snapshot.lanes:
        operation = None
        with tolerated(UnavailableError):
            operation = in_lane(snapshot, lane)
        cells = tuple(f"{value + 0.0:g}" for value in operation.operands)[: len(headings)] if operation else ()
        rows.append(LaneRow(lane.number, lane.thread, lane.state, cells, operation is not None, lane.why_missing))
    focus = snapshot.focus
    return LaneTable(focus.block, snapshot.block_size, focus.number, focus.thread, headings, tuple(rows))
