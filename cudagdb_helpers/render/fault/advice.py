"""Words the `Next` line: what this fault's own evidence suggests doing."""

from __future__ import annotations

from dataclasses import astuple
from typing import Callable

from ...model.access import AccessFinding, Load, Step
from ...model.findings import Clue, ClueKind, Finding
from ...model.kinds import Cause
from ..log import known_problems
from ..words import count, element, loaded_from, place, pointer, when


def advise(clue: Clue, finding: Finding) -> str | None:
    if clue.problem:
        return known_problems.next_step(clue.problem, is_from_log=not finding.is_examined)
    if clue.kind is ClueKind.ROW and clue.load and finding.access:
        return _row(clue.load, finding.access)
    if clue.load:
        return f"The value comes from memory: find what wrote {clue.load.value} to {loaded_from(clue.load)}."
    if clue.step:
        return _unmasked(clue.step)
    if clue.kind is ClueKind.WRONG_TYPE and finding.access and finding.access.misreading:
        array = pointer(finding.access.misreading.load.array)
        return f"Compare the type that the kernel gives {array} with the type of the data that the host passes for it."
    if clue.kind is ClueKind.WIDEN:
        return _widen(finding)
    assert finding.access
    return _condition(clue, finding.access) if clue.comparison else _FOR_ACCESS[clue.kind](finding, finding.access)


def _widen(finding: Finding) -> str:
    wrap, library = finding.access and finding.access.wrap, finding.where.library
    if finding.access and (view := finding.access.array.view) and wrap and not wrap.expression:
        return f"Give {view.name} a 64-bit index type."
    arithmetic = (wrap and wrap.expression) or ("that" if wrap and wrap.filled_in else "the index")
    is_triton = wrap and wrap.frame and (wrap.frame.file or "").endswith(".py")
    how = "convert an operand with .to(tl.int64)" if is_triton else "widen an operand"
    fix = f"Compute {arithmetic} in 64 bits: {how} first, since widening the result is too late."
    fix = f"Compute it in 64 bits: {wrap.widened}." if wrap and wrap.widened else fix
    if not (library and library.package):
        return fix
    is_of_size = (
        wrap
        and wrap.meant
        and finding.access
        and finding.access.tensor
        and finding.access.tensor.element_at(wrap.meant)
    )
    until = "split the tensor into parts of under 2^31 elements" if is_of_size else "pass smaller numbers"
    return f"{when(library.excerpt, f'{fix} ')}{_report(finding)} Until it is fixed, {until}."


def _report(finding: Finding) -> str:
    assert finding.where.library and finding.where.library.package
    return f"This is a bug in {finding.where.library.package.name}: try a newer release, or report it."


def _narrow_elements(finding: Finding, _: AccessFinding) -> str:
    if finding.where.library and finding.where.library.package:
        return f"{_report(finding)} Until it is fixed, use float32 for this call."
    return "Give the kernel a float32 tensor, or have it convert what it stores."


def _coordinate(_: Finding, access: AccessFinding) -> str:
    assert access.overrun and access.tensor
    value, _stride, dimension = astuple(access.overrun)
    return (
        f"The index in dimension {dimension} is {value}. Compiled code doesn't check or wrap it here: "
        f"keep it from 0 to {access.tensor.shape[dimension] - 1}, even where the result is masked out."
    )


def _report_it(finding: Finding, _: AccessFinding) -> str:
    assert finding.where.library and finding.where.library.package
    return f"If the call's arguments are valid, this is a bug in {finding.where.library.package.name}: report it."


def _row(load: Load, access: AccessFinding) -> str:
    assert load.step and access.array.item_size and access.length.value
    if access.tensor and access.overrun:
        return f"Find what wrote {load.value} to {loaded_from(load)}."
    width, array = load.step // access.array.item_size, pointer(access.array.name)
    return (
        f"At {width:,} elements a row, {array} holds {count(access.length.value // width, 'row')}: "
        f"find what wrote {load.value} to {loaded_from(load)}, or add rows if that one should exist."
    )


def _unmasked(step: Step) -> str:
    if step.iterations:
        return f"The mask is the same in every pass, while {step.name} moves on: check the last pass against the end."
    return f"The mask doesn't test {step.name}, which is {step.value} here: add its bound to the mask."


def _condition(clue: Clue, access: AccessFinding) -> str:
    assert clue.comparison
    low, high, array = clue.comparison.low, clue.comparison.high, pointer(access.array.name)
    if clue.kind is ClueKind.INCLUSIVE_BOUND:
        return f"The guard lets {low} equal {high}, which is one past the end of {array}: require {low} < {high}."
    if clue.kind is ClueKind.OFFSET_AFTER_CONDITION:
        return (
            f"The guard bounds {low}, but the index is {access.subscript}: test that against {high}, "
            f"or make {array} longer if the element should exist."
        )
    bound = f"{high} is {clue.comparison.high_value}" if not high.isdigit() else f"The guard's bound is {high}"
    return f"{bound}, but {array} holds {access.length.value}: find which of the two is wrong."


