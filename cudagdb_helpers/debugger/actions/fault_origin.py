"""Implements `fault launch` and `fault origin`.

The journal often names the origin by itself. Where several launches may have written the value, one more run follows
the element through each of them, and a second stops on the store in the launch that changed it. At a stop in a
replay there is no program to run, so the candidates that were captured with it are replayed instead, newest first.
"""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Sequence

from ...diagnosis.access.site import AccessSite
from ...diagnosis.launch.arguments import facts_of
from ...diagnosis.location.host_frames import is_built_in
from ...diagnosis.origin import last_writer, stores, which_operand
from ...diagnosis.origin.which_operand import is_traceable
from ...diagnosis.stop.target import Target
from ...model.access import Load, Step
from ...model.context import Candidates, Copied, ReplayEvidence, ValueOrigin, Written
from ...model.errors import FaultError, InputError, UnavailableError, tolerated
from ...model.events import Launch
from ...model.explanation import Explanation, RunSummary
from ...model.findings import Finding
from ...model.kinds import Kind
from ...model.notices import Category, Notice
from ...model.reports import Fault, Frame, Record, Report
from ...model.results import Json
from ...model.stops import Stop, StopEnding, WatchedValue, Write
from ...recorder.timeline import Timeline
from ...render.fault import origin as wording
from ...render.result import launch_report
from ...render.session import runs, stops
from ..gdb_api import focus
from ..process import probes
from ..read import warp_snapshot
from ..session import Caught, session
from ..stop.armed_fault import ArmedFault
from . import replays
from .fault_explain import explain_stop
from .fault_run import end_program, run_again

_NO_LOAD = "Nothing that this access used is known to have come from memory, from a free or from an odd argument."
_NO_JOURNAL = "The origin is unavailable, because there is no journal of this run. `fault run` makes one."
_NO_LAUNCH = "The launch is unavailable, because neither a journal nor the log shows it. `fault run` records it."
_UNSEEN_WRITER = "What wrote it is unknown, because the journal doesn't show all writes to its memory."
_NO_RUNS = "no more runs are allowed"
_NOT_SEEN = "no one launch was seen to change the element to that value"
_NOT_REPLAYED = "not all of them could be replayed"
_NO_REPLAY_WROTE = "none of them stores to the element when it is replayed"
_ANOTHER_RUN = "the program did not come to the same fault when it was run again"


def _current_finding(explanation: Explanation) -> Finding | None:
    """Return the finding for the warp in focus, or else for the selected fault."""
    return explanation.examined or next(iter(explanation.findings[max(session.selected - 1, 0) :]), None)


def describe_launch() -> Json:
    finding = _current_finding(explain_stop())
    if finding is None or not (finding.context.launch or finding.where.launch):
        raise FaultError(_NO_LAUNCH)
    return launch_report(finding)


def find_origin(most_runs: int, expression: str | None) -> Explanation:
    """Follow a bad value one step further back: from the fault, or from the store that the last call stopped on."""
    here = explain_stop(move_focus=not session.caught)
    if (finding := _current_finding(here)) is None:
        return here
    caught = session.caught[-1] if session.caught else session.catch(here, finding)
    explanation = caught.explanation
    if caught.store:
        explanation = replace(explanation, notices=(), report=Report(), runs=(), stop=None)
    origin, notices = _next_origin(caught, expression)
    finding, explanation = caught.finding, explanation.with_notices(*notices)
    if origin is None:
        return explanation
    search = _Search(most_runs, caught)
    origin = search.narrow(origin) if isinstance(origin, Candidates) else origin
    earlier = finding.context.origins if caught.store else ()
    traced = replace(finding, context=replace(finding.context, origins=(*earlier, origin)))
    explanation = replace(
        explanation.replacing(finding, traced), runs=() if session.replay else tuple(search.runs)
    ).with_notices(*search.notices)
    if isinstance(origin, Written) and origin.store and search.stop:
        explanation = replace(explanation, stop=replace(search.stop, ending=StopEnding.AT_STORE))
        session.caught = [*(session.caught or [caught]), session.catch(explanation, traced, origin.store)]
    return explanation


