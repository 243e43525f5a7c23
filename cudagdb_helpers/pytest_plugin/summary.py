"""Says what was checked, and clears the folder away if no test has had a fault."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from ..model.errors import tolerated
from ..render.session import suites as wording
from ..runner.suite.checked_process import LOCK
from .remote import Shared


class Summary:
    def __init__(self, config: pytest.Config, reserved: Path, shared: Shared) -> None:
        self._config, self._reserved, self._shared = config, reserved, shared
        self._checked: dict[str, wording.Checked] = {}  # by the test's id

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["cudafault"] = tuple(self._shared)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if checked := getattr(report, "cudafault", 0):
            self._checked[report.nodeid] = wording.Checked(checked)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._checked:
            terminalreporter.section("cudafault")
            scans, folder = not self._config.option.cudafault_allow_nan, shlex.quote(str(self._reserved.parent))
            for line in wording.summary(Counter(self._checked.values()), scans, folder):
                terminalreporter.line(line)

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        out = self._reserved.parent
        with tolerated(OSError):
            self._reserved.rmdir()
            if not hasattr(self._config, "workerinput"):
                (out / LOCK).unlink(missing_ok=True)
                if not self._config.option.cudafault_out:
                    out.rmdir()
