"""Tests the findings of a diagnosis that has no debugger, as data."""

import dataclasses
import struct

import pytest

from cudagdb_helpers.binary.cubin import Cubin
from cudagdb_helpers.diagnosis import advice
from cudagdb_helpers.diagnosis.access.site import AccessSite
from cudagdb_helpers.diagnosis.stop.measure_hit import measure
from cudagdb_helpers.model.access import Array, Dimension, Lookalike
from cudagdb_helpers.model.facts import Assumption, Missing, WhyMissing
from cudagdb_helpers.model.findings import ClueKind
from cudagdb_helpers.model.kinds import Cause, RootCauseKind
from cudagdb_helpers.model.memory import Memory
from cudagdb_helpers.model.reports import Allocation, Record
from cudagdb_helpers.render.fault import certainty
from cudagdb_helpers.render.result import fault_result
from cudagdb_helpers.source.locate import Sources
from helpers.diagnosis import IDS, OUT, TABLE, diagnose, figures, floats, text_of
from helpers.paths import PROGRAMS
from helpers.running import run
from helpers.warps import faulted, integers, replayed

# Recorded on a GPU


def test_a_recorded_exception_is_pinned_on_the_misaligned_lanes():
    finding = diagnose(replayed("misaligned"))
    assert (finding.cause.value, finding.access.byte_offset) == (Cause.MISALIGNED, 120)
    assert (finding.thread.value, finding.thread.assumptions) == ((1, 0, 0), ())
    assert [row.number for row in finding.lanes.rows if row.faults] == [1, 3, 5, 7]
    with pytest.raises(dataclasses.FrozenInstanceError):
        finding.count = 2


def test_a_wrapped_index_singles_out_a_lane_with_no_bounds():
    finding = diagnose(replayed("int_overflow"))
    assert figures(finding) == ("buffer[offset]", -(1 << 31), None, Cause.INT32_OVERFLOW)
    assert finding.thread.assumptions == (Assumption.LANE_WRAPPED,)
    assert finding.access.length.why_missing == Missing(WhyMissing.NO_ALLOCATION)


def test_a_misaligned_access_keeps_its_index_and_counts_bytes_from_the_shared_array():
    access = diagnose(replayed("norm_residual")).access
    assert (access.index.value, access.byte_offset, access.array.name.text) == (0, 28, "smem")
    assert (access.derived.name.text, access.derived.index) == ("staged", 0)
    assert (access.history[0].name, access.history[0].value) == ("i", 0)


def test_captures_are_named_without_debug_information():
    finding = diagnose(replayed("wide_flux"))
    assert (finding.expression, finding.access.coordinates) == ("flux(i, j, k + 2)", (0, 0, 11))
    assert (finding.access.array.name.text, finding.access.index.value) == ("flux.p", 731)


def test_a_missing_source_is_not_blamed_on_the_build():
    finding = diagnose(replayed("wide_flux"), folders=())
    assert finding.excerpt.why_missing.reason is WhyMissing.FILE_NOT_FOUND
    assert finding.access.index.value == 731
    assert "-lineinfo" not in text_of(finding)
    assert "no variables" not in text_of(finding)


def test_every_assumption_and_missing_reason_has_words():
    assert len(certainty.inferences(Assumption, Array(), Missing(WhyMissing.NO_LINE))) == len(Assumption)
    assert all(certainty.because(Missing(reason, "it")) for reason in WhyMissing)


# Real machine code, with chosen arguments


@pytest.fixture(scope="module")
def compiled(nvcc, debugger, tmp_path_factory):
    """Return a function that compiles mistakes.cu. It needs `debugger` only for the nvdisasm that comes with it."""

    def compile_it(flag):
        path = tmp_path_factory.mktemp("mistakes") / "mistakes.cubin"
        done = run([nvcc, "-arch=sm_90", flag, "-cubin", PROGRAMS / "mistakes.cu", "-o", path])
        assert done.returncode == 0, done.stderr
        return Cubin(path.read_bytes())

    return compile_it


@pytest.fixture(scope="module")
def cubin(compiled):
    return compiled("-lineinfo")


def gathered(cubin, ids, memory, code="i"):
    kernel = "gather" if code == "i" else "gather_wide"
    return diagnose(faulted(cubin, kernel, [OUT, TABLE, IDS], memory, data=integers(IDS, ids, code)))


def with_one(value, lane=9):
    return [value if n == lane else n + 1 for n in range(32)]


@pytest.mark.parametrize(
    ("value", "mapped", "assumption"),
    [
        (-3, 0, Assumption.LANE_NEGATIVE),
        (500_000_000, 0, Assumption.LANE_FAR),
        (600_000, 2 << 20, Assumption.LANE_UNMAPPED),
    ],
)
def test_with_no_bounds_an_odd_lane_is_inferred_to_fault(cubin, value, mapped, assumption):
    finding = gathered(cubin, with_one(value), Memory(readable=Allocation(TABLE, mapped).holds))
    assert (finding.thread.value, finding.thread.assumptions, finding.access.index.value) == (
        (9, 0, 0),
        (assumption,),
        value,
    )
    assert [row.number for row in finding.lanes.rows if row.faults] == [9]
    assert "inferred to be the guilty one" in text_of(finding)


def test_with_no_bounds_and_no_odd_lane_none_is_blamed(cubin):
    finding = gathered(cubin, with_one(900), Memory())
    assert (finding.thread.value, finding.thread.why_missing, finding.access) == (
        None,
        Missing(WhyMissing.NO_BOUNDS),
        None,
    )
    assert not any(row.faults for row in finding.lanes.rows)
    assert fault_result(finding)["diagnosis"]["next"] is None


