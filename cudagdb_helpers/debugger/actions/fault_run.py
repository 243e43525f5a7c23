"""Implements `fault run`: it runs the program to its fault, or says why the program didn't get there."""

from __future__ import annotations

import subprocess
import time
from dataclasses import replace

import gdb

from ...binary.names import short_name
from ...diagnosis.stop.target import Target
from ...model.errors import FaultError, tolerated
from ...model.explanation import Explanation, RunSummary
from ...model.notices import Caveat, CaveatKind
from ...model.reports import Fault
from ...model.stops import Decision, Stop, StopEnding, Unconfirmed, Waypoint
from ...render.log import log_notices
from ...render.session import stops
from ...render.session.runs import DEBUGGER, trapped_by
from ...reports import failures
from ..gdb_api.calls import DebuggerError, contained, execute, is_dump, is_running, program_path, settings
from ..session import can_break_on, session
from ..stop.armed_fault import ArmedFault
from . import child_processes, replays
from .fault_explain import explain_stop

_ON_DEVICE = (StopEnding.AT_FAULT, StopEnding.EXCEPTION, StopEnding.EARLY_EXCEPTION)
_RAN_THROUGH = (StopEnding.NO_EXCEPTION, StopEnding.NO_BAD_HIT)
_QUIET = {"set confirm": "off", "set print thread-events": "off", "set print inferior-events": "off"}


def drive(command: str) -> tuple[str, DebuggerError | None]:
    """Run a command that moves the program, and return what cuda-gdb printed and any error that it raised."""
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
    if gdb.selected_inferior().pid:
        _kill(ask)
    child_processes.end_job()


def _kill(ask: bool) -> None:
    was_running = is_running()
    try:
        with settings({} if ask else {"set confirm": "off"}):
            contained(lambda: gdb.execute("kill", from_tty=ask, to_string=not ask))
    except DebuggerError as error:
        raise FaultError(f"The program was left as it is ({error}).") from None
    if was_running and int(gdb.VERSION.split(".")[0]) < 13:
        _forget_running()


def _forget_running() -> None:
    """Keep gdb 12 (cuda-gdb 12.1) from crashing at the next `run`, as it does after killing a running program.

    Any stop resets the flag that it trips over, so this attaches to an idle process of our own.
    """
    with subprocess.Popen(["sleep", "60"], stdin=subprocess.DEVNULL) as idle:
        try:
            with settings({"set exec-file-mismatch": "off", "set auto-solib-add": "off", "set confirm": "off"}):
                execute(f"attach {idle.pid}")
                execute("kill")
        except DebuggerError as error:
            idle.kill()
            raise FaultError(f"This cuda-gdb can't start the program again ({error}); quit and restart it.") from None


def run_to_fault(use_gate: bool, once: bool = False, ask: bool = False) -> Explanation:
    if is_dump():
        return explain_stop(move_focus=True)
    if not program_path():
        raise FaultError("No program is loaded; start cuda-gdb with one, or use `file PROGRAM`.")
    if gdb.selected_inferior().pid and gdb.selected_inferior().was_attached and not child_processes.is_adopted():
        raise FaultError(
            "This would end the process that you attached to. Use `fault break` and `continue`, or `detach`."
        )
    end_program(ask)
    session.forget_fault()
    replays.return_from_going_back()
    replays.choose_launch()
    with settings(_QUIET):
        armed_fault = _arm(use_gate)
        started = time.monotonic()
        stop, earlier = _attempt(armed_fault), []
        never_fired = stop.ending == StopEnding.NO_BAD_HIT and stop.gated and not stop.harmless_hits
        if armed_fault and armed_fault.target.record.thread and never_fired and not once:
            end_program()
            earlier.append(RunSummary(DEBUGGER, time.monotonic() - started, "the gate never fired"))
            armed_fault.use_gate(False)
            stop = _attempt(armed_fault, Caveat(CaveatKind.GATE_MISSED))
    is_on_device = stop.ending in _ON_DEVICE
    explanation = explain_stop(move_focus=True) if is_on_device else Explanation(notices=(stops.no_stop(stop),))
    explanation = explanation.with_notices(*_caveats(armed_fault))
    if explanation.examined and explanation.examined.replay_doubt:
        stop = replace(stop, decision=Decision(True, Unconfirmed.UNLIKE_THE_JOB))
    if guard := session.settings().guard:
        explanation = explanation.with_notices(trapped_by(guard))
    if armed_fault and not gdb.selected_inferior().pid:
        armed_fault.restart()
    return replace(explanation, stop=stop, runs=tuple(earlier))


def _arm(use_gate: bool) -> ArmedFault | None:
    """Keep the breakpoint that `fault break` made for the selected fault, or make one."""
    fault, armed_fault = session.fault, session.armed_fault
    if armed_fault and armed_fault.target.fault is fault:
        armed_fault.use_gate(use_gate and armed_fault.wants_gate and bool(gdb.parameter("cudafault gate")))
        return armed_fault
    session.disarm()
    if fault is None and session.replay:
        fault = Fault(session.replay.any_bad_access())
    return session.arm(Target(fault), use_gate) if fault and can_break_on(fault) else None


