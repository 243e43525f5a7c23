"""Run the program to its fault, or say why it didn't get there."""

from __future__ import annotations

import subprocess

import gdb

from .. import results
from ..diagnosis.pattern import count, thread_name
from ..errors import FaultError
from ..names import short_name
from ..reports import failures
from ..reports.model import Notice, notice
from ..results import Json, Result
from ..target import Target
from .calls import DebuggerError, contained, execute, is_dump, is_running, program_path, progress, settings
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


def end_program(ask: bool = False) -> None:
    """Kill the program, if there is one, and leave cuda-gdb able to start it again."""
    if not gdb.selected_inferior().pid:
        return
    was_running = is_running()
    try:
        with settings({} if ask else {"set confirm": "off"}):
            contained(lambda: gdb.execute("kill", from_tty=ask, to_string=not ask))
    except DebuggerError as error:
        raise FaultError(f"The program was left as it is ({error}).") from None
    if was_running and int(gdb.VERSION.split(".")[0]) < 13:
        _forget_running()


def _forget_running() -> None:
    """gdb 12, as in cuda-gdb 12.1, crashes at the next `run` if the program was running when it was killed.

    The flag that it trips over is reset by any stop, which attaching to an idle process of our own provides.
    """
    with subprocess.Popen(["sleep", "60"], stdin=subprocess.DEVNULL) as idle:
        try:
            with settings({"set exec-file-mismatch": "off", "set auto-solib-add": "off", "set confirm": "off"}):
                execute(f"attach {idle.pid}")
                execute("kill")
        except DebuggerError as error:
            idle.kill()
            raise FaultError(f"This cuda-gdb can't start the program again ({error}); quit and restart it.") from None


def run_to_fault(use_gate: bool, once: bool = False, ask: bool = False) -> Result:
    if is_dump():
        return explain_stop(move_focus=True)
    if not program_path():
        raise FaultError("No program is loaded; start cuda-gdb with one, or use `file PROGRAM`.")
    notices: list[Notice] = []
    if gdb.selected_inferior().pid and gdb.selected_inferior().was_attached:
        raise FaultError(
            "This would end the process that you attached to. Use `fault break` and `continue`, or `detach`."
        )
    end_program(ask)
    with settings(_QUIET):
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
    try:
        printed, error = drive("run")
    finally:
        tripwire.started()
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
    who = thread_name(target.record.block or (), target.record.thread or ())
    why = (
        f"{who} passed the site harmlessly ({count(run.passes, 'time')} checked)."
        if run.passes
        else f"{who} made no such access."
    )
    return _stop(
        "exited", ended + why, "Check the arguments and environment against the report's run; or the fault is fixed."
    )
