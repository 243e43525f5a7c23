"""Whose line a fault is shown on, and what its pointers are called."""

import lzma
import re
import struct

import pytest
from support import DATA, PROGRAMS, REALISTIC, WORKLOADS, as_json, in_gdb, run
from test_analysis import IDS, OUT, TABLE, diagnose, figures, floats, said
from warps import Launch, RecordedLane, faulted, integers

from cudagdb_helpers import api
from cudagdb_helpers.binary.cubin import Parameter
from cudagdb_helpers.binary.names import demangle, identifier, short_name, stem
from cudagdb_helpers.binary.ownership import Overrides, overridden
from cudagdb_helpers.diagnosis.access.site import AccessSite
from cudagdb_helpers.diagnosis.launch import tma
from cudagdb_helpers.diagnosis.location import library_call
from cudagdb_helpers.diagnosis.location.host_frames import user_frames
from cudagdb_helpers.diagnosis.variables import kernel_params, user_expression
from cudagdb_helpers.diagnosis.variables.struct_layout import Layouts
from cudagdb_helpers.model.context import Inspection
from cudagdb_helpers.model.events import EventKind, HostStack, NativeFrame
from cudagdb_helpers.model.facts import Assumption
from cudagdb_helpers.model.kinds import Cause
from cudagdb_helpers.model.memory import Memory
from cudagdb_helpers.source.cpp.reader import CppSource
from cudagdb_helpers.source.locate import Sources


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
    executed = AccessSite(snapshot, Sources()).executed_by(snapshot.focus)
    assert executed.registers.overflow(executed.instruction, executed.access) == wrap


def test_a_structs_pointers_are_named_without_the_expression(cubin_of):
    cache = struct.pack("<4q2i", TABLE, OUT, IDS, IDS + 64, 4, 8)
    data = integers(IDS, [8] * 16 + [1] * 16)
    snapshot = faulted(cubin_of(WORKLOADS / "paged.cu"), "append_kv", [cache, OUT, OUT], floats(32768), data=data,
                       opcode="STG", nth=0)  # fmt: skip
    words = said(diagnose(snapshot, [WORKLOADS]))
    assert ("c.k[65536]" in words, "read from c.block_table[0]" in words, "at byte" in words) == (True, True, False)


def triton_names(values):
    """For matmul_kernel, given these arguments and then Triton's own two."""
    source = Sources().get(str(WORKLOADS / "kernels.py"))
    sizes = [8 if value >> 32 else 4 for value in values] + [8, 8]
    actual = [Parameter(n, 0x210 + 8 * n, size) for n, size in enumerate(sizes)]
    words = {one.address + 4: value >> 32 for one, value in zip(actual, values, strict=False)}
    lane = RecordedLane(Launch((1, 1, 1), (32, 1, 1), words, {}), (0, 0, 0), 0, (0, 0, 0))
    pairs = kernel_params.lined_up(source, source.text.index("b = tl.load(b_ptrs"), actual, lane)
    return {declared.name: real.ordinal for declared, real in pairs}


def test_tritons_pointers_are_named_when_it_has_dropped_integers():
    assert triton_names([OUT, TABLE, IDS, 512, 512, 1040, 1040, 512, 512]) == {"a_ptr": 0, "b_ptr": 1, "c_ptr": 2}
    assert triton_names([OUT, TABLE, IDS, *range(2, 11)])["stride_cn"] == 11
    assert triton_names([OUT, IDS, 512, 512, 1040, 1040, 512, 512]) == {}


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("CHECK(cudaMalloc((void **)&job.keys, n * sizeof(int)));", "job.keys"),
        ("cudaError_t status; status = cudaMallocAsync(&keys, n, 0);", "keys"),
        ("cudaError_t status = cudaMalloc(&keys, n);", None),
        ("keys = (int *)pool.allocate(n);", "keys"),
        ("thrust::device_vector<float> source(n, 1.0f);", "source"),
        ("thrust::device_vector<int> map = order;", "map"),
        ("cudaMalloc(&keys, n), cudaMalloc(&values, n);", None),
        ("thrust::sort(keys, keys + n);", None),
    ],
)
def test_the_variable_that_a_line_allocates_for(statement, name):
    assert CppSource("main.cu", f"void f(int n) {{\n{statement}\n}}").allocated(2) == name


