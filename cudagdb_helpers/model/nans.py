"""Describes a NaN, or a use of memory that was never written, in the user's terms."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from .context import Element, Producer, Unwritten
from .reports import Frame
from .sightings import Reason


class Arithmetic(Enum):
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    SQUARE_ROOT = auto()
    LOGARITHM = auto()
    SINE = auto()  #: or a cosine
    CONSTANT = auto()  #: the code chooses a NaN, as a math function does for an argument outside its domain


class Operation(NamedTuple):
    """Holds the arithmetic by which one lane makes a NaN."""

    arithmetic: Arithmetic
    operands: tuple[float, ...] = ()


class Arrival(NamedTuple):
    """Says why a NaN matters."""

    reason: Reason
    frame: Frame | None


@dataclass(frozen=True)
class Nan:
    output: Element | None  #: the first NaN that the launch left
    producer: Producer | None
    is_replayed: bool = False  #: so it is known whether its inputs or one of its instructions are to blame
    has_instruction: bool = False
    operation: Operation | None = None
    operand_texts: tuple[str, ...] = ()  #: from the source
    inputs: tuple[tuple[Element, float], ...] = ()  #: that element of each input, for a kernel that goes by elements
    unwritten: tuple[Unwritten, ...] = ()  #: unless it was replayed, these are only among its inputs
    arrival: Arrival | None = None
