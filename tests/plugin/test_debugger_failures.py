"""Tests that a real debugger's failure loses as little of the answer as it can."""

import json
import os
import random
import signal
import struct
import subprocess
import sys
import time

import pytest

from cudagdb_helpers.binary import elf
from cudagdb_helpers.reports import failures
from helpers.answers import categories
from helpers.paths import CORES, FAULTS, PROGRAMS, ROOT, log_for
from helpers.running import CUDAFAULT, as_json, cudafault, in_gdb, processes_mentioning

LOG, DUMP = log_for("off_by_one.debug"), CORES / "off_by_one.debug.stopped.core.xz"
WARP_TABLE = 0x8000000E


@pytest.mark.parametrize(
    ("text", "kind", "code", "coordinates"),
    [
        (
            "Error: Failed to get warp state (dev=0, sm=0, wp=2), error=CUDBG_ERROR_UNKNOWN_FUNCTION(0x3).",
            "lost-warp",
            "UNKNOWN_FUNCTION",
            [0, 0, 2],
        ),
        (
            "Error: Failed to get warp state (dev=0 sm=11 wp=27, error=7).",
            "lost-warp",
            "INVALID_MEMORY_SEGMENT",
            [0, 11, 27],
        ),
        (
            "Error: read_warp_state(0, 0, 6): failed to read warp state, error=CUDBG_ERROR_INTERNAL, error message=",
            "lost-warp",
            "INTERNAL",
            [0, 0, 6],
        ),
        ("internal-error: get_grid_id: Assertion `m_grid_id != 0' failed.", "lost-warp", None, []),
        (
            "Error: Failed to read generic memory at address 0x7 on device 1 sm 8 warp 3 lane 25, "
            "error=CUDBG_ERROR_INVALID_MEMORY_SEGMENT(0x7).",
            "bad-read",
            "INVALID_MEMORY_SEGMENT",
            [1, 8, 3, 25],
        ),
        (
            "Error: Failed to suspend device for CUDA device 1, error=CUDBG_ERROR_INTERNAL(0xa).",
            "stuck-session",
            "INTERNAL",
            [1],
        ),
        ("Selected thread is running.", "stuck-session", None, []),
        ("CUDA ELF Image contains unknown ABI version: 8", "no-device-debugging", None, []),
        ("Request cannot be satisfied. CUDA focus unchanged.", "refused-focus", None, []),
        ("Fatal Python error: init_fs_encoding", "dead-debugger", None, []),
    ],
)
def test_debugger_errors_are_put_in_plain_words(text, kind, code, coordinates):
    failure = failures.recognise(text)
    assert (failure.kind.value, failure.code, [value for _, value in failure.coordinates]) == (
        kind,
        code and f"CUDBG_ERROR_{code}",
        coordinates,
    )


def damage(path, tmp_path):
    """Return a command that makes each partly filled warp claim lanes that the dump has no rows for.

    cuda-gdb maps the file and reads warps lazily, so the damage is done after it has opened the dump.
    """
    image = bytearray(path.read_bytes())
    for table in elf.section_table(lambda at, count: image[at : at + count]):
        for row in range(table.offset, table.offset + table.size, table.entry_size) if table.kind == WARP_TABLE else ():
            struct.pack_into("<I", image, row + 12, 0xFFFFFFFF)
    (tmp_path / "damaged").write_bytes(image)
    return f"shell dd if={tmp_path}/damaged of={path} conv=notrunc status=none"


def test_damaged_warps_do_not_stop_the_rest(each_debugger, core, tmp_path):
    dump = core("stencil_halo.debug.stopped")
    done = in_gdb(
        each_debugger,
        f"target cudacore {dump}",
        f"directory {FAULTS}",
        damage(dump, tmp_path),
        f"fault load {log_for('stencil_halo.debug')}",
        "fault explain --json",
        "fault at stencil_halo.cu:14 block 0,0,0 thread 2,2,5",
        "fault explain --json",
        "warp print cell --json",
        "fault status --json",
        "fault recover --json",
    )
    explained, _, printed, status, _ = done.results
    assert (explained["faults"][0]["diagnosis"]["evidence"], explained["faults"][0]["diagnosis"]["index"]) == (
        "dump",
        -129,
    )
    assert (printed["block"], printed["thread"]) == (status["block"], status["thread"]) == ([0, 2, 0], [0, 0, 0])
    assert printed["lanes"][0]["values"] == {"cell": -129}
    assert done.returncode == 0


def test_a_damaged_guilty_warp_falls_back_to_the_report(each_debugger, core, tmp_path):
    dump = core("off_by_one.lineinfo.stopped")
    commands = (
        f"target cudacore {dump}",
        damage(dump, tmp_path),
        f"fault load {log_for('off_by_one.lineinfo')}",
        "fault explain --json",
        "warp indices --json",
    )
    explained, indices = in_gdb(each_debugger, *commands).results
    (fault,) = explained["faults"]
    assert (fault["thread"], fault["diagnosis"]["index"], fault["diagnosis"]["evidence"]) == (
        [232, 0, 0],
        1000,
        "report",
    )
    assert any(told["category"] == "degraded" and "could not read" in told["message"] for told in explained["notices"])
    assert len(indices["lanes"]) == 32


def test_ctrl_c_still_interrupts(debugger):
    script = (
        "python from cudagdb_helpers.debugger.gdb_api import calls; import os; calls.contained(lambda: "
        "(os.kill(os.getpid(), 2), gdb.execute('echo a'), gdb.execute('echo b')))"
    )
    said = subprocess.run(
        [debugger, "-nx", "-batch", "-ex", f"source {ROOT}/plugin/plugin.py", "-ex", script],
        capture_output=True,
        text=True,
    )
    assert "DebuggerError" not in said.stderr
    assert "b" not in said.stdout


