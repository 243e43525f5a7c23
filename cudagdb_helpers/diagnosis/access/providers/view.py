"""What a resolver is asked, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Sequence

from ....model.access import PointerName, View
from ....model.facts import Assumption
from ....model.kinds import WINDOWS, Build, Space
from ....sass.arithmetic import signed
from ....source.tree import Node
from ...variables.evaluator import Scope
from ..on_line import SourceAccess
from ..pointer_chain import Span


class Query(NamedTuple):
    scope: Scope
    access: SourceAccess
    address: int | None  #: the instruction's
    space: Space | None
    shared_start: int | None  #: the constant that a shared address was built on


class Origin(NamedTuple):
    """The pointer that an array's own was derived from, as far back as can be seen."""

    value: int
    name: PointerName | None
    parameter: int | None = None  #: its address in constant bank 0
    item_size: int | None = None
    item_name: str = ""
    is_whole: bool = True  #: if not, this may itself be an offset from something out of sight
    is_held: bool = False  #: `name` is that of an object which holds it

    def may_be_offset(self, build: Build | None) -> bool:
        """With -G, even one that the instructions load may have been offset, and then kept in an object."""
        is_anonymous = self.parameter is None and not (self.name and self.name.text)
        return not self.is_whole or (is_anonymous and build is Build.DEBUG)


class Axis(NamedTuple):
    """One of the coordinates that the source gives."""

    node: Node
    value: int
    stride: int | None = None  #: in elements, where no shape is declared


@dataclass(frozen=True)
class ArrayView:
    """An array and one lane's place in it. What is None is unknown."""

    array: Node | None = None  #: the expression that is subscripted, if `base` is its value
    subscript: Node | None = None  #: the expression that `index` is the value of
    name: PointerName | None = None
    base: int | None = None
    item_size: int | None = None
    item_name: str = ""
    extent: int | None = None  #: in elements, as declared; an allocation's is worked out later
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()  #: in bytes
    view: View | None = None  #: the object that the source goes through, if that gives a shape
    index: int | None = None
    axes: tuple[Axis, ...] = ()
    space: Space | None = None
    is_part: bool = False  #: the access is to a member or a column of the element
    is_dynamic: bool = False  #: shared memory whose size the launch gives
    origin: Origin | None = None
    span: Span | None = None  #: where the source's variables put the access
    assumptions: tuple[Assumption, ...] = ()

    @property
    def holder(self) -> str | None:
        return self.origin.name.text if self.origin and self.origin.is_held and self.origin.name else None

    def inferring(self, assumption: Assumption) -> ArrayView:
        return replace(self, assumptions=(*self.assumptions, assumption))


def axes_of(scope: Scope, nodes: Sequence[Node | None]) -> tuple[Axis, ...]:
    """Nothing unless there are several, and each has a value."""
    values = [scope.integer(node) if node else None for node in nodes] if len(nodes) > 1 else []
    axes = tuple(Axis(node, value) for node, value in zip(nodes, values) if node and value is not None)
    return axes if len(axes) == len(nodes) else ()


def distance(address: int, start: int, space: Space | None) -> int:
    """address - start, within the window if the space is one."""
    return signed(address - start, 24 if space in WINDOWS else 64)
