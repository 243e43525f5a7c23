"""Words a finding about a bad access, an assert, a barrier, a race or a crash, according to its payload."""

from __future__ import annotations

from dataclasses import replace

from ...binary.names import short_name
from ...model.access import AccessFinding, Array, ReportedAccess
from ...model.context import BadIndex, Descriptor
from ...model.facts import Fact
from ...model.findings import Assertion, BarrierError, Finding, HostCrash
from ...model.kinds import BAD_INDICES, Cause, Evidence
from ..account import Account
from ..json_parts import buffer_result
from ..words import place, tensor_type
from . import access, advice, conditions, frameworks, headline, index_history, log_access, origin, wrong_type
from .certainty import inferences, missing

_IN_DRIVER = "It is inside the driver: a bad host pointer passed to CUDA, or an earlier kernel's fault surfacing late."


def account(finding: Finding) -> Account:
    payload = finding.payload
    if isinstance(payload, HostCrash):
        return _host_crash(payload)
    if isinstance(payload, Descriptor):
        return frameworks.tile_copy(finding, payload, _inferred(finding))
    own = _of_payload(finding)
    details = [*_opening(finding), *own.details, *missing("The source is", finding.excerpt.gap)]
    return replace(
        own,
        summary=headline.summary(finding),
        expression=finding.expression,
        details=details + log_access.records(finding),
        inferred=_inferred(finding),
        next=own.next or origin.next_step(finding, advice.advise(finding.clue, finding) if finding.clue else None),
    )


def _of_payload(finding: Finding) -> Account:
    payload, record = finding.payload, finding.record
    failed = f"assert({finding.expression}) failed" if finding.expression else None
    if isinstance(payload, AccessFinding):
        return _access(finding, payload)
    if isinstance(payload, ReportedAccess):
        label, details = log_access.label(payload, record), log_access.details(payload, record)
        index, length = payload.index.value, payload.length.value
        return Account(label, details, index=index, length=length, byte_offset=payload.byte_offset)
    if isinstance(payload, BadIndex):
        return frameworks.bad_index(payload, failed)
    if isinstance(payload, Assertion):
        return _assertion(payload)
    if isinstance(payload, BarrierError):
        return Account(record.problem or f"{finding.exception}, at {payload.opcode}")
    if finding.cause.value is Cause.BARRIER:
        return Account(record.problem)
    return Account(failed if finding.cause.value is Cause.ASSERT else None)


def _access(finding: Finding, measured: AccessFinding) -> Account:
    """Word an access in terms of the host's tensor where that is known, and otherwise in the kernel's."""
    label, details = access.label(measured, finding.cause.value), access.details(finding, measured)
    buffer, coordinates = finding.context.buffer, finding.context.coordinates
    if buffer and (tensor := buffer.tensor) and coordinates is not None and finding.cause.value in BAD_INDICES:
        details = [f"In the kernel's terms: {label}.", *details] if label else details
        name, at, kind = tensor.name, list(coordinates), tensor_type(tensor.dtype, tensor.shape)
        label = f"{name}{at}, but {name} is {kind}" if name else f"element {at} of a tensor that is {kind}"
    return Account(
        label,
        details,
        index=measured.index.value,
        length=measured.length.value,
        byte_offset=measured.byte_offset,
        coordinates=coordinates or measured.coordinates,
        buffer=buffer_result(buffer) if buffer else None,
    )


def _assertion(assertion: Assertion) -> Account:
    operands = assertion.operands.value or ()
    return Account(
        f"is false: {conditions.operands(operands)}" if operands else "is false",
        missing("The operands are", assertion.operands.gap) + index_history.steps(assertion.history),
        values={operand.text: operand.value for operand in operands},
    )


def _host_crash(crash: HostCrash) -> Account:
    details = ["The program crashed in host code, not in a kernel.", *missing("Its backtrace is", crash.backtrace.gap)]
    return Account(
        details=[*details, _IN_DRIVER] if crash.is_in_driver else details,
        next="Check that no device pointer is dereferenced on the host; build with -g for file and line.",
        summary=f"Host crash ({crash.signal})",
    )


def _opening(finding: Finding) -> list[str]:
    """Say what is uncertain about the place and the lane, before anything that depends on them."""
    lines = log_access.source_doubts(finding.source_doubt) if finding.source_doubt else []
    if finding.where.is_host_call:
        lines.append(_inside_library(finding))
    if finding.candidates and finding.evidence is Evidence.REPORT:
        lines.append(f"The report doesn't say which access on the line it was: {' or '.join(finding.candidates)}.")
    elif finding.candidates:
        lines.append(f"It is one of these accesses: {', '.join(finding.candidates)}.")
    if finding.lanes:
        lines += missing("The exception flags the whole warp. Which lane is guilty is", finding.thread.gap)
    return lines


def _inside_library(finding: Finding) -> str:
    innermost, kernel = finding.where.frames[0], short_name(finding.where.frames[-1].function)
    at = f", at {place(innermost)}" if innermost.file else ""
    inside = f"launches a library's kernel, {kernel}, and the fault is inside that{at}."
    if finding.where.own and not finding.where.own.line:
        return f"A call in {finding.where.own.function} {inside} Build with -g as well to get the call's line."
    return f"This call {inside}"


def _inferred(finding: Finding) -> list[str]:
    facts: list[Fact[object]] = [finding.thread]
    array, gap = Array(), None
    if found := finding.access:
        facts += [found.address, found.index, found.length]
        array, gap = found.array, found.address.gap
    elif isinstance(finding.payload, ReportedAccess):
        facts += [finding.payload.index, finding.payload.length]
        array = Array(item_size=finding.payload.item_size)
    lines = [access.dimension(found.dimension)] if found and found.dimension and not array.view else []
    lines += [wrong_type.inference(found.root_cause)] if found and found.root_cause else []
    if listed := finding.where.listed_line:
        lines.append(
            f"The line is inferred from the pointer: the line table has the call on line {listed}, "
            "which doesn't use that pointer."
        )
    return lines + inferences(
        (assumption for fact in (*facts, finding.cause) for assumption in fact.assumptions), array, gap
    )
