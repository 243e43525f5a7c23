"""Follows NaNs and unwritten memory from launch to launch, with a driver that scans on the host."""

import hashlib
import textwrap

import pytest

from cudagdb_helpers.diagnosis.nan import which_sighting
from helpers.paths import ROOT
from helpers.running import as_json, cudafault
from helpers.terminal import Terminal

NATIVE = ROOT / "cudagdb_helpers" / "recorder" / "native"
PRELUDE = """
import struct
def array(*values):
    made = allocate(16)
    if values:
        copy(made, *struct.unpack("4i", struct.pack("4f", *values, *[1] * (4 - len(values)))))
    return made
def divide(name, a, b, to=None, pointer="Pf", stream=0):
    to = to or array(1)
    launch(f"_Z{len(name) + 7}divide_{name}{pointer * 3}", to, a, b, stream=stream)
    return to
def fetch(pointer):
    call("cuMemcpyDtoH_v2", into := (ctypes.c_float * 4)(), pointer, 16)
    return into[0]
zero, one = array(0), array(1)
"""


@pytest.fixture
def searched(job):
    def search(code, *flags):
        options = {**job.options, "env": {**job.options["env"], "STAND_IN_SCANS": "1"}}
        return as_json("run", "--quick", *flags, *job(PRELUDE + textwrap.dedent(code)), **options)

    return search


def test_the_scans_ptx_is_built_from_its_source():
    digest = hashlib.sha256((NATIVE / "scan.h").read_bytes() + (NATIVE / "scan.cu").read_bytes()).hexdigest()
    assert digest in (NATIVE / "scan.ptx").read_text().partition("\n")[0], "run scripts/build-scan"


@pytest.mark.parametrize(
    "code",
    [
        "fetch(divide('passes', divide('makes', zero, zero), one))",
        "divide('dropped', zero, zero); fetch(divide('makes', zero, zero))",
        "fetch(divide('makes', infinite := divide('overflows', one, zero), infinite))",
        "call('cuMemcpyDtoD_v2', to := array(1), divide('makes', zero, zero), 16); fetch(divide('passes', to, one))",
        "divide('passes', divide('makes', zero, zero), one); exit(1)",
        "call('cuMemsetD8_v2', c := array(), 0, 16); divide('makes', zero, zero, c, 'Pv')\n"
        "fetch(divide('passes', c, one))",
        "s, c = stream(), array(1); g = graph(s, lambda: divide('makes', zero, zero, c, stream=s))\n"
        "call('cuGraphLaunch', g, s); fetch(c)",
    ],
)
def test_the_launch_that_made_a_nan_is_named(code, searched):
    (fault,) = searched(code)["faults"]
    assert (fault["kind"], "divide_makes" in fault["library"]["kernel"]) == ("nan", True)


@pytest.mark.parametrize(
    "code",
    [
        "divide('dropped', zero, zero); fetch(one)",
        "fetch(divide('infinite', one, zero))",
        "fetch(divide('passes', array(float('nan')), one))",
        "fetch(divide('overwrites', one, one, divide('dropped', zero, zero)))",
        "divide('scratch', array(), one); fetch(one)",
        "fetch(divide('partly', one, one, array()))",
    ],
)
def test_what_does_not_matter_is_clean(code, searched):
    assert searched(code)["verdict"] == "clean"


@pytest.mark.parametrize(
    "code",
    [
        "divide('makes', zero, zero, m := make('cuMemAllocManaged', 16, 1))\n"
        "value = ctypes.c_float.from_address(m).value",
        "value = fetch(divide('makes', zero, zero, make('cuModuleGetGlobal_v2', byref(c_uint64()), 1, b'loss')))",
        "value = fetch(divide('passes', divide('makes', zero, zero, array(0), 'Pv'), one))",
    ],
)
@pytest.mark.parametrize("status", [0, 1])
def test_a_printed_nan_that_cannot_be_traced_is_not_ruled_out(code, status, searched):
    result = searched(f"{code}; print('loss', value); exit({status})")
    assert (result["verdict"], "where it was made is unknown" in str(result["notices"])) == ("inconclusive", True)
    assert "reaches the host" not in str(result["notices"])


