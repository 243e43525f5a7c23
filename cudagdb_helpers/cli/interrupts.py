"""Handles signals. They interrupt a command; in the guide, Ctrl-C interrupts only a step and the others end it."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator

from ..toolchain import processes

_ENDINGS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_GRACE = 2  # seconds that cuda-gdb has to act on a Ctrl-C, before it can be ended


@contextlib.contextmanager
def unwinding_on_signals(is_guide: bool) -> Iterator[None]:
    """Raise an exception at the first signal that ends the command, and ignore later ones so that it can clean up."""

    def end(number: int, _: object) -> None:
        for other in earlier:
            signal.signal(other, lambda *_: None)
        raise SystemExit(128 + number) if is_guide else KeyboardInterrupt()

    numbers = _ENDINGS if is_guide else (signal.SIGINT, *_ENDINGS)
    # A signal that is ignored, as under nohup, stays so.
    earlier = {number: handler for number in numbers if (handler := signal.getsignal(number)) != signal.SIG_IGN}
    try:
        for number in earlier:
            signal.signal(number, end)
        yield
    finally:
        processes.end_all()
        for number, handler in earlier.items():
            signal.signal(number, handler)


class CtrlC:
    """Passes Ctrl-C on to cuda-gdb during a command. Nothing is raised, so no part of the reply is lost."""

    def __init__(self) -> None:
        self.presses: list[float] = []

    @property
    def will_kill(self) -> bool:
        """Return whether cuda-gdb has ignored two presses, so that the next one ends it."""
        return len(self.presses) > 1 and time.monotonic() - self.presses[0] >= _GRACE

    @contextlib.contextmanager
    def passed_to(self, interrupt: Callable[[bool], None]) -> Iterator[None]:
        def pass_on(*_: object) -> None:
            interrupt(self.will_kill)
            self.presses.append(time.monotonic())

        earlier = signal.signal(signal.SIGINT, pass_on)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, earlier)
            self.presses.clear()
