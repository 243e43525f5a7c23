"""Follows a fault into a child process: a worker, a rank, or a program that a script starts.

cuda-gdb holds one process at a time. It starts with the job's first, and moves to whichever calls for it.
"""

from __future__ import annotations

import os
import shlex
import time
from typing import Callable, Optional, Tuple

import gdb

from ...model.errors import tolerated
from ...model.notices import Caveat, CaveatKind
from ...model.secrets import hidden_in_command
from ...recorder.timeline import first_to_fail
from ...toolchain.quoting import quoted
from ..gdb_api.calls import DebuggerError, attach, execute, is_running, program_path, settings
from ..session import session
from ..stop.armed_fault import ArmedFault

Outcome = Tuple[str, Optional[DebuggerError]]
_POLL = 0.05
_ORPHAN_SECONDS = 5  # how long to wait for a call from processes that outlive the first


class _Job:
    """Holds the state of the job that `fault run` has started."""

    program: str | None = None  #: the first process's file, while cuda-gdb has another's
    adopted = 0  #: the child process that cuda-gdb has attached to
    is_detached = False  #: the first process runs on by itself


def is_adopted() -> bool:
    return bool(_Job.adopted) and gdb.selected_inferior().pid == _Job.adopted


def end_job() -> None:
    """End the processes that cuda-gdb doesn't hold, and be ready to start the first again."""
    if session.has_started:
        session.recording.end_job()
    if session.armed_fault:
        session.armed_fault.callers.dismiss()
    if _Job.program and not gdb.selected_inferior().pid:
        _load(_Job.program)
    _Job.program, _Job.adopted, _Job.is_detached, session.has_started = None, 0, False, False


def _load(program: str) -> None:
    if program != program_path():
        with settings({"set confirm": "off"}):
            execute(f"file {quoted(program)}")


def _exiting(_: object) -> None:
    if session.has_started and (is_adopted() or not gdb.selected_inferior().was_attached):
        with tolerated(DebuggerError), settings({"set confirm": "off"}):
            execute("kill")
        session.recording.end_job()


gdb.events.gdb_exiting.connect(_exiting)


def run_following(armed_fault: ArmedFault, drive: Callable[[str], Outcome]) -> Outcome:
    callers, session.has_started = armed_fault.callers, True

    def started(_: object) -> None:
        callers.follow(gdb.selected_inferior().pid, is_adopted())

    def follow(command: str) -> Outcome:
        """Run a command that a child may interrupt to ask for the debugger, as it must not an attach or a detach."""
        gdb.events.cont.connect(started)
        try:
            return drive(command)
        finally:
            gdb.events.cont.disconnect(started)
            callers.follow(0, False)

    callers.wanted = lambda pid, at_fault: _is_wanted(armed_fault, pid, at_fault)
    armed_fault.gates.change(hold_for_debugger=True)
    try:
        outcome = _start_detached(drive) if _faulted_in_child() else follow("run")
        while (pid := _next_caller(armed_fault, outcome)) is not None:
            outcome = follow("continue") if _move_to(pid, armed_fault) else ("", None)
        return outcome
    finally:
        armed_fault.gates.change(hold_for_debugger=False)


def _faulted_in_child() -> bool:
    """Return whether the loaded journal is of a rank whose arguments are not the program's own."""
    faulted = first_to_fail(session.journals).process if session.journals and not session.replay else None
    with tolerated(ValueError):  # only the shell understands them
        own = hidden_in_command(shlex.split(str(gdb.parameter("args") or "")))
        return bool(faulted and faulted.rank and list(faulted.command[1:]) != own)
    return False


def _start_detached(drive: Callable[[str], Outcome]) -> Outcome:
    """Start the program and detach from it, since a launcher runs faster with no debugger on it."""
    outcome = drive("starti")
    _Job.is_detached = outcome[1] is None
    return drive("detach") if _Job.is_detached else outcome


def _is_wanted(armed_fault: ArmedFault, pid: int, at_fault: bool) -> bool:
    """Return whether to attach to a process that calls: if a gate found a fault, or it is like the one that faulted."""
    if at_fault and armed_fault.patcher.has_gated:
        return True
    timeline = session.recording.timeline(pid)
    faulted = first_to_fail(session.journals).process if session.journals else None
    rank = armed_fault.target.record.rank or (faulted and faulted.rank)
    if timeline and timeline.process.rank and rank:
        return timeline.process.rank == rank
    is_alike = timeline and faulted and not rank and timeline.process.command == faulted.command
    return bool(at_fault or is_alike) and not _Job.adopted and not armed_fault.callers.next()


def _next_caller(armed_fault: ArmedFault, outcome: Outcome) -> int | None:
    """Return the process to go on with, or None once the run has really ended."""
    callers, last_stop = armed_fault.callers, session.last_stop
    if outcome[1] or is_running():
        return None
    if gdb.selected_inferior().pid:
        if not callers.has_interrupted or getattr(last_stop, "stop_signal", "") != "SIGSTOP":
            return None
        callers.has_interrupted = False
        execute("queue-signal 0")
        return callers.next() or gdb.selected_inferior().pid
    deadline = time.monotonic() + _ORPHAN_SECONDS
    while callers.next() is None and (_Job.is_detached or time.monotonic() < deadline) and session.recording.job():
        time.sleep(_POLL)
    return callers.next()


def _move_to(pid: int, armed_fault: ArmedFault) -> bool:
    if pid == gdb.selected_inferior().pid:
        return True
    _Job.program, _Job.adopted, session.driving = _Job.program or program_path(), pid, True
    try:
        with settings({"set exec-file-mismatch": "off", "set suppress-cli-notifications": "on"}):
            if gdb.selected_inferior().pid:
                armed_fault.sites.clear()
                execute("detach")
                _Job.is_detached = True
            _load(os.path.realpath(f"/proc/{pid}/exe"))
            attach(pid)
        armed_fault.break_in_loaded_modules()
        armed_fault.note(Caveat(CaveatKind.IN_CHILD, str(pid)))
        return True
    except DebuggerError as error:
        armed_fault.note(Caveat(CaveatKind.NOT_ATTACHED, str(error)))
        with tolerated(DebuggerError):
            execute("detach")
        return False
    finally:
        session.driving = False
        armed_fault.callers.answer(pid)
