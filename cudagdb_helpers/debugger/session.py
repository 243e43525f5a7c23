"""What the plugin remembers between commands."""

from __future__ import annotations

import contextlib
import os
from typing import Callable

import gdb

from ..diagnosis.snapshot import Memory
from ..errors import FaultError, InputError
from ..reports.model import Fault, Report
from ..source.files import Sources
from ..target import Target
from . import allocations, modules
from .breakpoints import HERE, PC
from .calls import execute, is_live, program_path, progress
from .tripwire import Tripwire


class _Function(gdb.Function):
    """Part of the condition of the breakpoint that `fault break` sets."""

    def __init__(self, name: str, answer: Callable[[Tripwire], int]) -> None:
        super().__init__(name)
        self._answer = answer

    def invoke(self, *_: gdb.Value) -> int:
        return int(self._answer(session.tripwire)) if session.tripwire else 0


class Session:
    def __init__(self) -> None:
        self.report = Report()
        self.selected = 0  #: counted from 1; 0 is none
        self.tripwire: Tripwire | None = None
        self.last_stop: object = None
        self.driving = False  #: a plugin command is running the program, and will report the stop itself
        self.warned_at: object = None
        self._sources: tuple[object, Sources] | None = None
        gdb.events.stop.connect(self._stopped)
        gdb.events.exited.connect(self._ended)
        _Function(HERE, Tripwire.is_faulting_pass)
        _Function(PC, lambda _: gdb.newest_frame().pc())

    @property
    def fault(self) -> Fault | None:
        return self.report.faults[self.selected - 1] if self.selected else None

    @property
    def target(self) -> Target | None:
        return self.tripwire.target if self.tripwire and self.tripwire.armed else None

    def select(self, number: int) -> None:
        if not 1 <= number <= len(self.report.sites):
            raise InputError(f"There is no fault {number}; `fault list` shows {len(self.report.sites)}.")
        rearm, self.selected = self.tripwire if self.target else None, number
        if self.target and self.target.fault is self.fault:
            return
        self.disarm()
        if rearm and self.fault and can_break_on(self.fault):
            self.arm(Target(self.fault), rearm.use_gate)

    def arm(self, target: Target | None, use_gate: bool) -> Tripwire:
        previous = self.tripwire.run if self.tripwire and self.tripwire.armed and is_live() else None
        self.disarm()
        padding = int(str(gdb.parameter("cudafault padding") or 0))
        self.tripwire = Tripwire(
            target, self.sources, use_gate and bool(gdb.parameter("cudafault gate")), padding, previous
        )
        return self.tripwire

    def disarm(self) -> None:
        if self.tripwire:
            self.tripwire.disarm()

    def memory(self) -> Memory:
        live = is_live()
        return (
            self.tripwire.memory()
            if live and self.tripwire and self.tripwire.armed
            else allocations.describe(Memory(), live)
        )

    def sources(self) -> Sources:
        """Files are read once for as long as the search path and the run stay the same."""
        trees = [folder for folder in str(gdb.parameter("cudafault source") or "").split(os.pathsep) if folder]
        folders = [
            folder for folder in str(gdb.parameter("directories")).split(os.pathsep) if not folder.startswith("$")
        ]
        folders += [os.path.dirname(program_path())]
        with contextlib.suppress(FaultError):
            rules = execute("show substitute-path").splitlines()[1:]
            folders += [rule.rsplit("`", 1)[-1].rstrip("'.") for rule in rules]
        key = (trees, folders, os.getcwd())
        if self._sources is None or self._sources[0] != key:
            self._sources = key, Sources(trees, folders)
        return self._sources[1]

    def at_tripwire(self) -> bool:
        hit = getattr(self.last_stop, "breakpoints", ())
        return self.tripwire is not None and any(one in self.tripwire.run.breakpoints for one in hit)

    def stop_message(self) -> str:
        decision = self.tripwire and self.tripwire.run.decision
        if decision and decision.doubt:
            return f"Stopped on the thread, but not confirmed as the faulting execution: {decision.doubt}."
        return "Stopped just before the faulting access."

    def _stopped(self, event: object) -> None:
        self.last_stop = event
        if not self.driving and self.at_tripwire():
            progress(self.stop_message() + " `fault explain` says why.")

    def _ended(self, event: object) -> None:
        self.last_stop, self._sources = event, None
        modules.forget()


def can_break_on(fault: Fault) -> bool:
    """An exception or an assert stops the program by itself, and its log is not exact enough to do better."""
    return (
        fault.first.thread is not None
        and bool(fault.first.frames)
        and fault.first.kind not in ("assert", "cuda-gdb-exception")
    )


session = Session()
