"""Takes launches out of jobs that run on the stand-in driver, and replays them there. No debugger can stop in those."""

import json
import os
import shutil
import signal
import stat
import subprocess
import zipfile

import pytest

from cudagdb_helpers.capture import archive
from helpers.answers import categories
from helpers.paths import ROOT
from helpers.running import CUDAFAULT, as_json, cudafault, processes_mentioning, run

START = """
load(b"// no code")
table, index = allocate(4000), allocate(64)
"""
WILD = 1 << 29  # an index that leaves any buffer of the stand-in's
FAULT = f"copy(index, {WILD}), launch('_Z6gatherPiPi', table, index), call('cuCtxSynchronize')"


@pytest.fixture
def watch(job, tmp_path):
    """Watch a job that goes on from START, and return how it ended. `.file` and `.capture` are what it left."""

    def watch_it(code, *flags, start=START):
        out = tmp_path / f"out-{len(list(tmp_path.glob('out-*')))}"
        flags = ["--cuda-gdb", shutil.which("false"), "--out", out, *flags]
        done = cudafault("watch", *flags, *job(start + code.replace("\n    ", "\n")), **job.options)
        print(done.stderr[-3000:])
        done.said, done.file = " ".join(done.stderr.split()), next(out.glob("*/*.launch"), None)
        if done.file:
            (folder := out / "unpacked").mkdir()
            done.capture = archive.unpack(str(done.file), folder).capture
        return done

    return watch_it


@pytest.fixture
def reproduce(job, cc, tmp_path):
    """Export a capture, build it as its reader is told to, and run it from another folder."""

    def run_it(file, **variables):
        folder = tmp_path / f"export-{len(list(tmp_path.glob('export-*')))}"
        assert cudafault("replay", file, "--export", folder).returncode == 0
        cc(folder / "replayer.c", "-o", folder / "replayer", "-ldl")
        return run([folder / "replayer"], env={**job.options["env"], **variables}, cwd="/")

    return run_it


def saved(file, address, size):
    with zipfile.ZipFile(file) as zipped:
        pieces = json.loads(zipped.read("manifest.json"))["pieces"]
        piece = next(piece for piece in pieces if 0 <= address - piece["start"] < piece["size"])
        return zipped.read(piece["file"])[128 + address - piece["start"] :][:size]


@pytest.mark.parametrize("flags", [["--guard"], []], ids=["guards", "own-memory"])
def test_a_fault_is_captured_and_the_job_gets_its_own_error(flags, watch, reproduce, tmp_path):
    done = watch(
        f"""
    unrelated = allocate(5000)
    copy(index, {WILD}), launch("_Z6gatherPiPi", table, index)
    print(table, index, call("cuCtxSynchronize"))
    exit(7)""",
        *flags,
    )
    table, index, error = map(int, done.stdout.split())
    assert (done.returncode, error, done.capture.error, done.capture.is_after_fault) == (7, 700, 700, True)
    assert set(done.capture.launch.buffers) == {(table, 4000), (index, 64)}
    assert saved(done.file, index, 4) == WILD.to_bytes(4, "little")
    assert (stat.S_IMODE(done.file.stat().st_mode), "only you can read it" in done.said) == (0o600, True)
    assert not list(tmp_path.rglob("*.core*")) + list(tmp_path.rglob("*.part"))
    replayed = reproduce(done.file)
    assert (replayed.returncode, "CUDA_ERROR_ILLEGAL_ADDRESS" in replayed.stderr) == (1, True)
    (fault,) = as_json("explain", done.file)["faults"]
    assert (fault["capture"], fault["launch"]["line"]) == (str(done.file), 6)


def test_the_wrong_gpu_is_told_which_is_needed(watch, reproduce):
    done = watch(FAULT)
    replayed = reproduce(done.file, STAND_IN_MAJOR=8)
    assert (replayed.returncode, "capability 9.0, and this machine's is 8.0" in replayed.stderr) == (2, True)


def test_a_table_of_pointers_is_followed(watch, reproduce):
    done = watch(
        f"""
    rows = allocate(8)
    copy(index, {WILD}), call("cuMemcpyHtoD_v2", rows, struct.pack("Q", index), 8)
    launch("_Z12chase_gatherPiPi", table, rows), call("cuCtxSynchronize")""",
        "--guard",
    )
    assert sorted(buffer.size for buffer in done.capture.launch.buffers) == [8, 64, 4000]
    assert reproduce(done.file).returncode == 1


