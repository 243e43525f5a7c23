"""Finds what a launch's Python frames know of a kernel that Triton compiled. It runs in the program's own Python.

That is its parameters and constants and, if Inductor wrote it, the lines of the model that it was made from. Inductor
keeps two texts with each graph, in its cache too. The printed graph has a line of the model above each node, and the
code that launches the kernels has a list of nodes above each kernel.
"""

from __future__ import annotations

import dis
import functools
import re
import sys
from types import FunctionType
from typing import Any, Iterator, NamedTuple

_MAX_LINES = 32
_INDEXES = re.compile(r"aten\.(?:_unsafe_)?(?:index|embedding|gather|scatter|take|masked_index)")


class _Node(NamedTuple):
    name: str
    place: dict[str, Any]  #: the model's file, line and function
    indexed: str | None  #: the node that it indexes


def _instance(frames: list[Any], variable: str, module: str, name: str) -> Iterator[tuple[int, Any]]:
    """Yield the depth of each frame whose variable is of a class, and that variable's value."""
    kind = getattr(sys.modules.get(module), name, ())
    values = (frame.variables.get(variable) for frame in frames)
    return ((depth, value) for depth, value in enumerate(values) if issubclass(type(value), kind))


def _signature(types: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Describe a kernel's parameters. Its constants, and integers that equal 1, are not passed to it."""
    constants = {name: value for name, value in given.items() if types.get(name) == "constexpr"}
    return {
        "parameters": [[name, str(kind)] for name, kind in types.items() if kind != "constexpr"],
        "constants": {name: int(value) for name, value in constants.items() if type(value) in (int, bool)},
    }


def _of_triton(frames: list[Any]) -> dict[str, Any]:
    for depth, kernel in _instance(frames, "kernel", "triton.compiler.compiler", "CompiledKernel"):
        if type(given := frames[depth].variables.get("bound_args")) is dict:
            return _signature(kernel.src.signature, given)
    return {}


def _of_inductor(frames: list[Any]) -> dict[str, Any]:
    for depth, tuner in _instance(frames, "self", "torch._inductor.runtime.triton_heuristics", "CachingAutotuner"):
        launchers = [frame.variables["launcher"] for frame in frames[: depth + 1] if "launcher" in frame.variables]
        config = (launchers or tuner.launchers)[0].config.kwargs
        constants = {**tuner.triton_meta.get("constants", {}), **config}
        types = {**tuner.triton_meta["signature"], **dict.fromkeys(constants, "constexpr")}
        return {**_signature(types, constants), "model": _model_lines(frames[depth:])}
    return {}


def facts(frames: list[Any]) -> dict[str, Any]:
    try:
        return _of_triton(frames) or _of_inductor(frames)
    except (AttributeError, LookupError):  # another version keeps these elsewhere
        return {}


@functools.lru_cache(maxsize=16)
def _nodes(graph: str) -> list[_Node]:
    """Return the nodes that have a line, without those of subgraphs, whose names may be the same."""
    nodes, place = [], {}
    for line in map(str.strip, graph.partition("\n    class ")[0].splitlines()):
        if match := re.search(r"^#.*File: (.+):(\d+) in (\S+), code", line):
            place = {"file": match[1], "line": int(match[2]), "function": match[3]}
        elif line.startswith("# No stacktrace"):
            place = {}
        elif place and (match := re.match(r'(\w+)(?:: ".*?")? = ([\w.]+)\((\w*)', line)):
            nodes.append(_Node(match[1], place, match[3] if _INDEXES.search(match[2]) else None))
    return nodes


def _launching_line(frames: list[Any]) -> tuple[str, list[str]] | None:
    """Return the kernel's name and its arguments, as Inductor's generated code has them."""
    for depth, graph in _instance(frames, "self", "torch._inductor.output_code", "CompiledFxGraph"):
        for frame in (frame for frame in frames[:depth] if graph.cache_key in frame.code.co_filename):
            line = [line for offset, line in dis.findlinestarts(frame.code) if line and offset <= frame.offset][-1]
            if match := re.match(r"\s*(\w+)\.run\((.*)\)", graph.source_code.splitlines()[line - 1]):
                return match[1], re.sub(r"\w+\((\w+)(?:[^()]|\([^()]*\))*\)", r"\1", match[2]).split(", ")
    return None


def _callback_lines(frames: list[Any]) -> Iterator[dict[str, Any]]:
    """Yield the lines of FlexAttention's `score_mod` and `mask_mod`, for which its graph has only its own call."""
    for frame in frames:
        options = frame.variables.get("kwargs")
        given = {**frame.variables, **(options if type(options) is dict else {})}
        for function in (given.get("score_mod"), getattr(given.get("block_mask"), "__dict__", {}).get("mask_mod")):
            code = function.__code__ if type(function) is FunctionType else None
            for _, line in dis.findlinestarts(code) if code else ():
                place = {"file": code and code.co_filename, "line": line, "function": code and code.co_name}
                yield {**place, "indexes": True, "argument": None}


def _model_lines(frames: list[Any]) -> list[dict[str, Any]]:
    """Return the model's lines in the kernel. One that indexes says which argument, if that is known."""
    if (launch := _launching_line(frames)) is None:
        return []
    graph = next(_instance(frames, "self", "torch._inductor.output_code", "CompiledFxGraph"))[1]
    (kernel, arguments), text = launch, graph.inductor_post_grad_graph_str
    comment = graph.source_code.partition(f"\n{kernel} = ")[0].rpartition("\n\n")[2]
    names, lines = set(re.findall(r"%(\w+) : ", comment)), list(_callback_lines(frames)) if "flex" in kernel else []
    for node in (node for node in _nodes(text) if node.name in names):
        at = arguments.index(node.indexed) if node.indexed in arguments else None
        lines.append({**node.place, "indexes": bool(node.indexed), "argument": at})
    distinct = [line for n, line in enumerate(lines) if line not in lines[:n]]
    return sorted(distinct, key=lambda line: not line["indexes"])[:_MAX_LINES]
