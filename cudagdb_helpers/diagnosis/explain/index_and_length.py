"""The index and length to report, and the pointer that they count from."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...model.access import Array, Derived
from ...model.kinds import BAD_POINTERS, Cause, Space
from ..access.providers.view import Origin
from .examine_warp import WarpAnalysis


@dataclass(frozen=True)
class Figures:
    array: Array
    index: int | None
    length: int | None
    byte_offset: int | None
    derived: Derived | None = None


def count(found: WarpAnalysis) -> Figures:
    """From the pointer that the source subscripts, unless that is itself outside its buffer, or misaligned."""
    reading, view, verdict = found.reading, found.reading.view, found.verdict
    address = reading.address.value
    array = Array(view.name, view.base, view.item_size, view.item_name, view.shape, view.strides, view.view)
    if address is None or view.base is None:
        return Figures(array, view.index, verdict.length, None)
    own = Figures(array, view.index, verdict.length, reading.distance(address, view.base))
    origin = view.origin if view.origin and reading.distance(view.base, view.origin.value) else None
    if verdict.cause is Cause.MISALIGNED and origin and view.base % (reading.size or 1):
        derived = Derived(view.name, view.index, reading.distance(view.base, origin.value))
        return replace(
            own,
            array=Array(origin.name, origin.value),
            byte_offset=reading.distance(address, origin.value),
            derived=derived,
        )
    end = _end_of_buffer(found)
    if end is None or view.extent is not None or not view.item_size or not _is_outside(found, view.base, end):
        return own
    if (origin is None or _is_outside(found, origin.value, end)) and verdict.allocation:
        origin = Origin(verdict.allocation.start, None)
    return _from_origin(found, origin, end) if origin else own


def _end_of_buffer(found: WarpAnalysis) -> int | None:
    if found.verdict.length is None or found.verdict.cause in BAD_POINTERS:
        return None
    if found.reading.space is Space.SHARED:
        return found.snapshot.shared_size
    return found.verdict.allocation.end if found.verdict.allocation else None


def _is_outside(found: WarpAnalysis, pointer: int, end: int) -> bool:
    allocation = found.verdict.allocation
    return not allocation.holds(pointer) if allocation else found.reading.distance(pointer, end) >= 0


def _from_origin(found: WarpAnalysis, origin: Origin, end: int) -> Figures:
    reading, view = found.reading, found.reading.view
    assert reading.address.value is not None and view.base is not None and view.item_size
    item_size, item_name = (
        (origin.item_size, origin.item_name) if origin.item_size else (view.item_size, view.item_name)
    )
    offset, room = (reading.distance(address, origin.value) for address in (reading.address.value, end))
    is_untyped = origin.item_name == "void" and item_size > 1
    name = replace(origin.name, is_cast=True) if origin.name and is_untyped else origin.name
    return Figures(
        Array(name, origin.value, item_size, item_name),
        offset // item_size,
        max(0, room) // item_size,
        offset,
        Derived(view.name, view.index, reading.distance(view.base, origin.value)),
    )