def test_a_buffer_that_the_host_has_freed_since_the_launch_is_captured(watch):
    done = watch(
        f"""
    queue = stream()
    late = make("cuMemAllocAsync", 48, queue)
    copy(late, {WILD}), launch("_Z6gatherPiPi", table, late, stream=queue), call("cuMemFreeAsync", late, queue)
    call("cuCtxSynchronize")""",
        "--guard",
    )
    assert sorted(buffer.size for buffer in done.capture.launch.buffers) == [48, 4000]


def test_replays_decide_among_the_kernels_of_a_graph(watch):
    done = watch(
        f"""
    queue, good = stream(), allocate(32)
    def work():
        launch("_Z12first_gatherPiPi", table, good, stream=queue), launch("_Z4pokePii", index, {WILD}, stream=queue)
        launch("_Z13second_gatherPiPi", table, index, stream=queue), launch("_Z4tail", stream=queue)
    call("cuGraphLaunch", graph(queue, work), queue), call("cuCtxSynchronize")""",
        "--guard",
    )
    kernels = [(launch.kernel, launch.node) for launch in done.capture.launches]
    assert kernels == [("_Z13second_gatherPiPi", 2), ("_Z4pokePii", 1), ("_Z12first_gatherPiPi", 0)]


def test_replays_decide_within_a_burst_of_launches_that_left_no_marks(watch):
    done = watch(
        f"""
    good = allocate(32)
    copy(index, {WILD})
    for step in range(3000):
        launch("_Z6gatherPiPi", table, index if step == 2900 else good)
    call("cuCtxSynchronize")"""
    )
    (fault,) = as_json("explain", done.file)["faults"]
    assert (fault["launch"]["number"], fault["launch"]["counters"]) == (2901, {"step": 2900})


def test_a_copy_within_a_burst_does_not_put_the_blame_on_an_earlier_launch(watch):
    done = watch(
        f"""
    queue, value = c_uint64(stream()), ctypes.c_int()
    kernel = c_uint64(make("cuModuleGetFunction", load(b"// no code"), b"_Z6gatherPiPi"))
    words = (c_uint64 * 2)(table, index)
    given = (c_uint64 * 2)(ctypes.addressof(words), ctypes.addressof(words) + 8)
    for step in range(3000):
        value.value = {WILD} * (step >= 2900)
        library.cuMemcpyHtoDAsync_v2(c_uint64(index), byref(value), 4, queue)
        library.cuLaunchKernel(kernel, 2, 1, 1, 32, 1, 1, 0, queue, given, None)
    call("cuCtxSynchronize")"""
    )
    assert as_json("explain", done.file)["faults"][0]["launch"]["number"] == 2901


def test_a_suspect_whose_input_a_later_kernel_wrote_is_in_doubt(watch):
    done = watch(
        f"""
    queue = stream()
    def work():
        launch("_Z6gatherPiPi", table, index, stream=queue), launch("_Z4pokePii", index, {WILD}, stream=queue)
        launch("_Z6gatherPiPi", table, index, stream=queue)
    call("cuGraphLaunch", graph(queue, work), queue), call("cuCtxSynchronize")"""
    )
    assert "fault may have been in the later one" in done.said


@pytest.fixture
def one_call(cc, tmp_path):
    """Return code that defines `operate(milliseconds)`: one C call that makes the bad launch, sleeps and waits."""
    (tmp_path / "op.c").write_text(
        "int cuLaunchKernel(), cuCtxSynchronize(), usleep(); int op(void *f, void *a, void *b, int ms) {"
        "void *p[] = {&a, &b}; cuLaunchKernel(f, 1, 1, 1, 32, 1, 1, 0, 0L, p, 0L);"
        "while (ms--) usleep(1000); return cuCtxSynchronize(); }"
    )
    cc("-std=gnu11", "-shared", "-fPIC", tmp_path / "op.c", "-o", tmp_path / "libop.so")
    return f"""
    import functools, signal, threading, time
    copy(index, {WILD})
    kernel = make("cuModuleGetFunction", load(b"// no code"), b"_Z6gatherPiPi")
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    operate = functools.partial(ctypes.CDLL("./libop.so").op, *map(c_uint64, (kernel, table, index)))"""


