"""Hangs on a GPU: each is found by attaching to the running program, and nothing is left behind."""

import json
import os
import signal
import subprocess

import pytest

from cudagdb_helpers import api
from cudagdb_helpers.toolchain import tools
from helpers.paths import PROGRAMS, ROOT, line_of
from helpers.running import as_json, cudafault, in_gdb, processes_mentioning

pytestmark = pytest.mark.gpu

SAMPLES = ROOT / "examples" / "hangs"
LIMITS = ["--stall", "2", "--timeout", "25", "--max-runs", "2"]


def hang_of(program, *arguments, **options):
    result = as_json("run", *LIMITS, "--", program, *arguments, **options)
    text = api.render(result)
    (fault,) = result["faults"]
    assert (fault["kind"], fault["diagnosis"]["cause"]) == ("hang", "deadlock")
    assert len(text.splitlines()) <= 32
    assert not processes_mentioning(program)
    return fault, " ".join(text.split())


def rows(fault):
    return [(row["frame"]["line"], row["on"], row["threads"]) for row in fault["waiting"]]


@pytest.mark.parametrize("kind", ["lineinfo", "debug"])
def test_chained_wait(build, kind):
    fault, text = hang_of(build(SAMPLES / "chained_wait.cu", kind))
    assert (rows(fault)[0], fault["block"], fault["launch"]["number"]) == ((8, "poll", 2), [6, 0, 0], 1)
    assert sum(row["threads"] for row in fault["waiting"]) == 128
    assert "ready[5], which is 0" in text
    assert "block 5, which has exited" in text


@pytest.mark.parametrize("kind", ["lineinfo", "debug"])
def test_mbarrier_with_the_wrong_count(build, kind):
    fault, text = hang_of(build(SAMPLES / "barrier_count.cu", kind))
    assert rows(fault) == [(15, "mbarrier", 192)]
    assert "expects 128 arrivals, and has 96" in text


def test_a_barrier_has_its_name_and_its_call_site(build):
    source = PROGRAMS / "stages.cu"
    fault, text = hang_of(build(source, "lineinfo"))
    assert rows(fault) == [(line_of(source, "].pass()"), "mbarrier", 32)]
    assert "the barrier ring.ready[2] expects 1 arrival, and has 0" in text
    assert f"signalled at stages.cu:{line_of(source, '].signal()')}" in text


def test_bulk_copy_of_fewer_bytes_than_expected(build):
    if float(tools.ask("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader").split()[0]) < 9:
        pytest.skip("bulk copies need sm_90")
    fault, text = hang_of(build(SAMPLES / "expected_bytes.cu", "lineinfo"))
    assert rows(fault) == [(19, "mbarrier", 512)]
    assert "waits for 512 more bytes" in text


def test_barrier_in_divergent_code(build):
    fault, _ = hang_of(build(SAMPLES / "divergent_barrier.cu"))
    assert rows(fault) == [(9, "syncthreads", 40), (12, "warp-sync", 24)]


def test_full_gpu_at_a_hand_made_barrier(build):
    fault, text = hang_of(build(SAMPLES / "grid_barrier.cu", "lineinfo"))
    line, on, blocks = rows(fault)[0]
    assert (line, on, sum(row["threads"] for row in fault["waiting"])) == (10, "poll", 512 * blocks)
    assert f"{blocks:,} of the grid's 2,048 blocks are on the GPU" in text


def test_one_rank_stuck_among_waiting_peers(build):
    fault, text = hang_of(build(SAMPLES / "stuck_rank.cu", "lineinfo"))
    assert (fault["rank"], fault["user_frame"]["function"]) == ("1", "take_batch")
    assert sorted(row["rank"] for row in fault["waiting"]) == ["0", "1", "2"]
    assert "waits for its peers in meet" in text


def test_one_rank_skips_the_collective(build):
    fault, text = hang_of(build(SAMPLES / "stuck_rank.cu", "lineinfo"), "skips", env={"WORLD_SIZE": 3})
    assert fault["rank"] == "1"
    assert "Rank 1 has launched meet 1 time;" in text


def test_host_deadlock(build):
    fault, text = hang_of(build(SAMPLES / "host_deadlock.cu"))
    assert [thread["stack"][0]["line"] for thread in fault["host_threads"][:2]] == [23, 14]
    assert "No kernel is running" in text


def test_slow_kernel_finishes(build):
    program = build(SAMPLES / "slow.cu", "lineinfo")
    done = cudafault("run", "--json", "--stall", "2", "--max-runs", "1", "--", program, "8")
    result = json.loads(done.stdout)
    assert "is making progress in iterate" in done.stderr, done.stderr
    assert (result["faults"], result["runs"][0]["outcome"]) == ([], "passed")


def test_watch_lets_a_slow_kernel_finish(build, tmp_path):
    done = cudafault("watch", "--stall", "3", "--", build(SAMPLES / "slow.cu", "lineinfo"), "8", cwd=tmp_path)
    assert (done.returncode, done.stdout, "Looking at the job" in done.stderr) == (0, "no error\n", True), done.stderr


def test_watch_explains_a_hang(build, tmp_path):
    program = build(SAMPLES / "chained_wait.cu", "lineinfo")
    try:
        done = cudafault("watch", "--stall", "2", "--", program, cwd=tmp_path, timeout=20)
    except subprocess.TimeoutExpired as late:
        for pid in processes_mentioning(program):  # the job that this test started
            os.kill(pid, signal.SIGKILL)
        pytest.fail(str(late.stderr))
    assert (done.returncode, "ready[5], which is 0" in done.stderr) == (1, True), done.stderr
    assert not processes_mentioning(program)


def test_commands_after_an_interrupt(build, debugger):
    interrupt = "python import os; os.system(f'(sleep 6; kill -INT {pid}) &')"
    commands = ["starti", "python pid = gdb.selected_inferior().pid", interrupt, "continue"]
    program = build(SAMPLES / "chained_wait.cu", "lineinfo")
    waits, result = in_gdb(debugger, *commands, "warp waits --json", "fault explain --json", program=[program]).results
    assert rows(waits) == rows(result["faults"][0]) == [(8, "poll", 2), (13, "syncthreads", 126)]
    assert result["faults"][0]["diagnosis"]["evidence"] == "live"
