"""The element that a loop polls, and the block that was to write it."""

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
    """A thread like this one in another block, which has no registers: only what follows from the launch is known."""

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


def registers_of(scene: KernelSnapshot, waiter: Waiter) -> RegisterHistory:
    """For the instruction that the thread waits on."""
    code = waiter.point.code
    if code is None or waiter.point.instruction is None:
        raise MissingError(WhyMissing.READ_IN_LIBRARY)
    now = None if waiter.point.is_in_callee else code.offset(waiter.strand.stack[0])
    return RegisterHistory(code.flow, scene.lane(waiter.strand), now)


def _access(waiter: Waiter) -> Access | None:
    """In unoptimised code an atomic is a call, whose first argument is the address."""
    one, loop = waiter.point.instruction, waiter.point.loop
    if loop and _LOCKING_CALL.search(loop.callee):
        return Access("generic", "atomic", 4, (Term("R4", True, 1),), 0)
    return one.access() if one else None


def read(scene: KernelSnapshot, waiter: Waiter) -> Polled:
    one = waiter.point.instruction
    try:
        registers, access = registers_of(scene, waiter), _access(waiter)
        if one is None or access is None:
            raise MissingError(WhyMissing.READ_IN_LIBRARY)
        address = registers.address(one, access)
    except UnavailableError as error:
        return Polled(Fact(gap=Missing.after(error)))
    try:
        value = Fact(int.from_bytes(registers.machine.read(address, access.size, access.space), "little", signed=True))
    except UnavailableError as error:
        value = _last_read(waiter, registers) or Fact(gap=Missing.after(error))
    is_lock = access.direction == "atomic" and (
        one.opcode == "CALL" or bool({"CAS", "CAST", "EXCH"} & {*one.modifiers})
    )
    return Polled(Fact(address), value, access.space == "shared", is_lock=is_lock)


def _last_read(waiter: Waiter, registers: RegisterHistory) -> Fact[int] | None:
    """What the loop's latest pass found, if its register still has it."""
    one, now, flow = waiter.point.instruction, registers.now, registers.flow
    if one is None or now is None or now == one.offset or len(one.results) != 1 or one.guard:
        return None
    with tolerated(UnavailableError):
        if flow.definitions(now, one.results[0]) == {one.offset}:
            return Fact(signed(registers.machine.register(one.results[0])))
    return None


def explain(scene: KernelSnapshot, waiter: Waiter, everyone: list[Waiter], polled: Polled, sources: Sources) -> Polled:
    """Add the element's name and its writer."""
    address = polled.address.value
    if address is None or polled.is_shared:
        return polled
    with tolerated(UnavailableError):
        polled = _named(scene, waiter, polled, sources)
    with tolerated(UnavailableError):
        code = scene.code_at(waiter.strand.stack[-1])
        found = list(_stores_to(scene, code, waiter, address))
        if len({block for _, block in found}) == 1:
            store, block = found[-1]
            writer = Writer(own_frame(code, store.offset), block, block and _fate(scene, everyone, block))
            return replace(polled, writer=writer, exits=exits_before(scene, waiter, store.offset))
    return polled


def absent(scene: KernelSnapshot) -> Absent | None:
    resident = {number_of(strand.block, scene.grid) for strand in scene.strands}
    is_first_wave = scene.fills_gpu and max(resident) == len(resident) - 1
    missing = scene.blocks - len(resident)
    return Absent(missing, Fate.NOT_STARTED if is_first_wave else Fate.EXITED) if missing else None


def _fate(scene: KernelSnapshot, everyone: list[Waiter], block: Coords) -> Fate:
    """Blocks start in order, and for as long as there is room."""
    waits = {point.wait for strand, point in everyone if strand.block == block}
    if waits:
        return Fate.RUNNING if waits & {Wait.NOTHING, Wait.UNKNOWN} else Fate.WAITING
    is_later = number_of(block, scene.grid) > number_of(scene.strands[-1].block, scene.grid)
    return Fate.NOT_STARTED if is_later and scene.fills_gpu else Fate.EXITED


def _named(scene: KernelSnapshot, waiter: Waiter, polled: Polled, sources: Sources) -> Polled:
    """Add the kernel parameter that the polled address was computed from, and the index in it."""
    code, instruction, access = waiter.point.code, waiter.point.instruction, _access(waiter)
    assert code and instruction and access
    pointer = Executed(registers_of(scene, waiter), instruction, access).base_pointer()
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
    """A subscript of a pointer to a struct would count in other units than the access does."""
    scalars = ("int", "unsigned", "long", "short", "char", "bool", "float", "double", "size_t")
    return any(word in scalars or word.startswith(("int", "uint")) for word in declared.replace("*", " ").split())


def _stores_to(
    scene: KernelSnapshot, code: Code, waiter: Waiter, address: int
) -> Iterator[tuple[Instruction, Coords | None]]:
    """Each store whose address is this one in some block, with that block. None stands for every block."""
    lane = scene.lane(waiter.strand)
    stores = [(one, a) for one in code.flow.listing for a in one.accesses if a.direction != "read"]
    for store, access in [pair for pair in stores if pair[1].space in ("global", "generic")][:_MAX_STORES]:
        if store is not waiter.point.instruction:
            with tolerated(UnavailableError):
                yield from ((store, block) for block in _blocks_writing(scene, code, lane, store, access, address))


def _blocks_writing(
    scene: KernelSnapshot, code: Code, lane: Lane, store: Instruction, access: Access, address: int
) -> Iterator[Coords | None]:
    def written_by(block: Coords) -> int:
        return RegisterHistory(code.flow, Imagined(lane, block), None).address(store, access)

    origin = written_by((0, 0, 0))
    steps = [written_by(unit) - origin for unit in ((1, 0, 0), (0, 1, 0), (0, 0, 1))]
    if not any(steps):
        yield from [None] * (origin == address)
        return
    left, block = address - origin, list(lane.block)
    for axis in sorted((axis for axis in range(3) if steps[axis]), key=lambda axis: (-abs(steps[axis]), -axis)):
        block[axis], left = divmod(left, steps[axis])
    found = block[0], block[1], block[2]
    if all(0 <= at < size for at, size in zip(found, scene.grid)) and written_by(found) == address:
        yield found
