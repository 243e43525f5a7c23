"""Describes the program or dump that is being debugged: its modules, its timeline, and the launch in focus."""

from __future__ import annotations

from typing import Callable, Mapping

import gdb

from ..capture.replay import Replay
from ..diagnosis.launch.which_launch import Running, candidates
from ..diagnosis.stop.target import Patch
from ..model.captures import CapturedLaunch
from ..model.errors import UnavailableError, tolerated
from ..model.events import Launch, Probe
from ..model.memory import Memory
from ..model.reports import Allocation
from ..recorder.journal import MARKS, PROBE, PROBES
from ..recorder.timeline import Timeline
from ..toolchain.mappings import mappings_of
from .gdb_api.calls import DebuggerError, contained, integer, is_live
from .gdb_api.lanes import dimensions, grid_size
from .gdb_api.modules import Modules

_MAX_WORDS_COMPARED = 64


class Process:
    def __init__(self, timeline: Callable[[], Timeline | None], patches: Mapping[str, Patch]) -> None:
        self.timeline, self.modules = timeline, Modules(patches)
        self._memory: tuple[object, Memory] | None = None  # it lasts until the journal grows or the launch changes

    def launches(self) -> list[Launch]:
        """Return the recorded launches that the kernel in focus may be, oldest first. There is one if it is known."""
        timeline = self.timeline()
        with tolerated(UnavailableError):
            if timeline:
                marks = _signals(timeline, 0, MARKS.size)
                return candidates(timeline, MARKS.unpack(marks) if marks else timeline.reached, self._running())
        return []

    def _running(self) -> Running:
        frame = contained(gdb.newest_frame)
        while older := contained(frame.older):
            frame = older
        cubin, section, _ = self.modules.place(contained(frame.pc))
        kernels = cubin.kernels_reaching(section)
        parameters = cubin.parameters(kernels[0]) if len(kernels) == 1 else []
        offsets = [at for p in parameters for at in range(p.address, p.address + p.size - 3, 4) if not at % 4]
        words = {}
        with tolerated(DebuggerError):  # a dump may lack them
            for at in offsets[:_MAX_WORDS_COMPARED]:
                words[at - parameters[0].address] = integer(f"*(@parameter unsigned int *){at}")
        return Running(frozenset(kernel.name for kernel in kernels), grid_size(), dimensions("blockDim"), words)

    def memory(self) -> Memory:
        """Return the memory as the launch in focus finds it."""
        timeline, launches = self.timeline(), self.launches()
        key = timeline and (timeline.path, timeline.end), [launch.sequence for launch in launches]
        is_placed = launches or is_live()  # a dump's journal goes on after it, or may be another run's
        if timeline is None or self._memory is None or self._memory[0] != key:
            recorded = timeline.memory(launches) if is_placed and timeline else Memory()
            self._memory = key, self._with_live_details(recorded)
        return self._memory[1]

    def _with_live_details(self, memory: Memory) -> Memory:
        """Add `__device__` variables, and what tells host memory from the GPU's."""
        if is_live():
            memory.allocations += self._variables()
            memory.host = self._host_memory()
        # A read of a host address can succeed, from the host.
        memory.readable = lambda at: not any(block.holds(at) for block in memory.host) and _is_readable(at)
        return memory

    def _variables(self) -> list[Allocation]:
        return [Allocation(symbol.value, symbol.size) for cubin in self.modules.known() for symbol in cubin.variables()]

    def _host_memory(self) -> list[Allocation]:
        return [mapping.block for mapping in mappings_of(gdb.selected_inferior().pid) if mapping.is_private_memory]


class ReplayProcess(Process):
    """Describes a replay as the job that it was taken from, which had the same addresses."""

    def __init__(
        self, replay: Replay, launch: CapturedLaunch, job: Timeline | None, patches: Mapping[str, Patch]
    ) -> None:
        super().__init__(lambda: job, patches)
        self._capture, self._launch = replay.capture, launch
        self._recorded = [replay.recorded(job, launch)] if job and launch.sequence else []

    def launches(self) -> list[Launch]:
        return self._recorded

    def _with_live_details(self, memory: Memory) -> Memory:
        memory.captured = [*self._launch.buffers, *self._variables()]
        return super()._with_live_details(memory)

    def _host_memory(self) -> list[Allocation]:
        return list(self._capture.host)


def probes(timeline: Timeline) -> list[Probe]:
    data = _signals(timeline, MARKS.size, PROBE.size * PROBES)
    return [Probe(*row) for row in PROBE.iter_unpack(data) if row[0]]


def _signals(timeline: Timeline, offset: int, size: int) -> bytes:
    """Read bytes from the recorder's page that the GPU writes."""
    if timeline.marks_at and is_live():
        with tolerated(OSError), open(f"/proc/{gdb.selected_inferior().pid}/mem", "rb") as memory:
            memory.seek(timeline.marks_at + offset)
            return memory.read(size)
    return b""


def _is_readable(address: int) -> bool:
    with tolerated(DebuggerError):
        integer(f"*(@global char *){address % (1 << 64)}UL")
        return True
    return False
