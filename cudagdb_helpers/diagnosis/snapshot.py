"""What a diagnosis may know about a stopped warp. The debugger fills it in; lanes are read on demand."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable, NamedTuple, Protocol

from ..reports.model import Allocation, Coords
from ..sass.cubin import Cubin, Function, Parameter
from ..sass.flow import Flow
from ..sass.instruction import Access, Instruction
from ..sass.values import Machine
from .values import Value

ACTIVE, DIVERGED, EXITED, ABSENT, UNREADABLE = "active", "diverged", "exited", "not in the dump", "unreadable"


class Lane(Machine, Protocol):
    number: int
    block: Coords
    thread: Coords
    state: str
    pc: int | None

    def variable(self, level: int, name: str) -> Value: ...


class StackFrame(NamedTuple):
    function: str | None
    file: str | None
    line: int | None
    level: int | None = None  #: the debugger's frame, where this one has variables
    file_size: int = 0


class Code(NamedTuple):
    cubin: Cubin
    section: int
    flow: Flow

    @property
    def base(self) -> int:
        return self.cubin.base(self.section)

    def offset(self, pc: int | None) -> int | None:
        inside = pc is not None and 0 <= pc - self.base < len(self.flow.listing) * 16
        return pc - self.base if inside and pc is not None else None


@dataclass
class Memory:
    """What is known of the address space."""

    allocations: list[Allocation] = field(default_factory=list)
    freed: list[Allocation] = field(default_factory=list)
    freed_in_stream: list[Allocation] = field(default_factory=list)  #: also in `freed`
    host: list[Allocation] = field(default_factory=list)  #: host memory that the GPU was never given
    complete: bool = False  #: whether every allocation since the program started was seen
    empty: Allocation | None = None  #: a range that the report shows to hold no allocation
    readable: Callable[[int], bool] = lambda _: False

    def allocation_of(self, pointer: int) -> Allocation | None:
        """A pointer one past the end still belongs to its allocation."""
        touching = [a for a in self.allocations if a.start <= pointer <= a.end]
        return max(touching, key=lambda allocation: allocation.start, default=None)


@dataclass
class WarpSnapshot:
    evidence: str
    grid: Coords
    block_size: Coords
    lanes: list[Lane]
    focus: Lane
    frames: list[StackFrame]
    pc: int  #: of the instruction in question, which an exception leaves behind the lanes
    exception: str | None = None
    code: Code | None = None
    no_code: str = ""  #: why `code` is missing
    kernel: Function | None = None
    parameters: list[Parameter] = field(default_factory=list)
    shared_size: int | None = None
    instrumented: bool = False  #: the state is the sanitizer's, so every lane in it is a guilty one
    memory: Memory = field(default_factory=Memory)

    @property
    def instruction(self) -> Instruction | None:
        offset = self.code.offset(self.pc) if self.code else None
        return self.code.flow.at(offset) if self.code and offset is not None else None

    def access(self, space: str | None = None) -> Access | None:
        return self.instruction.access(space) if self.instruction else None

    def was_passed_at(self, pc: int) -> bool:
        """Whether a lane at `pc` is at the instruction or must have run it."""
        now = self.code.offset(pc) if self.code else None
        return bool(
            self.code
            and self.instruction
            and now is not None
            and self.code.flow.has_passed(self.instruction.offset, now)
        )

    def spared_before(self, lane: Lane) -> bool:
        """Whether the sanitizer left an earlier lane out of its dump, having found nothing wrong with it."""
        return any(earlier.state == ABSENT for earlier in self.lanes[: lane.number])

    @property
    def threads_per_block(self) -> int:
        return self.block_size[0] * self.block_size[1] * self.block_size[2]
