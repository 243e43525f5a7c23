"""One run of a job ends in a live stop on a replay, and the file that it leaves works by itself."""

import json
import shutil
import sys
import zipfile

import pytest

from helpers.answers import categories
from helpers.paths import FAULTS, PROGRAMS, WORKLOADS
from helpers.running import as_json, cudafault, in_gdb, run
from helpers.terminal import Terminal

pytestmark = pytest.mark.gpu
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2]
FAR = 1 << 28
REPLAYED = PROGRAMS / "replayed.cu"


def python(name, *arguments):
    return [sys.executable, WORKLOADS / name, *arguments]


@pytest.fixture
def watched(tmp_path):
    """Watch a program, and return the fault as its folder gives it. Its stop must have been live, on a replay."""

    def watch(*program, flags=("--guard",)):
        out = tmp_path / f"out-{len(list(tmp_path.glob('out-*')))}"
        said = cudafault("watch", *flags, "--out", out, "--", *program).stderr[-1500:]
        result = as_json("explain", out)
        (fault,) = result["faults"]
        assert (result.get("stop", {}).get("replayed"), fault["diagnosis"]["evidence"]) == (True, "live"), said
        assert not list(out.rglob("*.core*"))
        return fault

    return watch


def test_a_training_step_replays_elsewhere(watched, cc, tmp_path):
    fault = watched(*python("gpt.py", "--bug", "rope"))
    assert (fault["launch"]["number"], fault["launch"]["counters"]) == (361, {"step": 30})
    assert (fault["diagnosis"]["buffer"]["shape"], fault["diagnosis"]["coordinates"][0] >= 128) == ([128, 32], True)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shutil.move(fault["capture"], elsewhere / "k.launch")
    result = as_json("replay", "k.launch", "-ex", "warp indices", cwd=elsewhere)
    (again,) = result["faults"]
    assert [again[key] for key in ("line", "block", "thread")] == [fault[key] for key in ("line", "block", "thread")]
    assert (again["launch"]["counters"], "past the end" in result["commands"][0]["output"]) == ({"step": 30}, True)
    assert cudafault("replay", "k.launch", "--export", "repro", cwd=elsewhere).returncode == 0
    cc(elsewhere / "repro" / "replayer.c", "-o", elsewhere / "repro" / "replayer", "-ldl")
    crashed = run([elsewhere / "repro" / "replayer"])
    assert (crashed.returncode, "CUDA_ERROR_ILLEGAL_ADDRESS" in crashed.stderr) == (1, True)


def test_a_graph(watched):
    fault = watched(*python("graph.py", 70))
    assert (fault["line"], fault["launch"]["graph"]["replay"], fault["diagnosis"]["root"]["line"]) == (40, 65, 15)


def test_a_spawned_worker(watched):
    fault = watched(*python("workers.py"), flags=["--guard-before"])
    assert (fault["line"], fault["rank"], fault["diagnosis"]["loaded"][0]["value"]) == (89, "1", -100)


def test_a_rank_of_torchrun(watched):
    fault = watched(*TORCHRUN, WORKLOADS / "ranks.py")
    assert fault["diagnosis"]["cause"] == "past-end"
    assert (fault["line"], fault["rank"], fault["launch"]["number"]) == (77, "1", 5)
    assert fault["diagnosis"]["index"] >= fault["diagnosis"]["length"]


def test_a_watched_torchrun_job_runs_once_and_keeps_its_status(tmp_path):
    done = cudafault("watch", "--guard", "--out", tmp_path, "--", *TORCHRUN, WORKLOADS / "ranks.py")
    steps = done.stdout.count("step")  # the ranks' words can interleave
    assert (done.returncode, steps, "kernels.py:77" in done.stderr) == (1, 8, True)


def test_a_tile_copy(watched):
    fault = watched(*python("tma.py"))
    assert fault["diagnosis"]["label"] == "its descriptor has 1024 rows, but the buffer holds 1000"
    assert (fault["block"][0], fault["thread"]) == (15, [0, 0, 0])


def test_an_offset_that_wraps_in_a_large_tensor(watched):
    fault = watched(*python("wide_logits.py"))
    row, column = fault["block"][0], fault["diagnosis"]["index"] - (fault["block"][0] * 128256 - (1 << 32))
    assert (row >= 16744, 0 <= column < 128256) == (True, True)


