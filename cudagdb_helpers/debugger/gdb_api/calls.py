"""Calls into gdb, and contains each failure to the value that the call was for."""

from __future__ import annotations

import contextlib
import os
import threading
from typing import Callable, Iterator, TypeVar

import gdb

from ...model.errors import UnavailableError, tolerated
from ...model.remarks import DebuggerFailureKind
from ...recorder.server import in_background
from ...render.formats.text import PROGRESS, plain
from ...reports import failures
from ...toolchain.quoting import one_line

T = TypeVar("T")
_RETRIES, _WAKING = 2, 0.1
#: These make gdb read and write numbers in decimal. The input radix comes first, so that later values can be decimal.
NEUTRAL = {"set input-radix": "0xa", "set output-radix": "10"}
_SETTINGS = {
    # From 13.1 an unreadable warp trips an internal assertion. With these it only aborts the command.
    "maint set internal-error quit": "no",
    "maint set internal-error corefile": "no",
    "maint set internal-error backtrace": "off",
    "set pagination": "off",
    "set width": "unlimited",
    **NEUTRAL,
    "set print address": "on",
    "set backtrace limit": "unlimited",
    "set max-value-size": "65536",
    "set trace-commands": "off",
    "set cuda value_extrapolation": "off",
}
READING = {"set print frame-arguments": "none", "set may-call-functions": "off", "set language": "c++"}


class DebuggerError(UnavailableError):
    def __init__(self, text: str) -> None:
        self.text = " ".join(text.split())
        self.failure = failure = failures.recognise(self.text)
        self.is_unknown_name = self.text.startswith("No symbol")
        if failure and failure.kind is DebuggerFailureKind.BAD_READ:
            missing = "MISSING_DATA" in self.text
            super().__init__("that memory is not in the dump" if missing else "that address can't be read")
        elif failure and failure.kind is DebuggerFailureKind.LOST_WARP:
            super().__init__(f"cuda-gdb could not read the warp's state ({failure.code or 'internal assertion'})")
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
    """Run a command and return its output. If it fails in a hook or a condition, gdb stops waiting for the program."""
    return contained(lambda: gdb.execute(one_line(command), to_string=True) or "")


_queued: list[Callable[[], object]] = []


def silently(action: Callable[[], T]) -> T:
    """Run Python code with what gdb prints for it captured, which only `gdb.execute` can do."""
    done: list[T] = []
    _queued.append(lambda: done.append(action()))
    execute(f"python __import__('sys').modules[{__name__!r}]._queued.pop()()")
    return done[0]


def integer(expression: str) -> int:
    return in_either_language(lambda: int(gdb.parse_and_eval(expression)))


def in_either_language(action: Callable[[], T]) -> T:
    """Run an action, and again as C if it failed because the class of `this` has no debug information."""
    try:
        return contained(action)
    except DebuggerError as error:
        if "is not an aggregate" not in error.text:
            raise
    with settings({"set language": "c"}):
        return contained(action)


@contextlib.contextmanager
def settings(wanted: dict[str, str] = _SETTINGS) -> Iterator[None]:
    """Change settings for a while. Those that this gdb lacks are passed over."""
    changed = []
    try:
        for command, value in wanted.items():
            with tolerated(DebuggerError):
                old = _current(command)
                if old != value:
                    execute(f"{command} {value}")
                    changed.append(f"{command} {old}")
        yield
    finally:
        for command in reversed(changed):
            with tolerated(DebuggerError):
                execute(command)


def _current(command: str) -> str:
    if command.startswith("maint"):
        shown = execute(command.replace(" set ", " show "))
        return shown.strip().rstrip(".").rsplit(" ", 1)[-1].strip('"')
    name = command[len("set ") :]
    value = contained(lambda: gdb.parameter(name))
    if value is None:
        return "unlimited" if name in ("width", "backtrace limit", "max-value-size") else "auto"
    if name == "input-radix":
        return hex(int(str(value)))
    return ("off", "on")[value] if isinstance(value, bool) else str(value)


def variable(name: str) -> str | None:
    """Return one of the environment variables that the program will be started with."""
    _, defined, value = execute(f"show environment {name}").partition(" = ")
    return value.rstrip("\n") if defined else None


@contextlib.contextmanager
def environment(wanted: dict[str, str]) -> Iterator[None]:
    old = {name: variable(name) for name in wanted}
    for value in filter(None, (*wanted.values(), *old.values())):
        one_line(value)
    for name, value in wanted.items():
        execute(f"set environment {name}={value}")
    try:
        yield
    finally:
        for name, before in old.items():
            execute(f"unset environment {name}" if before is None else f"set environment {name}={before}")


def attach(pid: int) -> None:
    """Attach to a process. From 13.1 cuda-gdb waits in its event loop, which must be woken and kept from its input."""
    (empty, never_written), own, attached = os.pipe(), os.dup(0), threading.Event()

    def wake() -> None:
        while not attached.wait(_WAKING):
            gdb.post_event(lambda: None)

    os.dup2(empty, 0)
    try:
        in_background(wake)
        execute(f"attach {pid}")
    finally:
        attached.set()
        os.dup2(own, 0)
        for descriptor in (empty, never_written, own):
            os.close(descriptor)


def progress(message: str) -> None:
    """Write a message straight to stderr, so that it shows while a command's output is being captured."""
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
