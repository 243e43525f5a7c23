"""`fault launch` and `fault origin`.

The journal often names the root by itself. Where several launches may have written the value, one more run follows
the element through each of them, and a second stops on the store in the launch that changed it.
"""

from __future__ import annotations

import time
from dataclasses import replace
from typing import NamedTuple

from ...diagnosis.origin import last_writer, stores
from ...diagnosis.stop.target import Target
from ...model.access import Load
from ...model.context import Candidates, ValueOrigin, Written
from ...model.errors import FaultError, UnavailableError
from ...model.events import Launch
from ...model.kinds import Kind
from ...model.reports import Fault, Frame, Record, notice
from ...model.results import Json, Result
from ...model.stops import Element, StopEnding, Write
from ...recorder.timeline import Timeline
from ...render.fault import origin as wording
from ...render.session import runs, stops
from ..gdb_api import focus
from ..process import probes
from ..read import warp_snapshot
from ..session import session
from ..stop.armed_fault import ArmedFault
from .fault_explain import examined, look_and_explain
from .fault_run import end_program, run_again


class _Trail(NamedTuple):
    """What the stop on a store leaves for the next question."""

    armed_fault: ArmedFault
    result: Result
    fault: int
    load: Load | None  #: that the stored value came from


_trail: list[_Trail] = []


def describe_launch() -> Json:
    result, seen = look_and_explain()
    if not result["faults"] or not (fault := examined(result, seen))["launch"]:
        raise FaultError(wording.NO_LAUNCH)
    kernel = seen.launches[0].kernel if seen.launches else next(reversed(fault["frames"]), fault)["function"]
    return {"kernel": kernel, "launch": fault["launch"], "process": fault["process"], "rank": fault["rank"]}


def find_origin(most_runs: int) -> Result:
    if _trail and _trail[-1].armed_fault is session.armed_fault and session.at_armed_fault():
        _, result, number, load = _trail[-1]
        timeline, launches = session.process.timeline(), session.process.launches()
        root = last_writer.trace(timeline, launches[0], load) if timeline and load and len(launches) == 1 else None
        result, is_further = {**result, "notices": [], "runs": []}, True
    else:
        result, seen = look_and_explain(move_focus=True)
        if not result["faults"]:
            return result
        number, root, is_further = (
            result["faults"].index(examined(result, seen)),
            seen.context.root if seen.context else None,
            False,
        )
    search = _Search(result, most_runs)
    if isinstance(root, Candidates):
        root = search.narrow(root)
    diagnosis = result["faults"][number]["diagnosis"]
    if root:
        diagnosis["root"] = None if is_further else diagnosis.get("root")
        wording.add_root(diagnosis, root)
    elif is_further or not diagnosis.get("root"):
        result["notices"].append(
            notice("origin", wording.NO_LOAD if session.process.timeline() else wording.NO_JOURNAL)
        )
    if isinstance(root, Written) and root.store and session.armed_fault:
        loads = (step.load for step in root.store.history if step.load and step.load.address is not None)
        _trail[:] = [_Trail(session.armed_fault, result, number, next(loads, None))]
        result["stop"] = {**search.stop, "state": "at-store", "message": stops.AT_STORE}
    return result


