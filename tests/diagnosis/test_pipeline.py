"""Tests the pipeline from evidence to a typed result, with no debugger."""

import pickle

import pytest

from cudagdb_helpers.diagnosis.explain.pipeline import Evidence, StoppedWarp, explain
from cudagdb_helpers.model.events import JournalGap, Settings
from cudagdb_helpers.model.findings import Race
from cudagdb_helpers.model.kinds import Cause
from cudagdb_helpers.model.notices import CaveatKind
from cudagdb_helpers.render.result import result_of
from cudagdb_helpers.reports.reading import read_file
from cudagdb_helpers.source.locate import Sources
from helpers.paths import FAULTS, LOGS, log_for
from helpers.warps import replayed

SOURCES = Sources([str(FAULTS)])


def test_a_warp_is_explained_ahead_of_a_log_that_is_about_another_fault():
    report = read_file(str(log_for("off_by_one.debug")))
    explanation = explain(Evidence(SOURCES, report, warp=StoppedWarp(replayed("misaligned"))))
    causes = [(finding.cause.value, finding.is_examined) for finding in explanation.findings]
    assert causes == [(Cause.MISALIGNED, True), (Cause.PAST_END, False)]
    assert [caveat.kind for caveat in explanation.notices] == [CaveatKind.LOG_OF_OTHER_FAULT]


def test_a_result_is_the_same_after_it_has_passed_between_processes():
    explanation = explain(Evidence(SOURCES, warp=StoppedWarp(replayed("int_overflow"))))
    assert result_of(pickle.loads(pickle.dumps(explanation))) == result_of(explanation)


def test_a_race_holds_both_of_its_accesses():
    (finding,) = explain(Evidence(SOURCES, read_file(str(LOGS / "other_tools_race.racecheck.log")))).findings
    assert isinstance(finding.payload, Race)
    assert [(access.direction, access.frame.line) for access in finding.payload.accesses] == [
        ("write", 10),
        ("read", 11),
    ]


@pytest.mark.parametrize("gap", JournalGap)
def test_a_journal_with_any_gap_still_gives_its_fault(gap, recorded):
    timeline = recorded('launch("crash", 0, 0, 0), call("cuCtxSynchronize")', Settings(marks=True)).timeline
    timeline.gaps = {gap}
    result = result_of(explain(Evidence(SOURCES, timeline=timeline)))
    assert result["faults"][0]["function"] == "crash"
    assert all(notice["message"].startswith("The journal ") for notice in result["notices"])
    assert result["notices"] or gap is not JournalGap.DISK_FULL
