"""Defines what a journal holds: facts about the process, and the events of its life."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import NamedTuple

from .reports import Allocation, Coords

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
ILLEGAL_ADDRESS, FAILED_ASSERT, MISALIGNED_ADDRESS, INVALID_ADDRESS_SPACE = 700, 710, 716, 717
#: The driver's codes for a kernel's fault, under the names that cuda-gdb gives them.
DEVICE_ERRORS = {
    ILLEGAL_ADDRESS: "Illegal Address",
    714: "Hardware Stack Overflow",
    715: "Illegal Instruction",
    MISALIGNED_ADDRESS: "Misaligned Address",
    INVALID_ADDRESS_SPACE: "Invalid Address Space",
    718: "Invalid PC",
    719: "Launch Failure",
    721: "Tensor Memory Leak",
}


class EventKind(enum.IntEnum):
    MORE = 1  #: continues the event before it
    ALLOCATE = 2
    FREE = 3
    COPY = 4
    MEMSET = 5
    LOAD_MODULE = 6
    UNLOAD_MODULE = 7
    LAUNCH = 8
    LAUNCH_FAILED = 9
    BEGIN_CAPTURE = 10
    END_CAPTURE = 11
    REPLAY = 12
    RECORD_EVENT = 13
    WAIT_EVENT = 14
    SYNC_STREAM = 15
    SYNC_EVENT = 16
    SYNC_CONTEXT = 17
    RESET_CONTEXT = 18
    DEVICE_ERROR = 19
    SHARE = 20
    NOTE = 21
    TENSOR_MAP = 22
    UNSEEN_WRITE = 23  #: memory may have been written, by a call or a graph's node that is not followed
    UNSEEN_ORDER = 24  #: work may have been put in order by such a call
    COUNTERS = 25


class Flag(enum.IntFlag):
    CAPTURED = 1  #: it went into a graph, and did not happen
    NON_BLOCKING = 2  #: its stream is not ordered with the legacy default stream
    IN_STREAM = 4  #: it takes effect when its stream gets there, not when the call returns
    EDITED = 8  #: the graph's kernels have changed in a way that was not recorded
    UNMARKED = 16  #: it left no mark, since it may start before the last has ended, or came in a burst
    PARTIAL = 32  #: some of the launch's arguments were not recorded
    SHARED = 64  #: the allocation was offered to another process or device
    ADDRESS_SENT = 128  #: a pointer into the allocation was copied from the host, so any kernel may have it
    COUNTED = 256  #: the loop counters were looked at after this replay of a graph, as they are after any launch
    WITH_EDITS = 512  #: this replay's record holds the kernels that have been edited


class MemoryKind(enum.IntEnum):
    DEVICE = 1
    MANAGED = 2
    HOST = 3
    STREAM_ORDERED = 4
    GRAPH = 5
    MAPPED = 6
    IMPORTED = 7
    TENSOR = 8
    ROUNDED_TENSOR = 9  #: a pool's block, whose tensor may be smaller

    @property
    def is_pooled(self) -> bool:
        return self in (MemoryKind.TENSOR, MemoryKind.ROUNDED_TENSOR)


class JournalGap(enum.Enum):
    """Names something that a journal lacks. All but the last two are the recorder's own flags."""

    DISK_FULL = 1
    HEAP_FULL = 2
    TOO_MANY_ALLOCATIONS = 4
    UNCOUNTED_LAUNCHES = 8
    UNLISTED_MEMORY = 16  #: a call made or freed memory whose bounds are unknown
    SHARED_MAPPINGS = 32  #: `cuMemMap` memory may be written through another address
    SHARED_EVENTS = 64  #: another process may put this one's work in order
    UNSEARCHED_COPIES = 128  #: copies from the host could not be searched for pointers
    UNMARKED_LAUNCHES = 256
    CUT_SHORT = 1 << 16
    DAMAGED = 1 << 17


class Ending(enum.IntEnum):
    """Says how a process ended, as far as it could note that itself."""

    UNKNOWN = 0  #: it is running, was killed, or left by `_exit` or `exec`
    EXITED = 1
    ABORTED = 2
    ABORTED_BY_DRIVER = 3  #: as the driver does once it has written a dump

    @property
    def is_abort(self) -> bool:
        return self in (Ending.ABORTED, Ending.ABORTED_BY_DRIVER)


class GuardSide(enum.IntEnum):
    """Says at which end of each buffer its guard pages lie."""

    NONE = 0
    AFTER = 1
    BEFORE = 2


@dataclass(frozen=True)
class Settings:
    """Holds what a run changes about the program's memory. A fault shows again only under the same settings."""

    padding: int = 0  #: bytes left free after each device allocation
    unpooled: bool = False  #: the frameworks' memory pools are off
    guard: GuardSide = GuardSide.NONE
    marks: bool = False  #: each launch leaves a mark as its stream reaches it
    quarantine: bool = False  #: guarded memory stays unmapped for a while after it is freed
    fills: bool = False  #: each new guarded buffer is filled with a pattern
    scans: bool = False  #: each launch's buffers are scanned for NaNs. A journal's own settings leave this out
    scans_any_graph: bool = False  #: scans are captured into any graph, and not only into PyTorch's
    check_indices: bool = False  #: PyTorch's indexing operators test their indices on the way in
    #: Allocations of these sizes are left unguarded, since other processes open them.
    unguarded_sizes: tuple[int, ...] = ()


