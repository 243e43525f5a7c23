"""Turns machine code into instructions, with NVIDIA's nvdisasm."""

from __future__ import annotations

import re
import tempfile
from functools import lru_cache
from pathlib import Path

from ..model.errors import UnavailableError
from ..toolchain.programs import run_tool
from .instruction import SIZE, Instruction

_LINE = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(.*?);", re.MULTILINE)


@lru_cache(maxsize=32)
def disassemble(code: bytes, architecture: int) -> tuple[Instruction, ...]:
    if architecture < 70:
        raise UnavailableError(f"sm_{architecture} machine code is older than this tool reads")
    target = f"SM{architecture}{'a' if architecture >= 90 else ''}"  # the "a" targets add wgmma and its relatives
    with tempfile.TemporaryDirectory(prefix="cudafault-") as folder:
        Path(folder, "code").write_bytes(code)
        lines = _LINE.findall(run_tool("nvdisasm", ["-b", target, "code"], folder))
    if len(lines) * SIZE != len(code):
        raise UnavailableError("nvdisasm's listing doesn't cover the function")
    return tuple(Instruction.parse(int(offset, 16), line) for offset, line in lines)
