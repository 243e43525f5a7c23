"""Reads what a run leaves, its logs, journals and dumps, into its `Outcome`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...diagnosis.launch import tma, which_launch
from ...diagnosis.nan import which_sighting
from ...diagnosis.races import stream_order
from ...model.errors import FaultError, InputError, tolerated
from ...model.events import FAILED_ASSERT, Ending
from ...model.runs import Cutoff, Outcome, RunSpec, Sighted, SuspectLaunches
from ...model.secrets import hidden_in
from ...model.sightings import Reason
from ...recorder import library
from ...recorder.folder import journals_in, listing_of
from ...recorder.timeline import Timeline, failing_order
from ...reports import reading
from ..keeper.service import Keeper, KeeperService
from ..output_folder import tail
from .race_checks import RaceChecks

_SEARCHED_OUTPUT = 1 << 20


class RunFiles(NamedTuple):
    journals: Path  #: a folder
    log: Path | None  #: the sanitizer's
    dump: Path | None  #: what the name of each dump starts with
    output: Path


def unrecorded_among(family: set[int], journals: Path) -> Iterator[int]:
    """Yield the running processes that have loaded the CUDA driver out of the recorder's reach.

    The recorder follows a child through `exec` and `posix_spawn`, and one that can't write its journal leaves an empty
    file. That leaves a child started in another way with an environment of its own, and one that can't see the folder.
    """
    recorded = {path.name.partition("-")[0] for path in journals_in(journals)}
    for pid in (pid for pid in family if str(pid) not in recorded):
        with tolerated(OSError):
            mapped = Path(f"/proc/{pid}/maps").read_bytes()
            can_write = os.stat(f"/proc/{pid}").st_uid == os.geteuid() and os.path.isdir(f"/proc/{pid}/root{journals}")
            is_reached = library.NAME.encode() in mapped and can_write
            if b"/libcuda.so" in mapped and not is_reached and os.path.exists(f"/proc/{pid}/exe"):
                yield pid


def add_replay(run: Outcome, keeper: Keeper, journals: Path) -> None:
    """Wait for a run's keeper, and note whether it holds a launch that can be replayed."""
    try:
        keeper.replay()
        run.replayable = next(reversed(listing_of(journals, keeper.pid).processes))
    except FaultError as error:
        run.no_replay = error


def add_races(run: Outcome, races: RaceChecks, service: KeeperService, journals: Path) -> None:
    """Add the checks on replays. The launch that one has found a fault in becomes the run's, unless it had another."""
    run.races = races.summary()
    if races.guilty and (run.found_fault or service.keeper):
        races.guilty.keeper.close()
        run.races = run.races._replace(tool=None)
    elif races.guilty:
        service.keeper, tool, log, run.report = races.guilty
        service.keeper.amend(tool=tool)
        add_replay(run, service.keeper, journals)
        run.logs = [str(log)]


def has_nan(spec: RunSpec, journals: Path) -> bool:
    """Return whether a running program has brought a NaN to the host that is a fault, however it ends."""
    sighting = (path for path, process in listing_of(journals).processes.items() if process.last_sighting)
    return any(which_sighting.guilty(Timeline(path), excused=spec.excused) for path in sighting)


def _add_sightings(run: Outcome, printed: str) -> None:
    """Note the first sighting that is a fault, and the first that may be. Our own settings may cause a failure."""
    found = []
    has_failed = run.failed and run.device_error in (None, FAILED_ASSERT) and not run.crash
    for timeline in map(Timeline, run.journals):
        sighting = which_sighting.guilty(timeline, has_failed, run.spec.excused, printed)
        if sighting and (sighting.reason is not Reason.USED_AT_END or run.device_error):
            found.append(Sighted(timeline.path, sighting))
        elif doubtful := sighting or which_sighting.unwritten_copy(timeline, run.failed):
            run.suspected = run.suspected or Sighted(timeline.path, doubtful)
        run.has_unexplained_nan |= which_sighting.is_unexplained(timeline, printed)
    if run.device_error and not has_failed:  # an assert may be the test for a NaN, but no other fault is
        return
    run.sighted = min(found, key=lambda each: (each.sighting.launch or each.sighting.seen).time, default=None)


def fill_in(run: Outcome, files: RunFiles) -> None:
    """Complete an outcome from its run's files."""
    lines = tail(files.output, 2000).strip().splitlines()
    run.last_line = hidden_in(lines[-1], run.spec.program.command)[-200:] if lines else "(no output)"
    for path in filter(None, (files.log, files.output)):
        before = run.report.faults
        with tolerated(InputError):  # the program may print nothing, or binary data
            reading.read_file(str(path), run.report).drop_threadless_messages()
            if run.report.faults != before:
                run.logs.append(str(path))
    listing = listing_of(files.journals)
    run.journals = listing.processes
    run.unrecorded += len(listing.unread) + len(listing.stopped)
    run.dumps = _whole_dumps(files.dump, run.cutoff) if files.dump else []
    printed = tail(files.output, _SEARCHED_OUTPUT)
    run.printed_nans = which_sighting.printed_nans(printed)
    if run.spec.settings.scans and not run.spec.wanted:
        _add_sightings(run, printed)
    if run.spec.is_plain and not run.found_fault:
        timelines = [Timeline(path) for path, process in run.journals.items() if process.has_several_streams]
        run.early_reuse = next((timeline.path for timeline in timelines if stream_order.first_in(timeline)), None)
        run.has_checked_streams = bool(timelines) and all(map(stream_order.can_check, timelines))
    if run.found_fault:
        run.suspects = _suspects(run)
    elif run.failed:
        run.shared_sizes = frozenset(share.value for path in run.journals for share in Timeline(path).shares())
    elif run.passed:
        run.has_left_kernel_running = _has_left_kernel_running(run)


def _whole_dumps(prefix: Path, cutoff: Cutoff | None) -> list[Path]:
    """Return the dumps, oldest first and made private. Those that can't be whole are deleted."""
    paths = sorted(prefix.parent.glob(prefix.name + "*"), key=os.path.getmtime)
    for path in paths:
        path.chmod(0o600)
        if cutoff == Cutoff.DISK_FULL or not path.stat().st_size:
            path.unlink()
    return [path for path in paths if path.exists()]


def _suspects(run: Outcome) -> SuspectLaunches:
    paths = [path for path, facts in run.journals.items() if not run.dumps or run.dumps[0].suffix == f".{facts.pid}"]
    if not paths:
        return SuspectLaunches()
    timeline = Timeline(run.replayable or min(paths, key=lambda path: failing_order(run.journals[path])))
    launches = tuple(which_launch.suspects(timeline))
    return SuspectLaunches(
        timeline.path,
        which_launch.trapped_record(timeline),
        launches,
        timeline.process.launches,
        are_from_python=any(timeline.stack(launch.stack).python for launch in launches),
        have_oversized_tensor_map=any(tma.all_too_large(timeline, launch) for launch in launches),
    )


def _has_left_kernel_running(run: Outcome) -> bool:
    """Return whether a process ended with a kernel in flight. The recorder waits at `exit`, but not at `_exit`."""
    cut_off = (path for path, process in run.journals.items() if process.launches and process.ending != Ending.EXITED)
    return any(Timeline(path).outstanding_launch() for path in cut_off)
