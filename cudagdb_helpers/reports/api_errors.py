"""Recognizes CUDA's error codes as programs and the sanitizer print them."""

from __future__ import annotations

import re

from ..model.remarks import CallProblem
from ..model.reports import FailedCall, Witness

#: A kernel's fault makes every later call return one of these. Each has a text, a runtime name and a driver name.
_LATE = {
    700: ("(?:an )?illegal memory access(?: was encountered)?", "IllegalAddress", "ILLEGAL_ADDRESS"),
    710: ("device-side assert triggered", "Assert", "ASSERT"),
    714: ("hardware stack error", "HardwareStackError", "HARDWARE_STACK_ERROR"),
    715: ("an illegal instruction was encountered", "IllegalInstruction", "ILLEGAL_INSTRUCTION"),
    716: ("misaligned address", "MisalignedAddress", "MISALIGNED_ADDRESS"),
    717: ("operation not supported on global/shared address space", "InvalidAddressSpace", "INVALID_ADDRESS_SPACE"),
    718: ("invalid program counter", "InvalidPc", "INVALID_PC"),
    719: ("unspecified launch failure", "LaunchFailure", "LAUNCH_FAILED"),
    721: ("tensor memory not completely freed", "TensorMemoryLeak", "TENSOR_MEMORY_LEAK"),
}
_LATE_NAME = re.compile("|".join("{}|cudaError{}|CUDA_ERROR_{}".format(*names) for names in _LATE.values()))
_CODES = "|".join(map(str, _LATE))
_LATE_CODE = re.compile(
    rf"(?:CUDA|[Cc]uda)[ _]?(?:[Rr]untime |[Dd]river |API ?)?(?:[Ee]rror|ERROR|failure)(?:_t)?(?: code)?"
    rf"[ :=(#\[]{{1,3}}(?:{_CODES})\b[\])]?"
    rf"|(?:CUDA|[Cc]uda) [Ee]rror at \S{{1,300}} code ?= ?(?:{_CODES})\b"
    rf"|\bcu(?:da)?[A-Z]\w{{1,60}}(?:\(\))? returned (?:error )?(?:{_CODES})\b"
)
_ANY_ERROR = re.compile(
    r"\b(?:CUDA_ERROR_[A-Z_]{2,60}|cudaError[A-Z]\w{1,60}|CU[A-Z]{3,8}_STATUS_(?!SUCCESS)[A-Z_]{2,60})"
    r"|CudaAPIError: \[\d{1,4}\]|(?:CUDA [Ee]rror|GPUassert|Triton Error \[CUDA\]): "
    r"(?!no error|cudaSuccess|0\b|%|CUDA_|cudaError|CU[A-Z]{3,8}_STATUS)\w[\w -]{0,80}"
)
_LAUNCH_CALL = re.compile(r"cu(?:da)?(?:Launch(?:Cooperative)?Kernel|GraphLaunch)")
_CALL_PROBLEMS = {
    CallProblem.NO_CODE: "no kernel image is available|NoKernelImageForDevice|NO_BINARY_FOR_GPU|invalid device function"
    "|PTX was compiled with an unsupported toolchain|has no device code|not compatible with the current PyTorch",
    CallProblem.NO_FEATURE: "without CUTE_ARCH_|instruction used without targeting",
    CallProblem.BAD_LAUNCH: "invalid configuration argument|ErrorInvalidConfiguration",
    CallProblem.TOO_MANY_REGISTERS: "too many resources requested for launch|LaunchOutOfResources"
    "|LAUNCH_OUT_OF_RESOURCES",
    CallProblem.NO_GPU: "no CUDA-capable device|ErrorNoDevice|ERROR_NO_DEVICE|driver version is insufficient"
    "|ErrorInsufficientDriver",
    CallProblem.OUT_OF_MEMORY: "CUDA out of memory|(?:CUDA [Ee]rror|GPUassert): out of memory|ErrorMemoryAllocation"
    "|ERROR_OUT_OF_MEMORY",
    CallProblem.WATCHDOG: "launch timed out|ErrorLaunchTimeout|ERROR_LAUNCH_TIMEOUT",
    CallProblem.HARDWARE: "uncorrectable (?:ECC|NVLink) error|Error(?:ECC|Nvlink)Uncorrectable"
    "|(?:ECC|NVLINK)_UNCORRECTABLE|fallen off the bus|GPU is lost",
    CallProblem.PEER_OR_HARDWARE: "Invalid access of peer GPU memory over nvlink(?: or a hardware error)?"
    "|cudaErrorContained|CUDA_ERROR_CONTAINED",
}
#: The driver and the runtime give these problems the same numbers.
_NAMES = {
    2: "MemoryAllocation", 100: "NoDevice", 209: "NoKernelImageForDevice", 214: "ECCUncorrectable",
    220: "NvlinkUncorrectable", 226: "Contained", 701: "LaunchOutOfResources", 702: "LaunchTimeout",
}  # fmt: skip
_CALL_PROBLEM = re.compile("|".join(f"({wordings})" for wordings in _CALL_PROBLEMS.values()))


def find(text: str) -> str | None:
    """Return the words of a line that name a CUDA error, if any do."""
    match = _LATE_NAME.search(text) or _LATE_CODE.search(text) or _CALL_PROBLEM.search(text) or _ANY_ERROR.search(text)
    return match[0].strip() if match else None


def name_of(code: int) -> str:
    name = _LATE[code][1] if code in _LATE else _NAMES.get(code)
    return f"cudaError{name}" if name else f"CUDA error {code}"


def is_late(words: str) -> bool:
    """Return whether an error comes from an earlier kernel's fault, and not from the call that returned it."""
    return bool(_LATE_NAME.search(words) or _LATE_CODE.search(words))


def is_known(words: str) -> bool:
    return is_late(words) or bool(_CALL_PROBLEM.search(words))


def problem_of(call: FailedCall) -> CallProblem | None:
    """Classify an error that the call itself caused. Return None for an earlier kernel's fault or an unknown error."""
    if call.is_late:
        return None
    if match := _CALL_PROBLEM.search(f"{call.error} {call.description}"):
        return list(_CALL_PROBLEMS)[(match.lastindex or 1) - 1]
    # CUDA 13 reports a launch with too large a block as a plain "invalid argument".
    is_refused_launch = call.witness is Witness.DRIVER and "launch" in call.error
    return CallProblem.BAD_LAUNCH if is_refused_launch or _LAUNCH_CALL.match(call.function or "") else None
