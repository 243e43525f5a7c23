"""Gates for every architecture, built by nvcc and checked by NVIDIA's own tools; and finding the site."""

import pytest

from cudagdb_helpers.binary import fatbin
from cudagdb_helpers.binary.cubin import Cubin
from cudagdb_helpers.diagnosis.stop.target import Target, is_branched_past
from cudagdb_helpers.model.errors import UnavailableError
from cudagdb_helpers.model.reports import Fault, Frame, Record
from cudagdb_helpers.reports.reading import read_file
from cudagdb_helpers.sass import encode
from cudagdb_helpers.sass.gate.address import AddressTest
from cudagdb_helpers.sass.gate.module import TABLE_PREFIX, add_gates
from cudagdb_helpers.sass.gate.scratch import Lender
from cudagdb_helpers.sass.gate.trampoline import Thread
from cudagdb_helpers.sass.instruction import Instruction
from cudagdb_helpers.sass.listing import disassemble
from cudagdb_helpers.toolchain.programs import find_tool
from helpers.paths import FAULTS, PROGRAMS, log_for
from helpers.running import run

ARCHITECTURES = [75, 80, 86, 89, 90, 100, 120]
REPORTED = Thread((3, 2, 1), (77, 1, 0))


@pytest.fixture
def cubin(build, debugger):
    return lambda source, kind, architecture=90, *flags: Cubin(
        build(source, kind, f"-arch=sm_{architecture}", "-cubin", *flags).read_bytes()
    )


def listing(cubin, section):
    return disassemble(cubin.elf.data(section), cubin.architecture)


def gate_addresses(cubin, sites):
    return add_gates(cubin, dict.fromkeys(sites, AddressTest(space="global")), REPORTED)


