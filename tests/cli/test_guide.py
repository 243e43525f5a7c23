"""Tests the guide, in a real terminal of 80 columns."""

import json
import os
import re
import shlex
import signal
import time

import pexpect
import pytest

from helpers.paths import CORES, FAULTS, REPORTS, WORKLOADS, log_for
from helpers.running import as_json, processes_mentioning
from helpers.terminal import Terminal

LOG, DUMP = log_for("off_by_one.debug"), CORES / "off_by_one.debug.stopped.core.xz"


def start(terminal, python, sign):
    """Begin a long command, and wait until cuda-gdb is in it."""
    terminal.enter(f"python import time; open({str(sign)!r}, 'w').close(); {python}", until="working")
    while not sign.exists():
        time.sleep(0.05)


def test_enter_alone_walks_through_a_dump(debugger, tmp_path):
    with Terminal("guide", "--source", FAULTS, LOG, DUMP, cwd=tmp_path, NO_COLOR="1") as terminal:
        first = terminal.expect("[Enter: look]")
        assert "(cuda-gdb) fault run" in first
        assert "^^^^ x[1000], but x holds 1000 floats" in first
        terminal.expect("dump | block (3,0,0) thread (232,0,0)")
        assert "oooooooo X~~~~~~~ ~~~~~~~~ ~~~~~~~~" in terminal.enter()
        assert "0x7ffdd3e00fa0" in terminal.enter()
        assert "look" in terminal.enter("help")
        assert "[Enter: quit]" in terminal.text
        assert terminal.finish("") == 1
    assert not re.search(rb"\x1b\[[\d;]*\b(3[1-7]|9[1-7])m", terminal.raw)


def test_commands_completion_interrupt_recovery_and_replay(debugger, tmp_path):
    with Terminal("guide", "--source", FAULTS, LOG, DUMP, cwd=tmp_path) as terminal:
        terminal.expect("[Enter: look]")
        assert "No symbol" in terminal.enter("print nope")
        assert "-8..0" in terminal.enter("watch i - n")
        terminal.type("print blockI\t", same_line=True)
        terminal.expect("print blockIdx")
        assert "x = 3" in terminal.enter()
        start(terminal, "time.sleep(60)", tmp_path / "started")
        terminal.type("\x03", same_line=True)
        terminal.expect("] >")
        replay = terminal.enter("save my.gdb")
        assert "exists" in terminal.enter("save my.gdb")
        pid = int(re.search(r"pid (\d+)", terminal.enter("python import os; print('pid', os.getpid())"))[1])
        os.kill(pid, signal.SIGKILL)
        assert "Starting it again" in terminal.enter("print i")
        assert "= 1000" in terminal.enter("print i")
        assert terminal.finish() == 1
    assert "Saved 2 command" in replay
    assert f"--source={FAULTS}" in (tmp_path / "my.gdb").read_text()
    words = shlex.split((tmp_path / "my.gdb").read_text().splitlines()[0])[3:]
    assert [command["error"] for command in as_json(*words, cwd=tmp_path)["commands"]] == [None, None]
    assert not processes_mentioning(tmp_path)


def test_the_selected_frame_and_the_script_outlast_other_steps(debugger, tmp_path):
    files = log_for("late_gather.debug"), CORES / "late_gather.debug.stopped.core.xz"
    with Terminal("guide", "--source", FAULTS.parent, *files, cwd=tmp_path) as terminal:
        terminal.expect("[Enter: look]")
        assert "rows[id]" in terminal.enter("list")
        terminal.enter("up")
        assert "5568..5599" in terminal.enter("warp print i")
        terminal.enter("again")
        assert "Saved 3 commands" in terminal.enter("save")
        assert terminal.finish() == 1


def test_from_nothing_paste_a_log_and_pick_a_fault(debugger):
    with Terminal("guide") as terminal:
        terminal.expect("[Enter: paste a log]")
        terminal.enter(until="on a line of its own")
        terminal.enter(
            "end\r" + (REPORTS / "mpirun-two-ranks-interleaved.log").read_text().replace("\n", "\r") + "end",
            until="type a number",
        )
        assert "in apply_land_mask" in terminal.enter("2", until="[Enter: quit]")
        assert terminal.finish("") == 1


