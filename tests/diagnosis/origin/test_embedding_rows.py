"""Tests a value from memory that picks a row of a table, as a token does in an embedding."""

import math

import pytest

from cudagdb_helpers.diagnosis.origin import value_origin
from cudagdb_helpers.model.errors import UnavailableError
from cudagdb_helpers.model.tensors import Tensor
from cudagdb_helpers.sass import load_step
from cudagdb_helpers.sass.values import RegisterHistory
from helpers.diagnosis import IDS, OUT, TABLE, diagnose, floats, text_of
from helpers.warps import faulted, integers

WIDTH, ROWS = 8, 100
PICKING = {
    "in_subscript": "out[t] = table[ids[t] * width + t % width];",
    "named": "int id = ids[t];\n out[t] = table[id * width + t % width];",
    "row_pointer": "const float *row = table + ids[t] * width;\n out[t] = row[t % 8];",
    "in_64_bits": "size_t at = (size_t)ids[t] * width + t % 8;\n out[t] = table[at];",
    "fixed_width": "out[t] = table[ids[t] * 8 + t % 8];",
    "loaded_width": "int id = ids[t], stride = ids[32];\n out[t] = table[id * stride + t % 8];",
}
INNOCENT = {
    "is_the_width": "out[t] = table[(t + 69) * ids[32] + t % 4];",
    "clamped_too_high": "out[t] = table[min(ids[t], 100) * width + t % 8];",
    "offset_too_far": "out[t] = table[(ids[t / 16] + 99) * width + t % 8];",
    "inner_dimension": "out[t] = table[(3 * 25 + ids[t]) * width + t % 8];",
    "column_too_far": "out[t] = table[ids[0] * width + 32 * t];",
}


@pytest.fixture(scope="module")
def explained(cubin_of, tmp_path_factory):
    """Return a function that explains a kernel in which thread 3 reads `token`, and the others a good one."""
    path = tmp_path_factory.mktemp("rows") / "rows.cu"
    kernel = "__global__ void {}(float *out, const float *table, const int *ids, int width) {{\n{}\n {}\n}}\n"
    kernels = (PICKING | INNOCENT).items()
    path.write_text("".join(kernel.format(name, " int t = threadIdx.x;", body) for name, body in kernels))

    def explain(name, token, architecture="sm_90", length=ROWS * WIDTH, tensor=None):
        cubin = cubin_of(path, "-lineinfo", f"-arch={architecture}")
        data = integers(IDS, [token if n == 3 else 2 for n in range(32)] + [WIDTH])
        warp = faulted(cubin, name, [OUT, TABLE, IDS, WIDTH], floats(length), data=data)
        warp.tensor_at = {TABLE: tensor}.get
        return diagnose(warp)

    return explain


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize("kernel", PICKING)
def test_a_token_beyond_the_last_row_is_followed(explained, kernel, architecture):
    finding = explained(kernel, 107, architecture)
    assert value_origin.load_to_trace(finding).address == IDS + 3 * 4
    assert "At 8 elements a row, table holds 100 rows: find what wrote 107 to ids[3]," in text_of(finding)


def test_the_first_row_beyond_is_one_too(explained):
    assert "table holds 100 rows: find what wrote 100 to ids[3]," in text_of(explained("named", ROWS))


def test_a_wild_token_does_not_call_for_more_rows(explained):
    assert "Next: The value comes from memory: find what wrote 5000 to ids[3]." in text_of(explained("named", 5000))


def test_an_array_that_does_not_divide_into_rows_is_not_said_to(explained):
    finding = explained("named", 107, length=ROWS * WIDTH + 3)
    assert finding.access.index.value == 107 * WIDTH + 3 and "Next:" not in text_of(finding)


@pytest.mark.parametrize("kernel", INNOCENT)
def test_a_value_that_is_not_the_row_is_not_blamed(explained, kernel):
    finding = explained(kernel, 107)
    assert finding.loads and finding.access.is_bad
    assert value_origin.load_to_trace(finding) is None and "Next:" not in text_of(finding)


def test_a_long_hash_has_no_step(cubin_of, tmp_path):
    rounds = "id = (id ^ t) * width + t;\n" * 45
    (tmp_path / "hash.cu").write_text(
        "__global__ void hashed(float *out, const float *table, const int *ids, int width) {\n"
        f"int t = threadIdx.x, id = ids[t];\n{rounds}out[t] = table[id];\n}}\n"
    )
    arguments, data = [OUT, TABLE, IDS, WIDTH], integers(IDS, [107])
    warp = faulted(cubin_of(tmp_path / "hash.cu"), "hashed", arguments, floats(800), data=data)
    registers = RegisterHistory(warp.code.flow, warp.focus, None)
    with pytest.raises(UnavailableError):
        load_step.step(registers, warp.instruction, warp.instruction.accesses[0], IDS, 107)


@pytest.mark.parametrize(("shape", "is_blamed"), [((4, 25, 8), True), ((800,), False)])
def test_a_value_that_is_the_coordinate_outside_the_hosts_tensor(explained, shape, is_blamed):
    finding = explained("inner_dimension", 25)
    strides = tuple(4 * math.prod(shape[n + 1 :]) for n in range(len(shape)))
    shaped = explained("inner_dimension", 25, tensor=Tensor("cache", TABLE, "float32", 4, shape, strides))
    assert value_origin.load_to_trace(finding) is None
    assert ("find what wrote 25 to ids[3]" in text_of(shaped).lower()) == is_blamed
