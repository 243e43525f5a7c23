"""Name the state that the session is in, and get out of a broken one."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

import gdb

from ..diagnosis.pattern import thread_name
from ..errors import UnavailableError
from ..results import Json
from . import focus, snapshot
from .calls import DebuggerError, execute, is_dump, is_live, is_running
from .running import end_program, run_to_fault
from .session import session


def status() -> Json:
    state, message, next_step = _state()
    messages, fault, target = [message], session.fault, session.target
    if fault:
        messages.append(
            f"Fault {session.selected} of {len(session.report.sites)} is selected and "
            f"{'armed' if target else 'not armed'}."
        )
    if target and session.tripwire and session.tripwire.run.located:
        messages.append(f"Its condition runs on the {'GPU' if session.tripwire.run.gated else 'host'}.")
    at = None if state == "stuck" else focus.current()
    if at:
        messages.append(f"The focus is on {thread_name(at.block, at.thread)} (lane {at.seat.lane}).")
    return {
        "state": state,
        "messages": messages,
        "next": next_step,
        "selected": session.selected or None,
        "armed": bool(target),
        "block": at and list(at.block),
        "thread": at and list(at.thread),
    }


def _state() -> tuple[str, str, str]:
    start = "fault run" if session.fault else "fault load FILE"
    if is_running():
        if _is_executing():
            return "running", "The program is running, or cuda-gdb thinks so and the session is stuck.", "fault recover"
        return (
            "stuck",
            "The session is stuck: cuda-gdb thinks that the program is running, but it is stopped.",
            "fault recover",
        )
    if not is_dump() and not is_live():
        return "not-started", "No program is running.", start
    exception = None
    if focus.current():
        try:
            with focus.kept():
                exception = "None" not in execute("info cuda lanes") and snapshot.error_pc()
        except DebuggerError as error:
            return "lost-warp", f"The warp in focus is unreadable: {error}. Other warps may be fine.", "fault recover"
    if is_dump():
        return "dump", "A GPU dump is open: it can be read, but not stepped.", "fault explain"
    if exception:
        return (
            "exception",
            "A hardware exception has ended the kernel: it can be read, but not stepped.",
            "fault explain",
        )
    if session.at_tripwire():
        return "at-fault", session.stop_message(), "fault explain"
    return (
        ("stopped", "Stopped on the GPU.", "warp indices")
        if focus.current()
        else ("stopped", "Stopped on the host.", start)
    )


def _is_executing() -> bool:
    with contextlib.suppress(OSError):
        return not re.search(r"State:\s+[tTZ]", Path(f"/proc/{gdb.selected_inferior().pid}/status").read_text())
    return False


_interrupted: set[int] = set()


def recover(from_tty: bool) -> Json:
    state, pid = _state()[0], gdb.selected_inferior().pid
    if state == "lost-warp" and (healthy := _refocus()):
        return {**status(), "messages": [healthy], "restarted": False}
    if state == "running" and pid not in _interrupted:
        _interrupted.add(pid)
        with contextlib.suppress(DebuggerError):
            execute("interrupt")
        told = "Interrupted the program. If it doesn't stop, `fault recover` again restarts it."
        return {"state": state, "messages": [told], "next": "fault status", "restarted": False}
    if state not in ("stuck", "running", "lost-warp", "exception") or is_dump():
        found = status()
        told = "No warp in this dump is readable." if state == "lost-warp" else "Nothing needs recovering."
        return {**found, "messages": [told, *found["messages"]], "restarted": False}
    end_program(ask=from_tty)
    messages, next_step = ["The program was ended. The loaded faults and the breakpoints are kept."], "run"
    if session.fault:
        stop = run_to_fault(use_gate=True)["stop"]
        messages.append(stop["message"])
        next_step = (
            "cudafault run -- PROGRAM ARGS...  (it falls back to a dump)"
            if stop["state"] == "stuck"
            else stop["next"] or "fault explain"
        )
    return {**status(), "messages": messages, "next": next_step, "restarted": True}


def _refocus() -> str | None:
    """Drop cuda-gdb's cached state, then look for a warp of the block that can be read."""
    at = focus.current()
    with contextlib.suppress(DebuggerError):
        execute("maint flush register-cache")
    for seat in [at.seat._replace(warp=warp) for warp in (at.seat.warp, *range(64))] if at else ():
        with contextlib.suppress(UnavailableError):
            found = focus.to_seat(seat, any_lane=True)
            execute("info cuda lanes")
            return f"The focus is now on a readable warp: {thread_name(found.block, found.thread)}."
    return None
