"""Finds the memory accesses that a line of source makes."""

from __future__ import annotations

import re
from typing import Callable, Iterable, Iterator, NamedTuple, Optional, Tuple

from ...binary.names import identifier
from ...source.cpp.reader import CppSource
from ...source.locate import Sources
from ...source.python.triton_calls import mask_of
from ...source.tree import Node, Source
from ..location.device_frames import Frames, call_to
from ..variables import inline_calls

_POINTER_CALLS = (
    (re.compile(r"atomic|\.atomic"), "atomic"),
    (re.compile(r"^__ld\w\w?$|\.load$|load_matrix_sync$"), "read"),
    (re.compile(r"^__st\w\w$|\.store$|store_matrix_sync$"), "write"),
)
# Members that take arguments but give no element: a view's sizes, and what threads exchange.
_NO_ELEMENT = re.compile(r"\.(?:extent\w*|size|stride|length|dim|shfl\w*|match_\w+|any|all|ballot|Sum|Reduce)$")
Conditions = Tuple[Tuple[Node, bool], ...]
ElementOf = Callable[[Node], Optional[Node]]  #: returns the `p[i]` that a call to an accessor stands for
_READ, _WRITE = frozenset({"read"}), frozenset({"write"})
_ANY = frozenset({"read", "write", "atomic"})
_MAX_HOPS = 16
_MAY_BE_ELEMENTS = ("index", "call", "cast", "ternary", "other")


class SourceAccess(NamedTuple):
    node: Node  #: the whole expression, such as `cells[i].mass`
    base: Node  #: the pointer or array that is subscripted
    subscript: Node | None
    directions: frozenset[str]
    conditions: Conditions  #: from `?:`, `&&` and masks in the same statement
    is_argument: bool = False  #: a pointer handed to a function that may be the one to use it
    call: Node | None = None  #: to the accessor that `base` and `subscript` are from
    is_intrinsic: bool = False  #: made by a function that is known to access its argument, such as an atomic
    is_opaque: bool = False  #: `base` is a reference, or the object of a `call` that may return an element

    @property
    def is_reference(self) -> bool:
        return self.is_opaque and self.call is None


def _split(pointer: Node) -> tuple[Node, Node | None]:
    """Split `(T *)(p + i + j)` into `p` and `i + j`. The index's node takes its span from its operands."""
    while pointer.kind == "cast" and pointer.children[0].kind in ("binary", "unary", "cast"):
        pointer = pointer.children[0]
    if pointer.kind == "unary" and pointer.label == "&":
        target = without_members(pointer.children[0])
        if target.kind == "index":
            return target.children[0], target.children[1]
    if pointer.kind != "binary" or pointer.label not in ("+", "-"):
        return pointer, None
    (base, index), right = _split(pointer.children[0]), pointer.children[1]
    if index:
        return base, Node("binary", pointer.label, (index, right), index.start, right.end)
    return base, right if pointer.label == "+" else Node("unary", "-", (right,), pointer.children[0].end, right.end)


def without_members(node: Node) -> Node:
    while node.kind == "member":
        node = node.children[0]
    return node


def find_accesses(
    source: Source,
    line: int,
    element_of: ElementOf = lambda call: None,
    may_be_element: Callable[[Node], bool] = lambda name: False,
) -> list[SourceAccess]:
    """Return the line's accesses. `may_be_element` says whether a name is a reference to an array's element."""
    finder = _Finder(source, element_of, may_be_element)
    return [access for node in source.expressions(line) for access in finder.visit(node, _READ, ())]


def _called_object(source: Source, call: Node) -> Node | None:
    """Return the `view` of `view(i)` or `view.at(i)`, if the call may return an element."""
    if source.python or call.kind != "call" or not call.children or _known_direction(call):
        return None
    if any(argument.is_lambda for argument in call.children):  # a lambda is no coordinate
        return None
    if call.label.startswith("."):
        *given, receiver = call.children
        return receiver if given and receiver.kind != "other" and not _NO_ELEMENT.match(call.label) else None
    if not call.label.isidentifier() or not source.function(call.start):
        return None
    variable = source.variable(call.label, call.start)
    name = Node("name", call.label, (), call.start, call.start + len(call.label))
    return name if variable is None or variable.declared else None


def _receiver(call: Node) -> Node | None:
    return call.children[-1] if call.label.startswith(".") and call.children else None


def _known_direction(call: Node) -> str | None:
    return next((direction for pattern, direction in _POINTER_CALLS if pattern.search(call.label)), None)


def _parts(element: Node) -> tuple[Node, Node | None]:
    return (element.children[0], element.children[1]) if element.kind == "index" else _split(element.children[0])


def _given_to(call: Node, element: Node) -> tuple[Node, ...]:
    """Return the `view`, `i` and `j` of `view[i][j]`, and the `view[i]` only if the element is reached through it."""
    given, inside = call.children, set(element.walk())
    while call.kind == "index" and (call := call.children[0]).kind == "index" and call not in inside:
        given = (*call.children, *given[1:])
    return given


