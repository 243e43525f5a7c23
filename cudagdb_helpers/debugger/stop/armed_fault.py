"""Keeps a fault armed through reruns, and passes gdb's events and the recorder's questions to its parts."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, Protocol

import gdb

from ...diagnosis.stop.decide import plan_for
from ...diagnosis.stop.target import Patch, Target
from ...model.notices import Caveat, CaveatKind
from ...model.stops import WatchedValue
from ...recorder.link import Offer
from ...recorder.server import in_background
from ...render.session import notices
from ...source.locate import Sources
from ..gdb_api.calls import progress
from ..process import Process
from .breakpoints import Sites, stand_in
from .callers import Callers
from .gate_table import Gates
from .hit_filter import HitFilter
from .module_patcher import Patcher
from .recorder_setup import Recording


class Session(Protocol):
    """Lists what an armed fault needs of the plugin's session."""

    patches: dict[str, Patch]
    process: Process
    driving: bool

    @property
    def recording(self) -> Recording: ...
    def sources(self) -> Sources: ...
    def guilty_launch_number(self) -> int: ...
    def code_file(self) -> str: ...


class ArmedFault:
    def __init__(self, session: Session, target: Target, wants_gate: bool) -> None:
        self._session, self.target, self.wants_gate, self.armed = session, target, wants_gate, True
        self.patcher, self.callers = Patcher(target, session.patches, wants_gate), Callers()
        self.handle, self.is_deleted = stand_in(target), False
        self.probed: WatchedValue | None = None  #: the element whose changes the next run records
        self._start_run()
        self._events: tuple[tuple[Any, Callable[..., None]], ...] = (
            (gdb.events.new_objfile, lambda event: self._break_in(event.new_objfile, loading=True)),
            (gdb.events.exited, self._ended),
            (gdb.events.breakpoint_deleted, self._deleted),
        )
        for event, handler in self._events:
            event.connect(handler)
        session.recording.link.listener = self
        if gdb.selected_inferior().pid:
            self.break_in_loaded_modules()
        elif wants_gate:
            code = session.code_file()
            in_background(lambda: self.patcher.prepare(code))

    def _start_run(self) -> None:
        self.notes: list[Caveat] = []
        plan = replace(plan_for(self.target), probed=self.probed, inspected=self._session.guilty_launch_number())
        self.gates = Gates(self._session.recording.link, plan)
        self.hit_filter = HitFilter(self.target, self.gates, self._session.sources, self.note)
        self.sites = Sites(self.target, self._device_stopped, self.note)

    def use_gate(self, wanted: bool) -> None:
        if wanted != self.patcher.use_gate:
            self.patcher = Patcher(self.target, self._session.patches, wanted)

    def restart(self) -> None:
        self.sites.clear()
        self._start_run()

    def disarm(self) -> None:
        if not self.armed:
            return
        self.armed = False
        for event, handler in self._events:
            event.disconnect(handler)
        self.sites.clear()
        self.sites.leave_waypoint()
        self.callers.dismiss()
        recording = self._session.recording
        recording.link.listener = None
        recording.link.publish(None)
        recording.restore()
        if self.handle.is_valid():
            self.handle.delete()

    def is_faulting_hit(self) -> bool:
        return self.hit_filter.is_faulting_hit(self._session.process, may_stop=self.sites.waypoint is None)

    def note(self, note: Caveat) -> None:
        if note not in self.notes:
            self.notes.append(note)
            progress(notices.of_caveat(note).message)

    # gdb's events

    def break_in_loaded_modules(self) -> None:
        for objfile in gdb.objfiles():
            self._break_in(objfile, loading=False)

    def _break_in(self, objfile: gdb.Objfile, loading: bool) -> None:
        process = self._session.process
        if not self.sites.consider(objfile, process.modules, loading):
            return
        if process.timeline() is None:
            missing = self._session.recording.missing
            self.note(Caveat(CaveatKind.NO_RECORDER, missing) if missing else Caveat(CaveatKind.NO_JOURNAL))
        elif self.patcher.use_gate:
            kind = CaveatKind.NO_GATE_FOR_TRAP if self.target.record.trapped else CaveatKind.NO_GATE
            self.note(Caveat(kind, self.patcher.refusal or ""))

    def _ended(self, _: object) -> None:
        if self._session.driving:  # its caller reads what the run has shown, and may go on in another process
            self.sites.clear()
        else:
            self.restart()

    def _deleted(self, breakpoint: gdb.Breakpoint) -> None:
        if breakpoint is self.handle or breakpoint in self.sites.breakpoints:
            # Other breakpoints can't be deleted from within this event, so they are silenced until then.
            self.is_deleted = True
            gdb.post_event(self.disarm)

    def _device_stopped(self) -> bool:
        if self.is_deleted or not self.handle.enabled:
            return False
        self.hit_filter.device_stopped(self._session.process)
        return True

    # The recorder's questions, on other threads

    def may_hold_fault(self, library: str) -> bool:
        return self.patcher.may_hold_fault(library)

    def offer(self, image: bytes, architectures: set[int]) -> Offer | None:
        offer = self.patcher.offer(image, architectures)
        if offer and self.target.record.space == "shared":
            self.gates.change(static_shared=self.patcher.static_shared)
        return offer

    def refuse(self, reason: str) -> None:
        self.patcher.refuse(reason)

    def debugger_wanted(self, pid: int, at_fault: bool) -> None:
        self.callers.call(pid, at_fault)
