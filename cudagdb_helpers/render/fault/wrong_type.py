"""What a wild value reads as, and the mistake behind a fault."""

from __future__ import annotations

from ...model.access import Lookalike, Misreading, RootCause
from ...model.reports import Frame
from ...model.results import RootResult
from ..words import loaded_from, pointer


def misreading(found: Misreading) -> str:
    value, where = found.load.value, loaded_from(found.load)
    if found.kind is Lookalike.PADDING:
        return f"{where} has all its bits set (-1), which often marks padding or a missing entry."
    if found.kind is Lookalike.POINTER:
        return f"{value} is {value or 0:#x}, which has the form of a device pointer."
    if found.kind is Lookalike.HALVES:
        return f"{value} is the 32-bit values {found.parts[0]} and {found.parts[1]}, side by side."
    odd = f" The elements around {where} don't, so something else may have written it." * (found.unlike > found.alike)
    return f"{value} has the bits of the {_float_name(found)} {found.parts[0]:.7g}.{odd}"


def _float_name(found: Misreading) -> str:
    return "float" if found.load.size == 4 else "double"


def summary(root: RootCause) -> str:
    found = root.misreading
    assert found
    array = pointer(found.load.array)
    if found.kind is Lookalike.HALVES:
        return f"{array} seems to hold 32-bit integers, but is read as 64-bit ones."
    return f"{array} seems to hold {_float_name(found)}s, but is read as integers."


def inference(root: RootCause) -> str:
    return f"Inferred from the value and its neighbours: {summary(root)}"


def root_result(root: RootCause) -> RootResult:
    frame = root.frame or Frame()
    return RootResult(
        kind=str(root.kind),
        function=frame.function,
        file=frame.file,
        line=frame.line,
        summary=summary(root),
        details=[],
    )
