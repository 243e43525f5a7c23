"""Holds the state of a search for a fault: the runs so far, and what can be read from them. It opens no file."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import zip_longest

from ...model.events import MISALIGNED_ADDRESS
from ...model.runs import Cutoff, Outcome, Program, Purpose, RunSpec
from ..options import Options


@dataclass(frozen=True)
class Search:
    program: Program
    options: Options
    has_sanitizer: bool  #: it is installed, and the options allow it
    no_recorder: str | None = None  #: why the recorder can't be used
    history: tuple[Outcome, ...] = ()
    excused: frozenset[object] = frozenset()  #: the calls that replays have shown to write a NaN on purpose
    other_runs: int = 0  #: those that were made for these replays

    def after(self, run: Outcome) -> Search:
        """Return the search with one more run, which may show that what an earlier one sighted is a fault."""
        scanned = next((each for each in self.runs if each.suspected and _bears_out(run, each)), None)
        earlier = (replace(each, sighted=each.suspected) if each is scanned else each for each in self.history)
        return replace(self, history=(*earlier, run))

    def excusing(self, call: object) -> Search:
        """Return the search without its sighting, which one more run has shown to come from this call."""
        history = tuple(replace(run, sighted=None, suspected=None) if run.sighted else run for run in self.history)
        return replace(self, history=history, excused=self.excused | {call}, other_runs=self.other_runs + 1)

    @property
    def runs_left(self) -> float:
        return self.options.runs_left(len(self.history) + self.other_runs)

    @property
    def runs(self) -> list[Outcome]:
        """Return the runs that count, which leaves out each one that a retry has replaced."""
        pairs = zip_longest(self.history, self.history[1:])
        return [run for run, following in pairs if not (following and following.spec.retry)]

    def made_for(self, purpose: Purpose) -> list[Outcome]:
        return [run for run in self.runs if run.spec.purpose is purpose]

    def outcome_of(self, spec: RunSpec) -> Outcome | None:
        return next((run for run in self.made_for(spec.purpose) if run.spec.tool == spec.tool), None)

    @property
    def plain(self) -> Outcome | None:
        """Return the first run of the program as it is that failed, or else that was cut off, or else the last."""
        runs = [run for run in self.runs if run.spec.is_plain]
        troubled = [run for run in runs if run.failed] or [run for run in runs if run.cutoff]
        return troubled[0] if troubled else next(reversed(runs), None)

    @property
    def guarded(self) -> list[Outcome]:
        """Return the guarded runs that trapped nothing."""
        return [run for run in self.runs if run.spec.settings.guard and not locates_fault(run)]

    @property
    def hung_with_guards(self) -> list[Outcome]:
        return [run for run in self.guarded if run.cutoff == Cutoff.HUNG_WITH_GUARDS and run.last_seen]

    @property
    def sanitized(self) -> list[Outcome]:
        return [run for run in self.runs if run.spec.tool]

    @property
    def faulting(self) -> Outcome | None:
        """Return the first run that shows a fault. Of several plain runs, only the first to fail is kept whole."""
        kept = (run for run in self.runs if run is self.plain or not run.spec.is_plain)
        return next(filter(locates_fault, kept), None)


def locates_fault(run: Outcome) -> bool:
    """Return whether a run has evidence of a fault that is the program's own, and is enough to examine it."""
    if run.found_silent_fault:
        return True
    if run.spec.tool:
        return bool(run.report.sites)
    if not run.spec.settings.guard:
        return run.found_fault
    return run.found_fault and run.device_error != MISALIGNED_ADDRESS  # which the guards themselves can cause


def _bears_out(later: Outcome, scanned: Outcome) -> bool:
    """Return whether the scanned run's trouble is the program's own or came from the fill, and not from the guards."""
    if later.cutoff or locates_fault(later):
        return False
    if later.spec.purpose is Purpose.UNDERRUN:
        return (scanned.failed and later.passed) or scanned.printed_nans > later.printed_nans
    return later.spec.is_plain and later.failed and scanned.failed
