"""The memory accesses that a line of source makes."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

from ..source.tree import Node

_POINTER_CALLS = (
    (re.compile(r"atomic|\.atomic"), "atomic"),
    (re.compile(r"^__ld\w\w?$|\.load$|load_matrix_sync$"), "read"),
    (re.compile(r"^__st\w\w$|\.store$|store_matrix_sync$"), "write"),
)
_ANY = frozenset({"read", "write", "atomic"})


class SourceAccess(NamedTuple):
    node: Node  #: the whole expression, such as `cells[i].mass`
    base: Node  #: the pointer or array that is subscripted
    subscript: Node | None
    directions: frozenset[str]
    conditions: tuple[tuple[Node, bool], ...]  #: from `?:`, `&&` and masks in the same statement
    is_argument: bool = False  #: a pointer handed to a function that may be the one to use it


def _split(pointer: Node) -> tuple[Node, Node | None]:
    """`(T *)(p + i + j)` as `p` and `i + j`. The index node borrows its span from the operands."""
    while pointer.kind == "cast" and pointer.children[0].kind in ("binary", "unary", "cast"):
        pointer = pointer.children[0]
    if pointer.kind == "unary" and pointer.label == "&":
        target = _element(pointer.children[0])
        if target.kind == "index":
            return target.children[0], target.children[1]
    if pointer.kind != "binary" or pointer.label not in ("+", "-"):
        return pointer, None
    (base, index), right = _split(pointer.children[0]), pointer.children[1]
    if index:
        return base, Node("binary", pointer.label, (index, right), index.start, right.end)
    return base, right if pointer.label == "+" else Node("unary", "-", (right,), pointer.children[0].end, right.end)


def _element(node: Node) -> Node:
    while node.kind == "member":
        node = node.children[0]
    return node


def find_accesses(expressions: list[Node]) -> list[SourceAccess]:
    return [access for node in expressions for access in _visit(node, frozenset({"read"}), ())]


def _visit(node: Node, directions: frozenset[str], conditions: tuple[tuple[Node, bool], ...]) -> Iterator[SourceAccess]:
    read, children, element = frozenset({"read"}), node.children, _element(node)
    if element.kind == "index" or (element.kind == "unary" and element.label == "*"):
        base, index = element.children if element.kind == "index" else _split(element.children[0])
        if directions and not (base.kind == "member" and base.label == "shape") and not _is_slice(index):
            yield SourceAccess(node, base, index, directions, conditions)
        for part in filter(None, (base, index)):
            yield from _visit(part, read, conditions)
    elif node.kind in ("assign", "step"):
        yield from _visit(children[0], frozenset({"write"} if node.label == "=" else {"read", "write"}), conditions)
        for child in children[1:]:
            yield from _visit(child, read, conditions)
    elif node.kind == "unary" and node.label == "&":
        yield from _visit(children[0], frozenset(), conditions)
    elif node.kind == "call":
        yield from _visit_call(node, conditions)
    else:
        for n, child in enumerate(children):
            decided = n and (node.kind == "ternary" or node.label in ("&&", "||"))
            outcome = n == 1 if node.kind == "ternary" else node.label == "&&"
            yield from _visit(child, read, (*conditions, (children[0], outcome)) if decided else conditions)


def _is_slice(index: Node | None) -> bool:
    return index is not None and index.kind == "tuple" and any(child.kind == "other" for child in index.children)


def _visit_call(node: Node, conditions: tuple[tuple[Node, bool], ...]) -> Iterator[SourceAccess]:
    known = next((direction for pattern, direction in _POINTER_CALLS if pattern.search(node.label)), None)
    masks = tuple((child.children[0], True) for child in node.children if child.label == "mask" and child.children)
    for n, argument in enumerate(node.children):
        base, index = _split(argument)
        if known and n == ("matrix_sync" in node.label and known == "read"):
            if node.label.startswith("cuda.atomic") and len(node.children) > 2:  # Numba: array, index, value
                index = node.children[1]
            whole = argument.children[0] if argument.kind == "unary" and argument.label == "&" else node
            yield SourceAccess(whole, base, index, frozenset({known}) | {"read"}, conditions + masks)
        elif base.kind in ("name", "member"):
            whole = argument.children[0] if argument.kind == "unary" and argument.label == "&" else argument
            yield SourceAccess(whole, base, index, _ANY, conditions, is_argument=True)
        yield from _visit(argument, frozenset({"read"}), conditions)