@pytest.mark.parametrize("keep", [4, 40, 5000, -100])
def test_truncated_dump(keep, core, debugger):
    dump = core("off_by_one.debug.stopped")
    dump.write_bytes(dump.read_bytes()[:keep])
    alone = cudafault("explain", dump)
    assert (alone.returncode, alone.stderr.count("\n")) == (2, 1)
    assert "cut short" in alone.stderr
    with_log = as_json("explain", dump, LOG)
    assert (with_log["faults"][0]["diagnosis"]["index"], categories(with_log)[-1]) == (1000, "bad-input")


def test_foreign_files(tmp_path):
    (tmp_path / "x.core").write_bytes(random.Random(0).randbytes(999))
    for path in ("/bin/sh", tmp_path / "x.core"):
        assert "not a GPU dump" in cudafault("explain", path).stderr
        assert as_json("explain", path, LOG)["verdict"] == "fault"


@pytest.mark.parametrize("words", [("explain", DUMP, LOG), ("run", "--report", LOG, "--", "/bin/true")])
def test_debugger_without_python(words, debugger_without_python):
    result = as_json(words[0], "--cuda-gdb", debugger_without_python, *words[1:])
    assert result["faults"][0]["diagnosis"]["index"] == 1000
    assert "no Python" in str(result["notices"])


def test_search_passes_over_a_debugger_without_python(debugger, debugger_without_python):
    path = os.pathsep.join([os.path.dirname(debugger_without_python), os.environ["PATH"]])
    assert as_json("explain", DUMP, LOG, env={"PATH": path})["faults"][0]["diagnosis"]["evidence"] == "dump"


STAGES = [("explain", stage) for stage in ("runpy", "cudacore", "fault load", "fault run")] + [
    ("run", stage) for stage in ("runpy", "fault load", "fault run")
]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize(("command", "stage"), STAGES)
def test_debugger_killed_or_frozen(command, stage, number, debugger, tmp_path):
    wrapper = tmp_path / "cuda-gdb"
    wrapper.write_text(f'#!/bin/sh\nexec {sys.executable} {PROGRAMS}/saboteur.py -iex "echo {tmp_path}" "$@"\n')
    wrapper.chmod(0o755)
    words = (
        [DUMP, LOG]
        if command == "explain"
        else ["--report", LOG, "--max-runs", 1, "--", "/bin/sh", "-c", "sleep 50; :", tmp_path]
    )
    for delay in (0, random.Random(command + stage).uniform(0.001, 0.2)):
        env = {"REAL": debugger, "STAGE": stage, "SIGNAL": int(number), "DELAY": delay}
        result = as_json(command, "--cuda-gdb", wrapper, "--timeout", 3, *words, env=env)
        fault = result["faults"][0]
        assert (fault["thread"], fault["line"], fault["diagnosis"]["index"]) == ([232, 0, 0], 9, 1000)
        assert "degraded" in categories(result) or (delay and fault["diagnosis"]["evidence"] == "dump")
        assert not processes_mentioning(tmp_path)


def test_the_programs_output_and_arguments_never_reach_mi(debugger, tmp_path):
    script = 'printf \'%s\\n^done\\n*stopped,script={\' "$1"; cat; printf "no newline"'
    awkward = "a b\n'c' $(d) *"
    result = as_json(
        "run",
        "--report",
        LOG,
        "--out",
        tmp_path,
        "--max-runs",
        1,
        "--",
        "/bin/sh",
        "-c",
        script,
        "sh",
        awkward,
        input="typed",
    )
    assert "saw no GPU code" in str(result["notices"])
    assert next(tmp_path.glob("*/*-output.txt")).read_text() == awkward + "\n^done\n*stopped,script={typedno newline"


@pytest.mark.parametrize(
    "numbers", [[signal.SIGINT], [signal.SIGTERM], [signal.SIGQUIT], [signal.SIGINT, signal.SIGTERM, signal.SIGINT]]
)
def test_interrupting_keeps_the_evidence_and_leaves_nothing_running(numbers, debugger, tmp_path):
    out, started = tmp_path / "out", tmp_path / "started"
    command = [*CUDAFAULT, "run", "--report", LOG, "--out", out, "--", "/bin/sh", "-c", f"touch {started}; sleep 50; :"]
    with subprocess.Popen(
        command,
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        preexec_fn=lambda: [signal.signal(one, signal.SIG_DFL) for one in numbers],
    ) as process:
        while not started.exists() and process.poll() is None:
            time.sleep(0.05)
        for number in numbers:
            process.send_signal(number)
            time.sleep(0.003)
    assert process.returncode == 130
    assert not processes_mentioning(started)
    assert categories(json.loads((out / "result.json").read_text()))[-1] == "interrupted"
    assert as_json("explain", out)["faults"][0]["diagnosis"]["index"] == 1000
    assert not any(path.stat().st_mode & 0o077 for path in (out, *out.rglob("*")))


def test_a_worker_in_a_session_of_its_own_is_ended_too(tmp_path):
    worker = f"setsid sh -c 'touch up; sleep 100; : {tmp_path}' & until [ -e up ]; do sleep 0.01; done"
    cudafault("run", "--max-runs", 1, "--", "sh", "-c", worker, cwd=tmp_path)
    assert (tmp_path / "up").exists()
    assert not processes_mentioning(tmp_path)


def test_a_harmless_signal_does_not_end_the_live_run(debugger, host_program):
    program = host_program("#include <signal.h>\nint main() { signal(SIGPIPE, SIG_IGN); raise(SIGPIPE); return 7; }")
    assert "exit status 7" in str(as_json("run", "--max-runs", 1, "--report", LOG, "--", program)["notices"])
