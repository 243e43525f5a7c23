"""Finds the index that made one of PyTorch's operators assert, in the memory of a launch that is stopped."""

from __future__ import annotations

import math
import struct

from ...model.context import BadIndex, Indexing, Tensor
from ...model.errors import UnavailableError, tolerated
from ...model.events import Launch
from ...recorder.timeline import Timeline
from ...source.locate import Sources
from ..location import device_frames
from ..location.host_frames import user_frames
from ..variables.snapshot import WarpSnapshot

_CODES = {"int64": "q", "int32": "i", "uint8": "B"}
_MAX_BYTES = 4 << 20


def in_memory(timeline: Timeline, launch: Launch, snapshot: WarpSnapshot) -> BadIndex | None:
    """Return the first of the launch's indices that is out of range, if its Python frames show what they index."""
    inspection = snapshot.inspection
    indexing = inspection.indexing
    tensor = next((each for each in inspection.tensors if indexing and _holds_indices(each, indexing)), None)
    if not (indexing and tensor) or not (bad := _out_of_range(tensor, indexing, snapshot)):
        return None
    (flat, value), stack = bad[0], tuple(user_frames(timeline.stack(launch.stack)))
    place = tuple(flat // math.prod(tensor.shape[n + 1 :]) % size for n, size in enumerate(tensor.shape))
    excerpt = device_frames.excerpt_at(stack[0], Sources()) if stack else None
    return BadIndex(indexing, tensor.name, place, value, len(bad), stack, excerpt, inspection.counters)


def _holds_indices(tensor: Tensor, indexing: Indexing) -> bool:
    """Return whether a tensor is the operator's indices, or a reshaping of them."""
    packed = (tensor.item_size * math.prod(tensor.shape[n + 1 :]) for n in range(len(tensor.shape)))
    is_packed = all(size == 1 or step == own for size, step, own in zip(tensor.shape, packed, tensor.strides))
    return is_packed and tensor.dtype in _CODES and (tensor.address, math.prod(tensor.shape)) == indexing.indices


def _out_of_range(tensor: Tensor, indexing: Indexing, snapshot: WarpSnapshot) -> list[tuple[int, int]]:
    """Return the place and the value of each bad index."""
    with tolerated(UnavailableError):
        if (size := math.prod(tensor.shape) * tensor.item_size) <= _MAX_BYTES:
            values = struct.iter_unpack(_CODES[tensor.dtype], snapshot.focus.read(tensor.address, size, "global"))
            return [(n, v) for n, (v,) in enumerate(values) if not 0 <= v < indexing.bound and v != indexing.ignored]
    return []