def test_a_launch_whose_call_has_not_returned_has_its_counters(watch, one_call):
    done = watch(one_call + "\nfor step in range(4, 5):\n  operate(0)")
    assert as_json("explain", done.file)["faults"][0]["launch"]["counters"] == {"step": 4}


def test_a_handler_that_runs_during_the_hand_over_still_ends_the_job(watch, one_call):
    code = "\nsignal.signal(signal.SIGALRM, lambda *_: exit(42)), signal.setitimer(0, 0.1), operate(300)\nprint('on')"
    done = watch(one_call + code)
    assert (done.returncode, done.stdout) == (42, "")


def test_a_thread_that_keeps_the_gil_and_gets_the_error_too_does_not_hang_the_job(watch, one_call):
    code = """
    def poll():
        while not ctypes.PyDLL("libcuda.so.1").cuEventQuery(0):
            until = time.perf_counter() + 0.012
            while time.perf_counter() < until: pass
    threading.Thread(target=poll).start()
    operate(0), exit(7)"""
    assert [watch(one_call + code).returncode for _ in range(4)] == [7] * 4


def test_a_job_may_close_the_library_that_its_module_came_from(watch, cc, tmp_path):
    (tmp_path / "image.c").write_text("unsigned image[64] = {0xba55ed50, 0x100001, 16};")
    cc("-shared", "-fPIC", tmp_path / "image.c", "-o", tmp_path / "libimage.so")
    start = """
import _ctypes
holder = ctypes.CDLL("./libimage.so")
load(ctypes.addressof(ctypes.c_char.in_dll(holder, "image"))), _ctypes.dlclose(holder._handle)
"""
    done = watch("launch('_Z4tail'), launch('_Z5crashv'), exit(call('cuCtxSynchronize') == 700 and 5)", start=start)
    assert (done.returncode, done.file) == (5, None)


def test_a_launch_that_has_changed_its_input_is_noted(watch):
    done = watch(f"copy(index, {WILD}), launch('_Z11bump_gatherPiPi', table, index), call('cuCtxSynchronize')")
    assert [array.size for array in done.capture.changed] == [64]


def test_a_variable_has_the_value_that_kernels_gave_it(watch, reproduce, cubin_of, tmp_path):
    (source := tmp_path / "k.cu").write_text("__device__ int shift[2]; __global__ void count() { shift[0]++; }")
    (tmp_path / "k.cubin").write_bytes(cubin_of(source).image)
    done = watch(
        """
    table, index = allocate(4000), allocate(64)
    copy(index, 997)
    for _ in range(5):
        launch("_Z5countv"), launch("_Z13offset_gatherPiPi", table, index)
    call("cuCtxSynchronize")""",
        "--guard",
        start="load(open('k.cubin', 'rb').read())",
    )
    ((name, file),) = done.capture.launch.variables
    assert (name, zipfile.ZipFile(done.file).read(file)[128:132]) == ("shift", (3).to_bytes(4, "little"))
    assert reproduce(done.file).returncode == 1


def test_a_replay_that_does_not_fault_does_not_count(watch):
    code = f"copy(index, {WILD}), launch('_Z6gatherPiPi', table, index), ctypes.memset(index, 0, 4)"
    done = watch(code + "; exit(call('cuCtxSynchronize') == 700 and 5)")
    assert (done.returncode, done.file, "gather has not faulted again" in done.said) == (5, None, True)


def test_large_arrays_are_left_out_of_the_file(watch, reproduce):
    code = f"table = allocate(9 << 20); {FAULT}"
    done = watch(code, "--guard", "--capture-limit", 4, "--verbose")
    assert sorted(piece.block.size for piece in done.capture.pieces) == [64, 1 << 20]
    assert ("leaves out 8 MiB" in done.said, reproduce(done.file).returncode) == (True, 1)


