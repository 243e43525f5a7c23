"""Takes a snapshot's missing bounds from a log of another run. Addresses change between runs; distances don't."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ...binary.names import file_name, identifier
from ...model.facts import Assumption
from ...model.kinds import EvidenceKind, Kind, Space, Violation
from ...model.memory import ALIGNMENT
from ...model.reports import Allocation, Fault, Report, Sample
from ..access.site import AccessSite, LaneAccess
from ..stop.decide import SHARED_ROUNDING
from ..variables.snapshot import Lane, WarpSnapshot


class LogBounds(NamedTuple):
    assumptions: tuple[Assumption, ...] = ()  #: what the bounds rest on
    is_misfit: bool = False  #: the log is from a run with other sizes, so nothing was taken from it


def is_about(fault: Fault, snapshot: WarpSnapshot) -> bool:
    """Return whether a log's fault is about the code that this warp is at."""
    record, is_assert = fault.first, snapshot.violation is Violation.ASSERT
    if (record.kind == Kind.ASSERT) != is_assert:
        return False
    places = [(file_name(frame.file), frame.line) for frame in snapshot.frames if frame.file]
    if record.frame.file and places:
        return (file_name(record.frame.file), record.frame.line) in places
    names = {identifier(frame.function) for frame in snapshot.frames}
    return is_assert or any(identifier(frame.function) in names for frame in record.frames)


def lists_every_thread(fault: Fault, report: Report) -> bool:
    return fault.sampled_all and report.errors is not None and not report.unprinted and not report.unreadable


def with_log_bounds(site: AccessSite, fault: Fault, report: Report) -> tuple[WarpSnapshot, LogBounds]:
    """Return the site's snapshot with the bounds that the log shows, and what those rest on."""
    snapshot, record = site.snapshot, fault.first
    is_outside = Violation.named_in(record.problem) is Violation.OUT_OF_BOUNDS
    if record.space == Space.SHARED and is_outside:
        return replace(snapshot, shared_size=_exact_shared_size(snapshot, fault)), LogBounds()
    if snapshot.memory.complete:
        return snapshot, LogBounds()
    access = site.read(snapshot.focus)
    for lane in (access.lane, *snapshot.lanes):
        sample = fault.samples.get((lane.block, lane.thread))
        if sample and (address := _counterpart(site, access, lane, sample)) is not None:
            can_tell = is_outside and address != sample.address and lists_every_thread(fault, report)
            if can_tell and _omits_a_lane(site, fault, address):
                return snapshot, LogBounds(is_misfit=True)
            return _from_same_thread(snapshot, fault, sample, address)
    if allocation := _from_other_thread(snapshot, access, fault):
        memory = replace(snapshot.memory, allocations=[allocation])
        return replace(snapshot, memory=memory), LogBounds((Assumption.OTHER_THREADS_ALLOCATION,))
    return snapshot, LogBounds()


def _exact_shared_size(snapshot: WarpSnapshot, fault: Fault) -> int | None:
    """Return where memcheck first complains, if that is within what the hardware's size was rounded up by."""
    addresses = (sample.address for sample in fault.samples.values() if sample.address)
    within = (address for address in addresses if 0 < (snapshot.shared_size or 0) - address < SHARED_ROUNDING)
    return min(within, default=snapshot.shared_size)


def _counterpart(site: AccessSite, in_focus: LaneAccess, lane: Lane, sample: Sample) -> int | None:
    """Return the lane's address, if it can be the one that the log gives for the same thread."""
    if not sample.allocation or sample.address is None or not site.snapshot.is_at_instruction(lane):
        return None
    address = (in_focus if lane is in_focus.lane else site.read_address(lane)).address.value
    offset = sample.address - sample.allocation.start
    return address if address is not None and not (address - offset) % ALIGNMENT else None


def _omits_a_lane(site: AccessSite, fault: Fault, invalid: int) -> bool:
    """Return whether the log leaves out a lane of this warp that would have faulted, had its run been like this one.

    No allocation can start between an invalid address and the next multiple of the alignment.
    """
    end = invalid - invalid % ALIGNMENT + ALIGNMENT
    return any(invalid <= at < end for lane, at in site.addresses() if (lane.block, lane.thread) not in fault.samples)


def _from_same_thread(
    snapshot: WarpSnapshot, fault: Fault, sample: Sample, address: int
) -> tuple[WarpSnapshot, LogBounds]:
    """Put the allocation as far from the thread's address as it was in the log, with nothing nearer."""
    assert sample.allocation and sample.address is not None
    offset, size = sample.address - sample.allocation.start, sample.allocation.size
    margin = max(0, offset - size if offset > 0 else -offset)
    empty = None if 0 <= offset < size else Allocation(address - margin, 2 * margin + 1)
    # Where the addresses are the log's own, so are the allocations that it gives for other threads.
    others = [other.allocation for other in fault.samples.values() if other.allocation and address == sample.address]
    allocations = list(dict.fromkeys([Allocation(address - offset, size), *others]))
    memory = replace(snapshot.memory, allocations=allocations, empty=empty)
    assumptions = [Assumption.LOGS_SIZES] if address != sample.address else []
    if snapshot.evidence is EvidenceKind.LIVE and not snapshot.exception:
        assumptions.append(Assumption.LOGS_EXECUTION)
    return replace(snapshot, memory=memory), LogBounds(tuple(assumptions))


def _from_other_thread(snapshot: WarpSnapshot, access: LaneAccess, fault: Fault) -> Allocation | None:
    """Return the log's allocation moved to the base pointer, if the lane faults and that would explain it."""
    record, base_pointer, address = fault.first, access.base_pointer, access.address.value
    if not (record.allocation and record.location is not None and base_pointer and address) or base_pointer % ALIGNMENT:
        return None
    assumed = Allocation(base_pointer, record.allocation.size)
    is_same_side = (record.location < record.allocation.start) == (address < base_pointer)
    explains_it = is_same_side and not assumed.holds(address) and (snapshot.exception or snapshot.instrumented)
    # Either of these shows a run with other sizes, whose length would make a good access look bad.
    is_outside_grid = any(at >= size for at, size in zip(record.block or (), snapshot.grid))
    is_further = address - assumed.end > max(0, record.location - record.allocation.end)
    has_good_lane_before = is_further and snapshot.instrumented and snapshot.omits_earlier_lane(access.lane)
    is_same_run = not (is_outside_grid or has_good_lane_before)
    return assumed if explains_it and is_same_run and snapshot.memory.readable(base_pointer) else None
