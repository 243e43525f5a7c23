"""Find a program's fault, cheapest way first."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass, field
from pathlib import Path

from .. import results
from ..diagnosis import wording
from ..errors import FaultError
from ..reports.model import Frame, Notice, Record, Report, notice
from ..results import Result
from ..source.files import Sources
from . import tools
from .evidence import tail
from .runs import OutOfRunsError, Run, Runner

_CRASH_TRIES = 3
_HOST_FRAME = re.compile(r"^#\d+ +(?:0x[0-9a-f]+ in )?(.+?) \(.*?\)(?: at (.+):(\d+)| from (.+))?$", re.MULTILINE)


@dataclass
class Lead:
    """Where a fault's evidence lies."""

    report: Report
    logs: list[str] = field(default_factory=list)
    dumps: list[Path] = field(default_factory=list)


class Search:
    def __init__(self, runner: Runner, notices: list[Notice]) -> None:
        self.runner, self.options, self.notices = runner, runner.options, notices
        self.alone: Run | None = None  #: the first native run that failed, or else the last

    def find(self) -> Lead | Result:
        options, runner = self.options, self.runner
        if options.repeat > 1 and (found := self._natively("to see how often it fails")):
            return found
        suspect = runner.native("to see it fail there", options.under) if options.under else None
        if suspect and (suspect.dumps or suspect.report.sites):
            alone = self._run_alone("to compare")
            differs = (
                "It fails without the wrapper too."
                if alone.failed
                else "It passes without the wrapper, which changes timing and memory layout."
            )
            self.notices.append(notice("wrapper", f"A kernel faulted under {options.under[0]}. {differs}"))
            return Lead(suspect.report, suspect.logs, suspect.dumps)
        checks = self._sanitize()
        if checks and checks[-1].report.sites:
            return Lead(checks[-1].report, checks[-1].logs)
        runner.hidden = False
        if found := self._natively(
            "since the sanitizer found nothing" if checks else "with the driver set to dump on an exception"
        ):
            return found
        return self._conclude([*filter(None, [suspect]), *checks], checks)

    def _sanitize(self) -> list[Run]:
        tool, runner, checks = self.options.tool, self.runner, []
        if tools.sanitizer() is None:
            self.notices.append(
                notice(
                    "degraded",
                    "compute-sanitizer was not found, so only hardware exceptions can be caught.",
                    "cudafault doctor",
                )
            )
            return []
        if tool != "memcheck":
            checks.append(runner.sanitized(tool, "as asked"))
            if checks[-1].report.sites or not checks[-1].failed:
                return checks
        checks.append(runner.sanitized("memcheck", "to find a bad access"))
        first = checks[-1]
        if first.ended_early:
            self.notices.append(
                notice("degraded", f"The sanitizer was stopped ({first.ended_early}).", "Raise --timeout.")
            )
        elif not first.report.sites and not first.report.has("tool-failure") and not first.crash:
            runner.hidden = True
            checks.append(runner.sanitized("memcheck", "since an overrun can hide in a neighbour or a pool"))
            if checks[-1].report.sites:
                self.notices.append(
                    notice("settings", "memcheck sees this only with --padding and the frameworks' memory pools off.")
                )
        return checks

    def _run_alone(self, why: str) -> Run:
        if self.alone is None:
            runs: list[Run] = []
            while len(runs) < self.options.repeat and (not runs or self.runner.runs_left > 0):
                runs.append(self.runner.native(why))
                if any(earlier.failed for earlier in runs[:-1]):  # only the first failure's evidence is kept
                    for dump in runs[-1].dumps:
                        dump.unlink()
            failures = [run for run in runs if run.failed]
            self.alone = failures[0] if failures else runs[-1]
            if self.options.repeat > 1:
                self.notices.append(notice("rate", f"It failed in {len(failures)} of {len(runs)} runs by itself."))
        return self.alone

    def _natively(self, why: str) -> Lead | Result | None:
        run = self._run_alone(why)
        if run.dumps or run.report.sites:
            return Lead(run.report, run.logs, run.dumps)
        return self._host_crash(run.crash) if run.crash else None

    def _host_crash(self, name: str) -> Result:
        diagnosis = results.diagnosis("report", f"Host crash ({name})")
        diagnosis["details"].append("The program crashed in host code, not in a kernel.")
        diagnosis["next"] = "Check that no device pointer is dereferenced on the host; build with -g for file and line."
        frames: list[Frame] = []
        try:
            frames = self._host_backtrace(name)
            diagnosis["evidence"] = "live"
        except FaultError as error:
            diagnosis["details"].append(f"Its backtrace is unavailable, because {error}.")
        if frames and "libcuda" in (frames[0].module or ""):
            diagnosis["details"].append(
                "It is inside the driver: a bad host pointer passed to CUDA, "
                "or an earlier kernel's fault surfacing late."
            )
        sources, own = Sources(self.options.sources), frames[wording.user_depth(frames)] if frames else Frame()
        source = sources.get(own.file)
        diagnosis["source"] = wording.excerpt(source, own.line, None) if source and own.line else None
        found = wording.fault_result(Record("host-crash"), frames, diagnosis, sources)
        return results.result("fault", [found])

    def _host_backtrace(self, name: str) -> list[Frame]:
        with self.runner.debugger() as debugger:
            for setting in ("disable-randomization off", "print frame-arguments none", "filename-display absolute"):
                debugger.console("set " + setting)
            for _ in range(max(_CRASH_TRIES, self.options.repeat)):
                self.runner.announce("under cuda-gdb", "for the host backtrace")
                started = time.monotonic()
                crashed = name in debugger.console("run").output
                self.runner.record(
                    "under cuda-gdb", time.monotonic() - started, f"failed: {name}" if crashed else "no crash"
                )
                if crashed:
                    rows = _HOST_FRAME.findall(debugger.console("backtrace 40").output)
                    return [
                        Frame(function, file or None, int(line) if line else None, None, module)
                        for function, file, line, module in rows
                    ]
        raise FaultError("it did not crash under the debugger, or crashed in a child process")

    def _conclude(self, with_tools: list[Run], checks: list[Run]) -> Result:
        alone = self.alone
        assert alone
        if alone.failed or alone.ended_early:
            why = "a CUDA error that left no dump" if alone.saw_gpu_error else alone.outcome
            message = (
                f"The program fails by itself ({why}), but no faulting GPU access was found. It ends with: "
                f"{_last_line(alone)}"
            )
            next_step = "Fix the program's own error first; --out DIR keeps all that it prints."
            if alone.ended_early:
                next_step = "Raise --timeout, or give the program less work."
            elif alone.saw_gpu_error:
                next_step = "cudafault run --tool racecheck -- PROGRAM ARGS..."
            return results.result(
                "inconclusive", notices=[notice("program-failed", message, next_step), *_api_errors([*checks, alone])]
            )
        broken = [told for run in checks for told in run.report.notices if told["category"] == "tool-failure"]
        passed = [
            run
            for run in checks
            if not run.failed and not run.ended_early and run.report.errors is not None and not broken
        ]
        failed = [
            run for run in with_tools if run.failed and not run.report.has("tool-failure") and "padding" not in run.name
        ]
        if failed:
            others = "by itself" + " and under memcheck" * any(run.name.startswith("memcheck") for run in passed)
            message = (
                f"It fails only with a tool ({failed[0].name}) and passes {others}, so the tool is the likely cause. "
                "That is a likelihood, not a proof: a tool also changes timing and memory layout."
            )
            return results.result(
                "tool-induced",
                notices=[notice("tool-induced", message, "Try another version of the tool or the driver.")],
            )
        if len(passed) < len(checks) or not passed:
            return results.result(
                "inconclusive",
                notices=broken or [notice("coverage", "No fault was seen, but not every check ran to its end.")],
            )
        api_errors = _api_errors(passed)
        failed_launch = "a kernel failed to launch, so it was not checked" * passed[0].report.launch_failed
        if problem := failed_launch or self._prove_a_kernel_ran():
            remedy = None if failed_launch else "cudafault doctor"
            return results.result(
                "inconclusive",
                notices=[notice("coverage", f"No fault was seen, but {problem}.", remedy), *api_errors],
            )
        untried = [tool for tool in ("initcheck", "racecheck", "synccheck") if tool != self.options.tool]
        message = (
            f"Kernels ran, and passed: {'; '.join(run.name for run in passed)}; a run without tools. Not checked: "
            f"{', '.join(untried)}."
        )
        return results.result("clean", notices=[notice("coverage", message), *api_errors])

    def _prove_a_kernel_ran(self) -> str | None:
        """The sanitizer says "0 errors" of a program that launches nothing, too."""
        try:
            self.runner.announce("under cuda-gdb", "to confirm that it launches a kernel")
            started = time.monotonic()
            with self.runner.debugger() as debugger:
                debugger.console("set cuda break_on_launch application")
                debugger.console("run")
                launched = (debugger.require("fault status").result or {}).get("block") is not None
        except OutOfRunsError:
            raise
        except FaultError as error:
            return f"that a kernel ran could not be confirmed, because {error}"
        self.runner.record(
            "under cuda-gdb", time.monotonic() - started, "a kernel ran" if launched else "no kernel was seen"
        )
        return (
            None
            if launched
            else "no kernel was seen to run; if a child process launches them, run that process directly"
        )


def _api_errors(runs: list[Run]) -> list[Notice]:
    """Those of the first run that has any, since the others repeat them."""
    found = ([told for told in run.report.notices if told["category"] == "api-error"] for run in runs)
    return next(filter(None, found), [])


def _last_line(run: Run) -> str:
    lines = tail(run.output, 2000).strip().splitlines()
    return lines[-1][-200:] if lines else "(no output)"
