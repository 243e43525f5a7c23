"""Explains kernels that have no lines, as a wheel's are, from their instructions and the host's tensors."""

import math
import random

import pytest

from cudagdb_helpers.diagnosis.bounds import dimensions
from cudagdb_helpers.model.kinds import Cause
from cudagdb_helpers.model.tensors import Tensor
from cudagdb_helpers.sass.trace.registers import Trace
from helpers.consistency import contradictions
from helpers.diagnosis import IDS, OUT, TABLE, diagnose, floats, result_for, text_of
from helpers.warps import faulted, integers

KERNELS = {
    "shifted": "out[t] = table[(long)n * m + t];",
    "product": "int at = (blockIdx.x + n) * m + t; out[t] = table[at];",
    "by_id": "out[t] = table[(long)ids[t] * m];",
    "by_narrow_id": "out[t] = table[ids[t] * m];",
    "by_table": "out[t] = table[((int **)ids)[n][t]];",
}


@pytest.fixture(scope="module")
def warp_in(cubin_of, tmp_path_factory):
    path = tmp_path_factory.mktemp("bare") / "bare.cu"
    kernel = "__global__ void {}(float *out, float *table, int *ids, int n, int m) {{ int t = threadIdx.x; {} }}\n"
    path.write_text("".join(kernel.format(*item) for item in KERNELS.items()))

    def warp(name, n, m, length, data=None, architecture="sm_90"):
        cubin = cubin_of(path, "-O3", f"-arch={architecture}")
        return faulted(cubin, name, [OUT, TABLE, IDS, n, m], floats(length), data=data)

    return warp


def tensor(shape, order=None):
    order = order or range(len(shape))
    strides = [4 * math.prod(size for size, at in zip(shape, order, strict=True) if at > own) for own in order]
    return Tensor("cache", TABLE, "float32", 4, tuple(shape), tuple(strides))


def with_tensor(warp, table):
    warp.tensor_at = lambda pointer: table if pointer == TABLE else None
    return warp


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
def test_the_product_that_wrapped_is_found_in_the_instructions(warp_in, architecture):
    finding = diagnose(warp_in("product", 33000, 65536, 40000 * 65536, architecture=architecture))
    assert (finding.cause.value, finding.access.wrap.exact) == (Cause.INT32_OVERFLOW, 33000 * 65536)
    assert "33000 * 65536" in text_of(finding) and "mask" not in text_of(finding)


def test_a_negative_offset_in_64_bits_has_not_wrapped(warp_in):
    finding = diagnose(warp_in("shifted", -3, 65536, 40000 * 65536))
    assert (finding.cause.value, finding.access.wrap) == (Cause.BEFORE_START, None)


@pytest.mark.parametrize(("kernel", "bad", "length"), [("by_id", -100, 40000 << 17), ("by_narrow_id", 20000, 9 << 17)])
def test_a_bad_id_is_no_overflow_if_64_bits_would_not_help(kernel, bad, length, warp_in):
    finding = diagnose(warp_in(kernel, 0, 1 << 17, length, integers(IDS, [bad] * 32)))
    assert (finding.cause.value, f"find what wrote {bad} to" in text_of(finding).lower()) == (Cause.BEFORE_START, True)
    assert ("it wraps to" in text_of(finding)) == (bad > 0)


def test_a_wrapped_offset_says_which_element_was_meant(warp_in):
    finding = diagnose(with_tensor(warp_in("product", 33000, 65536, 40000 * 65536), tensor([40000, 65536])))
    assert "of cache (float32[40000, 65536]), in place of cache[33000, 0]" in text_of(finding)


def test_an_index_that_came_through_a_pointer_table(warp_in):
    data = integers(IDS, [0, IDS + 64], "q") | integers(IDS + 64, [900] + [1] * 31)
    warp = warp_in("by_table", 1, 0, 800, data)
    assert [(load.address, load.value) for load in diagnose(warp).loads] == [(IDS + 64, 900)]


@pytest.mark.parametrize(
    ("offset", "place"), [(-1, (0, 0, -1)), (-4000, None), (4 * 25 * 8, (4, 0, 0)), (10**9, None), (9, (0, 1, 1))]
)
def test_only_an_access_beside_the_tensor_has_coordinates(warp_in, offset, place):
    warp = with_tensor(warp_in("shifted", offset, 1, 800 if offset != 9 else 9), tensor([4, 25, 8]))
    assert dimensions.place_in(diagnose(warp).access) == place


@pytest.mark.parametrize("seed", range(4))
def test_no_answer_contradicts_itself(warp_in, seed):
    choose = random.Random(seed)
    for _ in range(25):
        shape = [choose.choice([1, 2, 7, 64, 300]) for _ in range(choose.randint(1, 4))]
        table, length = tensor(shape, choose.sample(range(len(shape)), len(shape))), math.prod(shape)
        far = choose.choice([1, 2, 40, 10**4, 10**9])
        bad = choose.choice([-far, min(length + far, 2**31 - 40)])
        name, axis = choose.choice(["shifted", "by_id"]), choose.randrange(len(shape))
        step = table.strides[axis] // 4 if name == "by_id" else 1
        warp = warp_in(name, bad, step, length, integers(IDS, [bad] * 32))
        finding = diagnose(with_tensor(warp, table))
        assert finding.cause.value is (Cause.BEFORE_START if bad < 0 else Cause.PAST_END)
        if place := dimensions.place_in(finding.access):
            assert sum(at * stride for at, stride in zip(place, table.strides, strict=True)) == 4 * bad * step
            assert sum(not 0 <= at < size for at, size in zip(place, shape, strict=True)) == 1


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        ({"index": -5}, "a negative index is past the end"),
        ({"coordinates": [-1, 24, 7]}, "the coordinates don't add up to the index"),
        ({"cause": "int32-overflow", "next": "Add a mask."}, "an overflow calls for a mask"),
        ({"inferred": ["The element size, 2 bytes, is inferred."]}, "the element's size is not the tensor's"),
    ],
)
def test_the_check_notices_a_contradiction(warp_in, change, broken):
    result = result_for(diagnose(warp_in("shifted", 800, 1, 800)))
    buffer = {"dtype": "float32", "shape": [4, 25, 8], "strides": [200, 8, 1], "size": 3200}
    result["faults"][0]["diagnosis"].update(buffer=buffer, coordinates=[4, 0, 0])
    assert not contradictions(result)
    result["faults"][0]["diagnosis"].update(change)
    assert broken in contradictions(result)


@pytest.mark.parametrize(
    ("condition", "value", "limit"),
    [("id < n", 60, 50), ("(unsigned)id < n", -1, 50), ("id >= 4", -1, None), ("id >= n", -1, None)],
)
def test_an_asserts_lower_bound_is_not_taken_for_its_limit(condition, value, limit, cubin_of, tmp_path):
    body = f"int id = ids[threadIdx.x]; assert({condition});"
    (tmp_path / "check.cu").write_text(f"#include <cassert>\n__global__ void check(int *ids, int n) {{ {body} }}")
    cubin, data = cubin_of(tmp_path / "check.cu", "-O3"), integers(IDS, [value] * 32)
    warp = faulted(cubin, "check", [IDS, 50], floats(1), data=data, opcode="CALL")
    trace = Trace.to_assert(warp.code.flow, warp.focus, 0, warp.instruction)
    assert [trace.limit_of(load) for load in trace.loads()] == [limit]
