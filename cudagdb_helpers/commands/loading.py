"""Implements the plugin commands that load, list and select faults."""

from __future__ import annotations

import io
import os
import select
from dataclasses import replace
from typing import Sequence

import gdb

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
from ..reports import reading
from .arguments import Arguments
from .catalog import PASTE_GAP


def explain_loaded() -> Explanation:
    return explain(Evidence(session.sources(), session.report))


def _list(arguments: Arguments) -> Explanation:
    if not session.report.sites:
        raise FaultError("No faults are loaded; use `fault load FILE`.")
    return explain_loaded()


def _adopt(report: Report, journals: Sequence[Timeline] = ()) -> Explanation:
    if not report.sites:
        explanation = explain(Evidence(session.sources(), report))
        return explanation.with_notices(notices.EARLIER_FAULTS_KEPT) if session.report.sites else explanation
    session.report, session.journals = report, list(journals)
    session.select(next((n for n, fault in enumerate(report.faults, 1) if fault.first.thread), 1))
    return explain_loaded()


def _load(arguments: Arguments) -> Explanation:
    whole = os.path.expanduser(arguments.text)
    paths = [whole] if os.path.exists(whole) else gdb.string_to_argv(arguments.text)
    if not paths:
        raise arguments.usage_error()
    paths = [os.path.expanduser(path) for path in paths]
    return _load_watched(paths) if all(map(os.path.isdir, paths)) else _load_files(paths)


def _load_watched(paths: list[str]) -> Explanation:
    """Load the journal of the process that failed first. Opening its dump would end a session, so it is only named."""
    failures = failures_under(paths)
    if not failures:
        raise InputError(f"{paths[0]}: this folder has no kernel fault from `cudafault watch`; try `cudafault explain`")
    first = failures[0]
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
        session.journals = journals
        return replace(explain_loaded(), report=Report(), notices=(notices.journals_loaded(len(journals)),))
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
