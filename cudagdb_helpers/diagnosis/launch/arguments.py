"""Describes a recorded launch: where it was made, what arguments it had, and which of those are unusual."""

from __future__ import annotations

import itertools
import re
import struct
from dataclasses import fields, replace
from typing import Any, List, Optional, Sequence, Tuple

from ...binary.names import parameter_types
from ...model.context import Argument, Buffer, Inspection, LaunchFacts, Meaning
from ...model.events import EventKind, Flag, HostStack, Launch, MemoryEvent
from ...model.findings import Finding
from ...model.kinds import Cause
from ...model.tensors import Tensor
from ...recorder.timeline import Timeline
from ..location.host_frames import user_frame, user_frames
from .python_notes import inspection_of

Names = Sequence[Optional[str]]  #: of a kernel's parameters
_Tiles = List[Tuple[Optional[str], int]]  #: each tile size, after the name of its constant
_MAX_COMPARED, _MAX_EARLIER = 5000, 3
_SMALLEST_NORMAL_FLOAT = 1 << 23  # as bits; a smaller word is taken for an integer
_SMALLEST_TILE = 8
_TILE_NAME = re.compile(r"block|tile|^b[a-z]$", re.IGNORECASE)
_REALS = {"float": "<f", "double": "<d", "fp32": "<f", "fp64": "<d"}
_INTEGER = re.compile(r"(?:unsigned |signed )?(?:bool|char|short|int|long|long long)|[iu]\d+")


def values_of(launch: Launch) -> list[bytes]:
    """Return the bytes of each argument, or [] unless all were recorded."""
    values = [launch.arguments[at : at + size] for at, size in launch.layout]
    return values if all(values) else []


def buffer_of(timeline: Timeline, allocation: MemoryEvent, tensor: Tensor | None = None) -> Buffer:
    return Buffer(allocation.block.size, user_frame(timeline, allocation.born_stack), tensor=tensor)


def facts_of(timeline: Timeline, launch: Launch) -> LaunchFacts:
    replay, stack = launch.replay, timeline.stack(launch.stack)
    forward, backward = (
        next(iter(user_frames(HostStack((), calls))), None) for calls in (stack.forward, stack.backward)
    )
    return LaunchFacts(
        kernel=launch.kernel,
        stack=tuple(user_frames(stack, launch.kernel)),
        number=launch.number,
        stream=launch.stream,
        in_graph=replay is not None,
        replay=replay.number if replay else None,
        replayed=user_frame(timeline, replay.stack) if replay else None,
        grid=launch.grid,
        block_size=launch.block_size,
        shared=launch.shared,
        forward=forward,
        backward=backward,
    )


def describe(timeline: Timeline, launches: Sequence[Launch], names: Names, length: int | None) -> LaunchFacts:
    """Return what all the candidate launches agree on. `length` is the bad array's."""
    launch, inspection = launches[0], inspection_of(timeline, launches[0])
    earlier, tiles = _earlier_arguments(timeline, launch), _tiles(timeline, launch, inspection)
    arguments = [
        _with_anomalies(argument, [values[n] for values in earlier], tiles, length)
        for n, argument in enumerate(_arguments(timeline, launch, names, inspection))
    ]
    facts = facts_of(timeline, launch)
    facts = replace(facts, arguments=tuple(arguments) or None, compared=len(earlier), counters=inspection.counters)
    for other in launches[1:]:
        plain = facts_of(timeline, other)
        unlike = [f.name for f in fields(facts) if getattr(plain, f.name) != getattr(facts, f.name)]
        kept = {"compared", "arguments"} if other.arguments == launch.arguments else {"compared"}
        unknown: dict[str, Any] = dict.fromkeys(set(unlike) - kept)
        facts = replace(facts, **unknown)
    return facts


def names_behind(finding: Finding) -> set[str]:
    """Return the words of the access's expression, of the definitions behind it and of its conditions."""
    access, texts = finding.access, [finding.expression]
    texts += [step.definition for step in access.history] if access else []
    texts += [check.condition for check in access.conditions.value or ()] if access else []
    return set(re.findall(r"\w+", " ".join(filter(None, texts))))


