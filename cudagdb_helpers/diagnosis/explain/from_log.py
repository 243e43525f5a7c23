"""Diagnoses a fault from its log alone, with no debugger."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator, NamedTuple

from ...binary.names import stem
from ...model.access import Placement, ReportedAccess, Wrap
from ...model.facts import Assumption, Fact, WhyMissing, unavailable
from ...model.findings import Difference, Finding, OddRecord, SourceDoubt, Threads
from ...model.kinds import CAUSE_OF_KIND, Cause, EvidenceKind, Kind, Space, Violation
from ...model.memory import ALIGNMENT, NULL_PAGE, is_device_pointer, looks_like_host
from ...model.reports import Allocation, Fault, Record, Report
from ...reports import asserts
from ...source.locate import Sources
from ...source.tree import Source
from ..access.on_line import References, SourceAccess, find_accesses
from ..access.pointer_chain import leftmost_name
from ..access.which_array import Candidate, Element, Measurement, rank
from ..bounds.classify import CAUSE_OF_SIDE
from ..location import cupy_script, device_frames, library_call
from ..races.barriers import race_of
from ..variables.evaluator import is_shared
from ..variables.struct_layout import Layouts

_FAR = 1 << 20
_LOAD_SIZES = (1, 2, 4, 8, 16, 32)
_FIRST_SHARED_BYTE = 0x400  # from sm_80, the bytes before it are the system's
_ABOUT_ACCESSES = (Kind.MEMCHECK, Kind.INITCHECK, Kind.RACECHECK)
_WRAPPED = "wrapped index"
_UNKNOWN = Fact(Cause.UNKNOWN)
_IN_STREAM_ORDER = ("cudaMallocAsync", "cudaMallocFromPoolAsync", "cuMemAllocAsync", "cuMemAllocFromPoolAsync")
_BUILT_IN_COPIES = ("memcpy", "memmove", "memset")  # the compiler puts their accesses on the caller's line


class _Array(NamedTuple):
    """Describes the array that the line's only fitting access subscripts."""

    is_extern: bool
    item_size: int | None


def diagnose(fault: Fault, report: Report, sources: Sources) -> Finding:
    string = cupy_script.supply(sources, fault.first.frames, library_call.python_callers(fault, None, ()))
    finding = library_call.at_users_call(_in_device_code(fault, report, sources), sources)
    return cupy_script.in_script(finding, string) if string else finding


def _in_device_code(fault: Fault, report: Report, sources: Sources) -> Finding:
    record = fault.first
    finding = Finding(
        record,
        EvidenceKind.REPORT,
        Fact(CAUSE_OF_KIND.get(record.kind, Cause.UNKNOWN)),
        device_frames.locate(record, record.frames, sources),
        Fact(record.thread),
        count=fault.count,
        threads=logged_threads(fault, report),
        odd_record=odd_record(fault),
    )
    finding, array = _with_source(finding, sources)
    if record.kind not in CAUSE_OF_KIND:
        cause, reported = _by_address(fault if finding.candidates else _with_overrun_allocation(fault, report), array)
        return replace(finding, cause=cause, payload=reported and _with_stream_doubt(reported, report))
    if record.partners:
        return replace(finding, payload=race_of(record, sources), threads=None)
    return replace(finding, expression=record.problem) if record.headline == asserts.HEADLINE else finding


def _with_stream_doubt(reported: ReportedAccess, report: Report) -> ReportedAccess:
    """Mark the length as unsure if the program allocates in stream order, since memcheck may print after a free."""
    length = reported.length
    if length.value is None or not any(call.function in _IN_STREAM_ORDER for call in report.late_errors):
        return reported
    return replace(reported, length=Fact(length.value, (*length.assumptions, Assumption.HOST_RAN_AHEAD)))


def _with_overrun_allocation(fault: Fault, report: Report) -> Fault:
    """Return the fault with the allocation that it overran, if the log names the next one.

    An overrun that gets more than halfway to the next allocation is reported as lying before that. It is recognised if
    the same access overruns the previous allocation in another thread, and gets about as far.
    """
    first, address = fault.first, fault.first.location
    if not (first.allocation and first.frame.line and address and address < first.allocation.start - ALIGNMENT):
        return fault
    alike = (similar for similar in report.faults if _in_source(similar.first) == _in_source(first))
    for other in (sample for similar in alike for sample in similar.samples.values()):
        buffer, reached = other.allocation, other.address or 0
        if buffer and buffer.end <= min(address, reached) and address - buffer.end <= 2 * (reached - buffer.end):
            return replace(fault, first=replace(first, allocation=buffer))
    return fault


def _in_source(record: Record) -> object:
    """Return a key that is equal for the compiler's copies of one access."""
    kernel = [frame.function for frame in record.frames[-1:]]
    return record.frame.file, record.frame.line, record.access, record.size, kernel, record.rank


def without_length(finding: Finding) -> Finding:
    """Remove the length, for a log that a dump shows to be from a run with other sizes."""
    if not isinstance(finding.payload, ReportedAccess):
        return finding
    return replace(finding, payload=replace(finding.payload, length=unavailable(WhyMissing.OTHER_SIZES)))


