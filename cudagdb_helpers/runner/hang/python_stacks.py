"""Gets the Python frames of a stuck process's threads, which a debugger sees only as the interpreter's own."""

import os
import re
import signal
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...binary.ownership import is_installed
from ...diagnosis.hangs.stuck_job import is_in_interpreter
from ...model.errors import tolerated
from ...model.hangs import HostThread, HostWait, ProcessSample
from ...model.reports import Frame
from ...toolchain import processes

# As in recorder/startup/sitecustomize.py, which has faulthandler answer the signal in this file.
SIGNAL, _FILE = signal.SIGRTMAX - 3, "python-stacks.txt"
_C_LIBRARY = re.compile(r"lib(?:c|pthread)[.-]")
_THREAD = re.compile(r"^(?:Current thread|Thread) (0x[0-9a-f]+).*\n((?:  .*\n)*)", re.MULTILINE)
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
_WAIT, _TRIES = 0.1, 10


def with_python_frames(pid: int, samples: Sequence[ProcessSample]) -> list[ProcessSample]:
    """Add Python frames to the samples of a process that runs no kernel, if it can be asked for them without harm."""
    last = samples[-1]
    is_safe = not last.kernels and last.threads and _survives_signal(last.threads[0]) and processes.is_asleep(pid)
    stacks = _stacks(pid) if is_safe else {}
    return [replace(old, threads=tuple(_with_python(thread, stacks) for thread in old.threads)) for old in samples]


def _survives_signal(main: HostThread) -> bool:
    """Return whether a wait resumes after a signal: those for a lock or a child do, and Python's own except `pause`."""
    if main.wait is HostWait.SIGNAL:
        return False
    caller = next((frame for frame in main.frames if not _C_LIBRARY.match(os.path.basename(frame.module or ""))), None)
    return main.wait in (HostWait.LOCK, HostWait.CHILD) or (caller is not None and is_in_interpreter(caller))


def _with_python(thread: HostThread, stacks: dict[int, list[Frame]]) -> HostThread:
    frames = stacks.get(thread.handle or 0, [])
    own = [frame for frame in frames if not is_installed(frame.file)]
    return thread._replace(own=(*thread.own, *own), frames=(*thread.frames, *frames))


def _stacks(pid: int) -> dict[int, list[Frame]]:
    """Signal a process to write its Python stacks, and return them by each thread's pthread_t."""
    with tolerated(OSError):
        path = next((link for link in Path(f"/proc/{pid}/fd").iterdir() if link.resolve().name == _FILE), None)
        if path is None or SIGNAL not in processes.caught_signals(pid) - processes.blocked_signals(pid):
            return {}
        start = size = path.stat().st_size
        os.kill(pid, SIGNAL)
        for _ in range(_TRIES):
            time.sleep(_WAIT)
            before, size = size, path.stat().st_size
            if start < size == before:
                break
        threads = _THREAD.findall(path.read_bytes()[start:].decode(errors="replace"))
        return {
            int(handle, 16): [Frame(function, file, int(line)) for file, line, function in _FRAME.findall(frames)]
            for handle, frames in threads
        }
    return {}
