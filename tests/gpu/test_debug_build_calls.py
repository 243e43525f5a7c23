"""Tests that builds with and without -G give one answer for an access several calls deep."""

import pytest

from helpers.paths import PROGRAMS
from helpers.running import as_json, cudafault
from helpers.tools import capability

pytestmark = pytest.mark.gpu

SOURCE = PROGRAMS / "through_calls.cu"
BUILDS = pytest.mark.parametrize("flags", [("debug",), ("lineinfo", "-O3")], ids=["debug", "optimised"])


def figures(fault):
    return fault["user_frame"]["line"], fault["diagnosis"]["index"], fault["diagnosis"]["length"]


def origin(fault):
    return [load["value"] for load in fault["diagnosis"]["loaded"]], fault["diagnosis"]["root"]["kind"]


@BUILDS
def test_one_of_two_copies(flags, build):
    program = build(SOURCE, *flags, "-DTWO_COPIES")
    fault = as_json("run", "--", program)["faults"][0]
    line, index, length = figures(fault)
    assert (line, index in range(200, 232), length) == (14, True, 64)
    assert "but left holds 64" in fault["diagnosis"]["label"]


@BUILDS
def test_one_of_two_tile_copies(flags, build):
    if int(capability()) < 90:
        pytest.skip("tile copies need sm_90")
    result = as_json("run", "--", build(SOURCE, *flags, "-DTWO_TILES"))
    (fault,) = result["faults"]
    assert (fault["user_frame"]["line"], fault["diagnosis"]["length"]) == (38, 8)
    assert ("The descriptor in left" in fault["diagnosis"]["details"][0], len(result["runs"])) == (True, 1)


@BUILDS
def test_a_loaded_row_of_packed_numbers(flags, build):
    (fault,) = as_json("run", "--", build(SOURCE, *flags, "-DPACKED_ROWS"))["faults"]
    assert (fault["user_frame"]["line"], origin(fault)) == (71, ([103], "host-copy"))


@BUILDS
def test_a_librarys_gather(flags, build):
    (fault,) = as_json("run", "--", build(SOURCE, *flags, "-DGATHER"))["faults"]
    assert (fault["user_frame"]["function"], origin(fault)) == ("main", ([700], "host-copy"))
    assert figures(fault) == (104 if "debug" in flags else None, 700, 500)
    assert ("Build with -g" in str(fault["diagnosis"]["details"])) == ("debug" not in flags)


def test_watch_gets_a_whole_dump_of_a_module_with_variables(build, tmp_path):
    program = build(SOURCE, "lineinfo", "-O3", "-DGATHER")
    cudafault("watch", "--guard", "--full-dump", "--out", tmp_path / "out", "--", program)
    result = as_json("explain", tmp_path / "out")
    assert (result["faults"][0]["block"], "cut short" in str(result["notices"])) == ([1, 0, 0], False)
