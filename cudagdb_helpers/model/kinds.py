"""Defines the enums that findings are made of. A member's value is how a result's JSON spells it."""

from __future__ import annotations

import re
from enum import Enum
from typing import TypeVar

T = TypeVar("T", bound="Spelled")


class Spelled(str, Enum):
    def __str__(self) -> str:
        return str(self.value)

    @classmethod
    def of(cls: type[T], spelling: str | None) -> T | None:
        return next((member for member in cls if member.value == spelling), None)


class Verdict(Spelled):
    CLEAN = "clean"
    FAULT = "fault"
    TOOL_INDUCED = "tool-induced"
    INCONCLUSIVE = "inconclusive"


class Cause(Spelled):
    PAST_END = "past-end"
    BEFORE_START = "before-start"
    INT32_OVERFLOW = "int32-overflow"
    MISALIGNED = "misaligned"
    SHARED_SIZE = "shared-size"
    LOCAL_OVERRUN = "local-overrun"
    NULL_POINTER = "null-pointer"
    HOST_POINTER = "host-pointer"
    STALE_POINTER = "stale-pointer"
    ASSERT = "assert"
    UNINITIALIZED = "uninitialized"
    NAN = "nan"
    RACE = "race"
    BARRIER = "barrier"
    DEADLOCK = "deadlock"
    UNKNOWN = "unknown"


BAD_POINTERS = (Cause.NULL_POINTER, Cause.HOST_POINTER, Cause.STALE_POINTER)
BAD_INDICES = (Cause.PAST_END, Cause.BEFORE_START, Cause.LOCAL_OVERRUN)


class Kind(Spelled):
    """Names the tool or mechanism that reported a fault."""

    MEMCHECK = "memcheck"
    INITCHECK = "initcheck"
    RACECHECK = "racecheck"
    SYNCCHECK = "synccheck"
    EXCEPTION = "cuda-gdb-exception"
    HANG = "hang"
    HOST_CRASH = "host-crash"
    ASSERT = "assert"
    NAN = "nan"
    STREAM_ORDER = "stream-order"


#: The kinds that name the cause themselves.
CAUSE_OF_KIND: dict[str, Cause] = {
    Kind.ASSERT: Cause.ASSERT,
    Kind.INITCHECK: Cause.UNINITIALIZED,
    Kind.NAN: Cause.NAN,
    Kind.STREAM_ORDER: Cause.RACE,
    Kind.RACECHECK: Cause.RACE,
    Kind.SYNCCHECK: Cause.BARRIER,
}


class RootCauseKind(Spelled):
    KERNEL_WRITE = "kernel-write"
    HOST_COPY = "host-copy"
    NEVER_WRITTEN = "never-written"
    NOT_AWAITED = "not-awaited"
    WRONG_TYPE = "wrong-type"
    FREED = "freed"
    ARGUMENT = "argument"


class Space(Spelled):
    GLOBAL = "global"
    SHARED = "shared"
    LOCAL = "local"
    REMOTE_SHARED = "remote_shared"  #: another block's shared memory, in a cluster


#: The spaces whose addresses are offsets into a window.
WINDOWS = (Space.SHARED, Space.LOCAL, Space.REMOTE_SHARED)


class EvidenceKind(Spelled):
    LIVE = "live"
    DUMP = "dump"
    REPORT = "report"


class Build(Spelled):
    DEBUG = "debug"
    LINEINFO = "lineinfo"
    RELEASE = "release"


class LaneState(Spelled):
    ACTIVE = "active"
    DIVERGED = "diverged"
    EXITED = "exited"
    ABSENT = "not in the dump"
    UNREADABLE = "unreadable"
    PREDICATED_OFF = "predicated off"


class KnownProblem(Enum):
    """Names a problem that a fault's own words give away. A member's value is the pattern of those words."""

    ABSENT_BLOCK = r"cluster.(?:target.)?block.not.present|in a block that (?:might|has|had) "
    OUTSIDE_CLUSTER = r"cluster.(?:target.block.)?out.of.range"
    STACK_OVERFLOW = r"stack.overflow"
    ILLEGAL_INSTRUCTION = r"illegal.instruction"
    WRONG_SPACE = r"invalid.address.space"
    INVALID_PC = r"(?:invalid|misaligned).pc\b"
    DEVICE_HEAP = r"malloc/free .*free"
    MISSING_WAIT = r"barrier error.*missing wait"
    MISSING_INIT = r"barrier error.*missing init"
    DIVERGENT_BLOCK = r"divergent thread\(s\) in block"
    DIVERGENT_WARP = r"divergent thread\(s\) in warp"
    BAD_MASK = r"barrier error.*invalid arguments"
    BAD_PROBABILITIES = r"probability tensor contains|input_val >= zero && input_val <= one"
    BAD_INDEX = r"Index < \w+DimSize|< n_classes|\"(?:\w+ ){0,3}index out of bounds\""
    FAILED_BOUNDS_CHECK = r"bounds ?error|out.of.bounds (?:array )?access|is out of bound \("
    HOST_VIEW = r"access inaccessible memory space"
    UNWRITTEN = r"^uninitialized __"

    @classmethod
    def named_in(cls, *wordings: str | None, is_assert: bool = False) -> KnownProblem | None:
        """Return the problem. An assert's words are its author's, so they don't name what only a tool can see."""
        text = " ".join(filter(None, wordings))[:2000]
        asserted = (cls.BAD_PROBABILITIES, cls.BAD_INDEX, cls.FAILED_BOUNDS_CHECK, cls.HOST_VIEW)
        possible = (member for member in cls if (member in asserted) == is_assert)
        return next((member for member in possible if re.search(member.value, text, re.IGNORECASE)), None)


class Violation(Spelled):
    """Names what a tool or the hardware objects to. A member's value is the part of their wording that says so."""

    MISALIGNED = "misaligned"
    OUT_OF_BOUNDS = "out of bounds"
    OUTSIDE_WINDOW = "range"
    ILLEGAL_ADDRESS = "illegal address"
    USE_AFTER_FREE = "use-after-free"
    ASSERT = "assert"

    @classmethod
    def named_in(cls, wording: str | None) -> Violation | None:
        """Return the violation that a record's problem or an exception's name speaks of."""
        return next((member for member in cls if member.value in (wording or "").lower()), None)
