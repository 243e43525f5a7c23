"""Describes what a load instruction read, in the source's terms. The compiler may load less than the whole element."""

from __future__ import annotations

from dataclasses import replace

from ...model.access import Load, Member
from ...model.errors import UnavailableError, tolerated
from ...sass import supposing
from ..access.base_pointer import Owners, named
from ..access.executed import Executed
from ..access.ranker import Candidate, Measurement, rank
from ..variables.evaluator import Scope
from ..variables.values import INT, STRUCT, Type

_WIDEST = 8


def load_by(executed: Executed, scope: Scope, owners: Owners) -> Load | None:
    """Return the load, if it reads one number through a kernel parameter."""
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
    data = scope.lane.read(start + load.offset, type.size or size, space)
    value = int.from_bytes(data, "little", signed=type.kind != INT or type.is_signed)
    return replace(load, value=value, address=start + load.offset)


def with_step(load: Load, executed: Executed | None) -> Load:
    """Add how far the address of the access `executed` moves for each unit of the loaded value."""
    if executed and load.address is not None and load.value is not None:
        with tolerated(UnavailableError):
            return replace(load, step=supposing.step(*executed, load.address, load.value))
    return load
