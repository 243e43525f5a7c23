"""Finds the arrays and the lines of a Pallas kernel's launch, from what recorder/startup/pallas.py has noted.

JAX lowers a kernel again for each set of shapes, and different kernels may share a name. A launch doesn't say which of
those versions it is. So the versions that can't be it are ruled out, and only what the others agree on is used.
"""

from __future__ import annotations

import math
from typing import Any

from ...model.events import Launch
from ...recorder.timeline import Timeline


def facts_of(versions: list[dict[str, Any]], timeline: Timeline, launch: Launch) -> dict[str, Any]:
    """Return the launch's tensors and lines, in the form of a note that was made at the launch itself."""
    offsets = [at for at, _ in launch.layout]
    possible = [version for version in versions if _may_be(version, offsets, timeline, launch)]
    if not possible:
        return {}
    first = possible[0]
    file = first["lines"][0]["file"] if first["lines"] else ""
    tensors = [
        {**array, "file": file, "at": at, "address": launch.words[at], "strides": _strides(array)}
        for at, array, *others in zip(offsets, *(version["arrays"] for version in possible))
        if all(other == array for other in others)
    ]
    has_same_lines = all(version["lines"] == first["lines"] for version in possible)
    return {"tensors": tensors, "model": first["lines"] if has_same_lines else []}


def _may_be(version: dict[str, Any], offsets: list[int], timeline: Timeline, launch: Launch) -> bool:
    """Return whether a version has the launch's grid, and each of its arrays fits the buffer that it was given."""
    if tuple(version["grid"]) != tuple(launch.grid) or len(version["arrays"]) > len(offsets):
        return False
    for at, array in zip(offsets, version["arrays"]):
        address, size = launch.words[at], array["item_size"] * math.prod(array["shape"])
        allocation = timeline.allocation_of(address, launch)
        if size and allocation and not allocation.block.holds(address + size - 1):
            return False
    return True


def _strides(array: dict[str, Any]) -> list[int]:
    """Return an array's strides in bytes. XLA gives a Pallas kernel its arrays in row-major order."""
    return [array["item_size"] * math.prod(array["shape"][axis + 1 :]) for axis in range(len(array["shape"]))]
