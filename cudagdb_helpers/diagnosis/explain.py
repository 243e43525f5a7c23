"""The diagnosis of a stopped warp: at a live stop, after an exception or in a dump."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import NamedTuple

from .. import results
from ..errors import UnavailableError
from ..reports.model import Allocation, Fault, Record
from ..results import Diagnosis, FaultResult
from ..sass.instruction import WINDOW_MASK
from ..sass.values import Root, signed
from ..source.files import Sources
from ..source.tree import Node
from . import lanes, origin, wording
from .cause import ALIGNMENT, BAD_POINTERS, Verdict, judge
from .execution import SHARED_ROUNDING
from .measure import Reading, Site
from .pattern import count
from .snapshot import WarpSnapshot

_NEXT_TO = 256
_NOUNS = ("char", "short", "int", "long", "float", "double", "bool")


class Finding(NamedTuple):
    site: Site
    reading: Reading
    verdict: Verdict
    lane_known: bool = True


def examine(snapshot: WarpSnapshot, sources: Sources, fault: Fault | None) -> Finding:
    """Tie the instruction to the source and the report to this run, and pick the guilty lane."""
    record = fault.first if fault else Record()
    site, lane = Site(snapshot, sources, record.space), snapshot.focus
    sample = fault.samples.get((lane.block, lane.thread)) if fault else None
    site.choose(lane, record.access, sample.address if sample else None)
    reading = site.read(lane)
    if fault and (record.space, record.problem) == ("shared", "out of bounds"):
        _tighten_shared_size(snapshot, fault)
    elif fault and not snapshot.memory.complete:
        _carry_over(site, reading, fault)
    if reading.base is None and (root := _nearest_parameter(snapshot, reading)):
        site.assumed_root = root
        reading = site.read(lane)
    known_bad = record.kind == "memcheck" and (sample is not None or snapshot.instrumented)
    if fault and record.kind not in ("memcheck", "cuda-gdb-exception"):
        site.named = set(fault.samples)
    if not snapshot.exception or (sample and record.kind != "cuda-gdb-exception") or _kind(snapshot) == "assert":
        return _first_fault(Finding(site, reading, judge(site, reading, known_bad and snapshot.evidence == "dump")))
    readings = [site.read(other) for other in snapshot.lanes if lanes.at_site(snapshot, other)]
    readings = [other for other in readings if not other.skipped] or [reading]
    guilty = next((other for other in readings if judge(site, other).is_bad), None)
    guilty = guilty or next((other for other in readings if origin.wrapped(site, other)), None)
    if guilty is None and (len(readings) == 1 or len({other.address for other in readings} - {None}) == 1):
        guilty = readings[0]
    if guilty:
        site.choose(guilty.lane, record.access)
        reading = site.read(guilty.lane)
    return _first_fault(Finding(site, reading, judge(site, reading, guilty is not None), guilty is not None))


def _first_fault(finding: Finding) -> Finding:
    """An exception lets a loop run on. With a bad pointer, though, the first pass was already the fault."""
    site, code = finding.site, finding.site.snapshot.code
    if site.snapshot.exception and code and site.instruction and code.flow.in_loop(site.instruction.offset):
        if finding.verdict.cause in BAD_POINTERS:
            site.first_pass = True
            reading = site.read(finding.reading.lane)
            reading.inferred = [
                "The loop ran on after the exception; the index shown is its first pass's, worked out from the code."
            ]
            return finding._replace(reading=reading)
        if site.access and site.access.direction != "read":
            finding.reading.inferred.append(
                "A loop can run on after an exception, so an earlier pass may have faulted first."
            )
    return finding


def _nearest_parameter(snapshot: WarpSnapshot, reading: Reading) -> Root | None:
    """When neither the source nor the code gives the pointer: a kernel parameter that points next to the address."""
    address, found = reading.address, []
    for parameter in snapshot.parameters if address and reading.space not in ("shared", "local") else ():
        for at in range(parameter.address, parameter.address + parameter.size - 7, 8):
            with contextlib.suppress(UnavailableError):
                pointer = reading.lane.constant(at) | reading.lane.constant(at + 4) << 32
                home = snapshot.memory.allocation_of(pointer) or Allocation(pointer, 0)
                found.append((max(home.start - (address or 0), (address or 0) - home.end, 0), pointer, at))
    distance, pointer, at = min(found, default=(_NEXT_TO, 0, 0))
    return Root(pointer, at) if distance < _NEXT_TO else None


def _tighten_shared_size(snapshot: WarpSnapshot, fault: Fault) -> None:
    """The hardware's figure is rounded up; memcheck's first complaint within that margin marks the true end."""
    total = snapshot.shared_size or 0
    within = [s.address for s in fault.samples.values() if s.address and 0 < total - s.address < SHARED_ROUNDING]
    snapshot.shared_size = min(within, default=snapshot.shared_size)


def _carry_over(site: Site, reading: Reading, fault: Fault) -> None:
    """Place the report's allocation in this run: addresses change between runs, distances don't."""
    snapshot, memory = site.snapshot, site.snapshot.memory
    for lane in (reading.lane, *snapshot.lanes):
        sample = fault.samples.get((lane.block, lane.thread))
        if sample and sample.allocation and sample.address is not None and lanes.at_site(snapshot, lane):
            address = reading.address if lane is reading.lane else site.read(lane, thorough=False).address
            offset, size = sample.address - sample.allocation.start, sample.allocation.size
            if address is not None and not (address - offset) % ALIGNMENT:
                distance = max(0, offset - size if offset > 0 else -offset)
                memory.allocations = [Allocation(address - offset, size)]
                memory.empty = Allocation(address - distance, 2 * distance + 1) if not 0 <= offset < size else None
                if address != sample.address:
                    site.assumptions.append("The length is the log's, assuming that its run had the same sizes.")
                if snapshot.evidence == "live" and not snapshot.exception:
                    site.assumptions.append("This is taken for the reported execution; `fault run` would confirm it.")
                return
    record, anchor = fault.first, reading.anchor
    if record.allocation and record.location is not None and anchor and reading.address and not anchor % ALIGNMENT:
        assumed = Allocation(anchor, record.allocation.size)
        same_side = (record.location < record.allocation.start) == (reading.address < anchor)
        further = reading.address - assumed.end > max(0, record.location - record.allocation.end)
        spared = snapshot.instrumented and snapshot.spared_before(reading.lane)
        in_grid = all(at < size for at, size in zip(record.block or (), snapshot.grid))
        # Without these the log may be of a run with other sizes, and its length would make a good access look bad.
        fits = (snapshot.exception or snapshot.instrumented) and in_grid and not (further and spared)
        if fits and same_side and not assumed.holds(reading.address) and memory.readable(anchor):
            memory.allocations = [assumed]
            site.assumptions.append(
                "The length is that of the report's nearest allocation, which it gives for another thread."
            )


def explain(finding: Finding, fault: Fault | None) -> FaultResult:
    site, reading, verdict, lane_known = finding
    snapshot, scope = site.snapshot, reading.scope
    record = dataclasses.replace(fault.first) if fault else Record(_kind(snapshot))
    diagnosis = results.diagnosis(snapshot.evidence, "")
    marked = site.chosen.node if site.chosen else None
    cause = wording.CAUSE_OF_KIND.get(record.kind)
    if record.kind == "assert":
        marked = _explain_assert(finding, diagnosis)
    elif cause in (None, "uninitialized", "race") and (site.access or site.chosen):
        cause = _explain_access(finding, diagnosis, cause)
        record.access, record.size = (
            site.access.direction if site.access else record.access,
            reading.size or record.size,
        )
        record.space = reading.space or ("global" if site.access else None)
        mask = WINDOW_MASK if reading.space in ("shared", "local") else -1
        record.address = hex(reading.address & mask) if reading.address is not None and lane_known else None
    elif (
        snapshot.exception
        and site.instruction
        and site.instruction.opcode in ("WARPSYNC", "BAR", "SHFL", "VOTE", "MATCH")
    ):
        cause, diagnosis["label"] = "barrier", record.problem or f"{snapshot.exception}, at {site.instruction.opcode}"
    elif cause:
        diagnosis["label"] = record.problem
    else:
        diagnosis["details"].append(f"The address is unavailable, because {reading.missing}.")
    record.block, record.thread = reading.lane.block, reading.lane.thread if lane_known else None
    if record.kind == "racecheck":
        diagnosis["details"] += wording.races(record)
    if scope.source and scope.frame.line:
        guards = scope.source.guards(marked.start) if marked else []
        earliest = scope.source.line_of(guards[-1].condition.start) if guards else None
        diagnosis["source"] = wording.excerpt(scope.source, scope.frame.line, marked, earliest)
    elif scope.frame.file:
        diagnosis["details"].append(
            f"The source is unavailable, because {scope.frame.file} was not found; give its folder with --source."
        )
    else:
        diagnosis["details"].append("The source is unavailable, because the code was built without -lineinfo or -G.")
    wording.conclude(diagnosis, cause or "unknown", record.access, snapshot.exception or record.problem)
    if diagnosis["cause"] == "unknown" and verdict.cause is None and not snapshot.exception:
        diagnosis["summary"], diagnosis["next"] = "No fault at this access", "fault run"
    found = wording.fault_result(record, snapshot.frames, diagnosis, scope.sources)
    _blame_launch(finding, found)
    return found


def _kind(snapshot: WarpSnapshot) -> str:
    if snapshot.exception:
        return "assert" if "assert" in snapshot.exception.lower() else "cuda-gdb-exception"
    return "memcheck"


def _explain_assert(finding: Finding, diagnosis: Diagnosis) -> Node | None:
    scope = finding.reading.scope
    calls = (node for top in scope.expressions() for node in top.walk() if node.kind == "call" and node.children)
    condition = next((call.children[0] for call in calls if "assert" in call.label.lower()), None)
    if condition is None:
        return None
    diagnosis["expression"], diagnosis["label"] = scope.show(condition), "is false"
    # The call that reports the assert reuses registers, so only values that make it fail are believed.
    for candidate in (scope.like(redo=True), scope):
        outcome = candidate.attempt(condition)
        if outcome and not outcome.number():
            found = {scope.show(node): candidate.attempt(node) for node in origin.operands(condition)}
            diagnosis["values"] = {name: str(value) for name, value in found.items() if value}
            diagnosis["label"] = f"is false: {origin.operand_values(candidate, condition, {})}"
            diagnosis["details"] += origin.derivation(finding.site, Reading(scope.lane, candidate, subscript=condition))
            return condition
    diagnosis["details"].append("The operands are unavailable, because their registers have been reused.")
    return condition


def _explain_access(finding: Finding, diagnosis: Diagnosis, cause: str | None) -> str:
    site, reading, verdict, lane_known = finding
    scope, details = reading.scope, diagnosis["details"]
    diagnosis["expression"] = scope.show(site.chosen.node) if site.chosen else None
    diagnosis["warp"] = lanes.indices(site, whole_line=False)
    if site.snapshot.exception and diagnosis["warp"]:
        diagnosis["warp"].update(focus=reading.lane.number, thread=list(reading.lane.thread))
    if len(site.candidates) > 1 and not site.chosen:
        details.append(f"It is one of these accesses: {', '.join(scope.show(one.node) for one in site.candidates)}.")
    if not lane_known:
        why = f"{reading.missing}" if reading.address is None else "no bounds are known to test their addresses against"
        details.append(f"The exception flags the whole warp. Which lane is guilty is unavailable, because {why}.")
        return "misaligned" if "isaligned" in (site.snapshot.exception or "") else "unknown"
    if reading.address is None:
        details.append(f"The address is unavailable, because {reading.missing}.")
    wrap = (
        origin.wrapped(site, reading)
        if cause is None and verdict.cause in ("past-end", "before-start", "unknown")
        else None
    )
    cause = cause or verdict.cause or "unknown"
    diagnosis["index"], diagnosis["length"] = reading.index, verdict.length
    diagnosis["inferred"] += reading.inferred + site.assumptions * (verdict.length is not None)
    if reading.address is not None and reading.base is not None:
        diagnosis["byte_offset"] = reading.same(reading.address, reading.base)
    if cause not in BAD_POINTERS:
        details += origin.derivation(site, reading)
    if wrap and abs(wrap.exact) >> 31 and (verdict.length is None or 0 <= wrap.exact < verdict.length or wrap.got < 0):
        fits = " and in bounds" if verdict.length and 0 <= wrap.exact < verdict.length else ""
        details.append(f"{wrap.shown} is {wrap.exact} in 64 bits{fits}; in 32 bits it wraps to {wrap.got}.")
        cause = "int32-overflow"
    elif wrap and wrap.exact < 0 < wrap.got:
        details.append(f"{wrap.shown} is {wrap.exact}, which unsigned arithmetic turns into {wrap.got}.")
        cause = "before-start"
    elif cause in ("past-end", "before-start", "local-overrun"):
        guards = origin.guards(site, reading)
        details += ["No guard in this function tests the index."] if guards == [] else guards or []
    elif verdict.basis and cause not in BAD_POINTERS:
        details.append(f"{verdict.basis.capitalize()}.")
    if verdict.inferred and cause != "int32-overflow":
        diagnosis["inferred"].append("The cause is inferred: the program's allocations were not recorded.")
    _label(finding, diagnosis, cause)
    return cause


def _label(finding: Finding, diagnosis: Diagnosis, cause: str) -> None:
    site, reading, verdict, _ = finding
    name = (
        reading.scope.show(reading.array)
        if reading.array
        else site.describe_root(reading.root)
        if reading.root
        else "the array"
    )
    simple = (reading.array is not None and reading.array.kind != "cast") or name.isidentifier()
    index, length = reading.index, verdict.length
    element = f"{name}[{index}]" if simple else f"element {index} of {name}"
    name = name if simple else "it"
    if cause in BAD_POINTERS:
        kind = {"null-pointer": "null", "host-pointer": "a host pointer", "stale-pointer": "stale"}[cause]
        owner = reading.scope.show(reading.array) if reading.array else "the pointer"
        value = f" ({reading.anchor:#x})" if reading.anchor else ""
        diagnosis["label"] = f"{owner} is {kind}{value}"
        diagnosis["details"].append(
            f"The pointer is at fault, not the index{': ' + verdict.basis if verdict.basis else ''}."
        )
    elif cause == "misaligned" and reading.address is not None and reading.size:
        where = (
            f"byte {diagnosis['byte_offset']} of {name}"
            if diagnosis["byte_offset"] is not None
            else hex(reading.address)
        )
        diagnosis["label"] = f"{where} is {reading.address % reading.size} bytes off a {reading.size}-byte boundary"
    elif index is None:
        diagnosis["details"].append(
            "The index is unavailable, because the pointer that it counts from could not be found."
        )
    elif length is None:
        diagnosis["label"] = element
        if cause not in ("uninitialized", "race"):
            diagnosis["details"].append(
                "The length is unavailable, because no log or live run shows this pointer's allocation."
            )
    else:
        noun = reading.item_name if reading.item_name in _NOUNS else "element"
        held = f"{length} {noun}{'s' * (length != 1)}"
        diagnosis["label"] = (
            f"{element}, {'but' if verdict.is_bad else 'and'} {name} holds {held}"
            + f" (0..{length - 1})" * (length > 0)
        )
        if verdict.is_bad and 0 <= index < length and reading.size and cause == "past-end":
            diagnosis["details"].append(f"The access is {reading.size} bytes wide, so it runs past the end from there.")
    allocation = verdict.allocation
    if allocation and reading.base not in (None, allocation.start) and cause not in BAD_POINTERS:
        offset = signed((reading.base or 0) - allocation.start, 64)
        diagnosis["details"].append(
            f"{name.capitalize() if not simple else name} points {offset:,} bytes into an allocation of "
            f"{allocation.size:,}."
        )


def _blame_launch(finding: Finding, found: FaultResult) -> None:
    """Say so when the mistake is in the launch, not in the kernel."""
    snapshot, diagnosis, launch = finding.site.snapshot, found["diagnosis"], found["launch"]
    where = f"The launch at {wording.place(launch)}" if launch else "The launch"
    length, reading = diagnosis["length"], finding.reading
    if diagnosis["cause"] == "shared-size" and length is not None and reading.item_size:
        block = count(snapshot.threads_per_block, "thread")
        diagnosis["details"].append(
            f"{where} leaves {length * reading.item_size:,} bytes for it, in a block of {block}."
        )
    elif diagnosis["cause"] == "past-end" and length and origin.is_thread_number(reading.scope, reading.subscript):
        threads = snapshot.grid[0] * snapshot.block_size[0]
        if threads > length and not origin.guards(finding.site, reading):
            diagnosis["details"].append(f"{where} starts {threads:,} threads for {length:,} elements.")
    elif diagnosis["cause"] in BAD_POINTERS and launch:
        diagnosis["details"].append(f"The kernel was launched at {wording.place(launch)}.")
