"""Judge one lane's access: is it bad, and why?"""

from __future__ import annotations

from typing import NamedTuple

from ...model.access import CauseEvidence
from ...model.kinds import BAD_INDICES, BAD_POINTERS, WINDOWS, Cause, Space
from ...model.lanes import Standing
from ...model.memory import Memory
from ...model.reports import Allocation
from ...sass.instruction import WINDOW_MASK
from ..access.site import AccessSite, LaneAccess

NULL_PAGE = 1 << 16
ALIGNMENT = 256  #: of every device allocation
STACK_TOP = 0xFFFDC0
_MAX_SHARED = 256 << 10
_NEAR = 1 << 40  # device memory is mapped within about a terabyte of itself


class Classification(NamedTuple):
    cause: Cause | None  #: None: the access is fine
    length: int | None = None
    allocation: Allocation | None = None  #: the pointer's, live or freed
    cause_evidence: CauseEvidence | None = None
    inferred: bool = False

    @property
    def is_bad(self) -> bool:
        return self.cause not in (None, Cause.UNKNOWN)


def looks_like_host(pointer: int, device: int) -> bool:
    """Whether Linux would put a heap, a stack or a large malloc here, and the driver no allocation."""
    far = abs(pointer - device) > _NEAR
    heap = 0x55 << 40 <= pointer < 0x66 << 40 or NULL_PAGE << 6 <= pointer < 1 << 32
    return (far and heap) or (pointer >> 34 == 0x7FFC >> 2 and abs(pointer - device) > 1 << 36)


def judge(subject: AccessSite, reading: LaneAccess, known_bad: bool = False) -> Classification:
    """`known_bad`: a tool or the hardware has already said so, and only the reason is wanted."""
    address = reading.address.value
    verdict = _in_window(subject, reading) if reading.space in WINDOWS else _in_global(subject, reading, known_bad)
    if address is not None and subject.access and address % subject.access.size and verdict.cause not in BAD_POINTERS:
        return verdict._replace(cause=Cause.MISALIGNED, cause_evidence=None, inferred=False)
    if known_bad and verdict.cause is None:  # the tool knows better than the bounds that were worked out
        return Classification(Cause.UNKNOWN, cause_evidence=CauseEvidence.INVALID_WITHIN_BOUNDS)
    return verdict


def _by_extent(reading: LaneAccess) -> Classification:
    index, extent = reading.view.index, reading.view.extent
    if index is None or extent is None:
        return Classification(Cause.UNKNOWN, extent)
    return Classification(Cause.BEFORE_START if index < 0 else Cause.PAST_END if index >= extent else None, extent)


def _in_window(subject: AccessSite, reading: LaneAccess) -> Classification:
    address, view = reading.address.value, reading.view
    if reading.space is Space.LOCAL:
        if view.index is None and address is not None:
            on_stack = reading.lane.register("R1") <= address & WINDOW_MASK < STACK_TOP
            is_overrun = subject.snapshot.instrumented or not on_stack
            return Classification(Cause.LOCAL_OVERRUN if is_overrun else Cause.UNKNOWN, view.extent)
        verdict = _by_extent(reading)
        return verdict._replace(cause=Cause.LOCAL_OVERRUN) if verdict.is_bad else verdict
    return _by_extent(reading) if view.extent is not None else _by_shared_size(subject, reading)


def _by_shared_size(subject: AccessSite, reading: LaneAccess) -> Classification:
    snapshot, view, total = subject.snapshot, reading.view, subject.snapshot.shared_size
    if reading.address.value is None or total is None:
        return Classification(Cause.UNKNOWN)
    offset = reading.distance(reading.address.value, 0)
    start, first = (reading.distance(pointer or 0, 0) for pointer in (view.base, reading.base_pointer))
    length = max(0, total - start) // view.item_size if view.base is not None and view.item_size else None
    if offset < min(start, first):
        return Classification(Cause.BEFORE_START, length)
    if offset + (reading.size or 1) <= total:
        return Classification(None, length)
    static = snapshot.code.cubin.static_shared_size(snapshot.kernel) if snapshot.code and snapshot.kernel else None
    dynamic = view.is_dynamic or (static is not None and (static <= first or static + 128 <= total))
    return Classification(Cause.SHARED_SIZE if dynamic and offset < _MAX_SHARED else Cause.PAST_END, length)


def _in_global(subject: AccessSite, reading: LaneAccess, known_bad: bool) -> Classification:
    memory, address, view = subject.snapshot.memory, reading.address.value, reading.view
    if (declared := _by_extent(reading)).is_bad:
        return declared
    pointer = address if reading.base_pointer is None else reading.base_pointer
    if pointer is None:
        return Classification(Cause.UNKNOWN)
    if 0 <= pointer < NULL_PAGE:
        return Classification(Cause.NULL_POINTER)
    allocation = memory.allocation_of(pointer)
    if not (allocation and allocation.holds(pointer)) and (stale := _freed(memory, pointer)):
        return stale
    if allocation is None:
        return _without_allocation(subject, reading, pointer, known_bad)
    length = view.extent
    if length is None and view.base is not None and view.item_size:
        length = max(0, allocation.end - view.base) // view.item_size
    if address is None:
        return Classification(Cause.UNKNOWN, length, allocation)
    if allocation.holds(address, reading.size or 1):
        return Classification(None, length, allocation)
    return Classification(Cause.BEFORE_START if address < allocation.start else Cause.PAST_END, length, allocation)


