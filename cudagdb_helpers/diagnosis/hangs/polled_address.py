"""Finds the element that a loop polls, and the block that was to write it."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from functools import partial
from typing import Callable, Iterator, NoReturn

from ...model.errors import UnavailableError, tolerated
from ...model.facts import Fact, Missing, MissingError, WhyMissing
from ...model.hangs import Absent, Fate, Polled, Wait, Writer
from ...model.memory import is_device_pointer
from ...model.reports import Coords
from ...sass.arithmetic import signed
from ...sass.instruction import Access, Instruction, Term
from ...sass.values import RegisterHistory
from ...source.locate import Sources
from ..access.base_pointer import named
from ..access.executed import Executed
from ..access.which_array import Candidate, Measurement, rank
from ..variables.evaluator import Scope
from ..variables.snapshot import Code, Lane, WarpSnapshot
from . import locks
from .kernel_snapshot import KernelSnapshot, number_of, user_frame
from .wait_kind import Waiter, exits_before

_MAX_STORES = 200
_LOCKING_CALL = re.compile(r"atomic(?:CAS|Exch)\w*\((?:unsigned )?int\*")
_LOCKING_CALLS_ACCESS = Access("generic", "atomic", 4, (Term("R4", True, 1),), 0)


class Imagined:
    """Stands for the same thread of another block. It has no registers, only what follows from the launch."""

    def __init__(self, like: Lane, block: Coords) -> None:
        self._like, self._block = like, block

    def special(self, name: str) -> int:
        return self._block["XYZ".index(name[-1])] if name.startswith("CTAID.") else self._like.special(name)

    def constant(self, address: int) -> int:
        return self._like.constant(address)

    def register(self, name: str) -> NoReturn:
        raise MissingError(WhyMissing.NEEDS_ABSENT_THREAD)

    def read(self, address: int, size: int, space: str) -> NoReturn:
        raise MissingError(WhyMissing.NEEDS_EARLIER_MEMORY)


class _Spinning(RegisterHistory):
    """Reads a thread in a spin-wait loop. A register that the loop leaves alone is the same wherever it is caught."""

    def __init__(self, code: Code, lane: Lane, now: int, body: frozenset[int], poll: int) -> None:
        super().__init__(code.flow, lane, now)
        self._poll, self._written = poll, {name for at in body for name in code.flow.writes(at)}

    def _is_intact(self, register: str, since: int) -> bool:
        if register in self._written:
            return super()._is_intact(register, since)
        return self.flow.survives(register, since, self._poll)


def registers_of(kernel: KernelSnapshot, waiter: Waiter) -> RegisterHistory:
    """Return the registers as of the instruction that the thread waits on."""
    code = waiter.point.code
    if code is None or waiter.point.instruction is None:
        raise MissingError(WhyMissing.READ_IN_LIBRARY)
    now = None if waiter.point.is_in_callee else code.offset(waiter.lane_group.stack[0])
    lane, loop = kernel.lane(waiter.lane_group), waiter.point.loop
    if loop and now is not None:
        return _Spinning(code, lane, now, loop.body, waiter.point.instruction.offset)
    return RegisterHistory(code.flow, lane, now)


def _executed(kernel: KernelSnapshot, waiter: Waiter) -> Executed:
    """Return the polling access. In unoptimised code an atomic is a call, whose first argument is the address."""
    registers, poll, loop = registers_of(kernel, waiter), waiter.point.instruction, waiter.point.loop
    access = _LOCKING_CALLS_ACCESS if loop and _LOCKING_CALL.search(loop.callee) else poll and poll.access()
    if not (poll and access):
        raise MissingError(WhyMissing.READ_IN_LIBRARY)
    return Executed(registers, poll, access)


def read(kernel: KernelSnapshot, waiter: Waiter) -> Polled:
    """Return the polled address and its value."""
    try:
        registers, poll, access = _executed(kernel, waiter)
        address = registers.address(poll, access)
    except UnavailableError as error:
        return Polled(Fact(why_missing=Missing.after(error)))
    try:
        value = Fact(int.from_bytes(registers.machine.read(address, access.size, access.space), "little", signed=True))
    except UnavailableError as error:
        value = _last_read(poll, registers) or Fact(why_missing=Missing.after(error))
    is_swap = poll.opcode == "CALL" or bool({"CAS", "CAST", "EXCH"} & {*poll.modifiers})
    is_lock = access.direction == "atomic" and is_swap
    is_held = is_lock and locks.is_held(registers, poll, value.value)
    return Polled(Fact(address), value, access.space == "shared", is_lock=is_lock, is_held=is_held)


def _last_read(poll: Instruction, registers: RegisterHistory) -> Fact[int] | None:
    """Return what the loop's latest iteration read, if its register still has it."""
    if registers.now is None or registers.now == poll.offset or len(poll.results) != 1 or poll.predicate:
        return None
    with tolerated(UnavailableError):
        if registers.flow.definitions(registers.now, poll.results[0]) == {poll.offset}:
            return Fact(signed(registers.machine.register(poll.results[0])))
    return None


