"""Finds a TMA descriptor (a tensor map) that describes more memory than its buffer holds."""

from __future__ import annotations

from dataclasses import replace

from ...model.context import Descriptor
from ...model.errors import UnavailableError, tolerated
from ...model.events import EventKind, Launch, TensorMap
from ...recorder.timeline import Timeline
from ...sass.arithmetic import signed
from ...sass.values import RegisterHistory
from ..location.host_frames import user_frame
from ..variables.snapshot import WarpSnapshot
from .arguments import buffer_of, values_of

#: The name and size of each element type, indexed by the driver's number for it.
_TYPES = [
    ("uint8", 1), ("uint16", 2), ("uint32", 4), ("int32", 4), ("uint64", 8), ("int64", 8), ("float16", 2),
    ("float32", 4), ("float64", 8), ("bfloat16", 2), ("float32", 4), ("tfloat32", 4), ("tfloat32", 4),
]  # fmt: skip
#: How many uniform registers precede a tile's coordinates: its shared address and, for a load, its barrier.
_COORDINATES_AT = {"UTMASTG": 1, "UTMAREDG": 1, "UTMALDG": 2}
_MAP_BYTES, _ALIGNMENT = 128, 64


def is_tile_copy(snapshot: WarpSnapshot) -> bool:
    return snapshot.instruction is not None and snapshot.instruction.opcode in _COORDINATES_AT


def oversized_descriptor(timeline: Timeline, launch: Launch, snapshot: WarpSnapshot) -> Descriptor | None:
    """Return the launch's descriptor that is too large for its buffer, if just one is."""
    too_large = all_too_large(timeline, launch)
    return replace(too_large[0], tile=_tile(snapshot, too_large[0])) if len(too_large) == 1 else None


def address_of(timeline: Timeline, launch: Launch, snapshot: WarpSnapshot) -> int | None:
    """Return the address of the parameter that holds the too-large descriptor, if the warp is at a tile copy."""
    too_large = all_too_large(timeline, launch) if is_tile_copy(snapshot) else []
    is_placed = len(too_large) == 1 and too_large[0].parameter < len(snapshot.parameters)
    return snapshot.parameters[too_large[0].parameter].address if is_placed else None


def all_too_large(timeline: Timeline, launch: Launch) -> list[Descriptor]:
    """Return the descriptors among a launch's arguments that are too large for their buffers."""
    values = values_of(launch)
    if all(len(value) < _MAP_BYTES for value in values):
        return []
    maps = (map for map in timeline.newest_first([EventKind.TENSOR_MAP], launch.sequence) if isinstance(map, TensorMap))
    given = {(n, at): map for map in maps for n, value in enumerate(values) for at in places_in(value, map.encoded)}
    return [large for (n, _), map in given.items() if (large := _too_large(timeline, launch, n, map))]


def places_in(argument: bytes, encoded: bytes) -> list[int]:
    """Return the offsets of a tensor map in an argument. Its second word is ignored, as callers change flags there."""
    places = range(0, len(argument) - len(encoded) + 1, _ALIGNMENT)
    copies = ((at, argument[at : at + len(encoded)]) for at in places)
    return [at for at, copy in copies if (copy[:8], copy[16:]) == (encoded[:8], encoded[16:])]


def _too_large(timeline: Timeline, launch: Launch, parameter: int, map: TensorMap) -> Descriptor | None:
    allocation = timeline.allocation_of(map.base, launch)
    if allocation is None or map.data_type >= len(_TYPES):
        return None
    dtype, item_size = _TYPES[map.data_type]
    extents, strides = map.extents[::-1], (item_size, *map.strides)[::-1]
    inner = item_size + sum((extent - 1) * stride for extent, stride in zip(extents[1:], strides[1:]))
    fitting = max(0, (allocation.block.end - map.base - inner) // (strides[0] or 1) + 1)
    if fitting >= extents[0]:
        return None
    buffer, made = buffer_of(timeline, allocation), user_frame(timeline, map.stack)
    return Descriptor(parameter, map.base, dtype, extents, strides, map.box[::-1], fitting, buffer, made, None)


def _tile(snapshot: WarpSnapshot, descriptor: Descriptor) -> tuple[int, ...] | None:
    """Return the copied tile's coordinates, if they are a bad tile's. The warp ran on, so they may have changed."""
    instruction, code = snapshot.instruction, snapshot.code
    with tolerated(UnavailableError, ValueError):
        if instruction and code:
            first = int(instruction.operands[0].strip("[UR]")) + _COORDINATES_AT[instruction.opcode]
            registers = RegisterHistory(code.flow, snapshot.focus, code.offset(snapshot.focus.pc))
            words = [registers.value(instruction.offset, f"UR{first + n}") for n in range(len(descriptor.extents))]
            tile = tuple(signed(word, 32) for word in reversed(words))
            is_inside = all(-size < at < extent for at, size, extent in zip(tile, descriptor.box, descriptor.extents))
            return tile if is_inside and tile[0] + descriptor.box[0] > descriptor.fitting else None
    return None
