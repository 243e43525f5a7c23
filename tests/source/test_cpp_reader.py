"""Tests that modern C++ forms, `#if` branches and macros are either read correctly or reported as unknown."""

import random

import pytest

from cudagdb_helpers.diagnosis.access.on_line import find_accesses
from cudagdb_helpers.source.cpp.reader import CppSource

PLAIN = "__global__ void k(float *a, int n)"
CONDITIONAL = "int i = n * 2;\nif (i <= n) a[i] = 0;"


def read(body, header=PLAIN, before=""):
    source = CppSource("k.cu", f"{before}\n{header} {{\n{body}\n}}\n")
    return source, source.text.rindex("a[i]")


def conditions(source, here):
    """Return the conditions that lead to a position as text, or None if there may be more."""
    known, is_complete = source.route(here)
    return [("" if outcome else "not ") + source.show(test) for test, outcome in known] if is_complete else None


def value(source, here, name="i"):
    """Return the text that defines a name, with `*` if it may have changed since, or None if it is unknown."""
    definition = source.variable(name, here + 2)
    text = source.show(definition.value) if definition and definition.value else ""
    return definition and (text + "*" if definition.changes else text)


def accesses(source, here):
    on_line = find_accesses(source, source.line_of(here))
    return [source.show(access.node) for access in on_line if not access.is_argument]


@pytest.mark.parametrize(
    "header",
    [
        "__global__ auto k(float *a, int n) -> void",
        "__device__ auto k(float *a, int n) noexcept -> decltype(f(a, n))",
        "template <class T> requires std::is_same_v<T, int> __global__ void k(T *a, int n)",
        "template <class T> __device__ void k(T *a, int n) requires (sizeof(T) == 4)",
        "template <class T> __device__ void k(T *a, int n) requires Small<T> && requires(T t) { t + 1; }",
        "template <int N, bool B = (N > 2)> __global__ void __launch_bounds__(N, 2) k(float *a, int n)",
        "[[nodiscard]] __attribute__((noinline)) __device__ int k([[maybe_unused]] float *a, int n = f(1, 2))",
        "__device__ void Grid<T>::k(float *a, int n) const & noexcept(true)",
        'extern "C" API_MACRO(x) void k(float *__restrict__ a, const int n)',
    ],
)
def test_function_headers(header):
    source, here = read(CONDITIONAL, header)
    signature = source.function(here)
    assert (signature.name, [parameter.name for parameter in signature.parameters]) == ("k", ["a", "n"])
    assert (conditions(source, here), value(source, here), accesses(source, here)) == (["i <= n"], "n * 2", ["a[i]"])


@pytest.mark.parametrize(
    "body",
    [
        "if (int i = n * 2; i <= n)\n a[i] = 0;",
        "if constexpr (const auto i{n * 2}; i <= n) {\n a[i] = 0; }",
        "int i{n * 2};\nif (i <= n) a[i] = 0;",
        "int j = 0, i(n * 2);\nif (i <= n) a[i] = 0;",
        "[[maybe_unused]] int i = {n * 2};\nif (i <= n) [[likely]] { a[i] = 0; }",
        "[&](int j) -> void { int i = n * 2;\nif (i <= n) a[i] = 0; }(0);",
        "if (n) run([=] __device__ (int j) { int i = n * 2;\nif (i <= n) a[i] = 0; });",
        "auto f = [](int j) { if (j) return 1; return 2; };\n" + CONDITIONAL,
        "#if 0\nint i = 1; if (n) return;\n#else\nint i = n * 2;\n#endif\nif (i <= n) a[i] = 0;",
        "#define FAST 2\n#if FAST > 1 && defined(__CUDA_ARCH__)\nint i = n * 2;\n#else\nint i = 1;\n#endif\n"
        "if (i <= n) a[i] = 0;",
        "#ifdef WIDE\nint i = 1; if (n) return;\n#else\n" + CONDITIONAL + "\n#endif",
    ],
)
def test_forms_of_one_conditional_access(body):
    source, here = read(body)
    assert (conditions(source, here), value(source, here), accesses(source, here)) == (["i <= n"], "n * 2", ["a[i]"])


@pytest.mark.parametrize(
    "body",
    [
        "each([&](int j) -> void { int i = n * 2;\nif (i <= n) a[i] = 0; });",
        "int i = n * 2;\nif (i <= n) each([=]<class T>(T j) mutable {\n a[i] = 0; });",
    ],
)
def test_a_lambda_that_is_passed_on_may_have_more_conditions(body):
    source, here = read(body)
    known, is_complete = source.route(here)
    assert ([source.show(test.condition) for test in known], is_complete) == (["i <= n"], False)
    assert (value(source, here), accesses(source, here)) == ("n * 2", ["a[i]"])


@pytest.mark.parametrize(
    "body",
    [
        "#ifdef CHECKED\nif (i >= n) return;\n#endif\na[i] = 0;",
        "#if __CUDA_ARCH__ >= 800\nif (i < n) {\n#else\nif (i <= n) {\n#endif\na[i] = 0; }",
        "#ifndef NDEBUG\nif (i < n)\n#endif\na[i] = 0;",
        "CUDA_KERNEL_LOOP(i, n) { a[i] = 0; }",
        "RETURN_IF(i >= n);\na[i] = 0;",
        "assert(i < n);\na[i] = 0;",
        "if (i >= n) goto out;\na[i] = 0;\nout: ;",
        "switch (i) { case 1: a[i] = 0; }",
        "if (n) { if (i >= n) return; }\na[i] = 0;",
        "if (i >= n) i = n - 1;\na[i] = 0;",
        "auto put = [&](int i) { a[i] = 0; };\nif (n > 3) put(3);",
        "for (int i : range(n)) a[i] = 0;",
        "for (;; i++) { a[i] = 0; if (i >= n) break; }",
        "if (i <=> n < 0) a[i] = 0;",
    ],
)
def test_a_path_that_was_not_understood_is_not_called_unconditional(body):
    assert conditions(*read(body)) is None


