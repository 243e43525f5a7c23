"""Decides whether a wild value from memory makes sense as another type, and whether its whole array does."""

from __future__ import annotations

import struct
from typing import Iterator, Optional, Tuple

from ...model.access import Load, Lookalike, Misreading, Real, RootCause
from ...model.errors import UnavailableError, tolerated
from ...model.kinds import RootCauseKind
from ...model.memory import Memory, is_device_pointer, is_near
from ...sass.arithmetic import signed
from ..variables.snapshot import Lane

_Likeness = Tuple[Optional[Lookalike], Tuple[float, ...]]  #: the kind, and the value or values read that way
_NEIGHBOURS = 16  # on each side
_ENOUGH_FLOATS = 8
_SMALL = 1 << 24  # an index, a count or a size is below this
_PADDINGS = (-1, (1 << 31) - 1, (1 << 63) - 1)
_PLAIN_FLOATS = (2.0**-20, 2.0**20)


def misreading(load: Load, lane: Lane, memory: Memory, pointer: int | None) -> Misreading | None:
    """Return what the loaded value looks like, and how many of its neighbours do. `pointer` is any device pointer."""
    kind, parts = _likeness(load.value or 0, load.size, memory, pointer)
    if kind is None or isinstance(load.value, Real):
        return None
    others = [_likeness(value, load.size, memory, pointer)[0] for value in _neighbours(load, lane) if value]
    return Misreading(load, kind, parts, others.count(kind), len(others) - others.count(kind))


def root_cause(misread: Misreading | None) -> RootCause | None:
    """Return that the array has the wrong type, if none of the elements nearby makes sense as it was read."""
    if misread is None or misread.unlike:
        return None
    is_typed = misread.kind is Lookalike.HALVES or (misread.kind is Lookalike.FLOAT and misread.alike >= _ENOUGH_FLOATS)
    return RootCause(RootCauseKind.WRONG_TYPE, misread.load.frame, misread) if is_typed else None


def _likeness(value: int, size: int | None, memory: Memory, pointer: int | None) -> _Likeness:
    if size not in (4, 8):
        return None, ()
    if signed(value, 8 * size) in _PADDINGS:
        return Lookalike.PADDING, ()
    if size == 8 and is_device_pointer(value, memory) and (memory.is_allocated(value) or is_near(value, pointer or 0)):
        return Lookalike.POINTER, ()
    low, high = signed(value), signed(value >> 32)
    if size == 8 and high not in (0, -1) and max(abs(low), abs(high)) < _SMALL:
        return Lookalike.HALVES, (low, high)
    (number,) = struct.unpack("<f" if size == 4 else "<d", (value % (1 << 8 * size)).to_bytes(size, "little"))
    return Lookalike.FLOAT if _PLAIN_FLOATS[0] <= abs(number) <= _PLAIN_FLOATS[1] else None, (number,)


def _neighbours(load: Load, lane: Lane) -> Iterator[int]:
    if load.address is None or load.size is None:
        return
    for step in filter(None, range(-min(load.position, _NEIGHBOURS), _NEIGHBOURS + 1)):
        with tolerated(UnavailableError):
            data = lane.read(load.address + step * load.stride, load.size, load.space)
            yield int.from_bytes(data, "little", signed=True)
