"""Gate every access of every kernel in a cubin, run both versions, and print the kernels whose results differ."""

import itertools
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cupy

from cudagdb_helpers.binary.cubin import Cubin
from cudagdb_helpers.model.errors import UnavailableError
from cudagdb_helpers.sass.gate.address import AddressTest
from cudagdb_helpers.sass.gate.module import add_gates
from cudagdb_helpers.sass.gate.trampoline import Thread
from cudagdb_helpers.sass.listing import disassemble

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


def gate_all(section):
    listing = disassemble(cubin.elf.data(section), cubin.architecture)
    sites = [(section, one.offset) for one in listing if one.accesses]
    if any(before.opcode == "BPT" and one.accesses for before, one in itertools.pairwise(listing)):
        return [], None  # a header's template instance that only traps
    try:
        return sites, sites and add_gates(
            cubin, dict.fromkeys(sites, AddressTest()), Thread((3, 0, 0), (37, 0, 0))
        ).image
    except UnavailableError as error:
        print("refused", error)
        return sites, None


gated = 0
for sites, image in ThreadPoolExecutor().map(gate_all, {function.section for function in cubin.functions}):
    if image:
        gated += len(sites)
        kernels = cubin.kernels_reaching(sites[0][0])
        if list(results(image, kernels)) != list(results(cubin.image, kernels)):
            print("differs", kernels[0].name)
print("gated", gated)
