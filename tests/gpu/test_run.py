"""`cudafault run` with no report, its steps down, the doctor and the live guide."""

import json
import shutil
import sys

import pytest

from helpers.answers import ANSWERS, answered, categories
from helpers.paths import FAULTS, PROGRAMS, log_for
from helpers.running import as_json, cudafault, in_gdb, processes_mentioning
from helpers.terminal import Terminal

pytestmark = pytest.mark.gpu


@pytest.fixture
def fails_on_cue(build):
    return build(PROGRAMS / "fails_on_cue.cu")


def test_error_that_appears_at_a_later_call(build):
    result = as_json("run", "--", build(FAULTS / "blames_cudafree.cu"))
    assert answered(result["faults"][0]) == ANSWERS["blames_cudafree"]
    assert (result["faults"][0]["launch"]["line"], len(result["runs"])) == (17, 1)


def test_overrun_into_a_neighbour(build):
    result = as_json("run", "--", build(FAULTS / "stencil_halo.cu"))
    assert answered(result["faults"][0])[-2:] == (4096, "before-start")
    assert result["stop"]["confirmed"]
    assert 500 < int(result["faults"][0]["pattern"].split()[0]) <= 576  # the sanitizer may end the kernel first


def test_overrun_in_pytorchs_pool():
    result = as_json("run", "--", sys.executable, FAULTS / "triton_unmasked.py")
    assert answered(result["faults"][0]) == ANSWERS["triton_unmasked"]
    assert (result["stop"]["confirmed"], len(result["runs"])) == (True, 1)


def test_overrun_in_cupys_pool(tmp_path):
    script = tmp_path / "pooled.py"
    script.write_text(
        (FAULTS / "cupy_raw.py")
        .read_text()
        .replace("cupy.cuda.set_allocator(None)", "")
        .replace("(30,), (32,)", "(21,), (32,)")
    )
    result = as_json("run", "--", sys.executable, script)
    assert answered(result["faults"][0]) == ANSWERS["cupy_raw"]
    assert (result["stop"]["confirmed"], len(result["runs"])) == (True, 1)


@pytest.mark.parametrize(
    ("tool", "cause", "line"), [("init", "uninitialized", 6), ("race", "race", 10), ("sync", "barrier", 16)]
)
def test_other_tools(tool, cause, line, build):
    found = as_json("run", "--tool", tool + "check", "--", build(FAULTS / "other_tools.cu"), tool)["faults"][0]
    assert (found["diagnosis"]["cause"], found["user_frame"]["line"]) == (cause, line)
    assert found["diagnosis"]["evidence"] == ("report" if tool == "race" else "live")


def test_crash_only_without_the_sanitizer(fails_on_cue):
    diagnosis = as_json("run", "--", fails_on_cue, "native")["faults"][0]["diagnosis"]
    assert (diagnosis["evidence"], diagnosis["expression"], diagnosis["index"]) == ("live", "cells[slot]", 1 << 33)


def test_sanitizer_too_slow(fails_on_cue, tmp_path):
    slow = tmp_path / "slow.sh"
    slow.write_text(f"#!/bin/sh\nenv | grep -q NV_SANITIZER && sleep 100\nexec {fails_on_cue} native\n")
    slow.chmod(0o755)
    result = as_json("run", "--tool", "synccheck", "--timeout", 8, "--", slow)
    assert (result["faults"][0]["diagnosis"]["evidence"], len(result["runs"])) == ("live", 2)


def test_crash_only_under_a_wrapper(fails_on_cue):
    result = as_json("run", "--under", "env WRAPPED=1", "--", fails_on_cue, "wrapped")
    assert result["faults"][0]["address"]
    assert [run["outcome"] for run in result["runs"]] == ["a GPU exception", "passed"]


@pytest.mark.skipif(not shutil.which("ncu"), reason="no ncu")
def test_crash_only_under_the_profiler(fails_on_cue):
    result = as_json(
        "run", "--under", "ncu --clock-control none --metrics gpu__time_duration.sum", "--", fails_on_cue, "wrapped"
    )
    print(result["runs"])
    assert result["verdict"] in ("fault", "tool-induced")
    assert result["runs"][0]["outcome"] != "passed"


def test_failure_only_under_a_tool(fails_on_cue):
    result = as_json("run", "--tool", "synccheck", "--", fails_on_cue, "synccheck")
    assert result["verdict"] == "tool-induced"
    assert all(result["versions"][name] for name in ("driver", "compute-sanitizer"))


