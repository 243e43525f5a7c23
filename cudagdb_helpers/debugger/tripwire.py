"""An armed fault: follows a run's modules and allocations, and judges each pass of the thread."""

from __future__ import annotations

import contextlib
import math
import os
import time
from typing import Any, Callable

import gdb

from .. import pools
from ..diagnosis import execution
from ..diagnosis.cause import judge
from ..diagnosis.execution import Decision
from ..diagnosis.measure import Site
from ..diagnosis.snapshot import Memory
from ..errors import FaultError, UnavailableError
from ..reports.model import Allocation
from ..sass import gate
from ..sass.cubin import Cubin
from ..source.files import Sources
from ..target import Target
from . import allocations, focus, modules, snapshot
from .breakpoints import SiteBreakpoint, place, stand_in
from .calls import DebuggerError, environment, integer, program_path, progress, variable
from .driver import Hooks
from .gating import Gating, write_table
from .lanes import grid_size

_PATIENCE = 3  # device stops for other threads before the gate watches ours alone
_PROGRESS_SECONDS = 3
_PROGRESS_CALLS = 200


class Run:
    """What a tripwire knows about one run of the program."""

    def __init__(self, tripwire: Tripwire, from_start: bool, previous: Run | None = None) -> None:
        self.allocations: allocations.Allocations = (
            previous.allocations if previous else allocations.Allocations(from_start)
        )
        self.allocations.padding, self.allocations.changed = tripwire.padding, tripwire.allocations_changed
        self.gating = Gating(tripwire.target) if tripwire.target and tripwire.use_gate else None
        self.hooks = Hooks({**self.allocations.handlers(), **(self.gating.handlers() if self.gating else {})})
        self.breakpoints: list[SiteBreakpoint] = []
        self.sites: dict[str, list[tuple[int, int]]] = {}  # for each module seen, by its file
        self.tables: dict[int, tuple[str, Cubin, bytes]] = {}
        self.learned: list[Allocation] = []
        self.decision: Decision | None = None
        self.notes: dict[str, str] = {}  # message -> category
        self.stops = self.passes = self.allocation_calls = 0
        self.gated = self.failed = False
        self.first_stop: tuple[float, int] | None = None
        self.last_progress = time.monotonic()

    def libraries_changed(self, leaving: gdb.Objfile | None = None) -> None:
        driver = self.hooks.library
        if driver and (driver is leaving or not driver.is_valid()):  # after an exec, say
            self.hooks.remove()
            if self.gating:
                self.gating.forget_driver()
        elif self.gating:
            self.gating.libraries_changed()

    @property
    def located(self) -> bool:
        return bool(self.breakpoints) or self.failed


