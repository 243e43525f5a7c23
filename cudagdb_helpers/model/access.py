"""Describes one memory access: its array, index and bounds, and where the index came from."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum, auto

from .facts import Fact, Missing
from .kinds import RootCauseKind, Space
from .reports import Allocation, Frame
from .tensors import Tensor


class Real(int):
    """Stands for a floating-point value that became an index. It counts as its whole part, and is shown in full."""

    text = ""

    @classmethod
    def of(cls, value: float) -> Real:
        real = cls(value if math.isfinite(value) else 0)
        real.text = repr(float(f"{value:.9g}"))
        return real

    def __str__(self) -> str:
        return self.text

    def __format__(self, _: str) -> str:
        return self.text


@dataclass(frozen=True)
class PointerName:
    text: str | None = None  #: how the source spells it
    parameter: int | None = None  #: the kernel parameter that it is or lies in, from 0
    byte: int | None = None  #: its place in a parameter that is a struct
    is_cast: bool = False  #: the index is not one that could be written as `text[index]`
    is_hosts: bool = False  #: `text` is the host variable that it was allocated as
    address: int | None = None  #: its value, where that is all that would mean anything to the user


@dataclass(frozen=True)
class Member:
    """Describes a part of an array's element."""

    path: str  #: what follows the subscript, such as `.to`
    byte: int
    item_size: int  #: the size of the whole element


@dataclass(frozen=True)
class Load:
    """Describes a value that was read from `array[position]`."""

    array: PointerName
    position: int
    value: int | None
    address: int | None
    size: int | None = None
    space: str = "generic"
    frame: Frame | None = None  #: where it was read
    member: Member | None = None
    step: int | None = None  #: the bytes that the faulting address moves for each unit of the value
    is_stored_over: bool = False  #: the lane has written the element since, which is why the value is unknown
    tensor: Tensor | None = None  #: the host's, if it has this element

    @property
    def place(self) -> tuple[int, ...] | None:
        """Return its coordinates in the host's tensor."""
        return self.tensor.element_at(self.address) if self.tensor and self.address is not None else None

    @property
    def stride(self) -> int:
        return self.member.item_size if self.member else self.size or 0

    @property
    def offset(self) -> int:
        """Return the bytes from the array's start to the value."""
        return self.position * self.stride + (self.member.byte if self.member else 0)


class Lookalike(Enum):
    FLOAT = auto()
    HALVES = auto()  #: two 32-bit values
    PADDING = auto()
    POINTER = auto()


@dataclass(frozen=True)
class Misreading:
    """Describes a wild value that makes sense as another type."""

    load: Load
    kind: Lookalike
    parts: tuple[float, ...]  #: the float, or the two halves
    alike: int  #: how many of the nonzero elements around it read the same way
    unlike: int


@dataclass(frozen=True)
class RootCause:
    """Describes the mistake behind a fault, where that is not at the access itself."""

    kind: RootCauseKind
    frame: Frame | None
    misreading: Misreading | None = None


class Derivation(Enum):
    COMPUTED = auto()  #: it is the subscript, an expression
    DEFINED = auto()  #: by its only assignment, or by the caller
    OUTDATED = auto()  #: by its only assignment, which would now give another value
    NARROWED = auto()  #: by its only assignment, whose value the variable's type can't hold
    STARTED = auto()  #: the definition ran, and other writes may have followed
    MATCHED = auto()  #: like STARTED, but the definition is a load whose element holds the value
    ELEMENT = auto()  #: it is one of a range's, in a tile or a loop
    UPDATED = auto()  #: by the definition, a statement such as `p += n`
    STEPPED = auto()  #: no value: such a statement has run in each earlier iteration of a loop
    INITIAL = auto()  #: no value: the definition is what it was before that loop
    FED = auto()  #: no name: the instructions show a load going into the address
    OPERAND = auto()  #: the instructions show that this load went into a stored value
    GATHERED = auto()  #: no name: each lane's index is that lane's element of a buffer


