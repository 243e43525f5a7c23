"""Lists the journals in a folder. A job can leave thousands, so they are opened one at a time."""

from __future__ import annotations

import contextlib
import fcntl
import socket
from dataclasses import dataclass, field
from pathlib import Path

from ..model.errors import InputError, tolerated
from ..model.events import Ending, JournalGap, ProcessFacts
from .journal import Journal
from .timeline import Timeline

_ENDINGS = ("journal", "journal.gz", "journal.xz")


@dataclass
class Listing:
    """A listing describes the processes that have journals in a folder."""

    processes: dict[str, ProcessFacts] = field(default_factory=dict)  #: by path, oldest first
    unread: dict[str, str] = field(default_factory=dict)  #: what is wrong with each file that can't be read
    stopped: list[str] = field(default_factory=list)  #: journals that the recorder could not write to their end


def journals_in(folder: str | Path, pid: int | None = None) -> list[Path]:
    """Return the journals' files, compressed or not. A process that has exec'd has more than one."""
    start = f"{pid}-" if pid else ""
    return sorted(path for ending in _ENDINGS for path in Path(folder).glob(f"{start}*.{ending}"))


def listing_of(folder: str | Path, pid: int | None = None) -> Listing:
    """Read the header of each journal in the folder."""
    listing = Listing()
    for path in map(str, journals_in(folder, pid)):
        try:
            journal = Journal(path)
        except InputError as error:
            listing.unread[path] = str(error)
            continue
        listing.processes[path] = journal.process
        if JournalGap.DISK_FULL in journal.gaps:
            listing.stopped.append(path)
    listing.processes = dict(sorted(listing.processes.items(), key=lambda item: item[1].started))
    return listing


def timelines_in(folder: str | Path, pid: int | None = None) -> list[Timeline]:
    """Open the readable journals, oldest first. Each holds a file descriptor, so this is for a few."""
    timelines = []
    for path in listing_of(folder, pid).processes:
        with tolerated(InputError):
            timelines.append(Timeline(path))
    return timelines


def has_finished(path: str, process: ProcessFacts) -> bool:
    """Return whether the process is known to be gone. While it lives, it holds a lock on its journal."""
    if process.host != socket.gethostname():  # its lock may not show here
        return process.ending != Ending.UNKNOWN
    with contextlib.suppress(OSError), open(path, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


def running_in(folder: str | Path) -> dict[str, ProcessFacts]:
    """Return the processes on this host that are still writing their journals, by path."""
    processes, host = listing_of(folder).processes.items(), socket.gethostname()
    return {path: process for path, process in processes if process.host == host and not has_finished(path, process)}


def hide_secrets(folder: str | Path) -> None:
    """Take the secrets out of the command line in each journal under a folder that is kept."""
    for path in map(str, Path(folder).rglob("*.journal")):
        with tolerated(InputError, OSError):
            Journal(path).hide_secrets_in(path)
