"""The sieve: modules that can't hold the fault load without a stop, and the one that does is still gated."""

import platform
import re

import pytest
from support import FAULTS, MISSES, PROGRAMS, ROOT, in_gdb, log_for, run

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the sieve is x86-64 code")


@pytest.fixture
def load(build, tmp_path):
    guilty = build(FAULTS / "off_by_one.cu", "debug", "-cubin", "-arch=sm_90")
    other = build(FAULTS / "misaligned.cu", "debug", "-cubin", "-arch=sm_90")

    def load_them(debugger, names, *flags, threads=1, runs=1):
        driver, program = tmp_path / "libcuda.so.1", tmp_path / "load_many"
        assert not run(["cc", "-shared", "-fPIC", *flags, PROGRAMS / "stand_in_driver.c", "-o", driver]).returncode
        assert not run(["cc", "-pthread", PROGRAMS / "load_many.c", driver, "-o", program]).returncode
        files = [{"guilty": guilty, "other": other}.get(name, name) for name in names]
        commands = f"fault load {log_for('off_by_one.debug')}", "fault break", "break loaded_all"
        done = in_gdb(debugger, *commands, *["run", MISSES, "continue"] * runs, program=[program, threads, *files])
        assert done.stdout.count("exited normally") == runs
        return re.findall(r"load: (.+)", done.stdout), [int(n) for n in re.findall(r"misses (\d+)", done.stdout)]

    return load_them


def expected(names):
    return ["gated" if name == "guilty" else "as it was" for name in names]


def test_the_code_is_what_its_source_assembles_to(debugger, tmp_path):
    assert not run(["cc", "-c", ROOT / "cudagdb_helpers/debugger/sieve.s", "-o", tmp_path / "o"]).returncode
    assert not run(["objcopy", "-O", "binary", "-j", ".text", tmp_path / "o", tmp_path / "code"]).returncode
    done = in_gdb(debugger, "python from cudagdb_helpers.debugger import sieve; print(sieve.CODE.hex())")
    assert done.stdout.split()[-1] == (tmp_path / "code").read_bytes().hex()


def test_other_modules_stop_the_program_only_at_first(each_debugger, load):
    names = ["other", "library"] * 50 + ["guilty"] + ["library", "other"] * 50 + ["guilty"]
    assert load(each_debugger, names, runs=2) == (expected(names) * 2, [4, 4])


def test_threads_that_load_at_once(debugger, load):
    names = ["other"] * 30 + ["guilty"] + ["other"] * 30
    outcomes, (misses,) = load(debugger, names, threads=4)
    assert sorted(outcomes) == sorted(expected(names) * 4)
    assert misses < 60


def test_a_driver_of_another_shape_is_left_alone(debugger, load):
    names = ["other"] * 10 + ["guilty"]
    assert load(debugger, names, "-DDIRECT") == (expected(names), [10])
