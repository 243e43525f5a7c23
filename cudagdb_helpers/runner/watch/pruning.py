"""Keeps a watched job's folder within bounds, however many processes the job starts.

Only the files of a process that has finished are deleted, and only if its journal could be read.
"""

from pathlib import Path

from ...model.errors import InputError, tolerated
from ...model.events import Ending
from ...recorder.folder import has_finished, journals_in
from ...recorder.journal import Journal
from ...recorder.watched_folder import dumps_in

HEALTHY_BYTES = 64 << 20  #: for the journals of the latest processes that saw no fault
FAILURES = 32  #: the first so many processes that saw one keep their journals and dumps


class Pruner:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._healthy: dict[Path, int] = {}  # the disk space that each takes, oldest first
        self._failures = self._with_sightings = 0
        self._finished: set[Path] = set()
        self.unguarded = 0  #: allocations with no guard, in all the processes that have finished
        self.scanned = self.unscanned = 0  #: launches, in the same
        self.failures_dropped = 0

    def prune(self) -> None:
        dumps, failed = dumps_in(self._folder), []
        unfinished = set(journals_in(self._folder)) - self._finished
        for path in sorted(unfinished, key=lambda path: path.name.partition("-")[2]):  # by the time that each began
            with tolerated(InputError, OSError):
                process = Journal(str(path)).process
                if not has_finished(str(path), process):
                    continue
                process = Journal(str(path)).process  # it may have gone on until just now
                if process.ending != Ending.EXITED:  # it may have left a dump since the folder was listed
                    dumps = dumps_in(self._folder)
                dump = dumps.get(str(process.pid))
                self._finished.add(path)
                self.unguarded += process.unguarded
                self.scanned, self.unscanned = self.scanned + process.scanned, self.unscanned + process.unscanned
                if dump or process.error or process.ending == Ending.ABORTED_BY_DRIVER:
                    failed.append((process.failed_at or path.stat().st_mtime_ns, path, dump))
                elif process.last_sighting and self._with_sightings < FAILURES:
                    self._with_sightings += 1
                else:
                    self._keep_healthy(path)
        for _, path, dump in sorted(failed):
            self._failures += 1
            if self._failures > FAILURES:
                self.failures_dropped += 1
                for file in filter(None, (dump, path)):
                    self._delete(file)

    def _keep_healthy(self, path: Path) -> None:
        self._healthy[path] = path.stat().st_blocks * 512
        while sum(self._healthy.values()) > HEALTHY_BYTES:
            self._delete(next(iter(self._healthy)))

    def _delete(self, path: Path) -> None:
        self._healthy.pop(path, None)
        path.unlink(missing_ok=True)
        self._finished.discard(path)
