"""Finds the element that a loop polls, and the block that was to write it."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Iterator, NoReturn

from ...binary.cubin import Parameter
from ...model.access import PointerName
from ...model.errors import UnavailableError, tolerated
from ...model.facts import Fact, Missing, MissingError, WhyMissing
from ...model.hangs import Absent, Fate, Polled, Wait, Writer
from ...model.memory import is_device_pointer
from ...model.reports import Coords
from ...sass.arithmetic import signed
from ...sass.instruction import Access, Instruction, Term
from ...sass.values import RegisterHistory
from ...source.locate import Sources
from ..access.executed import Executed
from ..access.ranker import Candidate, Measurement, rank
from ..variables.snapshot import Code, Lane
from .kernel_snapshot import KernelSnapshot, number_of, own_frame
from .thread_groups import exits_before
from .wait_kind import Waiter

_MAX_STORES = 200
_LOCKING_CALL = re.compile(r"atomic(?:CAS|Exch)\w*\((?:unsigned )?int\*")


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


def registers_of(snapshot: KernelSnapshot, waiter: Waiter) -> RegisterHistory:
    """Return the registers as of the instruction that the thread waits on."""
    code = waiter.point.code
    if code is None or waiter.point.instruction is None:
        raise MissingError(WhyMissing.READ_IN_LIBRARY)
    now = None if waiter.point.is_in_callee else code.offset(waiter.strand.stack[0])
    return RegisterHistory(code.flow, snapshot.lane(waiter.strand), now)


def _access(waiter: Waiter) -> Access | None:
    """Return the polling access. In unoptimised code an atomic is a call, whose first argument is the address."""
    instruction, loop = waiter.point.instruction, waiter.point.loop
    if loop and _LOCKING_CALL.search(loop.callee):
        return Access("generic", "atomic", 4, (Term("R4", True, 1),), 0)
    return instruction.access() if instruction else None


def read(snapshot: KernelSnapshot, waiter: Waiter) -> Polled:
    """Return the polled address and its value."""
    instruction = waiter.point.instruction
    try:
        registers, access = registers_of(snapshot, waiter), _access(waiter)
        if instruction is None or access is None:
            raise MissingError(WhyMissing.READ_IN_LIBRARY)
        address = registers.address(instruction, access)
    except UnavailableError as error:
        return Polled(Fact(gap=Missing.after(error)))
    try:
        value = Fact(int.from_bytes(registers.machine.read(address, access.size, access.space), "little", signed=True))
    except UnavailableError as error:
        value = _last_read(waiter, registers) or Fact(gap=Missing.after(error))
    is_lock = access.direction == "atomic" and (
        instruction.opcode == "CALL" or bool({"CAS", "CAST", "EXCH"} & {*instruction.modifiers})
    )
    return Polled(Fact(address), value, access.space == "shared", is_lock=is_lock)


def _last_read(waiter: Waiter, registers: RegisterHistory) -> Fact[int] | None:
    """Return what the loop's latest iteration read, if its register still has it."""
    instruction, now, flow = waiter.point.instruction, registers.now, registers.flow
    if (
        instruction is None
        or now is None
        or now == instruction.offset
        or len(instruction.results) != 1
        or instruction.guard
    ):
        return None
    with tolerated(UnavailableError):
        if flow.definitions(now, instruction.results[0]) == {instruction.offset}:
            return Fact(signed(registers.machine.register(instruction.results[0])))
    return None


def explain(
    snapshot: KernelSnapshot, waiter: Waiter, everyone: list[Waiter], polled: Polled, sources: Sources
) -> Polled:
    """Add the element's name and its writer."""
    address = polled.address.value
    if address is None or polled.is_shared:
        return polled
    with tolerated(UnavailableError):
        polled = _named(snapshot, waiter, polled, sources)
    with tolerated(UnavailableError):
        code = snapshot.code_at(waiter.strand.stack[-1])
        stores = list(_stores_to(snapshot, code, waiter, address))
        if len({block for _, block in stores}) == 1:
            store, block = stores[-1]
            writer = Writer(own_frame(code, store.offset), block, block and _fate(snapshot, everyone, block))
            return replace(polled, writer=writer, exits=exits_before(snapshot, waiter, store.offset))
    return polled


def absent(snapshot: KernelSnapshot) -> Absent | None:
    """Return how many blocks are not on the GPU, and whether they have exited or have yet to start."""
    resident = {number_of(strand.block, snapshot.grid) for strand in snapshot.strands}
    is_first_wave = snapshot.fills_gpu and max(resident) == len(resident) - 1
    missing = snapshot.blocks - len(resident)
    return Absent(missing, Fate.NOT_STARTED if is_first_wave else Fate.EXITED) if missing else None


