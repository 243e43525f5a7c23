"""Tests the search's pure policies: outcomes go in, and the next run, the verdict or the steps come out."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from cudagdb_helpers.model.errors import NotReproducedError, UnavailableError
from cudagdb_helpers.model.events import (
    FAILED_ASSERT,
    ILLEGAL_ADDRESS,
    MISALIGNED_ADDRESS,
    Ending,
    EventKind,
    GuardSide,
    Launch,
    ProcessFacts,
    Settings,
)
from cudagdb_helpers.model.hangs import JobFinding, Member, ProcessSample, Progress, Role
from cudagdb_helpers.model.remarks import Remark, RemarkKind
from cudagdb_helpers.model.reports import Frame, Record, Report
from cudagdb_helpers.model.runs import Cutoff, Outcome, Program, Purpose, Sighted, SuspectLaunches
from cudagdb_helpers.model.sightings import Reason, Sighting
from cudagdb_helpers.runner.options import Options
from cudagdb_helpers.runner.run.evidence_steps import EvidenceStep, LocatedFault, after_failure, located_by, steps
from cudagdb_helpers.runner.run.next_run import next_run
from cudagdb_helpers.runner.run.search import Search
from cudagdb_helpers.runner.run.verdict import notices_about, verdict

PROGRAM = Program(("./job",), "input.txt")
TRAP = Record("cuda-gdb-exception", frames=[Frame("kernel")], trapped=True)
LOGGED = Record(frames=[Frame("kernel")], block=(0, 0, 0), thread=(1, 0, 0))
LAUNCH = Launch(1, EventKind.LAUNCH, *[0] * 7, "kernel", 300, (1, 1, 1), (32, 1, 1), 0, b"", ())
SUSPECTS = SuspectLaunches("1.journal", TRAP, (LAUNCH,), total_launches=5)
SIGHTED = Sighted("1.journal", Sighting(Reason.REACHED_HOST, LAUNCH, ()))
STUCK = JobFinding(Progress.NEVER, (Member(1, None, Role.HOST, ProcessSample()),), 2, 1.0)


def process(**changes):
    facts = ProcessFacts(1, 0, None, (), None, Settings(), 0, 0, 5, 0, None, None, 0, 1 << 20, Ending.EXITED)
    return {"1.journal": replace(facts, **changes)}


def report_of(record):
    report = Report(errors=1)
    report.add(record)
    return report


#: What each kind of outcome changes in a run that passed.
OUTCOMES = {
    "pass": {},
    "fail": {"status": 1},
    "crash": {"status": -11},
    "trap": {"status": 1, "journals": process(error=ILLEGAL_ADDRESS), "suspects": SUSPECTS},
    "python-trap": {
        "status": 1, "journals": process(error=ILLEGAL_ADDRESS), "suspects": replace(SUSPECTS, are_from_python=True),
    },
    "misaligned": {"status": 1, "journals": process(error=MISALIGNED_ADDRESS), "suspects": SUSPECTS},
    "replayable": {
        "status": 1, "journals": process(error=ILLEGAL_ADDRESS), "suspects": SUSPECTS, "replayable": "1.journal",
    },
    "dump": {"status": -6, "dumps": [Path("core.1")]},
    "assert": {
        "status": 1, "journals": process(error=FAILED_ASSERT), "logs": ["output"],
        "report": report_of(Record("assert")),
    },
    "report": {"logs": ["log"], "report": report_of(LOGGED)},
    "shared": {"status": 1, "shared_sizes": frozenset({4096})},
    "hang": {"cutoff": Cutoff.HUNG_WITH_GUARDS, "last_seen": STUCK},
    "unseen": {"cutoff": Cutoff.UNSEEN},
    "timeout": {"cutoff": Cutoff.TIMEOUT},
    "no-kernel": {"journals": process(launches=0)},
    "refused-launch": {"journals": process(failed_launches=1)},
    "unrecorded": {"unrecorded": 1},
    "left-running": {"has_left_kernel_running": True},
    "broken-tool": {"status": 1, "report": Report(messages=[Remark(RemarkKind.TOOL_FAILURE, "no device")])},
    "unread-errors": {"report": Report(errors=3)},
    "nan": {"sighted": SIGHTED},
    "unexplained-nan": {"has_unexplained_nan": True},
    "unwritten": {"suspected": SIGHTED},
    "suspect-fails": {"suspected": SIGHTED, "status": 1},
    "graph-fails": {"status": 1, "journals": process(has_scanned_own_graph=True)},
    "printed-unwritten": {"suspected": SIGHTED, "printed_nans": 1},
    "reuse": {"early_reuse": "1.journal"},
}  # fmt: skip


def start(has_sanitizer=True, no_recorder=None, **options):
    return Search(PROGRAM, Options(**options), has_sanitizer and not options.get("quick"), no_recorder)


def outcome(spec, kind):
    passed = Outcome(spec, 1.0, 0, journals=process(), report=Report(errors=0 if spec.tool else None))
    return replace(passed, **OUTCOMES[kind])


def played(outcomes, **given):
    """Return the search after its runs have had these outcomes, which must be just enough to end it."""
    search = start(**given)
    for kind in outcomes.split():
        search = search.after(outcome(next_run(search), kind))
    assert next_run(search) is None
    return search


@pytest.mark.parametrize(
    ("given", "outcomes", "runs", "ending"),
    [
        ({}, "pass pass pass pass", "OVERRUN UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS", "clean"),
        ({}, "replayable", "OVERRUN", "fault"),
        ({}, "trap report", "OVERRUN THREADS", "fault"),
        ({}, "python-trap", "OVERRUN", "fault"),
        ({}, "assert", "OVERRUN", "fault"),
        ({}, "pass trap pass", "OVERRUN UNDERRUN THREADS", "fault"),
        ({}, "pass pass python-trap", "OVERRUN UNDERRUN AS_IT_IS", "fault"),
        ({}, "pass pass pass report", "OVERRUN UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS", "fault"),
        # Our own settings may be what breaks the program.
        (
            {},
            "misaligned misaligned pass pass pass",
            "OVERRUN UNDERRUN AS_IT_IS BAD_ACCESS MEMCHECK_POOLS_OFF",
            "clean",
        ),
        ({}, "fail fail pass pass report", "OVERRUN UNDERRUN AS_IT_IS BAD_ACCESS MEMCHECK_POOLS_OFF", "fault"),
        ({}, "fail fail pass pass fail", "OVERRUN UNDERRUN AS_IT_IS BAD_ACCESS MEMCHECK_POOLS_OFF", "inconclusive"),
        ({}, "fail pass pass pass pass", "OVERRUN UNDERRUN AS_IT_IS UNFILLED MEMCHECK_AFTER_GUARDS", "inconclusive"),
        # Faults that don't crash
        ({}, "nan", "OVERRUN", "fault"),
        ({}, "unexplained-nan pass pass pass", "OVERRUN UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS", "inconclusive"),
        ({}, "unwritten pass pass pass", "OVERRUN UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS", "clean"),
        ({}, "printed-unwritten pass", "OVERRUN UNDERRUN", "fault"),
        ({}, "suspect-fails pass", "OVERRUN UNDERRUN", "fault"),
        ({}, "suspect-fails fail fail", "OVERRUN UNDERRUN AS_IT_IS", "fault"),
        ({}, "suspect-fails fail pass pass pass", "OVERRUN UNDERRUN AS_IT_IS BAD_ACCESS MEMCHECK_POOLS_OFF", "clean"),
        ({}, "graph-fails pass pass pass pass", "OVERRUN OWN_GRAPHS UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS", "clean"),
        ({}, "pass pass reuse", "OVERRUN UNDERRUN AS_IT_IS", "fault"),
        ({}, "shared pass pass pass pass", "OVERRUN SHARED_BUFFERS UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS", "clean"),
        ({}, "hang pass pass pass", "OVERRUN HANG BAD_ACCESS MEMCHECK_POOLS_OFF", "inconclusive"),
        # The sanitizer may crash by itself.
        ({}, "pass pass pass crash pass", "OVERRUN UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS SANITIZER_CRASH", "clean"),
        ({}, "pass pass pass trap report", "OVERRUN UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS LOST_REPORT", "fault"),
        ({}, "pass pass pass trap trap", "OVERRUN UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS LOST_REPORT", "tool-induced"),
        ({}, "trap crash report", "OVERRUN THREADS SANITIZER_CRASH", "fault"),
        (
            {},
            "pass pass pass crash crash crash crash",
            "OVERRUN UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS SANITIZER_CRASH SANITIZER_CRASH SANITIZER_CRASH",
            "tool-induced",
        ),
        # Passing runs that prove nothing
        ({}, "no-kernel no-kernel no-kernel", "OVERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS", "inconclusive"),
        ({}, "pass pass refused-launch pass", "OVERRUN UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS", "inconclusive"),
        ({}, "unrecorded pass pass pass", "OVERRUN UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS", "inconclusive"),
        ({}, "pass pass pass broken-tool", "OVERRUN UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS", "inconclusive"),
        ({}, "pass pass pass unread-errors", "OVERRUN UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS", "inconclusive"),
        ({}, "pass pass pass timeout", "OVERRUN UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS", "inconclusive"),
        ({}, "timeout timeout", "OVERRUN AS_IT_IS", "inconclusive"),
        ({}, "pass pass pass fail", "OVERRUN UNDERRUN AS_IT_IS MEMCHECK_AFTER_GUARDS", "tool-induced"),
        ({}, "crash crash", "OVERRUN AS_IT_IS", "inconclusive"),
        # Missing tools
        ({"has_sanitizer": False}, "pass pass pass", "OVERRUN UNDERRUN AS_IT_IS", "clean"),
        ({"has_sanitizer": False}, "pass pass left-running", "OVERRUN UNDERRUN AS_IT_IS", "inconclusive"),
        ({"no_recorder": "no cc"}, "dump", "BAD_ACCESS", "fault"),
        ({"no_recorder": "no cc", "has_sanitizer": False}, "pass", "BAD_ACCESS", "inconclusive"),
        # Options
        ({"quick": True}, "trap", "OVERRUN", "fault"),
        ({"quick": True}, "pass pass pass", "OVERRUN UNDERRUN AS_IT_IS", "clean"),
        ({"repeat": 2}, "timeout pass pass pass", "RATE RATE OVERRUN UNDERRUN", "inconclusive"),
        ({"tool": "racecheck"}, "report", "ASKED", "fault"),
        ({"repeat": 3}, "pass dump pass", "RATE RATE RATE", "fault"),
        ({"repeat": 2}, "pass pass pass pass pass", "RATE RATE OVERRUN UNDERRUN MEMCHECK_AFTER_GUARDS", "clean"),
        ({"under": ["nsys"]}, "dump pass", "WRAPPER COMPARISON", "fault"),
        ({"under": ["nsys"], "max_runs": 1}, "dump", "WRAPPER", "fault"),
        ({"max_runs": 2}, "trap", "OVERRUN", "fault"),
        ({"max_runs": 3}, "trap crash", "OVERRUN THREADS", "fault"),
        ({"max_runs": 3}, "pass pass pass", "OVERRUN UNDERRUN AS_IT_IS", "inconclusive"),
    ],
)
def test_the_runs_and_the_verdict_follow_from_the_outcomes(given, outcomes, runs, ending):
    search = played(outcomes, **given)
    assert [(run.spec.retry or run.spec.purpose).name for run in search.history] == runs.split()
    assert ("fault" if located_by(search) else verdict(search).verdict) == ending


@pytest.mark.parametrize(("meant", "ending"), [(3, "clean"), (4, "inconclusive")])
def test_the_search_goes_on_past_a_few_nans_that_are_meant(meant, ending):
    search = start()
    for call in range(meant):
        search = search.after(outcome(next_run(search), "nan")).excusing(call)
    while spec := next_run(search):
        search = search.after(outcome(spec, "pass"))
    assert verdict(search).verdict == ending


def test_the_run_that_shows_a_nan_to_be_meant_counts():
    search = start(max_runs=2)
    assert next_run(search.after(outcome(next_run(search), "nan")).excusing("call")) is None


def test_a_retrys_settings_hold_for_the_guarded_runs_after_it():
    settings = [run.spec.settings for run in played("shared pass pass pass pass").history[:3]]
    expected = [(GuardSide.AFTER, ()), (GuardSide.AFTER, (4096,)), (GuardSide.BEFORE, (4096,))]
    assert [(each.guard, each.unguarded_sizes) for each in settings] == expected


@pytest.mark.parametrize(("launches", "narrowed"), [(200, ((), 0)), (201, (("kernel",), 299))])
def test_memcheck_is_aimed_at_the_suspect_launch_only_in_a_long_job(launches, narrowed):
    trapped = outcome(next_run(start()), "trap")
    spec = next_run(start().after(replace(trapped, suspects=replace(SUSPECTS, total_launches=launches))))
    assert (spec.purpose, (spec.kernels, spec.skip)) == (Purpose.THREADS, narrowed)


@pytest.mark.parametrize("seed", range(20))
def test_any_search_ends_within_its_limit_and_is_clean_only_if_the_program_passed(seed):
    chance = random.Random(seed)
    for _ in range(50):
        limit, given = (
            chance.choice([None, 1, 2, 4]),
            chance.choice([{}, {"quick": True}, {"repeat": 2}, {"under": ["w"]}]),
        )
        search = start(chance.random() < 0.8, max_runs=limit, **given)
        while spec := next_run(search):
            kind = chance.choice(["pass"] * 40 + [kind for kind in OUTCOMES if kind != "unseen"])
            search = search.after(outcome(spec, kind))
            assert (spec.program, len(search.history) <= (limit or 12)) == (PROGRAM, True)
        assert all(notice.message for notice in notices_about(search))
        if not located_by(search) and verdict(search).verdict == "clean":
            assert search.plain.passed
            assert not any(run.report.sites for run in search.sanitized)


FROM_LOG = LocatedFault(report_of(LOGGED), ("log",))
FROM_JOURNAL = LocatedFault(Report(), suspects=SUSPECTS)
FROM_PYTHON = replace(FROM_JOURNAL, suspects=replace(SUSPECTS, are_from_python=True))
TILE_COPY = replace(FROM_JOURNAL, suspects=replace(SUSPECTS, have_oversized_tensor_map=True))


@pytest.mark.parametrize(
    ("fault", "record", "options", "expected"),
    [
        (FROM_LOG, LOGGED, {}, "LIVE_STOP SANITIZER_DUMP NEW_DUMP"),
        (FROM_LOG, LOGGED, {"quick": True}, "NEW_DUMP"),
        (FROM_LOG, Record("racecheck"), {}, ""),
        (FROM_LOG, replace(LOGGED, kind="initcheck"), {}, "SANITIZER_DUMP"),
        (FROM_JOURNAL, TRAP, {}, "LIVE_STOP NEW_DUMP"),
        (FROM_JOURNAL, replace(TRAP, frames=[]), {}, "NEW_DUMP LIVE_STOP"),
        (replace(FROM_JOURNAL, passes_memcheck=True), TRAP, {}, "NEW_DUMP LIVE_STOP"),
        (replace(FROM_JOURNAL, dumps=(Path("core"),)), TRAP, {}, "KEPT_DUMP"),
        (LocatedFault(Report(), dumps=(Path("core"),)), Record(), {}, "KEPT_DUMP"),
        (TILE_COPY, TRAP, {}, "NEW_DUMP"),
        (FROM_PYTHON, Record("assert"), {}, "NEW_DUMP LIVE_STOP"),
        (replace(FROM_JOURNAL, replayable="run-1"), TRAP, {}, "REPLAY RECAPTURE LIVE_STOP NEW_DUMP"),
        (replace(FROM_JOURNAL, replayable="run-1"), TRAP, {"quick": True}, "REPLAY RECAPTURE NEW_DUMP"),
        (LocatedFault(Report(), ["output"]), replace(LOGGED, kind="assert", runtime="Numba"), {}, ""),
    ],
)
def test_the_steps_for_a_located_fault(fault, record, options, expected):
    assert steps(fault, record, Options(**options), is_relaunched=True) == [
        EvidenceStep[name] for name in expected.split()
    ]


@pytest.mark.parametrize(("error", "is_tried"), [(NotReproducedError, True), (UnavailableError, False)])
def test_a_launch_is_captured_again_only_if_that_can_help(error, is_tried):
    remaining = after_failure([EvidenceStep.RECAPTURE, EvidenceStep.LIVE_STOP], error("no"))
    assert remaining == [EvidenceStep.RECAPTURE] * is_tried + [EvidenceStep.LIVE_STOP]
