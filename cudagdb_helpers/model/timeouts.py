"""Describes what the processes of a job were waiting for when they gave up, and which of them differs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterable, NamedTuple

_MAX_PROCESSES = 100_000
_UNEVEN = ("ALLTOALL", "SEND", "RECV", "GATHER", "SCATTER", "COALESCED")  # ranks may pass these different sizes


class Wait(NamedTuple):
    reporter: str
    operation: str | None = None
    number: int | None = None  #: among the collectives of its process group
    elements: int | None = None


class Progress(NamedTuple):
    """Counts a process's collectives in one process group."""

    started: int
    finished: int
    group: str | None


class Party(NamedTuple):
    """Holds processes that were waiting for the same thing."""

    wait: Wait
    processes: list[str]  #: as `rank 3` or `process 8812`; empty if the log doesn't say


@dataclass
class Timeouts:
    waits: dict[str | None, Wait] = field(default_factory=dict)  #: by process
    progress: dict[str, Progress] = field(default_factory=dict)
    absent: set[int] = field(default_factory=set)  #: the ranks that the log itself blames
    seconds: dict[str, float] = field(default_factory=dict)  #: how long each reporter was to wait
    traps: bool = False  #: a kernel that gave up has ended itself

    def __bool__(self) -> bool:
        return bool(self.waits)

    def add(self, process: str | None, wait: Wait) -> None:
        """Keep each process's earliest collective, since those behind it time out too."""
        if (wait.operation or "").startswith(_UNEVEN):
            wait = wait._replace(elements=None)
        if len(self.waits) < _MAX_PROCESSES:
            self.waits[process] = min(self.waits.get(process, wait), wait, key=_earliness)

    def add_progress(self, process: str | None, progress: Progress) -> None:
        if process and len(self.progress) < _MAX_PROCESSES:
            self.progress.setdefault(process, progress)

    def parties(self) -> list[Party]:
        """Group the processes by what they waited for, the largest group first. What a line lacks is no difference."""
        parties: list[Party] = []
        for process, wait in sorted(self.waits.items(), key=lambda item: (item[0] is None, item[1].count(None))):
            is_vague = process and wait.operation is None and wait.number is None
            alike = (each for each in parties[:100] if wait == each.wait or (not is_vague and _fits(wait, each.wait)))
            if (party := next(alike, None)) is None:
                parties.append(party := Party(wait, []))
            party.processes.extend(filter(None, [process]))
        return sorted(parties, key=lambda party: -len(party.processes))

    def behind(self, wait: Wait) -> list[str]:
        """Return the processes that had finished the collective before this one, and had started no other."""
        counts = ((process, progress) for process, progress in self.progress.items() if process not in self.waits)
        return [process for process, each in counts if each.started == each.finished == (wait.number or -9) - 1]

    def groups(self) -> set[str | None]:
        """Return the process groups of the waits. None stands for one that the log doesn't name."""
        return {
            self.progress[process].group if process in self.progress else None for process in filter(None, self.waits)
        }

    def silent_ranks(self) -> list[int]:
        """Return the ranks that are missing between those that reported, if that is no more than one in four."""
        ranks = set(ranks_among((*self.waits, *self.progress)))
        is_nearly_whole = ranks and 4 * len(ranks) >= 3 * (max(ranks) + 1)
        return sorted(set(range(max(ranks))) - ranks) if is_nearly_whole else []


def ranks_among(processes: Iterable[str | None]) -> list[int]:
    """Return the numbers of those processes that are named by their rank, in order."""
    return sorted(int(name.split()[1]) for name in processes if name and name.startswith("rank "))


def _fits(wait: Wait, fuller: Wait) -> bool:
    return all(part in (None, other) for part, other in zip(wait, fuller))


def _earliness(wait: Wait) -> tuple[bool, int, bool]:
    return wait.number is None, wait.number or 0, wait.operation is None
