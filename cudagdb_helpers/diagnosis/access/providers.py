"""Offers the ranker the arrays that one lane's access may belong to. No provider sees another's candidates."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, Collection, Iterator, NamedTuple

from ...model.access import PointerName
from ...model.facts import Assumption
from ...model.kinds import WINDOWS, Space
from ...model.tensors import Tensor
from ..variables.evaluator import Scope, is_shared
from .base_pointer import NamedPointer
from .executed import Executed
from .languages.source_array import SourceArray
from .pointer_chain import source_name, trace
from .which_array import Axis, Candidate, Measurement, distance


class Clues(NamedTuple):
    scope: Scope
    measured: Measurement
    executed: Executed | None
    source: SourceArray
    pointer: NamedPointer | None  #: the base pointer
    owner_axes: tuple[Axis, ...] = ()  #: the arguments of a call on the object that holds the base pointer


def offers(clues: Clues, disabled: Collection[str] = ()) -> Iterator[tuple[str, Candidate]]:
    """Yield each candidate with its provider's name, the most trusted first."""
    for name, provider in PROVIDERS.items():
        if name not in disabled:
            yield from ((name, candidate) for candidate in provider(clues))


def _variable(clues: Clues) -> Iterator[Candidate]:
    """Offer the pointer that the source subscripts, if its value can be read."""
    source, pointer = clues.source, clues.pointer
    for array in (source.indexed, source.array):
        if array and array.base is not None:
            array = array.assuming(*pointer.assumptions) if pointer else array
            yield from _sized(clues, _typed(array, pointer) if pointer and pointer.value == array.base else array)


def _tensor(clues: Clues) -> Iterator[Candidate]:
    """Offer the host's tensor that the base pointer is in, if the source names no array and gives it no type."""
    pointer, tensor = clues.pointer, _tensor_of(clues)
    if pointer and tensor and not clues.source.array.name and not (pointer.name and pointer.name.text):
        parameter = pointer.name.parameter if pointer.name else None
        name = PointerName(tensor.known_as, parameter, is_cast=True, is_hosts=True) if tensor.known_as else pointer.name
        is_its_start = tensor.known_as or tensor.address == pointer.value
        yield Candidate(name if is_its_start else None, tensor.address, tensor.item_size).assuming(*pointer.assumptions)


def _tensor_of(clues: Clues) -> Tensor | None:
    return clues.scope.snapshot.tensor_at(clues.pointer.value) if clues.pointer and clues.pointer.value else None


def _base_pointer(clues: Clues) -> Iterator[Candidate]:
    """Offer the pointer that the address was computed from, counted in its own elements if the source has another."""
    pointer, array = clues.pointer, clues.source.array
    if pointer and array.base is None:
        yield from _counted_from(clues, pointer)
    elif pointer and pointer.value != array.base:
        own = _typed(Candidate(pointer.name, pointer.value), pointer)
        if own.item_size is None:  # as for a `void *`
            is_cast = pointer.item and pointer.item.name == "void" and _item_size(clues) != 1
            name = replace(own.name, is_cast=True) if own.name and is_cast else own.name
            own = Candidate(name, own.base, _item_size(clues), array.item_name)
        yield own


def _shared_start(clues: Clues) -> Iterator[Candidate]:
    """Offer the offset in shared memory that the instructions add the index to."""
    array = clues.source.array
    if not clues.executed or array.base is not None or clues.measured.space is not Space.SHARED:
        return
    start = clues.executed.shared_start()
    if start is not None and array.pointer is None:
        yield from _sized(clues, Candidate(base=start))
    elif start is not None and array.pointer:
        scope, first = trace(clues.scope, array.pointer)[:2]
        is_named = first.kind == "name" and is_shared(scope.variable(first).declared)
        yield from _counted_from(clues, NamedPointer(start, source_name(scope, first) if is_named else None))


def _stack_frame(clues: Clues) -> Iterator[Candidate]:
    """Offer the stack pointer as the start of a local array that fills the kernel's whole stack frame."""
    array, code, kernel = clues.source.array, clues.scope.snapshot.code, clues.scope.snapshot.kernel
    size = (array.extent or 0) * (array.item_size or 0)
    is_local = clues.executed and array.base is None and clues.measured.space is Space.LOCAL
    if is_local and code and kernel and size and 0 <= code.cubin.frame_size(kernel) - size < 8:
        start = clues.scope.lane.register("R1")
        yield from _declared_at(clues, start)
        yield replace(array, base=start)


