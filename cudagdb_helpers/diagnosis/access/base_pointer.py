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
from ..variables.values import STRUCT, Type, named_type
from .on_line import SourceAccess
from .pointer_chain import triton_item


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


def best(scope: Scope, in_code: BasePointer | None, in_source: NamedPointer | None) -> NamedPointer | None:
    """Return the instructions' pointer, or else the source's. If they have one value, the source's name is kept."""
    if in_code and in_source and in_source.value == in_code.value:
        return in_source._replace(parameter=in_code.parameter, is_complete=True)
    return named(scope, in_code) if in_code else in_source


def named(scope: Scope, pointer: BasePointer) -> NamedPointer:
    return NamedPointer(pointer.value or 0, *_declared(scope, pointer), pointer.parameter)


def _declared(scope: Scope, pointer: BasePointer) -> tuple[PointerName, Type | None]:
    """Return the name and the element type of a pointer that the instructions take from a kernel parameter."""
    parameter = None if pointer.parameter is None else scope.snapshot.parameter_at(pointer.parameter)
    if parameter is None or pointer.parameter is None:
        return PointerName(), None
    if typed := scope.snapshot.typed_parameters().get(parameter):
        return PointerName(typed[0], parameter.ordinal), triton_item(typed[1])
    kernel, byte = scope.kernel(), pointer.parameter - parameter.address
    declared = next((named for named, at, _ in kernel.kernel_parameters() if at == parameter.address), None)
    closure = scope.closure()
    if closure and closure.address == parameter.address and (part := scope.layouts.member_at(closure.fields, byte)):
        return PointerName(part.path, parameter.ordinal), part.type.item
    if declared and not byte and (view := scope.snapshot.library_views.get(parameter.address)):
        return PointerName(f"{declared.name}.{view.family.pointer_function}()", parameter.ordinal), None
    type = kernel.type_of(declared) if declared else None
    is_laid_out = type and type.kind == STRUCT and type.size == parameter.size
    if declared and type and is_laid_out and (part := kernel.layouts.part_at(type, byte)):
        return PointerName(declared.name + part.path, parameter.ordinal), part.type.item
    name = PointerName(declared.name if declared else None, parameter.ordinal, None if parameter.size == 8 else byte)
    item = type.item if type and parameter.size == 8 else None
    actual = named_type(scope.snapshot.mangled_types().get(parameter, "")).item  # for a template's `T *`
    return name, actual if item and not item.size and actual and actual.size else item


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
