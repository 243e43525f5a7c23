"""Reads pointers in the source: their values, where an access through one lands, and what they were derived from."""

from __future__ import annotations

import re
from typing import NamedTuple

from ...binary.names import identifier
from ...model.access import PointerName
from ...model.errors import UnavailableError, tolerated
from ...source.tree import Node
from ..variables.evaluator import Scope
from ..variables.values import INT, STRUCT, Type, Value
from .on_line import SourceAccess

_MAX_HOPS = 16


class Span(NamedTuple):
    """Holds the bytes that the source says an access covers."""

    start: int
    size: int
    in_window: bool


class Lineage(NamedTuple):
    """Records how a pointer was derived, through `q = p + n`, casts and helpers' arguments."""

    scope: Scope
    first: Node  #: the earliest expression that it can be followed back to
    offsets: tuple[tuple[Scope, Node], ...]  #: what was added on the way
    is_complete: bool  #: nothing else can have been added
    earliest: Value | None  #: the pointer furthest back that could be read
    earliest_name: PointerName | None

    @property
    def is_plain(self) -> bool:
        """Return whether the pointer is just another name for the first one."""
        return self.is_complete and not self.offsets and self.first.kind in ("name", "member")


def pointer_value(scope: Scope, node: Node) -> Value | None:
    """Return the value of an expression, if it is a readable pointer or array."""
    with tolerated(UnavailableError):
        value = scope.evaluate(node)
        if value.type.kind == STRUCT and scope.source and scope.source.python:
            value = value.member("data")
        value.number()
        return value if value.is_pointer_like else None
    return None


def type_of(scope: Scope, node: Node) -> Type | None:
    """Return the type of a pointer, an array or a part of one, from its value or else from the declarations."""
    if value := pointer_value(scope, node):
        return value.type
    if node.kind == "name":
        return scope.declared_type(node)
    is_part = node.kind in ("index", "member") or (node.kind, node.label) == ("unary", "*")
    whole = type_of(scope, node.children[0]) if is_part else None
    if whole and node.kind == "member":
        field = scope.layouts.fields(whole.name).get(node.label)
        return field[1] if field else None
    return whole.item if whole else None


def span_of(scope: Scope, access: SourceAccess) -> Span | None:
    """Return where the source's variables put the access, if they can all be read."""
    base = pointer_value(scope, access.base)
    index = scope.attempt(access.subscript) if access.subscript else None
    if base is None or not base.item_size or (access.subscript and index is None):
        return None
    start, size = base.integer() + (index.integer() if index else 0) * base.item_size, base.item_size
    with tolerated(UnavailableError):  # a member, or a cast to a vector, has a size of its own
        whole = scope.evaluate(access.node)
        if whole.address is not None and whole.type.size and not access.is_argument:
            start, size = whole.address, whole.type.size
    return Span(start, size, base.space is not None)


def leftmost_name(node: Node) -> Node:
    while node.children and node.kind != "name":
        node = node.children[0]
    return node


def trace(scope: Scope, node: Node) -> Lineage:
    """Follow a pointer back to the earliest one that it was derived from."""
    offsets: list[tuple[Scope, Node]] = []
    earliest = name = None
    is_complete = True
    for _ in range(_MAX_HOPS):
        if value := pointer_value(scope, node):
            earliest, name = value, source_name(scope, node)
        if node.kind != "name":
            inner, offset = _unwrapped(scope, node)
            offsets += [(scope, offset)] if offset else []
            earlier = (scope, inner) if inner else None
        else:
            earlier = _given(scope, node)
            is_lost = (
                earlier is None and scope.is_parameter(node.label) and (not scope.is_kernel or _is_in_helper(scope))
            )
            is_complete = is_complete and not is_lost and not scope.variable(node).changes
        if earlier is None:
            return Lineage(scope, node, tuple(offsets), is_complete, earliest, name)
        scope, node = earlier
    return Lineage(scope, node, tuple(offsets), False, earliest, name)


def _is_in_helper(scope: Scope) -> bool:
    """Return whether the line is in another function than its frame. Triton gives its helpers no frames."""
    function = scope.source.function(scope.position) if scope.source and scope.source.python else None
    return function is not None and function.name != identifier(scope.frame.function)


def _unwrapped(scope: Scope, node: Node) -> tuple[Node | None, Node | None]:
    """Return the `p` and the `n` of `(T *)p`, `p + n` or `&p[n]`."""
    if node.kind == "cast":
        return node.children[0], None
    if node.kind == "binary" and node.label in ("+", "-"):
        left, right = node.children
        return (right, left) if node.label == "+" and pointer_value(scope, right) else (left, right)
    if node.kind == "unary" and node.label == "&" and node.children[0].kind == "index":
        return node.children[0].children[0], node.children[0].children[1]
    return None, None


def _given(scope: Scope, node: Node) -> tuple[Scope, Node] | None:
    """Return the expression that was assigned or passed to a name, unless another may have been."""
    is_only_stepped = scope.cpp and scope.cpp.is_only_stepped(node.label, node.start)
    return scope.given(node) if is_only_stepped or not scope.variable(node).changes else None


def source_name(scope: Scope, node: Node) -> PointerName:
    return PointerName(scope.show(node), is_cast=node.kind in ("cast", "binary", "unary"))


def triton_item(type: str) -> Type | None:
    """Return the type that a Triton pointer type such as `*fp16` points to."""
    match = re.fullmatch(r"\*k?(([a-z]+)(\d+)\w*)", type)
    if match is None:
        return None
    return Type(INT if match[2] in ("i", "u") else STRUCT, match[1], max(1, int(match[3]) // 8), match[2] != "u")
