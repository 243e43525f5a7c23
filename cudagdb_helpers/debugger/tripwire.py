"""The conditional breakpoint on a fault's thread.

cuda-gdb refuses a condition on `blockIdx` before the module is loaded, and calls a Python `stop` method for
one lane only. So a pending breakpoint stands in until the module arrives, and the real ones have a condition
string, which is tried on every lane. Its last term asks whether this pass is the faulting one.
"""

from __future__ import annotations

import contextlib
import math
import re
import time
from typing import Callable

import gdb

from .. import pools
from ..diagnosis import execution
from ..diagnosis.cause import judge
from ..diagnosis.execution import Decision
from ..diagnosis.measure import Reading, Site
from ..diagnosis.snapshot import Memory
from ..errors import FaultError, UnavailableError
from ..names import identifier
from ..reports.model import Allocation
from ..sass import gate
from ..sass.cubin import Cubin
from ..source.files import Sources, file_name
from ..target import Target
from . import allocations, focus, modules, snapshot
from .calls import DebuggerError, contained, demangle, environment, execute, integer, progress, settings, variable
from .driver import Hooks
from .gating import Gating, write_table

HERE, INDEX = "_cudafault_here", "_cudafault_index"
_PATIENCE = 3  # device stops for other threads before the gate watches ours alone
_PROGRESS_SECONDS = 3


class _SiteBreakpoint(gdb.Breakpoint):
    def __init__(self, address: int, objfile: gdb.Objfile, hit: Callable[[], bool]) -> None:
        super().__init__(f"*{address:#x}")
        self.address, self.objfile, self._hit = address, objfile, hit

    def stop(self) -> bool:
        return self._hit()


class Run:
    """What a tripwire knows about one run of the program."""

    def __init__(self, tripwire: Tripwire, from_start: bool, previous: Run | None = None) -> None:
        self.allocations: allocations.Allocations = previous.allocations if previous else allocations.Allocations(from_start)
        self.allocations.padding, self.allocations.changed = tripwire.padding, tripwire.allocations_changed
        self.gating = Gating(tripwire.target) if tripwire.target and tripwire.use_gate else None
        self.hooks = Hooks({**self.allocations.handlers(), **(self.gating.handlers() if self.gating else {})})
        self.breakpoints: list[_SiteBreakpoint] = []
        self.seen: set[str] = set()
        self.tables: dict[int, tuple[gdb.Objfile, Cubin, bytes]] = {}
        self.learned: list[Allocation] = []
        self.decision: Decision | None = None
        self.notes: dict[str, str] = {}  # message -> category
        self.modules = self.stops = self.passes = 0
        self.located = self.gated = self.failed = False
        self.first_stop: tuple[float, int] | None = None
        self.last_progress = time.monotonic()


