"""Tests accesses that the line doesn't spell out: references, members, narrowed loads and hidden names."""

import pytest

from cudagdb_helpers import api
from cudagdb_helpers.diagnosis import advice
from cudagdb_helpers.diagnosis.origin import value_origin
from cudagdb_helpers.model.facts import WhyMissing
from cudagdb_helpers.model.findings import ClueKind
from cudagdb_helpers.model.kinds import Cause
from cudagdb_helpers.render.result import fault_result
from cudagdb_helpers.source.cpp.reader import CppSource
from helpers.diagnosis import IDS, OUT, TABLE, diagnose, figures, floats, text_of
from helpers.paths import PROGRAMS
from helpers.warps import faulted, integers

SOURCE = PROGRAMS / "indirect.cu"


@pytest.fixture
def explained(cubin_of):
    cubin = cubin_of(SOURCE, "-lineinfo", f"-I{PROGRAMS / 'include'}")

    def explain(kernel, arguments, length, **where):
        return diagnose(faulted(cubin, kernel, arguments, floats(length), **where))

    return explain


def words_with(place, value):
    return integers(IDS, [value if n == place else 1 for n in range(96)], "I")


@pytest.mark.parametrize(
    ("kernel", "place", "value", "expression"),
    [
        ("by_member", 10, 200, "edges[3].to"),
        ("by_vector", 7, 200, "edges[3].y"),
        ("by_unknown_member", 7, 200, "byte 28 of edges"),
        ("by_high_half", 3, 200 << 16 | 5, "keys[3]"),
        ("by_unsigned", 3, 0xFFFFFFFF, "ids[3]"),
    ],
)
def test_a_loaded_value_is_given_with_its_own_element(explained, kernel, place, value, expression):
    finding = explained(kernel, [OUT, TABLE, IDS], 100, data=words_with(place, value))
    (loaded,) = fault_result(finding)["diagnosis"]["loaded"]
    assert loaded == {"expression": expression, "value": value, "address": hex(IDS + 4 * place)}
    assert (finding.loads[0].offset, finding.access.wrap) == (4 * place, None)
    assert f"find what wrote {value} to {expression}." in text_of(finding)


def test_a_key_is_not_blamed_for_a_mask_that_is_too_wide(explained):
    finding = explained("by_hash", [OUT, TABLE, IDS], 100, data=words_with(3, 123_000))
    assert (finding.access.index.value, finding.loads[0].value) == (120, 123_000)
    assert (advice.find(finding), value_origin.load_to_trace(finding)) == (None, None)


def test_a_reference_counts_in_its_arrays_elements(explained):
    finding = explained("local_reference", [OUT, TABLE], 3 * 32)
    assert figures(finding) == ("edge.weight", 32, 32, Cause.PAST_END)
    assert (finding.access.array.name.text, finding.loads) == ("edges", [])


def test_an_element_beside_a_reference_is_not_blamed_for_it(explained):
    finding = explained("reference_in_loop", [IDS, TABLE, 4], 32, nth=0)
    assert (finding.access.array.name.text, finding.access.index.value) == ("sums", 32)
    assert finding.expression != "weights[k]"


def test_a_reference_parameter_counts_from_the_kernels_pointer(explained):
    finding = explained("to_element", [IDS, TABLE, 0], 32, opcode="STG")
    assert (figures(finding), finding.access.array.name.text) == (("total", 32, 32, Cause.PAST_END), "sums")


def test_an_unknown_structs_size_is_the_one_that_agrees_with_the_subscript(explained):
    assert "triples[31], but triples holds 31" in text_of(
        explained("unknown_member", [OUT, TABLE], 3 * 31, opcode="STG")
    )


def test_a_count_of_scalars_is_not_written_as_a_rows_subscript(explained):
    assert "element 249 of rows, but" in text_of(explained("column", [OUT, TABLE], 8 * 31, opcode="STG"))


def test_a_condition_on_a_hidden_variable_is_not_given_the_inner_ones_value(explained):
    conditions = explained("hidden", [OUT, TABLE, 32], 32).access.conditions
    assert (conditions.value, conditions.why_missing.reason) == (None, WhyMissing.NOT_UNDERSTOOD)


def test_only_a_later_declaration_hides_a_variable():
    text = "void f(int i) { first(i); { second(i); int i = 0; third(i); } fourth(i); }"
    source, since = CppSource("k.cu", text), text.index("i); {")
    assert [source.is_shadowed("i", since, text.index(call)) for call in ("second", "third", "fourth")] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("kernel", "bounds", "kind"),
    [("up_to_last", [21], ClueKind.BOUND_TOO_LARGE), ("two_bounds", [20, 32], ClueKind.INCLUSIVE_BOUND)],
)
def test_the_advice_is_about_the_bound_that_is_wrong(explained, kernel, bounds, kind):
    clue = advice.find(explained(kernel, [OUT, TABLE, *bounds], 20))
    assert (clue.kind, clue.comparison.high) == (kind, "n")


def from_log(*stack, access="__global__ read of size 4", address=TABLE + 384):
    """Explain a log whose `stack` has each function with the comment that marks its line, innermost first."""
    lines = SOURCE.read_text().splitlines()
    places = [
        f"{function}()+0x70 in {SOURCE}:{next(n for n, text in enumerate(lines, 1) if text.endswith('// ' + mark))}"
        for function, mark in stack
    ]
    record = [
        f"Invalid {access} bytes",
        f"    at {places[0]}",
        "    by thread (0,0,0) in block (0,0,0)",
        f"    Address {address:#x} is out of bounds",
        *[f"    and is 1 bytes after the nearest allocation at {TABLE:#x} of size 384 bytes"] * (address > TABLE),
        *(f"    Device Frame: {place}" for place in places[1:]),
    ]
    return api.read_report("".join(f"========= {line}\n" for line in record))["faults"][0]["diagnosis"]


@pytest.mark.parametrize(
    ("stack", "candidates"),
    [
        ([("reference_in_loop", "summed")], "sum or weights[k]."),
        ([("add", "added"), ("to_element", "to element")], "was: total or weights[threadIdx.x]."),
        ([("copied", "copied")], "bytes + offsets[threadIdx.x] or offsets[threadIdx.x]."),
        ([("shared_pointer", "shared pointer")], "row[threadIdx.x] or weights[threadIdx.x]."),
    ],
)
def test_a_log_does_not_blame_the_only_subscript_in_sight(stack, candidates):
    diagnosis = from_log(*stack)
    assert diagnosis["expression"] is None
    assert candidates in " ".join(diagnosis["details"])


def test_references_to_plain_variables_leave_no_doubt():
    assert from_log(("add", "added"), ("to_variable", "to variable"))["expression"] == "weights[threadIdx.x]"


def test_a_log_counts_in_a_structs_size():
    diagnosis = from_log(("known_member", "known member"), access="__global__ write of size 4", address=TABLE + 388)
    assert (diagnosis["index"], diagnosis["length"]) == (32, 32)


@pytest.mark.parametrize(("address", "cause"), [(0x3FC, "unknown"), (0x480, "shared-size")])
def test_an_address_just_before_shared_memory_is_not_blamed_on_its_size(address, cause):
    assert from_log(("neighbour", "neighbour"), access="__shared__ read of size 4", address=address)["cause"] == cause
