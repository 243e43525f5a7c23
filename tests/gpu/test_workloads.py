"""PyTorch, Triton and multi-process programs: the search, the stop in the right launch and process, and `watch`."""

import re
import shutil
import sys

import pytest

from cudagdb_helpers.recorder.folder import timelines_in
from helpers.paths import FAULTS, REALISTIC, WORKLOADS
from helpers.running import as_json, cudafault, in_gdb, processes_mentioning, run

pytestmark = pytest.mark.gpu
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2]


def python(name, *arguments):
    return [sys.executable, WORKLOADS / name, *arguments]


def stopped(*program):
    result = as_json("run", "--", *program)
    (fault,) = result["faults"]
    assert (result["stop"]["confirmed"], fault["diagnosis"]["evidence"]) == (True, "live")
    return fault, fault["diagnosis"], fault["launch"]


def test_a_training_step():
    fault, diagnosis, launch = stopped(*python("gpt.py", "--bug", "rope"))
    assert (fault["line"] in (13, 14), launch["number"], launch["line"], launch["counters"]) == (
        True,
        361,
        15,
        {"step": 30},
    )
    assert (diagnosis["buffer"]["shape"], diagnosis["coordinates"][0] >= 128) == ([128, 32], True)
    assert "seq_len = 136" in diagnosis["root"]["summary"]
    assert f"pos = {diagnosis['coordinates'][0]} = token % seq_len" in str(diagnosis["details"])
    assert diagnosis["next"].startswith("seq_len is 136 in this launch, but ")


def test_workers():
    fault, diagnosis, launch = stopped(*python("workers.py"))
    assert (fault["line"], fault["rank"], launch["number"], diagnosis["loaded"][0]["value"]) == (89, "1", 7, -100)
    assert diagnosis["root"]["kind"] == "host-copy"


def test_torchrun(tmp_path):
    fault, _, launch = stopped(sys.executable, *TORCHRUN, WORKLOADS / "ranks.py", tmp_path)
    assert (fault["line"], fault["rank"], launch["number"]) == (77, "1", 5)
    assert not processes_mentioning(tmp_path)


def test_the_first_overrun_and_its_writer(build, tmp_path):
    build(WORKLOADS / "paged.cu", "lineinfo", "-shared", "-Xcompiler", "-fPIC", name="libpaged.so")
    fault, diagnosis, _ = stopped(sys.executable, shutil.copy(WORKLOADS / "paged.py", tmp_path))
    assert "append_kv" in fault["frames"][-1]["function"]
    assert (diagnosis["root"]["kind"], diagnosis["root"]["line"]) == ("kernel-write", 16)


def test_a_graph():
    fault, diagnosis, launch = stopped(*python("graph.py", 70))
    assert (fault["line"], launch["graph"]["replay"], launch["line"]) == (40, 65, 14)
    assert (diagnosis["root"]["kind"], diagnosis["root"]["line"]) == ("kernel-write", 15)


def test_a_masked_copy():
    fault, diagnosis, launch = stopped(*python("matmul.py"))
    assert (fault["line"], launch["number"], diagnosis["length"]) == (56, 3, 532480)
    assert "b_ptrs += BK * stride_bk ran" in str(diagnosis["details"])


@pytest.mark.parametrize("workers", [0, 2])
def test_pytest(workers):
    flags = ["-p", "no:cacheprovider", "--numprocesses", workers]
    fault, diagnosis, _ = stopped(sys.executable, "-m", "pytest", *flags, WORKLOADS / "test_ops.py")
    assert (fault["line"], diagnosis["length"], fault["process"]["test"][-20:]) == (30, 768, "test_rmsnorm[48-768]")


def test_a_pool_that_reuses_a_block_too_early():
    diagnosis = as_json("run", "--quick", "--", *python("streams.py"))["faults"][0]["diagnosis"]
    assert (diagnosis["root"]["kind"], "record_stream" in diagnosis["next"]) == ("freed", True)


