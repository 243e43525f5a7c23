"""Run the program to its fault, name the state that the session is in, and get out of a broken one."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

import gdb

from .. import results
from ..diagnosis.pattern import coords, count
from ..errors import FaultError, UnavailableError
from ..names import short_name
from ..reports import failures
from ..reports.model import Notice, notice
from ..results import Json, Result
from ..target import Target
from . import focus, snapshot
from .calls import DebuggerError, contained, execute, is_dump, is_live, is_running, program_path, progress, settings
from .explaining import explain_stop
from .session import can_break_on, session
from .tripwire import Run, Tripwire

_QUIET = {"set confirm": "off", "set print thread-events": "off", "set cuda api_failures": "ignore"}


def arm(use_gate: bool) -> Tripwire:
    """Keep the breakpoint that `fault break` made for the selected fault, or make one."""
    fault, target = session.fault, session.target
    if target and target.fault is fault and session.tripwire:
        session.tripwire.use_gate = use_gate and session.tripwire.wants_gate and bool(gdb.parameter("cudafault gate"))
        return session.tripwire
    return session.arm(Target(fault) if fault and can_break_on(fault) else None, use_gate)


def drive(command: str) -> tuple[str, DebuggerError | None]:
    """Let the program move, keeping what cuda-gdb prints and any error that it raises."""
    session.last_stop, session.driving = None, True
    try:
        with settings({"set suppress-cli-notifications": "on"}):  # the caller says where it stopped
            return execute(command), None
    except DebuggerError as error:
        return "", error
    finally:
        session.driving = False


def _kill() -> None:
    if gdb.selected_inferior().pid:
        execute("kill")


def run_to_fault(use_gate: bool, once: bool = False) -> Result:
    if is_dump():
        return explain_stop(move_focus=True)
    if not program_path():
        raise FaultError("No program is loaded; start cuda-gdb with one, or use `file PROGRAM`.")
    notices: list[Notice] = []
    with settings(_QUIET):
        _kill()
        tripwire = arm(use_gate)
        stop, run = _attempt(tripwire)
        if run.gated and stop["state"] == "exited" and not run.passes and not once:
            why = "The gate never fired. Running again with the condition on the host, which is slow on a large grid."
            progress(why)
            notices.append(notice("degraded", why))
            tripwire.use_gate = False
            stop, run = _attempt(tripwire)
    if tripwire.pools_off:
        notices.append(notice("settings", "The frameworks' memory pools were off, as they were for the report."))
    notices += [notice(category, message) for message, category in run.notes.items()]
    result = explain_stop(move_focus=True) if stop["state"] in ("at-fault", "exception") else None
    if result is None:
        result = results.result("inconclusive", notices=[notice("no-stop", stop["message"], stop["next"])])
    result["notices"] += notices
    result["stop"] = {**stop, "gated": run.gated, "harmless_passes": run.passes}
    return result


def _attempt(tripwire: Tripwire) -> tuple[Json, Run]:
    tripwire.restart()
    run = tripwire.run
    printed, error = drive("run")
    failure = (error and error.failure) or next(filter(None, map(failures.recognise, printed.splitlines())), None)
    name = getattr(session.last_stop, "stop_signal", "")
    if error and not gdb.selected_inferior().pid and not failure:
        raise FaultError(f"The program could not be started: {error.text}")
    if error or is_running():
        said = failure.describe() if failure else error.text if error else ""
        return _stop("stuck", f"cuda-gdb failed while it waited for the stop. {said}", "fault recover"), run
    if session.at_tripwire():
        return {
            **_stop("at-fault", session.stop_message(), None),
            "confirmed": bool(run.decision and not run.decision.doubt),
        }, run
    if name.startswith("CUDA_EXCEPTION"):
        early = " before the reported thread was caught" if tripwire.target else ""
        return _stop("exception", f"Stopped by a hardware exception{early}; the kernel can't go on.", None), run
    if name and gdb.selected_inferior().pid:
        return _stop("signal", f"The program stopped on {name}, on the host, before any GPU fault.", "backtrace"), run
    if gdb.selected_inferior().pid:
        return _stop("stopped", "The program stopped at another breakpoint first.", "continue"), run
    return _ended(tripwire, run, failure), run


def _stop(state: str, message: str, next_step: str | None) -> Json:
    return {"state": state, "message": message, "next": next_step, "confirmed": False}


def _ended(tripwire: Tripwire, run: Run, failure: failures.Failure | None) -> Json:
    code = getattr(session.last_stop, "exit_code", None)
    ended = f"The program ended ({'killed by a signal' if code is None else f'exit status {code}'}) without the stop: "
    target = tripwire.target
    if not run.sites:
        said = f" {failure.describe()}" if failure else ""
        why = "cuda-gdb saw no GPU code. It ran none, ran it in a child process, or device debugging doesn't work here."
        return _stop("no-device-debugging", ended + why + said, "cudafault doctor")
    if target is None:
        return _stop("exited", ended + "no exception was raised.", "cudafault run -- PROGRAM ARGS...")
    if not run.located:
        why = f"it loaded no code that has the site in {short_name(target.record.frame.function)}."
        return _stop("not-found", ended + why, "Check that the report is from this program.")
    if run.failed:
        return _stop("not-found", ended + "the breakpoint could not be set.", "fault break")
    who = f"block {coords(target.record.block or ())}, thread {coords(target.record.thread or ())}"
    why = (
        f"{who} passed the site harmlessly ({count(run.passes, 'time')} checked)."
        if run.passes
        else f"{who} made no such access."
    )
    return _stop(
        "exited", ended + why, "Check the arguments and environment against the report's run; or the fault is fixed."
    )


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
        messages.append(f"The focus is on block {coords(at.block)}, thread {coords(at.thread)} (lane {at.seat.lane}).")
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
    try:
        contained(lambda: gdb.execute("kill", from_tty=from_tty))  # asks first, in an interactive session
    except DebuggerError as error:
        raise FaultError(f"The program was left as it is ({error}).") from None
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
            return f"The focus is now on a readable warp: block {coords(found.block)}, thread {coords(found.thread)}."
    return None
