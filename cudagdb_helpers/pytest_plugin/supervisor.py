"""Has workers run each test, and turns a fault into that test's failure.

One run can have a guard page on only one side of each buffer. So a test runs first as a search's first run would, with
guards after its buffers and a scan for NaNs. If it has launched a kernel, a second worker then runs it as
the search's second run would, with guards before them and checks for races. Only a fault counts there. That second pass
has an allowance, so that it takes no suite beyond twice its own time and ten seconds.
"""

import os
import secrets
import time
import warnings
from collections.abc import Generator
from dataclasses import replace
from typing import Any, NamedTuple

import pytest

from ..model.errors import FaultError
from ..model.results import Result
from ..render.formats.for_tools import formatted
from ..render.session import suites as wording
from ..runner.execute.single_run import why_no_recorder
from ..runner.suite.checked_process import OVERRUNS, UNDERRUNS, CheckedProcess
from ..runner.watch.folders import own_folder
from . import ALLOW_NAN, IGNORE
from .messages import Answer, Request, key_of
from .remote import Died, Remote, Shared
from .summary import Summary

_FREE_SECONDS, _SHARE = 6, 1 / 3  # the second pass may take this long, and this share of the first
_LAUNCH_SECONDS = 20e-6  # about what the first pass adds to a launch, which is no part of the suite's own time
_ROOM = 3  # times the first worker's memory must be free for a second


def install(config: pytest.Config) -> None:
    if config.option.usepdb or config.option.trace:
        raise pytest.UsageError("--cudafault runs the tests in another process, where --pdb and --trace can't reach")
    if reason := why_no_recorder():
        raise pytest.UsageError(f"--cudafault needs the recorder, and {reason}")
    seed = os.environ.get("PYTHONHASHSEED", "").replace("random", "") or str(secrets.randbits(31))
    out, seed = getattr(config, "workerinput", {}).get("cudafault", (config.option.cudafault_out, seed))
    try:
        reserved = own_folder(out)
    except FaultError as error:
        raise pytest.UsageError(f"--cudafault-out: {error}") from None
    shared = Shared(str(reserved.parent), seed)
    config.pluginmanager.register(Summary(config, reserved, shared))
    config.pluginmanager.register(Supervisor(config, shared))


class _Ran(NamedTuple):
    reports: list[pytest.TestReport]
    fault: Result | None = None
    launches: int | None = None  #: None if the process died
    has_room: bool = False  #: on the GPU, for a second worker