@pytest.mark.parametrize("code", ["divide('dropped', zero, zero)", "fetch(divide('partly', one, one, array()))"])
def test_a_failure_that_the_guards_cause_is_not_blamed_on_a_value(code, searched):
    assert searched(f"{code}; exit(guard)")["faults"] == []


def test_a_program_that_takes_its_graph_apart_is_run_without_scans_there(searched):
    code = """
        s, c, made, count = stream(), divide("first", one, one), c_uint64(), c_uint64()
        call("cuStreamBeginCapture_v2", s, 0), divide("fine", one, one, c, stream=s)
        call("cuStreamEndCapture", s, byref(made)), call("cuGraphGetNodes", made.value, 0, byref(count))
        exit(count.value - 1)
    """
    result = searched(code)
    assert (result["verdict"], len(result["runs"])) == ("clean", 4)


def test_a_graphs_scan_leaves_freed_memory_alone(searched):
    code = """
        s, unused = stream(), array(1)
        replayed = graph(s, lambda: launch("_Z4idlePf", unused, stream=s))
        call("cuGraphLaunch", replayed, s), call("cuMemFree_v2", unused), call("cuGraphLaunch", replayed, s)
    """
    result = searched(code, "--quarantine")
    assert (result["verdict"], len(result["runs"])) == ("clean", 3)


def test_watch_does_not_blame_a_launch_for_what_its_memory_held_before(job, tmp_path):
    code = "ctypes.c_int.from_address((old := array()) + 4).value = -1; fetch(divide('partly', one, one, old))"
    environment = {**job.options["env"], "STAND_IN_SCANS": "1"}
    done = cudafault("watch", "--nan", "--guard", *job(PRELUDE + code), env=environment, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")


def test_unwritten_inputs_are_named_but_not_blamed_without_a_replay(searched):
    (fault,) = searched("fetch(divide('passes', divide('reads', array(), one), one))")["faults"]
    assert "divide_reads" in fault["library"]["kernel"]
    assert "unwritten parts, from element [0] of a float32[4] buffer. Whether" in str(fault["diagnosis"]["details"])


def test_clean_says_which_unwritten_memory_it_cannot_see(searched):
    unchecked = searched("fetch(divide('fine', one, one))")["notices"][0]["message"].partition("Not checked")[2]
    assert "unwritten memory that is only compared" in unchecked


def test_allow_nan_says_what_it_left_out(searched):
    result = searched("fetch(divide('makes', zero, zero))", "--allow-nan")
    assert (result["verdict"], "NaNs and unwritten memory" in result["notices"][0]["message"]) == ("clean", True)


def test_a_failed_check_is_told_what_was_ruled_out(searched):
    result = searched("import os; print('error', fetch(divide('fine', one, one)) + os.getpid()); exit(1)")
    message = result["notices"][0]["message"]
    assert (result["verdict"], "a NaN" in message, "differ" in message) == ("inconclusive", True, True)


def test_watch_leaves_the_job_running(job, tmp_path):
    command = job(PRELUDE + "for step in range(3): print(fetch(divide('makes', zero, one if step < 1 else zero)))")
    environment = {**job.options["env"], "STAND_IN_SCANS": "1"}
    untyped = cudafault("watch", "--nan", *command, env=environment, cwd=tmp_path)
    assert "3 of 3 launches were not scanned" in untyped.stderr
    done = cudafault("watch", "--nan", "--guard", "--out", tmp_path / "out", *command, env=environment)
    assert (done.returncode, done.stdout.split()) == (0, ["0.0", "nan", "nan"])
    assert as_json("explain", tmp_path / "out")["faults"][0]["launch"]["number"] == 2


@pytest.mark.parametrize(
    ("output", "count"), [("loss nan\n[NaN, 1]", 2), ("nanosleep banana 1.nan", 0), ("sum 2146795509", 1)]
)
def test_printed_nans(output, count):
    assert which_sighting.printed_nans(output) == count


def test_the_guide_finds_a_nan(debugger, job, tmp_path):
    command = job(PRELUDE + "print(fetch(divide('makes', zero, zero)))")
    environment = {**job.options["env"], "STAND_IN_SCANS": "1"}
    with Terminal("guide", *command, cwd=tmp_path, **environment) as terminal:
        assert "NaN made in divide_makes" in terminal.expect("[Enter: again]")
        assert terminal.finish() == 1
