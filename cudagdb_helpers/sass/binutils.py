"""NVIDIA's nvdisasm and cuobjdump, as functions of bytes."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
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
LISTINGS = "CUDAFAULT_LISTINGS"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "cudafault"


def fetched_folders() -> list[Path]:
    """Where `cudafault setup` put programs, the newest first."""
    return sorted(cache_folder().glob("cuda-gdb-*/bin"), reverse=True)


def find_tool(name: str) -> str | None:
    """Beside the running program (cuda-gdb, for the plugin), on PATH, in the toolkit, or among those fetched."""
    folders = [
        os.path.dirname(os.path.realpath("/proc/self/exe")),
        os.environ.get("PATH", ""),
        *(os.path.join(os.environ[home], "bin") for home in ("CUDA_HOME", "CUDA_PATH") if home in os.environ),
        "/usr/local/cuda/bin",
        *map(str, fetched_folders()),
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


def _arguments(architecture: int, file: str) -> list[str]:
    # The "a" targets are supersets that add wgmma and its relatives.
    return ["-b", f"SM{architecture}{'a' if architecture >= 90 else ''}", file]


def _name(code: bytes) -> str:
    return hashlib.sha256(code).hexdigest()


def start_disassembly(code: bytes, architecture: int, folder: Path) -> subprocess.Popen[bytes] | None:
    """nvdisasm takes a third of a second to start, which this spends while cuda-gdb is starting too.

    A process whose LISTINGS variable names the folder picks the result up. The lock lasts until it is written.
    """
    tool = find_tool("nvdisasm")
    if tool is None:
        return None
    (folder / "code").write_bytes(code)
    with (folder / _name(code)).open("wb") as listing:
        fcntl.flock(listing, fcntl.LOCK_EX)
        command = [tool, *_arguments(architecture, "code")]
        return subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=listing, stderr=subprocess.DEVNULL
        )


def _started_early(code: bytes) -> str:
    with contextlib.suppress(OSError, KeyError), Path(os.environ[LISTINGS], _name(code)).open() as listing:
        fcntl.flock(listing, fcntl.LOCK_SH)
        return listing.read()
    return ""


@lru_cache(maxsize=32)
def disassemble(code: bytes, architecture: int) -> tuple[Instruction, ...]:
    if architecture < 70:
        raise UnavailableError(f"sm_{architecture} machine code is older than this tool reads (sm_70 and later)")
    lines = _LINE.findall(_started_early(code))
    if len(lines) * SIZE != len(code):
        with tempfile.TemporaryDirectory(prefix="cudafault-") as folder:
            Path(folder, "code").write_bytes(code)
            lines = _LINE.findall(_run("nvdisasm", _arguments(architecture, "code"), folder))
    if len(lines) * SIZE != len(code):
        raise UnavailableError("nvdisasm's listing doesn't cover the function")
    return tuple(Instruction.parse(int(offset, 16), line) for offset, line in lines)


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