class Supervisor:
    def __init__(self, config: pytest.Config, shared: Shared) -> None:
        self._config, self._shared = config, shared
        self._workers: list[Remote] = []
        self._allowance = float(_FREE_SECONDS)

    def pytest_sessionstart(self) -> None:
        """Start the workers now, so that they import and collect while this process does."""
        config, plugins = self._config, self._config.pluginmanager
        if plugins.has_plugin("dsession"):  # each of xdist's workers is a supervisor
            return
        if timeouts := plugins.get_plugin("timeout"):  # they are for the test, and not for explaining its fault
            plugins.unregister(timeouts)
        scans = not config.option.cudafault_allow_nan
        first, is_shown = replace(OVERRUNS, fills=scans, scans=scans), config.getoption("capture", "no") == "no"
        self._workers.append(Remote(config, first, self._shared, is_shown))
        self._workers.append(Remote(config, UNDERRUNS, self._shared, shows_output=False))

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, None, None]:
        """End the workers before other plugins sum up. A hook of the user's may have failed the first one's run."""
        yield
        has_failed = self._workers and self._workers.pop(0).close() == pytest.ExitCode.TESTS_FAILED
        if has_failed and not session.testsfailed and not hasattr(self._config, "workerinput"):
            session.testsfailed = 1
        self.pytest_unconfigure()

    def pytest_unconfigure(self) -> None:
        while self._workers:
            self._workers.pop(0).close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        request = Request(key_of(item), key_of(nextitem) if nextitem else None)
        reports, fault, checked = self._check(item, request)
        for report in _failed_by(fault, reports, item) if fault else reports:
            report.nodeid = item.nodeid
            vars(report).update(cudafault=int(checked))
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _check(
        self, item: pytest.Item, request: Request
    ) -> tuple[list[pytest.TestReport], Result | None, wording.Checked]:
        first, second = self._workers
        if died := first.wait_until_ready():
            pytest.exit(wording.no_worker(*died), pytest.ExitCode.INTERNAL_ERROR)
        started = time.monotonic()
        ran = self._first_pass(first, item, request)
        if item.get_closest_marker(IGNORE):
            return ran.reports, None, wording.Checked.NOT_AT_ALL
        if ran.fault or not ran.launches:
            checked = wording.Checked.NOT_AT_ALL if ran.launches is None else wording.Checked.NO_KERNEL
            return ran.reports, ran.fault, wording.Checked.FAULT if ran.fault else checked
        seconds = time.monotonic() - started
        self._allowance += min(_SHARE * seconds, seconds - 2 * _LAUNCH_SECONDS * ran.launches)
        is_affordable = ran.has_room and seconds <= self._allowance
        if not (is_affordable or self._config.option.cudafault_thorough):
            return ran.reports, None, wording.Checked.FIRST_PASS
        started = time.monotonic()
        fault, has_run = self._second_pass(second, request)
        self._allowance -= 0 if fault else time.monotonic() - started
        checked = wording.Checked.BOTH_PASSES if has_run else wording.Checked.FIRST_PASS
        return ran.reports, fault, wording.Checked.FAULT if fault else checked

    def _first_pass(self, worker: Remote, item: pytest.Item, request: Request) -> _Ran:
        checked = worker.checked
        if not worker.has_run and checked.has_device_error():  # it would again in each new process
            item.session.shouldstop = wording.FAULT_IN_COLLECTION
            return _Ran([], checked.device_error())
        answer = worker.run(request)
        reports = self._reports_in(answer, item)
        fault = self._fault_that_ends(worker, answer, request)
        if isinstance(answer, Answer) and answer.exit and not fault:
            pytest.exit(*answer.exit)
        if isinstance(answer, Answer) and (answer.exit or answer.should_stop):
            item.session.shouldstop = answer.exit[0] if answer.exit else answer.should_stop
        if fault or isinstance(answer, Died):
            return _Ran(reports, fault)
        has_failed, printed = any(report.failed for report in reports), "\n".join(map(_text_of, reports))
        is_allowed = any(map(item.get_closest_marker, (ALLOW_NAN, IGNORE))) or any(map(_is_expected_failure, reports))
        if (sighted := checked.new_nan(has_failed, printed)) and not is_allowed:
            fault = checked.explain_nan(sighted, worker.command(f"--cudafault-only={request.test}"))
        peak = max((process.guarded_peak for process in checked.facts()), default=0)
        return _Ran(reports, fault, checked.launches(), not 0 < answer.free_bytes < _ROOM * peak)

    def _second_pass(self, worker: Remote, request: Request) -> tuple[Result | None, bool]:
        """Return any fault, and whether the test has launched its kernels again."""
        if worker.wait_until_ready():
            return None, False
        checked, answer = worker.checked, worker.run(request)
        if fault := self._fault_that_ends(worker, answer, request):
            return fault, True
        if fault := checked.race():
            worker.retire(is_replaced=request.following is not None)
        return fault, isinstance(answer, Answer) and checked.launches() > 0

    def _fault_that_ends(self, worker: Remote, answer: Answer | Died, request: Request) -> Result | None:
        """Replace a worker that has died or had a device error, and return the latter's explanation."""
        checked: CheckedProcess = worker.checked
        has_error = checked.has_device_error()
        if has_error or isinstance(answer, Died):
            worker.retire(is_replaced=request.following is not None)
        return checked.device_error() if has_error else None

    def _reports_in(self, answer: Answer | Died, item: pytest.Item) -> list[pytest.TestReport]:
        if isinstance(answer, Died):
            return _own_reports(item, wording.worker_died(*answer))
        for message, category, file, line in answer.warnings:
            warning = warnings.WarningMessage(message, type(category, (Warning,), {}), file, line)
            given = {"warning_message": warning, "when": "runtest", "nodeid": item.nodeid, "location": None}
            item.ihook.pytest_warning_recorded.call_historic(kwargs=given)
        hook = self._config.hook
        reports = [hook.pytest_report_from_serializable(config=self._config, data=data) for data in answer.reports]
        return reports or _own_reports(item, wording.NOT_COLLECTED)


def _is_expected_failure(report: pytest.TestReport) -> bool:
    return report.skipped and hasattr(report, "wasxfail")


def _text_of(report: pytest.TestReport) -> str:
    return f"{report.longreprtext}\n{report.capstdout}"


def _own_reports(item: pytest.Item, failure: str) -> list[pytest.TestReport]:
    keywords: dict[str, Any] = dict.fromkeys(item.keywords, 1)
    return [
        pytest.TestReport(item.nodeid, item.location, keywords, "passed", None, "setup"),
        pytest.TestReport(item.nodeid, item.location, keywords, "failed", failure, "call"),
        pytest.TestReport(item.nodeid, item.location, keywords, "passed", None, "teardown"),
    ]


def _failed_by(fault: Result, reports: list[pytest.TestReport], item: pytest.Item) -> list[pytest.TestReport]:
    """Return one report for each phase, with the fault as the only failure. The test's own are its consequences."""
    failed, own = _own_reports(item, formatted(fault)), {report.when: report for report in reports}
    captures = [("cudafault_capture", each["capture"]) for each in fault["faults"] if each["capture"]]
    for report in failed:
        original = own.get(report.when) or next(reversed(reports), report)
        report.sections, report.user_properties = list(original.sections), [*original.user_properties, *captures]
        report.duration = original.duration if original.when == report.when else 0
    if any(each["kind"] == "nan" for each in fault["faults"]):
        failed[1].sections += [(wording.OWN_FAILURE, report.longreprtext) for report in reports if report.failed]
    return failed
