"""Describes a table of a warp's lanes."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import Union

from .facts import Missing
from .kinds import Cause, LaneState
from .reports import Coords


class Address(int):
    """Marks an integer that is shown in hexadecimal."""


class Standing(Enum):
    """Says where an access is, relative to its array."""

    IN_BOUNDS = auto()
    PAST_END = auto()
    BEFORE_START = auto()
    BEFORE_ALLOCATION = auto()


class Heading(Enum):
    """Names a column that no expression in the source does."""

    INDEX = auto()
    ADDRESS = auto()
    ACCESS = auto()


Cell = Union[int, str, Standing, Cause, Missing, None]


@dataclass(frozen=True)
class LaneRow:
    number: int
    thread: Coords
    state: LaneState
    cells: tuple[Cell, ...] = ()
    faults: bool = False
    why_missing: Missing | None = None  #: why the lane is unreadable


@dataclass(frozen=True)
class LaneTable:
    block: Coords
    block_size: Coords
    focus: int
    thread: Coords  #: the one in focus
    columns: tuple[str | Heading, ...]
    rows: tuple[LaneRow, ...]


def thread_columns(block_size: Coords) -> dict[str, int]:
    """Return the columns that every table starts with, and the axis of each."""
    return {f"threadIdx.{'xyz'[axis]}": axis for axis, size in enumerate(block_size) if not axis or size > 1}