def _next_origin(caught: Caught, expression: str | None) -> tuple[ValueOrigin | None, list[Notice]]:
    """Return what the journal says about the value to follow, and what to tell the user about that choice."""
    finding, store = caught.finding, caught.store
    if not (store or expression):
        why = Notice(Category.ORIGIN, _NO_LOAD if caught.timeline else _NO_JOURNAL)
        return finding.context.origin, [] if finding.context.origin or finding.misread_type else [why]
    history = store.history if store else getattr(finding.payload, "history", ())
    loads = list({step.load.address: step.load for step in history if step.load and is_traceable(step.load)}.values())
    load = _named(caught, history, loads, expression) if expression else store.explained_by if store else None
    notices = (
        wording.operands(load, [each for each in loads if not load or each.address != load.address]) if store else []
    )
    if load is None:
        return None, notices
    if caught.timeline is None or len(caught.launches) != 1:
        return None, [*notices, Notice(Category.ORIGIN, _NO_JOURNAL)]
    origin = last_writer.trace(caught.timeline, caught.launches[0], load)
    return origin, notices if origin else [*notices, Notice(Category.ORIGIN, _UNSEEN_WRITER)]


def _named(caught: Caught, history: Sequence[Step], loads: Sequence[Load], expression: str) -> Load:
    """Return the load that the user means. One that the stop didn't list is looked for in the thread in focus."""
    load = which_operand.among(history, expression)
    if load is None and focus.current() and session.process.launches() == caught.launches:
        with focus.kept(), tolerated(UnavailableError):
            scope = AccessSite.of(warp_snapshot.take(session.process), session.sources()).scope
            load = which_operand.evaluated(scope, expression)
    if load is None or load.value is None or not is_traceable(load):
        raise InputError(wording.no_such_operand(expression, loads))
    return load