def explain(kernel: KernelSnapshot, waiter: Waiter, waiters: list[Waiter], polled: Polled, sources: Sources) -> Polled:
    """Add the element's name and its writer."""
    address = polled.address.value
    if address is None or polled.is_shared:
        return polled
    with tolerated(UnavailableError):
        polled = _named(kernel, waiter, polled, sources)
    point = waiter.point
    is_left_held = polled.is_held and _is_last_stop(waiter, waiters)
    if is_left_held and point.code and point.loop and (exits := locks.leaks(point.code, point.loop, sources)):
        return replace(polled, is_abandoned=True, exits=exits)
    if polled.is_lock:  # a store to it is in every block that takes it, so it doesn't say who is waited for
        return polled
    with tolerated(UnavailableError):
        code = kernel.code_at(waiter.lane_group.stack[-1])
        writes = _stores_to(address, code, kernel.lane(waiter.lane_group), kernel.grid)
        stores = [(store, block) for store, block in writes if store is not waiter.point.instruction]
        if len({block for _, block in stores}) == 1:
            store, block = stores[-1]
            writer = Writer(user_frame(code, store.offset), block, block and _fate(kernel, waiters, block))
            return replace(polled, writer=writer, exits=exits_before(kernel, waiter, store.offset))
    return polled


def _is_last_stop(waiter: Waiter, waiters: list[Waiter]) -> bool:
    """Return whether every block on the GPU waits in this loop, with its other threads at a barrier."""
    at_lock = {lane_group.block for lane_group, point in waiters if point.instruction is waiter.point.instruction}
    others = ((lane_group, point) for lane_group, point in waiters if point.instruction is not waiter.point.instruction)
    return all(lane_group.block in at_lock and point.wait in (Wait.BLOCK, Wait.REJOIN) for lane_group, point in others)


def absent(kernel: KernelSnapshot) -> Absent | None:
    """Return how many blocks are not on the GPU, and whether they have exited or have yet to start."""
    resident = {number_of(lane_group.block, kernel.grid) for lane_group in kernel.lane_groups}
    is_first_wave = kernel.fills_gpu and max(resident) == len(resident) - 1
    missing = math.prod(kernel.grid) - len(resident)
    return Absent(missing, Fate.NOT_STARTED if is_first_wave else Fate.EXITED) if missing else None


def _fate(kernel: KernelSnapshot, waiters: list[Waiter], block: Coords) -> Fate:
    """Return what has become of a block. Blocks start in order, for as long as there is room."""
    waits = {point.wait for lane_group, point in waiters if lane_group.block == block}
    if waits:
        return Fate.RUNNING if waits & {Wait.NOTHING, Wait.UNKNOWN} else Fate.WAITING
    is_later = number_of(block, kernel.grid) > number_of(kernel.lane_groups[-1].block, kernel.grid)
    return Fate.NOT_STARTED if is_later and kernel.fills_gpu else Fate.EXITED


def _named(kernel: KernelSnapshot, waiter: Waiter, polled: Polled, sources: Sources) -> Polled:
    """Add the kernel parameter that the polled address was computed from, and the index in it."""
    executed, code, lane = _executed(kernel, waiter), waiter.point.code, kernel.lane(waiter.lane_group)
    pointer, kernels = executed.base_pointer(), code.cubin.kernels_reaching(code.section) if code else []
    if not (code and len(kernels) == 1 and pointer and is_device_pointer(pointer.value or 0)):
        return polled
    warp = WarpSnapshot(kernel.evidence, kernel.grid, kernel.block_size, [lane], lane, [*waiter.point.frames], 0)
    warp.kernel, warp.parameters = kernels[0], code.cubin.parameters(kernels[0])
    base, name, item = named(Scope(warp, lane, 0, sources), pointer)[:3]
    size = executed.access.size
    index = rank([("base pointer", Candidate(name, base, size, width=1))], Measurement(executed.address(), size)).index
    if index is None or name is None or name.parameter is None or name.byte is not None:
        return polled
    # The index counts accesses, so it is the source's subscript only if the elements have their size.
    array = name.text if item and item.size == size else None
    return replace(polled, array=array, parameter=name.parameter, index=index)


def _stores_to(address: int, code: Code, lane: Lane, grid: Coords) -> Iterator[tuple[Instruction, Coords | None]]:
    """Yield each store that writes this address in some block, with that block, or None for every block."""
    accesses = ((store, access) for store in code.flow.listing for access in store.accesses)
    stores = [pair for pair in accesses if pair[1].direction != "read" and pair[1].space in ("global", "generic")]
    for store, access in stores[:_MAX_STORES]:
        written_by = partial(_address_in_block, code, lane, store, access)
        with tolerated(UnavailableError):
            yield from ((store, block) for block in _blocks_writing(address, written_by, lane.block, grid))


def _address_in_block(code: Code, lane: Lane, store: Instruction, access: Access, block: Coords) -> int:
    return RegisterHistory(code.flow, Imagined(lane, block), None).address(store, access)


def _blocks_writing(address: int, at: Callable[[Coords], int], own: Coords, grid: Coords) -> list[Coords | None]:
    """Solve a store's address `at(block)`, taken to be linear in `blockIdx`, for the block that writes here."""
    first = at((0, 0, 0))
    steps = [at(unit) - first for unit in ((1, 0, 0), (0, 1, 0), (0, 0, 1))]
    if not any(steps):
        return [None] if first == address else []
    left, block = address - first, list(own)
    for axis in sorted((axis for axis in range(3) if steps[axis]), key=lambda axis: (-abs(steps[axis]), -axis)):
        block[axis], left = divmod(left, steps[axis])
    solution = block[0], block[1], block[2]
    return [solution] if all(0 <= n < size for n, size in zip(solution, grid)) and at(solution) == address else []
