"""Holds what the plugin remembers between commands."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import Callable, Iterator, NamedTuple, Sequence

import gdb

from ..binary.ownership import Overrides, spellings
from ..capture.replay import Replay
from ..diagnosis.launch.which_launch import number_in_any_run
from ..diagnosis.stop.target import Patch, Target
from ..model.captures import CapturedLaunch
from ..model.context import Store
from ..model.errors import FaultError, InputError, tolerated
from ..model.events import Launch, Settings
from ..model.explanation import Explanation
from ..model.findings import Finding
from ..model.kinds import Kind
from ..model.reports import Fault, Report
from ..model.stops import Decision
from ..recorder.environment import shows_pools_off
from ..recorder.timeline import Timeline, first_to_fail
from ..render.session import stops
from ..source.locate import Sources, split_folders
from .gdb_api.calls import NEUTRAL, execute, is_dump, is_live, program_path, progress, settings
from .gdb_api.modules import is_module
from .process import Process, ReplayProcess
from .stop.armed_fault import ArmedFault
from .stop.breakpoints import HERE, PASSES, PC, SUSPECT, Site
from .stop.gate_table import passes_counted
from .stop.recorder_setup import Recording
from .trail import Trail


class _ConditionTerm(gdb.Function):
    """Part of the condition of the breakpoint that `fault break` sets."""

    def __init__(self, name: str, answer: Callable[[ArmedFault, tuple[gdb.Value, ...]], int]) -> None:
        super().__init__(name)
        self._answer, self._reads_text = answer, name == HERE

    def invoke(self, *arguments: gdb.Value) -> int:
        if session.armed_fault is None:
            return 0
        with settings(NEUTRAL if self._reads_text else {}):
            return int(self._answer(session.armed_fault, arguments))


class Replaying(NamedTuple):
    replay: Replay
    timeline: Timeline | None  #: the job's
    launch: CapturedLaunch  #: the one that the next run makes
    own_program: str  #: what cuda-gdb had loaded before
    borrowed: TemporaryDirectory[str] | None = None  #: its folder, if it stands in only until the next `fault run`


class Caught(NamedTuple):
    """Holds a stop on a fault, or on a store behind it, for after the user has moved on."""

    explanation: Explanation
    finding: Finding
    timeline: Timeline | None
    launches: Sequence[Launch]
    target: Target | None  #: what stops the program there again
    is_rerunnable: bool
    store: Store | None = None


class Session:
    def __init__(self) -> None:
        self.report = Report()
        self.journals: list[Timeline] = []  #: those that were loaded with the report
        self.selected = 0  #: counted from 1; 0 is none
        self.patches: dict[str, Patch] = {}  #: by the name of the gate's table
        self.replaying: Replaying | None = None  #: set while a capture stands in for the program
        self.process = self.new_process()
        self.last_stop: object = None
        self.explanation = Explanation()  #: the latest command's, which `cudafault` fetches
        self.driving = False  #: a plugin command is running the program, and will report the stop itself
        self.warned_at: object = None  #: where `warp step` last refused to step over a bad access
        self.saw_gpu_code = False
        self.has_started = False  #: the process is one of a job that `fault run` started
        self.trail: Trail | None = None
        self.caught: list[Caught] = []  #: the fault, and then each store that `fault origin` has gone on to
        self._is_in_command = False
        self._pid = 0  # of the process that was last seen
        self._armed_fault: ArmedFault | None = None
        self._sources: tuple[object, Sources] | None = None
        gdb.events.stop.connect(self._stopped)
        gdb.events.cont.connect(self._resumed)
        gdb.events.exited.connect(self._ended)
        gdb.events.new_objfile.connect(self._loaded)
        _ConditionTerm(HERE, lambda armed_fault, _: armed_fault.is_faulting_hit())
        _ConditionTerm(PASSES, lambda *_: passes_counted(self.process.modules.tables()[0]))
        _ConditionTerm(SUSPECT, lambda armed_fault, arguments: armed_fault.hit_filter.is_suspect(*map(int, arguments)))
        _ConditionTerm(PC, lambda *_: gdb.newest_frame().pc())

    def new_process(self) -> Process:
        if now := self.replaying:
            return ReplayProcess(now.replay, now.launch, now.timeline, self.patches)
        return Process(self._timeline, self.patches)

    @property
    def replay(self) -> Replay | None:
        return self.replaying.replay if self.replaying else None

    @cached_property
    def recording(self) -> Recording:
        return Recording()

    @property
    def fault(self) -> Fault | None:
        return self.report.faults[self.selected - 1] if self.selected else None

    @property
    def armed_fault(self) -> ArmedFault | None:
        armed = self._armed_fault
        return armed if armed and armed.armed and not armed.is_deleted else None

    def select(self, number: int) -> None:
        if not 1 <= number <= len(self.report.sites):
            raise InputError(f"There is no fault {number}; `fault list` shows {len(self.report.sites)}.")
        armed, self.selected = self.armed_fault, number
        if armed and (armed.target.ordinary or armed.target).fault is self.fault:
            return
        self.forget_fault()
        self.disarm()
        if armed and self.fault and can_break_on(self.fault):
            self.arm(Target(self.fault), armed.wants_gate)

    @contextlib.contextmanager
    def in_command(self) -> Iterator[None]:
        """Let a command start the program again with the fault still in mind."""
        self._is_in_command = True
        try:
            yield
        finally:
            self._is_in_command, self._pid = False, gdb.selected_inferior().pid

    def catch(self, explanation: Explanation, finding: Finding, store: Store | None = None) -> Caught:
        target, process = self.armed_fault.target if self.armed_fault else None, self.process
        target = None if target and target.waypoint else target  # it is for one replay alone
        return Caught(explanation, finding, process.timeline(), process.launches(), target, self.is_rerunnable(), store)

    def is_on_detour(self) -> bool:
        """Return whether what is armed is a store behind the fault, or a way back from it."""
        return bool(self.armed_fault and (self.armed_fault.target.write or self.armed_fault.target.waypoint))

    def current_trail(self) -> Trail | None:
        """Return the logged path, if the thread in focus is still at its place on it."""
        return self.trail if self.trail and self.trail.is_at(self.last_stop) else None

    def forget_fault(self) -> None:
        self.caught = []

    def arm(self, target: Target, use_gate: bool) -> ArmedFault:
        self.disarm()
        is_gated = bool(target.waypoint or (use_gate and gdb.parameter("cudafault gate")))
        self._armed_fault = ArmedFault(self, target, is_gated)
        self.recording.apply(self.settings())
        return self._armed_fault

    def disarm(self) -> None:
        if self._armed_fault:
            self._armed_fault.disarm()

    def settings(self) -> Settings:
        """Return the recorder's settings: the user's own, or else those of the loaded journal, or else the log's."""
        if self.replay:
            return Settings()
        if self.journals:
            recorded = first_to_fail(self.journals).process.settings
        else:
            recorded = Settings(unpooled=bool(self.fault and shows_pools_off(self.fault.first, program_path())))
        pools, padding = gdb.parameter("cudafault pools"), int(str(gdb.parameter("cudafault padding") or 0))
        unpooled = recorded.unpooled if pools is None else not pools
        is_assert = bool(self.fault and self.fault.first.kind == Kind.ASSERT)
        return replace(recorded, padding=padding or recorded.padding, unpooled=unpooled, check_indices=is_assert)

    def is_rerunnable(self) -> bool:
        """Return whether the program can be run again: it is no dump, and the user did not attach to it."""
        return is_live() and (self.has_started or not gdb.selected_inferior().was_attached)

    def guilty_launch_number(self) -> int:
        """Return the faulting launch's number if a loaded journal shows it, and otherwise 0."""
        return number_in_any_run(first_to_fail(self.journals)) if self.journals else 0

    def code_file(self) -> str:
        """Return the file that most likely holds the fault's kernel."""
        return str(self.replaying.replay.folder / self.replaying.launch.module) if self.replaying else program_path()

    def _timeline(self) -> Timeline | None:
        if is_dump():
            return first_to_fail(self.journals) if self.journals else None
        return self.recording.timeline(gdb.selected_inferior().pid) if gdb.selected_inferior().pid else None

    def overrides(self) -> Overrides:
        settings = (str(gdb.parameter(f"cudafault {name}") or "") for name in ("library", "own"))
        return Overrides(*(spellings(split_folders(setting)) for setting in settings))

    def sources(self) -> Sources:
        """Return the source files, which are cached for as long as the search path and the run stay the same."""
        trees = split_folders(str(gdb.parameter("cudafault source") or ""))
        folders = [path for path in str(gdb.parameter("directories")).split(os.pathsep) if not path.startswith("$")]
        folders += [os.path.dirname(program_path()), *self.report.folders]
        with tolerated(FaultError):
            rules = execute("show substitute-path").splitlines()[1:]
            folders += [rule.rsplit("`", 1)[-1].rstrip("'.") for rule in rules]
        key = (trees, folders, os.getcwd())
        if self._sources is None or self._sources[0] != key:
            self._sources = key, Sources(trees, folders)
        return self._sources[1]

    def stopped_at(self) -> Site | None:
        """Return the armed fault's site that the program has stopped on, if it has."""
        breakpoints = self.armed_fault.sites.breakpoints if self.armed_fault else ()
        return next((point.site for point in breakpoints if point in getattr(self.last_stop, "breakpoints", ())), None)

    def at_armed_fault(self) -> bool:
        return self.stopped_at() is not None

    def decision(self) -> Decision | None:
        """Return the decision about the breakpoint hit that the program has stopped on."""
        return self.armed_fault.hit_filter.decision if self.armed_fault and self.at_armed_fault() else None

    def is_gated(self) -> bool:
        return self.armed_fault is not None and self.armed_fault.sites.gated

    def stop_message(self) -> str:
        return stops.AT_STORE if self.armed_fault and self.armed_fault.target.write else stops.at_fault(self.decision())

    def _loaded(self, event: gdb.NewObjFileEvent) -> None:
        self.saw_gpu_code = self.saw_gpu_code or is_module(event.new_objfile)

    def _resumed(self, _: object) -> None:
        if not self._is_in_command and self._pid != gdb.selected_inferior().pid:  # the user has started a new run
            self._pid = gdb.selected_inferior().pid
            self.forget_fault()

    def _stopped(self, event: object) -> None:
        self.last_stop = event
        if not self.driving and self.at_armed_fault():
            progress(self.stop_message() + " `fault explain` says why.")

    def _ended(self, event: object) -> None:
        self.last_stop, self._sources = event, None
        self.process = self.new_process()
        if not self._is_in_command:  # the user may rebuild the program before running it again
            self.forget_fault()


def can_break_on(fault: Fault) -> bool:
    """Return whether a breakpoint can catch the fault. An exception or an assert stops the program by itself."""
    record = fault.first
    names_thread = record.thread is not None and record.kind not in (Kind.ASSERT, Kind.EXCEPTION)
    return bool(record.frames) and (record.trapped or names_thread)


session = Session()
