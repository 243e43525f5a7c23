"""`pytest --cudafault`, on suites that run on the stand-in driver. No debugger can stop in those."""

import os
import signal
import sys
import textwrap
import time

import pytest

from helpers.running import as_json, processes_mentioning, run
from helpers.suites import PLUGIN, run_suite

START = """
import os, struct, pytest
from driver import *

def gather(at, wait=True):
    load(b"// no code")
    table, index = allocate(4000), allocate(64)
    copy(index, at), launch("_Z6gatherPiPi", table, index)
    assert not wait or call("cuCtxSynchronize") == 0

def note(*words):
    if os.environ.get("CUDAFAULT_GUARD") != "2":
        print(*words, file=open("notes.txt", "a"))
"""
TWO_BUGS = """
@pytest.fixture(scope="session")
def model():
    note("set up", os.getpid())
    yield
    note("torn down", os.getpid())

@pytest.mark.parametrize("at", [0, 1000, 5])
def test_first(at, model): gather(at)

@pytest.mark.parametrize("at", [999, 1 << 29, 7])
def test_second(at, model): gather(at, wait=False)
"""


@pytest.fixture
def suite(stand_in_environment, tmp_path):
    def run_it(code, *words, **variables):
        (tmp_path / "test_kernels.py").write_text(START + textwrap.dedent(code))
        return run_suite(tmp_path, *words, env={**stand_in_environment, **variables})

    return run_it


def test_without_its_flag_it_does_nothing(suite, tmp_path):
    code = """
    def test_it():
        import sys
        assert "CUDAFAULT_JOURNALS" not in os.environ
        assert [name for name in sys.modules if "cudagdb_helpers." in name] == ["cudagdb_helpers.pytest_plugin"]
    """
    done = suite(code)
    assert (done.returncode, "cudafault =" in done.stdout, list(tmp_path.glob("cudafault-*"))) == (0, False, [])


def test_the_package_installs_it():
    assert PLUGIN == []


@pytest.mark.parametrize("words", [[], ["-n2"], ["-n2", "--dist=loadgroup"]], ids=" ".join)
def test_a_fault_fails_the_test_that_launched_it_and_the_rest_go_on(words, suite, tmp_path):
    done = suite(TWO_BUGS, "--cudafault", *words)
    assert (done.returncode, "2 failed, 4 passed" in done.last_line) == (1, True)
    assert done.failed == ["test_first[1000]", f"test_second[{1 << 29}]"]
    for name, capture in zip(done.failed, sorted(done.captures, key=os.path.getmtime), strict=True):
        assert "gather" in done.failures[name]
        assert any(os.path.basename(each) in done.failures[name] for each in done.captures)
        assert os.path.exists(capture)
    notes = [line.rsplit(" ", 1) for line in (tmp_path / "notes.txt").read_text().splitlines()]
    assert sorted(pid for what, pid in notes if what == "set up") == sorted(p for w, p in notes if w == "torn down")
    (out,) = tmp_path.glob("cudafault-*")
    assert as_json("explain", out)["verdict"] == "fault"
    assert not processes_mentioning(f"--junitxml={tmp_path}")


def test_selecting_and_stopping_at_the_first(suite):
    assert "1 failed, 2 passed, 3 deselected" in suite(TWO_BUGS, "--cudafault", "-k", "second").last_line
    assert "1 failed, 1 passed" in suite(TWO_BUGS, "--cudafault", "-x").last_line


def test_a_suite_with_no_fault_ends_as_it_would_have_and_leaves_nothing(suite, tmp_path):
    code = """
    @pytest.fixture(scope="module")
    def once(): note("set up")
    @pytest.fixture
    def broken(): raise KeyError("in a fixture")
    def test_passes(once, tmp_path): gather(3)
    def test_fails(once): print("said this"); assert 1 + 1 == 3
    def test_errs(broken): pass
    def test_warns(): __import__("warnings").warn("an old call", DeprecationWarning)
    @pytest.mark.skip
    def test_skipped(): pass
    @pytest.mark.xfail
    def test_expected(): assert False
    class TestInClass:
        def test_method(self, once): gather(4)
    """
    native, checked = suite(code, "-q"), suite(code, "-q", "--cudafault", "--basetemp=temporary")
    assert checked.last_line.rpartition(" in ")[0] == native.last_line.rpartition(" in ")[0]
    assert (checked.failed, "said this" in checked.stdout, "an old call" in checked.stdout) == (native.failed, 1, 1)
    assert "2 tests ran again" in checked.stdout
    assert ((tmp_path / "notes.txt").read_text(), list(tmp_path.glob("cudafault-*"))) == ("set up\n" * 2, [])


