"""Describes a run of the program: how it is to be made, and how it went."""

from __future__ import annotations

import enum
import signal
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .captures import WantedLaunch
from .errors import FaultError
from .events import Launch, ProcessFacts, Settings
from .hangs import JobFinding
from .reports import Record, Report
from .sightings import Sighting

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


class Dump(enum.Enum):
    NONE = enum.auto()
    SMALL = enum.auto()  #: without global memory
    FULL = enum.auto()


class Purpose(enum.Enum):
    """Says what a run is made to find out. The user is told as it starts."""

    OVERRUN = enum.auto()
    UNDERRUN = enum.auto()
    UNFILLED = enum.auto()
    AS_IT_IS = enum.auto()
    HANG = enum.auto()
    RATE = enum.auto()
    WRAPPER = enum.auto()
    COMPARISON = enum.auto()
    ASKED = enum.auto()
    BAD_ACCESS = enum.auto()
    MEMCHECK_AFTER_GUARDS = enum.auto()
    MEMCHECK_POOLS_OFF = enum.auto()
    THREADS = enum.auto()
    BAD_INDEX = enum.auto()
    DUMP = enum.auto()
    STOP = enum.auto()
    CAPTURE = enum.auto()
    RECAPTURE = enum.auto()
    REPLAY = enum.auto()
    HOST_BACKTRACE = enum.auto()


class Retry(enum.Enum):
    """Says why a run is made again, in place of the one before it."""

    SANITIZER_CRASH = enum.auto()
    LOST_REPORT = enum.auto()
    SHARED_BUFFERS = enum.auto()
    SMALLER_DUMP = enum.auto()
    STALL = enum.auto()
    MEANT_NAN = enum.auto()
    OWN_GRAPHS = enum.auto()


class Cutoff(enum.Enum):
    """Says why a run was ended early."""

    TIMEOUT = enum.auto()
    CAPTURED = enum.auto()  #: the launch that it was run for
    FOUND = enum.auto()  #: a fault that it would have gone on after
    DISK_FULL = enum.auto()
    UNSEEN = enum.auto()  #: it stalled, and cuda-gdb could not look at it
    STUCK_AFTER_FAULT = enum.auto()  #: under a sanitizer
    HUNG_WITH_GUARDS = enum.auto()  #: only a run without them can show that the hang is the program's


class Program(NamedTuple):
    """Says what a run executes."""

    command: tuple[str, ...]
    stdin: str | None = None  #: a file that it reads as its standard input


@dataclass(frozen=True)
class RunSpec:
    program: Program
    purpose: Purpose
    settings: Settings = field(default_factory=Settings)
    tool: str | None = None  #: compute-sanitizer's
    wrapper: tuple[str, ...] = ()
    dump: Dump = Dump.NONE
    kernels: tuple[str, ...] = ()  #: a sanitizer checks only these suspects
    skip: int = 0  #: launches of them that a sanitizer passes over
    retry: Retry | None = None
    wanted: WantedLaunch | None = None  #: the launch to capture, after which the run is ended
    checks_races: bool = False  #: on replays of the user's own kernels
    excused: frozenset[object] = frozenset()  #: the calls that are known to write a NaN on purpose

    @property
    def can_hand_over(self) -> bool:
        """Return whether a fault gets to the program, and so to the recorder, with no tool or dump in its way."""
        return not (self.tool or self.wrapper) and self.dump is Dump.NONE and not self.settings.check_indices

    @property
    def is_plain(self) -> bool:
        """Return whether the program runs as it is, with only the recorder in it."""
        return not (self.tool or self.wrapper or self.settings.guard)


@dataclass(frozen=True)
class SuspectLaunches:
    """Holds what the journal of the first process to fail says about its fault."""

    journal: str | None = None
    trap: Record | None = None  #: the fault, as far as the journal shows it by itself
    launches: tuple[Launch, ...] = ()  #: those that the streams had reached
    total_launches: int = 0
    are_from_python: bool = False
    have_oversized_tensor_map: bool = False

    @property
    def kernels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(launch.kernel for launch in self.launches if launch.kernel))


