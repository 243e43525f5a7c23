"""Calls into gdb, with each failure contained to the value that it was for."""

from __future__ import annotations

import contextlib
import os
from typing import Callable, Iterator, TypeVar

import gdb

from ..commands.catalog import PROGRESS
from ..errors import UnavailableError
from ..render.text import plain
from ..reports import failures

T = TypeVar("T")
_RETRIES = 2
_SETTINGS = {
    # From 13.1 an unreadable warp trips an internal assertion. With these it only aborts the command.
    "maint set internal-error quit": "no",
    "maint set internal-error corefile": "no",
    "maint set internal-error backtrace": "off",
    "set pagination": "off",
    "set width": "unlimited",
}
READING = {"set print frame-arguments": "none", "set may-call-functions": "off", "set language": "c++"}


class DebuggerError(UnavailableError):
    def __init__(self, text: str) -> None:
        self.text = " ".join(text.split())
        self.failure = failures.recognise(self.text)
        known = self.failure
        if known and known.kind == failures.BAD_READ:
            missing = "MISSING_DATA" in self.text
            super().__init__("that memory is not in the dump" if missing else "that address can't be read")
        elif known and known.kind == failures.LOST_WARP:
            super().__init__(f"cuda-gdb could not read the warp's state ({known.code or 'internal assertion'})")
        else:
            super().__init__(self.text.rstrip("."))


def contained(action: Callable[[], T]) -> T:
    """Run something that calls gdb. Its errors become DebuggerError; the user's Ctrl-C passes through."""
    for attempt in range(_RETRIES + 1):
        try:
            return action()
        except KeyboardInterrupt as interrupt:  # also how gdb gives up by itself, but then with a reason
            reason = str(interrupt)
            if not reason or reason.startswith("Quit"):
                raise
            assertion = "internal-error: cuda-gdb failed an assertion of its own"
            raise DebuggerError(assertion if "aborted" in reason else reason) from None
        except (RuntimeError, ValueError) as error:
            problem = DebuggerError(str(error))
            if attempt == _RETRIES or not (problem.failure and problem.failure.transient):
                raise problem from None
    raise AssertionError


def execute(command: str) -> str:
    """In a hook or a condition this must not fail: gdb would stop waiting for the program, which then looks stuck."""
    return contained(lambda: gdb.execute(command, to_string=True) or "")


_queued: list[Callable[[], object]] = []


def silently(action: Callable[[], T]) -> T:
    """Run Python code with what gdb prints for it captured, which only `gdb.execute` can do."""
    done: list[T] = []
    _queued.append(lambda: done.append(action()))
    execute(f"python __import__('sys').modules[{__name__!r}]._queued.pop()()")
    return done[0]


def integer(expression: str) -> int:
    return contained(lambda: int(gdb.parse_and_eval(expression)))


@contextlib.contextmanager
def settings(wanted: dict[str, str] = _SETTINGS) -> Iterator[None]:
    """Change settings for a while. Those that this gdb lacks are passed over."""
    changed = []
    try:
        for command, value in wanted.items():
            with contextlib.suppress(DebuggerError):
                old = _current(command)
                execute(f"{command} {value}")
                changed.append(f"{command} {old}")
        yield
    finally:
        for command in reversed(changed):
            with contextlib.suppress(DebuggerError):
                execute(command)


def _current(command: str) -> str:
    if command.startswith("maint"):
        shown = execute(command.replace(" set ", " show "))
        return shown.strip().rstrip(".").rsplit(" ", 1)[-1].strip('"')
    name = command[len("set ") :]
    value = contained(lambda: gdb.parameter(name))
    if value is None:
        return "unlimited" if name == "width" else "auto"
    return ("off", "on")[value] if isinstance(value, bool) else str(value)


def variable(name: str) -> str | None:
    """One of the environment variables that the program will be started with."""
    _, defined, value = execute(f"show environment {name}").partition(" = ")
    return value.rstrip("\n") if defined else None


@contextlib.contextmanager
def environment(wanted: dict[str, str]) -> Iterator[None]:
    old = {name: variable(name) for name in wanted}
    for name, value in wanted.items():
        execute(f"set environment {name}={value}")
    try:
        yield
    finally:
        for name, before in old.items():
            execute(f"unset environment {name}" if before is None else f"set environment {name}={before}")


def progress(message: str) -> None:
    """Straight to stderr, so that it shows while a command's output is being captured."""
    os.write(2, f"{PROGRESS}{plain(message)}\n".encode(errors="replace"))


def program_path() -> str:
    space = gdb.current_progspace()
    return (space and space.filename) or ""


def is_dump() -> bool:
    return "cudacore" in execute("maint print target-stack")


def is_live() -> bool:
    return bool(gdb.selected_inferior().pid) and not is_dump()


def is_running() -> bool:
    thread = gdb.selected_thread()
    return thread is not None and thread.is_valid() and thread.is_running()
