"""Which lanes are guilty, when an exception flags the whole warp."""

from __future__ import annotations

import statistics
from typing import Callable, NamedTuple, Sequence

from ...model.facts import Assumption
from ...model.kinds import BAD_INDICES, WINDOWS, Violation
from ..access.site import AccessSite, LaneAccess
from .classify import Classification, judge
from .int_overflow import find_wrap

_FAR = 64 << 20  # from the other lanes, in bytes
_TIMES_FURTHER = 64  # than they are from each other


class Suspects(NamedTuple):
    readings: Sequence[LaneAccess] = ()
    assumption: Assumption | None = None  #: None if their guilt is measured


def single_out(subject: AccessSite, readings: Sequence[LaneAccess]) -> Suspects:
    """The lanes that the bounds convict or that have no rival; else those that look wrong, as an inference."""
    if convicted := next((reading for reading in readings if _is_convicted(judge(subject, reading))), None):
        return Suspects([convicted])
    addresses = {reading.address.value for reading in readings}
    if len(readings) == 1 or (len(addresses) == 1 and None not in addresses):
        return Suspects(readings)
    known = [reading for reading in readings if reading.address.value is not None]
    is_about_place = subject.snapshot.violation is not Violation.MISALIGNED
    for assumption, sign in _SIGNS if is_about_place else ():
        if found := sign(subject, known):
            return Suspects(found, assumption)
    return Suspects()


def _is_convicted(verdict: Classification) -> bool:
    """Unmapped memory is only a sign, which `_unmapped` weighs."""
    return verdict.is_bad and not (verdict.inferred and verdict.cause in BAD_INDICES)


def _unmapped(subject: AccessSite, readings: Sequence[LaneAccess]) -> list[LaneAccess]:
    """Only the sanitizer's dump has all memory. In another, this counts only if some lane's address is in it."""
    readable = subject.snapshot.memory.readable
    found = [one for one in readings if one.space not in WINDOWS and not readable(one.address.value or 0)]
    return found if len(found) < len(readings) or subject.snapshot.in_patch else []


def _wrapped(subject: AccessSite, readings: Sequence[LaneAccess]) -> list[LaneAccess]:
    return [reading for reading in readings if find_wrap(subject, reading)]


def _far(subject: AccessSite, readings: Sequence[LaneAccess]) -> list[LaneAccess]:
    """A few lanes that are much further from the rest than those are from each other."""
    if len(readings) < 3:
        return []
    middle = statistics.median_low(reading.address.value or 0 for reading in readings)
    distances = [abs((reading.address.value or 0) - middle) for reading in readings]
    limit = max(_FAR, _TIMES_FURTHER * statistics.median_high(distances))
    return [reading for reading, distance in zip(readings, distances) if distance > limit]


def _negative(subject: AccessSite, readings: Sequence[LaneAccess]) -> list[LaneAccess]:
    return [reading for reading in readings if (reading.view.index or 0) < 0]


#: The strongest first.
_SIGNS: tuple[tuple[Assumption, Callable[[AccessSite, Sequence[LaneAccess]], list[LaneAccess]]], ...] = (
    (Assumption.LANE_UNMAPPED, _unmapped),
    (Assumption.LANE_WRAPPED, _wrapped),
    (Assumption.LANE_FAR, _far),
    (Assumption.LANE_NEGATIVE, _negative),
)
