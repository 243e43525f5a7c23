"""Tests the plugin against awkward names, the user's gdb settings and child processes."""

import json
import random
import shutil

from cudagdb_helpers import api
from cudagdb_helpers.model.errors import FaultError
from cudagdb_helpers.runner.gdb import mi
from cudagdb_helpers.runner.gdb.session import configure
from helpers.answers import categories
from helpers.paths import FAULTS, log_for
from helpers.running import cudafault, in_gdb


def test_no_name_runs_as_a_command(debugger, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pieces = [
        "\nshell touch ran\n",
        "\r!touch ran",
        '"',
        "'",
        "\\",
        " ",
        "$(touch ran)",
        "`touch ran`",
        ";",
        "|",
        "#",
        "é",
        "%",
        ":",
        "\x1b[2J",
        "~",
    ]
    generator, loaded = random.Random(17), 0
    with mi.connect(debugger, 60, print) as session:
        for number in range(60):
            folder = tmp_path / f"{number}{''.join(generator.choices(pieces, k=3))}"
            folder.mkdir()
            log = shutil.copy(log_for("off_by_one.debug"), folder / folder.name)
            try:
                configure(session, [str(log)], api.Options(sources=[str(folder)]), 1)
                loaded += 1
            except FaultError as error:
                assert "line break" in str(error)
    assert (loaded > 30, list(tmp_path.rglob("ran"))) == (True, [])


def test_the_users_gdb_settings_change_no_answer(debugger, core):
    commands = (
        f"target cudacore {core('late_gather.debug.stopped')}",
        f"directory {FAULTS}",
        f"fault load {log_for('late_gather.debug')}",
    )
    asked = ("fault explain --json", "warp indices --json")
    odd = (
        "set radix 16",
        "set print address off",
        "set backtrace limit 1",
        "set language fortran",
        "set print pretty on",
    )
    done = in_gdb(debugger, *commands, *asked, *odd, *asked, "show input-radix")
    assert json.dumps(done.results[:2]) == json.dumps(done.results[2:])
    assert done.results[0]["faults"][0]["diagnosis"]["index"] == 1003
    assert "is 16" in done.said


def test_fault_run_moves_to_the_child_that_calls(debugger, stand_in_environment, job, tmp_path):
    """With no GPU the child runs to its end, but under the debugger, and the launcher can then be started again."""
    code = """
        call("cuInit", 0)
        is_free = "TracerPid:\\t0\\n" in open("/proc/self/status").read()
        print(f"rank {os.environ['RANK']} {'free' if is_free else 'traced'}")
        launch("crash", 0, 0, 0)
    """
    _, *worker = job(code)
    cudafault("watch", "--guard", "--out", "out", "--", *worker, cwd=tmp_path, env={**stand_in_environment, "RANK": 1})
    (tmp_path / "launch.sh").write_text('for rank in 0 1; do RANK=$rank "$@" & done; wait')
    (journal,) = tmp_path.glob("out/*/*.journal")
    done = in_gdb(
        debugger,
        f"fault load {journal}",
        "fault run --json",
        "fault run --json",
        program=["/bin/sh", "launch.sh", *worker],
        **job.options,
    )
    assert (done.stdout.count("rank 0 free"), done.stdout.count("rank 1 traced")) == (2, 2)
    assert all("child" in categories(result) for result in done.results)


def test_a_kernels_error_that_the_debugger_missed_is_told(debugger, job, tmp_path):
    """The stand-in driver loads nothing into cuda-gdb, so the plugin is told that there was GPU code."""
    module = "__import__('sys').modules['cudagdb_helpers.debugger.session']"
    pretend = f"python gdb.events.exited.connect(lambda _: setattr({module}.session, 'saw_gpu_code', True))"
    _, *program = job("launch('fine' if os.path.exists('ran') else 'crash', 0, 0, 0); call('cuCtxSynchronize')")
    commands = f"set cudafault journals {tmp_path}", pretend, "fault run --json", "shell touch ran", "fault run --json"
    results = in_gdb(debugger, *commands, program=program, **job.options).results
    assert ["did fail (Illegal Address)" in result["stop"]["message"] for result in results] == [True, False]
