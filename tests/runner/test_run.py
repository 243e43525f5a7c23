"""Tests the search, `watch` and what they keep, with programs that run on the stand-in driver."""

import os
import shlex
import sys

import pytest

from cudagdb_helpers.model.runs import Program, Purpose, RunSpec
from cudagdb_helpers.runner.execute import sanitizer_flags
from helpers.answers import categories
from helpers.running import as_json, cudafault, run


def names(result):
    return [run["name"].replace("with guards ", "").replace(" each buffer", "") for run in result["runs"]]


@pytest.mark.parametrize(("guard", "runs"), [(2, 3), (0, 4)])
def test_the_search_ends_at_the_first_run_that_faults(guard, runs, job):
    code = f"""
        for step in range(3):
            launch("fine", 0, 0, 0)
        launch("crash" if guard == {guard} else "fine", 0, 0, 0)
        launch("victim", 0, 0, 0)
    """
    result = as_json("run", "--quick", *job(code), **job.options)
    (fault,) = result["faults"]
    assert (fault["function"], fault["launch"]["line"], fault["launch"]["number"]) == ("crash", 4, 1)
    assert names(result)[: runs - 1] == ["after", "before", "the program alone"][: runs - 1]
    assert len(result["runs"]) == runs


def test_clean_says_what_was_not_covered(job):
    result = as_json("run", "--quick", *job('launch("fine", make("cuMemAlloc_v2", 64), 0, 0)'), **job.options)
    assert (result["verdict"], categories(result)) == ("clean", ["coverage"])
    assert "Not checked: shared and local memory" in result["notices"][0]["message"]


@pytest.mark.parametrize(
    ("code", "told"),
    [("call('cuInit', 0)", "no kernel was seen to run"), ("launch('big', 0, 0, 0, threads=2048)", "failed to launch")],
)
def test_nothing_checked_is_not_clean(code, told, job):
    result = as_json("run", "--quick", *job(code), **job.options)
    assert (result["verdict"], told in result["notices"][0]["message"]) == ("inconclusive", True)


def test_a_program_that_our_settings_break_is_not_blamed(job):
    result = as_json("run", "--quick", *job("launch('fine', 0, 0, 0); assert not guard"), **job.options)
    assert (result["verdict"], "program-failed" in categories(result)) == ("inconclusive", False)
    assert "may not work with memory pools off" in str(result["notices"])


def test_a_buffer_is_left_unguarded_if_sharing_it_with_its_guard_fails_the_program(job):
    code = "assert b'cufault' not in bytes(share(allocate(4000))), 'a ticket'; launch('fine', allocate(64), 0, 0)"
    result = as_json("run", "--quick", *job(code), **job.options)
    assert (result["verdict"], "1 allocation(s) had no guard" in str(result["notices"])) == ("clean", True)


def test_a_program_that_shares_new_sizes_and_fails_by_itself_is_not_rerun_for_ever(job):
    code = "share(allocate(os.getpid())); launch('fine', 0, 0, 0); exit(3)"
    result = as_json("run", "--quick", *job(code), **job.options)
    assert ("program-failed" in categories(result), len(result["runs"])) == (True, 6)


@pytest.mark.parametrize("name", ["wrapper", "nopadding"])
def test_a_wrappers_name_does_not_change_the_verdict(name, job, tmp_path):
    (tmp_path / name).write_text("#!/bin/sh\nexit 3\n")
    (tmp_path / name).chmod(0o755)
    result = as_json("run", "--quick", "--under", f"./{name}", *job("launch('fine', 0, 0, 0)"), **job.options)
    assert result["verdict"] == "tool-induced"


def with_sanitizer(records, job, folder):
    """No real sanitizer gives an unknown error, or runs without a GPU. This one writes a log and runs the program."""
    (folder / "log").write_text("".join(f"========= {line}\n" for line in ("COMPUTE-SANITIZER", *records)))
    (folder / "compute-sanitizer").write_text(
        f'#!/bin/sh\nwhile [ $# -gt 2 ]; do [ "$1" = --log-file ] && cp {folder}/log "$2"; shift; done\n'
        '[ $# -lt 2 ] || exec "$@"\n'
    )
    (folder / "compute-sanitizer").chmod(0o755)
    return {**job.options, "env": {**job.options["env"], "PATH": f"{folder}:{os.environ['PATH']}"}}


@pytest.mark.parametrize(
    ("records", "verdict"),
    [
        (["ERROR SUMMARY: 0 errors"], "clean"),
        (["ERROR SUMMARY: 3 errors"], "inconclusive"),
        (["A hazard of a new kind", "    on lane 3", "", "ERROR SUMMARY: 1 error"], "inconclusive"),
    ],
)
def test_errors_that_were_not_understood_are_not_clean(records, verdict, job, tmp_path):
    result = as_json("run", *job("launch('fine', allocate(64), 0, 0)"), **with_sanitizer(records, job, tmp_path))
    assert (result["verdict"], "memcheck" in str(result["runs"])) == (verdict, True)


