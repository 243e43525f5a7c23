"""Tests which candidate the ranker accepts, and that every figure derived from it agrees with the address."""

import logging
import random

import pytest

from cudagdb_helpers.diagnosis.access.languages import python
from cudagdb_helpers.diagnosis.access.which_array import Axis, Candidate, Measurement, rank
from cudagdb_helpers.diagnosis.bounds import dimensions
from cudagdb_helpers.model.access import PointerName, View
from cudagdb_helpers.model.context import Tensor
from cudagdb_helpers.model.facts import Assumption
from cudagdb_helpers.model.kinds import Cause, Space
from cudagdb_helpers.model.lanes import Standing
from cudagdb_helpers.model.reports import Allocation
from helpers.diagnosis import OUT, TABLE, diagnose, figures, floats
from helpers.paths import PROGRAMS
from helpers.warps import faulted

INSIDE, PAST, BEFORE = Standing.IN_BOUNDS, Standing.PAST_END, Standing.BEFORE_START
BUFFER = Allocation(TABLE, 400)
SHARED_WINDOW = 0x7F75_0000_0000


def floats_at(byte, **claims):
    return Candidate(**{"base": TABLE + byte, "item_size": 4, **claims})


def at(byte, size=4, buffer=BUFFER):
    return Measurement(TABLE + byte, size, Space.GLOBAL, TABLE, buffer)


def in_shared(offset):
    return Measurement(SHARED_WINDOW + offset, 4, Space.SHARED, 0x440, Allocation(0, 0x480))


def ranked(candidates, measured):
    """Rank the candidates as the offers of providers named a, b and c."""
    return rank(zip("abc", candidates, strict=False), measured)


#: The candidates and the measurement, then the provider, index, length and side to expect.
CASES = {
    "the first of two that fit": ([floats_at(40), floats_at(0)], at(44), ("a", 1, 90, INSIDE)),
    "a subscript that gives the address": ([floats_at(0, stated_index=100)], at(400), ("a", 100, 100, PAST)),
    "a subscript that has moved on": ([floats_at(0, stated_index=101), floats_at(0)], at(400), ("b", 100, 100, PAST)),
    "a member": ([floats_at(0, item_size=16, stated_index=2, offset=8, width=4)], at(40), ("a", 2, 25, INSIDE)),
    "another member": (
        [floats_at(0, item_size=16, stated_index=2, offset=8, width=4)],
        at(44),
        ("", None, None, INSIDE),
    ),
    "a column of a row": ([floats_at(0, extent=10, stated_index=12, offset=80)], at(128), ("a", 12, 10, PAST)),
    "a strided array": ([floats_at(0, extent=5, stride=40)], at(200), ("a", 5, 5, PAST)),
    "a negative index": ([floats_at(0)], at(-4), ("a", -1, 100, BEFORE)),
    "a negative index within the buffer": ([floats_at(40)], at(36), ("a", -1, 90, INSIDE)),
    "a wide access at the last element": ([floats_at(0)], at(384, size=32), ("a", 96, 100, PAST)),
    "a pointer past its buffer": ([floats_at(400), floats_at(0)], at(404), ("b", 101, 100, PAST)),
    "a pointer past its buffer, alone": ([floats_at(400)], at(404), ("a", 1, 0, PAST)),
    "a pointer past its buffer, and no base": ([floats_at(400), Candidate()], at(404), ("a", 1, 0, PAST)),
    "a misaligned pointer": ([floats_at(4, item_size=16), floats_at(0)], at(20, size=16), ("b", 5, 100, INSIDE)),
    "a guess within reach": ([floats_at(0, reach=Allocation(TABLE, 656))], at(652), ("a", 163, 100, PAST)),
    "a guess out of reach": ([floats_at(0, reach=Allocation(TABLE, 656))], at(656), ("", None, None, PAST)),
    "no buffer": ([floats_at(0)], at(400, buffer=None), ("a", 100, None, None)),
    "beyond a view": ([floats_at(0, view=View("v", "", (9,), 9))], at(36, buffer=None), ("a", 9, 9, PAST)),
    "within a view": ([floats_at(0, view=View("v", "", (9,), 9))], at(32, buffer=None), ("a", 8, None, None)),
    "no address": ([Candidate(extent=8, stated_index=8)], Measurement(), ("a", 8, 8, PAST)),
    "past shared memory": ([Candidate(None, 0x440, 4)], in_shared(0x480), ("a", 16, 16, PAST)),
    "before a shared array": ([Candidate(None, 0x440, 4)], in_shared(0x43C), ("a", -1, 16, BEFORE)),
}


@pytest.mark.parametrize(("candidates", "measured", "expected"), CASES.values(), ids=CASES)
def test_the_first_candidate_that_reproduces_the_address_is_accepted(candidates, measured, expected):
    element = ranked(candidates, measured)
    assert (element.provider, element.index, element.length, element.side) == expected


