"""Reads the notes that recorder/startup writes into the journal from the program's Python."""

from __future__ import annotations

import json
import re
from itertools import chain, islice
from typing import Any, Iterable

from ...binary.ownership import is_installed
from ...model.context import BadIndex, CheckedIndex, Indexed, Inspection, ModelLine
from ...model.errors import tolerated
from ...model.events import EventKind, Flag, Launch, LoopCounters, PythonFrame, PythonNote
from ...model.reports import Frame
from ...model.tensors import Tensor
from ...recorder.timeline import Timeline
from ...source.locate import Sources
from ..location import device_frames
from ..location.host_frames import own_python_frames, user_frames
from . import pallas

_MALFORMED = (ValueError, LookupError, TypeError, RecursionError)


def _in_user_code(entries: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return [entry for entry in entries if not is_installed(entry["file"])]


def _counters(facts: dict[str, Any]) -> tuple[tuple[str, int], ...]:
    counters = _in_user_code(facts.get("counters", ()))
    return tuple((str(counter["name"]), int(counter["value"])) for counter in reversed(counters))


def inspection_of(timeline: Timeline, launch: Launch) -> Inspection:
    """Return the tensors, parameters and loop counters noted at a launch. A graph's were noted at its capture."""
    facts: dict[str, Any] = {}
    with tolerated(*_MALFORMED):
        facts = _facts(timeline, launch)
    with tolerated(*_MALFORMED):
        noted = facts.get("tensors", [])
        has_copies = launch.replay and "model" in facts  # torch.compile's graphs copy their inputs
        tensors = _best_first([*noted, *_named_in_warm_up(timeline, launch, noted)] if has_copies else noted)
        counters = _recorded_counters(timeline, launch)
        return Inspection(
            tuple(map(_tensor, tensors)),
            tuple((str(name), str(type)) for name, type in facts.get("parameters", ())),
            tuple((str(name), int(value)) for name, value in facts.get("constants", {}).items()),
            _counters(facts) if counters is None else counters,
            tuple(map(_model_line, facts.get("model", ()))),
        )
    return Inspection()


def _facts(timeline: Timeline, launch: Launch) -> dict[str, Any]:
    """Return what was noted of the launch's kernel as it was lowered, or of the launch, or of one of its kind."""
    shared = json.loads(timeline.text(launch.note) or "{}")
    if "pallas" in shared:
        return {**_own_note(timeline, launch), **pallas.facts_of(shared["pallas"], timeline, launch)}
    return _own_note(timeline, launch) or _still_true(shared, timeline, launch)


def _best_first(tensors: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Put the user's variables first and, of views that start at one address, the one that the kernel was given."""
    given = {tensor["at"]: (tensor["shape"], tensor["strides"]) for tensor in reversed(tensors)}
    return sorted(tensors, key=lambda t: (is_installed(t["file"]), (t["shape"], t["strides"]) != given[t["at"]]))


def _model_line(facts: dict[str, Any]) -> ModelLine:
    frame, argument = Frame(str(facts["function"]), str(facts["file"]), int(facts["line"])), facts["argument"]
    return ModelLine(frame, bool(facts["indexes"]), None if argument is None else int(argument), facts.get("access"))


def _is_one_of_many(name: str) -> bool:
    """Return whether a name is that of a list's item, where the same line may use another item the next time."""
    return re.search(r"\[\d+]|\.\d+(\.|$)", name) is not None


def _own_note(timeline: Timeline, launch: Launch) -> dict[str, Any]:
    noted = _capture_of(timeline, launch) if launch.replay else launch
    events = timeline.events([EventKind.NOTE], noted.sequence) if noted else ()
    notes = (note for note in events if noted and isinstance(note, PythonNote) and note.launch == noted.sequence)
    return next((dict(json.loads(note.text)) for note in notes), {})


def _still_true(facts: dict[str, Any], timeline: Timeline, launch: Launch) -> dict[str, Any]:
    """Return what holds of an earlier launch's note. A tensor does only if its buffer's size was compared."""
    noted, words = facts.get("tensors", ()), launch.words
    kept = (tensor for tensor in noted if tensor["address"] == words[tensor["at"]] or _was_rebound(tensor, noted))
    moved = [{**tensor, "address": words[tensor["at"]]} for tensor in kept]
    tensors = [tensor for tensor in moved if _has_own_bounds(timeline, launch, tensor["address"])]
    return {**facts, "tensors": tensors, "counters": []}


def _named_in_warm_up(timeline: Timeline, launch: Launch, noted: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the user's names for a graph's own copies of its inputs, if the call's earlier runs agree on them."""
    named = {tensor["at"] for tensor in _in_user_code(noted)}
    copies = {_role(tensor): tensor["address"] for tensor in noted if tensor["at"] not in named}
    runs = [_in_user_code(facts["tensors"]) for facts in _warm_up_notes(timeline, launch)] if copies else []
    names = [{(tensor["name"], _role(tensor)) for tensor in run} for run in runs]
    agreed = (t for run in runs[:1] for t in run if all((t["name"], _role(t)) in each for each in names))
    return [{**tensor, "address": copies[_role(tensor)]} for tensor in agreed if _role(tensor) in copies]


def _warm_up_notes(timeline: Timeline, launch: Launch) -> list[dict[str, Any]]:
    """Return the notes on the launches that the same call made of this kernel, outside a graph."""
    call = own_python_frames(timeline.stack(launch.stack))
    earlier = timeline.newest_first([EventKind.LAUNCH], launch.sequence, kernel=launch.kernel)
    eager = (event for event in earlier if not event.flags & Flag.CAPTURED)
    alike = {event.sequence for event in eager if own_python_frames(timeline.stack(event.stack)) == call}
    notes = timeline.events([EventKind.NOTE], min(alike)) if alike else ()
    return [json.loads(note.text) for note in notes if isinstance(note, PythonNote) and note.launch in alike]


def _role(tensor: dict[str, Any]) -> tuple[Any, ...]:
    return tensor["at"], tensor["dtype"], *tensor["shape"], *tensor["strides"]


def _was_rebound(tensor: dict[str, Any], noted: list[dict[str, Any]]) -> bool:
    """Return whether a variable must have passed the new tensor, as the only name for the old in the nearest frame."""
    same = [other for other in noted if other["at"] == tensor["at"]]
    names = _in_user_code(same) or same[:1]
    nearest = [other for other in names if other["depth"] == names[0]["depth"] and not _is_one_of_many(other["name"])]
    return nearest == [tensor]


def _has_own_bounds(timeline: Timeline, launch: Launch, address: int) -> bool:
    allocation = timeline.allocation_of(address, launch)
    if allocation and allocation.memory_kind.is_pooled:
        return allocation.block.start == address
    return allocation is not None and timeline.process.settings.unpooled


def _recorded_counters(timeline: Timeline, launch: Launch) -> tuple[tuple[str, int], ...] | None:
    """Return the counters of the loops that the launch was made in, or None if its thread recorded none."""
    later, earlier = (
        timeline.events([EventKind.COUNTERS], launch.sequence),
        timeline.newest_first([EventKind.COUNTERS], launch.sequence),
    )
    own = (event for event in later if isinstance(event, LoopCounters) and event.thread == launch.thread)
    events = (e for e in chain(islice(own, 1), earlier) if isinstance(e, LoopCounters) and e.thread == launch.thread)
    event = next((event for event in events if event.since <= launch.sequence), None)
    if event is None or (launch.replay and not launch.flags & Flag.COUNTED):
        return () if launch.replay else None  # a graph's note has the counters of its capture
    frames = timeline.stack((launch.replay or launch).stack).python
    loops = _in_user_code({**json.loads(timeline.text(key) or ""), "value": value} for key, value in event.values)
    return tuple((str(loop["name"]), loop["value"]) for loop in loops if any(_is_in(frame, loop) for frame in frames))


def _is_in(frame: PythonFrame, loop: dict[str, Any]) -> bool:
    first, last = loop["lines"]
    return (frame.file, frame.function) == (loop["file"], loop["function"]) and first <= (frame.line or 0) <= last


def _capture_of(timeline: Timeline, launch: Launch) -> Launch | None:
    launches = (event for event in timeline.newest_first([EventKind.LAUNCH]) if isinstance(event, Launch))
    captures = (event for event in launches if event.flags & Flag.CAPTURED and event.sequence < launch.sequence)
    return next((node for node in captures if (node.stack, node.arguments) == (launch.stack, launch.arguments)), None)


def _tensor(facts: dict[str, Any]) -> Tensor:
    name = None if is_installed(facts["file"]) or not facts["name"] else str(facts["name"])
    is_parameter = not name and "-packages" in facts["file"] and str(facts["name"] or "").isidentifier()
    shape, strides = (tuple(map(int, facts[key])) for key in ("shape", "strides"))
    return Tensor(
        name,
        int(facts["address"]),
        str(facts["dtype"]),
        int(facts["item_size"]),
        shape,
        strides,
        str(facts["name"]) if is_parameter else None,
    )


def bad_index_in(timeline: Timeline) -> CheckedIndex | None:
    """Return the latest bad index that was noted for one of PyTorch's indexing operators."""
    for note in timeline.newest_first([EventKind.NOTE]):
        with tolerated(*_MALFORMED):
            if isinstance(note, PythonNote) and not note.launch:
                return _bad_index(json.loads(note.text), timeline, note)
    return None


def _bad_index(facts: dict[str, Any], timeline: Timeline, note: PythonNote) -> CheckedIndex:
    details, stack = facts["bad_index"], tuple(user_frames(timeline.stack(note.stack)))
    indices, table = (next(iter(_in_user_code(facts[key])), {}) for key in ("indices", "indexed"))
    shape, place = (tuple(map(int, numbers)) for numbers in (details["shape"], indices.get("place", details["place"])))
    indexed = Indexed(table.get("name"), str(details["dtype"]), shape, range(len(shape))[details["dimension"]])
    limit, is_class = shape[indexed.dimension], "nll_loss" in details["operator"]
    index = BadIndex(indices.get("name"), place, int(details["value"]), limit, indexed, is_class)
    return CheckedIndex(
        index, stack, device_frames.excerpt_at(stack[0], Sources()) if stack else None, _counters(facts)
    )
