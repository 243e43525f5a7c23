"""Guesses the kernel parameter that an address was computed from, where calls hide that, as they do with -G."""

from __future__ import annotations

from typing import Callable, Iterator, NamedTuple

from ...model.errors import UnavailableError, tolerated
from ...model.facts import Assumption
from ...model.kinds import WINDOWS
from ...model.memory import ALIGNMENT, is_device_pointer
from ...model.reports import Allocation
from ...sass.values import BasePointer
from ..variables.evaluator import Scope
from ..variables.values import FLOAT, INT
from .base_pointer import NamedPointer, named
from .call_arguments import line_uses, parameter_name
from .site import AccessSite, LaneAccess
from .which_array import Candidate, Measurement, rank

_REACH_OF_INDEX = 1 << 35  # in bytes: a 32-bit index into elements of 16


class _Clues(NamedTuple):
    site: AccessSite
    address: int
    passed: dict[Allocation, NamedPointer]  #: the buffers that the kernel was given, and the lowest pointer into each


def is_lost(access: LaneAccess) -> bool:
    """Return whether the access has no base pointer, or only one in no allocation that may itself be an offset."""
    pointer, snapshot = access.pointer, access.scope.snapshot
    if pointer is None or not pointer.may_be_offset(snapshot.build):
        return access.base_pointer is None
    return not snapshot.memory.is_allocated(pointer.value) and not snapshot.memory.freed_at(pointer.value)


def passed_words(scope: Scope) -> Iterator[NamedPointer]:
    """Yield each 8 bytes of the kernel's parameters, any of which may be a pointer."""
    for parameter in scope.snapshot.parameters:
        for at in range(parameter.address, parameter.address + parameter.size - 7, 8):
            with tolerated(UnavailableError):
                yield named(scope, BasePointer(scope.lane.constant(at) | scope.lane.constant(at + 4) << 32, at))


def guess(site: AccessSite, access: LaneAccess) -> NamedPointer | None:
    """Return the parameter of the first rule that singles out one buffer, and has the address within its reach."""
    address = access.address.value
    if not address or access.space in WINDOWS:
        return None
    passed: dict[Allocation, NamedPointer] = {}
    for word in sorted(passed_words(site.scope), key=lambda word: word.value):
        passed.setdefault(site.snapshot.memory.allocation_of(word.value) or Allocation(word.value, 0), word)
    offers = [
        (name, Candidate(base=passed[buffers[0]].value, assumptions=(assumption,), reach=_widened(buffers[0], reach)))
        for name, (rule, assumption, reach) in RULES.items()
        if name not in site.disabled and len(buffers := rule(_Clues(site, address, passed))) == 1
    ]
    accepted = rank(offers, Measurement(address)).candidate
    pointer = next((word for word in passed.values() if word.value == accepted.base), None)
    return pointer and pointer._replace(assumptions=accepted.assumptions)


def _widened(buffer: Allocation, margin: int) -> Allocation:
    return Allocation(buffer.start - margin, buffer.size + 2 * margin)


def _nearest(clues: _Clues) -> list[Allocation]:
    return sorted(clues.passed, key=lambda buffer: max(buffer.start - clues.address, clues.address - buffer.end, 0))[:1]


def _distant(clues: _Clues) -> dict[Allocation, NamedPointer]:
    """Return the allocations that the kernel was given, unless the address is null or beside some allocation."""
    memory = clues.site.snapshot.memory
    is_beside = any(_widened(other, ALIGNMENT).holds(clues.address) for other in (*memory.allocations, *memory.freed))
    is_distant = is_device_pointer(clues.address) and not is_beside
    return {buffer: pointer for buffer, pointer in clues.passed.items() if buffer.size and is_distant}


def _used_by_line(clues: _Clues) -> list[Allocation]:
    """Return the buffers of plain numbers that go into what the user's line hands to a library."""
    scope, passed = clues.site.scope, _distant(clues)
    uses = {buffer: line_uses(scope, parameter_name(scope, passed[buffer].parameter or 0)) for buffer in passed}
    used = [buffer for buffer, is_used in uses.items() if is_used]
    items = [passed[buffer].item for buffer in used]
    is_direct = all(item and (item.kind in (INT, FLOAT) or (item.size or 8) < 8) for item in items)
    return used if is_direct and None not in uses.values() else []


def _used_by_lanes(clues: _Clues) -> list[Allocation]:
    buffers = _distant(clues)
    addresses = [address for _, address in clues.site.addresses()] if buffers else []
    return [buffer for buffer in buffers if any(map(buffer.holds, addresses))]


#: In the order of their rank, with the bytes on each side of its buffer that a guess can account for.
RULES: dict[str, tuple[Callable[[_Clues], list[Allocation]], Assumption, int]] = {
    "nearest parameter": (_nearest, Assumption.NEAREST_PARAMETER, ALIGNMENT),
    "parameter of the line": (_used_by_line, Assumption.PARAMETER_OF_LINE, _REACH_OF_INDEX),
    "parameter of the other lanes": (_used_by_lanes, Assumption.PARAMETER_OF_LANES, _REACH_OF_INDEX),
}