def test_the_log_says_why_each_candidate_lost(caplog):
    row = floats_at(400, name=PointerName("row"))
    offers = [("stale", floats_at(400, stated_index=7)), ("row", row), ("base", floats_at(0)), ("late", floats_at(0))]
    with caplog.at_level(logging.DEBUG, "cudagdb_helpers"):
        element = rank(offers, at(404))
    assert (element.written.candidate, element.written.index) == (row, 1)
    assert caplog.messages == [
        "stale offers ?[7] at 0x7f1000000190, lost: it arrives at 0x7f10000001ac, not 0x7f1000000194",
        "row offers row[1] at 0x7f1000000190, gives way to any later one: its pointer is outside the buffer",
        "base offers ?[101] at 0x7f1000000000, accepted",
        "late offers ?[101] at 0x7f1000000000, lost: base comes first",
    ]


def test_the_figures_agree_with_each_other_and_with_the_address():
    pick, winners = random.Random(25), set()
    for _ in range(2000):
        size = pick.choice((1, 2, 4, 8))
        buffer = Allocation(TABLE, size * pick.randrange(1, 40))
        address, row = (TABLE + size * pick.randrange(-20, 60) for _ in range(2))
        stated = (address - row) // size + pick.choice((0, 0, 1, -3))
        candidates = [
            Candidate(None, row, size, stated_index=stated),
            *(Candidate(None, at, size) for at in (row, TABLE)),
        ]
        element = ranked(candidates, Measurement(address, size, Space.GLOBAL, TABLE, buffer))
        base = element.array.base
        assert buffer.holds(base) and base + element.index * size == base + element.byte_offset == address
        assert base + element.length * size == buffer.end
        assert element.side is (BEFORE if address < TABLE else PAST if element.index >= element.length else INSIDE)
        assert row + element.written.index * size == address
        assert element.at(address + size).index == element.index + 1
        winners.add(element.provider)
    assert winners == {"a", "b", "c"}


@pytest.mark.parametrize("seed", range(8))
def test_a_findings_figures_lanes_and_coordinates_agree(seed, cubin_of):
    """The kernel reads `row[threadIdx.x]`, where `row = matrix + blockIdx.x * width`."""
    pick = random.Random(seed)
    width, rows = pick.randrange(8, 31), pick.randrange(1, 9)
    block, length = rows - 1 + seed % 3, rows * width
    cubin = cubin_of(PROGRAMS / "mistakes.cu")
    warp = faulted(cubin, "rows", [OUT, TABLE, width], floats(length), block=block, blocks=block + 1)
    warp.tensor_at = lambda _: Tensor("matrix", TABLE, "float32", 4, (rows, width), (4 * width, 4))
    finding = diagnose(warp)
    access, lane = finding.access, finding.thread.value[0]
    assert access.array.base + 4 * access.index.value == access.address.value == TABLE + 4 * (block * width + lane)
    assert access.array.base + 4 * access.length.value == TABLE + 4 * length
    assert (access.byte_offset, finding.cause.value) == (4 * access.index.value, Cause.PAST_END)
    assert [row.faults for row in finding.lanes.rows] == [block * width + n >= length for n in range(32)]
    assert dimensions.place_in(access) == divmod(block * width + lane, width)


@pytest.mark.parametrize(
    ("disabled", "name", "index", "assumptions"),
    [
        ((), "row", 8, ()),
        (("variable",), "matrix", 32, ()),
        (("c++",), "matrix", 32, (Assumption.COUNTED_FROM_BASE,)),
        (("variable", "base pointer"), None, 32, ()),
    ],
)
def test_the_next_provider_answers_for_one_that_is_switched_off(disabled, name, index, assumptions, cubin_of):
    snapshot = faulted(cubin_of(PROGRAMS / "mistakes.cu"), "rows", [OUT, TABLE, 8], floats(32), block=3, blocks=4)
    finding = diagnose(snapshot, disabled=disabled)
    array = finding.access.array
    assert figures(finding) == ("row[col]", index, index, Cause.PAST_END)
    assert (array.name and array.name.text, finding.access.index.assumptions) == (name, assumptions)


def test_a_column_beyond_a_declared_row_is_counted_in_that_row(cubin_of, tmp_path):
    (tmp_path / "tile.cu").write_text(
        "__global__ void tiled(float *out, int row, int column) {\n"
        "  __shared__ float tile[8][16];\n"
        "  tile[threadIdx.x / 16][threadIdx.x % 16] = row;\n"
        "  __syncthreads();\n"
        "  out[threadIdx.x] = tile[row][column];\n}\n"
    )
    snapshot = faulted(cubin_of(tmp_path / "tile.cu"), "tiled", [OUT, 3, 20], floats(1), opcode="LDS")
    access = diagnose(snapshot, [tmp_path]).access
    assert (access.array.name.text, access.index.value, access.length.value) == ("tile[row]", 20, 16)
    assert (access.coordinates, access.byte_offset) == ((3, 20), 4 * (3 * 16 + 20))


@pytest.mark.parametrize(
    ("coordinates", "element", "expected"),
    [((-1, 9), 3 * 8 + 9, ("a", 9, 8)), ((-6, 2), -2 * 8 + 2, ("a", -6, 4)), ((1, 9), 2 * 8 + 9, ("b", 25, 100))],
)
def test_a_numba_coordinate_is_believed_only_if_it_gives_the_address(coordinates, element, expected):
    flat = floats_at(0, axes=tuple(Axis(None, value) for value in coordinates))
    accepted = ranked([python.dimension_out_of_range(flat, (4, 8), (32, 4)), flat], at(4 * element))
    assert (accepted.provider, accepted.index, accepted.length) == expected
