"""Describes a job that makes no progress: where its threads wait, and why that can't end."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Union

from .facts import Fact, Missing
from .kinds import EvidenceKind, Spelled
from .location import Excerpt, FaultLocation
from .reports import Coords, Frame


class Wait(Spelled):
    """Names what a GPU thread waits for. Those that are likelier to hold up the others come first."""

    ENDLESS_LOOP = "endless-loop"
    POLL = "poll"
    GRID = "grid-barrier"
    MBARRIER = "mbarrier"
    NOTHING = "nothing"  #: it is running
    CLUSTER = "cluster-barrier"
    BLOCK = "syncthreads"
    WARP = "warp-sync"
    REJOIN = "reconvergence"
    EARLIER_KERNEL = "earlier-kernel"  #: at griddepcontrol.wait
    UNKNOWN = "unknown"


class ThreadGroup(NamedTuple):
    """Holds a set of one launch's threads, as a bit mask for each block."""

    masks: tuple[tuple[Coords, int], ...]
    block_size: Coords

    @property
    def size(self) -> int:
        return sum(bin(mask).count("1") for _, mask in self.masks)


def point_at(number: int, size: Coords) -> Coords:
    """Return the coordinates of the thread or block with this linear number."""
    return number % size[0], number // size[0] % size[1], number // (size[0] * size[1])


class Group(NamedTuple):
    """Holds the threads that wait for one thing at one line of the user's code."""

    wait: Wait
    frame: Frame
    threads: ThreadGroup


class Fate(Enum):
    """Says what became of the block that a poll waits for."""

    EXITED = auto()
    NOT_STARTED = auto()
    WAITING = auto()
    RUNNING = auto()


class Writer(NamedTuple):
    frame: Frame  #: of the store
    block: Coords | None  #: None if every block writes there
    fate: Fate | None


class Absent(NamedTuple):
    """Counts the blocks of the grid that are not on the GPU."""

    blocks: int
    fate: Fate


@dataclass(frozen=True)
class Polled:
    address: Fact[int]
    value: Fact[int] = Fact()
    is_shared: bool = False
    array: str | None = None
    parameter: int | None = None  #: the kernel parameter that the address was built on, from 0
    index: int | None = None
    writer: Writer | None = None
    absent: Absent | None = None  #: if every block on the GPU polls this one element
    exits: tuple[Frame, ...] = ()  #: where a thread can leave before it writes
    is_lock: bool = False
    is_held: bool = False  #: it is a lock, and its word is what a successful attempt to take it leaves
    is_abandoned: bool = False  #: and no thread on the GPU has got past it. `exits` are then the holder's


class BarrierState(NamedTuple):
    expected: int
    pending: int
    pending_bytes: int  #: negative if more have come than were announced


@dataclass(frozen=True)
class Counted:
    """Describes a barrier that counts arrivals: an mbarrier, or a block barrier that names its number of threads."""

    state: Fact[BarrierState]
    announced_bytes: int | None = None
    copied_bytes: int | None = None  #: by the kernel's only bulk copy
    exited: ThreadGroup | None = None
    elsewhere: tuple[Group, ...] = ()
    exits: tuple[Frame, ...] = ()
    name: str | None = None  #: as the user's line has it
    signallers: tuple[Frame, ...] = ()  #: the lines that arrive at it


@dataclass(frozen=True)
class Split:
    """Describes threads that wait for each other at different barriers."""

    here: Group
    elsewhere: tuple[Group, ...]
    is_one_warp: bool


Obstacle = Union[Polled, Counted, Split]


