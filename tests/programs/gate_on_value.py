"""Gates the first store of copy_values.cu on the value that it stores, and prints which threads were suspect.

Usage: gate_on_value.py CUBIN BITS MASK LOWEST HIGHEST VALUE...   (one value for each thread, 64 threads to a block)

Only suspect warps run the site itself, where a breakpoint would be. So in a second run the gate's flag is loaded
on the way there, in place of the value, which shows the warps that came that way and the lanes that were the cause.
"""

import json
import sys
import tempfile
from pathlib import Path

import cupy

from cudagdb_helpers.binary.cubin import Cubin
from cudagdb_helpers.binary.elf import Elf
from cudagdb_helpers.model.plan_layout import layout
from cudagdb_helpers.sass.encode import reload_pair
from cudagdb_helpers.sass.gate.module import add_gates
from cudagdb_helpers.sass.gate.scratch import SUSPECT_OFFSET
from cudagdb_helpers.sass.gate.trampoline import Thread
from cudagdb_helpers.sass.gate.value import ValueClass, ValueTest
from cudagdb_helpers.sass.instruction import SIZE
from cudagdb_helpers.sass.listing import disassemble

WIDE_LOAD = 1 << 73
cubin = Cubin(Path(sys.argv[1]).read_bytes())
wanted, values = ValueClass(*map(int, sys.argv[2:6])), list(map(int, sys.argv[6:]))
kernel = next(function for function in cubin.functions if function.name == f"copy{wanted.bits}")
store = next(one for one in disassemble(cubin.elf.data(kernel.section), cubin.architecture) if one.opcode == "STG")
nobody = Thread((0xFFFFFFFF,) * 3, (0xFFFFFFFF,) * 3)
gated = add_gates(cubin, {(kernel.section, store.offset): ValueTest(store.operands[1], wanted)}, nobody)
marking = Elf(gated.image)
listing = disassemble(marking.data(kernel.section), cubin.architecture)
last_wait = next(one for one in listing if one.target == store.offset).offset - SIZE
load_flag = reload_pair(int(store.operands[1][1:]), SUSPECT_OFFSET).bits & ~(WIDE_LOAD if wanted.bits == 32 else 0)
marking.write(kernel.section, last_wait, load_flag.to_bytes(SIZE, "little"))


def results(image, folder, name):
    Path(folder, name).write_bytes(image)
    module = cupy.RawModule(path=str(Path(folder, name)))
    table = module.get_global(gated.table)
    cupy.ndarray((1,), cupy.uint32, table + layout.GateTable.all_threads.offset).fill(1)
    given = cupy.array(values, dtype=f"uint{wanted.bits}")
    copies, triples = cupy.zeros_like(given), cupy.zeros_like(given)
    module.get_function(kernel.name)((len(values) // 64,), (64,), (copies, triples, given))
    return copies.tolist(), triples.tolist()


with tempfile.TemporaryDirectory() as folder:
    copies, triples = results(gated.image, folder, "gated.cubin")
    marks, _ = results(marking.to_bytes(), folder, "marking.cubin")
print(json.dumps({"copies": copies, "triples": triples, "marks": marks, "site": store.offset}))
