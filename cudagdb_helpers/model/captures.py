"""Describes a capture: a launch that was taken out of its job, with all that it needs to run again."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import NamedTuple

from .reports import Allocation, Coords

SUFFIX = ".launch"
PAGE = 2 << 20  #: the unit in which the GPU maps memory
SCRATCH = 0x1F00_0000_0000  #: where a replay has memory for a patched kernel's own use, just below the guarded buffers
DEFAULT_LIMIT = 1 << 30  #: the bytes of buffers that a file holds at most, unless the user says otherwise
MAX_LIMIT = 256 << 30


class Variable(NamedTuple):
    """Names the file that holds the value of a `__device__` or `__constant__` variable."""

    name: str
    file: str


class Piece(NamedTuple):
    """Names the file that holds some of the job's memory."""

    block: Allocation
    file: str


class SharedPages(NamedTuple):
    """Holds open some of the job's memory, which is still on the GPU."""

    block: Allocation
    descriptor: int


@dataclass(frozen=True)
class CapturedLaunch:
    sequence: int  #: its event in the journal
    node: int  #: its place among the kernels of a graph's replay, or 0
    kernel: str
    module: str  #: the file that holds its code
    grid: Coords
    block_size: Coords
    shared: int
    attributes: tuple[tuple[int, ...], ...]  #: each is the driver's id for it, and three integers
    arguments: bytes
    buffers: tuple[Allocation, ...]  #: those that it can reach, with their true bounds
    arrays: tuple[Allocation, ...]  #: the parts of them that it was given, such as the tensors in a pool
    variables: tuple[Variable, ...] = ()
    stale_variables: tuple[str, ...] = ()  #: a kernel may have changed these since their values were taken


class FaultSite(NamedTuple):
    """Says where the first replay of a capture stopped."""

    function: str
    offset: int
    block: Coords | None = None  #: this and the thread are given only if a gate can stop on them
    thread: Coords | None = None


class Value(NamedTuple):
    address: int
    format: int  #: a Format
    bits: int


@dataclass(frozen=True)
class NanTrail:
    """Holds what replays have shown about the NaN that a launch leaves in a buffer."""

    output: Allocation
    format: int  #: a Format
    first: int  #: the address of the first NaN there
    count: int
    unwritten: tuple[int, ...] = ()  #: an element of each buffer whose unwritten part leads to a NaN
    maker: FaultSite | None = None  #: otherwise, the instruction and the thread that make one
    infinite: int | None = None  #: the address of an infinity without which they don't
    infinity_maker: FaultSite | None = None  #: or else the instruction that makes such an infinity
    inputs: tuple[Value, ...] = ()  #: for a kernel that goes by elements, those that the first NaN is from


@dataclass(frozen=True)
class Capture:
    launches: tuple[CapturedLaunch, ...]  #: its own, and then earlier ones that may have written its inputs
    architecture: int  #: 90 for a GPU of compute capability 9.0
    error: int | None  #: the driver's code for the launch's fault, or None if it is not known to fault
    is_after_fault: bool  #: its memory holds what the launch had stored by then
    site: FaultSite | None = None
    pieces: tuple[Piece, ...] = ()
    changed: tuple[Allocation, ...] = ()  #: the arrays that a replay writes new values to
    contested: tuple[Allocation, ...] = ()  #: the arrays that a later suspect may have written before it faulted
    host: tuple[Allocation, ...] = ()  #: the job's own memory on the host
    reserved: tuple[Allocation, ...] = ()  #: the addresses that the job's driver had set aside
    nan: NanTrail | None = None
    tool: str | None = None  #: the sanitizer's tool that finds its fault, if it has no error

    @property
    def launch(self) -> CapturedLaunch:
        return self.launches[0]


class WantedLaunch(NamedTuple):
    """Picks a launch to capture just before it runs."""

    pattern: str  #: a regular expression for the kernel's name
    number: int = 1  #: counted from 1 among one process's launches of such kernels
    rank: str | None = None
    error: int | None = None  #: the fault that an earlier run had in it


class ReplayDoubt(enum.Enum):
    """Says why the fault that a replay stopped on may not be the job's."""

    OTHER_INSTRUCTION = enum.auto()
    OVERWRITTEN = enum.auto()
    NOT_CAPTURED = enum.auto()
    LEFT_OUT = enum.auto()
    TEXTURES = enum.auto()
