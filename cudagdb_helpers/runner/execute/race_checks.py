"""Checks the user's own kernels for races and barrier errors, on replays that run beside the program.

racecheck is far too slow for a whole program, and a race in shared memory is the same in each launch of one kind. So
the recorder offers the first launch of each kind that has shared memory, and the sanitizer gets only those.

A write after a read within one warp is let pass. The warp has usually exchanged the value by a shuffle in between,
which orders the two in practice, though racecheck doesn't count it.
"""

import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ...binary.names import short_name
from ...capture.replay import Replay
from ...diagnosis.location.library_call import is_handwritten_cuda
from ...model.errors import FaultError, InputError, tolerated
from ...model.events import Launch
from ...model.reports import Report
from ...model.runs import Cutoff, RaceChecked
from ...recorder.timeline import Timeline
from ...reports import reading
from ...toolchain import processes, tools
from ..keeper.service import Keeper
from ..options import Options
from ..output_folder import EvidenceFolder, tail
from . import sanitizer_flags

# A race within a warp is only a warning, and there can be so many that no error would be printed.
_CHECKS = (("racecheck", "error"), ("synccheck", "warn"), ("racecheck", "warn"))
_MAX_LAUNCHES, _AT_ONCE, _SECONDS = 32, 3, 30
_WHOLE_RECORD = re.compile(r"(?:Error: .*hazard detected|[RW]AW hazard detected|Barrier error)(?:.*\n)+?========= ?\n")


class Guilty(NamedTuple):
    keeper: Keeper
    tool: str
    log: Path
    report: Report


class RaceChecks:
    def __init__(self, options: Options, evidence: EvidenceFolder) -> None:
        self._options, self._evidence, self._lock = options, evidence, threading.Lock()
        self._room, self._threads = threading.Semaphore(_AT_ONCE), ThreadPoolExecutor(_AT_ONCE)
        self._wanted: dict[tuple[int, int], str] = {}  # each launch's kernel, by its process and sequence number
        self._passed: set[tuple[int, int]] = set()
        self._is_abandoned = False
        self.guilty: Guilty | None = None

    def wants(self, timeline: Timeline, launch: Launch) -> bool:
        kernel, pattern = launch.kernel or "", self._options.kernel
        if self.guilty or not is_handwritten_cuda(timeline, launch) or not re.search(pattern or "", kernel):
            return False
        self._wanted[timeline.process.pid, launch.sequence] = short_name(kernel)
        return len(self._wanted) <= _MAX_LAUNCHES

    def make_room(self) -> None:
        """Wait until another launch may be held, since each takes GPU memory."""
        self._room.acquire()

    def wait(self) -> Guilty | None:
        """Wait for the checks that are under way, and return the launch that any has found a fault in."""
        for _ in range(_AT_ONCE):
            self._room.acquire()
        self._room.release(_AT_ONCE)
        return self.guilty

    def check(self, keeper: Keeper) -> None:
        try:
            self._threads.submit(self._check, keeper)
        except RuntimeError:  # the run ended while this launch waited for room
            keeper.close()
            self._room.release()

    def _check(self, keeper: Keeper) -> None:
        try:
            with tolerated(FaultError, OSError), ThreadPoolExecutor() as threads:
                replay = keeper.replay()
                program = replay.program()
                results = list(threads.map(lambda check: self._run(check[0], check[1], program, replay), _CHECKS))
                with self._lock:
                    for (tool, _), (log, report) in zip(_CHECKS, results, strict=True):
                        self.guilty = self.guilty or (Guilty(keeper, tool, log, report) if report.sites else None)
                    if all(report.errors == 0 for _, report in results[:2]):
                        self._passed.add((keeper.pid, replay.capture.launch.sequence))
        finally:
            if not self.guilty or self.guilty.keeper is not keeper:
                keeper.close()
            self._room.release()

    def _run(self, tool: str, level: str, program: Path, replay: Replay) -> tuple[Path, Report]:
        """Run one tool, but only until it has reported something."""
        with self._lock:
            log = self._evidence.new(f"replay-{tool}.log")
        command = sanitizer_flags.for_replay(tools.sanitizer() or "", tool, log, level)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        process = processes.start([*command, str(program)], pass_fds=replay.descriptors, **streams)

        def reason_to_end() -> Cutoff | None:
            has_record = log.exists() and _WHOLE_RECORD.search(tail(log, 1 << 16))
            return Cutoff.FOUND if has_record or self.guilty or self._is_abandoned else None

        processes.finish(process, min(_SECONDS, self._options.timeout), reason_to_end)
        with tolerated(InputError):  # it is empty
            report = reading.read_file(str(log))
            if level == "warn":
                report.sites = {key: each for key, each in report.sites.items() if each.first.headline != "WAR hazard"}
            return log, report if report.sites or not process.returncode else Report()
        return log, Report()

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, *_: object) -> None:
        """Wait for the checks that are under way, or end them after an error."""
        self._is_abandoned = error_type is not None
        self._threads.shutdown()
        if self._is_abandoned and self.guilty:
            self.guilty.keeper.close()

    def summary(self) -> RaceChecked:
        unchecked = (kernel for key, kernel in self._wanted.items() if key not in self._passed)
        return RaceChecked(
            len(self._passed), tuple(dict.fromkeys(unchecked)), self.guilty.tool if self.guilty else None
        )
