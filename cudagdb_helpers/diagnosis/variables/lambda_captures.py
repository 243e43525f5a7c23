"""Finds where a lambda's captured variables are in the kernel parameter that holds it."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from ...source.tree import Declared, Source
from .struct_layout import Fields, Layouts, size_of
from .values import INT, STRUCT, named_type


class Closure(NamedTuple):
    address: int  #: in constant bank 0
    fields: Fields


def find(
    source: Source, layouts: Layouts, position: int, parameters: Iterable[tuple[Declared, int, int]]
) -> Closure | None:
    """Return the closure of the lambda around a position, if just one of the kernel's parameters fits it.

    An integer constant may be captured or folded in, so a member counts only if its offset is the same either way.
    """
    captured = source.captures(position)
    if not captured:
        return None
    variables = [var for var in captured if not ("const" in var.type and named_type(var.type).kind == INT)]
    possible = [fields for fields in map(layouts.laid_out, (captured, variables)) if fields]
    types = ((layouts.type_of(declared), address, size) for declared, address, size in parameters)
    unexplained = [(address, size) for type, address, size in types if type.kind == STRUCT and type.size is None]
    fitting = [Closure(at, fields) for at, size in unexplained for fields in possible if size_of(fields) == size]
    if len({closure.address for closure in fitting}) != 1:
        return None
    address, fields = fitting[0]
    return Closure(address, {name: at for name, at in fields.items() if all(c.fields.get(name) == at for c in fitting)})
