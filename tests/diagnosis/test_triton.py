"""Tests the values behind a Triton access, which come from its source, its launch and its address."""

import random
import re
import textwrap
from dataclasses import replace

import pytest

from cudagdb_helpers.binary.cubin import Parameter
from cudagdb_helpers.diagnosis import advice
from cudagdb_helpers.diagnosis.access.site import AccessSite, LaneAccess, Match
from cudagdb_helpers.diagnosis.triton import tile_values
from cudagdb_helpers.diagnosis.variables.snapshot import StackFrame, WarpSnapshot
from cudagdb_helpers.model.access import AccessFinding, Overrun
from cudagdb_helpers.model.context import Inspection
from cudagdb_helpers.model.facts import Fact
from cudagdb_helpers.model.findings import Finding
from cudagdb_helpers.model.kinds import Cause, EvidenceKind
from cudagdb_helpers.model.location import FaultLocation
from cudagdb_helpers.model.reports import Frame, Record
from cudagdb_helpers.render.fault import conditions, index_history
from cudagdb_helpers.render.fault.advice import advise
from cudagdb_helpers.source.locate import Sources
from helpers.diagnosis import IDS, OUT, TABLE
from helpers.paths import WORKLOADS
from helpers.warps import Launch, RecordedLane, integers

KERNELS = WORKLOADS / "kernels.py"
KERNEL = re.compile(r"def (\w*kernel)")
TYPES = {TABLE: "*fp32", IDS: "*i32", OUT: "*fp16"}


def examined(path, line, address, block=(0, 0, 0), data=None, **given):
    """Describe the access on a line. Arguments in capitals, and integers that equal 1, are constants."""
    constants = {name: value for name, value in given.items() if name.startswith(("B", "D", "H")) or value == 1}
    passed = {name: value for name, value in given.items() if name not in constants}
    words = {8 * n + at: value >> 8 * at & 0xFFFFFFFF for n, value in enumerate(passed.values()) for at in (0, 4)}
    lane = RecordedLane(Launch((999, 9, 1), (32, 1, 1), words, data or {}), block, 0, (0, 0, 0))
    kernels = [(path.read_text()[: match.start()].count("\n"), match[1]) for match in KERNEL.finditer(path.read_text())]
    name = max((item for item in kernels if item[0] < line), default=kernels[0])[1]
    snapshot = WarpSnapshot(
        EvidenceKind.LIVE, (999, 9, 1), (32, 1, 1), [lane], lane, [StackFrame(name, str(path), line)], 0
    )
    snapshot.parameters = [Parameter(n, 8 * n, 8) for n in range(len(passed))]
    types = tuple((name, TYPES.get(value, "i32")) for name, value in passed.items())
    snapshot.inspection = Inspection((), types, tuple(constants.items()))
    site = AccessSite.of(snapshot, Sources())
    site = replace(site, match=Match(next(access for access in site.on_line if access.is_intrinsic)))
    return tile_values.with_values(AccessFinding(Fact(address)), site, LaneAccess(site.scope, Fact(address)))


def sentences(*place, **given):
    access = examined(*place, **given)
    return [
        line.split("   (")[0]
        for line in (*index_history.steps(access.history), *conditions.on_index(access.conditions))
    ]


@pytest.fixture
def kernel(tmp_path):
    """Return a function that explains the access on the last line of a kernel body."""

    def explain(body, index, helpers="", **given):
        text = f"{textwrap.dedent(helpers)}\ndef kernel(x, ids, n, BLOCK: tl.constexpr):\n"
        text += textwrap.indent(textwrap.dedent(body).strip("\n"), "    ") + "\n"
        (tmp_path / "k.py").write_text(text)
        given = {"x": TABLE, "ids": IDS, "n": 100, "BLOCK": 16, **given}
        return sentences(tmp_path / "k.py", text.count("\n"), TABLE + 4 * index, **given)

    return explain


