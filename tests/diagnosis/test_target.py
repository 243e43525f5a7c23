"""A report's offset is found again in the module that it came from."""

import pytest

from cudagdb_helpers.diagnosis.stop.target import Target
from cudagdb_helpers.reports.reading import read_text
from cudagdb_helpers.sass.listing import disassemble

SOURCE = """#include <cuda_bf16.h>
extern "C" __global__ void add(__nv_bfloat16 *sums, float *values) { atomicAdd(sums + threadIdx.x, values[0]); }
"""
LOG = """========= COMPUTE-SANITIZER
========= Invalid __global__ read of size 2 bytes
=========     at add+{offset:#x}
=========     by thread (0,0,0) in block (0,0,0)
=========     Access to 0x7f03d2180000 is out of bounds
"""


@pytest.mark.parametrize(("load", "is_same_build"), [(1, True), (0, False)], ids=["the atomic's", "a float's"])
def test_a_16_bit_atomic_is_reported_as_smaller_than_its_load(load, is_same_build, cubin_of, tmp_path):
    (tmp_path / "add.cu").write_text(SOURCE)
    cubin = cubin_of(tmp_path / "add.cu", "-O3")
    section = next(function.section for function in cubin.functions if function.name == "add")
    listing = disassemble(cubin.elf.data(section), cubin.architecture)
    reads = [op for op in listing for each in op.accesses if (each.direction, each.size) == ("read", 4)]
    location = Target(read_text(LOG.format(offset=reads[load].offset)).faults[0]).locate(cubin)
    assert (location.fallback is None, (section, reads[load].offset) in location.sites) == (is_same_build, True)
