"""Finds which coordinate of an access is out of range, in a view, a strided array or the host's tensor."""

from __future__ import annotations

from dataclasses import replace

from ...model.access import Dimension, Overrun
from ...model.context import Inspection, Tensor
from ...model.findings import Finding
from ..access.which_array import Element
from ..variables.evaluator import Scope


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


def place_in(tensor: Tensor, finding: Finding) -> tuple[int, ...] | None:
    """Return the access's coordinates, which always add up to its address.

    A loaded position that runs off an inner dimension lands in the next row, but it is counted in its own dimension.
    """
    address = finding.access.address.value if finding.access else None
    plain = _coordinates(tensor, address)
    if address is None or plain is None or _is_inside(tensor, plain):
        return plain
    for value in (load.value for load in finding.loads if load.value):
        for n, (size, stride) in enumerate(zip(tensor.shape, tensor.strides)):
            is_just_outside = not 0 <= value < size and abs(value) < 2 * size
            rest = _coordinates(tensor, address - value * stride) if is_just_outside else None
            if rest and not rest[n] and _is_inside(tensor, rest):
                return (*rest[:n], value, *rest[n + 1 :])
    return plain


def _is_inside(tensor: Tensor, coordinates: tuple[int, ...]) -> bool:
    return all(0 <= at < size for at, size in zip(coordinates, tensor.shape))


def with_overrun(finding: Finding, inspection: Inspection) -> Finding:
    """Add the coordinate that is outside the host's tensor, if exactly one is."""
    access = finding.access
    pointer = access and (access.array.base or access.base_pointer)
    tensor = next((tensor for tensor in inspection.tensors if tensor.address == pointer), None)
    if not access or not tensor:
        return finding
    axes = zip(place_in(tensor, finding) or (), tensor.shape, tensor.strides)
    outside = [Overrun(at, stride) for at, size, stride in axes if not 0 <= at < size]
    return replace(finding, payload=replace(access, overrun=outside[0])) if len(outside) == 1 else finding


def _coordinates(tensor: Tensor, address: int | None) -> tuple[int, ...] | None:
    """Return an address's coordinates, if it is an element's. The longest stride takes up any excess."""
    if address is None or not tensor.shape:
        return None
    order = sorted((n for n, size in enumerate(tensor.shape) if size > 1), key=lambda n: -tensor.strides[n]) or [0]
    rest, coordinates = address - tensor.address, [0] * len(tensor.shape)
    for n in order:
        if tensor.strides[n] > 0:
            coordinates[n], rest = divmod(rest, tensor.strides[n])
    return None if rest else tuple(coordinates)
