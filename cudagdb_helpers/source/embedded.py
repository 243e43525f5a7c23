"""CUDA C++ that a Python file gives to CuPy as a string. The temporary file that it was compiled from is gone."""

from __future__ import annotations

import ast
import re
import warnings
from typing import Iterator, NamedTuple

from ..model.errors import tolerated
from .tree import Source

TEMPORARY = ".cubin.cu"  #: how CuPy's names for those files end
_COMPILERS = ("RawKernel", "RawModule")


class Embedded(NamedTuple):
    script: str
    lines_before: int  #: in the script
    text: str


def kernels_in(script: Source, kernel: str) -> Iterator[Embedded]:
    """The strings that define a kernel of this name, are compiled just as they stand, and keep the script's lines."""
    with tolerated(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        nodes = list(ast.walk(ast.parse(script.text)))
        for code in dict.fromkeys(_literal(given, nodes) for node in nodes for given in _compiled_by(node)):
            if isinstance(code, ast.Constant) and isinstance(code.value, str):
                is_in_step = code.value.count("\n") == (code.end_lineno or 0) - code.lineno
                if is_in_step and re.search(rf"__global__[^;{{]*\b{re.escape(kernel)}\s*\(", code.value):
                    yield Embedded(script.path, code.lineno - 1, code.value)


def _compiled_by(call: ast.AST) -> list[ast.expr]:
    if isinstance(call, ast.Call) and getattr(call.func, "attr", getattr(call.func, "id", "")) in _COMPILERS:
        return call.args[:1] + [keyword.value for keyword in call.keywords if keyword.arg == "code"]
    return []


def _literal(given: ast.expr, nodes: list[ast.AST]) -> ast.expr | None:
    """A name stands for its value if nothing else binds it."""
    if not isinstance(given, ast.Name):
        return given
    stores = (node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store) or isinstance(node, ast.arg))
    bound = [node for node in stores if getattr(node, "id", getattr(node, "arg", "")) == given.id]
    return next((node.value for node in nodes if isinstance(node, ast.Assign) and node.targets == bound), None)
