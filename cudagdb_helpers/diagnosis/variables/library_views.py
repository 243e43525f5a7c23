"""Decodes kernel parameters that are PyTorch's packed accessors, or libcu++'s `mdspan` and `span`.

Their source is too layered to follow. But the kernel's mangled name spells their types out, and their members are in a
known order: the pointer, the extents that the type doesn't fix, and any strides.
"""

from __future__ import annotations

import math
import re
import struct
from enum import Enum, auto
from functools import lru_cache, reduce
from typing import Callable, NamedTuple

from ...binary.names import template_arguments
from ...source.tree import Node
from .values import INT, named_type, plain_name

_DYNAMIC = (1 << 64) - 1
_POINTER_SIZE = 8


class Family(Enum):
    TORCH = auto()
    MDSPAN = auto()
    SPAN = auto()

    @property
    def pointer_function(self) -> str:
        return "data_handle" if self is Family.MDSPAN else "data"


class Order(Enum):
    ROWS = "layout_right"
    COLUMNS = "layout_left"
    STRIDED = "layout_stride"


class ViewType(NamedTuple):
    family: Family
    item: str
    index_type: str
    extents: tuple[int | None, ...]  #: None for a dynamic extent, which the view stores
    order: Order

    @property
    def numbers(self) -> struct.Struct:
        """Return the layout of the members after the pointer."""
        count = self.extents.count(None) + (len(self.extents) if self.order is Order.STRIDED else 0)
        index = named_type(self.index_type)
        code = {1: "b", 2: "h", 4: "i", 8: "q"}[index.size or 0]
        return struct.Struct(f"<{count}{code if index.is_signed else code.upper()}")

    @property
    def size(self) -> int:
        return _POINTER_SIZE + self.numbers.size + -self.numbers.size % _POINTER_SIZE


class LibraryView(NamedTuple):
    type: ViewType
    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  #: in elements

    @property
    def reach(self) -> int:
        """Return how many elements the view spans, from its first to its last."""
        return 1 + sum((size - 1) * step for size, step in zip(self.shape, self.strides)) if all(self.shape) else 0


@lru_cache(maxsize=256)
def view_type(spelling: str) -> ViewType | None:
    """Parse a demangled type, or return None if it is not a known view."""
    name, given = spelling.partition("<")[0], template_arguments(spelling)
    view = None
    if re.fullmatch(r"(?:at|torch)::(?:\w+::)*GenericPackedTensorAccessor", name) and len(given) >= 4:
        item, rank, _, index = given[-4:]
        view = ViewType(Family.TORCH, item, index, (None,) * min(_number(rank) or 0, 64), Order.STRIDED)
    elif re.fullmatch(r"cuda::std::(?:\w+::)?span", name) and len(given) == 2:
        view = ViewType(Family.SPAN, given[0], "unsigned long", (_number(given[1]),), Order.ROWS)
    elif re.fullmatch(r"cuda::std::(?:\w+::)?mdspan", name) and len(given) == 4:
        index, *extents = template_arguments(given[1]) or [""]
        order = next((order for order in Order if order.value == given[2].rpartition("::")[2]), None)
        if order and re.match(r"cuda::(?:\w+::)*default_accessor<", given[3]):
            view = ViewType(Family.MDSPAN, given[0], index, tuple(map(_number, extents)), order)
    is_usable = view and view.extents and named_type(view.index_type).kind == INT
    return view._replace(item=plain_name(view.item)) if view and is_usable else None


def _number(argument: str) -> int | None:
    match = re.fullmatch(r"(\d{1,20})[ul]*", argument)
    return int(match[1]) if match and int(match[1]) != _DYNAMIC else None


def decoded(type: ViewType, data: bytes) -> LibraryView:
    stored = iter(type.numbers.unpack_from(data, _POINTER_SIZE))
    shape = tuple(next(stored) if extent is None else extent for extent in type.extents)
    dense = (math.prod(shape[:n] if type.order is Order.COLUMNS else shape[n + 1 :]) for n in range(len(shape)))
    strides = tuple(stored if type.order is Order.STRIDED else dense)
    return LibraryView(type, int.from_bytes(data[:_POINTER_SIZE], "little"), shape, strides)


def subscripted(node: Node) -> tuple[Node, tuple[Node, ...]]:
    """Return the object and the coordinates of `view[i][j]` or `view(i, j)`."""
    if node.kind == "call":
        return Node("name", node.label, (), node.start, node.start + len(node.label)), node.children
    given: tuple[Node, ...] = ()
    while node.kind == "index":
        node, given = node.children[0], (node.children[1], *given)
    return node, given


def rewritten(node: Node, view_of: Callable[[Node], LibraryView | None]) -> Node | None:
    """Rewrite a view's element as `pointer[index]`, or a call such as `view.size(1)` as its result."""
    if node.kind == "call" and node.label.startswith("."):
        view = view_of(node.children[-1])
        return _method_result(view, node) if view else None
    owner, given = subscripted(node)
    view = view_of(owner) if given and owner.kind == "name" and owner.label.isidentifier() else None
    if view is None or len(given) != len(view.shape):
        return None
    index = view.type.index_type
    factors = ((node.in_place("cast", index, at), _literal(index, step, node)) for at, step in zip(given, view.strides))
    terms = [node.in_place("binary", "*", *pair) for pair in factors]
    if view.type.family is Family.TORCH:  # PyTorch adds each term to the pointer separately, in 64 bits
        terms = [node.in_place("cast", "long", term) for term in terms]
    total = reduce(lambda left, right: node.in_place("binary", "+", left, right), terms)
    return node.in_place("index", "", _literal(f"{view.type.item} *", view.pointer, owner), total)


def _method_result(view: LibraryView, call: Node) -> Node | None:
    name, given, family = call.label[1:], call.children[:-1], view.type.family
    if not given and name == family.pointer_function:
        return _literal(f"{view.type.item} *", view.pointer, call)
    if not given and name == "size":
        return _literal("unsigned long", math.prod(view.shape), call)
    numbers = {"size" if family is Family.TORCH else "extent": view.shape, "stride": view.strides}.get(name, ())
    axis = _number(given[0].label) if len(given) == 1 and given[0].kind == "number" else None
    return _literal(view.type.index_type, numbers[axis], call) if axis is not None and axis < len(numbers) else None


def _literal(type: str, number: int, place: Node) -> Node:
    return place.in_place("cast", type, place.in_place("number", f"{number % (1 << 64)}ul"))
