"""Decides which lanes faulted, when an exception flags the whole warp."""

from __future__ import annotations

import statistics
from typing import Callable, NamedTuple, Sequence

from ...model.facts import Assumption
from ...model.kinds import BAD_INDICES, WINDOWS, Violation
from ..access.site import AccessSite, LaneAccess
from ..access.which_array import FAR
from .classify import Classification, classify
from .int_overflow import find_wrap

_TIMES_FURTHER = 64  # from the other lanes than those are from each other


class SuspectLanes(NamedTuple):
    accesses: Sequence[LaneAccess] = ()
    assumption: Assumption | None = None  #: None if it is measured that they fault


def single_out(site: AccessSite, accesses: Sequence[LaneAccess]) -> SuspectLanes:
    """Return a lane that is out of bounds, or all if they have one address, or else those that look wrong."""
    if bad := next((access for access in accesses if _is_surely_bad(classify(site, access))), None):
        return SuspectLanes([bad])
    addresses = {access.address.value for access in accesses}
    if len(accesses) == 1 or (len(addresses) == 1 and None not in addresses):
        return SuspectLanes(accesses)
    known = [access for access in accesses if access.address.value is not None]
    for assumption, sign in () if site.snapshot.violation is Violation.MISALIGNED else _SIGNS:
        if suspects := sign(site, known):
            return SuspectLanes(suspects, assumption)
    return SuspectLanes()


def _is_surely_bad(classification: Classification) -> bool:
    """Return whether the access is bad on better evidence than unmapped memory, which `_unmapped` weighs."""
    return classification.is_bad and not (classification.inferred and classification.cause in BAD_INDICES)


def _unmapped(site: AccessSite, accesses: Sequence[LaneAccess]) -> list[LaneAccess]:
    """Return the lanes at unmapped addresses, unless the dump may just have left memory out."""
    readable = site.snapshot.memory.readable
    lanes = [access for access in accesses if access.space not in WINDOWS and not readable(access.address.value or 0)]
    has_memory = len(lanes) < len(accesses) or any(lane.base_pointer and readable(lane.base_pointer) for lane in lanes)
    return lanes if has_memory or site.snapshot.in_patch else []


def _far(_: AccessSite, accesses: Sequence[LaneAccess]) -> list[LaneAccess]:
    """Return the few lanes that are much further from the rest than those are from each other."""
    if len(accesses) < 3:
        return []
    middle = statistics.median_low(access.address.value or 0 for access in accesses)
    distances = [abs((access.address.value or 0) - middle) for access in accesses]
    limit = max(FAR, _TIMES_FURTHER * statistics.median_high(distances))
    return [access for access, distance in zip(accesses, distances) if distance > limit]


#: The signs that a lane faulted, strongest first.
_SIGNS: tuple[tuple[Assumption, Callable[[AccessSite, Sequence[LaneAccess]], list[LaneAccess]]], ...] = (
    (Assumption.LANE_UNMAPPED, _unmapped),
    (Assumption.LANE_WRAPPED, lambda site, accesses: [access for access in accesses if find_wrap(site, access)]),
    (Assumption.LANE_FAR, _far),
    (Assumption.LANE_NEGATIVE, lambda _, accesses: [access for access in accesses if (access.element.index or 0) < 0]),
)
