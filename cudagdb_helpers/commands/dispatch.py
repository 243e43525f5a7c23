"""Run a command: parse its arguments, call the debugger layer, and print the result as text or JSON."""

from __future__ import annotations

import io
import os
import select
from dataclasses import replace
from typing import Any, Callable, NamedTuple, Sequence

import gdb

from ..binary import ownership
from ..debugger.actions import fault_explain, fault_origin, fault_recover, fault_run, warp_print, warp_step
from ..debugger.gdb_api import calls, focus
from ..debugger.read import all_warps
from ..debugger.session import can_break_on, session
from ..diagnosis.explain.pipeline import Evidence, explain
from ..diagnosis.launch.which_launch import trapped_record
from ..diagnosis.stop.target import Target
from ..model.errors import FaultError, InputError, UnavailableError, internal, start_debug_log, tolerated
from ..model.explanation import Explanation
from ..model.reports import Report
from ..model.results import Json
from ..recorder.journal import is_journal
from ..recorder.timeline import Timeline, first_to_fail
from ..recorder.watched_folder import failures_under
from ..render.formats.plugin_text import render_command
from ..render.formats.text import plain, title, to_json
from ..render.result import fault_result, result_of
from ..render.session import notices, watching
from ..reports import reading
from . import arguments
from .catalog import PASTE_GAP, Command

_LISTINGS = ("fault load", "fault paste", "fault at", "fault list", "fault select")


class Request(NamedTuple):
    name: str
    text: str
    usage: str
    from_tty: bool


def _loaded() -> Explanation:
    return explain(Evidence(session.sources(), session.report))


def _list(request: Request) -> Explanation:
    if not session.report.sites:
        raise FaultError("No faults are loaded; use `fault load FILE`.")
    return _loaded()


def _adopt(report: Report, journals: Sequence[Timeline] = ()) -> Explanation:
    if not report.sites:
        explanation = explain(Evidence(session.sources(), report))
        return explanation.with_notices(notices.EARLIER_FAULTS_KEPT) if session.report.sites else explanation
    session.report, session.journals = report, list(journals)
    session.select(next((n for n, fault in enumerate(report.faults, 1) if fault.first.thread), 1))
    return _loaded()


def _load(request: Request) -> Explanation:
    whole = os.path.expanduser(request.text)
    paths = [whole] if os.path.exists(whole) else gdb.string_to_argv(request.text)
    if not paths:
        raise InputError(f"Usage: {request.usage}")
    paths = [os.path.expanduser(path) for path in paths]
    return _load_watched(paths) if all(map(os.path.isdir, paths)) else _load_files(paths)


def _load_watched(paths: list[str]) -> Explanation:
    """The journal of the process that failed first. Opening its dump would end a session, so that is only offered."""
    failures = failures_under(paths)
    if not failures:
        raise InputError(f"{paths[0]}: this folder has no kernel fault from `cudafault watch`; try `cudafault explain`")
    first = failures[0]
    explanation = _load_files([first.journal]) if first.journal else _loaded()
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
        return replace(_loaded(), report=Report(), notices=(notices.journals_loaded(len(journals)),))
    return _adopt(report, journals)


def _paste(request: Request) -> Explanation:
    arguments.nothing(request.text, request.usage)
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


def _at(request: Request) -> Explanation:
    record = arguments.fault_by_hand(request.text, request.usage)
    session.report.add(record)
    session.select(next(n for n, fault in enumerate(session.report.faults, 1) if fault.first == record))
    return _loaded()


def _select(request: Request) -> Explanation:
    session.select(arguments.positive(request.text, request.usage))
    record = session.fault and session.fault.first
    if record and record.block and record.thread and focus.current():
        with tolerated(UnavailableError):
            focus.to_thread(record.block, record.thread)
    return _loaded()


