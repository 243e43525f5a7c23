"""The live stop and the warp commands."""

import sys

import pytest

from helpers.answers import ANSWERS, SHAPE_ANSWERS, answered, categories
from helpers.paths import FAULTS, PROGRAMS, ROOT, SHAPES, log_for
from helpers.running import as_json, cudafault, in_gdb

pytestmark = pytest.mark.gpu
PYTHON = ["triton_unmasked", "cupy_raw", "numba_guard"]
NATIVE = [(name, kind) for name in ANSWERS if (FAULTS / f"{name}.cu").exists() for kind in ("debug", "lineinfo")]


def assert_confirmed(result):
    assert result["faults"][0]["diagnosis"]["evidence"] == "live"
    assert (result["stop"]["state"], result["stop"]["confirmed"], result["stop"]["gated"]) == ("at-fault", True, True)


@pytest.mark.parametrize(("name", "kind"), [*NATIVE, ("off_by_one", "release")])
def test_sample_stops_at_the_reported_execution(name, kind, build, record_property):
    log = log_for(f"{name}.{kind}")
    result = as_json("run", "--timeout", 60, "--report", log, "--", build(FAULTS / f"{name}.cu", kind))
    record_property("seconds", result["runs"][0]["seconds"])
    expected = ANSWERS[name]._replace(line=None, expression=None) if kind == "release" else ANSWERS[name]
    assert answered(result["faults"][0]) == expected
    if name == "device_assert":
        assert result["faults"][0]["diagnosis"]["values"]["label"] == "-1"
    else:
        assert_confirmed(result)


@pytest.mark.parametrize("name", PYTHON)
def test_python_sample_stops_at_the_reported_execution(name, record_property):
    result = as_json("run", "--timeout", 100, "--report", log_for(name), "--", sys.executable, FAULTS / f"{name}.py")
    record_property("seconds", result["runs"][0]["seconds"])
    assert answered(result["faults"][0]) == ANSWERS[name]
    assert_confirmed(result)


@pytest.mark.parametrize("kind", ["debug", "lineinfo"])
@pytest.mark.parametrize("name", SHAPE_ANSWERS)
def test_other_shapes(name, kind, build):
    result = as_json("run", "--timeout", 60, "--", build(SHAPES / f"{name}.cu", kind))
    assert answered(result["faults"][0]) == SHAPE_ANSWERS[name]
    assert_confirmed(result)


def test_arm_before_run_rerun_and_delete(debugger, build):
    done = in_gdb(
        debugger,
        f"fault load {log_for('late_gather.debug')}",
        "fault break",
        "info breakpoints",
        "run",
        "print id",
        "run",
        "info breakpoints",
        "warp indices --json",
        "fault explain --json",
        "delete",
        "run",
        "fault status --json",
        program=[build(FAULTS / "late_gather.cu")],
    )
    indices, explained, status = done.results
    assert "$1 = 1003" in done.said
    assert "stop only if (blockIdx.x == 3" in done.said
    assert [lane["lane"] for lane in indices["lanes"] if lane["faults"]] == [13]
    assert {lane["state"] for lane in indices["lanes"]} == {"active"}
    assert any("ids[5581]" in line for line in explained["faults"][0]["diagnosis"]["details"])
    assert (status["state"], status["armed"]) == ("not-started", False)


@pytest.mark.parametrize(
    ("kind", "condition"), [("debug", "index id=1003"), ("debug", "if id > 999"), ("lineinfo", "index id=1003")]
)
def test_named_by_hand_with_a_condition(kind, condition, debugger, build):
    commands = ("fault at late_gather.cu:10 block 3 thread 77", f"fault break {condition}", "fault run --json")
    (result,) = in_gdb(debugger, *commands, program=[build(FAULTS / "late_gather.cu", kind)]).results
    assert answered(result["faults"][0]) == ANSWERS["late_gather"]


@pytest.mark.parametrize("name", ["late_gather", "use_after_free"])
def test_without_the_gate(name, build):
    result = as_json("run", "--no-gate", "--report", log_for(f"{name}.debug"), "--", build(FAULTS / f"{name}.cu"))
    assert answered(result["faults"][0]) == ANSWERS[name]
    assert (result["stop"]["gated"], result["stop"]["harmless_passes"]) == (False, 21 if name == "late_gather" else 1)


@pytest.mark.parametrize(("report", "kind"), [("lineinfo", "debug"), ("debug", "lineinfo"), ("debug", "release")])
def test_report_from_another_build(report, kind, build):
    result = as_json("run", "--report", log_for(f"off_by_one.{report}"), "--", build(FAULTS / "off_by_one.cu", kind))
    assert "other-build" in categories(result)
    assert answered(result["faults"][0])[1:3] == ANSWERS["off_by_one"][1:3]
    assert result["faults"][0]["diagnosis"]["index"] == 1000
    assert_confirmed(result)


