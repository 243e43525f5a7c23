"""Notes what JAX knows of a Pallas kernel as it lowers it. It runs in the program's own Python.

XLA strips a kernel's lines, and launches it with no Python frame that holds its arrays. The kernel's jaxpr has both:
the shape of each argument, and the line of each load and store. diagnosis/launch/pallas.py reads what this writes.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import re
from typing import Any, Iterator

_MAX_VERSIONS = 32
_BUILT_DIFFERENTLY = (AttributeError, LookupError, TypeError, ValueError)  # what another release of JAX may cause
#: What each primitive does to the ref that is its first operand.
_ACCESSES = {
    "get": "read", "masked_load": "read", "swap": "write", "masked_swap": "write", "addupdate": None,
    "atomic_rmw": None, "atomic_cas": None,
}  # fmt: skip
_recorder = ctypes.PyDLL(None)
_versions: dict[str, list[dict[str, Any] | None]] = {}


def _refs(variables: list[Any]) -> list[Any]:
    return [variable for variable in variables if hasattr(variable.aval, "inner_aval")]


def _inner_jaxprs(equation: Any, outer: list[int | None]) -> Iterator[tuple[Any, list[int | None]]]:
    """Yield each jaxpr of a loop, a branch or a call, with the kernel's arguments that its refs stand for."""
    for key, value in equation.params.items():
        for item in value if type(value) is tuple else (value,):
            jaxpr: Any = getattr(item, "jaxpr", item)
            if hasattr(jaxpr, "eqns"):  # a while loop's operands are its condition's, and then its body's
                count = len(_refs(jaxpr.invars))
                yield jaxpr, outer[:count] if key == "cond_jaxpr" else outer[len(outer) - count :]


def _lines(jaxpr: Any, arguments: list[int | None], frame_of: Any) -> Iterator[dict[str, Any]]:
    """Yield the line of each access. `arguments` says which of the kernel's each of the jaxpr's refs is."""
    numbers = dict(zip(_refs(jaxpr.invars), arguments))
    for equation in jaxpr.eqns:
        used = [numbers.get(ref) for ref in _refs(equation.invars)]
        if equation.primitive.name in _ACCESSES:
            frame = frame_of(equation.source_info.traceback)
            yield {
                "file": frame.file_name, "line": frame.start_line, "function": frame.function_name.rpartition(".")[2],
                "indexes": True, "argument": used[0], "access": _ACCESSES[equation.primitive.name],
            }  # fmt: skip
        for inner, given in _inner_jaxprs(equation, used):
            yield from _lines(inner, given, frame_of)


def _array(name: str | None, aval: Any) -> dict[str, Any]:
    return {"name": name, "dtype": aval.dtype.name, "item_size": aval.dtype.itemsize, "shape": list(aval.shape)}


def _version(lowering: Any, jaxpr: Any, grid_mapping: Any, grid: Any) -> dict[str, Any]:
    names = jaxpr.debug_info.arg_names or [None] * len(jaxpr.invars)
    arrays = [_array(name, mapping.array_aval) for name, mapping in zip(names, grid_mapping.block_mappings)]
    version = {"grid": [*map(int, grid), 1, 1, 1][:3], "arrays": arrays, "lines": []}
    with contextlib.suppress(AttributeError):  # an access has no frame outside JAX
        lines = _lines(jaxpr, list(range(len(arrays))), lowering.source_info_util.user_frame)
        version["lines"] = list({str(line): line for line in lines}.values())
    return version


def _note(name: str, version: dict[str, Any] | None) -> None:
    """Give the recorder every version of the kernels of this name, or none if they can't all be listed."""
    stem = re.sub(r"[^A-Za-z]", "", name)  # XLA numbers the kernels of one name, and replaces some characters
    versions = _versions.setdefault(stem, [])
    if version not in versions and len(versions) <= _MAX_VERSIONS:
        versions.append(version)
        text = json.dumps({"pallas": versions if all(versions) and len(versions) <= _MAX_VERSIONS else []})
        _recorder.cudafault_note_kernel(stem.encode(), text.encode())


def install(lowering: Any) -> None:
    """Wrap the function of `jax._src.pallas.triton.lowering` that lowers a kernel."""
    lower = lowering.lower_jaxpr_to_triton_module

    @functools.wraps(lower)
    def lower_and_note(jaxpr: Any, grid_mapping: Any, *rest: Any, **named: Any) -> Any:
        lowered, version = lower(jaxpr, grid_mapping, *rest, **named), None
        with contextlib.suppress(*_BUILT_DIFFERENTLY):
            version = _version(lowering, jaxpr, grid_mapping, lowered.grid)
        with contextlib.suppress(*_BUILT_DIFFERENTLY):
            _note(jaxpr.debug_info.func_name, version)
        return lowered

    lowering.lower_jaxpr_to_triton_module = lower_and_note