def test_an_expression_is_read_in_the_frame_that_gives_it_a_meaning(views):
    scope = AccessSite(faulted(views, "through_helper", [OUT, TABLE, 40, IDS], floats(32), nth=0), Sources()).scope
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


@pytest.fixture
def helpers(cubin_of):
    return cubin_of(PROGRAMS / "helpers.cu")


def underlined(finding):
    excerpt = finding.excerpt.value
    return dict(excerpt.lines)[excerpt.mark.line][excerpt.mark.start : excerpt.mark.end]


def test_a_pointer_that_cannot_be_evaluated_is_still_followed_out_of_a_helper(helpers):
    finding = diagnose(faulted(helpers, "vectors", [OUT, TABLE, 128], floats(128)))
    assert (finding.where.own.function, figures(finding)) == ("vectors", ("mine", 128, 128, Cause.PAST_END))
    assert "mine = table + row + threadIdx.x * Wide<real>::lanes" in said(finding)
    assert Assumption.ITEM_SIZE_FROM_CODE not in finding.access.index.assumptions


def test_a_member_array_behind_typedefs_and_a_function_pointer(helpers):
    finding = diagnose(faulted(helpers, "unpack", [OUT, TABLE, 32], floats(256)))
    assert (finding.expression, finding.candidates, finding.cause.value) == ("all[which].codes[3]", (), Cause.PAST_END)
    assert "all[32], but all holds 32 elements" in said(finding)
    assert "which = 32 = threadIdx.x + skip * Wide<int4>::lanes" in said(finding)


def test_a_librarys_access_is_shown_on_the_call_and_not_on_an_argument(helpers):
    finding = diagnose(faulted(helpers, "staged", [OUT, TABLE, 32], floats(32), opcode="LDGSTS"))
    assert (finding.where.own.function, figures(finding)) == ("staged", (None, 32, 32, Cause.PAST_END))
    assert (underlined(finding)[:12], finding.access.array.name.text) == ("tiles::copy(", "in")


def test_a_bare_pointer_that_is_handed_to_a_library(helpers):
    finding = diagnose(faulted(helpers, "peeking", [OUT, 0], floats(32)))
    assert (finding.where.own.function, finding.expression, finding.cause.value) == (
        "peeking",
        "in",
        Cause.NULL_POINTER,
    )


def test_a_pointer_with_no_subscript_has_its_origins_index_in_every_lane(cubin_of, tmp_path):
    (tmp_path / "bare.cu").write_text(
        "__global__ void bare(float *out, const float *in, int shift) {\n"
        "  const float *mine = in + shift + threadIdx.x;\n"
        "  out[threadIdx.x] = *mine;\n}\n"
    )
    finding = diagnose(faulted(cubin_of(tmp_path / "bare.cu"), "bare", [OUT, TABLE, 40], floats(32)), [tmp_path])
    assert [row.cells[0] for row in finding.lanes.rows] == list(range(40, 72))


def test_a_load_behind_a_good_row_pointer_is_shown_and_not_blamed(helpers):
    finding = diagnose(faulted(helpers, "row_of", [OUT, TABLE, IDS, 2], floats(256), data=integers(IDS, [31])))
    assert figures(finding) == ("mine[column]", 8, 8, Cause.PAST_END)
    assert ("row = 31, read from rows[0]" in said(finding), "Next:" in said(finding)) == (True, False)


