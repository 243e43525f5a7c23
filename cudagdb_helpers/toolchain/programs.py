"""Finds a helper program, such as nvdisasm, and runs it."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from ..model.errors import UnavailableError

_TIME_LIMIT = 120


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "cudafault"


def unfinished_mark(folder: Path) -> Path:
    """Return the path of the file that exists until a fetch into the folder has succeeded."""
    return folder.with_name(folder.name + ".unfinished")


def fetched_folders() -> list[Path]:
    """Return the folders that `cudafault setup` put programs in, the newest first."""
    folders = cache_folder().glob("cuda-gdb-*/bin")
    return sorted((folder for folder in folders if not unfinished_mark(folder.parent).exists()), reverse=True)


def find_tool(name: str) -> str | None:
    """Find a program beside the running one (cuda-gdb, for the plugin), on PATH, in the toolkit or in the cache."""
    folders = [
        os.path.dirname(os.path.realpath("/proc/self/exe")),
        os.environ.get("PATH", ""),
        *(os.path.join(os.environ[key], "bin") for key in ("CUDA_HOME", "CUDA_PATH") if key in os.environ),
        "/usr/local/cuda/bin",
        *map(str, fetched_folders()),
    ]
    return shutil.which(name, path=os.pathsep.join(folders))


def run_tool(name: str, arguments: list[str], folder: str) -> str:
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
