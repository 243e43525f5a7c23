"""Tests live stops in accessors, views and libraries' code."""

import pytest

from helpers.paths import PROGRAMS
from helpers.running import as_json

pytestmark = pytest.mark.gpu

INCLUDE = PROGRAMS / "include"


def test_live(build):
    program = build(PROGRAMS / "view_calls.cu", "lineinfo", f"-I{INCLUDE}")
    found = [as_json("run", "--", program, *more)["faults"][0]["diagnosis"] for more in ([], ["span"])]
    assert [(one["evidence"], one["label"]) for one in found] == [
        ("live", "grid[8, 0], but grid is float[8, 32]"),
        ("live", "values[256], but values is float[256]"),
    ]


@pytest.mark.parametrize("kind", ["debug", "lineinfo"])
def test_live_faults_in_a_librarys_code(build, kind):
    program = build(PROGRAMS / "library_calls.cu", kind, "-g")
    gathered, converted = (as_json("run", "--", program, *more) for more in ([], ["convert"]))
    assert (gathered["stop"]["confirmed"], converted["stop"]["confirmed"]) == (True, True)
    found = [
        (r["faults"][0]["user_frame"]["line"], r["faults"][0]["diagnosis"]["label"]) for r in (gathered, converted)
    ]
    assert [(line, label.split(",")[0]) for line, label in found] == [(26, "prices[256]"), (14, "halves[256]")]