def test_a_librarys_pointers_take_the_names_that_the_host_allocated(cubin_of, cc, recorded, stand_in, tmp_path):
    cc("-g", PROGRAMS / "named_buffers.c", stand_in / "libcuda.so.1", "-o", tmp_path / "host")
    timeline = recorded("", python=tmp_path / "host").timeline
    prices, order = (event.block for event in timeline.live())
    snapshot = faulted(
        cubin_of(PROGRAMS / "mistakes.cu"), "gather", [prices.start, prices.start, order.start],
        Memory([prices, order], complete=True), data=integers(order.start, [64] * 32),
    )  # fmt: skip
    launches, sources = list(timeline.events([EventKind.LAUNCH])), Sources()
    with overridden(Overrides(libraries=["mistakes.cu"])):
        named = library_call.with_buffers_named(diagnose(snapshot), sources, timeline, launches)
        words = said(library_call.lead(named, sources, timeline, launches))
    assert words.startswith("Out-of-bounds read in main, named_buffers.c:12")
    assert ("prices[64], but prices holds 64" in words, "read from order[0]" in words) == (True, True)


def test_a_conversion_operator_is_found_by_its_class():
    name = "__half::operator float() const"
    assert (short_name(name), stem(name)) == ("__half::operator float", "__half")
    assert identifier(name) == identifier(demangle("_ZNK6__halfcvfEv"))


def test_an_address_nearer_to_a_stranger_than_to_its_own_buffer_gets_no_index():
    record = (
        "========= Invalid __global__ read of size 2 bytes\n=========     at unpack+0x10\n"
        "=========     by thread ({},0,0) in block (0,0,0)\n=========     Access to {:#x} is out of bounds\n"
        "=========     and is {} bytes after the nearest allocation at {:#x} of size {} bytes\n=========\n"
    )
    far, near = record.format(9, TABLE + 9000, 793, TABLE + 8192, 16), record.format(1, TABLE + 1030, 7, TABLE, 1024)
    (fault,) = api.read_report(f"========= COMPUTE-SANITIZER\n{far}{near}")["faults"]
    assert (fault["diagnosis"]["index"], fault["diagnosis"]["cause"]) == (None, "unknown")


def test_a_tensor_map_is_found_inside_a_struct_and_with_other_flags():
    encoded = bytes(range(128))
    changed = encoded[:10] + b"\xff" + encoded[11:]
    assert tma.places_in(bytes(64) + changed + bytes(64), encoded) == [64]
    assert tma.places_in(bytes(8) + encoded[8:], encoded) == []


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["debug", "lineinfo"])
def test_live_faults_in_a_librarys_code(build, kind):
    program = build(PROGRAMS / "library_calls.cu", kind, "-g")
    gathered, converted = (as_json("run", "--", program, *more) for more in ([], ["convert"]))
    assert (gathered["stop"]["confirmed"], converted["stop"]["confirmed"]) == (True, True)
    found = [
        (r["faults"][0]["user_frame"]["line"], r["faults"][0]["diagnosis"]["label"]) for r in (gathered, converted)
    ]
    assert [(line, label.split(",")[0]) for line, label in found] == [(26, "prices[256]"), (14, "halves[256]")]


def test_a_launch_that_was_inspected_gives_a_pointers_name_and_type(cubin_of):
    snapshot = faulted(cubin_of(PROGRAMS / "helpers.cu"), "staged", [OUT, TABLE, 32], floats(32), opcode="LDGSTS")
    snapshot.inspection = Inspection(parameters=(("y_ptr", "*fp32"), ("x_ptr", "*fp16"), ("n", "i32")))
    assert "x_ptr[64], but x_ptr holds 64 elements" in said(diagnose(snapshot))


def test_nvccs_generated_stub_is_not_the_launch(build):
    source = PROGRAMS / "inlined_launch.cu"
    program = build(source, "lineinfo", "-O3", "-g", "--extended-lambda", "-arch=sm_90")
    listing = run(["objdump", "-d", "--disassemble=main", program]).stdout
    call = int(re.search(r"(\w+):.*call.*(?:device_stub|LaunchKernel)", listing)[1], 16)
    frames = user_frames(HostStack((NativeFrame(str(program), call + 5),), ()), "for_each")
    assert {frame.file for frame in frames} == {str(source)}
    assert frames[0].function.startswith("fill")
