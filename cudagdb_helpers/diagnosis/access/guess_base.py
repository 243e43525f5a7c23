"""The kernel parameter that an address counts from, where it reached the instruction through calls, as with -G."""

from __future__ import annotations

from typing import Callable, Iterable, Iterator, Sequence

from ...model.errors import UnavailableError, tolerated
from ...model.facts import Assumption
from ...model.kinds import WINDOWS
from ...model.memory import Memory
from ...model.reports import Allocation
from ...sass.values import BasePointer
from ..variables.snapshot import Lane, WarpSnapshot
from ..variables.values import FLOAT, INT, Type
from .call_arguments import line_uses, parameter_name
from .pointer_chain import declared_base
from .site import AccessSite, AssumedBase, LaneAccess

_NEXT_TO = 256
_TIMES_NEARER = 16
_REACH_OF_INDEX = 1 << 35


def is_lost(snapshot: WarpSnapshot, reading: LaneAccess) -> bool:
    """Whether there is no pointer, or only one that is in no allocation and was offset from something out of sight."""
    origin = reading.view.origin
    if origin is None or not origin.may_be_offset(snapshot.build):
        return reading.view.base is None
    return not any(known.holds(origin.value) for known in (*snapshot.memory.allocations, *snapshot.memory.freed))


def passed_words(snapshot: WarpSnapshot, lane: Lane) -> Iterator[BasePointer]:
    """Each 8 bytes of the kernel's parameters, any of which may be a pointer."""
    for parameter in snapshot.parameters:
        for at in range(parameter.address, parameter.address + parameter.size - 7, 8):
            with tolerated(UnavailableError):
                yield BasePointer(lane.constant(at) | lane.constant(at + 4) << 32, at)


def assume(subject: AccessSite, reading: LaneAccess) -> AssumedBase | None:
    """By the best evidence that singles out one buffer."""
    snapshot, address = subject.snapshot, reading.address.value
    if not address or reading.space in WINDOWS:
        return None
    passed: dict[Allocation, BasePointer] = {}
    for root in sorted(passed_words(snapshot, reading.lane), key=lambda root: root.value or 0):
        passed.setdefault(snapshot.memory.allocation_of(root.value or 0) or Allocation(root.value or 0, 0), root)
    near = [home for home in passed if _distance(home, address) < _NEXT_TO]
    others = (*snapshot.memory.allocations, *snapshot.memory.freed)
    is_offset = address >> 32 and not any(_distance(other, address) < _NEXT_TO for other in others)
    known = [home for home in passed if is_offset and home.size and _distance(home, address) < _REACH_OF_INDEX]
    ways: tuple[tuple[Assumption, Callable[[], list[Allocation]]], ...] = (
        (Assumption.NEAREST_PARAMETER, lambda: sorted(near, key=lambda home: _distance(home, address))[:1]),
        (Assumption.PARAMETER_OF_LINE, lambda: _used_by_line(subject, {home: passed[home] for home in known})),
        (Assumption.PARAMETER_OF_LINE, lambda: _held_on_line(subject, known, address)),
        (Assumption.PARAMETER_OF_LANES, lambda: _holding(known, (at for _, at in subject.addresses()))),
        (Assumption.NEAREST_PARAMETER, lambda: _far_nearer(snapshot.memory, known, address)),
    )
    for assumption, way in ways if near or known else ():
        if len(homes := way()) == 1:
            return AssumedBase(passed[homes[0]], assumption)
    return None


def _distance(home: Allocation, address: int) -> int:
    return max(home.start - address, address - home.end, 0)


def _holding(homes: Sequence[Allocation], addresses: Iterable[int]) -> list[Allocation]:
    return list({home for address in addresses for home in homes if home.holds(address)})


def _used_by_line(subject: AccessSite, passed: dict[Allocation, BasePointer]) -> list[Allocation]:
    """By the definitions of what the user's line hands to a library."""
    scope = subject.scope
    answers = {home: line_uses(scope, parameter_name(scope, root.parameter or 0)) for home, root in passed.items()}
    used = [home for home, is_used in answers.items() if is_used]
    is_direct = all(_holds_no_pointers(declared_base(scope, passed[home]).item) for home in used)
    return used if is_direct and None not in answers.values() else []


def _holds_no_pointers(item: Type | None) -> bool:
    return item is not None and (item.kind in (INT, FLOAT) or (item.size or 8) < 8)


def _held_on_line(subject: AccessSite, homes: Sequence[Allocation], address: int) -> list[Allocation]:
    """By the pointers in those objects, of which one may be astray already."""
    held = subject.holders.pointers if subject.scope.depth else []
    nearest = sorted(held, key=lambda pointer: abs(pointer - address))[:1]
    return _holding(homes, held) if _holding(homes, nearest) else []


def _far_nearer(memory: Memory, homes: Sequence[Allocation], address: int) -> list[Allocation]:
    """The buffer that the address is within its own length of, and far nearer to than to any other, live or freed."""
    if not memory.complete:
        return []
    close = [home for home in homes if _distance(home, address) < home.size]
    reach = _TIMES_NEARER * min((_distance(home, address) for home in close), default=0)
    rivals = {one for one in (*memory.allocations, *memory.freed) if _distance(one, address) <= reach}
    return close if rivals == set(close) else []
