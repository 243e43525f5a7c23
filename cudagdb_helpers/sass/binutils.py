"""NVIDIA's nvdisasm and cuobjdump, as functions of bytes."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from functools import lru_cache
from pathlib import Path

from ..errors import UnavailableError
from .instruction import SIZE, Instruction

_LINE = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(.*?);", re.MULTILINE)
_TIME_LIMIT = 120


def find_tool(name: str) -> str | None:
    """Beside the running program (cuda-gdb, for the plugin), on PATH, or in the toolkit."""
    folders = [
        os.path.dirname(os.path.realpath("/proc/self/exe")),
        os.environ.get("PATH", ""),
        *(os.path.join(os.environ[home], "bin") for home in ("CUDA_HOME", "CUDA_PATH") if home in os.environ),
        "/usr/local/cuda/bin",
    ]
    return shutil.which(name, path=os.pathsep.join(folders))


def _run(name: str, arguments: list[str], folder: str) -> str:
    tool = find_tool(name)
    if tool is None:
        raise UnavailableError(f"{name} was not found; `cudafault setup` fetches it")
    try:
        done = subprocess.run(
            [tool, *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIME_LIMIT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"{name} failed: {error}") from None
    # Inside gdb the exit status can be lost to its SIGCHLD handling, so judge by the output too.
    if done.returncode or (done.stderr and not done.stdout):
        raise UnavailableError(f"{name} failed: {' '.join(done.stderr.decode(errors='replace').split())[:200]}")
    return done.stdout.decode(errors="replace")


@lru_cache(maxsize=32)
def disassemble(code: bytes, architecture: int) -> tuple[Instruction, ...]:
    if architecture < 70:
        raise UnavailableError(f"sm_{architecture} machine code is older than this tool reads (sm_70 and later)")
    # The "a" targets are supersets that add wgmma and its relatives.
    target = f"SM{architecture}{'a' if architecture >= 90 else ''}"
    with tempfile.TemporaryDirectory(prefix="cudafault-") as folder:
        Path(folder, "code").write_bytes(code)
        text = _run("nvdisasm", ["-b", target, "code"], folder)
    listing = tuple(Instruction.parse(int(offset, 16), line) for offset, line in _LINE.findall(text))
    if len(listing) * SIZE != len(code):
        raise UnavailableError("nvdisasm's listing doesn't cover the function")
    return listing


def extract_cubins(container: bytes | Path) -> list[bytes]:
    """Every cubin in a fat binary, or in a program or library on disk."""
    with tempfile.TemporaryDirectory(prefix="cudafault-") as folder:
        if isinstance(container, bytes):
            path = Path(folder, "module.fatbin")
            path.write_bytes(container)
        else:
            path = container.resolve()
        _run("cuobjdump", ["-xelf", "all", str(path)], folder)
        return [cubin.read_bytes() for cubin in sorted(Path(folder).glob("*.cubin"))]