def test_output_that_is_not_captured_shows_once(suite):
    done = suite("def test_it(): gather(1), print('said' + ' this')", "--cudafault", "-s")
    assert (done.stdout.count("said this"), done.stdout.count("session starts")) == (1, 1)


def test_an_underrun_is_found_by_the_second_pass(suite):
    done = suite("def test_before(): gather(-1)\ndef test_fine(): gather(1)", "--cudafault")
    assert (done.failed, len(done.captures)) == (["test_before"], 1)


def test_a_test_that_kills_its_process_fails_alone(suite):
    done = suite("def test_dies(): os._exit(9)\ndef test_fine(): gather(1)", "--cudafault")
    assert (done.failed, "ended with status 9" in done.failures["test_dies"]) == (["test_dies"], True)
    assert "1 failed, 1 passed" in done.last_line


def test_only_its_own_marker_excuses_a_fault(suite):
    code = """
    @pytest.mark.xfail(reason="the tolerance")
    def test_expected(): gather(1000)
    @pytest.mark.cudafault_ignore
    def test_meant(): gather(1000, wait=False)
    def test_leaves(): gather(1000, wait=False), pytest.exit("enough", 0)
    def test_never(): pass
    """
    done = suite(code, "--cudafault")
    assert (done.failed, list(done.failures)[-1]) == (["test_expected", "test_leaves"], "test_leaves")
    assert done.returncode


def test_each_process_runs_the_same_tests_whatever_the_cache_and_the_order_of_a_set(suite, tmp_path):
    code = """
    @pytest.mark.parametrize("case", [(name,) for name in {"a", "b", "c", "bad", "d", "e", "f", "worse"}])
    def test_it(case): note(*case), gather(1000 if len(case[0]) > 1 else 0)
    """
    assert "2 failed, 6 passed" in suite(code, "--cudafault", "--lf").last_line
    assert sorted((tmp_path / "notes.txt").read_text().split()) == ["a", "b", "bad", "c", "d", "e", "f", "worse"]


def test_a_hook_that_fails_the_session_still_does(suite, tmp_path):
    hook = "seen = []\ndef pytest_runtest_call(item): seen.append(item)\n"
    (tmp_path / "conftest.py").write_text(hook + "def pytest_sessionfinish(session): session.exitstatus |= len(seen)")
    assert suite("def test_it(record_property): record_property('odd', lambda: 0)", "--cudafault").returncode == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_test_that_is_running(number, suite, tmp_path):
    code = f"""
    @pytest.fixture
    def held():
        yield
        note("torn down")
    def test_it(held): os.kill(os.getppid(), {int(number)}), __import__("time").sleep(1000)
    """
    assert suite(code, "--cudafault").returncode == (2 if number == signal.SIGINT else -number)
    assert (tmp_path / "notes.txt").exists() == (number == signal.SIGINT)
    deadline = time.monotonic() + 30
    while processes_mentioning(f"--junitxml={tmp_path}"):
        assert time.monotonic() < deadline


def test_a_fault_at_import_stops_the_suite(suite):
    done = suite("gather(1000, wait=False)\ndef test_a(): pass\ndef test_b(): pass", "--cudafault")
    assert (done.failed, "while the tests were being imported" in done.stdout) == (["test_a"], True)


def test_a_nan_fails_its_own_test_unless_that_is_marked(suite):
    code = """
    def divide(a, b):
        arrays = [allocate(16) for _ in range(3)]
        for array, value in zip(arrays, (1, a, b)):
            copy(array, *struct.unpack("4i", struct.pack("4f", value, 1, 1, 1)))
        launch("_Z6dividePfPfPf", *arrays)
        call("cuMemcpyDtoH_v2", (ctypes.c_float * 4)(), arrays[0], 16)
    @pytest.mark.cudafault_allow_nan
    def test_meant(): divide(0, 0)
    def test_fine(): divide(1, 2)
    def test_nan(): divide(0, 0)
    def test_after(): divide(1, 2)
    """
    done = suite(code, "--cudafault", STAND_IN_SCANS="1")
    assert (done.failed, "NaN" in done.failures["test_nan"]) == (["test_nan"], True)
    assert suite(code, "--cudafault", "--cudafault-allow-nan", STAND_IN_SCANS="1").returncode == 0


@pytest.mark.parametrize("flag", ["--pdb", "--cudafault-out=/proc/none"])
def test_what_cannot_work_is_refused(flag, tmp_path):
    done = run([sys.executable, "-m", "pytest", *PLUGIN, "--cudafault", flag], cwd=tmp_path)
    assert (done.returncode, "--cudafault" in done.stderr, os.listdir(tmp_path)) == (4, True, [])
