"""Runs beside a watched job, in its process group, with every signal blocked.

A signal that reaches it was sent to the whole group, or to every process of the job, so the job has had it too. It also
does the two things that the watcher can't: wake it when the job is resumed alone, and pass on its SIGKILL.

It is run as a script, with the job's command as its arguments, so that `pkill -f` matches both or neither.
"""

import contextlib
import os
import select
import signal
import time

_GRACE = 0.05  # seconds, since a scheduler signals the processes one by one
_POLL = 0.1
_latest: dict[tuple[int, int], float] = {}  # when each signal last came from each sender


def _has_had(number: int, sender: int) -> bool:
    """Return whether this signal has just come here too. Two in quick succession may have merged into one."""
    asked = time.monotonic()
    while True:
        while number in signal.sigpending():
            _latest[number, signal.sigwaitinfo([number]).si_pid] = time.monotonic()
        if _latest.get((number, sender), 0) > asked - _GRACE:
            return True
        if time.monotonic() > asked + _GRACE:
            return False
        time.sleep(_GRACE / 10)


def _is_stopped(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
        return status.read().rpartition(b")")[2].split()[0] in b"Tt"
    return False


def _serve(watcher: int) -> None:
    """Answer one request a line, until the watcher has gone. It ends us first, unless it is killed."""
    job, is_stopping = 0, False
    with contextlib.suppress(BrokenPipeError), open(0, "rb", buffering=0) as requests:
        while True:
            if not select.select([requests], [], [], _POLL if is_stopping else None)[0]:
                if _is_stopped(watcher) and not _is_stopped(job):
                    os.kill(watcher, signal.SIGCONT)
                continue
            request, *numbers = requests.readline().split() or [b"gone"]
            is_stopping = request == b"stopping"
            if request == b"gone":
                break
            if request == b"job":
                job = int(numbers[0])
            if request == b"had":
                os.write(1, b"y" if _has_had(*map(int, numbers)) else b"n")
    if job:
        os.kill(job, signal.SIGKILL)


if __name__ == "__main__":
    _serve(os.getppid())
