"""Builds the finding for a NaN or for unwritten memory from a replay, by the trail that its capture holds."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Sequence

from ...capture.code import cubin_of
from ...capture.replay import Replay
from ...model.captures import FaultSite, NanTrail, Value
from ...model.context import Element, Infinity, Unwritten
from ...model.errors import UnavailableError, tolerated
from ...model.events import Launch, MemoryEvent
from ...model.facts import Fact
from ...model.findings import Finding
from ...model.kinds import Cause, Kind
from ...model.nans import Arithmetic, Nan
from ...model.reports import Frame, Record, Report
from ...model.sightings import Format, Oddity, Role
from ...recorder.timeline import Timeline
from ...sass.floats import is_routine
from ...source.locate import Sources
from ...source.python.cupy_strings import KernelString
from ..location import cupy_script, device_frames, library_call
from ..nan import accesses, elements, operation, sites, which_sighting
from ..triton import scalars
from ..variables.snapshot import WarpSnapshot
from . import from_sighting, from_warp
from .examine_warp import WarpAnalysis


class Replayed:
    """Explains the launch of a replay, by the trail that its capture holds."""

    def __init__(self, replay: Replay, timeline: Timeline, sources: Sources) -> None:
        assert replay.capture.nan
        self._replay, self._timeline, self._sources = replay, timeline, sources
        self._trail: NanTrail = replay.capture.nan
        self._launch, self._cubin = replay.recorded(timeline), cubin_of(replay, replay.capture.launch)
        self._tensors = elements.tensors_of(timeline, self._launch, sources)

    def diagnose(self, analysis: WarpAnalysis | None, report: Report) -> Finding:
        """Return the finding, with what the warp shows if it stands at the guilty instruction."""
        trail, timeline, sources = self._trail, self._timeline, self._sources
        output = self._element(trail.first, Format(trail.format))
        unwritten = tuple(filter(None, map(self._unwritten, trail.unwritten)))
        nan = Nan(
            replace(output, alike=trail.count) if output else None,
            elements.producer_of(timeline, self._launch, sources),
            True,
            bool(trail.maker),
            inputs=named_values(timeline, self._launch, trail.inputs, sources),
            unwritten=unwritten,
        )
        script = self._script()
        finding = self._at_read(analysis, report) if trail.unwritten else self._at_maker()
        finding = replace(finding, payload=nan)
        if analysis and trail.maker:
            finding = self._with_operation(finding, nan, analysis.snapshot)
        infinity = self._infinity() if _may_be_from_infinity(finding) else None
        snapshot = analysis.snapshot if analysis and finding.is_examined else None
        infinity = self._with_mask(infinity, analysis) if infinity and analysis and snapshot else infinity
        origins: list[Infinity | Unwritten] = [*unwritten[:1], *filter(None, [infinity])]
        finding = from_sighting.in_context(finding, timeline, self._launch, sources, origins, snapshot)
        return cupy_script.in_script(finding, script) if script else finding

    def _script(self) -> KernelString | None:
        """Return the string that the kernel was compiled from, if it is one of CuPy's, and use that as its source."""
        entry = sites.frames_of(self._cubin, FaultSite(self._launch.kernel or "", 0)) if self._cubin else []
        return cupy_script.supply(
            self._sources, entry, library_call.python_callers(None, self._timeline, [self._launch])
        )

    def _allocation(self, address: int) -> MemoryEvent | None:
        return self._timeline.allocation_of(address, self._launch)

    def _element(self, address: int, format: Format) -> Element | None:
        allocation = self._allocation(address)
        if allocation is None:
            return None
        element = elements.element_at(self._timeline, self._tensors, allocation, address, format)
        if element.name or self._cubin is None:
            return element
        return replace(
            element, name=accesses.parameter_for(self._cubin, self._launch, allocation.block.start, self._sources)
        )

    def role(self, address: int, oddity: Oddity) -> Role | None:
        """Return what the scans knew, just before the launch, of the input that has this address."""
        allocation, words = self._allocation(address), self._launch.words
        roles = (role for role in which_sighting.odd_inputs(self._timeline) if role.oddity is oddity)
        return next((r for r in roles if allocation and allocation.block.holds(words.get(r.place, 0))), None)

    def _unwritten(self, address: int) -> Unwritten | None:
        role, allocation = self.role(address, Oddity.UNWRITTEN), self._allocation(address)
        element = self._element(address, role.format if role else Format(self._trail.format))
        scanned = role and from_sighting.as_scanned(self._timeline, role, self._sources)
        if not (element and role and scanned and allocation):
            return Unwritten(element) if element else None
        is_own = role.source.allocation.born == allocation.born
        unwritten = Unwritten(
            replace(element, alike=role.source.number) if is_own else element,
            None if is_own else scanned.element,
            scanned.writer,
        )
        writer = role.source.launch
        captured = (each for each in self._replay.capture.launches if writer and each.kernel == writer.kernel)
        with tolerated(UnavailableError):
            if writer and (cubin := next((cubin_of(self._replay, each) for each in captured), None)):
                return replace(
                    unwritten, skips=accesses.skips_of(cubin, writer, role.source.allocation.block, self._sources)
                )
        return unwritten

    def _at_read(self, analysis: WarpAnalysis | None, report: Report) -> Finding:
        address, access = self._trail.unwritten[0], analysis and analysis.access
        if analysis and access and access.address.value and 0 <= address - access.address.value < (access.size or 1):
            finding = from_warp.diagnose(analysis, report)
            record = replace(finding.record, address=hex(address), trapped=False)
            return replace(finding, record=record, cause=Fact(Cause.UNINITIALIZED), lanes=None, logs_first_thread=None)
        places, allocation = [], self._allocation(address)
        with tolerated(UnavailableError):
            if self._cubin and allocation:
                places = accesses.places_using(self._cubin, self._launch, allocation.block, writes=False)
        frames = places[0] if len(places) == 1 else [Frame(self._launch.kernel)]
        record = Record(Kind.NAN.value, space="global", access="read", address=hex(address))
        return replace(from_sighting.located(record, frames, self._sources), cause=Fact(Cause.UNINITIALIZED))

    def _at_maker(self) -> Finding:
        maker = self._trail.maker
        record = Record(Kind.NAN.value, block=maker and maker.block, thread=maker and maker.thread)
        frames = sites.frames_of(self._cubin, maker) if self._cubin and maker else []
        return from_sighting.located(record, frames or [Frame(self._launch.kernel)], self._sources)

    def _with_operation(self, finding: Finding, nan: Nan, snapshot: WarpSnapshot) -> Finding:
        frames = [frame for frame in snapshot.frames if not is_routine(frame.function)]
        placed = from_sighting.located(finding.record, frames or snapshot.frames, self._sources)
        frame, focus = placed.where.own or placed.where.innermost, snapshot.focus
        source = self._sources.get(frame.file, line=frame.line)
        made = operation.in_focus(snapshot, source, frame.line)
        if made is None or (focus.block, focus.thread) != (finding.record.block, finding.record.thread):
            return finding
        return replace(
            placed,
            evidence=snapshot.evidence,
            payload=replace(nan, operation=made.operation, operand_texts=made.texts),
            expression=source.show(made.expression) if source and made.expression else None,
            excerpt=Fact(device_frames.excerpt(source, frame.line, made.expression))
            if source and frame.line
            else Fact(),
            lanes=made.lanes,
        )

    def _with_mask(self, infinity: Infinity, analysis: WarpAnalysis) -> Infinity:
        """Add the values in memory that made a Triton kernel's mask choose an infinite constant."""
        scope, frame = analysis.site.scope, infinity.frame
        if not (frame and frame.line and infinity.is_constant and frame.file == scope.frame.file):
            return infinity
        loaded = ((self._element(at, Format.INT32), value) for at, value in scalars.loaded_for_mask(scope, frame.line))
        return replace(infinity, inputs=tuple((element, value) for element, value in loaded if element))

    def _infinity(self) -> Infinity | None:
        address, maker = self._trail.infinite, self._trail.infinity_maker
        if address is not None:
            role = self.role(address, Oddity.INFINITY)
            element = self._element(address, role.format if role else Format(self._trail.format))
            is_traced = role and role.source.launch
            return (
                from_sighting.infinity_in(self._timeline, role, self._sources)
                if role and is_traced
                else Infinity(element)
            )
        frames = sites.frames_of(self._cubin, maker) if self._cubin and maker else []
        if not (frames and self._cubin and maker):
            return None
        frame, op = frames[device_frames.user_depth(frames, self._sources)], sites.instruction_at(self._cubin, maker)
        if not frame.line or (op.opcode, *op.modifiers[:1]) == ("MUFU", "RCP"):  # that is how a division by 0 starts
            return None
        statement = elements.statement_at(frame, self._sources)
        return Infinity(
            frame=frame, statement=statement, is_constant=sites.is_constant(self._cubin, maker, Oddity.INFINITY)
        )


def _may_be_from_infinity(finding: Finding) -> bool:
    """Return False if the operands are finite. A math function may still use an infinity to make its NaN."""
    made = finding.payload.operation if isinstance(finding.payload, Nan) else None
    if made is None or not made.operands:
        return made is None or made.arithmetic is Arithmetic.DIVIDE
    return any(map(math.isinf, made.operands))


def named_values(
    timeline: Timeline, launch: Launch, values: Sequence[Value], sources: Sources
) -> tuple[tuple[Element, float], ...]:
    tensors, named = elements.tensors_of(timeline, launch, sources), []
    for address, number, bits in values:
        if allocation := timeline.allocation_of(address, launch):
            element = elements.element_at(timeline, tensors, allocation, address, Format(number))
            named.append((element, Format(number).value_of(bits)))
    return tuple(named)
