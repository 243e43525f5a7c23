"""Hooks on the CUDA driver's functions, in the program being debugged."""

from __future__ import annotations

import contextlib
import os
import platform
from typing import Callable, Optional

import gdb

from ..errors import FaultError
from .calls import DebuggerError, contained, integer, progress

_CONVENTIONS = {
    "x86_64": (("rdi", "rsi", "rdx", "rcx", "r8", "r9"), "rax"),
    "aarch64": (("x0", "x1", "x2", "x3", "x4", "x5"), "x0"),
}
SUPPORTED_HOST = platform.machine() in _CONVENTIONS


class Call:
    """A driver function at its first instruction."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._names = _CONVENTIONS[platform.machine()][0]
        self.arguments = [_register(register) for register in self._names]

    def set_argument(self, number: int, value: int) -> None:
        contained(lambda: gdb.parse_and_eval(f"${self._names[number]} = {value}"))


#: Called on entry. It may return a function to call once the driver has succeeded.
Handler = Callable[[Call], Optional[Callable[[], None]]]


def _register(name: str) -> int:
    return contained(lambda: int(gdb.newest_frame().read_register(name))) % (1 << 64)


def read(address: int, size: int) -> bytes:
    return contained(lambda: bytes(gdb.selected_inferior().read_memory(address, size)))


def read_word(address: int) -> int:
    return int.from_bytes(read(address, 8), "little")


def copy_in(data: bytes) -> int:
    """Put bytes on the program's heap, for good."""
    address = integer(f"((unsigned long (*)(unsigned long))malloc)({len(data)})")
    if not address:
        raise DebuggerError("the program is out of memory")
    contained(lambda: gdb.selected_inferior().write_memory(address, data))
    return address


class _Hook(gdb.Breakpoint):
    def __init__(self, address: int, action: Callable[[], None]) -> None:
        super().__init__(f"*{address:#x}", internal=True)
        self._action = action

    def stop(self) -> bool:
        try:
            self._action()
        except FaultError as error:
            progress(f"A driver call could not be followed, because {error}")
        return False


class Hooks:
    def __init__(self, handlers: dict[str, Handler]) -> None:
        self._handlers = handlers
        self._hooks: dict[int, _Hook] = {}
        self._waiting: dict[tuple[int, int], Callable[[], None]] = {}

    def consider(self, objfile: gdb.Objfile) -> None:
        """Hook this library if it is the driver."""
        if not os.path.basename(objfile.filename or "").startswith("libcuda.so") or not SUPPORTED_HOST:
            return
        for name in self._handlers:
            with contextlib.suppress(DebuggerError):
                address = integer(f"(unsigned long)&{name}")
                if address not in self._hooks:
                    self._hooks[address] = _Hook(address, lambda name=name: self._entered(name))  # type: ignore[misc]

    def _entered(self, name: str) -> None:
        after = self._handlers[name](Call(name))
        if after:
            back = _register("x30") if platform.machine() == "aarch64" else read_word(_register("sp"))
            self._waiting[gdb.selected_thread().global_num, back] = after
            if back not in self._hooks:
                self._hooks[back] = _Hook(back, lambda: self._returned(back))

    def _returned(self, address: int) -> None:
        after = self._waiting.pop((gdb.selected_thread().global_num, address), None)
        if after and not _register(_CONVENTIONS[platform.machine()][1]) & 0xFFFFFFFF:
            after()

    def remove(self) -> None:
        for hook in self._hooks.values():
            if hook.is_valid():
                hook.delete()
        self._hooks.clear()
        self._waiting.clear()
