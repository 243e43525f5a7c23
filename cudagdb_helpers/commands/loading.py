"""Implements the plugin commands that load, list and select faults."""

from __future__ import annotations

import io
import os
import select
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Sequence

import gdb

from ..capture import archive
from ..capture.replay import Replay
from ..debugger.actions import fault_run, replays
from ..debugger.gdb_api import calls, focus
from ..debugger.session import session
from ..diagnosis.explain.pipeline import Evidence, explain
from ..diagnosis.launch.which_launch import trapped_record
from ..model.errors import FaultError, InputError, UnavailableError, tolerated
from ..model.explanation import Explanation
from ..model.reports import Report
from ..recorder.journal import is_journal
from ..recorder.timeline import Timeline, first_to_fail
from ..recorder.watched_folder import failures_under
from ..render.session import notices, watching
from ..render.session.replays import loaded
from ..reports import reading
from .arguments import Arguments
from .catalog import PASTE_GAP

_unpacked: list[tempfile.TemporaryDirectory[str]] = []  # the folder of the latest capture, which lasts while it is here


def explain_loaded() -> Explanation:
    evidence, replaying = Evidence(session.sources(), session.report), session.replaying
    if replaying and replaying.replay.capture.nan:  # no record says as much as its trail
        evidence = replace(evidence, timeline=replaying.timeline, replay=replaying.replay)
    return explain(evidence)


def _list(arguments: Arguments) -> Explanation:
    if not session.report.sites:
        raise FaultError("No faults are loaded; use `fault load FILE`.")
    return explain_loaded()


def _adopt(report: Report, journals: Sequence[Timeline] = ()) -> Explanation:
    if not report.sites:
        explanation = explain(Evidence(session.sources(), report))
        return explanation.with_notices(notices.EARLIER_FAULTS_KEPT) if session.report.sites else explanation
    replays.leave()
    session.report, session.journals = report, list(journals)
    session.select(next((n for n, fault in enumerate(report.faults, 1) if fault.first.thread), 1))
    return explain_loaded()


def _load(arguments: Arguments) -> Explanation:
    whole = os.path.expanduser(arguments.text)
    paths = [whole] if os.path.exists(whole) else gdb.string_to_argv(arguments.text)
    if not paths:
        raise arguments.usage_error()
    paths = [os.path.expanduser(path) for path in paths]
    if len(paths) == 1 and archive.is_capture(paths[0]):
        return _load_capture(paths[0])
    return _load_watched(paths) if all(map(os.path.isdir, paths)) else _load_files(paths)


def _load_capture(path: str) -> Explanation:
    folder = tempfile.TemporaryDirectory(prefix="cudafault-")  # which deletes itself if the file is refused
    explanation = adopt_replay(archive.unpack(path, Path(folder.name)))
    _unpacked[:] = [folder]
    return explanation


def adopt_replay(replay: Replay, report: Report | None = None) -> Explanation:
    """Make a replay the program. `report` is a sanitizer's, if one has run on it."""
    if session.replay:
        fault_run.end_program()
    replays.enter(replay)
    session.report, session.journals, session.selected = report or replay.report(), [], 0
    if not session.report.sites:
        return Explanation(notices=(loaded(replay.capture),))
    session.select(1)
    return explain_loaded().with_notices(loaded(replay.capture))


def _load_watched(paths: list[str]) -> Explanation:
    """Load the capture or the journal of the first process to fail. Opening a dump would end a session."""
    failures = failures_under(paths)
    if not failures:
        raise InputError(f"{paths[0]}: this folder has no kernel fault from `cudafault watch`; try `cudafault explain`")
    first = failures[0]
    if first.capture and not calls.program_path():
        return _load_capture(str(first.capture))
    explanation = _load_files([first.journal]) if first.journal else explain_loaded()
    if len(failures) > 1:
        explanation = explanation.with_notices(watching.failed_first(failures))
    return explanation.with_notices(watching.dump_to_open(first)) if first.dump and not calls.is_dump() else explanation


def _load_files(paths: list[str]) -> Explanation:
    journals = [Timeline(path) for path in paths if is_journal(path)]
    report, refused = reading.read_files([path for path in paths if not is_journal(path)])
    if len(refused) == len(set(paths)):
        raise refused[paths[0]]
    report.refused += map(str, refused.values())
    if journals and not report.sites and not calls.is_dump() and (trap := trapped_record(first_to_fail(journals))):
        report.add(trap)
    if not report.sites and len(journals) == len(paths):
        replays.leave()
        session.journals = journals
        timeline = None if session.report.sites or calls.is_dump() else first_to_fail(journals)
        explanation = explain(Evidence(session.sources(), session.report, timeline))
        return replace(explanation, report=Report(), notices=(notices.journals_loaded(len(journals)),))
    return _adopt(report, journals)


def _paste(arguments: Arguments) -> Explanation:
    calls.progress("Paste the report, then type `end` on a line of its own.")
    pasted = io.BytesIO()
    with open(0, "rb", buffering=0, closefd=False) as terminal:  # unbuffered: what follows `end` is gdb's
        for line in iter(terminal.readline, b""):
            # A log may have such a line too, and its rest must not reach gdb's prompt.
            if line.strip() == b"end" and not (terminal.isatty() and select.select([0], [], [], PASTE_GAP)[0]):
                break
            pasted.write(line)
    pasted.seek(0)
    return _adopt(reading.read_stream(pasted))


def _at(arguments: Arguments) -> Explanation:
    record = arguments.fault_by_hand()
    session.report.add(record)
    session.select(next(n for n, fault in enumerate(session.report.faults, 1) if fault.first == record))
    return explain_loaded()


def _select(arguments: Arguments) -> Explanation:
    session.select(arguments.number())
    record = session.fault and session.fault.first
    if record and record.block and record.thread and focus.current():
        with tolerated(UnavailableError):
            focus.to_thread(record.block, record.thread)
    return explain_loaded()


HANDLERS = {"fault load": _load, "fault paste": _paste, "fault at": _at, "fault list": _list, "fault select": _select}
