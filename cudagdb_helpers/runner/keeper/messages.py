"""Defines what `cudafault` and its keeper send each other."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...model.captures import FaultSite, NanTrail, WantedLaunch


class Order(NamedTuple):
    """Tells a keeper what to take, and where to put it."""

    journals: Path
    pid: int
    folder: Path  #: for the replay's files
    file: Path | None  #: the capture's path or its folder, or None if none is to be kept
    limit: int  #: on the bytes of memory in that file
    wanted: WantedLaunch | None  #: None after a fault
    sequence: int  #: this and the next are a Moment of handover.h
    place: int


class Conclusion(NamedTuple):
    """Holds what the live stop adds to a capture."""

    site: FaultSite | None = None
    needed: Sequence[int] = ()  #: the addresses that the fault is known to read
    result: str | None = None  #: its explanation, as JSON
    nan: NanTrail | None = None  #: this and the next are as in a Capture
    tool: str | None = None


class Saved(NamedTuple):
    path: Path
    left_out: int  #: bytes of the launch's arrays
