"""Every supported architecture's machine code gives the same answer, or none. No GPU is needed.

Addresses are worked out from the instructions alone, for an imagined thread, as they are when a dump's registers have
been overwritten.
"""

import ctypes
import functools
import itertools
import random
import re
import zlib
from collections import defaultdict
from typing import NamedTuple

import pytest

from cudagdb_helpers.binary.cubin import Cubin
from cudagdb_helpers.binary.names import short_name
from cudagdb_helpers.model.errors import UnavailableError
from cudagdb_helpers.sass import windows
from cudagdb_helpers.sass.arithmetic import signed
from cudagdb_helpers.sass.flow import Flow
from cudagdb_helpers.sass.instruction import SIZE, Instruction
from cudagdb_helpers.sass.listing import disassemble
from cudagdb_helpers.sass.values import RegisterHistory
from cudagdb_helpers.toolchain.programs import find_tool
from helpers.paths import FAULTS, PROGRAMS, SHAPES
from helpers.running import run

ARCHITECTURES = [75, 80, 86, 89, 90, 100, 120]
REFERENCE = 90  #: the one whose answers the other tests check against real dumps
THREAD, BLOCK, BLOCK_SIZE, GRID = (37, 2, 0), (5, 3, 0), (64, 4, 1), (9, 7, 1)
NUMBER = BLOCK[0] * BLOCK_SIZE[0] + THREAD[0]
POINTER = 0x7F12_FFFF_FF00  #: so that most sums carry into the high word
N, WIDE = 1000, 0x3_0000_0005
TYPES = {"int": ctypes.c_int32, "unsigned": ctypes.c_uint32, "long": ctypes.c_int64, "size_t": ctypes.c_uint64}
ELEMENTS = {"char": 1, "short": 2, "float": 4, "double": 8, "float4": 16}


def argument(ordinal, size):
    return (POINTER + (ordinal << 36) if ordinal < 2 else WIDE) if size == 8 else N


def stored(address):
    """The word that memory holds there."""
    return zlib.crc32(address.to_bytes(8, "little")) % 5000


class ImaginedLane:
    def __init__(self, cubin, kernel):
        sizes_at = 0x360 if cubin.architecture >= 100 else 0
        self.constants = {sizes_at + 4 * n: size for n, size in enumerate(BLOCK_SIZE + GRID)}
        for ordinal, address, size in cubin.parameters(kernel):
            for at in range(0, size, 4):
                self.constants[address + at] = argument(ordinal, min(size, 8)) >> at % 8 * 8 & 0xFFFFFFFF
        self.specials = {"CgaCtaId": 0}
        for axis, thread, block in zip("XYZ", THREAD, BLOCK, strict=True):
            self.specials |= {f"TID.{axis}": thread, f"CTAID.{axis}": block}

    def special(self, name):
        return self._known(self.specials, name)

    def constant(self, address):
        return self._known(self.constants, address)

    def read(self, address, size, space):
        self._known({"global": True}, space)
        return b"".join(stored(address + at).to_bytes(4, "little") for at in range(0, size, 4))[:size]

    def _known(self, table, key):
        if key not in table:
            raise UnavailableError(f"{key} is not imagined")
        return table[key]


def random_index(chance, type, depth):
    """An expression of one type, as C++ and as its value."""
    if not depth:
        leaves = [("i", NUMBER), ("i", NUMBER), ("n", N), ("wide", WIDE), *((str(n), n) for n in (3, -7, 1 << 31))]
        text, value = chance.choice(leaves)
        return f"({type})({text})", TYPES[type](value).value
    inner = chance.choice([type, type, *TYPES])
    (left, a), (right, b) = (random_index(chance, inner, chance.randrange(depth)) for _ in range(2))
    operator = chance.choice("+ + - - - * * << >> & ^".split())
    if operator in ("<<", ">>"):
        b = chance.randrange(1, 9)
        right = str(b)
    value = eval(f"({a}) {operator} ({b})")
    if inner in ("int", "long") and TYPES[inner](value).value != value:  # undefined in C++
        return random_index(chance, type, depth)
    return f"({type})({left} {operator} {right})", TYPES[type](TYPES[inner](value).value).value


def random_kernels(seed=1, count=80):
    """Their source, and for each the distance in bytes from `in` to what it reads."""
    chance, text, distances = random.Random(seed), "", {}
    for number in range(count):
        element = chance.choice(list(ELEMENTS))
        index, value = random_index(chance, chance.choice(list(TYPES)), 3)
        text += f"__global__ void random{number}({element} *out, const {element} *in, long wide, int n) {{\n"
        text += f"  int i = blockIdx.x * blockDim.x + threadIdx.x; out[i] = in[{index}]; }}\n"
        distances[f"random{number}"] = signed(value * ELEMENTS[element], 64)
    return text, distances


RANDOM_SOURCE, RANDOM_DISTANCES = random_kernels()


class Answer(NamedTuple):
    """What the instructions say of one access. None is "unavailable"."""

    root: int | None  #: the parameter that the address was built on
    distance: int | None  #: in bytes, from that parameter or from the shared array's start
    scale: int | None
    overflow: tuple | None


