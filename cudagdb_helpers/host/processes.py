"""Start processes so that they, and all that they start, can be ended."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

_POLL = 0.25


def start(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """In a session of its own, which marks its descendants and keeps the terminal's Ctrl-C for us."""
    return subprocess.Popen(command, start_new_session=True, **options)


def _family(leader: int) -> set[int]:
    parents, members = {}, set()
    for entry in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError, IndexError):
            state, parent, _, session = entry.read_text(errors="replace").rsplit(")", 1)[1].split()[:4]
            if state != "Z":
                parents[int(entry.parent.name)] = int(parent)
                members |= {int(entry.parent.name)} if int(session) == leader else set()
    while more := {pid for pid, parent in parents.items() if parent in members} - members:
        members |= more
    return members


def end(process: subprocess.Popen[bytes]) -> None:
    for _ in range(200):
        family = _family(process.pid)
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
