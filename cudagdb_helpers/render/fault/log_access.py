"""Words what a log says by itself."""

from __future__ import annotations

from ...model.access import Placement, ReportedAccess
from ...model.findings import Difference, Finding, SourceDoubt
from ...model.kinds import EvidenceKind, Kind, Violation
from ...model.reports import Record
from ..words import Aside, count, thread_name, when
from .certainty import missing

_LABELS = {
    Placement.OUTSIDE_WINDOW: "offset {address:#x} is outside the {space} memory in use",
    Placement.WINDOW_START: "offset {address:#x} is the first byte of a kernel's own shared memory on recent GPUs",
    Placement.REMOTE_WINDOW: "offset {address:#x} in the window for other blocks' shared memory",
    Placement.LOW: "{address:#x} is far from any device memory; the nearest allocation is unrelated",
    Placement.HOST: "{address:#x} is a host address; the nearest allocation is unrelated",
}
_DETAILS = {
    Placement.MISALIGNED_AND_FAR: "It is also far from any allocation, so the pointer itself may be garbage.",
    Placement.WINDOW_START: "Either the launch asked for no shared memory, or the report is a false alarm.",
    Placement.REMOTE_WINDOW: "Unless the kernel uses clusters, a wild index or pointer landed there by chance.",
    Placement.NO_ALLOCATION: "The report gives no allocation to measure the address against.",
    Placement.LOW: "It is a null pointer with a large index, a host pointer or a truncated one.",
    Placement.INSIDE: (
        "The report calls the address invalid, yet inside an allocation. Either that memory doesn't allow this kind "
        "of access, or the allocation is a later one: with cudaMallocAsync the host runs ahead of the report."
    ),
}
_DIFFERENCES = {
    Difference.NULL: "a null pointer",
    Difference.NOT_NULL: "no null pointer",
    Difference.BEFORE: "before the same allocation",
    Difference.AFTER: "after the same allocation",
}


def label(reported: ReportedAccess, record: Record) -> str | None:
    address, placement, index, length = record.location, reported.placement, reported.index.value, reported.length.value
    if address is None:
        return None
    if placement in (Placement.MISALIGNED, Placement.MISALIGNED_AND_FAR) and record.size:
        return f"{address:#x} is {count(address % record.size, 'byte')} off a {record.size}-byte boundary"
    if placement is Placement.NULL_PAGE:
        return f"address {address:#x}: a null pointer plus an offset" if address else "address 0x0: a null pointer"
    if index is None:
        return _LABELS.get(placement, "").format(address=address, space=record.space) or None
    if length is None:
        return f"element {index} of the allocation beside it"
    if 0 <= index < length:
        return f"{record.size} bytes from element {index} run past an allocation that holds {length}"
    return f"element {index} of an allocation that holds {length} (0..{length - 1})"


def details(reported: ReportedAccess, record: Record) -> list[str]:
    lines = [_DETAILS[reported.placement]] if reported.placement in _DETAILS else []
    wrap = reported.wrap
    if reported.placement is Placement.FAR:
        lines.append(_far(record))
        if wrap:
            lines.append(f"A 32-bit offset that wrapped would land here too: {wrap.exact}, in bounds, is {wrap.got}.")
    elif wrap:
        lines.append(f"In 32 bits {wrap.exact} wraps to {wrap.got}, and element {wrap.exact} is in bounds.")
    return lines + missing("The length is", reported.length.why_missing)


def _far(record: Record) -> str:
    assert record.allocation and record.location is not None
    offset, size = record.location - record.allocation.start, record.allocation.size
    side = f"{offset - size + 1:,} bytes after" if offset >= 0 else f"{-offset:,} bytes before"
    return (
        f"The address is {side} an allocation of {size:,} bytes, which may be unrelated: "
        "a freed buffer and a wild index look alike in a report."
    )


def source_doubts(doubt: SourceDoubt) -> list[str]:
    lines = []
    if doubt.has_namesake:
        lines.append(f"Several files have this name. This is {doubt.path}; narrow --source if wrong.")
    if line := doubt.line_without_access:
        where = f"line {line} of {doubt.path}"
        lines.append(f"No access is in sight on {where}, so it may not be the file that was compiled.")
    return lines


def _other_fields(finding: Finding) -> list[str]:
    """Give the record's fields that nothing else shows."""
    record, offset = finding.record, finding.record.frame.offset
    lines = [f"The log also says: {note.rstrip('.')}." for note in record.notes]
    if record.rating:
        lines.append(f"The tool rates it as {record.rating}.")
    if record.address:
        is_told = (
            isinstance(finding.payload, ReportedAccess) and finding.payload.placement is not Placement.NO_ALLOCATION
        )
        lines.append(Aside(_address(record)) if is_told else _address(record))
    if offset is not None and record.frame.function and not finding.where.library:
        instruction = f"The instruction is at +{offset:#x} in that function."
        lines.append(Aside(instruction) if record.frame.line else instruction)
    if record.counts_from and record.block and record.thread:
        printed = thread_name(*([n + record.counts_from for n in point] for point in (record.block, record.thread)))
        lines.append(f"Blocks and threads count from 0 here. {record.runtime} counts from 1, and calls this {printed}.")
    if record.is_placed_by_host:
        lines.append(
            f"{record.runtime} was waiting at this line when the error came, and names no thread. "
            "If asynchronous kernels were running, one of those may be the guilty one."
        )
    return lines


def _address(record: Record) -> str:
    if record.kind == Kind.SYNCCHECK:
        return f"The barrier is at shared address {record.address}."
    size = when(record.size, f"to {count(record.size or 0, 'byte')} ")
    return f"The access is {size}at {record.address}{when(record.space, f' in {record.space} memory')}."


def records(finding: Finding) -> list[str]:
    """Return the sentences that the log's records add to any explanation."""
    record, odd = finding.record, finding.odd_record
    lines = []
    if finding.evidence is EvidenceKind.REPORT:
        lines += _other_fields(finding)
    if record.kind == Kind.EXCEPTION and record.thread and finding.evidence is EvidenceKind.REPORT:
        lines.append("An exception is exact to the warp only: the guilty thread may be another of these 32.")
    if finding.evidence is EvidenceKind.REPORT and Violation.named_in(record.problem) is Violation.OUTSIDE_WINDOW:
        lines.append("Out of range means shared or local memory: an index left a __shared__ or a local array.")
    if finding.logs_first_thread:
        lines.append(f"The log does not name this thread; its first is {thread_name(*finding.logs_first_thread)}.")
    if odd:
        who, how = thread_name(odd.sample.block, odd.sample.thread), _DIFFERENCES[odd.difference]
        example = f"{who} has {odd.sample.address:#x}, which is {how}"
        lines.append(f"Not all of the log's records are like its first: {example}.")
    return lines
