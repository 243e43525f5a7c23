"""Words a NaN, the infinity behind it, and a use of memory that was never written."""

from __future__ import annotations

import math
from typing import Sequence

from ...binary.names import short_name
from ...model.context import Element, Infinity, Producer, Skip, Unwritten
from ...model.findings import Finding
from ...model.kinds import Cause, RootCauseKind
from ...model.nans import Arithmetic, Arrival, Nan, Operation
from ...model.reports import Frame
from ...model.results import RootResult
from ...model.sightings import Reason
from ..words import Account, host_place, joined, place, root_result, subscripted, tensor_type, when

_OPERATIONS = {
    Arithmetic.ADD: "{} plus {}",
    Arithmetic.SUBTRACT: "{} minus {}",
    Arithmetic.MULTIPLY: "{} times {}",
    Arithmetic.DIVIDE: "{} divided by {}",
    Arithmetic.SQUARE_ROOT: "the square root of {}",
    Arithmetic.LOGARITHM: "the logarithm of {}",
    Arithmetic.SINE: "the sine or cosine of {}",
}
_WITHOUT_OPERANDS = {
    Arithmetic.DIVIDE: "a division of 0 by 0, or of one infinity by another",
    Arithmetic.SQUARE_ROOT: "the square root of a negative number",
    Arithmetic.LOGARITHM: "the logarithm of a negative number",
    Arithmetic.CONSTANT: "a constant NaN, as a math function gives for an argument outside its domain",
}
_NO_INSTRUCTION = (
    "The instruction is unavailable: replays show that it is no ordinary arithmetic. It may be a tensor-core product, "
    "a conversion to 8 bits, or a load from memory that could not be scanned."
)


def _at(frame: Frame | None) -> str:
    return f" at {host_place(frame)}" if frame and frame.file else ""


def _name(element: Element) -> str:
    return subscripted(element.name, element.place, f"a {tensor_type(element.dtype, element.shape)} buffer")


def _share(element: Element) -> str:
    """Return how many of a buffer's elements are odd, as in "3 of its 8 elements"."""
    total = math.prod(element.shape)
    if not element.alike or not 1 < total >= element.alike:
        return ""
    return f"{'all' if element.alike == total else f'{element.alike:,}'} of its {total:,} elements"


def _who(producer: Producer) -> str:
    if producer.operator:
        return (
            producer.operator + when(producer.launch.forward, " in the backward pass of the call") + _at(producer.call)
        )
    return short_name(producer.launch.kernel) + when(_at(producer.call), f" (launched{_at(producer.call)})")


def _inputs(inputs: Sequence[tuple[Element, float]]) -> str:
    values = [f"{_name(each)} = {value:g}" if each.name else f"{value:g}" for each, value in inputs]
    return " and ".join(values)


def _operation(operation: Operation) -> str:
    if not operation.operands:
        return _WITHOUT_OPERANDS[operation.arithmetic]
    return _OPERATIONS[operation.arithmetic].format(*(f"{value + 0.0:g}" for value in operation.operands))


def _arrival(arrival: Arrival | None) -> str:
    if arrival is None:
        return ""
    if arrival.reason is Reason.COPIED_UNWRITTEN:
        return "This copies it to the host. The program then failed, or printed NaNs that come from it."
    if arrival.reason is Reason.USED_AT_END:
        return f"It was still in use{_at(arrival.frame)}, just before the program failed."
    return f"A value that comes from it reached the host{_at(arrival.frame)}."


def account(finding: Finding, nan: Nan) -> Account:
    is_unwritten, origin = finding.cause.value is Cause.UNINITIALIZED, finding.context.origin
    details = [*_about_launch(finding, nan), *_about_unwritten(nan), _arrival(nan.arrival)]
    element = nan.unwritten[0].element if is_unwritten and nan.unwritten else nan.output
    operands = nan.operation.operands if nan.operation else ()
    names = nan.operand_texts if len(set(nan.operand_texts)) == len(operands) else ()
    return Account(
        _label(finding, nan, is_unwritten),
        list(filter(None, details)),
        next=_advice(nan, origin if isinstance(origin, (Infinity, Unwritten)) else None),
        summary="Use of unwritten memory" if is_unwritten else "NaN made",
        coordinates=element.place if element else None,
        values={
            name or f"operand {n + 1}": f"{value + 0.0:g}"
            for n, (value, name) in enumerate(zip(operands, names or [""] * len(operands)))
        },
    )


def _label(finding: Finding, nan: Nan, is_unwritten: bool) -> str | None:
    if is_unwritten and nan.unwritten and (nan.is_replayed or not nan.producer):
        return f"{_name(nan.unwritten[0].element)} was never written"
    if nan.operation is None:
        return None
    is_marked = finding.expression and not finding.where.library
    return f"is {_operation(nan.operation)}" if is_marked else f"The NaN is {_operation(nan.operation)}."


