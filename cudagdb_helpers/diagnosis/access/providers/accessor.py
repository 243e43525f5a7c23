"""`view(i, j)`, `view.at(i)` and `view[i][j]`, where the function's source shows the element that it returns."""

from __future__ import annotations

from dataclasses import replace

from ....model.access import PointerName
from ....source.tree import Node
from ...variables import inline_calls
from ...variables.evaluator import Scope
from ..on_line import SourceAccess
from . import cpp
from .view import ArrayView, Axis, Query

_MAX_AXES = 6


def resolve(query: Query) -> ArrayView | None:
    scope, access = query.scope, query.access
    view = cpp.resolve(query) if access.call else None
    if view is None or access.call is None:
        return None
    given = inline_calls.coordinates(access.call, access.base)
    subscript = Node("tuple", "", given, given[0].start, given[-1].end) if given else None
    text = _spelled(scope, access.base, access.call)
    name = PointerName(text) if text else PointerName(f"what {scope.show(access.call)} reads", is_cast=True)
    origin = view.origin._replace(name=name) if view.origin and view.origin.value == view.base else view.origin
    return replace(view, name=name, origin=origin, subscript=subscript, axes=_axes(scope, access, given))


def _spelled(scope: Scope, node: Node, call: Node) -> str | None:
    """A pointer from inside the function, as the caller would write it."""
    if (node.start, node.end) != (call.start, call.end):
        return scope.show(node)
    owner = _spelled(scope, node.children[0], call) if node.kind == "member" else None
    arrow = owner and (node.children[0].kind, node.children[0].label) == ("unary", "*") and not owner.startswith("*")
    return owner and f"{owner}{'->' if arrow else '.'}{node.label}"


def _axes(scope: Scope, access: SourceAccess, given: tuple[Node, ...]) -> tuple[Axis, ...]:
    values = [scope.attempt(node) for node in given] if len(given) <= _MAX_AXES else []
    if not all(values):
        return ()
    return tuple(
        Axis(node, value.integer(), _stride(scope, access, node)) for node, value in zip(given, values) if value
    )


def _stride(scope: Scope, access: SourceAccess, argument: Node) -> int | None:
    """How far the index moves for each step of an argument, if that is the same for two steps."""
    if access.subscript is None:
        return None
    indices = [scope.attempt(_shifted(access.subscript, argument, by)) for by in range(3)]
    before, here, after = (index.integer() if index else None for index in indices)
    if before is None or here is None or after is None:
        return None
    return after - here if after - here == here - before else None


def _shifted(node: Node, argument: Node, by: int) -> Node:
    if node is argument:
        step = Node("number", str(by), (), node.start, node.end)
        return Node("binary", "+", (node, step), node.start, node.end)
    return replace(node, children=tuple(_shifted(child, argument, by) for child in node.children))
