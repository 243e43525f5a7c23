"""Reads where every warp on the GPU is, for the diagnosis of a hang."""

from __future__ import annotations

import re
from typing import Callable, Iterator, NamedTuple

import gdb

from ...diagnosis.hangs import stuck_job, stuck_kernel
from ...diagnosis.hangs.kernel_snapshot import LANES, KernelSnapshot, LaneGroup, number_of
from ...model.errors import FaultError, UnavailableError, tolerated
from ...model.hangs import KernelWaits, point_at
from ...model.kinds import EvidenceKind, LaneState
from ...model.reports import Coords
from ...model.results import Json
from ...render.hang.wait_table import waiting
from ...source.locate import Sources
from ..gdb_api import focus
from ..gdb_api.calls import DebuggerError, contained, execute, is_dump, is_live, is_running
from ..gdb_api.lanes import GdbLane, Warp
from ..process import Process

_POINT = r"\((\d+),(\d+),(\d+)\)"
_HEX = r"(0x[0-9a-f]+)"
_WARP_ROW = re.compile(rf"^[* ] *(\d+) +{_HEX} +{_HEX} +{_HEX} +(\d+) +{_POINT} +{_POINT}", re.MULTILINE)
_LANE_ROW = re.compile(r"^[* ] *(\d+) +(?:active|divergent) +(0x[0-9a-f]+) +\S+ *(.*?) *$", re.MULTILINE)
_KERNEL_ROW = re.compile(r"^[* ] *(\d+) +\S+ +\d+ +(-?\d+) ", re.MULTILINE)
_DEVICE_ROW = re.compile(rf"^[* ] *(\d+) .* sm_\w+ +(\d+) .* {_HEX}", re.MULTILINE)
_MAX_BACKTRACES = 192  # each takes cuda-gdb some milliseconds; further warps in called functions are shown as not read
_MAX_FRAMES = 32


class _Row(NamedTuple):
    slot: focus.HardwareSlot
    active: int
    divergent: int
    pc: int
    block: Coords
    thread: Coords  #: of its first active lane


class _Device(NamedTuple):
    sms: int
    is_busy: bool


def devices() -> dict[int, _Device]:
    """Return the GPUs by number. There are none if cuda-gdb is not in touch with the driver."""
    rows = _DEVICE_ROW.findall(execute("info cuda devices"))
    return {int(number): _Device(int(sms), bool(int(busy, 16))) for number, sms, busy in rows}


def _rows() -> dict[int, list[_Row]]:
    """Return the warps by cuda-gdb's number for their kernel. It asks SM by SM: before 13.0, `sm all` is refused."""
    rows: dict[int, list[_Row]] = {}
    for device, sm in ((number, sm) for number, gpu in devices().items() if gpu.is_busy for sm in range(gpu.sms)):
        for words in _WARP_ROW.findall(execute(f"info cuda warps device {device} sm {sm}")):
            warp, active, divergent, pc, kernel, x, y, z, *thread = (int(word, 0) for word in words)
            if active:
                slot = focus.HardwareSlot(device, sm, warp, (active & -active).bit_length() - 1)
                row = _Row(slot, active, divergent, pc, (x, y, z), (thread[0], thread[1], thread[2]))
                rows.setdefault(kernel, []).append(row)
    return rows


class _Launch:
    def __init__(self, process: Process, rows: list[_Row]) -> None:
        self._modules = process.modules
        self._rows = sorted(rows, key=lambda row: (row.block[::-1], row.thread[::-1]))
        self._sizes = Warp(focus.to_slot(self._rows[0].slot))
        self._slots: dict[tuple[Coords, int], focus.HardwareSlot] = {}
        self._is_called: dict[int, bool] = {}
        self._backtraces_left = _MAX_BACKTRACES

    def snapshot(self, number: int, sms: int) -> KernelSnapshot:
        lane_groups = [lane_group for row in self._rows for lane_group in self._lane_groups(row)]
        fills_gpu = len({row.slot.sm for row in self._rows}) >= sms
        evidence, sizes = EvidenceKind.DUMP if is_dump() else EvidenceKind.LIVE, self._sizes
        code_at = self._modules.code_at
        return KernelSnapshot(
            evidence, number, sizes.grid, sizes.block_size, lane_groups, fills_gpu, code_at, self._lane
        )

    def _lane_groups(self, row: _Row) -> Iterator[LaneGroup]:
        first = number_of(row.thread, self._sizes.block_size) // LANES * LANES
        self._slots[row.block, first] = row.slot
        for pc, mask in sorted(self._masks(row).items(), key=lambda item: item[1] & -item[1]):
            lane_group = LaneGroup(row.block, first, mask, (pc,) if pc else (), bool(row.divergent))
            yield lane_group._replace(stack=self._stack(lane_group)) if pc and self._has_callers(pc) else lane_group

    def _masks(self, row: _Row) -> dict[int, int]:
        """Return a mask of the lanes at each address. Lanes that could not be read are at address 0."""
        masks, unread = {row.pc: row.active}, row.divergent
        if unread:
            with tolerated(DebuggerError):
                listed = execute("info cuda lanes device {} sm {} warp {}".format(*row.slot))
                for lane, pc, _ in _LANE_ROW.findall(listed):
                    if unread >> int(lane) & 1:
                        masks[int(pc, 16)] = masks.get(int(pc, 16), 0) | 1 << int(lane)
                        unread ^= 1 << int(lane)
        return {**masks, 0: unread} if unread else masks

    def _has_callers(self, pc: int) -> bool:
        if pc not in self._is_called:
            self._is_called[pc] = False
            with tolerated(UnavailableError):
                cubin, section, offset = self._modules.place(pc)
                function = cubin.function_at(section, offset)
                self._is_called[pc] = function is not None and not function.is_kernel
        return self._is_called[pc]

    def _stack(self, lane_group: LaneGroup) -> tuple[int, ...]:
        """Return the return addresses, or none at all: without its callers, a function doesn't show what it awaits."""
        if self._backtraces_left:
            self._backtraces_left -= 1
            with tolerated(UnavailableError):
                return self._lane(lane_group).in_focus(_return_addresses)
        return ()

    def _lane(self, lane_group: LaneGroup) -> GdbLane:
        """Return the group's first lane. It checks the focus at each read, since another lane may have taken it."""
        slot, warp = self._slots[lane_group.block, lane_group.first], self._sizes
        thread = point_at(lane_group.thread, warp.block_size)
        own = _SiblingWarp(warp, slot, lane_group.block)
        return GdbLane(
            own, lane_group.thread - lane_group.first, thread, LaneState.ACTIVE, next(iter(lane_group.stack), None)
        )


