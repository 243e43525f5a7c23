"""What the diagnosis finds. The only text in it is quoted from the source or a tool; `render` does the wording."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from .facts import Fact, Gap
from .kinds import Cause, Evidence, RootKind, Space
from .lanes import LaneTable
from .reports import Allocation, Coords, Frame, Record, Sample


@dataclass(frozen=True)
class PointerName:
    """A pointer, as far as it can be named."""

    text: str | None = None  #: in the source
    parameter: int | None = None  #: the kernel parameter that it is or lies in, from 0
    byte: int | None = None  #: its place in a parameter that is a struct
    is_cast: bool = False
    is_hosts: bool = False  #: `text` is the host variable that it was allocated as
    address: int | None = None  #: its value, where that is all that would mean anything to the user


# Where the index came from


@dataclass(frozen=True)
class Member:
    """A part of an array's element."""

    path: str  #: what follows the subscript, such as `.to`
    byte: int
    item_size: int  #: the whole element's


@dataclass(frozen=True)
class Load:
    """A value that was read from `array[position]`."""

    array: PointerName
    position: int
    value: int | None
    address: int | None
    size: int | None = None
    space: str = "generic"
    frame: Frame | None = None  #: where it was read
    member: Member | None = None
    step: int | None = None  #: the bytes that the faulting address moves for each unit of the value

    @property
    def stride(self) -> int:
        return self.member.item_size if self.member else self.size or 0

    @property
    def offset(self) -> int:
        """In bytes, from the array's start."""
        return self.position * self.stride + (self.member.byte if self.member else 0)


class Lookalike(Enum):
    FLOAT = auto()
    HALVES = auto()  #: two 32-bit values
    PADDING = auto()
    POINTER = auto()


@dataclass(frozen=True)
class Misreading:
    """A wild value that makes sense as something else."""

    load: Load
    kind: Lookalike
    parts: tuple[float, ...]  #: the float, or the two halves
    alike: int  #: how many of the nonzero elements around it read the same way
    unlike: int


@dataclass(frozen=True)
class RootCause:
    """The mistake behind a fault, where that is elsewhere than the access."""

    kind: RootKind
    frame: Frame | None
    misreading: Misreading | None = None


class Derivation(Enum):
    """How a step's name got its value."""

    COMPUTED = auto()  #: it is the subscript, an expression
    DEFINED = auto()  #: by its only assignment, or by the caller
    OUTDATED = auto()  #: the same, but the definition would now give another value
    NARROWED = auto()  #: by its only assignment, whose value the variable's type can't hold
    STARTED = auto()  #: the definition ran, and other writes may have followed
    MATCHED = auto()  #: the same, but it is a load whose element holds the value
    ELEMENT = auto()  #: it is one of a range's, in a tile or a loop
    UPDATED = auto()  #: by the definition, a statement such as `p += n`
    STEPPED = auto()  #: no value: such a statement has run in each earlier pass of a loop
    INITIAL = auto()  #: no value: the definition is what it was before that loop
    FED = auto()  #: no name: the instructions show a load going into the address
    GATHERED = auto()  #: no name: each lane's index is that lane's element of a buffer


@dataclass(frozen=True)
class Step:
    link: Derivation
    name: str = ""
    value: int | None = None  #: an `Address` if it is a pointer
    definition: str | None = None
    filled_in: str | None = None  #: the definition with its operands' values in their places
    line: int | None = None
    load: Load | None = None
    file: str | None = None  #: if it is not the access's
    is_of_pointer: bool = False  #: it went into the subscripted pointer, not the index
    wide_value: int | None = None  #: the definition's, if it was narrowed
    readers: int = 1  #: how many elements of a tile loaded this value for this address. `load` is the first's
    escapes_mask: bool = False  #: it varies in a tile or a loop, and the access's mask doesn't vary with it
    passes: int = 0  #: how often it was stepped
    is_reduced: bool = False  #: by `%` or a mask, which sets its range whatever went in
    gap: Gap | None = None  #: why a load that the instructions show can't be read


@dataclass(frozen=True)
class Operand:
    text: str
    value: str


@dataclass(frozen=True)
class Comparison:
    """`low < high`, or `low <= high`, as it held on the way to the access."""

    low: str
    low_value: int
    high: str
    high_value: int
    allows_equal: bool
    is_of_index: bool  #: `low` is the subscript or one of its operands, and `high` is not


@dataclass(frozen=True)
class GuardCheck:
    line: int
    condition: str
    outcome: bool  #: what it must have been for the access to be reached
    is_contradicted: bool = False  #: the operands, as they are now, give the other outcome
    operands: tuple[Operand, ...] = ()
    comparisons: tuple[Comparison, ...] = ()
    changed: tuple[str, ...] = ()  #: its variables that may be written between it and the access


@dataclass(frozen=True)
class Wrap:
    """Arithmetic that gave `got` in 32 bits, where the true result is `exact`."""

    got: int
    exact: int
    expression: str | None = None
    filled_in: str | None = None


# The access


