"""Runs a process that does one piece of work after another, and says after each whether a kernel has done wrong."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...diagnosis.nan import which_sighting
from ...model.errors import FaultError, tolerated
from ...model.events import GuardSide, ProcessFacts, Settings
from ...model.results import Result, joined
from ...model.runs import Sighted
from ...recorder import environment
from ...recorder.folder import hide_secrets, listing_of
from ...recorder.timeline import Timeline
from ...render.formats.text import to_json
from ...render.result import result_of
from ...toolchain import processes, tools
from ..execute.race_checks import RaceChecks
from ..options import Options
from ..output_folder import RESULT, EvidenceFolder
from ..run import investigation
from ..watch import explain_folder
from ..watch.folders import new_folder_in
from ..watch.pruning import Pruner
from ..watch.replays import Replays

#: These are the first two runs of a search. The second also has the user's kernels checked for races.
OVERRUNS = Settings(unpooled=True, guard=GuardSide.AFTER, marks=True, fills=True, scans=True)
UNDERRUNS = Settings(unpooled=True, guard=GuardSide.BEFORE, marks=True)
LOCK = ".debugger"


class CheckedProcess:
    def __init__(self, command: Sequence[str], settings: Settings, out: Path, options: Options, **given: Any) -> None:
        """The other arguments, `env` among them, are for `subprocess.Popen`. Evidence goes in a new folder in `out`."""
        self._options, self._out, self.folder = options, out, new_folder_in(out)
        self._cleanup, self._pruner, self._has_fault = contextlib.ExitStack(), Pruner(self.folder), False
        self._races: RaceChecks | None = None
        if settings.guard is GuardSide.BEFORE and tools.sanitizer():
            self._races = RaceChecks(options, self._cleanup.enter_context(contextlib.closing(EvidenceFolder(None))))
            self._cleanup.enter_context(self._races)
        self._replays = Replays(self.folder, options, self._races, self._debuggers_turn)
        self._cleanup.callback(self._replays.finish)
        variables = environment.applying(settings, os.environ.get) | self._replays.variables
        variables = environment.keeping(variables | environment.recording(self.folder, settings, os.environ.get))
        self.process = processes.start(command, env={**given.pop("env"), **variables}, **given)
        self._since = 0  # the nanosecond at which the latest piece of work began
        self._earlier_launches = 0
        self._sightings: dict[str, int] = {}  # the last that was judged, of each journal

    @contextlib.contextmanager
    def _debuggers_turn(self) -> Iterator[None]:
        """Let one debugger run at a time, since cuda-gdb can lose a breakpoint beside another on the same GPU."""
        with (self._out / LOCK).open("a") as lock:
            with tolerated(OSError):  # some network file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def begin(self) -> None:
        """Note that a piece of work starts now."""
        self._pruner.prune()
        self._since, self._earlier_launches = time.time_ns(), sum(process.launches for process in self.facts())

    def facts(self) -> list[ProcessFacts]:
        """Describe the process and those of its children that have used the GPU."""
        return list(listing_of(self.folder).processes.values())

    def launches(self) -> int:
        """Return how many kernels the latest piece of work has launched."""
        return sum(process.launches for process in self.facts()) - self._earlier_launches

    def has_device_error(self) -> bool:
        return any(process.error for process in self.facts())

    def device_error(self) -> Result:
        """Wait for the stop on the replay of the launch that has faulted, and return its explanation."""
        self._has_fault = True
        self._replays.finish()
        explain_folder.note_versions(self.folder, self._options)
        return explain_folder.explain([self.folder], self._options, (), self._replays.explanations)

    def race(self) -> Result | None:
        """Wait for the checks on the launches so far, and explain any race that they have found."""
        guilty = self._races.wait() if self._races else None
        return self._saved(result_of(self._replays.stop_on_race(guilty))) if guilty else None

    def new_nan(self, has_failed: bool, output: str) -> Sighted | None:
        """Return a NaN of the latest piece of work that is a fault, going by how that ended and what it printed."""
        for path, process in listing_of(self.folder).processes.items():
            if process.last_sighting != self._sightings.get(path, 0):
                self._sightings[path] = process.last_sighting
                if sighting := which_sighting.guilty(Timeline(path), has_failed, (), output, self._since):
                    return Sighted(path, sighting)
        return None

    def explain_nan(self, sighted: Sighted, alone: Sequence[str]) -> Result | None:
        """Search a command that does that work alone, for the NaN's instruction. Return None if it is meant."""
        options = replace(self._options, out=str(self.folder / "search"), quick=True)
        with self._debuggers_turn(), tolerated(FaultError):
            found = investigation.search_for_nan(alone, options)
            if found is None:
                return None
            if found.findings:
                return self._saved(result_of(found))
        return self._saved(result_of(explain_folder.of_sighting(sighted, self._options)))

    def _saved(self, result: Result) -> Result:
        self._has_fault = True
        explain_folder.note_versions(self.folder, self._options)
        (self.folder / RESULT).write_text(to_json(joined(result)) + "\n")
        return result

    def close(self, patience: float) -> None:
        """Give the process time to end by itself, and keep its folder only if that has a fault."""
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(patience)
        finally:
            processes.end(self.process)
            self._cleanup.close()
            if self._races and self._races.guilty:
                self._races.guilty.keeper.close()
            if self._has_fault:
                hide_secrets(self.folder)
            else:
                shutil.rmtree(self.folder, ignore_errors=True)
