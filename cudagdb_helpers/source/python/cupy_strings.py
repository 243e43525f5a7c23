"""CUDA C++ that a Python file gives to CuPy as a string. The temporary file that it was compiled from is gone."""

from __future__ import annotations

import ast
import re
from typing import Iterator, NamedTuple

from .reaching_definitions import bound_name
from .reader import PythonSource

TEMPORARY = ".cubin.cu"  #: how CuPy's names for those files end
_COMPILERS = ("RawKernel", "RawModule")


class Embedded(NamedTuple):
    script: str
    lines_before: int  #: in the script
    text: str


def kernels_in(script: PythonSource, kernel: str) -> Iterator[Embedded | None]:
    """The strings that may define a kernel of this name. None is for one that is computed, or not in step by line."""
    nodes = list(ast.walk(script.module))
    calls = (node for node in nodes if isinstance(node, ast.Call) and _may_compile(node, kernel))
    for code in dict.fromkeys(_literal(given, nodes) for call in calls for given in _code_of(call)):
        if not (isinstance(code, ast.Constant) and isinstance(code.value, str)):
            yield None
        elif re.search(rf"__global__[^;{{]*\b{re.escape(kernel)}\s*\(", code.value):
            is_in_step = code.value.count("\n") == (code.end_lineno or 0) - code.lineno
            yield Embedded(script.path, code.lineno - 1, code.value) if is_in_step else None


def _may_compile(call: ast.Call, kernel: str) -> bool:
    name = next((given.value for given in call.args[1:2] if isinstance(given, ast.Constant)), kernel)
    return getattr(call.func, "attr", getattr(call.func, "id", "")) in _COMPILERS and name == kernel


def _code_of(call: ast.Call) -> list[ast.expr]:
    return call.args[:1] + [keyword.value for keyword in call.keywords if keyword.arg == "code"]


def _literal(given: ast.expr, nodes: list[ast.AST]) -> ast.expr | None:
    """A name stands for its value if nothing else binds it."""
    if not isinstance(given, ast.Name):
        return given
    bound = [node for node in nodes if bound_name(node) == given.id]
    return next((node.value for node in nodes if isinstance(node, ast.Assign) and node.targets == bound), None)
