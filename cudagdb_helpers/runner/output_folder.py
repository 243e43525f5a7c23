"""Keeps what an investigation gathers, and reopens saved results. Dumps hold the program's data, so all is private."""

import contextlib
import fcntl
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from ..binary.decoding import unpacked
from ..model.errors import InputError, tolerated
from ..model.results import EXIT_STATUS, SCHEMA, Result, joined
from ..model.secrets import hidden_in_command
from ..recorder.folder import hide_secrets
from ..render.formats.for_tools import FORMATS, formatted
from ..render.formats.text import to_json
from ..render.result import notice_result
from ..render.session.runs import shared_out

RESULT = "result.json"
RESERVE = 256 << 20  #: disk space that a dump must leave free
MAX_RESULT_BYTES = 256 << 20


class EvidenceFolder:
    """Keeps the latest result in `out/result.json`, and each investigation's files in `out/evidence-N/`."""

    def __init__(self, out: str | None) -> None:
        self.temporary = out is None
        try:
            self.out = Path(out or tempfile.mkdtemp(prefix="cudafault-")).absolute()
            self.out.mkdir(mode=0o700, parents=True, exist_ok=True)
            earlier = self.out / RESULT
            if earlier.exists() and earlier.stat().st_size and not any(self.out.glob(f"evidence-*/{RESULT}")):
                raise InputError(f"{earlier} was not written by --out, and would be replaced; choose another folder")
            self.folder = self._claim_folder()
            self._running = self._opened(".running")
            self._started = self._join_batch()
        except OSError as error:
            raise InputError(f"{out}: can't be used for evidence: {error.strerror}") from None
        self._numbers = itertools.count(1)

    def _claim_folder(self) -> Path:
        numbers = itertools.count(1)
        while True:
            with contextlib.suppress(FileExistsError):
                (folder := self.out / f"evidence-{next(numbers)}").mkdir(mode=0o700)
                return folder

    def new(self, name: str) -> Path:
        path = self.folder / f"{next(self._numbers):02}-{name}"
        path.touch(mode=0o600)
        return path

    def new_folder(self, name: str) -> Path:
        path = self.folder / f"{next(self._numbers):02}-{name}"
        path.mkdir(mode=0o700)
        return path

    def save(self, result: Result) -> None:
        try:
            self._write(result, self.folder)
            with self._locked():
                self._write(self._with_simultaneous(result), self.out)
        except OSError as error:
            raise InputError(f"{self.out}: the result can't be saved: {error.strerror}; try another --out") from None

    def _opened(self, name: str) -> IO[str]:
        return open(self.out / name, "a+", opener=lambda path, flags: os.open(path, flags, 0o600))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with self._opened(".lock") as lock:
            with tolerated(OSError):  # some network file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _join_batch(self) -> int:
        """Return when the folder was last idle. Each investigation holds a shared lock on a file that is dated then."""
        with self._locked(), tolerated(OSError):
            with tolerated(BlockingIOError):
                fcntl.flock(self._running, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.utime(self._running.fileno())
            fcntl.flock(self._running, fcntl.LOCK_SH)
            return os.fstat(self._running.fileno()).st_mtime_ns
        return self.folder.stat().st_mtime_ns

    def _write(self, result: Result, folder: Path) -> None:
        with tempfile.NamedTemporaryFile("w", dir=self.folder, delete=False) as file:
            file.write(to_json(result) + "\n")
        os.replace(file.name, folder / RESULT)

    def _with_simultaneous(self, result: Result) -> Result:
        """Add the faults of runs that have ended since the folder was last idle. Earlier runs are superseded."""
        for path in sorted(self.out.glob(f"evidence-*/{RESULT}")):
            with tolerated(InputError, OSError):
                is_simultaneous = path.parent != self.folder and path.stat().st_mtime_ns > self._started
                if is_simultaneous and (other := load_result(path)) and other["faults"]:
                    result = joined(result, {**other, "notices": [notice_result(shared_out(path.parent.name))]})
        return result

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def close(self) -> None:
        self._running.close()
        if self.temporary:
            shutil.rmtree(self.out, ignore_errors=True)
        else:
            hide_secrets(self.folder)


def reserve(free: int) -> int:
    """Return how much of this free disk space a run or a dump must leave."""
    return min(RESERVE, free // 2)


def tail(path: Path, size: int) -> str:
    """Return the last `size` bytes of a program's output."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read().decode(errors="replace")


def _starts_like_result(path: Path) -> bool:
    with tolerated(InputError), unpacked(str(path)) as file:  # whatever reads the file next reports the error
        start = file.read(200).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
        return start.startswith(b"{") and any(key in start for key in (b'"schema"', b'"faults"', b'"commands"'))
    return False


def load_result(path: Path, name: str | None = None) -> Result | None:
    """Return the result that is saved in a file or an `--out` folder, or None if the file is something else.

    `name` is what the user knows the file by, if that is not its path.
    """
    if path.is_dir():
        if not (path / RESULT).is_file():
            raise InputError(f"{path}: this folder has no {RESULT}, so `cudafault run --out` didn't make it")
        path = path / RESULT
    if not _starts_like_result(path):
        return None
    with unpacked(str(path)) as file:
        data = file.read(MAX_RESULT_BYTES + 1)
    if len(data) > MAX_RESULT_BYTES:
        raise InputError(f"{name or path}: a saved result may be at most {MAX_RESULT_BYTES >> 20} MiB")
    try:
        saved: Any = json.loads(data)
        if saved["schema"] != SCHEMA:
            problem = f"it has schema {saved['schema']!r}, and this version reads {SCHEMA}"
            raise InputError(f"{name or path}: {problem}; upgrade cudafault")
        EXIT_STATUS[saved["verdict"]]
        for process in filter(None, (fault.get("process") for fault in saved["faults"])):
            process["command"] = hidden_in_command(process["command"])
        for format, is_verbose in itertools.product(FORMATS, (False, True)):
            formatted(saved, format, is_verbose)
    except KeyError as error:
        raise InputError(f"{name or path}: this saved result is damaged, at the key or value {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, ArithmeticError, MemoryError) as error:
        raise InputError(f"{name or path}: this saved result is damaged ({error})") from None
    return cast("Result", saved)
