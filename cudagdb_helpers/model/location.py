"""Describes where a fault is: its frames, and the source lines to show."""

from __future__ import annotations

from dataclasses import dataclass

from .reports import Frame


@dataclass(frozen=True)
class Mark:
    line: int
    start: int
    end: int


@dataclass(frozen=True)
class Excerpt:
    path: str
    lines: tuple[tuple[int, str], ...]
    mark: Mark | None
    changed: bool


@dataclass(frozen=True)
class FaultLocation:
    innermost: Frame
    own: Frame | None  #: the innermost frame in the user's own code
    frames: tuple[Frame, ...]
    launch: Frame | None
    is_host_call: bool = False  #: every device frame is a library's, so `own` is on the host
    listed_line: int | None = None  #: of a call that the line table has on another line than the one that is given
