"""The program runs several times, so each run has to be given the same standard input."""

from __future__ import annotations

import contextlib
import os
import select
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import IO

from ..model.errors import InputError, tolerated
from .relay import Relay

MAX_BYTES = 4 << 30
_PATIENCE = 1.0
_REMEDY = "give it a file with --stdin, or none with </dev/null"


def open_closed_streams() -> list[int]:
    """Return the numbers of the standard streams that were closed, which now lead nowhere.

    Otherwise the next file to be opened would take such a number, and `print` would fall back to stdout.
    """
    closed = {number: name for number, name in enumerate(("stdin", "stdout", "stderr")) if getattr(sys, name) is None}
    for number, name in closed.items():
        os.dup2(os.open(os.devnull, os.O_RDWR), number)
        os.set_inheritable(number, True)
        setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115
    return list(closed)


def _copy(source: int, copy: IO[bytes], timeout: float, progress: Callable[[str], None]) -> None:
    started, told = time.monotonic(), False
    while (waited := time.monotonic() - started) < max(timeout, _PATIENCE):
        if waited >= _PATIENCE and not told:
            progress("Waiting for the end of standard input, which every run will be given.")
            told = True
        if select.select([source], [], [], _PATIENCE / 4)[0] and not copy.write(os.read(source, 1 << 20)):
            return
        if copy.tell() > MAX_BYTES:
            raise InputError(f"the program's standard input is over {MAX_BYTES >> 30} GiB; {_REMEDY}")
    raise InputError(f"the program's standard input has not ended after {timeout:g} s; {_REMEDY}")


@contextlib.contextmanager
def replayable(named: str | None, timeout: float, progress: Callable[[str], None]) -> Iterator[str | None]:
    """A file for every run to read: the one that --stdin names, or a copy of what was piped or redirected in."""
    if named and (os.path.isdir(named) or not os.access(named, os.R_OK)):
        raise InputError(f"{named}: no such file for --stdin")
    mode = 0
    with tolerated(OSError):
        mode = os.stat(named or 0).st_mode
    if not (stat.S_ISFIFO(mode) or (stat.S_ISREG(mode) and not named)):
        yield named
    elif not named and not select.select([0], [], [], _PATIENCE)[0]:
        with Relay(0, MAX_BYTES, progress) as relay:  # it may start late, or never
            yield relay.path
    else:
        with tempfile.NamedTemporaryFile(prefix="cudafault-") as copy:
            with open(named or 0, "rb", closefd=bool(named)) as source:
                _copy(source.fileno(), copy, timeout, progress)
            copy.flush()
            yield copy.name
