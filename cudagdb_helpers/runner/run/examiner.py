"""Reruns a failing program for evidence: the steps that `evidence_steps` chooses, or the backtrace of a host crash."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...binary.names import identifier
from ...diagnosis.explain import from_journal, from_sighting
from ...diagnosis.explain.pipeline import Evidence, explain
from ...diagnosis.launch.python_notes import bad_index_in
from ...model.context import CheckedIndex
from ...model.errors import FaultError, lowered
from ...model.events import FAILED_ASSERT, EventKind, Launch
from ...model.explanation import Explanation, RunSummary
from ...model.facts import Fact, Missing
from ...model.findings import HostCrash
from ...model.kinds import Kind, Verdict
from ...model.reports import Frame, Record
from ...model.runs import Cutoff, Dump, Program, Purpose, Retry, RunSpec
from ...model.stops import StopEnding
from ...recorder.timeline import Timeline
from ...render.session import runs as wording
from ...render.session import stops
from ...render.session.replays import REPLAYING
from ...source.locate import Sources
from ...toolchain import tools
from ..execute.single_run import Runner
from ..gdb import dumps, mi, session
from ..keeper.service import Keeper
from ..output_folder import RESERVE
from ..replay.stop import Replayer, as_the_jobs, with_file
from .evidence_steps import EvidenceStep, LocatedFault, needs_index_check, steps

_MAX_DUMPED_BYTES = 256 << 20  # of device memory
_CRASH_TRIES = 3
_HOST_FRAME = re.compile(r"^#\d+ +(?:0x[0-9a-f]+ in )?(.+?) \(.*?\)(?: at (.+):(\d+)| from (.+))?$", re.MULTILINE)


class Examiner:
    """Examines one fault. Each step returns its explanation, or raises a FaultError that completes "because"."""

    def __init__(
        self, runner: Runner, program: Program, fault: LocatedFault, number: int, adopt: Callable[[mi.Debugger], None]
    ) -> None:
        self._runner, self._options, self._program = runner, runner.options, program
        self._fault, self._number, self._adopt = fault, number, adopt
        self._record = next(iter(fault.records[number - 1 :]), Record())
        journal = fault.sighted.journal if fault.sighted else fault.early_reuse or fault.suspects.journal
        self._timeline = Timeline(journal) if journal else None
        self.capture: str | None = None  #: the file of a launch that was captured, but not stopped on
        self._exception: Record | None = None  # by the tables of the latest dump

    def steps(self) -> list[EvidenceStep]:
        is_relaunched = self._record.kind == Kind.INITCHECK and self._is_relaunched()
        return steps(self._fault, self._record, self._options, is_relaunched)

    def take(self, step: EvidenceStep) -> Explanation:
        return {
            EvidenceStep.REPLAY: self._replay,
            EvidenceStep.RECAPTURE: self._recapture,
            EvidenceStep.LIVE_STOP: self._live_stop,
            EvidenceStep.SANITIZER_DUMP: self._sanitizer_dump,
            EvidenceStep.KEPT_DUMP: self._kept_dump,
            EvidenceStep.NEW_DUMP: self._new_dump,
        }[step]()

    def without_debugger(self) -> Explanation:
        """Explain the fault from its logs, its journal and the tables of any dump that could not be opened."""
        sources = Sources(self._options.sources, [os.path.dirname(self._program.command[0])])
        fault, timeline = self._fault, self._timeline
        if fault.replayable and (fault.sighted or fault.tool):
            return self._with_sighting(self._replayer(self._runner.keeper_of(fault.replayable)).without_stop())
        sighting = fault.sighted and fault.sighted.sighting
        explanation = explain(Evidence(sources, fault.report, timeline, exception=self._exception, sighting=sighting))
        # With no log, the report is only the output of a run that did fault, so a summary in it clears nothing.
        return explanation if self._fault.logs else replace(explanation, verdict_if_no_fault=Verdict.INCONCLUSIVE)

    def _replayer(self, keeper: Keeper) -> Replayer:
        replayer = Replayer(keeper.replay(), self._runner, self._adopt)
        if self._fault.tool:
            replayer.checks[self._fault.tool] = as_the_jobs(self._fault.report, keeper.replay())
        return replayer

    def _with_sighting(self, explanation: Explanation) -> Explanation:
        finding, sighted, sources = explanation.findings[0], self._fault.sighted, Sources(self._options.sources)
        if not (sighted and self._timeline):
            return explanation
        return explanation.replacing(
            finding, from_sighting.with_sighting(finding, self._timeline, sighted.sighting, sources)
        )

    def _is_relaunched(self) -> bool:
        names = {identifier(frame.function) for frame in self._record.frames}
        events = self._timeline.newest_first([EventKind.LAUNCH, EventKind.REPLAY]) if self._timeline else ()
        launches = (event for event in events if isinstance(event, Launch) and identifier(event.kernel) in names)
        return next((launch.number for launch in launches), 1) != 1

    def bad_index(self, explanation: Explanation) -> CheckedIndex | None:
        """Return the index that made one of PyTorch's kernels assert, by a run that tests each on its way in."""
        finding, is_replayed = explanation.examined, bool(explanation.stop and explanation.stop.replayed)
        if finding and not from_journal.wants_checked_index(finding, is_replayed):
            return None
        if not needs_index_check(self._fault, self._record, self._options) or self._runner.runs_left < 1:
            return None
        run = self._runner.run(
            RunSpec(self._program, Purpose.BAD_INDEX, replace(self._fault.settings, check_indices=True))
        )
        journal = run.suspects.journal if run.device_error == FAILED_ASSERT else None
        return bad_index_in(Timeline(journal)) if journal else None

    def _replay(self) -> Explanation:
        if self._fault.replayable is None:
            raise self._fault.no_replay or FaultError("that run never came to the launch")
        return self._stop_on_replay(self._fault.replayable)

    def _stop_on_replay(self, replayable: str) -> Explanation:
        self._options.progress(REPLAYING)
        keeper = self._runner.keeper_of(replayable)
        try:
            return with_file(keeper, self._with_sighting(self._replayer(keeper).stop()))
        except FaultError:
            self.capture = with_file(keeper, self.without_debugger()).findings[0].capture
            raise

    def _recapture(self) -> Explanation:
        held = self._fault.replayable and self._runner.keeper_of(self._fault.replayable).replay()
        launches = [held.recorded(held.timeline())] if held else self._fault.suspects.launches
        if len(launches) != 1 or not (launches[0].kernel and launches[0].number and self._timeline):
            raise FaultError("it is not known which launch to capture")
        self._runner.close()
        process, settings = self._timeline.process, self._fault.settings
        replayable = self._runner.recapture(self._program, settings, launches[0], process.rank, process.error)
        return self._stop_on_replay(replayable)

    def _live_stop(self) -> Explanation:
        runner, started = self._runner, time.monotonic()
        runner.close()
        self._adopt(debugger := runner.debugger(self._program))
        session.configure(debugger, self._fault.files, self._options, self._number)
        runner.announce(wording.DEBUGGER, Purpose.STOP)
        try:
            explanation = session.run_to_fault(debugger, once=runner.runs_left < 2)
        except BaseException:
            runner.record(RunSummary(wording.DEBUGGER, time.monotonic() - started, "the debugger failed"))
            raise
        stop, seconds = explanation.stop, time.monotonic() - started - sum(run.seconds for run in explanation.runs)
        assert stop
        for run in (*explanation.runs, stops.run_summary(wording.DEBUGGER, seconds, stop)):
            runner.record(run)
        if explanation.examined:
            return explanation
        is_there = stop.ending is StopEnding.AT_FAULT
        raise FaultError("the place where it stopped shows no fault" if is_there else lowered(stops.stop_message(stop)))

    def _sanitizer_dump(self) -> Explanation:
        kind = self._record.kind
        if kind == Kind.ASSERT:
            raise FaultError("an assert leaves no thread in one")
        if tools.sanitizer() is None:
            raise FaultError("compute-sanitizer was not found")
        if not self._has_room_for_memory():
            raise FaultError(f"it would hold all {self._device_bytes() >> 20:,} MiB of device memory")
        tool = kind if kind in (Kind.INITCHECK, Kind.SYNCCHECK) else "memcheck"
        return self._rerun_for_dump(RunSpec(self._program, Purpose.DUMP, self._fault.settings, tool, dump=Dump.FULL))

    def _kept_dump(self) -> Explanation:
        dump = self._fault.dumps[0]
        return self._open(dump, dumps.raised_in(str(dump)), self._fault.files)

    def _new_dump(self) -> Explanation:
        dump = Dump.FULL if self._timeline and self._has_room_for_memory() else Dump.SMALL
        return self._rerun_for_dump(
            RunSpec(self._program, Purpose.DUMP, replace(self._fault.settings, marks=True), dump=dump)
        )

    def _device_bytes(self) -> int:
        """Return about how much a dump with global memory would hold."""
        live = self._timeline.live() if self._timeline else []
        logged = [fault.first.allocation for fault in self._fault.report.faults[:1]]
        recorded = sum(event.block.size for event in live if not event.memory_kind.is_pooled)
        return recorded or sum(allocation.size for allocation in logged if allocation)

    def _has_room_for_memory(self) -> bool:
        size = self._device_bytes()
        return size <= _MAX_DUMPED_BYTES and self._runner.evidence.free_bytes() > 2 * (size + RESERVE)

    def _rerun_for_dump(self, spec: RunSpec) -> Explanation:
        self._runner.close()
        run = self._runner.run(spec)
        if run.cutoff == Cutoff.DISK_FULL and spec.dump is Dump.FULL and not spec.tool:
            run = self._runner.run(replace(spec, dump=Dump.SMALL, retry=Retry.SMALLER_DUMP))
        if not run.dumps:
            raise FaultError(f"that run wrote none ({wording.outcome(run)})")
        raised = dumps.raised_in(str(run.dumps[0]))
        expected = set(map(identifier, self._fault.suspects.kernels))
        kernels = [*(frame.function for frame in (raised[0].frames if raised else ())), *run.suspects.kernels]
        if not self._fault.logs and expected and kernels and expected.isdisjoint(map(identifier, kernels)):
            raise FaultError("that run faulted in another kernel")
        return self._open(run.dumps[0], raised, replace(self._fault, suspects=run.suspects).files)

    def _open(self, dump: Path, raised: tuple[Record, bool] | None, files: list[str]) -> Explanation:
        self._exception, has_warp = raised or (None, True)
        if not has_warp:
            raise FaultError("its warp had exited")
        debugger, explanation = session.open_dump(str(dump), files, self._options, self._number)
        self._adopt(debugger)
        if not explanation.examined:
            raise FaultError("it shows no faulting thread")
        return explanation


