"""Tells the recorder what a launch's Python frames know about its arguments. It runs in the program's own Python.

It reads variables and calls nothing of the user's. diagnosis/launch/python_notes.py reads what it writes.
"""

from __future__ import annotations

import contextlib
import ctypes
import dis
import functools
import json
import struct
import sys
from types import CellType, CodeType
from typing import Any, Callable, Iterator, NamedTuple

_MAX_FRAMES, _MAX_MEMBERS = 64, 32
_NEAREST_FRAMES = 2  # a library's other frames are not searched beyond their own variables
_ARRAYS = (("torch", "Tensor"), ("cupy", "ndarray"), ("numba.cuda.cudadrv.devicearray", "DeviceNDArrayBase"))
_OPTIMIZED, _GLOBAL = 1, -1
# As native/scan.h numbers them. The recorder learns the types of PyTorch's tensors by itself.
_FORMATS = {"float64": 1, "complex128": 1, "float32": 2, "complex64": 2, "float16": 4, "int32": 7, "int64": 8}
_OTHER, _OFFSET_BITS = 9, 12  # a format goes above the offset of its pointer in the arguments
_recorder = ctypes.PyDLL(None)
_first_lines: dict[object, int] = {}
_generated: Any = None


class _RecordersFrame(ctypes.Structure):
    """Mirrors PythonFrame in native/recorder.h."""

    _fields_ = [
        ("code", ctypes.py_object), ("offset", ctypes.c_long), ("identity", ctypes.c_uint64),
        ("variables", ctypes.POINTER(ctypes.c_size_t)), ("globals", ctypes.py_object),
    ]  # fmt: skip


class Frame(NamedTuple):
    code: CodeType
    offset: int
    variables: dict[str, Any]


class _Loop(NamedTuple):
    counter: str
    offsets: range
    lines: tuple[int, int]  #: the first and the last of its body


def note(launch: int, facts: dict[str, Any]) -> None:
    text = json.dumps(facts).encode()
    offsets = {each["at"] | _FORMATS.get(each["dtype"], _OTHER) << _OFFSET_BITS for each in facts.get("tensors", ())}
    _recorder.cudafault_note(
        ctypes.c_uint64(launch), text, ctypes.c_size_t(len(text)),
        struct.pack(f"{len(offsets)}H", *offsets), ctypes.c_size_t(len(offsets)),
    )  # fmt: skip


def _slots(code: CodeType) -> dict[str, int]:
    """Return where each of a function's variables lies in its frame."""
    cells = [name for name in code.co_cellvars if sys.version_info < (3, 11) or name not in code.co_varnames]
    return {name: slot for slot, name in enumerate((*code.co_varnames, *cells, *code.co_freevars))}


def _variables(frame: _RecordersFrame) -> Iterator[tuple[str, Any]]:
    if not frame.code.co_flags & _OPTIMIZED:
        yield from list(frame.globals.items()) if frame.code.co_name == "<module>" else ()
    for name, slot in _slots(frame.code).items():
        if address := frame.variables[slot] & ~3:  # from 3.14 the low bits are a tag
            value: Any = ctypes.py_object.from_buffer(ctypes.c_size_t(address)).value
            with contextlib.suppress(ValueError):  # the cell is empty
                yield name, value.cell_contents if type(value) is CellType else value


def stack() -> list[Frame]:
    """Return the program's frames, innermost first. Reading `f_locals` would change what `locals()` has returned."""
    frames = (_RecordersFrame * _MAX_FRAMES)()
    running = frames[: _recorder.cudafault_python_frames(frames)]
    programs = [frame for frame in running if not frame.globals.get("__name__", "").startswith("_cudafault_")]
    return [Frame(frame.code, frame.offset, dict(_variables(frame))) for frame in programs]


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


def _find_library(kind: Any) -> str | None:
    return next(
        (module for module, name in _ARRAYS if issubclass(kind, getattr(sys.modules.get(module), name, ()))), None
    )


_library_of: Callable[[Any], str | None] = functools.lru_cache(maxsize=4096)(_find_library)


def _address(value: Any) -> int | None:
    """Return where a PyTorch, CuPy or Numba array starts."""
    library = _library_of(type(value))
    try:
        if library == "torch":
            return int(value.data_ptr())
        return None if library is None else value.data.ptr if library == "cupy" else value.device_ctypes_pointer.value
    except RuntimeError as error:  # a sparse or fake tensor has no address
        _raise_if_the_programs(error)
        return None


def _is_empty(array: Any) -> bool:
    """Return whether an array on the GPU has no elements. A tensor on the meta device has a null pointer too."""
    return 0 in array.shape and getattr(array, "is_cuda", True)


def _layout(array: Any) -> dict[str, Any]:
    """Return an array's type, element size, shape and strides in bytes."""
    if _library_of(type(array)) == "torch":
        dtype, size = str(array.dtype)[6:], array.element_size()
        strides = [step * size for step in array.stride()]
    else:
        dtype, size, strides = array.dtype.name, array.dtype.itemsize, array.strides
    return {"dtype": dtype, "item_size": size, "shape": list(map(int, array.shape)), "strides": list(map(int, strides))}


