"""The patches that `warp back` makes are the code that they are meant to be, on every architecture."""

import lzma

import pytest

from cudagdb_helpers.binary.cubin import Cubin
from cudagdb_helpers.binary.dump import DumpTables
from cudagdb_helpers.binary.unloading import unloaded
from cudagdb_helpers.sass.blocks import blocks_of
from cudagdb_helpers.sass.gate import path_log
from cudagdb_helpers.sass.gate.address import AddressTest
from cudagdb_helpers.sass.gate.counting import CountingTest
from cudagdb_helpers.sass.gate.module import add_gates, open_sections
from cudagdb_helpers.sass.gate.section import GatedSection
from cudagdb_helpers.sass.gate.trampoline import Thread
from cudagdb_helpers.sass.listing import disassemble
from cudagdb_helpers.sass.patch import patchable
from helpers.paths import CORES, PROGRAMS

THREAD = Thread((30, 0, 0), (77, 0, 0))
WALK = "_Z4walkPKiPfi"
BUILDS = [("-G", "-arch=sm_90"), *(("-lineinfo", f"-arch=sm_{n}") for n in (75, 86, 90, 120))]


def last_store(blocks):
    stores = [(b.section, op) for b in blocks for op in b.instructions if op.opcode in ("ST", "STG")]
    return stores[-1]


@pytest.mark.parametrize("flags", BUILDS, ids=" ".join)
def test_the_log_is_the_code_that_was_meant(flags, cubin_of, monkeypatch):
    cubin, written, write = cubin_of(PROGRAMS / "going_back.cu", *flags), [], GatedSection.write
    monkeypatch.setattr(GatedSection, "write", lambda patch, image: (write(patch, image), written.append(patch)))
    blocks = blocks_of(cubin, WALK)
    section, store = last_store(blocks)
    registers = {f"R{n}": n for n in range(2, 20)} | {"UR4": 7}
    stop = path_log.Fingerprint(section, store.offset, registers, 0xFFFDB0, (1, 2, 3, 4))
    held = path_log.Held([(section, store.offset)])
    patched = Cubin(path_log.with_path_log(cubin, WALK, blocks, THREAD, stop, held))
    assert written
    for patch in written:
        actual = disassemble(patched.elf.data(patch.section), cubin.architecture)
        assert list(map(str, actual)) == [text for _, text in patch.code]


@pytest.mark.parametrize("flags", BUILDS, ids=" ".join)
def test_a_counting_gate_fits_most_lines_beside_the_faults_gate(flags, cubin_of):
    cubin = cubin_of(PROGRAMS / "going_back.cu", *flags)
    blocks, patches = blocks_of(cubin, WALK), open_sections(cubin, patchable(cubin), cubin.sections_reached_by(WALK))
    section, store = last_store(blocks)
    fitting = [
        (b.section, op.offset) for b in blocks for op in b.instructions if patches[b.section].can_be_diverted(op)
    ]
    assert len(fitting) > sum(len(block.instructions) for block in blocks) / 2
    for site in (fitting[0], (section, store.offset)):
        tests = {(section, store.offset): AddressTest()}
        tests[site] = CountingTest(THREAD, 1000, tests.get(site))
        assert set(add_gates(cubin, tests, THREAD).copies.values()) >= {site[1], store.offset}


def test_the_cases_of_a_switch_start_blocks(cubin_of, tmp_path):
    cases = "".join(f"case {n}: out[{n * n}] = out[n] * {n + 3};" for n in range(12))
    (tmp_path / "switch.cu").write_text(f"__global__ void k(int *out, int n) {{ switch (out[0]) {{ {cases} }} }}")
    cubin = cubin_of(tmp_path / "switch.cu")
    blocks = blocks_of(cubin, "_Z1kPii")
    targets = cubin.entries(blocks[0].section) - {function.start for function in cubin.functions}
    assert len(targets) > 3
    assert targets <= {block.start for block in blocks}


def test_a_loaded_module_gets_its_offsets_back(tmp_path):
    (tmp_path / "core").write_bytes(lzma.decompress((CORES / "device_assert.debug.driver.core.xz").read_bytes()))
    dump = DumpTables(tmp_path / "core")
    loaded, _ = dump._place(0x7F7EEF7AC200)  # the kernel's address
    values = {symbol.value: bytes([symbol.number]) * symbol.size for symbol in loaded.variables()}
    again = unloaded(loaded, values)
    assert not any(section.address for section in again.elf.sections)
    assert again.functions == loaded.functions
    held = [again.elf.data(each.section)[each.value :][: each.size] for each in again.variables()]
    assert held == list(values.values()) != []
    first = loaded.functions[0].section
    assert again.frames_at(first, 0x100) == loaded.frames_at(first, 0x100)
