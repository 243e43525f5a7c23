"""Recognise, unpack and check GPU core dumps before cuda-gdb sees them."""

from __future__ import annotations

import contextlib
import mmap
import shutil
import struct
import tempfile
from pathlib import Path

from ..errors import FaultError, InputError, UnavailableError
from ..reports.decoding import unpacked
from ..sass import binutils, elf
from ..sass.cubin import Cubin
from . import mi
from .evidence import RESERVE
from .options import Options

MAX_DUMP_BYTES = 256 << 30
_CORE = 4
_LOADED_MODULE, _LANE_TABLE = 0x80000007, 0x8000000F
_MODULES_TRIED = 4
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


def code_in_use(dump: Path) -> tuple[bytes, int] | None:
    """The code section that the dump's first lane is in, and its architecture."""
    with dump.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        sections = elf.section_table(lambda at, count: data[at : at + count])
        lanes = next((one for one in sections if one.kind == _LANE_TABLE and one.size), None)
        pc = int.from_bytes(data[lanes.offset : lanes.offset + 8], "little") if lanes else 0
        for module in [one for one in reversed(sections) if one.kind == _LOADED_MODULE and pc][:_MODULES_TRIED]:
            with contextlib.suppress(UnavailableError, LookupError, struct.error):
                cubin = Cubin(data[module.offset : module.offset + module.size])
                if (section := cubin.section_at(pc)) is not None:
                    return cubin.elf.data(section), cubin.architecture
    return None


def open_dump(path: str, options: Options) -> mi.Debugger:
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cudafault-")))
        dump = prepare(path, folder)
        if (code := code_in_use(dump)) and (early := binutils.start_disassembly(*code, folder)):
            cleanup.enter_context(early)
            cleanup.callback(early.kill)
        debugger = mi.connect(
            options.cuda_gdb, options.timeout, options.progress, environment={binutils.LISTINGS: str(folder)}
        )
        debugger.cleanup.enter_context(cleanup.pop_all())
    try:
        if error := debugger.console(f"target cudacore {dump}").error:
            raise FaultError(f"cuda-gdb could not open {path}: {' '.join(error.split())}")
    except BaseException:
        debugger.close()
        raise
    return debugger