@dataclass(frozen=True)
class ProcessFacts:
    pid: int
    parent: int
    host: str | None
    command: tuple[str, ...]  #: with its secrets hidden
    rank: str | None
    settings: Settings
    started: int  #: nanoseconds since 1970, as are all times
    events: int  #: grows with every call that is recorded
    launches: int
    failed_launches: int
    error: int | None  #: the driver's code for a kernel's fault, once a call has returned it
    failed_at: int | None
    unguarded: int  #: allocations that were to be guarded, and could not be
    guarded_peak: int  #: the most bytes that were mapped for guarded memory
    ending: Ending
    last_sighting: int = 0  #: changes with each one
    scanned: int = 0  #: launches
    unscanned: int = 0
    unscanned_copies: int = 0  #: to the host, from buffers of unknown types
    excused_copies: int = 0  #: to the host, of NaNs that the program supplied or that a loss scaler saw
    has_several_streams: bool = False
    has_scanned_own_graph: bool = False  #: one that the program captured without PyTorch, and so may take apart


@dataclass(frozen=True)
class Event:
    sequence: int
    kind: EventKind
    flags: int
    thread: int
    stack: int  #: a key for Timeline.stack
    test: int  #: a key for Timeline.text, which gives the pytest test's name
    time: int
    context: int
    stream: int

    @property
    def queue(self) -> tuple[int, ...]:
        """Return a key that tells its stream from others, since default streams share their handles."""
        owner = {LEGACY_STREAM: (self.context,), PER_THREAD_STREAM: (self.context, self.thread)}
        return (self.stream, *owner.get(self.stream, ()))


class Shape(NamedTuple):
    """Describes the PyTorch tensor that a block was allocated for."""

    scalar_type: int  #: PyTorch's number for it
    sizes: tuple[int, ...]
    nesting: tuple[int, ...]  #: for each dimension, how many lie outside it in memory


@dataclass(frozen=True)
class MemoryEvent(Event):
    """Records an allocation or a free."""

    block: Allocation
    memory_kind: MemoryKind
    born: int  #: the allocation's sequence number
    born_stack: int
    shape: Shape | None = None


@dataclass(frozen=True)
class Transfer(Event):
    """Records a copy, a memset or an unseen write, as `rows` runs of `size` bytes that lie `pitch` apart.

    An unseen write of no bytes may be anywhere.
    """

    to: int
    source: int
    size: int
    pitch: int
    rows: int
    value: int


@dataclass(frozen=True)
class HandleEvent(Event):
    """Records any other event. docs/internals/journal-format.md says what its two numbers are."""

    handle: int
    value: int


@dataclass(frozen=True)
class PythonNote(Event):
    """Records, as JSON, what the program's own Python found out about a launch or a bad index."""

    launch: int  #: the launch's sequence number, or 0
    text: bytes


@dataclass(frozen=True)
class LoopCounters(Event):
    """Records where a thread's Python loops stood, from one of its launches until the next such event."""

    since: int  #: that launch's sequence number
    values: tuple[tuple[int, int], ...]  #: outermost first, each after a key for Timeline.text that describes its loop


@dataclass(frozen=True)
class TensorMap(Event):
    """Records a descriptor for the tensor memory accelerator. Each tuple starts with the innermost dimension."""

    encoded: bytes
    base: int
    data_type: int  #: the driver's number for it
    extents: tuple[int, ...]
    strides: tuple[int, ...]  #: in bytes, for every dimension but the innermost
    box: tuple[int, ...]


class Probe(NamedTuple):
    """Holds an element's bytes, as a number, just before a launch and just after it."""

    launch: int  #: the launch's sequence number
    address: int
    before: int
    after: int


class Replay(NamedTuple):
    number: int  #: counted from 1 among this graph's replays
    stack: int
    made: int  #: the journal's sequence number when this kernel's arguments were last set


@dataclass(frozen=True)
class Launch(Event):
    """Records one run of a kernel. In a graph, `stack` is where it was captured."""

    kernel: str | None
    number: int | None  #: counted from 1 among the process's launches of kernels of this name
    grid: Coords
    block_size: Coords
    shared: int
    arguments: bytes
    layout: tuple[tuple[int, int], ...]  #: each argument's offset and size
    replay: Replay | None = None
    module: int = 0  #: counted from 1 as the process loaded them; 0 is unknown
    attributes: tuple[tuple[int, ...], ...] = ()  #: each is the driver's id for it, and three integers
    note: int = 0  #: a key for Timeline.text, which gives Python's note on an earlier launch of the same kind

    @property
    def words(self) -> dict[int, int]:
        """Return the aligned 64-bit words of the arguments, any of which may be a pointer, by their offsets."""
        places = range(0, len(self.arguments) - 7, 8)
        return {at: int.from_bytes(self.arguments[at : at + 8], "little") for at in places}


class NativeFrame(NamedTuple):
    library: str
    offset: int  #: the return address's offset in the library


class PythonFrame(NamedTuple):
    function: str | None
    file: str | None
    line: int | None
    #: Where the running expression starts and ends, in UTF-8 bytes of their lines. Python gives that from 3.11.
    columns: tuple[int, int] | None = None


class HostStack(NamedTuple):
    """Holds a host thread's native and Python frames, both innermost first."""

    native: tuple[NativeFrame, ...] = ()
    python: tuple[PythonFrame, ...] = ()  #: in a backward pass with no frames of its own, these are `forward`
    forward: tuple[PythonFrame, ...] = ()  #: in a backward pass, the frames that made the running node
    backward: tuple[PythonFrame, ...] = ()  #: and those that started the pass
