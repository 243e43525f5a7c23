"""Tests what is said of the conditions on the way to an access, and of the variables behind its index."""

import pytest

from cudagdb_helpers.source.cpp.reader import CppSource
from cudagdb_helpers.source.python.reader import PythonSource
from cudagdb_helpers.source.tree import Node, substituted
from helpers.diagnosis import IDS, OUT, TABLE, diagnose, floats, text_of
from helpers.warps import faulted, integers

PRELUDE = """
#define GLOBAL_ID blockIdx.x * blockDim.x + threadIdx.x
struct Range { int at, end; __device__ bool holds() const { return at <= end; } };
__device__ bool is_mine(int n) { return GLOBAL_ID <= n; }
__device__ void require(bool is_so) { if (!is_so) __trap(); }
"""
ACCESS = "out[0] = in[i];"
UNSEEN = (
    f"auto ok = [&] {{ return i <= n; }}; if (ok()) {ACCESS}",
    f"if ([&] {{ return i <= n; }}()) {ACCESS}",
    f"int left = n; left -= i; if (left >= 0) {ACCESS}",
    f"n -= i; if (n >= 0) {ACCESS}",
    f"int skip = 0; if (i > n) skip = 1; if (skip == 0) {ACCESS}",
    f"Range r{{i, n}}; if (r.holds()) {ACCESS}",
    f"Range r; r.at = i; r.end = n; if (r.at <= r.end) {ACCESS}",
    f"int pair[2]; pair[0] = i; if (pair[0] <= n) {ACCESS}",
    f"auto [j, m] = int2{{i, n}}; if (j <= m) {ACCESS}",
    f"const float *p = &in[i]; if (p <= in + n) {ACCESS}",
    f"switch (i <= n) case true: {ACCESS}",
    f"if (is_mine(n)) {ACCESS}",
    f"require(i <= n); {ACCESS}",
    "int j = min(i, n); out[0] = in[j];",
    f"auto guarded = [&](auto body) {{ if (i <= n) body(); }};\n guarded([&] {{\n {ACCESS} }});",
)
UNGUARDED = (
    ACCESS,
    f"if (n > 4) {ACCESS}",
    f"int half = n / 2; if (ids[half] > 0) {ACCESS}",
    "int j = ids[i]; if (i < 2 * n) out[0] = in[j];",
)
GUARDED = {
    f"if (blockIdx.x < n) {ACCESS}": "(blockIdx.x < n) passed",
    "int j = ids[i]; if (ids[i] <= n) out[0] = in[j];": "(ids[i] <= n) passed",
    f"if (i <= n) {{ {ACCESS} i = 0; }}": "(i <= n) passed: i = 32, n = 32. ",
    f"i /= 2; if (i > n) return; i *= 2; {ACCESS}": "(i > n) did not stop it, but i may have been changed since.",
    f"if (i > n) return; n -= 1; out[n] = 0; {ACCESS}": "(i > n) did not stop it, but n may have been changed since.",
    f"i -= 8; bool ok = i < n; i += 8; if (ok) {ACCESS}": "(i < n) passed, but i may have been changed since.",
}
OTHERS = {
    "narrowed": "unsigned char j = i - 33; out[0] = in[j];",
    "moved": "in += 8; out[0] = in[threadIdx.x];",
    "clamped": "int j = ids[i] + 0; if (j > n) j = n; out[0] = in[j];",
    "in_rows": "int row = blockIdx.x, col = threadIdx.x; if (col < n) out[0] = in[row * n + col];",
}
BODIES = [*UNSEEN, *UNGUARDED, *GUARDED, *OTHERS.values()]