def test_a_row_beyond_a_table():
    lines = sentences(KERNELS, 13, TABLE + 4 * 4100, (128, 0, 0), cos_ptr=TABLE, seq_len=136, HALF=32)
    assert lines == [
        "pos * HALF + d = 128 * 32 + 4 = 4100",
        "pos = 128 = token % seq_len = 128 % 136",
        "d = 4, from tl.arange(0, HALF)",
        "token = 128 = tl.program_id(0)",
    ]


def test_a_pointer_that_a_loop_steps():
    sizes = {"N": 512, "K": 1040, "stride_bk": 512, "stride_bn": 1, "BN": 64, "BK": 32}
    assert sentences(KERNELS, 56, OUT + 2 * (1040 * 512 + 72), (0, 1, 0), b_ptr=OUT, **sizes) == [
        "b_ptrs += BK * stride_bk ran 32 times before this pass, by 16384 each time",
        "b_ptrs began as b_ptr + offs_k[:, None] * stride_bk + offs_n[None, :] * stride_bn = b_ptr + 16 * 512 + 72 * 1",
        "offs_k = 16, from tl.arange(0, BK)",
        "offs_n = 72 = pid_n * BN + tl.arange(0, BN) = 1 * 64 + 8",
        "pid_n = 1 = tl.program_id(1)",
        "The guard on line 56 ((offs_n[None, :] < N) & (offs_k[:, None] < K)) passed: "
        "offs_n = 72, N = 512, offs_k = 16, K = 1040.",
    ]


def test_a_loaded_position():
    given = {"cache_ptr": TABLE, "pos_ptr": IDS, "max_len": 64, "D": 256}
    lines = sentences(KERNELS, 40, TABLE + 4 * 65536, (3, 0, 0), integers(IDS, [64] * 4), **given)
    assert lines[0] == "(b * max_len + pos) * D + d = (3 * 64 + 64) * 256 + 0 = 65536"
    assert "pos = 64, read from pos_ptr[3]" in lines


def test_a_load_inside_a_conversion_is_an_access():
    assert sentences(KERNELS, 30, TABLE + 4 * 768, w_ptr=TABLE, BLOCK=1024) == ["cols = 768, from tl.arange(0, BLOCK)"]


@pytest.mark.parametrize(
    ("body", "index", "expected"),
    [
        ("i = tl.arange(0, BLOCK)\ni += n\ntl.load(x + i)", 103, "i = 103, after i += n, which is by 100"),
        ("for k in range(0, n, 16):\n    tl.load(x + k + tl.arange(0, 16))", 100, "k = 96, from range(0, n, 16)"),
        ("i = 2\nif BLOCK > 8:\n    i = n * 2\ntl.load(x + i)", 200, "i = 200 = n * 2 = 100 * 2"),
        ("i, j = n + 1, n + 2\ntl.load(x + j)", 102, "j = 102 = n + 2 = 100 + 2"),
        ("i = (1 - n) // 7\ntl.load(x + i)", -14, "i = -14 = (1 - n) // 7 = (1 - 100) // 7"),
        ("i = n * 30000000\ntl.load(x + i)", -1294967296, "i = -1294967296 = n * 30000000 = 100 * 30000000"),
        ("i = n.to(tl.int64) * 30000000\ntl.load(x + i)", 3 * 10**9, "i = 3000000000 = n.to(tl.int64) * 30000000"),
        ("pad = (n > 0) * 4\ntl.load(x + pad + tl.arange(0, BLOCK))", 6, "pad = 4 = (n > 0) * 4"),
        ("for k in tl.range(0, n, step=16):\n    x = x + 5\n    tl.load(x + k)", 131, "x += 5 ran 6 times"),
        ("i = tl.load(ids) if BLOCK < 8 else n\ntl.load(x + i)", 100, "i = 100"),
        ("i = tl.arange(0, BLOCK)[:] + tl.full([BLOCK], 9, tl.int32)\ntl.load(x + i, None)", 20, "i = 20"),
        ("x += n\ntl.load(x + 5)", 105, "x += n, which is by 100"),
        ("i = tl.minimum(n, 70)\ntl.load(pointer=x + i)", 70, "i = 70 = tl.minimum(n, 70)"),
    ],
)  # fmt: skip
def test_ways_to_an_index(kernel, body, index, expected):
    assert any(line.startswith(expected) for line in kernel(body, index))


