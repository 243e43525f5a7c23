"""Where a fault's evidence lies, and what the journal of its run adds."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from ...binary.names import identifier
from ...diagnosis.launch.which_launch import suspects, trapped_record
from ...model.context import BadIndex
from ...model.events import EventKind, Launch, Settings
from ...model.reports import Record, Report
from ...model.runs import Outcome
from ...recorder.timeline import Timeline, failing_order
from ...render.log import log_notices


@dataclass
class FaultEvidence:
    report: Report
    logs: list[str] = field(default_factory=list)
    dumps: list[Path] = field(default_factory=list)
    timeline: Timeline | None = None  #: of the process that failed first
    settings: Settings = field(default_factory=Settings)
    passes_memcheck: bool = False  #: so the access is one that a gate doesn't see either, or depends on timing
    is_likely_tile_copy: bool = False  #: its launch was given a descriptor that is too large
    bad_index: BadIndex | None = None  #: from another run, which tested PyTorch's indices

    @classmethod
    def of(cls, run: Outcome) -> FaultEvidence:
        paths = [path for path, one in run.journals.items() if not run.dumps or run.dumps[0].suffix == f".{one.pid}"]
        timeline = Timeline(min(paths, key=lambda path: failing_order(run.journals[path]))) if paths else None
        lead = cls(run.report, run.logs, run.dumps, timeline, run.spec.settings)
        if timeline and not run.report.sites and (trap := trapped_record(timeline)):
            lead.report = Report(carried=log_notices.of_report(run.report))
            lead.report.add(trap)
        return lead

    @property
    def files(self) -> list[str]:
        """What the plugin is to load."""
        return self.logs + ([self.timeline.path] if self.timeline else [])

    @property
    def suspects(self) -> list[Launch]:
        return suspects(self.timeline) if self.timeline else []

    @property
    def kernels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(launch.kernel for launch in self.suspects if launch.kernel))

    def has_one_launch_of(self, record: Record) -> bool:
        """Return whether the record's kernel is not known to have been launched again and again."""
        names = {identifier(frame.function) for frame in record.frames}
        launches = self.timeline.newest_first([EventKind.LAUNCH, EventKind.REPLAY]) if self.timeline else ()
        own = (one for one in launches if isinstance(one, Launch) and identifier(one.kernel) in names)
        return next((one.number for one in own), 1) == 1

    @property
    def device_bytes(self) -> int:
        """About how much a dump with global memory would hold."""
        live = self.timeline.live() if self.timeline else []
        sizes = [one.block.size for one in live if not one.origin.is_pooled]
        return sum(sizes) or sum(
            fault.first.allocation.size for fault in self.report.faults[:1] if fault.first.allocation
        )
