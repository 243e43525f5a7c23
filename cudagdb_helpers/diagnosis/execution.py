"""Is this pass through the instruction the one that the report is about?

Addresses differ between runs, so the test is memcheck's own, repeated against this run's allocations.
"""

from __future__ import annotations

from typing import Iterable, NamedTuple

from ..reports.model import Allocation, Record
from ..sass.gate import FULL_MASK
from ..sass.instruction import WINDOW_MASK
from .cause import STACK_TOP, judge
from .measure import Reading, Site
from .snapshot import Memory

_SHARED_RESERVED, SHARED_ROUNDING = 0x400, 128
_PAGE = 2 << 20
_STABLE_BITS = 256  # allocations are aligned to this, so an address modulo it is the same in every run


class Decision(NamedTuple):
    stop: bool
    doubt: str | None = None  #: why a stop is not confirmed
    harmless: Allocation | None = None  #: a range that need not be asked about again


def key_mask(record: Record) -> int:
    if record.problem == "misaligned" and record.size:
        return record.size - 1
    return WINDOW_MASK if record.space in ("shared", "local") else FULL_MASK


def counterparts(record: Record, memory: Memory) -> list[int]:
    """Where the reported address would be in this run: as far from each allocation of the same size."""
    if record.allocation is None or record.location is None:
        return []
    offset = record.location - record.allocation.start
    return [allocation.start + offset for allocation in memory.allocations if allocation.size == record.allocation.size]


def harmless_ranges(
    record: Record, memory: Memory, learned: Iterable[Allocation], crowded: bool
) -> list[tuple[int, int]]:
    """The keys that the gate may let through unasked, the likeliest first."""
    address, size = record.location or 0, record.size or 1
    ranges = [(known.start, known.end) for known in learned]
    if record.kind != "memcheck" or record.space == "local":
        return ranges
    if record.problem == "misaligned":
        return [(0, 1)]
    if record.space == "shared":
        offset = address & WINDOW_MASK
        below, above = (0, offset), (offset + 1, WINDOW_MASK + 1)
        return [below] * bool(offset) + [above] * (not crowded or offset < _SHARED_RESERVED)
    like = record.allocation.size if record.allocation else None
    holes = counterparts(record, memory)
    newest_first = memory.allocations[::-1]
    for allocation in sorted(newest_first, key=lambda other: other.size != like):
        start, end = allocation.start, allocation.end - size + 1
        for hole in sorted(hole for hole in holes if start <= hole < end):
            ranges.append((start, hole))
            start = hole + 1
        ranges.append((start, end))
    return [(start, end) for start, end in ranges if start < end]


def decide(site: Site, reading: Reading, record: Record) -> Decision:
    address, reported = reading.address, record.location
    if reading.skipped:
        return Decision(False)
    if address is None or reported is None:
        return Decision(True, f"its address is unavailable, because {reading.missing or 'the report gives none'}")
    alike = not (address - reported) % _STABLE_BITS
    if record.kind != "memcheck":
        return Decision(alike, "only the low bits of its address can be compared with the report's")
    if record.problem == "misaligned":
        return Decision(bool(address % (reading.size or 1)))
    verdict, offset = judge(site, reading), address & WINDOW_MASK
    if record.space == "shared":
        roomy = _SHARED_RESERVED <= offset <= (site.snapshot.shared_size or 0) - SHARED_ROUNDING
        return Decision(offset == reported & WINDOW_MASK and (verdict.is_bad or not roomy))
    if record.space == "local":
        bottom = reading.lane.register("R1")
        return Decision(not bottom <= offset < STACK_TOP, harmless=Allocation(bottom, max(0, STACK_TOP - bottom)))
    return _decide_global(site.snapshot.memory, reading, record, verdict.is_bad, alike)


def _decide_global(memory: Memory, reading: Reading, record: Record, is_bad: bool, alike: bool) -> Decision:
    address, size = reading.address or 0, reading.size or 1
    expected = address in counterparts(record, memory)
    home = next((allocation for allocation in memory.allocations if allocation.holds(address, size)), None)
    if home:  # with --padding, memcheck saw a gap where this run has a neighbour
        if expected and (is_bad or reading.anchor is None):
            return Decision(True, None if is_bad else "it is where the report says, but inside another allocation")
        return Decision(False, harmless=Allocation(home.start, home.size - size + 1))
    if reading.space in ("shared", "local"):
        return Decision(is_bad, harmless=Allocation(address, 1))
    if any(pending.holds(address) for pending in memory.freed_in_stream):
        return Decision(alike, "its memory was freed in stream order, and this kernel may come before that")
    beside_known = any(address // _PAGE == edge // _PAGE for a in memory.allocations for edge in (a.start, a.end - 1))
    if is_bad or expected or not memory.readable(address) or (memory.complete and beside_known and alike):
        return Decision(True)
    return Decision(alike, "it lies in memory whose allocation was not seen", Allocation(address, 1))
