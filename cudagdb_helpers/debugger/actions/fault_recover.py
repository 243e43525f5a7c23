"""Implements `fault status`, which names the session's state, and `fault recover`, which mends a broken one."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import gdb

from ...model.errors import UnavailableError, tolerated
from ...model.results import Json
from ...model.stops import StopEnding
from ...render.session import stops
from ...render.words import thread_name
from ..gdb_api import focus
from ..gdb_api.calls import DebuggerError, execute, is_dump, is_live, is_running
from ..read import warp_snapshot
from ..session import session
from .fault_run import end_program, run_to_fault

_interrupted: set[int] = set()  #: the processes that `fault recover` has tried to interrupt


class _Situation(NamedTuple):
    state: str  #: as the JSON names it
    message: str
    next_step: str | None = None  #: by default, to load a fault or to run to it


def status() -> Json:
    state, message, next_step = _situation()
    messages, fault, armed_fault = [message], session.fault, session.armed_fault
    if fault:
        armed = "armed" if armed_fault else "not armed"
        messages.append(f"Fault {session.selected} of {len(session.report.sites)} is selected and {armed}.")
    if session.caught and state == "stopped":
        messages.append("`fault explain` and `fault origin` are still about the fault that it stopped on.")
    if armed_fault and armed_fault.sites.located:
        messages.append(f"Its condition runs on the {'GPU' if armed_fault.sites.gated else 'host'}.")
    at = None if state == "stuck" else focus.current()
    if at:
        messages.append(f"The focus is on {thread_name(at.block, at.thread)} (lane {at.slot.lane}).")
    return {
        "state": state,
        "messages": messages,
        "next": next_step or ("fault run" if fault else "fault load FILE"),
        "selected": session.selected or None,
        "armed": bool(armed_fault),
        "block": at and list(at.block),
        "thread": at and list(at.thread),
    }


def _situation() -> _Situation:
    if is_running():
        if _is_executing():
            message = "The program is running, or cuda-gdb thinks so and the session is stuck."
            return _Situation("running", message, "fault recover")
        message = "The session is stuck: cuda-gdb thinks that the program is running, but it is stopped."
        return _Situation("stuck", message, "fault recover")
    if not is_dump() and not is_live():
        return _Situation("not-started", "No program is running.")
    exception = None
    if focus.current():
        try:
            with focus.kept():
                exception = "None" not in execute("info cuda lanes") and warp_snapshot.error_pc(session.process)
        except DebuggerError as error:
            message = f"The warp in focus is unreadable: {error}. Other warps may be fine."
            return _Situation("lost-warp", message, "fault recover")
    if is_dump():
        return _Situation("dump", "A GPU dump is open: it can be read, but not stepped.", "fault explain")
    if exception:
        message = "A hardware exception has ended the kernel: it can be read, but not stepped."
        return _Situation("exception", message, "fault explain")
    if session.at_armed_fault():
        return _Situation("at-fault", session.stop_message(), "fault explain")
    if focus.current():
        return _Situation("stopped", "Stopped on the GPU.", "warp indices")
    return _Situation("stopped", "Stopped on the host.")


def _is_executing() -> bool:
    with tolerated(OSError):
        return not re.search(r"State:\s+[tTZ]", Path(f"/proc/{gdb.selected_inferior().pid}/status").read_text())
    return False


def recover(from_tty: bool) -> Json:
    """Try the mildest remedy that fits: another warp, an interrupt, or else a new run."""
    state, pid = _situation().state, gdb.selected_inferior().pid
    if state == "lost-warp" and (healthy := _refocus()):
        return {**status(), "messages": [healthy], "restarted": False}
    if state == "running" and pid not in _interrupted:
        _interrupted.add(pid)
        with tolerated(DebuggerError):
            execute("interrupt")
        message = "Interrupted the program. If it doesn't stop, `fault recover` again restarts it."
        return {"state": state, "messages": [message], "next": "fault status", "restarted": False}
    if state not in ("stuck", "running", "lost-warp", "exception") or is_dump():
        current = status()
        message = "No warp in this dump is readable." if state == "lost-warp" else "Nothing needs recovering."
        return {**current, "messages": [message, *current["messages"]], "restarted": False}
    end_program(ask=from_tty)
    messages, next_step = ["The program was ended. The loaded faults and the breakpoints are kept."], "run"
    if session.fault and (stop := run_to_fault(use_gate=True).stop):
        worded = stops.stop_result(stop)
        messages.append(worded["message"])
        next_step = worded["next"] or "fault explain"
        if stop.ending is StopEnding.STUCK:
            next_step = "cudafault run -- PROGRAM ARGS...  (it falls back to a dump)"
    return {**status(), "messages": messages, "next": next_step, "restarted": True}


def _refocus() -> str | None:
    """Drop cuda-gdb's cached state, then move to a readable warp of the SM and return the message about it."""
    at = focus.current()
    with tolerated(DebuggerError):
        execute("maint flush register-cache")
    for slot in [at.slot._replace(warp=warp) for warp in (at.slot.warp, *range(64))] if at else ():
        with tolerated(UnavailableError):
            moved = focus.to_slot(slot, any_lane=True)
            execute("info cuda lanes")
            return f"The focus is now on a readable warp: {thread_name(moved.block, moved.thread)}."
    return None
