"""Diagnoses a warp with no debugger, and words the finding."""

from dataclasses import replace

from cudagdb_helpers.diagnosis import advice
from cudagdb_helpers.diagnosis.explain import from_warp
from cudagdb_helpers.diagnosis.explain.examine_warp import examine
from cudagdb_helpers.model.memory import Memory
from cudagdb_helpers.model.reports import Allocation, Report
from cudagdb_helpers.render.formats import text
from cudagdb_helpers.render.result import fault_result
from cudagdb_helpers.source.locate import Sources
from helpers.consistency import contradictions
from helpers.paths import FAULTS, PROGRAMS, REALISTIC

OUT, TABLE, IDS = 0x7F00_0000_0000, 0x7F10_0000_0000, 0x7F20_0000_0000


def diagnose(snapshot, folders=(FAULTS, REALISTIC, PROGRAMS), disabled=()):
    finding = from_warp.diagnose(examine(snapshot, Sources(map(str, folders)), None, Report(), disabled), Report())
    print(text_of(finding))
    assert not contradictions(result_for(finding))
    return finding


def result_for(finding):
    return {"faults": [fault_result(replace(finding, clue=advice.find(finding)))]}


def text_of(finding):
    return " ".join(" ".join(text.fault_lines(*result_for(finding)["faults"])).split())


def figures(finding):
    return finding.expression, finding.access.index.value, finding.access.length.value, finding.cause.value


def floats(count):
    """Return memory in which every allocation is known, and the one at TABLE holds this many floats."""
    return Memory([Allocation(OUT, 4096), Allocation(TABLE, 4 * count), Allocation(IDS, 4096)], complete=True)
