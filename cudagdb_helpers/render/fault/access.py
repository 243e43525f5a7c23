"""Words an access that a debugger saw."""

from __future__ import annotations

import re

from ...model.access import AccessFinding, CauseEvidence, Derivation, Dimension, Step, View
from ...model.findings import ClueKind, Finding
from ...model.kinds import BAD_INDICES, BAD_POINTERS, Cause, Space
from ..words import Aside, count, element, is_spelled, place, pointer, subject, subscripted, tensor_type, when
from . import conditions, index_history, wrong_type
from .certainty import missing

_NOUNS = ("char", "short", "int", "long", "float", "double", "bool")
_POINTERS = {Cause.NULL_POINTER: "null", Cause.HOST_POINTER: "a host pointer", Cause.STALE_POINTER: "stale"}
_WINDOWS = {Space.SHARED: "shared", Space.LOCAL: "local", Space.REMOTE_SHARED: "other blocks' shared"}
_EVIDENCE = {
    CauseEvidence.FREED: "its allocation of {size:,} bytes at {start:#x} has been freed",
    CauseEvidence.FREED_IN_STREAM: "its allocation of {size:,} bytes at {start:#x} has been freed in stream order",
    CauseEvidence.FREED_IN_LOG: "it is invalid itself, and the log reports a use after free",
    CauseEvidence.HOST_MAPPING: "it lies in the process's own memory, which was never given to the GPU",
    CauseEvidence.LIKE_HOST_HEAP: "it lies where the host's heap or stack does, far from any device memory",
    CauseEvidence.LIKE_LARGE_MALLOC: "it lies in no allocation, and has the form of a large malloc's result",
    CauseEvidence.LIKE_ALLOCATION_START: "it lies in no allocation, but where an allocation would start",
    CauseEvidence.IN_NO_ALLOCATION: "the pointer itself lies in no allocation",
    CauseEvidence.POINTER_INVALID: "the pointer itself is invalid, so its memory was freed or never allocated",
    CauseEvidence.NEGATIVE_AND_INVALID: "the index is negative and the access is invalid",
    CauseEvidence.BEYOND_AND_INVALID: "the pointer is in device memory and the access beyond it is invalid",
    CauseEvidence.INVALID_WITHIN_BOUNDS: (
        "the access is invalid, so the bounds that were worked out can't be the real ones"
    ),
}


def label(access: AccessFinding, cause: Cause | None) -> str | None:
    """Return the text that goes beside the carets."""
    name, address, index, length = access.array.name, access.address.value, access.index.value, access.length.value
    if cause is Cause.NULL_POINTER and (empty := access.tensor):
        kind = tensor_type(empty.dtype, empty.shape)
        return f"{empty.known_as or 'a tensor'} is empty ({kind}), so its pointer is null"
    if cause in _POINTERS:
        value = f" ({access.base_pointer:#x})" if access.base_pointer else ""
        return f"{pointer(name) if name and name.text else 'the pointer'} is {_POINTERS[cause]}{value}"
    if cause is Cause.MISALIGNED and address is not None and access.size:
        where = hex(address) if access.byte_offset is None else f"byte {access.byte_offset} of {pointer(name)}"
        return f"{where} is {count(address % access.size, 'byte')} off a {access.size}-byte boundary"
    if (view := access.array.view) and access.dimension and cause in BAD_INDICES:
        return f"{view.name}{list(access.coordinates)}, but {view.name} is {_shaped(view)}"
    if index is None:
        return None
    if length is None:
        return element(name, index)
    noun = access.array.item_name if access.array.item_name in _NOUNS else "element"
    held = f"{length} {noun if length == 1 else noun + 's'}" + (f" (0..{length - 1})" if length else "")
    owner = pointer(name) if is_spelled(name) else "it"
    return f"{element(name, index)}, {'but' if access.is_bad else 'and'} {owner} holds {held}"


def tensor_label(access: AccessFinding, coordinates: tuple[int, ...] | None) -> str | None:
    """Return the label in terms of the host's tensor. A wild or a wrapped offset has no coordinates."""
    tensor, address = access.tensor, access.address.value
    if tensor is None or address is None:
        return None
    name, kind = tensor.known_as, tensor_type(tensor.dtype, tensor.shape)
    whole = name or f"a tensor that is {kind}"
    if coordinates:
        return subscripted(name, coordinates, whole) + when(name, f", but {name} is {kind}")
    meant = tensor.element_at(access.wrap.meant) if access.wrap and access.wrap.meant else None
    instead = f", in place of {name or 'element '}{list(meant)}" if meant else ""
    return f"element {tensor.index_of(address)} of {whole}{when(name, f' ({kind})')}{instead}"


def _shaped(view: View) -> str:
    return f"{view.item_name}{list(view.shape)}"