def sites_in(cubin, *names):
    sections = sorted({f.section for f in cubin.functions if any(name in f.name for name in names)})
    return [(section, one.offset) for section in sections for one in listing(cubin, section) if one.accesses]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    ("source", "kind", "names"),
    [
        (FAULTS / "late_gather.cu", "debug", ["lookup"]),
        (PROGRAMS / "varied_kernels.cu", "lineinfo", ["branchy", "reduce", "calls"]),
    ],
    ids=["debug", "lineinfo"],
)
def test_gated_module_disassembles_and_keeps_the_rest(source, kind, names, architecture, cubin, tmp_path):
    original = cubin(source, kind, architecture)
    sites = sites_in(original, *names)
    gated = gate_addresses(original, sites)
    (tmp_path / "gated.cubin").write_bytes(gated.image)
    whole = run([find_tool("nvdisasm"), tmp_path / "gated.cubin"])
    assert (whole.returncode, whole.stdout.count("32@lo(" + gated.table)) == (0, 2 * len(sites))
    patched = Cubin(gated.image)
    assert patched.lines.rows == original.lines.rows
    for section, offset in sites:
        copies = [at for (home, at), source_at in gated.copies.items() if (home, source_at) == (section, offset)]
        texts = {str(listing(patched, section)[at // 16]) for at in (offset, *copies)}
        assert (texts, len(copies)) == ({str(listing(original, section)[offset // 16])}, 1)
    for number in range(len(original.elf.sections)):
        if original.elf.name(number).startswith((".debug", ".nv.constant", ".nv.global.init")):
            assert patched.elf.data(number) == original.elf.data(number)


def test_a_wrong_encoding_is_caught_before_use(cubin, monkeypatch):
    original, right = cubin(FAULTS / "off_by_one.cu", "lineinfo"), encode.vote_any
    monkeypatch.setattr(encode, "vote_any", lambda to, source: right(to, source)._replace(bits=right(source, to).bits))
    with pytest.raises(UnavailableError, match="disassembles to"):
        gate_addresses(original, sites_in(original, "saxpy")[:1])


@pytest.mark.parametrize(("kernel", "count"), [("at_64", 64), ("at_255", 255), ("changing", 128)])
def test_a_gate_adds_no_registers(kernel, count, cubin):
    original = cubin(PROGRAMS / "full_registers.cu", "lineinfo", "90a")
    (function,) = (function for function in original.functions if kernel in function.name)
    sites = [(n, at) for n, at in sites_in(original, kernel) if listing(original, n)[at // 16].opcode == "LDG"]
    gated = Cubin(gate_addresses(original, sites[::20]).image)
    assert [each.register_counts()[function.symbol][0] for each in (original, gated)] == [count, count]
    spills = listing(gated, function.section)[len(listing(original, function.section)) :]
    borrowed = {int(op.operands[1][1:]) for op in spills if op.opcode == "STL" and "+-" in op.operands[0]}
    assert max(borrowed) < (22 if kernel == "changing" else count - 2)


def test_a_gate_can_wait_for_the_stack_pointer(cubin):
    original = cubin(PROGRAMS / "full_registers.cu", "lineinfo")
    sites = sites_in(original, "at_once")
    modules = original, Cubin(gate_addresses(original, sites).image)
    firsts = [int.from_bytes(module.elf.data(sites[0][0])[:16], "little") for module in modules]
    assert list(map(encode.is_scoreboarded, firsts)) == [False, True]


def test_a_copy_that_never_reads_is_gated_like_any_other(cubin, tmp_path):
    (tmp_path / "fill.cu").write_text(
        "__global__ void fill(float *p) { __shared__ float4 s[32]; unsigned to = __cvta_generic_to_shared(s);"
        'asm volatile("cp.async.cg.shared.global [%0], [%1], 16, 0;" :: "r"(to), "l"(p)); *p = s[threadIdx.x].x; }'
    )
    original = cubin(tmp_path / "fill.cu", "lineinfo")
    sites = [(n, at) for n, at in sites_in(original, "fill") if listing(original, n)[at // 16].operands[-1] == "!PT"]
    assert sites and sites[0][1] in gate_addresses(original, sites).copies.values()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_only_a_warp_from_the_site_comes_to_the_next_instruction(architecture, cubin):
    original = cubin(PROGRAMS / "harmless_passes.cu", "lineinfo", architecture)
    sites = sites_in(original, "count", "chase", "skip")
    gated, checked = Cubin(gate_addresses(original, sites).image), set()
    for section, offset in (site for site in sites if (site[0], site[1] + 16) not in sites):
        old, new = listing(original, section), listing(gated, section)
        if not old[offset // 16].is_repeatable or is_branched_past(original, section, offset):
            checked.add(original.function_at(section, offset).name)
            assert [str(one) for one in new if one.target == offset + 16] == []
        assert [one.opcode for one in new].count("BSYNC") == [one.opcode for one in old].count("BSYNC")
    assert checked == {"count", "chase", "skip"}


@pytest.mark.parametrize("access", ["red.global.add.u32 [%0], 1", "st.volatile.shared.u32 [%0], 0"])
def test_no_gate_if_warps_would_have_to_rejoin_just_after_an_access_that_cant_run_twice(access, cubin, tmp_path):
    (tmp_path / "last.cu").write_text(
        f'__device__ __noinline__ void last(int *p) {{ asm volatile("{access};" :: "l"(p) : "memory"); }}'
        "__global__ void calls(int *p) { last(p + threadIdx.x); }"
    )
    original = cubin(tmp_path / "last.cu", "lineinfo")
    with pytest.raises(UnavailableError, match=r"`RET.*just after the access"):
        gate_addresses(original, sites_in(original, "last"))


@pytest.mark.parametrize(
    ("text", "is_repeatable"),
    [
        ("LDG.E.64 R6, desc[UR4][R4.64]", True),
        ("@P0 STG.E desc[UR4][R4.64], R4", True),
        ("LDG.E.128 R4, desc[UR4][R6.64]", False),
        ("LDS R3, [R3+0x10]", False),
        ("ST.E.STRONG.SYS desc[UR4][R4.64], RZ", False),
        ("STS [R3], RZ", False),
        ("REDG.E.ADD.STRONG.GPU desc[UR4][R2.64], R5", False),
        ("IADD3 R2, R2, 0x1, RZ", False),
    ],
)
def test_which_accesses_may_run_twice(text, is_repeatable):
    assert Instruction.parse(0, text).is_repeatable == is_repeatable


def test_only_the_runnable_entry_of_a_compressed_fat_binary_is_replaced(build, debugger):
    flags = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 86, 90)]
    entries = fatbin.split(
        build(FAULTS / "off_by_one.cu", "debug", *flags, "-fatbin", "-Xfatbin", "-compress-all").read_bytes()
    )
    assert fatbin.runnable(entries, 100) == []
    (chosen,) = fatbin.runnable(entries, 89)
    original = Cubin(entries[chosen].cubin())
    entries[chosen] = entries[chosen].holding(gate_addresses(original, sites_in(original, "saxpy")).image)
    gated = {
        Cubin(image).architecture: TABLE_PREFIX.encode() in image
        for image in fatbin.extract_cubins(fatbin.join(entries))
    }
    assert gated == {80: False, 86: True, 90: False}


def test_report_from_another_build_falls_back_to_the_line(cubin):
    target = Target(read_file(str(log_for("off_by_one.debug"))).faults[0])
    other = cubin(FAULTS / "off_by_one.cu", "lineinfo")
    sites, warning = target.locate(other)
    assert [listing(other, section)[offset // 16].opcode for section, offset in sites] == ["LDG", "LDG"]
    assert "off_by_one.cu:9" in warning


def test_the_right_instance_of_a_template(cubin):
    module = cubin(PROGRAMS / "library.cu", "lineinfo")
    record = Record(access="write", size=4, frames=[Frame("void shift<int, (int)1>(T1 *, const T1 *)")])
    sites = Target(Fault(record)).locate(module).sites
    assert {module.function_at(*site).name for site in sites} == {"_Z5shiftIiLi1EEvPT_PKS0_"}


@pytest.mark.parametrize(
    ("text", "address", "size", "writes"),
    [
        ("@!P0 LDG.E.128 R4, desc[UR4][R2.64+-0x10]", (3 << 32) + 2 - 16, 16, {"R4", "R5", "R6", "R7"}),
        ("LDG.E.U8.SYS R0, [R2]", (3 << 32) + 2, 1, {"R0"}),
        ("STG.E.64 [R2.U32+UR4+0x8], R6", (5 << 32) + 4 + 2 + 8, 8, set()),
        ("LDS R1, [R3.X4+0x400]", 0x40C, 4, {"R1"}),
        ("ATOMG.E.ADD.F64.RN.STRONG.GPU PT, R8, desc[UR4][R2.64], R6", (3 << 32) + 2, 8, {"R8", "R9"}),
    ],
)
def test_operands(text, address, size, writes):
    instruction = Instruction.parse(0, text)
    access = instruction.access()
    assert (access.address(lambda register: int(register.lstrip("UR"))), access.size, instruction.writes) == (
        address,
        size,
        writes,
    )


def test_a_gate_leaves_alone_a_slow_result_that_is_awaited_only_later():
    texts = ["MUFU.EX2 R2, R20", "LDG.E R21, desc[UR4][R18.64]", "MUFU.EX2 R16, R20", "STG.E desc[UR4][R18.64], R2"]
    listing = [Instruction.parse(16 * n, text) for n, text in enumerate(texts)]
    unscored, scored = encode.NOP.bits, encode.scoreboarded(encode.NOP.bits)
    lender = Lender(listing, [unscored, scored, scored, unscored], 24)
    assert [2 in lender.pairs(listing[n], []) for n in (1, 3)] == [False, True]
