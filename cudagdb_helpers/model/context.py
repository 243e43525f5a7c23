"""Describes what a journal adds to a fault: its process and launch, its buffer, and where the bad value came from."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from enum import Enum, auto
from typing import Union

from .access import Load, PointerName, Step
from .events import Launch, ProcessFacts
from .location import Excerpt
from .reports import Coords, Frame
from .tensors import Tensor


@dataclass(frozen=True)
class Indexed:
    """Describes the tensor that an index was for."""

    name: str | None  #: in the user's own code
    dtype: str
    shape: tuple[int, ...]
    dimension: int
    address: int | None = None


@dataclass(frozen=True)
class ModelLine:
    """Holds a line of a compiled model, or of a Pallas kernel, that went into a generated kernel."""

    frame: Frame
    indexes: bool  #: it takes elements of a tensor by their indices
    argument: int | None  #: which of the kernel's arguments that tensor is, from 0
    access: str | None = None  #: as a record has it, if it is known to be only a read or only a write


@dataclass(frozen=True)
class Inspection:
    """Holds what the Python frames of one launch showed."""

    tensors: tuple[Tensor, ...] = ()
    parameters: tuple[tuple[str, str], ...] = ()  #: a Triton kernel's names and types
    constants: tuple[tuple[str, int], ...] = ()
    counters: tuple[tuple[str, int], ...] = ()  #: of the user's loops, outermost first
    model: tuple[ModelLine, ...] = ()

    @property
    def passed(self) -> list[tuple[str, str]]:
        """Return the parameters before the first descriptor, which becomes several arguments."""
        return list(itertools.takewhile(lambda parameter: "<" not in parameter[1], self.parameters))


@dataclass(frozen=True)
class BadIndex:
    """Describes an element of a tensor that an assert found to be out of range."""

    name: str | None
    place: tuple[int, ...]
    value: int
    limit: int  #: what it has to be below
    indexed: Indexed | None
    is_class: bool = False  #: it is a label, for a loss
    load: Load | None = None  #: set if the kernel was seen to read it


@dataclass(frozen=True)
class CheckedIndex:
    """Holds a bad index that was found in Python, on its way into an operator, with the call that passed it."""

    index: BadIndex
    stack: tuple[Frame, ...]
    excerpt: Excerpt | None
    counters: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Buffer:
    size: int
    allocated: Frame | None
    freed: Frame | None = None
    tensor: Tensor | None = None
    made_by: str | None = None  #: the user's Python expression that allocated it
    is_for_backward: bool = False  #: it was that expression's backward pass


class Meaning(Enum):
    """Says how an argument's bytes are to be read."""

    POINTER = auto()
    INTEGER = auto()
    REAL = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Argument:
    name: str | None
    size: int
    meaning: Meaning
    value: int | float | None  #: None for a struct
    buffer: Buffer | None = None  #: the one that it points into
    offset: int = 0  #: into that buffer
    earlier: tuple[int, ...] = ()  #: the few values that it had in earlier launches, if this is none of them
    tile: tuple[str | None, int] | None = None  #: a constant, or else the block's size, that it is no multiple of
    is_relevant: bool = True  #: whatever is odd about it may bear on the fault


@dataclass(frozen=True)
class LaunchFacts:
    """Describes a launch in the user's terms. Where several may be the one, only what they agree on is given."""

    kernel: str | None = None
    stack: tuple[Frame, ...] | None = None
    number: int | None = None
    stream: int | None = None
    in_graph: bool | None = None
    replay: int | None = None
    replayed: Frame | None = None
    grid: Coords | None = None
    block_size: Coords | None = None
    shared: int | None = None
    arguments: tuple[Argument, ...] | None = None
    compared: int = 0  #: how many earlier launches the arguments were compared with
    counters: tuple[tuple[str, int], ...] | None = None
    forward: Frame | None = None  #: in a backward pass, the call that made the autograd node
    backward: Frame | None = None  #: and the one that started the pass


@dataclass(frozen=True)
class Descriptor:
    """Describes a TMA tensor map that reaches beyond its buffer. Each tuple starts with the outermost dimension."""

    parameter: int
    base: int
    dtype: str
    extents: tuple[int, ...]
    strides: tuple[int, ...]  #: in bytes
    box: tuple[int, ...]
    fitting: int  #: how far the outermost dimension may go
    buffer: Buffer
    made: Frame | None
    tile: tuple[int, ...] | None


class Lifetime(Enum):
    """Says how a buffer came to be freed or reused while a launch needed it."""

    FREED_BEFORE = auto()
    HELD_BY_GRAPH = auto()
    FREED_IN_OTHER_STREAM = auto()
    REUSED_BY_POOL = auto()


