"""Recognises, unpacks and checks GPU core dumps before cuda-gdb sees them."""

import shutil
import struct
import tempfile
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from ...binary import elf
from ...binary.decoding import unpacked
from ...binary.dump import DumpTables
from ...model.errors import InputError
from ...model.kinds import Kind
from ...model.reports import Record
from ...model.results import Versions
from ..output_folder import reserve

_MAX_DUMP_BYTES = 256 << 30
_CORE = 4
_CHUNK = 8 << 20


def is_dump(path: str) -> bool:
    """Return whether a file is meant as a dump, good or not. One that only has a dump's name is refused."""
    with unpacked(path) as file:
        is_elf = file.read(4) == elf.MAGIC
    if not is_elf and path.endswith((".core", ".core.gz", ".core.xz")):
        raise InputError(f"{path}: this is not a GPU dump")
    return is_elf


def _write_unpacked(path: str, chunks: Iterable[bytes], plain: Path) -> None:
    free = shutil.disk_usage(plain.parent).free
    room = min(_MAX_DUMP_BYTES, free - reserve(free))
    with plain.open("wb") as target:
        for chunk in chunks:
            if target.tell() + len(chunk) > room:
                raise InputError(f"{path}: it unpacks to more than {room >> 20:,} MiB; set TMPDIR to a larger disk")
            target.write(chunk)


def prepare(path: str, folder: Path) -> Path:
    """Put a checked dump in `folder` as a plain file, under a name that is safe in a gdb command, and return that."""
    plain = folder / "dump.core"
    with unpacked(path) as source, open(path, "rb") as raw:
        header = source.read(elf.HEADER_SIZE)
        if len(header) == elf.HEADER_SIZE and struct.unpack_from("<HH", header, 16) != (_CORE, elf.EM_CUDA):
            what = "a host core dump" if header[16] == _CORE else "a program or library"
            raise InputError(f"{path}: this is {what}, not a GPU dump")
        if raw.read(4) == elf.MAGIC:
            plain.symlink_to(Path(path).resolve())
        else:
            _write_unpacked(path, chain([header], iter(lambda: source.read(_CHUNK), b"")), plain)
    size = plain.stat().st_size
    with plain.open("rb") as file:

        def read(at: int, count: int) -> bytes:
            if at + count > size:
                sizes = f"{size:,} of at least {at + count:,} bytes"
                raise InputError(f"{path}: the dump is cut short ({sizes}); copy or make it again")
            file.seek(at)
            return file.read(count)

        read(elf.image_size(read), 0)
    return plain


def raised_in(path: str) -> tuple[Record, bool] | None:
    """Return the exception in a dump's tables, and whether a warp with it is left. cuda-gdb aborts if none is."""
    return read_tables(path)[0]


def read_tables(path: str) -> tuple[tuple[Record, bool] | None, Versions]:
    """Return what `raised_in` does, and the versions of the dump's machine, from one unpacking."""
    with tempfile.TemporaryDirectory(prefix="cudafault-") as folder:
        tables = DumpTables(prepare(path, Path(folder)))
        if raised := tables.raised():
            frames = tables.frames_at(raised.pc) if raised.pc else []
            record = Record(Kind.EXCEPTION.value, raised.name, problem=raised.name, frames=frames)
            return (record, tables.has_faulting_lane()), tables.versions()
        return None, tables.versions()