class _Search:
    """Reruns the program to find which of several launches wrote a value, and then which store."""

    def __init__(self, most_runs: int, caught: Caught) -> None:
        self._runs_left, self._caught = most_runs, caught
        self.runs: list[RunSummary] = []
        self.notices: list[Notice] = []
        self.stop: Stop | None = None

    def narrow(self, candidates: Candidates) -> ValueOrigin:
        """Return the most that the runs show, even if a later one fails."""
        origin: ValueOrigin = candidates
        try:
            timeline, launch = _only_launch(self._caught.timeline, self._caught.launches)
            element = _element(timeline, launch, candidates.load)
            if session.replaying and not session.replaying.borrowed:
                return self._replay_candidates(candidates, timeline, launch, element)
            origin, writer = self._follow(candidates.load, launch, element)
            if isinstance(origin, Written) and writer and not origin.is_frameworks:
                return self._stop_on_store(origin, writer, element)
        except UnavailableError as error:
            self.notices.append(Notice(Category.ORIGIN, wording.unknown(isinstance(origin, Written), str(error))))
        return origin

    def _run(self, armed_fault: ArmedFault, why: str) -> bool:
        if self._runs_left < 1:
            raise UnavailableError(_NO_RUNS)
        self._runs_left -= 1
        started, self.stop = time.monotonic(), run_again(armed_fault)
        self.runs.append(stops.run_summary(f"{runs.DEBUGGER}, {why}", time.monotonic() - started, self.stop))
        return self.stop.ending in (StopEnding.AT_FAULT, StopEnding.EARLY_EXCEPTION)

    def _follow(self, load: Load, launch: Launch, element: WatchedValue) -> tuple[ValueOrigin, Launch | None]:
        """Rerun while recording the element around each launch, and return its origin and the launch that wrote it."""
        target, armed_fault = self._caught.target, session.armed_fault
        if target is None or not self._caught.is_rerunnable:
            raise UnavailableError("finding it takes another run, from a stop that `fault run` made")
        if armed_fault is None or armed_fault.target is not target:
            end_program()
            replays.return_from_going_back()
            armed_fault = session.arm(target, use_gate=True)
        armed_fault.probed = element
        try:
            has_stopped = self._run(armed_fault, "following the value")
        finally:
            armed_fault.probed = None
        if not has_stopped:
            raise UnavailableError(_ANOTHER_RUN)
        timeline, again = _only_launch(session.process.timeline(), session.process.launches())
        addresses = stores.addresses_of(element, timeline, again)
        if (again.kernel, again.number, again.grid) != (launch.kernel, launch.number, launch.grid) or not addresses:
            raise UnavailableError(_ANOTHER_RUN)
        origin = last_writer.trace(timeline, again, replace(load, address=_same_place(load, launch, again, addresses)))
        if isinstance(origin, Candidates):
            narrowed, writer = last_writer.narrowed(timeline, again, origin, probes(timeline), element.size)
            if not isinstance(narrowed, Candidates):
                return narrowed, writer
        raise UnavailableError(_NOT_SEEN)

    def _replay_candidates(
        self, candidates: Candidates, timeline: Timeline, reader: Launch, element: WatchedValue
    ) -> Written | Copied:
        """Return the latest candidate that stores to the element when replayed, or else the copy before them all."""
        untried, tried, ungated = 0, set(), set() if session.is_gated() else {reader.kernel}
        for writer in last_writer.able_to_precede(timeline, reader, candidates):
            if (writer.kernel, writer.arguments) in tried:
                continue
            tried.add((writer.kernel, writer.arguments))
            origin = Written(candidates.load, facts_of(timeline, writer), is_built_in(timeline, writer))
            if self._runs_left < 1 or writer.kernel in ungated or (captured := replays.capture_of(writer)) is None:
                untried += 1
                continue
            end_program()
            replays.choose_launch(captured)
            armed_fault = self._run_to_store(origin, writer.kernel, element, launch_number=1)
            if store := armed_fault.hit_filter.store:
                origin = replace(origin, evidence=ReplayEvidence(bool(store.stores_value), untried))
                return (
                    self._with_store(origin, store) if session.at_armed_fault() and not origin.is_frameworks else origin
                )
            if not armed_fault.sites.gated:
                ungated.add(writer.kernel)
            untried += not (self.stop and self.stop.gated and self.stop.exit_status == 0)
        if not (untried or candidates.has_unlisted) and isinstance(candidates.before, Copied):
            return replace(candidates.before, cleared=len(tried))
        raise UnavailableError(_NOT_REPLAYED if untried else _NO_REPLAY_WROTE)

    def _run_to_store(
        self, origin: Written, kernel: str | None, element: WatchedValue, launch_number: int
    ) -> ArmedFault:
        write = Write(element, (origin.load.value or 0) % (1 << 8 * element.size), launch_number)
        record = Record(Kind.EXCEPTION.value, space="global", frames=[Frame(kernel)], trapped=True)
        if self._runs_left < 1:
            raise UnavailableError(_NO_RUNS)
        end_program()
        armed_fault = session.arm(Target(Fault(record), write=write), use_gate=True)
        self._run(armed_fault, "to stop on its writer")
        return armed_fault

    def _stop_on_store(self, origin: Written, writer: Launch, element: WatchedValue) -> Written:
        number = writer.replay.number if writer.replay else writer.number or 0
        armed_fault = self._run_to_store(origin, writer.kernel, element, number)
        if armed_fault.hit_filter.store is None or not session.at_armed_fault():
            raise UnavailableError(armed_fault.patcher.refusal or "no store in that launch was seen to write it")
        return self._with_store(origin, armed_fault.hit_filter.store)

    def _with_store(self, origin: Written, reached: stores.Reached) -> Written:
        with focus.kept():
            snapshot = warp_snapshot.take(session.process)
            return replace(origin, store=stores.describe(snapshot, session.sources(), origin.load, reached.address))


def _only_launch(timeline: Timeline | None, launches: Sequence[Launch]) -> tuple[Timeline, Launch]:
    if timeline is None or len(launches) != 1:
        raise UnavailableError(_ANOTHER_RUN)
    return timeline, launches[0]


def _element(timeline: Timeline, launch: Launch, load: Load) -> WatchedValue:
    allocation = timeline.allocation_of(load.address or 0, launch, pooled=False)
    if allocation is None or not load.size:
        raise UnavailableError(_NOT_SEEN)
    return WatchedValue(allocation.block.size, (load.address or 0) - allocation.block.start, load.size)


def _same_place(load: Load, launch: Launch, again: Launch, addresses: set[int]) -> int:
    """Return the load's address in the new run: of buffers of one size, in the one that the same argument points to."""
    pairs = zip(launch.words.values(), again.words.values())
    moves = sorted((abs((load.address or 0) - old), (load.address or 0) - old + new) for old, new in pairs)
    for _, address in moves:
        if address in addresses:
            return address
    raise UnavailableError(_ANOTHER_RUN)
