"""Builds the environment variables that put the recorder into a program and its children, and apply its settings."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Callable, Optional

from ..model.errors import UnavailableError
from ..model.events import Settings
from ..model.reports import Record
from .library import NAME, SCAN_CODE, find_library

Lookup = Callable[[str], Optional[str]]  #: a variable's value as the program would have had it

_POOLS_OFF = {
    "XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async",  # the only one that asks the driver for each array's own size
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_GPU_ALLOCATOR": "cuda_malloc",
    "JULIA_CUDA_MEMORY_POOL": "none",
    "NVCOMPILER_ACC_MEM_MANAGE": "0",
    "CUDAFAULT_UNPOOLED": "1",
}
_ASAN_BEHIND_PRELOAD = "verify_asan_link_order=0"
_SEPARATOR = "\x1e"  # as in native/children.c
_POOL_UNIT = 2 << 20
_STARTUP = str(Path(__file__).resolve().with_name("startup"))


def applying(settings: Settings, inherited: Lookup) -> dict[str, str]:
    """Return the variables for the settings that need no recorder."""
    path = inherited("PYTHONPATH")
    hook = {"PYTHONPATH": _STARTUP + os.pathsep + path if path else _STARTUP}  # an empty entry is the current folder
    checks = {"CUDAFAULT_CHECK_INDICES": "1"} if settings.check_indices else {}
    return {**hook, **checks, **(_POOLS_OFF if settings.unpooled else {})}


def without_recorder(settings: Settings) -> dict[str, str]:
    """Return what stands in for the recorder, which would serve PyTorch's tensors and leave its pool working."""
    return {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if settings.unpooled else {}


def recording(journals: Path, settings: Settings, inherited: Lookup, sanitized: bool = False) -> dict[str, str]:
    """Return the variables that load the recorder, or raise UnavailableError. A sanitizer does its own padding."""
    library = find_library()
    if re.search("[ :]", str(library)):  # LD_PRELOAD's separators
        library, real = journals / NAME, library
        if not library.exists():
            library.symlink_to(real)
    if re.search("[ :]", str(library)):
        raise UnavailableError(f"LD_PRELOAD can't name {library}, which has a space or a colon in it")
    return {
        "LD_PRELOAD": ":".join(filter(None, (inherited("LD_PRELOAD"), str(library)))),  # the user's keep their place
        "ASAN_OPTIONS": ":".join(filter(None, (_ASAN_BEHIND_PRELOAD, inherited("ASAN_OPTIONS")))),
        "CUDAFAULT_JOURNALS": str(journals),
        "CUDAFAULT_SANITIZED": str(int(sanitized)),
        "CUDAFAULT_SANITIZER_PADDING" if sanitized else "CUDAFAULT_PADDING": str(settings.padding),
        "CUDAFAULT_GUARD": str(settings.guard.value),
        "CUDAFAULT_WATCHER": str(os.getpid()),
        "CUDAFAULT_MARKS": str(int(settings.marks)),
        "CUDAFAULT_QUARANTINE": str(int(settings.quarantine)),
        "CUDAFAULT_FILLS": str(int(settings.fills)),
        "CUDAFAULT_SCAN": str(SCAN_CODE) if settings.scans else "",
        "CUDAFAULT_SCAN_ANY_GRAPH": str(int(settings.scans_any_graph)),
        "CUDAFAULT_SPARED": " ".join(map(str, settings.unguarded_sizes or [0])),
    }


def keeping(variables: dict[str, str]) -> dict[str, str]:
    """Return a recorded run's variables, and one more that has them restored in a child that is started without."""
    ours = {**variables, "PYTHONPATH": _STARTUP, "LD_PRELOAD": variables["LD_PRELOAD"].rpartition(":")[2]}
    ours["ASAN_OPTIONS"] = _ASAN_BEHIND_PRELOAD
    return {**variables, "CUDAFAULT_KEPT": "".join(f"{name}={value}{_SEPARATOR}" for name, value in ours.items())}


def shows_pools_off(record: Record, program: str) -> bool:
    """Return whether a Python program's log shows an allocation that no framework's pool would have made."""
    is_python = os.path.basename(program).startswith("python") or (record.frame.file or "").endswith(".py")
    return is_python and record.allocation is not None and record.allocation.size % _POOL_UNIT != 0