@pytest.fixture(scope="module")
def explained(cubin_of, tmp_path_factory):
    """Return a function that explains a kernel body whose second block reads past 32 floats. n is 32."""
    path = tmp_path_factory.mktemp("guards") / "guards.cu"
    head = "__global__ void k{}(float *out, const float *in, const int *ids, int n) {{\n int i = GLOBAL_ID;\n {}\n}}\n"
    path.write_text(PRELUDE + "".join(head.format(*numbered) for numbered in enumerate(BODIES)))

    def explain(body, loaded=32):
        kernel, data = f"k{BODIES.index(body)}", integers(IDS, [loaded] * 64)
        snapshot = faulted(cubin_of(path), kernel, [OUT, TABLE, IDS, 32], floats(32), data=data, block=1, blocks=2)
        text = text_of(diagnose(snapshot))
        assert "Out-of-bounds read" in text
        return text + " "

    return explain


@pytest.mark.parametrize("body", UNSEEN)
def test_a_condition_that_was_not_followed_is_not_denied(body, explained):
    text = explained(body)
    assert "Whether a guard tests the index is unavailable" in text and "Next:" not in text


@pytest.mark.parametrize("body", UNGUARDED)
def test_conditions_on_other_values_do_not_test_the_index(body, explained):
    assert "No guard in this function tests the index" in explained(body)


@pytest.mark.parametrize(("body", "wanted"), GUARDED.items())
def test_a_condition_is_shown_only_with_the_values_that_it_saw(body, wanted, explained):
    text = explained(body)
    assert wanted in text
    assert "changed since" not in wanted or "Next:" not in text


def test_a_narrow_type_is_not_taken_for_a_change(explained):
    assert "j = 255, because its type can't hold i - 33 = -1" in explained(OTHERS["narrowed"])


def test_a_parameter_that_was_moved_is_said_to_be(explained):
    assert "in may have been moved. The index counts from it as the kernel was passed" in explained(OTHERS["moved"])


def test_next_does_not_point_away_from_the_mistake(explained):
    assert "Next:" not in explained(OTHERS["clamped"], loaded=40)
    assert "Next:" not in explained(OTHERS["in_rows"])


@pytest.mark.parametrize(
    ("body", "changes"),
    [
        ("if i < n:\n        x[i] = 0\n        i += 1", False),
        ("if i < n:\n        i = x[i]", False),
        ("if i < n:\n        i += 1\n        x[i] = 0", True),
        ("while i < n:\n        x[i] = 0\n        i += 1", False),
        ("if i < n:\n        for _ in range(4):\n            x[i] = 0\n            i += 1", True),
    ],
)
def test_writes_between_a_condition_and_an_access_in_python(body, changes):
    text = f"def kernel(x, i, n):\n    {body}\n"
    assert PythonSource("k.py", text).may_change("i", text.index("i < n"), text.index("x[i]") + 4) is changes


@pytest.mark.parametrize(
    ("body", "changes"),
    [
        ("for (; i < n; i += 4) x[i] = 0;", False),
        ("while (i < n) { x[i] = 0; ++i; }", False),
        ("if (i < n) for (int k = 0; k < 4; ++k, ++i) x[i] = 0;", True),
        ("int *p = &i; if (i < n) { *p += 1; x[i] = 0; }", True),
        ("auto step = [&] { ++i; }; if (i < n) { step(); x[i] = 0; }", True),
        ("i = 3; if (i < n) { int j = i; x[i] = j; }", False),
    ],
)
def test_writes_between_a_condition_and_an_access_in_cpp(body, changes):
    text = f"void kernel(float *x, int i, int n) {{ {body} }}\n"
    assert CppSource("k.cu", text).may_change("i", text.index("i < n"), text.index("x[i]") + 4) is changes


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [("i + i", "-1 + (-1)"), ("-i", "-(-1)"), ("2 * i", "2 * (-1)"), ("2 * (i + 3)", "2 * (-1 + 3)")],
)
def test_a_negative_value_is_kept_apart_from_the_operator_before_it(expression, wanted):
    places = [Node("name", "i", (), at, at + 1) for at, letter in enumerate(expression) if letter == "i"]
    whole = Node("binary", "", (), 0, len(expression))
    assert substituted(expression, whole, [(place, "-1") for place in places]) == wanted
