"""CUDA's error codes as programs and the sanitizer print them: what each means, and what to do."""

from __future__ import annotations

import re
from typing import NamedTuple

#: An earlier kernel's fault, which every later call returns.
STICKY = re.compile(
    r"an illegal memory access was encountered|illegal memory access|unspecified launch failure|misaligned address"
    r"|device-side assert triggered|an illegal instruction was encountered"
    r"|cudaError(?:IllegalAddress|LaunchFailure|MisalignedAddress|Assert|IllegalInstruction)"
    r"|CUDA_ERROR_(?:ILLEGAL_ADDRESS|LAUNCH_FAILED|MISALIGNED_ADDRESS|ASSERT|ILLEGAL_INSTRUCTION)"
)
ANY = re.compile(
    r"\b(?:CUDA_ERROR_[A-Z_]{2,60}|cudaError[A-Z]\w{1,60}|CU[A-Z]{3,8}_STATUS_(?!SUCCESS)[A-Z_]{2,60})"
    r"|(?:CUDA [Ee]rror|GPUassert): (?!no error|cudaSuccess|0\b|%|CUDA_|cudaError|CU[A-Z]{3,8}_STATUS)\w[\w -]{0,80}"
)


class Known(NamedTuple):
    wordings: str
    meaning: str
    next_step: str
    is_launch: bool = False  #: the kernel never ran, so nothing has checked it


LAUNCH_CALL = re.compile(r"cu(?:da)?(?:Launch(?:Cooperative)?Kernel|GraphLaunch)")
#: CUDA 13 gives a block that is too large the general code, "invalid argument".
FAILED_LAUNCH = Known(
    "invalid configuration argument|ErrorInvalidConfiguration",
    "The kernel did not run.",
    "Check the launch's sizes: none may be 0, a block holds at most 1,024 threads, and shared memory is limited.",
    is_launch=True,
)
_KNOWN = (
    Known(
        "no kernel image is available|NoKernelImageForDevice|NO_BINARY_FOR_GPU|invalid device function"
        "|PTX was compiled with an unsupported toolchain",
        "The kernel did not run: the program holds no code that this GPU and driver can use.",
        "Build for this GPU (nvcc -arch=native), or install a package that was.",
        is_launch=True,
    ),
    FAILED_LAUNCH,
    Known(
        "too many resources requested for launch|LaunchOutOfResources|LAUNCH_OUT_OF_RESOURCES",
        "The kernel did not run: a block needs more registers than the GPU has.",
        "Use smaller blocks, or limit the registers with __launch_bounds__.",
        is_launch=True,
    ),
    Known(
        "no CUDA-capable device|ErrorNoDevice|ERROR_NO_DEVICE|driver version is insufficient|ErrorInsufficientDriver",
        "It found no GPU and driver that it could use.",
        "cudafault doctor",
    ),
    Known(
        "CUDA out of memory|(?:CUDA [Ee]rror|GPUassert): out of memory|ErrorMemoryAllocation|ERROR_OUT_OF_MEMORY",
        "The GPU's memory ran out.",
        "Allocate less, or see what else is using the GPU: nvidia-smi",
    ),
    Known(
        "launch timed out|ErrorLaunchTimeout|ERROR_LAUNCH_TIMEOUT",
        "The display's watchdog ended a kernel that ran for too long.",
        "Look for an endless loop, shorten the kernel, or use a GPU that drives no display.",
    ),
    Known(
        "uncorrectable (?:ECC|NVLink) error|ErrorECCUncorrectable|ECC_UNCORRECTABLE",
        "This points at the GPU, not at a kernel's code.",
        "nvidia-smi -q",
    ),
)
_ALL_KNOWN = re.compile("|".join(f"({known.wordings})" for known in _KNOWN))


def recognise(text: str) -> tuple[str, Known] | None:
    """The words that name an error with a meaning of its own, and that meaning."""
    match = _ALL_KNOWN.search(text)
    return (match[0], _KNOWN[(match.lastindex or 1) - 1]) if match else None
