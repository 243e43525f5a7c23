"""Follow the program's device allocations, which is how a report's address is found again in a new run."""

from __future__ import annotations

from typing import Callable

from ..diagnosis.snapshot import Memory
from ..reports.model import Allocation
from . import modules
from .calls import DebuggerError, integer
from .driver import Call, Handler
from .process import mappings, read_word

_MAX_FREED = 4096
_RETURNS_POINTER = (
    "cuMemAlloc_v2", "cuMemAllocManaged", "cuMemAllocHost_v2", "cuMemHostAlloc",
    "cuMemAllocAsync", "cuMemAllocAsync_ptsz", "cuMemAllocFromPoolAsync", "cuMemAllocFromPoolAsync_ptsz",
)  # fmt: skip
_FREES = ("cuMemFree_v2", "cuMemFreeHost", "cuMemHostUnregister", "cuMemUnmap", "cuMemFreeAsync", "cuMemFreeAsync_ptsz")


def is_readable(address: int) -> bool:
    try:
        integer(f"*(@global char *){address % (1 << 64)}UL")
    except DebuggerError:
        return False
    return True


class Allocations:
    def __init__(self, from_start: bool) -> None:
        self._from_start = from_start
        self.padding = 0
        self.changed: Callable[[], None] = lambda: None
        self._live: dict[int, Allocation] = {}
        self._freed: dict[Allocation, bool] = {}  # whether in stream order

    def handlers(self) -> dict[str, Handler]:
        return {
            **dict.fromkeys(_RETURNS_POINTER, self._allocating),
            **dict.fromkeys(_FREES, self._freeing),
            **dict.fromkeys(("cuMemHostRegister_v2", "cuMemMap"), lambda call: lambda: self._add(*call.arguments[:2])),
            "cuMemAllocPitch_v2": lambda call: (
                lambda: self._add(read_word(call.arguments[0]), read_word(call.arguments[1]) * call.arguments[3])
            ),
        }

    def _allocating(self, call: Call) -> Callable[[], None]:
        result, size = call.arguments[:2]
        if self.padding and size and call.name == "cuMemAlloc_v2":
            call.set_argument(1, size + self.padding)
        return lambda: self._add(read_word(result), size)

    def _add(self, start: int, size: int) -> None:
        self._live[start] = Allocation(start, size)
        self.changed()

    def _freeing(self, call: Call) -> Callable[[], None]:
        # A free waits for the kernels before it, so the memory is good until the call returns.
        def freed() -> None:
            start = call.arguments[0]
            end = start + (call.arguments[1] if call.name == "cuMemUnmap" else 1)
            for gone in [allocation for allocation in self._live.values() if start <= allocation.start < end]:
                self._freed[self._live.pop(gone.start)] = "Async" in call.name
            while len(self._freed) > _MAX_FREED:
                del self._freed[next(iter(self._freed))]
            self.changed()

        return freed

    def known(self) -> Memory:
        """The allocations alone, which costs no call to the debugger."""
        pending = [allocation for allocation, in_stream in self._freed.items() if in_stream]
        return Memory(list(self._live.values()), list(self._freed), pending, complete=self._from_start)


def describe(memory: Memory, live: bool) -> Memory:
    """Add `__device__` variables, and what tells host memory from the GPU's."""
    if live:
        memory.allocations += [Allocation(s.value, s.size) for cubin in modules.loaded() for s in cubin.variables()]
        memory.host = _host_memory()
    # A read of a host address can succeed, from the host.
    memory.readable = lambda address: not any(region.holds(address) for region in memory.host) and is_readable(address)
    return memory


def _host_memory() -> list[Allocation]:
    return [region for region, mode, path in mappings() if mode[0] == "r" and mode[-1] == "p" and "/dev/" not in path]
