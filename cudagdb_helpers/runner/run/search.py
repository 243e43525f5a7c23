"""Find a program's fault, cheapest way first: guarded runs, the program as it is, then the sanitizer."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ...diagnosis.launch import tma
from ...model import results
from ...model.errors import FaultError, tolerated
from ...model.events import FAILED_ASSERT, MISALIGNED_ADDRESS, Ending, GuardSide, Settings
from ...model.kinds import Violation
from ...model.remarks import RemarkKind
from ...model.reports import Notice
from ...model.results import Result
from ...model.runs import Cutoff, Dump, Outcome, Purpose, RunSpec
from ...model.secrets import hidden_in
from ...recorder.timeline import Timeline
from ...render.hang import hang_json
from ...render.log import api_errors, log_notices
from ...render.session import runs as wording
from ...toolchain import tools
from ..execute.single_run import OutOfRunsError, Runner, why_no_recorder
from ..gdb import dumps
from ..output_folder import tail
from .fault_evidence import FaultEvidence
from .host_crash import explain_host_crash

EXPOSED = Settings(padding=4096, unpooled=True)  #: memcheck sees no overrun into a neighbour or within a pool
_GUARDED = ((GuardSide.AFTER, Purpose.OVERRUN), (GuardSide.BEFORE, Purpose.UNDERRUN))
_MAX_SPARED = 16  # as many as the recorder takes
_FEW_LAUNCHES = 200  # a program with no more is checked whole, so that its very first bad access is the one found


class Search:
    def __init__(self, runner: Runner, notices: list[Notice]) -> None:
        self.runner, self.options, self.notices = runner, runner.options, notices
        self.has_sanitizer = not self.options.quick and tools.sanitizer() is not None
        self.alone: Outcome | None = None  #: the first run of the program as it is that failed, or else the last
        self.guarded: list[Outcome] = []  #: those whose outcome can be trusted
        self.with_tools: list[Outcome] = []
        self._spared: tuple[int, ...] = ()
        self._reruns_to_spare = 3
        self._no_recorder = why_no_recorder()

    def find(self) -> FaultEvidence | Result:
        if self._no_recorder:
            self.notices.append(wording.no_recorder(self._no_recorder))
        steps = (self._repeatedly, self._wrapped, self._as_asked, self._with_guards, self._as_it_is, self._memcheck)
        try:
            return next(filter(None, (step() for step in steps)), None) or self._conclude()
        except OutOfRunsError as error:
            return _inconclusive(wording.out_of_runs(error), *self._hangs_with_guards())

    def _hangs_with_guards(self) -> list[Notice]:
        hung = (run for run in self.guarded if run.cutoff == Cutoff.HUNG_WITH_GUARDS)
        return [wording.hung_with_guards(run.spec.settings.guard, run.last_seen) for run in hung if run.last_seen]

    def _repeatedly(self) -> FaultEvidence | Result | None:
        return self._judge_alone(self._run_alone(Purpose.RATE)) if self.options.repeat > 1 else None

    def _wrapped(self) -> FaultEvidence | None:
        if not self.options.under:
            return None
        run = self.runner.run(RunSpec(Purpose.WRAPPER, wrapper=tuple(self.options.under), dump=Dump.SMALL))
        self.with_tools.append(run)
        if not run.found_fault:
            return None
        self.notices.append(wording.under_wrapper(self.options.under[0], self._run_alone(Purpose.COMPARISON).failed))
        return FaultEvidence.of(run)

    def _as_asked(self) -> FaultEvidence | None:
        if self.options.tool == "memcheck" or not self.has_sanitizer:
            return None
        # To initcheck, a pool's block stays written after its tensor has gone.
        settings = Settings(unpooled=self.options.tool == "initcheck")
        return self._sanitize(RunSpec(Purpose.ASKED, settings, tool=self.options.tool))

    def _with_guards(self) -> FaultEvidence | None:
        for guard, purpose in () if self._no_recorder else _GUARDED:
            settings = Settings(
                unpooled=True, guard=guard, marks=True, quarantine=self.options.quarantine, spared=self._spared
            )
            if self.options.quick and guard == GuardSide.AFTER:  # one run is enough, as a rule
                run = self._run_guarded(RunSpec(purpose, settings, dump=Dump.SMALL))
                if run.dumps and _shows_illegal_address(run.dumps[0]):
                    self.notices += [wording.PERHAPS_NOT_FIRST] * (run.launches > 1)
                    return self._trapped(run)
                if run.cutoff == Cutoff.HUNG_WITH_GUARDS:
                    self.guarded.append(run)
                    break
                purpose, settings = Purpose.LOST_EXCEPTION, run.spec.settings
            run = self._run_guarded(RunSpec(purpose, settings))
            if _is_trap(run):
                return self._trapped(run)
            self.guarded.append(run)
            if not run.launches or (not run.passed and run.device_error != MISALIGNED_ADDRESS):
                break
        return None

    def _run_guarded(self, spec: RunSpec) -> Outcome:
        run = self.runner.run(spec)
        while self._reruns_to_spare and (shared := _shared_sizes(run) - set(self._spared)):
            self._spared = (*self._spared, *sorted(shared))[:_MAX_SPARED]
            self._reruns_to_spare -= 1
            run = self.runner.run(
                replace(spec, purpose=Purpose.SHARED_BUFFERS, settings=replace(spec.settings, spared=self._spared))
            )
        return run

    def _trapped(self, run: Outcome) -> FaultEvidence:
        lead = self._with_threads(FaultEvidence.of(run))
        if lead.settings.guard and run.device_error != FAILED_ASSERT:
            self.notices.append(wording.trapped_by(lead.settings.guard))
        return lead

    def _with_threads(self, lead: FaultEvidence) -> FaultEvidence:
        """memcheck names every faulting thread. It is slow to start under Python, where a live stop does without."""
        record = lead.report.faults[0].first if lead.report.sites else None
        if lead.logs or lead.dumps or lead.timeline is None:
            return lead
        if any(tma.all_too_large(lead.timeline, launch) for launch in lead.suspects):
            return replace(lead, is_likely_tile_copy=True)  # which memcheck would not see
        if not self.has_sanitizer or self.runner.runs_left < 2:
            return lead
        is_python = any(lead.timeline.stack(launch.stack).python for launch in lead.suspects)
        if is_python and record and record.trapped and record.frames:
            return lead
        spec = RunSpec(Purpose.THREADS, EXPOSED if lead.settings.guard else Settings(), tool="memcheck")
        if lead.timeline.process.launches > _FEW_LAUNCHES:
            numbers = [launch.number or 1 for launch in lead.suspects if not launch.replay]
            spec = replace(
                spec, kernels=lead.kernels, skip=numbers[0] - 1 if len(numbers) == len(lead.suspects) == 1 else 0
            )
        return self._sanitize(spec) or replace(lead, passes_memcheck=self.with_tools[-1].passed)

    def _run_alone(self, purpose: Purpose) -> Outcome:
        if self.alone:
            return self.alone
        may_not_recur = self.options.repeat > 1 or self._no_recorder
        spec = RunSpec(purpose, Settings(marks=True), dump=Dump.SMALL if may_not_recur else Dump.NONE)
        runs: list[Outcome] = []
        while len(runs) < self.options.repeat and (not runs or self.runner.runs_left > 0):
            runs.append(self.runner.run(spec))
            for dump in runs[-1].dumps if any(earlier.failed for earlier in runs[:-1]) else ():
                dump.unlink()  # only the first failure's evidence is kept
        failures = [run for run in runs if run.failed]
        self.alone = failures[0] if failures else runs[-1]
        if self.options.repeat > 1:
            self.notices.append(wording.rate(len(failures), len(runs)))
        return self.alone

    def _judge_alone(self, run: Outcome) -> FaultEvidence | Result | None:
        if run.found_fault:
            return self._with_threads(FaultEvidence.of(run))
        return explain_host_crash(self.runner, run.crash) if run.crash else None

    def _as_it_is(self) -> FaultEvidence | Result | None:
        purpose = Purpose.AS_IT_IS if self.guarded else Purpose.BAD_ACCESS
        alone = self._run_alone(Purpose.HANG if self._hangs_with_guards() else purpose)
        if alone.passed and not self._hangs_with_guards():
            self.notices += [
                wording.guards_abandoned(run, self._last_line(run)) for run in self.guarded if not run.passed
            ]
        return self._judge_alone(alone)

    def _memcheck(self) -> FaultEvidence | None:
        assert self.alone
        if not self.has_sanitizer:
            self.notices += [wording.NO_SANITIZER] * (not self.options.quick)
            return None
        if self.alone.cutoff:
            return None
        if any(run.passed for run in self.guarded):  # so it works with its pools off
            return self._sanitize(RunSpec(Purpose.UNGUARDED_ACCESS, EXPOSED, tool="memcheck"))
        lead = self._sanitize(RunSpec(Purpose.BAD_ACCESS, tool="memcheck"))
        first = self.with_tools[-1]
        if lead or first.cutoff or first.crash or _tool_failures(first):
            return lead
        lead = self._sanitize(RunSpec(Purpose.HIDDEN_ACCESS, EXPOSED, tool="memcheck"))
        self.notices += [wording.SEEN_ONLY_UNPOOLED] * bool(lead)
        return lead

    def _sanitize(self, spec: RunSpec) -> FaultEvidence | None:
        run = self.runner.run(spec)
        self.with_tools.append(run)
        self.notices += [wording.sanitizer_stopped(run)] if run.cutoff else []
        return FaultEvidence.of(run) if run.report.sites else None

    def _last_line(self, run: Outcome) -> str:
        lines = tail(run.output, 2000).strip().splitlines()
        return hidden_in(lines[-1], self.runner.program)[-200:] if lines else "(no output)"

    def _doubts(self, runs: list[Outcome], is_sanitized: bool) -> list[Notice]:
        """Return why runs that found no fault still can't clear the program."""
        doubts = self._hangs_with_guards()
        if unrecorded := max(run.unrecorded for run in runs):
            doubts.append(wording.unrecorded(unrecorded))
        if not is_sanitized and any(map(_left_a_kernel_running, runs)):  # a sanitizer waits for each kernel
            doubts.append(wording.KERNEL_LEFT_RUNNING)
        return doubts

    def _conclude(self) -> Result:
        alone, checks = self.alone, [run for run in self.with_tools if run.spec.tool]
        assert alone
        if not alone.passed:
            seen = [hang_json.last_seen(alone.last_seen)] if alone.last_seen else []
            return _inconclusive(
                wording.fails_alone(alone, self._last_line(alone)), *seen, *_api_errors([*checks, alone])
            )
        broken = [told for run in checks for told in _tool_failures(run)]
        passed = [run for run in checks if run.passed and run.report.errors is not None and not broken]
        as_given = [
            run for run in self.with_tools if run.spec.settings == Settings() or any(g.passed for g in self.guarded)
        ]
        if failed := [run for run in as_given if run.failed and not _tool_failures(run)]:
            told = wording.tool_induced(failed[0], any(run.spec.tool == "memcheck" for run in passed))
            return results.result("tool-induced", notices=[told])
        guarded = [run for run in self.guarded if run.passed and not run.guarded_nothing]
        most = max((run.unguarded for run in self.guarded), default=0)
        self.notices += [wording.unguarded(most)] * bool(most)
        if doubts := self._doubts([*self.guarded, alone], bool(passed)):
            return _inconclusive(*doubts)
        unexplained = [told for run in checks if run.report.unexplained for told in log_notices.of_report(run.report)]
        if len(passed) < len(checks) or not (passed or guarded) or unexplained:
            return _inconclusive(*(broken or unexplained or [wording.UNFINISHED]))
        refused = any(process.failed_launches for process in alone.journals.values())
        if refused or any(run.report.launch_failed for run in passed):
            return _inconclusive(wording.LAUNCH_FAILED, *_api_errors(passed))
        if not alone.launches:
            return _inconclusive(wording.NO_KERNEL, *_api_errors(passed))
        covered = wording.coverage([*guarded, alone, *passed], self.options.kernel)
        return results.result("clean", notices=[covered, *_api_errors(passed)])


