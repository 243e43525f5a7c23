"""Defines what a language's reader is asked about an expression, and what it answers."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from ....model.kinds import Space
from ....source.tree import Node
from ...variables.evaluator import Scope
from ..base_pointer import NamedPointer
from ..on_line import SourceAccess
from ..pointer_chain import Span
from ..which_array import Axis, Candidate


class Query(NamedTuple):
    scope: Scope
    access: SourceAccess
    space: Space | None  #: the instruction's
    shared_start: int | None  #: the constant that an address in shared memory was computed from


class SourceArray(NamedTuple):
    """Holds what the source says of the array in an expression. None of it has been tested against the address."""

    array: Candidate = Candidate()  #: with no index, and with no base if the pointer's value can't be read
    indexed: Candidate | None = None  #: the array, or its dimension that is out of range, with the subscript's value
    pointer: NamedPointer | None = None  #: the earliest pointer that the array's own was derived from
    space: Space | None = None
    span: Span | None = None  #: where the source's variables put the access
    row_size: int | None = None  #: the bytes in a row, if `indexed` is some row of `array`
    is_part: bool = False  #: the access is to a member or a column of the element
    is_dynamic: bool = False  #: the array is shared memory whose size the launch gives


def axes_of(scope: Scope, nodes: Sequence[Node | None]) -> tuple[Axis, ...]:
    """Return the coordinates that these expressions give, if there are several and each has a value."""
    values = [scope.integer(node) if node else None for node in nodes] if len(nodes) > 1 else []
    axes = tuple(Axis(node, value) for node, value in zip(nodes, values) if node and value is not None)
    return axes if len(axes) == len(nodes) else ()
