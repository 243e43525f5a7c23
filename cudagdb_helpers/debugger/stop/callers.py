"""Queues the job's other processes, which call for the debugger when they are about to fault.

Each waits, with its warp held in the gate, until it is answered. Calls come in on the link's threads.
"""

from __future__ import annotations

import os
import signal
import threading
import time
from typing import Callable

from ...model.errors import tolerated

_POLL = 0.02
_FAIR_TURN = 10  # seconds that a process gets to reach its fault before the next caller is served


class Callers:
    def __init__(self) -> None:
        self._waiting: dict[int, threading.Event] = {}
        self._followed, self._turn_ends = 0, 0.0
        self.has_interrupted = False
        self.wanted: Callable[[int, bool], bool] = lambda *_: False

    def call(self, pid: int, at_fault: bool) -> None:
        if self.wanted(pid, at_fault):
            answered = self._waiting[pid] = threading.Event()
            while not answered.wait(_POLL):
                self._interrupt_if_due()

    def follow(self, pid: int, was_called: bool) -> None:
        """Note the process to interrupt when another calls, or 0 while none is running."""
        self._turn_ends = time.monotonic() + (_FAIR_TURN if was_called else 0)
        self._followed = pid

    def _interrupt_if_due(self) -> None:
        if self._followed and self.next() and not self.has_interrupted and time.monotonic() >= self._turn_ends:
            self.has_interrupted = True
            with tolerated(OSError):
                os.kill(self._followed, signal.SIGSTOP)

    def next(self) -> int | None:
        return next((pid for pid in list(self._waiting) if os.path.exists(f"/proc/{pid}")), None)

    def answer(self, pid: int) -> None:
        if answered := self._waiting.pop(pid, None):
            answered.set()

    def dismiss(self) -> None:
        self.wanted, self.has_interrupted = lambda *_: False, False
        for pid in list(self._waiting):
            self.answer(pid)
