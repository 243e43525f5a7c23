"""Notice that a job has stalled, and decide from a look at it whether it hangs."""

from __future__ import annotations

import contextlib
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ...model.errors import FaultError, UnavailableError, tolerated
from ...model.explanation import Explanation
from ...model.hangs import JobFinding, Progress, Role
from ...model.runs import Cutoff
from ...recorder.folder import listing_of, running_in
from ...recorder.library import find_library
from ...recorder.timeline import Timeline
from ...render.hang import describe as wording
from ...toolchain import processes
from ..options import Options
from . import attach

_POLL = 0.25
_SHORTEST_STALL = 1  # a job that moves this often needs no debugger to show it
_QUIET_AFTER_FAULT = 10  # seconds
_FOR_CHILDREN = 5  # seconds
_BACK_OFF = 3  # times as long, before the next look at a job that was only slow


class HangError(FaultError):
    """The program hangs, so there is no use in running it again."""

    def __init__(self, explanation: Explanation) -> None:
        super().__init__("the program hangs")
        self.explanation = explanation


class Lookout:
    def __init__(self, folder: Path, family: Callable[[], set[int]], options: Options) -> None:
        self._folder, self._family, self._options = folder, family, options
        self._state, self._since, self._patience = self._activity(), time.monotonic(), options.stall
        self._usual = options.stall  # it grows in a job whose kernels are known to be slow
        self.job: JobFinding | None = None  #: by the latest look, unless the job has moved since
        self.seconds = 0.0  #: spent looking

    def _activity(self) -> object:
        """It changes with each launch, copy or finished wait, and while the driver writes a dump."""
        sizes = []
        with tolerated(OSError):
            sizes = [dump.stat().st_size for at in (self._folder, self._folder.parent) for dump in at.glob("*.core.*")]
        return sorted(sizes), [(path, one.events) for path, one in listing_of(self._folder).processes.items()]

    def _has_moved(self) -> bool:
        before, self._state = self._state, self._activity()
        if before != self._state:
            self._since, self._patience, self.job = time.monotonic(), self._usual, None
        return before != self._state

    def _is_computing(self) -> bool:
        """Whether the host is at work with no kernel outstanding, as when it starts. That needs no debugger."""
        try:
            find_library()
        except UnavailableError:  # so no launch is known
            return False
        if any(Timeline(path).outstanding_launch() for path in running_in(self._folder)):
            return False
        family = self._family()
        before = processes.cpu_seconds(family)
        time.sleep(_POLL)
        return processes.cpu_seconds(family) - before > _POLL / 5

    def check(self) -> bool:
        """Look if it is time to. Returns whether the job can never go on."""
        quiet = time.monotonic() - self._since
        if self._has_moved() or not self._options.stall or quiet < self._patience:
            return False
        if self._is_computing():
            self._patience = quiet + self._options.stall
            return False
        self._options.progress(wording.looking(quiet))
        self.look()
        if self.job and self.job.progress is not Progress.NEVER:
            self._options.progress(wording.left_running(self.job))
            self._patience = _BACK_OFF * (time.monotonic() - self._since)
            if any(member.role is Role.MOVING for member in self.job.members):
                self._usual = self._patience
        return self.job is not None and self.job.progress is Progress.NEVER

    def look(self) -> None:
        started = time.monotonic()
        self._has_moved()
        time.sleep(max(0, self._since + _SHORTEST_STALL - started))
        if self._has_moved():
            return
        job = attach.examine(self._family(), [self._folder], self._options)
        self.seconds += time.monotonic() - started
        is_alive = any(member.role is not Role.EXITED for member in job.members) and bool(self._family())
        self.job = job if not self._has_moved() and is_alive else None

    @property
    def stands_still(self) -> bool:
        return self.job is not None and self.job.progress is not Progress.SOME

    @property
    def is_blind(self) -> bool:
        return self.job is not None and any(member.role is Role.UNSEEN for member in self.job.members)

    def explanation(self) -> Explanation:
        """For a job that stands still and is about to be ended."""
        assert self.job
        return attach.explain_job(self.job, [self._folder], self._options)


def is_stuck_after_fault(journals: Path, written: Sequence[Path]) -> bool:
    """A sanitizer can deadlock while it tells several threads of a fault. By then it has nothing to add."""
    times = [one.failed_at / 1e9 for one in listing_of(journals).processes.values() if one.failed_at]
    changes = [path.stat().st_mtime for path in written if path.exists()]
    return bool(times) and time.time() - max(times + changes) > _QUIET_AFTER_FAULT


def supervise(
    process: subprocess.Popen[bytes], lookout: Lookout, options: Options, objection: Callable[[], Cutoff | None]
) -> Cutoff | None:
    """As `processes.finish`, but the job is looked at when it stalls and before it is ended. Raises HangError."""
    deadline = time.monotonic() + options.timeout
    try:
        while time.monotonic() < deadline + min(lookout.seconds, options.timeout):
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(min(_POLL, options.timeout))
                    _outlast_children(process)
                    return None
                if reason := objection():
                    return reason
                if lookout.check():
                    raise HangError(lookout.explanation())
            except KeyboardInterrupt:
                if not options.offer_look():
                    raise
                _look_on_request(lookout, options)
        lookout.look()
        if lookout.stands_still:
            raise HangError(lookout.explanation())
        return Cutoff.TIMEOUT if process.poll() is None else None
    finally:
        processes.end(process)


def _outlast_children(process: subprocess.Popen[bytes]) -> None:
    """Give the children of a program that has passed a little time to end too, since one may have yet to fault."""
    deadline = time.monotonic() + _FOR_CHILDREN
    while not process.returncode and processes.family_of(process) and time.monotonic() < deadline:
        time.sleep(_POLL / 5)


def _look_on_request(lookout: Lookout, options: Options) -> None:
    lookout.look()
    if lookout.stands_still:
        raise HangError(lookout.explanation())
    options.progress(wording.left_running(lookout.job) if lookout.job else wording.MOVED)
