"""Words what a wild value looks like as another type, and the root cause that follows from that."""

from ...model.access import Lookalike, Misreading, RootCause
from ...model.reports import Frame
from ...model.results import RootResult
from ..words import loaded_from, pointer, when


def misreading(misread: Misreading) -> str:
    value, where = misread.load.value, loaded_from(misread.load)
    if misread.kind is Lookalike.PADDING:
        return f"{value}{when(value != -1, ', the largest of its type,')} often marks padding or a missing entry."
    if misread.kind is Lookalike.POINTER:
        return f"{value} is {value or 0:#x}, which has the form of a device pointer."
    if misread.kind is Lookalike.HALVES:
        return f"{value} is the 32-bit values {misread.parts[0]} and {misread.parts[1]}, side by side."
    bits = f"{value} has the bits of the {_float_name(misread)} {misread.parts[0]:.7g}."
    if misread.unlike > misread.alike:
        return f"{bits} The elements around {where} don't, so something else may have written it."
    return bits


def _float_name(misread: Misreading) -> str:
    return "float" if misread.load.size == 4 else "double"


def summary(root_cause: RootCause) -> str:
    misread = root_cause.misreading
    assert misread
    array = pointer(misread.load.array)
    if misread.kind is Lookalike.HALVES:
        return f"{array} seems to hold 32-bit integers, but is read as 64-bit ones."
    return f"{array} seems to hold {_float_name(misread)}s, but is read as integers."


def inference(root_cause: RootCause) -> str:
    return f"Inferred from the value and its neighbours: {summary(root_cause)}"


def root_result(root_cause: RootCause) -> RootResult:
    function, file, line = (root_cause.frame or Frame())[:3]
    kind, text = str(root_cause.kind), summary(root_cause)
    return RootResult(kind=kind, function=function, file=file, line=line, summary=text, details=[])
