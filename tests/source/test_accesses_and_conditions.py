"""Tests finding accesses, definitions and conditions in source text."""

import random

import pytest

from cudagdb_helpers.binary.names import short_name
from cudagdb_helpers.binary.ownership import is_library
from cudagdb_helpers.diagnosis.access.on_line import find_accesses
from cudagdb_helpers.model.findings import Threads
from cudagdb_helpers.render.fault.thread_ranges import describe
from cudagdb_helpers.source.cpp.reader import CppSource
from cudagdb_helpers.source.cpp.syntax import expressions, tokens
from cudagdb_helpers.source.python.cupy_strings import kernels_in
from cudagdb_helpers.source.python.reader import PythonSource
from helpers.paths import FAULTS, SHAPES


def kernel(body):
    return CppSource("k.cu", "#define AT(p, i) p[(i) + 1]\n__global__ void k(float *a, int n) {\n" + body + "\n}")


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("a[b[i]] = c[i].x; // d[i]", ["a[b[i]]", "b[i]", "c[i].x"]),
        ("float *p = a + n, t[4];", []),
        ("x = *(a + i) * *(const int *)(b - 2);", ["*(a + i)", "*(const int *)(b - 2)"]),
        ("s->v[j] += 1;", ["s->v[j]", "s->v"]),
        ("float *p = &a[i];", []),
        ("atomicAdd(a + i, 1);", ["atomicAdd(a + i, 1)"]),
        ("if (i < n) AT(a, i) = 0;", ["AT(a, i)"]),
        ('printf("a[0]", f<int>(a[1]));', ["a[1]"]),
        ("if (ok) a[i] = 0; else *b = 1;", ["a[i]", "*b"]),
    ],
)
def test_accesses_of_a_statement(statement, expected):
    source = kernel(statement)
    assert [source.show(access.node) for access in find_accesses(source, 3) if not access.is_argument] == expected


def test_conditions_and_definitions():
    source = kernel(
        "int i = 1, j = n * 2;\nif (i > n) return;\n{ int j = 0; }\nfor (int k = 0; k < n; k++)\nif (j) i++; "
        "else {\na[j] = k; }"
    )
    here = source.text.index("a[j]")
    conditions = [(source.show(condition), outcome) for condition, outcome in source.route(here).conditions]
    assert conditions == [("i > n", False), ("k < n", True), ("j", False)]
    assert source.route(here).is_complete
    assert source.show(source.variable("j", here).value) == "n * 2"
    assert [source.variable(name, here).changes for name in "ijkn"] == [True, False, True, False]


def test_python_kernels():
    source = PythonSource(
        "k.py",
        "def k(é, n, B: tl.constexpr):\n    i = 3\n    if i < n:\n        tl.store(é + i,\n                 "
        "1, mask=i < 9)\n",
    )
    (access,) = [candidate for candidate in find_accesses(source, 5) if not candidate.is_argument]
    assert list(map(source.show, (access.base, access.subscript, access.conditions[0][0]))) == ["é", "i", "i < 9"]
    assert [parameter.name for parameter in source.function(access.node.start).parameters] == ["é", "n"]