def logged_threads(fault: Fault, report: Report, per_block: int | None = None) -> Threads | None:
    lacks_records = report.unprinted or report.unexplained
    is_complete = fault.sampled_all and not lacks_records and fault.first.kind != Kind.EXCEPTION
    return Threads(frozenset(fault.samples), per_block, is_complete) if len(fault.samples) > 1 else None


def odd_record(fault: Fault) -> OddRecord | None:
    """Return a record that fails in another way than the first, which is the only one that is explained."""
    first, address = fault.first, fault.first.location
    if address is None or first.space != Space.GLOBAL:
        return None
    for other in fault.samples.values():
        if other.address is None:
            continue
        start = first.allocation.start if first.allocation and first.allocation == other.allocation else 0
        if (other.address < NULL_PAGE) != (address < NULL_PAGE):
            return OddRecord(other, Difference.NULL if other.address < NULL_PAGE else Difference.NOT_NULL)
        if (other.address < start) != (address < start):
            return OddRecord(other, Difference.BEFORE if other.address < start else Difference.AFTER)
    return None


def _with_source(finding: Finding, sources: Sources) -> tuple[Finding, _Array | None]:
    """Add the line. If only one access on it can be meant, name that, and describe its array too."""
    record = finding.record
    depth = device_frames.user_depth(record.frames, sources)
    frame = record.frames[depth] if record.frames else None
    source = sources.get(frame.file, function=stem(frame.function), line=frame.line) if frame else None
    if not source and frame and frame.file and sources.search_was_incomplete(frame.file):
        return replace(finding, excerpt=unavailable(WhyMissing.FILE_NOT_FOUND, sources.why_missing(frame.file))), None
    if not source or not frame or not frame.line:
        return finding, None
    if not source.has_line(frame.line):
        return replace(finding, excerpt=unavailable(WhyMissing.SOURCE_TOO_SHORT, source.path)), None
    is_access = record.kind in _ABOUT_ACCESSES
    references = References(source, record.frames[depth:], sources)
    accesses = find_accesses(source, frame.line, may_be_element=references.may_be_element) if is_access else []
    is_in_callee = depth > 0 or any(call.label.endswith(_BUILT_IN_COPIES) for call in source.nodes(frame.line, "call"))
    fitting = {source.show(access.node): access for access in _fitting(record, source, accesses, is_in_callee)}
    only = next(iter(fitting.values())) if len(fitting) == 1 else None
    excerpt = device_frames.excerpt(source, frame.line, only.node if only else None)
    lacks_access = is_access and record.access and not accesses and frame is record.frame
    finding = replace(
        finding,
        excerpt=Fact(excerpt),
        expression=source.show(only.node) if only else None,
        candidates=() if only else tuple(fitting),
        source_doubt=SourceDoubt(source.path, source.is_ambiguous, frame.line if lacks_access else None),
    )
    is_array = only and only.base.kind == "name" and not only.is_opaque
    declared = source.declared(only.base) if only and is_array else None
    item = Layouts(source, lambda length: None).type_of(declared).item if declared else None
    return finding, _Array(declared is not None and "extern" in declared.type, item.size if item else None)


def _fitting(record: Record, source: Source, accesses: list[SourceAccess], is_in_callee: bool) -> list[SourceAccess]:
    """Return the accesses that can be the record's. A pointer that is handed to a callee counts only as a rival."""
    possible = [access for access in accesses if _can_be(record, source, access)]
    direct = [access for access in possible if not access.is_argument]
    if not is_in_callee or not direct or any(access.is_intrinsic for access in direct):
        return direct
    declared = ((access, source.declared(access.base)) for access in possible)
    return [access for access, base in declared if not access.is_argument or (base and "*" in base.type)]


def _can_be(record: Record, source: Source, access: SourceAccess) -> bool:
    name = leftmost_name(access.base)
    declared, function = source.declared(name), source.function(name.start)
    if declared and is_shared(declared) and "*" not in declared.type:
        is_elsewhere = record.space == Space.GLOBAL
    else:  # any other pointer may lead into shared memory, but not one that the host passed
        is_elsewhere = record.space == Space.SHARED and len(record.frames) == 1
        is_elsewhere = is_elsewhere and function is not None and declared in function.parameters
    return record.access in (None, *access.directions) and not is_elsewhere


def _by_address(fault: Fault, array: _Array | None) -> tuple[Fact[Cause], ReportedAccess | None]:
    record = fault.first
    address, violation = record.location, Violation.named_in(record.problem)
    if violation is Violation.MISALIGNED and (address is None or address >= NULL_PAGE or record.space != Space.GLOBAL):
        return Fact(Cause.MISALIGNED), _misaligned(record)
    if violation is Violation.USE_AFTER_FREE:
        return Fact(Cause.STALE_POINTER), None
    if address is None or violation not in (Violation.OUT_OF_BOUNDS, Violation.MISALIGNED):
        return _UNKNOWN, None
    if record.space == Space.LOCAL:
        return Fact(Cause.LOCAL_OVERRUN), ReportedAccess(Placement.OUTSIDE_WINDOW)
    if record.space == Space.REMOTE_SHARED:
        return _UNKNOWN, ReportedAccess(Placement.REMOTE_WINDOW)
    if record.space == Space.SHARED:
        is_dynamic = array and array.is_extern and address < _FAR and not _ends_where_shared_starts(fault)
        placement = Placement.WINDOW_START if address == _FIRST_SHARED_BYTE else Placement.OUTSIDE_WINDOW
        return Fact(Cause.SHARED_SIZE) if is_dynamic else _UNKNOWN, ReportedAccess(placement)
    return _in_global(fault, address, array)