@pytest.mark.parametrize(
    ("program", "line", "label"),
    [
        (
            python("gpt.py", "--bug", "token", "--at", 12),
            58,
            r"ids\[5, 77] is 5003, but self.wte.weight has 5,000 rows",
        ),
        (python("compiled.py"), 12, r"positions\[\d, \d+] is 1[23]\d, but self.wpe.weight has 128 rows"),
    ],
    ids=["eager", "compiled"],
)
def test_an_assert(program, line, label):
    (fault,) = as_json("run", "--", *program)["faults"]
    assert (fault["kind"], fault["user_frame"]["line"]) == ("assert", line)
    assert re.fullmatch(label, fault["diagnosis"]["label"])
    assert re.search(r"assert\(.*\) failed at \w+\.\w+:\d+", str(fault["diagnosis"]["details"]))


def test_a_tile_copy(tmp_path):
    (fault,) = as_json("run", "--quick", "--out", tmp_path, "--", *python("tma.py"))["faults"]
    assert (fault["line"], fault["diagnosis"]["label"]) == (
        69,
        "its descriptor has 1024 rows, but the buffer holds 1000",
    )


@pytest.mark.parametrize(
    "program", [python("libraries.py"), python("transformer.py", 2, "graph")], ids=["libraries", "graph"]
)
def test_guards_change_no_result(program, tmp_path):
    runs = [
        run(program),
        *(cudafault("watch", flag, "--out", tmp_path, "--", *program) for flag in ("--guard", "--guard-before")),
    ]
    print(*(done.stderr[-1500:] for done in runs))
    results = {done.stdout.split("RESULT")[1].split("ms/step")[-1].split("peak")[0][:-3] for done in runs}
    assert ([done.returncode for done in runs], len(results)) == ([0, 0, 0], 1)


def test_a_correct_graph_is_clean():
    assert as_json("run", "--", *python("graph.py", 60))["verdict"] == "clean"


@pytest.mark.parametrize(
    ("program", "number"), [(python("matmul.py"), 3), (python("gpt.py", "--bug", "rope"), 361)], ids=["matmul", "gpt"]
)
def test_from_a_log_in_the_plugin(program, number, debugger, tmp_path):
    unpooled = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    run(["compute-sanitizer", "--padding", 4096, "--log-file", tmp_path / "log", *program], env=unpooled)
    (result,) = in_gdb(debugger, f"fault load {tmp_path}/log", "fault run --json", program=program).results
    assert (result["stop"]["confirmed"], result["faults"][0]["launch"]["number"]) == (True, number)


def test_whichever_thread_faults(build):
    fault, diagnosis, _ = stopped(build(REALISTIC / "radix_select.cu", "lineinfo"))
    assert (fault["line"], diagnosis["index"] >= 256, diagnosis["length"]) == (31, True, 256)


@pytest.mark.parametrize(("name", "shape"), [("numba_guard", [1000]), ("cupy_raw", [20, 30])])
def test_other_frameworks_arrays(name, shape):
    _, diagnosis, _ = stopped(sys.executable, FAULTS / f"{name}.py")
    assert (diagnosis["buffer"]["dtype"], diagnosis["buffer"]["shape"]) == ("float32", shape)


def test_jax_is_guarded(tmp_path):
    code = "import jax.numpy as jnp; x = jnp.ones((37, 53)); print(int((x @ x.T).sum()))"
    done = cudafault("watch", "--guard", "--out", tmp_path, "--", sys.executable, "-c", code + "; exit(5)")
    (process,) = (timeline.process for timeline in timelines_in(next(tmp_path.iterdir())) if timeline.process.launches)
    assert (done.returncode, done.stdout, process.guarded_peak > 0) == (5, f"{37 * 37 * 53}\n", True)


@pytest.mark.skipif(not shutil.which("mpirun"), reason="no mpirun")
def test_mpirun(build):
    programs = [build(FAULTS / f"{name}.cu", "lineinfo") for name in ("clean", "late_gather")]
    fault, diagnosis, _ = stopped(
        "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 1, programs[0], ":", "-n", 1, programs[1]
    )
    assert (fault["rank"], diagnosis["index"]) == ("1", 1003)


def test_quarantine_traps_a_use_after_free(build):
    result = as_json("run", "--quick", "--quarantine", "--", build(FAULTS / "use_after_free.cu", "lineinfo"))
    assert (result["faults"][0]["line"], result["faults"][0]["diagnosis"]["cause"]) == (4, "stale-pointer")
