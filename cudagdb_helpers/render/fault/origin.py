"""The sentences about where a bad value or a stale pointer came from."""

from __future__ import annotations

from ...binary.names import short_name
from ...model.context import (
    Candidates,
    Copied,
    Freed,
    LaunchFacts,
    Lifetime,
    NeverWritten,
    Passed,
    Store,
    ValueOrigin,
    Written,
)
from ...model.kinds import RootKind
from ...model.reports import Frame
from ...model.results import Diagnosis, RootResult
from ..words import count, element, loaded_from, place, pointer, thread_name
from . import index_history
from .fault_json import frame_result
from .launch import host_place

_CANDIDATES_SHOWN = 4
_LIFETIMES = {
    Lifetime.FREED_BEFORE: (
        "{name} was freed{freed}, before this launch.",
        "Free {name} after its last launch, or launch with its new buffer.",
    ),
    Lifetime.HELD_BY_GRAPH: (
        "{name} was freed{freed}, after the graph had captured its address.",
        "Keep that buffer alive and unresized for as long as the graph is replayed, or capture it again.",
    ),
    Lifetime.FREED_IN_OTHER_STREAM: (
        "{name} was freed{freed} in another stream, which nothing makes wait for this launch.",
        "Record an event after this launch and make the freeing stream wait for it, or free in the launch's stream.",
    ),
    Lifetime.REUSED_BY_POOL: (
        "The tensor behind {name} was dropped{freed}, while this launch's stream had yet to read it.",
        "Call record_stream on that tensor with this launch's stream, or make its own stream wait before dropping it.",
    ),
}
NO_LOAD = "Nothing that this access used is known to have come from memory, from a free or from an odd argument."
NO_JOURNAL = "The origin is unavailable, because there is no journal of this run. `fault run` makes one."
NO_LAUNCH = "The launch is unavailable, because neither a journal nor the log shows it. `fault run` records it."
FOLLOWING, STOPPING = "following the value", "to stop on its writer"
NO_RUNS = "no more runs are allowed"
NO_RERUN = "finding it takes another run, from a stop that `fault run` made"
NOT_SEEN = "no one launch was seen to change the element to that value"
ANOTHER_RUN = "the program did not come to the same fault when it was run again"
NO_STORE = "no store in that launch was seen to write it"


def unknown(launch_is_known: bool, reason: str) -> str:
    what = "The store in that launch" if launch_is_known else "Which of the candidates wrote it"
    return f"{what} is unknown, because {reason}."


def _at(frame: Frame | None) -> str:
    return f" at {host_place(frame_result(frame))}" if frame else ""


def _launch(facts: LaunchFacts) -> str:
    which = f"launch {facts.number:,} of " if facts.number else ""
    replay = f", in replay {facts.replay:,} of a graph" if facts.replay else ""
    frame = next(iter(facts.stack or ()), None)
    return f"{which}{short_name(facts.kernel)}{replay}" + (
        f" ({'captured' if facts.replay else 'launched'}{_at(frame)})" if frame else ""
    )


def _result(kind: RootKind, frame: Frame | None, summary: str, *details: str) -> RootResult:
    function, file, line = (frame or Frame())[:3]
    return RootResult(kind=kind.value, function=function, file=file, line=line, summary=summary, details=list(details))


def root_result(root: ValueOrigin) -> RootResult | None:
    """Candidates are no root."""
    if isinstance(root, Freed):
        summary = _LIFETIMES[root.how][0].format(name=pointer(root.array), freed=_at(root.freed))
        reused = [
            f"The pool gave its memory to a new tensor{_at(root.reused)}, which was written{_at(root.overwritten)}."
        ]
        allocated = [f"It was allocated{_at(root.allocated)}."] if root.allocated and root.reused else []
        return _result(RootKind.FREED, root.freed, summary, *allocated, *reused * bool(root.reused))
    if isinstance(root, Copied):
        how = "a memset" if root.is_memset else f"a copy from {'the device' if root.from_device else 'the host'}"
        summary = f"{loaded_from(root.load)} was last written by {how}{_at(root.frame)}."
        return _result(RootKind.HOST_COPY, root.frame, summary)
    if isinstance(root, NeverWritten):
        summary = f"{loaded_from(root.load)} was never written since it was allocated{_at(root.allocated)}."
        assumption = "No copy or memset reached it, and no earlier launch was given a pointer that could."
        return _result(RootKind.NEVER_WRITTEN, root.allocated, summary, assumption)
    if isinstance(root, Passed):
        summary = f"{root.argument.name} = {root.argument.value} was passed{_at(root.frame)}."
        return _result(RootKind.ARGUMENT, root.frame, summary)
    return _written(root) if isinstance(root, Written) else None