class _SiblingWarp(Warp):
    """Stands for another warp of the same launch. They all share one record of where the focus is."""

    def __init__(self, first: Warp, slot: focus.HardwareSlot, block: Coords) -> None:
        self._first, self.slot, self.block = first, slot, block
        self.block_size, self.grid, self.constants = first.block_size, first.grid, first.constants
        self.architecture = first.architecture

    @property
    def focused(self) -> focus.HardwareSlot | None:
        return self._first.focused

    @focused.setter
    def focused(self, slot: focus.HardwareSlot | None) -> None:
        self._first.focused = slot


def _return_addresses() -> tuple[int, ...]:
    addresses: list[int] = []
    frame: gdb.Frame | None = gdb.newest_frame()
    while frame and len(addresses) < _MAX_FRAMES:
        if frame.type() != gdb.INLINE_FRAME:
            addresses.append(frame.pc())
        frame = frame.older()
    return tuple(addresses)


def sample(process: Process, sources: Callable[[], Sources]) -> tuple[KernelWaits, ...]:
    """Examine every launch that has a warp on a GPU. The first is the likeliest to hold up the rest."""
    kernels = []
    with focus.kept():
        rows = _rows()
        numbers = dict(_KERNEL_ROW.findall(execute("info cuda kernels"))) if rows else {}
        for kernel, own in rows.items():
            snapshot = _Launch(process, own).snapshot(
                int(numbers.get(str(kernel), 0)), devices()[own[0].slot.device].sms
            )
            kernels.append(stuck_kernel.examine(snapshot, sources()))
    return stuck_job.culprit_first(kernels)


def show(process: Process, sources: Callable[[], Sources]) -> Json:
    """Return the JSON of `warp waits`."""
    if is_running() or not (is_dump() or is_live()):
        raise FaultError("Nothing is stopped. Interrupt the program with Ctrl-C, attach to it, or open a dump.")
    if not (kernels := sample(process, sources)):
        raise FaultError("No kernel is running; `thread apply all backtrace` shows what the host is doing.")
    return {"waiting": waiting(kernels)}


def was_interrupted(stop: object, is_armed: bool) -> bool:
    """Return whether the GPU was stopped from outside, not by an exception or at a breakpoint.

    `stop` is gdb's latest event. One before the first plugin command came with nobody listening, so then gdb is asked.
    """
    inferior = gdb.selected_inferior()
    if is_running() or _has_exception():
        return False
    if is_dump() or (inferior.was_attached and not isinstance(stop, (gdb.BreakpointEvent, gdb.SignalEvent))):
        return not is_armed and _has_no_breakpoint_or_exception()
    reason = getattr(stop, "stop_signal", "") if stop else execute("info program")
    return bool(re.search(r"\bSIG(?:INT|STOP)\b", reason))


def _has_exception() -> bool:
    """Return whether any warp has an exception, in which case cuda-gdb has put the focus on it."""
    rows = _LANE_ROW.findall(execute("info cuda lanes")) if focus.current() else []
    return not {name for _, _, name in rows} <= {"None", "", "n/a"}


def _has_no_breakpoint_or_exception() -> bool:
    """Return whether no warp is at a breakpoint, and no SM keeps an exited warp's exception. It needs cuda-gdb 12.7."""
    cuda = getattr(gdb, "cuda", None)
    if cuda is None or contained(lambda: any(sm.exception for n in devices() for sm in cuda.device(n).sms())):
        return False
    return not contained(lambda: any(cuda.warp(*row.slot[:3]).is_broken for rows in _rows().values() for row in rows))
