"""Name the state that the session is in, and get out of a broken one."""

from __future__ import annotations

import re
from pathlib import Path

import gdb

from ...model.errors import UnavailableError, tolerated
from ...model.results import Json
from ...model.stops import StopEnding
from ...render.session import status as wording
from ...render.session import stops
from ..gdb_api import focus
from ..gdb_api.calls import DebuggerError, execute, is_dump, is_live, is_running
from ..read import warp_snapshot
from ..session import session
from .fault_run import end_program, run_to_fault


def status() -> Json:
    state, message, next_step = _situation()
    messages, fault, armed_fault = [message], session.fault, session.armed_fault
    if fault:
        messages.append(wording.selection(session.selected, len(session.report.sites), bool(armed_fault)))
    if armed_fault and armed_fault.sites.located:
        messages.append(wording.condition(armed_fault.sites.gated))
    at = None if state == "stuck" else focus.current()
    if at:
        messages.append(wording.focus(at.block, at.thread, at.slot.lane))
    return {
        "state": state,
        "messages": messages,
        "next": next_step or ("fault run" if fault else "fault load FILE"),
        "selected": session.selected or None,
        "armed": bool(armed_fault),
        "block": at and list(at.block),
        "thread": at and list(at.thread),
    }


def _situation() -> wording.Situation:
    if is_running():
        return wording.RUNNING if _is_executing() else wording.STUCK
    if not is_dump() and not is_live():
        return wording.NOT_STARTED
    exception = None
    if focus.current():
        try:
            with focus.kept():
                exception = "None" not in execute("info cuda lanes") and warp_snapshot.error_pc(session.process)
        except DebuggerError as error:
            return wording.lost_warp(error)
    if is_dump():
        return wording.DUMP
    if exception:
        return wording.EXCEPTION
    if session.at_armed_fault():
        return wording.Situation("at-fault", session.stop_message(), "fault explain")
    return wording.ON_GPU if focus.current() else wording.ON_HOST


def _is_executing() -> bool:
    with tolerated(OSError):
        return not re.search(r"State:\s+[tTZ]", Path(f"/proc/{gdb.selected_inferior().pid}/status").read_text())
    return False


_interrupted: set[int] = set()


def recover(from_tty: bool) -> Json:
    state, pid = _situation().state, gdb.selected_inferior().pid
    if state == "lost-warp" and (healthy := _refocus()):
        return {**status(), "messages": [healthy], "restarted": False}
    if state == "running" and pid not in _interrupted:
        _interrupted.add(pid)
        with tolerated(DebuggerError):
            execute("interrupt")
        return {"state": state, "messages": [wording.INTERRUPTED], "next": "fault status", "restarted": False}
    if state not in ("stuck", "running", "lost-warp", "exception") or is_dump():
        found = status()
        told = wording.NO_READABLE_WARP if state == "lost-warp" else wording.NOTHING_TO_RECOVER
        return {**found, "messages": [told, *found["messages"]], "restarted": False}
    end_program(ask=from_tty)
    messages, next_step = [wording.ENDED], "run"
    if session.fault and (stop := run_to_fault(use_gate=True).stop):
        messages.append(stops.stop_message(stop))
        next_step = wording.TRY_A_DUMP if stop.ending is StopEnding.STUCK else stops.stop_next(stop) or "fault explain"
    return {**status(), "messages": messages, "next": next_step, "restarted": True}


def _refocus() -> str | None:
    """Drop cuda-gdb's cached state, then look for a warp of the block that can be read."""
    at = focus.current()
    with tolerated(DebuggerError):
        execute("maint flush register-cache")
    for slot in [at.slot._replace(warp=warp) for warp in (at.slot.warp, *range(64))] if at else ():
        with tolerated(UnavailableError):
            found = focus.to_slot(slot, any_lane=True)
            execute("info cuda lanes")
            return wording.refocused(found.block, found.thread)
    return None