def _tensors(frame: Frame, depth: int, places: dict[int, int]) -> Iterator[dict[str, Any]]:
    """Yield the frame's arrays that start at these addresses, each with its place among the arguments."""
    file = frame.code.co_filename
    has_members = depth < _NEAREST_FRAMES or "-packages" not in file
    for name, value in named(frame.variables) if has_members else frame.variables.items():
        address = _address(value) if _library_of(type(value)) else None
        if address in places and (address or _is_empty(value)):
            at = places[address]
            yield {"name": name, "file": file, "depth": depth, "address": address, "at": at, **_layout(value)}


@functools.lru_cache(maxsize=1024)
def _loops(code: CodeType, file: str) -> list[_Loop]:
    """Return the `for` loops of the user's own code. Equal code objects may come from different files."""
    if "-packages" in file or b"%c" % dis.opmap["FOR_ITER"] not in code.co_code[::2]:
        return []
    instructions = [op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG"]
    starts, loops = [(offset, line) for offset, line in dis.findlinestarts(code) if line], []
    for n, op in enumerate(instructions):
        store = op.opname == "FOR_ITER" and instructions[n + 1 + (instructions[n + 1].opname == "UNPACK_SEQUENCE")]
        if store and "STORE_" in store.opname:
            header = [line for offset, line in starts if offset <= op.offset][-1]
            body = {line for offset, line in starts if op.offset < offset < op.argval and line > header} or {header}
            name = store.argval[0] if type(store.argval) is tuple else store.argval
            loops.append(_Loop(name, range(op.offset + 1, op.argval), (min(body), max(body))))
    return loops


def loop_counters(frame: Frame) -> list[dict[str, Any]]:
    """Return the integer variables of the `for` loops around the frame's line."""
    file, variables = frame.code.co_filename, frame.variables
    names = (loop.counter for loop in _loops(frame.code, file) if frame.offset in loop.offsets)
    return [
        {"name": name, "file": file, "value": variables[name]} for name in names if type(variables.get(name)) is int
    ]


def _describe_loops(code: CodeType, counters: int) -> None:
    """Tell the recorder where the counters of a function's or a module's loops lie."""
    slots, file = _slots(code), code.co_filename
    for name, _, lines in _loops(code, file):
        if name in slots or (code.co_name == "<module>" and name in code.co_names):
            slot = slots.get(name, _GLOBAL)
            key = code.co_names[code.co_names.index(name)] if slot == _GLOBAL else None  # the code keeps it alive
            text = json.dumps({"name": name, "file": file, "function": code.co_name, "lines": lines})
            _recorder.cudafault_add_counter(ctypes.c_void_p(counters), slot, ctypes.py_object(key), text.encode())


def _is_timing_repeat() -> bool:
    """Return whether Triton's autotuner is repeating a launch, which it does from later lines of `do_bench`."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name != "do_bench":
        frame = frame.f_back
    return frame is not None and _first_lines.setdefault(frame.f_code, frame.f_lineno) != frame.f_lineno


def _inspect(launch: int, arguments: int, size: int) -> None:
    if _is_timing_repeat():
        return
    words = struct.iter_unpack("<Q", ctypes.string_at(arguments, size - size % 8))
    places = {word: 8 * n for n, (word,) in enumerate(words)}
    frames, torch = stack(), sys.modules.get("torch")
    with torch._C.DisableTorchFunction() if torch else contextlib.nullcontext():
        facts: dict[str, Any] = {"tensors": [], "counters": []}
        for depth, frame in enumerate(frames):
            facts["tensors"] += _tensors(frame, depth, places)
            facts["counters"] += loop_counters(frame)
        facts.update(_generated.facts(frames))
    note(launch, facts)


def _raise_if_the_programs(error: Exception) -> None:
    """Raise an error again if it came from a signal's handler, which is given the frame that it has interrupted."""
    entry: Any = error.__traceback__
    while entry and entry.tb_next:
        given = list(entry.tb_next.tb_frame.f_locals.values())
        given += [item for value in given if type(value) is tuple for item in value]
        if any(value is entry.tb_frame for value in given):
            raise error
        entry = entry.tb_next


def _unnoticed(work: Callable[..., None]) -> Callable[..., None]:
    """Wrap a function so that its errors don't reach the program, and torch.compile doesn't trace it."""

    def call(*arguments: Any) -> None:
        trace_with = getattr(sys.modules.get("torch._C._dynamo.eval_frame"), "set_eval_frame", None)
        tracer = trace_with and trace_with(None)
        try:
            work(*arguments)
        except Exception as error:
            _raise_if_the_programs(error)
        finally:
            if trace_with:
                trace_with(tracer)

    return call


_callbacks = _unnoticed(_inspect), _unnoticed(_describe_loops)


def install(generated: Any) -> None:
    """Start inspecting launches. `generated` is the module of that name beside this one."""
    global _generated
    _generated = generated
    _recorder.cudafault_inspect_with(*map(ctypes.py_object, _callbacks))
