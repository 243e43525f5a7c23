"""Decides which run of the program comes next in the search for a fault. It is a pure function of the runs so far.

The cheapest runs come first, because the user's job may be long. Guard pages cost about a fifth in speed, and memcheck
a factor of twenty or more. So the search traps overruns with a guard page after each buffer, and then underruns with
one before it. Guards need the frameworks' memory pools off and reuse freed memory late, which can hide a use after
free or break a program. So the program is then run as it is. Only if that passes too is all of it run under memcheck.

The faults that don't crash take no runs of their own. The first run also fills new memory and scans for NaNs. The
second has the user's own kernels checked for races, on replays. The journal of the third shows any tensor that the pool
reuses too early.

What the user asks for comes before all that: a rate of failure, a wrapper to compare with, or another sanitizer tool.

The first run that locates a fault ends the search. Only if its launch can't be replayed is one more run made to learn
about that fault. A run that our own settings may have spoiled is made again without them, and only the second counts. A
run in which the sanitizer itself crashed, as 2025.3 often does while JAX starts, is made again unchanged. So, once, is
one in which the GPU raised an exception that memcheck did not report, which has been seen on a busy GPU.
"""

from collections.abc import Iterator
from dataclasses import replace

from ...model.events import GuardSide, Settings
from ...model.remarks import RemarkKind
from ...model.runs import Cutoff, Dump, Outcome, Purpose, Retry, RunSpec
from .search import Search, locates_fault

EXPOSED = Settings(padding=4096, unpooled=True)  #: memcheck sees no overrun into a neighbour or within a pool
_GUARDED = Settings(unpooled=True, guard=GuardSide.AFTER, marks=True)
_MAX_UNGUARDED_SIZES = 16  # as many as the recorder takes
_MAX_RETRIES = 3  # for each reason
_FEW_LAUNCHES = 200  # a program with no more is checked whole, so that its very first bad access is the one found


def next_run(search: Search) -> RunSpec | None:
    """Return the run to make now, or None if the search is over."""
    return wanted_run(search) if search.runs_left >= 1 else None


def wanted_run(search: Search) -> RunSpec | None:
    """Return the run that would come next if there were no limit on runs."""
    if spec := _retry(search):
        return spec
    if search.options.repeat > 1 and len(search.made_for(Purpose.RATE)) < search.options.repeat and search.runs_left:
        return _plain(search, Purpose.RATE)
    if search.faulting:
        spec = _follow_up(search, search.faulting)
        return spec if spec and not search.outcome_of(spec) else None
    if search.plain and search.plain.crash:
        return None
    stages = (_requested, _guarded, _unguarded, _unfilled, _under_memcheck)
    return next((spec for stage in stages for spec in stage(search) if not search.outcome_of(spec)), None)


def _retry(search: Search) -> RunSpec | None:
    if not search.history:
        return None
    run = search.history[-1]
    if run.spec.settings.scans and run.spec.excused != search.excused and _may_retry(search, Retry.MEANT_NAN):
        return replace(run.spec, excused=search.excused, retry=Retry.MEANT_NAN)
    has_own_graph = run.spec.settings.scans_any_graph and any(p.has_scanned_own_graph for p in run.journals.values())
    if has_own_graph and run.failed and not (locates_fault(run) or run.suspected):  # it may have met the scans' nodes
        return replace(run.spec, settings=replace(run.spec.settings, scans_any_graph=False), retry=Retry.OWN_GRAPHS)
    if run.cutoff == Cutoff.UNSEEN:
        return replace(run.spec, dump=Dump.NONE, retry=Retry.STALL)
    if run.sanitizer_crashed and not run.report.sites and _may_retry(search, Retry.SANITIZER_CRASH):
        return replace(run.spec, retry=Retry.SANITIZER_CRASH)
    is_unreported = run.spec.tool == "memcheck" and run.device_error and not (run.report.sites or run.cutoff)
    if is_unreported and run.spec.retry is not Retry.LOST_REPORT and _may_retry(search, Retry.LOST_REPORT):
        return replace(run.spec, retry=Retry.LOST_REPORT)
    # Only a process with the recorder can open a guarded buffer, so sharing one may be why the run failed.
    settings = run.spec.settings
    shared = run.shared_sizes - set(settings.unguarded_sizes)
    if settings.guard and shared and _may_retry(search, Retry.SHARED_BUFFERS):
        sizes = (*settings.unguarded_sizes, *sorted(shared))[:_MAX_UNGUARDED_SIZES]
        return replace(run.spec, settings=replace(settings, unguarded_sizes=sizes), retry=Retry.SHARED_BUFFERS)
    return None


def _may_retry(search: Search, reason: Retry) -> bool:
    return sum(run.spec.retry is reason for run in search.history) < _MAX_RETRIES and _has_spare_run(search)


