"""Tests the plugin itself: loading, help, errors and host programs."""

import re
import shutil

import pytest

from cudagdb_helpers.commands import catalog
from helpers.paths import LOGS, PLUGIN, ROOT, WORKLOADS, log_for
from helpers.running import as_json, in_gdb, run

LOAD = f"fault load {log_for('off_by_one.debug')}"


def test_loads_twice_from_a_bare_copy_anywhere(each_debugger, tmp_path):
    for folder in ("plugin", "cudagdb_helpers"):
        shutil.copytree(ROOT / folder, tmp_path / "a clone" / folder)
    source = f"source {tmp_path}/a clone/plugin/plugin.py"
    where = (
        "python import sys; print([m.__file__ for m in sys.modules.values() if m.__name__ == 'cudagdb_helpers'], "
        "[p for p in sys.path if 'clone' in p])"
    )
    done = run(
        [
            "env",
            "-u",
            "PYTHONPATH",
            each_debugger,
            "-nx",
            "-batch",
            "-ex",
            source,
            "-ex",
            LOAD,
            "-ex",
            source,
            "-ex",
            where,
            "-ex",
            "fault list",
        ],
        env={"CUDAFAULT_DEBUG": ""},
        cwd="/",
    )
    assert (done.returncode, done.stdout.count("saxpy"), done.stderr) == (0, 2, "")
    assert "a clone/cudagdb_helpers/__init__.py'] []" in done.stdout


def test_plugin_code_runs_on_python_38_with_the_standard_library_alone(python38, debugger):
    listing = (
        "python import sys; print(*[m.__file__ for n, m in sys.modules.items() if n.startswith('cudagdb_helpers')])"
    )
    files = in_gdb(debugger, LOAD, listing).stdout.splitlines()[-1].split()
    pure = [
        re.sub(r".*/(cudagdb_helpers.*)\.py", r"\1", file).replace("/", ".")
        for file in files
        if not re.search("/(debugger|commands)/|__init__", file)
    ]
    script = f"""
import {", ".join(pure)}
for file in {[*files, str(PLUGIN)]}: compile(open(file).read(), file, "exec")
from cudagdb_helpers.diagnosis.explain.pipeline import Evidence, explain
from cudagdb_helpers.render.result import result_of
from cudagdb_helpers.reports.reading import read_file
from cudagdb_helpers.source.locate import Sources
for name in ("triton_unmasked", "numba_guard", "late_gather.debug"):
    result = result_of(explain(Evidence(Sources(["{ROOT}/examples"]), read_file("{LOGS}/%s.memcheck.log" % name))))
    print(result["faults"][0]["diagnosis"]["expression"])
"""
    done = run([python38, "-S", "-B", "-c", script])
    assert done.stdout.splitlines() == ["tl.load(x + offsets)", "values[i]", "rows[id]"], done.stderr


def test_every_command_has_help_and_completes(each_debugger):
    commands = [
        f"{verb} {command.name}{tail}"
        for command in catalog.COMMANDS
        for verb, tail in (("help", ""), ("complete", " --js"))
    ]
    said = in_gdb(each_debugger, *commands).stdout
    for command in catalog.COMMANDS:
        assert f"Example: {command.name} {command.example}".strip() in said
        assert f"{command.name} --json\n" in said


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fault load /no/such", "No such file"), ("fault load /dev/null", "empty"), ("fault load /bin/sh", "binary"),
        ("fault select 9", "no fault 9"), ("fault select x", "Expected a number"), ("fault at nowhere", "Usage"),
        ("fault break index", "Unexpected"), ("fault break if i = 3", "== compares"), ("fault run", "No program"),
        ("warp indices", "No GPU thread"), ("warp print", "at least one"), ("warp next 0", "Expected a number"),
        ("fault frob", "Unknown subcommand"),
    ],
)  # fmt: skip
def test_a_bad_command_is_one_line_fails_the_batch_and_loses_nothing(command, message, debugger):
    done = in_gdb(debugger, LOAD, command, "fault list --json", command)
    assert done.returncode == 1
    assert [message in line for line in done.stderr.splitlines() if not line.startswith("debug: ")] == [True, True]
    assert len(done.results[0]["faults"]) == 1


def test_a_failed_command_ends_a_script(debugger, tmp_path):
    (tmp_path / "script").write_text(f"source {PLUGIN}\nfault select 1\necho reached\n")
    done = run([debugger, "-batch", "-x", tmp_path / "script"])
    assert (done.returncode, done.stdout) == (1, "")


def test_paste_is_only_text(debugger, tmp_path):
    pasted = log_for("off_by_one.debug").read_text() + "shell touch ran\nend\n"
    (listed,) = in_gdb(debugger, "fault paste --json", input=pasted, cwd=tmp_path).results
    assert listed["faults"][0]["thread"] == [232, 0, 0]
    assert not (tmp_path / "ran").exists()


def test_paste_at_a_terminal_is_not_ended_by_the_logs_own_line(debugger):
    from helpers.terminal import Terminal

    with Terminal("-nx", "-q", "-ix", PLUGIN, command=[debugger]) as terminal:
        terminal.expect("(cuda-gdb)")
        terminal.enter("fault paste", until="on a line of its own")
        terminal.enter(
            "end\r" + log_for("off_by_one.debug").read_text().replace("\n", "\r") + "end",
            until="* 1  Out-of-bounds read",
        )
        assert terminal.finish() == 0


