"""Builds the finding for a NaN or for unwritten memory: from a scan's sighting, or from a replay of its launch."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from ...binary.cubin import Cubin
from ...capture.code import cubin_of
from ...capture.replay import Replay
from ...model.captures import FaultSite, NanTrail, Value
from ...model.context import Element, Infinity, Unwritten
from ...model.errors import UnavailableError, tolerated
from ...model.events import Launch, MemoryEvent
from ...model.facts import Fact
from ...model.findings import Finding
from ...model.kinds import Cause, EvidenceKind, Kind
from ...model.location import FaultLocation
from ...model.nans import Arrival, Nan
from ...model.reports import Frame, Record, Report
from ...model.sightings import Format, Oddity, Reason, Role, Sighting
from ...recorder.timeline import Timeline
from ...sass.floats import is_routine, site_of
from ...sass.instruction import SIZE, Instruction
from ...sass.listing import disassemble
from ...source.locate import Sources
from ..location import device_frames, library_call
from ..location.host_frames import user_frame
from ..nan import accesses, elements, operation
from ..nan.which_sighting import launch_that_ran
from ..variables.snapshot import WarpSnapshot
from . import from_journal, from_warp
from .examine_warp import WarpAnalysis

_MAX_HEADING = 24


def arrival_of(timeline: Timeline, sighting: Sighting) -> Arrival:
    return Arrival(sighting.reason, user_frame(timeline, sighting.seen.stack))


def of_sighting(timeline: Timeline, sighting: Sighting, sources: Sources) -> Finding:
    """Return what the scans show by themselves: the launch, the tensor and the element."""
    source, arrival = sighting.roles[0].source, arrival_of(timeline, sighting)
    launch = launch_that_ran(timeline, source)
    if sighting.reason is Reason.COPIED_UNWRITTEN or launch is None:
        return _of_copy(timeline, sighting, sources)
    odd = [role for role in sighting.inputs if role.source.allocation.born != source.allocation.born]
    unwritten = (_as_scanned(timeline, role, sources) for role in odd if role.oddity is Oddity.UNWRITTEN)
    infinite = [role for role in sighting.inputs if role.oddity is Oddity.INFINITY]
    output, producer = elements.first_of(timeline, source, sources), elements.producer_of(timeline, launch, sources)
    nan = Nan(output, producer, unwritten=tuple(filter(None, unwritten)), arrival=arrival)
    finding = _located(Record(Kind.NAN.value), [Frame(launch.kernel)], sources)
    if source.format in (Format.INT32, Format.INT64):
        finding = replace(finding, cause=Fact(Cause.UNINITIALIZED))
    origins = [replace(_infinity_in(timeline, role, sources), is_proven=False) for role in infinite[:1]]
    return _in_context(replace(finding, payload=nan), timeline, launch, sources, origins)


def _as_scanned(timeline: Timeline, role: Role, sources: Sources) -> Unwritten | None:
    element, launch = elements.first_of(timeline, role.source, sources), role.source.launch
    return (
        Unwritten(element, None, elements.producer_of(timeline, launch, sources) if launch else None)
        if element
        else None
    )


def _infinity_in(timeline: Timeline, role: Role, sources: Sources) -> Infinity:
    launch = launch_that_ran(timeline, role.source)
    producer = elements.producer_of(timeline, launch, sources) if launch else None
    return Infinity(elements.first_of(timeline, role.source, sources), producer)


def _of_copy(timeline: Timeline, sighting: Sighting, sources: Sources) -> Finding:
    arrival, unwritten = arrival_of(timeline, sighting), _as_scanned(timeline, sighting.roles[0], sources)
    frame, origins = arrival.frame or Frame(), (unwritten,) if unwritten else ()
    finding = Finding(
        Record(Kind.NAN.value), EvidenceKind.REPORT, Fact(Cause.UNINITIALIZED),
        FaultLocation(frame, arrival.frame, (), None), Fact(), Fact(device_frames.excerpt_at(arrival.frame, sources)),
        payload=Nan(None, None, unwritten=origins, arrival=arrival),
    )  # fmt: skip
    context = replace(
        finding.context, process=timeline.process, test=timeline.text(sighting.seen.test), origins=origins
    )
    return replace(finding, context=context)


def _located(record: Record, frames: device_frames.Frames, sources: Sources) -> Finding:
    where = device_frames.locate(record, frames, sources)
    excerpt = device_frames.excerpt_at(where.own or where.innermost, sources)
    return Finding(record, EvidenceKind.REPORT, Fact(Cause.NAN), where, Fact(record.thread), Fact(excerpt))


def _in_context(
    finding: Finding,
    timeline: Timeline,
    launch: Launch,
    sources: Sources,
    origins: Sequence[Infinity | Unwritten],
    snapshot: WarpSnapshot | None = None,
) -> Finding:
    finding = from_journal.with_launch(finding, timeline, [launch])
    finding = replace(finding, context=replace(finding.context, origins=tuple(origins)))
    placed = library_call.at_users_call(finding, sources, timeline, [launch], snapshot)
    return placed if library_call.has_readable_names(finding) else replace(placed, lanes=None)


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
        finding = self._at_read(analysis, report) if trail.unwritten else self._at_maker()
        finding = replace(finding, payload=nan)
        if analysis and trail.maker:
            finding = self._with_operation(finding, nan, analysis.snapshot)
        origins: list[Infinity | Unwritten] = [*unwritten[:1], *filter(None, [self._infinity()])]
        snapshot = analysis.snapshot if analysis and finding.is_examined else None
        return _in_context(finding, timeline, self._launch, sources, origins, snapshot)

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
        sightings = (s for s in self._timeline.sightings() if s.reason is Reason.ABOUT_TO_RUN)
        roles = (role for sighting in sightings for role in sighting.roles if role.oddity is oddity)
        return next((r for r in roles if allocation and allocation.block.holds(words.get(r.place, 0))), None)

    def _unwritten(self, address: int) -> Unwritten | None:
        role, allocation = self.role(address, Oddity.UNWRITTEN), self._allocation(address)
        element = self._element(address, role.format if role else Format(self._trail.format))
        scanned = role and _as_scanned(self._timeline, role, self._sources)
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
        return replace(_located(record, frames, self._sources), cause=Fact(Cause.UNINITIALIZED))

    def _at_maker(self) -> Finding:
        maker = self._trail.maker
        record = Record(Kind.NAN.value, block=maker and maker.block, thread=maker and maker.thread)
        frames = frames_of(self._cubin, maker) if self._cubin and maker else []
        return _located(record, frames or [Frame(self._launch.kernel)], self._sources)

    def _with_operation(self, finding: Finding, nan: Nan, snapshot: WarpSnapshot) -> Finding:
        focus, made = snapshot.focus, None
        with tolerated(UnavailableError):
            made = operation.in_lane(snapshot, focus)
        if made is None or (focus.block, focus.thread) != (finding.record.block, finding.record.thread):
            return finding
        frames = [frame for frame in snapshot.frames if not is_routine(frame.function)]
        finding = _located(finding.record, frames or snapshot.frames, self._sources)
        frame = finding.where.own or finding.where.innermost
        source = self._sources.get(frame.file, line=frame.line)
        marked = operation.expression_for(made, source, frame.line) if source and frame.line else None
        texts = operation.operand_texts(made, marked, source)
        is_short = texts and max(map(len, texts)) <= _MAX_HEADING and len(set(texts)) == len(texts)
        headings = texts if is_short else tuple(f"operand {n}" for n, _ in enumerate(made.operands, 1))
        return replace(
            finding,
            evidence=snapshot.evidence,
            payload=replace(nan, operation=made, operand_texts=texts),
            expression=source.show(marked) if source and marked else None,
            excerpt=Fact(device_frames.excerpt(source, frame.line, marked)) if source and frame.line else Fact(),
            lanes=operation.lane_table(snapshot, headings) if headings else None,
        )

    def _infinity(self) -> Infinity | None:
        address, maker = self._trail.infinite, self._trail.infinity_maker
        if address is not None:
            role = self.role(address, Oddity.INFINITY)
            element = self._element(address, role.format if role else Format(self._trail.format))
            is_traced = role and role.source.launch
            return _infinity_in(self._timeline, role, self._sources) if role and is_traced else Infinity(element)
        frames = frames_of(self._cubin, maker) if self._cubin and maker else []
        if not (frames and self._cubin and maker):
            return None
        frame, op = frames[device_frames.user_depth(frames, self._sources)], instruction_at(self._cubin, maker)
        if not frame.line or (op.opcode, *op.modifiers[:1]) == ("MUFU", "RCP"):  # that is how a division by 0 starts
            return None
        statement = elements.statement_at(frame, self._sources)
        return Infinity(frame=frame, statement=statement, is_constant=is_constant(self._cubin, maker, Oddity.INFINITY))


def named_values(
    timeline: Timeline, launch: Launch, values: Sequence[Value], sources: Sources
) -> tuple[tuple[Element, float], ...]:
    tensors, named = elements.tensors_of(timeline, launch, sources), []
    for address, number, bits in values:
        if allocation := timeline.allocation_of(address, launch):
            element = elements.element_at(timeline, tensors, allocation, address, Format(number))
            named.append((element, Format(number).value_of(bits)))
    return tuple(named)


def instruction_at(cubin: Cubin, site: FaultSite) -> Instruction:
    section, offset = place_of(cubin, site)
    return disassemble(cubin.elf.data(section), cubin.architecture)[offset // SIZE]


def is_constant(cubin: Cubin, site: FaultSite, oddity: Oddity) -> bool:
    found = site_of(instruction_at(cubin, site), oddity)
    return bool(found and found.is_constant)


def place_of(cubin: Cubin, site: FaultSite) -> tuple[int, int]:
    """Return a site's section and its offset there, or raise UnavailableError."""
    for function in cubin.functions:
        if function.name == site.function and site.offset < function.size:
            return function.section, function.start + site.offset
    raise UnavailableError(f"the module has no such instruction in {site.function}")


def frames_of(cubin: Cubin, site: FaultSite) -> list[Frame]:
    with tolerated(UnavailableError):
        return accesses.frames_through_routine(cubin, *place_of(cubin, site))
    return []
