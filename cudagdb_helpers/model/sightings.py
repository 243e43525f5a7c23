"""Describes what the recorder's scans find: NaNs, infinities and unwritten elements. native/scan.h is the C form."""

from __future__ import annotations

import enum
import math
import struct
from typing import NamedTuple

from .events import Event, Launch, MemoryEvent


class Format(enum.IntEnum):
    """Names an element's type. A member's name is PyTorch's for it."""

    UNTYPED = 0
    FLOAT64 = 1
    FLOAT32 = 2
    BFLOAT16 = 3
    FLOAT16 = 4
    FLOAT8_E4M3FN = 5
    FLOAT8_E5M2 = 6
    INT32 = 7
    INT64 = 8
    OTHER = 9

    @classmethod
    def of(cls, dtype: str) -> Format:
        return cls.__members__.get(dtype.upper(), cls.OTHER)

    @property
    def width(self) -> int:
        return (1, 8, 4, 2, 2, 1, 1, 4, 8, 1)[self]

    @property
    def can_be_judged(self) -> bool:
        return self not in (Format.UNTYPED, Format.OTHER)

    def value_of(self, bits: int) -> float:
        """Return the number that an element's bits stand for."""
        if self is Format.FLOAT8_E4M3FN:
            exponent, fraction = bits >> 3 & 15, bits & 7
            size = math.ldexp(fraction + 8 * bool(exponent), max(exponent, 1) - 10)
            return math.nan if bits & 0x7F == 0x7F else -size if bits & 0x80 else size
        layout = "<" + "Bdffeeeiqb"[self]
        padding = struct.calcsize(layout) - self.width  # a short type is the high part of a longer one
        packed = bytes(padding) + (bits % 256**self.width).to_bytes(self.width, "little")
        value: float = struct.unpack(layout, packed)[0]
        return value


class Oddity(enum.IntEnum):
    NAN = 0  #: in integers, a value that was computed from the fill
    INFINITY = 1
    UNWRITTEN = 2


class Reason(enum.IntEnum):
    """Says why the recorder made a sighting."""

    REACHED_HOST = 1
    USED_AT_END = 2  #: one of the process's last launches was given the NaN
    COPIED_UNWRITTEN = 3  #: to the host
    ABOUT_TO_RUN = 4  #: it lists the odd inputs of a launch that is being captured
    MAY_HAVE_REACHED_HOST = 5  #: a launch that was given the NaN wrote a buffer of unknown type, which was copied


class OddElements(NamedTuple):
    """Says which launch left some odd elements in a buffer."""

    launch: Launch | None  #: None if that is unknown, or if no launch has written the buffer
    allocation: MemoryEvent
    first: int  #: the address of the first
    number: int
    format: Format
    replay: int  #: of the graph, if the launch was captured into one


class Role(NamedTuple):
    """Describes one of a launch's buffers that has odd elements. Their source may be in a buffer that it copies."""

    source: OddElements
    place: int  #: of its pointer in the launch's arguments
    format: Format
    oddity: Oddity


class Sighting(NamedTuple):
    reason: Reason
    seen: Event  #: the copy or the launch at which it was made
    roles: tuple[Role, ...]  #: what was seen and then, for a NaN, the odd inputs of the launch that made it

    @property
    def launch(self) -> Launch | None:
        return self.roles[0].source.launch

    @property
    def inputs(self) -> list[Role]:
        return [role for role in self.roles if role.oddity is not Oddity.NAN]
