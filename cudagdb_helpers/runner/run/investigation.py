"""`cudafault run`: find the fault, then get the best evidence that the tools will give for it.

The steps down are: a live stop, the sanitizer's dump, the driver's dump, the report or the journal alone.
"""

from __future__ import annotations

import dataclasses
import os
import shutil
import time
from collections.abc import Callable, Sequence
from typing import cast

from ...binary.names import identifier
from ...diagnosis.explain import from_journal, from_log
from ...diagnosis.launch.python_notes import bad_index_in
from ...model import results
from ...model.errors import FaultError, lowered, tolerated
from ...model.events import FAILED_ASSERT, Launch
from ...model.kinds import Kind
from ...model.reports import Notice, Record, notice
from ...model.results import Result
from ...model.runs import Dump, Purpose, RunSpec
from ...recorder.environment import shows_pools_off
from ...render.fault import origin
from ...render.fault.context import TILE_COPY, add_context
from ...render.fault.fault_json import explain_report
from ...render.formats.text import title
from ...render.log import log_notices
from ...render.next_commands import FIND_IT
from ...render.session import runs as wording
from ...render.session import warpless
from ...source.locate import Sources
from ...toolchain import tools
from ..execute.find_program import resolve
from ..execute.single_run import OutOfRunsError, Runner
from ..explain import inputs
from ..gdb import dumps, mi
from ..gdb.scripts import run_commands
from ..hang.detect import HangError
from ..options import Options
from ..output_folder import RESERVE, EvidenceFolder
from .fault_evidence import FaultEvidence
from .search import EXPOSED, Search

_MAX_UNASKED = 256 << 20  # of device memory in a dump
_WORTH_A_SEARCH = ("api-error", "xid", "host-crash", "cuda-gdb-exception")


