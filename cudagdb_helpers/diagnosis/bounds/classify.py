"""Decides whether one lane's access is bad, and whether its pointer or its index is the cause."""

from __future__ import annotations

from typing import NamedTuple

from ...model.access import CauseEvidence
from ...model.kinds import BAD_INDICES, BAD_POINTERS, WINDOWS, Cause, Space
from ...model.lanes import Standing
from ...model.memory import ALIGNMENT, NULL_PAGE, is_near, looks_like_host
from ...model.reports import Allocation
from ...sass.instruction import WINDOW_MASK
from ..access.site import AccessSite, LaneAccess
from ..access.which_array import distance
from ..variables.snapshot import WarpSnapshot

STACK_TOP = 0xFFFDC0
_MAX_SHARED = 256 << 10
CAUSE_OF_SIDE: dict[Standing | None, Cause | None] = {
    None: Cause.UNKNOWN,
    Standing.IN_BOUNDS: None,
    Standing.BEFORE_START: Cause.BEFORE_START,
    Standing.PAST_END: Cause.PAST_END,
}


class Classification(NamedTuple):
    cause: Cause | None  #: None if the access is fine
    allocation: Allocation | None = None  #: the base pointer's, live or freed
    cause_evidence: CauseEvidence | None = None
    inferred: bool = False

    @property
    def is_bad(self) -> bool:
        return self.cause not in (None, Cause.UNKNOWN)

    @property
    def has_bounds(self) -> bool:
        """Return whether the array's length means anything, which it doesn't if the pointer or the bounds are wrong."""
        return self.cause not in BAD_POINTERS and self.cause_evidence is not CauseEvidence.INVALID_WITHIN_BOUNDS


def classify(site: AccessSite, access: LaneAccess, known_bad: bool = False) -> Classification:
    """Return what is wrong with the access. With `known_bad`, a tool or the hardware has said that something is."""
    address, snapshot = access.address.value, site.snapshot
    if access.space is Space.LOCAL:
        result = _in_local(snapshot, access)
    else:
        result = _in_shared(snapshot, access) if access.space in WINDOWS else _in_global(snapshot, access, known_bad)
    if address is not None and site.operand and address % site.operand.size and result.cause not in BAD_POINTERS:
        return Classification(Cause.MISALIGNED, result.allocation)
    if known_bad and result.cause is None:  # the tool knows better than the bounds that were worked out
        return Classification(Cause.UNKNOWN, cause_evidence=CauseEvidence.INVALID_WITHIN_BOUNDS)
    return result


def _in_local(snapshot: WarpSnapshot, access: LaneAccess) -> Classification:
    address, cause = access.address.value, CAUSE_OF_SIDE[access.element.side]
    if access.element.index is None and address is not None:
        on_stack = access.lane.register("R1") <= address & WINDOW_MASK < STACK_TOP
        return Classification(Cause.LOCAL_OVERRUN if snapshot.instrumented or not on_stack else Cause.UNKNOWN)
    return Classification(Cause.LOCAL_OVERRUN if access.element.exceeds_extent else cause)


def _in_shared(snapshot: WarpSnapshot, access: LaneAccess) -> Classification:
    """Blame the launch's size for an access that is not far past the end of dynamic shared memory."""
    element, total = access.element, snapshot.shared_size
    if element.side is not Standing.PAST_END or element.candidate.extent is not None or total is None:
        return Classification(CAUSE_OF_SIDE[element.side])
    offset, start = (distance(at or 0, 0, access.space) for at in (access.address.value, access.base_pointer))
    static = snapshot.code.cubin.static_shared_size(snapshot.kernel) if snapshot.code and snapshot.kernel else None
    is_dynamic = access.is_dynamic or (static is not None and (static <= start or static + 128 <= total))
    return Classification(Cause.SHARED_SIZE if is_dynamic and offset < _MAX_SHARED else Cause.PAST_END)


