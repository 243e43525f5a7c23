"""Decides which array an access belongs to, and so its index, the array's length and the side that it falls on.

The address is measured, but the array is not. The source, the machine code and the list of allocations each suggest
one, and each can be wrong: a variable may have changed since the address was formed, the compiler may have folded two
pointers into one, and the allocation nearest to a wild address may be a stranger. So providers only offer candidates,
the most trusted first, and `rank` accepts the first one that reproduces the address. A candidate that states the
subscript's value must arrive at the address with it. A guess must have the address within its reach. A pointer that the
address was computed from needs neither test, because the index is then counted from the address itself.

A candidate can reproduce the address and still hide the mistake. `row[0]` is a true account of an access through
`row = matrix + 8 * width`, but if `row` is already past the buffer, or is what misaligns the access, the useful index
is the one in `matrix`. Such a candidate gives way to the next, and is kept only as the way the source wrote the access.

With no address, or no value for the pointer, there is nothing to test. The candidate is then accepted with only the
figures that it states, so providers offer it last.

Every figure is a property of the accepted `Element`, which is why they can't disagree. The debug log says why each
other candidate lost.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from typing import Callable, Iterable, NamedTuple

from ...model.access import Array, Derived
from ...model.facts import Assumption
from ...model.kinds import WINDOWS, Space
from ...model.lanes import Standing
from ...model.reports import Allocation
from ...sass.arithmetic import signed
from ...source.tree import Node

_log = logging.getLogger(__name__)
FAR = 64 << 20  #: the bytes between two addresses, beyond which one of them looks wild


class Axis(NamedTuple):
    """Holds one of the coordinates that the source gives for an element."""

    node: Node
    value: int
    stride: int | None = None  #: in elements; known only for an accessor


@dataclass(frozen=True)
class Candidate(Array):
    """Describes an array that an access may belong to. A field that is None is unknown."""

    extent: int | None = None  #: the declared number of elements
    assumptions: tuple[Assumption, ...] = ()

    # The claims that are tested against the address.
    stated_index: int | None = None  #: the subscript's value
    stride: int | None = None  #: the bytes from one element to the next, if that is not `item_size`
    offset: int = 0  #: the bytes that a member, or the other subscripts, add to the element's address
    width: int | None = None  #: the bytes that the expression covers from there, if that is not a whole element
    reach: Allocation | None = None  #: the only addresses that a guess can account for

    # The source's terms for it.
    pointer: Node | None = None  #: the expression whose value is `base`
    subscript: Node | None = None  #: the expression whose value is the index
    axes: tuple[Axis, ...] = ()

    def assuming(self, *assumptions: Assumption) -> Candidate:
        return replace(self, assumptions=self.assumptions + assumptions)


class Measurement(NamedTuple):
    """Holds what is known of an access whichever array it belongs to."""

    address: int | None = None
    size: int = 1
    space: Space | None = None
    base_pointer: int | None = None  #: the pointer that the address was computed from
    buffer: Allocation | None = None  #: that pointer's allocation, or all of the block's shared memory
    readable: Callable[[int], bool] = lambda _: True  #: says whether an address is known to be mapped

    def holds(self, address: int, size: int = 1) -> bool:
        """Return whether these bytes lie in the buffer."""
        return bool(self.buffer and 0 <= distance(address, self.buffer.start, self.space) <= self.buffer.size - size)


@dataclass(frozen=True)
class Element:
    """Places a measured access in a candidate's array."""

    candidate: Candidate
    measured: Measurement
    provider: str = ""
    displaced: Element | None = None  #: the better-ranked account that gave way because its pointer is itself wrong

    @property
    def written(self) -> Element:
        """Return the access as the source wrote it, which is what its subscript and coordinates describe."""
        return self.displaced or self

    @property
    def array(self) -> Array:
        array = self.candidate
        return Array(array.name, array.base, array.item_size, array.item_name, array.view)

    @property
    def derived(self) -> Derived | None:
        """Return where the source's own pointer lies, if the index counts from another."""
        own = self.written.candidate
        offset = distance(own.base or 0, self.candidate.base or 0, self.measured.space)
        return Derived(own.name, self.written.index, offset) if self.displaced else None

    @property
    def byte_offset(self) -> int | None:
        address, base = self.measured.address, self.candidate.base
        return None if address is None or base is None else distance(address, base, self.measured.space)

    @property
    def index(self) -> int | None:
        array, stride = self.candidate, self.candidate.stride or self.candidate.item_size
        if array.stated_index is not None or self.byte_offset is None or not stride:
            return array.stated_index
        return (self.byte_offset - array.offset) // stride

    @property
    def length(self) -> int | None:
        """Return the declared length, or else how many elements fit between the base and the end of the buffer."""
        array, buffer, index = self.candidate, self.measured.buffer, self.index
        if array.extent is not None:
            return array.extent
        if buffer and array.base is not None and array.item_size:
            return max(0, distance(buffer.end, array.base, self.measured.space)) // array.item_size
        # A view's reach is only the least that its buffer holds, so it is the length only for an index outside it.
        return array.view.reach if array.view and index is not None and not 0 <= index < array.view.reach else None

    @property
    def exceeds_extent(self) -> bool:
        index, extent = self.index, self.candidate.extent
        return extent is not None and index is not None and not 0 <= index < extent

    @property
    def side(self) -> Standing | None:
        """Return whether the access is in bounds, before the start or past the end, or None if that is unknown."""
        address, size, space, base_pointer, buffer, _ = self.measured
        index, length = self.index, self.length
        if buffer is None or self.exceeds_extent or (space in WINDOWS and self.candidate.extent is not None):
            if index is None or length is None:
                return None
            return Standing.BEFORE_START if index < 0 else Standing.PAST_END if index >= length else Standing.IN_BOUNDS
        if address is None:
            return None
        # Shared arrays lie side by side in one buffer, so one of them starts where its pointers do.
        pointers = [pointer for pointer in (self.candidate.base, base_pointer) if pointer is not None]
        if all(distance(address, start, space) < 0 for start in (space in WINDOWS and pointers) or [buffer.start]):
            return Standing.BEFORE_START
        return Standing.IN_BOUNDS if self.measured.holds(address, size) else Standing.PAST_END

    def at(self, address: int | None) -> Element:
        """Return the element of the same array that another lane's address is."""
        candidate = replace(self.candidate, stated_index=None, axes=())
        return Element(candidate, self.measured._replace(address=address), self.provider)


