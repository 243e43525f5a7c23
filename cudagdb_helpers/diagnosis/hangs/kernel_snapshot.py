"""Holds what is known about a launch that was interrupted while it ran. The debugger fills it in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, NamedTuple

from ...binary.names import demangle
from ...model.kinds import EvidenceKind
from ...model.reports import Coords, Frame
from ...sass.instruction import SIZE
from ..location.device_frames import user_depth
from ..variables.snapshot import Code, Lane, StackFrame

LANES = 32


class LaneGroup(NamedTuple):
    """Describes the lanes of one warp that are at one instruction."""

    block: Coords
    first: int  #: the number, in its block, of the warp's lane 0
    mask: int
    stack: tuple[int, ...]  #: the instruction, then each return address. Empty if it was not read
    is_split: bool  #: the warp has other lanes, elsewhere

    @property
    def thread(self) -> int:
        """Return the number, in its block, of the first of these threads."""
        return self.first + (self.mask & -self.mask).bit_length() - 1

    @property
    def threads(self) -> int:
        return self.mask << self.first


@dataclass(frozen=True)
class KernelSnapshot:
    evidence: EvidenceKind
    launch: int  #: the driver's number for the launch
    grid: Coords
    block_size: Coords
    lane_groups: list[LaneGroup]  #: in the order of their blocks and threads
    fills_gpu: bool  #: every SM has a block
    code_at: Callable[[int], Code]
    lane: Callable[[LaneGroup], Lane]  #: returns a group's first lane

    @property
    def threads_per_block(self) -> int:
        return self.block_size[0] * self.block_size[1] * self.block_size[2]


def number_of(point: Coords, size: Coords) -> int:
    return point[0] + size[0] * (point[1] + size[1] * point[2])


def frame_pcs(stack: tuple[int, ...]) -> list[int]:
    """Return the PC of each frame's current instruction. For a caller that is the call, not the return address."""
    return [pc - SIZE if depth else pc for depth, pc in enumerate(stack)]


def frames_at(code: Code, offset: int) -> list[StackFrame]:
    """Return the frames at an instruction, innermost first, including inlined calls."""
    function = code.cubin.function_at(code.section, offset)
    name = demangle(function.name) if function else None
    return [
        StackFrame(demangle(row.function) if row.function else name, row.file.path, row.line, None, row.file.size)
        for row in code.cubin.lines.chain(code.section, offset)
    ] or [StackFrame(name, None, None)]


def user_frame(code: Code, offset: int) -> Frame:
    frames = frames_at(code, offset)
    return frames[user_depth(frames)].plain
