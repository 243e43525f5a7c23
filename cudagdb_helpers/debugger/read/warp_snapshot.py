"""Makes a snapshot of the warp in focus, for the diagnosis."""

from __future__ import annotations

import re
from typing import Callable, NamedTuple

import gdb

from ...binary.cubin import Function, Parameter
from ...diagnosis.bounds.classify import STACK_TOP
from ...diagnosis.hangs.kernel_snapshot import number_of
from ...diagnosis.variables.snapshot import Lane, StackFrame, WarpSnapshot
from ...model.errors import UnavailableError, tolerated
from ...model.facts import Missing
from ...model.hangs import point_at
from ...model.kinds import Build, EvidenceKind, Kind, LaneState, Violation
from ...model.reports import Coords, Record
from ...sass.instruction import SIZE
from ...sass.windows import windows
from ..gdb_api import focus
from ..gdb_api.calls import DebuggerError, contained, execute, integer, is_dump
from ..gdb_api.lanes import GdbLane, Warp, constant_pointer
from ..process import Process
from .frames import from_line_table, gdb_frames, leading_to

_LANE_ROW = re.compile(r"[* ] *(\d+) +(\w+) +(0x[0-9a-f]+) +\((\d+),(\d+),(\d+)\) *(.*)")
_STATES = {"active": LaneState.ACTIVE, "divergent": LaneState.DIVERGED}
_SANITIZER_STACK = 0x200  # it keeps more than this for itself, above the kernel's own stack

_MAX_WARPS_TESTED = 24


class WarpGoneError(UnavailableError):
    """Says that the faulting warp has exited, leaving its exception to the next warp in its hardware slot."""

    def __init__(self, raised: Record) -> None:
        super().__init__("the warp that raised the exception has exited, and the one in focus only took its place")
        self.raised = raised


class _Kernel(NamedTuple):
    function: Function
    parameters: list[Parameter]
    stack_size: int
    architecture: int
    is_certain: bool  #: the backtrace reaches the kernel


def read_lanes(process: Process, warp: Warp, at: focus.Focus, absent: LaneState) -> tuple[list[GdbLane], str | None]:
    """Return the warp's lanes, and the exception that flags them. A lane that isn't listed gets the state `absent`."""
    rows: dict[int, re.Match[str]] = {}
    missing = None
    try:
        rows = {int(row[1]): row for row in map(_LANE_ROW.match, execute("info cuda lanes").splitlines()) if row}
    except DebuggerError as error:
        absent, missing = LaneState.UNREADABLE, Missing.after(error)
    size, lanes = warp.block_size, []
    first = number_of(at.thread, size) - at.slot.lane
    for number in range(min(32, size[0] * size[1] * size[2] - first)):
        row = rows.get(number)
        state = _STATES.get(row[2], absent) if row else absent
        pc = process.modules.outside_gate(int(row[3], 16)) if row else None
        lanes.append(GdbLane(warp, number, point_at(first + number, size), state, pc))
        lanes[-1].why_missing = missing
    raised = [row[7].strip() for row in rows.values() if row[7].strip() not in ("None", "", "n/a")]
    return lanes, raised[0] if raised else None


def error_pc(process: Process) -> int | None:
    with tolerated(DebuggerError):
        return process.modules.outside_gate(integer("(unsigned long)$errorpc")) or None
    return None


def take(process: Process, whole_warp: bool = True, raised: WarpSnapshot | None = None) -> WarpSnapshot:
    """Read the warp in focus, or without `whole_warp` only its lane, which is safe inside a breakpoint's condition.

    `raised` is a warp with an exception. If this one has been through the same instruction, that is its site too.
    """
    at = focus.require(in_condition=not whole_warp)
    warp, dump = Warp(at), is_dump()
    real_pc = contained(lambda: gdb.newest_frame().pc())
    pc = process.modules.outside_gate(real_pc) or real_pc
    own, exception = GdbLane(warp, at.slot.lane, at.thread, LaneState.ACTIVE, pc), None
    lanes = [own]
    if whole_warp:
        lanes, exception = read_lanes(process, warp, at, LaneState.ABSENT if dump else LaneState.EXITED)
        lanes[own.number] = own = lanes[own.number] if lanes[own.number].pc else own
    site_pc = (exception and error_pc(process)) or pc
    if Violation.named_in(exception) is Violation.ASSERT:
        site_pc = _call_before(process, site_pc)
    stack = list(gdb_frames())
    kernel = _kernel(process, stack)
    warp.architecture = kernel.architecture if kernel else 0
    is_sanitizers = dump and kernel is not None and _has_sanitizers_stack(own, kernel)
    in_patch = is_sanitizers and not _is_in_module(process, site_pc)
    site_pc = pc if in_patch else site_pc
    if exception and kernel and kernel.is_certain and _cannot_have_run(process, kernel.function, pc, site_pc):
        places = [frame.plain for frame in from_line_table(process, site_pc)[0]]
        raise WarpGoneError(Record(Kind.EXCEPTION.value, exception, problem=exception, frames=places))
    if raised and not exception and raised.was_passed_at(pc):
        site_pc, exception = raised.pc, raised.exception
    frames = leading_to(process, stack, site_pc) or [StackFrame(None, None, None)]
    evidence = EvidenceKind.DUMP if dump else EvidenceKind.LIVE
    snapshot = WarpSnapshot(evidence, warp.grid, warp.block_size, list(lanes), own, frames, site_pc, exception)
    snapshot.memory = process.memory()
    snapshot.instrumented, snapshot.in_patch = is_sanitizers and not exception, in_patch
    if kernel:
        snapshot.kernel, snapshot.parameters = kernel.function, kernel.parameters
    _add_code(process, snapshot)
    with tolerated(DebuggerError):  # void in older versions, and 0 with older drivers
        snapshot.shared_size = integer("$cuda_shared_memory_size") or None
    for lane in lanes if dump and not snapshot.instrumented else ():
        lane.state = LaneState.EXITED if lane.state is LaneState.ABSENT else lane.state
    return snapshot