def _has_spare_run(search: Search) -> bool:
    """Return whether another run would leave one for the live stop, which a located fault needs."""
    return not search.faulting or search.runs_left >= 2


def _plain(search: Search, purpose: Purpose) -> RunSpec:
    """Return a run of the program as it is. It writes a dump if it will have no journal."""
    dump = Dump.SMALL if search.no_recorder else Dump.NONE
    return RunSpec(search.program, purpose, Settings(marks=True), dump=dump)


# Each stage yields its runs in order. It is resumed only if the run that it has just yielded has been made.


def _requested(search: Search) -> Iterator[RunSpec]:
    options = search.options
    if options.under:
        yield RunSpec(search.program, Purpose.WRAPPER, wrapper=tuple(options.under), dump=Dump.SMALL)
    if options.tool != "memcheck" and search.has_sanitizer:
        settings = Settings(unpooled=options.tool == "initcheck")  # to it, a pool's block stays written for good
        yield RunSpec(search.program, Purpose.ASKED, settings, tool=options.tool)


def _guarded(search: Search) -> Iterator[RunSpec]:
    if search.no_recorder:
        return
    scans = not search.options.allow_nan
    first = replace(_with_guards(search), fills=scans, scans=scans, scans_any_graph=scans)
    yield RunSpec(search.program, Purpose.OVERRUN, first)
    run = search.guarded[0]
    if run.launches and not (run.cutoff or run.crash):  # a race or an underrun may be why it failed its own check
        before = replace(_with_guards(search), guard=GuardSide.BEFORE)
        yield RunSpec(search.program, Purpose.UNDERRUN, before, checks_races=search.has_sanitizer)


def _with_guards(search: Search) -> Settings:
    sizes = next((run.spec.settings.unguarded_sizes for run in reversed(search.history) if run.spec.settings.guard), ())
    return replace(_GUARDED, quarantine=search.options.quarantine, unguarded_sizes=sizes)


def _unfilled(search: Search) -> Iterator[RunSpec]:
    """Yield the first run again without its fill, if that is the only run that has failed."""
    filled = next((run for run in search.guarded if run.spec.settings.fills), None)
    others = [run for run in search.runs if run is not filled and run.spec.purpose is not Purpose.UNFILLED]
    if filled and filled.failed and not filled.device_error and filled.launches and all(run.passed for run in others):
        yield RunSpec(search.program, Purpose.UNFILLED, _with_guards(search))


def _unguarded(search: Search) -> Iterator[RunSpec]:
    if search.plain is None:
        purpose = Purpose.AS_IT_IS if search.guarded else Purpose.BAD_ACCESS
        yield _plain(search, Purpose.HANG if search.hung_with_guards else purpose)


def _under_memcheck(search: Search) -> Iterator[RunSpec]:
    """Yield one run if the program is known to work with its pools off, and otherwise try it with them first."""
    if not search.has_sanitizer or (search.plain and search.plain.cutoff):
        return
    if any(run.passed for run in search.guarded):
        yield RunSpec(search.program, Purpose.MEMCHECK_AFTER_GUARDS, EXPOSED, tool="memcheck")
        return
    yield (spec := RunSpec(search.program, Purpose.BAD_ACCESS, tool="memcheck"))
    run = search.outcome_of(spec)
    if run and not (run.cutoff or run.crash or run.report.remarks(RemarkKind.TOOL_FAILURE)):
        yield RunSpec(search.program, Purpose.MEMCHECK_POOLS_OFF, EXPOSED, tool="memcheck")


def _follow_up(search: Search, run: Outcome) -> RunSpec | None:
    """Return a run without the wrapper to compare with, or one under memcheck, which names every faulting thread."""
    if run.spec.wrapper:
        return None if search.plain else _plain(search, Purpose.COMPARISON)
    if not _needs_threads(run) or not search.has_sanitizer or not _has_spare_run(search):
        return None
    spec = RunSpec(search.program, Purpose.THREADS, EXPOSED if run.spec.settings.guard else Settings(), "memcheck")
    suspects = run.suspects
    if suspects.total_launches <= _FEW_LAUNCHES:
        return spec
    only = suspects.launches[0] if len(suspects.launches) == 1 and not suspects.launches[0].replay else None
    return replace(spec, kernels=suspects.kernels, skip=(only.number or 1) - 1 if only else 0)


def _needs_threads(run: Outcome) -> bool:
    """Return whether memcheck would add to the evidence. It sees no TMA copy, and is slow to start under Python."""
    suspects = run.suspects
    if (
        run.found_silent_fault
        or run.replayable
        or run.logs
        or run.dumps
        or suspects.journal is None
        or suspects.have_oversized_tensor_map
    ):
        return False
    can_stop_without_it = suspects.trap and suspects.trap.trapped and suspects.trap.frames
    return not (suspects.are_from_python and can_stop_without_it)