def _ends_where_shared_starts(fault: Fault) -> bool:
    """Return whether the addresses stop just below shared memory, as those of negative indices do."""
    highest = max((sample.address or 0 for sample in fault.samples.values()), default=0)
    return highest + (fault.first.size or 1) == _FIRST_SHARED_BYTE


def _misaligned(record: Record) -> ReportedAccess:
    address, allocation = record.location, record.allocation
    if address is None or allocation is None:
        return ReportedAccess(Placement.MISALIGNED)
    if allocation.start - _FAR < address < allocation.end + _FAR:
        return ReportedAccess(Placement.MISALIGNED, address - allocation.start)
    return ReportedAccess(Placement.MISALIGNED_AND_FAR)


def _in_global(fault: Fault, address: int, array: _Array | None) -> tuple[Fact[Cause], ReportedAccess]:
    record, allocation = fault.first, fault.first.allocation
    if address < NULL_PAGE:
        return Fact(Cause.NULL_POINTER), ReportedAccess(Placement.NULL_PAGE)
    if allocation is None:
        return _UNKNOWN, ReportedAccess(Placement.NO_ALLOCATION)
    if address < allocation.start and is_device_pointer(allocation.start) and not is_device_pointer(address):
        return _UNKNOWN, ReportedAccess(Placement.LOW)
    if looks_like_host(address, allocation.start):
        return Fact(Cause.HOST_POINTER, (Assumption.WHERE_IT_LIES,)), ReportedAccess(Placement.HOST)
    if allocation.holds(address, record.size or 1):
        return _UNKNOWN, ReportedAccess(Placement.INSIDE, address - allocation.start)
    # A load or a store may move one element. A bulk copy moves many, so its bytes are counted.
    likely_size = record.size if record.size in _LOAD_SIZES else 1
    item_size = (array and array.item_size) or likely_size
    measured = Measurement(address, record.size or 1, buffer=allocation)
    return _reported(rank(_offers(fault, allocation, item_size), measured), item_size)


def _offers(fault: Fault, allocation: Allocation, item_size: int) -> Iterator[tuple[str, Candidate]]:
    """Offer the start of the log's allocation, for an index that wrapped and then for one that didn't."""
    array = Candidate(None, allocation.start, item_size, assumptions=(Assumption.REPORT_ALONE,))
    # A vector access is wider than the elements that its index counts.
    for size in (item_size, *(size for size in (8, 4, 2, 1) if size < item_size)):
        # An index that would be in bounds in 64 bits lands here if it wraps to far below zero.
        lowest, end = -size << 31, min(-_FAR, allocation.size - (size << 32))
        yield _WRAPPED, replace(array, item_size=size, reach=Allocation(allocation.start + lowest, end - lowest))
    if not _may_be_unrelated(fault, (fault.first.location or 0) - allocation.start, item_size):
        yield "nearest allocation", array


def _reported(element: Element, item_size: int) -> tuple[Fact[Cause], ReportedAccess]:
    index, assumptions = element.index, element.candidate.assumptions
    wrap = Wrap(index, index + (1 << 32)) if index and element.provider == _WRAPPED else None
    if element.candidate.item_size != item_size:
        return _UNKNOWN, ReportedAccess(Placement.FAR, wrap=wrap)
    figures = Fact(index, assumptions), Fact(element.length, assumptions)
    cause = Cause.INT32_OVERFLOW if wrap else CAUSE_OF_SIDE[element.side]
    return Fact(cause, assumptions), ReportedAccess(Placement.BESIDE, element.byte_offset, item_size, *figures, wrap)


def _may_be_unrelated(fault: Fault, offset: int, item_size: int) -> bool:
    """Return whether the addresses are far from the allocation, or begin where another one would."""
    allocation = fault.first.allocation
    assert allocation
    neighbours = [sample for sample in fault.samples.values() if sample.address and sample.allocation == allocation]
    offsets = [(sample.address or 0) - allocation.start for sample in neighbours] or [offset]
    margin = min(offsets) - allocation.size if offset >= 0 else -max(offsets)
    lowest = min(neighbours, key=lambda sample: sample.address or 0, default=None)
    starts_buffer = lowest is not None and not any(lowest.thread) and not (lowest.address or 0) % ALIGNMENT
    names_another = any(sample.allocation not in (None, allocation) for sample in fault.samples.values())
    return margin > max(allocation.size, 0 if names_another else _FAR) or (margin > item_size and starts_buffer)
