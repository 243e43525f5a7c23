"""Tells the recorder what a launch's Python frames know about its arguments. It runs in the program's own Python.

It reads variables and calls nothing of the user's. diagnosis/launch/python_notes.py reads what it writes.
"""

from __future__ import annotations

import contextlib
import ctypes
import dis
import json
import struct
import sys
from types import FrameType
from typing import Any, Iterator

_MAX_FRAMES, _MAX_MEMBERS = 64, 32
_OPTIMIZED = 1
_callbacks: list[object] = []
_first_lines: dict[object, int] = {}


def note(launch: int, facts: dict[str, Any]) -> None:
    text = json.dumps(facts).encode()
    ctypes.CDLL(None).cudafault_note(ctypes.c_uint64(launch), text, ctypes.c_size_t(len(text)))


def stack() -> Iterator[tuple[FrameType, dict[str, Any]]]:
    """Yield each frame with its variables. Before 3.13 the frame's copy is cleared, or it would keep tensors alive."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_MAX_FRAMES):
        if frame is None:
            return
        if not frame.f_globals.get("__name__", "").startswith("_cudafault_"):
            variables = dict(frame.f_locals)
            if sys.version_info < (3, 13) and frame.f_code.co_flags & _OPTIMIZED and frame.f_trace is None:
                frame.f_locals.clear()
            yield frame, variables
        frame = frame.f_back


def named(variables: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the variables with their names, and then what their lists and modules hold."""
    yield from variables.items()
    for name, value in variables.items():
        if type(value) in (list, tuple):
            yield from ((f"{name}[{n}]", item) for n, item in enumerate(value[:_MAX_MEMBERS]))
        elif _is_a(value, "torch.nn", "Module") or name == "self":
            yield from _members(name, value, depth=2)


def _members(name: str, owner: Any, depth: int) -> Iterator[tuple[str, Any]]:
    with contextlib.suppress(AttributeError):
        own = object.__getattribute__(owner, "__dict__")
        for group in (own, own.get("_parameters", {}), own.get("_buffers", {})):
            yield from ((f"{name}.{key}", value) for key, value in list(group.items()))
        for key, child in list(own.get("_modules", {}).items())[:_MAX_MEMBERS] if depth > 1 else ():
            yield from _members(f"{name}.{key}", child, depth - 1)


def _is_a(value: Any, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def _layout(value: Any) -> tuple[int, str, int, Any, Any] | None:
    """Return the address, type, element size, shape and strides in bytes of a PyTorch, CuPy or Numba array."""
    if _is_a(value, "torch", "Tensor"):
        with sys.modules["torch"]._C.DisableTorchFunction():
            size = value.element_size()
            return value.data_ptr(), str(value.dtype)[6:], size, value.shape, [step * size for step in value.stride()]
    if _is_a(value, "cupy", "ndarray"):
        return value.data.ptr, value.dtype.name, value.itemsize, value.shape, value.strides
    if _is_a(value, "numba.cuda.cudadrv.devicearray", "DeviceNDArrayBase"):
        return value.device_ctypes_pointer.value, value.dtype.name, value.dtype.itemsize, value.shape, value.strides
    return None


def _tensors(frame: FrameType, variables: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for name, value in named(variables):
        with contextlib.suppress(RuntimeError):  # a sparse or fake tensor has no address
            if layout := _layout(value):
                address, dtype, item_size, shape, strides = layout
                yield {
                    "name": name, "file": frame.f_code.co_filename, "address": address, "dtype": dtype,
                    "item_size": item_size, "shape": list(shape), "strides": list(strides),
                }  # fmt: skip


def loop_counters(frame: FrameType, variables: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the integer variables of the `for` loops around the frame's line."""
    file = frame.f_code.co_filename
    if "-packages" in file:
        return []
    code = [op for op in dis.get_instructions(frame.f_code) if op.opname != "EXTENDED_ARG"]
    starts = [n for n, op in enumerate(code) if op.opname == "FOR_ITER" and op.offset < frame.f_lasti < op.argval]
    stores = (code[n + 1 + (code[n + 1].opname == "UNPACK_SEQUENCE")] for n in starts)
    names = (op.argval[0] if type(op.argval) is tuple else op.argval for op in stores if "STORE_" in op.opname)
    counters = (name for name in names if type(variables.get(name)) is int)
    return [{"name": name, "file": file, "value": variables[name]} for name in counters]


def _triton_signature(variables: dict[str, Any]) -> dict[str, Any]:
    """Return a Triton kernel's parameters and constants, if these are the variables of the frame that launches it."""
    kernel, given = variables.get("kernel"), variables.get("bound_args")
    if not _is_a(kernel, "triton.compiler.compiler", "CompiledKernel") or type(given) is not dict:
        return {}
    types = getattr(kernel, "src").signature  # noqa: B009
    # Constants, and integers that equal 1, are not passed to the kernel.
    constants = {name: given[name] for name in types if types[name] == "constexpr"}
    return {
        "parameters": [[name, str(type)] for name, type in types.items() if type != "constexpr"],
        "constants": {name: int(value) for name, value in constants.items() if type(value) in (int, bool)},
    }


def _is_timing_repeat() -> bool:
    """Return whether Triton's autotuner is repeating a launch, which it does from later lines of `do_bench`."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "do_bench":
        frame = frame.f_back
    return frame is not None and _first_lines.setdefault(frame.f_code, frame.f_lineno) != frame.f_lineno


def _inspect(launch: int, arguments: int | None, size: int) -> None:
    with contextlib.suppress(Exception):  # the program must not notice
        if _is_timing_repeat():
            return
        packed = ctypes.string_at(arguments or 0, size - size % 8)
        words = {word for (word,) in struct.iter_unpack("<Q", packed)} - {0}
        facts: dict[str, Any] = {"tensors": [], "counters": []}
        for frame, variables in stack():
            facts["tensors"] += [tensor for tensor in _tensors(frame, variables) if tensor["address"] in words]
            facts["counters"] += loop_counters(frame, variables)
            facts = {**_triton_signature(variables), **facts}
        note(launch, facts)


def install() -> None:
    _callbacks.append(ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_void_p, ctypes.c_size_t)(_inspect))
    ctypes.CDLL(None).cudafault_inspect_with(_callbacks[-1])
