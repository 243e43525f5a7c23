"""Reads the notes that recorder/startup writes into the journal from the program's Python."""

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


def _in_user_code(entries: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return [entry for entry in entries if not is_installed(entry["file"])]


def _counters(facts: dict[str, Any]) -> tuple[tuple[str, int], ...]:
    return tuple((str(counter["name"]), int(counter["value"])) for counter in _in_user_code(facts["counters"]))[::-1]


def inspection_of(timeline: Timeline, launch: Launch) -> Inspection:
    """Return the tensors, parameters and loop counters noted at a launch. A graph's were noted at its capture."""
    noted = _capture_of(timeline, launch) if launch.replay else launch
    events = timeline.events([EventKind.NOTE], noted.sequence) if noted else ()
    notes = (note for note in events if noted and isinstance(note, PythonNote) and note.launch == noted.sequence)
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
    launches = (event for event in timeline.newest_first([EventKind.LAUNCH]) if isinstance(event, Launch))
    captures = (event for event in launches if event.flags & Flag.CAPTURED and event.sequence < launch.sequence)
    return next((node for node in captures if (node.stack, node.arguments) == (launch.stack, launch.arguments)), None)


def _tensor(facts: dict[str, Any]) -> Tensor:
    name = None if is_installed(facts["file"]) else str(facts["name"])
    shape, strides = (tuple(map(int, facts[key])) for key in ("shape", "strides"))
    return Tensor(name, int(facts["address"]), str(facts["dtype"]), int(facts["item_size"]), shape, strides)


def bad_index_in(timeline: Timeline) -> BadIndex | None:
    """Return the latest bad index that was noted for one of PyTorch's indexing operators."""
    for note in timeline.newest_first([EventKind.NOTE]):
        with tolerated(*_MALFORMED):
            if isinstance(note, PythonNote) and not note.launch:
                return _bad_index(json.loads(note.text), timeline, note)
    return None


def _bad_index(facts: dict[str, Any], timeline: Timeline, note: PythonNote) -> BadIndex:
    details = facts["bad_index"]
    indices, indexed = (next(iter(_in_user_code(facts[key])), {}) for key in ("indices", "indexed"))
    stack = tuple(user_frames(timeline.stack(note.stack)))
    return BadIndex(
        operator=str(details["operator"]),
        name=indices.get("name"),
        place=tuple(map(int, indices.get("place", details["place"]))),
        value=int(details["value"]),
        count=int(details["count"]),
        bound=int(details["bound"]),
        dimension=int(details["dimension"]),
        indexed=indexed.get("name"),
        dtype=str(details["dtype"]),
        shape=tuple(map(int, details["shape"])),
        stack=stack,
        excerpt=device_frames.excerpt_at(stack[0], Sources()) if stack else None,
        counters=_counters(facts),
    )
