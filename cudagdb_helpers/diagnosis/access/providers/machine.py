"""What the instructions say of an array, where the source could not."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ....model.access import PointerName
from ....model.facts import Assumption
from ....model.kinds import Space
from ....sass.instruction import Access, Instruction
from ....sass.values import BasePointer, RegisterHistory
from ...variables.evaluator import Scope, is_shared
from ..pointer_chain import declared_base, source_name, trace
from .view import ArrayView, Origin, distance

_LOWEST_POINTER = 1 << 20
_HIGHEST_POINTER = 1 << 57


class Executed(NamedTuple):
    """A memory instruction, as one lane ran it."""

    registers: RegisterHistory
    instruction: Instruction
    access: Access

    def root(self) -> BasePointer | None:
        """The pointer that the address was built on, if only one value in it can be that."""
        roots = self.registers.roots(self.instruction, self.access)
        if any(root.value is None for root in roots):
            roots = [root for root in roots if root.value is not None and root.value >= _LOWEST_POINTER << 20]
        pointers = [root for root in roots if _LOWEST_POINTER <= (root.value or 0) < _HIGHEST_POINTER]
        pointers = [root for root in pointers if (root.value or 0) >> 40] or pointers or roots
        return pointers[0] if len({root.value for root in pointers}) == 1 else None

    def shared_start(self) -> int | None:
        return self.registers.window_start(self.instruction, self.access)

    def item_size(self) -> int:
        scale = self.registers.scale(self.instruction, self.access)
        return scale if scale and scale <= max(self.access.size, 8) else self.access.size


def with_base_pointer(view: ArrayView, scope: Scope, root: BasePointer) -> ArrayView:
    """Take a pointer from the instructions for the array's origin."""
    assert root.value is not None
    origin = view.origin
    if origin is None or origin.value != root.value:
        name, item = declared_base(scope, root)
        origin = Origin(root.value, name, None, item.size, item.name) if item else Origin(root.value, name)
    return replace(view, origin=origin._replace(parameter=root.parameter, is_whole=True))


def complete(view: ArrayView, scope: Scope, executed: Executed | None, address: int | None) -> ArrayView:
    if view.base is None and view.origin:
        view = _count_from(view, scope, view.origin, address)
    if executed and view.base is None and view.space is Space.SHARED:
        view = _count_from_shared_start(view, scope, executed.shared_start(), address)
    if executed and view.base is None and view.space is Space.LOCAL:
        view = replace(view, base=_only_local(view, scope))
    if executed and view.base is not None and not view.item_size:
        view = _sized_by_code(view, scope, executed, address).inferring(Assumption.ITEM_SIZE_FROM_CODE)
    return view if view.index is not None else replace(view, index=_counted(view, address))


def _sized_by_code(view: ArrayView, scope: Scope, executed: Executed, address: int | None) -> ArrayView:
    """An access to a part of an element keeps its subscript only if some size makes the two agree."""
    sized = replace(view, item_size=executed.item_size())
    if not view.is_part:
        return sized
    whole = replace(view, item_size=executed.registers.scale(executed.instruction, executed.access))
    given = scope.integer(view.subscript) if view.subscript else None
    if given is not None and given == _counted(whole, address):
        return whole
    return replace(sized, array=None, subscript=None, name=view.name and replace(view.name, is_cast=True))


def _counted(view: ArrayView, address: int | None) -> int | None:
    if address is None or view.base is None or not view.item_size:
        return None
    return distance(address, view.base, view.space) // view.item_size


def _count_from(view: ArrayView, scope: Scope, origin: Origin, address: int | None) -> ArrayView:
    """The source's names are kept only if it subscripts this very pointer, not one that was offset from it."""
    view = replace(view, base=origin.value)
    if origin.item_size and not view.item_size:
        view = replace(view, item_size=origin.item_size, item_name=origin.item_name)
    if view.index is not None or _subscripts_base(view, scope, address):
        return view
    name = _as_counted(origin, view)
    renamed = replace(view, array=None, subscript=None, name=name, extent=None, shape=(), strides=(), axes=())
    is_same_name = origin.parameter is not None and view.name and origin.name and view.name.text == origin.name.text
    has_moved = is_same_name and view.array and view.array.kind == "name" and scope.variable(view.array).changes
    return renamed.inferring(Assumption.COUNTED_FROM_PARAMETER if has_moved else Assumption.COUNTED_FROM_BASE)


def _as_counted(origin: Origin, view: ArrayView) -> PointerName | None:
    """The name takes a subscript only if the index counts the pointer's own elements."""
    is_foreign = origin.item_size and view.item_size != origin.item_size
    return replace(origin.name, is_cast=True) if origin.name and is_foreign else origin.name


def _subscripts_base(view: ArrayView, scope: Scope, address: int | None) -> bool:
    if view.array is None or view.array.kind != "name" or (view.subscript and view.subscript.kind == "tuple"):
        return False
    given = scope.attempt(view.subscript) if view.subscript else None
    return trace(scope, view.array).is_plain or (given is not None and given.integer() == _counted(view, address))


def _count_from_shared_start(view: ArrayView, scope: Scope, start: int | None, address: int | None) -> ArrayView:
    if start is None or view.array is None:
        return replace(view, base=start)
    lineage = trace(scope, view.array)
    is_named = lineage.first.kind == "name" and is_shared(lineage.scope.variable(lineage.first).declared)
    name = source_name(lineage.scope, lineage.first) if is_named else None
    return _count_from(view, scope, Origin(start, name), address)


def _only_local(view: ArrayView, scope: Scope) -> int | None:
    """An array that fills the kernel's whole stack frame starts at the stack pointer."""
    code, kernel = scope.snapshot.code, scope.snapshot.kernel
    size = (view.extent or 0) * (view.item_size or 0)
    fills_frame = code and kernel and size and 0 <= code.cubin.stack_size(kernel) - size < 8
    return scope.lane.register("R1") if fills_frame else None
