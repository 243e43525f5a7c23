"""Decides how to get the best evidence for a fault that has been located, and what to fall back on. It runs nothing.

A live stop is best: it has the thread just before its access, and every allocation. The sanitizer's dump is next, since
it holds exactly the faulting lanes. The driver's dump comes after the access, when registers may have been reused. If
every step fails, the log or the journal is explained by itself.

Two kinds of fault are better explained another way, so that is tried first. PyTorch's own kernels have no lines or
variables, so Python can say more about their asserts. A TMA copy gets no live stop, so it needs a dump.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from ...model.events import Settings
from ...model.kinds import Kind
from ...model.reports import Record, Report
from ...model.runs import Purpose, SuspectLaunches
from ..options import Options
from .search import Search


@dataclass(frozen=True)
class LocatedFault:
    """Holds the files that show a fault, and the settings that it takes to make it happen again."""

    report: Report
    logs: Sequence[str] = ()
    dumps: Sequence[Path] = ()
    settings: Settings = field(default_factory=Settings)
    suspects: SuspectLaunches = field(default_factory=SuspectLaunches)
    passes_memcheck: bool = False  #: so a gate won't see the access either, or it depends on timing

    @property
    def records(self) -> list[Record]:
        return [fault.first for fault in self.report.faults] or [trap for trap in [self.suspects.trap] if trap]

    @property
    def files(self) -> list[str]:
        """Return the logs and the journal, for the plugin to load."""
        return [*self.logs, *filter(None, [self.suspects.journal])]


def located_by(search: Search) -> LocatedFault | None:
    """Return the search's fault, as memcheck reported it if that was asked for the threads and saw it too."""
    checks = search.made_for(Purpose.THREADS)
    run = next((check for check in checks if check.report.sites), search.faulting)
    if run is None:
        return None
    passes_memcheck = any(check.passed for check in checks)
    return LocatedFault(run.report, run.logs, run.dumps, run.spec.settings, run.suspects, passes_memcheck)


class EvidenceStep(Enum):
    INDEX_CHECK = auto()
    TILE_DUMP = auto()
    LIVE_STOP = auto()
    SANITIZER_DUMP = auto()
    KEPT_DUMP = auto()  #: the one that the search's own run wrote
    NEW_DUMP = auto()


def steps(fault: LocatedFault, record: Record, options: Options, is_relaunched: bool = False) -> list[EvidenceStep]:
    """Return the steps to try, in order, until one works. `is_relaunched` says that the kernel ran several times."""
    if not fault.dumps and record.thread is None and (fault.logs or not fault.suspects.journal):
        return []  # a race, or a record that names no thread to stop
    special = []
    if record.kind == Kind.ASSERT and fault.suspects.are_from_python and not options.commands:
        special.append(EvidenceStep.INDEX_CHECK)
    if fault.suspects.have_oversized_tensor_map and not (fault.logs or fault.dumps or options.quick):
        special.append(EvidenceStep.TILE_DUMP)
    return special + _usual_steps(fault, record, options, is_relaunched)


def _usual_steps(fault: LocatedFault, record: Record, options: Options, is_relaunched: bool) -> list[EvidenceStep]:
    if fault.dumps:  # its warp may have exited, which another run can prevent if the kernel is known
        return [EvidenceStep.KEPT_DUMP, EvidenceStep.NEW_DUMP] if fault.suspects.kernels else [EvidenceStep.KEPT_DUMP]
    if options.quick:
        return [EvidenceStep.NEW_DUMP]
    if record.kind == Kind.INITCHECK and is_relaunched:  # only the sanitizer knows which launch reads unwritten memory
        return [EvidenceStep.SANITIZER_DUMP]
    if fault.logs:
        return [EvidenceStep.LIVE_STOP, EvidenceStep.SANITIZER_DUMP, EvidenceStep.NEW_DUMP]
    can_be_gated = record.frames and record.trapped and not fault.passes_memcheck
    return (
        [EvidenceStep.LIVE_STOP, EvidenceStep.NEW_DUMP]
        if can_be_gated
        else [EvidenceStep.NEW_DUMP, EvidenceStep.LIVE_STOP]
    )
