"""Which of a line's objects holds a pointer, where their class isn't at hand, as with Kokkos's views.

Debug information lists an object's members. Without it, only order is known: a functor's members lie as they are
declared, and a lambda's captures as they are first used. So the Nth object holds the Nth pointer that the code uses.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Iterable, NamedTuple

from ...binary.lines import LineEntry
from ...model.access import PointerName
from ...model.errors import UnavailableError, tolerated
from ...model.facts import Assumption
from ...sass.instruction import Instruction
from ...sass.values import RegisterHistory
from ...source.tree import Slot
from ..variables.evaluator import Scope, is_shared
from ..variables.values import FLOAT, INT, Type
from .on_line import SourceAccess, find_accesses
from .providers.machine import Executed
from .providers.view import ArrayView, Origin

_MAX_INSTRUCTIONS = 400


class Holder(NamedTuple):
    name: str
    item: Type | None = None
    assumptions: tuple[Assumption, ...] = ()

    @property
    def pointer_name(self) -> PointerName:
        """An index counts elements of memory, which need not be what the object's own subscript counts."""
        return PointerName(self.name, is_cast=True)


class _Made(NamedTuple):
    """An access to global memory, and the line of the function that makes it."""

    line: int
    instruction: Instruction


class Holders:
    def __init__(self, scope: Scope, accesses: list[SourceAccess]) -> None:
        self._scope, self._accesses = scope, accesses

    def of(self, origin: Origin) -> Holder | None:
        """For a pointer that has no name of its own."""
        if origin.name and origin.name.text and origin.name.byte is None:
            return None
        if held := self._by_members.get(origin.value):
            return held[0] if len({holder.name for holder in held}) == 1 else None
        name = self._by_order.get(origin.parameter) if origin.parameter is not None else None
        return Holder(name, assumptions=(Assumption.HOLDER_BY_ORDER,)) if name else None

    def naming(self, view: ArrayView) -> ArrayView:
        origin = view.origin
        holder = self.of(origin) if origin else None
        if origin is None or holder is None:
            return view
        if holder.item and not view.item_size:
            view = replace(view, item_size=holder.item.size, item_name=holder.item.name)
        origin = origin._replace(name=holder.pointer_name, is_held=True)
        return replace(view, origin=origin, assumptions=view.assumptions + holder.assumptions)

    @property
    def pointers(self) -> list[int]:
        """All that debug information shows the line's objects to hold."""
        return list(self._by_members)

    @cached_property
    def _by_members(self) -> dict[int, list[Holder]]:
        found: dict[int, list[Holder]] = {}
        objects = {self._scope.show(one.base): one.base for one in self._accesses if not one.is_argument}
        for name, node in objects.items():
            with tolerated(UnavailableError):
                for pointer in self._scope.evaluate(node).pointers():
                    found.setdefault(pointer.integer(), []).append(Holder(name, pointer.type.item))
        return found

    @cached_property
    def _by_order(self) -> dict[int, str]:
        """By the pointer's address among the parameters. If the whole function doesn't fit, the line may."""
        source, statements = self._scope.source, self._scope.expressions()
        if not source or source.changed or not any(self._slot(one) for one in self._accesses):
            return {}
        made = self._instructions()
        first, last = min(node.start for node in statements), max(node.end for node in statements)
        near = [one for one in made if source.line_of(first) <= one.line <= source.line_of(last)]
        return self._paired(made) or self._paired(near)

    def _slot(self, access: SourceAccess) -> Slot | None:
        source, base = self._scope.source, access.base
        return source.slot(base.label, base.start) if source and base.kind == "name" else None

    def _instructions(self) -> list[_Made]:
        """Those of this frame's function, in the one copy of it that holds the fault."""
        snapshot, frame = self._scope.snapshot, self._scope.frame
        code, fault = snapshot.code, snapshot.instruction
        chain = code.cubin.lines.chain(code.section, fault.offset) if code and fault else []
        own = next((row for row in chain if (row.file.path, row.line) == (frame.file, frame.line)), None)
        if code is None or own is None:
            return []
        accessing = (one for one in code.flow.listing if (access := one.access("global")) and access.space == "global")
        rows = ((_first_in(own, code.cubin.lines.chain(code.section, one.offset)), one) for one in accessing)
        return [_Made(row.line, one) for row, one in rows if row and _is_same_copy(row, own)]

    def _paired(self, made: list[_Made]) -> dict[int, str]:
        """Nothing unless there are as many pointers as objects, and each is read or written as its object is."""
        objects = self._objects({one.line for one in made})
        pointers = self._pointers(one.instruction for one in made) if objects and len(made) <= _MAX_INSTRUCTIONS else {}
        pairs = list(zip(sorted(pointers), objects))
        fits = len(pointers) == len(objects) and all(pointers[at] <= objects[name] for at, name in pairs)
        return dict(pairs) if fits else {}

    def _objects(self, lines: set[int]) -> dict[str, set[str]]:
        """How each is accessed, in their order. Nothing if the lines may reach global memory by any other way."""
        scope, slots = self._scope, {}
        assert scope.source
        directions: dict[str, set[str]] = {}
        accesses = [one for line in lines for one in find_accesses(scope.source, line)]
        for access in (one for one in accesses if not one.is_argument):
            if slot := self._slot(access):
                slots[access.base.label] = slot
                directions.setdefault(access.base.label, set()).update(access.directions)
            elif not (access.base.kind == "name" and _is_in_kernel(scope, access)):
                return {}
        if any(one.is_argument and one.base.label not in slots and self._may_hold(one) for one in accesses):
            return {}
        is_one_carrier = len({slot.carrier for slot in slots.values()}) == 1
        return {name: directions[name] for name in sorted(slots, key=lambda one: slots[one].order) if is_one_carrier}

    def _may_hold(self, argument: SourceAccess) -> bool:
        """Whether what is handed to a function may be a carried object with a pointer of its own."""
        declared = self._scope.variable(argument.base).declared
        is_number = declared is not None and self._scope.type_of(declared).kind in (INT, FLOAT)
        return self._slot(argument) is not None and not is_number

    def _pointers(self, instructions: Iterable[Instruction]) -> dict[int, set[str]]:
        """How each is accessed, by its address. Nothing unless all come from one parameter."""
        snapshot = self._scope.snapshot
        assert snapshot.code
        registers = RegisterHistory(snapshot.code.flow, self._scope.lane, None)
        found: dict[int, set[str]] = {}
        for instruction in instructions:
            access = instruction.access("global")
            root = Executed(registers, instruction, access).root() if access else None
            if access is None or root is None or root.parameter is None:
                return {}
            found.setdefault(root.parameter, set()).add(access.direction)
        return found if len(set(map(snapshot.parameter_at, found))) == 1 else {}


def _is_in_kernel(scope: Scope, access: SourceAccess) -> bool:
    """Whether it is to an array in shared or local memory."""
    declared = scope.variable(access.base).declared
    is_local = scope.source is not None and scope.source.is_local(access.base.label, access.base.start)
    return is_shared(declared) or bool(declared and declared.dimensions and is_local)


def _first_in(own: LineEntry, chain: list[LineEntry]) -> LineEntry | None:
    return next((row for row in chain if row.file == own.file), None)


def _is_same_copy(row: LineEntry, own: LineEntry) -> bool:
    return row.function == own.function and _call_sites(row) == _call_sites(own)


def _call_sites(row: LineEntry) -> list[tuple[str, int]]:
    return [(row.caller.file.path, row.caller.line), *_call_sites(row.caller)] if row.caller else []