class Tripwire:
    """With no target it only follows allocations, so that an exception can be measured against them."""

    def __init__(self, target: Target | None, sources: Callable[[], Sources], use_gate: bool, padding: int, previous: Run | None) -> None:
        self.target, self.use_gate, self.padding, self._sources = target, use_gate, padding, sources
        self.wants_gate = use_gate
        self._changing = False
        self.handle = self._stand_in(target) if target else None
        self.run = Run(self, not gdb.selected_inferior().pid, previous)
        self._events = (
            (gdb.events.new_objfile, self._loaded), (gdb.events.exited, self._ended),
            (gdb.events.breakpoint_deleted, self._deleted),
        )  # fmt: skip
        for event, handler in self._events:
            event.connect(handler)  # type: ignore[arg-type]
        self.armed = True
        self._environment = contextlib.ExitStack()
        self.pools_off = bool(target and pools.were_off(target.record, gdb.current_progspace().filename or ""))
        if self.pools_off:
            self._environment.enter_context(environment(pools.environment(variable("PYTHONPATH"))))
        for objfile in gdb.objfiles() if gdb.selected_inferior().pid else ():
            self._consider(objfile)

    @staticmethod
    def _stand_in(target: Target) -> gdb.Breakpoint:
        record = target.record
        place = f"{file_name(record.frame.file)}_{record.frame.line}" if record.frame.file else identifier(record.frame.function)
        words = ["fault_at", place, "block", *map(str, record.block or ()), "thread", *map(str, record.thread or ())]
        words += [target.index[0], "is", str(target.index[1])] if target.index else []
        with settings({"set breakpoint pending": "on"}):
            execute("break -qualified " + re.sub(r"\W+", "_", "_".join(words), flags=re.ASCII))
        return gdb.breakpoints()[-1]

    def disarm(self) -> None:
        if self.armed:
            self.armed = False
            for event, handler in self._events:
                event.disconnect(handler)  # type: ignore[arg-type]
            self._clear()
            self._environment.close()
            if self.handle and self.handle.is_valid():
                self.handle.delete()

    def restart(self) -> None:
        self._clear()
        modules.forget()
        self.run = Run(self, from_start=True)

    def _clear(self) -> None:
        self._changing = True
        self.run.hooks.remove()
        for breakpoint in self.run.breakpoints:
            if breakpoint.is_valid():
                breakpoint.delete()
        self._changing = False

    def _deleted(self, breakpoint: gdb.Breakpoint) -> None:
        if not self._changing and (breakpoint is self.handle or breakpoint in self.run.breakpoints):
            # Other breakpoints can't be deleted from within this event, so they are silenced until then.
            self.handle = None if breakpoint is self.handle else self.handle
            self.target = None
            gdb.post_event(self.disarm)

    def _ended(self, _: object) -> None:
        self.restart()

    def _loaded(self, event: gdb.NewObjFileEvent) -> None:
        try:
            self._consider(event.new_objfile)
        except FaultError as error:
            self.note(f"The breakpoint could not be set, because {error}.")

    def note(self, message: str, category: str = "degraded") -> None:
        if message not in self.run.notes:
            self.run.notes[message] = category
            progress(message)

    def _consider(self, objfile: gdb.Objfile) -> None:
        run, target = self.run, self.target
        run.hooks.consider(objfile)
        cubin = modules.cubin_of(objfile)
        if cubin is None or objfile.filename in run.seen:
            return
        run.seen.add(objfile.filename or "")
        run.modules += 1
        if target is None or not any(needle in cubin.image for needle in target.needles()):
            return
        ungated = modules.Ungated.of(cubin)
        if ungated and ungated.record is not target.record:
            self.note("The loaded module is gated for another fault; this one takes effect from the next `fault run`.")
            return
        sites, warning = (ungated.sites, run.gating and run.gating.warning) if ungated else target.locate(cubin, demangle)
        if not sites:
            return
        self._changing = True
        for stale in [one for one in run.breakpoints if one.is_valid() and not one.objfile.is_valid()]:
            stale.delete()
        self._changing = False
        for section, offset in sites:
            run.located, run.gated = True, run.gated or ungated is not None
            self._break(cubin.base(section) + offset, objfile, target)
        if warning:
            self.note(warning, "other-build")
        if ungated:
            run.tables[modules.table_address(cubin) or 0] = (objfile, cubin, b"")
            self.write_tables()
        elif run.gating:
            why = run.gating.refusal or "the module was loaded where the gate could not reach it"
            self.note(f"No gate, because {why}. The condition runs on the host, which is slow on a large grid.")

    def _break(self, address: int, objfile: gdb.Objfile, target: Target) -> None:
        record = target.record
        terms = [
            f"{name}.{axis} == {value}"
            for name, point in (("blockIdx", record.block), ("threadIdx", record.thread))
            for axis, value in zip("xyz", point or ())
        ]
        terms += [f"$pc == {address:#x}", *([f"({target.condition})"] if target.condition else [])]
        breakpoint = _SiteBreakpoint(address, objfile, self._device_stopped)
        self.run.breakpoints.append(breakpoint)
        indices = [[f"({name}) == {target.index[1]}"] for name in (target.index[0], f"${INDEX}()")] if target.index else [[]]
        for number, index in enumerate(indices):
            try:
                contained(lambda: setattr(breakpoint, "condition", " && ".join([*terms, *index, f"${HERE}()"])))  # noqa: B023
            except DebuggerError as error:
                problem = error
                continue
            if number:
                self.note("That variable doesn't exist in this build; the access's own index is compared instead.")
            return
        breakpoint.enabled, self.run.failed = False, True
        raise problem

    # While the program runs

    def memory(self) -> Memory:
        return allocations.describe(self.run.allocations.known(), live=True)

    def allocations_changed(self) -> None:
        self.run.learned.clear()
        self.write_tables()

    def write_tables(self, empty: bool = False) -> None:
        """Tell each gate what is harmless. An empty table sends every pass of the thread to the real instruction."""
        run, target = self.run, self.target
        for address, (objfile, cubin, written) in list(run.tables.items()):
            ranges, everyone = [], False
            if target and not target.by_hand and not empty:
                memory = run.allocations.known()
                memory.allocations += [Allocation(symbol.value, symbol.size) for symbol in cubin.variables()]
                everyone = target.crowded and run.stops - run.passes < _PATIENCE
                ranges = execution.harmless_ranges(target.record, memory, run.learned, everyone)
            table = gate.table(ranges, everyone and 0 < len(ranges) <= gate.TABLE_RANGES)
            if table != written and objfile.is_valid():
                write_table(address, table)
                run.tables[address] = (objfile, cubin, table)

    def _device_stopped(self) -> bool:
        if self.target is None or not (self.handle and self.handle.enabled):
            return False
        self.run.stops += 1
        with contextlib.suppress(FaultError):
            self.write_tables()
            self._report_progress(self.target)
        return True

    def _report_progress(self, target: Target) -> None:
        run, now, at = self.run, time.monotonic(), focus.current()
        if at is None or target.record.block is None:
            return
        width, height = integer("gridDim.x"), integer("gridDim.y")
        reached, wanted = (x + width * (y + height * z) for x, y, z in (at.block, target.record.block))
        since, first = run.first_stop = run.first_stop or (now, reached)
        if now - run.last_progress >= _PROGRESS_SECONDS and now > since:
            run.last_progress = now
            left = f"; about {math.ceil((now - since) * (wanted - reached) / (reached - first)):,} s to go" if first < reached < wanted else ""
            progress(f"At block {reached:,}, waiting for block {wanted:,}; {run.passes:,} harmless passes so far{left}.")

    def _read_lane(self) -> tuple[Site, Reading]:
        assert self.target
        taken = snapshot.take(self.memory(), whole_warp=False)
        site = Site(taken, self._sources(), self.target.record.space)
        site.choose(taken.focus, self.target.record.access)
        return site, site.read(taken.focus)

    def index_here(self) -> int:
        with contextlib.suppress(FaultError):
            index = self._read_lane()[1].index
            if index is not None:
                return index
        return -(1 << 63)

    def is_faulting_pass(self) -> bool:
        run, target = self.run, self.target
        if target is None:
            return False
        try:
            site, reading = self._read_lane()
            if not target.by_hand:
                decision = execution.decide(site, reading, target.record)
            else:
                doubt = None if judge(site, reading).is_bad else "it is this thread's first pass that meets the condition"
                decision = Decision(not reading.skipped, doubt)
        except FaultError as error:
            decision = Decision(True, f"the thread could not be examined, because {error}")
        if decision.stop:
            run.decision = decision
        else:
            run.passes += 1
            run.learned[:0] = [decision.harmless] if decision.harmless else []
            del run.learned[gate.TABLE_RANGES // 2 :]
        with contextlib.suppress(UnavailableError):
            self.write_tables(empty=decision.stop)
        return decision.stop