def _allocation(clues: Clues) -> Iterator[Candidate]:
    """Offer the start of the base pointer's allocation, for when every pointer in sight is outside it."""
    buffer, source = clues.measured.buffer, clues.source.array
    if buffer and clues.measured.space not in WINDOWS and (clues.pointer or source.base is not None):
        item_name = (_typed(source, clues.pointer) if clues.pointer else source).item_name
        yield Candidate(None, buffer.start, _item_size(clues), item_name)


def _declaration(clues: Clues) -> Iterator[Candidate]:
    """Offer the source's array with no base, which can't be tested."""
    if clues.source.array.base is None:
        yield clues.source.indexed or clues.source.array


#: In the order of their rank. `AccessSite.disabled` switches one off by its name.
PROVIDERS: dict[str, Callable[[Clues], Iterator[Candidate]]] = {
    "variable": _variable,
    "tensor": _tensor,
    "base pointer": _base_pointer,
    "shared start": _shared_start,
    "stack frame": _stack_frame,
    "allocation": _allocation,
    "declaration": _declaration,
}


def _counted_from(clues: Clues, pointer: NamedPointer) -> Iterator[Candidate]:
    """Offer a pointer under the source's name, in case the source subscripts this very one, and then under its own."""
    scope, array = clues.scope, _typed(replace(clues.source.array, base=pointer.value), pointer)
    array, node, subscript = array.assuming(*pointer.assumptions), array.pointer, array.subscript
    yield from (declared.assuming(*pointer.assumptions) for declared in _declared_at(clues, pointer.value))
    has_moved = False
    if node and node.kind == "name":
        is_same_name = array.name and pointer.name and array.name.text == pointer.name.text
        has_moved = bool(is_same_name and pointer.parameter is not None and scope.variable(node).changes)
        if not (subscript and subscript.kind == "tuple") and trace(scope, node).is_plain:
            yield from _sized(clues, array)
        elif (index := _subscript_to_test(clues, array)) is not None:
            yield from _sized(clues, replace(array, stated_index=index))
    is_cast = pointer.item and pointer.item.size and pointer.item.size != array.item_size
    name = replace(pointer.name, is_cast=True) if pointer.name and is_cast else pointer.name
    own = replace(array, name=name, extent=None, pointer=None, subscript=None, axes=clues.owner_axes)
    if has_moved or not pointer.assumptions:
        own = own.assuming(Assumption.COUNTED_FROM_PARAMETER if has_moved else Assumption.COUNTED_FROM_BASE)
    yield from _sized(clues, own)


def _declared_at(clues: Clues, start: int) -> Iterator[Candidate]:
    """Offer the declared array at this address, with its subscript's value. A row may be any row of its array."""
    indexed, row_size, (address, _, space, *_) = clues.source.indexed, clues.source.row_size, clues.measured
    if indexed:
        within_row = (indexed.stated_index or 0) * (indexed.item_size or 0)
        rows = (distance(address, start, space) - within_row) // row_size if row_size and address is not None else 0
        yield replace(indexed, base=start, offset=rows * (row_size or 0))


def _subscript_to_test(clues: Clues, array: Candidate) -> int | None:
    """Return the subscript's value, if there is an address for the ranker to test it against."""
    return clues.scope.integer(array.subscript) if array.subscript and clues.measured.address is not None else None


def _typed(array: Candidate, pointer: NamedPointer) -> Candidate:
    """Return the array with the pointer's element type, if the source gave it none."""
    if array.item_size or not (pointer.item and pointer.item.size):
        return array
    return replace(array, item_size=pointer.item.size, item_name=pointer.item.name)


def _item_size(clues: Clues) -> int | None:
    array = _typed(clues.source.array, clues.pointer) if clues.pointer else clues.source.array
    tensor = _tensor_of(clues)
    return array.item_size or (tensor and tensor.item_size) or (clues.executed.item_size() if clues.executed else None)


def _sized(clues: Clues, array: Candidate) -> Iterator[Candidate]:
    """Offer the array with an element size, which the instructions give if the source doesn't."""
    executed = clues.executed
    if array.item_size or executed is None:
        yield array
        return
    if (tensor := _tensor_of(clues)) and not clues.source.is_part:
        yield replace(array, item_size=tensor.item_size)
        return
    array = array.assuming(Assumption.ITEM_SIZE_FROM_CODE)
    if not clues.source.is_part:
        yield replace(array, item_size=executed.item_size())
        return
    # An access to a part of an element keeps its subscript only if the index's scale makes that give the address.
    if (index := _subscript_to_test(clues, array)) is not None and executed.scale():
        yield replace(array, item_size=executed.scale(), stated_index=index)
    name = array.name and replace(array.name, is_cast=True)
    yield replace(array, name=name, item_size=executed.item_size(), stated_index=None, pointer=None, subscript=None)
