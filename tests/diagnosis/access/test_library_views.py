"""Tests PyTorch's packed accessors, `mdspan` and `span`, which are read from their types."""

import random
import struct

import pytest

from cudagdb_helpers.binary.ownership import Overrides, overridden
from cudagdb_helpers.diagnosis.access.site import AccessSite
from cudagdb_helpers.diagnosis.variables import user_expression
from cudagdb_helpers.diagnosis.variables.library_views import Family, Order, ViewType, decoded, view_type
from cudagdb_helpers.model.kinds import Cause
from cudagdb_helpers.model.memory import Memory
from cudagdb_helpers.source.locate import Sources
from helpers.diagnosis import IDS, OUT, TABLE, diagnose, figures, floats, text_of
from helpers.paths import PROGRAMS
from helpers.warps import faulted, integers

INCLUDE = PROGRAMS / "include"
GRID = struct.pack("<q2i", TABLE, 8, 32)
PACKED = struct.pack("<q4i", TABLE, 8, 32, 32, 1)
TORCH_2_14 = (
    "torch::headeronly::detail::GenericPackedTensorAccessor<torch::headeronly::detail::TensorAccessor<c10::ArrayRef"
    "<long>, c10::Half, 1ul, torch::headeronly::RestrictPtrTraits, int>, at::detail::IndexBoundsCheck<2ul, int>, "
    "c10::Half, 2ul, torch::headeronly::RestrictPtrTraits, int>"
)


@pytest.fixture
def cubin(cubin_of):
    with overridden(Overrides(libraries=(str(INCLUDE),))):
        yield cubin_of(PROGRAMS / "library_views.cu", "-lineinfo", f"-I{INCLUDE}")


@pytest.mark.parametrize(
    ("kernel", "view", "row", "expression", "label"),
    [
        ("packed", PACKED, 7, "image[y + 1][x]", "image[8, 0], but image is float[8, 32]"),
        ("gated", struct.pack("<7q", TABLE, 4, 2, 32, 64, 32, 1), 3, "gates[n][2][x]", "gates[3, 2, 0], but gates is"),
        ("by_columns", struct.pack("<q2h4x", TABLE, 32, 8), 7, "image(x, y + 1)", "image[0, 8], but image is"),
        ("strided", PACKED, 7, "image(y + 1, x)", "image[8, 0], but image is float[8, 32]"),
        ("tiled", struct.pack("<2q", TABLE, 8), 7, "image(y + 1, x)", "image[8, 0], but image is float[8, 32]"),
        ("helped", GRID, 7, "grid(row + 1, x)", "grid[8, 0], but grid is float[8, 32]"),
    ],
)
def test_an_element_is_given_by_its_coordinates_and_the_views_shape(cubin, kernel, view, row, expression, label):
    finding = diagnose(faulted(cubin, kernel, [OUT, view, row], floats(256)))
    assert figures(finding) == (expression, 256, 256, Cause.PAST_END)
    assert label in text_of(finding) and "going by the strides" not in text_of(finding)


def test_a_debug_build_needs_no_registers_for_it(cubin_of):
    cubin = cubin_of(PROGRAMS / "library_views.cu", "-G", f"-I{INCLUDE}")
    finding = diagnose(faulted(cubin, "packed", [OUT, PACKED, 7], floats(256), opcode="LD"))
    assert figures(finding) == ("image[y + 1][x]", 256, 256, Cause.PAST_END)


def test_the_faulting_one_of_two_on_a_line_is_picked(cubin):
    findings = [diagnose(faulted(cubin, "by_rows", [OUT, GRID, 7], floats(256), nth=nth)) for nth in (0, 1)]
    causes = {finding.expression: finding.cause.value for finding in findings}
    assert causes == {"image(y, x)": Cause.UNKNOWN, "image(y + 1, x)": Cause.PAST_END}


