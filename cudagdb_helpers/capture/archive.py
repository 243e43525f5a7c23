"""Reads and writes `.launch` files. One is a zip of a manifest, the job's journal, modules and NumPy arrays.

A file may come from anyone, so only the members that its checked manifest names are unpacked, and only up to a limit.
"""

from __future__ import annotations

import contextlib
import errno
import lzma
import os
import re
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import IO, Iterable, Iterator

from ..binary.names import demangle, identifier
from ..model.captures import MAX_LIMIT, SUFFIX, Capture
from ..model.errors import InputError
from ..recorder import journal, versions
from . import manifest
from .replay import ASSERTS, JOURNAL, Replay

MANIFEST, RESULT = "manifest.json", "result.json"
MAX_BYTES = MAX_LIMIT + (4 << 30)  #: of all members together
MAX_TEXT_BYTES, MAX_MODULE_BYTES = 16 << 20, 1 << 30
_NPY_HEADER = 128
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, OverflowError, RuntimeError)


def npy_header(size: int) -> bytes:
    """Return what makes a NumPy file of this many bytes."""
    text = f"{{'descr': '|u1', 'fortran_order': False, 'shape': ({size},), }}"
    return b"\x93NUMPY\1\0" + (_NPY_HEADER - 10).to_bytes(2, "little") + text.ljust(_NPY_HEADER - 11).encode() + b"\n"


def name_for(kernel: str, pid: int) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_]', '', identifier(demangle(kernel)))[:64] or 'kernel'}.{pid}{SUFFIX}"


def is_capture(path: str) -> bool:
    """Return whether a file is meant as a capture, good or not."""
    return os.path.isfile(path) and (path.endswith(SUFFIX) or MANIFEST in _names_in(path))


def _names_in(path: str) -> list[str]:
    with contextlib.suppress(OSError, *_DAMAGE), open(path, "rb") as file:
        return zipfile.ZipFile(file).namelist() if file.read(2) == b"PK" else []
    return []


class Writer:
    """Writes a file that only its owner can read. It gets its name once it is whole."""

    def __init__(self, path: Path) -> None:
        self._path, self._partial = path, path.with_name(f".{path.name}.{os.getpid()}.part")
        self._file = os.fdopen(os.open(self._partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
        self._zip = zipfile.ZipFile(self._file, "w")

    def add_array(self, name: str, size: int, chunks: Iterable[bytes]) -> None:
        with self._zip.open(name, "w", force_zip64=True) as member:
            member.write(npy_header(size))
            member.writelines(chunks)

    def add_file(self, path: Path) -> None:
        self._zip.write(path, path.name, zipfile.ZIP_DEFLATED, compresslevel=1)

    def finish(self, capture: Capture, result: str | None) -> None:
        self._zip.writestr(MANIFEST, manifest.to_json(capture), zipfile.ZIP_DEFLATED)
        if result:
            self._zip.writestr(RESULT, result, zipfile.ZIP_DEFLATED)
        self._zip.close()
        self._file.close()
        os.replace(self._partial, self._path)

    def close(self) -> None:
        """Delete the file, unless it was finished."""
        with contextlib.suppress(OSError):
            self._partial.unlink()
        with contextlib.suppress(OSError, ValueError), self._file:
            self._zip.close()


@contextlib.contextmanager
def _opened(path: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _DAMAGE as error:
        raise InputError(f"{path}: this is not a capture, or it is damaged or cut short ({error})") from None
    except OSError as error:
        cause = "it could not be unpacked into TMPDIR: " if error.errno in _NO_ROOM else ""
        raise InputError(f"{path}: {cause}{error.strerror or error}") from None


def _member(archive: zipfile.ZipFile, name: str, limit: int) -> IO[bytes]:
    if name not in archive.NameToInfo:
        raise InputError(f"this is not a whole capture, since it has no {name}")
    if archive.getinfo(name).file_size > limit:
        raise InputError(f"its {name} is larger than the {limit:,} bytes that it may be")
    return archive.open(name)


def _limits(capture: Capture) -> dict[str, int]:
    """Return the largest size of each member that a replay needs."""
    limits = {piece.file: _NPY_HEADER + piece.block.size for piece in capture.pieces}
    for launch in capture.launches:
        limits.update(dict.fromkeys([launch.module, *(part.file for part in launch.variables)], MAX_MODULE_BYTES))
    return limits


def unpack(path: str, folder: Path, with_data: bool = True) -> Replay:
    """Unpack a capture into an empty, private folder. Without its data it can be read, but not run."""
    with _opened(path) as archive:
        capture = manifest.from_json(_member(archive, MANIFEST, MAX_TEXT_BYTES).read())
        limits = {JOURNAL: journal.SIZE, **(_limits(capture) if with_data else {})}
        limits.update((name, MAX_TEXT_BYTES) for name in (ASSERTS, RESULT, versions.FILE) if name in archive.NameToInfo)
        _check_room(sum(info.file_size for info in archive.infolist() if info.filename in limits), folder)
        for name, limit in limits.items():
            with _member(archive, name, limit) as source, (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target, 1 << 20)
                if name.endswith(".npy"):
                    _check_array(folder / name, target, capture)
        replay = Replay(folder, capture)
        if not journal.is_journal(str(folder / JOURNAL)):
            raise InputError("its journal is damaged")
        replay.recorded(replay.timeline())
    return replay


def _check_room(size: int, folder: Path) -> None:
    if size > MAX_BYTES:
        raise InputError(f"it unpacks to {size >> 30:,} GiB, and a capture may be at most {MAX_BYTES >> 30} GiB")
    if size > shutil.disk_usage(folder).free // 2:
        raise InputError(f"it unpacks to {size >> 20:,} MiB, over half of the free space; set TMPDIR to a larger disk")


def _check_array(path: Path, written: IO[bytes], capture: Capture) -> None:
    written.flush()
    size = next((piece.block.size for piece in capture.pieces if piece.file == path.name), written.tell() - _NPY_HEADER)
    with path.open("rb") as file:
        if file.read(_NPY_HEADER) != npy_header(size) or written.tell() != _NPY_HEADER + size:
            raise InputError(f"its {path.name} is not an array of {size:,} bytes")
