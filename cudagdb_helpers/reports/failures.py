"""Recognizes cuda-gdb's own failures, as its various versions word them."""

from __future__ import annotations

import re

from ..model.remarks import DebuggerFailure, DebuggerFailureKind

_WORDINGS = {
    DebuggerFailureKind.STUCK: r"Selected thread is running|while the target is running|(?:suspend|resume)_device\("
    r"|Failed to (?:suspend|resume) (?:the )?device|Failed to (?:get|read) (?:the )?next (?:a?sync )?event",
    DebuggerFailureKind.NO_DEVICE: r"CUDA driver (?:initialization failed|has hit an internal)"
    r"|Could not find CUDA Debugger back-end|Timed out waiting for the CUDA API|Incompatible CUDA driver"
    r"|CUDBG_ERROR_(?:INITIALIZATION_FAILURE|INCOMPATIBLE_API|ALL_DEVICES_WATCHDOGGED|ATTACH_NOT_POSSIBLE)"
    r"|unknown ABI version|ptrace: Operation not permitted",
    DebuggerFailureKind.DEAD: r"Fatal Python error|A fatal error internal to GDB|Python scripting is not supported"
    r"|Scripting in the \"Python\" language is not supported",
    DebuggerFailureKind.REFUSED: r"CUDA focus unchanged|Request cannot be satisfied|Invalid coordinates",
    DebuggerFailureKind.BAD_READ: r"(?:[Ff]ailed to read|read_)\s?\w{1,12}[ _]memory|Cannot access memory at address",
    DebuggerFailureKind.LOST_WARP: r"internal-error: |[Ff]ailed to (?:get|read) warp state|error=CUDBG_ERROR_"
    r"|Error: Failed to .{0,200}error=\d",
}
_CODE = re.compile(r"CUDBG_ERROR_\w+|(?<=error=)\d+")
_CODES = {
    3: "UNKNOWN_FUNCTION",
    4: "INVALID_ARGS",
    7: "INVALID_MEMORY_SEGMENT",
    8: "INVALID_MEMORY_ACCESS",
    10: "INTERNAL",
}
_NAMED_PLACE = re.compile(r"\b(dev(?:ice)?|sm|wp|warp|ln|lane)[= ](\d{1,4})\b")
_POSITIONAL_PLACE = re.compile(r"\b[a-z_]{1,40}\((\d{1,4}(?:, \d{1,4}){1,3})\):")
_AXES = {"dev": "device", "wp": "warp", "ln": "lane"}


def recognise(text: str) -> DebuggerFailure | None:
    text = " ".join(text[:2000].split())
    kind = next((kind for kind, wording in _WORDINGS.items() if re.search(wording, text)), None)
    if kind is None:
        return None
    match = _CODE.search(text)
    code = match[0] if match else None
    if code and code.isdigit() and len(code) < 4 and int(code) in _CODES:
        code = "CUDBG_ERROR_" + _CODES[int(code)]
    coordinates = {_AXES.get(axis, axis): int(value) for axis, value in _NAMED_PLACE.findall(text)}
    if not coordinates and (place := _POSITIONAL_PLACE.search(text)):
        coordinates = dict(zip(("device", "sm", "warp", "lane"), map(int, place[1].split(", "))))
    return DebuggerFailure(kind, re.sub(r", error message=$", "", text)[:300], code, tuple(coordinates.items()))
