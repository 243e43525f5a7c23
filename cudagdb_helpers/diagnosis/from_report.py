"""What a report's own arithmetic supports, with no debugger."""

from __future__ import annotations

from .. import results
from ..names import stem
from ..reports.model import Fault, Record, Report, notice
from ..reports.reading import closing_notice
from ..results import Diagnosis, FaultResult, Result
from ..source.files import Sources
from ..source.tree import Declared
from . import pattern, wording
from .accesses import find_accesses
from .cause import ALIGNMENT, NULL_PAGE, looks_like_host
from .values import named_type

_FAR = 1 << 20


def explain_report(report: Report, sources: Sources) -> Result:
    closing_notice(report)
    notices = list(report.notices)
    if report.unprinted:
        notices.append(
            notice("truncated", f"{pattern.count(report.unprinted, 'more error')} were not printed in the log.")
        )
    if report.unreadable > 1:
        notices.append(notice("unreadable", f"{report.unreadable:,} records could not be read in full."))
    return results.result(report.verdict, (explain_fault(fault, report, sources) for fault in report.faults), notices)


def describe_samples(fault: Fault, report: Report, per_block: int | None = None) -> str | None:
    complete = fault.sampled_all and not report.unprinted and fault.first.kind != "cuda-gdb-exception"
    return pattern.describe(fault.samples.keys(), per_block, complete) if len(fault.samples) > 1 else None


def unlike_records(fault: Fault) -> list[str]:
    """One site can fail in two ways, and only its first record is explained."""
    first, address = fault.first, fault.first.location
    if address is None or first.space != "global":
        return []
    for other in fault.samples.values():
        if other.address is None:
            continue
        start = first.allocation.start if first.allocation and first.allocation == other.allocation else 0
        if (other.address < NULL_PAGE) != (address < NULL_PAGE):
            how = "a null pointer" if other.address < NULL_PAGE else "no null pointer"
        elif (other.address < start) != (address < start):
            how = f"{'before' if other.address < start else 'after'} the same allocation"
        else:
            continue
        who = pattern.thread_name(other.block, other.thread)
        return [f"Not all of the log's records are like its first: {who} has {other.address:#x}, which is {how}."]
    return []


def explain_fault(fault: Fault, report: Report, sources: Sources) -> FaultResult:
    record, diagnosis = fault.first, results.diagnosis("report", "")
    declared = _read_source(record, sources, diagnosis)
    cause = wording.CAUSE_OF_KIND.get(record.kind) or _cause(fault, declared, diagnosis)
    if record.kind == "assert" and record.headline == "Assertion failed":
        diagnosis["expression"], diagnosis["label"] = record.problem, f"assert({record.problem}) failed"
    elif record.kind == "synccheck":
        diagnosis["label"] = record.problem
    elif record.kind == "cuda-gdb-exception":
        diagnosis["details"].append(
            "An exception is exact to the warp only: the guilty thread may be another of these 32."
        )
    diagnosis["details"] += wording.races(record) + unlike_records(fault)
    wording.conclude(diagnosis, cause, record.access, record.problem)
    found = wording.fault_result(record, record.frames, diagnosis, sources)
    found["count"], found["pattern"] = fault.count, describe_samples(fault, report)
    return found


def _read_source(record: Record, sources: Sources, diagnosis: Diagnosis) -> Declared | None:
    """Show the line. If only one access on it can be meant, name it and return its array's declaration."""
    frame = record.frames[wording.user_depth(record.frames)] if record.frames else None
    source = sources.get(frame.file, function=stem(frame.function)) if frame else None
    if not source or not frame or not frame.line:
        return None
    fitting = {}
    is_access = record.kind in ("memcheck", "initcheck", "racecheck")
    accesses = find_accesses(source.expressions(frame.line)) if is_access else []
    for access in accesses:
        name = next(node for node in access.base.walk() if node.kind == "name" or not node.children)
        declared = source.variable(name.label, name.start).declared
        in_shared = declared is not None and "__shared__" in declared.type
        elsewhere = record.space == "global" if in_shared else record.space == "shared" and declared is not None
        if not access.is_argument and record.access in (None, *access.directions) and not elsewhere:
            fitting[source.show(access.node)] = (access.node, declared if name is access.base else None)
    marked, declared = next(iter(fitting.values())) if len(fitting) == 1 else (None, None)
    diagnosis["source"] = wording.excerpt(source, frame.line, marked)
    diagnosis["expression"] = source.show(marked) if marked else None
    if source.has_namesake:
        diagnosis["details"].append(f"Several files have this name. This is {source.path}; narrow --source if wrong.")
    if not diagnosis["source"] or (is_access and record.access and not accesses and frame is record.frame):
        diagnosis["details"].append(
            f"No access is in sight on line {frame.line} of {source.path}, so it may not be the file that was compiled."
        )
    if len(fitting) > 1:
        diagnosis["details"].append(f"The report doesn't say which access on the line it was: {' or '.join(fitting)}.")
    return declared


