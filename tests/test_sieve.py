"""The sieve: modules that can't hold the fault load without a stop, and the one that does is still gated."""

import platform
import re

import pytest
from support import FAULTS, MISSES, PROGRAMS, ROOT, in_gdb, log_for, run

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the sieve is x86-64 code")


@pytest.fixture
def load(build, cc, tmp_path):
    files = {
        "guilty": build(FAULTS / "off_by_one.cu", "debug", "-cubin", "-arch=sm_90"),
        "other": build(FAULTS / "misaligned.cu", "debug", "-cubin", "-arch=sm_90"),
    }
    for name, cubin in list(files.items()):
        source, files[f"{name}.so"] = tmp_path / "library.s", tmp_path / f"{name}.so"
        source.write_text(f'.section .rodata\n.globl module\nmodule: .incbin "{cubin}"\n.org 0x40000\n')
        cc("-shared", "-z", "noexecstack", source, "-o", files[f"{name}.so"])

    def load_them(debugger, names, *flags, threads=1, commands=("run", MISSES, "continue")):
        driver, program = tmp_path / "libcuda.so.1", tmp_path / "load_many"
        cc("-shared", "-fPIC", *flags, PROGRAMS / "stand_in_driver.c", "-o", driver)
        cc("-pthread", PROGRAMS / "load_many.c", driver, "-ldl", "-o", program)
        armed = f"fault load {log_for('off_by_one.debug')}", "fault break", "break loaded_all"
        done = in_gdb(debugger, *armed, *commands, program=[program, threads, *(files.get(one, one) for one in names)])
        assert "SIGSEGV" not in done.said
        outcomes = re.findall(r"load: (gated|as it was|damaged)", done.stdout)
        return outcomes, [int(n) for n in re.findall(r"misses (\d+)", done.stdout)]

    return load_them


def expected(names):
    return ["gated" if "guilty" in name else "as it was" for name in names if name != "exec"]


def test_the_code_is_what_its_source_assembles_to(debugger, cc, tmp_path):
    cc("-c", ROOT / "cudagdb_helpers/debugger/sieve.s", "-o", tmp_path / "o")
    assert not run(["objcopy", "-O", "binary", "-j", ".text", tmp_path / "o", tmp_path / "code"]).returncode
    done = in_gdb(debugger, "python from cudagdb_helpers.debugger import sieve; print(sieve.CODE.hex())")
    assert done.stdout.split()[-1] == (tmp_path / "code").read_bytes().hex()


def test_other_modules_stop_the_program_only_at_first(each_debugger, load):
    names = ["other", "library"] * 50 + ["guilty"] + ["library", "other"] * 50 + ["guilty"]
    assert load(each_debugger, names, commands=["run", MISSES, "continue"] * 2) == (expected(names) * 2, [4, 4])


def test_threads_that_load_at_once(debugger, load):
    names = ["other"] * 30 + ["guilty"] + ["other"] * 30
    outcomes, (misses,) = load(debugger, names, threads=4)
    assert sorted(outcomes) == sorted(expected(names) * 4)
    assert misses < 60


def test_a_driver_of_another_shape_is_left_alone(debugger, load):
    names = ["other"] * 10 + ["guilty"]
    assert load(debugger, names, "-DDIRECT") == (expected(names), [10])


@pytest.mark.parametrize("then", [["other.so", "guilty.so"], ["exec", *["other"] * 4, "guilty"]])
def test_what_was_learned_goes_with_the_library_it_was_about(then, each_debugger, load):
    names = ["other"] * 4 + then
    assert load(each_debugger, names)[0] == expected(names)


@pytest.mark.parametrize("stops", [1, 3, 5])
def test_detaching_while_threads_load_does_no_harm(stops, debugger, load):
    commands = ["start", "break puts", *["continue"] * stops, "detach"]
    outcomes, _ = load(debugger, ["guilty"] * 5, threads=4, commands=commands)
    assert (len(outcomes), "damaged" in outcomes) == (20, False)
