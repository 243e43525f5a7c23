"""The arithmetic that makes NaNs: reading it in a lane, and patching the code that does it."""

import math
import random
import struct

import pytest

from cudagdb_helpers.binary.cubin import Cubin
from cudagdb_helpers.diagnosis.nan.signatures import pointee_formats
from cudagdb_helpers.model.nans import Arithmetic, Operation
from cudagdb_helpers.model.sightings import Format, Oddity
from cudagdb_helpers.sass import floats
from cudagdb_helpers.sass.flow import Flow
from cudagdb_helpers.sass.gate import healing
from cudagdb_helpers.sass.gate.module import add_gates
from cudagdb_helpers.sass.gate.oddity import OddityTest
from cudagdb_helpers.sass.gate.trampoline import Thread
from cudagdb_helpers.sass.listing import disassemble
from helpers.paths import PROGRAMS

INF = math.inf


class Lane:
    """The registers that an instruction reads hold these values, in order."""

    def __init__(self, op, values):
        names = [operand.strip("-|") for operand in op.sources]
        self.words = {name: struct.unpack("I", struct.pack("f", v))[0] for name, v in zip(names, values, strict=True)}

    def register(self, name):
        return self.words[name]


@pytest.mark.parametrize(
    ("expression", "opcode", "values", "expected"),
    [
        ("a - b", "FADD", (-INF, -INF), Operation(Arithmetic.SUBTRACT, (-INF, -INF))),
        ("a - b", "FADD", (1, 1), None),
        ("a + b", "FADD", (INF, -INF), Operation(Arithmetic.ADD, (INF, -INF))),
        ("a + b", "FADD", (math.nan, INF), None),
        ("a * b", "FMUL", (0, -INF), Operation(Arithmetic.MULTIPLY, (0, -INF))),
        ("fmaf(a, b, p[64])", "FFMA", (2, INF, -INF), Operation(Arithmetic.ADD, (INF, -INF))),
        ("fmaf(a, b, p[64])", "FFMA", (2, INF, INF), None),
    ],
)
def test_only_arithmetic_that_makes_a_nan_is_read(expression, opcode, values, expected, cubin_of, tmp_path):
    (tmp_path / "k.cu").write_text(f"__global__ void k(float *p) {{ float a = p[0], b = p[32]; *p = {expression}; }}")
    cubin = cubin_of(tmp_path / "k.cu")
    listing = disassemble(cubin.elf.data(cubin.functions[0].section), cubin.architecture)
    (op,) = (op for op in listing if op.opcode == opcode)
    assert floats.operation_in(Lane(op, values), op, Flow(listing)) == expected


@pytest.mark.parametrize("flags", [["-lineinfo"], ["-G"], ["-arch=sm_80"], ["-arch=sm_120"]], ids=str)
@pytest.mark.parametrize("name", ["divideId", "multiplyIf", "multiplyI6__half"])
def test_patched_arithmetic_is_valid_code(name, flags, cubin_of):
    cubin = cubin_of(PROGRAMS / "nans.cu", *flags)
    kernel = next(each for each in cubin.functions if each.is_kernel and name in each.name)
    healed = healing.with_healing(cubin, kernel.name, Oddity.NAN, 0x1F00_0000_0000)
    section, site = healed.sites[0]
    gated = add_gates(
        cubin, {(section, site.instruction.offset): OddityTest(site, Oddity.NAN)}, Thread((0,) * 3, (0,) * 3)
    )
    end = len(cubin.elf.data(section))
    for image in (healed.image, gated.image):
        listing = disassemble(Cubin(image).elf.data(section), cubin.architecture)
        assert any(op.opcode == "BRA" and op.offset < end <= int(op.operands[-1], 16) for op in listing)
        assert any(op.opcode == site.instruction.opcode for op in listing if op.offset >= end)


def test_elements_are_decoded_as_struct_would():
    chance = random.Random(1)
    for bits in (chance.getrandbits(16) for _ in range(500)):
        assert repr(Format.FLOAT16.value_of(bits)) == repr(struct.unpack("e", struct.pack("H", bits))[0])
        assert repr(Format.BFLOAT16.value_of(bits)) == repr(struct.unpack("f", struct.pack("I", bits << 16))[0])
    assert [repr(Format.FLOAT8_E4M3FN.value_of(bits)) for bits in (0x7E, 0x01, 0xB8, 0xFF)] == [
        "448.0", "0.001953125", "-1.0", "nan",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("kernel", "formats"),
    [
        ("_Z1kPKfPdiPv", "FLOAT32 FLOAT64 UNTYPED UNTYPED"),
        ("_Z1kP6__halfP13__nv_bfloat16P6float4PiP3Row", "FLOAT16 BFLOAT16 FLOAT32 INT32 OTHER"),
        ("cupy_subtract__float32_float32_float32", "FLOAT32 FLOAT32 FLOAT32"),
        ("no_signature", ""),
    ],
)
def test_element_types_come_from_the_signature(kernel, formats):
    assert [format.name for format in pointee_formats(kernel)] == formats.split()
