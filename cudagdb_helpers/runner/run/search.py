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

    def after(self, run: Outcome) -> Search:
        """Return the search with one more run, which may show that an earlier copy of unwritten memory mattered."""
        earlier = self.history
        if run.spec.purpose is Purpose.UNDERRUN and not run.cutoff and not locates_fault(run):
            filled = self.outcome_of(replace(run.spec, purpose=Purpose.OVERRUN))
            if filled and filled.unwritten_copy and (filled.failed or filled.printed_nans > run.printed_nans):
                earlier = tuple(
                    replace(each, sighted=each.unwritten_copy) if each is filled else each for each in earlier
                )
        return replace(self, history=(*earlier, run))

    def excusing(self, call: object) -> Search:
        """Return the search without its last run's sighting, which came from this call."""
        return replace(
            self, history=(*self.history[:-1], replace(self.history[-1], sighted=None)), excused=self.excused | {call}
        )

    @property
    def runs_left(self) -> float:
        return self.options.runs_left(len(self.history))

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
