"""Recognise, unpack and check GPU core dumps before cuda-gdb sees them."""

from __future__ import annotations

import shutil
import struct
from pathlib import Path

from ..errors import FaultError, InputError
from ..reports.decoding import unpacked
from ..sass import elf
from .evidence import RESERVE
from .mi import Debugger

MAX_DUMP_BYTES = 256 << 30
_CORE = 4
_CHUNK = 8 << 20


def is_dump(path: str) -> bool:
    """Whether a file is meant as a dump, good or not."""
    with unpacked(path) as file:
        return file.read(4) == elf.MAGIC


def prepare(path: str, folder: Path) -> Path:
    """The dump as a plain file in `folder`, under a name that is safe in a gdb command."""
    plain = folder / f"{len(list(folder.iterdir()))}.core"
    with unpacked(path) as source:
        header = source.read(elf.HEADER_SIZE)
        if len(header) == elf.HEADER_SIZE and struct.unpack_from("<HH", header, 16) != (_CORE, elf.EM_CUDA):
            what = "a host core dump" if header[16] == _CORE else "a program or library"
            raise InputError(f"{path}: this is {what}, not a GPU dump")
        with open(path, "rb") as raw:
            is_plain = raw.read(4) == elf.MAGIC
        if is_plain:
            plain.symlink_to(Path(path).resolve())
        else:
            room = min(MAX_DUMP_BYTES, shutil.disk_usage(folder).free - RESERVE)
            with plain.open("wb") as target:
                target.write(header)
                while chunk := source.read(_CHUNK):
                    if target.tell() + len(chunk) > room:
                        raise InputError(
                            f"{path}: it unpacks to more than {room >> 20:,} MiB; set TMPDIR to a larger disk"
                        )
                    target.write(chunk)
    size = plain.stat().st_size
    with plain.open("rb") as file:

        def read(at: int, count: int) -> bytes:
            if at + count > size:
                raise InputError(
                    f"{path}: the dump is cut short ({size:,} of at least {at + count:,} bytes); copy or make it again"
                )
            file.seek(at)
            return file.read(count)

        read(elf.image_size(read), 0)
    return plain


def open_dump(debugger: Debugger, path: str) -> None:
    reply = debugger.console(f"target cudacore {prepare(path, Path(debugger.scratch.name))}")
    if reply.error:
        raise FaultError(f"cuda-gdb could not open {path}: {' '.join(reply.error.split())}")
