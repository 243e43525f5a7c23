"""Decides whether to stop at each hit of a site's breakpoint, and reports progress meanwhile."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Callable

import gdb

from ...diagnosis.nan import operation
from ...diagnosis.origin import stores
from ...diagnosis.stop import decide
from ...diagnosis.stop.measure_hit import Hit, measure
from ...diagnosis.stop.target import Target
from ...diagnosis.variables.snapshot import WarpSnapshot
from ...model.errors import FaultError, UnavailableError, tolerated
from ...model.kinds import Kind
from ...model.notices import Caveat, CaveatKind
from ...model.reports import Coords
from ...model.stops import Decision, Unconfirmed, Write
from ...render.session import stops
from ...sass.gate.scratch import SUSPECT_OFFSET
from ...source.locate import Sources
from ..gdb_api import focus
from ..gdb_api.calls import DebuggerError, contained, integer, progress
from ..gdb_api.lanes import grid_size
from ..process import Process
from ..read import warp_snapshot
from .gate_table import Gates

_MAX_OTHER_STOPS = 3  # after this many for other threads' harmless hits, the gate watches only the reported thread
_LANES_PER_STOP = 256
_PROGRESS_SECONDS = 3


class HitFilter:
    """Judges the hits of one run. Its methods are called from a breakpoint's condition, with the lane in focus."""

    def __init__(
        self, target: Target, gates: Gates, sources: Callable[[], Sources], note: Callable[[Caveat], None]
    ) -> None:
        self._target, self._gates, self._sources, self._note = target, gates, sources, note
        self.decision: Decision | None = None
        self.thread: tuple[Coords, Coords] | None = None  #: the one that the decision is about
        self.store: stores.Reached | None = None  #: the latest to the target's element, whatever it stored
        self.harmless_hits = 0  #: how many of the reported thread's hits were harmless
        self._other_lanes = self._other_stops = 0
        self._first_stop: tuple[float, int] | None = None
        self._last_progress = time.monotonic()

    def device_stopped(self, process: Process) -> None:
        self._other_stops += bool(self._other_lanes)
        self._other_lanes = 0
        if self._other_stops == _MAX_OTHER_STOPS and self._gates.plan.all_threads and self._target.record.thread:
            self._gates.watch_one_thread(process.modules.tables())
        with tolerated(FaultError):
            self._report_progress()

    def is_suspect(self, site: int, offset: int) -> bool:
        """Return whether a gate has flagged the lane at this site, though it is not the reported thread.

        A warp that was flagged at the site before comes straight on. One that was flagged at the site after is here
        only because cuda-gdb moved it back, and its registers may no longer hold this address.
        """
        if self._gates.plan.all_threads and self._other_lanes < _LANES_PER_STOP:
            with tolerated(DebuggerError):
                if contained(lambda: gdb.newest_frame().pc()) == site:
                    top = contained(lambda: int(gdb.newest_frame().read_register("R1")))
                    return 0 < integer(f"*(@local unsigned int *){top + SUSPECT_OFFSET:#x}") <= offset
        return False

    def is_faulting_hit(self, process: Process, may_stop: bool) -> bool:
        record, at = self._target.record, focus.current()
        is_reported = at is None or (at.block, at.thread) == (record.block, record.thread)
        try:
            decision = self._decide(process)
        except FaultError as error:
            decision = Decision(True, Unconfirmed.NOT_EVALUATED, str(error))
        if decision.stop and may_stop and (is_reported or decision.unconfirmed in (None, Unconfirmed.OTHER_SIZES)):
            self.decision, self.thread = decision, at and (at.block, at.thread)
            if not is_reported and record.thread:
                self._note(Caveat(CaveatKind.OTHER_THREAD, stops.reported_thread(record)))
            self._gates.open(process.modules.tables())
            return True
        self.harmless_hits += is_reported
        self._other_lanes += not is_reported
        if decision.harmless and self._other_lanes < 2:
            self._gates.mark_harmless(process.modules.tables(), decision.harmless, decision.lasting)
        return False

    def _decide(self, process: Process) -> Decision:
        target = self._target
        if target.condition and not integer(f"!!({target.condition})"):
            return Decision(False)
        index = None
        with tolerated(DebuggerError):
            index = integer(target.index[0]) if target.index else None
        if target.index and index not in (None, target.index[1]):
            return Decision(False)
        if target.record.kind == Kind.ASSERT:  # only a thread that fails it comes to its site
            return Decision(True)
        snapshot = warp_snapshot.take(process, whole_warp=False)
        if target.makes_nan:
            return Decision(operation.in_lane(snapshot, snapshot.focus) is not None)
        if target.write:
            return Decision(self._reaches(process, snapshot, target.write))
        hit = measure(snapshot, self._sources(), target.record)
        if target.record.space == "shared" and snapshot.code and snapshot.kernel and (launches := process.launches()):
            static = decide.static_shared(snapshot.code.cubin, [snapshot.kernel])
            hit = replace(hit, shared_limit=static + max(launch.shared for launch in launches))
        if not target.by_hand:
            return decide.decide(hit, target.fault, snapshot.memory)
        if target.index and index is None and not self._has_index(hit, *target.index):
            return Decision(False)
        return Decision(not hit.skipped, None if hit.is_bad else Unconfirmed.FIRST_MATCH)

    def _reaches(self, process: Process, snapshot: WarpSnapshot, write: Write) -> bool:
        timeline, launches = process.timeline(), process.launches()
        addresses = stores.addresses_of(write.element, timeline, launches[0]) if timeline and launches else set()
        store = stores.reached(snapshot, self._sources(), write, addresses)
        self.store = store or self.store
        return store is not None and store.stores_value is not False

    def _has_index(self, hit: Hit, expression: str, wanted: int) -> bool:
        self._note(Caveat(CaveatKind.INDEX_UNREADABLE, expression))
        if hit.index is None:
            raise UnavailableError("the index is not known either")
        return hit.index == wanted

    def _report_progress(self) -> None:
        now, at, block = time.monotonic(), focus.current(), self._target.record.block
        if at is None or block is None:
            return
        width, height, _ = grid_size()
        reached, wanted = (x + width * (y + height * z) for x, y, z in (at.block, block))
        since, first = self._first_stop = self._first_stop or (now, reached)
        if now - self._last_progress >= _PROGRESS_SECONDS and now > since and (reached != wanted or self.harmless_hits):
            self._last_progress = now
            left = (now - since) * (wanted - reached) / (reached - first) if first < reached < wanted else None
            progress(stops.waiting_for_block(reached, wanted, self.harmless_hits, left))
