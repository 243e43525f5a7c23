"""What a log says: faults grouped by site, and everything else worth telling."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Dict, NamedTuple, Optional, Tuple

from ..errors import InputError

Coords = Tuple[int, int, int]
Notice = Dict[str, Optional[str]]

MAX_SITES = 10_000
MAX_SAMPLES = 4096
MAX_NOTICES = 200
MAX_FRAMES = 64
next_order = itertools.count().__next__


class Frame(NamedTuple):
    function: str | None = None
    file: str | None = None
    line: int | None = None
    offset: int | None = None
    module: str | None = None


class Allocation(NamedTuple):
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size

    def holds(self, address: int, size: int = 1) -> bool:
        return self.start <= address and address + size <= self.end


class Sample(NamedTuple):
    """One thread's part in a fault."""

    block: Coords
    thread: Coords
    address: int | None
    allocation: Allocation | None


@dataclass
class Record:
    kind: str = "memcheck"
    headline: str | None = None
    space: str | None = None
    access: str | None = None
    size: int | None = None
    problem: str | None = None  #: "out of bounds", "misaligned", an exception's name, an assert's condition
    frames: list[Frame] = field(default_factory=list)  #: on the device, innermost first
    host_frames: list[Frame] = field(default_factory=list)
    partners: list[tuple[str, Frame]] = field(default_factory=list)  #: the other accesses of a race
    block: Coords | None = None
    thread: Coords | None = None
    address: str | None = None  #: as printed
    allocation: Allocation | None = None
    rank: str | None = None
    count: int = 1
    order: int = field(default_factory=next_order, compare=False)  #: when its first line was read

    @property
    def frame(self) -> Frame:
        return self.frames[0] if self.frames else Frame()

    @property
    def location(self) -> int | None:
        return None if self.address is None else int(self.address, 16)


@dataclass
class Fault:
    """Every record of one site. Only the first is kept whole, so repeats cost no memory."""

    first: Record
    count: int = 0
    samples: dict[tuple[Coords, Coords], Sample] = field(default_factory=dict)
    sampled_all: bool = True

    def add(self, record: Record) -> None:
        self.count += record.count
        if record.block is None or record.thread is None or (record.block, record.thread) in self.samples:
            return
        if len(self.samples) < MAX_SAMPLES:
            sample = Sample(record.block, record.thread, record.location, record.allocation)
            self.samples[record.block, record.thread] = sample
        else:
            self.sampled_all = False


def notice(category: str, message: str, next_step: str | None = None) -> Notice:
    return {"category": category, "message": message, "next": next_step}


@dataclass
class Report:
    sites: dict[object, Fault] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    errors: int | None = None  #: the total of the tool's own summaries
    unprinted: int = 0
    unreadable: int = 0
    fragment: Record | None = None  #: the first record that was cut off after its header
    program_failed: bool = False
    launch_failed: bool = False
    starts: int = 0  #: of the sanitizer. Each that runs to its end prints a summary
    summaries: int = 0
    _told: set[tuple[str, str]] = field(default_factory=set)

    @property
    def faults(self) -> list[Fault]:
        return sorted(self.sites.values(), key=lambda fault: fault.first.order)

    def add(self, record: Record) -> None:
        key = (record.kind, record.rank, record.headline, record.problem, *record.frames)
        fault = self.sites.get(key)
        if fault is None:
            if len(self.sites) >= MAX_SITES:
                raise InputError(f"the log has more than {MAX_SITES:,} different fault sites; give a part of it")
            fault = self.sites[key] = Fault(record)
        fault.add(record)

    def tell(self, category: str, message: str, next_step: str | None = None) -> None:
        if (category, message) in self._told or len(self.notices) > MAX_NOTICES:
            return
        self._told.add((category, message))
        if len(self.notices) == MAX_NOTICES:
            category, message, next_step = "truncated", f"Only the first {MAX_NOTICES} notices are listed.", None
        self.notices.append(notice(category, message, next_step))

    def has(self, category: str) -> bool:
        return any(told["category"] == category for told in self.notices)

    @property
    def verdict(self) -> str:
        if self.sites:
            return "fault"
        troubled = self.program_failed or any(told["category"] != "coverage" for told in self.notices)
        return "clean" if self.errors == 0 and self.starts <= self.summaries and not troubled else "inconclusive"