class Investigation:
    def __init__(self, program: Sequence[str], options: Options) -> None:
        self.program, self.options = resolve(program), options
        if options.under:
            resolve(options.under)
        tools.debuggers(options.cuda_gdb)
        self.evidence = EvidenceFolder(options.out)
        self.runner = Runner(self.program, options, self.evidence)
        self.notices: list[Notice] = []
        self.debugger: mi.Debugger | None = None  #: at the stop, or on the dump, that the result is from
        self._raised: Record | None = None  # by the tables of the latest dump
        self.latest = results.result("inconclusive")
        self.prepare: Callable[[mi.Debugger], None] = lambda _: None
        self.keep(self.latest)

    def keep(self, result: Result) -> Result:
        """Make this the result so far, on disk too."""
        self.latest = {
            **result,
            "notices": result["notices"] + [one for one in self.notices if one not in result["notices"]],
        }
        if self.runner.history:
            self.latest["notices"] = [
                {**one, "next": None} if one["next"] == FIND_IT else one for one in self.latest["notices"]
            ]
            self.latest["runs"] = list(self.runner.history)
        self.evidence.save(self.latest)
        return self.latest

    def close(self) -> None:
        if self.debugger:
            self.debugger.close()
            self.debugger = None

    def from_report(self, lead: FaultEvidence) -> Result:
        sources = Sources(self.options.sources, [os.path.dirname(self.program[0])])
        if not lead.logs:
            result = warpless.explain_without_warp(self._raised, lead.timeline, sources)
            result["notices"] += log_notices.of_report(lead.report)
            return result
        result = explain_report(lead.report, sources)
        if lead.timeline and result["faults"]:
            finding = from_log.diagnose(lead.report.faults[0], lead.report, sources)
            around = from_journal.of_fault(lead.timeline, _asserting(lead), finding)
            add_context(result["faults"][0], dataclasses.replace(around, bad_index=lead.bad_index))
            result["notices"] = [
                told for told in result["notices"] if told["category"] != "assert" or not lead.bad_index
            ]
        return result

    def find(self) -> FaultEvidence | Result:
        """A lead to examine, or the final result if there is none."""
        if self.options.report:
            with inputs.as_files([self.options.report]) as (path,):
                report = inputs.read_logs([path])
                lead = FaultEvidence(report, [shutil.copyfile(path, self.evidence.new("report.log")).as_posix()])
            if report.sites:
                lead.settings = EXPOSED if shows_pools_off(report.faults[0].first, self.program[0]) else lead.settings
                return lead
            if not any(told["category"] in _WORTH_A_SEARCH for told in log_notices.of_report(report)):
                return self.keep(self.from_report(lead))
            self.options.progress(wording.LOOKING)
        self.options.progress(wording.MAY_REPEAT)
        try:
            found = Search(self.runner, self.notices).find()
        except HangError as hang:
            found = hang.result
        if isinstance(found, FaultEvidence):
            return found
        if found["verdict"] == "tool-induced":
            found["versions"] = tools.versions(None)
        return self.keep(found)

    def examine(self, lead: FaultEvidence, number: int = 1) -> Result:
        self.close()
        fallback = self.keep(self.from_report(lead))
        inputs.check_number(number, lead.report)
        record = lead.report.faults[number - 1].first if lead.report.sites else Record()
        steps: list[tuple[str, Callable[[FaultEvidence, Record, int], Result]]] = [
            ("live stop", self._live), ("sanitizer's dump", self._sanitizer_dump), ("driver's dump", self._driver_dump),
        ]  # fmt: skip
        for fault in fallback["faults"][number - 1 : number]:
            self.options.progress(f"Found: {title(fault)}.")
        if not lead.dumps and record.thread is None and (lead.logs or not lead.timeline):
            return fallback  # a race, or a record that names no thread to stop
        if checked := self._with_indices_checked(lead, record):
            return self.keep(self.from_report(checked))
        if copied := self._as_tile_copy(lead, record, number):
            return self.keep(copied)
        if lead.dumps or self.options.quick:
            steps = steps[2:]
        elif record.kind == Kind.INITCHECK and not lead.has_one_launch_of(record):
            steps = steps[1:2]  # only the sanitizer can tell the launch that reads unwritten memory from the others
        elif not lead.logs:
            steps = (
                [steps[0], steps[2]]
                if record.frames and record.trapped and not lead.passes_memcheck
                else [steps[2], steps[0]]
            )
        if lead.dumps and lead.kernels:  # its warp may have exited
            steps.append(("second dump", self._new_dump))
        for name, step in steps:
            try:
                result = step(lead, record, number)
                if step == self._new_dump:  # it is as good as the one that failed
                    self.notices.pop()
                return self.keep(result)
            except FaultError as error:
                self.close()
                self.notices.append(wording.step_failed(name, error))
                self.options.progress(f"  {self.notices[-1]['message']}")
                self.keep(self.from_report(lead))
                if isinstance(error, OutOfRunsError) or not tools.debugger_with_python(self.options.cuda_gdb):
                    break
        result = self.from_report(lead)
        if lead.dumps and not result["faults"]:
            self.evidence.temporary = False
            self.notices.append(wording.dump_kept(lead.dumps[0]))
        return self.keep(result)

    def _as_tile_copy(self, lead: FaultEvidence, record: Record, number: int) -> Result | None:
        """A tile copy gets no live stop, so where one is likely the dump comes first."""
        if not lead.is_likely_tile_copy or self.options.quick:
            return None
        with tolerated(FaultError):
            result = self._new_dump(lead, record, number)
            if any(fault["diagnosis"]["summary"] == TILE_COPY for fault in result["faults"]):
                return result
        self.close()
        return None

    def _with_indices_checked(self, lead: FaultEvidence, record: Record) -> FaultEvidence | None:
        """PyTorch's own kernels have no lines or variables, so Python can say more of their asserts than a debugger."""
        stacks = [lead.timeline.stack(launch.stack) for launch in lead.suspects] if lead.timeline else []
        is_python = any(stack.python for stack in stacks)
        if record.kind != Kind.ASSERT or not is_python or self.options.commands or self.runner.runs_left < 1:
            return None
        run = self.runner.run(RunSpec(Purpose.BAD_INDEX, dataclasses.replace(lead.settings, check_indices=True)))
        again = FaultEvidence.of(run)
        found = bad_index_in(again.timeline) if again.timeline and run.device_error == FAILED_ASSERT else None
        return dataclasses.replace(lead, bad_index=found) if found else None

    def trace_origin(self, result: Result) -> Result:
        """Last of all, since it leaves the stop."""
        open_faults = [fault for fault in result["faults"] if fault["diagnosis"].get("candidates")]
        runs = int(min(2, self.runner.runs_left))
        if not (open_faults and self.debugger and "stop" in result and runs):
            return result
        self.options.progress(wording.TRACING)
        try:
            traced = cast("Result", self.debugger.require(f"fault origin --runs {runs}").result)
        except FaultError as error:
            traced = results.result("fault", notices=[notice("origin", origin.unknown(False, str(error).rstrip(".")))])
        for fault in filter(results.is_examined, traced["faults"]):
            found = fault["diagnosis"]
            open_faults[0]["diagnosis"].update(
                {"root": found.get("root"), "candidates": found.get("candidates", []), "next": found["next"]}
            )
        for run in traced.get("runs", []):
            self.runner.record(run["name"], run["seconds"], run["outcome"])
        result["notices"] += [told for told in traced["notices"] if told["category"] == "origin"]
        return self.keep(result)

    def _live(self, lead: FaultEvidence, _: Record, number: int) -> Result:
        runner, started, outcome = self.runner, time.monotonic(), "the debugger failed"
        self.debugger = debugger = runner.debugger()
        self.prepare(debugger)
        inputs.configure(debugger, lead.files, self.options, number)
        runner.announce(wording.DEBUGGER, Purpose.STOP)
        try:
            result = inputs.run_to_fault(debugger, once=runner.runs_left < 2)
            outcome = result["stop"]["state"]
            for earlier in result.get("runs", []):
                runner.record(earlier["name"], earlier["seconds"], earlier["outcome"])
                started += earlier["seconds"]
        finally:
            runner.record(wording.DEBUGGER, time.monotonic() - started, outcome.replace("-", " "))
        if not _examined(result):
            is_there = outcome == "at-fault"
            raise FaultError(
                "the place where it stopped shows no fault" if is_there else lowered(result["stop"]["message"])
            )
        return result

    def _sanitizer_dump(self, lead: FaultEvidence, record: Record, number: int) -> Result:
        tool = record.kind if record.kind in ("initcheck", "synccheck") else "memcheck"
        if tools.sanitizer() is None or record.kind == "assert":
            raise FaultError(
                "an assert leaves no thread in one" if record.kind == "assert" else "compute-sanitizer was not found"
            )
        if not self._has_room_for(lead.device_bytes):
            raise FaultError(f"it would hold all {lead.device_bytes >> 20:,} MiB of device memory")
        return self._rerun_for_dump(RunSpec(Purpose.DUMP, lead.settings, tool, dump=Dump.FULL), lead, number)

    def _has_room_for(self, size: int) -> bool:
        return size <= _MAX_UNASKED and self.evidence.free_bytes() > 2 * (size + RESERVE)

    def _driver_dump(self, lead: FaultEvidence, record: Record, number: int) -> Result:
        if not lead.dumps:
            return self._new_dump(lead, record, number)
        return self._read(lead, dumps.raised_in(str(lead.dumps[0])), lead.logs, number)

    def _new_dump(self, lead: FaultEvidence, _: Record, number: int) -> Result:
        kind = Dump.FULL if lead.timeline and self._has_room_for(lead.device_bytes) else Dump.SMALL
        settings = dataclasses.replace(lead.settings, marks=True)
        return self._rerun_for_dump(RunSpec(Purpose.DUMP, settings, dump=kind, kernels=lead.kernels), lead, number)

    def _rerun_for_dump(self, spec: RunSpec, lead: FaultEvidence, number: int) -> Result:
        run = self.runner.run(spec)
        if not run.dumps:
            raise FaultError(f"that run wrote none ({wording.outcome(run)})")
        again = FaultEvidence.of(run)
        raised = dumps.raised_in(str(run.dumps[0]))
        kernels = {identifier(frame.function) for frame in raised[0].frames} if raised else set()
        kernels |= set(map(identifier, again.kernels))
        if not lead.logs and lead.kernels and kernels and not kernels & set(map(identifier, lead.kernels)):
            raise FaultError("that run faulted in another kernel")
        result = self._read(again, raised, lead.logs, number)
        result["notices"] += wording.trapped_earlier(lead.suspects, again.suspects)
        return result

    def _read(self, dumped: FaultEvidence, raised: tuple[Record, bool] | None, logs: list[str], number: int) -> Result:
        self._raised, has_warp = raised or (None, True)
        if not has_warp:
            raise FaultError("its warp had exited")
        loaded = dataclasses.replace(dumped, logs=logs).files
        self.debugger, result = inputs.open_dump(str(dumped.dumps[0]), loaded, self.options, number)
        self.prepare(self.debugger)
        if not _examined(result):
            raise FaultError("it shows no faulting thread")
        return result


def _asserting(lead: FaultEvidence) -> list[Launch]:
    """An assert ends its launch at once, so the marks name it. The sanitizer's runs have none."""
    is_assert = lead.report.faults[0].first.kind == Kind.ASSERT
    return lead.suspects if is_assert and len(lead.kernels) == 1 else []


def _examined(result: Result) -> bool:
    return any(map(results.is_examined, result["faults"]))


def run(program: Sequence[str], options: Options) -> Result:
    investigation = Investigation(program, options)
    try:
        found = investigation.find()
        result = investigation.examine(found, options.fault) if isinstance(found, FaultEvidence) else found
        if result["faults"]:
            run_commands(investigation.debugger, options.commands, result)
            investigation.evidence.save(result)
            result = investigation.trace_origin(result)
    except KeyboardInterrupt:
        investigation.evidence.temporary = False
        investigation.notices = [wording.INTERRUPTED]
        investigation.keep(investigation.latest)
        options.progress(
            f"Interrupted. What was gathered is in {investigation.evidence.out}; `cudafault explain` reopens it."
        )
        raise
    finally:
        investigation.close()
        investigation.evidence.close()
    return result