def test_a_library_with_no_lines_in_pytorchs_own_pool(watched, build, tmp_path):
    build(WORKLOADS / "paged_decode.cu", "release", "-shared", "-Xcompiler", "-fPIC", name="libpaged_decode.so")
    fault = watched(sys.executable, shutil.copy(WORKLOADS / "paged_decode.py", tmp_path), flags=())
    assert (fault["block"][1], fault["launch"]["counters"]["step"], fault["diagnosis"]["index"] < 0) == (3, 12, True)


def test_a_last_store_is_never_lost(watched, build):
    program = build(FAULTS / "last_store.cu", "lineinfo")
    found = [watched(program) for _ in range(20)]
    assert {(fault["thread"][0], fault["diagnosis"]["index"]) for fault in found} == {(77, FAR)}


@pytest.mark.parametrize(
    ("name", "flags", "index"),
    [
        ("variables", [], FAR + 27),
        ("table", [], FAR),
        ("pinned", [], FAR),
        ("async", ["--guard"], FAR),
        ("cooperative", [], FAR),
        ("cluster", [], FAR),
    ],
)
def test_what_a_launch_needs_besides_its_arguments(name, flags, index, watched, build):
    fault = watched(build(REPLAYED, "lineinfo"), name, flags=flags)
    assert (fault["thread"][0], fault["diagnosis"]["index"]) == (9, index)


def test_the_writer_is_found_on_replays(watched, build):
    root = watched(build(REPLAYED, "lineinfo"), "written")["diagnosis"]["root"]
    assert (root["kind"], root["line"], "evidence is strong" in str(root)) == ("kernel-write", 15, True)


def test_threads_that_memcheck_cannot_see_on_a_replay_are_allowed_for(build):
    result = as_json("run", "--", build(REPLAYED, "lineinfo"), "padding")
    (fault,) = result["faults"]
    assert (fault["diagnosis"]["length"], fault["pattern"][:8], len(result["runs"])) == (30, "at least", 1)


def test_a_replay_has_the_true_bounds(build, tmp_path):
    cudafault("capture", "--kernel", ".", "--out", tmp_path / "k.launch", "--", build(REPLAYED, "lineinfo"), "slack")
    (fault,) = as_json("replay", tmp_path / "k.launch")["faults"]
    assert (fault["thread"], fault["diagnosis"]["index"], fault["diagnosis"]["length"]) == ([30, 0, 0], 30, 30)


def test_a_launch_that_passes_only_because_its_indices_were_left_out_is_not_clean(build, tmp_path):
    flags = ["--kernel", "plain", "--capture-limit", 0, "--out", tmp_path / "k.launch"]
    assert cudafault("capture", *flags, "--", build(REPLAYED, "lineinfo"), "async").returncode == 0
    result = as_json("replay", tmp_path / "k.launch")
    assert (result["verdict"], "on zeros" in result["notices"][0]["message"]) == ("inconclusive", True)


@pytest.mark.parametrize(("name", "index"), [("overwritten", FAR), ("appending", 1000)])
def test_a_launch_that_overwrote_its_inputs_is_captured_before_it_runs(name, index, build):
    result = as_json("run", "--", build(REPLAYED, "debug"), name)
    assert 0 <= result["faults"][0]["diagnosis"]["index"] - index < 1000
    assert (result["stop"]["replayed"], len(result["runs"])) == (True, 2)


def test_memory_that_cannot_be_captured_gives_no_false_stop(build, tmp_path):
    done = cudafault("watch", "--out", tmp_path / "out", "--", build(REPLAYED, "lineinfo"), "heap")
    assert ("No stop on a replay" in done.stderr, "using_heap" in done.stderr, done.returncode) == (True, True, 1)
    assert as_json("explain", tmp_path / "out")["faults"][0]["diagnosis"]["index"] is None


@pytest.mark.parametrize(
    ("name", "limit"),
    [("embedding", "table has 50 rows"), ("cross_entropy", "there are 50 classes"), ("gather", "has size 50")],
)
def test_the_index_behind_an_assert_in_pytorch(name, limit):
    result = as_json("run", "--", sys.executable, PROGRAMS / "bad_indices.py", name)
    label = result["faults"][0]["diagnosis"]["label"]
    assert (label.startswith("ids[37, 4] is 61"), label.endswith(limit), len(result["runs"])) == (True, True, 1)


