"""Finds the loads behind an index in the machine code, for when the source is absent or doesn't show them."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator

from ...binary.names import demangle, short_name
from ...binary.ownership import own_frames
from ...model.access import Derivation, Load, Member, PointerName, Real, Step
from ...model.errors import UnavailableError, tolerated
from ...model.facts import Missing
from ...model.memory import Memory
from ...model.reports import Frame
from ...sass import load_step
from ...sass.instruction import SIZE, Instruction
from ...sass.trace.registers import Trace, TracedLoad
from ..access.base_pointer import Owners, named
from ..access.executed import Executed
from ..access.site import AccessSite, LaneAccess
from ..access.which_array import Candidate, Measurement, rank
from ..variables.evaluator import Scope
from ..variables.values import INT, STRUCT, Type

_MAX_LOADS, _MAX_TRACED = 2, 6
_WIDEST = 8


def of_access(site: AccessSite, access: LaneAccess) -> Iterator[Step]:
    """Yield a step for each load that went into the address: by the lane's trace, or else by the code alone."""
    if trace := site.trace_of(access):
        yield from (Step(Derivation.FED, load=load) for load, _ in traced(site, trace)[:_MAX_TRACED])
        return
    executed = site.executed_by(access.lane)
    if executed is None or access.address.value is None:
        return
    registers = executed.registers
    for instruction in registers.index_loads(executed.instruction, executed.access)[:_MAX_LOADS]:
        try:
            load = _load_by(Executed(registers, instruction, instruction.accesses[0]), access.scope, site.owners)
        except UnavailableError as error:
            yield Step(Derivation.FED, why_missing=Missing.after(error))
            continue
        if load and _is_stored_over(load, instruction, executed):
            load = replace(load, value=None, is_stored_over=True)
        if load and load.value != access.base_pointer:
            yield Step(Derivation.FED, load=replace(load, frame=frame_of(site, instruction)))


def of_stored(site: AccessSite, access: LaneAccess, register: str) -> list[Load]:
    """Return the loads that went into the value which a store takes from a register."""
    code, kernel, instruction = site.snapshot.code, site.snapshot.kernel, site.snapshot.instruction
    if code and kernel and instruction and site.operand and kernel.section == code.section:
        with tolerated(UnavailableError):
            where = kernel.start, instruction, site.operand, access.address.value or 0
            trace = Trace.to_access(code.flow, access.lane, *where, register)
            return [load for load, _ in traced(site, trace)[:_MAX_TRACED]]
    return []


def traced(site: AccessSite, trace: Trace) -> list[tuple[Load, TracedLoad]]:
    """Return the numbers that a trace depends on, without the pointers that it took from tables."""
    memory, found = site.snapshot.memory, []
    for read in trace.loads():
        if read.size == _WIDEST and memory.allocation_of(read.value):
            continue
        load = None
        with tolerated(UnavailableError):
            load = _load_by(Executed(trace, read.op, read.op.accesses[0]), site.scope, site.owners)
        if load is None or not 0 <= read.address - (load.address or 0) < (load.size or 1):
            load = _in_its_buffer(read, memory)
        value = load.value if read.real is None else Real.of(read.real)
        found.append((replace(load, value=value, frame=frame_of(site, read.op)), read))
    return found


def _in_its_buffer(read: TracedLoad, memory: Memory) -> Load:
    """Return a load as an element of its allocation, for when no parameter is its pointer."""
    buffer = memory.allocation_of(read.address)
    start = buffer.start if buffer and not (read.address - buffer.start) % read.size else read.address
    position = (read.address - start) // read.size
    return Load(PointerName(address=start), position, read.value, read.address, read.size, "global")


def _is_stored_over(load: Load, loading: Instruction, site: Executed) -> bool:
    """Return whether the lane has written the element since it read it, so that memory now holds another value."""
    between = site.registers.flow.listing[loading.offset // SIZE : site.instruction.offset // SIZE]
    for store, access in ((op, access) for op in between for access in op.accesses if access.direction != "read"):
        with tolerated(UnavailableError):
            if 0 <= (load.address or 0) - Executed(site.registers, store, access).address() < access.size:
                return True
    return False


def frame_of(site: AccessSite, instruction: Instruction) -> Frame | None:
    """Return an instruction's innermost line in the user's code."""
    code, kernel = site.snapshot.code, site.snapshot.frames[-1].function
    rows = code.cubin.lines.chain(code.section, instruction.offset) if code else ()
    frames = [Frame(demangle(row.function) if row.function else kernel, row.file.path, row.line) for row in rows]
    return next((frame._replace(function=short_name(frame.function)) for frame in own_frames(frames)), None)


def _load_by(executed: Executed, scope: Scope, owners: Owners) -> Load | None:
    """Return the load with the value that is in memory now, if it reads one number through a kernel parameter."""
    if (read := element_read_by(executed, scope, owners)) is None:
        return None
    load, type = read
    data = scope.lane.read(load.address or 0, type.size or executed.access.size, load.space)
    return replace(load, value=int.from_bytes(data, "little", signed=type.kind != INT or type.is_signed))


def element_read_by(executed: Executed, scope: Scope, owners: Owners) -> tuple[Load, Type] | None:
    """Return such a load without its value, and the type that it reads."""
    size, space = executed.access.size, executed.access.space
    pointer = executed.base_pointer(scope.snapshot.memory)
    if pointer is None or pointer.parameter is None or not pointer.value or size > _WIDEST:
        return None
    start, name, item = owners.named(named(scope, pointer))[:3]
    assert name
    declared = item if item and (item.size or 0) >= size else None
    # Bytes are counted where the load's size is known not to be the element's.
    is_cast = bool(item and not declared and (item.size or executed.scale() not in (None, size)))
    offers = [("declared type", Candidate(name, start, declared.size))] if declared else []
    offers.append(("load's size", Candidate(replace(name, is_cast=name.is_cast or is_cast), start, size)))
    element = rank(offers, Measurement(executed.address(), size))
    array, position = element.candidate, element.index
    assert array.name and array.item_size and position is not None and element.byte_offset is not None
    byte, type = element.byte_offset % array.item_size, declared or Type(INT, "", size)
    member = Member("", byte, size) if is_cast else None
    if type.kind == STRUCT:
        if not (part := scope.layouts.part_at(type, byte)) or (part.type.size or 0) < size:
            return None
        type, member = part.type, Member(part.path, byte, array.item_size)
    load = Load(array.name, position, None, None, type.size, space, None, member)
    return replace(load, address=start + load.offset), type


def with_step(load: Load, site: AccessSite, access: LaneAccess) -> Load:
    """Add how far the access's address moves for each unit of the loaded value."""
    executed, step = site.executed_by(access.lane), None
    if not executed or load.address is None or load.value is None or isinstance(load.value, Real):
        return load
    with tolerated(UnavailableError):
        step = load_step.step(*executed, load.address, load.value)
    if step is None and (trace := site.trace_of(access)):
        step = next(
            (trace.step_of(read, executed.access) for read in trace.loads() if read.address == load.address), None
        )
    return replace(load, step=step)
