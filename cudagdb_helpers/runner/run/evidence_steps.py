"""Decides how to get the best evidence for a fault that has been located, and what to fall back on. It runs nothing.

A live stop is best: it has the thread just before its access, and every allocation. One on a replay of the launch takes
no further run of the program, so that comes first. If the launch had overwritten its inputs, or did not fault by
itself, one more run captures it before it starts. After that come a live stop on the program itself, the sanitizer's
dump, which holds exactly the faulting lanes, and the driver's dump, which comes when registers may have been reused. If
every step fails, the log or the journal is explained by itself.

PyTorch's own kernels have no lines or variables. Where a stop at one's assert doesn't show the bad index, one more run
tests the indices in Python.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from ...model.errors import FaultError, NotReproducedError
from ...model.events import Settings
from ...model.kinds import Kind
from ...model.reports import Record, Report
from ...model.runs import Purpose, Sighted, SuspectLaunches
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
    replayable: str | None = None  #: this and the next are as in the Outcome of its run
    no_replay: FaultError | None = None
    sighted: Sighted | None = None
    tool: str | None = None  #: the one whose log this is, if it ran on the replay and not on the program
    early_reuse: str | None = None

    @property
    def records(self) -> list[Record]:
        if self.sighted or self.early_reuse:
            return [Record((Kind.NAN if self.sighted else Kind.STREAM_ORDER).value)]
        return [fault.first for fault in self.report.faults] or [trap for trap in [self.suspects.trap] if trap]

    @property
    def files(self) -> list[str]:
        """Return the logs and the journal, for the plugin to load."""
        return [*self.logs, *filter(None, [self.suspects.journal])]


def located_by(search: Search) -> LocatedFault | None:
    """Return the search's fault, as memcheck reported it if that was asked for the threads and saw it too."""
    checks = search.made_for(Purpose.THREADS)
    run = next((check for check in checks if check.report.sites), search.faulting)
    if run is None or search.faulting is None:
        return None
    if run.sighted or run.early_reuse:
        return LocatedFault(Report(), settings=run.spec.settings, sighted=run.sighted, early_reuse=run.early_reuse)
    if run.races and run.races.tool:
        return LocatedFault(
            run.report, run.logs, settings=run.spec.settings, replayable=run.replayable, tool=run.races.tool
        )
    passes_memcheck = any(check.passed for check in checks)
    replay = run.replayable, search.faulting.no_replay
    return LocatedFault(run.report, run.logs, run.dumps, run.spec.settings, run.suspects, passes_memcheck, *replay)


class EvidenceStep(Enum):
    REPLAY = auto()
    RECAPTURE = auto()
    LIVE_STOP = auto()
    SANITIZER_DUMP = auto()
    KEPT_DUMP = auto()  #: the one that the search's own run wrote
    NEW_DUMP = auto()


def steps(fault: LocatedFault, record: Record, options: Options, is_relaunched: bool = False) -> list[EvidenceStep]:
    """Return the steps to try, in order, until one works. `is_relaunched` says that the kernel ran several times."""
    if fault.sighted or fault.tool or fault.early_reuse:  # no run of the program would stop on it
        return [EvidenceStep.REPLAY] if fault.replayable or fault.no_replay else []
    if not fault.dumps and record.thread is None and (fault.logs or not fault.suspects.journal):
        return []  # a race, or a record that names no thread to stop
    if record.runtime and not (fault.suspects.trap or fault.dumps):
        return []  # a runtime's own check raises no exception to stop on
    first = [EvidenceStep.REPLAY] if fault.replayable or fault.no_replay else []
    if fault.replayable or (first and not fault.logs and len(fault.suspects.launches) == 1):
        first.append(EvidenceStep.RECAPTURE)
    return first + _on_the_program(fault, record, options, is_relaunched)


def after_failure(remaining: Sequence[EvidenceStep], error: FaultError) -> list[EvidenceStep]:
    """Return the steps that are still worth a run. What could not be captured after the fault can't be before it."""
    return [step for step in remaining if step is not EvidenceStep.RECAPTURE or isinstance(error, NotReproducedError)]


def needs_index_check(fault: LocatedFault, record: Record, options: Options) -> bool:
    return record.kind == Kind.ASSERT and fault.suspects.are_from_python and not options.commands


def _on_the_program(fault: LocatedFault, record: Record, options: Options, is_relaunched: bool) -> list[EvidenceStep]:
    if fault.dumps:
        return [EvidenceStep.KEPT_DUMP]
    if options.quick or (fault.suspects.have_oversized_tensor_map and not fault.logs):  # no gate sees a tile copy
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
