"""Describe the warp in focus for the diagnosis."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Iterator

import gdb

from ..diagnosis.cause import STACK_TOP
from ..diagnosis.snapshot import ABSENT, ACTIVE, DIVERGED, EXITED, UNREADABLE, Memory, StackFrame, WarpSnapshot
from ..errors import UnavailableError
from ..names import demangle
from ..reports.model import Coords
from ..sass.instruction import SIZE
from . import focus, modules
from .calls import DebuggerError, contained, execute, integer, is_dump
from .lanes import GdbLane, Warp

_LANE_ROW = re.compile(r"[* ] *(\d+) +(\w+) +(0x[0-9a-f]+) +\((\d+),(\d+),(\d+)\) *(.*)")
_MAX_FRAMES = 32
_SANITIZER_STACK = 0x200  # it keeps more than this for itself, above the kernel's own stack


def _thread_at(number: int, size: Coords) -> Coords:
    return number % size[0], number // size[0] % size[1], number // (size[0] * size[1])


def read_lanes(warp: Warp, at: focus.Focus, absent: str) -> tuple[list[GdbLane], str | None]:
    """The warp's lanes, and the exception that flags them."""
    rows: dict[int, re.Match[str]] = {}
    try:
        rows = {int(row[1]): row for row in map(_LANE_ROW.match, execute("info cuda lanes").splitlines()) if row}
    except DebuggerError as error:
        absent = f"{UNREADABLE}, because {error}"
    size, thread = warp.block_size, at.thread
    first = thread[0] + size[0] * (thread[1] + size[1] * thread[2]) - at.seat.lane
    lanes = []
    for number in range(min(32, size[0] * size[1] * size[2] - first)):
        row = rows.get(number)
        state = {"active": ACTIVE, "divergent": DIVERGED}.get(row[2], absent) if row else absent
        lanes.append(
            GdbLane(
                warp, number, _thread_at(first + number, size), state, row and modules.outside_gate(int(row[3], 16))
            )
        )
    raised = [row[7].strip() for row in rows.values() if row[7].strip() not in ("None", "", "n/a")]
    return lanes, raised[0] if raised else None


def error_pc() -> int | None:
    try:
        return modules.outside_gate(integer("(unsigned long)$errorpc")) or None
    except DebuggerError:
        return None


def take(memory: Memory, whole_warp: bool = True, raised: WarpSnapshot | None = None) -> WarpSnapshot:
    """Without `whole_warp` only the lane in focus is looked at, which is safe inside a breakpoint's condition.

    `raised` is a warp with an exception. If this one has been through the same instruction, that is its subject too.
    """
    at = focus.require(in_condition=not whole_warp)
    warp, dump = Warp(at), is_dump()
    real_pc = contained(lambda: gdb.newest_frame().pc())
    pc = modules.outside_gate(real_pc) or real_pc
    own, exception = GdbLane(warp, at.seat.lane, at.thread, ACTIVE, pc), None
    lanes = [own]
    if whole_warp:
        lanes, exception = read_lanes(warp, at, ABSENT if dump else EXITED)
        lanes[own.number] = own = lanes[own.number] if lanes[own.number].pc else own
    site = (exception and error_pc()) or pc
    if raised and not exception and raised.was_passed_at(pc):
        site, exception = raised.pc, raised.exception
    snapshot = WarpSnapshot(
        "dump" if dump else "live", warp.grid, warp.block_size, list(lanes), own, [], site, exception, memory=memory
    )
    stack = list(_gdb_frames())
    snapshot.frames = _frames(stack, site) or [StackFrame(None, None, None)]
    with contextlib.suppress(UnavailableError, IndexError):
        cubin, section, _ = modules.place(contained(stack[-1].pc))
        warp.architecture = cubin.architecture
        snapshot.kernel = next(function for function in cubin.kernels_reaching(section) or cubin.functions)
        snapshot.parameters = cubin.parameters(snapshot.kernel) if snapshot.kernel.section == section else []
        if dump and not exception:
            snapshot.instrumented = (
                own.register("R1") + cubin.stack_size(snapshot.kernel) < STACK_TOP - _SANITIZER_STACK
            )
    try:
        snapshot.code = modules.code_at(site)
    except UnavailableError as error:
        snapshot.no_code = str(error)
    with contextlib.suppress(DebuggerError):  # void in older versions, and 0 with older drivers
        snapshot.shared_size = integer("$cuda_shared_memory_size") or None
    for lane in lanes if dump and not snapshot.instrumented else ():
        lane.state = EXITED if lane.state == ABSENT else lane.state
    return snapshot


def _gdb_frames() -> Iterator[gdb.Frame]:
    with contextlib.suppress(DebuggerError):
        frame: gdb.Frame | None = contained(gdb.newest_frame)
        for _ in range(_MAX_FRAMES):
            if frame is None:
                return
            yield frame
            frame = contained(frame.older)


def _frames(stack: list[gdb.Frame], site: int) -> list[StackFrame]:
    """gdb's frames where there are variables; the line table's chain of inlined calls where there are none."""
    found: list[StackFrame] = []
    for level, frame in enumerate(stack):
        with contextlib.suppress(UnavailableError):
            pc = contained(frame.pc)
            is_newest = pc == contained(stack[0].pc)
            chain, name, build = _from_line_table(site if is_newest else pc - SIZE)
            if build != "debug":
                found += chain if frame.type() != gdb.INLINE_FRAME else []
            elif is_newest and name != _from_line_table(pc)[1]:  # after an exception, the function has returned
                found += chain * (not level) + [_from_gdb(frame, level, chain)]
            else:
                described = _from_gdb(frame, level, chain)
                found.append(described._replace(line=chain[0].line) if not level and described.file else described)
    return found


def _from_line_table(pc: int) -> tuple[list[StackFrame], str | None, str]:
    cubin, section, offset = modules.place(pc)
    function = cubin.function_at(section, offset)
    name = demangle(function.name) if function else None
    chain = [
        StackFrame(demangle(row.function) if row.function else name, row.file.path, row.line, None, row.file.size)
        for row in cubin.lines.chain(section, offset)
    ]
    return chain or [StackFrame(name, None, None)], name, cubin.build


def _from_gdb(frame: gdb.Frame, level: int, chain: list[StackFrame]) -> StackFrame:
    where = contained(frame.find_sal)
    file = contained(where.symtab.fullname) if where.symtab else None
    sizes = (other.file_size for other in chain if os.path.basename(other.file or "") == os.path.basename(file or "?"))
    return StackFrame(contained(frame.name) or chain[-1].function, file, where.line or None, level, next(sizes, 0))
