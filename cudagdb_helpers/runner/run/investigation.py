"""Drives `cudafault run`: it makes the runs that the policies choose, and keeps the best result so far on disk."""

import contextlib
import functools
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...diagnosis.explain import pipeline
from ...model.errors import FaultError
from ...model.events import Settings
from ...model.explanation import Explanation
from ...model.notices import Notice
from ...model.progress import StepFailed
from ...model.runs import Program
from ...recorder import versions
from ...recorder.environment import shows_pools_off
from ...render.formats.text import title
from ...render.result import fault_result, result_of
from ...render.session import runs as wording
from ...reports import reading
from ...source.locate import Sources
from ...toolchain import tools
from ..execute.find_program import resolve
from ..execute.single_run import OutOfRunsError, Runner, why_no_recorder
from ..explain import inputs
from ..gdb import mi, session
from ..gdb.scripts import run_commands
from ..hang.detect import HangError
from ..options import Options
from ..output_folder import EvidenceFolder
from . import nans
from .evidence_steps import EvidenceStep, LocatedFault, after_failure, located_by
from .examiner import Examiner, explain_host_crash
from .next_run import EXPOSED, next_run
from .search import Search
from .verdict import notices_about, verdict

_RUNS_FOR_NAN = 3
_STEP_NAMES = {
    EvidenceStep.REPLAY: "stop on a replay",
    EvidenceStep.RECAPTURE: "stop on a replay from before the launch",
    EvidenceStep.LIVE_STOP: "live stop",
    EvidenceStep.SANITIZER_DUMP: "sanitizer's dump",
    EvidenceStep.KEPT_DUMP: "driver's dump",
    EvidenceStep.NEW_DUMP: "driver's dump",
}


