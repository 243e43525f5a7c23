"""Words a race between two threads in shared memory, or between two streams in a pool's memory."""

from __future__ import annotations

from ...binary.names import short_name
from ...model.context import Freed
from ...model.findings import EarlyReuse, Finding, Race
from ...model.reports import Frame, RaceAccess
from ...model.results import Json, frame_result
from ..words import Account, coords, element, place, tensor_type, when

_MAX_PARTNERS = 4


def in_shared_memory(race: Race) -> Account:
    lines = []
    for direction, frame, thread in race.accesses[1 : 1 + _MAX_PARTNERS]:
        who = when(thread, f" by thread {coords(thread or ())} of the same block")
        is_bare = not frame.file and frame.offset is not None
        where = f"+{frame.offset:#x} in {short_name(frame.function)}" if is_bare else place(frame)
        lines.append(f"It races with the {direction} at {where}{who}.")
    is_named = race.index is not None and race.array is not None
    label = f"both threads use {element(race.array, race.index or 0)}" if is_named else None
    return Account(label, list(dict.fromkeys(lines)), next=_advice(race), index=race.index)


def _advice(race: Race) -> str | None:
    own, *others = race.accesses
    if (
        len({access.frame[1:3] for access in others}) != 1
        or not own.frame.file
        or own.frame.file != others[0].frame.file
    ):
        return None
    first, second = sorted((own.frame.line or 0, others[0].frame.line or 0))
    if first == second and own.direction == others[0].direction:
        return "Two threads write this element. Give each its own, or use an atomic."
    if first == second:
        return "Read into a variable, call __syncthreads(), and only then write."
    last = race.barrier_after or second
    if race.has_barrier_between:
        return (
            f"Put a __syncthreads() after line {last}. There is one between lines {first} and {second}, but a thread "
            f"can come to line {first} again, in a loop or a second call, while another is still at line {second}."
        )
    return (
        f"Nothing orders lines {first} and {second} across threads: put a __syncthreads() between them. "
        f"If they run again, in a loop or a second call, put another after line {last}."
    )


def conflict(finding: Finding) -> Json | None:
    """Return the other access of a race."""
    origin = finding.context.origin
    if isinstance(finding.payload, EarlyReuse) and isinstance(origin, Freed):
        other = RaceAccess("write", origin.overwritten or Frame())
    elif isinstance(finding.payload, Race):
        other = finding.payload.accesses[1]
    else:
        return None
    block = finding.record.block if other.thread else None
    return {
        **frame_result(other.frame),
        "access": other.direction,
        "block": block and list(block),
        "thread": other.thread and list(other.thread),
    }


def between_streams(reuse: EarlyReuse) -> Account:
    tensor = reuse.tensor
    name = (tensor.known_as or f"a {tensor_type(tensor.dtype, tensor.shape)} tensor") if tensor else "a tensor"
    return Account(
        f"uses {name}, whose memory another stream may already be overwriting",
        ["Nothing makes that stream wait for this work. The calls show it, whether or not this run lost the race."],
        summary="Tensor reused across streams",
    )
