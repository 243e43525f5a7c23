"""Asks the driver about the GPU, or runs one known-good or known-bad kernel. It runs as a process of its own."""

import ctypes
import json
import sys
from typing import Any

_KERNEL = b'extern "C" __global__ void probe(int *cells, int last) { if (threadIdx.x <= last) cells[threadIdx.x] = 1; }'
CELLS = 30


def _checked(returned: tuple[Any, ...]) -> Any:
    if int(returned[0]):
        raise RuntimeError(returned[0].name)
    return returned[1] if len(returned) == 2 else returned[1:]


def describe() -> dict[str, str]:
    from cuda.bindings import driver

    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise RuntimeError("the NVIDIA driver's library, libcuda.so.1, was not found") from None
    _checked(driver.cuInit(0))
    device, attribute = _checked(driver.cuDeviceGet(0)), driver.CUdevice_attribute
    major = _checked(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))
    minor = _checked(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
    version = _checked(driver.cuDriverGetVersion())
    name = _checked(driver.cuDeviceGetName(100, device)).split(b"\0")[0].decode().strip()
    return {"name": name, "capability": f"{major}.{minor}", "cuda": f"{version // 1000}.{version % 1000 // 10}"}


def launch(bad: bool) -> None:
    from cuda.bindings import driver, nvrtc

    options = [b"-lineinfo", b"-arch=sm_" + describe()["capability"].replace(".", "").encode()]
    program = _checked(nvrtc.nvrtcCreateProgram(_KERNEL, b"probe.cu", 0, [], []))
    _checked(nvrtc.nvrtcCompileProgram(program, len(options), options))
    cubin = b" " * _checked(nvrtc.nvrtcGetCUBINSize(program))
    _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
    _checked(driver.cuCtxSetCurrent(_checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(0))))))
    kernel = _checked(driver.cuModuleGetFunction(_checked(driver.cuModuleLoadData(cubin)), b"probe"))
    arguments = (int(_checked(driver.cuMemAlloc(4 * CELLS))), CELLS - 1 + bad), (ctypes.c_void_p, ctypes.c_int)
    _checked(driver.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, 0, arguments, 0))
    _checked(driver.cuCtxSynchronize())


if __name__ == "__main__":
    try:
        print(json.dumps(describe() if sys.argv[1] == "describe" else launch(sys.argv[1] == "bad") or {}))  # type: ignore[func-returns-value]
    except Exception as error:  # whatever the bindings raise is the answer
        print(json.dumps({"error": str(error).strip().partition("\n")[0][:200]}))
        sys.exit(1)
