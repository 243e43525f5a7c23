"""Words a finding about a bad access, an assert, a barrier, a race or a crash, according to its payload."""

from __future__ import annotations

from dataclasses import replace

from ...binary.names import file_name, short_name
from ...model.access import AccessFinding, Array, ReportedAccess
from ...model.context import BadIndex, Descriptor
from ...model.facts import Assumption, Fact
from ...model.findings import Assertion, BarrierError, EarlyReuse, Finding, HostCrash, Race
from ...model.kinds import BAD_INDICES, Cause, EvidenceKind, Kind, KnownProblem, Violation
from ...model.location import Compiler
from ...model.nans import Nan
from ...reports.asserts import HEADLINE
from ..log import known_problems
from ..words import (
    Account,
    Aside,
    capital,
    coords,
    count,
    host_place,
    is_spelled,
    place,
    subscripted,
    tensor_type,
    when,
)
from . import access, advice, conditions, index_history, log_access, nan, origin, race, wrong_type
from .certainty import inferences, missing

_SUMMARIES = {
    Cause.PAST_END: "Out-of-bounds {access}",
    Cause.BEFORE_START: "Out-of-bounds {access}",
    Cause.INT32_OVERFLOW: "Out-of-bounds {access} from a {bits}-bit overflow",
    Cause.MISALIGNED: "Misaligned {access}",
    Cause.SHARED_SIZE: "Shared-memory {access} beyond the launch's size",
    Cause.LOCAL_OVERRUN: "Out-of-bounds {access} on a local array",
    Cause.NULL_POINTER: "Null-pointer {access}",
    Cause.HOST_POINTER: "Device {access} through a host pointer",
    Cause.STALE_POINTER: "Use after free: {access}",
    Cause.ASSERT: "Failed assert",
    Cause.UNINITIALIZED: "Read of uninitialized memory",
    Cause.NAN: "NaN made",
    Cause.RACE: "Shared-memory race",
    Cause.BARRIER: "Barrier error",
}
_ONLY_DESCRIPTOR = "That descriptor is inferred to be the one: no other that the launch was given is too large."
_IN_DRIVER = "It is inside the driver: a bad host pointer passed to CUDA, or an earlier kernel's fault surfacing late."


def account(finding: Finding) -> Account:
    payload = finding.payload
    if isinstance(payload, HostCrash):
        return _host_crash(payload)
    if isinstance(payload, Descriptor):
        return _tile_copy(finding, payload)
    own = _of_payload(finding)
    details = _opening(finding) + _printed_assert(finding) + own.details + _meaning(finding) + _inside_library(finding)
    return replace(
        own,
        summary=own.summary or _summary(finding),
        expression=finding.expression,
        details=details + missing("The source is", finding.excerpt.why_missing) + log_access.records(finding),
        inferred=_inferred(finding),
        next=own.next or origin.next_step(finding, advice.advise(finding.clue, finding) if finding.clue else None),
    )


def _meaning(finding: Finding) -> list[str]:
    problem = finding.clue and finding.clue.problem
    return list(filter(None, [known_problems.GUIDANCE[problem].meaning])) if problem else []


def _summary(finding: Finding) -> str:
    record, cause = finding.record, finding.cause.value
    if cause is Cause.STALE_POINTER and not record.access:
        return "Use after free"
    if cause in _SUMMARIES:
        wrap = finding.access and finding.access.wrap
        return _SUMMARIES[cause].format(access=record.access or "access", bits=wrap.bits if wrap else 32)
    if finding.access and finding.access.is_in_bounds and not finding.exception:
        return f"Unconfirmed invalid {record.access or 'access'}"
    if record.access and KnownProblem.named_in(record.problem) is KnownProblem.ABSENT_BLOCK:
        return f"Remote {record.access} ({record.problem})"
    problem = finding.exception or record.problem
    if problem and Violation.named_in(problem) is not Violation.OUT_OF_BOUNDS:
        return problem
    return f"Invalid {record.access or 'access'}"