def _freed(memory: Memory, pointer: int) -> Classification | None:
    freed = next((freed for freed in reversed(memory.freed) if freed.holds(pointer)), None)
    cause_evidence = CauseEvidence.FREED_IN_STREAM if freed in memory.freed_in_stream else CauseEvidence.FREED
    return freed and Classification(Cause.STALE_POINTER, None, freed, cause_evidence)


def _without_allocation(subject: AccessSite, reading: LaneAccess, pointer: int, known_bad: bool) -> Classification:
    snapshot, address = subject.snapshot, reading.address.value
    memory = snapshot.memory
    if address is not None and any(allocation.holds(address, reading.size or 1) for allocation in memory.allocations):
        return Classification(Cause.UNKNOWN if known_bad else None, reading.view.extent)
    if _by_extent(reading).cause is None:
        return Classification(None, reading.view.extent)
    if reading.base_pointer is None:
        return Classification(Cause.UNKNOWN)
    mapped = memory.readable(pointer)
    if verdict := _by_pointer_alone(subject, reading, pointer, mapped):
        return verdict
    view, index = reading.view.view, reading.view.index
    if view and index is not None and not 0 <= index < view.reach:
        return Classification(Cause.BEFORE_START if index < 0 else Cause.PAST_END, view.reach)
    if address is None:
        return Classification(Cause.UNKNOWN)
    if address == pointer:
        return Classification(
            Cause.UNKNOWN, cause_evidence=CauseEvidence.POINTER_INVALID if known_bad and not mapped else None
        )
    if known_bad or (snapshot.exception and mapped and not memory.readable(address)):
        if address < pointer:
            return Classification(Cause.BEFORE_START, cause_evidence=CauseEvidence.NEGATIVE_AND_INVALID, inferred=True)
        # A freed buffer would look the same, but would not have spared the lanes before this one.
        if mapped and (memory.empty or snapshot.spared_before(reading.lane) or not memory.readable(address)):
            return Classification(Cause.PAST_END, cause_evidence=CauseEvidence.BEYOND_AND_INVALID, inferred=True)
    return Classification(Cause.UNKNOWN)


def _by_pointer_alone(subject: AccessSite, reading: LaneAccess, pointer: int, mapped: bool) -> Classification | None:
    memory, device, origin = subject.snapshot.memory, subject.snapshot.pc, reading.view.origin
    if not mapped and any(region.holds(pointer) for region in memory.host):
        return Classification(Cause.HOST_POINTER, cause_evidence=CauseEvidence.HOST_MAPPING)
    if not mapped and looks_like_host(pointer, device):
        return Classification(Cause.HOST_POINTER, cause_evidence=CauseEvidence.LIKE_HOST_HEAP, inferred=True)
    if not (memory.empty and memory.empty.holds(pointer)):
        return None
    if not mapped and pointer % 4096 == 16:
        return Classification(Cause.HOST_POINTER, cause_evidence=CauseEvidence.LIKE_LARGE_MALLOC, inferred=True)
    if pointer % ALIGNMENT == 0 and abs(pointer - device) < _NEAR and (origin is None or origin.is_whole):
        return Classification(Cause.STALE_POINTER, cause_evidence=CauseEvidence.LIKE_ALLOCATION_START, inferred=True)
    return Classification(Cause.UNKNOWN, cause_evidence=CauseEvidence.IN_NO_ALLOCATION)


def standing(reading: LaneAccess, verdict: Classification) -> Standing | Cause:
    index = reading.view.index
    if verdict.cause is None:
        return Standing.IN_BOUNDS
    if index is None or verdict.cause not in (*BAD_INDICES, Cause.SHARED_SIZE):
        return verdict.cause
    if verdict.cause is Cause.BEFORE_START:
        return Standing.BEFORE_START if index < 0 else Standing.BEFORE_ALLOCATION
    return Standing.BEFORE_START if index < 0 and verdict.cause is Cause.LOCAL_OVERRUN else Standing.PAST_END


def would_kill(subject: AccessSite, reading: LaneAccess, verdict: Classification) -> bool:
    """Whether the hardware, not only memcheck, objects to this access."""
    if reading.address.value is None or not verdict.is_bad:
        return False
    if verdict.cause is Cause.MISALIGNED or reading.space in WINDOWS:
        return True
    return not subject.snapshot.memory.readable(reading.address.value)
