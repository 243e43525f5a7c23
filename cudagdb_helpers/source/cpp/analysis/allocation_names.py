"""Finds the variable that a C++ statement allocates memory for."""

from __future__ import annotations

from typing import Iterator

from ...tree import Node


def allocation_targets(statement: Node) -> Iterator[Node]:
    """Yield the `p` of `cudaMalloc(&p, n)` or `p = allocate(n)`."""
    for node in statement.walk():
        if node.kind == "assign" and node.label == "=" and _allocates(_uncast(node.children[1])):
            is_status = any(_address_of(argument) for argument in _uncast(node.children[1]).children)
            if not is_status:
                yield node.children[0]
        elif _allocates(node):
            yield from filter(None, map(_address_of, node.children[:1]))


def _allocates(node: Node) -> bool:
    return node.kind == "call" and "alloc" in node.label.lower()


def _uncast(node: Node) -> Node:
    while node.kind == "cast":
        node = node.children[0]
    return node


def _address_of(argument: Node) -> Node | None:
    node = _uncast(argument)
    is_variable = (node.kind, node.label) == ("unary", "&") and node.children[0].kind in ("name", "member")
    return node.children[0] if is_variable else None
