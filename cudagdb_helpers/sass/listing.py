"""Turns machine code into instructions, with NVIDIA's nvdisasm."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import subprocess
import tempfile
from functools import lru_cache
from pathlib import Path

from ..binary.cubin import Cubin
from ..model.errors import UnavailableError, tolerated
from ..toolchain.programs import find_tool, run_tool
from .instruction import SIZE, Instruction

_LINE = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(.*?);", re.MULTILINE)
LISTINGS = "CUDAFAULT_LISTINGS"


def _arguments(architecture: int, file: str) -> list[str]:
    # The "a" targets are supersets that add wgmma and its relatives.
    return ["-b", f"SM{architecture}{'a' if architecture >= 90 else ''}", file]


def _file_name(code: bytes) -> str:
    return hashlib.sha256(code).hexdigest()


def start_disassembly(code: bytes, architecture: int, folder: Path) -> subprocess.Popen[bytes] | None:
    """Start nvdisasm now, so that the third of a second that it takes passes while cuda-gdb is starting too.

    A process whose LISTINGS variable names the folder picks the result up. The lock lasts until it is written.
    """
    tool = find_tool("nvdisasm")
    if tool is None:
        return None
    (folder / "code").write_bytes(code)
    with (folder / _file_name(code)).open("wb") as listing:
        fcntl.flock(listing, fcntl.LOCK_EX)
        command = [tool, *_arguments(architecture, "code")]
        return subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=listing, stderr=subprocess.DEVNULL
        )


def _listing_started_early(code: bytes) -> str:
    if LISTINGS in os.environ:
        with tolerated(OSError), Path(os.environ[LISTINGS], _file_name(code)).open() as listing:
            fcntl.flock(listing, fcntl.LOCK_SH)
            return listing.read()
    return ""


@lru_cache(maxsize=32)
def disassemble(code: bytes, architecture: int) -> tuple[Instruction, ...]:
    if architecture < 70:
        raise UnavailableError(f"sm_{architecture} machine code is older than this tool reads")
    if early := _listing_started_early(code):
        with tolerated(UnavailableError):
            return _parse(early, code)
    with tempfile.TemporaryDirectory(prefix="cudafault-") as folder:
        Path(folder, "code").write_bytes(code)
        return _parse(run_tool("nvdisasm", _arguments(architecture, "code"), folder), code)


def disassemble_section(cubin: Cubin, section: int) -> tuple[Instruction, ...]:
    return disassemble(cubin.elf.data(section), cubin.architecture)


def _parse(text: str, code: bytes) -> tuple[Instruction, ...]:
    lines = _LINE.findall(text)
    if len(lines) * SIZE != len(code):
        raise UnavailableError("nvdisasm's listing doesn't cover the function")
    return tuple(Instruction.parse(int(offset, 16), line) for offset, line in lines)