class Sighted(NamedTuple):
    """Holds a sighting that is a fault."""

    journal: str
    sighting: Sighting


class RaceChecked(NamedTuple):
    """Sums up the checks for races on a run's replays."""

    passed: int  #: launches
    unchecked: tuple[str, ...]  #: the kernels of the other launches that were to be checked
    tool: str | None = None  #: the one that has found a fault


@dataclass
class Outcome:
    """Holds all that is known of a finished run, so that a policy can judge it without opening a file."""

    spec: RunSpec
    seconds: float
    status: int
    cutoff: Cutoff | None = None
    last_line: str = ""  #: of its output
    report: Report = field(default_factory=Report)
    logs: list[str] = field(default_factory=list)  #: the files that hold its faults
    dumps: list[Path] = field(default_factory=list)
    journals: dict[str, ProcessFacts] = field(default_factory=dict)  #: by path
    suspects: SuspectLaunches = field(default_factory=SuspectLaunches)
    replayable: str | None = None  #: the journal of the process whose launch a keeper holds
    no_replay: FaultError | None = None  #: why a launch that was handed over can't be replayed
    has_left_kernel_running: bool = False
    shared_sizes: frozenset[int] = frozenset()  #: of the buffers that it shared between processes before it failed
    last_seen: JobFinding | None = None  #: when it was ended
    unrecorded: int = 0  #: processes that used the driver, and have no whole journal
    sighted: Sighted | None = None
    has_unexplained_nan: bool = False  #: one came to the host from work that the scans could not follow
    suspected: Sighted | None = None  #: only later runs can show whether it is a fault
    has_checked_streams: bool = False  #: for a tensor that is reused too early
    printed_nans: int = 0
    races: RaceChecked | None = None
    early_reuse: str | None = None  #: the journal that shows a tensor to be reused while another stream needs it

    @property
    def crash(self) -> str | None:
        """Return the signal that the host code died of, whether we saw it or a shell did."""
        return next((crash.name for crash in _CRASHES if self.status in (-crash, 128 + crash)), None)

    @property
    def sanitizer_crashed(self) -> bool:
        """Return whether compute-sanitizer itself died. It outlives a program that crashes, and then exits."""
        return bool(self.spec.tool and not self.cutoff and -self.status in _CRASHES)

    @property
    def device_error(self) -> int | None:
        """Return the first device error that any process was given."""
        failures = sorted((facts.failed_at or 0, facts.error) for facts in self.journals.values() if facts.error)
        return failures[0][1] if failures else None

    @property
    def found_fault(self) -> bool:
        return bool(self.dumps or self.report.sites or self.device_error)

    @property
    def found_silent_fault(self) -> bool:
        return bool(self.sighted or self.early_reuse or (self.races and self.races.tool))

    @property
    def saw_gpu_error(self) -> bool:
        return self.found_fault or bool(self.report.late_errors)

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
        return any(facts.launches and facts.unguarded and not facts.guarded_peak for facts in self.journals.values())

    @property
    def launches(self) -> int:
        return sum(process.launches for process in self.journals.values())


@dataclass
class FailedProcess:
    """Holds the files of one process whose kernel faulted."""

    pid: str
    journal: str | None
    process: ProcessFacts | None
    dump: Path | None
    capture: Path | None = None

    @property
    def time(self) -> int:
        """Return when it failed: when its dump was written, or when the program was told if a copied dump is newer."""
        failed_at = self.process.failed_at if self.process else None
        return min(filter(None, (failed_at, self.dump.stat().st_mtime_ns if self.dump else None)), default=0)

    @property
    def rank(self) -> str | None:
        return self.process.rank if self.process else None

    @property
    def is_guarded(self) -> bool:
        return bool(self.process and self.process.settings.guard)

    @property
    def files(self) -> list[str]:
        return [str(path) for path in (self.dump, self.journal) if path]
