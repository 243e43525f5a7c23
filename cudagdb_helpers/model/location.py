"""Describes where a fault is: its frames, and the source lines to show."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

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
    library: LibraryKernel | None = None  #: set if no device frame is the user's, so that `own` is on the host
    launchers: tuple[Frame, ...] = ()  #: the log's host frames, which may have no lines, from the launch's caller on
    in_graph: bool = False  #: by those frames, a graph's replay made the launch
    listed_line: int | None = None  #: of a call that the line table has on another line than the one that is given


@dataclass(frozen=True)
class Package:
    name: str
    version: str | None


class Compiler(Enum):
    INDUCTOR = auto()
    XLA = auto()


@dataclass(frozen=True)
class LibraryKernel:
    """Says where a fault is inside a kernel that the user didn't write, so that its maintainer can find the place."""

    kernel: str | None
    package: Package | None = None
    binary: str | None = None  #: the file that launched it
    frame: Frame | None = None  #: the innermost that has a line
    excerpt: Excerpt | None = None
    offset: int | None = None  #: of the instruction, in its function
    instruction: str | None = None
    compiler: Compiler | None = None  #: set if one made it from the user's own lines
    is_users: bool = False  #: it is not installed, but has no lines
