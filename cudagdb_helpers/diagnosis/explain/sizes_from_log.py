"""Bounds for a snapshot that has none, from a log of another run. Addresses change between runs; distances don't."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ...binary.names import identifier
from ...model.facts import Assumption
from ...model.kinds import Evidence, Kind, Space, Violation
from ...model.reports import Allocation, Fault, Report, Sample
from ...source.locate import file_name
from ..access.site import AccessSite, LaneAccess
from ..bounds.classify import ALIGNMENT
from ..stop.decide import SHARED_ROUNDING
from ..variables.snapshot import Lane, WarpSnapshot


class LogBounds(NamedTuple):
    assumptions: tuple[Assumption, ...] = ()  #: what the bounds rest on
    is_misfit: bool = False  #: the log is from a run with other sizes, so nothing was taken from it


def is_about(fault: Fault, snapshot: WarpSnapshot) -> bool:
    """Whether a log's fault is about the code that this warp is at."""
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


def borrow(subject: AccessSite, reading: LaneAccess, fault: Fault, report: Report) -> LogBounds:
    """Put what the log shows of the bounds into the subject's snapshot."""
    snapshot, record = subject.snapshot, fault.first
    is_outside = Violation.named_in(record.problem) is Violation.OUT_OF_BOUNDS
    if record.space == Space.SHARED and is_outside:
        _tighten_shared_size(snapshot, fault)
        return LogBounds()
    if snapshot.memory.complete:
        return LogBounds()
    for lane in (reading.lane, *snapshot.lanes):
        sample = fault.samples.get((lane.block, lane.thread))
        if sample and (address := _counterpart(subject, reading, lane, sample)) is not None:
            can_tell = is_outside and address != sample.address and lists_every_thread(fault, report)
            if can_tell and _omits(subject, fault, address):
                return LogBounds(is_misfit=True)
            return _from_same_thread(snapshot, fault, sample, address)
    return _from_other_thread(snapshot, reading, fault)


def _tighten_shared_size(snapshot: WarpSnapshot, fault: Fault) -> None:
    """The hardware's figure is rounded up; memcheck's first complaint within that margin marks the true end."""
    total = snapshot.shared_size or 0
    within = [s.address for s in fault.samples.values() if s.address and 0 < total - s.address < SHARED_ROUNDING]
    snapshot.shared_size = min(within, default=snapshot.shared_size)


def _counterpart(subject: AccessSite, reading: LaneAccess, lane: Lane, sample: Sample) -> int | None:
    """The lane's address, if it can be the one that the log gives for the same thread."""
    if not sample.allocation or sample.address is None or not subject.snapshot.is_at_instruction(lane):
        return None
    address = (reading if lane is reading.lane else subject.read_address(lane)).address.value
    offset = sample.address - sample.allocation.start
    return address if address is not None and not (address - offset) % ALIGNMENT else None


def _omits(subject: AccessSite, fault: Fault, invalid: int) -> bool:
    """Whether the log leaves out a lane of this warp that would have faulted too, had its run been like this one.

    No allocation can start between an invalid address and the next multiple of the alignment.
    """
    snapshot, end = subject.snapshot, invalid - invalid % ALIGNMENT + ALIGNMENT
    unnamed = [lane for lane in snapshot.lanes if (lane.block, lane.thread) not in fault.samples]
    addresses = (subject.read_address(lane).address.value for lane in unnamed if snapshot.is_at_instruction(lane))
    return any(address is not None and invalid <= address < end for address in addresses)


def _from_same_thread(snapshot: WarpSnapshot, fault: Fault, sample: Sample, address: int) -> LogBounds:
    """The allocation lies as far from the thread's address here as it did there, with nothing nearer."""
    assert sample.allocation and sample.address is not None
    offset, size = sample.address - sample.allocation.start, sample.allocation.size
    gap = max(0, offset - size if offset > 0 else -offset)
    empty = None if 0 <= offset < size else Allocation(address - gap, 2 * gap + 1)
    # Where the addresses are the log's own, so are the allocations that it gives for other threads.
    others = [one.allocation for one in fault.samples.values() if one.allocation and address == sample.address]
    allocations = list(dict.fromkeys([Allocation(address - offset, size), *others]))
    snapshot.memory = replace(snapshot.memory, allocations=allocations, empty=empty)
    assumptions = [Assumption.LOGS_SIZES] if address != sample.address else []
    if snapshot.evidence is Evidence.LIVE and not snapshot.exception:
        assumptions.append(Assumption.LOGS_EXECUTION)
    return LogBounds(tuple(assumptions))


def _from_other_thread(snapshot: WarpSnapshot, reading: LaneAccess, fault: Fault) -> LogBounds:
    """Take the pointer for the start of the log's allocation, if the lane faults and that would explain it."""
    record, base_pointer, address = fault.first, reading.base_pointer, reading.address.value
    if not (record.allocation and record.location is not None and base_pointer and address) or base_pointer % ALIGNMENT:
        return LogBounds()
    assumed = Allocation(base_pointer, record.allocation.size)
    same_side = (record.location < record.allocation.start) == (address < base_pointer)
    explains_it = same_side and not assumed.holds(address) and (snapshot.exception or snapshot.instrumented)
    # Either of these shows a run with other sizes, whose length would make a good access look bad.
    outside_grid = any(at >= size for at, size in zip(record.block or (), snapshot.grid))
    further = address - assumed.end > max(0, record.location - record.allocation.end)
    spares_nearer = further and snapshot.instrumented and snapshot.spared_before(reading.lane)
    if not explains_it or outside_grid or spares_nearer or not snapshot.memory.readable(base_pointer):
        return LogBounds()
    snapshot.memory = replace(snapshot.memory, allocations=[assumed])
    return LogBounds((Assumption.OTHER_THREADS_ALLOCATION,))
