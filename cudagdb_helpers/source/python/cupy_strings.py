"""Finds CUDA C++ that a Python script gives to CuPy as a string. CuPy deletes the file that it compiles it from."""

from __future__ import annotations

import ast
import re
from typing import Iterator, NamedTuple

from .reaching_definitions import bound_name
from .reader import PythonSource

TEMPORARY = ".cubin.cu"  #: the suffix of CuPy's temporary files
_COMPILERS = ("RawKernel", "RawModule")


class KernelString(NamedTuple):
    script: str
    lines_before: int  #: how many lines of the script precede the string
    text: str


def kernels_in(script: PythonSource, kernel: str) -> Iterator[KernelString | None]:
    """Yield each string that may define a kernel, or None for one that is put together or has escaped line breaks."""
    nodes = list(ast.walk(script.module))
    calls = (node for node in nodes if isinstance(node, ast.Call) and _may_compile(node, kernel))
    codes = (call.args[:1] + [given.value for given in call.keywords if given.arg == "code"] for call in calls)
    for code in dict.fromkeys(_literal(argument, nodes) for given in codes for argument in given):
        if code is None or (text := _text(code, nodes)) is None:
            yield None
        elif re.search(rf"__global__[^;{{]*\b{re.escape(kernel)}\s*\(", text):
            is_in_step = text.count("\n") == (code.end_lineno or 0) - code.lineno
            yield KernelString(script.path, code.lineno - 1, text) if is_in_step else None


def _text(code: ast.expr, nodes: list[ast.AST]) -> str | None:
    """Return a string's text. In an f-string, a field that is not a constant stands as a name of unknown value."""
    if isinstance(code, ast.JoinedStr):
        return "".join(_text(part, nodes) or "" for part in code.values)
    if isinstance(code, ast.FormattedValue):
        value = _literal(code.value, nodes)
        is_plain = code.conversion == -1 and code.format_spec is None
        name = code.value.id if isinstance(code.value, ast.Name) else "field"
        return str(value.value) if is_plain and isinstance(value, ast.Constant) else f"_{name}_"
    return code.value if isinstance(code, ast.Constant) and isinstance(code.value, str) else None


def _may_compile(call: ast.Call, kernel: str) -> bool:
    name = next((argument.value for argument in call.args[1:2] if isinstance(argument, ast.Constant)), kernel)
    return getattr(call.func, "attr", getattr(call.func, "id", "")) in _COMPILERS and name == kernel


def _literal(argument: ast.expr, nodes: list[ast.AST]) -> ast.expr | None:
    """Return an expression, or the value of a name that is bound exactly once."""
    if not isinstance(argument, ast.Name):
        return argument
    bound = [node for node in nodes if bound_name(node) == argument.id]
    return next((node.value for node in nodes if isinstance(node, ast.Assign) and node.targets == bound), None)
