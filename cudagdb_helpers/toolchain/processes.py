"""Starts processes so that they, and all that they start, can be found and ended."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

from ..model.runs import Cutoff

_POLL = 0.25
_GRACE = 3
_marks: dict[subprocess.Popen[bytes], bytes] = {}  # the marking variable of each process that has yet to be ended


def start(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a command in a session of its own, which keeps the terminal's Ctrl-C for us.

    The session marks its descendants. So does a variable, for workers that a launcher puts in sessions of their own.
    """
    mark = f"CUDAFAULT_RUN_{secrets.token_hex(8)}"
    variables = {**options.pop("env", os.environ), mark: "1"}
    if signal.pthread_sigmask(signal.SIG_BLOCK, ()):  # a child would inherit the mask
        options["preexec_fn"] = lambda: signal.pthread_sigmask(signal.SIG_SETMASK, ())
    process = subprocess.Popen(command, start_new_session=True, env=variables, **options)
    _marks[process] = mark.encode()
    return process


def _table() -> dict[int, list[str]]:
    """Return the status of each process that has not ended."""
    pids = {int(entry.name) for entry in Path("/proc").glob("[0-9]*")}
    return {pid: fields for pid in pids for fields in _statuses({pid}) if fields[0] != "Z"}


def living() -> set[int]:
    return set(_table())


def _environment(pid: int) -> bytes:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/environ").read_bytes()
    return b""


def variables_of(pid: int) -> dict[str, str]:
    """Return the environment that a process was started with, or nothing if it can't be read."""
    pairs = (os.fsdecode(word).partition("=") for word in _environment(pid).split(b"\0") if word)
    return {name: value for name, _, value in pairs}


def with_descendants(pids: set[int], table: dict[int, list[str]] | None = None) -> set[int]:
    parents, members = {pid: int(fields[1]) for pid, fields in (table or _table()).items()}, set(pids)
    while more := {pid for pid, parent in parents.items() if parent in members} - members:
        members |= more
    return members


def marked(mark: bytes, leader: int | None = None) -> set[int]:
    """Return the processes with the mark in their environment or in the leader's session, and their descendants."""
    table = _table()
    return with_descendants({pid for pid in table if int(table[pid][3]) == leader or mark in _environment(pid)}, table)


def family_of(process: subprocess.Popen[bytes]) -> set[int]:
    return marked(_marks[process], process.pid)


def _statuses(pids: set[int]) -> Iterator[list[str]]:
    """Yield, for each process that exists, the fields of /proc/PID/stat that follow its name."""
    for pid in pids:
        with contextlib.suppress(OSError, IndexError):
            yield Path(f"/proc/{pid}/stat").read_text(errors="replace").rsplit(")", 1)[1].split()


def is_stopped(pid: int) -> bool:
    return any(fields[0] == "T" for fields in _statuses({pid}))


def is_asleep(pid: int) -> bool:
    """Return whether every thread of the process is waiting for something."""
    threads = {int(entry.name) for entry in Path(f"/proc/{pid}/task").glob("*")}
    return all(fields[0] == "S" for fields in _statuses(threads))


def _signal_set(pid: int, field: bytes) -> set[int] | None:
    with contextlib.suppress(OSError):
        if match := re.search(rb"^%s:\s*(\w+)" % field, Path(f"/proc/{pid}/status").read_bytes(), re.MULTILINE):
            return {number for number in range(1, signal.NSIG) if int(match[1], 16) >> number - 1 & 1}
    return None


def caught_signals(pid: int) -> set[int]:
    """Return the signals for which the process may have handlers."""
    caught = _signal_set(pid, b"SigCgt")
    return set(range(1, signal.NSIG)) if caught is None else caught


def blocked_signals(pid: int) -> set[int]:
    return _signal_set(pid, b"SigBlk") or set()


def ignored_signals(pid: int) -> set[int]:
    return _signal_set(pid, b"SigIgn") or set()


def childless(pids: set[int]) -> set[int]:
    return pids - {int(fields[1]) for fields in _statuses(pids)}


def cpu_seconds(pids: set[int]) -> float:
    return sum(int(ticks) for fields in _statuses(pids) for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")


def _signal_until_gone(family: Callable[[], set[int]], number: int, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    signalled: set[int] = set()
    while (left := family()) and time.monotonic() < deadline:
        for pid in left - signalled:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        signalled |= left
        time.sleep(0.01)


def terminate(family: Callable[[], set[int]]) -> None:
    """End the processes, with SIGTERM first so that a launcher can clean up."""
    _signal_until_gone(family, signal.SIGTERM, _GRACE)
    _signal_until_gone(family, signal.SIGKILL, _GRACE)


def end(process: subprocess.Popen[bytes]) -> None:
    if process in _marks:
        _signal_until_gone(lambda: family_of(process), signal.SIGKILL, _GRACE)
        del _marks[process]
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)


def end_all() -> None:
    """End every process that `start` began and that an interruption has left running."""
    for process in list(_marks):
        end(process)


def finish(
    process: subprocess.Popen[bytes], timeout: float, reason_to_end: Callable[[], Cutoff | None]
) -> Cutoff | None:
    """Wait for the process, and return why it was ended early, if it was."""
    deadline = time.monotonic() + timeout
    try:
        while time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(min(_POLL, timeout))
                return None
            if reason := reason_to_end():
                return reason
        return Cutoff.TIMEOUT
    finally:
        end(process)
