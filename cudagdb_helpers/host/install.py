"""Fetch a cuda-gdb that has Python, and its disassemblers, from conda-forge into the user's cache."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ..errors import FaultError
from ..sass.binutils import cache_folder
from . import tools

DEFAULT_VERSION = "13.2"


def fetch(packages: Sequence[str], folder: Path, progress: Callable[[str], None]) -> None:
    import rattler

    async def solve_and_install() -> None:
        progress(f"Looking up {', '.join(packages)} on conda-forge...")
        records = await rattler.solve(["conda-forge"], list(packages), virtual_packages=rattler.VirtualPackage.detect())
        size = sum(record.size or 0 for record in records)
        progress(f"Fetching {len(records)} packages ({size / 1e6:.0f} MB) into {folder}...")
        await rattler.install(records, folder, cache_dir=cache_folder() / "packages", show_progress=sys.stderr.isatty())

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors share no base class
        raise FaultError(f"The download from conda-forge failed: {' '.join(str(error).split())[:300]}") from None


def fetch_debugger(version: str, progress: Callable[[str], None]) -> str:
    folder = cache_folder() / f"cuda-gdb-{version}"
    path = str(folder / "bin" / "cuda-gdb")
    if not all((folder / "bin" / name).exists() for name in ("cuda-gdb", "nvdisasm", "cuobjdump")):
        fetch(
            [f"cuda-gdb {version}.* py*", "cuda-nvdisasm", "cuda-cuobjdump"], folder, progress
        )  # only the py* builds have Python
        tools.ask.cache_clear()
    if not tools.debugger_python(path):
        raise FaultError(f"{path} was fetched, but its Python doesn't start; delete {folder} and try again")
    return path
