"""Makes single runs of the program: by itself, under a wrapper, under the sanitizer or under the debugger."""

import contextlib
import os
import re
import shlex
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ...model.captures import WantedLaunch
from ...model.errors import FaultError, InputError, UnavailableError, tolerated
from ...model.events import Launch, Settings
from ...model.explanation import RunSummary
from ...model.hangs import JobFinding
from ...model.runs import Cutoff, Dump, Outcome, Program, Purpose, Retry, RunSpec
from ...recorder import environment
from ...recorder.folder import listing_of
from ...recorder.library import find_library
from ...render.session import runs as wording
from ...toolchain import processes, tools
from ..gdb import mi
from ..hang.detect import HangError, StallDetector, is_stuck_after_fault
from ..keeper.service import Keeper, KeeperService
from ..options import Options
from ..output_folder import EvidenceFolder, reserve
from . import outcome, sanitizer_flags
from .find_program import start_command, through_interpreter
from .race_checks import RaceChecks

# With only the first, driver 580 gives up on the dump of a kernel whose module has variables. Parameters are kept.
_SMALL_DUMP = "skip_global_memory,skip_constbank_memory"
_HARMLESS_SIGNALS = " ".join(["SIGPIPE SIGUSR1 SIGUSR2 SIGHUP SIGPWR SIGXCPU", *(f"SIG{n}" for n in range(34, 65))])


class OutOfRunsError(FaultError):
    """`--max-runs` allows no more runs."""


def why_no_recorder() -> str | None:
    try:
        find_library()
    except UnavailableError as error:
        return str(error)
    return None


def dump_variables(dump: Path, kind: Dump) -> dict[str, str]:
    """Return the variables that make the driver dump at an exception, and then abort so that no later kernel runs."""
    return {
        "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1",
        "CUDA_ENABLE_CPU_COREDUMP_ON_EXCEPTION": "0",
        "CUDA_COREDUMP_FILE": f"{dump}.%p",
        **({"CUDA_COREDUMP_GENERATION_FLAGS": _SMALL_DUMP} if kind == Dump.SMALL else {}),
    }