def test_a_stopped_watcher_holds_the_job_up_for_a_while_only(job, tmp_path):
    code = """
        os.kill(os.getppid(), 19)
        launch("_Z5crashv")
        open("told", "w").write(str(call("cuCtxSynchronize")))
        os.kill(os.getppid(), 18)
    """
    variables = {**os.environ, **job.options["env"]}
    variables["PYTHONPATH"] += f"{os.pathsep}{ROOT}"
    with subprocess.Popen([*CUDAFAULT, "watch", *job(code)], env=variables, cwd=tmp_path) as watcher:
        try:
            assert (watcher.wait(60), (tmp_path / "told").read_text()) == (0, "700")
        finally:
            watcher.send_signal(signal.SIGCONT)


def test_ending_the_watcher_during_the_replay_keeps_the_jobs_status_and_hides_its_secrets(job, tmp_path):
    (slow := tmp_path / "slow-gdb").write_text(f"#!/bin/sh\nsleep 2; kill $(cat {tmp_path}/watcher); sleep 30\n")
    slow.chmod(0o755)
    code = f"{START}open('watcher', 'w').write(str(os.getppid())); {FAULT}; exit(7)"
    done = cudafault("watch", "--cuda-gdb", slow, "--out", "out", *job(code), "--token=abc123xyz", **job.options)
    (journal,) = tmp_path.glob("out/*/*.journal")
    assert (done.returncode, b"abc123xyz" in journal.read_bytes(), processes_mentioning(slow)) == (7, False, [])


def test_capture_takes_the_nth_launch_before_it_runs(job, reproduce, tmp_path):
    code = (
        START
        + "for step in range(9):\n    launch('_Z11bump_gatherPiPi', table, index), launch('_Z4tail')\nprint(index)"
    )
    done = cudafault("capture", "--kernel", "^bump", "--launch", 4, "--out", "k.launch", *job(code), **job.options)
    assert (done.returncode, "only you can read it" in done.stdout) == (0, True), done.stderr
    (tmp_path / "unpacked").mkdir()
    capture = archive.unpack(str(tmp_path / "k.launch"), tmp_path / "unpacked").capture
    index = min(capture.launch.buffers, key=lambda buffer: buffer.size)
    assert (saved(tmp_path / "k.launch", index.start, 1), capture.error, capture.is_after_fault) == (b"\3", None, False)
    assert (reproduce(tmp_path / "k.launch").returncode, processes_mentioning(tmp_path)) == (0, [])
    result = as_json("explain", tmp_path / "k.launch")
    assert (result["verdict"], categories(result)) == ("inconclusive", ["capture"])
    assert "(step = 3)" in result["notices"][0]["message"]


def test_capture_runs_a_graphs_earlier_kernels_first(job, tmp_path):
    code = START + (
        "queue = stream()\n"
        "def work():\n"
        "    launch('_Z4pokePii', index, 77, stream=queue), launch('_Z6gatherPiPi', table, index, stream=queue)\n"
        "call('cuGraphLaunch', graph(queue, work), queue)"
    )
    done = cudafault("capture", "--kernel", "gather", "--out", "k.launch", *job(code), **job.options)
    assert done.returncode == 0, done.stderr
    (tmp_path / "unpacked").mkdir()
    launch = archive.unpack(str(tmp_path / "k.launch"), tmp_path / "unpacked").capture.launch
    assert saved(tmp_path / "k.launch", min(launch.buffers, key=lambda buffer: buffer.size).start, 1) == bytes([77])


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        (["--kernel", "absent", "--out", "k.launch"], 3, "never came to a kernel that matches absent"),
        (["--kernel", "tail", "--launch", 2, "--out", "k.launch"], 3, "never came to launch 2"),
        (["--kernel", "(", "--out", "k.launch"], 2, "not a regular expression"),
        (["--kernel", "tail", "--launch", 0, "--out", "k.launch"], 2, "counts from 1"),
        (["--kernel", "tail", "--out", "job.py"], 2, "would be replaced"),
        (["--kernel", "tail", "--out", "absent/k.launch"], 2, "no such folder"),
    ],
)
def test_capture_says_why_it_took_nothing(flags, status, said, job, tmp_path):
    done = cudafault("capture", *flags, *job(START + "launch('_Z4tail')"), **job.options)
    assert (done.returncode, said in done.stderr, list(tmp_path.glob("*.launch"))) == (status, True, [])
