"""Finds which coordinate of an access is out of range."""

from __future__ import annotations

from dataclasses import replace

from ...model.access import Dimension
from ..access.ranker import Element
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
