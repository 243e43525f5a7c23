"""Describes what a result says besides its faults."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from .captures import ReplayDoubt
from .events import JournalGap
from .facts import Missing
from .kinds import Spelled
from .reports import Coords, Frame


class Category(Spelled):
    API_ERROR = "api-error"
    ASSERT = "assert"
    BAD_INPUT = "bad-input"
    CAPTURE = "capture"
    CHILD = "child"
    COVERAGE = "coverage"
    CUDA_GDB_EXCEPTION = "cuda-gdb-exception"
    DEBUGGER_FAILURE = "debugger-failure"
    DEGRADED = "degraded"
    DUMP = "dump"
    HOST_CRASH = "host-crash"
    INITCHECK = "initcheck"
    INTERRUPTED = "interrupted"
    JOURNAL = "journal"
    KEPT = "kept"
    LEAK = "leak"
    MEMCHECK = "memcheck"
    MISMATCH = "mismatch"
    MOVED = "moved"
    NO_FAULT = "no-fault"
    NO_STOP = "no-stop"
    ORIGIN = "origin"
    OTHER_BUILD = "other-build"
    OTHER_THREAD = "other-thread"
    PROGRAM_FAILED = "program-failed"
    RACECHECK = "racecheck"
    RANKS = "ranks"
    RATE = "rate"
    SETTINGS = "settings"
    SHARED_OUT = "shared-out"
    SOURCE_CHANGED = "source-changed"
    STALL = "stall"
    SYNCCHECK = "synccheck"
    TOOL_FAILURE = "tool-failure"
    TOOL_INDUCED = "tool-induced"
    TRUNCATED = "truncated"
    UNEXPLAINED = "unexplained"
    UNREADABLE = "unreadable"
    WRAPPER = "wrapper"
    XID = "xid"


class Notice(NamedTuple):
    """Tells the user one thing, and the step to take about it if there is one."""

    category: Category
    message: str
    next: str | None = None


class CaveatKind(Enum):
    NO_MACHINE_CODE = auto()
    NO_GPU_STATE = auto()
    NO_REPORTED_THREAD = auto()
    NOT_AT_FAULT = auto()
    NOT_AT_FAULT_AND_NO_LOG = auto()
    SOURCE_CHANGED = auto()
    LOG_OF_OTHER_PLACE = auto()
    LOG_OF_OTHER_FAULT = auto()
    LOG_OF_OTHER_SIZES = auto()
    LOG_OMITS_THREADS = auto()
    WARP_EXITED = auto()
    ONE_OF_SEVERAL_KERNELS = auto()
    PERHAPS_EARLIER_LAUNCH = auto()
    JOURNAL_INCOMPLETE = auto()
    STALE_VARIABLES = auto()
    PERHAPS_LATER_LAUNCH = auto()
    REPLAY_IN_DOUBT = auto()
    MOVED = auto()
    # The rest are about how a live stop was reached.
    NO_RECORDER = auto()
    NO_JOURNAL = auto()
    NO_GATE = auto()
    NO_GATE_FOR_TRAP = auto()
    GATE_MISSED = auto()
    GATED_FOR_OTHER = auto()
    NO_BREAKPOINT = auto()
    OTHER_BUILD = auto()
    OTHER_THREAD = auto()
    INDEX_UNREADABLE = auto()
    POOLS_OFF = auto()
    POOLS_OFF_INFERRED = auto()
    IN_CHILD = auto()
    NOT_ATTACHED = auto()


@dataclass(frozen=True)
class Caveat:
    """Stands for a notice that has no words yet, because only `render` writes them. Each kind uses only some fields."""

    kind: CaveatKind
    detail: str = ""  #: the name, place, thread or reason that it quotes
    missing: Missing | None = None
    thread: tuple[Coords, Coords] | None = None
    frames: tuple[Frame, ...] = ()
    count: int = 0
    journal_gap: JournalGap | None = None
    doubt: ReplayDoubt | None = None
