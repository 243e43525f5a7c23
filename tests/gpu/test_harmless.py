"""On a GPU, our settings neither hide a fault nor cause one, and a look leaves a job running."""

import json
import os
import signal
import subprocess
import sys

import pytest

from cudagdb_helpers.model.events import Ending
from cudagdb_helpers.recorder.folder import listing_of
from helpers.paths import FAULTS, PROGRAMS, ROOT, SILENT, WORKLOADS
from helpers.running import CUDAFAULT, as_json, cudafault, run

pytestmark = pytest.mark.gpu


def python(name, *arguments):
    return [sys.executable, WORKLOADS / name, *arguments]


def test_a_launch_that_starts_early_still_does(build):
    (fault,) = as_json("run", "--", build(WORKLOADS / "early_start.cu", "lineinfo", "-g"))["faults"]
    assert (fault["line"], fault["diagnosis"]["length"], fault["launch"]["line"]) == (11, 256, 27)
    assert (fault["diagnosis"]["root"]["kind"], "choose" in fault["diagnosis"]["root"]["summary"]) == (
        "not-awaited",
        True,
    )


def test_an_overrun_of_a_jax_array():
    (fault,) = as_json("run", "--", *python("pallas_bag.py"))["faults"]
    assert (fault["block"][0], fault["diagnosis"]["length"], fault["launch"]["number"]) == (41, 4096 * 128, 4)
    assert fault["diagnosis"]["loaded"][0]["value"] == 4096
    call = fault["launch"]["graph"]["replayed"]
    assert (fault["user_frame"]["line"], call["line"], fault["diagnosis"]["root"]["line"]) == (15, 49, 41)
    assert "ids_ref[41, 5]" in str(fault["diagnosis"]["details"])
    assert fault["launch"]["counters"] == {"step": 3}


def test_a_correct_jax_program_is_clean():
    code = """if True:
        import os; os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "bfc"
        os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = ".05"  # Other tests share the GPU.
        import jax, jax.numpy as jnp, numpy as np
        step = jax.jit(jax.grad(lambda w, x: jnp.tanh(x @ w).sum()))
        for n in range(4): print(float(step(jnp.ones((53, 7)), jnp.asarray(np.ones((37, 53), "float32"))).sum()))
    """
    result = as_json("run", "--", sys.executable, "-c", code)
    outcomes = [one["outcome"][:6] for one in result["runs"] if "itself crashed" not in one["outcome"]]
    assert (result["verdict"], outcomes) == ("clean", ["passed"] * 4)


def test_an_overrun_in_a_compiled_models_graph():
    (fault,) = as_json("run", "--", *python("compiled_rope.py", "reduce-overhead"))["faults"]
    assert (fault["diagnosis"]["cause"], fault["diagnosis"]["length"]) == ("past-end", 512 * 32)
    assert (fault["launch"]["graph"]["replay"], fault["launch"]["counters"]) == (5, {"chunk": 5})
    assert fault["diagnosis"]["loaded"][0]["expression"].startswith("pos[2, ")
    assert "compiled_rope.py:38" in fault["diagnosis"]["root"]["details"][0]


def test_initcheck_sees_into_pytorchs_pool():
    fault = as_json("run", "--tool", "initcheck", "--", sys.executable, SILENT / "split_decode.py")["faults"][0]
    assert (fault["line"], fault["diagnosis"]["cause"], fault["launch"]["number"]) == (28, "uninitialized", 2)


def alone_and_guarded(tmp_path, *parts):
    program = [sys.executable, PROGRAMS / "pytorch_pool.py", *parts]
    runs = run(program), cudafault("watch", "--guard", "--out", tmp_path, "--", *program)
    print(*(done.stdout + done.stderr[-3000:] for done in runs))
    return (json.loads(done.stdout) for done in runs)


def test_pytorchs_pool_works_under_guards(tmp_path):
    alone, guarded = alone_and_guarded(tmp_path, "sizes", "own_pool", "out_of_memory", "side_streams")
    native, ours = alone.pop("sizes"), guarded.pop("sizes")
    assert (guarded, alone["own_pool"]) == (alone, [True, False])
    assert [ours[name] for name in ("weights", "peak")] == pytest.approx([native["weights"], native["peak"]], abs=4)


def test_graph_trees_train_the_same_under_guards(tmp_path):
    alone, guarded = alone_and_guarded(tmp_path, "graph_trees")
    assert (guarded, alone["graph_trees"][1] > 0) == (alone, True)


def test_guards_never_wait_for_a_kernel_that_waits_for_the_host(build, tmp_path):
    program = build(PROGRAMS / "waits_for_host.cu", "lineinfo")
    done = cudafault("watch", "--guard", "--", program, "churn", cwd=tmp_path, timeout=30)
    assert (done.returncode, done.stdout) == (0, "no error\n")


@pytest.mark.parametrize(
    ("name", "waits"), [("input", [(11, "poll")]), ("parked", [(19, "poll"), (23, "earlier-kernel")])]
)
def test_a_look_explains_waiting_kernels_and_leaves_them_running(name, waits, build, tmp_path):
    command = [*CUDAFAULT, "watch", "--out", tmp_path, "--", build(PROGRAMS / "waits_for_host.cu", "lineinfo"), name]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            watcher.stdout.readline()
            (fault,) = as_json("look", tmp_path)["faults"]
        finally:
            said = watcher.communicate("go\n", timeout=20)[0]
    assert [(row["frame"]["line"], row["on"]) for row in fault["waiting"]] == waits
    assert (fault["diagnosis"]["cause"], watcher.returncode, said) == ("unknown", 0, "no error\n")


def test_the_users_own_dump_is_left_where_they_want_it_and_explained(build, tmp_path):
    own = {
        "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": 1,
        "CUDA_COREDUMP_FILE": "own.%p",
        "CUDA_ENABLE_CPU_COREDUMP_ON_EXCEPTION": 0,
    }
    program = build(FAULTS / "int_overflow.cu", "lineinfo")
    own["CUDA_COREDUMP_GENERATION_FLAGS"] = "skip_global_memory,skip_constbank_memory"
    done = cudafault("watch", "--out", "out", "--", program, cwd=tmp_path, env=own)
    assert (done.returncode, "int_overflow.cu:7" in done.stderr) == (-signal.SIGABRT, True), done.stderr
    (process,) = listing_of(next((tmp_path / "out").iterdir())).processes.values()
    os.unlink(tmp_path / f"own.{process.pid}")
    assert process.ending == Ending.ABORTED_BY_DRIVER
    assert "its dump is missing" in str(as_json("explain", tmp_path / "out")["notices"])
