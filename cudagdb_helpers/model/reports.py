"""Describes what a log says: its faults, grouped by site, and its other messages."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple, Tuple, Union

from .errors import InputError
from .kinds import Kind, Verdict
from .remarks import FAILED_LAUNCHES, Blame, CallProblem, DebuggerFailure, Remark, RemarkKind, Xid
from .timeouts import Timeouts

Coords = Tuple[int, int, int]

MAX_SITES = 10_000
MAX_SAMPLES = 4096
MAX_NOTICES = 200
MAX_FRAMES = 64
MAX_NOTES = 4
MAX_PROCESSES = 10_000
next_order = itertools.count().__next__


class Frame(NamedTuple):
    function: str | None = None
    file: str | None = None
    line: int | None = None
    offset: int | None = None
    module: str | None = None


class Allocation(NamedTuple):
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size

    def holds(self, address: int, size: int = 1) -> bool:
        return self.start <= address and address + size <= self.end


class Sample(NamedTuple):
    """Holds one thread's access in a fault."""

    block: Coords
    thread: Coords
    address: int | None
    allocation: Allocation | None


class HostEvent(Enum):
    """Names what the host did to a buffer."""

    ALLOCATED = "allocated"
    FREED = "freed"
    USED = "used"


class RaceAccess(NamedTuple):
    direction: str | None
    frame: Frame
    thread: Coords | None = None


@dataclass
class Record:
    kind: str = "memcheck"
    headline: str | None = None
    space: str | None = None
    access: str | None = None
    size: int | None = None
    problem: str | None = None  #: "out of bounds", "misaligned", an exception's name, an assert's condition
    frames: list[Frame] = field(default_factory=list)  #: on the device, innermost first
    host_frames: list[Frame] = field(default_factory=list)  #: of the launch
    host_stacks: dict[HostEvent, list[Frame]] = field(default_factory=dict)  #: of other calls that had a part in it
    partners: list[RaceAccess] = field(default_factory=list)  #: the other accesses of a race
    block: Coords | None = None
    thread: Coords | None = None
    address: str | None = None  #: as printed
    allocation: Allocation | None = None
    rank: str | None = None
    rating: str | None = None  #: how serious the tool takes it to be, such as "warning"
    notes: list[str] = field(default_factory=list)  #: its other lines, as printed
    runtime: str | None = None  #: who printed it, if that was neither a tool nor CUDA's own assert
    counts_from: int = 0  #: how it numbered the first thread; `block` and `thread` always count from 0
    count: int = 1
    trapped: bool = False  #: a journal shows that this kernel made a bad access, but not which, nor in what thread
    order: int = field(default_factory=next_order, compare=False)  #: when its first line was read

    @property
    def frame(self) -> Frame:
        return self.frames[0] if self.frames else Frame()

    @property
    def is_host_side(self) -> bool:
        return bool(self.host_stacks) and not self.frames and self.thread is None

    @property
    def is_placed_by_host(self) -> bool:
        """Return whether its line is only the one at which a runtime was waiting for the kernel."""
        return bool(self.runtime) and self.kind == Kind.EXCEPTION

    @property
    def location(self) -> int | None:
        return None if self.address is None else int(self.address, 16)


@dataclass
class Fault:
    """Sums up the records of one site. Only the first is kept whole, so repeats cost no memory."""

    first: Record
    count: int = 0
    samples: dict[tuple[Coords, Coords], Sample] = field(default_factory=dict)
    sampled_all: bool = True

    def add(self, record: Record) -> None:
        self.count += record.count
        if record.block is None or record.thread is None or (record.block, record.thread) in self.samples:
            return
        if len(self.samples) < MAX_SAMPLES:
            sample = Sample(record.block, record.thread, record.location, record.allocation)
            self.samples[record.block, record.thread] = sample
        else:
            self.sampled_all = False


class Witness(Enum):
    """Names who reported a failed call."""

    SANITIZER = auto()
    DRIVER = auto()  #: in a sentence of its own, which the sanitizer passes on
    PROGRAM = auto()
    LAUNCH = auto()  #: the program, as it launched a kernel
    WATCHDOG = auto()  #: a thread that only polls for errors
    BACKTRACE = auto()  #: no one: a debugger shows the host waiting in the driver


@dataclass
class FailedCall:
    error: str  #: in the log's words
    witness: Witness
    is_late: bool = False  #: the error is an earlier kernel's fault
    function: str | None = None
    description: str | None = None
    problem: CallProblem | None = None
    device: int | None = None
    callers: list[Frame] = field(default_factory=list)  #: innermost first
    host_frames: list[Frame] = field(default_factory=list)  #: the sanitizer's whole backtrace
    #: Each is `rank 3` or `process 8812`, in the order that they reported it.
    processes: list[str] = field(default_factory=list)
    traps: bool = False  #: device code said this and then ended its kernel


class OtherCause(Enum):
    """Names what a log has that can make calls fail as a kernel's fault does."""

    XID = auto()
    HARDWARE_ERROR = auto()
    TRAP = auto()  #: a kernel has said why it ends itself


class JobEnding(IntEnum):
    """Says how a job went wrong, from the strongest sign to the weakest."""

    SEGFAULT = auto()
    TIME_LIMIT = auto()
    CRASHED = auto()
    KILLED = auto()
    FAILED = auto()
    DOUBTFUL = auto()  #: a line has words of failure, but in no form that is known


#: A record is among them for its host stacks.
LogMessage = Union[Remark, Xid, DebuggerFailure, Record]


