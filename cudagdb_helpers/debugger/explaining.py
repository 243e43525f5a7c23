"""Explain the fault from whatever state the debugger is in, and say what is missing from it."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from typing import Iterator

from .. import results
from ..diagnosis import from_report, lanes, pattern, wording
from ..diagnosis.cause import judge
from ..diagnosis.explain import Finding, examine, explain
from ..diagnosis.snapshot import EXITED, WarpSnapshot
from ..errors import FaultError, UnavailableError, lowered
from ..names import identifier, short_name
from ..reports.model import Coords, Fault, Notice, notice
from ..results import FaultResult, Result
from ..source.files import file_name
from . import focus, snapshot
from .calls import DebuggerError, is_dump, is_live, is_running
from .lanes import Warp
from .session import session

_THREADS_TRIED = 8
_SURVEY_WARPS = 24
_ONE_WAVE = 32  # this few blocks are all on the GPU at once


def matches(fault: Fault, taken: WarpSnapshot) -> bool:
    """Whether a report's fault is about the code that this warp is at."""
    record = fault.first
    if (record.kind == "assert") != ("assert" in (taken.exception or "").lower()):
        return False
    places = [(file_name(frame.file), frame.line) for frame in taken.frames if frame.file]
    if record.frame.file and places:
        return (file_name(record.frame.file), record.frame.line) in places
    names = {identifier(frame.function) for frame in taken.frames}
    return record.kind == "assert" or any(identifier(frame.function) in names for frame in record.frames)


def fault_at(taken: WarpSnapshot) -> Fault | None:
    """The loaded fault that this warp is at: the selected one if it fits, else the best fit."""
    fitting = [fault for fault in (session.fault, *session.report.faults) if fault and matches(fault, taken)]
    access = taken.access()
    return next((f for f in fitting if not access or f.first.access in (None, access.direction)), None)


def _named_threads(fault: Fault) -> Iterator[tuple[Coords, Coords]]:
    """The report's first thread; then, since listing the warps is slow, those in blocks that are on the GPU."""
    named = iter(fault.samples)
    yield from itertools.islice(named, 1)
    with contextlib.suppress(DebuggerError):
        resident = {row.block for row in focus.warps()}
        yield from (who for who in named if who[0] in resident)


def _find_guilty_warp(problems: list[str]) -> tuple[WarpSnapshot, Fault | None]:
    """Move to a thread that the report names, if one is at its site; otherwise stay."""
    start = focus.require()
    fault, first = session.fault, None
    with contextlib.suppress(UnavailableError):
        first = snapshot.take(session.memory())
        fault = fault_at(first) if first.exception else fault
    if fault and fault.first.kind != "cuda-gdb-exception" and not (is_live() and session.at_tripwire()):
        for block, thread in itertools.islice(_named_threads(fault), _THREADS_TRIED):
            try:
                focus.to_thread(block, thread)
                taken = snapshot.take(session.memory(), raised=first if first and first.exception else None)
                if matches(fault, taken) and (taken.access() or taken.exception or fault.first.kind == "synccheck"):
                    return taken, fault
                problems.append("it is elsewhere in the code")
            except UnavailableError as error:
                problems.append(str(error))
        focus.to_seat(start.seat)
    taken = snapshot.take(session.memory())
    return taken, fault_at(taken)


def _survey(finding: Finding) -> tuple[set[tuple[Coords, Coords]], bool]:
    """The threads of every warp at the same instruction with a bad address, and whether that is all of them."""
    site, reading, taken = finding.site, finding.reading, finding.site.snapshot
    guilty: set[tuple[Coords, Coords]] = set()
    same_for_all = reading.space == "shared" or (reading.root and reading.root.parameter is not None)
    if not finding.verdict.is_bad or not same_for_all or reading.base != reading.anchor:
        return guilty, False
    own = reading.lane.block
    rows = [row for row in focus.warps() if (taken.was_passed_at(row.pc) if taken.exception else row.pc == taken.pc)]
    rows.sort(key=lambda row: (row.block[::-1] < own[::-1], row.block[::-1]))
    for row in rows[:_SURVEY_WARPS]:
        with contextlib.suppress(UnavailableError):
            at = focus.to_seat(row.seat, any_lane=True)
            warp = Warp(at)
            warp.architecture = taken.code.cubin.architecture if taken.code else 0
            for lane in snapshot.read_lanes(warp, at, EXITED)[0]:
                other = site.read(lane, thorough=False) if lanes.at_site(taken, lane) else None
                if other and other.address is not None:
                    index = reading.same(other.address, reading.base or 0) // (reading.item_size or 1)
                    if (
                        taken.instrumented
                        or judge(site, dataclasses.replace(reading, address=other.address, index=index)).is_bad
                    ):
                        guilty.add((lane.block, lane.thread))
    blocks = taken.grid[0] * taken.grid[1] * taken.grid[2]
    return guilty, taken.instrumented and len(rows) <= _SURVEY_WARPS and blocks <= _ONE_WAVE