def _of_payload(finding: Finding) -> Account:
    payload, record = finding.payload, finding.record
    failed = f"assert({finding.expression}) failed" if finding.expression else None
    if isinstance(payload, AccessFinding):
        return _access(finding, payload)
    if isinstance(payload, ReportedAccess):
        label, details = log_access.label(payload, record), log_access.details(payload, record)
        return Account(label, details, index=payload.index.value, length=payload.length.value)
    if isinstance(payload, Nan):
        return nan.account(finding, payload)
    if isinstance(payload, Race):
        return race.in_shared_memory(payload)
    if isinstance(payload, EarlyReuse):
        return race.between_streams(payload)
    if isinstance(payload, BadIndex):
        return _bad_index(payload)
    if isinstance(payload, Assertion):
        return _assertion(payload, is_shown=not finding.where.library and bool(finding.expression))
    if record.runtime and record.kind == Kind.ASSERT and record.headline != HEADLINE:
        return Account(record.problem, summary=capital(record.headline or ""))
    if isinstance(payload, BarrierError):
        return Account(record.problem or f"{finding.exception}, at {payload.opcode}")
    if finding.cause.value is Cause.BARRIER:
        return Account(record.problem)
    return Account(failed if finding.cause.value is Cause.ASSERT and not finding.where.library else None)


def _access(finding: Finding, measured: AccessFinding) -> Account:
    """Word an access in terms of the host's tensor where that is known, and otherwise in the kernel's."""
    label, details = access.label(measured, finding.cause.value), access.details(finding, measured)
    coordinates, name = finding.context.coordinates, measured.array.name
    if finding.cause.value in (*BAD_INDICES, Cause.INT32_OVERFLOW) and (
        own := access.tensor_label(measured, coordinates)
    ):
        is_telling = is_spelled(name) and name and not name.is_hosts and not measured.wrap
        is_telling = is_telling and not (label and coordinates and own.startswith(label.partition(",")[0]))
        in_kernel = f"In the kernel's terms: {label}."
        label, details = own, [in_kernel if is_telling else Aside(in_kernel), *details] if label else details
    index, length, coordinates = measured.index.value, measured.length.value, coordinates or measured.coordinates
    return Account(label, details, index=index, length=length, coordinates=coordinates)


def _tile_copy(finding: Finding, descriptor: Descriptor) -> Account:
    """Word a TMA copy whose tensor map is larger than its buffer."""
    arguments = (finding.context.launch and finding.context.launch.arguments) or ()
    name = arguments[descriptor.parameter].name if descriptor.parameter < len(arguments) else None
    parameter = name or f"kernel parameter {descriptor.parameter + 1}"
    made = f", made at {host_place(descriptor.made)}," if descriptor.made else ""
    described = (
        f"The descriptor in {parameter}{made} describes {tensor_type(descriptor.dtype, descriptor.extents)} at "
        f"{descriptor.base:#x}, with strides of {coords(descriptor.strides)} bytes. "
        f"Its allocation has {descriptor.buffer.size:,} bytes."
    )
    box = coords(descriptor.box)
    if descriptor.tile:
        tile = f"The warp's latest tile of {box} starts at {coords(descriptor.tile)}."
    else:
        tile = f"Its tiles are {box}; this one's coordinates are unavailable, because the warp has run on."
    return Account(
        f"its descriptor has {descriptor.extents[0]} rows, but the buffer holds {descriptor.fitting}",
        [described, tile],
        [*_inferred(finding), _ONLY_DESCRIPTOR],
        f"Check the descriptor's extents and strides: at that stride the buffer has {descriptor.fitting} rows, "
        "and the hardware clips a tile only to the descriptor.",
        summary="Out-of-bounds tile copy",
        expression=finding.expression,
        length=descriptor.fitting,
        coordinates=descriptor.tile,
    )


def _bad_index(bad: BadIndex) -> Account:
    indexed, element = bad.indexed, subscripted(bad.name, bad.place, "the target" if bad.is_class else "the index")
    if bad.is_class:
        limit = f"there are {bad.limit:,} classes"
    elif indexed is None:
        limit = f"it must be from 0 to {bad.limit - 1}"
    elif (indexed.dimension, len(indexed.shape)) == (0, 2):
        limit = f"{indexed.name or 'the table'} has {count(bad.limit, 'row')}"
    else:
        limit = f"dimension {indexed.dimension} of {indexed.name or 'the tensor'} has size {bad.limit}"
    label, next_step = f"{element} is {bad.value}, but {limit}", f"Find what put {bad.value} into {element}."
    return Account(label, next=None if bad.load else next_step, index=bad.value, length=bad.limit)


