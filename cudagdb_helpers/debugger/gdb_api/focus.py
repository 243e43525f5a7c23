"""Reads and moves cuda-gdb's focus. A refused switch may only print a sentence, so every switch is checked."""

from __future__ import annotations

import contextlib
import re
from typing import Iterator, NamedTuple

import gdb

from ...model.errors import FaultError, UnavailableError, tolerated
from ...model.reports import Coords
from ...render.words import coords
from .calls import READING, DebuggerError, contained, execute, is_running, settings

_FOCUS = re.compile(
    r"block \((\d+),(\d+),(\d+)\), thread \((\d+),(\d+),(\d+)\), device (\d+), sm (\d+), warp (\d+), lane (\d+)"
)
_WARP_ROW = re.compile(r"[* ] *(\d+) +0x[0-9a-f]+ +0x[0-9a-f]+ +(0x[0-9a-f]+) +\d+ +\((\d+),(\d+),(\d+)\)")
_WARP_HEADING = re.compile(r"Device (\d+) SM (\d+)")


class HardwareSlot(NamedTuple):
    """Says where a thread runs on the GPU."""

    device: int
    sm: int
    warp: int
    lane: int


class Focus(NamedTuple):
    block: Coords
    thread: Coords
    slot: HardwareSlot


class WarpRow(NamedTuple):
    slot: HardwareSlot
    pc: int
    block: Coords


def current() -> Focus | None:
    with tolerated(DebuggerError):
        if match := _FOCUS.search(execute("cuda block thread device sm warp lane")):
            x, y, z, thread_x, thread_y, thread_z, *slot = map(int, match.groups())
            return Focus((x, y, z), (thread_x, thread_y, thread_z), HardwareSlot(*slot))
    return None


def grid() -> str:
    """Return cuda-gdb's name for the launch in focus."""
    return execute("cuda grid").strip()


def require(in_condition: bool = False) -> Focus:
    if is_running() and not in_condition:  # gdb counts the program as running until it has decided to stop
        raise FaultError("The session is stuck or the program is running; see `fault status`.")
    focus = current()
    if focus is None:
        raise FaultError(
            "No GPU thread is in focus. Stop on one with `fault run`, or open a dump with `target cudacore`."
        )
    return focus


def _switch(command: str) -> tuple[Focus | None, str]:
    try:
        execute(command)
        problem = "cuda-gdb refused to switch to it"
    except DebuggerError as error:
        problem = "it is not on the GPU" if "Invalid coordinates" in error.text else str(error)
    return current(), problem


def to_slot(slot: HardwareSlot, any_lane: bool = False) -> Focus:
    command = f"cuda device {slot.device} sm {slot.sm} warp {slot.warp}"
    focus, problem = _switch(command if any_lane else f"{command} lane {slot.lane}")
    if focus is None or focus.slot != (slot._replace(lane=focus.slot.lane) if any_lane else slot):
        raise UnavailableError(problem)
    return focus


def to_thread(block: Coords, thread: Coords) -> Focus:
    focus = current()
    if focus is None or (focus.block, focus.thread) != (block, thread):
        focus, problem = _switch(f"cuda block {coords(block)} thread {coords(thread)}")
        if focus is None or (focus.block, focus.thread) != (block, thread):
            raise UnavailableError(problem)
    return focus


def warps() -> list[WarpRow]:
    """Return every resident warp."""
    rows, device, sm = [], 0, 0
    for line in execute("info cuda warps sm all").splitlines():
        if match := _WARP_HEADING.match(line):
            device, sm = int(match[1]), int(match[2])
        elif match := _WARP_ROW.match(line):
            block = int(match[3]), int(match[4]), int(match[5])
            rows.append(WarpRow(HardwareSlot(device, sm, int(match[1]), 0), int(match[2], 16), block))
    return rows


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Let the body move the focus, then put the focus and the selected frame back."""
    before, thread, level = current(), gdb.selected_thread(), 0
    with tolerated(DebuggerError):
        level = contained(lambda: gdb.selected_frame().level())
    with settings(READING):
        try:
            yield
        finally:
            with tolerated(UnavailableError):
                if before and before != current():
                    to_slot(before.slot)
                elif not before and thread and current():
                    execute(f"thread {thread.num}")
                if level:
                    execute(f"select-frame level {level}")