def _cause(fault: Fault, declared: Declared | None, diagnosis: Diagnosis) -> str:
    record = fault.first
    address, allocation, problem = record.location, record.allocation, (record.problem or "").lower()
    if address is not None and allocation and (allocation.holds(address) or "misaligned" in problem):
        diagnosis["byte_offset"] = address - allocation.start
    if "misaligned" in problem and (address is None or address >= NULL_PAGE or record.space != "global"):
        if address is not None and allocation and not allocation.start - _FAR < address < allocation.end + _FAR:
            diagnosis["byte_offset"] = None
            diagnosis["details"].append("It is also far from any allocation, so the pointer itself may be garbage.")
            diagnosis["next"] = wording.NEXT_STEPS["unknown"]
        if address is not None and record.size:
            diagnosis["label"] = f"{address:#x} is {address % record.size} bytes off a {record.size}-byte boundary"
        return "misaligned"
    if problem == "use-after-free":
        return "stale-pointer"
    if address is None or problem not in ("out of bounds", "misaligned"):
        return "unknown"
    if record.space in ("shared", "local"):
        diagnosis["label"] = f"offset {address:#x} is outside the {record.space} memory in use"
        dynamic = declared is not None and "extern" in declared.type and address < _FAR
        return "local-overrun" if record.space == "local" else "shared-size" if dynamic else "unknown"
    if address < NULL_PAGE:
        diagnosis["label"] = f"address {address:#x}: a null pointer{' plus an offset' * bool(address)}"
        return "null-pointer"
    if allocation is None:
        diagnosis["details"].append("The report gives no allocation to measure the address against.")
        return "unknown"
    if address < 1 << 32 < allocation.start:
        diagnosis["label"] = f"{address:#x} is far from any device memory; the nearest allocation is unrelated"
        diagnosis["details"].append("It is a null pointer with a large index, a host pointer or a truncated one.")
        return "unknown"
    if looks_like_host(address, allocation.start):
        diagnosis["label"] = f"{address:#x} is a host address; the nearest allocation is unrelated"
        diagnosis["inferred"].append("That it is a host address is inferred from where it lies.")
        return "host-pointer"
    return _against_allocation(fault, declared, diagnosis)


def _against_allocation(fault: Fault, declared: Declared | None, diagnosis: Diagnosis) -> str:
    record = fault.first
    assert record.allocation and record.location is not None
    size, offset = record.allocation.size, record.location - record.allocation.start
    item = named_type(declared.type).item if declared else None
    item_size = (item.size if item else None) or record.size or 1
    if record.allocation.holds(record.location, record.size or 1):
        diagnosis["details"].append(
            "The address is inside an allocation, so that memory doesn't allow this kind of access."
        )
        return "unknown"
    neighbours = [s for s in fault.samples.values() if s.address is not None and s.allocation == record.allocation]
    lowest = min(neighbours, key=lambda sample: sample.address or 0, default=None)
    offsets = [(sample.address or 0) - record.allocation.start for sample in neighbours] or [offset]
    gap = min(offsets) - size if offset >= 0 else -max(offsets)
    side = f"{offset - size + 1:,} bytes after" if offset >= 0 else f"{-offset:,} bytes before"
    cause = "past-end" if offset >= 0 else "before-start"
    if offset < 0 and -offset <= item_size << 31 and offset + (item_size << 32) < size:
        exact = offset // item_size + (1 << 32)
        diagnosis["details"].append(
            f"In 32 bits {exact} wraps to {offset // item_size}, and element {exact} is in bounds."
        )
        cause = "int32-overflow"
    elif gap > max(size, _FAR) or (
        gap > item_size and lowest and not any(lowest.thread) and not (lowest.address or 0) % ALIGNMENT
    ):
        diagnosis["details"].append(
            f"The address is {side} an allocation of {size:,} bytes, which may be unrelated: "
            "a freed buffer and a wild index look alike in a report."
        )
        return "unknown"
    index, length = offset // item_size, size // item_size
    diagnosis["index"], diagnosis["length"], diagnosis["byte_offset"] = index, length, offset
    diagnosis["label"] = f"element {index} of an allocation that holds {length} (0..{length - 1})"
    if 0 <= index < length:
        diagnosis["label"] = f"{record.size} bytes from element {index} run past an allocation that holds {length}"
    diagnosis["inferred"].append(
        f"Inferred from the report alone, assuming {item_size}-byte elements and a pointer to the start of "
        "the nearest allocation."
    )
    return cause