@dataclass(frozen=True)
class Freed:
    how: Lifetime
    array: PointerName | None
    allocated: Frame | None
    freed: Frame | None
    reused: Frame | None = None  #: where the pool gave its memory to a new tensor
    overwritten: Frame | None = None


@dataclass(frozen=True)
class Copied:
    load: Load
    frame: Frame | None
    is_memset: bool
    from_device: bool
    source_allocated: Frame | None = None  #: where the device memory that it copied was allocated
    cleared: int = 0  #: how many later launches could have written the element, but don't when they are replayed


@dataclass(frozen=True)
class NotAwaited:
    """Describes a load that doesn't wait for the launch before it, although its own launch may overlap that one."""

    load: Load
    earlier: LaunchFacts
    before: Copied | None = None  #: what had written the element until then


@dataclass(frozen=True)
class NeverWritten:
    load: Load
    allocated: Frame | None


@dataclass(frozen=True)
class Store:
    """Describes the instruction that wrote an element, as a stop just before it shows it."""

    frame: Frame
    block: Coords
    thread: Coords
    statement: str | None
    array: PointerName | None
    index: int | None
    bytes_before: int | None  #: how far its own pointer lies before that of the array that was read
    history: tuple[Step, ...]
    explained_by: Load | None = None  #: the operand that does most to make the stored value what it is


@dataclass(frozen=True)
class ReplayEvidence:
    """Says what a replay of a candidate showed, where that is all that makes it the writer."""

    stores_same_value: bool  #: if not, it stores to the element, but something else
    untried: int  #: later candidates that could not be replayed


@dataclass(frozen=True)
class Written:
    load: Load
    launch: LaunchFacts
    is_frameworks: bool
    store: Store | None = None
    evidence: ReplayEvidence | None = None


@dataclass(frozen=True)
class Candidates:
    """Lists the launches that may have written the buffer, newest first, and what wrote it before them."""

    load: Load
    launches: tuple[Launch, ...]
    latest: tuple[LaunchFacts, ...]  #: one for each kernel among them
    before: Copied | NeverWritten | None
    is_shared: bool = False  #: another process can write the buffer
    has_unseen_write: bool = False  #: a call or a graph's node that the journal doesn't follow may be the writer
    has_unlisted: bool = False  #: other launches may have found the buffer's address in memory


@dataclass(frozen=True)
class BadArgument:
    """Names the kernel argument that made the index bad."""

    argument: Argument
    frame: Frame | None


@dataclass(frozen=True)
class Element:
    """Describes an element of a buffer that a scan or a replay has singled out."""

    name: str | None
    dtype: str
    shape: tuple[int, ...]
    place: tuple[int, ...]
    allocated: Frame | None
    alike: int | None = None  #: how many of the buffer's elements are odd in the same way


@dataclass(frozen=True)
class Producer:
    """Describes a launch that wrote a value."""

    launch: LaunchFacts
    operator: str | None = None  #: set if the kernel is a framework's own
    call: Frame | None = None  #: the innermost Python frame outside the framework, even if it is a library's
    statement: str | None = None  #: that frame's line


@dataclass(frozen=True)
class Skip:
    """Holds a mask or a condition without which a kernel doesn't store to a buffer."""

    frame: Frame
    text: str
    is_mask: bool
    outcome: bool = True  #: what the condition has to be for the store to happen


@dataclass(frozen=True)
class Unwritten:
    element: Element
    original: Element | None = None  #: the first unwritten element of a buffer that this one was copied from
    writer: Producer | None = None  #: of the rest of the buffer
    skips: tuple[Skip, ...] = ()


@dataclass(frozen=True)
class Infinity:
    """Says where the infinity that led to a NaN came from: an input's element, or else a line of the kernel."""

    element: Element | None = None
    producer: Producer | None = None
    frame: Frame | None = None
    statement: str | None = None
    is_constant: bool = False
    is_proven: bool = True  #: a replay without it made no NaN
    inputs: tuple[tuple[Element, float], ...] = ()  #: what the producer made it from, or what a line's mask has loaded


ValueOrigin = Union[Freed, Copied, NotAwaited, NeverWritten, Written, Candidates, BadArgument, Unwritten, Infinity]


@dataclass(frozen=True)
class JournalContext:
    process: ProcessFacts | None = None
    test: str | None = None  #: the pytest test that was running
    launch: LaunchFacts | None = None
    buffer: Buffer | None = None
    coordinates: tuple[int, ...] | None = None  #: of the access, in the buffer's tensor
    origins: tuple[ValueOrigin, ...] = ()  #: what wrote the bad value, then what wrote that one's input, and so on

    @property
    def origin(self) -> ValueOrigin | None:
        """Return the furthest that the bad value has been followed."""
        return self.origins[-1] if self.origins else None
