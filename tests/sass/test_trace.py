"""Follows a thread through real machine code, and compares what it loaded with what the source says it does."""

import pytest

from cudagdb_helpers.model.errors import UnavailableError
from cudagdb_helpers.sass.trace.registers import Trace
from helpers.diagnosis import IDS, OUT, TABLE, floats
from helpers.warps import faulted, integers

ARCHITECTURES = ["sm_75", "sm_90", "sm_120"]
KERNELS = {
    "looped": '_Pragma("unroll 1") for (int k = 0; k < n; k++) out[k] = table[ids[k] * 3];',
    "divided": "out[0] = table[ids[n / ids[0]] % n];",
    "by_float": "out[0] = table[(int)fmaxf(((float *)ids)[2] / n, 0.f)];",
    "branched": "int at = 1; if (ids[0] > n) at = ((volatile int *)ids)[1]; out[0] = table[at];",
}


@pytest.fixture(scope="module")
def loads_behind(cubin_of, tmp_path_factory):
    """Return a function that gives the elements of `ids` from which a kernel comes to `table[index]`."""
    path = tmp_path_factory.mktemp("trace") / "trace.cu"
    kernel = "__global__ void {}(float *out, const float *table, const int *ids, int n) {{ {} }}\n"
    path.write_text("".join(kernel.format(*item) for item in KERNELS.items()))

    def follow(name, architecture, n, data, index):
        warp = faulted(cubin_of(path, f"-arch={architecture}"), name, [OUT, TABLE, IDS, n], floats(9), data=data)
        site = warp.instruction
        trace = Trace.to_access(warp.code.flow, warp.focus, 0, site, site.accesses[0], TABLE + 4 * index)
        return {(load.address - IDS) // 4: load.value if load.real is None else load.real for load in trace.loads()}

    return follow


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    ("name", "n", "data", "index", "loads"),
    [
        ("looped", 9, integers(IDS, [1, 2, 1, 2, 1, 70, 1, 1, 1]), 210, {5: 70}),
        ("divided", 1000, integers(IDS, [333, 0, 0, 4567]), 567, {3: 4567}),
        ("by_float", 4, integers(IDS, [0, 0, 123.5], "f"), 30, {2: 123.5}),
        ("branched", 5, integers(IDS, [6, 44]), 44, {1: 44}),
        ("branched", 5, integers(IDS, [5, 44]), 1, {}),
    ],
    ids=["looped", "divided", "by_float", "taken", "not_taken"],
)
def test_the_loads_on_the_threads_own_path(name, n, data, index, loads, architecture, loads_behind):
    assert loads_behind(name, architecture, n, data, index) == loads


def test_a_path_that_misses_the_address_is_not_used(loads_behind):
    with pytest.raises(UnavailableError, match="could not be followed"):
        loads_behind("looped", "sm_90", 3, integers(IDS, [1, 2, 70]), 211)
