"""Runs a plugin command: parses its arguments, calls the debugger layer, and prints the result as text or JSON."""

from __future__ import annotations

import sys
from typing import Any, Callable

import gdb

from ..binary import ownership
from ..debugger.actions import fault_explain, fault_origin, fault_recover, fault_run, warp_back, warp_print, warp_step
from ..debugger.gdb_api import calls
from ..debugger.read import all_warps
from ..debugger.session import can_break_on, session
from ..diagnosis.stop.target import Target
from ..model.errors import FaultError, UnavailableError, internal, start_debug_log, tolerated
from ..model.explanation import Explanation
from ..model.results import Json
from ..render.formats import colour
from ..render.formats.plugin_text import render_command
from ..render.formats.text import plain, title, to_json
from ..render.result import fault_result, result_of
from . import loading
from .arguments import Arguments
from .catalog import Command


def _break(arguments: Arguments) -> Json:
    no_gate, condition = arguments.take_flag("--no-gate"), arguments.take_clause("if")
    index, fault = arguments.index(), session.fault
    if fault is None:
        raise FaultError("No fault is selected; use `fault load FILE` or `fault at`.")
    if calls.is_dump():
        raise FaultError("A dump can't be run; `fault explain` reads it.")
    if not can_break_on(fault):
        raise FaultError("This fault gives no exact thread to break on. Use `fault run`, or name one with `fault at`.")
    handle = session.arm(Target(fault, index, condition), not no_gate).handle
    armed = title(fault_result(loading.explain_loaded().findings[session.selected - 1]))
    return {"breakpoint": handle.number, "messages": [f"Breakpoint {handle.number}: {armed}."], "next": "fault run"}


def _run(arguments: Arguments) -> Explanation:
    no_gate, once = arguments.take_flag("--no-gate"), arguments.take_flag("--once")
    arguments.expect_nothing()
    return fault_run.run_to_fault(not no_gate, once, ask=arguments.from_tty)


def _origin(arguments: Arguments) -> Explanation:
    runs = arguments.take_number("--runs") or 2
    expressions = arguments.expressions(allow_calls=True) if arguments.text else []
    if len(expressions) > 1:
        raise arguments.usage_error("Give one expression.")
    return fault_origin.find_origin(runs, next(iter(expressions), None))


def _back(arguments: Arguments) -> Json:
    if arguments.text.isidentifier():
        return warp_back.back(0, arguments.text, arguments.from_tty)
    if arguments.text and not arguments.text.lstrip("-").isdigit():
        raise arguments.usage_error(f"Expected a number or a variable's name, not {arguments.text!r}.")
    return warp_back.back(arguments.number() if arguments.text else 1, None, arguments.from_tty)


def _step(arguments: Arguments) -> Json:
    force = arguments.take_flag("--force")
    return warp_step.step(arguments.command.name.split()[1], arguments.number() if arguments.text else 1, force)


def _trace(arguments: Arguments) -> Json:
    force, until = arguments.take_flag("--force"), arguments.take_clause("until")
    return warp_step.trace(arguments.expressions(), until, force)


_HANDLERS: dict[str, Callable[[Arguments], Any]] = {
    **loading.HANDLERS,
    "fault break": _break,
    "fault run": _run,
    "fault explain": lambda _: fault_explain.explain_stop(),
    "fault launch": lambda _: fault_origin.describe_launch(),
    "fault origin": _origin,
    "fault status": lambda _: fault_recover.status(),
    "fault recover": lambda arguments: fault_recover.recover(arguments.from_tty),
    "warp indices": lambda _: warp_print.indices(),
    "warp waits": lambda _: all_warps.show(session.process, session.sources),
    "warp print": lambda arguments: warp_print.show(arguments.expressions(allow_calls=True)),
    **dict.fromkeys(("warp step", "warp next", "warp stepi"), _step),
    "warp back": _back,
    "warp trace": _trace,
}


def _has_styling() -> bool:
    with tolerated(RuntimeError):  # a cuda-gdb without the setting
        return bool(gdb.parameter("style enabled"))
    return False


def dispatch(command: Command, text: str, from_tty: bool) -> None:
    start_debug_log()
    arguments = Arguments(command, text, from_tty)
    as_json = arguments.take_flag("--json")
    is_verbose = command.has_asides and arguments.take_flag("--verbose")
    try:
        if command.syntax == command.name:
            arguments.expect_nothing()
        ownership.adopt(session.overrides())  # breakpoints use them too, after the command has returned
        with calls.settings(), session.in_command():
            result = answer = _HANDLERS[command.name](arguments)
        if isinstance(answer, Explanation):
            session.explanation, result = answer, dict(result_of(answer))
            if command.name in loading.HANDLERS:
                result["selected"] = session.selected or None
    except UnavailableError as error:
        raise gdb.GdbError(plain(f"Unavailable, because {error}. See `fault status`.")) from None
    except FaultError as error:
        raise gdb.GdbError(plain(str(error))) from None
    except Exception as error:
        raise gdb.GdbError(plain(f"{command.name} failed: {internal(error)}.")) from None
    if as_json:
        shown = to_json(result, indent=None)
    else:
        shown = render_command(command.name, result, is_verbose)
        shown = colour.for_stream(shown, sys.__stdout__) if from_tty and _has_styling() and sys.__stdout__ else shown
    try:
        gdb.write(shown + "\n")
    except UnicodeError:  # a terminal that is not UTF-8
        gdb.write(shown.encode("ascii", "backslashreplace").decode() + "\n")
    if command.name == "fault run" and not answer.findings:
        raise gdb.GdbError("The fault was not reached.")
