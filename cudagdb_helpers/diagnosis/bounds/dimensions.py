"""Finds which coordinate of an access is out of range, in a view, a strided array or the host's tensor."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Iterator

from ...model.access import AccessFinding, Dimension, Load, Overrun
from ...model.tensors import Tensor
from ..access.which_array import Element
from ..variables.evaluator import Scope

_NEAR = 256  # a tile or a block can reach this far beyond even a short dimension


def out_of_range(scope: Scope, element: Element) -> Dimension | None:
    array = element.candidate
    if array.view is None:
        return _by_strides(scope, element)
    for axis, size in zip(array.axes, array.view.shape):
        if not 0 <= axis.value < size:
            return Dimension(scope.show(axis.node), axis.value, 0, size - 1)
    return None


def _by_strides(scope: Scope, element: Element) -> Dimension | None:
    """Infer the dimensions from the strides, if those are the strides of a dense array of this length.

    Where coordinates don't start at 0, only the outermost can be tested, by taking the others to be in range.
    """
    index, length = element.index, element.length
    axes = sorted(element.candidate.axes, key=lambda axis: axis.stride or 0)
    strides = [axis.stride or 0 for axis in axes]
    if len(axes) < 2 or strides[0] < 1 or index is None or not length or 0 <= index < length:
        return None
    spans = list(zip(strides, (*strides[1:], length)))
    if any(outer % inner for inner, outer in spans) or len(set(strides)) < len(strides):
        return None
    ranges = [Dimension(scope.show(a.node), a.value, 0, outer // inner - 1) for a, (inner, outer) in zip(axes, spans)]
    if index == sum(axis.value * stride for axis, stride in zip(axes, strides)):
        return next((dimension for dimension in ranges if not 0 <= dimension.value <= dimension.high), None)
    low = axes[-1].value - index // strides[-1]
    return replace(ranges[-1], low=low, high=low + ranges[-1].high)


def place_in(access: AccessFinding) -> tuple[int, ...] | None:
    """Return the access's coordinates in the host's tensor. They add up to its address, and one at most is outside.

    An offset alone doesn't say which coordinate went wrong, since a position that runs off an inner dimension lands in
    the next row. So a loaded position is counted in its own dimension. Without one, an access gets coordinates only if
    it is just past the end, or within a row of the start.
    """
    tensor, address = access.tensor, access.address.value
    if tensor is None or address is None or access.wrap or not tensor.address:
        return None
    if (inside := tensor.element_at(address)) is not None:
        return inside
    if place := next(_by_loads(tensor, address, [step.load for step in access.history if step.load]), None):
        return place
    if address < tensor.address:
        return _just_before(tensor, address)
    plain = tensor.coordinates(address)
    outside = [(at, size) for at, size in zip(plain or (), tensor.shape) if at >= size]
    return plain if len(outside) == 1 and outside[0][0] < 2 * outside[0][1] + _NEAR else None


def _by_loads(tensor: Tensor, address: int, loads: list[Load]) -> Iterator[tuple[int, ...]]:
    for load, (n, size) in itertools.product(loads, enumerate(tensor.shape)):
        value, stride = int(load.value or 0), tensor.strides[n]
        is_position = load.step == stride or (not load.step and abs(value) < 2 * size)
        rest = tensor.element_at(address - value * stride) if is_position and not 0 <= value < size else None
        if rest and not rest[n]:
            yield (*rest[:n], value, *rest[n + 1 :])


def _just_before(tensor: Tensor, address: int) -> tuple[int, ...] | None:
    axes = [n for n, size in enumerate(tensor.shape) if size > 1 and tensor.strides[n] > 0]
    n = min(axes, key=tensor.strides.__getitem__, default=None)
    if n is None or (address - tensor.address) % tensor.strides[n]:
        return None
    at = (address - tensor.address) // tensor.strides[n]
    is_near = -at < tensor.shape[n] + (_NEAR if len(axes) == 1 else 0)
    return tuple(at if axis == n else 0 for axis in range(len(tensor.shape))) if is_near else None


def with_overrun(access: AccessFinding) -> AccessFinding:
    """Add the coordinate that is outside the host's tensor."""
    axes = zip(place_in(access) or (), access.tensor.shape, access.tensor.strides) if access.tensor else ()
    outside = (Overrun(at, stride, n) for n, (at, size, stride) in enumerate(axes) if not 0 <= at < size)
    return replace(access, overrun=next(outside, None))
