"""Gives every run of the program the same standard input, although a pipe can be read only once."""

import contextlib
import os
import select
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO

from ..model.errors import InputError, tolerated
from ..runner.options import Options

_MAX_GIB = 4
_CHUNK = 1 << 20
_START_SECONDS, _TICK = 1.0, 0.1
_REMEDY = "give it a file with --stdin, or none with </dev/null"


def open_closed_streams() -> list[int]:
    """Open /dev/null in place of each standard stream that is closed, and return their numbers.

    Otherwise the next file to be opened would take such a number, and `print` would fall back to stdout.
    """
    closed = {number: name for number, name in enumerate(("stdin", "stdout", "stderr")) if getattr(sys, name) is None}
    for number, name in closed.items():
        os.dup2(os.open(os.devnull, os.O_RDWR), number)
        os.set_inheritable(number, True)
        setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115
    return list(closed)


@contextlib.contextmanager
def with_replayable_stdin(options: Options) -> Iterator[Options]:
    """Give options whose `stdin` every run can open: the file that --stdin names, or a copy of what was piped in."""
    named, mode = options.stdin, 0
    if named and (os.path.isdir(named) or not os.access(named, os.R_OK)):
        raise InputError(f"{named}: no such file for --stdin")
    with tolerated(OSError):
        mode = os.stat(named or 0).st_mode
    is_report = options.report == "-" and not named
    if is_report or not (stat.S_ISFIFO(mode) or (stat.S_ISREG(mode) and not named)):
        yield options
        return
    with tempfile.TemporaryDirectory(prefix="cudafault-") as folder, open(f"{folder}/copy", "wb") as copy:
        if named or select.select([0], [], [], _START_SECONDS)[0]:
            with open(named or 0, "rb", closefd=bool(named)) as source:
                _copy_whole(source.fileno(), copy, options)
            yield replace(options, stdin=copy.name)
        else:
            with contextlib.closing(_Relay(f"{folder}/stdin", copy, options.say)) as relay:
                yield replace(options, stdin=relay.path)


def _copy_some(source: int, copy: IO[bytes]) -> bool:
    """Copy what arrives within a moment, and return whether more may come."""
    has_ended = select.select([source], [], [], _TICK)[0] and not copy.write(os.read(source, _CHUNK))
    copy.flush()
    return not has_ended


def _copy_whole(source: int, copy: IO[bytes], options: Options) -> None:
    started, has_notified = time.monotonic(), False
    while _copy_some(source, copy):
        waited = time.monotonic() - started
        if copy.tell() > _MAX_GIB << 30:
            raise InputError(f"the program's standard input is over {_MAX_GIB} GiB; {_REMEDY}")
        if waited >= max(options.timeout, _START_SECONDS):
            raise InputError(f"the program's standard input has not ended after {options.timeout:g} s; {_REMEDY}")
        if waited >= _START_SECONDS and not has_notified:
            options.say("Waiting for the end of standard input, which every run will be given.")
            has_notified = True


class _Relay:
    """Serves input that starts late, or never. Whoever opens `path` reads all of it so far, then the rest as it comes.

    So a program that wants input waits for it as it would by itself, and one that wants none is never held up.
    """

    def __init__(self, path: str, copy: IO[bytes], progress: Callable[[str], None]) -> None:
        self.path, self._copy, self._progress = path, copy, progress
        self._has_ended, self._is_closing = threading.Event(), threading.Event()
        os.mkfifo(path, 0o600)
        self._acceptor = threading.Thread(target=self._accept_readers, daemon=True)
        self._acceptor.start()
        threading.Thread(target=self._copy_input, daemon=True).start()

    def close(self) -> None:
        self._is_closing.set()
        while self._acceptor.is_alive():  # it is waiting for a reader
            os.close(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK))
            self._acceptor.join(_TICK)
        self._has_ended.wait()

    def _copy_input(self) -> None:
        try:
            while not self._is_closing.is_set() and _copy_some(0, self._copy):
                if self._copy.tell() > _MAX_GIB << 30:
                    return self._progress(f"Standard input is over {_MAX_GIB} GiB, so the program gets only that much.")
        except OSError as error:
            self._progress(f"The rest of standard input is lost: {error.strerror}.")
            with tolerated(OSError):  # what is still buffered can't be written either
                self._copy.close()
        finally:
            self._has_ended.set()

    def _accept_readers(self) -> None:
        """Feed each reader through the pipe that it opened, and put a fresh pipe in that one's place."""
        while not self._is_closing.is_set():
            os.mkfifo(self.path + ".next", 0o600)
            pipe = os.open(self.path, os.O_WRONLY)
            os.replace(self.path + ".next", self.path)
            threading.Thread(target=self._feed, args=(pipe,), daemon=True).start()

    def _feed(self, pipe: int) -> None:
        with tolerated(OSError), open(pipe, "wb") as reader, open(self._copy.name, "rb") as copy:
            while not self._is_closing.is_set():
                was_complete = self._has_ended.is_set()
                if data := copy.read(_CHUNK):
                    reader.write(data)
                    reader.flush()
                elif was_complete:
                    return
                else:
                    self._has_ended.wait(_TICK)
