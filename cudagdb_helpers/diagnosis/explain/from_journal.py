"""Adds to a finding what its process's journal knows: the launch, the buffer and the origin of the bad value."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from ...binary.names import identifier, short_name
from ...model.access import AccessFinding
from ...model.context import BadIndex, Buffer, CheckedIndex, JournalContext, LaunchFacts
from ...model.events import EventKind, JournalGap, Launch
from ...model.facts import Fact
from ...model.findings import Finding
from ...model.kinds import BAD_INDICES, Cause
from ...model.notices import Caveat, CaveatKind
from ...recorder.timeline import Timeline
from ...source.locate import Sources
from ..access.call_arguments import parameter_name
from ..bounds.dimensions import place_in
from ..launch import arguments, tma, which_launch
from ..location.host_frames import running_expression, user_frame
from ..origin import early_start, value_origin
from .examine_warp import WarpAnalysis

_MAX_KERNELS_NAMED = 8
#: These lose no record. They only rule out some inferences, which then are not made.
_GAPS_IN_INFERENCE = {
    JournalGap.SHARED_MAPPINGS, JournalGap.SHARED_EVENTS, JournalGap.UNSEARCHED_COPIES, JournalGap.UNMARKED_LAUNCHES,
}  # fmt: skip


def with_launch(
    finding: Finding, timeline: Timeline, launches: Sequence[Launch], analysis: WarpAnalysis | None = None
) -> Finding:
    """Add the process, and whatever the launches that the fault may be in have in common."""
    tests = {timeline.text(launch.test) for launch in launches}
    length = finding.access.length.value if finding.access else None
    names = [parameter_name(analysis.access.scope, p.address) for p in analysis.snapshot.parameters] if analysis else []
    facts = arguments.describe(timeline, launches, names, length) if launches else None
    return replace(finding, context=JournalContext(timeline.process, tests.pop() if len(tests) == 1 else None, facts))


def with_context(
    finding: Finding, timeline: Timeline, launches: Sequence[Launch], analysis: WarpAnalysis | None = None
) -> Finding:
    """Add the launch and, if it is known which one that is, the buffer and the origin of the bad value."""
    finding = with_launch(finding, timeline, launches, analysis)
    if len(launches) != 1 or finding.context.launch is None:
        return finding
    if analysis and tma.is_tile_copy(analysis.snapshot):
        descriptor = tma.oversized_descriptor(timeline, launches[0], analysis.snapshot)
        return replace(finding, cause=Fact(Cause.PAST_END), payload=descriptor, lanes=None) if descriptor else finding
    access, sources = finding.access, analysis.access.scope.sources if analysis else Sources()
    buffer = _buffer(timeline, launches[0], access, finding.cause.value, sources) if access else None
    coordinates = place_in(access) if access and finding.cause.value in BAD_INDICES else None
    origin = value_origin.find(timeline, launches[0], finding, finding.context.launch)
    launch = arguments.with_relevance(finding.context.launch, finding) if analysis else finding.context.launch
    context = replace(
        finding.context, launch=launch, buffer=buffer, coordinates=coordinates, origins=(origin,) if origin else ()
    )
    return replace(finding, context=context)


def with_early_start(finding: Finding, timeline: Timeline, launch: Launch, analysis: WarpAnalysis) -> Finding:
    """Blame a missing wait, if there is one. A gate, a sanitizer or a replay would have kept the two launches apart."""
    origin = early_start.find(timeline, launch, analysis.site, analysis.access)
    return replace(finding, context=replace(finding.context, origins=(origin,))) if origin else finding


def with_suspect_launch(finding: Finding, timeline: Timeline, is_dumped: bool) -> tuple[Finding, list[Caveat]]:
    """Add the launch of a fault that has no warp, going by how far the streams had got, and say how sure that is."""
    names = {identifier(frame.function) for frame in finding.record.frames}
    suspects, doubts = which_launch.suspects(timeline), caveats(timeline)
    reached = max((launch.sequence for launch in suspects), default=timeline.end)
    begun = timeline.unfinished_launches(lambda event: identifier(event.kernel) in names and event.sequence <= reached)
    launches = [launch for launch in suspects if identifier(launch.kernel) in names] or begun
    if suspects and not names:
        kernels = sorted({short_name(launch.kernel) for launch in suspects})
        doubts.append(Caveat(CaveatKind.ONE_OF_SEVERAL_KERNELS, ", ".join(kernels[:_MAX_KERNELS_NAMED])))
    if is_dumped and len(begun) > len(launches):  # the streams may have gone on after the warp's exit
        doubts.append(Caveat(CaveatKind.PERHAPS_EARLIER_LAUNCH))
    return with_launch(finding, timeline, sorted(launches, key=lambda launch: launch.sequence)), doubts


def caveats(timeline: Timeline | None) -> list[Caveat]:
    """Return a caveat for each kind of record that the journal lacks."""
    gaps = timeline.gaps - _GAPS_IN_INFERENCE if timeline else ()
    return [Caveat(CaveatKind.JOURNAL_INCOMPLETE, journal_gap=gap) for gap in JournalGap if gap in gaps]


def wants_checked_index(finding: Finding, is_replayed: bool) -> bool:
    """Return whether a test of PyTorch's indices can add to an assert. A replay comes with all the names there are."""
    if isinstance(bad := finding.payload, BadIndex):
        return bool(bad.load and not is_replayed and not (bad.indexed and bad.indexed.name))
    return not finding.loads


def with_bad_index(finding: Finding, bad_index: CheckedIndex) -> Finding:
    """Move an assert in one of PyTorch's kernels to the Python line that passed the bad index."""
    index, seen = bad_index.index, finding.payload
    if isinstance(seen, BadIndex) and seen.load:  # the stopped thread's element need not be the first bad one
        if seen.limit != index.limit:
            return finding
        index = replace(seen, indexed=index.indexed)
    finding = replace(finding, payload=index, excerpt=Fact(bad_index.excerpt))
    if not bad_index.stack:
        return finding
    launch = replace(finding.context.launch or LaunchFacts(), stack=bad_index.stack, counters=bad_index.counters)
    where = replace(finding.where, own=bad_index.stack[0])
    return replace(finding, where=where, context=replace(finding.context, launch=launch))


def _buffer(
    timeline: Timeline, launch: Launch, access: AccessFinding, cause: Cause | None, sources: Sources
) -> Buffer | None:
    pointer = access.array.base or access.base_pointer
    allocation = timeline.allocation_of(pointer, launch) if pointer else None
    if not pointer or allocation is None:
        return None
    buffer = arguments.buffer_of(timeline, allocation, access.tensor)
    stack = timeline.stack(allocation.born_stack)
    if running := running_expression(stack, sources):
        buffer = replace(buffer, made_by=running[0].show(running[1]), is_for_backward=stack.python == stack.forward)
    is_freed = cause is Cause.STALE_POINTER and allocation.kind == EventKind.FREE
    return replace(buffer, freed=user_frame(timeline, allocation.stack)) if is_freed else buffer
