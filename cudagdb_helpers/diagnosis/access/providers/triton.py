"""`tl.load(pointer + offsets)` and its like. Triton has no variables, and its pointers' types are not in the source."""

from __future__ import annotations

from ....source.python.triton_calls import is_call
from ..pointer_chain import pointer_value, source_name, triton_item
from .view import ArrayView, Query


def resolve(query: Query) -> ArrayView | None:
    scope, access = query.scope, query.access
    if not (scope.source and scope.source.python and is_call(access.node)):
        return None
    base = pointer_value(scope, access.base)
    name, types = source_name(scope, access.base), dict(scope.snapshot.inspection.passed)
    item = triton_item(types.get(name.text or "", "")) if base else None
    return ArrayView(access.base, access.subscript, name, base.integer() if base else None, item.size if item else None)