def test_a_sanitizer_that_is_stuck_after_the_fault_is_not_waited_for(job, tmp_path):
    code = "launch('crash', 0, 0, 0); call('cuCtxSynchronize'); guard or __import__('signal').pause()"
    records = ["Invalid __global__ read of size 4 bytes", "    at crash()+0x10 in job.cu:4"]
    result = as_json(
        "run", "--max-runs", "3", "--tool", "initcheck", *job(code), **with_sanitizer(records, job, tmp_path)
    )
    assert result["runs"][0]["outcome"] == "ended early: it stalled after a kernel's fault"
    assert result["faults"][0]["line"] == 4


@pytest.mark.parametrize("is_alone_too", [False, True])
def test_a_hang_is_the_programs_only_if_it_comes_without_guards(is_alone_too, debugger, job):
    code = f"""
        launch("fine", allocate(64), 0, 0), call("cuCtxSynchronize")
        mutex = ctypes.create_string_buffer(64)
        for _ in range(2 if guard or {is_alone_too} else 0): ctypes.CDLL(None).pthread_mutex_lock(mutex)
    """
    result = as_json("run", "--quick", "--stall", "0.5", *job(code), **job.options)
    assert (result["verdict"], names(result)[-1]) == ("fault" if is_alone_too else "inconclusive", "the program alone")
    assert ("they may be the cause" in str(result["notices"])) != is_alone_too


CHILD = "from driver import *; launch('crash', 0, 0, 0); call('cuCtxSynchronize')"


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run(child, env=bare)",
        "subprocess.run(child, env={**bare, 'LD_PRELOAD': 'libm.so.6'}, close_fds=False)",
        "os.waitpid(os.posix_spawn(child[0], child, bare), 0)",
        "subprocess.run(['env', '-i', *(f'{name}={value}' for name, value in bare.items()), *child])",
    ],
)
def test_a_child_with_an_environment_of_its_own_is_recorded(start, job):
    code = f"""
        import subprocess, sys
        child, bare = [sys.executable, "-c", {CHILD!r}], {job.options["env"]!r}
        launch("fine", allocate(64), 0, 0), {start}
    """
    assert as_json("run", "--quick", *job(code), **job.options)["faults"][0]["function"] == "crash"


@pytest.mark.parametrize(
    "start",
    [
        "resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999)), subprocess.run(child)",
        "os.environ.pop('LD_PRELOAD'), os.system(shlex.join([*child[:2], child[2] + '; import time; time.sleep(1)']))",
    ],
)
def test_a_child_that_could_not_be_recorded_prevents_clean(start, job):
    code = f"""
        import resource, shlex, subprocess, sys
        child = [sys.executable, "-c", {CHILD!r}]
        launch("fine", allocate(64), 0, 0), {start}
    """
    result = as_json("run", "--quick", *job(code), **job.options)
    assert (result["verdict"], "could not be recorded" in str(result["notices"])) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("child", "verdict"),
    [("launch('crash', 0, 0, 0), os._exit(0)", "inconclusive"), ("time.sleep(1), launch('crash', 0, 0, 0)", "fault")],
)
def test_a_child_that_nothing_waits_for_is_not_passed_over(child, verdict, job):
    code = f"import time\nif not os.fork(): {child}, exit()\nlaunch('fine', allocate(64), 0, 0)"
    assert as_json("run", "--quick", *job(code), **job.options)["verdict"] == verdict


def test_initcheck_runs_with_pools_off(job, tmp_path):
    code = "open('pools', 'a').write(os.environ.get('CUDAFAULT_UNPOOLED', '0'))"
    options = with_sanitizer(["ERROR SUMMARY: 0 errors"], job, tmp_path)
    as_json("run", "--tool", "initcheck", "--max-runs", "1", *job(code), **options)
    assert (tmp_path / "pools").read_text() == "1"


@pytest.mark.parametrize(
    ("pattern", "filters"), [("saxpy|scale", ["kns=saxpy", "kns=scale"]), ("^sax.*", []), (None, [])]
)
def test_an_old_sanitizer_is_given_filters_that_it_takes(pattern, filters, old_sanitizer, tmp_path):
    spec = RunSpec(Program(("true",)), Purpose.ASKED, tool="memcheck")
    command = sanitizer_flags.command(old_sanitizer, spec, pattern, tmp_path / "log", None)
    done = run([*command, "true"])
    assert ([word for word in command if "=" in word], "Usage:" in done.stdout) == (filters, False)


def test_a_script_with_no_shebang_is_run(job, tmp_path):
    (tmp_path / "script").write_text(shlex.join(map(str, job("launch('crash', 0, 0, 0)")[1:])))
    (tmp_path / "script").chmod(0o755)
    assert as_json("run", "--quick", "--", "./script", **job.options)["verdict"] == "fault"


def test_an_empty_entry_stays_in_pythonpath(tmp_path):
    (tmp_path / "beside.py").write_text("")
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "job.py").write_text("import beside")
    command = ("watch", "--guard", "--", sys.executable, "elsewhere/job.py")
    assert cudafault(*command, cwd=tmp_path, env={"PYTHONPATH": ":/nowhere"}).returncode == 0


def test_guards_that_found_no_memory_cover_nothing(job):
    options = {**job.options, "env": {**job.options["env"], "STAND_IN_FREE_MIB": 1}}
    result = as_json("run", "--quick", *job("launch('fine', allocate(64), 0, 0)"), **options)
    assert (result["verdict"], "1 allocation(s) had no guard" in str(result["notices"])) == ("inconclusive", True)
