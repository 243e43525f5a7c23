"""Builds the finding for a tensor whose memory was used again while another stream may still have been using it."""

from __future__ import annotations

from dataclasses import replace

from ...model.access import PointerName
from ...model.context import Freed, Lifetime
from ...model.events import Launch
from ...model.facts import Fact
from ...model.findings import EarlyReuse, Finding
from ...model.kinds import Cause, EvidenceKind, Kind
from ...model.location import FaultLocation
from ...model.reports import Frame, Record
from ...recorder.timeline import Timeline
from ...source.locate import Sources
from ..launch.tensors import as_allocated
from ..location import device_frames
from ..location.host_frames import running_expression, user_frame
from ..nan.elements import tensors_of
from ..races.stream_order import Reuse
from . import from_journal


def diagnose(timeline: Timeline, reuse: Reuse, sources: Sources) -> Finding:
    event, free = reuse.use.event, reuse.free
    launches = [event] if isinstance(event, Launch) else []
    tensor = tensors_of(timeline, launches[0], sources).at(reuse.use.pointer) if launches else as_allocated(free)
    own, running = user_frame(timeline, event.stack), running_expression(timeline.stack(event.stack), sources)
    excerpt = device_frames.excerpt(running[0], own.line or 0, running[1]) if running and own else None
    stacks = (free.born_stack, free.stack, reuse.allocation.stack, reuse.overwrite.event.stack)
    allocated, freed, reused, overwritten = (user_frame(timeline, stack) for stack in stacks)
    finding = Finding(
        Record(Kind.STREAM_ORDER.value, space="global", address=hex(reuse.use.pointer)),
        EvidenceKind.REPORT,
        Fact(Cause.RACE),
        FaultLocation(own or Frame(), own, (), own),
        Fact(),
        Fact(excerpt or device_frames.excerpt_at(own, sources)),
        payload=EarlyReuse(tensor),
    )
    finding = from_journal.with_launch(finding, timeline, launches)
    name = PointerName(text=tensor.known_as) if tensor and tensor.known_as else None
    origin = Freed(Lifetime.REUSED_BY_POOL, name, allocated, freed, reused, overwritten)
    return replace(finding, context=replace(finding.context, origins=(origin,)))
