"""Runs the tests that the supervisor names, in a process that has the recorder in it, and sends their reports back."""

import contextlib
import ctypes
import io
import os
import signal
import sys
import warnings
from multiprocessing.connection import Connection
from typing import Any

import pytest

from .messages import Answer, Request, Warned, key_of

#: The options that write reports, choose tests by an earlier run, or end a run early.
_SUPERVISORS_OWN = "xmlpath report_log htmlpath pastebin lf failedfirst newfirst stepwise stepwise_skip maxfail".split()
_SET_PARENT_DEATH_SIGNAL = 1


def install(config: pytest.Config) -> None:
    """Keep this pytest from doing what the supervisor's does, and from outliving it."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    for name in filter(lambda name: hasattr(config.option, name), _SUPERVISORS_OWN):
        setattr(config.option, name, None)
    config.pluginmanager.register(_NoCache())
    if config.option.cudafault_only:
        config.pluginmanager.register(_OnlyOne(config.option.cudafault_only))
    else:
        config.pluginmanager.register(Worker(config))


class _NoCache:
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        plugins = session.config.pluginmanager
        for plugin in filter(None, map(plugins.get_plugin, ("lfplugin", "nfplugin"))):
            plugins.unregister(plugin)


class _OnlyOne:
    def __init__(self, test: str) -> None:
        self._test = test

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if key_of(item) == self._test]


class Worker:
    def __init__(self, config: pytest.Config) -> None:
        os.set_inheritable(config.option.cudafault_worker, False)
        self._config, self._supervisor = config, Connection(config.option.cudafault_worker)
        self._settle = ctypes.CDLL(None).cudafault_settle
        self._settle.restype = ctypes.c_uint64
        self._answer = Answer([], [])
        self._of_xdist: dict[str, Any] | None = self._supervisor.recv()
        self._stdout, sys.stdout = sys.stdout, _Discarded()  # the terminal's reporter keeps the stream that it finds

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        sys.stdout = self._stdout

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Wait for the kernels of each phase, so that no later test is told of their faults."""
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        data["user_properties"] = [(name, _plain(value)) for name, value in report.user_properties]
        self._answer = self._answer._replace(free_bytes=self._settle())
        self._answer.reports.append(data)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":
            place = warning_message.filename, warning_message.lineno
            self._answer.warnings.append(
                Warned(str(warning_message.message), warning_message.category.__name__, *place)
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {key_of(item): item for item in session.items}
        if self._of_xdist:  # which its fixtures, such as `worker_id`, look for
            self._config.workerinput, self._config.workeroutput = self._of_xdist, {}  # type: ignore[attr-defined]
        self._settle()
        with contextlib.suppress(EOFError, ConnectionError):
            while True:
                self._supervisor.send(self._answer)
                self._answer = Answer([], [])
                self._run(self._supervisor.recv(), items)
        return True

    def _run(self, request: Request, items: dict[str, pytest.Item]) -> None:
        if (item := items.get(request.test)) is None:
            return
        with contextlib.suppress(Exception):  # the test that was to follow has not been run here
            item.session._setupstate.teardown_exact(item)
        try:
            item.ihook.pytest_runtest_protocol(item=item, nextitem=items.get(request.following or ""))
        except pytest.exit.Exception as ending:
            self._answer = self._answer._replace(exit=(ending.msg, ending.returncode), free_bytes=self._settle())
        self._answer = self._answer._replace(should_stop=item.session.shouldstop or item.session.shouldfail)


def _plain(value: object) -> object:
    return value if type(value) in (str, int, float, bool, type(None)) else str(value)


class _Discarded(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)
