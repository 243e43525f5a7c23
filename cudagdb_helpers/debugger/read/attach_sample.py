"""Samples a process's kernels and host threads, by attaching to it and detaching again."""

from __future__ import annotations

import errno
import os
import re
from typing import Callable, Iterator, NamedTuple, Sequence

import gdb

from ...binary.names import identifier
from ...binary.ownership import is_installed, is_library
from ...model.errors import FaultError, UnavailableError, tolerated
from ...model.hangs import HostThread, HostWait, KernelWaits, ProcessSample
from ...model.reports import Frame
from ...recorder.library import NAME
from ...source.locate import Sources
from ...toolchain.mappings import Mapping, mappings_of
from ..gdb_api import focus
from ..gdb_api.calls import READING, DebuggerError, attach, contained, execute, integer, program_path, settings
from ..process import Process
from . import all_warps
from .frames import gdb_frames

_MAX_FRAMES, _MAX_THREADS = 48, 512
_DRIVER = re.compile(r"libcuda(?:debugger)?\.so|libnvidia-")
_DRIVER_OR_SYSTEM = re.compile(_DRIVER.pattern + r"|lib(?:c|pthread|dl|rt)[.-]|ld-")
_PLUMBING = re.compile(r"_*cuda[A-Z]|_*cudart|libcudart_|_start$|__libc_|_*cu[A-Z]|__gthread|__device_stub")
_FUTEX_WAITS, _FUTEX_COMMAND = (0, 6, 9), 0x7F
_OWNER_AT = 8  # in a pthread_mutex_t
_RESTART_UNLESS_HANDLED = 514  # the kernel's ERESTARTNOHAND


class _Calls(NamedTuple):
    """Describes a processor's system calls: the registers of the number and of futex's arguments, and the numbers."""

    number: str
    address: str
    operation: str
    timeout: str
    futex: int
    waits_for_child: tuple[int, ...]
    waits_for_signal: tuple[int, ...]


_CALLS = {
    "i386:x86-64": _Calls("$orig_rax", "$rdi", "$rsi", "$r10", 202, (61, 247), (34, 128, 130)),
    "aarch64": _Calls("$x8", "$x0", "$x1", "$x3", 98, (260, 95), (133, 137)),
}


def _frames() -> Iterator[Frame]:
    with tolerated(DebuggerError):
        for frame in gdb_frames(_MAX_FRAMES):
            where, module = contained(frame.find_sal), gdb.solib_name(contained(frame.pc)) or program_path()
            file = contained(where.symtab.fullname) if where.symtab else None
            yield Frame(contained(frame.name), file, where.line if file else None, None, module)


def _library(frame: Frame) -> str:
    return os.path.basename(frame.module or "")


def _is_own(frame: Frame) -> bool:
    if not frame.function or is_installed(frame.module) or _DRIVER.match(_library(frame)) or _library(frame) == NAME:
        return False
    return not is_library(frame.function, frame.file) and not _PLUMBING.match(identifier(frame.function))


def _is_shared(address: int, mappings: Sequence[Mapping]) -> bool:
    """Return whether another process may have this memory too."""
    return next((mapping.is_shared for mapping in mappings if mapping.block.holds(address)), True)


def _wait(frames: tuple[Frame, ...], mappings: Sequence[Mapping]) -> tuple[HostWait, int | None]:
    """Return what the selected thread waits for and, if that is a mutex, the thread that owns it."""
    if any(_DRIVER.match(_library(frame)) for frame in frames):
        return HostWait.CUDA, None
    with tolerated(DebuggerError, KeyError):
        calls = _CALLS[contained(lambda: gdb.newest_frame().architecture().name())]
        number = integer(calls.number)
        if number in calls.waits_for_child:
            return HostWait.CHILD, None
        if number in calls.waits_for_signal:
            return HostWait.SIGNAL, None
        is_waiting = number == calls.futex and integer(calls.operation) & _FUTEX_COMMAND in _FUTEX_WAITS
        if is_waiting and _is_shared(integer(calls.address), mappings):
            return HostWait.PROCESS, None
        if is_waiting and not integer(calls.timeout):
            is_mutex = any("pthread_mutex_lock" in (frame.function or "") for frame in frames[:4])
            return HostWait.LOCK, integer(f"*(int *)({calls.address} + {_OWNER_AT})") if is_mutex else None
    return HostWait.OTHER, None


def _threads() -> Iterator[HostThread]:
    inferior = gdb.selected_inferior()
    mappings = list(mappings_of(inferior.pid))
    for thread in sorted(inferior.threads(), key=lambda t: (t.ptid[1] != inferior.pid, t.ptid[1]))[:_MAX_THREADS]:
        frames: tuple[Frame, ...] = ()
        number, wait, owner, handle = thread.ptid[1], HostWait.OTHER, None, None
        with tolerated(UnavailableError):
            execute(f"thread {thread.num}")
            if focus.current() is None:  # or else the frames would be a GPU thread's
                frames = tuple(_frames())
                wait, owner = _wait(frames, mappings)
                handle = integer("$fs_base")  # x86-64 only
        is_drivers = wait is HostWait.CUDA and all(_DRIVER_OR_SYSTEM.match(_library(frame)) for frame in frames)
        if number == inferior.pid or not is_drivers:
            yield HostThread(number, wait, frames, tuple(filter(_is_own, frames)), owner or None, handle)


def _read(may_run_kernel: bool, process: Process, sources: Callable[[], Sources]) -> ProcessSample:
    kernels: tuple[KernelWaits, ...] = ()
    unseen, has_gpu = None, False
    try:
        has_gpu = bool(all_warps.devices())
        kernels = all_warps.sample(process, sources) if has_gpu else ()
    except FaultError as error:
        unseen = str(error)
    threads = tuple(_threads())
    if not has_gpu and (may_run_kernel or any(thread.wait is HostWait.CUDA for thread in threads)):
        unseen = unseen or "cuda-gdb attached to it, but was not shown its GPU"
    return ProcessSample(kernels, threads, unseen)


def _undo_interruptions() -> None:
    """Have the kernel restart the calls, such as `epoll_wait`, that our stop would otherwise end with EINTR."""
    for thread in gdb.selected_inferior().threads():
        with tolerated(UnavailableError):  # these registers are x86-64's
            execute(f"thread {thread.num}")
            if focus.current() is None and integer("$orig_rax >= 0") and integer(f"$rax == -{errno.EINTR}"):
                execute(f"set var $rax = -{_RESTART_UNLESS_HANDLED}")


def take(pid: int, may_run_kernel: bool, process: Process, sources: Callable[[], Sources]) -> ProcessSample:
    try:
        attach(pid)
        with settings(READING):
            return _read(may_run_kernel, process, sources)
    except DebuggerError as error:
        return ProcessSample(unseen=f"cuda-gdb could not attach to it ({error})")
    finally:
        if gdb.selected_inferior().pid:
            _undo_interruptions()
            execute("detach")
