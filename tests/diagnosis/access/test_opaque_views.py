"""Tests views whose class is not in the source: a call on one may be the access, and may name its pointer."""

import struct

import pytest

from cudagdb_helpers import api
from cudagdb_helpers.binary.ownership import Overrides, overridden
from cudagdb_helpers.diagnosis.access.on_line import find_accesses
from cudagdb_helpers.model.kinds import Cause
from cudagdb_helpers.source.cpp.reader import CppSource
from helpers.diagnosis import IDS, OUT, TABLE, diagnose, figures, floats, text_of
from helpers.paths import DATA, PROGRAMS, REALISTIC
from helpers.warps import faulted, integers

INCLUDE, SOURCE = PROGRAMS / "include", PROGRAMS / "carried_views.cu"


def view(pointer):
    return struct.pack("<3q", 1, pointer, 32)


@pytest.fixture
def explained(cubin_of):
    def explain(case, *members, **where):
        cubin = cubin_of(SOURCE, "-lineinfo", "--extended-lambda", "-std=c++17", f"-I{INCLUDE}", f"-D{case}")
        data = integers(IDS, [256] * 32)
        with overridden(Overrides(libraries=(str(INCLUDE),))):
            return diagnose(faulted(cubin, "launch", [b"".join(members)], floats(256), data=data, **where))

    return explain


def test_a_view_is_not_named_by_its_place_among_a_functors_members(explained):
    finding = explained("GATHER", view(OUT), view(TABLE), view(IDS))
    assert (figures(finding), finding.candidates) == ((None, 256, 256, Cause.PAST_END), ("table(ids(i))", "ids(i)"))
    assert "element 256 of the pointer at byte 32 of body" in text_of(finding)
    assert "Which member holds that pointer is unavailable" in text_of(finding)


def test_a_pointer_beside_a_view_is_not_blamed_for_it(explained):
    findings = [explained("MIXED", view(OUT), view(TABLE), struct.pack("<q", IDS), nth=nth) for nth in (0, 1)]
    (finding,) = [finding for finding in findings if finding.cause.value is Cause.PAST_END]
    assert (finding.expression, finding.candidates) == (None, ("table.at(256 + i)", "weights[i]"))


def test_an_atomic_through_a_view_is_the_lines_only_one(explained):
    finding = explained("COUNTED", view(TABLE), view(IDS), opcode="REDG")
    assert (figures(finding), finding.access.array.name.byte) == (("bins(ids(i))", 256, 256, Cause.PAST_END), 8)


def test_a_log_alone_does_not_choose_between_a_view_and_a_pointer(tmp_path):
    line = next(n for n, text in enumerate(SOURCE.read_text().splitlines(), 1) if text.endswith("// mixed"))
    log = tmp_path / "report.log"
    log.write_text(
        "========= Invalid __global__ read of size 4 bytes\n"
        f"=========     at weigh()+0x70 in {SOURCE}:{line}\n"
        "=========     by thread (0,0,0) in block (0,0,0)\n"
        "=========     Address 0x7f1000000400 is out of bounds\n"
    )
    diagnosis = api.explain(log)["faults"][0]["diagnosis"]
    assert diagnosis["expression"] is None
    assert "table.at(256 + i) or weights[i]" in " ".join(diagnosis["details"])


@pytest.mark.parametrize(
    ("kind", "owner", "elements"),
    [("debug", "flux", "doubles"), ("lineinfo", "the pointer at byte 48 of body", "elements")],
)
def test_only_debug_information_names_a_view_whose_class_is_missing(kind, owner, elements, debugger, tmp_path):
    text = (REALISTIC / "wide_flux.cu").read_text()
    first, end = text.index("template <typename T> struct FieldView"), text.index("FieldView<double> make_field")
    blank = "".join(letter if letter == "\n" else " " for letter in text[first:end])
    (tmp_path / "wide_flux.cu").write_text(text[:first] + blank + text[end:])
    evidence = [str(path) for path in (DATA / "realistic").glob(f"wide_flux.{kind}.*")]
    diagnosis = api.explain(*evidence, options=api.Options(sources=[str(tmp_path)]))["faults"][0]["diagnosis"]
    assert diagnosis["label"] == f"element 731 of {owner}, but it holds 720 {elements} (0..719)"
    assert diagnosis["expression"] is None  # the line has four reads of it


@pytest.mark.parametrize(
    ("statement", "opaque"),
    [
        ("y = v(i) + s.field(i, 2);", ["v(i)", "s.field(i, 2)"]),
        ("v(i).x = sqrtf(y);", ["v(i).x"]),
        ("y = v.extent(0) + v.size() + tile.shfl(y, 0);", []),
        ("y = helper(i);", []),
    ],
)
def test_only_a_call_on_an_object_may_return_an_element(statement, opaque):
    source = CppSource("k.cu", f"void k(V v, S s, T tile, int i, float y) {{\n{statement}\n}}")
    assert [source.show(access.node) for access in find_accesses(source, 2) if access.is_opaque] == opaque


def test_a_files_own_definition_of_a_librarys_macro_comes_first():
    body = "void f(V v) { run(KOKKOS_LAMBDA(int i) { v(i) = 0; }); }"
    for before, is_carried in (("", True), ("#define KOKKOS_LAMBDA [&]\n", False)):
        source = CppSource("k.cu", before + body)
        assert source.is_carried("v", source.text.index("v(i)")) == is_carried