class Tripwire:
    """With no target it only follows one run's allocations, so that an exception can be measured against them."""

    def __init__(
        self, target: Target | None, sources: Callable[[], Sources], use_gate: bool, padding: int, previous: Run | None
    ) -> None:
        self.target, self.use_gate, self.padding, self._sources = target, use_gate, padding, sources
        self.wants_gate, self._one_run = use_gate, target is None
        self._changing = False
        self.handle = stand_in(target) if target else None
        self.run = Run(self, not gdb.selected_inferior().pid, previous)
        self._events: tuple[tuple[Any, Callable[..., None]], ...] = (
            (gdb.events.new_objfile, self._loaded), (gdb.events.exited, self._ended),
            (gdb.events.breakpoint_deleted, self._deleted), (gdb.events.stop, self._stopped),
            *([(gdb.events.free_objfile, self._unloaded)] if hasattr(gdb.events, "free_objfile") else []),  # gdb 13
        )  # fmt: skip
        for event, handler in self._events:
            event.connect(handler)
        self.armed = True
        self._environment = contextlib.ExitStack()
        self.pools_off = bool(target and pools.were_off(target.record, program_path()))
        # A host stop, such as ours at cudaFree, makes cuda-gdb lose a device breakpoint that is hit just then.
        if variable("CUDA_LAUNCH_BLOCKING") is None:
            self._environment.enter_context(environment({"CUDA_LAUNCH_BLOCKING": "1"}))
        if self.pools_off:
            self._environment.enter_context(environment(pools.environment(variable("PYTHONPATH"))))
        for objfile in gdb.objfiles() if gdb.selected_inferior().pid else ():
            self._consider(objfile, loading=False)

    def disarm(self) -> None:
        if self.armed:
            self._stop_following()
            self._environment.close()
            if self.handle and self.handle.is_valid():
                self.handle.delete()

    def _stop_following(self) -> None:
        self.armed = False
        for event, handler in self._events:
            event.disconnect(handler)
        self._clear()

    def restart(self) -> None:
        self._clear()
        modules.forget()
        self.run = Run(self, from_start=True)

    def started(self) -> None:
        """Without a breakpoint to delete, the user could never get their own environment back."""
        if self._one_run:
            self._environment.close()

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
        if self._one_run:
            self._stop_following()
        else:
            self.restart()

    def _stopped(self, _: object) -> None:
        self.run.hooks.cancel_detours()

    def _unloaded(self, event: gdb.FreeObjFileEvent) -> None:
        if not modules.is_module(event.objfile):
            self.run.libraries_changed(event.objfile)

    def _loaded(self, event: gdb.NewObjFileEvent) -> None:
        try:
            self._consider(event.new_objfile, loading=True)
        except FaultError as error:
            self.run.failed = True
            self.note(f"The breakpoint could not be set, because {error}.")

    def note(self, message: str, category: str = "degraded") -> None:
        if message not in self.run.notes:
            self.run.notes[message] = category
            progress(message)

    def _consider(self, objfile: gdb.Objfile, loading: bool) -> None:
        run, target, path = self.run, self.target, objfile.filename or ""
        if not modules.is_module(objfile):
            run.libraries_changed()
            run.hooks.consider(objfile)
            return
        if path not in run.sites:
            run.sites[path] = self._locate(objfile, target) if target else []
        cubin = modules.cubin_of(objfile) if run.sites[path] else None
        if cubin is None or target is None:
            return
        self._changing = True
        for stale in [one for one in run.breakpoints if one.is_valid() and not os.path.exists(one.module)]:
            stale.delete()
        self._changing = False
        taken = {one.address for one in run.breakpoints if one.is_valid()}
        for section, offset in run.sites[path]:
            if cubin.base(section) and cubin.base(section) + offset not in taken:
                run.breakpoints.append(place(cubin.base(section) + offset, path, target, self._device_stopped, loading))
        if (table := modules.table_address(cubin)) and table not in run.tables:
            run.tables[table] = (path, cubin, b"")
            self.write_tables()

    def _locate(self, objfile: gdb.Objfile, target: Target) -> list[tuple[int, int]]:
        run, cubin = self.run, modules.cubin_of(objfile)
        if cubin is None or not any(needle in cubin.image for needle in target.needles()):
            return []
        ungated = modules.Ungated.of(cubin)
        if ungated and ungated.record is not target.record:
            self.note("The loaded module is gated for another fault; this one takes effect from the next `fault run`.")
            return []
        sites, warning = (ungated.sites, run.gating and run.gating.warning) if ungated else target.locate(cubin)
        if warning:
            self.note(warning, "other-build")
        if sites and run.gating and not ungated:
            why = run.gating.refusal or "the module was loaded where the gate could not reach it"
            self.note(f"No gate, because {why}. The condition runs on the host, which is slow on a large grid.")
        run.gated = run.gated or ungated is not None
        return sites

    # While the program runs

    def memory(self) -> Memory:
        return allocations.describe(self.run.allocations.known(), live=True)

    def allocations_changed(self) -> None:
        run = self.run
        run.learned.clear()
        self.write_tables()
        run.allocation_calls += 1
        if not run.allocation_calls % _PROGRESS_CALLS:
            progress(f"{run.allocation_calls:,} allocations and frees so far; each stops the program to be recorded.")

    def write_tables(self, empty: bool = False) -> None:
        """Tell each gate what is harmless. An empty table sends every pass of the thread to the real instruction."""
        run, target = self.run, self.target
        for address, (path, cubin, written) in list(run.tables.items()):
            ranges, everyone = [], False
            if target and not target.by_hand and not empty:
                memory = run.allocations.known()
                memory.allocations += [Allocation(symbol.value, symbol.size) for symbol in cubin.variables()]
                everyone = target.crowded and run.stops - run.passes < _PATIENCE
                ranges = execution.harmless_ranges(target.record, memory, run.learned, everyone)
            table = gate.table(ranges, everyone and 0 < len(ranges) <= gate.TABLE_RANGES)
            if table != written and os.path.exists(path):
                write_table(address, table)
                run.tables[address] = (path, cubin, table)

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
        width, height, _ = grid_size()
        reached, wanted = (x + width * (y + height * z) for x, y, z in (at.block, target.record.block))
        since, first = run.first_stop = run.first_stop or (now, reached)
        if now - run.last_progress >= _PROGRESS_SECONDS and now > since and (reached != wanted or run.passes):
            run.last_progress = now
            left = (
                f"; about {math.ceil((now - since) * (wanted - reached) / (reached - first)):,} s to go"
                if first < reached < wanted
                else ""
            )
            progress(
                f"At block {reached:,}, waiting for block {wanted:,}; {run.passes:,} harmless passes so far{left}."
            )

    def _decide(self, target: Target) -> Decision:
        if target.condition and not integer(f"!!({target.condition})"):
            return Decision(False)
        index = None
        with contextlib.suppress(DebuggerError):
            index = integer(target.index[0]) if target.index else None
        if target.index and index not in (None, target.index[1]):
            return Decision(False)
        taken = snapshot.take(self.memory(), whole_warp=False)
        site = Site(taken, self._sources(), target.record.space)
        site.choose(taken.focus, target.record.access)
        reading = site.read(taken.focus)
        if not target.by_hand:
            return execution.decide(site, reading, target.record)
        if target.index and index is None:
            self.note(f"{target.index[0]} can't be read here, so the access's own index is compared instead.")
            if reading.index is None:
                raise UnavailableError("the index is not known either")
            if reading.index != target.index[1]:
                return Decision(False)
        doubt = None if judge(site, reading).is_bad else "it is this thread's first pass that meets the condition"
        return Decision(not reading.skipped, doubt)

    def is_faulting_pass(self) -> bool:
        run, target = self.run, self.target
        if target is None:
            return False
        try:
            decision = self._decide(target)
        except FaultError as error:
            decision = Decision(True, f"the condition could not be evaluated, because {error}")
        if decision.stop:
            run.decision = decision
        else:
            run.passes += 1
            run.learned[:0] = [decision.harmless] if decision.harmless else []
            del run.learned[gate.TABLE_RANGES // 2 :]
        with contextlib.suppress(UnavailableError):
            self.write_tables(empty=decision.stop)
        return decision.stop