def test_names_from_a_log_stay_text(debugger, tmp_path):
    name = 'k$_shell("touch ran")&#10;shell touch ran&#10;"\'\u009b2J'
    xml = (LOGS / "off_by_one.debug.memcheck.xml").read_text().replace("saxpy", name).replace("off_by_one.cu", name)
    (tmp_path / "log").write_text(xml)
    done = in_gdb(
        debugger, "fault load log", "fault break", "fault run", "fault explain", program=["/bin/true"], cwd=tmp_path
    )
    assert "Breakpoint 1" in done.said
    assert "\u009b" not in done.said
    assert not (tmp_path / "ran").exists()


def test_armed_before_run_and_disarmed_by_delete(each_debugger):
    done = in_gdb(
        each_debugger,
        LOAD,
        "fault break index i=1000",
        "run",
        "info breakpoints",
        "fault status --json",
        "delete 1",
        "fault status --json",
        program=["/bin/true"],
    )
    assert "off_by_one_cu_9_block_3_0_0_thread_232_0_0_i_is_1000" in done.stdout
    assert [status["armed"] for status in done.results] == [True, False]


def test_a_program_that_ends_without_the_stop_says_why(each_debugger):
    done = in_gdb(each_debugger, LOAD, "fault run --json", program=["/bin/sh", "-c", "exit 7"])
    assert (done.returncode, done.results[0]["stop"]["state"]) == (1, "no-device-debugging")
    assert "exit status 7" in done.results[0]["stop"]["message"]


@pytest.mark.parametrize("version", ["debugger", "old_debugger"])
def test_recover_interrupts_first_then_restarts_keeping_the_fault(version, request, host_program):
    debugger = request.getfixturevalue(version)
    program = host_program('#include <unistd.h>\nint main() { if (access("ran", 0)) sleep(60); }')
    commands = (
        LOAD,
        "fault break",
        "starti",
        "continue &",
        "fault status --json",
        "shell mkdir -p ran",
        *["fault recover --json"] * 2,
    )
    status, *recoveries = in_gdb(debugger, *commands, program=[program], cwd=program.parent).results
    assert status["state"] in ("running", "stuck")
    assert any(recovered["restarted"] for recovered in recoveries)
    assert (recoveries[-1]["state"], recoveries[-1]["armed"]) == ("not-started", True)


def test_warp_print_is_in_the_selected_frame_and_leaves_an_odd_lane_alone(debugger, core):
    commands = (
        f"target cudacore {core('late_gather.debug.stopped')}",
        "cuda block 3 thread 77",
        "up",
        "warp print ids[i] --json",
    )
    (printed,) = in_gdb(debugger, *commands).results
    assert printed["location"] == "gather, late_gather.cu:14"
    assert [(run["first"], run["last"]) for run in printed["runs"]] == [(0, 3), (4, 12), (13, 13), (14, 31)]


def test_fault_run_asks_before_it_ends_a_program(debugger, host_program):
    from helpers.terminal import Terminal

    with Terminal("-nx", "-q", "-ix", PLUGIN, "-ex", "start", host_program("int main() {}"), command=[debugger]) as t:
        t.expect("(cuda-gdb)")
        t.enter("fault run", until="(y or n)")
        t.enter("n", until="left as it is")
        t.enter("fault status", until="Stopped on the host")


def test_a_run_with_no_report_leaves_the_environment_as_it_was(debugger, host_program):
    program = host_program('#include <stdlib.h>\nint main() { return getenv("CUDAFAULT_JOURNALS") ? 5 : 6; }')
    done = in_gdb(debugger, "fault run --json", "run", program=[program])
    assert "exit status 5" in done.results[0]["stop"]["message"]
    assert "exited with code 06" in done.said


def test_the_armed_fault_is_kept_and_that_is_said(debugger):
    clean = next(LOGS.glob("clean.*memcheck.log"))
    done = in_gdb(debugger, LOAD, "fault break index i=1000", "fault select 1", f"fault load {clean}", "info break")
    assert "loaded before are kept" in done.said
    assert "i_is_1000" in done.said


def test_a_packed_dump_is_offered_once_it_is_unpacked(debugger, watched_folder):
    def offered():
        return in_gdb(debugger, f"fault load --json {watched_folder}").results[0]["notices"][-1]["next"]

    (dump,) = watched_folder.rglob("driver.core.*")
    run(["gzip", "-1", dump])
    assert run(["sh", "-c", offered()]).returncode == 0
    assert offered() == f"target cudacore {dump}"


def test_a_watched_folder_gives_its_journal_and_names_its_dump(debugger, watched_folder):
    loaded = in_gdb(debugger, f"fault load --json {watched_folder}", f"fault load {watched_folder.parent}")
    assert "has no kernel fault from `cudafault watch`" in loaded.stderr
    opening = loaded.results[0]["notices"][-1]["next"]
    commands = (f"set cudafault source {WORKLOADS}", f"fault load {watched_folder}", opening, "fault explain --json")
    (fault,) = in_gdb(debugger, *commands).results[0]["faults"]
    assert fault == as_json("explain", "--source", WORKLOADS, watched_folder)["faults"][0]
    assert (fault["rank"], fault["launch"]["number"], fault["diagnosis"]["length"]) == ("1", 5, 128000)
