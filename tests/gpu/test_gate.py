"""The gate: every way that a module arrives, and that gated code behaves as before."""

import sys

import pytest

from helpers.answers import ANSWERS, answered
from helpers.paths import FAULTS, PROGRAMS, ROOT, line_of, log_for
from helpers.running import as_json, in_gdb, run
from helpers.tools import capability

pytestmark = pytest.mark.gpu


def assert_gated(result, index):
    assert (result["stop"]["confirmed"], result["stop"]["gated"]) == (True, True)
    assert result["faults"][0]["diagnosis"]["index"] == index


@pytest.mark.parametrize("kind", ["debug", "lineinfo"])
def test_gated_kernels_compute_the_same(kind, build):
    done = run([sys.executable, PROGRAMS / "compare_gated.py", build(PROGRAMS / "varied_kernels.cu", kind, "-cubin")])
    print(done.stdout, done.stderr)
    assert "differs" not in done.stdout
    assert done.stdout.count("refused") <= 1
    assert int(done.stdout.split()[-1]) > 50


@pytest.mark.parametrize("arguments", [(65536, 0, 1, 1), (65536, 40000, 1, 1), (4, 3, 1000, 1), (4, 3, 1, 100000)])
def test_no_stop_for_a_harmless_hit(arguments, build):
    result = as_json("run", "--timeout", 60, "--", build(ROOT / "benchmarks" / "haystack.cu", "lineinfo"), *arguments)
    assert_gated(result, 1000)
    assert (result["faults"][0]["block"][0], result["stop"]["harmless_passes"]) == (arguments[1], 0)


@pytest.mark.parametrize(
    ("flags", "loading"),
    [
        (["-cudart", "shared"], "LAZY"),
        ([], "EAGER"),
        (["-arch=all-major", "-Xfatbin", "-compress-all"], "LAZY"),
        (["-rdc=true"], "LAZY"),
    ],
)
def test_ways_of_building(flags, loading, build):
    result = as_json(
        "run", "--", build(FAULTS / "late_gather.cu", "lineinfo", *flags), env={"CUDA_MODULE_LOADING": loading}
    )
    assert_gated(result, 1003)


@pytest.mark.parametrize(("kind", "graph"), [("debug", []), ("lineinfo", ["graph"])])
def test_template_in_a_shared_library(kind, graph, build, tmp_path):
    library = build(PROGRAMS / "library.cu", kind, "-shared", "-Xcompiler", "-fPIC", name="libwork.so")
    program = build(PROGRAMS / "library_main.cpp", "release", library, "-cudart", "none")
    before = library.read_bytes()
    result = as_json("run", "--out", tmp_path / "out", "--", program, *graph)
    assert_gated(result, 64)
    assert result["faults"][0]["thread"] == [63, 0, 0]
    assert f"first = {0x01010101 * 3 + 7}" in max(tmp_path.glob("out/*/*-output.txt")).read_text()
    assert library.read_bytes() == before


@pytest.mark.parametrize(
    ("call", "form"),
    [
        ("cuModuleLoad", "-cubin"),
        ("cuModuleLoadDataEx", "-cubin"),
        ("cuModuleLoadFatBinary", "-fatbin"),
        ("cuLibraryLoadFromFile", "-fatbin"),
    ],
)
def test_driver_calls_that_load_modules(call, form, build):
    module = build(PROGRAMS / "load_module.cu", "lineinfo", form, name="module")
    assert_gated(as_json("run", "--", build(PROGRAMS / "load_module.cu", "release", "-lcuda"), call, module), 31)


def test_a_module_is_gated_after_hundreds_that_pass_without_a_stop(debugger, build, tmp_path):
    module = build(PROGRAMS / "load_module.cu", "lineinfo", "-cubin", name="module")
    program = [build(PROGRAMS / "load_module.cu", "release", "-lcuda"), "cuModuleLoadDataEx", module]
    run(["compute-sanitizer", "--log-file", tmp_path / "log", *program])
    other = build(FAULTS / "misaligned.cu", "lineinfo", "-cubin")
    done = in_gdb(debugger, f"fault load {tmp_path}/log", "fault run --json", program=[*program, other])
    assert_gated(done.results[0], 31)


