"""`cudafault run`: find the fault, then get the best evidence that the tools will give for it.

The steps down are: a live stop, the sanitizer's dump, the driver's dump, the report alone.
"""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import pools, results
from ..diagnosis.from_report import explain_report
from ..errors import FaultError, lowered
from ..reports.model import Notice, Record, notice
from ..results import Result
from ..source.files import Sources
from . import files, mi, tools
from .evidence import RESERVE, Evidence
from .options import Options
from .runs import OutOfRunsError, Runner, resolve
from .scripts import run_commands
from .search import Lead, Search

_WORTH_A_SEARCH = ("api-error", "xid", "host-crash", "cuda-gdb-exception")


class Investigation:
    def __init__(self, program: Sequence[str], options: Options) -> None:
        self.program, self.options = resolve(program), options
        if options.under:
            resolve(options.under)
        tools.debuggers(options.cuda_gdb)
        self.evidence = Evidence(options.out)
        self.runner = Runner(self.program, options, self.evidence)
        self.notices: list[Notice] = []
        self.debugger: mi.Debugger | None = None  #: at the stop, or on the dump, that the result is from
        self.latest = results.result("inconclusive")
        self.prepare: Callable[[mi.Debugger], None] = lambda _: None
        self.keep(self.latest)

    def keep(self, result: Result) -> Result:
        """Make this the result so far, on disk too."""
        self.latest = {**result, "notices": result["notices"] + self.notices}
        if self.runner.history:
            self.latest["runs"] = list(self.runner.history)
        self.evidence.save(self.latest)
        return self.latest

    def close(self) -> None:
        if self.debugger:
            self.debugger.close()
            self.debugger = None

    def from_report(self, lead: Lead) -> Result:
        return explain_report(lead.report, Sources(self.options.sources, [os.path.dirname(self.program[0])]))

    def find(self) -> Lead | Result:
        """A lead to examine, or the final result if there is none."""
        if self.options.report:
            with files.as_files([self.options.report]) as (path,):
                report = files.read_logs([path])
                lead = Lead(report, [shutil.copyfile(path, self.evidence.new("report.log")).as_posix()])
            if report.sites:
                return lead
            if not any(map(report.has, _WORTH_A_SEARCH)):
                return self.keep(self.from_report(lead))
            self.options.progress("The log locates no fault, so it is looked for.")
        self.options.progress("The program may run several times; --max-runs bounds that.")
        try:
            found = Search(self.runner, self.notices).find()
        except OutOfRunsError as error:
            found = results.result(
                "inconclusive", notices=[notice("degraded", f"No fault was found: {error}.", "Raise --max-runs.")]
            )
        if isinstance(found, Lead):
            return found
        if found["verdict"] == "tool-induced":
            found["versions"] = tools.versions(None)
        return self.keep(found)

    def examine(self, lead: Lead, number: int = 1) -> Result:
        self.close()
        fallback = self.keep(self.from_report(lead))
        files.check_number(number, lead.report)
        record = lead.report.faults[number - 1].first if lead.report.sites else Record()
        steps: list[tuple[str, Callable[[Lead, Record, int], Result]]] = [
            ("live stop", self._live), ("sanitizer's dump", self._sanitizer_dump), ("driver's dump", self._driver_dump),
        ]  # fmt: skip
        if not lead.dumps and record.thread is None:
            return fallback  # a race, or a record that names no thread to stop
        for name, step in steps[2:] if lead.dumps else steps:
            try:
                return self.keep(step(lead, record, number))
            except FaultError as error:
                self.close()
                self.notices.append(
                    notice("degraded", f"No {name}, because {str(error).rstrip('.')}.", "cudafault doctor")
                )
                self.options.progress(f"  {self.notices[-1]['message']}")
                self.keep(self.from_report(lead))
                if isinstance(error, OutOfRunsError) or not tools.debugger_with_python(self.options.cuda_gdb):
                    break
        result = self.from_report(lead)
        if lead.dumps and not result["faults"]:
            self.evidence.temporary = False
            self.notices.append(
                notice(
                    "degraded",
                    "A kernel raised an exception, and its dump is kept.",
                    f"cudafault explain {lead.dumps[0]}",
                )
            )
        return self.keep(result)

    def _live(self, lead: Lead, _: Record, number: int) -> Result:
        runner, started, outcome = self.runner, time.monotonic(), "the debugger failed"
        self.debugger = debugger = runner.debugger()
        self.prepare(debugger)
        files.configure(debugger, lead.logs, self.options, number)
        runner.announce("under cuda-gdb", "to stop on the thread")
        try:
            result = files.run_to_fault(debugger, once=runner.runs_left < 2)
            outcome = result["stop"]["state"]
        finally:
            runner.record("under cuda-gdb", time.monotonic() - started, outcome.replace("-", " "))
        if not _examined(result):
            raise FaultError(lowered(result["stop"]["message"]))
        return result

    def _sanitizer_dump(self, lead: Lead, record: Record, number: int) -> Result:
        tool = record.kind if record.kind in ("initcheck", "synccheck") else "memcheck"
        needed = RESERVE + (record.allocation.size if record.allocation else 0)
        if tools.sanitizer() is None or record.kind == "assert":
            raise FaultError(
                "an assert leaves no thread in one" if record.kind == "assert" else "compute-sanitizer was not found"
            )
        if self.evidence.free_bytes() < 2 * needed:
            raise FaultError(
                f"it holds all device memory, and only {self.evidence.free_bytes() >> 20:,} MiB of disk is free"
            )
        self.runner.hidden = self.runner.hidden or pools.were_off(record, self.program[0])
        run = self.runner.sanitized(tool, "since there was no live stop", with_dump=True)
        return self._read(run.dumps, lead, number, run.outcome)

    def _driver_dump(self, lead: Lead, _: Record, number: int) -> Result:
        if lead.dumps:
            return self._read(lead.dumps, lead, number, "")
        run = self.runner.native("for the driver's dump")
        return self._read(run.dumps, lead, number, run.outcome)

    def _read(self, dumps: list[Path], lead: Lead, number: int, outcome: str) -> Result:
        if not dumps:
            raise FaultError(f"that run wrote none ({outcome})")
        self.debugger, result = files.open_dump(str(dumps[0]), lead.logs, self.options, number)
        self.prepare(self.debugger)
        if not _examined(result):
            raise FaultError("it shows no faulting thread")
        return result


def _examined(result: Result) -> bool:
    return any(map(results.is_examined, result["faults"]))


def run(program: Sequence[str], options: Options) -> Result:
    investigation = Investigation(program, options)
    try:
        found = investigation.find()
        result = investigation.examine(found, options.fault) if isinstance(found, Lead) else found
        if result["faults"]:
            run_commands(investigation.debugger, options.commands, result)
            investigation.evidence.save(result)
    except KeyboardInterrupt:
        investigation.evidence.temporary = False
        investigation.notices = [notice("interrupted", "The investigation was interrupted; this is what it had found.")]
        investigation.keep(investigation.latest)
        options.progress(
            f"Interrupted. What was gathered is in {investigation.evidence.out}; `cudafault explain` reopens it."
        )
        raise
    finally:
        investigation.close()
        investigation.evidence.discard_if_temporary()
    return result