def tree(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(["i", "n", "7"])
    operator = rng.choice(["+", "-", "*", "/", "<<", "<", "==", "&", "&&"])
    return operator, tree(rng, depth - 1), tree(rng, depth - 1)


@pytest.mark.parametrize("seed", range(30))
def test_expressions_parse_back_to_their_tree(seed):
    def spell(node):
        return node if isinstance(node, str) else f"({spell(node[1])} {node[0]} {spell(node[2])})"

    def shape(node):
        return (node.label, *map(shape, node.children)) if node.children else node.label

    made = tree(random.Random(seed), 5)
    assert shape(expressions.parse(tokens.tokenize(spell(made)))) == made


@pytest.mark.parametrize("seed", range(6))
def test_damaged_sources_never_crash(seed):
    rng = random.Random(seed)
    for path in (*sorted(FAULTS.iterdir()), *sorted(SHAPES.iterdir())):
        text = path.read_text()
        for _ in range(5):
            at = rng.randrange(len(text))
            damage = rng.choice([*"(){}[]<>;,=*\"'#\n", "/*", "if (", "else"])
            text = text[:at] + damage + text[at + rng.randrange(4) :]
        source = (PythonSource if path.suffix == ".py" else CppSource)(path.name, text)
        for line in range(1, len(source.lines) + 2):
            for access in find_accesses(source, line):
                assert 0 <= access.node.start < access.node.end <= len(text)
                source.route(access.node.start)
                source.variable(access.base.label, access.node.start)


def test_macros_that_explode_are_cut_short():
    defines = "".join(f"#define M{n} M{n + 1} M{n + 1} M{n + 1} M{n + 1}\n" for n in range(30))
    source = CppSource("k.cu", defines + "void k() { M0;\n a[i] = 1; }")
    assert source.show(find_accesses(source, 32)[0].node) == "a[i]"


@pytest.mark.parametrize(
    ("name", "short", "library"),
    [
        ("void a::<unnamed>::f<(int)3, b::C<int>>(T1 *)", "a::f", False),
        ("main::[lambda(int) (instance 1)]::operator ()(int) const", "main::lambda::operator()", False),
        ("_ZN6thimbl4exec12launch_tilesINS_9WeaveBodyILi3EEEEEvPKT_", "thimbl::exec::launch_tiles", False),
        (
            "void cub::CUB_300001_SM_900::detail::for_each::static_kernel<P>(T2)",
            "cub::...::for_each::static_kernel",
            True,
        ),
        ("atomicAdd(int *, int)", "atomicAdd", True),
    ],
)
def test_function_names_are_shortened_and_classified(name, short, library):
    assert (short_name(name), is_library(name, None)) == (short, library)


def test_thread_ranges_claim_only_the_threads_seen():
    threads = {((block, 0, 0), (thread, 0, 0)) for block in (1, 2) for thread in range(4)}
    assert describe(Threads(threads, 4, True)) == "8 threads, all of blocks 1..2"
    most = Threads(threads - {((1, 0, 0), (0, 0, 0))}, 4, False)
    assert describe(most) == "at least 7 threads: some of threads 0..3, in blocks 1..2"


@pytest.mark.parametrize(
    ("use", "changes"),
    [
        ("bump(n, i);", True),
        ("bump<int>(f(1, 2), i);", True),
        ("int &r = i;", True),
        ("cuda::std::swap(i, n);", True),
        ('asm("mov.u32 %0, 1;" : "=r"(i));', True),
        ("bump(i, n);", False),
        ("peek(i);", False),
        ("const int &r = i;", False),
        ("n = min(i, 3);", False),
    ],
)
def test_a_write_through_a_reference_changes_a_variable(use, changes):
    declarations = "void bump(int by, int &value);\nint peek(const int &value);\n"
    source = CppSource("k.cu", declarations + "void k(float *a, int n) { int i = 1; " + use + " a[i] = 0; }")
    assert source.variable("i", source.text.index("a[i]")).changes == changes


def test_a_projects_own_cuda_folder_is_no_library():
    assert not is_library("f", "/home/me/project/cuda/include/ops.cuh")
    assert all(is_library("f", f"{home}/include/mma.h") for home in ("/usr/local/cuda", "/apps/cuda/12.4"))


KERNEL_STRING = 'r"""\nextern "C" __global__\nvoid scale(float *m) { m[0] = 1; }\n"""'


@pytest.mark.parametrize(
    ("script", "lines_before"),
    [
        (f"k = cp.RawKernel({KERNEL_STRING}, 'scale')", [0]),
        (f"\n\nCODE = {KERNEL_STRING}\nRawModule(code=CODE), RawKernel(CODE, 'scale')", [2]),
        (f"CODE = {KERNEL_STRING}\nRawKernel(HEADER + CODE, 'scale')", [None]),
        (f"CODE = {KERNEL_STRING}\nCODE += more\nRawKernel(CODE, 'scale')", [None]),
        (f"CODE = {KERNEL_STRING}\ndef make(CODE): return RawKernel(CODE, 'scale')", [None]),
        (f"RawKernel({KERNEL_STRING.replace('scale', 'rescale')}, 'rescale')", []),
        ("RawKernel('__global__\\nvoid scale() {}', 'scale')", [None]),
    ],
)
def test_a_kernel_string_is_used_only_if_it_is_an_unchanged_literal(script, lines_before):
    assert [code and code.lines_before for code in kernels_in(PythonSource("job.py", script), "scale")] == lines_before
