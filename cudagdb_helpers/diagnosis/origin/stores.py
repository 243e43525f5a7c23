"""Decides whether a lane is about to make the write that `fault origin` looks for, and describes that write."""

from __future__ import annotations

from typing import NamedTuple

from ...model.access import Derivation, Load, Step
from ...model.context import Store
from ...model.errors import UnavailableError, tolerated
from ...model.events import Launch
from ...model.stops import WatchedValue, Write
from ...recorder.timeline import Timeline
from ...sass.effects import REGISTER, following
from ...source.locate import Sources
from ..access.site import AccessSite
from ..access.which_expression import matched
from ..variables.snapshot import WarpSnapshot
from . import index_history, loads_in_code, which_operand


def addresses_of(element: WatchedValue, timeline: Timeline, launch: Launch) -> set[int]:
    """Return where the element may lie in this run: in each allocation of its size that the launch was given."""
    events = (timeline.allocation_of(word, launch, pooled=False) for word in launch.words.values() if word)
    blocks = (event.block for event in events if event)
    return {block.start + element.offset for block in blocks if block.size == element.allocation_size}


class Reached(NamedTuple):
    address: int  #: the element's
    stores_value: bool | None  #: None if what it stores is unknown


def reached(snapshot: WarpSnapshot, sources: Sources, write: Write, addresses: set[int]) -> Reached | None:
    """Return what the lane in focus is about to store to the element, or None if it stores elsewhere."""
    access = AccessSite.of(snapshot, sources, "global").read_address(snapshot.focus)
    start, size = access.address.value, access.size or 0
    for address in addresses if start is not None else ():
        at, stored = address - (start or 0), _stored(snapshot, size)
        if -write.element.size < at < size:
            is_whole = stored is not None and 0 <= at <= size - write.element.size
            value = int.from_bytes((stored or b"")[at : at + write.element.size], "little")
            return Reached(address, value == write.value if is_whole else None)
    return None


def _stored(snapshot: WarpSnapshot, size: int) -> bytes | None:
    """Return the bytes that the instruction stores. An atomic's are unknown, since they depend on the old ones."""
    instruction, access = snapshot.instruction, snapshot.access("global")
    if not instruction or not access or access.direction != "write" or size > 16:
        return None
    register, data = instruction.operands[-1], b""
    with tolerated(UnavailableError):
        while len(data) < size and REGISTER.match(register):
            data += snapshot.focus.register(register).to_bytes(4, "little")
            register = following(register)
        return bytes(size) if register == "RZ" else data[:size] or None
    return None


def _stored_register(snapshot: WarpSnapshot, byte: int) -> str | None:
    """Return the register that a store takes one of its bytes from."""
    register = snapshot.instruction.operands[-1] if snapshot.instruction else ""
    return following(register, max(byte, 0) // 4) if REGISTER.match(register) else None


def describe(snapshot: WarpSnapshot, sources: Sources, load: Load, address: int) -> Store:
    """Describe the write. `load` is the faulting launch's, and `address` is its element's place in this run."""
    lane = snapshot.focus
    site = matched(AccessSite.of(snapshot, sources, "global"), lane)
    access, scope, target = site.read(lane), site.scope, site.expression and site.expression.node
    statement = next((node for node in scope.nodes("assign") if node.children[0] == target), None)
    pointer, written = access.pointer, access.element.written
    is_from_base = pointer and pointer.is_complete and pointer.value == written.candidate.base
    before = address - load.offset - pointer.value if pointer and is_from_base else 0
    steps = index_history.of_value(scope, statement.children[1]) if statement else ()
    loads = index_history.operands_of(scope, statement.children[1]) if statement else []
    if not any(step.load for step in steps) and (
        register := _stored_register(snapshot, address - (access.address.value or 0))
    ):
        loads = loads_in_code.of_stored(site, access, register)
        steps = (*steps, *(Step(Derivation.OPERAND, load=each) for each in loads))
    text, name = scope.show(statement) if statement else None, written.candidate.name
    return Store(
        scope.frame.plain,
        lane.block,
        lane.thread,
        text,
        name,
        written.index,
        max(before, 0) or None,
        steps,
        which_operand.explaining(loads, load.value),
    )