def answer(cubin, kernel, history, site, access):
    ordinals = {parameter.address: parameter.ordinal for parameter in cubin.parameters(kernel)}
    base_pointers = [
        root for root in history.base_pointers(site, access) if root.parameter in ordinals and root.value >= POINTER
    ]
    root, start = (
        (ordinals[base_pointers[0].parameter], base_pointers[0].value) if len(base_pointers) == 1 else (None, None)
    )
    if access.space == "shared":
        start = history.window_start(site, access)
    try:
        distance = None if start is None else signed(history.address(site, access) - start, 64)
    except UnavailableError:
        distance = None
    return Answer(root, distance, history.scale(site, access), history.overflow(site, access))


def answers_in(cubin):
    """By kernel, line and kind of access, in the order of the code. One run of nvdisasm lists every kernel."""
    kernels = [function for function in cubin.functions if function.is_kernel]
    codes = [cubin.elf.data(kernel.section) for kernel in kernels]
    flow = Flow(disassemble(b"".join(codes), cubin.architecture))
    found = defaultdict(list)
    for kernel, code, start in zip(kernels, codes, itertools.accumulate(map(len, codes), initial=0), strict=False):
        history = RegisterHistory(flow, ImaginedLane(cubin, kernel), None, True, cubin.shared_start(kernel))
        for site in flow.listing[start // SIZE : (start + len(code)) // SIZE]:
            for access in site.accesses:
                line = cubin.lines.chain(kernel.section, site.offset - start)[-1].line
                key = short_name(kernel.name).rpartition("::")[2], line, access.space, access.direction
                found[key].append(answer(cubin, kernel, history, site, access))
    return found


@pytest.fixture(scope="module")
def compiled(nvcc, debugger, tmp_path_factory):
    """The samples and the random kernels as one module, each file in a namespace of its own."""
    folder = tmp_path_factory.mktemp("architectures")
    samples = [*sorted(FAULTS.glob("*.cu")), *sorted(SHAPES.glob("*.cu")), PROGRAMS / "operands.cu"]
    text = "".join(f"#include <{name}>\n" for name in ("cassert", "cstdio", "cstdlib", "vector", "mma.h"))
    for path in samples:
        if not re.search("#include <(?:thrust|cub|cuda/|cooperative)", path.read_text()):
            text += f'namespace sample_{path.stem} {{\n#include "{path}"\n}}\n'
    (folder / "all.cu").write_text(text + RANDOM_SOURCE)

    @functools.cache
    def compile_for(architecture):
        output = folder / f"{architecture}.cubin"
        done = run([nvcc, f"-arch=sm_{architecture}", "-lineinfo", "-cubin", folder / "all.cu", "-o", output])
        assert done.returncode == 0, done.stderr
        return output, answers_in(Cubin(output.read_bytes()))

    return compile_for


def reads(answers, kernel, space="global", direction="read"):
    return [
        one
        for key, found in sorted(answers.items())
        if key[::2] == (kernel, space) and key[3] == direction
        for one in found
    ]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_windows_start_where_the_compiler_reads_them(architecture, nvcc, debugger, tmp_path):
    """From sm_90 on, the compiler takes the shared window from a special register instead."""
    source, output = tmp_path / "windows.cu", tmp_path / "windows.cubin"
    source.write_text("__global__ void k(int **out) { int own; __shared__ int all; out[0] = &own; out[1] = &all; }")
    run([nvcc, f"-arch=sm_{architecture}", "-G", "-cubin", source, "-o", output], check=True)
    cubin = Cubin(output.read_bytes())
    code = " ".join(map(str, disassemble(cubin.elf.data(cubin.functions[0].section), architecture)))
    read = {space for space, offset in windows.constants(architecture).items() if f"c[0x0][{offset:#x}]" in code}
    assert read == ({"local"} if architecture >= 90 else {"local", "shared"})


@pytest.mark.xdist_group("architectures")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
class TestEachArchitecture:
    def test_random_indexes_come_out_right(self, compiled, architecture):
        answers = compiled(architecture)[1]
        found = {kernel: reads(answers, kernel)[0].distance for kernel in RANDOM_DISTANCES}
        known = {kernel: distance for kernel, distance in found.items() if distance is not None}
        assert known == {kernel: RANDOM_DISTANCES[kernel] for kernel in known}
        assert len(known) >= 0.9 * len(found)

    def test_the_samples_give_the_same_answer_or_none(self, compiled, architecture):
        """Loops are unrolled differently, so only the accesses that both have are compared."""
        expected, answers = compiled(REFERENCE)[1], compiled(architecture)[1]
        compared = 0
        for key in expected.keys() & answers.keys():
            fewer, more = sorted(({one[:2] for one in side[key]} for side in (expected, answers)), key=len)
            if all(distance is not None for _, distance in more):
                assert {one for one in fewer if one[1] is not None} <= more, key
                compared += all(distance is not None for _, distance in fewer)
        assert compared >= 200

    @pytest.mark.parametrize(
        ("kernel", "distance", "scale"),
        [
            ("negated", 4 * (WIDE - NUMBER), 4),
            ("negated_bytes", WIDE - NUMBER, None),
            ("immediate", 4 * (NUMBER + 3) * WIDE, 4),
            ("members", 24 * NUMBER + 8, 24),
            (
                "after_wide_load",
                4 * (stored(argument(1, 8) + 32 * NUMBER + 4) + 9 * stored(argument(1, 8) + 32 * NUMBER + 24)),
                4,
            ),
        ],
    )
    def test_operands(self, compiled, architecture, kernel, distance, scale):
        last = reads(compiled(architecture)[1], kernel)[-1]
        assert (last.root, last.distance, last.scale) == (1, distance, scale)

    def test_shared_arrays(self, compiled, architecture):
        answers = compiled(architecture)[1]
        (dynamic,) = reads(answers, "dynamic_shared", "shared", "write")
        assert (dynamic.distance, dynamic.scale) == (4 * (THREAD[0] + N), 4)
        several = [one.distance for one in reads(answers, "several_shared", "shared", "write")]
        assert several == (
            [4 * THREAD[0], 4 * (THREAD[0] + N), 4 * (THREAD[0] - 1)] if architecture >= 90 else [None] * 3
        )

    @pytest.mark.parametrize("kernel", ["wraps", "wraps_bytes"])
    def test_an_index_that_wraps(self, compiled, architecture, kernel):
        exact = NUMBER * N * 7000 + 5
        assert reads(compiled(architecture)[1], kernel)[0].overflow in (
            (signed(exact), exact),
            (signed(exact - 5), exact - 5),
        )

    def test_no_write_that_nvdisasm_sees_is_missed(self, compiled, architecture):
        chart = run([find_tool("nvdisasm"), "-c", "-plr", "-lrm", "narrow", compiled(architecture)[0]]).stdout
        charted = list(assignments(chart))
        missed = {str(one): registers - one.writes for one, registers in charted if not registers <= one.writes}
        assert (missed, len(charted) > 1500) == ({}, True)


def assignments(chart):
    """Each instruction in nvdisasm's chart of life ranges, with the registers that it is marked as assigning."""
    heading, columns = [], {}
    for line in chart.splitlines():
        code, bar, marks = line.partition("// |")
        if bar and not code.strip():
            heading.append(marks)
            columns = chart_columns(heading) if "#" in marks else columns
        else:
            heading = []
        if (match := re.match(r"\s+/\*\w{4}\*/(.*);", code)) and "CALL" not in code:
            yield Instruction.parse(0, match[1]), {name for at, name in columns.items() if marks[at] in "^x"}


def chart_columns(heading):
    """Register numbers are written downwards, under the name of their kind."""
    kinds = [{"GPR": "R", "UGPR": "UR", "PRED": "P", "UPRED": "UP"}[name] for name in re.findall(r"\w+", heading[0])]
    numbers = ("".join(column).strip() for column in zip(*heading[1:], strict=True))
    return {at: f"{kinds[heading[-1].count('|', 0, at)]}{int(n)}" for at, n in enumerate(numbers) if n.isdigit()}


class Registers:
    def register(self, name):
        return 1


def history_of(*texts):
    flow = Flow([Instruction.parse(SIZE * n, text) for n, text in enumerate((*texts, "EXIT"))])
    return RegisterHistory(flow, Registers(), SIZE * len(texts))


@pytest.mark.parametrize(
    "between",
    [
        "NEWOP R2, R9",
        "NEWOP.256 R20, R0, [R8]",
        "TEX.LL R10, R4, R0, 0x0, 0x58, 2D",
        "FADD2 R4, R0.F32x2.HI_LO, R2.F32",
    ],
)
def test_an_unknown_opcode_may_write_more_than_one_register(between):
    with pytest.raises(UnavailableError, match="overwritten"):
        history_of("STS [R5], R0", between).value(0, "R5")


@pytest.mark.parametrize("making", ["IADD3.NEW R5, R0, 0x1, RZ", "HFMA2 R5, R0, R0, 0, 0", "IMAD.HI R5, R0, R0, RZ"])
def test_an_unknown_form_is_not_computed(making):
    with pytest.raises(UnavailableError, match="can't be redone"):
        history_of(making, "LDS R5, [R5]").value(SIZE, "R5")


def test_the_carry_of_a_sum_that_is_thrown_away():
    history = history_of(
        "IADD3 RZ, P0, R0, 0x7, RZ", "IADD3.X R5, RZ, RZ, RZ, P0, !PT", "LDS R5, [R5]", "R2P PR, R0, 0x1"
    )
    assert history.value(2 * SIZE, "R5") == 0


def test_a_write_under_an_earlier_value_of_the_same_predicate_may_not_have_run():
    history = history_of("MOV R5, 0x1", "@P0 MOV R5, 0x2", "ISETP.NE.AND P0, PT, R0, RZ, PT", "@P0 LDS R5, [R5]")
    with pytest.raises(UnavailableError, match="overwritten"):
        history.value(3 * SIZE, "R5")
