"""Finds the function and line at an address of a host program, with binutils' addr2line."""

from __future__ import annotations

import os
import re
import struct
from functools import lru_cache
from pathlib import Path

from ..model.errors import UnavailableError, tolerated
from ..model.reports import Frame
from ..toolchain.programs import run_tool
from . import elf

_FRAME = re.compile(r"^(.+)\n(.*):(\d+|\?)(?: \(discriminator \d+\))?$", re.MULTILINE)
_GENERATED = re.compile(r"tmpxft_.*\.cudafe1\.cpp")


def frames_at(library: str, offsets: tuple[int, ...]) -> tuple[Frame, ...]:
    """Return the frames at these offsets, inlined calls included, or none if the file or the tool is missing."""
    with tolerated(OSError, UnavailableError):
        return _frames_at(library, offsets, os.path.getmtime(library))
    return ()


@lru_cache(maxsize=256)
def _frames_at(library: str, offsets: tuple[int, ...], modified: float) -> tuple[Frame, ...]:
    flags = ["--functions", "--inlines", "--demangle", f"--exe={library}"]
    frames = []
    for function, file, line in _FRAME.findall(run_tool("addr2line", [*flags, *map(hex, offsets)], "/")):
        name = None if function == "??" else function
        frames.append(Frame(name) if line in ("0", "?") else Frame(name, _source(library, file), int(line)))
    return tuple(frames)


@lru_cache(maxsize=64)
def _source(library: str, file: str) -> str | None:
    """Return the real source file where addr2line names the one that nvcc generated.

    binutils 2.38 to 2.42 give a DWARF 5 table's file 0 in place of its file 1, which is the next in the table.
    """
    name = os.path.basename(file)
    if not _GENERATED.fullmatch(name):
        return file
    with tolerated(OSError, UnavailableError, ValueError, struct.error):
        image = elf.Elf(Path(library).read_bytes())
        strings, tables = (image.data(image.find(section)) for section in (".debug_line_str", ".debug_line"))
        entry = re.escape(struct.pack("<I", strings.index(name.encode() + b"\0")))
        if match := re.search(entry + rb"[\0-\x7f](.{4})", tables, re.DOTALL):
            following = os.fsdecode(strings[int.from_bytes(match[1], "little") :].split(b"\0", 1)[0])
            return following if following.endswith((".cu", ".cuh", ".h", ".hpp")) else None
    return None
