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
from typing import Any, Callable, Iterable, Sequence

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


def _read(pid: int, name: str) -> bytes:
    """Return one of a process's files in /proc, or nothing if it has gone or can't be read."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_bytes()
    return b""


def _statuses(pids: Iterable[int]) -> dict[int, list[bytes]]:
    """Return, for each process that exists, the fields of /proc/PID/stat that follow its name."""
    return {pid: fields for pid in pids if (fields := _read(pid, "stat").rpartition(b")")[2].split())}


def _table() -> dict[int, list[bytes]]:
    """Return the status of each process that has not ended."""
    statuses = _statuses(int(entry.name) for entry in Path("/proc").glob("[0-9]*"))
    return {pid: fields for pid, fields in statuses.items() if fields[0] != b"Z"}


def living() -> set[int]:
    return set(_table())


def variables_of(pid: int) -> dict[str, str]:
    """Return the environment that a process was started with, or nothing if it can't be read."""
    pairs = (os.fsdecode(word).partition("=") for word in _read(pid, "environ").split(b"\0") if word)
    return {name: value for name, _, value in pairs}


def with_descendants(pids: set[int], table: dict[int, list[bytes]] | None = None) -> set[int]:
    parents, members = {pid: int(fields[1]) for pid, fields in (table or _table()).items()}, set(pids)
    while more := {pid for pid, parent in parents.items() if parent in members} - members:
        members |= more
    return members


def marked(mark: bytes, leader: int | None = None) -> set[int]:
    """Return the processes with the mark in their environment or in the leader's session, and their descendants."""
    table = _table()
    members = {pid for pid in table if int(table[pid][3]) == leader or mark in _read(pid, "environ")}
    return with_descendants(members, table)


def family_of(process: subprocess.Popen[bytes]) -> set[int]:
    return marked(_marks[process], process.pid)


def is_stopped(pid: int) -> bool:
    return any(fields[0] == b"T" for fields in _statuses({pid}).values())


def is_asleep(pid: int) -> bool:
    """Return whether every thread of the process is waiting for something."""
    threads = {int(entry.name) for entry in Path(f"/proc/{pid}/task").glob("*")}
    return all(fields[0] == b"S" for fields in _statuses(threads).values())


def _signal_set(pid: int, field: bytes, unknown: int = 0) -> set[int]:
    match = re.search(rb"^%s:\s*(\w+)" % field, _read(pid, "status"), re.MULTILINE)
    mask = int(match[1], 16) if match else unknown
    return {number for number in range(1, signal.NSIG) if mask >> number - 1 & 1}


def caught_signals(pid: int) -> set[int]:
    """Return the signals for which the process may have handlers, which is all of them if that can't be read."""
    return _signal_set(pid, b"SigCgt", unknown=~0)


def blocked_signals(pid: int) -> set[int]:
    return _signal_set(pid, b"SigBlk")


def ignored_signals(pid: int) -> set[int]:
    return _signal_set(pid, b"SigIgn")


def childless(pids: set[int]) -> set[int]:
    return pids - {int(fields[1]) for fields in _statuses(pids).values()}


def cpu_seconds(pids: set[int]) -> float:
    return sum(int(n) for fields in _statuses(pids).values() for n in fields[11:15]) / os.sysconf("SC_CLK_TCK")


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
    if mark := _marks.get(process):  # another thread may be ending it too
        _signal_until_gone(lambda: marked(mark, process.pid), signal.SIGKILL, _GRACE)
        _marks.pop(process, None)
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
