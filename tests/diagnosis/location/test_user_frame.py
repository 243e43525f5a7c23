"""Tests telling the user's code from a library's, and leading with the host call if a kernel has none of it."""

import re
import subprocess

import pytest

from cudagdb_helpers import api
from cudagdb_helpers.binary.ownership import Overrides, is_installed, is_library, overridden, own_frames
from cudagdb_helpers.diagnosis.location.host_frames import user_frames
from cudagdb_helpers.model.events import HostStack, NativeFrame
from cudagdb_helpers.model.kinds import Cause
from cudagdb_helpers.model.reports import Frame
from helpers.diagnosis import OUT, TABLE, diagnose, figures, floats
from helpers.paths import DATA, PROGRAMS, REALISTIC
from helpers.running import as_json, in_gdb, run
from helpers.warps import faulted


@pytest.mark.parametrize(
    "path",
    [
        "/usr/local/include/tiles/copy.hpp",
        "/opt/tiles/2.1/include/tiles/copy.hpp",
        "/home/me/miniforge3/envs/ml/include/tiles/copy.hpp",
        "/home/me/.venv/lib/python3.12/site-packages/anything/kernels.py",
        "/home/me/app/third_party/tiles/copy.cu",
        "/home/me/app/build/_deps/tiles-src/copy.hpp",
        "/home/me/app/extern/tiles/copy.hpp",
        "C:\\app\\3rdparty\\tiles\\copy.hpp",
    ],
)
def test_where_libraries_live(path):
    assert (is_library("tiles::copy", path), is_installed(path)) == (True, True)


@pytest.mark.parametrize("path", ["/home/me/cub/bear.cu", "/mnt/external/app/main.cu", "/opt/app/main.cu", "main.cu"])
def test_where_they_do_not(path):
    assert (is_library("step", path), is_installed(path)) == (False, False)


def test_whoever_works_in_a_vendored_folder_owns_it(tmp_path, monkeypatch):
    (folder := tmp_path / "third_party" / "tiles").mkdir(parents=True)
    assert is_library("copy", f"{folder}/copy.cu")
    monkeypatch.chdir(folder)
    assert not is_library("copy", f"{folder}/copy.cu")


@pytest.mark.parametrize(
    ("kernel", "is_own"),
    [("/w/app/main.cu", False), ("/w/tiles/src/main.cu", True), ("/w/tiles/examples/gemm.cu", False)],
)
def test_an_include_tree_is_a_librarys_unless_it_is_the_kernels_project(kernel, is_own):
    header = Frame("tiles::copy", "/w/tiles/include/tiles/copy.hpp", 4)
    assert (header in own_frames([header, Frame("step", kernel, 9)])) == is_own
    assert own_frames([header], callers=[Frame("main", kernel, 20)]) == [header] * is_own


