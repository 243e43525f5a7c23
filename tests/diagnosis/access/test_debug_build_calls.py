"""Tests accesses that lie several calls deep, where a build with -G must give the same answer as an optimised one."""

from pathlib import Path

import pytest

from cudagdb_helpers import api
from cudagdb_helpers.model.memory import Memory
from cudagdb_helpers.model.reports import Allocation
from helpers.diagnosis import OUT, TABLE, diagnose, text_of
from helpers.paths import DATA, PROGRAMS
from helpers.running import as_json
from helpers.warps import faulted

SOURCE = PROGRAMS / "through_calls.cu"
LEFT = TABLE + (1 << 30)


def figures(fault):
    return fault["user_frame"]["line"], fault["diagnosis"]["index"], fault["diagnosis"]["length"]


def origin(fault):
    return [load["value"] for load in fault["diagnosis"]["loaded"]], fault["diagnosis"]["root"]["kind"]


@pytest.fixture
def copied(cubin_of):
    """Return the findings for each of the kernel's four copies."""
    cubin = cubin_of(SOURCE, "-lineinfo", "-DTWO_COPIES")
    memory = Memory([Allocation(LEFT, 4), Allocation(TABLE, 4), Allocation(OUT, 4096)], complete=True)
    arguments = [LEFT, TABLE, OUT, 200]
    warps = [faulted(cubin, "add_rows", arguments, memory, opcode="LDGSTS", nth=n) for n in range(4)]
    assert [warp.frames[-1].line for warp in warps] == [14, 15, 15, 15]  # by the line table
    return [diagnose(warp) for warp in warps]


def test_a_call_that_the_line_table_has_under_its_neighbour_gets_its_own_line(copied):
    places = [(finding.access.array.name.text, finding.where.own.line, finding.where.listed_line) for finding in copied]
    assert places == [("left", 14, None), ("right", 15, None), ("left", 14, 15), ("right", 15, None)]
    assert all(("The line is inferred" in text_of(finding)) == bool(finding.where.listed_line) for finding in copied)


@pytest.mark.parametrize(("kernel", "opcode", "line"), [("bound_later", "LDG", 114), ("kept_as_number", "LD", 120)])
def test_a_line_that_has_its_pointer_in_a_roundabout_way_is_not_moved(kernel, opcode, line, cubin_of):
    cubin = cubin_of(SOURCE, "-lineinfo", "-DROUNDABOUT")
    memory = Memory([Allocation(TABLE, 512), Allocation(OUT, 4096)], complete=True)
    finding = diagnose(faulted(cubin, kernel, [TABLE, OUT, 200], memory, opcode=opcode))
    assert (finding.where.own.line, finding.access.index.value) == (line, 200)


def test_a_templates_pointer_has_the_elements_that_the_kernel_was_built_for(copied):
    assert {(finding.access.array.item_name, finding.access.array.item_size) for finding in copied} == {("float", 4)}


@pytest.mark.parametrize(
    ("reached", "access", "length"), [(2000, "write", 1000), (4, "write", 500), (2000, "read", 500)]
)
def test_an_overrun_that_nears_the_next_allocation_still_counts_from_its_own(reached, access, length, tmp_path):
    def record(access, site, address, where, start, size):
        return (
            f"========= Invalid __global__ {access} of size 4 bytes\n=========     at put(int *)+{site} in put.cu:2\n"
            f"=========     by thread (0,0,0) in block (0,0,0)\n=========     Access to {address:#x} is out of bounds\n"
            f"=========     and is {where} the nearest allocation at {start:#x} of size {size} bytes\n=========\n"
        )

    first = record("write", "0x90", OUT + 4000 + reached, f"{reached + 1} bytes after", OUT, 4000)
    second = record(access, "0x190", OUT + 7000, "1192 bytes before", OUT + 8192, 2000)
    (tmp_path / "log").write_text(f"========= COMPUTE-SANITIZER\n{first}{second}========= ERROR SUMMARY: 2 errors\n")
    assert [fault["diagnosis"]["length"] for fault in api.explain(tmp_path / "log")["faults"]] == [1000, length]


def saved(name):
    (fault,) = as_json("explain", "--source", PROGRAMS, *(DATA / "through_calls").glob(f"{name}.*"))["faults"]
    return fault


def test_a_copy_that_has_returned_keeps_its_frames_and_its_pointer(debugger):
    fault = saved("two_copies.debug")
    assert (figures(fault), fault["diagnosis"]["label"][:9]) == ((14, 200, 64), "left[200]")
    places = [(Path(frame["file"]).name, frame["line"]) for frame in fault["frames"]]
    assert places == [("copies.cuh", 17), ("copies.cuh", 20), ("through_calls.cu", 14)]


def test_a_tile_copy_is_put_on_the_line_of_its_descriptor(debugger):
    fault = saved("two_tiles.lineinfo")
    assert (fault["user_frame"]["line"], fault["diagnosis"]["coordinates"]) == (38, [8, 0])
    assert "the call on line 39" in str(fault["diagnosis"]["inferred"])


def test_a_row_is_traced_from_inside_a_member_of_half(debugger):
    fault = saved("packed_rows.debug")
    assert (fault["user_frame"]["line"], origin(fault)) == (71, ([103], "host-copy"))


def test_a_gathers_index_is_found_by_the_lanes_values(debugger):
    fault = saved("gather.debug")
    assert (figures(fault), origin(fault)) == ((104, 700, 500), ([700], "host-copy"))
    assert "pointer at byte" not in str(fault["diagnosis"])
