"""What a load instruction read, in the source's terms. The compiler may load less than the whole element."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ...model.access import Load, Member
from ...model.errors import UnavailableError, tolerated
from ...sass import supposing
from ..access.owner_object import Holders
from ..access.pointer_chain import declared_base
from ..access.providers.machine import Executed
from ..access.providers.view import Origin
from ..variables.evaluator import Scope
from ..variables.values import INT, STRUCT, Type

_WIDEST = 8


class _Number(NamedTuple):
    """One among an array's elements, or their members."""

    position: int
    type: Type
    member: Member | None = None


def load_by(executed: Executed, scope: Scope, holders: Holders) -> Load | None:
    """None unless it reads one number through a kernel's parameter."""
    registers, instruction, access = executed
    roots = [root for root in registers.roots(instruction, access) if root.parameter is not None and root.value]
    if len(roots) != 1 or access.size > _WIDEST:
        return None
    start, (name, item) = roots[0].value or 0, declared_base(scope, roots[0])
    if holder := holders.of(Origin(start, name, roots[0].parameter)):
        name, item = holder.pointer_name, holder.item
    offset = registers.address(instruction, access) - start
    is_known = item and item.size and item.size >= access.size
    number = _declared(scope, item, offset) if item and is_known else _undeclared(executed, item, offset)
    if number and number.member and not is_known:
        name = replace(name, is_cast=True)
    if number is None or not number.type.size or number.type.size < access.size:
        return None
    size, member = number.type.size, number.member
    address = start + (number.position * member.item_size + member.byte if member else offset - offset % size)
    is_signed = number.type.kind != INT or number.type.is_signed
    value = int.from_bytes(scope.lane.read(address, size, access.space), "little", signed=is_signed)
    return Load(name, number.position, value, address, size, access.space, None, member)


def with_step(load: Load, executed: Executed) -> Load:
    """`executed` is the access whose address the value went into."""
    if load.address is not None and load.value is not None:
        with tolerated(UnavailableError):
            return replace(load, step=supposing.step(*executed, load.address, load.value))
    return load


def _declared(scope: Scope, item: Type, offset: int) -> _Number | None:
    assert item.size
    position, byte = divmod(offset, item.size)
    if item.kind != STRUCT:
        return _Number(position, item)
    part = scope.layouts.part_at(item, byte)
    return part and _Number(position, part.type, Member(part.path, byte, item.size))


def _undeclared(executed: Executed, item: Type | None, offset: int) -> _Number:
    """The instruction's size is taken for the element's, unless the type or the index's scale says otherwise."""
    registers, instruction, access = executed
    position, byte = divmod(offset, access.size)
    is_other_size = item and (item.size or registers.scale(instruction, access) not in (None, access.size))
    return _Number(position, Type(INT, "", access.size), Member("", byte, access.size) if is_other_size else None)
