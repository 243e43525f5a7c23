"""Words where a bad value or a stale pointer came from."""

from __future__ import annotations

from typing import Sequence

from ...binary.names import short_name
from ...model.access import Load, Lookalike
from ...model.context import (
    BadArgument,
    Candidates,
    Copied,
    Freed,
    Infinity,
    LaunchFacts,
    Lifetime,
    NeverWritten,
    NotAwaited,
    ReplayEvidence,
    Unwritten,
    Written,
)
from ...model.findings import Finding
from ...model.kinds import RootCauseKind
from ...model.notices import Category, Notice
from ...model.reports import Frame
from ...model.results import RootResult
from ..words import Aside, count, element, host_place, loaded_from, place, pointer, root_result, thread_name, when
from . import index_history, nan, wrong_type

_CANDIDATES_SHOWN = 4
_NO_OPERAND = "No value from memory is known to be an operand of the stored value, so the trail ends at this store."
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


def unknown(launch_is_known: bool, reason: str) -> str:
    what = "The store in that launch" if launch_is_known else "Which of the candidates wrote it"
    return f"{what} is unknown, because {reason}."


def operands(followed: Load | None, others: Sequence[Load]) -> list[Notice]:
    """Say which of a store's operands was followed, and list the others."""
    said = [f"Followed {loaded_from(followed)} = {followed.value}."] if followed else [_NO_OPERAND]
    if others:
        said.append(f"The store {'also ' if followed else ''}used {_listed(others)}.")
    return [Notice(Category.ORIGIN, " ".join(said), "`fault origin EXPR` follows another." if others else None)]


def no_such_operand(expression: str, loads: Sequence[Load]) -> str:
    known = when(loads, f" These are: {_listed(loads)}.")
    return f"{expression} is not known here as a value that was read from global memory.{known}"


def _listed(loads: Sequence[Load]) -> str:
    return ", ".join(f"{loaded_from(load)} = {load.value}" for load in loads)


def _at(frame: Frame | None) -> str:
    return f" at {host_place(frame)}" if frame else ""


def _launch(facts: LaunchFacts) -> str:
    which = f"launch {facts.number:,} of " if facts.number else ""
    replay = f", in replay {facts.replay:,} of a graph" if facts.replay else ""
    call = f" ({'captured' if facts.replay else 'launched'}{_at(facts.stack[0])})" if facts.stack else ""
    return f"{which}{short_name(facts.kernel)}{replay}{call}"


def _of_origin(finding: Finding) -> RootResult | None:
    """Word the value's origin as a root cause. A list of candidates is none."""
    origin = finding.context.origin
    if isinstance(origin, Freed):
        return _freed(origin)
    if isinstance(origin, Copied):
        return root_result(RootCauseKind.HOST_COPY, origin.frame, _copied(origin), *_about_copy(origin))
    if isinstance(origin, Infinity):
        return nan.of_infinity(origin)
    if isinstance(origin, Unwritten):
        return nan.of_unwritten(origin)
    if isinstance(origin, NotAwaited):
        return _not_awaited(origin)
    if isinstance(origin, NeverWritten):
        summary = f"{loaded_from(origin.load)} was never written since it was allocated{_at(origin.allocated)}."
        assumption = "No copy or memset reached it, and no earlier launch was given a pointer that could."
        return root_result(RootCauseKind.NEVER_WRITTEN, origin.allocated, summary, assumption)
    if isinstance(origin, BadArgument):
        summary = f"{origin.argument.name} = {origin.argument.value} was passed{_at(origin.frame)}."
        return root_result(RootCauseKind.ARGUMENT, origin.frame, summary)
    return _written(origin) if isinstance(origin, Written) else None


def _freed(origin: Freed) -> RootResult:
    summary = _LIFETIMES[origin.how][0].format(name=pointer(origin.array), freed=_at(origin.freed))
    details = [f"It was allocated{_at(origin.allocated)}."] if origin.allocated else []
    reuse = f"The pool gave its memory to a new tensor{_at(origin.reused)}, which was written{_at(origin.overwritten)}."
    return root_result(RootCauseKind.FREED, origin.freed, summary, *([*details, reuse] if origin.reused else []))


def _copied(origin: Copied) -> str:
    how = "a memset" if origin.is_memset else f"a copy from {'the device' if origin.from_device else 'the host'}"
    return f"{loaded_from(origin.load)} was last written by {how}{_at(origin.frame)}."


def _about_copy(origin: Copied) -> list[str]:
    cleared = "No later launch that could reach it stores to it when replayed."
    source = f"That copy's source was allocated{_at(origin.source_allocated)}."
    return list(filter(None, [when(origin.source_allocated, source), when(origin.cleared, cleared)]))


