"""Puts the recorder into the programs that cuda-gdb starts, and finds their journals."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
from pathlib import Path
from typing import Iterator

import gdb

from ...model.errors import FaultError
from ...model.events import ProcessFacts, Settings
from ...recorder import environment as variables
from ...recorder.folder import listing_of, timelines_in
from ...recorder.link import Link
from ...recorder.server import in_background
from ...recorder.timeline import Timeline
from ...render.session import stops
from ...toolchain import processes
from ..gdb_api.calls import environment, progress, variable
from ..gdb_api.calls import settings as gdb_settings

_PROGRESS_SECONDS = 5


class Recording:
    """Owns the link and the journals for as long as cuda-gdb runs, since a journal is useful after a disarm too."""

    def __init__(self) -> None:
        self.link = Link()
        atexit.register(self.link.close)
        self.journals = self.link.folder
        self.missing: str | None = None  #: why there is no recorder
        self._environment = contextlib.ExitStack()

    def apply(self, settings: Settings) -> None:
        """Load the recorder, with these settings, into every start of the program until `restore`."""
        self.restore()
        chosen = str(gdb.parameter("cudafault journals") or "")
        self.journals = Path(os.path.abspath(os.path.expanduser(chosen))) if chosen else self.link.folder
        applied = variables.applying(settings, variable)
        try:
            self.journals.mkdir(mode=0o700, parents=True, exist_ok=True)
            wanted = {**applied, **variables.recording(self.journals, settings, variable), **self.link.variables}
            self._environment.enter_context(environment(variables.keeping(wanted)))
            # The recorder counts a kernel's parameters by asking the driver about one too many.
            self._environment.enter_context(gdb_settings({"set cuda api_failures": "hide"}))
            self.missing = None
        except FaultError as error:
            self.missing = str(error)
        except OSError as error:
            self.missing = f"{self.journals} can't hold its journals: {error.strerror}"
        if self.missing:
            self._environment.enter_context(environment({**applied, **variables.without_recorder(settings)}))

    def restore(self) -> None:
        self._environment.close()

    def timeline(self, pid: int) -> Timeline | None:
        return next(reversed(timelines_in(self.journals, pid)), None)

    def _started_since(self, nanoseconds: int) -> list[ProcessFacts]:
        return [process for process in listing_of(self.journals).processes.values() if process.started > nanoseconds]

    def device_error(self, since: int) -> int | None:
        """Return a kernel's error that a process got, of those that were started since a time in nanoseconds."""
        return next((process.error for process in self._started_since(since) if process.error), None)

    @contextlib.contextmanager
    def reporting_progress(self) -> Iterator[None]:
        """Print the number of launches while it grows, to show that a long run has not hung."""
        finished, since = threading.Event(), time.time_ns()

        def report() -> None:
            printed = 0
            while not finished.wait(_PROGRESS_SECONDS):
                if (launches := sum(process.launches for process in self._started_since(since))) > printed:
                    progress(stops.launches_so_far(printed := launches))

        in_background(report)
        try:
            yield
        finally:
            finished.set()

    def discard_journals(self) -> None:
        for journal in self.link.folder.glob("*.journal"):
            journal.unlink()

    def job(self) -> set[int]:
        """Return the processes that were started with the recorder, and their children."""
        return processes.marked(os.fsencode("{}={}\0".format(*next(iter(self.link.variables.items())))))

    def end_job(self) -> None:
        processes.terminate(self.job)
