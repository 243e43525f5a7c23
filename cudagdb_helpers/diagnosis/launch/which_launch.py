"""Decides which of a journal's launches a stopped kernel is."""

from __future__ import annotations

import re
from typing import Mapping, NamedTuple, Sequence

from ...binary.names import short_name
from ...model.events import DEVICE_ERRORS, ILLEGAL_ADDRESS, Launch
from ...model.reports import Coords, Frame, Record
from ...recorder.timeline import Timeline

_AUTOTUNER = "triton/runtime/autotuner.py"


class Running(NamedTuple):
    """Holds what the debugger sees of a launch."""

    kernels: frozenset[str]
    grid: Coords
    block_size: Coords
    words: Mapping[int, int]  #: its arguments' 32-bit words, by offset from the first argument

    def fits(self, launch: Launch) -> bool:
        if launch.kernel not in self.kernels or (launch.grid, launch.block_size) != (self.grid, self.block_size):
            return False
        arguments = launch.arguments[launch.layout[0][0] if launch.layout else 0 :]
        recorded = ((arguments[at : at + 4], word) for at, word in self.words.items())
        return all(int.from_bytes(data, "little") == word for data, word in recorded if len(data) == 4)


def candidates(timeline: Timeline, marks: Sequence[int], running: Running) -> list[Launch]:
    """Return the launches that a stopped kernel may be, oldest first: those marked, or else any unfinished fit."""
    marked = [launch for launch in timeline.marked_launches(marks) if running.fits(launch)]
    if len(marked) > 1:  # another stream's mark may be of a launch that has ended
        marked = timeline.unfinished_among(marked) or marked
    launches = marked or timeline.unfinished_launches(running.fits)
    return sorted(launches, key=lambda launch: (launch.sequence, launch.number or 0))


def is_named_by(pattern: str, kernel: str | None) -> bool:
    """Return whether a regular expression is found in a kernel's mangled name, or in that name as the source has it."""
    return bool(kernel and (re.search(pattern, kernel) or re.search(pattern, short_name(kernel))))


def suspects(timeline: Timeline) -> list[Launch]:
    """Return the unfinished launches that the streams had reached when a kernel's fault was reported."""
    return timeline.unfinished_among(timeline.marked_launches(timeline.reached))


def number_in_any_run(timeline: Timeline) -> int:
    """Return the faulting launch's number if it is the same in every run, or else 0. An autotuner's varies."""
    launches = suspects(timeline)
    if len(launches) != 1:
        return 0
    is_tuning = any((frame.file or "").endswith(_AUTOTUNER) for frame in timeline.stack(launches[0].stack).python)
    return 0 if is_tuning else launches[0].number or 0


def trapped_record(timeline: Timeline) -> Record | None:
    """Return the fault that a journal shows by itself. It names the kernel if only one can have caused it."""
    process = timeline.process
    if process.error not in DEVICE_ERRORS:
        return None
    kernels, name = {launch.kernel for launch in suspects(timeline)}, DEVICE_ERRORS[process.error]
    frames = [Frame(kernel) for kernel in kernels if kernel] if len(kernels) == 1 else []
    record = Record("cuda-gdb-exception", name, problem=name, frames=frames, rank=process.rank)
    if process.error == ILLEGAL_ADDRESS:
        record.space, record.trapped = "global", True
    return record
