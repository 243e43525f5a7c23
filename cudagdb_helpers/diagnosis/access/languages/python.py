"""Reads the arrays of kernels that are written in Python, with Triton or Numba."""

from __future__ import annotations

from dataclasses import replace

from ....model.errors import UnavailableError, tolerated
from ....source.python.triton_calls import is_call
from ....source.tree import Node
from ...variables.evaluator import Scope
from ..base_pointer import NamedPointer
from ..pointer_chain import pointer_value, source_name, triton_item
from ..which_array import Candidate
from .source_array import Query, SourceArray, axes_of


def read_triton(query: Query) -> SourceArray | None:
    """Read `tl.load(pointer + offsets)` and its like. The pointer's type comes from the launch, not the source."""
    scope, access = query.scope, query.access
    if not (scope.source and scope.source.python and is_call(access.node)):
        return None
    name, base = source_name(scope, access.base), pointer_value(scope, access.base)
    array = Candidate(name, pointer=access.base, subscript=access.subscript)
    item = triton_item(dict(scope.snapshot.inspection.passed).get(name.text or "", ""))
    return SourceArray(replace(array, base=base.integer(), item_size=item.size if item else None) if base else array)


def read_numba(query: Query) -> SourceArray | None:
    """Read a Numba array, which is a struct that holds its data pointer, shape and strides."""
    scope, node, subscript = query.scope, query.access.base, query.access.subscript
    if not (scope.source and scope.source.python):
        return None
    array, data = Candidate(source_name(scope, node), pointer=node, subscript=subscript), pointer_value(scope, node)
    if data is None or data.type.item is None:
        return SourceArray(array)
    shape, strides = (_integers(scope, node, member) for member in ("shape", "strides"))
    array = replace(array, base=data.integer(), item_size=data.type.item.size, item_name=data.type.item.name)
    pointer = NamedPointer(data.integer(), array.name)
    if len(shape) == 1:
        return SourceArray(replace(array, extent=shape[0], stride=strides[0] if strides else None), pointer=pointer)
    array = replace(array, axes=axes_of(scope, subscript.children if subscript and subscript.kind == "tuple" else ()))
    return SourceArray(array, dimension_out_of_range(array, shape, strides), pointer)


def dimension_out_of_range(array: Candidate, shape: tuple[int, ...], strides: tuple[int, ...]) -> Candidate | None:
    """Return the first dimension whose coordinate is out of range. A negative coordinate counts from the end."""
    axes = list(zip(array.axes, shape, strides))
    reached = sum((axis.value + length if axis.value < 0 else axis.value) * stride for axis, length, stride in axes)
    for (node, value, _), length, stride in axes:
        if not -length <= value < length:
            offset = reached - value * stride
            return replace(array, subscript=node, stated_index=value, extent=length, stride=stride, offset=offset)
    return None


def _integers(scope: Scope, array: Node, member: str) -> tuple[int, ...]:
    with tolerated(UnavailableError):
        numbers = scope.evaluate(array).member(member)
        return tuple(numbers.item(n).integer() for n in range(numbers.type.length or 0))
    return ()