def _pointer(finding: Finding, access: AccessFinding) -> str:
    name = pointer(access.array.name) if access.array.name and access.array.name.text else "the pointer"
    launch = f"the launch at {place(finding.where.launch)}" if finding.where.launch else "the launch"
    if finding.cause.value is Cause.NULL_POINTER and access.tensor:
        empty = access.tensor.known_as or "it"
        return f"The kernel doesn't allow for an empty tensor: skip this call when {empty} is empty."
    if finding.cause.value is Cause.NULL_POINTER:
        return f"Find why {name} is null at {launch}: it was never set, or its allocation failed."
    if finding.cause.value is Cause.HOST_POINTER:
        return f"Before {launch}, point {name} at a copy of its data in device memory."
    return f"Find what frees {name} before this kernel has finished with it."


def _align(_: Finding, access: AccessFinding) -> str:
    size, derived = access.size, access.derived
    if derived:
        offset = f"{pointer(derived.name)}'s offset into {pointer(access.array.name)}"
        return f"Round {offset}, now {count(derived.offset, 'byte')}, up to a multiple of {size}."
    if access.byte_offset is not None and size and not access.byte_offset % size:
        return f"Align {pointer(access.array.name)} itself to {size} bytes, or use narrower accesses."
    offset, here = access.subscript or "the offset", access.byte_offset
    return f"Make {offset} come to a multiple of {size} bytes (here it is {here}), or use narrower accesses."


def _shared(_: Finding, access: AccessFinding) -> str:
    needed, array = (access.byte_offset or 0) + (access.size or 1), pointer(access.array.name)
    return f"This access needs at least {needed:,} bytes for {array}: check the launch's size and the index."


def _shared_in_elements(_: Finding, access: AccessFinding) -> str:
    threads, item_size = access.threads_per_block, access.array.item_size or 1
    return (
        f"The launch gives {threads:,} bytes, one for each thread. That size counts bytes, not elements: "
        f"one element each is {threads * item_size:,}."
    )


def _unsigned(_: Finding, access: AccessFinding) -> str:
    arithmetic = (access.wrap and access.wrap.expression) or "the index"
    return f"Rule out that {arithmetic} is below 0 before computing it; unsigned, it never tests as negative."


def _dimension(_: Finding, access: AccessFinding) -> str:
    assert access.dimension
    text, value, low, high = astuple(access.dimension)
    if text == str(value):
        return f"That dimension runs {low}..{high}: extend the array in it, or correct the subscript {value}."
    by, edge = (value - high, high) if value > high else (low - value, low)
    return f"{text} goes {by} beyond {edge}: extend the array that far in this dimension, or keep {text} within it."


def _view_too_large(_: Finding, access: AccessFinding) -> str:
    assert access.array.view
    view = access.array.view
    return (
        f"{view.name} spans {count(view.reach, 'element')}, but its buffer holds {access.length.value:,}: "
        "check its extents and strides against the allocation."
    )


def _mask(finding: Finding, access: AccessFinding) -> str:
    advice = (
        f"This access has no mask. If its tile may run past the end, give it one that holds where {_bounded(access)}; "
        "if not, find why the index is out of range."
    )
    return (
        f"{advice} {_report_it(finding, access)}" if finding.where.library and finding.where.library.package else advice
    )


def _bounded(access: AccessFinding) -> str:
    length = access.length.value
    return f"{access.subscript or 'the index'} is below {'the length' if length is None else length}"


_FOR_ACCESS: dict[ClueKind, Callable[[Finding, AccessFinding], str]] = {
    ClueKind.POINTER: _pointer,
    ClueKind.ALIGN: _align,
    ClueKind.COORDINATE: _coordinate,
    ClueKind.NARROW_ELEMENTS: _narrow_elements,
    ClueKind.REPORT_IT: _report_it,
    ClueKind.SHARED: _shared,
    ClueKind.SHARED_IN_ELEMENTS: _shared_in_elements,
    ClueKind.UNSIGNED: _unsigned,
    ClueKind.DIMENSION: _dimension,
    ClueKind.VIEW_TOO_LARGE: _view_too_large,
    ClueKind.MASK: _mask,
    ClueKind.SPARE_THREADS: lambda _, access: f"Let a thread make this access only if {_bounded(access)}.",
    ClueKind.NEGATIVE: lambda _, access: (
        f"Decide what should happen where {access.subscript} is negative, as it is here."
    ),
    ClueKind.INITIALIZE: lambda _, access: (
        f"Find why nothing wrote {element(access.array.name, access.index.value or 0)} before this kernel."
    ),
}