def _fate(snapshot: KernelSnapshot, everyone: list[Waiter], block: Coords) -> Fate:
    """Return what has become of a block. Blocks start in order, for as long as there is room."""
    waits = {point.wait for strand, point in everyone if strand.block == block}
    if waits:
        return Fate.RUNNING if waits & {Wait.NOTHING, Wait.UNKNOWN} else Fate.WAITING
    is_later = number_of(block, snapshot.grid) > number_of(snapshot.strands[-1].block, snapshot.grid)
    return Fate.NOT_STARTED if is_later and snapshot.fills_gpu else Fate.EXITED


def _named(snapshot: KernelSnapshot, waiter: Waiter, polled: Polled, sources: Sources) -> Polled:
    """Add the kernel parameter that the polled address was computed from, and the index in it."""
    code, instruction, access = waiter.point.code, waiter.point.instruction, _access(waiter)
    assert code and instruction and access
    pointer = Executed(registers_of(snapshot, waiter), instruction, access).base_pointer()
    kernels = code.cubin.kernels_reaching(code.section)
    parameters = code.cubin.parameters(kernels[0]) if len(kernels) == 1 else []
    offers = [
        (
            "base pointer",
            Candidate(_name_of(parameter, parameters, waiter, sources), pointer.value, access.size, width=1),
        )
        for parameter in parameters
        if pointer
        and (parameter.address, parameter.size) == (pointer.parameter, 8)
        and is_device_pointer(pointer.value or 0)
    ]
    element = rank(offers, Measurement(polled.address.value, access.size))
    name = element.candidate.name
    return replace(polled, array=name.text, parameter=name.parameter, index=element.index) if name else polled


def _name_of(parameter: Parameter, parameters: list[Parameter], waiter: Waiter, sources: Sources) -> PointerName:
    kernel = waiter.point.frames[-1]
    source = sources.get(kernel.file, kernel.file_size)
    signature = source.function(source.start_of(kernel.line + 1) - 2) if source and kernel.line else None
    declared = signature.parameters if signature and source and not source.changed else []
    is_same = len(declared) == len(parameters) and _is_scalar_pointer(declared[parameter.ordinal].type)
    return PointerName(declared[parameter.ordinal].name if is_same else None, parameter.ordinal)


def _is_scalar_pointer(declared: str) -> bool:
    """Return whether a type points to numbers. A struct's subscript counts in other units than the access."""
    scalars = ("int", "unsigned", "long", "short", "char", "bool", "float", "double", "size_t")
    return any(word in scalars or word.startswith(("int", "uint")) for word in declared.replace("*", " ").split())


def _stores_to(
    snapshot: KernelSnapshot, code: Code, waiter: Waiter, address: int
) -> Iterator[tuple[Instruction, Coords | None]]:
    """Yield each store that writes this address in some block, with that block, or None for every block."""
    lane = snapshot.lane(waiter.strand)
    stores = [
        (instruction, operand)
        for instruction in code.flow.listing
        for operand in instruction.accesses
        if operand.direction != "read"
    ]
    for store, access in [pair for pair in stores if pair[1].space in ("global", "generic")][:_MAX_STORES]:
        if store is not waiter.point.instruction:
            with tolerated(UnavailableError):
                yield from ((store, block) for block in _blocks_writing(snapshot, code, lane, store, access, address))


def _blocks_writing(
    snapshot: KernelSnapshot, code: Code, lane: Lane, store: Instruction, access: Access, address: int
) -> Iterator[Coords | None]:
    """Solve the store's address, which is taken to be linear in `blockIdx`, for the block that writes here."""

    def written_by(block: Coords) -> int:
        return RegisterHistory(code.flow, Imagined(lane, block), None).address(store, access)

    first = written_by((0, 0, 0))
    steps = [written_by(unit) - first for unit in ((1, 0, 0), (0, 1, 0), (0, 0, 1))]
    if not any(steps):
        if first == address:
            yield None
        return
    left, block = address - first, list(lane.block)
    for axis in sorted((axis for axis in range(3) if steps[axis]), key=lambda axis: (-abs(steps[axis]), -axis)):
        block[axis], left = divmod(left, steps[axis])
    solution = block[0], block[1], block[2]
    if all(0 <= at < size for at, size in zip(solution, snapshot.grid)) and written_by(solution) == address:
        yield solution
