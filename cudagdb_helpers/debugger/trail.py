"""Holds the path that `warp back` has logged, and the thread's place on it."""

from __future__ import annotations

import tempfile
from typing import NamedTuple, Sequence

from ..capture.replay import Replay
from ..diagnosis.path.route import Route
from ..diagnosis.path.thread_path import Moment, Position, ThreadPath
from ..diagnosis.stop.target import Target
from ..model.reports import Coords
from ..model.stops import Waypoint
from .gdb_api import focus


class Trail(NamedTuple):
    replay: Replay
    folder: tempfile.TemporaryDirectory[str] | None  #: the replay's, if it was captured for this
    route: Route
    target: Target  #: the fault that the replay stops at, after any waypoint
    path: ThreadPath
    thread: tuple[Coords, Coords]
    seconds: float  #: that the thread took to log it
    ends_at_fault: bool
    position: Position
    stop: object  #: gdb's event, at which the thread is at that position
    is_past: bool = False  #: the thread is a little past that position, in code that only steers and so isn't logged

    def is_at(self, stop: object) -> bool:
        """Return whether the position still holds: nothing has run since, and the focus is on the thread."""
        at = focus.current()
        return stop is self.stop and at is not None and (at.block, at.thread) == self.thread

    def way_to(self, moments: Sequence[Moment]) -> tuple[Waypoint, Position] | None:
        return self.route.waypoint(self.path, moments, self.target, self.thread)

    def moved_to(self, section: int, offset: int, stop: object) -> Trail | None:
        """Return the trail after a step to an instruction, or None if that has left the path."""
        if position := self.path.after(self.position, section, offset):
            return self._replace(position=position, stop=stop, is_past=False)
        only_steers = any(block.holds(section, offset) and not block.does_work for block in self.path.blocks)
        return self._replace(stop=stop, is_past=True) if only_steers else None
