"""Reads `view(i, j)`, `view.at(i)` and `view[i][j]`, where it is known which element the call returns."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ....model.access import PointerName, View
from ....source.tree import Node
from ...variables import inline_calls, library_views
from ...variables.evaluator import Scope
from ..on_line import SourceAccess
from ..which_array import Axis
from . import cpp
from .source_array import Query, SourceArray

_MAX_AXES = 6


def read(query: Query) -> SourceArray | None:
    """Read a call to an accessor whose body is in the source, in the caller's terms."""
    scope, access = query.scope, query.access
    if access.call is None:
        return None
    arguments = inline_calls.coordinates(access.call, access.base)
    subscript = Node("tuple", "", arguments, arguments[0].start, arguments[-1].end) if arguments else None
    text = _as_caller_writes(scope, access.base, access.call)
    name = PointerName(text) if text else PointerName(f"what {scope.show(access.call)} reads", is_cast=True)
    source, axes = _renamed(cpp.read(query), name, subscript=subscript), _axes(scope, access, arguments)
    if source.indexed:  # the coordinates are as stale as the subscript, if that fails its test
        return source._replace(indexed=replace(source.indexed, axes=axes))
    return source._replace(array=replace(source.array, axes=axes))


def read_library_view(query: Query) -> SourceArray | None:
    """Read an element of a PyTorch packed accessor, an `mdspan` or a `span`, each of which knows its own shape."""
    if query.access.call is None:
        return None
    owner, arguments = library_views.subscripted(query.access.call)
    known = query.scope.library_view(owner)
    source = read(query) if known else None
    if source is None or known is None:
        return None
    view = View(owner.label, known.type.item, known.shape, known.reach)
    if known.strides == (1,):  # then the source's subscript is the index
        return _renamed(source, PointerName(owner.label), view=view, subscript=arguments[0])
    return _renamed(source, PointerName(f"{owner.label}.{known.type.family.pointer_function}()"), view=view)


def _renamed(source: SourceArray, name: PointerName, **terms: Any) -> SourceArray:
    """Return the same array under the name, and in the other terms, that the caller uses for it."""
    pointer = source.pointer
    return source._replace(
        array=replace(source.array, name=name, **terms),
        indexed=source.indexed and replace(source.indexed, name=name, **terms),
        pointer=pointer._replace(name=name) if pointer and pointer.value == source.array.base else pointer,
    )


def _as_caller_writes(scope: Scope, node: Node, call: Node) -> str | None:
    """Return the text by which the caller would refer to a pointer that is used inside the accessor."""
    if (node.start, node.end) != (call.start, call.end):
        return scope.show(node)
    owner = _as_caller_writes(scope, node.children[0], call) if node.kind == "member" else None
    arrow = owner and (node.children[0].kind, node.children[0].label) == ("unary", "*") and not owner.startswith("*")
    return owner and f"{owner}{'->' if arrow else '.'}{node.label}"


def _axes(scope: Scope, access: SourceAccess, arguments: tuple[Node, ...]) -> tuple[Axis, ...]:
    values = [scope.integer(node) for node in arguments] if len(arguments) <= _MAX_AXES else []
    axes = (Axis(node, value or 0, _stride(scope, access, node)) for node, value in zip(arguments, values))
    return () if None in values else tuple(axes)


def _stride(scope: Scope, access: SourceAccess, argument: Node) -> int | None:
    """Return how far the index moves when an argument grows by 1, if it moves equally far twice in a row."""
    if access.subscript is None:
        return None
    before, here, after = (scope.integer(_shifted(access.subscript, argument, by)) for by in range(3))
    if before is None or here is None or after is None:
        return None
    return after - here if after - here == here - before else None


def _shifted(node: Node, argument: Node, by: int) -> Node:
    """Return the expression with `argument + by` in place of the argument."""
    if node is argument:
        return node.in_place("binary", "+", node, node.in_place("number", str(by)))
    return replace(node, children=tuple(_shifted(child, argument, by) for child in node.children))
