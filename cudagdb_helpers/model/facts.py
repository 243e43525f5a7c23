"""Says how well a value is known: measured, inferred on stated assumptions, or unavailable for a stated reason."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, TypeVar

from .errors import UnavailableError

T = TypeVar("T", covariant=True)


class Assumption(Enum):
    # An address
    RECOMPUTED = auto()
    FROM_VARIABLES = auto()
    FIRST_ITERATION = auto()
    LOOP_RAN_ON = auto()
    # An index
    FLAT_ARRAY = auto()
    NEAREST_PARAMETER = auto()
    PARAMETER_OF_LINE = auto()
    PARAMETER_OF_LANES = auto()
    COUNTED_FROM_PARAMETER = auto()
    COUNTED_FROM_BASE = auto()
    SHARED_START_FROM_CODE = auto()
    ITEM_SIZE_FROM_CODE = auto()
    REPORT_ALONE = auto()
    # A length
    LOGS_SIZES = auto()
    HOST_RAN_AHEAD = auto()
    LOGS_EXECUTION = auto()
    OTHER_THREADS_ALLOCATION = auto()
    # A cause
    NO_ALLOCATIONS = auto()
    WHERE_IT_LIES = auto()
    # Which lane faulted
    LANE_UNMAPPED = auto()
    LANE_WRAPPED = auto()
    LANE_FAR = auto()
    LANE_NEGATIVE = auto()
    LANE_ELECTED = auto()


class WhyMissing(Enum):
    FAILED = auto()  #: the debugger or the disassembly could not give it; `Missing.detail` has their account
    NOT_AN_ACCESS = auto()
    NOT_EVALUATED = auto()
    LANE_ELSEWHERE = auto()
    THREAD_ELSEWHERE = auto()
    NO_THREAD = auto()
    NO_BOUNDS = auto()
    NO_ADDRESS = auto()
    NO_POINTER = auto()
    NO_ALLOCATION = auto()
    OTHER_SIZES = auto()
    REGISTERS_REUSED = auto()
    BUILT_WITHOUT_LINES = auto()
    NO_LINE = auto()
    NO_MODULE = auto()
    NOT_UNDERSTOOD = auto()
    FILE_NOT_FOUND = auto()  #: the detail says where it was looked for, or what stood in the way
    SOURCE_CHANGED = auto()
    SOURCE_TOO_SHORT = auto()
    READ_IN_LIBRARY = auto()
    NEEDS_ABSENT_THREAD = auto()
    NEEDS_EARLIER_MEMORY = auto()
    OPERAND_NOT_UNDERSTOOD = auto()  #: the detail is the operand
    BARRIER_NOT_NAMED = auto()
    BARRIER_NOT_INITIALIZED = auto()  #: the detail is the word that it holds
    BARRIER_LAYOUT_UNKNOWN = auto()


@dataclass(frozen=True)
class Missing:
    reason: WhyMissing
    detail: str = ""

    @classmethod
    def after(cls, error: Exception) -> Missing:
        return error.why_missing if isinstance(error, MissingError) else cls(WhyMissing.FAILED, str(error))


class MissingError(UnavailableError):
    """Signals that a value is unavailable, for a reason that `render/` has the words for."""

    def __init__(self, reason: WhyMissing, detail: str = "") -> None:
        super().__init__(reason.name, detail)
        self.why_missing = Missing(reason, detail)


@dataclass(frozen=True)
class Fact(Generic[T]):
    value: T | None = None
    assumptions: tuple[Assumption, ...] = ()
    why_missing: Missing | None = None  #: why it was not measured. With neither this nor a value, it doesn't apply


def unavailable(reason: WhyMissing, detail: str = "") -> Fact[T]:
    return Fact(why_missing=Missing(reason, detail))
