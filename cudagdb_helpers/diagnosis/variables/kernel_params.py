"""Pairs a kernel's declared parameters, and its lambda's captured variables, with the compiled parameters."""

from __future__ import annotations

from typing import Iterable, List, NamedTuple, Sequence, Tuple, TypeVar

from ...binary.cubin import Parameter
from ...model.errors import UnavailableError, tolerated
from ...model.memory import is_device_pointer
from ...source.cpp.reader import CppSource
from ...source.python.reader import PythonSource
from ...source.tree import Declared, Source
from .snapshot import Lane
from .struct_layout import Fields, Layouts, size_of
from .values import INT, STRUCT, named_type

T = TypeVar("T")
_Pairs = List[Tuple[Declared, Parameter]]
_TRITONS_OWN = 2  #: the pointers to scratch memory that it adds at the end


def is_address(lane: Lane, address: int, size: int) -> bool:
    """Return whether the kernel parameter at this address holds a device pointer, which its high word shows."""
    return size == 8 and is_device_pointer(lane.constant(address + 4) << 32)


def lined_up(source: Source, position: int, actual: list[Parameter], lane: Lane) -> _Pairs:
    """Return the pairs for the function around a position, leaving out parameters that can't be placed."""
    function = source.function(position)
    declared = function.parameters if function else []
    if isinstance(source, PythonSource):
        if len(actual) < _TRITONS_OWN or any(parameter.size != 8 for parameter in actual[-_TRITONS_OWN:]):
            return []
        actual = actual[:-_TRITONS_OWN]
        if len(actual) < len(declared):
            return _around_pointers(declared, source.pointers(position), actual, lane)
    return list(zip(declared, actual)) if len(actual) == len(declared) else []


def _around_pointers(declared: list[Declared], pointers: set[str], actual: list[Parameter], lane: Lane) -> _Pairs:
    """Pair them where Triton has dropped integers that equal 1: the pointers, and whole runs between those."""
    with tolerated(UnavailableError):
        named = _runs(declared, [parameter.name in pointers for parameter in declared])
        real = _runs(actual, [is_address(lane, parameter.address, parameter.size) for parameter in actual])
        if len(named) == len(real) and all(len(kept) <= len(run) for run, kept in zip(named, real)):
            return [pair for run, kept in zip(named, real) if len(run) == len(kept) for pair in zip(run, kept)]
    return []


def _runs(items: Sequence[T], is_pointer: Sequence[bool]) -> list[list[T]]:
    """Split the items into each pointer by itself, and the runs before, between and after the pointers."""
    runs: list[list[T]] = [[]]
    for item, alone in zip(items, is_pointer):
        if alone:
            runs += [[item], []]
        else:
            runs[-1].append(item)
    return runs


class Closure(NamedTuple):
    address: int  #: in constant bank 0
    fields: Fields


def closure_of(
    source: CppSource, layouts: Layouts, position: int, parameters: Iterable[tuple[Declared, int, int]]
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
