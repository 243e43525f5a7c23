"""What the program's own Python noted in the journal. recorder/startup writes it."""

from __future__ import annotations

import json
from typing import Any, Iterable

from ...binary.ownership import is_installed
from ...model.context import BadIndex, Inspection, Tensor
from ...model.errors import tolerated
from ...model.events import EventKind, Flag, Launch, PythonNote
from ...recorder.timeline import Timeline
from ...source.locate import Sources
from ..location import device_frames
from ..location.host_frames import user_frames

_MALFORMED = (ValueError, LookupError, TypeError, RecursionError)


def _own(entries: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return [entry for entry in entries if not is_installed(entry["file"])]


def _counters(facts: dict[str, Any]) -> tuple[tuple[str, int], ...]:
    return tuple((str(one["name"]), int(one["value"])) for one in _own(facts["counters"]))[::-1]


def inspection_of(timeline: Timeline, launch: Launch) -> Inspection:
    """In a graph it is the capture that was inspected, when the loops were elsewhere."""
    subject = _capture_of(timeline, launch) if launch.replay else launch
    events = timeline.events([EventKind.NOTE], subject.sequence) if subject else ()
    notes = (note for note in events if subject and isinstance(note, PythonNote) and note.launch == subject.sequence)
    with tolerated(StopIteration, *_MALFORMED):
        facts = json.loads(next(notes).text)
        tensors = sorted(facts["tensors"], key=lambda tensor: is_installed(tensor["file"]))
        return Inspection(
            tuple(map(_tensor, tensors)),
            tuple((str(name), str(type)) for name, type in facts.get("parameters", ())),
            tuple((str(name), int(value)) for name, value in facts.get("constants", {}).items()),
            () if launch.replay else _counters(facts),
        )
    return Inspection()


def _capture_of(timeline: Timeline, launch: Launch) -> Launch | None:
    captures = (event for event in timeline.newest_first([EventKind.LAUNCH]) if event.flags & Flag.CAPTURED)
    alike = (one for one in captures if isinstance(one, Launch) and one.stack == launch.stack)
    return next((one for one in alike if one.arguments == launch.arguments and one.sequence < launch.sequence), None)


def _tensor(facts: dict[str, Any]) -> Tensor:
    name = None if is_installed(facts["file"]) else str(facts["name"])
    shape, strides = (tuple(map(int, facts[key])) for key in ("shape", "strides"))
    return Tensor(name, int(facts["address"]), str(facts["dtype"]), int(facts["item_size"]), shape, strides)


def bad_index_in(timeline: Timeline) -> BadIndex | None:
    for note in timeline.newest_first([EventKind.NOTE]):
        with tolerated(*_MALFORMED):
            if isinstance(note, PythonNote) and not note.launch:
                return _bad_index(json.loads(note.text), timeline, note)
    return None


def _bad_index(facts: dict[str, Any], timeline: Timeline, note: PythonNote) -> BadIndex:
    found = facts["bad_index"]
    indices, indexed = (next(iter(_own(facts[key])), {}) for key in ("indices", "indexed"))
    stack = tuple(user_frames(timeline.stack(note.stack)))
    source = Sources().get(stack[0].file) if stack else None
    return BadIndex(
        operator=str(found["operator"]),
        name=indices.get("name"),
        place=tuple(map(int, indices.get("place", found["place"]))),
        value=int(found["value"]),
        count=int(found["count"]),
        bound=int(found["bound"]),
        dimension=int(found["dimension"]),
        indexed=indexed.get("name"),
        dtype=str(found["dtype"]),
        shape=tuple(map(int, found["shape"])),
        stack=stack,
        excerpt=device_frames.excerpt(source, stack[0].line or 0) if source else None,
        counters=_counters(facts),
    )