class _Search:
    def __init__(self, result: Result, most_runs: int) -> None:
        self._result, self._runs_left = result, most_runs
        self.stop: Json = {}

    def narrow(self, found: Candidates) -> ValueOrigin:
        """What was learned before a run that failed is kept."""
        root: ValueOrigin = found
        try:
            timeline, launch = _here()
            element = _element(timeline, launch, found.load)
            root, writer = self._follow(found, launch, element)
            if isinstance(root, Written) and writer and not root.is_frameworks:
                return self._stop_on_store(root, writer, element)
        except UnavailableError as error:
            self._result["notices"].append(notice("origin", wording.unknown(isinstance(root, Written), str(error))))
        return root

    def _run(self, armed_fault: ArmedFault, why: str) -> bool:
        if self._runs_left < 1:
            raise UnavailableError(wording.NO_RUNS)
        self._runs_left -= 1
        started, stop = time.monotonic(), run_again(armed_fault)
        self.stop = stops.stop_result(stop)
        seconds, outcome = round(time.monotonic() - started, 2), self.stop["state"].replace("-", " ")
        self._result.setdefault("runs", []).append(
            {"name": f"{runs.DEBUGGER}, {why}", "seconds": seconds, "outcome": outcome}
        )
        return stop.ending in (StopEnding.AT_FAULT, StopEnding.EARLY_EXCEPTION)

    def _follow(self, found: Candidates, launch: Launch, element: Element) -> tuple[ValueOrigin, Launch | None]:
        armed_fault = session.armed_fault
        if armed_fault is None or not session.is_rerunnable():
            raise UnavailableError(wording.NO_RERUN)
        armed_fault.probed = element
        try:
            has_stopped = self._run(armed_fault, wording.FOLLOWING)
        finally:
            armed_fault.probed = None
        if not has_stopped:
            raise UnavailableError(wording.ANOTHER_RUN)
        timeline, again = _here()
        addresses = stores.addresses_of(element, timeline, again)
        if (again.kernel, again.number, again.grid) != (launch.kernel, launch.number, launch.grid) or not addresses:
            raise UnavailableError(wording.ANOTHER_RUN)
        moved = replace(found.load, address=_same_place(found.load, launch, again, addresses))
        anew = last_writer.trace(timeline, again, moved)
        root, writer = (
            last_writer.narrowed(timeline, again, anew, probes(timeline), element.size)
            if isinstance(anew, Candidates)
            else (found, None)
        )
        if isinstance(root, Candidates):
            raise UnavailableError(wording.NOT_SEEN)
        return root, writer

    def _stop_on_store(self, root: Written, writer: Launch, element: Element) -> Written:
        value = (root.load.value or 0) % (1 << 8 * element.size)
        write = Write(element, value, writer.replay.number if writer.replay else writer.number or 0)
        record = Record(Kind.EXCEPTION.value, space="global", frames=[Frame(writer.kernel)], trapped=True)
        if self._runs_left < 1:
            raise UnavailableError(wording.NO_RUNS)
        end_program()
        armed_fault = session.arm(Target(Fault(record), write=write), use_gate=True)
        if (
            not self._run(armed_fault, wording.STOPPING)
            or armed_fault.judge.written_at is None
            or not session.at_armed_fault()
        ):
            raise UnavailableError(armed_fault.patcher.refusal or wording.NO_STORE)
        with focus.kept():
            taken = warp_snapshot.take(session.process)
            store = stores.describe(taken, session.sources(), root.load, armed_fault.judge.written_at)
        return replace(root, store=store)


def _here() -> tuple[Timeline, Launch]:
    timeline, launches = session.process.timeline(), session.process.launches()
    if timeline is None or len(launches) != 1:
        raise UnavailableError(wording.ANOTHER_RUN)
    return timeline, launches[0]


def _element(timeline: Timeline, launch: Launch, load: Load) -> Element:
    home = timeline.allocation_of(load.address or 0, launch, pooled=False)
    if home is None or not load.size:
        raise UnavailableError(wording.NOT_SEEN)
    return Element(home.block.size, (load.address or 0) - home.block.start, load.size)


def _same_place(load: Load, launch: Launch, again: Launch, addresses: set[int]) -> int:
    """Of several buffers of one size, the one that the same argument points to."""
    pairs = zip(launch.words.values(), again.words.values())
    moves = sorted((abs((load.address or 0) - old), (load.address or 0) - old + new) for old, new in pairs)
    found = next((address for _, address in moves if address in addresses), None)
    if found is None:
        raise UnavailableError(wording.ANOTHER_RUN)
    return found
