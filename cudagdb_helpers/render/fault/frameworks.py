"""Words the faults that only the host's side explains: an oversized TMA tensor map, and a bad index in PyTorch."""

from __future__ import annotations

from ...model.context import BadIndex, Descriptor
from ...model.findings import Finding
from ..json_parts import buffer_result
from ..words import Account, coords, count, host_place, tensor_type

_CLASS_LOSSES = ("nll_loss_forward", "nll_loss2d_forward")


def tile_copy(finding: Finding, descriptor: Descriptor, inferred: list[str]) -> Account:
    arguments = (finding.context.launch and finding.context.launch.arguments) or ()
    name = arguments[descriptor.parameter].name if descriptor.parameter < len(arguments) else None
    parameter = name or f"kernel parameter {descriptor.parameter + 1}"
    made = f", made at {host_place(descriptor.made)}," if descriptor.made else ""
    described = (
        f"The descriptor in {parameter}{made} describes {tensor_type(descriptor.dtype, descriptor.extents)} at "
        f"{descriptor.base:#x}, with strides of {coords(descriptor.strides)} bytes. "
        f"Its allocation has {descriptor.buffer.size:,} bytes."
    )
    box = coords(descriptor.box)
    if descriptor.tile:
        tile = f"The warp's latest tile of {box} starts at {coords(descriptor.tile)}."
    else:
        tile = f"Its tiles are {box}; this one's coordinates are unavailable, because the warp has run on."
    return Account(
        f"its descriptor has {descriptor.extents[0]} rows, but the buffer holds {descriptor.fitting}",
        [described, tile],
        [*inferred, "That descriptor is inferred to be the one: no other that the launch was given is too large."],
        f"Check the descriptor's extents and strides: at that stride the buffer has {descriptor.fitting} rows, "
        "and the hardware clips a tile only to the descriptor.",
        summary="Out-of-bounds tile copy",
        expression=finding.expression,
        length=descriptor.fitting,
        coordinates=descriptor.tile,
        buffer=buffer_result(descriptor.buffer),
    )


def bad_index(bad: BadIndex, failed_assert: str | None) -> Account:
    is_class = bad.operator in _CLASS_LOSSES
    at = list(bad.place)
    element = f"{bad.name}{at}" if bad.name else f"element {at} of the {'target' if is_class else 'index'}"
    if "embedding" in bad.operator:
        limit = f"{bad.indexed or 'the table'} has {count(bad.bound, 'row')}"
    elif is_class:
        limit = f"there are {bad.bound:,} classes"
    else:
        limit = f"dimension {bad.dimension} of {bad.indexed or 'the tensor'} has size {bad.bound}"
    others = f"; {bad.count:,} of its indices are out of range" if bad.count > 1 else ""
    indexed = f"{bad.operator.strip('_')} indexes {tensor_type(bad.dtype, bad.shape)}{others}."
    return Account(
        f"{element} is {bad.value}, but {limit}",
        [indexed, failed_assert] if failed_assert else [indexed],
        next=f"Find what put {bad.value} into {element}.",
        index=bad.value,
        length=bad.bound,
        buffer={"name": bad.indexed, "dtype": bad.dtype, "shape": list(bad.shape), "allocated": None, "freed": None},
    )