def test_a_views_own_shape_is_a_bound_where_no_allocation_is_known(cubin):
    finding = diagnose(faulted(cubin, "packed", [OUT, PACKED, 7], Memory()))
    assert figures(finding) == ("image[y + 1][x]", 256, 256, Cause.PAST_END)
    assert "passed: x = 0, image.size(1) = 32" in text_of(finding)


def test_a_view_that_is_larger_than_its_buffer_is_blamed(cubin):
    text = text_of(diagnose(faulted(cubin, "tiled", [OUT, struct.pack("<2q", TABLE, 9), 7], floats(256))))
    assert "image.data_handle()[256], but image.data_handle() holds 256 floats" in text
    assert "is at (8, 0), and image is float[9, 32]" in text
    assert "Next: image spans 288 elements, but its buffer holds 256" in text


def test_a_coordinate_from_memory_is_followed_up(cubin):
    finding = diagnose(faulted(cubin, "looked_up", [OUT, PACKED, IDS], floats(256), data=integers(IDS, [8])))
    assert "Next: The value comes from memory: find what wrote 8 to ids[0]." in text_of(finding)


def test_an_overflow_inside_a_view_is_blamed_on_its_index_type(cubin):
    view = struct.pack("<q4i", TABLE, 70000, 65536, 65536, 1)
    text = text_of(diagnose(faulted(cubin, "packed", [OUT, view, 39999], floats(70000 * 65536))))
    assert "The index arithmetic is 2621440000 in 64 bits" in text and "Next: Give image a 64-bit index type." in text


def test_a_condition_on_a_spans_size_is_understood(cubin):
    finding = diagnose(faulted(cubin, "spanned", [OUT, struct.pack("<2q", TABLE, 256), 240], floats(256)))
    assert (finding.thread.value, figures(finding)) == ((16, 0, 0), ("values[i]", 256, 256, Cause.PAST_END))
    assert "require i < values.size()" in text_of(finding)


def test_a_view_that_was_assigned_is_not_taken_for_the_parameter(cubin):
    snapshot = faulted(cubin, "swapped", [OUT, struct.pack("<q2i", IDS, 2, 2), GRID, 7], floats(256))
    access = diagnose(snapshot).access
    assert (access.array.view, access.array.name.text, access.index.value) == (None, "other.data_handle()", 256)


def test_a_slice_still_names_the_views_pointer(cubin):
    assert "image.data()[256]" in text_of(diagnose(faulted(cubin, "sliced", [OUT, PACKED, 7], floats(256))))


def test_warp_print_reads_a_views_sizes_and_addresses(cubin):
    scope = AccessSite.of(faulted(cubin, "packed", [OUT, PACKED, 7], floats(256)), Sources()).scope
    asked = ("image.size(0)", "image.stride(0)", "&image[y][3]", "image.size(2)", "image[y]")
    assert [user_expression.worked_out(scope, text) for text in asked] == [8, 32, TABLE + 4 * 227, None, None]


def test_types_are_recognized_by_their_whole_names():
    assert view_type(TORCH_2_14) == ViewType(Family.TORCH, "c10::Half", "int", (None, None), Order.STRIDED)
    known = "@mdspan<float, @extents<int, 4ul>, @layout_left, @default_accessor<float> >".replace("@", "cuda::std::")
    assert view_type(known).extents == (4,)
    others = (known[6:], known.replace("layout_left", "tiled"), known.replace("default_", "scaled_"), known + " const*")
    assert [view_type(spelling) for spelling in others] == [None] * 4


def test_a_damaged_type_is_either_unknown_or_readable():
    rng = random.Random(14)
    for _ in range(2000):
        at = rng.randrange(len(TORCH_2_14))
        type = view_type(TORCH_2_14[:at] + rng.choice(["", *"<>, 09"]) + TORCH_2_14[at + rng.randrange(9) :])
        assert type is None or len(decoded(type, bytes(type.size)).strides) == len(type.extents)