def _not_awaited(origin: NotAwaited) -> RootResult:
    summary = f"{loaded_from(origin.load)} is read without waiting for {_launch(origin.earlier)}, which may write it."
    how = "This is a programmatic dependent launch, so it may start before that one has ended."
    before = [f"Before that, {_copied(origin.before)}"] if origin.before else []
    return root_result(RootCauseKind.NOT_AWAITED, origin.load.frame, summary, how, *before)


def _written(origin: Written) -> RootResult:
    wrote, store, launch = f"wrote {origin.load.value} to {loaded_from(origin.load)}", origin.store, origin.launch
    if store is None:
        frame = next(iter(launch.stack or ()), None) if origin.is_frameworks else Frame(short_name(launch.kernel))
        return root_result(
            RootCauseKind.KERNEL_WRITE, frame, f"{_launch(launch)} {wrote}.", *_strength(origin.evidence)
        )
    writer, within = (place(store.frame), f" in {_launch(launch)}") if store.frame.file else (_launch(launch), "")
    summary = f"{writer} {wrote}" + (f": {store.statement}" if store.statement else ".")
    details = [f"That was {thread_name(store.block, store.thread)}{within}."]
    if store.bytes_before and store.index is not None:
        details.append(
            f"It meant {element(store.array, store.index)}. {pointer(store.array)} starts "
            f"{count(store.bytes_before, 'byte')} before {pointer(origin.load.array)}; "
            "if those are two arrays, it overran."
        )
    return root_result(
        RootCauseKind.KERNEL_WRITE,
        store.frame,
        summary,
        *details,
        *index_history.steps(store.history),
        *_strength(origin.evidence),
    )


def _strength(evidence: ReplayEvidence | None) -> list[str]:
    """Say how far a replay of the writer can be trusted."""
    if evidence is None:
        return []
    what = "the same value there again" if evidence.stores_same_value else "there again, but not provably that value"
    others = (
        f"{count(evidence.untried, 'later candidate')} could not be replayed"
        if evidence.untried
        else "no later launch does"
    )
    strength = ("weak", "fair", "strong")[evidence.stores_same_value + (not evidence.untried)]
    sentence = f"The evidence is {strength}: replayed by itself it stores {what}, and {others}."
    return [Aside(sentence) if strength == "strong" else sentence]


def candidates(finding: Finding) -> list[str]:
    """List the launches that may have written the bad value, if no one of them is known to have."""
    origin = finding.context.origin
    if not isinstance(origin, Candidates):
        return []
    latest = "; ".join(map(_launch, origin.latest[:_CANDIDATES_SHOWN]))
    lines = [f"Candidates for what wrote {loaded_from(origin.load)}, the latest of each kernel first: {latest}."]
    if isinstance(origin.before, Copied):
        lines.append(f"Before those, {_copied(origin.before)}")
    if origin.is_shared:
        lines.append("Another process may have written it too: the buffer was shared.")
    if origin.has_unseen_write:
        lines.append("So may a graph's copy, or a call that the journal doesn't follow.")
    return lines


def root_cause(finding: Finding) -> RootResult | None:
    origin = _of_origin(finding)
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
    if isinstance(origin, NotAwaited):
        is_triton = (finding.where.frames[-1].file or "").endswith(".py")
        wait = "tl.extra.cuda.gdc_wait()" if is_triton else "cudaGridDependencySynchronize()"
        return f"If {short_name(origin.earlier.kernel)} writes {loaded_from(origin.load)}, call {wait} before the read."
    misread = finding.access and finding.access.misreading
    if misread and misread.kind is Lookalike.PADDING and len(finding.context.origins) == 1:
        return f"Check whether the kernel should reach {loaded_from(misread.load)} at all."
    if isinstance(origin, Copied) and not origin.is_memset:
        return f"Find what put {origin.load.value} into the source of that copy."
    if isinstance(origin, BadArgument) and origin.argument.earlier:
        name, value = origin.argument.name, origin.argument.value
        if limit := _limit_passed(finding, int(value or 0)):
            return f"{name} is {value} in this launch, but {limit}."
        return usual or f"Check that the buffers of this launch are meant for {name} = {value}."
    return usual if isinstance(origin, BadArgument) else None


def _limit_passed(finding: Finding, size: int) -> str | None:
    """Name the dimension of the host's tensor that the access has left, if this size would reach the access."""
    tensor = finding.context.buffer and finding.context.buffer.tensor
    if not (tensor and tensor.name):
        return None
    for n, (at, length) in enumerate(zip(finding.context.coordinates or (), tensor.shape)):
        if length <= at < size < 2 * length:
            name, unit = tensor.name, {(0, 1): "element", (0, 2): "row"}.get((n, len(tensor.shape)))
            return f"{name} has {count(length, unit)}" if unit else f"dimension {n} of {name} has size {length}"
    return None