def test_one_repository_is_one_project(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    assert not is_library("copy", f"{tmp_path}/core/include/copy.hpp", f"{tmp_path}/app/main.cu")


def test_the_most_particular_override_wins():
    with overridden(Overrides(libraries=["/w/app/util", "old.cuh"], own=["third_party/mine", "/w/app/util/new"])):
        paths = ("util/a.cuh", "util/new/a.cuh", "util/new/old.cuh", "utility/a.cuh", "third_party/mine/a.cuh")
        assert [is_library("f", f"/w/app/{path}") for path in paths] == [True, False, True, False, False]
        assert (is_installed("/w/app/util/run.py"), is_installed("/w/third_party/mine/run.py")) == (True, False)
    assert not is_library("f", "/w/app/util/a.cuh")


HEADER = """\
template <typename T> __global__ void pick(T *to, const T *from, const int *map) {
  to[threadIdx.x] = from[map[threadIdx.x]];
}
template <typename T> int take(T *to, const T *from, const int *map) { return pick<<<1, 32>>>(to, from, map), 0; }
"""
MAIN = """\
#include <tiles/take.cuh>
int main() {
  check(take(result.get(), source.get(), order.get()));
}
"""
LOG = """\
========= COMPUTE-SANITIZER
========= Invalid __global__ read of size 4 bytes
=========     at void pick<float>(T1 *, const T1 *, const int *)+0x90 in take.cuh:2
=========     by thread (5,0,0) in block (0,0,0)
=========     Access to 0x7f0000000080 is out of bounds
=========     and is 1 bytes after the nearest allocation at 0x7f0000000000 of size 128 bytes
=========     Saved host backtrace up to driver entry point at kernel launch time
=========         Host Frame: int take<float>(float*, float const*, int const*) in take.cuh:4 [0x8c10] in app
=========         Host Frame: main in main.cu:3 [0x8a21] in app
=========
========= ERROR SUMMARY: 1 error
"""


@pytest.fixture
def project(tmp_path):
    for path, text in (("tiles/include/tiles/take.cuh", HEADER), ("app/main.cu", MAIN), ("app/log", LOG)):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    return tmp_path


def marked(fault):
    source = fault["diagnosis"]["source"]
    text = next(line["text"] for line in source["lines"] if line["number"] == source["mark"]["line"])
    return fault["user_frame"]["file"], text[source["mark"]["start"] : source["mark"]["end"]]


LIBRARYS = ("main.cu", "take(result.get(), source.get(), order.get())")


def test_a_fault_in_a_librarys_kernel_leads_with_the_host_call(project):
    result = as_json("explain", "--source", project, project / "app/log")
    (fault,) = result["faults"]
    assert (marked(fault), fault["file"], fault["diagnosis"]["index"]) == (LIBRARYS, "take.cuh", 32)
    assert api.render(result).startswith("Out-of-bounds read in pick, called at main.cu:3")


def test_each_way_to_claim_a_library(project, debugger):
    options = api.Options(sources=[str(project)], own=["tiles"])
    commands = (f"set cudafault source {project}", f"fault load {project}/app/log", "fault list --json")
    before, after = in_gdb(debugger, *commands, "set cudafault own tiles", "fault list --json").results
    by_flag = as_json("explain", "--source", project, "--own", "tiles", project / "app/log", cwd=project)
    claimed = (after, by_flag, api.explain(project / "app/log", options=options), api.read_report(LOG, options))
    assert marked(before["faults"][0]) == LIBRARYS
    assert {result["faults"][0]["user_frame"]["file"] for result in claimed} == {"take.cuh"}


def test_the_flag_reaches_the_debugger(debugger):
    evidence = sorted((DATA / "realistic").glob("wide_flux.lineinfo.*"))
    (fault, *_) = as_json("explain", "--source", REALISTIC, "--library", REALISTIC, *evidence)["faults"]
    assert (fault["diagnosis"]["evidence"], fault["user_frame"]) == ("dump", None)


def test_a_log_without_folders_is_launched_from_the_users_line():
    launch = as_json("explain", DATA / "logs" / "triton_unmasked.memcheck.log")["faults"][0]["launch"]
    assert (launch["file"], launch["line"]) == ("triton_unmasked.py", 17)
    assert not is_library("run", "/home/me/app/jit.py")


@pytest.fixture
def helpers(cubin_of):
    return cubin_of(PROGRAMS / "helpers.cu")


def underlined(finding):
    excerpt = finding.excerpt.value
    return dict(excerpt.lines)[excerpt.mark.line][excerpt.mark.start : excerpt.mark.end]


def test_a_librarys_access_is_shown_on_the_call_and_not_on_an_argument(helpers):
    finding = diagnose(faulted(helpers, "staged", [OUT, TABLE, 32], floats(32), opcode="LDGSTS"))
    assert (finding.where.own.function, figures(finding)) == ("staged", (None, 32, 32, Cause.PAST_END))
    assert (underlined(finding)[:12], finding.access.array.name.text) == ("tiles::copy(", "in")


def test_a_bare_pointer_that_is_handed_to_a_library(helpers):
    finding = diagnose(faulted(helpers, "peeking", [OUT, 0], floats(32)))
    assert (finding.where.own.function, finding.expression, finding.cause.value) == (
        "peeking",
        "in",
        Cause.NULL_POINTER,
    )


def test_nvccs_generated_stub_is_not_the_launch(build):
    source = PROGRAMS / "inlined_launch.cu"
    program = build(source, "lineinfo", "-O3", "-g", "--extended-lambda", "-arch=sm_90")
    listing = run(["objdump", "-d", "--disassemble=main", program]).stdout
    call = int(re.search(r"(\w+):.*call.*(?:device_stub|LaunchKernel)", listing)[1], 16)
    frames = user_frames(HostStack((NativeFrame(str(program), call + 5),), ()), "for_each")
    assert {frame.file for frame in frames} == {str(source)}
    assert frames[0].function.startswith("fill")
