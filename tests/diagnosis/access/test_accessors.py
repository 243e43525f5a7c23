"""Tests accesses that go through a class's subscript or call operator."""

import lzma
import struct

import pytest

from cudagdb_helpers.binary.names import demangle, identifier, short_name, stem
from cudagdb_helpers.diagnosis.access.site import AccessSite
from cudagdb_helpers.diagnosis.variables import user_expression
from cudagdb_helpers.diagnosis.variables.struct_layout import Layouts
from cudagdb_helpers.model.kinds import Cause
from cudagdb_helpers.source.cpp.reader import CppSource
from cudagdb_helpers.source.locate import Sources
from helpers.diagnosis import IDS, OUT, TABLE, diagnose, figures, floats
from helpers.paths import DATA, PROGRAMS, REALISTIC
from helpers.running import in_gdb
from helpers.warps import faulted


@pytest.fixture
def views(cubin_of):
    return cubin_of(PROGRAMS / "views.cu")


@pytest.mark.parametrize(
    ("kernel", "members", "row", "expression", "pointer", "coordinates"),
    [
        ("pitched", (32, 0), 7, "image[y + 1][threadIdx.x]", "image.data", (8, 0)),
        ("sheet", (32, 1), 7, "image[y + 1][threadIdx.x]", "image.data", (8, 0)),
        ("volume", (4, 32), 1, "image[z + 1][0][threadIdx.x]", "image.cells", (2, 0, 0)),
    ],
)
def test_chained_subscripts_are_one_accessor(views, kernel, members, row, expression, pointer, coordinates):
    finding = diagnose(faulted(views, kernel, [OUT, struct.pack("<q2i", TABLE, *members), row], floats(256)))
    assert figures(finding) == (expression, 256, 256, Cause.PAST_END)
    assert (finding.where.own.function, finding.access.array.name.text) == (kernel, pointer)
    assert (finding.access.coordinates, finding.access.dimension.value) == (coordinates, row + 1)


@pytest.mark.parametrize(
    ("kernel", "row", "expression"),
    [("own_function", 7, "image(y, threadIdx.x)"), ("inherited_function", 8, "image.at(y, threadIdx.x)")],
)
def test_an_accessor_is_followed_into_its_base_class(views, kernel, row, expression):
    finding = diagnose(faulted(views, kernel, [OUT, struct.pack("<2qi4x", TABLE, 32, 1), row], floats(256)))
    assert figures(finding) == (expression, 256, 256, Cause.PAST_END)
    assert (finding.access.array.name.text, finding.access.coordinates) == ("image.data", (row, 0))


@pytest.mark.parametrize(
    ("classes", "offsets"),
    [
        ("struct B { float *p; long n; }; struct D : B { int k; };", {"p": 0, "n": 8, "k": 16}),
        ("struct B { float *p; int n; }; class D final : private B { long k; };", {"p": 0, "n": 8, "k": 16}),
        ("struct A { short s; }; struct B : A { int n; }; struct D : B {};", {"s": 0, "n": 4}),
        ("struct B { float *p; int n; }; struct D : B { int k; };", {}),  # k may lie in B's padding
        ("struct B { float *p; }; struct D : B { float *p; };", {}),
        ("struct B { float *p; }; struct D : virtual B { int k; };", {}),
        ("struct B { float *p; virtual void f(); }; struct D : B { int k; };", {}),
        ("struct A { int s; }; struct B { int n; }; struct D : A, B { int k; };", {}),
        ("struct D : Elsewhere { int k; };", {}),
        ("struct B : D { int n; }; struct D : B { int k; };", {}),
    ],
)
def test_inherited_members_are_placed_only_where_that_is_certain(classes, offsets):
    fields = Layouts(CppSource("a.cu", classes), lambda length: None).fields("D")
    assert {name: offset for name, (offset, _) in fields.items()} == offsets


def test_an_expression_is_read_in_the_frame_that_gives_it_a_meaning(views):
    scope = AccessSite.of(faulted(views, "through_helper", [OUT, TABLE, 40, IDS], floats(32), nth=0), Sources()).scope
    assert scope.frame.function.startswith("doubled")
    assert [user_expression.worked_out(scope, text) for text in ("at", "n", "in", "nothing")] == [40, 40, TABLE, None]
    assert not user_expression.is_harmless(scope, "bumped(counter)")


@pytest.mark.parametrize("kind", ["debug", "lineinfo"])
def test_warp_print_reads_accessors_and_whatever_warp_indices_shows(kind, debugger, tmp_path):
    core = tmp_path / "core"
    core.write_bytes(lzma.decompress((DATA / "realistic" / f"wide_flux.{kind}.sanitizer.core.xz").read_bytes()))
    asked = "&flux(i, j, k + 2), k + 2, box.hi.z, box.cells(), index, address"
    commands = (f"target cudacore {core}", "warp indices --json", f"warp print {asked} --json", "warp print main()")
    done = in_gdb(debugger, f"set cudafault source {REALISTIC}", *commands)
    shown, printed = (result["lanes"][0]["values"] for result in done.results)
    assert list(printed.values()) == [shown["address"], 11, 9, 320, 731, shown["address"]]
    assert "'main()' could have side effects" in done.stderr


def test_a_conversion_operator_is_found_by_its_class():
    name = "__half::operator float() const"
    assert (short_name(name), stem(name)) == ("__half::operator float", "__half")
    assert identifier(name) == identifier(demangle("_ZNK6__halfcvfEv"))
