"""Drives `cudafault watch`: runs a job once, as it would have run, and keeps the evidence of a fault."""

import contextlib
import functools
import math
import os
import shutil
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...model.errors import FaultError, UnavailableError, internal, tolerated
from ...model.events import GuardSide, Settings
from ...model.explanation import Explanation
from ...model.results import EXIT_STATUS, Result, joined
from ...model.runs import Dump
from ...recorder import environment
from ...recorder.folder import hide_secrets, listing_of, running_in
from ...recorder.timeline import Timeline
from ...recorder.watched_folder import DUMP, contents_of
from ...render.formats import text
from ...render.formats.for_tools import formatted
from ...render.hang import describe
from ...render.result import result_of
from ...render.session import runs as wording
from ...render.session import watching as watch_wording
from ...toolchain import processes
from ..execute.find_program import resolve
from ..execute.single_run import dump_variables
from ..hang import look_command
from ..hang.detect import StallDetector
from ..options import Options
from ..output_folder import RESULT
from . import explain_folder, job, own_dumps
from .folders import own_folder
from .pruning import Pruner
from .replays import Replays

OVERDUE_SECONDS = 300  #: for which a kernel may be outstanding before the watcher reports it
_TICK = 0.5
_MARK_NANOSECONDS = 400_000  # on average, marks are at least this far apart, so that they cost about 1%
_TICKS_BETWEEN_CHECKS = 20
#: Is given the program, its variables and a function to call once it has started. It returns the exit status.
JobRunner = Callable[[Sequence[str], Mapping[str, str], Callable[[], None]], int]


class Watched(NamedTuple):
    status: int  #: the job's, which is negative for a signal
    result: Result | None  #: None if no fault was seen
    folder: Path | None  #: the evidence, if any was kept


class _Observer(threading.Thread):
    """Reads the job's journals while the main thread passes signals on. It attaches only if the user has asked."""

    def __init__(self, folder: Path, options: Options, guard: GuardSide, scans: bool) -> None:
        super().__init__(daemon=True)
        self.folder, self.options, self.guard = folder, options, guard
        self.family = functools.partial(processes.marked, os.fsencode(folder))  # its variables name the folder
        self._detector = StallDetector(folder, self.family, options)
        self._has_ended, self._has_reported = threading.Event(), False
        self._has_named_nan = not scans
        self._quiet: dict[str, tuple[int, float]] = {}  # each journal's launches, and since when it has had so many
        self.pruner = Pruner(folder)
        self.hang: Explanation | None = None  #: if it ended the job
        self.nan: Explanation | None = None

    def run(self) -> None:
        ticks = 0
        while not self._has_ended.wait(_TICK):
            ticks += 1
            with tolerated(Exception):  # no trouble of ours may reach the job
                self.pruner.prune()
                look_command.answer_requests(self.folder, self.options)
                if not self._has_named_nan:
                    self._report_nan()
                if not self._has_reported and not ticks % _TICKS_BETWEEN_CHECKS:
                    self._report_if_overdue()
                if self.options.stall and self._detector.check():
                    return self._end_hung_job()

    def stop(self) -> None:
        self._has_ended.set()

    def finish(self) -> None:
        self.stop()
        self.join()
        self.pruner.prune()

    def _report_nan(self) -> None:
        """Explain the first NaN while the journal still has its surroundings, since the job may run for days yet."""
        if sighted := explain_folder.first_nan(contents_of([self.folder])):
            self._has_named_nan = True
            self.nan = explain_folder.of_sighting(sighted, self.options)
            self.options.say(watch_wording.nan_seen(text.title(result_of(self.nan)["faults"][0]), self.folder.parent))

    def _report_if_overdue(self) -> None:
        for path, process in running_in(self.folder).items():
            launches, since = self._quiet.get(path, (None, 0))
            if launches != process.launches:
                self._quiet[path] = process.launches, time.monotonic()
            elif time.monotonic() - since > OVERDUE_SECONDS:
                self._quiet[path] = process.launches, math.inf  # to read a journal is slow, so that is done once
                if launch := Timeline(path).outstanding_launch():
                    self._has_reported = True
                    return self.options.say(watch_wording.overdue(process, launch, OVERDUE_SECONDS, self.folder))

    def _end_hung_job(self) -> None:
        assert self._detector.job
        is_guarded = self.guard and listing_of(self.folder).processes
        doubt = wording.hung_with_guards(self.guard, self._detector.job) if is_guarded else None
        self.hang = Explanation(notices=(doubt,)) if doubt else self._detector.explanation()
        processes.terminate(self.family)


