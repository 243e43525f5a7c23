"""Reads the folders that `cudafault watch` leaves, and finds the processes that failed."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Sequence

from ..model.captures import SUFFIX
from ..model.events import Ending, ProcessFacts
from ..model.runs import FailedProcess
from .folder import journals_in, listing_of

PREFIX, DUMP = "watch-", "driver.core"
_DUMP_NAME = re.compile(rf"{re.escape(DUMP)}\.(\d+)(?:\.gz|\.xz)?")


@dataclass
class Contents:
    """Sums up what some watched folders hold."""

    failures: list[FailedProcess] = field(default_factory=list)  #: in the order of their failing
    aborted: list[ProcessFacts] = field(default_factory=list)  #: those that left no dump and recorded no error
    unread: dict[str, str] = field(default_factory=dict)  #: what is wrong with each file that can't be read
    stopped: list[str] = field(default_factory=list)  #: journals that the recorder could not write to their end
    scanned: list[str] = field(default_factory=list)  #: journals whose scans have sighted something

    @property
    def has_lost_dump(self) -> bool:
        return any(process.ending == Ending.ABORTED_BY_DRIVER for process in self.aborted)

    @property
    def may_hold_fault(self) -> bool:
        return bool(self.failures or self.has_lost_dump or any(map(_has_bytes, self.unread)))


def _has_bytes(path: str) -> bool:
    """Return False for an empty journal, which a process that could not be recorded leaves."""
    return not path.endswith(".journal") or not Path(path).exists() or Path(path).stat().st_size > 0


def dumps_in(folder: Path) -> dict[str, Path]:
    """Return the dumps by their processes' ids. One may be empty, or a link to a file that is gone."""
    named = ((_DUMP_NAME.fullmatch(path.name), path) for path in folder.glob(f"{DUMP}.*"))
    return {match[1]: path for match, path in named if match}


def folders_in(path: Path) -> list[Path]:
    """Return the watchers' folders in this one, and this one too if it is a watcher's, whatever its name."""
    inner = sorted(folder for child in path.glob(f"{PREFIX}*") if child.is_dir() for folder in folders_in(child))
    is_named = path.name.startswith(PREFIX) and not inner and not any(path.glob("evidence-*"))
    return [path, *inner] if is_named or journals_in(path) or dumps_in(path) else inner


def contents_of(folders: Sequence[Path]) -> Contents:
    contents = Contents()
    for folder in folders:
        listing, dumps = listing_of(folder), dumps_in(folder)
        contents.unread.update(listing.unread)
        contents.stopped += listing.stopped
        contents.scanned += [path for path, process in listing.processes.items() if process.last_sighting]
        for pid, dump in list(dumps.items()):
            if not dump.exists() or not dump.stat().st_size:
                contents.unread[str(dumps.pop(pid))] = f"{dump}: the driver began this dump, but it is empty or gone"
        for path, process in reversed(listing.processes.items()):  # a dump is of the last process with its id
            own_dump = dumps.pop(str(process.pid), None)
            if own_dump or process.error:
                capture = next(folder.glob(f"*.{process.pid}{SUFFIX}"), None)
                contents.failures.append(FailedProcess(str(process.pid), path, process, own_dump, capture))
            elif process.ending.is_abort:
                contents.aborted.append(process)
        contents.failures += [FailedProcess(pid, None, None, dump) for pid, dump in dumps.items()]
    contents.failures.sort(key=lambda failure: (failure.time, failure.pid))
    return contents


def failures_under(paths: Sequence[str]) -> list[FailedProcess]:
    """Return the failures in the folders that the user names, in the order of their failing."""
    return contents_of([folder for path in paths for folder in folders_in(Path(path))]).failures