def details(finding: Finding, access: AccessFinding) -> list[str]:
    cause = finding.cause.value
    lines = missing("The address is", access.address.why_missing if access.address.value is None else None)
    if cause in BAD_POINTERS:
        cause_evidence = f": {_evidence(access)}" if access.cause_evidence else ""
        at_fault = f"The pointer is at fault, not the index{cause_evidence}."
        return [*lines, Aside(at_fault) if cause is Cause.NULL_POINTER and access.tensor else at_fault]
    lines += _coordinates(finding, access) + _history(finding, access)
    if access.stores_float32 and access.tensor:
        lines.append(f"The kernel stores 4-byte floats here, but each {access.tensor.dtype} element has 2 bytes.")
    lines += [wrong_type.misreading(access.misreading)] if access.misreading else []
    wrap, length = access.wrap, access.length.value
    lines += [index_history.wrap(wrap, length)] if wrap else conditions.on_index(access.conditions)
    if access.cause_evidence and cause is Cause.UNKNOWN:
        lines.append(f"{_evidence(access).capitalize()}.")
    if access.is_in_bounds and cause is Cause.UNKNOWN:
        lines.append("This pass is within its bounds. The reported fault is on another, or depends on timing.")
    if cause is not Cause.MISALIGNED:
        lines += _figures(access, cause)
    return lines + _placing(access) + _launch(finding, access)


def _history(finding: Finding, access: AccessFinding) -> list[str]:
    """Word the index's history. A step that has no part in the mistake is an aside."""
    clue, product = finding.clue, access.wrap and access.wrap.expression
    is_elsewhere = clue and clue.kind in (ClueKind.WIDEN, ClueKind.COORDINATE, ClueKind.NARROW_ELEMENTS)

    def is_aside(step: Step) -> bool:
        if step.link is Derivation.FED:
            return bool(is_elsewhere)
        return bool(
            product and finding.cause.value is Cause.INT32_OVERFLOW and step.name not in re.findall(r"\w+", product)
        )

    lines = index_history.steps(access.history, clue.load if clue else None)
    return [Aside(line) if is_aside(step) else line for line, step in zip(lines, access.history)]


def _coordinates(finding: Finding, access: AccessFinding) -> list[str]:
    view = access.array.view
    if len(access.coordinates) < 2 or (view and access.dimension and finding.cause.value in BAD_INDICES):
        return []
    of_view = f", and {view.name} is {_shaped(view)}" if view else ""
    return [f"{finding.expression} is at ({', '.join(map(str, access.coordinates))}){of_view}."]


def dimension(axis: Dimension) -> str:
    return (
        f"{axis.text} is {axis.value}, but that dimension runs {axis.low}..{axis.high}, "
        "going by the strides and the length, and taking the other coordinates to be in range."
    )


def _evidence(access: AccessFinding) -> str:
    assert access.cause_evidence
    return _EVIDENCE[access.cause_evidence].format(**(access.allocation._asdict() if access.allocation else {}))


def _figures(access: AccessFinding, cause: Cause | None) -> list[str]:
    index, length = access.index.value, access.length.value
    if index is None:
        return missing("The index is", access.index.why_missing if access.address.value is not None else None)
    if length is None:
        return missing("The length is", access.length.why_missing)
    if cause is Cause.PAST_END and 0 <= index < length and access.size:
        return [f"The access is {access.size} bytes wide, so it runs past the end from there."]
    return []


def _placing(access: AccessFinding) -> list[str]:
    """Return sentences on where the pointer lies, and where the address landed."""
    lines: list[str] = []
    array, derived, allocation = access.array, access.derived, access.allocation
    if array.name and array.name.byte is not None:
        lines.append(
            Aside("Which member holds that pointer is unavailable, because the parameter's layout is not known.")
        )
    if derived:
        way = f"{count(abs(derived.offset), 'byte')} {'from' if derived.offset >= 0 else 'before'} the start of"
        own = "" if derived.index is None else f"; the access is {element(derived.name, derived.index)}"
        lines.append(f"{subject(derived.name)} points {way} {pointer(array.name)}{own}.")
    if allocation and array.base is not None and array.base != allocation.start:
        offset = array.base - allocation.start
        lines.append(f"{subject(array.name)} points {offset:,} bytes into an allocation of {allocation.size:,}.")
    if access.strays_into:
        lines.append(
            f"The pointer is into global memory. The index took the address into the window for "
            f"{_WINDOWS[access.strays_into]} memory, which is why the report names that."
        )
    return lines


def _launch(finding: Finding, access: AccessFinding) -> list[str]:
    """Return a sentence on the launch, if the mistake is there and not in the kernel."""
    launch, length, item_size = finding.where.launch, access.length.value, access.array.item_size
    which = f"The launch at {place(launch)}" if launch else "The launch"
    if finding.cause.value is Cause.SHARED_SIZE and length is not None and item_size:
        block = count(access.threads_per_block, "thread")
        return [f"{which} leaves {length * item_size:,} bytes for it, in a block of {block}."]
    if access.has_spare_threads:
        return [f"{which} starts {access.threads_started:,} threads for {length:,} elements."]
    return []
