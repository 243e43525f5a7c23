"""Recognise, unpack and check GPU core dumps before cuda-gdb sees them."""

from __future__ import annotations

import contextlib
import shutil
import struct
import tempfile
from pathlib import Path

from ...binary import elf
from ...binary.decoding import unpacked
from ...binary.dump import DumpTables
from ...model.errors import FaultError, InputError
from ...model.kinds import Kind
from ...model.reports import Record
from ...sass import listing
from ..options import Options
from ..output_folder import reserve
from . import mi

MAX_DUMP_BYTES = 256 << 30
_CORE = 4
_CHUNK = 8 << 20


def is_dump(path: str) -> bool:
    """Whether a file is meant as a dump, good or not."""
    with unpacked(path) as file:
        return file.read(4) == elf.MAGIC


def prepare(path: str, folder: Path) -> Path:
    """The dump as a plain file in `folder`, under a name that is safe in a gdb command."""
    plain = folder / "dump.core"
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
            free = shutil.disk_usage(folder).free
            room = min(MAX_DUMP_BYTES, free - reserve(free))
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


def code_in_use(dump: Path) -> tuple[bytes, int] | None:
    """The code section that the dump's first lane is in, and its architecture."""
    tables = DumpTables(dump)
    pc = tables.first_lane_pc()
    found = tables.place(pc) if pc else None
    return (found[0].elf.data(found[1]), found[0].architecture) if found else None


def raised_in(path: str) -> tuple[Record, bool] | None:
    """The dump's exception by its tables alone, and whether a warp with it is left. cuda-gdb aborts if none is."""
    with tempfile.TemporaryDirectory(prefix="cudafault-") as folder:
        tables = DumpTables(prepare(path, Path(folder)))
        if raised := tables.raised():
            frames = tables.frames_at(raised.pc) if raised.pc else []
            record = Record(Kind.EXCEPTION.value, raised.name, problem=raised.name, frames=frames)
            return record, tables.has_faulting_lane()
    return None


def open_dump(path: str, options: Options) -> mi.Debugger:
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cudafault-")))
        dump = prepare(path, folder)
        if (code := code_in_use(dump)) and (early := listing.start_disassembly(*code, folder)):
            cleanup.enter_context(early)
            cleanup.callback(early.kill)
        debugger = mi.connect(
            options.cuda_gdb, options.timeout, options.progress, environment={listing.LISTINGS: str(folder)}
        )
        debugger.cleanup.enter_context(cleanup.pop_all())
    try:
        if error := debugger.console(f"target cudacore {dump}").error:
            raise FaultError(f"cuda-gdb could not open {path}: {' '.join(error.split())}")
    except BaseException:
        debugger.close()
        raise
    return debugger
