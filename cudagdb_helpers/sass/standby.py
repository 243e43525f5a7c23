"""An nvdisasm that is started before there is any code for it, since starting takes a third of a second.

It opens its file at once, for the size, and again when it is ready. A lease on the file holds that second open until
the code has been written. If any of this goes otherwise, the listing doesn't cover the code and a new one is made.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import signal
import subprocess
import tempfile
import time
from typing import IO, Callable, Iterator, Tuple

from ..model.errors import UnavailableError, tolerated
from ..toolchain.programs import find_tool
from . import listing
from .instruction import SIZE, Instruction

Disassembler = Callable[[bytes, int], Tuple[Instruction, ...]]
_POLLS, _POLL_SECONDS = 200, 0.001
_TIME_LIMIT = 120


@contextlib.contextmanager
def disassembler(architecture: int) -> Iterator[Disassembler]:
    """Its first use, for this architecture, is quick."""
    with contextlib.ExitStack() as cleanup:
        chosen: Disassembler = listing.disassemble
        with tolerated(OSError, UnavailableError):  # not every file system has leases
            chosen = functools.partial(_release, *_start(architecture, cleanup))
        yield chosen


def _start(architecture: int, cleanup: contextlib.ExitStack) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
    folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cudafault-"))
    file = cleanup.enter_context(open(os.path.join(folder, "code"), "w+b", buffering=0))  # noqa: SIM115
    file.write(bytes(SIZE))
    _lease(file)
    command = [find_tool("nvdisasm") or "nvdisasm", *listing.arguments(architecture, "code")]
    quiet = subprocess.DEVNULL
    process = cleanup.enter_context(
        subprocess.Popen(command, cwd=folder, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet)
    )
    cleanup.callback(process.kill)
    _await(lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    _await(lambda: _lease(file))
    return process, file


def _lease(file: IO[bytes]) -> bool:
    """Refused while another process has the file open."""
    fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored. The default signal would end cuda-gdb
    with contextlib.suppress(BlockingIOError):
        return fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK) == 0
    return False


def _await(condition: Callable[[], bool]) -> None:
    for _ in range(_POLLS):
        if condition():
            return
        time.sleep(_POLL_SECONDS)
    raise UnavailableError("nvdisasm did not open and close its file")


def _release(
    process: subprocess.Popen[bytes], file: IO[bytes], code: bytes, architecture: int
) -> tuple[Instruction, ...]:
    if not file.closed:
        with tolerated(OSError, subprocess.TimeoutExpired, UnavailableError):
            with file:
                file.seek(0)
                file.write(code)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            return listing.parsed(process.communicate(timeout=_TIME_LIMIT)[0].decode(errors="replace"), code)
    return listing.disassemble(code, architecture)