def _printed_assert(finding: Finding) -> list[str]:
    """Return the assert as the program printed it, unless that is the very line that is shown."""
    record, excerpt = finding.record, finding.excerpt.value
    if record.headline != HEADLINE or (
        excerpt and not finding.where.library and not isinstance(finding.payload, BadIndex)
    ):
        return []
    is_label = finding.payload is None and not finding.where.library
    return (
        [] if is_label else [f"assert({record.problem}) failed{when(record.frame.file, f' at {place(record.frame)}')}."]
    )


def _assertion(assertion: Assertion, is_shown: bool) -> Account:
    operands = assertion.operands.value or ()
    return Account(
        f"is false: {conditions.operands(operands)}" if operands else when(is_shown, "is false") or None,
        missing("The operands are", assertion.operands.why_missing) + index_history.steps(assertion.history),
        values={operand.text: operand.value for operand in operands},
    )


def _host_crash(crash: HostCrash) -> Account:
    details = [
        "The program crashed in host code, not in a kernel.",
        *missing("Its backtrace is", crash.backtrace.why_missing),
    ]
    return Account(
        details=[*details, _IN_DRIVER] if crash.is_in_driver else details,
        next="Check that no device pointer is dereferenced on the host; build with -g for file and line.",
        summary=f"Host crash ({crash.signal})",
    )


def _opening(finding: Finding) -> list[str]:
    """Say what is uncertain about the place and the lane, before anything that depends on them."""
    lines = log_access.source_doubts(finding.source_doubt) if finding.source_doubt else []
    if finding.candidates and finding.evidence is EvidenceKind.REPORT:
        lines.append(f"The report doesn't say which access on the line it was: {' or '.join(finding.candidates)}.")
    elif finding.candidates:
        lines.append(f"It is one of these accesses: {', '.join(finding.candidates)}.")
    if finding.lanes:
        lines += missing("The exception flags the whole warp. Which lane is guilty is", finding.thread.why_missing)
    return lines


def _inside_library(finding: Finding) -> list[str]:
    """Say where the fault is in a kernel that is not the user's, unless its source line is shown."""
    library, own = finding.where.library, finding.where.own
    if library is None:
        return []
    at = f" at {place(library.frame)}" if library.frame and library.frame.line else ""
    if library.compiler is Compiler.INDUCTOR:
        return [Aside(f"The kernel is {short_name(library.kernel)}, which Inductor generated{at}.")]
    if library.compiler is Compiler.XLA:
        return [Aside(f"XLA left no lines in {short_name(library.kernel)}, but no other line makes such an access.")]
    if library.excerpt or finding.cause.value is Cause.ASSERT:
        return []
    of = f" of {file_name(library.binary)}" if library.binary and (library.package or library.is_users) else ""
    lines = [f"The fault is inside the library,{at}."] if at else []
    if library.offset is not None and not at:
        lines.append(f"The instruction is {library.instruction}, at +{library.offset:#x} in that kernel{of}.")
    lines += ["Build it with -lineinfo to get the kernel's own line."] if library.is_users else []
    return lines + (["Build with -g as well to get the call's line."] if own and not own.line else [])


def _inferred(finding: Finding) -> list[str]:
    """Return a sentence for each thing in the answer that was inferred, not measured."""
    facts: list[Fact[object]] = [finding.thread]
    lines, array, why_no_address = [], Array(), None
    if measured := finding.access:
        facts += [measured.address, measured.index, measured.length]
        array, why_no_address = measured.array, measured.address.why_missing
        if measured.dimension and not array.view:
            lines.append(access.dimension(measured.dimension))
        if finding.cause.value is Cause.NULL_POINTER and measured.tensor:
            facts = [finding.thread]
            lines.append(Aside("That tensor is inferred to be the one: the call has no other that is empty."))
        if measured.root_cause:
            lines.append(wrong_type.inference(measured.root_cause))
    elif isinstance(finding.payload, ReportedAccess):
        facts += [finding.payload.index, finding.payload.length]
        array = Array(item_size=finding.payload.item_size)
    if listed := finding.where.listed_line:
        lines.append(
            f"The line is inferred from the pointer: the line table has the call on line {listed}, "
            "which doesn't use that pointer."
        )
    assumptions = (assumption for fact in (*facts, finding.cause) for assumption in fact.assumptions)
    is_in_tensor = finding.access and finding.access.tensor  # so the label doesn't count from the kernel's pointer
    moot = [Assumption.COUNTED_FROM_PARAMETER] if is_in_tensor else []
    return lines + inferences(assumptions, array, why_no_address, moot)
