"""Start processes so that they, and all that they start, can be ended."""

from __future__ import annotations

import contextlib
import os
import secrets
import signal
import subprocess
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

_POLL = 0.25
_marks: weakref.WeakKeyDictionary[subprocess.Popen[bytes], bytes] = weakref.WeakKeyDictionary()


def start(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """In a session of its own, which keeps the terminal's Ctrl-C for us.

    That marks its descendants. So does a variable, for the workers that a launcher puts in sessions of their own.
    """
    mark = f"CUDAFAULT_RUN_{secrets.token_hex(8)}"
    variables = {**options.pop("env", os.environ), mark: "1"}
    process = subprocess.Popen(command, start_new_session=True, env=variables, **options)
    _marks[process] = mark.encode()
    return process


def _family(process: subprocess.Popen[bytes]) -> set[int]:
    parents, members = {}, set()
    for entry in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError, IndexError):
            state, parent, _, session = entry.read_text(errors="replace").rsplit(")", 1)[1].split()[:4]
            if state != "Z":
                parents[int(entry.parent.name)] = int(parent)
                if int(session) == process.pid or _marks[process] in entry.with_name("environ").read_bytes():
                    members.add(int(entry.parent.name))
    while more := {pid for pid, parent in parents.items() if parent in members} - members:
        members |= more
    return members


def end(process: subprocess.Popen[bytes]) -> None:
    for _ in range(200):
        family = _family(process)
        for pid in family:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        if not family:
            break
        time.sleep(0.01)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)


def finish(process: subprocess.Popen[bytes], timeout: float, objection: Callable[[], str | None]) -> str | None:
    """Wait for the process. Returns why it was ended early, if it was."""
    deadline = time.monotonic() + timeout
    try:
        while time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(min(_POLL, timeout))
                return None
            if reason := objection():
                return reason
        return f"no end after {timeout:g} s"
    finally:
        end(process)