def _written(root: Written) -> RootResult:
    wrote, store = f"{root.load.value} to {loaded_from(root.load)}", root.store
    if store is None:
        frame = (
            next(iter(root.launch.stack or ()), None) if root.is_frameworks else Frame(short_name(root.launch.kernel))
        )
        return _result(RootKind.KERNEL_WRITE, frame, f"{_launch(root.launch)} wrote {wrote}.")
    summary = f"{place(store.frame)} wrote {wrote}" + (f": {store.statement}" if store.statement else ".")
    who = f"That was {thread_name(store.block, store.thread)} in {_launch(root.launch)}."
    return _result(
        RootKind.KERNEL_WRITE,
        store.frame,
        summary,
        who,
        *_other_array(root, store),
        *index_history.steps(store.history),
    )


def _other_array(root: Written, store: Store) -> list[str]:
    if not store.bytes_before or store.index is None:
        return []
    return [
        f"It meant {element(store.array, store.index)}. {pointer(store.array)} starts "
        f"{count(store.bytes_before, 'byte')} before {pointer(root.load.array)}; if those are two arrays, it overran."
    ]


def candidate_lines(found: Candidates) -> list[str]:
    latest = "; ".join(map(_launch, found.latest[:_CANDIDATES_SHOWN]))
    before = root_result(found.before) if isinstance(found.before, Copied) else None
    return [
        f"Candidates for what wrote {loaded_from(found.load)}, the latest of each kernel first: {latest}.",
        *([f"Before those, {before['summary']}"] if before else []),
        *(["Another process may have written it too: the buffer was shared."] if found.is_shared else []),
        *(["So may a graph's copy, or a call that the journal doesn't follow."] if found.has_unseen_write else []),
    ]


def add_root(diagnosis: Diagnosis, root: ValueOrigin) -> None:
    """A misread type is a root that a writer only confirms, unless that was a kernel."""
    known, found = diagnosis.get("root"), root_result(root)
    diagnosis["candidates"] = candidate_lines(root) if isinstance(root, Candidates) else []
    if found and known and not isinstance(root, (Written, Freed)):
        known["details"] = [*known["details"], found["summary"]]
    elif found:
        diagnosis["root"], diagnosis["next"] = found, _advice(root, diagnosis)


def _advice(root: ValueOrigin, diagnosis: Diagnosis) -> str | None:
    if isinstance(root, Freed):
        return _LIFETIMES[root.how][1].format(name=pointer(root.array))
    if isinstance(root, Copied) and not root.is_memset:
        return f"Find what put {root.load.value} into the source of that copy."
    if isinstance(root, Passed) and root.argument.earlier:
        name, value = root.argument.name, root.argument.value
        if limit := _limit_passed(diagnosis, int(value or 0)):
            return f"{name} is {value} in this launch, but {limit}."
        return diagnosis["next"] or f"Check that the buffers of this launch are meant for {name} = {value}."
    return diagnosis["next"] if isinstance(root, Passed) else None


def _limit_passed(diagnosis: Diagnosis, size: int) -> str | None:
    """The dimension of the host's tensor that the access has left, if this size would reach the access."""
    buffer = diagnosis.get("buffer") or {}
    axes, name = list(zip(diagnosis.get("coordinates") or (), buffer.get("shape") or ())), buffer.get("name")
    for n, (at, length) in enumerate(axes):
        if name and length <= at < size < 2 * length:
            units = "element" if len(axes) == 1 else "row" if (n, len(axes)) == (0, 2) else None
            return f"{name} has {count(length, units)}" if units else f"dimension {n} of {name} has size {length}"
    return None
