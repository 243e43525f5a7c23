"""Finds the parts that are written in C: those that a wheel carries, or else ones that are built into the cache."""

from __future__ import annotations

import ctypes
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple, Sequence

from ..model.errors import UnavailableError
from .programs import cache_folder


class Artifact(NamedTuple):
    """Describes a library or a program."""

    bundled: Path  #: where a wheel has it
    sources: Sequence[Path]  #: headers included
    flags: Sequence[str]


def compile_to(output: Path, artifact: Artifact, flags: Sequence[str] = ()) -> None:
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if compiler is None:
        raise UnavailableError("it has to be built, and no C compiler (cc) was found")
    sources = [str(source) for source in artifact.sources if source.suffix == ".c"]
    command = [compiler, *artifact.flags, *flags, *sources, "-o", str(output), "-ldl"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode or not output.exists():  # inside gdb the exit status can be lost
        raise UnavailableError(f"{compiler} could not build it: {' '.join(done.stderr.split())[:300]}")


def _loads(path: Path) -> bool:
    """Return whether the file can be loaded, which one that was built against a newer C library can't."""
    try:
        if path.suffix == ".so":
            return bool(ctypes.CDLL(str(path)))
        listing = subprocess.run([path], env={"LD_TRACE_LOADED_OBJECTS": "1"}, capture_output=True)
        return b"not found" not in listing.stdout + listing.stderr
    except OSError:
        return False


def find_built(artifact: Artifact) -> Path:
    if _loads(artifact.bundled):
        return artifact.bundled
    digest = hashlib.sha256(f"{platform.machine()} {platform.libc_ver()} {artifact.flags}".encode())  # for shared homes
    for source in artifact.sources:
        digest.update(source.read_bytes())
    built = cache_folder() / artifact.bundled.parent.name / digest.hexdigest()[:16] / artifact.bundled.name
    try:
        if not built.exists():
            built.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=built.parent) as folder:
                compile_to(Path(folder, built.name), artifact)
                os.replace(Path(folder, built.name), built)
    except OSError as error:
        raise UnavailableError(f"it could not be built in {built.parent}: {error.strerror}") from None
    if not _loads(built):
        raise UnavailableError(f"{built} can't be loaded")
    return built
