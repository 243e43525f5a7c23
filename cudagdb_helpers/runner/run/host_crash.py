"""A program that crashes in host code: get its backtrace."""

from __future__ import annotations

import re
import time

from ...diagnosis.explain.pipeline import Evidence, explain
from ...model.errors import FaultError
from ...model.explanation import Explanation, RunSummary
from ...model.facts import Fact, Missing
from ...model.findings import HostCrash
from ...model.reports import Frame
from ...model.runs import Program, Purpose
from ...render.session.runs import DEBUGGER
from ...source.locate import Sources
from ..execute.single_run import Runner

_CRASH_TRIES = 3
_HOST_FRAME = re.compile(r"^#\d+ +(?:0x[0-9a-f]+ in )?(.+?) \(.*?\)(?: at (.+):(\d+)| from (.+))?$", re.MULTILINE)


def explain_host_crash(runner: Runner, program: Program, name: str) -> Explanation:
    try:
        crash = HostCrash(name, Fact(tuple(_backtrace(runner, program, name))))
    except FaultError as error:
        crash = HostCrash(name, Fact(gap=Missing.after(error)))
    return explain(Evidence(Sources(runner.options.sources), crash=crash))


def _backtrace(runner: Runner, program: Program, name: str) -> list[Frame]:
    with runner.debugger(program) as debugger:
        for setting in ("disable-randomization off", "print frame-arguments none", "filename-display absolute"):
            debugger.console("set " + setting)
        for _ in range(max(_CRASH_TRIES, runner.options.repeat)):
            runner.announce(DEBUGGER, Purpose.HOST_BACKTRACE)
            started = time.monotonic()
            crashed = name in debugger.console("run").output
            runner.record(
                RunSummary(DEBUGGER, time.monotonic() - started, f"failed: {name}" if crashed else "no crash")
            )
            if crashed:
                rows = _HOST_FRAME.findall(debugger.console("backtrace 40").output)
                return [
                    Frame(function, file or None, int(line) if line else None, None, module)
                    for function, file, line, module in rows
                ]
    raise FaultError("it did not crash under the debugger, or crashed in a child process")