def test_an_assert_in_triton_is_one_fault_on_its_own_line(watched):
    fault = watched(*python("compiled.py"))
    assert (fault["kind"], fault["launch"]["counters"]) == ("assert", {"step": 5})
    assert "0 <= tmp" in str(fault["diagnosis"])


def test_quick_gets_the_same_answer(build):
    program = build(FAULTS / "late_gather.cu", "lineinfo")
    results = [as_json("run", *flags, "--", program) for flags in ([], ["--quick"])]
    answers = [(r["faults"][0]["thread"], r["faults"][0]["diagnosis"]["index"], len(r["runs"])) for r in results]
    assert answers == [(answers[0][0], 1003, 1)] * 2


def test_a_fix_is_checked(build, tmp_path):
    source = tmp_path / "off_by_one.cu"
    shutil.copy(FAULTS / source.name, source)
    broken = build(source, "lineinfo", name="broken")
    file = as_json("run", "--out", tmp_path / "out", "--", broken)["faults"][0]["capture"]
    assert as_json("replay", file, "--with", broken)["faults"][0]["diagnosis"]["index"] == 1000
    source.write_text(source.read_text().replace("i <= n", "i < n"))
    mended = build(source, "lineinfo", name="fixed")
    fixed = as_json("replay", file, "--with", mended)
    assert (fixed["verdict"], categories(fixed)) == ("clean", ["coverage"])
    assert as_json("replay", file, "--no-gate", "--with", mended)["verdict"] == "inconclusive"


def test_a_captured_launch_under_another_tool(build, tmp_path):
    program = build(FAULTS / "other_tools.cu", "lineinfo")
    assert cudafault("capture", "--kernel", ".", "--out", tmp_path / "k.launch", "--", program, "race").returncode == 0
    (fault,) = as_json("replay", tmp_path / "k.launch", "--tool", "racecheck")["faults"]
    assert (fault["diagnosis"]["cause"], fault["user_frame"]["line"]) == ("race", 10)


def test_a_kernel_of_cublas_is_captured(tmp_path):
    code = "import torch; x = torch.full((512, 512), 3.0, device='cuda', dtype=torch.half); print((x @ x).sum())"
    file = tmp_path / "k.launch"
    done = cudafault("capture", "--kernel", "gemm|nvjet", "--out", file, "--", sys.executable, "-c", code)
    assert done.returncode == 0, done.stderr
    import numpy as np

    with zipfile.ZipFile(file) as zipped, np.load(file) as arrays:
        pieces = json.loads(zipped.read("manifest.json"))["pieces"]
        assert any((arrays[piece["file"]].view("float16") == 3).all() for piece in pieces if piece["size"] == 1 << 19)
    assert as_json("replay", file)["verdict"] == "clean"


def test_the_plugin_and_the_guide_take_a_capture(watched, build, debugger, tmp_path):
    file = watched(build(FAULTS / "late_gather.cu"))["capture"]
    (result,) = in_gdb(debugger, f"fault load {file}", "fault run --json", "warp next").results
    assert (result["stop"]["replayed"], result["faults"][0]["diagnosis"]["index"]) == (True, 1003)
    with Terminal("guide", file, cwd=tmp_path, NO_COLOR="1") as terminal:
        assert "1003" in terminal.expect("[Enter: look]")
        assert "1003" in terminal.enter("warp print id")
        assert terminal.finish("quit") == 1


@pytest.mark.parametrize("edit", ["kernel", "child"])
def test_an_edited_graph(edit, watched, build):
    fault = watched(build(PROGRAMS / "edited_graph.cu", "lineinfo"), edit)
    assert (fault["launch"]["graph"]["replay"], fault["diagnosis"]["length"]) == (3, 128)
    assert (fault["diagnosis"]["cause"], fault["diagnosis"]["index"] in range(128, 140)) == ("past-end", True)


def test_a_debugger_that_dies_on_the_replay_is_named_as_the_reason(debugger, build, tmp_path):
    dying = tmp_path / "cuda-gdb"
    dying.write_text(f'#!/bin/sh\ncase "$*" in *--interpreter*) exit 1 ;; esac\nexec {debugger} "$@"\n')
    dying.chmod(0o755)
    result = as_json("run", "--cuda-gdb", dying, "--", build(FAULTS / "off_by_one.cu"))
    assert result["faults"][0]["diagnosis"]["evidence"] == "report"
    assert any(notice["message"].startswith("No stop on a replay, because") for notice in result["notices"])
