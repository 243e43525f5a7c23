"""Describes what the diagnosis finds. Its only text is quoted from the source or a tool; `render` does the wording."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import Union

from .access import AccessFinding, Comparison, Load, Operand, PointerName, ReportedAccess, RootCause, Step
from .captures import FaultSite, ReplayDoubt
from .context import BadIndex, Descriptor, Freed, JournalContext, Written
from .facts import Fact
from .hangs import Hang
from .kinds import WINDOWS, Cause, EvidenceKind, KnownProblem
from .lanes import LaneTable
from .location import Excerpt, FaultLocation
from .nans import Nan
from .reports import Coords, Frame, RaceAccess, Record, Sample
from .tensors import Tensor


@dataclass(frozen=True)
class Assertion:
    operands: Fact[tuple[Operand, ...]] = Fact()
    history: tuple[Step, ...] = ()
    limit: int | None = None  #: what the machine code wants the only loaded value to be below


@dataclass(frozen=True)
class BarrierError:
    """Describes an exception that was raised at a barrier or a warp-wide instruction."""

    opcode: str


@dataclass(frozen=True)
class Race:
    """Holds accesses to one place that nothing orders. The first is the one that the finding is located at."""

    accesses: tuple[RaceAccess, ...]
    has_barrier_between: bool = False  #: in the source, between the lines of the first two
    barrier_after: int | None = None  #: the later line, or the last of the loops and branches that hold it alone
    array: PointerName | None = None  #: this and the index are known at a live stop
    index: int | None = None


@dataclass(frozen=True)
class EarlyReuse:
    """Describes a tensor whose memory a pool gave to another, which was used without a wait for the first one's use."""

    tensor: Tensor | None


@dataclass(frozen=True)
class HostCrash:
    signal: str
    backtrace: Fact[tuple[Frame, ...]]
    is_in_driver: bool = False


#: What is particular to a finding's kind of fault.
Payload = Union[
    AccessFinding, ReportedAccess, Descriptor, BadIndex, Assertion, BarrierError, Race, EarlyReuse, Nan, Hang, HostCrash
]


class ClueKind(Enum):
    INCLUSIVE_BOUND = auto()  #: `i <= n`, where n is the length
    BOUND_TOO_LARGE = auto()  #: `i < n`, where n is more than the length
    OFFSET_AFTER_CONDITION = auto()  #: `i < n` is the condition for `a[i + 1]`
    LOADED = auto()
    ROW = auto()  #: the same, and the value is the number of a row beyond the last
    WRONG_TYPE = auto()
    DIMENSION = auto()
    VIEW_TOO_LARGE = auto()
    MASK = auto()
    UNMASKED_STEP = auto()  #: there is a mask, but it leaves out what took the access too far
    SPARE_THREADS = auto()
    NEGATIVE = auto()
    COORDINATE = auto()  #: one is outside the host's tensor
    NARROW_ELEMENTS = auto()
    REPORT_IT = auto()  #: nothing that the user passed is seen to be wrong
    WIDEN = auto()
    UNSIGNED = auto()
    POINTER = auto()
    ALIGN = auto()
    SHARED = auto()
    SHARED_IN_ELEMENTS = auto()  #: the launch's size is the number of threads
    INITIALIZE = auto()
    KNOWN = auto()  #: only the fault's own words say anything


@dataclass(frozen=True)
class Clue:
    """Holds the part of the evidence that points at the mistake, from which the next step is worded."""

    kind: ClueKind
    comparison: Comparison | None = None
    load: Load | None = None
    step: Step | None = None
    problem: KnownProblem | None = None


@dataclass(frozen=True)
class Threads:
    """Lists the threads that fault, each as its block and thread coordinates."""

    members: frozenset[tuple[Coords, Coords]]
    per_block: int | None
    is_complete: bool
    is_other_run: bool = False  #: they are from a log whose run had other threads fault than this run


class Difference(Enum):
    NULL = auto()
    NOT_NULL = auto()
    BEFORE = auto()
    AFTER = auto()


@dataclass(frozen=True)
class OddRecord:
    """Describes a log's record that fails in another way than the first one of its fault."""

    sample: Sample
    difference: Difference


@dataclass(frozen=True)
class SourceDoubt:
    """Says why a source file may not be the one that a log means."""

    path: str
    has_namesake: bool
    line_without_access: int | None


@dataclass(frozen=True)
class Finding:
    record: Record  #: the tool's record, with what was measured in place of what it printed
    evidence: EvidenceKind
    cause: Fact[Cause]
    where: FaultLocation
    thread: Fact[Coords]
    excerpt: Fact[Excerpt] = Fact()
    expression: str | None = None
    candidates: tuple[str, ...] = ()  #: the accesses that it may be, if there are several
    exception: str | None = None
    payload: Payload | None = None
    lanes: LaneTable | None = None
    count: int = 1
    threads: Threads | None = None
    logs_first_thread: tuple[Coords, Coords] | None = None  #: if the log doesn't name the examined one
    odd_record: OddRecord | None = None
    source_doubt: SourceDoubt | None = None
    context: JournalContext = JournalContext()
    clue: Clue | None = None
    replay_site: FaultSite | None = None  #: set if the thread was examined in a replay
    replay_doubt: ReplayDoubt | None = None
    capture: str | None = None  #: the path of its `.launch` file

    @property
    def is_examined(self) -> bool:
        """Return whether a debugger looked at the thread, live or in a dump."""
        return self.evidence is not EvidenceKind.REPORT

    @property
    def rank(self) -> str | None:
        return (self.context.process and self.context.process.rank) or self.record.rank

    @property
    def site(self) -> object:
        """Return a key that is equal for two findings of the same fault."""
        return self.record.kind, self.rank, self.where.innermost.file, self.where.innermost.line, self.record.access

    def is_same_stop(self, other: Finding) -> bool:
        """Return whether two runs have stopped one thread at one place, whichever tool led each of them there."""
        mine, theirs = ([(frame.function, frame.line) for frame in each.where.frames] for each in (self, other))
        return (mine, self.record.block, self.record.thread) == (theirs, other.record.block, other.record.thread)

    @property
    def access(self) -> AccessFinding | None:
        """Return the faulting access, if a debugger measured it."""
        return self.payload if isinstance(self.payload, AccessFinding) else None

    @property
    def global_loads(self) -> list[Load]:
        """Return the loads at known addresses, outside shared and local memory."""
        return [load for load in self.loads if load.address is not None and load.space not in WINDOWS]

    @property
    def loads(self) -> list[Load]:
        """Return the values from memory that the index or the asserted condition was computed from."""
        if isinstance(self.payload, BadIndex):
            return [self.payload.load] if self.payload.load else []
        history = self.payload.history if isinstance(self.payload, (AccessFinding, Assertion)) else ()
        return [step.load for step in history if step.load]

    @property
    def misread_type(self) -> RootCause | None:
        """Return the wrong element type that is the root cause, unless a kernel's write or a free explains more."""
        is_outranked = len(self.context.origins) > 1 or isinstance(self.context.origin, (Written, Freed))
        return self.access.root_cause if self.access and not is_outranked else None
