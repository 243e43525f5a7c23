"""Finds and names the base pointer: the one that an address was computed from, whose allocation it belongs in."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple, Sequence

from ...model.access import PointerName
from ...model.errors import UnavailableError, tolerated
from ...model.facts import Assumption
from ...model.kinds import Build
from ...sass.values import BasePointer
from ..variables.evaluator import Scope
from ..variables.values import Type
from .on_line import SourceAccess
from .pointer_chain import declared_base


class NamedPointer(NamedTuple):
    """Describes a base pointer, as far back as it can be followed."""

    value: int
    name: PointerName | None
    item: Type | None = None  #: what it points to
    parameter: int | None = None  #: its address in constant bank 0, if it is in a kernel parameter
    is_complete: bool = True  #: False if it may itself be an offset from a pointer that is out of sight
    owner: str | None = None  #: the object that holds it and gives it its name
    assumptions: tuple[Assumption, ...] = ()  #: empty unless it is a guess

    def may_be_offset(self, build: Build | None) -> bool:
        """Return whether it may come from another pointer. With -G, any that was loaded from an object may."""
        is_anonymous = self.parameter is None and not (self.name and self.name.text)
        return not self.is_complete or (is_anonymous and build is Build.DEBUG)


class Guess(NamedTuple):
    """Holds the kernel parameter that stands in for a base pointer that can't be traced."""

    pointer: BasePointer
    assumptions: tuple[Assumption, ...]


def find(
    scope: Scope, in_code: BasePointer | None, in_source: NamedPointer | None = None, guess: Guess | None = None
) -> NamedPointer | None:
    """Return the instructions' pointer, or else the source's. The guess replaces one that may be only an offset."""
    pointer = _named(scope, in_code, in_source) if in_code else in_source
    if guess and (pointer is None or pointer.may_be_offset(scope.snapshot.build)):
        return _named(scope, guess.pointer, pointer)._replace(assumptions=guess.assumptions)
    return pointer


def _named(scope: Scope, pointer: BasePointer, in_source: NamedPointer | None) -> NamedPointer:
    """Name a pointer as the source does if that has the same value, or else after its kernel parameter."""
    assert pointer.value is not None
    if in_source and in_source.value == pointer.value:
        return in_source._replace(parameter=pointer.parameter, is_complete=True)
    return NamedPointer(pointer.value, *declared_base(scope, pointer), pointer.parameter)


class Owners:
    """Names a pointer after the object on the line that holds it, going by the members in debug information."""

    def __init__(self, scope: Scope, expressions: Sequence[SourceAccess]) -> None:
        self._scope, self._expressions = scope, expressions

    def named(self, pointer: NamedPointer) -> NamedPointer:
        """Return the pointer under its owner's name, if it has no name of its own and exactly one owner."""
        has_name = pointer.name and pointer.name.text and pointer.name.byte is None
        owners = {} if has_name else self._by_pointer.get(pointer.value, {})
        if len(owners) != 1:
            return pointer
        ((owner, item),) = owners.items()
        # The index counts elements of memory, which need not be what the object's own subscript counts.
        return pointer._replace(name=PointerName(owner, is_cast=True), item=item or pointer.item, owner=owner)

    @cached_property
    def _by_pointer(self) -> dict[int, dict[str, Type | None]]:
        owners: dict[int, dict[str, Type | None]] = {}
        objects = {self._scope.show(access.base): access.base for access in self._expressions if not access.is_argument}
        for name, node in objects.items():
            with tolerated(UnavailableError):
                for pointer in self._scope.evaluate(node).pointers():
                    owners.setdefault(pointer.integer(), {}).setdefault(name, pointer.type.item)
        return owners
