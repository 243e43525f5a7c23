"""Gate every access of every kernel in a cubin, run both versions, and print the kernels whose results differ."""

import sys
import tempfile
from pathlib import Path

import cupy

from cudagdb_helpers.errors import UnavailableError
from cudagdb_helpers.sass import binutils, gate
from cudagdb_helpers.sass.cubin import Cubin

cubin = Cubin(Path(sys.argv[1]).read_bytes())
source = cupy.random.RandomState(1).randint(0, 4000, 1 << 16, dtype=cupy.int32)


def results(image, kernels):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(image)
        file.flush()
        module = cupy.RawModule(path=file.name)
        for kernel in kernels:
            out = cupy.zeros(1 << 16, dtype=cupy.int32)
            module.get_function(kernel.name)((16,), (128,), (out, source, cupy.int32(20000)))
            assert out.any()
            yield out.get().tobytes()


gated = 0
for section in sorted({function.section for function in cubin.functions}):
    sites = [
        (section, one.offset)
        for one in binutils.disassemble(cubin.elf.data(section), cubin.architecture)
        if one.accesses
    ]
    kernels = cubin.kernels_reaching(section)
    try:
        image = sites and gate.add_gates(cubin, sites, gate.Watch((3, 0, 0), (37, 0, 0), gate.FULL_MASK, None)).image
    except UnavailableError as error:
        print("refused", kernels[0].name, error)
        continue
    if image:
        gated += len(sites)
        if list(results(image, kernels)) != list(results(cubin.image, kernels)):
            print("differs", kernels[0].name)
print("gated", gated)
