"""Hooks on the CUDA driver's functions, in the program being debugged."""

from __future__ import annotations

import contextlib
import mmap
import os
import platform
from typing import Callable, NamedTuple, Optional

import gdb

from ..errors import FaultError
from . import focus
from .calls import DebuggerError, contained, progress
from .process import WORD, address_of, read_word, register, set_registers, word, write

_CONVENTIONS = {
    "x86_64": (("rdi", "rsi", "rdx", "rcx", "r8", "r9"), "rax"),
    "aarch64": (("x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7"), "x0"),
}
SUPPORTED_HOST = platform.machine() in _CONVENTIONS
_ARGUMENTS, _RESULT = _CONVENTIONS.get(platform.machine(), ((), ""))
_LINK = "x30" if platform.machine() == "aarch64" else None  # else the return address is on the stack
_PRESERVED = (
    ("sp", "x30", *(f"x{n}" for n in range(19, 30))) if _LINK else ("sp", "rbp", "rbx", "r12", "r13", "r14", "r15")
)


class Detour(NamedTuple):
    """A thread that was sent to mmap from a hook, and returns to that hook."""

    registers: dict[str, int]  #: as they were at the hook
    finish: Callable[[int], None]  #: takes mmap's result


class Call:
    """A driver function, before it has touched its arguments. `move_hook` makes later calls stop elsewhere."""

    def __init__(self, name: str, address: int, move_hook: Callable[[int], None]) -> None:
        self.name, self.address, self.move_hook = name, address, move_hook
        self.arguments = [register(one) for one in _ARGUMENTS]
        self.detour: Detour | None = None

    def set_argument(self, number: int, value: int) -> None:
        set_registers({_ARGUMENTS[number]: value})

    def copy_in(self, data: bytes, then: Callable[[int], None], executable: bool = False) -> None:
        """Put bytes in the program's memory for good, and give `then` their address before the call goes on.

        The thread makes a detour through mmap and returns to the hook. gdb's own way to call a function won't do
        within a hook: gdb crashes if other threads have reached hooks too.
        """
        saved = {name: register(name) for name in (*_ARGUMENTS, *_PRESERVED, "pc")}
        mode = mmap.PROT_READ | (mmap.PROT_EXEC if executable else mmap.PROT_WRITE)
        detour = dict(zip(_ARGUMENTS, (0, len(data), mode, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)))
        if _LINK:
            detour[_LINK] = self.address
        else:
            detour["sp"] = saved["sp"] - 16  # as aligned as it was
            write(detour["sp"], word(self.address))
        set_registers({**detour, "pc": address_of("mmap64")})

        def finish(address: int) -> None:
            if address == WORD - 1:
                raise DebuggerError("the program could not map more memory")
            write(address, data)
            then(address)

        self.detour = Detour(saved, finish)


#: Called on entry. It may return a function to call once the driver has succeeded.
Handler = Callable[[Call], Optional[Callable[[], None]]]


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
        self._retired: set[int] = set()
        self._waiting: dict[tuple[int, int], Callable[[], None]] = {}
        self._detours: dict[gdb.InferiorThread, Detour] = {}
        self.library: gdb.Objfile | None = None

    def consider(self, objfile: gdb.Objfile) -> None:
        """Hook this library if it is the driver."""
        if not os.path.basename(objfile.filename or "").startswith("libcuda.so") or not SUPPORTED_HOST:
            return
        self.library = objfile
        for name in self._handlers:
            with contextlib.suppress(DebuggerError):
                self._hook(name, address_of(name))

    def _hook(self, name: str, address: int) -> None:
        if address not in self._hooks:
            self._hooks[address] = _Hook(address, lambda: self._reached(name, address))

    def _reached(self, name: str, address: int) -> None:
        def move(elsewhere: int) -> None:
            if address not in self._retired:
                self._hook(name, elsewhere)
                self._retired.add(address)

        if detour := self._detours.pop(gdb.selected_thread(), None):
            result = register(_RESULT)
            set_registers(detour.registers)
            detour.finish(result)
        elif address not in self._retired:
            self._entered(Call(name, address, move))
        if address in self._retired and not self._detours:
            self._hooks[address].enabled = False  # it can't be deleted while it is being handled

    def _entered(self, call: Call) -> None:
        after = self._handlers[call.name](call)
        if call.detour:
            self._detours[gdb.selected_thread()] = call.detour
        elif after:
            back = register(_LINK) if _LINK else read_word(register("sp"))
            self._waiting[gdb.selected_thread().global_num, back] = after
            if back not in self._hooks:
                self._hooks[back] = _Hook(back, lambda: self._returned(back))

    def _returned(self, address: int) -> None:
        after = self._waiting.pop((gdb.selected_thread().global_num, address), None)
        if after and not register(_RESULT) & 0xFFFFFFFF:
            after()

    def cancel_detours(self) -> None:
        """Put each thread back at its hook. Once the user has control, the hook may be gone before it returns."""
        selected = gdb.selected_thread() if self._detours else None
        while self._detours:
            thread, detour = self._detours.popitem()
            if thread.is_valid() and selected:
                with contextlib.suppress(DebuggerError), focus.kept():
                    contained(thread.switch)
                    set_registers(detour.registers)
                    contained(selected.switch)

    def remove(self) -> None:
        self.cancel_detours()
        for hook in self._hooks.values():
            if hook.is_valid():
                hook.delete()
        self._hooks.clear()
        self._retired.clear()
        self._waiting.clear()
        self.library = None
