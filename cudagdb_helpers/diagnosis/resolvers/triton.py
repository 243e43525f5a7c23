"""`tl.load(pointer + offsets)` and its like. Triton has no variables, and its pointers' types are not in the source."""

from __future__ import annotations

from ...source.tree import Node
from ..pointers import pointer_value, source_name, triton_item
from .view import ArrayView, Query


def is_call(node: Node) -> bool:
    return node.kind == "call" and not node.label.startswith("cuda.")


def argument(call: Node, position: int, keyword: str) -> Node | None:
    """`None` counts as not given."""
    named = (child.children[0] for child in call.children if (child.kind, child.label) == ("other", keyword))
    plain = [child for child in call.children if child.kind != "other" or not child.label]
    found = plain[position] if position < len(plain) else next(named, None)
    return None if found is None or found.kind == "none" else found


def _takes_mask(call: Node) -> bool:
    """A descriptor's own `load` and `store` take none."""
    return call.label.startswith(("tl.", "triton.")) and not call.label.endswith("_cas")


def mask_of(call: Node) -> Node | None:
    return argument(call, 1 if call.label.endswith("load") else 2, "mask") if _takes_mask(call) else None


def lacks_mask(call: Node) -> bool:
    """A block pointer has a boundary check instead."""
    return _takes_mask(call) and not mask_of(call) and not argument(call, len(call.children), "boundary_check")


def resolve(query: Query) -> ArrayView | None:
    scope, access = query.scope, query.access
    if not (scope.source and scope.source.python and is_call(access.node)):
        return None
    base = pointer_value(scope, access.base)
    name, types = source_name(scope, access.base), dict(scope.snapshot.inspection.passed)
    item = triton_item(types.get(name.text or "", "")) if base else None
    return ArrayView(access.base, access.subscript, name, base.integer() if base else None, item.size if item else None)