@dataclass
class Report:
    folders: list[str] = field(default_factory=list)  #: those that its logs lie in, where the sources may lie too
    sites: dict[object, Fault] = field(default_factory=dict)
    fragment: Record | None = None  #: the first record that was cut off after its header
    failed_calls: dict[object, FailedCall] = field(default_factory=dict)
    ending: tuple[JobEnding, str] | None = None  #: with the line that shows it
    messages: list[LogMessage] = field(default_factory=list)  #: what else its lines say, in order
    timeouts: Timeouts = field(default_factory=Timeouts)
    interrupted: Record | None = None  #: where a debugger stopped a kernel that had raised nothing
    logs: int = 0  #: how many were read into it
    refused: list[str] = field(default_factory=list)  #: why each file that was given with its logs could not be read

    # The sanitizer's bookkeeping
    starts: int = 0  #: each that runs to its end prints a summary
    summaries: int = 0
    errors: int | None = None  #: the total of the summaries
    understood: int = 0  #: records and messages that count towards it, and were read
    unprinted: int = 0
    unreadable: int = 0
    unknown_records: int = 0

    is_long_job: bool = False  #: it has ranks, workers or a scheduler, so a run under a tool may be out of reach

    @property
    def faults(self) -> list[Fault]:
        """Return the faults in the log's order. Those with only host stacks come last: they have no thread to stop."""
        return sorted(self.sites.values(), key=lambda fault: (fault.first.is_host_side, fault.first.order))

    @property
    def late_errors(self) -> list[FailedCall]:
        """Return the calls that returned an earlier kernel's fault."""
        return [call for call in self.failed_calls.values() if call.is_late]

    @property
    def other_cause(self) -> OtherCause | None:
        """Return what else in the log may be behind the calls that seem to return a kernel's fault."""
        blames = {message.blame for message in self.messages if isinstance(message, Xid)}
        if blames & {Blame.HARDWARE, Blame.DRIVER, Blame.LONG_KERNEL, Blame.ANYONE}:
            return OtherCause.XID
        calls = self.failed_calls.values()
        if any(call.problem in (CallProblem.HARDWARE, CallProblem.PEER_OR_HARDWARE) for call in calls):
            return OtherCause.HARDWARE_ERROR
        return OtherCause.TRAP if self.timeouts.traps or any(call.traps for call in calls) else None

    @property
    def has_notices(self) -> bool:
        """Return whether the log tells of any trouble but its faults and the way that the job ended."""
        return bool(self.failed_calls or self.messages or self.timeouts)

    @property
    def launch_failed(self) -> bool:
        return any(call.problem in FAILED_LAUNCHES for call in self.failed_calls.values())

    @property
    def unexplained(self) -> int:
        """Return how many errors the sanitizer counted or printed that were not understood. Any may be a fault."""
        return max((self.errors or 0) - self.understood, self.unknown_records + self.unreadable)

    @property
    def verdict(self) -> Verdict:
        if self.sites:
            return Verdict.FAULT
        is_troubled = self.unexplained or self.ending or self.has_notices
        is_clean = self.errors == 0 and self.starts <= self.summaries and not is_troubled
        return Verdict.CLEAN if is_clean else Verdict.INCONCLUSIVE

    @property
    def hints_at_fault(self) -> bool:
        """Return whether the log has signs of a fault that it doesn't locate, such as a failed call or an Xid."""
        exceptions = (RemarkKind.DEBUGGERS_EXCEPTION, RemarkKind.DRIVERS_EXCEPTION, RemarkKind.DUMPS_FRAME)
        has_exception = any(map(self.remarks, (*exceptions, RemarkKind.DUMP_WRITTEN)))
        has_crashed = self.ending is not None and self.ending[0] is JobEnding.SEGFAULT
        return bool(self.failed_calls) or has_exception or has_crashed or any(isinstance(m, Xid) for m in self.messages)

    def add(self, record: Record) -> Fault:
        key = (record.kind, record.rank, record.headline, record.problem, *record.frames)
        if record.host_stacks and not record.frames:
            key += tuple(frame for stack in record.host_stacks.values() for frame in stack)
        fault = self.sites.get(key)
        if fault is None:
            if len(self.sites) >= MAX_SITES:
                raise InputError(f"the log has more than {MAX_SITES:,} different fault sites; give a part of it")
            fault = self.sites[key] = Fault(record)
        fault.add(record)
        return fault

    def drop_threadless_messages(self) -> None:
        """Forget the faults that a runtime has told of with no thread, since a search finds out more than that."""
        self.sites = {key: fault for key, fault in self.sites.items() if not fault.first.runtime or fault.first.thread}

    def add_call(self, call: FailedCall) -> None:
        """Add a failed call. Processes that report the same error at the same place share one entry."""
        key = (call.error, call.witness, call.function, call.description, *call.callers)
        first = self.failed_calls.get(key)
        if first is None:
            if len(self.failed_calls) < MAX_NOTICES or (call.is_late and not self.late_errors):
                self.failed_calls[key] = call
        elif len(first.processes) < MAX_PROCESSES:
            first.processes += [process for process in call.processes if process not in first.processes]
            first.device = first.device if first.device == call.device else None

    def add_ending(self, ending: JobEnding, line: str) -> None:
        if self.ending is None or ending < self.ending[0]:
            self.ending = ending, line

    def add_message(self, message: LogMessage) -> None:
        if len(self.messages) <= MAX_NOTICES and message not in self.messages:
            self.messages.append(message)

    def remarks(self, kind: RemarkKind) -> list[Remark]:
        return [message for message in self.messages if isinstance(message, Remark) and message.kind is kind]