def _in_global(snapshot: WarpSnapshot, access: LaneAccess, known_bad: bool) -> Classification:
    memory, element = snapshot.memory, access.element
    pointer = access.address.value if access.base_pointer is None else access.base_pointer
    if element.exceeds_extent:
        return Classification(CAUSE_OF_SIDE[element.side])
    if pointer is None:
        return Classification(Cause.UNKNOWN)
    if 0 <= pointer < NULL_PAGE:
        return Classification(Cause.NULL_POINTER)
    if element.measured.buffer:
        return Classification(CAUSE_OF_SIDE[element.side], element.measured.buffer)
    if freed := memory.freed_at(pointer):
        evidence = CauseEvidence.FREED_IN_STREAM if freed in memory.freed_in_stream else CauseEvidence.FREED
        return Classification(Cause.STALE_POINTER, freed, evidence)
    return _without_allocation(snapshot, access, pointer, known_bad)


def _without_allocation(snapshot: WarpSnapshot, access: LaneAccess, pointer: int, known_bad: bool) -> Classification:
    memory, address, side = snapshot.memory, access.address.value, access.element.side
    if address is not None and memory.is_allocated(address, access.size or 1) and side in (None, Standing.IN_BOUNDS):
        return Classification(Cause.UNKNOWN if known_bad else None)
    if side is Standing.IN_BOUNDS or access.base_pointer is None:
        return Classification(CAUSE_OF_SIDE[side])
    is_mapped = memory.readable(pointer)
    if result := _by_pointer_alone(snapshot, access, pointer, is_mapped):
        return result
    if side or address is None:
        return Classification(CAUSE_OF_SIDE[side])
    if address == pointer:
        evidence = CauseEvidence.POINTER_INVALID if known_bad and not is_mapped else None
        return Classification(Cause.UNKNOWN, cause_evidence=evidence)
    if known_bad or (snapshot.exception and is_mapped and not memory.readable(address)):
        if address < pointer:
            return _inferred(Cause.BEFORE_START, CauseEvidence.NEGATIVE_AND_INVALID)
        # A freed buffer would look the same, but the lanes before this one would have faulted too.
        if is_mapped and (memory.empty or snapshot.omits_earlier_lane(access.lane) or not memory.readable(address)):
            return _inferred(Cause.PAST_END, CauseEvidence.BEYOND_AND_INVALID)
    return Classification(Cause.UNKNOWN)


def _by_pointer_alone(snapshot: WarpSnapshot, access: LaneAccess, pointer: int, mapped: bool) -> Classification | None:
    """Return what is wrong with a pointer that is in no known allocation, if its value shows that."""
    memory, is_complete = snapshot.memory, access.pointer is None or access.pointer.is_complete
    if not mapped and any(region.holds(pointer) for region in memory.host):
        return Classification(Cause.HOST_POINTER, cause_evidence=CauseEvidence.HOST_MAPPING)
    if not mapped and looks_like_host(pointer, snapshot.pc):
        return _inferred(Cause.HOST_POINTER, CauseEvidence.LIKE_HOST_HEAP)
    if not (memory.empty and memory.empty.holds(pointer)):
        return None
    if not mapped and pointer % 4096 == 16:
        return _inferred(Cause.HOST_POINTER, CauseEvidence.LIKE_LARGE_MALLOC)
    if pointer % ALIGNMENT == 0 and is_near(pointer, snapshot.pc) and is_complete:
        return _inferred(Cause.STALE_POINTER, CauseEvidence.LIKE_ALLOCATION_START)
    return Classification(Cause.UNKNOWN, cause_evidence=CauseEvidence.IN_NO_ALLOCATION)


def _inferred(cause: Cause, evidence: CauseEvidence) -> Classification:
    return Classification(cause, None, evidence, inferred=True)


def standing(access: LaneAccess, classification: Classification) -> Standing | Cause:
    """Return what the lanes' table says of the access, next to the index that the source wrote."""
    index, cause = access.element.written.index, classification.cause
    if cause is None:
        return Standing.IN_BOUNDS
    if index is None or cause not in (*BAD_INDICES, Cause.SHARED_SIZE):
        return cause
    if Standing.BEFORE_START is access.element.side or cause is Cause.BEFORE_START:
        return Standing.BEFORE_START if index < 0 else Standing.BEFORE_ALLOCATION
    return Standing.PAST_END
