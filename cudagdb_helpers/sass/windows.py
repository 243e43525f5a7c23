"""Finds the windows of generic addresses through which shared and local memory are reached."""

from __future__ import annotations

from typing import Callable

from ..model.kinds import Space
from ..model.reports import Allocation
from .instruction import WINDOW_MASK

_SIZE, _CLUSTER_SIZE = WINDOW_MASK + 1, 1 << 32  # from sm_90 on, the shared window holds the other blocks' memory too


def constants(architecture: int) -> dict[Space, int]:
    """Return the offset in constant bank 0 at which each window's start is kept."""
    return {Space.SHARED: 0x2F0, Space.LOCAL: 0x2F8} if architecture >= 100 else {Space.SHARED: 0x18, Space.LOCAL: 0x20}


def windows(architecture: int, read_pointer: Callable[[int], int]) -> dict[Space, Allocation]:
    sizes = {Space.SHARED: _CLUSTER_SIZE if architecture >= 90 else _SIZE, Space.LOCAL: _SIZE}
    starts = {space: read_pointer(offset) for space, offset in constants(architecture).items()}
    return {space: Allocation(start, sizes[space]) for space, start in starts.items() if start and not start % _SIZE}
