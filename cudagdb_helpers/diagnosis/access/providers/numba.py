"""A Numba array: a struct that holds its data pointer, shape and strides."""

from __future__ import annotations

from dataclasses import replace

from ....model.errors import UnavailableError, tolerated
from ....source.tree import Node
from ...variables.evaluator import Scope
from ..pointer_chain import pointer_value, source_name
from .view import ArrayView, Origin, Query, axes_of


def resolve(query: Query) -> ArrayView | None:
    scope, array, subscript = query.scope, query.access.base, query.access.subscript
    if not (scope.source and scope.source.python):
        return None
    view = ArrayView(array, subscript, source_name(scope, array))
    data = pointer_value(scope, array)
    if data is None or data.type.item is None:
        return view
    shape, strides = (_tuple(scope, array, member) for member in ("shape", "strides"))
    view = replace(
        view,
        base=data.integer(),
        item_size=data.type.item.size,
        item_name=data.type.item.name,
        shape=shape,
        strides=strides,
        origin=Origin(data.integer(), view.name),
    )
    if len(shape) == 1:
        is_measured = query.address is not None and strides and strides[0]
        index = ((query.address or 0) - data.integer()) // strides[0] if is_measured else None
        return replace(view, extent=shape[0], index=index)
    parts = subscript.children if subscript and subscript.kind == "tuple" else ()
    view = replace(view, axes=axes_of(scope, parts))
    for part, length in zip(parts, shape):
        if (given := scope.attempt(part)) and not -length <= given.integer() < length:
            return replace(view, subscript=part, index=given.integer(), extent=length)
    return view


def _tuple(scope: Scope, array: Node, member: str) -> tuple[int, ...]:
    with tolerated(UnavailableError):
        numbers = scope.evaluate(array).member(member)
        return tuple(numbers.item(n).integer() for n in range(numbers.type.length or 0))
    return ()
