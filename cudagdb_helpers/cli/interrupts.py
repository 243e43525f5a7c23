"""What signals mean. They interrupt a command; in the guide Ctrl-C interrupts only a step, and the others end it."""

from __future__ import annotations

import contextlib
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import TYPE_CHECKING

from ..toolchain import processes

if TYPE_CHECKING:
    from ..runner.gdb import mi

_ENDINGS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_GRACE = 2  # seconds that cuda-gdb has to heed a Ctrl-C, before it can be ended


def ending_on_signals() -> contextlib.AbstractContextManager[None]:
    return _unwinding_once(_ENDINGS, lambda number: SystemExit(128 + number))


def interrupting_on_signals() -> contextlib.AbstractContextManager[None]:
    return _unwinding_once((signal.SIGINT, *_ENDINGS), lambda _: KeyboardInterrupt())


@contextlib.contextmanager
def _unwinding_once(numbers: Sequence[int], reason: Callable[[int], BaseException]) -> Iterator[None]:
    """The first such signal unwinds the command, and later ones leave it to clean up."""

    def end(number: int, _: FrameType | None) -> None:
        for other in earlier:
            signal.signal(other, lambda *_: None)
        raise reason(number)

    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    earlier = {number: signal.getsignal(number) for number in heeded}
    try:
        for number in earlier:
            signal.signal(number, end)
        yield
    finally:
        processes.end_all()
        for number, handler in earlier.items():
            signal.signal(number, handler)


class Interruption:
    """While this is entered, Ctrl-C goes to cuda-gdb. Nothing is raised, so no part of its reply is lost."""

    def __init__(self, debugger: mi.Debugger) -> None:
        self._debugger = debugger
        self._presses: list[float] = []

    @property
    def has_come(self) -> bool:
        return bool(self._presses)

    @property
    def is_unheeded(self) -> bool:
        """Whether cuda-gdb has ignored it twice, so that the next one ends it."""
        return len(self._presses) > 1 and time.monotonic() - self._presses[0] >= _GRACE

    def __enter__(self) -> Interruption:
        self._earlier = signal.signal(signal.SIGINT, self._pass_on)
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGINT, self._earlier)

    def _pass_on(self, *_: object) -> None:
        self._debugger.send_signal(signal.SIGKILL if self.is_unheeded else signal.SIGINT)
        self._presses.append(time.monotonic())
