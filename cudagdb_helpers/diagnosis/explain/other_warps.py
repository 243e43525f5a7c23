"""Decides which threads of the other warps fault too, and whether that is all of them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import AbstractSet, Callable, Tuple

from ...model.errors import UnavailableError, tolerated
from ...model.facts import Assumption
from ...model.findings import Finding, Threads
from ...model.kinds import EvidenceKind
from ...model.notices import Caveat, CaveatKind
from ...model.reports import Coords, Report
from ..variables.snapshot import Lane
from .examine_warp import WarpAnalysis
from .sizes_from_log import lists_every_thread

#: Returns the block and thread of each lane that passes a test, in the warps that are at the same instruction.
Survey = Callable[[Callable[[Lane], bool]], AbstractSet[Tuple[Coords, Coords]]]


def _faulting(analysis: WarpAnalysis, survey: Survey) -> frozenset[tuple[Coords, Coords]]:
    with tolerated(UnavailableError):
        return frozenset(survey(analysis.faults_in) if analysis.holds_for_other_warps else ())
    return frozenset()


def with_threads(finding: Finding, analysis: WarpAnalysis, report: Report, survey: Survey) -> Finding:
    """Add the faulting threads of the other warps, if that is more than the log lists."""
    snapshot, fault = analysis.snapshot, analysis.fault
    all_in_log = fault and report.errors and not report.unprinted and fault.first.allocation
    is_at_breakpoint = snapshot.evidence is EvidenceKind.LIVE and not snapshot.exception
    faulting = frozenset() if all_in_log or is_at_breakpoint else _faulting(analysis, survey)
    if len(faulting) <= max(1, len(fault.samples) if fault else 0):
        return finding
    # Other threads may be on their way, or not have started, unless these are all or a log's total vouches for them.
    is_everyone = len(faulting) == math.prod(snapshot.grid) * snapshot.threads_per_block
    is_vouched = fault is not None and 0 <= (report.errors or -1) - len(faulting) <= 2
    threads = Threads(faulting, snapshot.threads_per_block, is_everyone or is_vouched)
    return replace(finding, threads=threads, count=fault.count if fault else len(faulting))


def doubts_about_sizes(analysis: WarpAnalysis, report: Report, survey: Survey) -> list[Caveat]:
    """Return a caveat if the log's sizes would make threads fault in a dump that the log doesn't list."""
    snapshot, fault = analysis.snapshot, analysis.fault
    is_flagged = snapshot.exception or snapshot.instrumented
    is_on_logs_word = Assumption.LOGS_SIZES in analysis.log_bounds.assumptions and not is_flagged
    if not (is_on_logs_word and snapshot.evidence is EvidenceKind.DUMP and fault and lists_every_thread(fault, report)):
        return []
    omitted = _faulting(analysis, survey).difference(fault.samples)
    return [Caveat(CaveatKind.LOG_OMITS_THREADS, count=len(omitted))] if omitted else []
