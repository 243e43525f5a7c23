"""Notices that a job has stalled, and samples it to decide whether it hangs."""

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
_BACK_OFF = 3  # times as long, before the next sample of a job that was only slow


class HangError(FaultError):
    """The program hangs, so there is no use in running it again."""

    def __init__(self, explanation: Explanation) -> None:
        super().__init__("the program hangs")
        self.explanation = explanation


class StallDetector:
    def __init__(self, folder: Path, family: Callable[[], set[int]], options: Options) -> None:
        self._folder, self._family, self._options = folder, family, options
        self._state, self._since = self._activity(), time.monotonic()
        self._quiet_limit = self._usual_limit = options.stall  # the usual one grows if kernels prove to be slow
        self.job: JobFinding | None = None  #: by the latest samples, unless the job has moved since
        self._sampling_seconds = 0.0

    def _activity(self) -> object:
        """Return a value that changes with each launch, copy or finished wait, and while the driver writes a dump."""
        sizes = []
        with tolerated(OSError):
            sizes = [dump.stat().st_size for at in (self._folder, self._folder.parent) for dump in at.glob("*.core.*")]
        return sorted(sizes), [(path, facts.events) for path, facts in listing_of(self._folder).processes.items()]

    def _has_moved(self) -> bool:
        before, self._state = self._state, self._activity()
        if before != self._state:
            self._since, self._quiet_limit, self.job = time.monotonic(), self._usual_limit, None
        return before != self._state

    def _is_computing(self) -> bool:
        """Return whether the host is at work with no kernel outstanding, as when it starts. This needs no debugger."""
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
        """Sample the job if it has been quiet for long enough, and return whether it can never go on."""
        quiet = time.monotonic() - self._since
        if self._has_moved() or not self._options.stall or quiet < self._quiet_limit:
            return False
        if self._is_computing():
            self._quiet_limit = quiet + self._options.stall
            return False
        self._options.say(wording.looking(quiet))
        self._sample()
        if self.job and self.job.progress is not Progress.NEVER:
            self._options.say(wording.left_running(self.job))
            self._quiet_limit = _BACK_OFF * (time.monotonic() - self._since)
            if any(member.role is Role.MOVING for member in self.job.members):
                self._usual_limit = self._quiet_limit
        return self.job is not None and self.job.progress is Progress.NEVER

    def _sample(self) -> None:
        started = time.monotonic()
        self._has_moved()
        time.sleep(max(0, self._since + _SHORTEST_STALL - started))
        if self._has_moved():
            return
        job = attach.examine(self._family(), [self._folder], self._options)
        self._sampling_seconds += time.monotonic() - started
        is_alive = any(member.role is not Role.EXITED for member in job.members) and bool(self._family())
        self.job = job if not self._has_moved() and is_alive else None

    @property
    def is_blind(self) -> bool:
        return self.job is not None and any(member.role is Role.UNSEEN for member in self.job.members)

    def explanation(self) -> Explanation:
        """Explain a job that makes no progress, before it is ended."""
        assert self.job
        return attach.explain_job(self.job, [self._folder], self._options)

    def supervise(self, process: subprocess.Popen[bytes], reason_to_end: Callable[[], Cutoff | None]) -> Cutoff | None:
        """Wait as `processes.finish` does, but sample the job at a stall and at the timeout. Raise if it hangs."""
        timeout, started = self._options.timeout, time.monotonic()
        try:
            while time.monotonic() - started < timeout + min(self._sampling_seconds, timeout):
                try:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(min(_POLL, timeout))
                        _outlast_children(process)
                        return None
                    if reason := reason_to_end():
                        return reason
                    if self.check():
                        raise HangError(self.explanation())
                except KeyboardInterrupt:
                    if not self._options.offer_look():
                        raise
                    self._raise_if_still()
                    self._options.say(wording.left_running(self.job) if self.job else wording.MOVED)
            self._raise_if_still()
            return Cutoff.TIMEOUT if process.poll() is None else None
        finally:
            processes.end(process)

    def _raise_if_still(self) -> None:
        self._sample()
        if self.job and self.job.progress is not Progress.SOME:
            raise HangError(self.explanation())


def is_stuck_after_fault(journals: Path, written: Sequence[Path]) -> bool:
    """Return whether a sanitizer has gone quiet after a fault. It can deadlock as it reports one to several threads."""
    times = [facts.failed_at / 1e9 for facts in listing_of(journals).processes.values() if facts.failed_at]
    changes = [path.stat().st_mtime for path in written if path.exists()]
    return bool(times) and time.time() - max(times + changes) > _QUIET_AFTER_FAULT


def _outlast_children(process: subprocess.Popen[bytes]) -> None:
    """Give the children of a program that has passed a little time to end too, since one may have yet to fault."""
    deadline = time.monotonic() + _FOR_CHILDREN
    while not process.returncode and processes.family_of(process) and time.monotonic() < deadline:
        time.sleep(_POLL / 5)
