"""The sentences about where a bad value or a stale pointer came from."""

from __future__ import annotations

from ...binary.names import short_name
from ...model.context import (
    Candidates,
    Copied,
    Freed,
    JournalContext,
    LaunchFacts,
    Lifetime,
    NeverWritten,
    Passed,
    Store,
    ValueOrigin,
    Written,
)
from ...model.findings import Finding
from ...model.kinds import RootKind
from ...model.reports import Frame
from ...model.results import RootResult
from ..json_parts import frame_result
from ..words import count, element, loaded_from, place, pointer, thread_name
from . import index_history, wrong_type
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


def _of_origin(root: ValueOrigin | None) -> RootResult | None:
    """Word an origin as a root cause. A list of candidates is none."""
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


def candidates(finding: Finding) -> list[str]:
    """List the launches that may have written the bad value, if no one of them is known to have."""
    origin = finding.context.origin
    if not isinstance(origin, Candidates):
        return []
    latest = "; ".join(map(_launch, origin.latest[:_CANDIDATES_SHOWN]))
    lines = [f"Candidates for what wrote {loaded_from(origin.load)}, the latest of each kernel first: {latest}."]
    if isinstance(origin.before, Copied) and (before := _of_origin(origin.before)):
        lines.append(f"Before those, {before['summary']}")
    if origin.is_shared:
        lines.append("Another process may have written it too: the buffer was shared.")
    if origin.has_unseen_write:
        lines.append("So may a graph's copy, or a call that the journal doesn't follow.")
    return lines


def root_cause(finding: Finding) -> RootResult | None:
    origin = _of_origin(finding.context.origin)
    if misread := finding.misread_type:
        return {**wrong_type.root_result(misread), "details": [origin["summary"]] if origin else []}
    return origin


def next_step(finding: Finding, usual: str | None) -> str | None:
    """Return the advice that follows from the value's origin. `usual` is the advice for the access by itself."""
    origin = finding.context.origin
    usual = usual if len(finding.context.origins) < 2 else None
    if origin is None or isinstance(origin, Candidates) or finding.misread_type:
        return usual
    if isinstance(origin, Freed):
        return _LIFETIMES[origin.how][1].format(name=pointer(origin.array))
    if isinstance(origin, Copied) and not origin.is_memset:
        return f"Find what put {origin.load.value} into the source of that copy."
    if isinstance(origin, Passed) and origin.argument.earlier:
        name, value = origin.argument.name, origin.argument.value
        if limit := _limit_passed(finding.context, int(value or 0)):
            return f"{name} is {value} in this launch, but {limit}."
        return usual or f"Check that the buffers of this launch are meant for {name} = {value}."
    return usual if isinstance(origin, Passed) else None


def _limit_passed(context: JournalContext, size: int) -> str | None:
    """Name the dimension of the host's tensor that the access has left, if this size would reach the access."""
    tensor = context.buffer and context.buffer.tensor
    if not (tensor and tensor.name):
        return None
    for n, (at, length) in enumerate(zip(context.coordinates or (), tensor.shape)):
        if length <= at < size < 2 * length:
            unit = {(0, 1): "element", (0, 2): "row"}.get((n, len(tensor.shape)))
            name = tensor.name
            return f"{name} has {count(length, unit)}" if unit else f"dimension {n} of {name} has size {length}"
    return None