@pytest.mark.parametrize(
    "body", ["a[i] = 0;", "if (n) { f(n); }\n__syncthreads();\na[i] = 0;", "#if 0\nif (i < n)\n#endif\na[i] = 0;"]
)
def test_an_unconditional_access(body):
    assert conditions(*read(body)) == []


@pytest.mark.parametrize(
    ("before", "body"),
    [
        ("", "#ifdef WIDE\nint i = 1;\n#else\nint i = 2;\n#endif"),
        ("", "int i = 1;\n#ifdef WIDE\ni = 2;\n#endif"),
        ("", "auto [i, j] = split(n);"),
        ("", "int i = 1;\nelsewhere(i);"),
        ("#ifdef WIDE\nconstexpr int i = 1;\n#else\nconstexpr int i = 2;\n#endif", ""),
        ("#ifndef i\n#define i (n + 4)\n#endif", ""),
    ],
)
def test_a_definition_that_depends_on_unseen_code_or_flags_is_unknown(before, body):
    assert value(*read(body + "\na[i] = 0;", before=before)) is None


@pytest.mark.parametrize(("default", "expected"), [("4", []), ("i", None)])
def test_a_macros_default_is_not_taken_for_its_value(default, expected):
    source, here = read("a[i] = b[N];", before=f"#ifndef N\n#define N {default}\n#endif")
    assert (accesses(source, here), conditions(source, here)) == (["a[i]", "b[N]"], expected)
    assert not value(source, here + 7, "N")


def test_parameters_without_names():
    source, here = read("a[i] = 0;", "void k(T (&)[4], T (&a)[4], tag<1, 2>, int i)")
    assert [parameter.name for parameter in source.function(here).parameters] == ["", "a", "", "i"]


def program(rng, depth, conditions):
    """Return random nested statements around one access, and add those that lead to it to `conditions`."""
    if not depth:
        return "\na[i] = 0;\n"
    test = f"v{depth} {rng.choice(['<', '>=', '!='])} {rng.choice(['n', 'f<2>(n)', 'b[1]'])}"
    form, outcome = rng.choice(
        [
            ("if (TEST) { REST }", ""),
            ("if (int t = g(); TEST) { REST } else { g(); }", ""),
            ("if (TEST) g(); else { REST }", "not "),
            ("if (TEST) { g(); return; } REST", "not "),
            ("if (TEST) [[unlikely]] return; /* } */ REST", "not "),
            ("for (int t{0}; TEST; ++t) { REST }", ""),
            ("while (TEST) { each([&](auto) { REST }); }", ""),
            ("\n#if 0\nif (n) {\n#else\nif (TEST) {\n#endif\nREST }", ""),
        ]
    )
    conditions.append(outcome + test)
    return form.replace("TEST", test).replace("REST", program(rng, depth - 1, conditions))


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_give_back_their_conditions(seed):
    conditions = []
    source, here = read(program(random.Random(seed), 5, conditions))
    route = source.route(here)
    assert [("" if outcome else "not ") + source.show(test) for test, outcome in route.conditions] == conditions


DOUBLING = "#define M0 i\n" + "".join(f"#define M{n + 1} M{n}+M{n}+M{n}+M{n}\n" for n in range(40))


@pytest.mark.parametrize(
    ("before", "statement"),
    [
        (DOUBLING, "int j = M40;" * 2000),
        ("#define ID(a) a", f"int j = {'ID(' * 5000}1{')' * 5000};"),
        ("#define TWO(a) a a", f"int j = {'TWO(' * 60}1{')' * 60};"),
        ("", f"int j = {'(' * 5000}1{')' * 5000};"),
        ("", f"int j = {'b[' * 5000}1{']' * 5000};"),
        ("", f"int j = {'-' * 9999}1;"),
        ("", f"int j = {'n ? 1 : ' * 5000}1;"),
        ("", "{" * 5000 + "}" * 5000),
        ("", "if (n) g(); else " * 3000 + "g();"),
        ("", "each([&] {" * 2000 + "});" * 2000),
        ("namespace n {" * 3000 + "}" * 3000, ""),
    ],
    ids=lambda text: text[:12],
)
def test_an_oversized_statement_does_not_spoil_the_next(before, statement):
    source, here = read(f"{statement}\n{CONDITIONAL}", before=before)
    find_accesses(source, source.line_of(here) - 2)
    assert (accesses(source, here), source.show(source.route(here).conditions[-1].condition)) == (["a[i]"], "i <= n")


def test_every_term_of_a_long_sum_is_found():
    source, here = read("y = " + " + ".join(f"w * x[i + {n}]" for n in range(3000)) + " + a[i];")
    assert len(accesses(source, here)) == 3001


def test_launches_are_those_that_were_compiled():
    lines = [
        "k<<<1, 2>>>();",
        "// k<<<1, 2>>>();",
        "#if 0",
        "k<<<1, 2>>>();",
        "#endif",
        "ns::k<A<int>, 2> <<<1, 2>>>();",
        "cudaLaunchKernelEx(&config, k, 1); use(k);",
    ]
    assert CppSource("k.cu", "void f() { other_k<<<1, 1>>>();\n" + "\n".join(lines) + "}").launches("k") == [2, 7, 8]
