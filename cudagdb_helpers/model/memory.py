"""Describes what is known of a process's address space, and tells a device pointer from other numbers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable

from .reports import Allocation

NULL_PAGE = 1 << 16
ALIGNMENT = 256  #: of every device allocation
LOW_HEAP = range(1 << 22, 1 << 32)  #: where Linux puts the heap of a program that is not position-independent
_ADDRESSES = range(1 << 32, 1 << 57)  # guarded memory has been seen as low as 0x3_0000_0000
_TERABYTE = 1 << 40  # unguarded device memory lies above this, and within about this much of itself


@dataclass
class Memory:
    allocations: list[Allocation] = field(default_factory=list)
    freed: list[Allocation] = field(default_factory=list)
    #: These are also in `freed`, but this launch may still have had them.
    freed_in_stream: list[Allocation] = field(default_factory=list)
    tensors: list[Allocation] = field(default_factory=list)  #: the parts of allocations that are a framework's pool
    host: list[Allocation] = field(default_factory=list)  #: host memory that the GPU was never given
    complete: bool = False  #: every allocation since the program started was seen
    empty: Allocation | None = None  #: a range that the log shows to hold no allocation
    captured: list[Allocation] | None = None  #: in a replay, the only allocations that are there
    readable: Callable[[int], bool] = lambda _: False

    def allocation_of(self, pointer: int) -> Allocation | None:
        """Return the pointer's tensor or allocation. One past the end counts, unless freed memory starts there."""
        if tensor := next((tensor for tensor in self.tensors if tensor.holds(pointer)), None):
            return tensor
        touching = [allocation for allocation in self.allocations if allocation.start <= pointer <= allocation.end]
        last = max(touching, key=lambda allocation: allocation.start, default=None)
        return None if last and last.end == pointer and self.freed_at(pointer) else last

    def freed_at(self, pointer: int) -> Allocation | None:
        """Return the latest freed allocation that held the pointer."""
        return next((freed for freed in reversed(self.freed) if freed.holds(pointer)), None)

    def is_absent(self, address: int) -> bool:
        """Return whether the job had memory at an address, and its replay has none."""
        is_lacking = self.captured is not None and not any(block.holds(address) for block in self.captured)
        return is_lacking and self.is_allocated(address)

    def is_allocated(self, address: int, size: int = 1) -> bool:
        return any(allocation.holds(address, size) for allocation in self.allocations)


def is_device_pointer(word: int, memory: Memory | None = None) -> bool:
    """Return whether a 64-bit word can be a device pointer, as opposed to a size, an offset or a null pointer.

    Guarded memory lies as low as a large offset does, so a low word must be in an allocation if all of those are known.
    """
    if memory and memory.complete and word < _TERABYTE:
        return word in _ADDRESSES and bool(memory.allocation_of(word) or memory.freed_at(word))
    return word in _ADDRESSES


def is_near(pointer: int, device: int) -> bool:
    """Return whether a pointer is in the same part of the address space as an address on the device."""
    return abs(pointer - device) < min(_TERABYTE, device >> 6)


def looks_like_host(pointer: int, device: int) -> bool:
    """Return whether Linux would put a heap or a stack here, and the driver no allocation."""
    is_heap = 0x55 << 40 <= pointer < 0x66 << 40 or pointer in LOW_HEAP
    is_stack = pointer >> 34 == 0x7FFC >> 2 and abs(pointer - device) > 1 << 36
    return is_stack or (is_heap and abs(pointer - device) > _TERABYTE)