def test_ptx_only_is_gated_once_it_is_compiled(build):
    program = build(FAULTS / "off_by_one.cu", "lineinfo", "-gencode=arch=compute_75,code=compute_75")
    result = as_json("run", "--", program)
    assert answered(result["faults"][0]) == ANSWERS["off_by_one"]
    assert (result["stop"]["confirmed"], result["stop"]["gated"]) == (True, True)
    assert "No gate" not in str(result["notices"])


@pytest.mark.parametrize("kernel", ["at_64", "at_255", "changing", "at_once"])
def test_a_kernel_with_nothing_to_spare_is_gated(kernel, build):
    flags = ["-arch=sm_90a"] * (capability() == "90")
    assert_gated(as_json("run", "--", build(PROGRAMS / "full_registers.cu", "lineinfo", *flags), kernel), 1000)


def test_the_host_condition_reports_progress(build, tmp_path, capsys):
    log = tmp_path / "report.log"
    log.write_text(log_for("off_by_one.debug").read_text().replace("block (3,", "block (1999,"))
    result = as_json("run", "--no-gate", "--report", log, "--", build(FAULTS / "off_by_one.cu"), 2000)
    assert result["faults"][0]["block"] == [1999, 0, 0]
    assert "s to go" in capsys.readouterr().out


@pytest.mark.parametrize("line", [5, 10, 12])
def test_results_are_right_after_a_stop_and_a_delete(line, debugger, build):
    commands = (f"fault at diverge.cu:{line} block 0 thread 35", "fault run --json", "delete", "continue")
    done = in_gdb(debugger, *commands, program=[build(PROGRAMS / "diverge.cu")])
    assert done.results[0]["stop"]["gated"]
    assert "exited normally" in done.said


def test_select_moves_the_breakpoint(debugger, build):
    commands = (
        f"fault load {log_for('off_by_one.debug')}",
        "fault run",
        "fault at off_by_one.cu:9 block 1 thread 7",
        "fault run --json",
        "fault status --json",
        "fault select 1",
        "fault run --json",
    )
    by_hand, status, again = in_gdb(debugger, *commands, program=[build(FAULTS / "off_by_one.cu")]).results
    assert (by_hand["stop"]["confirmed"], status["block"], status["thread"]) == (False, [1, 0, 0], [7, 0, 0])
    assert_gated(again, 1000)


@pytest.mark.parametrize("kernel", ["count", "chase", "skip"])
def test_harmless_stops_leave_other_warps_unharmed(kernel, debugger, build):
    line = line_of(PROGRAMS / "harmless_passes.cu", f"// {kernel}")
    commands = (f"fault at harmless_passes.cu:{line} block 3 thread 77", "fault break if 0", "fault run --json")
    done = in_gdb(debugger, *commands, program=[build(PROGRAMS / "harmless_passes.cu", "lineinfo"), kernel])
    stop = done.results[0]["stop"]
    assert (stop["gated"], stop["harmless_passes"]) == (True, 6)
    assert "no error, 0 wrong" in done.stdout


def test_with_no_gate_an_access_that_warps_branch_past_gets_no_breakpoint(debugger, build):
    line = line_of(PROGRAMS / "harmless_passes.cu", "// skip")
    commands = (f"fault at harmless_passes.cu:{line} block 3 thread 77", "fault run --no-gate --json")
    done = in_gdb(debugger, *commands, program=[build(PROGRAMS / "harmless_passes.cu", "lineinfo"), "skip"])
    assert done.results[0]["stop"]["state"] == "not-found"
    assert any("skip this access" in notice["message"] for notice in done.results[0]["notices"])
    assert "no error, 0 wrong" in done.stdout
