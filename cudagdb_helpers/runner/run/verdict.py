"""Decides what a search that located no fault amounts to. It is a pure function of the runs.

`clean` is a claim, so it is the last resort: it is given only if no rule finds a reason to doubt it. The rules go from
the most to the least telling. A program that fails by itself has a problem whatever the tools say. One that fails only
under a tool is probably the tool's victim. After that come the ways in which passing runs prove nothing: code that was
not recorded, a check that did not finish, or no kernel at all.
"""

from ...model.events import FAILED_ASSERT, Settings
from ...model.explanation import Explanation
from ...model.kinds import Verdict
from ...model.notices import Notice
from ...model.remarks import RemarkKind
from ...model.runs import Outcome, Purpose
from ...render.hang import describe as hangs
from ...render.log import api_errors, log_notices
from ...render.session import runs as wording
from .next_run import wanted_run
from .search import Search


def verdict(search: Search) -> Explanation:
    """Return the verdict, with the notices that give its reasons."""
    if wanted := wanted_run(search):
        return Explanation(notices=(wording.out_of_runs(search.options.max_runs, wanted), *_hangs_with_guards(search)))
    assert search.plain
    remarks = [wording.NO_SANITIZER] if not (search.has_sanitizer or search.options.quick) else []
    if not search.plain.passed:
        return Explanation(notices=(*_fails_by_itself(search, search.plain), *remarks))
    if blame := _fails_only_with_tool(search):
        return Explanation(notices=(blame, *remarks), verdict_if_no_fault=Verdict.TOOL_INDUCED)
    if unguarded := max((run.unguarded for run in search.guarded), default=0):
        remarks.append(wording.unguarded(unguarded))
    for rule in (_unexplained_values, _unchecked_code, _unfinished_checks, _no_launch):
        if doubts := rule(search, search.plain):
            return Explanation(notices=(*doubts, *remarks))
    coverage = wording.clean([*_passed_guards(search), search.plain, *_passed_checks(search)], search.options.kernel)
    notices = (coverage, *_api_errors(_passed_checks(search)), *remarks)
    return Explanation(notices=notices, verdict_if_no_fault=Verdict.CLEAN)


def _fails_by_itself(search: Search, plain: Outcome) -> list[Notice]:
    stall = [hangs.last_seen(plain.last_seen)] if plain.last_seen else []
    nans = [wording.UNEXPLAINED_NAN] if any(run.has_unexplained_nan for run in search.runs) else []
    return [wording.fails_alone(plain, search.runs), *nans, *stall, *_api_errors([*search.sanitized, plain])]


def _fails_only_with_tool(search: Search) -> Notice | None:
    """Blame a tool, unless the failing run also had pools off, which the program is not known to survive."""
    survives_unpooled = any(run.passed for run in search.guarded)
    for run in search.runs:
        is_fair = survives_unpooled or run.spec.settings == Settings()
        if (run.spec.tool or run.spec.wrapper) and is_fair and run.failed and not _tool_failures([run]):
            return wording.tool_induced(run, any(check.spec.tool == "memcheck" for check in _passed_checks(search)))
    return None


def _unexplained_values(search: Search, _: Outcome) -> list[Notice]:
    filled = [run for run in search.guarded if run.spec.settings.fills]
    if any(run.has_unexplained_nan for run in filled):
        return [wording.UNEXPLAINED_NAN]
    if any(run.spec.excused != search.excused for run in filled):
        return [wording.MANY_MEANT_NANS]
    passes_unfilled = any(run.passed for run in search.made_for(Purpose.UNFILLED))
    return [wording.fails_when_filled(run) for run in filled if passes_unfilled]


def _unchecked_code(search: Search, plain: Outcome) -> list[Notice]:
    runs, doubts = [*search.guarded, plain], _hangs_with_guards(search)
    if unrecorded := max(run.unrecorded for run in runs):
        doubts.append(wording.unrecorded(unrecorded))
    if not _passed_checks(search) and any(run.has_left_kernel_running for run in runs):  # a sanitizer waits for each
        doubts.append(wording.KERNEL_LEFT_RUNNING)
    return doubts


def _unfinished_checks(search: Search, _: Outcome) -> list[Notice]:
    checks, passed = search.sanitized, _passed_checks(search)
    unexplained = [run.report for run in checks if run.report.unexplained]
    if len(passed) == len(checks) and (passed or _passed_guards(search)) and not unexplained:
        return []
    errors = [notice for report in unexplained for notice in log_notices.of_report(report)]
    return _tool_failures(checks) or errors or [wording.UNFINISHED]


def _no_launch(search: Search, plain: Outcome) -> list[Notice]:
    checks = _passed_checks(search)
    was_refused = any(process.failed_launches for process in plain.journals.values())
    if was_refused or any(run.report.launch_failed for run in checks):
        return [wording.LAUNCH_FAILED, *_api_errors(checks)]
    return [] if plain.launches else [wording.NO_KERNEL, *_api_errors(checks)]


def _passed_guards(search: Search) -> list[Outcome]:
    return [run for run in search.guarded if run.passed and not run.guarded_nothing]


def _passed_checks(search: Search) -> list[Outcome]:
    """Return the sanitizer's runs that reached their summary. None counts if it failed to start in any."""
    checks = [] if _tool_failures(search.sanitized) else search.sanitized
    return [run for run in checks if run.passed and run.report.errors is not None]


def _hangs_with_guards(search: Search) -> list[Notice]:
    hung = search.hung_with_guards
    return [wording.hung_with_guards(run.spec.settings.guard, run.last_seen) for run in hung if run.last_seen]


def _tool_failures(runs: list[Outcome]) -> list[Notice]:
    return [log_notices.of_remark(remark) for run in runs for remark in run.report.remarks(RemarkKind.TOOL_FAILURE)]


def _api_errors(runs: list[Outcome]) -> list[Notice]:
    """Return the failed calls of the first run that has any, since the others repeat them."""
    return next(filter(None, (api_errors.of_calls(run.report) for run in runs)), [])


def notices_about(search: Search) -> list[Notice]:
    """Return what the user should know about how the search went, whatever it found."""
    notices, plain = [wording.no_recorder(search.no_recorder)] if search.no_recorder else [], search.plain
    if repeats := search.made_for(Purpose.RATE):
        notices.append(wording.rate(sum(run.failed for run in repeats), len(repeats)))
    if plain and plain.passed and not search.hung_with_guards:
        failed = [run for run in search.guarded if not run.passed]
        notices += [
            wording.guards_abandoned(run)
            for run in failed[-1:]
            if run.spec.purpose is not Purpose.OVERRUN or not search.made_for(Purpose.UNFILLED)
        ]
    notices += [wording.sanitizer_stopped(run) for run in search.sanitized if run.cutoff]
    return notices + (_how_it_was_found(search, search.faulting) if search.faulting else [])


def _how_it_was_found(search: Search, run: Outcome) -> list[Notice]:
    spec = run.spec
    if spec.wrapper:
        return [wording.under_wrapper(spec.wrapper[0], search.plain)]
    if spec.purpose is Purpose.MEMCHECK_POOLS_OFF:
        return [wording.SEEN_ONLY_UNPOOLED]
    is_by_memcheck = any(threads.report.sites for threads in search.made_for(Purpose.THREADS))
    if not spec.settings.guard or run.found_silent_fault or is_by_memcheck or run.device_error == FAILED_ASSERT:
        return []
    return [wording.trapped_by(spec.settings.guard)]