@pytest.mark.parametrize(
    ("body", "index"),
    [
        ("i = n + tl.arange(0, BLOCK)\ntl.load(x + i)", 116),  # no element has that address
        ("i = n + tl.arange(0, BLOCK)\ntl.load(x + i, mask=i < n)", 100),  # it is masked off
        ("i = tl.sum(tl.arange(0, BLOCK))\ntl.load(x + i)", 120),
        ("i = tl.max(tl.arange(0, BLOCK), 0)\ntl.load(x + i)", 15),
        ("i = tl.load(ids)\ntl.load(x + i)", 120),  # unreadable
        ("i = n\nwhile i < 500:\n    i += n\n    tl.load(x + i)", 200),
        ("i = n\nfor k in range(4):\n    i += k\n    tl.load(x + i)", 100),
        ("i = n\nfor k in range(4):\n    i += 1\ntl.load(x + i)", 100),
        ("i = n\nfor k in range(4):\n    i += i\n    tl.load(x + i)", 200),
        ("for k in range(1 << 30):\n    tl.load(x + k)", 200),
        ("pad = -BLOCK % 5\ntl.load(x + pad + tl.arange(0, BLOCK))", 6),
        ("c = tl.arange(0, BLOCK)\ntl.load(x + n * c[None])", 300),
        ("for k in range(-(1 << 62), 1 << 62):\n    tl.load(x + k)", 200),
        ("i = n // 0\ntl.load(x + i)", 0),
    ],
)
def test_nothing_is_said_unless_the_source_gives_the_address(kernel, body, index):
    assert kernel(body, index) == []


def test_only_what_every_element_with_that_address_agrees_on(kernel):
    body = "r = tl.arange(0, BLOCK)\nc = tl.arange(0, BLOCK)\ni = n + r[:, None] * 10 + c[None, :]\ntl.load(x + i{})"
    assert kernel(body.format(""), 123) == ["i = 123 = n + r[:, None] * 10 + c[None, :]"]
    assert "r = 2, from tl.arange(0, BLOCK)" in kernel(body.format(", c[None, :] < 10"), 123)


def test_one_range_on_two_axes(kernel):
    lines = kernel("r = tl.arange(0, BLOCK)\ntl.load(x + r[:, None] * n + r[None, :], r[:, None] < r[None, :])", 207)
    assert lines[0] == "r[:, None] * n + r[None, :] = 2 * 100 + 7 = 207"
    assert lines[-1].endswith("passed.")


def test_a_masked_gather(kernel):
    body = "i = tl.arange(0, BLOCK)\nrow = tl.load(ids + i, mask=i < 3, other=0).to(tl.int64)\ntl.load(x + row * n)"
    assert "row = -1, read from ids[2]" in kernel(body, -100, data=integers(IDS, [4, 5, -1]))


def test_a_value_that_the_kernel_overwrites_is_not_read_again(kernel):
    body = "at = tl.load(ids)\ntl.store(ids, at + 1)\ntl.load(x + at + tl.arange(0, BLOCK))"
    assert kernel(body, 64, data=integers(IDS, [61])) == []


def test_a_load_that_was_not_chosen_is_not_listed(kernel):
    lines = kernel("i = tl.where(n > 0, n, tl.load(ids))\ntl.load(x + i)", 100, data=integers(IDS, [999]))
    assert lines == ["i = 100 = tl.where(n > 0, n, tl.load(ids))"]


