"""Decides whether a hit of the site's breakpoint is the execution that the report is about.

Addresses differ between runs, so the test is memcheck's own, repeated against this run's allocations.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Iterable

from ...binary.cubin import Cubin, Function
from ...model.kinds import Kind
from ...model.memory import Memory
from ...model.reports import Allocation, Fault, Record
from ...model.stops import Decision, Plan, Unconfirmed
from ...sass.gate.address import FULL_MASK
from ...sass.gate.trampoline import SLEEP_NANOSECONDS
from ...sass.instruction import WINDOW_MASK
from ..bounds.classify import STACK_TOP
from .measure_hit import Hit
from .target import Target

_SHARED_RESERVED, SHARED_ROUNDING = 0x400, 128
_PAGE, _ACCESS_SIZES = 2 << 20, (1, 2, 4, 8, 16, 32)
_STABLE_BITS = 256  # allocations are aligned to this, so an address modulo it is the same in every run


def key_mask(record: Record) -> int:
    """Return the bits of an address that the gate compares with its table."""
    if record.problem == "misaligned" and record.size:
        return record.size - 1
    return WINDOW_MASK if record.space in ("shared", "local") else FULL_MASK


def plan_for(target: Target) -> Plan:
    """Return what the gate may let through without a stop. Where that is known well, it watches every thread."""
    record, plan = target.record, Plan(tuple(target.name_patterns()), access_size=target.record.size or 1)
    if target.waypoint:
        plan = replace(plan, head_start=plan.head_start + int(target.waypoint.patience * 1e9 / SLEEP_NANOSECONDS))
    if target.write or record.kind == Kind.ASSERT:
        return replace(plan, all_threads=True, write=target.write)
    if record.kind == Kind.NAN and record.location is not None:
        return replace(plan, all_threads=True, harmless=_all_but_accesses_to(record.location))
    if record.kind == Kind.RACECHECK and record.location is not None:
        return replace(plan, harmless=_all_but_accesses_to(record.location))
    if target.by_hand or (record.kind != "memcheck" and not record.trapped) or record.space == "local":
        return plan
    if record.problem == "misaligned":
        return replace(plan, all_threads=True, harmless=((0, 1),))
    if record.space == "shared":
        return replace(plan, all_threads=True, harmless=(_harmless_offsets(target.fault),))
    overrun, is_far = _outside_allocation(record), not _is_overrun(record)
    return replace(plan, all_threads=True, use_allocations=True, overrun=overrun, distrust_other_streams=is_far)


def _all_but_accesses_to(address: int) -> tuple[tuple[int, int], ...]:
    """Return the ranges in which no access that covers the address starts. Each is aligned to its size."""
    starts = sorted({address - address % size for size in _ACCESS_SIZES})
    return tuple(pair for pair in zip([0, *(start + 1 for start in starts)], [*starts, FULL_MASK]) if pair[0] < pair[1])


def static_shared(cubin: Cubin, kernels: Iterable[Function]) -> int:
    """Return the highest offset at which dynamic shared memory may start in these kernels."""
    return max(_SHARED_RESERVED, *map(cubin.static_shared_size, kernels))


def _outside_allocation(record: Record) -> tuple[int, int] | None:
    """Return the size of the report's allocation and the address's offset from it, unless the access lies inside."""
    allocation, address = record.allocation, record.location
    if allocation is None or address is None or allocation.holds(address, record.size or 1):
        return None
    return allocation.size, address - allocation.start


def _is_overrun(record: Record) -> bool:
    """Return whether the address lies so near the report's allocation that the allocation's size matters."""
    size, offset = _outside_allocation(record) or (0, None)
    return offset is not None and -_STABLE_BITS < offset < size + _STABLE_BITS


def _reported_offsets(fault: Fault) -> set[int]:
    addresses = [fault.first.location, *(sample.address for sample in fault.samples.values())]
    return {address & WINDOW_MASK for address in addresses if address is not None}


def _harmless_offsets(fault: Fault) -> tuple[int, int]:
    """Return the part of the shared window between the reported offsets below the arrays and those above them."""
    offsets = _reported_offsets(fault)
    start = max((offset + 1 for offset in offsets if offset < _SHARED_RESERVED), default=0)
    return start, min((offset for offset in offsets if offset >= start), default=WINDOW_MASK + 1)


def _expected_addresses(record: Record, memory: Memory) -> list[int]:
    """Return where the reported address would be in this run: as far from each allocation of the same size."""
    size, offset = _outside_allocation(record) or (None, 0)
    return [allocation.start + offset for allocation in memory.allocations if allocation.size == size]


def decide(hit: Hit, fault: Fault, memory: Memory) -> Decision:
    record, address = fault.first, hit.address
    if hit.skipped:
        return Decision(False)
    if address is None:
        return Decision(True, Unconfirmed.NO_ADDRESS, hit.missing)
    if record.kind == Kind.NAN:  # it is in a replay, which has the same addresses
        return Decision(0 <= (record.location or 0) - address < hit.size, harmless=Allocation(address, 1))
    if record.kind == Kind.RACECHECK and record.location is not None:
        return Decision(0 <= record.location - (address & WINDOW_MASK) < hit.size)
    same_low_bits = record.location is not None and not (address - record.location) % _STABLE_BITS
    if record.kind != "memcheck" and not record.trapped:
        return Decision(same_low_bits, Unconfirmed.LOW_BITS_ONLY)
    if record.problem == "misaligned":
        return Decision(bool(address % (hit.size or 1)))
    offset = address & WINDOW_MASK
    if record.space == "shared" or record.space == hit.space == "remote_shared":
        in_bounds = _SHARED_RESERVED <= offset <= (hit.shared_size or 0) - SHARED_ROUNDING
        if hit.shared_limit and offset >= hit.shared_limit:
            return Decision(True)
        if in_bounds:
            inside = Allocation(_SHARED_RESERVED, (hit.shared_size or 0) - SHARED_ROUNDING - _SHARED_RESERVED + 1)
            return Decision(hit.is_bad and offset not in range(*_harmless_offsets(fault)), harmless=inside)
        return Decision(hit.is_bad or offset in _reported_offsets(fault), harmless=Allocation(offset, 1))
    if record.space == "local":
        bottom = hit.stack_pointer or 0
        stack = Allocation(bottom, max(0, STACK_TOP - bottom))
        return Decision(not stack.holds(offset), harmless=stack, lasting=True)
    return _decide_global(memory, hit, record, same_low_bits)


def _decide_global(memory: Memory, hit: Hit, record: Record, same_low_bits: bool) -> Decision:
    address, size, is_bad = hit.address or 0, hit.size or 1, hit.is_bad
    expected = _expected_addresses(record, memory)
    if memory.is_absent(address):  # the replay would fault here, whether or not the job did
        return Decision(True)
    containing = next((allocation for allocation in memory.allocations if allocation.holds(address, size)), None)
    if containing:  # with --padding, memcheck saw a gap where this run has a neighbour
        if address in expected and (is_bad or hit.pointer is None):
            return Decision(True, None if is_bad else Unconfirmed.INSIDE_NEIGHBOUR)
        return Decision(False, harmless=Allocation(containing.start, containing.size - size + 1))
    if hit.space in ("shared", "local"):
        return Decision(is_bad, harmless=Allocation(address & ~WINDOW_MASK, WINDOW_MASK + 1), lasting=True)
    if any(pending.holds(address) for pending in memory.freed_in_stream):
        return Decision(same_low_bits, Unconfirmed.FREED_IN_STREAM)
    is_freed = any(freed.holds(address) for freed in memory.freed)
    beside_known = any(address // _PAGE == edge // _PAGE for a in memory.allocations for edge in (a.start, a.end - 1))
    is_known_invalid = memory.complete and (beside_known or is_freed)
    if is_bad or address in expected or not memory.readable(address) or is_known_invalid:
        other_sizes = memory.complete and _is_overrun(record) and not expected and not is_freed
        return Decision(True, Unconfirmed.OTHER_SIZES if other_sizes else None)
    return Decision(same_low_bits, Unconfirmed.UNSEEN_MEMORY, harmless=Allocation(address, 1))