class Investigation:
    def __init__(self, command: Sequence[str], options: Options, on_debugger: Callable[[mi.Debugger], None]) -> None:
        self.program, self.options = Program(tuple(resolve(command)), options.stdin), options
        if options.under:
            resolve(options.under)
        tools.debuggers(options.cuda_gdb)
        self.evidence = EvidenceFolder(options.out)
        self.runner = Runner(options, self.evidence, self.evidence.folder if options.out else None)
        self.debugger: mi.Debugger | None = None  #: at the stop, or on the dump, that the result is from
        self.has_excused_nan = False  #: the program has turned out to write one on purpose
        self._on_debugger = on_debugger
        self._search_notices: list[Notice] = []
        self._journals: list[str | None] = []  # of a process that the search has run
        self._versions = functools.cache(functools.partial(versions.of_this_machine, options.cuda_gdb))
        self.latest = self.keep(Explanation())

    def keep(self, explanation: Explanation) -> Explanation:
        """Make this the result so far, with the runs, the versions and the search's notices, and save it."""
        runs = tuple(self.runner.history)
        is_from_here = self._journals or explanation.examined  # and not only from a log, which may be anyone's
        here = self._versions(tuple(self._journals)) if is_from_here else None
        self.latest = replace(explanation, runs=runs, versions=here).with_notices(*self._search_notices)
        self.evidence.save(result_of(self.latest))
        return self.latest

    def close(self) -> None:
        self._close_debugger()
        self.runner.close()
        self.evidence.close()

    def _close_debugger(self) -> None:
        if self.debugger:
            self.debugger.close()
            self.debugger = None

    def _adopt(self, debugger: mi.Debugger) -> None:
        self._close_debugger()
        self.debugger = debugger
        self._on_debugger(debugger)

    def examiner(self, fault: LocatedFault, number: int = 1) -> Examiner:
        return Examiner(self.runner, self.program, fault, number, self._adopt)

    def find(self) -> LocatedFault | Explanation:
        """Return a fault to examine, or the final result if there is none."""
        if self.options.report:
            fault = self._from_log(self.options.report)
            if fault.report.sites:
                return fault
            if not fault.report.hints_at_fault:
                return self.keep(self.examiner(fault).without_debugger())
            self.options.progress(wording.LOOKING)
        self.options.progress(wording.MAY_REPEAT)
        has_sanitizer = not self.options.quick and tools.sanitizer() is not None
        try:
            return self._conclude(Search(self.program, self.options, has_sanitizer, why_no_recorder()))
        except HangError as hang:
            return self.keep(hang.explanation)

    def _conclude(self, search: Search) -> LocatedFault | Explanation:
        """Search to the end. That goes on after a NaN that turns out to be the program's own choice."""
        search = self._search(search)
        if (fault := located_by(search)) is None:
            return self.keep(self._without_fault(search))
        if not fault.sighted:
            return fault
        self.keep(self.examiner(fault).without_debugger())
        fault = nans.with_trail(self.runner, self.program, fault)
        replay = fault.replayable and self.runner.keeper_of(fault.replayable).replay()
        call = replay and nans.call_if_meant(replay, Sources(self.options.sources))
        self.has_excused_nan |= bool(call)
        return self._conclude(search.excusing(call)) if call else fault

    def _from_log(self, log: str) -> LocatedFault:
        with inputs.as_files([log]) as (path,):
            report = reading.read_file(path)
            if report.hints_at_fault:
                report.drop_threadless_messages()
            copy = shutil.copyfile(path, self.evidence.new("report.log"))
        is_unpooled = report.sites and shows_pools_off(report.faults[0].first, self.program.command[0])
        return LocatedFault(report, (str(copy),), settings=EXPOSED if is_unpooled else Settings())

    def _search(self, search: Search) -> Search:
        while True:
            self._search_notices = notices_about(search)
            if (spec := next_run(search)) is None:
                return search
            search = search.after(run := self.runner.run(spec))
            self._journals = [run.suspects.journal or next(reversed(run.journals), None), *self._journals][:2]
            self.runner.close(but=search.faulting.replayable if search.faulting else None)
            if spec.is_plain and run is not search.plain:  # only the first failure's evidence is kept
                for dump in run.dumps:
                    dump.unlink()

    def _without_fault(self, search: Search) -> Explanation:
        if search.plain and search.plain.crash:
            return explain_host_crash(self.runner, self.program, search.plain.crash)
        return verdict(search)

    def examine(self, fault: LocatedFault, number: int = 1) -> Explanation:
        """Take the steps for a fault until one works, and say why each before it failed."""
        self._close_debugger()
        examiner, failures = self.examiner(fault, number), list[Notice]()
        explanation = self.keep(examiner.without_debugger())
        inputs.check_number(number, len(fault.records))
        for finding in explanation.findings[number - 1 : number]:
            self.options.progress(wording.found(title(fault_result(finding))))
        steps = examiner.steps()
        while steps:
            step = steps.pop(0)
            try:
                explanation = examiner.take(step).with_notices(*failures)
                break
            except FaultError as error:
                self._close_debugger()
                steps = after_failure(steps, error)
                is_replay = step in (EvidenceStep.REPLAY, EvidenceStep.RECAPTURE)  # which no missing tool explains
                failures.append(wording.step_failed(_STEP_NAMES[step], error, suggests_doctor=not is_replay))
                self.options.progress(StepFailed(f"  {failures[-1].message}"))
                explanation = self.keep(examiner.without_debugger().with_notices(*failures))
                if isinstance(error, OutOfRunsError) or not tools.debugger_with_python(self.options.cuda_gdb):
                    break
        explanation = self.keep(explanation.with_capture(examiner.capture))
        if explanation.findings and (bad_index := examiner.bad_index(explanation)):
            return self.keep(pipeline.with_bad_index(explanation, explanation.findings[0], bad_index))
        if fault.dumps and not self.latest.findings:
            self.evidence.temporary = False
            return self.keep(self.latest.with_notices(wording.dump_kept(fault.dumps[0])))
        return self.latest

    def trace_origin(self, explanation: Explanation, fault: LocatedFault) -> Explanation:
        """Find which of several launches wrote the bad value. This comes last, since it leaves the stop."""
        if fault.sighted:
            return self.keep(nans.with_inputs_of_infinity(self.runner, self.program, fault, explanation))
        if not (self.debugger and explanation.stop and session.can_trace_origin(explanation)):
            return explanation
        self.options.progress(wording.TRACING)
        if explanation.stop.replayed:
            on_replays = self.keep(session.with_origin(self.debugger, explanation)[0])
            can_stop = fault.records[self.options.fault - 1].frames and not self.options.quick
            if not (can_stop and session.can_trace_origin(on_replays)) or self.runner.runs_left < 2:
                return on_replays
            try:
                explanation = _matching(
                    explanation, self.examiner(fault, self.options.fault).take(EvidenceStep.LIVE_STOP)
                )
            except FaultError:
                return self.keep(on_replays)
        if self.runner.runs_left < 1:
            return explanation
        explanation, runs = session.with_origin(self.debugger, explanation, int(min(2, self.runner.runs_left)))
        for run in runs:
            self.runner.record(run)
        return self.keep(explanation)

    def complete(self) -> Explanation:
        """Find the fault, examine it, run the user's commands at it, and trace its bad value."""
        try:
            fault = self.find()
            explanation = self.examine(fault, self.options.fault) if isinstance(fault, LocatedFault) else fault
            if not explanation.findings:
                return explanation
            explanation = self.keep(replace(explanation, commands=run_commands(self.debugger, self.options.commands)))
            return self.trace_origin(explanation, fault) if isinstance(fault, LocatedFault) else explanation
        except KeyboardInterrupt:
            self.evidence.temporary = False
            self.keep(self.latest.with_notices(wording.INTERRUPTED))
            self.options.progress(wording.interrupted(self.evidence.out))
            raise


def _matching(on_replay: Explanation, on_program: Explanation) -> Explanation:
    """Return the explanation that the program's own stop can add an origin to, since it may be on another thread."""
    first, second = on_replay.examined, on_program.examined
    if not first or not second or first.is_same_stop(second) or not session.can_trace_origin(on_program):
        return on_replay
    return replace(on_program.with_capture(first.capture), commands=on_replay.commands)


def run(command: Sequence[str], options: Options) -> Explanation:
    with contextlib.closing(Investigation(command, options, lambda _: None)) as investigation:
        return investigation.complete()


def search_for_nan(command: Sequence[str], options: Options) -> Explanation | None:
    """Make only the runs that lead to a NaN's instruction. Return None if they show the NaN to be meant."""
    with contextlib.closing(Investigation(command, replace(options, max_runs=_RUNS_FOR_NAN), lambda _: None)) as search:
        explanation = search.complete()
        return None if search.has_excused_nan and not explanation.findings else explanation
