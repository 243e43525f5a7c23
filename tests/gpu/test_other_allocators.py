"""Tests faults in stream-ordered, pitched and graph memory."""

import pytest

from helpers.answers import categories
from helpers.paths import DATA, PROGRAMS
from helpers.running import as_json, in_gdb

pytestmark = pytest.mark.gpu

SOURCE = PROGRAMS / "other_allocators.cu"


@pytest.mark.parametrize(
    ("bug", "expression", "cause", "length", "launch"),
    [
        ("changing_sizes", "in[2 * i + 4]", "past-end", 4096, 2701),
        ("early_free", "parts[i]", "stale-pointer", None, 1201),
        ("pitched", "image[(y + 1) * stride + x]", "past-end", 8192, 1801),
    ],
)
def test_a_late_bug_gets_a_live_stop(bug, expression, cause, length, launch, build):
    (found,) = as_json("run", "--", build(SOURCE, "lineinfo"), bug)["faults"]
    told = [found["diagnosis"][key] for key in ("evidence", "expression", "cause", "length")]
    assert (*told, found["launch"]["number"]) == ("live", expression, cause, length, launch)


def test_a_log_with_a_later_allocation_still_leads_to_the_stop(debugger, build):
    commands = (f"fault load {DATA / 'other_allocators' / 'later_size.memcheck.log'}", "set cudafault padding 4096")
    done = in_gdb(debugger, *commands, "fault run --json", program=[build(SOURCE, "lineinfo"), "changing_sizes"])
    diagnosis = done.results[0]["faults"][0]["diagnosis"]
    assert (diagnosis["index"], diagnosis["length"], done.results[0]["stop"]["confirmed"]) == (4096, 4096, True)


def test_an_overrun_of_a_graphs_own_memory(build):
    result = as_json("run", "--", build(SOURCE, "lineinfo"), "in_graph")
    (found,) = result["faults"]
    assert (found["line"], found["diagnosis"]["index"], found["diagnosis"]["length"]) == (22, 1024, 1024)
    assert found["launch"]["number"] == 900 or "trapped in replay 900" in str(result["notices"])


def test_correct_use_is_clean(build):
    result = as_json("run", "--", build(SOURCE, "lineinfo"), "correct")
    assert (result["verdict"], categories(result)) == ("clean", ["coverage", "coverage"])
    assert "1 allocation(s) had no guard" in str(result["notices"])
