"""Tests what a fault's pointers are called, and which pointer an index counts from."""

import struct

import pytest

from cudagdb_helpers import api
from cudagdb_helpers.binary.cubin import Parameter
from cudagdb_helpers.binary.ownership import Overrides, overridden
from cudagdb_helpers.diagnosis.explain import host_names
from cudagdb_helpers.diagnosis.launch.tensors import Tensors
from cudagdb_helpers.diagnosis.location import library_call
from cudagdb_helpers.diagnosis.variables import kernel_params
from cudagdb_helpers.model.context import Inspection
from cudagdb_helpers.model.events import EventKind
from cudagdb_helpers.model.facts import Assumption
from cudagdb_helpers.model.kinds import Cause
from cudagdb_helpers.model.memory import Memory
from cudagdb_helpers.source.cpp.reader import CppSource
from cudagdb_helpers.source.locate import Sources
from helpers.diagnosis import IDS, OUT, TABLE, diagnose, figures, floats, text_of
from helpers.paths import PROGRAMS, WORKLOADS
from helpers.warps import Launch, RecordedLane, faulted, integers


def test_a_structs_pointers_are_named_without_the_expression(cubin_of):
    cache = struct.pack("<4q2i", TABLE, OUT, IDS, IDS + 64, 4, 8)
    data = integers(IDS, [8] * 16 + [1] * 16)
    snapshot = faulted(cubin_of(WORKLOADS / "paged.cu"), "append_kv", [cache, OUT, OUT], floats(32768), data=data,
                       opcode="STG", nth=0)  # fmt: skip
    words = text_of(diagnose(snapshot, [WORKLOADS]))
    assert ("c.k[65536]" in words, "read from c.block_table[0]" in words, "at byte" in words) == (True, True, False)


def triton_names(values):
    """For matmul_kernel, given these arguments and then Triton's own two."""
    source = Sources().get(str(WORKLOADS / "kernels.py"))
    sizes = [8 if value >> 32 else 4 for value in values] + [8, 8]
    actual = [Parameter(n, 0x210 + 8 * n, size) for n, size in enumerate(sizes)]
    words = {parameter.address + 4: value >> 32 for parameter, value in zip(actual, values, strict=False)}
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


@pytest.fixture
def helpers(cubin_of):
    return cubin_of(PROGRAMS / "helpers.cu")


def test_a_pointer_that_cannot_be_evaluated_is_still_followed_out_of_a_helper(helpers):
    finding = diagnose(faulted(helpers, "vectors", [OUT, TABLE, 128], floats(128)))
    assert (finding.where.own.function, figures(finding)) == ("vectors", ("mine", 128, 128, Cause.PAST_END))
    assert "mine = table + row + threadIdx.x * Wide<real>::lanes" in text_of(finding)
    assert Assumption.ITEM_SIZE_FROM_CODE not in finding.access.index.assumptions


def test_a_member_array_behind_typedefs_and_a_function_pointer(helpers):
    finding = diagnose(faulted(helpers, "unpack", [OUT, TABLE, 32], floats(256)))
    assert (finding.expression, finding.candidates, finding.cause.value) == ("all[which].codes[3]", (), Cause.PAST_END)
    assert "all[32], but all holds 32 elements" in text_of(finding)
    assert "which = 32 = threadIdx.x + skip * Wide<int4>::lanes" in text_of(finding)


def test_a_pointer_with_no_subscript_has_its_base_pointers_index_in_every_lane(cubin_of, tmp_path):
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
    assert ("row = 31, read from rows[0]" in text_of(finding), "Next:" in text_of(finding)) == (True, False)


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
        tensors = Tensors(timeline, launches[0], Inspection(), sources)
        named = host_names.with_names(diagnose(snapshot), tensors, is_foreign=True)
        words = text_of(library_call.at_users_call(named, sources, timeline, launches))
    assert words.startswith("Out-of-bounds read in gather, called at named_buffers.c:12")
    assert ("prices[64], but prices holds 64" in words, "read from order[0]" in words) == (True, True)


def test_an_address_nearer_to_a_stranger_than_to_its_own_buffer_gets_no_index():
    record = (
        "========= Invalid __global__ read of size 2 bytes\n=========     at unpack+0x10\n"
        "=========     by thread ({},0,0) in block (0,0,0)\n=========     Access to {:#x} is out of bounds\n"
        "=========     and is {} bytes after the nearest allocation at {:#x} of size {} bytes\n=========\n"
    )
    far, near = record.format(9, TABLE + 9000, 793, TABLE + 8192, 16), record.format(1, TABLE + 1030, 7, TABLE, 1024)
    (fault,) = api.read_report(f"========= COMPUTE-SANITIZER\n{far}{near}")["faults"]
    assert (fault["diagnosis"]["index"], fault["diagnosis"]["cause"]) == (None, "unknown")


def test_a_launch_that_was_inspected_gives_a_pointers_name_and_type(cubin_of):
    snapshot = faulted(cubin_of(PROGRAMS / "helpers.cu"), "staged", [OUT, TABLE, 32], floats(32), opcode="LDGSTS")
    snapshot.inspection = Inspection(parameters=(("y_ptr", "*fp32"), ("x_ptr", "*fp16"), ("n", "i32")))
    assert "x_ptr[64], but x_ptr holds 64 elements" in text_of(diagnose(snapshot))
