"""Inlines a call to a function that only computes a value, giving an expression in the caller's terms."""

from __future__ import annotations

import itertools
from typing import Callable

from ...source.cpp.reader import CppSource
from ...source.tree import Declared, Node, PureFunction
from .values import FLOAT, INT, named_type

BUILTINS = {"threadIdx": "TID", "blockIdx": "CTAID", "blockDim": "NTID", "gridDim": "NCTAID"}
_MAX_DEPTH = 8
_MAX_NODES = 2000

#: Returns the name of an expression's struct type, or None if that is unknown or is not a struct.
TypeName = Callable[[Node], "str | None"]


def arguments(call: Node) -> tuple[Node, ...]:
    """Return a call's arguments, without the object that it is called on. `view[i]` counts as a call."""
    if call.kind == "index":
        return call.children[1:]
    return call.children[:-1] if call.label.startswith(".") else call.children


def coordinates(call: Node, pointer: Node) -> tuple[Node, ...]:
    """Return all the subscripts of `view[i][j]`, except any that are part of `pointer`, as `views[i]` may be."""
    given, inside = arguments(call), set(pointer.walk())
    while call.kind == "index" and (call := call.children[0]).kind in ("index", "call") and call not in inside:
        given = arguments(call) + given
    return given


def inlined(source: CppSource, call: Node, type_name: TypeName, place: Node | None = None) -> Node | None:
    """Return a call's result as an expression. Its new nodes get the text span of `place`, or else of the call."""
    given, place = arguments(call), place or call
    for name, receiver in _callees(source, call):
        made = temporary(source, receiver, type_name, place) if receiver else None
        owner = made.label if made else type_name(receiver) if receiver else None
        formula = source.formula(name, len(given), owner) if owner or not receiver else None
        if formula:
            return _Rewriter(source, place, made or receiver, owner).result(formula, given)
    return None


def temporary(source: CppSource, receiver: Node, type_name: TypeName, place: Node) -> Node | None:
    """Return the object that an accessor makes and returns, as the `view[i]` of `view[i][j]` may."""
    made = inlined(source, receiver, type_name, place) if receiver.kind in ("call", "index") else receiver
    return made if made and made.kind == "braces" else None


def element(source: CppSource, call: Node, type_name: TypeName) -> Node | None:
    """Return the `p[i]` or `*p` that a call to an accessor stands for."""
    result, place = None, call
    for _ in range(_MAX_DEPTH):
        inner = inlined(source, call, type_name, place) if call.kind in ("call", "index") else None
        inner = inner or (_through_pointer(source, call, type_name, place) if call.kind == "index" else None)
        if inner is None:
            break
        result = call = inner.children[0] if inner.kind == "cast" else inner
    is_element = result and (result.kind == "index" or (result.kind, result.label) == ("unary", "*"))
    return _flattened(result, place) if result and is_element else None


def _through_pointer(source: CppSource, call: Node, type_name: TypeName, place: Node) -> Node | None:
    """Inline `view[i][j]` or `view.row(i)[j]`, where the accessor returns an offset pointer."""
    row, index = call.children
    pointer = inlined(source, row, type_name, place) if row.kind in ("call", "index") else None
    return place.in_place("index", "", pointer, index) if pointer and _offset(pointer) else None


def _offset(pointer: Node) -> tuple[Node, ...] | None:
    """Return the `p` and `n` of `p + n` or `&p[n]`."""
    if (pointer.kind, pointer.label) == ("unary", "&") and pointer.children[0].kind == "index":
        return pointer.children[0].children
    return pointer.children if (pointer.kind, pointer.label) == ("binary", "+") else None


def _flattened(element: Node, place: Node) -> Node:
    """Rewrite `(p + m)[n]` as `p[m + n]`, with a sum as wide as a pointer."""
    while element.kind == "index" and (parts := _offset(element.children[0])):
        wide = (place.in_place("cast", "long", term) for term in (parts[1], element.children[1]))
        element = place.in_place("index", "", parts[0], place.in_place("binary", "+", *wide))
    return element