class Grounds(Enum):
    """The evidence for a cause, where the numbers don't speak for themselves."""

    FREED = auto()
    FREED_IN_STREAM = auto()
    FREED_IN_LOG = auto()
    HOST_MAPPING = auto()
    LIKE_HOST_HEAP = auto()
    LIKE_LARGE_MALLOC = auto()
    LIKE_ALLOCATION_START = auto()
    IN_NO_ALLOCATION = auto()
    POINTER_INVALID = auto()
    NEGATIVE_AND_INVALID = auto()
    BEYOND_AND_INVALID = auto()
    INVALID_WITHIN_BOUNDS = auto()


@dataclass(frozen=True)
class View:
    """An object, such as an `mdspan`, that says what shape the elements at its pointer have."""

    name: str
    item_name: str
    shape: tuple[int, ...]
    reach: int  #: how many elements it spans


@dataclass(frozen=True)
class Array:
    """What an index counts from."""

    name: PointerName | None = None
    base: int | None = None
    item_size: int | None = None
    item_name: str = ""
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()  #: in bytes
    view: View | None = None


@dataclass(frozen=True)
class Derived:
    """The pointer that the source subscripts, where the figures count from the one that it came from."""

    name: PointerName | None
    index: int | None
    offset: int  #: in bytes


@dataclass(frozen=True)
class Dimension:
    """A coordinate that is outside its range: a view's own, or else as inferred from the strides and the length."""

    text: str
    value: int
    low: int
    high: int


@dataclass(frozen=True)
class Overrun:
    """A coordinate that is outside the shape of the host's tensor."""

    value: int
    stride: int  #: in bytes


@dataclass(frozen=True)
class AccessFinding:
    """One lane's access, as a debugger saw it."""

    address: Fact[int]
    size: int | None = None
    array: Array = Array()
    index: Fact[int] = Fact()
    length: Fact[int] = Fact()
    byte_offset: int | None = None
    subscript: str | None = None
    derived: Derived | None = None
    coordinates: tuple[int, ...] = ()
    dimension: Dimension | None = None
    overrun: Overrun | None = None
    misreading: Misreading | None = None
    anchor: int | None = None  #: the pointer that the address was built on
    allocation: Allocation | None = None  #: the pointer's, live or freed
    grounds: Grounds | None = None
    is_bad: bool = False
    is_in_bounds: bool = False
    strays_into: Space | None = None  #: the window that an address built on a global pointer landed in
    history: tuple[Step, ...] = ()
    guards: Fact[tuple[GuardCheck, ...]] = Fact()
    wrap: Wrap | None = None
    lacks_mask: bool = False  #: a Triton access with no `mask=`
    threads_started: int | None = None  #: if the index is just the thread's number in the grid
    threads_per_block: int = 0

    @property
    def has_view_too_large(self) -> bool:
        """Whether the element is one of its view's, and yet beyond the buffer."""
        view, index, length = self.array.view, self.index.value, self.length.value
        return bool(view and index is not None and length is not None and length <= index < view.reach)

    @property
    def has_spare_threads(self) -> bool:
        """Whether the launch starts more threads than there are elements, and nothing holds the rest back."""
        return self.guards.value == () and 0 < (self.length.value or 0) < (self.threads_started or 0)


class Placement(Enum):
    """Where a report's address lies."""

    MISALIGNED = auto()
    MISALIGNED_AND_FAR = auto()
    OUTSIDE_WINDOW = auto()
    WINDOW_START = auto()
    REMOTE_WINDOW = auto()
    NULL_PAGE = auto()
    NO_ALLOCATION = auto()
    LOW = auto()
    HOST = auto()
    INSIDE = auto()
    FAR = auto()
    BESIDE = auto()


@dataclass(frozen=True)
class ReportedAccess:
    """What a report's own arithmetic shows."""

    placement: Placement
    byte_offset: int | None = None  #: from the start of the report's allocation
    item_size: int | None = None
    index: Fact[int] = Fact()
    length: Fact[int] = Fact()
    wrap: Wrap | None = None


@dataclass(frozen=True)
class Assertion:
    operands: Fact[tuple[Operand, ...]] = Fact()
    history: tuple[Step, ...] = ()


# What to do next


class ClueKind(Enum):
    INCLUSIVE_BOUND = auto()  #: `i <= n`, where n is the length
    BOUND_TOO_LARGE = auto()  #: `i < n`, where n is more than the length
    OFFSET_AFTER_GUARD = auto()  #: `i < n` guards `a[i + 1]`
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
class Whereabouts:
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
    where: Whereabouts
    thread: Fact[Coords]
    excerpt: Fact[Excerpt] = Fact()
    expression: str | None = None
    candidates: tuple[str, ...] = ()  #: the accesses that it may be, if there are several
    exception: str | None = None
    barrier: str | None = None  #: the instruction, if an exception was raised at one
    access: AccessFinding | None = None
    reported: ReportedAccess | None = None
    assertion: Assertion | None = None
    root: RootCause | None = None
    lanes: LaneTable | None = None
    count: int = 1
    threads: Threads | None = None
    logs_first_thread: tuple[Coords, Coords] | None = None  #: if the log doesn't name the examined one
    odd_record: OddRecord | None = None
    source_doubt: SourceDoubt | None = None

    @property
    def loads(self) -> list[Load]:
        """The values from memory that the index or the asserted condition was computed from."""
        about = self.access or self.assertion
        return [step.load for step in about.history if step.load] if about else []
