"""What the diagnosis finds. The only text in it is quoted from the source or a tool; `render` does the wording."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import Union

from .access import (
    AccessFinding,
    Comparison,
    Load,
    Operand,
    ReportedAccess,
    Step,
)
from .facts import Fact
from .kinds import Cause, Evidence
from .lanes import LaneTable
from .reports import Coords, Frame, Record, Sample


@dataclass(frozen=True)
class Assertion:
    operands: Fact[tuple[Operand, ...]] = Fact()
    history: tuple[Step, ...] = ()


@dataclass(frozen=True)
class BarrierError:
    """An exception that was raised at a barrier or a warp-wide instruction."""

    opcode: str


#: What is particular to a finding's kind of fault.
Payload = Union[AccessFinding, ReportedAccess, Assertion, BarrierError]


# What to do next


class ClueKind(Enum):
    INCLUSIVE_BOUND = auto()  #: `i <= n`, where n is the length
    BOUND_TOO_LARGE = auto()  #: `i < n`, where n is more than the length
    OFFSET_AFTER_CONDITION = auto()  #: `i < n` guards `a[i + 1]`
    LOADED = auto()
    ROW = auto()  #: the same, and the value is the number of a row beyond the last
    WRONG_TYPE = auto()
    DIMENSION = auto()
    VIEW_TOO_LARGE = auto()
    MASK = auto()
    UNMASKED_STEP = auto()  #: there is a mask, but it leaves out what took the access too far
    SPARE_THREADS = auto()
    NEGATIVE = auto()
    WIDEN = auto()
    UNSIGNED = auto()
    POINTER = auto()
    ALIGN = auto()
    SHARED = auto()
    SHARED_IN_ELEMENTS = auto()  #: the launch's size is the number of threads
    INITIALIZE = auto()
    SYNCHRONIZE = auto()


@dataclass(frozen=True)
class Clue:
    """The part of the evidence that points at the mistake."""

    kind: ClueKind
    comparison: Comparison | None = None
    load: Load | None = None
    step: Step | None = None


# The fault


@dataclass(frozen=True)
class Mark:
    line: int
    start: int
    end: int


@dataclass(frozen=True)
class Excerpt:
    path: str
    lines: tuple[tuple[int, str], ...]
    mark: Mark | None
    changed: bool


@dataclass(frozen=True)
class FaultLocation:
    innermost: Frame
    own: Frame | None  #: the innermost frame in the user's own code
    frames: tuple[Frame, ...]
    launch: Frame | None
    is_host_call: bool = False  #: every device frame is a library's, so `own` is on the host
    listed_line: int | None = None  #: of a call that the line table has on another line than the one that is given


@dataclass(frozen=True)
class Threads:
    """The threads that fault, each as its block and its place in it."""

    members: frozenset[tuple[Coords, Coords]]
    per_block: int | None
    is_complete: bool
    is_other_run: bool = False  #: they are a log's, whose run had other threads fault than the one in hand


class Difference(Enum):
    NULL = auto()
    NOT_NULL = auto()
    BEFORE = auto()
    AFTER = auto()


@dataclass(frozen=True)
class OddRecord:
    """A record that fails in another way than its fault's first."""

    sample: Sample
    difference: Difference


@dataclass(frozen=True)
class SourceDoubt:
    """Why a file may not be the one that a log means."""

    path: str
    has_namesake: bool
    line_without_access: int | None


@dataclass(frozen=True)
class Finding:
    """One fault."""

    record: Record  #: the tool's, with what was measured in place of what it printed
    evidence: Evidence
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

    @property
    def access(self) -> AccessFinding | None:
        """Return the faulting access, if a debugger measured it."""
        return self.payload if isinstance(self.payload, AccessFinding) else None

    @property
    def loads(self) -> list[Load]:
        """The values from memory that the index or the asserted condition was computed from."""
        history = self.payload.history if isinstance(self.payload, (AccessFinding, Assertion)) else ()
        return [step.load for step in history if step.load]
