"""Faults that don't crash: NaNs, memory that was never written, and races."""

import functools
import sys

import pytest

from helpers.paths import PROGRAMS, SILENT, WORKLOADS, line_of
from helpers.running import BUILDS, as_json, cudafault, in_gdb, run
from helpers.tools import capability

pytestmark = pytest.mark.gpu
CUDA, TORCH = PROGRAMS / "nans.cu", PROGRAMS / "nans.py"


@pytest.fixture(scope="session")
def nans(nvcc, tmp_path_factory):
    @functools.cache
    def compile_it(kind="lineinfo"):
        program = tmp_path_factory.mktemp("nans") / "nans"
        assert run([nvcc, f"-arch=sm_{capability()}", "-g", *BUILDS[kind], CUDA, "-o", program]).returncode == 0
        return program

    return compile_it


def found(*words):
    result = as_json("run", *words)
    (fault,) = result["faults"]
    return fault, fault["diagnosis"], result


def said(diagnosis):
    root = diagnosis["root"] or {"summary": "", "details": []}
    return " ".join([diagnosis["label"] or "", *diagnosis["details"], root["summary"], *root["details"]])


@pytest.mark.parametrize(
    ("mode", "kind", "comment", "words"),
    [
        ("divide", "lineinfo", "divides", "is 0 divided by 0"),
        ("divide", "debug", "divides", "is 0 divided by 0"),
        ("graph", "lineinfo", "divides", "is 0 divided by 0"),
        ("double", "lineinfo", "divides", "a division of 0 by 0"),
        ("half", "lineinfo", "multiplies", "is 0 times inf"),
        ("bfloat", "lineinfo", "multiplies", "is 0 times inf"),
        ("root", "lineinfo", "takes a root", "the square root of -4"),
        ("logarithm", "lineinfo", "takes a logarithm", "the logarithm of a negative number"),
        ("overflow", "lineinfo", "divides infinities", f"finite values at nans.cu:{line_of(CUDA, '// overflows')}"),
    ],
)
def test_the_instruction_that_makes_a_nan(mode, kind, comment, words, nans):
    fault, diagnosis, result = found("--", nans(kind), mode)
    assert (fault["kind"], diagnosis["cause"], diagnosis["evidence"]) == ("nan", "nan", "live")
    lines = [n for n, text in enumerate(CUDA.read_text().splitlines(), 1) if text.endswith(f"// {comment}")]
    assert ([fault["user_frame"]["line"]], fault["block"], fault["thread"]) == (lines, [4, 0, 0], [210, 0, 0])
    assert (words in said(diagnosis), diagnosis["coordinates"], len(result["runs"])) == (True, [1234], 2)


@pytest.mark.parametrize("mode", ["dropped", "given", "marked", "barrier", "updated"])
def test_what_is_no_fault(mode, nans):
    assert as_json("run", "--", nans(), mode)["verdict"] == "clean"


def test_allow_nan(nans):
    result = as_json("run", "--allow-nan", "--", nans(), "divide")
    assert (result["verdict"], "Not checked: NaNs" in result["notices"][0]["message"]) == ("clean", True)


@pytest.mark.parametrize(
    ("mode", "text", "words"),
    [
        ("unwritten", "// multiplies", "skips its store if i >= n"),
        ("counted", "// counts", "bins[0] was never written"),
        ("copied", "cudaMemcpy(values.data()", "part[1234] was never written"),
    ],
)
def test_unwritten_memory(mode, text, words, nans):
    fault, diagnosis, _ = found("--", nans(), mode)
    assert (diagnosis["cause"], diagnosis["root"]["kind"]) == ("uninitialized", "never-written")
    assert (fault["user_frame"]["line"], words in said(diagnosis)) == (line_of(CUDA, text), True)


def test_a_nans_capture_is_replayed_and_its_fix_checked(nans, build, debugger, tmp_path):
    file = found("--out", tmp_path / "out", "--", nans(), "root")[0]["capture"]
    stop = in_gdb(debugger, f"fault load {file}", "fault run --json", "warp print --json a[i]-b[i]")
    assert (stop.results[0]["faults"][0]["thread"], "-4" in str(stop.results[1]["lanes"][18])) == ([210, 0, 0], True)
    (tmp_path / "fixed.cu").write_text(CUDA.read_text().replace("sqrtf(a[i] - b[i])", "sqrtf(fabsf(a[i] - b[i]))"))
    assert as_json("replay", file, "--with", build(tmp_path / "fixed.cu", "lineinfo", "-cubin"))["verdict"] == "clean"
    assert as_json("replay", file, "--with", nans())["faults"][0]["diagnosis"]["values"] == {"a[i] - b[i]": "-4"}


