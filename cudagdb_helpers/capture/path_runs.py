"""Runs a launch whose kernel logs one thread's path, in two processes at once, and reads both logs.

They run with no debugger and beside the stop, which therefore stays as it is whatever they show.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import subprocess
import tempfile
import time
from array import array
from typing import Callable, Iterable, Mapping, NamedTuple

from ..model.captures import CapturedLaunch
from ..model.errors import UnavailableError, tolerated
from ..model.plan_layout import layout
from ..recorder.server import in_background
from ..sass.gate import path_log
from ..sass.gate.path_log import ENTRY_BYTES, LOG, SIGNALS, TABLE, Held
from . import script
from .replay import Replay

MAX_ENTRIES, MAX_SECONDS = LOG.size // ENTRY_BYTES, 60
_PINNABLE = "/dev/shm"  # the driver pins no file that is on a disk
_TICK, _MOMENT, _WHILE, _LONG = 0.004, 0.02, 0.3, 10  # seconds


class Logged(NamedTuple):
    entries: array[int]
    has_faulted: bool
    has_held: bool  #: some warp was about to make an access that may be bad
    seconds: float  #: from the launch to the last entry


class _Run:
    def __init__(self, replay: Replay, launch: CapturedLaunch, variables: Mapping[str, str]) -> None:
        self._launch, self._cleanup = launch, contextlib.ExitStack()
        self._folder = self._cleanup.enter_context(replay.workspace())
        shared = self._cleanup.enter_context(tempfile.TemporaryFile(dir=_PINNABLE))  # noqa: SIM115
        os.posix_fallocate(shared.fileno(), 0, LOG.end - SIGNALS)
        self._memory = mmap.mmap(shared.fileno(), 0)
        self._signals = layout.GateSignals.from_buffer(self._memory)
        self._signals.hold = True
        self._said = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        pin = f"pin {SIGNALS} {LOG.end - SIGNALS} {shared.fileno()}"
        program = replay.listener(self._folder, launch, [*script.scratch_lines(TABLE), pin])
        self._process = subprocess.Popen(
            [program], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=self._said, start_new_session=True,
            pass_fds=[shared.fileno(), *replay.descriptors], env={**os.environ, **variables},
        )  # fmt: skip
        self.entries: array[int] = array("I")
        self._began = self._last_entry = self._matched = self._waited = 0.0

    def launch(self, image: bytes, held: Held) -> None:
        (self._folder / "logging.cubin").write_bytes(image)
        table = f"write {TABLE.start} 0x{path_log.table(held).hex()}"
        lines = ["module logging.cubin", table, *script.launch_lines(self._launch), ""]
        with tolerated(OSError), self._process.stdin or contextlib.nullcontext() as commands:  # it has said why
            assert commands
            commands.write("\n".join(lines).encode())

    def _read_more(self) -> array[int]:
        """Return the entries that are new. None is 0, so the log's end is found by halving."""
        log = memoryview(self._memory)[LOG.start - SIGNALS :].cast("I")
        first = low = len(self.entries)
        high = MAX_ENTRIES
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if log[middle] else (low, middle)
        new = array("I", log[first:low].tobytes())
        return new[: new.index(0)] if 0 in new else new

    def is_done(self, has_match: Callable[[Iterable[int]], bool]) -> bool:
        """Read on, and return whether that is enough. Held warps are let go if the thread can't go on without them."""
        has_ended, now = self._process.poll() is not None, time.monotonic()
        if new := self._read_more():
            self.entries += new
            self._began, self._last_entry = self._began or now, now
            self._matched = self._matched or now * has_match(new)
        self._waited = self._waited or now * bool(self._signals.waiting)
        if self._matched and (now - self._last_entry > _MOMENT or now - self._matched > _WHILE):
            return True
        if self._waited and now - max(self._last_entry, self._waited) > _WHILE:
            self._signals.hold = False
        is_stuck = not self._signals.hold and now - max(self._last_entry, self._waited) > _LONG
        return has_ended or is_stuck or len(self.entries) == MAX_ENTRIES

    def result(self) -> Logged:
        self._said.seek(0)
        replayed = script.read_output(self._said.read().decode(errors="replace"))
        if replayed.problem:
            raise UnavailableError(f"its replay could not be set up: {replayed.problem}")
        return Logged(self.entries, replayed.error is not None, bool(self._waited), self._last_entry - self._began)

    def close(self) -> None:
        self._process.kill()
        in_background(self._process.wait)
        self._cleanup.close()


class PathRuns(contextlib.ExitStack):
    """Starts the processes at once, so that they are ready by the time that the kernel has been patched."""

    def __init__(self, replay: Replay, launch: CapturedLaunch, variables: Mapping[str, str]) -> None:
        super().__init__()
        with contextlib.ExitStack() as started:
            try:
                self._runs = [started.enter_context(contextlib.closing(_Run(replay, launch, variables))) for _ in "ab"]
            except OSError as error:
                raise UnavailableError(f"its replays could not be started: {error.strerror}") from None
            self.enter_context(started.pop_all())

    def logs(self, image: bytes, held: Held, has_match: Callable[[Iterable[int]], bool]) -> list[Logged]:
        """Run the patched kernel until the thread has logged entries that match the stop, or can go no further."""
        running, deadline = list(self._runs), time.monotonic() + MAX_SECONDS
        for run in running:
            run.launch(image, held)
        while running := [run for run in running if not run.is_done(has_match)]:
            if time.monotonic() > deadline:
                raise UnavailableError(f"its replay had not come that far after {MAX_SECONDS} s")
            time.sleep(_TICK)
        return [run.result() for run in self._runs]
