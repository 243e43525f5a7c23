"""Picks the value from memory that `fault origin` follows: the one that explains a stored value, or the one named."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from ...model.access import Load, PointerName, Step
from ...model.kinds import WINDOWS
from ..variables import user_expression
from ..variables.evaluator import Scope
from ..variables.user_expression import spelling
from . import index_history


def is_traceable(load: Load) -> bool:
    return load.address is not None and load.space not in WINDOWS


def explaining(operands: Sequence[Load], stored: int | None) -> Load | None:
    """Return the operand that is the stored value, or else the one that does most to make it what it is."""
    sign = -1 if (stored or 0) < 0 else 1
    loads = [load for load in operands if is_traceable(load)]
    return max(loads, key=lambda load: (load.value == stored, sign * (load.value or 0)), default=None)


def among(history: Sequence[Step], expression: str) -> Load | None:
    """Return the load that an expression names: by its variable, its text in the source, its element or its array."""
    words = spelling(expression)
    for step, load in ((step, step.load) for step in history if step.load):
        array = load.array.text or ""
        if words in map(spelling, (step.name, step.definition or "", f"{array}[{load.position}]", array)):
            return load
    return None


def evaluated(scope: Scope, expression: str) -> Load | None:
    """Return the load that an expression is, or the one that explains its value, in the thread as it stands."""
    for frame, node in user_expression.interpretations(scope, expression):
        if frame.source and (load := explaining(index_history.operands_of(frame, node), frame.integer(node))):
            return load if load.array.text else replace(load, array=PointerName(expression.rpartition("[")[0].strip()))
    return None