def test_a_fault_in_a_buffer_of_another_size_is_not_confirmed(debugger, build):
    commands = (f"fault load {log_for('off_by_one.debug')}", "fault run --json")
    (smaller,) = in_gdb(debugger, *commands, program=[build(FAULTS / "off_by_one.cu"), 2]).results
    assert (smaller["stop"]["confirmed"], "no allocation of the size" in smaller["stop"]["message"]) == (False, True)


def test_says_why_there_was_no_stop(debugger, build, tmp_path):
    (tmp_path / "off_by_one.cu").write_text((FAULTS / "off_by_one.cu").read_text().replace("i <= n", "i < n"))
    program = build(tmp_path / "off_by_one.cu")
    commands = (
        f"fault load {log_for('off_by_one.debug')}",
        "fault run --json",
        f"fault load {log_for('late_gather.debug')}",
        "fault run --json",
    )
    fixed, other = in_gdb(debugger, *commands, program=[program]).results
    assert "was not seen at the site" in fixed["stop"]["message"]
    assert "The gate never fired" in str(fixed["notices"])
    assert other["stop"]["state"] == "not-found"


def test_stepping_keeps_the_thread_through_a_branch_and_a_barrier(debugger, build):
    commands = (
        "fault at diverge.cu:5 block 1 thread 35",
        "fault run",
        *["warp next --json"] * 6,
        "warp stepi --json",
        "warp trace k v until k == 2 --json",
    )
    *steps, trace, last = in_gdb(
        debugger, *commands, "warp next 30 --json", program=[build(PROGRAMS / "diverge.cu")]
    ).results
    assert {(tuple(step["warp"]["block"]), tuple(step["warp"]["thread"])) for step in steps} == {
        ((1, 0, 0), (35, 0, 0))
    }
    lines = [int(step["warp"]["location"].rsplit(":", 1)[1]) for step in steps]
    assert lines[:2] == [6, 7]
    assert lines[5] == 13
    assert steps[1]["diverged"] == list(range(0, 32, 2))
    assert steps[5]["warp"]["lanes"][3]["values"]["other"] == -28
    assert trace["steps"][-1]["values"] == ["2", "294"]
    assert last["exited"]


def test_warns_before_the_step_that_kills_the_context(debugger, build):
    commands = (
        f"fault load {log_for('misaligned.debug')}",
        "fault run",
        "warp next --json",
        "warp next --json",
        "fault status --json",
        "fault explain --json",
        "fault recover --json",
    )
    warned, stepped, status, explained, recovered = in_gdb(
        debugger, *commands, program=[build(FAULTS / "misaligned.cu")]
    ).results
    assert (warned["moved"], stepped["moved"]) == (0, 1)
    assert "will kill" in warned["messages"][0]
    assert status["state"] == "exception"
    assert answered(explained["faults"][0]) == ANSWERS["misaligned"]
    assert recovered["state"] == "at-fault"


def test_a_step_through_the_gate_shows_only_the_users_code(debugger, build):
    commands = (
        "fault at haystack.cu:13 block 1 thread 3",
        "fault run",
        "warp trace pass until pass == 1 --json",
        "warp next 4 --json",
    )
    trace, stepped = in_gdb(
        debugger, *commands, program=[build(ROOT / "benchmarks" / "haystack.cu"), 2, 9, 1, 5]
    ).results
    assert {step["location"].rsplit(":", 1)[1] for step in trace["steps"]} == {"10", "11", "13"}
    assert stepped["warp"]["location"].endswith(":13")
    assert "not confirmed" in stepped["messages"][0]


def test_exception_without_a_report_is_measured_against_the_allocations(debugger, build):
    (result,) = in_gdb(debugger, "fault run --json", program=[build(FAULTS / "int_overflow.cu")]).results
    assert answered(result["faults"][0])[-2:] == (2684354560, "int32-overflow")


def test_demo_is_live():
    done = cudafault("demo")
    assert (done.returncode, done.stdout[:4]) == (0, "Live")
    assert "x[1000], but x holds 1000 floats" in done.stdout
    assert ["8", "232", "false", "0"] in [line.split() for line in done.stdout.splitlines()]


@pytest.mark.parametrize("kind", ["debug", "lineinfo"])
def test_a_cooperative_launch_has_its_true_grid(kind, build):
    result = as_json("run", "-ex", "warp print gridDim.x * 3", "--", build(PROGRAMS / "cooperative.cu", kind))
    assert answered(result["faults"][0]) == (8, (5, 0, 0), (0, 0, 0), "partial[b]", 40, 40, "past-end")
    assert "gridDim.x = 40" in str(result["faults"][0]["diagnosis"])
    assert "120" in result["commands"][0]["output"]
