"""cuda-gdb's own failures, in the wordings of its versions, and what each one costs."""

from __future__ import annotations

import re
from typing import NamedTuple

BAD_READ, LOST_WARP, REFUSED, STUCK, NO_DEVICE, DEAD = (
    "bad-read",
    "lost-warp",
    "refused-focus",
    "stuck-session",
    "no-device-debugging",
    "dead-debugger",
)

_MEANINGS = {
    BAD_READ: (
        "one address could not be read, which is often the bad access itself; the session is fine",
        "fault explain",
    ),
    LOST_WARP: ("cuda-gdb could not read some of the GPU's state; other warps may be fine", "fault status"),
    REFUSED: (
        "that thread is not on the GPU now, so the focus, and every value printed next, is still the old thread's",
        "info cuda threads",
    ),
    STUCK: ("cuda-gdb lost track of the program while it waited for a stop", "fault recover"),
    NO_DEVICE: ("cuda-gdb and the driver don't work together, so kernels can't be debugged", "cudafault doctor"),
    DEAD: ("cuda-gdb itself failed", "cudafault setup"),
}
_WORDINGS = (
    (
        STUCK,
        r"Selected thread is running|while the target is running|Failed to (?:suspend|resume) (?:the )?device"
        r"|(?:suspend|resume)_device\(|Failed to (?:get|read) (?:the )?next (?:a?sync )?event",
    ),
    (
        NO_DEVICE,
        r"CUDA driver (?:initialization failed|has hit an internal)|Could not find CUDA Debugger back-end"
        r"|Timed out waiting for the CUDA API|Incompatible CUDA driver|unknown ABI version"
        r"|CUDBG_ERROR_(?:INITIALIZATION_FAILURE|INCOMPATIBLE_API|ALL_DEVICES_WATCHDOGGED|ATTACH_NOT_POSSIBLE)"
        r"|ptrace: Operation not permitted",
    ),
    (
        DEAD,
        r"Fatal Python error|A fatal error internal to GDB|Python scripting is not supported"
        r"|Scripting in the \"Python\" language is not supported",
    ),
    (REFUSED, r"CUDA focus unchanged|Request cannot be satisfied|Invalid coordinates"),
    (BAD_READ, r"(?:[Ff]ailed to read|read_)\s?\w{1,12}[ _]memory|Cannot access memory at address"),
    (
        LOST_WARP,
        r"internal-error: |[Ff]ailed to (?:get|read) warp state|error=CUDBG_ERROR_|Error: Failed to .{0,200}error=\d",
    ),
)
_PATTERNS = [(kind, re.compile(pattern)) for kind, pattern in _WORDINGS]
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


class Failure(NamedTuple):
    kind: str
    text: str
    code: str | None
    coordinates: dict[str, int]  #: hardware ones: device, sm, warp, lane

    @property
    def meaning(self) -> str:
        return _MEANINGS[self.kind][0]

    @property
    def next_step(self) -> str:
        return _MEANINGS[self.kind][1]

    @property
    def transient(self) -> bool:
        return self.code in ("CUDBG_ERROR_RUNNING_DEVICE", "CUDBG_ERROR_COMMUNICATION_FAILURE")

    def describe(self) -> str:
        facts = [f"{axis} {value}" for axis, value in self.coordinates.items()] + [self.code or ""]
        known = ", ".join(filter(None, facts))
        return f'"{self.text}": {self.meaning}{f" ({known})" if known else ""}.'


def recognise(text: str) -> Failure | None:
    text = " ".join(text[:2000].split())
    kind = next((kind for kind, pattern in _PATTERNS if pattern.search(text)), None)
    if kind is None:
        return None
    match = _CODE.search(text)
    code = match[0] if match else None
    if code and code.isdigit() and len(code) < 4 and int(code) in _CODES:
        code = "CUDBG_ERROR_" + _CODES[int(code)]
    coordinates = {_AXES.get(axis, axis): int(value) for axis, value in _NAMED_PLACE.findall(text)}
    if not coordinates and (place := _POSITIONAL_PLACE.search(text)):
        coordinates = dict(zip(("device", "sm", "warp", "lane"), map(int, place[1].split(", "))))
    return Failure(kind, re.sub(r", error message=$", "", text)[:300], code, coordinates)
