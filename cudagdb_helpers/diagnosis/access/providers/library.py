"""An element of one of PyTorch's packed accessors, an `mdspan` or a `span`, which knows its own shape."""

from __future__ import annotations

from dataclasses import replace

from ....model.access import PointerName, View
from ...variables import library_views
from . import accessor
from .view import ArrayView, Query


def resolve(query: Query) -> ArrayView | None:
    call = query.access.call
    if call is None:
        return None
    owner, given = library_views.subscripted(call)
    known = query.scope.library_view(owner)
    view = accessor.resolve(query) if known else None
    if view is None or known is None:
        return None
    is_flat = known.strides == (1,)  # then the source's subscript is the index
    name = PointerName(owner.label if is_flat else f"{owner.label}.{known.type.family.pointer_function}()")
    return replace(
        view,
        name=name,
        subscript=given[0] if is_flat else view.subscript,
        origin=view.origin and view.origin._replace(name=name),
        view=View(owner.label, known.type.item, known.shape, known.reach),
    )
