"""Describes one memory access: its array, index and bounds, and where the index came from."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from .facts import Fact, Missing
from .kinds import RootKind, Space
from .reports import Allocation, Frame


@dataclass(frozen=True)
class PointerName:
    """A pointer, as far as it can be named."""

    text: str | None = None  #: in the source
    parameter: int | None = None  #: the kernel parameter that it is or lies in, from 0
    byte: int | None = None  #: its place in a parameter that is a struct
    is_cast: bool = False
    is_hosts: bool = False  #: `text` is the host variable that it was allocated as
    address: int | None = None  #: its value, where that is all that would mean anything to the user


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
    gap: Missing | None = None  #: why a load that the instructions show can't be read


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
class ConditionCheck:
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


class CauseEvidence(Enum):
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
    root_cause: RootCause | None = None
    base_pointer: int | None = None  #: the pointer that the address was built on
    allocation: Allocation | None = None  #: the pointer's, live or freed
    cause_evidence: CauseEvidence | None = None
    is_bad: bool = False
    is_in_bounds: bool = False
    strays_into: Space | None = None  #: the window that an address built on a global pointer landed in
    history: tuple[Step, ...] = ()
    conditions: Fact[tuple[ConditionCheck, ...]] = Fact()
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
        return self.conditions.value == () and 0 < (self.length.value or 0) < (self.threads_started or 0)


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
