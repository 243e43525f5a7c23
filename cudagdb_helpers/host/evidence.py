"""Where an investigation keeps what it gathers. Dumps hold the program's data, so it is all private."""

from __future__ import annotations

import itertools
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, cast

from ..errors import InputError
from ..render.text import render, to_json
from ..results import EXIT_STATUS, SCHEMA, Result

RESULT = "result.json"
RESERVE = 256 << 20  #: disk space that a dump must leave free
MAX_RESULT_BYTES = 256 << 20


class Evidence:
    """`out/result.json` is the latest result; `out/evidence-N/` holds each investigation's files."""

    def __init__(self, out: str | None) -> None:
        self.temporary = out is None
        try:
            self.out = Path(out or tempfile.mkdtemp(prefix="cudafault-")).absolute()
            self.out.mkdir(mode=0o700, parents=True, exist_ok=True)
            earlier = self.out / RESULT
            if earlier.exists() and earlier.stat().st_size and not any(self.out.glob(f"evidence-*/{RESULT}")):
                raise InputError(f"{earlier} was not written by --out, and would be replaced; choose another folder")
            self.folder = next(path for n in itertools.count(1) if not (path := self.out / f"evidence-{n}").exists())
            self.folder.mkdir(mode=0o700)
        except OSError as error:
            raise InputError(f"{out}: can't be used for evidence: {error.strerror}") from None
        self._numbers = itertools.count(1)

    def new(self, name: str) -> Path:
        path = self.folder / f"{next(self._numbers):02}-{name}"
        path.touch(mode=0o600)
        return path

    def save(self, result: Result) -> None:
        for folder in (self.folder, self.out):
            with tempfile.NamedTemporaryFile("w", dir=self.folder, delete=False) as file:
                file.write(to_json(result) + "\n")
            os.replace(file.name, folder / RESULT)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def discard_if_temporary(self) -> None:
        if self.temporary:
            shutil.rmtree(self.out, ignore_errors=True)


def tail(path: Path, size: int) -> str:
    """The last `size` bytes of a program's output."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read().decode(errors="replace")


def load_result(path: Path) -> Result | None:
    """A saved result or `--out` folder. None if the file is something else."""
    if path.is_dir():
        if not (path / RESULT).is_file():
            raise InputError(f"{path}: this folder has no {RESULT}, so `cudafault run --out` didn't make it")
        path = path / RESULT
    with path.open("rb") as file:
        start = file.read(200).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if not start.startswith(b"{") or not any(key in start for key in (b'"schema"', b'"faults"', b'"commands"')):
        return None
    if path.stat().st_size > MAX_RESULT_BYTES:
        raise InputError(f"{path}: a saved result may be at most {MAX_RESULT_BYTES >> 20} MiB")
    try:
        saved: Any = json.loads(path.read_bytes())
        if saved["schema"] != SCHEMA:
            raise InputError(
                f"{path}: it has schema {saved['schema']!r}, and this version reads {SCHEMA}; upgrade cudafault"
            )
        EXIT_STATUS[saved["verdict"]]
        render(saved)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: this saved result is damaged ({error!r})") from None
    return cast("Result", saved)