def with_relevance(facts: LaunchFacts, finding: Finding) -> LaunchFacts:
    """Mark as relevant only the arguments that the access uses, or that a missing mask or condition would."""
    access, used = finding.access, names_behind(finding)
    is_unbounded = access and finding.cause.value is Cause.PAST_END and not finding.loads and access.subscript

    def judged(argument: Argument) -> Argument:
        return replace(argument, is_relevant=argument.name in used or bool(is_unbounded and argument.name))

    return replace(facts, arguments=facts.arguments and tuple(map(judged, facts.arguments)))


def _earlier_arguments(timeline: Timeline, launch: Launch) -> list[list[bytes]]:
    before = () if launch.replay else timeline.newest_first([EventKind.LAUNCH], launch.sequence, kernel=launch.kernel)
    run = (event for event in before if isinstance(event, Launch) and not event.flags & Flag.CAPTURED)
    alike = (values_of(event) for event in run if event.layout == launch.layout)
    return list(itertools.islice(filter(None, alike), _MAX_COMPARED))


def _arguments(timeline: Timeline, launch: Launch, names: Names, inspection: Inspection) -> list[Argument]:
    values, declared = values_of(launch), parameter_types(launch.kernel)
    types = declared if len(declared) == len(values) else []
    if triton_parameters := inspection.passed:
        names, types = [name for name, _ in triton_parameters], [type for _, type in triton_parameters]
    arguments = []
    for data, name, type in itertools.zip_longest(values, names[: len(values)], types[: len(values)]):
        argument = _typed(data, name, type or "")
        is_address = argument.meaning in (Meaning.POINTER, Meaning.UNKNOWN) and isinstance(argument.value, int)
        pointer = int(argument.value or 0) if is_address else 0
        if pointer and (allocation := timeline.allocation_of(pointer, launch)):
            tensor = next((tensor for tensor in inspection.tensors if tensor.address == pointer), None)
            buffer, offset = buffer_of(timeline, allocation, tensor), pointer - allocation.block.start
            argument = replace(argument, meaning=Meaning.POINTER, buffer=buffer, offset=offset)
        arguments.append(argument)
    return arguments


def _typed(data: bytes, name: str | None, type: str) -> Argument:
    unsigned, signed = (int.from_bytes(data, "little", signed=sign) for sign in (False, True))
    if len(data) > 8:
        return Argument(name, len(data), Meaning.UNKNOWN, None)
    if type in _REALS and struct.calcsize(_REALS[type]) == len(data):
        return Argument(name, len(data), Meaning.REAL, struct.unpack(_REALS[type], data)[0])
    if _INTEGER.fullmatch(type) or (not type and len(data) >= 4 and 0 < unsigned < _SMALLEST_NORMAL_FLOAT):
        return Argument(name, len(data), Meaning.INTEGER, unsigned if type.startswith("u") else signed)
    is_pointer = len(data) == 8 and "*" in (type[:1], type[-1:])
    return Argument(name, len(data), Meaning.POINTER if is_pointer else Meaning.UNKNOWN, unsigned)


def _tiles(timeline: Timeline, launch: Launch, inspection: Inspection) -> _Tiles:
    """Return the tile sizes, smallest first: Triton's constants that are named like one, or else the block's width."""
    constants: _Tiles = [pair for pair in inspection.constants if _TILE_NAME.search(pair[0])]
    callers = timeline.stack(launch.stack).python
    is_tritons = inspection.parameters or any("/triton/" in (frame.file or "") for frame in callers)
    tiles = constants if is_tritons else [(None, launch.block_size[0])]
    return sorted((tile for tile in tiles if tile[1] >= _SMALLEST_TILE), key=lambda tile: tile[1])


def _with_anomalies(argument: Argument, history: list[bytes], tiles: _Tiles, length: int | None) -> Argument:
    """Note if an integer differs from the few values of earlier launches, or is not a multiple of a tile size."""
    value = argument.value
    if argument.meaning is not Meaning.INTEGER or not isinstance(value, int):
        return argument
    past = sorted({int.from_bytes(data, "little", signed=True) for data in history})
    is_counter = len(past) == len(history) > 1 and value - past[-1] == past[-1] - past[-2]
    is_new = value not in past and len(past) <= _MAX_EARLIER and len(history) > 1 and not is_counter
    earlier = tuple(past) if is_new else ()
    is_size = bool(earlier) or value == length
    ragged = (tile for tile in tiles if is_size and value % tile[1] and not any(size % tile[1] for size in earlier))
    return replace(argument, earlier=earlier, tile=next(ragged, None))
