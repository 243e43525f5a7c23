"""Fetches a cuda-gdb that has Python, and its disassemblers, from conda-forge into the user's cache."""

from __future__ import annotations

import asyncio
import fcntl
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ..model.errors import FaultError
from . import tools
from .programs import cache_folder, unfinished_mark

DEFAULT_VERSION = "13.2"
_PACKAGES = "packages"  # the folder in the cache where downloads are unpacked


def _download(packages: Sequence[str], folder: Path, progress: Callable[[str], None]) -> None:
    import rattler

    async def solve_and_install() -> None:
        progress(f"Looking up {', '.join(packages)} on conda-forge...")
        records = await rattler.solve(["conda-forge"], list(packages), virtual_packages=rattler.VirtualPackage.detect())
        size = sum(record.size or 0 for record in records)
        progress(f"Fetching {len(records)} packages ({size / 1e6:.0f} MB) into {folder}...")
        await rattler.install(records, folder, cache_dir=cache_folder() / _PACKAGES, show_progress=sys.stderr.isatty())

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors share no base class
        raise FaultError(f"The download from conda-forge failed: {' '.join(str(error).split())[:300]}") from None


def fetch(
    packages: Sequence[str], folder: Path, is_usable: Callable[[], bool], progress: Callable[[str], None]
) -> None:
    """Install packages into a folder, whatever an earlier attempt left. They embed its path, so it can't be moved."""
    mark = unfinished_mark(folder)
    if not mark.exists() and is_usable():
        return
    cache_folder().mkdir(parents=True, exist_ok=True)
    with (cache_folder() / "fetch.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        tools.ask.cache_clear()
        if not mark.exists() and is_usable():  # another process fetched it meanwhile
            return
        is_retry = mark.exists() or folder.exists()
        mark.touch()
        if is_retry:
            progress(f"Removing what an earlier attempt left in {folder}...")
            for leftover in (folder, cache_folder() / _PACKAGES):  # a package may have been left half unpacked, too
                shutil.rmtree(leftover, ignore_errors=True)
        _download(packages, folder, progress)
        tools.ask.cache_clear()
        if not is_usable():
            raise FaultError(f"{packages[0]} was fetched into {folder}, but it doesn't start on this machine")
        mark.unlink()


def fetch_debugger(version: str, progress: Callable[[str], None]) -> str:
    folder = cache_folder() / f"cuda-gdb-{version}"
    path = str(folder / "bin" / "cuda-gdb")

    def is_usable() -> bool:
        has_all = all((folder / "bin" / name).exists() for name in ("cuda-gdb", "nvdisasm", "cuobjdump"))
        return has_all and bool(tools.debugger_python(path))

    with_python = f"cuda-gdb {version}.* py*"
    fetch([with_python, "cuda-nvdisasm", "cuda-cuobjdump"], folder, is_usable, progress)
    return path
