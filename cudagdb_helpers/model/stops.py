"""Describes a live stop as data: what the gate is told, and what is decided about each hit of its breakpoint."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import NamedTuple

from .reports import Allocation, Coords


class WatchedValue(NamedTuple):
    """Names a value in memory in a way that holds from one run to the next."""

    allocation_size: int = 0
    offset: int = 0
    size: int = 0


@dataclass(frozen=True)
class Write:
    """Names the store that is to be stopped at."""

    element: WatchedValue
    value: int  #: its bytes, as an unsigned number
    launch: int  #: the number of the launch, or in a graph that of the replay


class Waypoint(NamedTuple):
    """Names one execution of an instruction by one thread, to stop at on the way to a fault."""

    section: int
    offset: int
    passes: int  #: counted from 1
    block: Coords
    thread: Coords
    patience: float = 0  #: the seconds that other warps wait at the fault for the thread to get there


class AssignmentDoubt(enum.Enum):
    """Says why a line may not be where a variable was last assigned."""

    MAY_ASSIGN = enum.auto()
    NO_BRANCH = enum.auto()
    FOLDED = enum.auto()


@dataclass(frozen=True)
class Plan:
    """Tells the recorder which modules to ask about, and what to write in the gates' table. plan.h is its C form."""

    name_patterns: tuple[bytes, ...] = ()  #: a module that holds the fault holds one of these
    all_threads: bool = False  #: every thread is watched, not the reported one alone
    head_start: int = 500  #: how many times other suspect warps sleep in the gate, so that the reported one stops first
    harmless: tuple[tuple[int, int], ...] = ()  #: half-open ranges of masked addresses that need no stop
    static_shared: int = 0  #: if set, the first range ends within this many bytes plus the launch's own
    use_allocations: bool = False  #: the live allocations are harmless too
    access_size: int = 1
    overrun: tuple[int, int] | None = None  #: the size of the report's allocation, and the fault's offset from it
    distrust_other_streams: bool = False  #: memory that another stream allocated may be freed before the launch runs
    hold_for_debugger: bool = False  #: a process that isn't being debugged waits at the fault
    inspected: int = 0  #: the number of the faulting launch, whose Python frames are to be recorded, or 0
    probed: WatchedValue | None = (
        None  #: an element whose value is recorded before and after each launch that may write it
    )
    write: Write | None = None


class Unconfirmed(enum.Enum):
    """Says why a stop is not confirmed as the execution that the report is about."""

    NO_ADDRESS = enum.auto()
    LOW_BITS_ONLY = enum.auto()
    INSIDE_NEIGHBOUR = enum.auto()
    FREED_IN_STREAM = enum.auto()
    UNSEEN_MEMORY = enum.auto()
    OTHER_SIZES = enum.auto()
    FIRST_MATCH = enum.auto()
    NOT_EVALUATED = enum.auto()
    UNLIKE_THE_JOB = enum.auto()  #: it is in a replay that may not do what the job did


@dataclass(frozen=True)
class Decision:
    stop: bool
    unconfirmed: Unconfirmed | None = None
    reason: str = ""  #: completes "because", for a value that was unavailable
    harmless: Allocation | None = None  #: masked addresses that need no further stop in this launch
    lasting: bool = False  #: whether they are harmless in later launches too


class StopEnding(enum.Enum):
    """Says how a run under the debugger came to rest."""

    AT_FAULT = enum.auto()
    AT_STORE = enum.auto()  #: the store that wrote the bad value
    EXCEPTION = enum.auto()
    EARLY_EXCEPTION = enum.auto()
    STUCK = enum.auto()
    SIGNAL = enum.auto()
    OTHER_BREAKPOINT = enum.auto()
    NO_GPU_CODE = enum.auto()
    NO_EXCEPTION = enum.auto()
    NO_SITE = enum.auto()
    NO_BREAKPOINT = enum.auto()
    NO_BAD_HIT = enum.auto()


@dataclass(frozen=True)
class Stop:
    ending: StopEnding
    detail: str = ""  #: the signal, kernel, thread or cuda-gdb failure that it is about
    decision: Decision | None = None
    exit_status: int | None = None
    gated: bool = False
    harmless_hits: int = 0
    replayed: bool = False
    missed_error: int | None = None  #: a kernel's error that the program got, though cuda-gdb did not stop for it
