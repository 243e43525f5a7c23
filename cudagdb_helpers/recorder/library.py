"""Finds the recorder's shared library: the one that a wheel carries, or else one built into the cache."""

from __future__ import annotations

import ctypes
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Sequence

from ..model.errors import UnavailableError
from ..model.plan_layout import HEADER
from ..toolchain.programs import cache_folder

SOURCES = Path(__file__).resolve().with_name("native")
NAME = "libcudafault.so"
# It links its own unwinder, since preloading the system's libgcc_s would displace the program's newer one.
_FLAGS = "-std=gnu11 -O2 -ftree-vectorize -shared -fPIC -fvisibility=hidden -static-libgcc -pthread".split()


def compile_library(output: Path, flags: Sequence[str] = ()) -> None:
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if compiler is None:
        raise UnavailableError("it has to be built, and no C compiler (cc) was found")
    command = [compiler, *_FLAGS, *flags, *map(str, sorted(SOURCES.glob("*.c"))), "-o", str(output), "-ldl"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode or not output.exists():  # inside gdb the exit status can be lost
        raise UnavailableError(f"{compiler} could not build it: {' '.join(done.stderr.split())[:300]}")


def _loads(library: Path) -> bool:
    """Return whether the library can be loaded, which one that was built against a newer C library can't."""
    try:
        ctypes.CDLL(str(library))
    except OSError:
        return False
    return True


def find_library() -> Path:
    if _loads(bundled := SOURCES.with_name(NAME)):
        return bundled
    digest = hashlib.sha256(f"{platform.machine()} {platform.libc_ver()} {_FLAGS}".encode())  # hosts may share a cache
    for source in (*sorted(SOURCES.iterdir()), HEADER):
        digest.update(source.read_bytes())
    library = cache_folder() / "recorder" / digest.hexdigest()[:16] / NAME
    try:
        if not library.exists():
            library.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=library.parent) as folder:
                compile_library(Path(folder, NAME))
                os.replace(Path(folder, NAME), library)
    except OSError as error:
        raise UnavailableError(f"it could not be built in {library.parent}: {error.strerror}") from None
    if not _loads(library):
        raise UnavailableError(f"{library} can't be loaded")
    return library