def test_a_softmax_of_an_empty_row():
    fault, diagnosis, result = found("-ex", "warp print x n", "--", sys.executable, SILENT / "empty_row_softmax.py")
    assert (fault["line"], fault["launch"]["counters"], diagnosis["coordinates"]) == (12, {"step": 6}, [5, 0, 0])
    assert (diagnosis["expression"], diagnosis["values"]) == ("x - tl.max(x)", {"x": "-inf", "tl.max(x)": "-inf"})
    assert (diagnosis["root"]["line"], "lens[5] = 0" in said(diagnosis)) == (11, True)
    assert result["commands"][0]["result"]["lanes"][0]["values"] == {"x": "-inf", "n": 0}


def test_splits_that_return_early():
    fault, diagnosis, _ = found("--", sys.executable, SILENT / "split_decode.py")
    assert (fault["line"], fault["launch"]["counters"], diagnosis["root"]["line"]) == (30, {"step": 1}, 36)
    assert all(words in said(diagnosis) for words in ("partial[2, 2, 0]", "lse[2, 2]", "if split * SPLIT >= n"))


@pytest.mark.parametrize(
    ("mode", "comment", "words"),
    [
        (
            "entropy",
            "multiplies it by 0",
            ["from p[5, 7] = 0 and logs[5, 7] = -inf", "made by log", "from p[5, 7] = 0."],
        ),
        ("bfloat16", "multiplies it by 0", ["0 times -inf"]),
        ("graph", "multiplies it by 0", ["0 times -inf", "made by log"]),
        ("backward", "has no gradient at 0", ["made by div in the backward pass"]),
        ("float8", "overflows", ["float8_e4m3fn[64, 32]"]),
        ("checked", "divides", ["0 divided by 0", "just before the program failed"]),
        ("accumulated", "adds to unwritten memory", ["was never written"]),
    ],
)
def test_pytorchs_own_operators(mode, comment, words):
    fault, diagnosis, _ = found("--", sys.executable, TORCH, mode)
    assert fault["user_frame"]["line"] == line_of(TORCH, f"# {comment}")
    assert [each for each in words if each not in said(diagnosis)] == []


@pytest.mark.parametrize(
    "program",
    [[TORCH, "harmless"], [SILENT / "loader.py"], [WORKLOADS / "libraries.py"]],
    ids=["scaler", "loader", "libraries"],
)
def test_no_false_alarm(program):
    assert as_json("run", "--quick", "--", sys.executable, *program)["verdict"] == "clean"


def test_watch_names_the_launch(tmp_path):
    done = cudafault("watch", "--nan", "--out", tmp_path, "--", sys.executable, SILENT / "empty_row_softmax.py")
    assert (done.returncode, done.stdout.count("loss")) == (0, 10)
    (fault,) = as_json("explain", tmp_path)["faults"]
    assert (fault["launch"]["number"], fault["launch"]["counters"]) == (7, {"step": 6})
    assert "y[5, 0, 0]" in said(fault["diagnosis"])


def test_a_race_between_two_calls(build, tmp_path):
    fault, diagnosis, result = found("--out", tmp_path / "out", "--", build(SILENT / "norm_race.cu", "lineinfo"))
    other = diagnosis["conflict"]
    assert ({fault["line"], other["line"]}, diagnosis["evidence"], len(result["runs"])) == ({15, 17}, "live", 2)
    assert (other["block"], other["thread"] != fault["thread"]) == (fault["block"], True)
    assert (diagnosis["next"].startswith("Put a __syncthreads() after line 17"), "partial[" in said(diagnosis)) == (
        True,
        True,
    )
    assert as_json("replay", fault["capture"])["faults"][0]["diagnosis"]["cause"] == "race"
    advised = (
        (SILENT / "norm_race.cu").read_text().replace("partial[lane] : 0.f;", "partial[lane] : 0.f; __syncthreads();")
    )
    (tmp_path / "advised.cu").write_text(advised)
    assert as_json("run", "--", build(tmp_path / "advised.cu", "lineinfo"))["verdict"] == "clean"


def test_a_missing_barrier(nans):
    _, diagnosis, result = found("--", nans(), "race")
    assert ("put a __syncthreads() between them" in diagnosis["next"], result["notices"]) == (True, [])


def test_a_tensor_that_is_reused_across_streams():
    fault, diagnosis, _ = found("--quick", "--", sys.executable, SILENT / "prefetch_weights.py")
    assert (fault["kind"], diagnosis["cause"], diagnosis["root"]["kind"]) == ("stream-order", "race", "freed")
    assert (fault["line"], diagnosis["root"]["line"], diagnosis["conflict"]["line"]) == (24, 34, 16)