def test_host_crash_in_some_runs(fails_on_cue, tmp_path):
    result = as_json("run", "--repeat", 6, "--", fails_on_cue, "sometimes", tmp_path / "counter")
    assert "4 of 6" in str(result["notices"])
    assert (result["faults"][0]["kind"], result["faults"][0]["user_frame"]["function"]) == ("host-crash", "main")


def test_clean(build):
    result = as_json("run", "--", build(FAULTS / "clean.cu", "lineinfo"))
    assert (result["verdict"], categories(result)) == ("clean", ["coverage"])


def test_no_kernel_is_not_clean(fails_on_cue):
    assert as_json("run", "--", fails_on_cue, "idle")["verdict"] == "inconclusive"


def test_a_failed_launch_is_not_clean(fails_on_cue):
    result = as_json("run", "--", fails_on_cue, "oversized")
    assert (result["verdict"], categories(result)) == ("inconclusive", ["coverage", "api-error"])


def test_every_run_gets_the_same_input(fails_on_cue):
    result = as_json("run", "--", fails_on_cue, "stdin", input="100\n")
    assert (result["faults"][0]["diagnosis"]["index"], result["stop"]["confirmed"]) == (100, True)


def test_fault_in_a_child_process(build, tmp_path):
    program = build(FAULTS / "late_gather.cu")
    result = as_json("run", "--out", tmp_path / "out", "-ex", "warp print id", "--", "sh", "-c", f"{program}; true")
    assert answered(result["faults"][0]) == ANSWERS["late_gather"]
    assert (result["faults"][0]["diagnosis"]["evidence"], len(result["runs"])) == ("live", 1)
    assert "1003" in result["commands"][0]["output"]
    assert not any(path.stat().st_mode & 0o077 for path in (tmp_path / "out").rglob("*"))
    assert not processes_mentioning(program)


def test_a_debugger_that_gets_stuck_still_gives_the_answer(old_debugger, build):
    program = build(FAULTS / "off_by_one.cu")
    result = as_json("run", "--cuda-gdb", old_debugger, "--timeout", 30, "--", program)
    found = answered(result["faults"][0])
    assert (found.line, found.block, found.thread, found.index) == (9, (3, 0, 0), (232, 0, 0), 1000)
    assert "degraded" in categories(result)
    assert not processes_mentioning(program)


def test_status_and_recover_in_a_really_stuck_session(old_debugger, build):
    commands = (
        f"fault load {log_for('off_by_one.debug')}",
        "break saxpy",
        "run",
        "backtrace",
        "fault status --json",
        "fault explain --json",
        "fault recover --json",
        "fault list --json",
        "info breakpoints",
    )
    done = in_gdb(old_debugger, *commands, program=[build(FAULTS / "off_by_one.cu")], timeout=60)
    status, explained, recovered, listed = done.results
    assert "Selected thread is running" in done.said
    assert (status["state"], status["next"]) == ("stuck", "fault recover")
    assert explained["faults"][0]["diagnosis"]["index"] == 1000
    assert recovered["restarted"]
    assert len(listed["faults"]) == 1
    assert "saxpy" in done.stdout.rsplit("Num ", 1)[1]


def test_doctor(build):
    done = cudafault("doctor", "--json", build(FAULTS / "off_by_one.cu", "lineinfo"))
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert [check for check in checks.values() if not check["ok"]] == []
    assert "a bad kernel is caught" in checks


def test_guide_live(build, tmp_path):
    source = tmp_path / "off_by_one.cu"
    shutil.copy(FAULTS / source.name, source)
    with Terminal("guide", "--", build(source), cwd=tmp_path, NO_COLOR="1") as terminal:
        assert "x[1000], but x holds 1000 floats" in terminal.expect("[Enter: look]")
        assert "oooooooo X~~~~~~~" in terminal.enter()
        assert "address" in terminal.enter()
        assert "Went back 1 line" in terminal.enter()
        assert "Stopped just before the faulting access" in terminal.enter()
        assert "so the warp was not moved" in terminal.enter()
        source.write_text(source.read_text().replace("i <= n", "i < n"))
        build(source)
        assert "Verdict: clean" in terminal.enter("again")
        assert terminal.finish("") == 0