def _count_threads(found: FaultResult, finding: Finding, fault: Fault | None) -> None:
    taken, report = finding.site.snapshot, session.report
    found["count"] = fault.count if fault else 1
    found["pattern"] = from_report.describe_samples(fault, report, taken.threads_per_block) if fault else None
    all_in_log = fault and report.errors and not report.unprinted and fault.first.allocation
    if all_in_log or (taken.evidence == "live" and not taken.exception):
        return
    with contextlib.suppress(UnavailableError):
        guilty, complete = _survey(finding)
        if len(guilty) > max(1, len(fault.samples) if fault else 0):
            # Blocks that had not started are in no dump, but a log's total can vouch for the count.
            complete = complete or (fault is not None and 0 <= (report.errors or -1) - len(guilty) <= 2)
            found["pattern"] = pattern.describe(guilty, taken.threads_per_block, complete)
            found["count"] = fault.count if fault else len(guilty)


def _explain_warp(notices: list[Notice]) -> tuple[FaultResult | None, Fault | None]:
    problems: list[str] = []
    taken, fault = _find_guilty_warp(problems)
    finding = examine(taken, session.sources(), fault)
    found = explain(finding, fault)
    if taken.no_code:
        notices.append(
            notice("degraded", f"The machine code is unavailable, because {taken.no_code}.", "cudafault doctor")
        )
    if found["diagnosis"]["source"] and found["diagnosis"]["source"]["changed"]:
        notices.append(
            notice(
                "source-changed", "The source file is not the one that was compiled.", "Rebuild, or give --source DIR."
            )
        )
    named = fault and (taken.focus.block, taken.focus.thread) in fault.samples
    if not (taken.exception or taken.instrumented or finding.verdict.is_bad or named):
        where = pattern.thread_name(taken.focus.block, taken.focus.thread)
        if session.fault and not fault:
            there, here = (short_name(frame.function) for frame in (session.fault.first.frame, taken.frames[0]))
            place = wording.place(wording.frame_result(taken.frames[0]))
            message = f"The log's fault, in {there}, is not where the GPU stopped: in {here} ({place}), {where}."
            notices.append(notice("mismatch", message, "Check that both are from the same program and run."))
        elif problems:
            message = f"The reported thread is unavailable, because {problems[0]}."
            notices.append(notice("degraded", message, "cudafault run -- PROGRAM ARGS..."))
        else:
            message = f"The thread in focus ({where}) is at no fault that can be shown."
            notices.append(notice("no-fault", message, None if fault else "Add a sanitizer's log that names a thread."))
        return None, None
    _count_threads(found, finding, fault)
    record = fault.first if fault else None
    if record and record.block and record.thread and not named and record.kind != "cuda-gdb-exception":
        first = pattern.thread_name(record.block, record.thread)
        found["diagnosis"]["details"].append(f"The log does not name this thread; its first is {first}.")
    found["diagnosis"]["details"] += from_report.unlike_records(fault) if fault else []
    with contextlib.suppress(UnavailableError):
        focus.to_thread(finding.reading.lane.block, finding.reading.lane.thread)
    return found, fault


def explain_stop(move_focus: bool = False) -> Result:
    report = session.report
    notices: list[Notice] = []
    if not report.sites and not is_dump() and not is_live():
        raise FaultError("There is nothing to explain: load a report (`fault load FILE`) or open a dump.")
    found = fault = None
    with focus.kept():
        try:
            if is_dump() or is_live():
                found, fault = _explain_warp(notices)
                guilty = focus.current()
        except FaultError as error:
            why = (
                "it holds no GPU thread"
                if is_dump() and not is_running() and not focus.current()
                else str(error).rstrip(".")
            )
            notices.append(
                notice("degraded", f"The GPU's state is unavailable, because {lowered(why)}.", "fault status")
            )
    if move_focus and found and guilty:
        focus.to_seat(guilty.seat)
    result = from_report.explain_report(report, session.sources()) if report.sites else results.result("inconclusive")
    if found and fault:
        result["faults"][report.faults.index(fault)] = found
    elif found:
        if report.sites:
            notices.append(
                notice("mismatch", "The log's faults are not at the place where the GPU stopped; both are shown.")
            )
        result["faults"].insert(0, found)
        result["verdict"] = "fault"
    result["notices"] += notices
    return result