@dataclass(frozen=True)
class KernelWaits:
    """Describes where the threads of one launch wait, in one sample."""

    evidence: EvidenceKind
    names: frozenset[str]  #: mangled; several if the code doesn't tell them apart
    grid: Coords
    block_size: Coords
    groups: tuple[Group, ...]  #: the first holds up the rest
    where: FaultLocation
    block: Coords
    thread: Coords
    excerpt: Fact[Excerpt]
    obstacle: Obstacle | None
    is_deadlock: bool  #: this one sample shows that the wait can't end
    polls: tuple[int | None, ...]  #: the addresses in global memory that are polled, which others may write
    signature: str  #: the same in two samples only if nothing that was read has moved
    is_signature_weak: bool  #: some loop's registers could not be compared
    unread: Missing | None = None  #: why some threads' waits are unknown

    @property
    def is_all_waiting(self) -> bool:
        """Return whether each thread waits for something that only the kernel's own threads, or a write, can bring."""
        return all(group.wait not in (Wait.NOTHING, Wait.EARLIER_KERNEL) for group in self.groups)

    @property
    def is_parked(self) -> bool:
        return any(group.wait is Wait.EARLIER_KERNEL for group in self.groups)

    @property
    def is_all_read(self) -> bool:
        return all(group.wait is not Wait.UNKNOWN for group in self.groups)


class HostWait(Spelled):
    CUDA = "cuda-call"
    LOCK = "host-lock"  #: a mutex, condition, semaphore or join, with no time limit
    CHILD = "child-process"
    PROCESS = "other-process"  #: a lock or semaphore in memory that processes share
    SIGNAL = "signal"
    OTHER = "host"  #: it runs, sleeps, or waits for input


class HostThread(NamedTuple):
    id: int
    wait: HostWait
    frames: tuple[Frame, ...]
    own: tuple[Frame, ...]  #: those in the user's own code
    owner: int | None = None  #: the thread that has the mutex
    handle: int | None = None  #: its pthread_t


@dataclass(frozen=True)
class ProcessSample:
    kernels: tuple[KernelWaits, ...] = ()  #: the first is the likeliest to hold up the rest
    threads: tuple[HostThread, ...] = ()  #: the main one first, and none of the driver's own
    unseen: str | None = None  #: why it is unknown what its GPU is doing
    signals: frozenset[int] = frozenset()  #: that the program has handlers for


class Role(Enum):
    """Says what a process is doing. Those that are likelier to hold up the others come first."""

    OWN_KERNEL = auto()
    HOST_LOCKED = auto()
    EXITED = auto()
    HOST = auto()
    MOVING = auto()
    UNSEEN = auto()
    AWAITS_PEERS = auto()  #: in a collective, or polling memory that others share


@dataclass(frozen=True)
class Member:
    pid: int
    rank: str | None
    role: Role
    sample: ProcessSample
    launched: int | None = None  #: how many times it has launched the kernel that the others wait in


class Progress(Enum):
    SOME = auto()  #: or at least none is ruled out
    NONE = auto()  #: but something may yet end the wait
    NEVER = auto()


@dataclass(frozen=True)
class JobFinding:
    progress: Progress
    members: tuple[Member, ...]  #: the first holds up the rest
    samples: int
    seconds: float  #: from the first sample to the last

    @property
    def is_suspect(self) -> bool:
        """Return whether the job can't go on, or a kernel stands still. A host that waits is no sign of a hang."""
        has_kernel = any(member.sample.kernels for member in self.members)
        return self.progress is Progress.NEVER or (self.progress is Progress.NONE and has_kernel)

    @property
    def peer_ahead(self) -> Member | None:
        """Return the waiting peer that has launched its kernel more often than the process that holds it up."""
        waiting = (member for member in self.members if member.role is Role.AWAITS_PEERS)
        peer, launched = max(waiting, key=lambda member: member.launched or 0, default=None), self.members[0].launched
        return peer if peer and launched is not None and launched < (peer.launched or 0) else None


class HangKind(Enum):
    DEADLOCK = auto()
    HANG = auto()  #: a kernel can't end, though not all of its threads wait
    POSSIBLE_HANG = auto()
    HOST_DEADLOCK = auto()
    MISSED_COLLECTIVE = auto()
    HOST_HANG = auto()


@dataclass(frozen=True)
class Hang:
    """Describes the process that holds up a job: its running kernels, or else its host threads."""

    kind: HangKind
    job: JobFinding | None  #: None if there is only one sample, as in a dump
    kernels: tuple[KernelWaits, ...] = ()
    is_collective: bool = False  #: the first kernel is a communication library's
    host_threads: tuple[HostThread, ...] = ()  #: the likeliest to be guilty first
    lock_cycle: int = 0  #: how many of them wait for each other's mutexes
