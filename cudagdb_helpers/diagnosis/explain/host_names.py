"""Gives the pointers and the loaded elements in a finding the names that they have on the host."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable

from ...model.access import AccessFinding, Load, PointerName, Step
from ...model.context import BadIndex, Indexed
from ...model.findings import Assertion, Finding
from ...model.tensors import Tensor
from ..launch.tensors import Tensors


def with_names(finding: Finding, tensors: Tensors, is_foreign: bool) -> Finding:
    """Name each buffer that the device code doesn't. `is_foreign` says that its names would mean nothing."""

    def named(name: PointerName | None, pointer: int) -> PointerName | None:
        if name and name.text and name.byte is None and (name.is_hosts or not is_foreign):
            return name
        if text := tensors.allocated_as(pointer):
            is_flat = tensors.is_from_python(pointer)  # its subscripts would be its shape's
            return PointerName(text, name.parameter if name else None, is_cast=is_flat, is_hosts=True)
        return PointerName(parameter=name.parameter if name else None, address=pointer) if is_foreign else name

    def placed(load: Load) -> Load:
        name = named(load.array, load.address - load.offset) if load.address is not None and load.size else None
        tensor = tensors.holding(load.address) if load.address and not load.member else None
        is_element = tensor and (load.size or tensor.item_size) <= tensor.item_size
        return replace(load, array=name or load.array, tensor=tensor if is_element else None)

    payload = finding.payload
    if isinstance(payload, AccessFinding):
        array = payload.array
        array = array if array.base is None else replace(array, name=named(array.name, array.base))
        misread = payload.misreading and replace(payload.misreading, load=placed(payload.misreading.load))
        payload = replace(payload, array=array, history=_with_loads(payload.history, placed), misreading=misread)
    elif isinstance(payload, Assertion):
        payload = replace(payload, history=_with_loads(payload.history, placed))
    return replace(finding, payload=payload)


def _with_loads(history: tuple[Step, ...], change: Callable[[Load], Load]) -> tuple[Step, ...]:
    return tuple(replace(step, load=change(step.load)) if step.load else step for step in history)


def as_bad_index(finding: Finding, tensors: Tensors) -> Finding:
    """Restate an assert as one element of a tensor that is out of range, if that is what the machine code tested."""
    limit = finding.payload.limit if isinstance(finding.payload, Assertion) else None
    load = finding.loads[0] if limit else None
    if not (limit and load and load.tensor and load.place is not None and load.value is not None):
        return finding
    if 0 <= load.value < limit:
        return finding
    others = [tensor for tensor in tensors.passed() if tensor.address != load.tensor.address]
    is_class = "nll_loss" in (finding.where.frames[-1].function or "")
    bad = BadIndex(load.tensor.known_as, load.place, load.value, limit, _indexed(others, limit), is_class, load)
    return replace(finding, payload=bad)


def _indexed(tensors: list[Tensor], limit: int) -> Indexed | None:
    """Return the only one of the launch's tensors that has a dimension of this size, or the only one with a name."""
    axes = [(tensor, n) for tensor in tensors for n, size in enumerate(tensor.shape) if size == limit]
    axes = axes if len(axes) < 2 else [(tensor, n) for tensor, n in axes if tensor.name]
    if len(axes) != 1:
        return None
    ((tensor, dimension),) = axes
    return Indexed(tensor.name, tensor.dtype, tensor.shape, dimension, tensor.address)