@dataclass(frozen=True)
class Step:
    """Explains one variable or load that went into an index."""

    link: Derivation
    name: str = ""
    value: int | None = None  #: an `Address` if it is a pointer
    definition: str | None = None
    filled_in: str | None = None  #: the definition with its operands' values in their places
    line: int | None = None
    load: Load | None = None
    file: str | None = None  #: set if it is not the file of the access
    is_of_pointer: bool = False  #: it went into the subscripted pointer, not the index
    wide_value: int | None = None  #: the definition's value, if the variable's type narrowed it
    readers: int = 1  #: how many elements of a tile loaded this value for this address. `load` is the first's
    escapes_mask: bool = False  #: it varies in a tile or a loop, and the access's mask doesn't vary with it
    iterations: int = 0  #: how often it was stepped
    is_reduced: bool = False  #: it is the result of `%` or `&`, which sets its range whatever went in
    why_missing: Missing | None = None  #: why a load that the instructions show can't be read


@dataclass(frozen=True)
class Operand:
    text: str
    value: str


@dataclass(frozen=True)
class Comparison:
    """Holds `low < high`, or `low <= high`, as it was on the way to the access."""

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
    """Describes arithmetic that gave `got` in its own width, where the true result is `exact`."""

    got: int
    exact: int
    expression: str | None = None
    filled_in: str | None = None
    frame: Frame | None = None  #: the arithmetic's line. With no line, it has the instruction's offset
    widened: str | None = None  #: the expression as it would be written in 64 bits
    meant: int | None = None  #: the address that it would have given
    is_counter: bool = False  #: it steps a loop's variable
    bits: int = 32


class CauseEvidence(Enum):
    """Names the evidence for a cause, where the index and the length don't show it."""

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
    """Describes an object, such as an `mdspan`, that gives a shape to the elements at its pointer."""

    name: str
    item_name: str
    shape: tuple[int, ...]
    reach: int  #: how many elements it spans


@dataclass(frozen=True)
class Array:
    """Describes what an index counts from."""

    name: PointerName | None = None
    base: int | None = None
    item_size: int | None = None
    item_name: str = ""
    view: View | None = None  #: the library's view that the access goes through


@dataclass(frozen=True)
class Derived:
    """Describes the pointer that the source subscripts, where the index counts from the one it was derived from."""

    name: PointerName | None
    index: int | None
    offset: int  #: in bytes


@dataclass(frozen=True)
class Dimension:
    """Describes a coordinate that is outside its range, which a view gives or the strides and the length imply."""

    text: str
    value: int
    low: int
    high: int


@dataclass(frozen=True)
class Overrun:
    """Describes a coordinate that is outside the shape of the host's tensor."""

    value: int
    stride: int  #: in bytes
    dimension: int


@dataclass(frozen=True)
class AccessFinding:
    """Describes one lane's access, as a debugger saw it."""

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
    allocation: Allocation | None = None  #: the base pointer's, live or freed
    cause_evidence: CauseEvidence | None = None
    is_bad: bool = False
    is_in_bounds: bool = False
    strays_into: Space | None = None  #: the window that an address built on a global pointer landed in
    history: tuple[Step, ...] = ()
    conditions: Fact[tuple[ConditionCheck, ...]] = Fact()
    wrap: Wrap | None = None
    tensor: Tensor | None = None  #: the host's, which the base pointer is in. It is empty if that is null
    stores_float32: bool = False  #: and the tensor's elements are narrower
    lacks_mask: bool = False  #: a Triton access with no `mask=`
    threads_started: int | None = None  #: set if the index is just the thread's number in the grid
    threads_per_block: int = 0

    @property
    def has_view_too_large(self) -> bool:
        """Return whether the element is within its view, and yet beyond the buffer."""
        view, index, length = self.array.view, self.index.value, self.length.value
        return bool(view and index is not None and length is not None and length <= index < view.reach)

    @property
    def has_spare_threads(self) -> bool:
        """Return whether the launch starts more threads than there are elements, and no condition stops them."""
        return self.conditions.value == () and 0 < (self.length.value or 0) < (self.threads_started or 0)


class Placement(Enum):
    """Says where a log's address lies."""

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
    """Describes an access from a log alone."""

    placement: Placement
    byte_offset: int | None = None  #: from the start of the report's allocation
    item_size: int | None = None
    index: Fact[int] = Fact()
    length: Fact[int] = Fact()
    wrap: Wrap | None = None
