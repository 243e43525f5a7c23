"""Views whose class isn't at hand: a call on one may be the access, and it lends its name to its pointer."""

import struct

import pytest

from cudagdb_helpers import api
from cudagdb_helpers.binary.ownership import Overrides, overridden
from cudagdb_helpers.diagnosis.access.on_line import find_accesses
from cudagdb_helpers.model.facts import Assumption
from cudagdb_helpers.model.kinds import Cause
from cudagdb_helpers.source.cpp.reader import CppSource
from helpers.diagnosis import IDS, OUT, TABLE, diagnose, figures, floats, said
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


def test_a_functors_members_are_named_in_their_order(explained):
    finding = explained("GATHER", view(OUT), view(TABLE), view(IDS))
    assert figures(finding) == ("table(ids(i))", 256, 256, Cause.PAST_END)
    assert Assumption.HOLDER_BY_ORDER in finding.access.index.assumptions
    assert "element 256 of table" in said(finding) and "element 0 of ids" in said(finding)


def test_a_lambdas_captures_are_named_in_order_of_first_use(explained):
    found = [explained("CAPTURED", view(TABLE), view(OUT), view(IDS), nth=nth) for nth in (0, 1)]
    names = {finding.expression: finding.access and finding.access.array.name.text for finding in found}
    assert names["second(8, i)"] == "second" and set(names) == {"second(8, i)", "first(i)"}


def test_a_pointer_beside_a_view_is_not_blamed_for_it(explained):
    found = [explained("MIXED", view(OUT), view(TABLE), struct.pack("<q", IDS), nth=nth) for nth in (0, 1)]
    causes = {finding.expression: finding.cause.value for finding in found}
    assert causes == {"table.at(256 + i)": Cause.PAST_END, "weights[i]": Cause.UNKNOWN}


def test_an_atomic_through_a_view_is_named(explained):
    finding = explained("COUNTED", view(TABLE), view(IDS), opcode="REDG")
    assert figures(finding) == ("bins(ids(i))", 256, 256, Cause.PAST_END)
    assert finding.access.array.name.text == "bins"


def test_a_copy_of_this_carries_its_members(explained):
    finding = explained("MEMBERS", view(TABLE), view(OUT))
    assert (finding.expression, finding.access.array.name.text) == ("table(256 + i)", "table")


def test_nothing_is_named_where_objects_and_pointers_do_not_pair_up(explained):
    pointers = struct.pack("<2q", IDS, TABLE)
    found = [explained("TWO_POINTERS", view(OUT), pointers, view(OUT), nth=nth) for nth in range(3)]
    (guilty,) = [finding for finding in found if finding.cause.value is Cause.PAST_END]
    assert (guilty.expression, guilty.candidates) == (None, ("lookup(i)", "bias(i)"))
    assert guilty.access.array.name.byte == 32


def test_a_local_copy_of_a_view_is_not_taken_for_a_capture(explained):
    finding = explained("RENAMED", view(TABLE), view(OUT))
    assert (finding.expression, finding.access.array.name.byte) == ("other(256 + i)", 8)


def test_a_functor_is_not_taken_for_the_view_that_is_handed_on(explained):
    finding = explained("HANDED_ON", view(OUT), bytes(8), view(TABLE))
    assert (finding.access.index.value, finding.access.array.name.byte) == (256, 40)


def test_asking_for_a_type_captures_nothing(explained):
    found = [explained("UNEVALUATED", view(IDS), view(TABLE), view(OUT), nth=nth) for nth in (0, 1)]
    assert [one.expression for one in found if one.cause.value is Cause.PAST_END] == ["second(256 + i)"]


def test_a_mutable_lambdas_views_are_not_named(explained):
    found = [explained("EXCHANGED", view(IDS), view(TABLE), view(OUT), nth=nth) for nth in (0, 1)]
    assert [one.expression for one in found if one.cause.value is Cause.PAST_END] == [None]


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
    ("kind", "elements", "is_inferred"), [("debug", "doubles", False), ("lineinfo", "elements", True)]
)
def test_a_real_dump_names_a_view_whose_class_is_missing(kind, elements, is_inferred, debugger, tmp_path):
    text = (REALISTIC / "wide_flux.cu").read_text()
    first, end = text.index("template <typename T> struct FieldView"), text.index("FieldView<double> make_field")
    blank = "".join(letter if letter == "\n" else " " for letter in text[first:end])
    (tmp_path / "wide_flux.cu").write_text(text[:first] + blank + text[end:])
    evidence = [str(path) for path in (DATA / "realistic").glob(f"wide_flux.{kind}.*")]
    diagnosis = api.explain(*evidence, options=api.Options(sources=[str(tmp_path)]))["faults"][0]["diagnosis"]
    assert diagnosis["label"] == f"element 731 of flux, but it holds 720 {elements} (0..719)"
    assert diagnosis["expression"] is None  # the line has four reads of it
    assert any("belongs to flux" in line for line in diagnosis["inferred"]) == is_inferred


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
    assert [source.show(one.node) for one in find_accesses(source, 2) if one.is_opaque] == opaque


def test_a_files_own_definition_of_a_librarys_macro_comes_first():
    body = "void f(V v) { run(KOKKOS_LAMBDA(int i) { v(i) = 0; }); }"
    for before, is_carried in (("", True), ("#define KOKKOS_LAMBDA [&]\n", False)):
        source = CppSource("k.cu", before + body)
        assert bool(source.slot("v", source.text.index("v(i)"))) == is_carried
