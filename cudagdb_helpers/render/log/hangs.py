"""Words the signs of a hang in a log: processes that timed out, or a kernel that a debugger interrupted."""

from __future__ import annotations

from typing import Iterable

from ...binary.names import short_name
from ...model.notices import Category, Notice
from ...model.reports import Record, Report
from ...model.timeouts import Party, Timeouts, ranks_among
from ..next_commands import WATCH_THE_RANKS
from ..words import capital, count, joined, place, thread_name, when

_MAX_NAMED, _MAX_PARTIES = 8, 4
_AFTER_AN_ERROR = "That may only follow from the GPU error in this log, since ranks wait for one that has failed."
_MAY_BE_ANYONE = (
    "The suspect is a rank that did not report: it may have died, hung in a kernel or skipped this call. "
    "If all of them reported, suspect the network."
)


def of_timeouts(report: Report) -> Notice:
    timeouts = report.timeouts
    parties = timeouts.parties()
    reporter = parties[0].wait.reporter
    after = when(timeouts.seconds.get(reporter), f" after {timeouts.seconds.get(reporter, 0):,g} s")
    waits = joined("; ", *map(_waiting, parties[:_MAX_PARTIES]), when(parties[_MAX_PARTIES:], "and others elsewhere"))
    opening = f"The job hung: {reporter} timed out{after}{when(waits, f', with {waits}')}."
    if report.sites or (report.late_errors and not timeouts.traps):
        return Notice(Category.PROGRAM_FAILED, f"{opening} {_AFTER_AN_ERROR}")
    return Notice(Category.PROGRAM_FAILED, f"{opening} {_suspect(timeouts, parties)}", WATCH_THE_RANKS)


def _names(processes: Iterable[str]) -> str:
    """Return processes as "rank 5", "ranks 0, 1 and 3" or "ranks 0 to 62"."""
    names = sorted(processes, key=lambda name: (len(name), name))
    ranks = ranks_among(names)
    if len(ranks) == len(names) > 2 and ranks[-1] - ranks[0] == len(ranks) - 1:
        return f"ranks {ranks[0]} to {ranks[-1]}"
    if len(names) > _MAX_NAMED:
        names[_MAX_NAMED:] = [f"{len(names) - _MAX_NAMED:,} more"]
    listed = joined(" and ", ", ".join(names[:-1]), *names[-1:])
    return "ranks " + listed.replace("rank ", "") if len(ranks) > 1 and "process" not in listed else listed


def _ranks(numbers: Iterable[int]) -> str:
    return _names(f"rank {number}" for number in numbers)


def _waiting(party: Party) -> str:
    wait = party.wait
    who = _ranks(ranks_among(party.processes)) or _names(party.processes)  # one process may be named both ways
    operation = wait.operation if wait.number is None else f"{wait.operation or 'collective'} {wait.number}"
    size = when(wait.elements is not None, f" ({count(wait.elements or 0, 'element')})")
    return f"{who or 'a process'} waiting in {operation}{size}" if operation else when(who, f"{who} stuck")


def _suspect(timeouts: Timeouts, parties: list[Party]) -> str:
    if timeouts.absent:
        return f"The log names {_ranks(timeouts.absent)} as not having come that far."
    if behind := timeouts.behind(parties[0].wait):
        return f"The difference is in {_names(behind)}, which finished the collective before it and never started it."
    if len(numbered := [party for party in parties if party.processes and party.wait.number is not None]) > 1:
        return _difference(timeouts, numbered)
    if silent := timeouts.silent_ranks():
        return f"The suspect is {_ranks(silent)}, of which this log has no such report."
    return _MAY_BE_ANYONE


def _difference(timeouts: Timeouts, parties: list[Party]) -> str:
    most, *others = parties
    groups = timeouts.groups()
    if len(groups - {None}) > 1:
        return "These are calls in different process groups, so one group may only be waiting for the other's ranks."
    unless = when(None in groups, " That assumes one process group, since each counts its own collectives.")
    odd = [process for party in others for process in party.processes]
    if len(most.processes) > len(odd):
        verb = "differs" if len(odd) == 1 else "differ"
        return f"{capital(_names(odd))} {verb} from the rest: look for a branch that only some ranks take.{unless}"
    return f"The ranks disagree, but all must make the same calls, in the same order and with the same sizes.{unless}"


def of_interruption(record: Record) -> Notice:
    frame = record.frame
    where = joined(
        ", ",
        frame.function and f"in {short_name(frame.function)}",
        frame.file and f"at {place(frame)}",
        record.block and record.thread and f"in {thread_name(record.block, record.thread)}",
    )
    source = when(record.problem, f' The line is "{record.problem}".')
    return Notice(
        Category.STALL,
        f"cuda-gdb stopped a kernel with no exception, {where}.{source} If it hangs, one thread doesn't show why.",
        "`warp waits` in cuda-gdb shows what every warp waits for, as does: cudafault run --stall SECONDS -- PROGRAM",
    )