def test_nothing_that_is_typed_hangs_or_ends_the_session(debugger, tmp_path):
    (tmp_path / "deaf.py").write_text("import time\ntry:\n    time.sleep(60)\nexcept KeyboardInterrupt:\n    pass\n")
    (tmp_path / "reads.gdb").write_text("shell trap '' INT; touch reading; cat >/dev/null\n")
    with Terminal("guide", "--source", FAULTS, LOG, DUMP, cwd=tmp_path) as terminal:
        terminal.expect("[Enter: look]")
        assert "own terminal" in terminal.enter("pi")
        assert "own terminal" in terminal.enter("shell")
        assert "EOFError" in terminal.enter("python input()")
        assert "No such file" in terminal.enter("save ~nouser/x")
        assert "42" in terminal.enter("shell cat; echo $((6 * 7))")
        start(terminal, "exec(open('deaf.py').read())", tmp_path / "started")
        terminal.type("\x03", same_line=True)
        terminal.expect("] >")
        assert "Saved 1 command" in terminal.enter("save")
        terminal.enter("source reads.gdb", until="working")
        while not (tmp_path / "reading").exists():
            time.sleep(0.05)
        for _ in range(2):
            terminal.type("\x03", same_line=True)
            time.sleep(0.3)
        terminal.expect("Ctrl-C restarts cuda-gdb")
        terminal.type("\x03", same_line=True)
        assert "Starting it again" in terminal.expect("] >")
        assert "= 1000" in terminal.enter("print i")
        assert terminal.finish() == 1


@pytest.mark.parametrize(("ending", "is_busy"), [(signal.SIGTERM, False), (signal.SIGHUP, True)])
def test_a_signal_ends_the_session_and_its_debugger(ending, is_busy, debugger, tmp_path):
    (tmp_path / "tmp").mkdir()
    with Terminal("guide", LOG, DUMP, cwd=tmp_path, TMPDIR=str(tmp_path / "tmp")) as terminal:
        terminal.expect("[Enter: look]")
        pid = int(re.search(r"pid (\d+)", terminal.enter("python import os; print('pid', os.getpid())"))[1])
        if is_busy:
            start(terminal, "time.sleep(60)", tmp_path / "started")
        terminal.child.kill(ending)
        terminal.child.expect(pexpect.EOF, timeout=30)
        assert terminal.child.wait() == 128 + ending
    assert (os.path.exists(f"/proc/{pid}"), list((tmp_path / "tmp").glob("cudafault-*"))) == (False, [])


def test_a_watched_folder_is_opened_at_its_first_failure(debugger, watched_folder):
    with Terminal("guide", "--source", WORKLOADS, watched_folder) as terminal:
        assert "table_ptr holds 128000 elements" in terminal.expect("[Enter: look]")
        assert "launch 5 of this kernel" in terminal.enter("fault launch")
        assert terminal.finish() == 1


def test_a_folder_with_only_a_result_shows_it(debugger, tmp_path):
    (tmp_path / "result.json").write_text(json.dumps(as_json("explain", LOG)))
    with Terminal("guide", tmp_path) as terminal:
        assert "Out-of-bounds read in saxpy" in terminal.expect("[Enter: quit]")
        assert terminal.finish("") == 1


def test_a_program_is_searched_and_can_be_run_again_after_a_fix(debugger, job, tmp_path):
    program = job('launch("crash", 0, 0, 0); exit(call("cuCtxSynchronize"))')
    with Terminal("guide", *program, cwd=tmp_path, NO_COLOR="1", **job.options["env"]) as terminal:
        assert "in crash" in terminal.expect("[Enter: again]")
        job('launch("fixed", 0, 0, 0); exit(call("cuCtxSynchronize"))')
        assert "Verdict: clean" in terminal.enter()
        assert terminal.finish("") == 0
