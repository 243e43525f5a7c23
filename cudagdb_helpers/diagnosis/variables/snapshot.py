"""Holds what a diagnosis may know about a stopped warp. The debugger fills it in, and lanes are read on demand."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable, NamedTuple, Protocol

from ...binary.cubin import Cubin, Function, Parameter
from ...binary.names import parameter_types
from ...model.context import Inspection
from ...model.facts import Missing
from ...model.kinds import Build, EvidenceKind, LaneState, Space, Violation
from ...model.memory import Memory
from ...model.reports import Allocation, Coords, Frame
from ...model.tensors import Tensor
from ...sass.flow import Flow
from ...sass.instruction import SIZE, Access, Instruction
from ...sass.values import Machine
from .library_views import ViewType, view_type
from .values import Value

READABLE = (LaneState.ACTIVE, LaneState.DIVERGED)


class Lane(Machine, Protocol):
    number: int
    block: Coords
    thread: Coords
    state: LaneState
    why_missing: Missing | None  #: why it is unreadable
    pc: int | None

    def variable(self, level: int, name: str) -> Value: ...


class StackFrame(NamedTuple):
    function: str | None
    file: str | None
    line: int | None
    level: int | None = None  #: the debugger's frame, where this one has variables
    file_size: int = 0
    listed_line: int | None = None  #: what the line table says, where that is not `line`

    @property
    def plain(self) -> Frame:
        return Frame(self.function, self.file, self.line)


class Code(NamedTuple):
    cubin: Cubin
    section: int
    flow: Flow

    @property
    def base(self) -> int:
        return self.cubin.base(self.section)

    def offset(self, pc: int | None) -> int | None:
        return pc - self.base if pc is not None and 0 <= pc - self.base < len(self.flow.listing) * SIZE else None


@dataclass
class WarpSnapshot:
    evidence: EvidenceKind
    grid: Coords
    block_size: Coords
    lanes: list[Lane]
    focus: Lane
    frames: list[StackFrame]
    pc: int  #: of the instruction in question; after an exception the lanes are further on
    exception: str | None = None
    code: Code | None = None
    no_code: str = ""  #: why `code` is missing
    build: Build | None = None  #: of the module that holds the instruction, if one does
    kernel: Function | None = None
    parameters: list[Parameter] = field(default_factory=list)
    shared_size: int | None = None
    instrumented: bool = False  #: the state is the sanitizer's, so every lane in it faulted
    in_patch: bool = False  #: the exception came from the sanitizer's copy of the instruction, with its own registers
    memory: Memory = field(default_factory=Memory)
    windows: dict[Space, Allocation] = field(default_factory=dict)  #: known only if the access is a generic one
    inspection: Inspection = field(default_factory=Inspection)  #: of the launch, by the program's own Python
    tensor_at: Callable[[int], Tensor | None] = lambda _: None  #: gives the host's tensor for a base pointer
    descriptor_address: int | None = None  #: of the parameter that a tile copy is taken to go through

    @property
    def instruction(self) -> Instruction | None:
        offset = self.code.offset(self.pc) if self.code else None
        return self.code.flow.at(offset) if self.code and offset is not None else None

    @property
    def violation(self) -> Violation | None:
        return Violation.named_in(self.exception)

    @property
    def has_run_on(self) -> bool:
        """Return whether the warp may have run past the instruction, as it does before an exception stops it."""
        return bool(self.exception) and not self.instrumented

    def is_at_instruction(self, lane: Lane) -> bool:
        """Return whether the lane is at the instruction, or was when it raised the exception."""
        if self.exception:
            return lane.state is LaneState.ACTIVE
        return lane.state in READABLE and lane.pc == self.pc

    def access(self, space: str | None = None) -> Access | None:
        return self.instruction.access(space) if self.instruction else None

    def was_passed_at(self, pc: int) -> bool:
        """Return whether a lane at `pc` is at the instruction or must have run it."""
        code, instruction = self.code, self.instruction
        now = code.offset(pc) if code else None
        return bool(code and instruction and now is not None and code.flow.has_passed(instruction.offset, now))

    @property
    def library_views(self) -> dict[int, ViewType]:
        """Return the parameters that are a library's views, by their addresses."""
        pairs = ((parameter, view_type(spelling)) for parameter, spelling in self.mangled_types().items())
        return {parameter.address: type for parameter, type in pairs if type and type.size == parameter.size}

    def mangled_types(self) -> dict[Parameter, str]:
        """Return each parameter's type, if the kernel's mangled name gives them all."""
        types = parameter_types(self.kernel.name) if self.kernel else []
        return dict(zip(self.parameters, types)) if len(types) == len(self.parameters) else {}

    def typed_parameters(self) -> dict[Parameter, tuple[str, str]]:
        """Return the name and type of each parameter of a Triton kernel, if its launch was inspected."""
        return dict(zip(self.parameters, self.inspection.passed))

    def parameter_at(self, address: int) -> Parameter | None:
        return next((real for real in self.parameters if 0 <= address - real.address < real.size), None)

    def omits_earlier_lane(self, lane: Lane) -> bool:
        """Return whether the sanitizer left an earlier lane out of its dump, because that one did not fault."""
        return any(earlier.state is LaneState.ABSENT for earlier in self.lanes[: lane.number])

    @property
    def threads_per_block(self) -> int:
        return self.block_size[0] * self.block_size[1] * self.block_size[2]