def run_again(armed_fault: ArmedFault) -> Stop:
    end_program()
    with settings(_QUIET):
        return _attempt(armed_fault)


def run_to_waypoint(armed_fault: ArmedFault) -> tuple[Stop, bool]:
    """Run to the target's waypoint, and return whether the thread is there. Only this one run stops at it."""
    try:
        with settings(_QUIET):
            stop = _attempt(armed_fault, waypoint=armed_fault.target.waypoint)
        return stop, armed_fault.sites.is_at_waypoint(session.last_stop)
    finally:
        armed_fault.sites.leave_waypoint()


def _caveats(armed_fault: ArmedFault | None) -> list[Caveat]:
    caveats, site = list(armed_fault.notes if armed_fault else ()), session.stopped_at()
    for earlier_child in [caveat for caveat in caveats if caveat.kind is CaveatKind.IN_CHILD][:-1]:
        caveats.remove(earlier_child)
    if site and site.fallback:
        caveats.append(Caveat(CaveatKind.OTHER_BUILD, site.fallback))
    applied = session.settings()
    if applied.unpooled and not applied.guard and gdb.parameter("cudafault pools") is None and _is_python():
        caveats.append(Caveat(CaveatKind.POOLS_OFF if session.journals else CaveatKind.POOLS_OFF_INFERRED))
    if not armed_fault and session.recording.missing:
        caveats.append(Caveat(CaveatKind.NO_RECORDER, session.recording.missing))
    return caveats


def _is_python() -> bool:
    """Return whether Python may have made the launch. No other program has a pool that a setting reaches."""
    timeline = session.process.timeline()
    return timeline is None or any(timeline.stack(launch.stack).python for launch in session.process.launches())


def _symbols_for(armed_fault: ArmedFault | None) -> dict[str, str]:
    """Return the setting that skips libraries' symbols, which are slow to read, unless user breakpoints need them."""
    has_own = any(p.enabled and not (armed_fault and p.number == armed_fault.handle.number) for p in gdb.breakpoints())
    return {} if has_own else {"set auto-solib-add": "off"}


def _attempt(armed_fault: ArmedFault | None, why: Caveat | None = None, waypoint: Waypoint | None = None) -> Stop:
    session.saw_gpu_code, started = False, time.time_ns()
    session.recording.discard_journals()
    session.recording.apply(session.settings())
    if armed_fault:
        armed_fault.restart()
        armed_fault.sites.waypoint = waypoint
        if why:
            armed_fault.note(why)
    try:
        with session.recording.reporting_progress(), settings({**_symbols_for(armed_fault), **replays.settings()}):
            printed, error = child_processes.run_following(armed_fault, drive) if armed_fault else drive("run")
    finally:
        if not armed_fault:  # with no breakpoint to delete, the user could never get their own environment back
            session.recording.restore()
    failure = (error and error.failure) or next(filter(None, map(failures.recognise, printed.splitlines())), None)
    if error and not gdb.selected_inferior().pid and not failure:
        raise FaultError(f"The program could not be started: {error.text}")
    problem = log_notices.of_failure(failure).message if failure else error.text if error else ""
    ending, detail = (StopEnding.STUCK, problem) if error or is_running() else _ending(armed_fault, problem)
    if gdb.selected_inferior().pid and not is_running() and not (ending in _ON_DEVICE and _is_python()):
        with tolerated(DebuggerError):
            execute("sharedlibrary")
    status = getattr(session.last_stop, "exit_code", None)
    missed = session.recording.device_error(started) if ending in _RAN_THROUGH else None
    stop = Stop(ending, detail, exit_status=status, replayed=bool(session.replay), missed_error=missed)
    if armed_fault is None:
        return stop
    decision = armed_fault.hit_filter.decision if ending == StopEnding.AT_FAULT else None
    gated, harmless_hits = armed_fault.sites.gated, armed_fault.hit_filter.harmless_hits
    return replace(stop, decision=decision, gated=gated, harmless_hits=harmless_hits)


def _ending(armed_fault: ArmedFault | None, failure: str) -> tuple[StopEnding, str]:
    name = getattr(session.last_stop, "stop_signal", "")
    if session.at_armed_fault():
        return StopEnding.AT_FAULT, ""
    if name.startswith("CUDA_EXCEPTION"):
        return StopEnding.EARLY_EXCEPTION if armed_fault else StopEnding.EXCEPTION, ""
    if gdb.selected_inferior().pid:
        return StopEnding.SIGNAL if name else StopEnding.OTHER_BREAKPOINT, name
    if not session.saw_gpu_code:
        return StopEnding.NO_GPU_CODE, failure
    if armed_fault is None:
        return StopEnding.NO_EXCEPTION, ""
    if armed_fault.sites.failed:
        return StopEnding.NO_BREAKPOINT, ""
    if not armed_fault.sites.located:
        return StopEnding.NO_SITE, short_name(armed_fault.target.record.frame.function)
    return StopEnding.NO_BAD_HIT, stops.reported_thread(armed_fault.target.record)