def _about_launch(finding: Finding, nan: Nan) -> list[str]:
    producer, output, own = nan.producer, nan.output, finding.where.own
    if producer is None:
        return []
    is_elsewhere = producer.call and (not own or producer.call[1:3] != own[1:3])
    statement = when(is_elsewhere and producer.statement, f": {producer.statement}")
    operator = f"The operator is {_who(producer) if is_elsewhere else producer.operator}{statement or '.'}"
    lines = [
        when(producer.operator and (is_elsewhere or producer.operator != short_name(producer.launch.kernel)), operator)
    ]
    if output:
        what, share = "result of unwritten memory" if output.dtype.startswith("int") else "NaN", _share(output)
        inputs = when(nan.inputs, f", from {_inputs(nan.inputs)}")
        lines.append(f"The first {what} that it leaves is {_name(output)}{inputs}.")
        lines[-1] += when(share and output.alike != 1, f" It spoils {share}.")
    return [*lines, when(nan.is_replayed and not (nan.has_instruction or nan.unwritten), _NO_INSTRUCTION)]


def _about_unwritten(nan: Nan) -> list[str]:
    if nan.is_replayed or not nan.producer:
        others = ", ".join(_name(each.element) for each in nan.unwritten[1:])
        return [when(others, f"Its result also depends on {others}, which nothing wrote either.")]
    names = ", ".join(_name(each.element) for each in nan.unwritten)
    return [when(names, f"Its buffers have unwritten parts, from {names}. Whether it reads those is unknown.")]


def _advice(nan: Nan, origin: Infinity | Unwritten | None) -> str | None:
    if isinstance(origin, Unwritten):
        name = (origin.original or origin.element).name or "the buffer"
        if origin.writer:
            writer = origin.writer.operator or short_name(origin.writer.launch.kernel)
            return f"Have {writer} write that part too, or give {name} its first values, or leave that part out here."
        return f"Give {name} its first values before this, as zeros or cudaMemset do."
    arithmetic = nan.operation and nan.operation.arithmetic
    if origin and origin.is_proven:
        if origin.is_constant and arithmetic is Arithmetic.SUBTRACT:
            return "Handle the case in which every value is masked, so that the maximum is infinite too."
        return "Keep that value finite, or leave its elements out of this arithmetic."
    if arithmetic is Arithmetic.DIVIDE:
        return "Check where the divisor can be 0, and treat that case by itself or add a small constant."
    if arithmetic in (Arithmetic.SQUARE_ROOT, Arithmetic.LOGARITHM):
        return "Find why the argument is negative. If that is only rounding, clamp it."
    return None


def of_infinity(origin: Infinity) -> RootResult:
    if origin.frame:
        verb = "is a constant at" if origin.is_constant else "is made from finite values at"
        summary = f"The infinity {verb} {place(origin.frame)}{f': {origin.statement}' if origin.statement else '.'}"
        mask = [f"Its mask depends on {_inputs(origin.inputs)}."] if origin.inputs else []
        return root_result(RootCauseKind.KERNEL_WRITE, origin.frame, summary, *mask)
    subject = "The infinity" if origin.is_proven else "One of its inputs has an infinity, which"
    element, producer, inputs = origin.element, origin.producer, when(origin.inputs, f", from {_inputs(origin.inputs)}")
    first = [f"The first there is {_name(element)}{inputs}."] if element else []
    if producer is None:
        allocated = element.allocated if element else None
        summary = f"{subject} was in memory. A copy put it there, or else work that was not scanned."
        return root_result(RootCauseKind.HOST_COPY, allocated, summary, *first)
    statement = f": {producer.statement}" if producer.operator and producer.statement else "."
    summary = f"{subject} was made by {_who(producer)}{statement}"
    return root_result(RootCauseKind.KERNEL_WRITE, producer.call, summary, *first)


def of_unwritten(origin: Unwritten) -> RootResult:
    element = origin.original or origin.element
    copied = when(origin.original, "It seems to be a copy of other unwritten memory: ")
    share = when(_share(element), f"{_share(element)} had not been written")
    name = element.name or f"{'a' if copied else 'The'} {tensor_type(element.dtype, element.shape)} buffer"
    summary = (
        joined(", and ", f"{copied}{name} was allocated{_at(element.allocated) or ' without values'}", share) + "."
    )
    writer = [f"The rest was written by {_who(origin.writer)}."] if origin.writer else []
    return root_result(RootCauseKind.NEVER_WRITTEN, element.allocated, summary, *writer, *map(_skip, origin.skips))


def _skip(skip: Skip) -> str:
    if skip.is_mask:
        return f"Its store at {place(skip.frame)} has the mask {skip.text}."
    return f"It skips its store {'unless' if skip.outcome else 'if'} {skip.text} ({place(skip.frame)})."
