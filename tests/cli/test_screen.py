"""The screen keeps to the bug: asides wait for `--verbose`, and only a terminal gets colour or a rewritten line."""

import json
import sys

import pytest

from cudagdb_helpers import api
from helpers.paths import CORES, FAULTS, log_for
from helpers.running import as_json, cudafault, in_gdb
from helpers.terminal import Terminal

LOG = log_for("off_by_one.debug")
RELEASE = ["--source", FAULTS, CORES / "late_gather.lineinfo.sanitizer.core.xz", log_for("late_gather.lineinfo")]


def unwrapped(text):
    return " ".join(text.split())


def test_asides_are_shown_only_when_asked_for_and_survive_saving(debugger, tmp_path):
    result = as_json("explain", *RELEASE)
    (tmp_path / "result.json").write_text(json.dumps(result))
    short, full = (
        unwrapped(cudafault("explain", *flag, tmp_path / "result.json").stdout) for flag in ([], ["--verbose"])
    )
    assert result["asides"] and all(aside in full and aside not in short for aside in result["asides"])
    assert (unwrapped(api.render(result)), unwrapped(api.render(result, verbose=True))) == (short, full)
    assert "rows[1003]" in short


def test_the_plugin_takes_verbose_too(debugger, core):
    opening = f"target cudacore {core('late_gather.lineinfo.sanitizer')}", f"fault load {RELEASE[-1]}"
    asides = in_gdb(debugger, *opening, "fault explain --json").results[0]["asides"]
    short, full = (unwrapped(in_gdb(debugger, *opening, f"fault explain {flag}").stdout) for flag in ("", "--verbose"))
    assert asides and all(aside in full and aside not in short for aside in asides)


@pytest.mark.parametrize(
    ("variables", "has_colour"), [({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_colour_at_a_terminal(variables, has_colour):
    with Terminal("explain", "--source", FAULTS, LOG, **variables) as terminal:
        terminal.expect("launched")
        assert (b"\x1b[1m" in terminal.raw) == has_colour
    assert "\x1b" not in cudafault("explain", LOG).stdout


def test_a_long_run_has_one_line_that_is_rewritten(stand_in_environment, tmp_path):
    code = "from driver import *; import time; [launch('fine', 0, 0, 0) for _ in range(3)]; time.sleep(2)"
    words = ["run", "--quick", "--max-runs", 1, "--", sys.executable, "-c", code]
    with Terminal(*words, cwd=tmp_path, **stand_in_environment) as terminal:
        terminal.expect("s, 3 launches] Run 1")
        assert terminal.text.count("Run 1") == 1
        terminal.expect("nconclusive")
        assert "launches]" not in terminal.text