def explain_host_crash(runner: Runner, program: Program, name: str) -> Explanation:
    """Explain a program whose host code died of the named signal, by running it under cuda-gdb for a backtrace."""
    try:
        crash = HostCrash(name, Fact(tuple(_backtrace(runner, program, name))))
    except FaultError as error:
        crash = HostCrash(name, Fact(why_missing=Missing.after(error)))
    return explain(Evidence(Sources(runner.options.sources), crash=crash))


def _backtrace(runner: Runner, program: Program, name: str) -> list[Frame]:
    with runner.debugger(program) as debugger:
        for setting in ("disable-randomization off", "print frame-arguments none", "filename-display absolute"):
            debugger.console("set " + setting)
        for _ in range(max(_CRASH_TRIES, runner.options.repeat)):
            runner.announce(wording.DEBUGGER, Purpose.HOST_BACKTRACE)
            started = time.monotonic()
            crashed = name in debugger.console("run").output
            outcome = f"failed: {name}" if crashed else "no crash"
            runner.record(RunSummary(wording.DEBUGGER, time.monotonic() - started, outcome))
            if crashed:
                break
        else:
            raise FaultError("it did not crash under the debugger, or crashed in a child process")
        rows = _HOST_FRAME.findall(debugger.console("backtrace 40").output)
    return [Frame(call, file or None, int(line) if line else None, None, module) for call, file, line, module in rows]
