"""Works out what a barrier still waits for, and where the missing threads are."""

from __future__ import annotations

import re
from typing import Iterator

from ...model.errors import UnavailableError, tolerated
from ...model.facts import Fact, Missing, MissingError, WhyMissing
from ...model.hangs import BarrierState, Counted, Split, Wait
from ...model.reports import Frame
from ...sass.flow import ENTRY
from ...sass.instruction import WINDOW_MASK, Instruction
from ...sass.values import RegisterHistory
from ...source.locate import Sources
from ..location.device_frames import user_depth
from ..variables.snapshot import Code
from . import wait_kind
from .kernel_snapshot import LANES, KernelSnapshot, frames_at
from .polled_address import Imagined, registers_of
from .spin_loops import inputs_of, is_phase_check
from .wait_kind import Waiter

# From sm_90 an mbarrier is one word of negated counts. Each is given here as (first bit, width).
_EXPECTED, _BYTES, _PENDING = (1, 20), (21, 21), (43, 20)
_FIRST_ARCHITECTURE = 90
_BULK_UNIT = 16
_SYNCS = (Wait.BLOCK, Wait.WARP, Wait.CLUSTER)


def decode(word: int) -> BarrierState:
    expected, size, pending = (-(word >> at) % (1 << bits) for at, bits in (_EXPECTED, _BYTES, _PENDING))
    if not expected or pending > expected:
        raise MissingError(WhyMissing.BARRIER_NOT_INITIALIZED, hex(word))
    return BarrierState(expected, pending, size - (size >> _BYTES[1] - 1 << _BYTES[1]))


def _operand(registers: RegisterHistory, instruction: Instruction, operand: str) -> int:
    """Evaluate an operand that is a register, a number, or their sum in brackets."""
    parts = [part for part in operand.strip("[]").split("+") if not part.endswith("RZ")]
    if not all(re.fullmatch(r"-?0x[0-9a-f]+|U?R\d+", part) for part in parts):
        raise MissingError(WhyMissing.OPERAND_NOT_UNDERSTOOD, operand)
    return sum(int(part, 16) if "x" in part else registers.value(instruction.offset, part) for part in parts)


def _address(kernel: KernelSnapshot, waiter: Waiter, sources: Sources) -> int:
    check = waiter.point.instruction
    if check and is_phase_check(check) and not waiter.point.is_in_callee:
        with tolerated(UnavailableError):
            return _operand(registers_of(kernel, waiter), check, check.operands[1]) & WINDOW_MASK
    named = set(_shared_words_on_line(kernel, waiter, sources))
    if len(named) != 1:
        raise MissingError(WhyMissing.BARRIER_NOT_NAMED)
    return named.pop()


def _shared_words_on_line(kernel: KernelSnapshot, waiter: Waiter, sources: Sources) -> Iterator[int]:
    """Yield the addresses of the 8-byte shared variables that the user's line names."""
    level = user_depth(waiter.point.frames)
    frame = waiter.point.frames[level]
    source, lane = sources.get(frame.file, frame.file_size), kernel.lane(waiter.lane_group)
    nodes = source.nodes(frame.line, "name") if source and not source.changed else []
    for name in {node.label for node in nodes}:
        for depth in range(level, len(waiter.lane_group.stack) + level):
            with tolerated(UnavailableError):
                value = lane.variable(depth, name)
                if (
                    value.space == "shared"
                    and value.type.size == 8
                    and not value.is_pointer_like
                    and value.address is not None
                ):
                    yield value.address
                break


def state_of(kernel: KernelSnapshot, waiter: Waiter, sources: Sources) -> Fact[BarrierState]:
    try:
        if waiter.point.code and waiter.point.code.cubin.architecture < _FIRST_ARCHITECTURE:
            raise MissingError(WhyMissing.BARRIER_LAYOUT_UNKNOWN)
        data = kernel.lane(waiter.lane_group).read(_address(kernel, waiter, sources), 8, "shared")
        return Fact(decode(int.from_bytes(data, "little")))
    except UnavailableError as error:
        return Fact(why_missing=Missing.after(error))


def mbarrier(
    kernel: KernelSnapshot, waiter: Waiter, block: list[Waiter], state: Fact[BarrierState], sources: Sources
) -> Counted:
    place = waiter.point.wait, waiter.point.frame
    others = [other for other in block if (other.point.wait, other.point.frame) != place]
    announced = copied = None
    if state.value and state.value.pending_bytes and state.value.expected == 1:
        with tolerated(UnavailableError):
            announced, copied = _bytes_in_code(kernel, waiter)
    gone = wait_kind.exited(kernel, block)
    exits = wait_kind.exits_before(kernel, waiter) if gone else ()
    name = _name(kernel, waiter, sources)
    signallers = _signallers(waiter.point.code, name, sources) if name and waiter.point.code else ()
    return Counted(state, announced, copied, gone, wait_kind.groups(kernel, others), exits, name, signallers)


def _name(kernel: KernelSnapshot, waiter: Waiter, sources: Sources) -> str | None:
    """Return the object that the user's line waits on, with its subscript's value if the registers show that."""
    frame = waiter.point.frame
    source = sources.get(frame.file, line=frame.line)
    calls = source.nodes(frame.line, "call") if source and not source.changed else []
    waits = [call for call in calls if call.children and (len(calls) == 1 or "wait" in call.label.lower())]
    if source is None or len(waits) != 1:
        return None
    barrier = waits[0].children[-1 if waits[0].label.startswith(".") else 0]  # a method's object comes last
    barrier = barrier.children[0] if (barrier.kind, barrier.label) == ("unary", "&") else barrier
    if barrier.kind == "index" and barrier.children[1].kind in ("name", "member"):
        with tolerated(UnavailableError):
            return f"{source.show(barrier.children[0])}[{_position(kernel, waiter)}]"
    return source.show(barrier) if barrier.kind in ("name", "member", "index") else None


