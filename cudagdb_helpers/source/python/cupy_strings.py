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
    """Yield each string that may define a kernel, or None for one that is computed or has escaped line breaks."""
    nodes = list(ast.walk(script.module))
    calls = (node for node in nodes if isinstance(node, ast.Call) and _may_compile(node, kernel))
    codes = (call.args[:1] + [given.value for given in call.keywords if given.arg == "code"] for call in calls)
    for code in dict.fromkeys(_literal(argument, nodes) for given in codes for argument in given):
        if not (isinstance(code, ast.Constant) and isinstance(code.value, str)):
            yield None
        elif re.search(rf"__global__[^;{{]*\b{re.escape(kernel)}\s*\(", code.value):
            is_in_step = code.value.count("\n") == (code.end_lineno or 0) - code.lineno
            yield KernelString(script.path, code.lineno - 1, code.value) if is_in_step else None


def _may_compile(call: ast.Call, kernel: str) -> bool:
    name = next((argument.value for argument in call.args[1:2] if isinstance(argument, ast.Constant)), kernel)
    return getattr(call.func, "attr", getattr(call.func, "id", "")) in _COMPILERS and name == kernel


def _literal(argument: ast.expr, nodes: list[ast.AST]) -> ast.expr | None:
    """Return an expression, or the value of a name that is bound exactly once."""
    if not isinstance(argument, ast.Name):
        return argument
    bound = [node for node in nodes if bound_name(node) == argument.id]
    return next((node.value for node in nodes if isinstance(node, ast.Assign) and node.targets == bound), None)