def _call_before(process: Process, pc: int) -> int:
    """Return the place of the call that returns to this one, which may be on another line, or else this place."""
    with tolerated(UnavailableError):
        code = process.modules.code_at(pc)
        offset = code.offset(pc - SIZE)
        if offset is not None and (before := code.flow.at(offset)) and before.opcode == "CALL":
            return pc - SIZE
    return pc


def _kernel(process: Process, stack: list[gdb.Frame]) -> _Kernel | None:
    with tolerated(UnavailableError, IndexError):
        cubin, section, _ = process.modules.place(contained(stack[-1].pc))
        function = (cubin.kernels_reaching(section) or cubin.functions)[0]
        is_certain = function.section == section
        parameters = cubin.parameters(function) if is_certain else []
        return _Kernel(function, parameters, cubin.stack_size(function), cubin.architecture, is_certain)
    return None


def _cannot_have_run(process: Process, kernel: Function, pc: int, instruction: int) -> bool:
    """Return whether this warp can't have run the instruction: it has yet to start, or that is another kernel's."""
    with tolerated(UnavailableError):
        (cubin, section, _), (_, own_section, offset) = map(process.modules.place, (instruction, pc))
        owners = [function.name for function in cubin.functions if function.is_kernel and function.section == section]
        is_at_entry = (own_section, offset) == (kernel.section, kernel.start)
        return (is_at_entry and pc != instruction) or bool(owners and kernel.name not in owners)
    return False


def _has_sanitizers_stack(lane: GdbLane, kernel: _Kernel) -> bool:
    with tolerated(UnavailableError):
        return lane.register("R1") + kernel.stack_size < STACK_TOP - _SANITIZER_STACK
    return False


def _is_in_module(process: Process, pc: int) -> bool:
    with tolerated(UnavailableError):
        return bool(process.modules.place(pc))
    return False


def _add_code(process: Process, snapshot: WarpSnapshot) -> None:
    try:
        snapshot.build = Build.of(process.modules.place(snapshot.pc)[0].build)
        snapshot.code = process.modules.code_at(snapshot.pc)
    except UnavailableError as error:
        snapshot.no_code = str(error)
    if snapshot.code and (access := snapshot.access()) and access.space == "generic":
        with tolerated(DebuggerError):
            snapshot.windows = windows(snapshot.code.cubin.architecture, constant_pointer)


def threads_where(process: Process, snapshot: WarpSnapshot, test: Callable[[Lane], bool]) -> set[tuple[Coords, Coords]]:
    """Return the threads that pass a test, in the warps that are at a snapshot's instruction, from its block on."""
    is_there, own = snapshot.was_passed_at if snapshot.exception else lambda pc: pc == snapshot.pc, snapshot.focus.block
    rows = [row for row in focus.warps() if is_there(row.pc)]
    rows.sort(key=lambda row: (row.block[::-1] < own[::-1], row.block[::-1]))
    threads: set[tuple[Coords, Coords]] = set()
    with focus.kept():
        for row in rows[:_MAX_WARPS_TESTED]:
            with tolerated(UnavailableError):
                warp = Warp(at := focus.to_slot(row.slot, any_lane=True))
                warp.architecture = snapshot.code.cubin.architecture if snapshot.code else 0
                lanes, _ = read_lanes(process, warp, at, LaneState.EXITED)
                threads.update((lane.block, lane.thread) for lane in lanes if test(lane))
    return threads