def _is_trap(run: Outcome) -> bool:
    """A misaligned access may be the guards' own doing, so it is left to the other runs."""
    return run.found_fault and run.device_error != MISALIGNED_ADDRESS


def _shows_illegal_address(dump: Path) -> bool:
    """An assert's text comes only from a run that writes no dump."""
    with tolerated(FaultError):
        raised = dumps.raised_in(str(dump))
        return not raised or Violation.named_in(raised[0].problem) not in (Violation.ASSERT, Violation.MISALIGNED)
    return False


def _left_a_kernel_running(run: Outcome) -> bool:
    """The recorder waits for the GPU at `exit`, but not for a process that is killed or leaves by `_exit`."""
    cut_off = (path for path, process in run.journals.items() if process.launches and process.ending != Ending.EXITED)
    return run.passed and any(Timeline(path).outstanding_launch() for path in cut_off)


def _shared_sizes(run: Outcome) -> set[int]:
    """Only a process with the recorder can open a guarded buffer, so sharing one may be why the run failed."""
    failed = run.journals if run.failed and not run.found_fault else ()
    return {share.value for path in failed for share in Timeline(path).shares()}


def _inconclusive(*notices: Notice) -> Result:
    return results.result("inconclusive", notices=notices)


def _api_errors(runs: list[Outcome]) -> list[Notice]:
    """Those of the first run that has any, since the others repeat them."""
    return next(filter(None, (api_errors.of_calls(run.report) for run in runs)), [])


def _tool_failures(run: Outcome) -> list[Notice]:
    return [log_notices.of_remark(remark) for remark in run.report.remarks(RemarkKind.TOOL_FAILURE)]