@pytest.mark.parametrize(("kernel", "expression"), [("flat", "row * width"), ("offset_rows", "row * width")])
def test_an_overflow_is_followed_into_a_helper(cubin, kernel, expression):
    finding = diagnose(faulted(cubin, kernel, [OUT, TABLE, 1 << 20], floats(3 << 30), block=2048, blocks=3072))
    wrap = finding.access.wrap
    assert finding.cause.value is Cause.INT32_OVERFLOW
    assert (wrap.expression, wrap.got, wrap.exact) == (expression, -(1 << 31), 1 << 31)


def test_a_pointer_that_is_already_outside_counts_from_the_one_it_came_from(cubin):
    finding = diagnose(faulted(cubin, "rows", [OUT, TABLE, 32], floats(256), block=8, blocks=9))
    assert figures(finding) == ("row[col]", 256, 256, Cause.PAST_END)
    assert (finding.access.array.name.text, finding.access.derived.index) == ("matrix", 0)


def test_a_bound_beyond_the_buffer_is_the_clue(cubin):
    finding = diagnose(faulted(cubin, "bounded", [OUT, TABLE, 128], floats(100), block=3, blocks=4))
    assert advice.find(finding).kind is ClueKind.BOUND_TOO_LARGE
    assert "Next: n is 128, but in holds 100" in text_of(finding)


@pytest.mark.parametrize(
    ("ids", "code", "kind", "is_wrong_type"),
    [
        (with_one(-1), "i", Lookalike.PADDING, False),
        (with_one(0x3E800000), "i", Lookalike.FLOAT, False),
        ([0x3F000000 + n for n in range(32)], "i", Lookalike.FLOAT, True),
        ([2 * n + (2 * n + 1 << 32) for n in range(32)], "q", Lookalike.HALVES, True),
        (with_one(7 + (3 << 32)), "q", Lookalike.HALVES, False),
        (with_one(IDS - (16 << 32) - 4096), "q", Lookalike.POINTER, False),
        (with_one(4000), "i", None, False),
    ],
)
def test_a_wild_value_is_read_as_what_it_looks_like(cubin, ids, code, kind, is_wrong_type):
    finding = gathered(cubin, ids, floats(64), code)
    assert (finding.access.misreading and finding.access.misreading.kind) is kind
    assert (finding.access.root_cause and finding.access.root_cause.kind) is (
        RootCauseKind.WRONG_TYPE if is_wrong_type else None
    )
    (load,) = finding.loads
    assert (load.value, load.address) == (ids[load.position], IDS + load.position * struct.calcsize(code))


def test_the_faulting_call_to_an_accessor_is_shown_on_the_callers_line(cubin):
    arguments = [OUT, struct.pack("<3q", TABLE, 32, 1), 7]
    findings = [diagnose(faulted(cubin, "two_views", arguments, floats(256), nth=nth)) for nth in (0, 1)]
    (finding,) = [finding for finding in findings if finding.cause.value is Cause.PAST_END]
    assert figures(finding) == ("image.at(row + 1, col)", 256, 256, Cause.PAST_END)
    assert (finding.where.own.function, finding.access.coordinates) == ("two_views", (8, 0))
    assert finding.access.dimension == Dimension("row + 1", 8, 0, 7)


def test_a_subscript_operator_is_an_accessor_too(cubin):
    finding = diagnose(faulted(cubin, "spanned", [OUT, TABLE], floats(32)))
    assert figures(finding) == ("values[threadIdx.x + 4]", 32, 32, Cause.PAST_END)
    assert (finding.access.array.name.text, finding.thread.value) == ("values.first", (28, 0, 0))


def test_inline_assembly_is_walked_out_of(cubin):
    finding = diagnose(faulted(cubin, "streamed", [OUT, TABLE, 10], floats(32)))
    assert figures(finding) == ("in + i", 32, 32, Cause.PAST_END)
    assert (finding.where.own.function, finding.where.frames[0].file[-9:]) == ("streamed", "views.cuh")


def test_a_harmless_pass_is_not_put_in_the_window_that_the_report_names(compiled):
    snapshot = faulted(compiled("-G"), "bounded", [OUT, TABLE, 32], floats(32), opcode="LD")
    measured = measure(snapshot, Sources([str(PROGRAMS)]), Record(space="remote_shared", access="read"))
    assert (measured.address, measured.space, measured.is_bad) == (TABLE, "global", False)


@pytest.mark.parametrize(("flag", "opcode"), [("-G", "LD"), ("-lineinfo", "LDG")])
@pytest.mark.parametrize(
    ("kernel", "a", "b", "wrap"),
    [
        ("narrow", 1 << 16, 3 << 14, (-1 << 30, 3 << 30)),
        ("narrow_floats", 1 << 16, 3 << 14, (-1 << 30, 3 << 30)),
        ("narrow_floats", -3, 5, None),
        ("wide", 1 << 16, 3 << 14, None),
        ("wide", -3, 5, None),
        ("wide_floats", 1 << 16, 3 << 14, None),
        ("wide_floats", -3, 5, None),
        ("scaled", 0x3E800000, 0, None),
        ("scaled", 0x7FFFFFFF, 1, (-1 << 31, 1 << 31)),
    ],
)
def test_the_low_word_of_wide_arithmetic_is_no_wrap(cubin_of, flag, opcode, kernel, a, b, wrap):
    snapshot = faulted(cubin_of(PROGRAMS / "views.cu", flag), kernel, [OUT, TABLE, a, b], floats(8), opcode=opcode)
    executed = AccessSite.of(snapshot, Sources()).executed_by(snapshot.focus)
    assert executed.registers.overflow(executed.instruction, executed.access) == wrap
