"""Judge one lane's access: is it bad, and why?"""

from __future__ import annotations

from typing import NamedTuple

from ..reports.model import Allocation
from ..sass.instruction import WINDOW_MASK
from .measure import Reading, Site

NULL_PAGE = 1 << 16
ALIGNMENT = 256  #: of every device allocation
STACK_TOP = 0xFFFDC0
_MAX_SHARED = 256 << 10
_NEAR = 1 << 40  # device memory is mapped within about a terabyte of itself
BAD_POINTERS = ("null-pointer", "host-pointer", "stale-pointer")


class Verdict(NamedTuple):
    cause: str | None  #: None: the access is fine. "unknown": it can't be told
    length: int | None = None
    allocation: Allocation | None = None
    basis: str = ""  #: the evidence, where the numbers don't speak for themselves
    inferred: bool = False

    @property
    def is_bad(self) -> bool:
        return self.cause not in (None, "unknown")


def looks_like_host(pointer: int, device: int) -> bool:
    """Whether Linux would put a heap, a stack or a large malloc here, and the driver no allocation."""
    far = abs(pointer - device) > _NEAR
    heap = 0x55 << 40 <= pointer < 0x66 << 40 or NULL_PAGE << 6 <= pointer < 1 << 32
    return (far and heap) or (pointer >> 34 == 0x7FFC >> 2 and abs(pointer - device) > 1 << 36)


def judge(site: Site, reading: Reading, known_bad: bool = False) -> Verdict:
    """`known_bad`: a tool or the hardware has already said so, and only the reason is wanted."""
    address, size = reading.address, reading.size or 1
    verdict = (
        _in_window(site, reading) if reading.space in ("shared", "local") else _in_global(site, reading, known_bad)
    )
    if address is not None and site.access and address % size and verdict.cause not in BAD_POINTERS:
        return verdict._replace(cause="misaligned", basis="", inferred=False)
    if known_bad and verdict.cause is None and reading.length is not None and site.scope.frame.level is None:
        return Verdict("unknown")  # the length was read from the source, and the tool knows better
    return verdict


def _by_index(reading: Reading, length: int) -> str | None:
    if reading.index is None:
        return "unknown"
    return "before-start" if reading.index < 0 else "past-end" if reading.index >= length else None


def _in_window(site: Site, reading: Reading) -> Verdict:
    if reading.space == "local" and reading.index is None and reading.address is not None:
        on_stack = reading.lane.register("R1") <= reading.address & WINDOW_MASK < STACK_TOP
        return Verdict("local-overrun" if site.snapshot.instrumented or not on_stack else "unknown", reading.length)
    if reading.length is not None:
        cause = _by_index(reading, reading.length)
        is_local = reading.space == "local" and cause not in (None, "unknown")
        return Verdict("local-overrun" if is_local else cause, reading.length)
    snapshot, total = site.snapshot, site.snapshot.shared_size
    if reading.space == "local" or reading.address is None or total is None:
        return Verdict("unknown")
    offset, start = reading.same(reading.address, 0), None if reading.base is None else reading.same(reading.base, 0)
    length = max(0, total - start) // reading.item_size if start is not None and reading.item_size else None
    if offset < (start or 0):
        return Verdict("before-start", length)
    if offset + (reading.size or 1) <= total:
        return Verdict(None, length)
    static = snapshot.code.cubin.static_shared_size(snapshot.kernel) if snapshot.code and snapshot.kernel else None
    dynamic = reading.is_dynamic or (static is not None and (static <= (start or 0) or static + 128 <= total))
    return Verdict("shared-size" if dynamic and offset < _MAX_SHARED else "past-end", length)


