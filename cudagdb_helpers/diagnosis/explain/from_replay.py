"""Decides whether the fault that a replay has stopped on is the job's own.

The keeper has seen the launch give the job's error by itself. But a replay has the memory as the fault left it, and
only the part that was captured. Either can make it fault where the job didn't, or with other values.
"""

from __future__ import annotations

import re
from dataclasses import replace

from ...capture.replay import Replay
from ...model.captures import FaultSite, ReplayDoubt
from ...model.findings import Finding
from ...model.kinds import WINDOWS, Cause, Space
from ...model.notices import Caveat, CaveatKind
from ...model.reports import Allocation
from .examine_warp import WarpAnalysis

_READS_TEXTURE = ("TEX", "TLD", "TLD4", "TXD", "TXQ", "SULD", "SUST", "SUATOM", "SURED")
_ATOMIC_CALL = re.compile(r"\batomic_?[A-Za-z_]*\s*\(|\bfetch_\w+\s*\(")
_MAX_NAMED = 4


def judged(finding: Finding, analysis: WarpAnalysis, replay: Replay) -> Finding:
    finding = replace(finding, replay_site=_site_of(finding, analysis))
    return replace(finding, replay_doubt=_doubt_about(finding, analysis, replay))


def _site_of(finding: Finding, analysis: WarpAnalysis) -> FaultSite | None:
    """Return the instruction, with the thread if it stands before a global access that a gate can catch again."""
    snapshot, code = analysis.snapshot, analysis.snapshot.code
    offset = code.offset(snapshot.pc) if code else None
    if code is None or offset is None or (function := code.cubin.function_at(code.section, offset)) is None:
        return None
    site, record = FaultSite(function.name, offset - function.start), finding.record
    is_global = record.space == Space.GLOBAL and finding.cause.value is not Cause.MISALIGNED
    return site._replace(block=record.block, thread=record.thread) if is_global and not snapshot.exception else site


def loaded_addresses(finding: Finding) -> list[int]:
    return [load.address or 0 for load in finding.global_loads]


def _doubt_about(finding: Finding, analysis: WarpAnalysis, replay: Replay) -> ReplayDoubt | None:
    capture, code, loaded = replay.capture, analysis.snapshot.code, loaded_addresses(finding)
    first, site = capture.site, finding.replay_site
    if first and site and (first[:2] != site[:2] if first.thread and site.thread else first.function != site.function):
        return ReplayDoubt.OTHER_INSTRUCTION
    if code and any(instruction.opcode in _READS_TEXTURE for instruction in code.flow.listing):
        return ReplayDoubt.TEXTURES
    if _needs_other_memory(finding, analysis, replay):
        return ReplayDoubt.NOT_CAPTURED
    known = replay.known_memory()
    if not all(_is_in(known, address) for address in loaded if _is_in(capture.launch.buffers, address)):
        return ReplayDoubt.LEFT_OUT
    if capture.is_after_fault and capture.changed:
        is_own_output = any(_is_in(capture.changed, address) for address in loaded)
        return ReplayDoubt.OVERWRITTEN if is_own_output or _counts_atomically(finding, analysis) else None
    return None


def _is_in(blocks: tuple[Allocation, ...] | list[Allocation], address: int) -> bool:
    return any(block.holds(address) for block in blocks)


def _needs_other_memory(finding: Finding, analysis: WarpAnalysis, replay: Replay) -> bool:
    """Return whether the address was valid in the job, or may have been, as one from the device's own heap is."""
    access = finding.access
    if access is None or access.address.value is None or finding.record.space in WINDOWS:
        return False
    address, memory = access.address.value, analysis.snapshot.memory
    if memory.is_absent(address):
        return not access.is_bad or access.allocation is None
    is_unexplained = access.allocation is None and finding.cause.value in (None, Cause.UNKNOWN)
    return is_unexplained and _is_in(replay.capture.reserved, access.base_pointer or address)


def _counts_atomically(finding: Finding, analysis: WarpAnalysis) -> bool:
    """Return whether the index is an atomic's result, which goes on from where the job's own launch had left it."""
    history = finding.access.history if finding.access else ()
    if _ATOMIC_CALL.search(" ".join(filter(None, (finding.expression, *(step.definition for step in history))))):
        return True
    executed = analysis.site.executed_by(analysis.access.lane)
    return executed is not None and executed.registers.has_atomic_index(executed.instruction, executed.access)


def caveats(finding: Finding, replay: Replay) -> list[Caveat]:
    capture, found = replay.capture, []
    if finding.replay_doubt:
        found.append(Caveat(CaveatKind.REPLAY_IN_DOUBT, doubt=finding.replay_doubt))
    if stale := capture.launch.stale_variables:
        found.append(Caveat(CaveatKind.STALE_VARIABLES, ", ".join(stale[:_MAX_NAMED])))
    if any(_is_in(capture.contested, address) for address in loaded_addresses(finding)):
        found.append(Caveat(CaveatKind.PERHAPS_LATER_LAUNCH))
    return found