class _Finder:
    def __init__(self, source: Source, element_of: ElementOf, may_be_element: Callable[[Node], bool]) -> None:
        self._source, self._element_of, self._may_be_element = source, element_of, may_be_element

    def visit(self, node: Node, directions: frozenset[str], conditions: Conditions) -> Iterator[SourceAccess]:
        children, element = node.children, without_members(node)
        if element.kind in ("call", "index") and (inner := self._element_of(element)):
            if directions:
                yield SourceAccess(node, *_parts(inner), directions, conditions, call=element)
            given = _given_to(element, inner)
            through = given[0] if element.kind == "index" else _receiver(element)
            yield from self._read(given, conditions, through)
        elif element.kind == "index" or (element.kind == "unary" and element.label == "*"):
            base, index = _parts(element)
            is_slice = index and index.kind == "tuple" and any(at.kind in ("other", "none") for at in index.children)
            if directions and not is_slice and (base.kind, base.label) != ("member", "shape"):
                yield SourceAccess(node, base, index, directions, conditions)
            yield from self._read(filter(None, (base, index)), conditions, through=base)
        elif element.kind == "name":
            if directions and self._may_be_element(element):
                yield SourceAccess(node, element, None, directions, conditions, is_opaque=True)
        elif node.kind in ("assign", "step"):
            yield from self.visit(children[0], _WRITE if node.label == "=" else _READ | _WRITE, conditions)
            yield from self._read(children[1:], conditions)
        elif node.kind == "unary" and node.label == "&":
            yield from self.visit(children[0], frozenset(), conditions)
        elif owner := _called_object(self._source, element):
            if directions:
                yield SourceAccess(node, owner, None, directions, conditions, call=element, is_opaque=True)
            yield from self._call(element, conditions)
        elif node.kind == "call":
            yield from self._call(node, conditions)
        else:
            for n, child in enumerate(children):
                decided = n and (node.kind == "ternary" or node.label in ("&&", "||"))
                outcome = n == 1 if node.kind == "ternary" else node.label == "&&"
                yield from self.visit(child, _READ, (*conditions, (children[0], outcome)) if decided else conditions)

    def _read(
        self, nodes: Iterable[Node], conditions: Conditions, through: Node | None = None
    ) -> Iterator[SourceAccess]:
        """Yield the reads in these nodes. A name that another access goes `through` is part of that access."""
        for node in nodes:
            if node is not through or without_members(node).kind != "name":
                yield from self.visit(node, _READ, conditions)

    def _call(self, node: Node, conditions: Conditions) -> Iterator[SourceAccess]:
        direction = _known_direction(node)
        masks = ((mask, True),) if direction and self._source.python and (mask := mask_of(node)) else ()
        intrinsic = SourceAccess(node, node, None, _READ | {direction or "read"}, conditions + masks, is_intrinsic=True)
        for n, argument in enumerate(node.children):
            target = argument.children[0] if argument.kind == "unary" and argument.label == "&" else None
            inner = self._element_of(without_members(target)) if target else None
            call = without_members(target) if target and inner else None
            base, index = _parts(inner) if inner else _split(argument)
            owner = _called_object(self._source, without_members(target)) if target and not inner else None
            if direction and target and owner:
                yield intrinsic._replace(node=target, base=owner, call=without_members(target), is_opaque=True)
            elif direction and n == ("matrix_sync" in node.label and direction == "read"):
                if node.label.startswith("cuda.atomic") and len(node.children) > 2:  # Numba: array, index, value
                    index = node.children[1]
                yield intrinsic._replace(node=target or node, base=base, subscript=index, call=call)
            elif base.kind in ("name", "member"):
                yield SourceAccess(target or argument, base, index, _ANY, conditions, True, call)
            yield from self._read([argument], conditions, through=_receiver(node))


class References(NamedTuple):
    """Follows the references of one frame's function to what they are bound to."""

    source: Source
    frames: Frames  #: that frame, then its callers
    sources: Sources

    def may_be_element(self, node: Node, hops: int = 0) -> bool:
        """Return whether an expression may be an array's element. A name may if it is a reference to one."""
        node = without_members(node)
        if node.kind != "name":
            return node.kind in _MAY_BE_ELEMENTS or (node.kind, node.label) == ("unary", "*")
        variable = self.source.variable(node.label, node.start)
        if not variable or not variable.declared or "&" not in variable.declared.type:
            return False
        if not isinstance(self.source, CppSource) or self.source.is_carried(node.label, node.start):
            return False
        bound = (self, variable.value) if variable.value and not variable.changes else self._argument(node)
        return bound is None or hops > _MAX_HOPS or bound[0].may_be_element(bound[1], hops + 1)

    def _argument(self, name: Node) -> tuple[References, Node] | None:
        """Return what the caller passed for a parameter, with the caller's own references."""
        function, callers = self.source.function(name.start), self.frames[1:]
        names = [parameter.name for parameter in function.parameters] if function else []
        is_own_parameter = function and function.name == identifier(self.frames[0].function) and name.label in names
        if not (callers and is_own_parameter):
            return None
        source = self.sources.get(callers[0].file, line=callers[0].line)
        call = call_to(source.nodes(callers[0].line), self.frames[0]) if source else None
        given = dict(zip(names, inline_calls.arguments(call))).get(name.label) if call else None
        return (References(source, callers, self.sources), given) if source and given else None