NO_ELEMENT = Element(Candidate(), Measurement())


def distance(address: int, start: int, space: Space | None) -> int:
    """Return `address - start`, ignoring the window's own base if the space is shared or local memory."""
    return signed(address - start, 24 if space in WINDOWS else 64)


def rank(offers: Iterable[tuple[str, Candidate]], measured: Measurement) -> Element:
    """Return the access's place in the first acceptable candidate. Each offer is a provider's name and a candidate.

    If none is acceptable, the element has no provider and no figures.
    """
    accepted = displaced = None
    for provider, candidate in offers:
        element = Element(candidate, measured, provider, displaced)
        if accepted:
            outcome = f"lost: {accepted.provider} comes first"
        elif contradiction := _contradiction(element):
            outcome = f"lost: {contradiction}"
        elif flaw := _flaw_in_pointer(element):
            displaced, outcome = displaced or element, f"gives way to any later one: {flaw}"
        else:
            accepted, outcome = element, "accepted"
        name = candidate.name and candidate.name.text
        _log.debug("%s offers %s[%s] at %#x, %s", provider, name or "?", element.index, candidate.base or 0, outcome)
    return accepted or displaced or Element(Candidate(), measured)


def _contradiction(element: Element) -> str | None:
    """Return why the candidate does not reproduce the address, or None if it does or can't be tested."""
    array, address, index = element.candidate, element.measured.address, element.index
    if element.displaced and element.byte_offset is None:
        return "it can't be tested, and an earlier one was"
    if address is None or array.base is None:
        return None
    if array.reach and not array.reach.holds(address):
        return f"{address:#x} is beyond its reach"
    stride = array.stride or array.item_size
    if index is None or not stride:
        return None
    start = array.base + index * stride + array.offset
    if 0 <= distance(address, start, element.measured.space) < (array.width or abs(stride)):
        return None
    return f"it arrives at {start:#x}, not {address:#x}"


def _flaw_in_pointer(element: Element) -> str | None:
    """Return what is wrong with the candidate's own pointer, or None if the index is what matters."""
    array, (address, size, _, base_pointer, buffer, readable) = element.candidate, element.measured
    if address is None or array.base is None:
        return None
    if address % size and array.base % size and base_pointer not in (None, array.base):
        return "its pointer is what misaligns the access"
    if buffer and array.extent is None and array.item_size and not element.measured.holds(array.base):
        return "its pointer is outside the buffer"
    if not buffer and base_pointer and base_pointer != array.base and not readable(array.base):
        is_wild = readable(base_pointer) or abs(array.base - base_pointer) > FAR
        return "its pointer is unmapped, and was made from another" if is_wild else None
    return None