def test_several_elements_that_loaded_the_same_value(kernel):
    body = "row = tl.load(ids + tl.arange(0, 4))\ntl.load(x + row[:, None] * n + tl.arange(0, BLOCK)[None, :])"
    lines = kernel(body, 900, data=integers(IDS, [1, 9, 2, 9]))
    assert "row = 9 in 2 elements of this tile, the first read from ids[1]" in lines


@pytest.mark.parametrize(
    ("line", "index", "outside", "advice"),
    [
        (56, 1040 * 512, 1040, "The mask is the same in every pass, while b_ptrs moves on"),
        (55, 70 * 1040, 70, None),  # its mask follows both the rows and the passes
    ],
)
def test_a_mask_that_stays_behind(line, index, outside, advice):
    sizes = {"M": 99, "N": 512, "K": 1040, "stride_am": 1040, "stride_ak": 1, "stride_bk": 512, "stride_bn": 1}
    tiles = {"a_ptr": OUT, "b_ptr": OUT, "BM": 128, "BN": 64, "BK": 32}
    access = examined(KERNELS, line, OUT + 2 * index, **sizes, **tiles)
    assert access.history and (advised(access, index, outside) or "")[:56] == (advice or "")[:56]


def test_a_mask_that_leaves_out_an_axis(tmp_path):
    (tmp_path / "k.py").write_text(
        "def kernel(x, n):\n    rows = tl.arange(0, 32)\n    cols = tl.arange(0, 16)\n"
        "    tl.store(x + rows[:, None] * n + cols[None, :], 0, cols[None, :] < n)\n"
    )
    access = examined(tmp_path / "k.py", 4, TABLE + 4 * 200, x=TABLE, n=10)
    assert advised(access, 200, 20).startswith("The mask doesn't test rows, which is 20 here")


def advised(access, index, outside):
    access = replace(access, index=Fact(index), length=Fact(index), overrun=Overrun(outside, 0, 0))
    where = FaultLocation(Frame(), None, (), None)
    finding = Finding(Record(), EvidenceKind.LIVE, Fact(Cause.PAST_END), where, Fact(), payload=access)
    clue = advice.find(finding)
    return clue and advise(clue, finding)


def test_helpers(kernel, tmp_path):
    helper = "def flat(row, W: tl.constexpr, column):\n    start = row * W\n    return start + column\n"
    assert "start = 1600 = row * W = 100 * 16" in kernel("i = flat(n, column=3, W=BLOCK)\ntl.load(x + i)", 1603, helper)
    (tmp_path / "h.py").write_text(
        "def get(p, B: tl.constexpr, at):\n    return tl.load(p + at * B)\n"
        "def kernel(x, n):\n    get(x, 4, n - 101)\n    get(x, 4, n)\n"
    )
    lines = sentences(tmp_path / "h.py", 2, TABLE - 16, x=TABLE, n=100)
    assert lines == ["at * B = -1 * 4 = -4", "p = x", "at = -1 = n - 101 = 100 - 101"]


@pytest.mark.parametrize("seed", range(20))
def test_the_element_is_the_one_that_made_the_address(kernel, seed):
    chance = random.Random(seed)
    row, column, step, block = chance.randrange(16), chance.randrange(16), chance.randrange(7), chance.randrange(50)
    body = """
        rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        p = x + (rows[:, None] * 128 + tl.arange(0, BLOCK)[None, :]) * 2
        for k in range(tl.cdiv(n, BLOCK)):
            p += 2 * BLOCK
            tl.load(p)
    """
    lines = kernel(body.rstrip(), ((block * 16 + row) * 128 + column + 16 * (step + 1)) * 2, block=(block, 0, 0))
    assert any(line.endswith(f"= x + ({block * 16 + row} * 128 + {column}) * 2") for line in lines)
    assert any(f"ran {step} time" in line for line in lines)
