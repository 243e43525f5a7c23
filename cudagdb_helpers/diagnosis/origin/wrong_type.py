"""Whether a wild value from memory reads as something else, and whether its whole array does."""

from __future__ import annotations

import struct

from ...model.access import Load, Lookalike, Misreading, RootCause
from ...model.errors import UnavailableError, tolerated
from ...model.kinds import RootKind
from ...sass.arithmetic import signed
from ..variables.snapshot import Lane

_NEIGHBOURS = 16  # on each side
_ENOUGH_FLOATS = 8
_SMALL = 1 << 24  # an index, a count or a size
_NEAR = 1 << 36  # two device pointers
_PLAIN_FLOATS = (2.0**-20, 2.0**20)


def misreading(load: Load, lane: Lane, pointer: int | None) -> Misreading | None:
    """`pointer` is one that is known to be in device memory."""
    if load.value is None or not (looks := _looks_like(load.value, load.size, pointer)):
        return None
    others = [value for value in _neighbours(load, lane) if value]
    alike = [value for value in others if (_looks_like(value, load.size, pointer) or (None,))[0] is looks[0]]
    return Misreading(load, *looks, len(alike), len(others) - len(alike))


def root(found: Misreading | None) -> RootCause | None:
    """An array of another type has no element that makes sense as this one."""
    if found is None or found.unlike:
        return None
    is_typed = found.kind is Lookalike.HALVES or (found.kind is Lookalike.FLOAT and found.alike >= _ENOUGH_FLOATS)
    return RootCause(RootKind.WRONG_TYPE, found.load.frame, found) if is_typed else None


def _looks_like(value: int, size: int | None, pointer: int | None) -> tuple[Lookalike, tuple[float, ...]] | None:
    if size not in (4, 8):
        return None
    if signed(value, 8 * size) == -1:
        return Lookalike.PADDING, ()
    if size == 8 and pointer and pointer >> 40 and abs(value - pointer) < _NEAR:
        return Lookalike.POINTER, ()
    low, high = signed(value), signed(value >> 32)
    if size == 8 and high not in (0, -1) and max(abs(low), abs(high)) < _SMALL:
        return Lookalike.HALVES, (low, high)
    (number,) = struct.unpack("<f" if size == 4 else "<d", (value % (1 << 8 * size)).to_bytes(size, "little"))
    return (Lookalike.FLOAT, (number,)) if _PLAIN_FLOATS[0] <= abs(number) <= _PLAIN_FLOATS[1] else None


def _neighbours(load: Load, lane: Lane) -> list[int]:
    found: list[int] = []
    if load.address is None or load.size is None:
        return found
    for step in filter(None, range(-min(load.position, _NEIGHBOURS), _NEIGHBOURS + 1)):
        with tolerated(UnavailableError):
            data = lane.read(load.address + step * load.stride, load.size, load.space)
            found.append(int.from_bytes(data, "little", signed=True))
    return found