class Runner:
    """Makes the runs that it is asked for, and counts them against `--max-runs`."""

    def __init__(self, options: Options, evidence: EvidenceFolder, captures: Path | None = None) -> None:
        """`captures` is the file or the folder to save a captured launch in."""
        self.options, self.evidence, self._captures = options, evidence, captures
        self.history: list[RunSummary] = []
        self._services: dict[Path, KeeperService] = {}  # by the folder of their runs' journals

    def keeper_of(self, journal: str) -> Keeper:
        """Return the keeper of a launch, given the `replayable` of its run."""
        keeper = self._services[Path(journal).parent].keeper
        assert keeper
        return keeper

    def close(self, but: str | None = None) -> None:
        """Give back the GPU memory of all the launches that are held, except that of one run's `replayable`."""
        for folder in [folder for folder in self._services if not but or folder != Path(but).parent]:
            self._services.pop(folder).close()

    @property
    def runs_left(self) -> float:
        return self.options.runs_left(len(self.history))

    def announce(self, name: str, purpose: Purpose | Retry) -> None:
        if self.runs_left < 1:
            raise OutOfRunsError(wording.limit_reached(self.options.max_runs, name))
        self.options.progress(wording.announcement(len(self.history) + 1, name, purpose))

    def record(self, run: RunSummary) -> None:
        self.history.append(run)
        self.options.progress(wording.ended(run))

    def run(self, spec: RunSpec) -> Outcome:
        self.announce(wording.run_name(spec), spec.retry or spec.purpose)
        journals = self.evidence.new_folder("journals")
        log = self.evidence.new(f"{spec.tool}.log") if spec.tool else None
        dump = None if spec.dump == Dump.NONE else self.evidence.new("sanitizer.core" if log else "driver.core")
        files = outcome.RunFiles(journals, log, dump, self.evidence.new("output.txt"))
        dumping = dump_variables(dump, spec.dump) if dump and not log else {}
        races = RaceChecks(self.options, self.evidence) if spec.checks_races else None
        if spec.can_hand_over:
            limit = self.options.capture_limit
            self._services[journals] = KeeperService(journals, self._captures, limit, spec.wanted, sampler=races)
        service = self._services.get(journals)
        self.options.count_launches(
            lambda: sum(process.launches for process in listing_of(journals).processes.values())
        )
        variables = _variables(spec, journals, service.variables if service else dumping)
        with races or contextlib.nullcontext():
            run = self._execute(spec, files, variables, races)
        if service and service.keeper:
            outcome.add_replay(run, service.keeper, journals)
        outcome.fill_in(run, files)
        if service and races:
            outcome.add_races(run, races, service, journals)
        self.record(RunSummary(wording.run_name(spec), run.seconds, wording.outcome(run)))
        return run

    def recapture(
        self, program: Program, settings: Settings, launch: Launch | None, rank: str | None, error: int | None = None
    ) -> str:
        """Run the program as far as a launch of an earlier run, and return the new run's `replayable`."""
        if not (launch and launch.kernel and launch.number):
            raise UnavailableError("it is not known which launch to capture")
        wanted = WantedLaunch(f"^{re.escape(launch.kernel)}$", launch.number, rank, error)
        run = self.run(RunSpec(program, Purpose.RECAPTURE, settings, wanted=wanted))
        if run.replayable is None:
            raise run.no_replay or UnavailableError("that run never came to the launch")
        return run.replayable

    def _execute(
        self, spec: RunSpec, files: outcome.RunFiles, variables: dict[str, str], races: RaceChecks | None
    ) -> Outcome:
        journals, log, dump, output = files
        sanitizer = log and sanitizer_flags.command(tools.sanitizer() or "", spec, self.options.kernel, log, dump)
        command, started = [*(sanitizer or spec.wrapper), *spec.program.command], time.monotonic()
        floor, unrecorded = reserve(self.evidence.free_bytes()), set[int]()

        def reason_to_end() -> Cutoff | None:
            if not log and "CUDAFAULT_JOURNALS" in variables:
                unrecorded.update(outcome.unrecorded_among(processes.family_of(process), journals))
            if spec.wanted and (keeper := self._services[journals].keeper) and keeper.has_answered:
                return Cutoff.CAPTURED
            if (races and races.guilty) or (
                spec.settings.scans and not spec.wanted and outcome.has_nan(spec, journals)
            ):
                return Cutoff.FOUND
            if log and spec.dump == Dump.NONE and is_stuck_after_fault(journals, [log, output]):
                return Cutoff.STUCK_AFTER_FAULT
            return Cutoff.DISK_FULL if self.evidence.free_bytes() < floor else None

        with output.open("ab") as sink, open(spec.program.stdin or os.devnull, "rb") as source:
            given = {"stdin": source, "stdout": sink, "stderr": subprocess.STDOUT, "env": {**os.environ, **variables}}
            process = start_command(command, lambda words: processes.start(words, **given))
            cutoff, last_seen = self._wait_for(spec, process, journals, reason_to_end)
        if process.returncode and not self.evidence.free_bytes():  # it filled the disk between two checks
            raise InputError(f"{self.evidence.out}: the disk is full; free some space, or give another --out")
        seconds = time.monotonic() - started
        return Outcome(spec, seconds, process.returncode, cutoff, last_seen=last_seen, unrecorded=len(unrecorded))

    def _wait_for(
        self, spec: RunSpec, process: subprocess.Popen[bytes], journals: Path, reason: Callable[[], Cutoff | None]
    ) -> tuple[Cutoff | None, JobFinding | None]:
        """Wait for a run, and return why it was ended early and what it was doing then."""
        # cuda-gdb can't attach beside another tool, and a run for a dump is known to end in a fault.
        if spec.tool or spec.wrapper or spec.purpose is Purpose.DUMP:
            return processes.finish(process, self.options.timeout, reason), None
        detector = StallDetector(journals, lambda: processes.family_of(process), self.options)
        started, may_rerun = time.monotonic(), spec.dump != Dump.NONE and self.runs_left > 1
        try:
            cutoff = detector.supervise(process, lambda: Cutoff.UNSEEN if may_rerun and detector.is_blind else reason())
        except HangError:
            if spec.settings.guard and listing_of(journals).processes:  # so the guards may be the cause
                return Cutoff.HUNG_WITH_GUARDS, detector.job
            self.record(RunSummary(wording.run_name(spec), time.monotonic() - started, "it hangs"))
            raise
        return cutoff, detector.job if cutoff else None

    def debugger(self, program: Program, output: Path | None = None, descriptors: Sequence[int] = ()) -> mi.Debugger:
        """Return a cuda-gdb that is ready to run the program, whose streams are files, to keep them apart from MI."""
        options, output = self.options, output or self.evidence.new("output.txt")
        log = self.evidence.new("cuda-gdb.mi")
        redirect = f"<{shlex.quote(os.path.abspath(program.stdin or os.devnull))} >>{shlex.quote(str(output))} 2>&1"
        restore = f"export SHELL={shlex.quote(os.environ['SHELL'])}\n" if "SHELL" in os.environ else ""
        wrapper = self.evidence.new("start.sh")
        wrapper.write_bytes(os.fsencode(f'{restore}exec "$@" {redirect}\n'))
        command = through_interpreter(program.command) if program.command else []
        debugger = mi.connect(
            options.cuda_gdb, options.timeout, options.progress, program=command, log=log, descriptors=descriptors
        )
        debugger.console(f"set exec-wrapper /bin/sh {shlex.quote(str(wrapper))}")
        debugger.console(f"handle {_HARMLESS_SIGNALS} nostop noprint pass")
        debugger.console(f"set cudafault journals {self.evidence.new_folder('journals')}")
        debugger.console(f"set cudafault gate {'on' if options.gate else 'off'}")
        return debugger


def _variables(spec: RunSpec, journals: Path, more: dict[str, str]) -> dict[str, str]:
    variables = {**environment.applying(spec.settings, os.environ.get), **more}
    if spec.settings.check_indices:  # compiled code has no operators
        variables["TORCHDYNAMO_DISABLE"] = "1"
    with tolerated(UnavailableError):
        recording = environment.recording(journals, spec.settings, os.environ.get, sanitized=bool(spec.tool))
        return environment.keeping({**variables, **recording})
    return {**variables, **environment.without_recorder(spec.settings)}
