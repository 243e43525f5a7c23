"""Drives `cudafault watch`: runs a job once, as it would have run, and keeps the evidence of a fault."""

import contextlib
import functools
import math
import os
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from ...model.errors import FaultError, InputError, UnavailableError, internal, tolerated
from ...model.events import GuardSide, Settings
from ...model.explanation import Explanation
from ...model.results import EXIT_STATUS, joined
from ...model.runs import Dump
from ...recorder import environment
from ...recorder.folder import hide_secrets, listing_of, running_in
from ...recorder.timeline import Timeline
from ...recorder.watched_folder import DUMP, PREFIX, contents_of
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
from .pruning import Pruner
from .replays import Replays

OVERDUE_SECONDS = 300  #: for which a kernel may be outstanding before the watcher reports it
_TICK = 0.5
_MARK_NANOSECONDS = 400_000  # on average, marks are at least this far apart, so that they cost about 1%
_TICKS_BETWEEN_CHECKS = 20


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

    def finish(self) -> None:
        self._has_ended.set()
        self.join()
        self.pruner.prune()

    def _report_nan(self) -> None:
        """Explain the first NaN while the journal still has its surroundings, since the job may run for days yet."""
        if sighted := explain_folder.first_nan(contents_of([self.folder])):
            self._has_named_nan = True
            self.nan = explain_folder.of_sighting(sighted, self.options)
            self.options.progress(
                watch_wording.nan_seen(text.title(result_of(self.nan)["faults"][0]), self.folder.parent)
            )

    def _report_if_overdue(self) -> None:
        for path, process in running_in(self.folder).items():
            launches, since = self._quiet.get(path, (None, 0))
            if launches != process.launches:
                self._quiet[path] = process.launches, time.monotonic()
            elif time.monotonic() - since > OVERDUE_SECONDS:
                self._quiet[path] = process.launches, math.inf  # to read a journal is slow, so that is done once
                if launch := Timeline(path).outstanding_launch():
                    self._has_reported = True
                    return self.options.progress(watch_wording.overdue(process, launch, OVERDUE_SECONDS, self.folder))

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
) -> int:
    """Return the status to end with, which is negative for a signal. Any explanation goes to `options.progress`."""
    resolve(program)
    folder, given = _own_folder(options.out), job.own_variables()
    observer = _Observer(folder, options, guard, scans)
    settings = Settings(unpooled=bool(guard), guard=guard, marks=True, quarantine=options.quarantine, scans=scans)
    with contextlib.closing(Replays(folder, options)) as replays:
        variables = {**given, **_variables(folder, given, settings, dump, options), **replays.variables}
        return _watch(program, variables, observer, replays)


def _watch(program: Sequence[str], variables: dict[str, str], observer: _Observer, replays: Replays) -> int:
    folder, options = observer.folder, observer.options
    try:
        status = job.run(program, variables, observer.start)
    except BaseException:
        _discard(folder, options)
        raise
    try:
        observer.finish()
        status = EXIT_STATUS[observer.hang.verdict] if observer.hang else status
        hide_secrets(folder)
        replays.finish()
        if own_dumps.are_set(given := job.own_variables()):
            own_dumps.link_into(folder, given)
        _conclude(observer, bool(status), replays.explanations, has_dump=own_dumps.are_set(variables))
    except (Exception, KeyboardInterrupt) as error:  # the status is the job's, whatever happens to its explanation
        if isinstance(error, Exception):
            options.progress(f"cudafault: {error if isinstance(error, (FaultError, OSError)) else internal(error)}")
        options.progress(watch_wording.evidence_kept(folder.parent))
    return status


def _variables(folder: Path, given: dict[str, str], settings: Settings, dump: Dump, options: Options) -> dict[str, str]:
    variables = {**environment.applying(settings, given.get), "CUDAFAULT_MARK_INTERVAL": str(_MARK_NANOSECONDS)}
    if dump == Dump.FULL and not own_dumps.are_set(given):
        variables.update(dump_variables(folder / DUMP, dump))
    elif dump == Dump.FULL:
        variables["CUDA_ENABLE_COREDUMP_ON_EXCEPTION"] = "1"
    try:
        variables.update(environment.recording(folder, settings, given.get), CUDAFAULT_SILENT="1")
    except UnavailableError as error:
        options.progress(wording.no_recorder(str(error)).message)
    return variables


def _conclude(observer: _Observer, has_failed: bool, replayed: dict[str, Explanation], has_dump: bool) -> None:
    folder, options = observer.folder, observer.options
    contents = contents_of([folder])
    sighted = None if observer.nan else explain_folder.first_nan(contents, has_failed)
    nan = explain_folder.of_sighting(sighted, options) if sighted else observer.nan
    if seen := list(map(result_of, filter(None, (nan, observer.hang)))):  # neither leaves a dump or a capture
        (folder / RESULT).write_text(text.to_json(joined(*seen)) + "\n")
    if observer.hang:
        options.progress(describe.ENDED)
    if seen or contents.may_hold_fault:
        dropped = observer.pruner.failures_dropped
        notices = [watch_wording.failures_dropped(dropped)] if dropped else []
        options.progress(
            formatted(explain_folder.explain([folder], options, notices, replayed), verbose=options.verbose)
        )
        return options.progress(watch_wording.evidence_kept(folder.parent))
    if unrecorded := len(contents.unread) + len(contents.stopped):
        options.progress(wording.unrecorded(unrecorded).message)
    if observer.guard and has_dump:
        options.progress(watch_wording.PASS_PROVES_NOTHING)
    if observer.pruner.unguarded:
        options.progress(wording.unguarded(observer.pruner.unguarded).message)
    if observer.pruner.unscanned:
        options.progress(watch_wording.unscanned(observer.pruner.unscanned, observer.pruner.scanned, observer.guard))
    if running_in(folder):
        return options.progress(watch_wording.outlived(folder.parent))
    # A rank that another's fault took down is part of the evidence, and a child that lives on may yet have one.
    if not (options.out and (has_failed or observer.family())):
        _discard(folder, options)


def _discard(folder: Path, options: Options) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if not options.out:
        with tolerated(OSError):  # another rank is using it
            folder.parent.rmdir()


def _own_folder(chosen: str | None) -> Path:
    """Make this watcher's folder, since every rank may have a watcher. The current folder may be read-only."""
    name = time.strftime("cudafault-%Y%m%d-%H%M%S")
    try:
        return _new_folder_in(Path(chosen or name).absolute())
    except OSError as error:
        if chosen:
            raise InputError(f"{chosen}: can't be used for evidence: {error.strerror}") from None
    return _new_folder_in(Path(tempfile.mkdtemp(prefix=f"{name}-")))


def _new_folder_in(out: Path) -> Path:
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{PREFIX}{socket.gethostname()}-", dir=out))