def watch(
    program: Sequence[str],
    options: Options,
    guard: GuardSide = GuardSide.NONE,
    dump: Dump = Dump.NONE,
    scans: bool = False,
    run: JobRunner = job.run,
) -> Watched:
    """Run the job to its end. Any explanation goes to `options.progress` too."""
    resolve(program)
    folder, given = own_folder(options.out), job.own_variables()
    observer = _Observer(folder, options, guard, scans)
    settings = Settings(unpooled=bool(guard), guard=guard, marks=True, quarantine=options.quarantine, scans=scans)
    with contextlib.closing(Replays(folder, options)) as replays:
        variables = {**given, **_variables(folder, given, settings, dump, options), **replays.variables}
        return _watch(functools.partial(run, program, variables), own_dumps.are_set(variables), observer, replays)


def _watch(run: Callable[[Callable[[], None]], int], has_dump: bool, observer: _Observer, replays: Replays) -> Watched:
    folder, options, result = observer.folder, observer.options, None
    try:
        status = run(observer.start)
    except BaseException:
        observer.stop()
        _discard(folder, options)
        raise
    try:
        observer.finish()
        status = EXIT_STATUS[observer.hang.verdict] if observer.hang else status
        hide_secrets(folder)
        replays.finish()
        if own_dumps.are_set(given := job.own_variables()):
            own_dumps.link_into(folder, given)
        result = _conclude(observer, bool(status), replays.explanations, has_dump)
    except (Exception, KeyboardInterrupt) as error:  # the status is the job's, whatever happens to its explanation
        if isinstance(error, Exception):
            options.say(f"cudafault: {error if isinstance(error, (FaultError, OSError)) else internal(error)}")
        options.say(watch_wording.evidence_kept(folder.parent))
    return Watched(status, result, folder.parent if folder.exists() else None)


def _variables(folder: Path, given: dict[str, str], settings: Settings, dump: Dump, options: Options) -> dict[str, str]:
    variables = {**environment.applying(settings, given.get), "CUDAFAULT_MARK_INTERVAL": str(_MARK_NANOSECONDS)}
    if dump == Dump.FULL and not own_dumps.are_set(given):
        variables.update(dump_variables(folder / DUMP, dump))
    elif dump == Dump.FULL:
        variables["CUDA_ENABLE_COREDUMP_ON_EXCEPTION"] = "1"
    try:
        variables.update(environment.recording(folder, settings, given.get), CUDAFAULT_SILENT="1")
    except UnavailableError as error:
        options.say(wording.no_recorder(str(error)).message)
    return variables


def _conclude(observer: _Observer, has_failed: bool, replayed: dict[str, Explanation], has_dump: bool) -> Result | None:
    """Explain what the job has left, or else say what its passing doesn't show."""
    folder, options = observer.folder, observer.options
    contents = contents_of([folder])
    sighted = None if observer.nan else explain_folder.first_nan(contents, has_failed)
    nan = explain_folder.of_sighting(sighted, options) if sighted else observer.nan
    if seen := list(map(result_of, filter(None, (nan, observer.hang)))):  # neither leaves a dump or a capture
        (folder / RESULT).write_text(text.to_json(joined(*seen)) + "\n")
    if observer.hang:
        options.say(describe.ENDED)
    if seen or contents.may_hold_fault:
        dropped = observer.pruner.failures_dropped
        notices = [watch_wording.failures_dropped(dropped)] if dropped else []
        explain_folder.note_versions(folder, options)
        result = explain_folder.explain([folder], options, notices, replayed)
        options.say(formatted(result, verbose=options.verbose))
        options.say(watch_wording.evidence_kept(folder.parent))
        return result
    if unrecorded := len(contents.unread) + len(contents.stopped):
        options.say(wording.unrecorded(unrecorded).message)
    if observer.guard and has_dump:
        options.say(watch_wording.PASS_PROVES_NOTHING)
    if observer.pruner.unguarded:
        options.say(wording.unguarded(observer.pruner.unguarded).message)
    if observer.pruner.unscanned:
        options.say(watch_wording.unscanned(observer.pruner.unscanned, observer.pruner.scanned, observer.guard))
    if running_in(folder):
        options.say(watch_wording.outlived(folder.parent))
    # A rank that another's fault took down is part of the evidence, and a child that lives on may yet have one.
    elif not (options.out and (has_failed or observer.family())):
        _discard(folder, options)
    return None


def _discard(folder: Path, options: Options) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if not options.out:
        with tolerated(OSError):  # another rank is using it
            folder.parent.rmdir()
