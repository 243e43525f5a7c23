"""Picks the one thing in a finding that is most worth following up."""

from __future__ import annotations

from typing import Iterable

from ..model.access import AccessFinding, Comparison, Load, Step
from ..model.context import BadIndex
from ..model.findings import Assertion, BarrierError, Clue, ClueKind, Finding
from ..model.kinds import BAD_INDICES, BAD_POINTERS, Cause, Kind, KnownProblem
from ..model.nans import Nan


def find(finding: Finding) -> Clue | None:
    """Return the best clue, or None if the evidence points at nothing in particular."""
    words = finding.exception, finding.record.headline, finding.record.problem
    problem = KnownProblem.named_in(*words, is_assert=finding.record.kind == Kind.ASSERT)
    is_explained = isinstance(finding.payload, (BadIndex, BarrierError, Nan))
    return _in_evidence(finding) or (Clue(ClueKind.KNOWN, problem=problem) if problem and not is_explained else None)


def _in_evidence(finding: Finding) -> Clue | None:
    cause, access = finding.cause.value, finding.access
    if access and access.root_cause:
        return Clue(ClueKind.WRONG_TYPE)
    if isinstance(finding.payload, (Assertion, BadIndex)):
        return _if_only_load(finding.loads)
    if cause is Cause.INT32_OVERFLOW:
        return Clue(ClueKind.WIDEN)
    if access and access.wrap:
        return Clue(ClueKind.UNSIGNED) if access.wrap.exact < 0 else _if_only_load(finding.loads)
    if access is None:
        return None
    if cause in BAD_POINTERS:
        return Clue(ClueKind.POINTER)
    if cause is Cause.MISALIGNED:
        return Clue(ClueKind.ALIGN) if access.byte_offset is not None else None
    if cause is Cause.SHARED_SIZE:
        return _shared_size(access)
    if cause is Cause.UNINITIALIZED:
        return Clue(ClueKind.INITIALIZE) if access.index.value is not None else None
    if cause not in BAD_INDICES:
        return None
    return Clue(ClueKind.NARROW_ELEMENTS) if access.stores_float32 else _bad_index(access) or _in_library(finding)


def _in_library(finding: Finding) -> Clue | None:
    library, access = finding.where.library, finding.access
    if library and library.compiler:
        return Clue(ClueKind.COORDINATE) if access and access.overrun else None
    return Clue(ClueKind.REPORT_IT) if library and library.package else None


def _loads(history: Iterable[Step]) -> list[Load]:
    return [step.load for step in history if step.load]


def _if_only_load(loads: list[Load]) -> Clue | None:
    return Clue(ClueKind.LOADED, load=loads[0]) if len(loads) == 1 and loads[0].value is not None else None


def _shared_size(access: AccessFinding) -> Clue | None:
    """Blame the launch's size, unless the index came from memory and so may be what is wrong."""
    if access.length.value is None or not access.array.item_size or access.byte_offset is None:
        return None
    if loads := _loads(access.history):
        return _if_only_load(loads)
    counts_elements = access.length.value * access.array.item_size == access.threads_per_block
    return Clue(ClueKind.SHARED_IN_ELEMENTS if counts_elements and access.array.item_size > 1 else ClueKind.SHARED)


def _bad_index(access: AccessFinding) -> Clue | None:
    index, length = access.index.value, access.length.value
    if index is None:
        return None
    if access.has_view_too_large and not access.dimension:
        return Clue(ClueKind.VIEW_TOO_LARGE)
    comparisons = [comparison for check in access.conditions.value or () for comparison in check.comparisons]
    if length is not None and index >= length:
        flaws = [Clue(kind, test) for test in reversed(comparisons) if (kind := _flaw(test, access, index, length))]
        if flaws:  # a bound that is the length was meant for this array, where a larger one may be another's
            return min(flaws, key=lambda clue: clue.kind is ClueKind.BOUND_TOO_LARGE)
    if load := guilty_load(access):
        is_near = not _accounts_for(load.value or 0, index, length) and _is_beyond_the_rows(load, access)
        return Clue(ClueKind.ROW if is_near and not access.dimension else ClueKind.LOADED, load=load)
    if access.dimension:
        return Clue(ClueKind.DIMENSION)
    if step := _left_out_of_mask(access):
        return Clue(ClueKind.UNMASKED_STEP, step=step)
    if any(step.load or step.why_missing for step in access.history):
        return None
    if access.lacks_mask:
        return Clue(ClueKind.MASK)
    if access.has_spare_threads:
        return Clue(ClueKind.SPARE_THREADS)
    return Clue(ClueKind.NEGATIVE) if index < 0 and access.subscript and not access.derived else None


def _left_out_of_mask(access: AccessFinding) -> Step | None:
    """Return the unmasked coordinate that is out of range, or else a pointer that a loop has moved."""
    steps = [step for step in access.history if step.escapes_mask and not step.load]
    outside = (step for step in steps if access.overrun and step.value == access.overrun.value)
    return next(outside, next((step for step in steps if step.iterations), None))


def guilty_load(access: AccessFinding) -> Load | None:
    """Return the load, if only one can be what put the index out of range."""
    index, length = access.index.value, access.length.value
    if index is not None and index >= 0 and any(step.is_reduced and step.value == index for step in access.history):
        return None
    is_in_row = not access.derived and length is not None  # then the pointer is good, whatever went into it
    steps = [step for step in access.history if not (step.is_of_pointer and is_in_row)]
    loads = [load for load in _loads(steps) if load.value is not None]
    suspects = [load for load in loads if index is not None and _accounts_for(load.value or 0, index, length)]
    if not suspects and (axis := access.dimension):
        named = _loads(step for step in steps if step.name == axis.text)
        suspects = [load for load in named if load.value == axis.value]
    if not suspects and (overrun := access.overrun):
        suspects = [load for load in loads if load.value == overrun.value and load.step in (None, overrun.stride)]
    suspects = suspects or [load for load in loads if _is_beyond_the_rows(load, access)]
    return suspects[0] if len(suspects) == 1 else None


def _accounts_for(value: int, index: int, length: int | None) -> bool:
    """Return whether a value is the index, or is out of range itself and was not clamped to the length."""
    if index == length and value > index:
        return False
    return value == index or value < 0 or (value >= length if length is not None else 2 * value >= index > 0)


def _is_beyond_the_rows(load: Load, access: AccessFinding) -> bool:
    """Return whether the loaded value is the number of a row, and the array has fewer rows than that."""
    index, length, item_size = access.index.value, access.length.value, access.array.item_size
    if not (load.step and item_size and length) or index is None or load.step % item_size:
        return False
    width = load.step // item_size
    return width > 1 and not length % width and index >= length and index // width == load.value


def _flaw(comparison: Comparison, access: AccessFinding, index: int, length: int) -> ClueKind | None:
    """Return what is wrong with a comparison that was meant to keep the index below the length."""
    if comparison.low == access.subscript and not access.derived:
        if comparison.allows_equal and comparison.high_value == length:
            return ClueKind.INCLUSIVE_BOUND
        return ClueKind.BOUND_TOO_LARGE if comparison.high_value > length else None
    is_offset = comparison.high_value == length and comparison.low_value < index and comparison.is_of_index
    return ClueKind.OFFSET_AFTER_CONDITION if is_offset and not access.derived else None
