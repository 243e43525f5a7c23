"""Finds cuda-gdb and compute-sanitizer, and tells their versions."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from functools import lru_cache
from pathlib import Path

from ..model.errors import InputError
from ..model.results import Versions
from .programs import fetched_folders, find_tool

DEBUGGER_VARIABLE = "CUDAFAULT_CUDA_GDB"
PLUGIN = Path(__file__).resolve().parents[1] / "commands" / "plugin.py"
PYTHON_FLAGS = ("-eiex", "set python ignore-environment on")  # the user's PYTHONHOME is for the program
_QUICK_SECONDS = 20


def debuggers(chosen: str | None = None) -> list[str]:
    """Return the cuda-gdbs to try, in order. One that the user names is the only one."""
    chosen = chosen or os.environ.get(DEBUGGER_VARIABLE)
    if chosen:
        path = shutil.which(chosen)
        if path is None:
            raise InputError(f"{chosen}: no such cuda-gdb, or it is not executable")
        return [os.path.abspath(path)]
    fetched = [folder / "cuda-gdb" for folder in fetched_folders()]
    candidates = [find_tool("cuda-gdb"), "/usr/local/cuda/bin/cuda-gdb", *map(str, fetched)]
    return list({os.path.realpath(path): path for path in candidates if path and os.access(path, os.X_OK)}.values())


def search_path() -> str:
    """Return the PATH for cuda-gdb, whose own `x/i` needs the disassemblers that `cudafault setup` fetched."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), *map(str, fetched_folders())])


@lru_cache(maxsize=None)
def ask(*command: str) -> str:
    """Return what a quick command prints, or nothing if it can't be run."""
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        return b"".join(process.communicate(timeout=_QUICK_SECONDS)).decode(errors="replace")
    except subprocess.TimeoutExpired:
        process.kill()  # with no wait, since nvidia-smi on a broken GPU can be stuck in the driver for good
    except OSError:
        pass
    return ""


def _first_group(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else None


def debugger_python(debugger: str) -> str | None:
    script = "python import sys; print('python=%d.%d' % sys.version_info[:2])"
    return _first_group(r"^python=(3\.(?:[89]|\d\d))$", ask(debugger, "-nx", "-batch", *PYTHON_FLAGS, "-ex", script))


def debugger_with_python(chosen: str | None = None) -> str | None:
    return next((path for path in debuggers(chosen) if debugger_python(path)), None)


def debugger_version(debugger: str) -> str | None:
    return _first_group(r"(?:cuda-gdb |^)(\d+\.\d+)(?: release)?$", ask(debugger, "--version"))


def sanitizer() -> str | None:
    return find_tool("compute-sanitizer")


def sanitizer_version() -> str | None:
    path = sanitizer()
    return _first_group(r"Version ([\d.]+)", ask(path, "--version")) if path else None


def versions(debugger: str | None) -> Versions:
    listed = ask("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
    drivers = dict(re.findall(r"^(.+), ([\d.]+)$", listed, re.MULTILINE))
    return {
        "GPU": ", ".join(drivers) or None,
        "driver": next(iter(drivers.values()), None),
        "compute-sanitizer": sanitizer_version(),
        "cuda-gdb": debugger and debugger_version(debugger),
    }
