"""Defines the log messages that are not faults: a tool's remark, an Xid, or a failure of cuda-gdb itself."""

from __future__ import annotations

from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .reports import Frame


class RemarkKind(Enum):
    LEAK = auto()
    UNUSED_MEMORY = auto()
    TOOL_FAILURE = auto()
    UNKNOWN_ERROR = auto()
    CUT_RECORD = auto()
    CUT_ASSERT = auto()
    CUT_XML = auto()
    UNLOCATED = auto()  #: an XML record with no thread
    COMPILED_BOUNDS_CHECK = auto()  #: an assert that torch.compile generated; the text is the bound that it checks
    DEBUGGERS_EXCEPTION = auto()
    DRIVERS_EXCEPTION = auto()
    DUMPS_FRAME = auto()
    DUMP_WRITTEN = auto()


class Remark(NamedTuple):
    kind: RemarkKind
    text: str = ""  #: the log's own words
    category: str | None = None  #: the category of its notice, where the log decides that
    notes: tuple[str, ...] = ()  #: the other lines of its record
    host_frames: tuple[Frame, ...] = ()


class CallProblem(Enum):
    """Classifies an error that the API call itself caused, as opposed to an earlier kernel's fault."""

    NO_CODE = auto()
    NO_FEATURE = auto()  #: the code was not built for an instruction that only one architecture has
    BAD_LAUNCH = auto()
    TOO_MANY_REGISTERS = auto()
    NO_GPU = auto()
    OUT_OF_MEMORY = auto()
    WATCHDOG = auto()
    HARDWARE = auto()
    PEER_OR_HARDWARE = auto()


#: After these errors the kernel never ran, so nothing has checked it.
FAILED_LAUNCHES = (CallProblem.NO_CODE, CallProblem.BAD_LAUNCH, CallProblem.TOO_MANY_REGISTERS)


class Blame(Enum):
    """Says what is responsible for an Xid."""

    PROGRAM = auto()
    LONG_KERNEL = auto()  #: a kernel that ran too long, or else the driver or the GPU
    HARDWARE = auto()
    ANYONE = auto()  #: the program, the driver or the GPU
    DRIVER = auto()  #: the driver or the GPU's firmware
    AFTERMATH = auto()  #: it follows from an earlier error
    UNKNOWN = auto()


COPY_ENGINE_XIDS = (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136))
_BLAMES = {
    Blame.PROGRAM: (13, 31, 43, 137),
    Blame.LONG_KERNEL: (8, 109),
    Blame.ANYONE: (11, 69, *COPY_ENGINE_XIDS),
    Blame.HARDWARE: (48, 54, 63, 64, 74, 79, 92, 94, 95, 121, 136, 140, 143, *range(144, 151), 167, 171, 172, 173),
    Blame.DRIVER: (32, 38, 44, 46, 58, 59, 61, 62, 80, 119, 120, 158),
    Blame.AFTERMATH: (45, 154),
}


class Xid(NamedTuple):
    code: int
    gpu: str
    is_switch: bool = False  #: an NVSwitch's SXid, whose codes mean other things
    cause: int | None = None  #: the earlier Xid that the line names
    exception: str | None = None
    address: str | None = None
    direction: str | None = None
    process: tuple[str, int] | None = None

    @property
    def blame(self) -> Blame:
        code = self.code if self.cause is None else self.cause
        known = (blame for blame, codes in _BLAMES.items() if code in codes)
        return Blame.HARDWARE if self.is_switch else next(known, Blame.UNKNOWN)


class DebuggerFailureKind(Enum):
    BAD_READ = "bad-read"
    LOST_WARP = "lost-warp"
    REFUSED = "refused-focus"
    STUCK = "stuck-session"
    NO_DEVICE = "no-device-debugging"
    DEAD = "dead-debugger"


class DebuggerFailure(NamedTuple):
    """Describes an error of cuda-gdb itself."""

    kind: DebuggerFailureKind
    text: str
    code: str | None
    coordinates: tuple[tuple[str, int], ...]  #: the device, SM, warp and lane that it names

    @property
    def transient(self) -> bool:
        return self.code in ("CUDBG_ERROR_RUNNING_DEVICE", "CUDBG_ERROR_COMMUNICATION_FAILURE")