def _callees(source: CppSource, call: Node) -> list[tuple[str, Node | None]]:
    """Return each function that a call may mean, with the object that it would be called on."""
    if call.kind == "index":
        return [("operator[]", call.children[0])]
    name = call.label.lstrip(".")
    if call.label.startswith("."):
        owner = call.children[-1]
        member = Node("member", name, (owner,), owner.start, source.text.find(name, owner.end) + len(name))
        return [(name, owner), ("operator()", member)]
    variable = source.variable(name, call.start)
    if variable is None:
        return []
    functor = ("operator()", Node("name", name, (), call.start, call.start + len(name)))
    return [functor] if variable.declared else [functor, (name, None)]


def _class_name(type_name: str) -> str:
    return named_type(type_name).name.partition("<")[0].strip()


class _Rewriter:
    def __init__(self, source: CppSource, call: Node, receiver: Node | None, owner: str | None) -> None:
        self._source, self._call, self._receiver, self._owner = source, call, receiver, owner
        self._bound: dict[str, Node] = {}
        self._has_failed = False

    def result(self, formula: PureFunction, given: tuple[Node, ...]) -> Node | None:
        for declared, value in zip(formula.parameters, given):
            self._bound[declared.name] = self._typed(value, declared)
        for declared, value in formula.variables:
            self._bound[declared.name] = self._typed(self._rewritten(value), declared)
        result = self._rewritten(formula.result)
        is_constructed = result.kind == "call" and _class_name(result.label) == _class_name(formula.returns)
        if result.kind == "other" or is_constructed:
            result = self._call.in_place("braces", formula.returns, *result.children)
        elif "&" not in formula.returns:
            result = self._typed(result, Declared("", formula.returns))
        is_small = not any(itertools.islice(result.walk(), _MAX_NODES, None))
        return result if is_small and not self._has_failed else None

    def _typed(self, value: Node, declared: Declared) -> Node:
        is_number = named_type(declared.type).kind in (INT, FLOAT)
        return self._call.in_place("cast", declared.type, value) if is_number else value

    def _rewritten(self, node: Node) -> Node:
        if node.kind == "name":
            return self._name(node.label)
        if self._receiver and node.label == "*" and [child.label for child in node.children] == ["this"]:
            return self._receiver
        if self._receiver and node.kind == "member" and [c.label for c in node.children[0].walk()] == ["*", "this"]:
            return self._member(self._receiver, node.label)
        children = [self._rewritten(child) for child in node.children]
        if node.kind == "call" and not node.label.startswith("."):
            self._has_failed |= node.label in self._bound
            if self._receiver and self._source.has_member(self._owner or "", node.label):
                return self._call.in_place("call", "." + node.label, *children, self._receiver)
        return self._call.in_place(node.kind, node.label, *children)

    def _member(self, receiver: Node, name: str) -> Node:
        """Return an object's member. For a temporary, that is the value that its constructor gave the member."""
        made = self._source.constructor(receiver.label, len(receiver.children)) if receiver.kind == "braces" else None
        given = [pair for pair in made.members if pair[0].name == name] if made else []
        if not made or not given:
            return self._call.in_place("member", name, receiver)
        inner = _Rewriter(self._source, self._call, None, None)
        value = inner.result(PureFunction(made.parameters, (), given[0][1], given[0][0].type), receiver.children)
        self._has_failed |= value is None
        return value or receiver

    def _name(self, name: str) -> Node:
        if name in self._bound:
            return self._bound[name]
        if name in BUILTINS or name in ("true", "false", "warpSize"):
            return self._call.in_place("name", name)
        if self._receiver and self._source.has_member(self._owner or "", name):
            return self._member(self._receiver, name)
        number = self._source.constant(name)
        self._has_failed |= number is None
        return self._call.in_place("number", number or "")