def _position(kernel: KernelSnapshot, waiter: Waiter) -> int:
    """Return the number that was multiplied by a barrier's size to make its address, unless the loop is unrolled."""
    registers, check, code = registers_of(kernel, waiter), waiter.point.instruction, waiter.point.code
    assert check and code
    copies = [op for op in code.flow.listing if is_phase_check(op) and _call_site(code, op) == waiter.point.frame]
    defined = (code.flow.definitions(check.offset, name) for name in inputs_of(check)[:1])
    scalings = [code.flow.at(at) for offsets in defined for at in offsets - {ENTRY}]
    if len({op.operands[1] for op in copies}) == len(scalings) == 1:
        (op,) = scalings
        if (op.operation, op.sources[1:2]) == ("IMAD", ("0x8",)) or (op.operation, op.sources[2:]) == ("LEA", ("0x3",)):
            return registers.value(op.offset, op.sources[0])
    raise MissingError(WhyMissing.BARRIER_NOT_NAMED)


def _call_site(code: Code, op: Instruction) -> Frame:
    frames = wait_kind.from_call_site(code, frames_at(code, op.offset))
    return frames[user_depth(frames)].plain


def _signallers(code: Code, name: str, sources: Sources) -> tuple[Frame, ...]:
    """Return the lines that arrive at a barrier, or at another of its array, under the same name."""
    arrivals = (op for op in code.flow.listing if op.opcode == "SYNCS" and "ARRIVE" in op.modifiers)
    found = []
    for frame in dict.fromkeys(_call_site(code, op) for op in arrivals):
        source = sources.get(frame.file, line=frame.line)
        if source and name.partition("[")[0] in map(source.show, source.nodes(frame.line, "name", "member")):
            found.append(frame)
    return tuple(found)


def _bytes_in_code(kernel: KernelSnapshot, waiter: Waiter) -> tuple[int | None, int | None]:
    """Return the bytes that the kernel tells the barrier to expect, if constant, and those of its only bulk copy."""
    code, lane = waiter.point.code, kernel.lane(waiter.lane_group)
    if code is None or any(op.opcode == "CALL" for op in code.flow.listing):
        return None, None
    registers, listing = RegisterHistory(code.flow, Imagined(lane, lane.block), None), code.flow.listing
    arrivals = [op for op in listing if op.opcode == "SYNCS" and "ARRIVE" in op.modifiers]
    announcing = [op for op in arrivals if not any(name.endswith("T0") for name in op.modifiers)]
    sizes = {_operand(registers, op, op.operands[-1]) for op in announcing}
    is_single = len(sizes) == 1 and not any("A0TR" in op.modifiers for op in announcing)
    copies = [op for op in listing if op.opcode in ("UBLKCP", "UTMALDG")]
    copied = None
    if len(copies) == 1 and copies[0].opcode == "UBLKCP":
        with tolerated(UnavailableError):
            copied = _operand(registers, copies[0], copies[0].operands[2]) * _BULK_UNIT
    return sizes.pop() if is_single else None, copied


def named_barrier(kernel: KernelSnapshot, waiter: Waiter, block: list[Waiter]) -> Counted | None:
    """Describe a `bar.sync id, count` that has too few threads, unless some may have arrived and moved on."""
    barrier, code = waiter.point.instruction, waiter.point.code
    if not (barrier and code and barrier.opcode == "BAR" and "SYNC" in barrier.modifiers):
        return None
    operands = barrier.operands
    if len(operands) != 2 or not all(operand.startswith("0x") for operand in operands):
        return None
    if any(other.opcode == "BAR" and "ARV" in other.modifiers for other in code.flow.listing):
        return None
    here = [other for other in block if other.point.instruction and other.point.instruction.operands == operands]
    expected, arrived = int(operands[1], 16), LANES * len({other.lane_group.first for other in here})
    if arrived >= expected:
        return None
    gone = wait_kind.exited(kernel, block)
    others = wait_kind.groups(kernel, (other for other in block if other not in here))
    exits = wait_kind.exits_before(kernel, waiter) if gone else ()
    return Counted(Fact(BarrierState(expected, expected - arrived, 0)), None, None, gone, others, exits)


def split(kernel: KernelSnapshot, block: list[Waiter]) -> tuple[Waiter, Split] | None:
    """Find a warp whose lanes wait at different places, or else a block whose warps wait at different barriers."""
    for first in dict.fromkeys(waiter.lane_group.first for waiter in block):
        lanes = [waiter for waiter in block if waiter.lane_group.first == first]
        if len(wait_kind.by_wait(lanes)) > 1:
            return _apart(kernel, lanes, is_one_warp=True)
    barriers = {(point.wait, point.instruction.operands[:1]) for _, point in block if point.instruction}
    if len(wait_kind.by_wait(block)) > 1 and len(barriers) > 1 and all(point.wait in _SYNCS for _, point in block):
        return _apart(kernel, block, is_one_warp=False)
    return None


def _apart(kernel: KernelSnapshot, waiters: list[Waiter], is_one_warp: bool) -> tuple[Waiter, Split]:
    here, *elsewhere = wait_kind.groups(kernel, waiters)
    return wait_kind.by_wait(waiters)[0][0], Split(here, tuple(elsewhere), is_one_warp)
