"""A run of the program as data: how it is to be made, and how it went."""

from __future__ import annotations

import enum
import signal
from dataclasses import dataclass, field
from pathlib import Path

from .events import ProcessFacts, Settings
from .hangs import JobFinding
from .reports import Report

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


class Dump(enum.Enum):
    NONE = enum.auto()
    SMALL = enum.auto()  #: without global memory
    FULL = enum.auto()


class Purpose(enum.Enum):
    OVERRUN = enum.auto()
    UNDERRUN = enum.auto()
    LOST_EXCEPTION = enum.auto()
    SHARED_BUFFERS = enum.auto()
    AS_IT_IS = enum.auto()
    HANG = enum.auto()
    RATE = enum.auto()
    WRAPPER = enum.auto()
    COMPARISON = enum.auto()
    ASKED = enum.auto()
    BAD_ACCESS = enum.auto()
    UNGUARDED_ACCESS = enum.auto()
    HIDDEN_ACCESS = enum.auto()
    THREADS = enum.auto()
    BAD_INDEX = enum.auto()
    DUMP = enum.auto()
    SMALLER_DUMP = enum.auto()
    STALL = enum.auto()
    STOP = enum.auto()
    HOST_BACKTRACE = enum.auto()


class Cutoff(enum.Enum):
    """Why a run was ended early."""

    TIMEOUT = enum.auto()
    DISK_FULL = enum.auto()
    UNSEEN = enum.auto()  #: it stalled, and cuda-gdb could not look at it
    STUCK_AFTER_FAULT = enum.auto()  #: under a sanitizer
    HUNG_WITH_GUARDS = enum.auto()  #: only a run without them can show that the hang is the program's


@dataclass(frozen=True)
class RunSpec:
    purpose: Purpose
    settings: Settings = field(default_factory=Settings)
    tool: str | None = None  #: compute-sanitizer's
    wrapper: tuple[str, ...] = ()
    dump: Dump = Dump.NONE
    kernels: tuple[str, ...] = ()  #: the suspects: a sanitizer checks only these, and for a dump their warps linger
    skip: int = 0  #: launches of them that a sanitizer passes over


@dataclass
class Outcome:
    spec: RunSpec
    seconds: float
    status: int
    cutoff: Cutoff | None
    output: Path
    report: Report = field(default_factory=Report)
    logs: list[str] = field(default_factory=list)  #: the files that hold its faults
    dumps: list[Path] = field(default_factory=list)
    journals: dict[str, ProcessFacts] = field(default_factory=dict)  #: by path
    printed_gpu_error: bool = False
    last_seen: JobFinding | None = None  #: when it was ended
    unrecorded: int = 0  #: processes that used the driver, and have no whole journal

    @property
    def crash(self) -> str | None:
        """The signal that the host code died of, whether we saw it or a shell did."""
        return next((one.name for one in _CRASHES if self.status in (-one, 128 + one)), None)

    @property
    def device_error(self) -> int | None:
        """The first that any process was given."""
        failures = sorted((one.failed_at or 0, one.error) for one in self.journals.values() if one.error)
        return failures[0][1] if failures else None

    @property
    def found_fault(self) -> bool:
        return bool(self.dumps or self.report.sites or self.device_error)

    @property
    def saw_gpu_error(self) -> bool:
        return self.found_fault or self.printed_gpu_error

    @property
    def failed(self) -> bool:
        return not self.cutoff and (self.status != 0 or self.saw_gpu_error)

    @property
    def passed(self) -> bool:
        return not self.cutoff and not self.failed

    @property
    def unguarded(self) -> int:
        return sum(process.unguarded for process in self.journals.values())

    @property
    def guarded_nothing(self) -> bool:
        return any(one.launches and one.unguarded and not one.guarded_peak for one in self.journals.values())

    @property
    def launches(self) -> int:
        return sum(process.launches for process in self.journals.values())
