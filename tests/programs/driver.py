"""The driver's calls, for the tests' Python programs."""

import ctypes
import struct
from ctypes import byref, c_uint64

library = ctypes.CDLL("libcuda.so.1")
_kernels, _modules = {}, [1]


def call(name, *words):
    return library[name](*(c_uint64(word) if isinstance(word, int) else word for word in words))


def make(name, *words):
    made = c_uint64()
    assert call(name, byref(made), *words) == 0
    return made.value


def driver_says(name):
    return c_uint64.in_dll(library, name).value


def allocate(size):
    return make("cuMemAlloc_v2", size)


class Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def share(pointer):
    handle = Handle()
    assert call("cuIpcGetMemHandle", byref(handle), pointer) == 0
    return handle


def open_shared(handle):
    return make("cuIpcOpenMemHandle_v2", handle, 1)


def stream():
    return make("cuStreamCreate", 1)


def copy(to, *numbers):
    call("cuMemcpyHtoD_v2", to, (ctypes.c_int * len(numbers))(*numbers), 4 * len(numbers))


def load(image):
    """Load the module that later kernels come from."""
    _modules.append(make("cuModuleLoadData", image))
    return _modules[-1]


def launch(name, *arguments, stream=0, threads=32, starts_early=False):
    if name not in _kernels:
        _kernels[name] = make("cuModuleGetFunction", _modules[-1], name.encode())
    values = [c_uint64(argument) for argument in arguments]
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    if starts_early:
        attribute = (ctypes.c_int * 18)(6, 0, 1)
        config = struct.pack("7I4xQQI", 2, 1, 1, threads, 1, 1, 0, stream, ctypes.addressof(attribute), 1)
        return call("cuLaunchKernelEx", config, _kernels[name], pointers, 0)
    return call("cuLaunchKernel", _kernels[name], 2, 1, 1, threads, 1, 1, 0, stream, pointers, 0)


def graph(stream, work):
    call("cuStreamBeginCapture_v2", stream, 0)
    work()
    made = c_uint64()
    call("cuStreamEndCapture", stream, byref(made))
    return make("cuGraphInstantiateWithFlags", made.value, 0)