def _in_global(site: Site, reading: Reading, known_bad: bool) -> Verdict:
    memory, address, anchor = site.snapshot.memory, reading.address, reading.anchor
    if reading.length is not None and (cause := _by_index(reading, reading.length)) not in (None, "unknown"):
        return Verdict(cause, reading.length)
    pointer = address if anchor is None else anchor
    if pointer is None:
        return Verdict("unknown")
    if 0 <= pointer < NULL_PAGE:
        return Verdict("null-pointer")
    allocation = memory.allocation_of(pointer)
    if any(freed.holds(pointer) for freed in memory.freed) and not (allocation and allocation.holds(pointer)):
        freed = next(freed for freed in reversed(memory.freed) if freed.holds(pointer))
        return Verdict(
            "stale-pointer", basis=f"its allocation of {freed.size:,} bytes at {freed.start:#x} has been freed"
        )
    if allocation is None:
        return _without_allocation(site, reading, pointer, known_bad)
    length = reading.length
    if length is None and reading.base is not None and reading.item_size:
        length = max(0, allocation.end - reading.base) // reading.item_size
    if address is None:
        return Verdict("unknown", length, allocation)
    if allocation.holds(address, reading.size or 1):
        return Verdict(None, length, allocation)
    return Verdict("before-start" if address < allocation.start else "past-end", length, allocation)


def _without_allocation(site: Site, reading: Reading, pointer: int, known_bad: bool) -> Verdict:
    memory, address, device = site.snapshot.memory, reading.address, site.snapshot.pc
    if address is not None and any(allocation.holds(address, reading.size or 1) for allocation in memory.allocations):
        return Verdict(None if not known_bad else "unknown", reading.length)
    if reading.length is not None and reading.index is not None:
        return Verdict(None, reading.length)
    if reading.anchor is None:
        return Verdict("unknown")
    mapped = memory.readable(pointer)
    if not mapped and any(region.holds(pointer) for region in memory.host):
        return Verdict("host-pointer", basis="it lies in the process's own memory, which was never given to the GPU")
    if not mapped and looks_like_host(pointer, device):
        return Verdict(
            "host-pointer",
            basis="it lies where the host's heap or stack does, far from any device memory",
            inferred=True,
        )
    if memory.empty and memory.empty.holds(pointer):
        if not mapped and pointer % 4096 == 16:
            return Verdict(
                "host-pointer",
                basis="it lies in no allocation, and has the form of a large malloc's result",
                inferred=True,
            )
        if pointer % ALIGNMENT == 0 and abs(pointer - device) < _NEAR:
            return Verdict(
                "stale-pointer", basis="it lies in no allocation, but where an allocation would start", inferred=True
            )
        return Verdict("unknown", basis="the pointer itself lies in no allocation")
    if address is None or address == pointer:
        return Verdict("unknown")
    if known_bad or (site.snapshot.exception and mapped and not memory.readable(address)):
        if address < pointer:
            return Verdict("before-start", basis="the index is negative and the access is invalid", inferred=True)
        # A freed buffer would look the same, but would not have spared the lanes before this one.
        spared = site.snapshot.spared_before(reading.lane)
        if mapped and (memory.empty or spared or not memory.readable(address)):
            return Verdict(
                "past-end", basis="the pointer is in device memory and the access beyond it is invalid", inferred=True
            )
    return Verdict("unknown")


def standing(reading: Reading, verdict: Verdict) -> str:
    """A few words for a table."""
    if verdict.cause in ("past-end", "shared-size", "local-overrun", "before-start") and reading.index is not None:
        if reading.index < 0:
            return "before the start"
        return "past the end" if verdict.cause != "before-start" else "before its allocation"
    words = {
        None: "in bounds",
        "unknown": "bounds unknown",
        "stale-pointer": "freed memory",
        "host-pointer": "host memory",
    }
    return words.get(verdict.cause, (verdict.cause or "").replace("-", " "))


def would_kill(site: Site, reading: Reading, verdict: Verdict) -> bool:
    """Whether the hardware, not only memcheck, objects to this access."""
    if reading.address is None or verdict.cause is None:
        return False
    if verdict.cause == "misaligned" or reading.space in ("shared", "local"):
        return verdict.is_bad
    return verdict.is_bad and not site.snapshot.memory.readable(reading.address)
