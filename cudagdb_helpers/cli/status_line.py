"""Shows a search's progress at a terminal, on one line that is rewritten."""

import contextlib
import shutil
import sys
import threading
import time
from collections.abc import Callable

from ..model.errors import FaultError
from ..model.progress import Step
from ..render.formats.text import plain
from ..render.words import when

_ERASE, _SECONDS_BETWEEN = "\r\x1b[K", 0.5


class StatusLine(contextlib.AbstractContextManager["StatusLine"]):
    """Keeps the latest step on the screen, with the time and the launches so far. Other messages stay above it."""

    def __init__(self) -> None:
        self._step, self._started = "", time.monotonic()
        self._launches: Callable[[], int] = lambda: 0
        self._lock, self._ended = threading.Lock(), threading.Event()
        threading.Thread(target=self._tick, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._write("")

    def count_launches(self, launches: Callable[[], int]) -> None:
        self._launches = launches

    def progress(self, message: str) -> None:
        if isinstance(message, Step):
            self._step = plain(message).strip()
        else:
            self._write(plain(message) + "\n")
        self._draw()

    def _tick(self) -> None:
        while not self._ended.wait(_SECONDS_BETWEEN):
            self._draw()

    def _draw(self) -> None:
        launches = 0
        with contextlib.suppress(FaultError, OSError):  # a journal may be gone by now
            launches = self._launches()
        line = f"[{time.monotonic() - self._started:.0f} s{when(launches, f', {launches:,} launches')}] {self._step}"
        self._write(when(self._step, line[: shutil.get_terminal_size().columns - 1]), unless_ended=True)

    def _write(self, text: str, unless_ended: bool = False) -> None:
        with self._lock, contextlib.suppress(OSError):
            if not (unless_ended and self._ended.is_set()):
                print(_ERASE + text, end="", file=sys.stderr, flush=True)