def _break(request: Request) -> Json:
    text, no_gate = arguments.flag(request.text, "--no-gate")
    text, condition = arguments.clause(text, "if")
    index, fault = arguments.index(text, request.usage), session.fault
    if fault is None:
        raise FaultError("No fault is selected; use `fault load FILE` or `fault at`.")
    if calls.is_dump():
        raise FaultError("A dump can't be run; `fault explain` reads it.")
    if not can_break_on(fault):
        raise FaultError("This fault gives no exact thread to break on. Use `fault run`, or name one with `fault at`.")
    handle = session.arm(Target(fault, index, condition), not no_gate).handle
    armed = title(fault_result(_loaded().findings[session.selected - 1]))
    return {"breakpoint": handle.number, "messages": [f"Breakpoint {handle.number}: {armed}."], "next": "fault run"}


def _run(request: Request) -> Explanation:
    text, no_gate = arguments.flag(request.text, "--no-gate")
    text, once = arguments.flag(text, "--once")
    arguments.nothing(text, request.usage)
    return fault_run.run_to_fault(not no_gate, once, ask=request.from_tty)


def _origin(request: Request) -> Explanation:
    text, is_limited = arguments.flag(request.text, "--runs")
    if not is_limited:
        arguments.nothing(text, request.usage)
    return fault_origin.find_origin(arguments.positive(text, request.usage) if is_limited else 2)


def _plain(action: Callable[[Request], Any]) -> Callable[[Request], Any]:
    def without_arguments(request: Request) -> Any:
        arguments.nothing(request.text, request.usage)
        return action(request)

    return without_arguments


def _step(request: Request) -> Json:
    text, force = arguments.flag(request.text, "--force")
    return warp_step.step(request.name.split()[1], arguments.positive(text or "1", request.usage), force)


def _trace(request: Request) -> Json:
    text, force = arguments.flag(request.text, "--force")
    text, until = arguments.clause(text, "until")
    return warp_step.trace(arguments.expressions(text, request.usage), until, force)


_HANDLERS: dict[str, Callable[[Request], Any]] = {
    "fault load": _load,
    "fault paste": _paste,
    "fault at": _at,
    "fault list": _plain(_list),
    "fault select": _select,
    "fault break": _break,
    "fault run": _run,
    "fault explain": _plain(lambda _: fault_explain.explain_stop()),
    "fault launch": _plain(lambda _: fault_origin.describe_launch()),
    "fault origin": _origin,
    "fault status": _plain(lambda _: fault_recover.status()),
    "fault recover": _plain(lambda request: fault_recover.recover(request.from_tty)),
    "warp indices": _plain(lambda _: warp_print.indices()),
    "warp waits": _plain(lambda _: all_warps.show(session.process, session.sources)),
    "warp print": lambda request: warp_print.show(arguments.expressions(request.text, request.usage, calls=True)),
    **dict.fromkeys(("warp step", "warp next", "warp stepi"), _step),
    "warp trace": _trace,
}


def _as_json(name: str, answer: Explanation | Json) -> Json:
    if not isinstance(answer, Explanation):
        return answer
    session.explanation = answer
    return {**result_of(answer), **({"selected": session.selected or None} if name in _LISTINGS else {})}


def dispatch(command: Command, argument: str, from_tty: bool) -> None:
    start_debug_log()
    text, as_json = arguments.flag(argument, "--json")
    try:
        ownership.adopt(session.overrides())  # breakpoints go by them too, after the command has returned
        with calls.settings():
            answer = _HANDLERS[command.name](Request(command.name, text, command.usage, from_tty))
        result = _as_json(command.name, answer)
    except UnavailableError as error:
        raise gdb.GdbError(plain(f"Unavailable, because {error}. See `fault status`.")) from None
    except FaultError as error:
        raise gdb.GdbError(plain(str(error))) from None
    except Exception as error:
        raise gdb.GdbError(plain(f"{command.name} failed: {internal(error)}.")) from None
    shown = to_json(result, indent=None) if as_json else render_command(command.name, result)
    try:
        gdb.write(shown + "\n")
    except UnicodeError:  # a terminal that is not UTF-8
        gdb.write(shown.encode("ascii", "backslashreplace").decode() + "\n")
    if command.name == "fault run" and not answer.findings:
        raise gdb.GdbError("The fault was not reached.")
