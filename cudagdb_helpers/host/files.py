"""Explain files: logs, dumps and saved results, in any mix. No GPU is needed."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from ..diagnosis.from_report import explain_report
from ..errors import FaultError, InputError
from ..reports import reading
from ..reports.model import Notice, Report, notice
from ..results import Result, is_examined
from ..source.files import Sources
from . import dumps, mi
from .evidence import load_result
from .options import Options
from .scripts import run_commands


def read_logs(logs: Sequence[str]) -> Report:
    report = Report()
    for log in logs:
        reading.read_file(log, report)
    return report


def check_number(number: int, report: Report) -> None:
    if report.sites and number > len(report.sites):
        raise InputError(f"there is no fault {number}; the report has {len(report.sites)}")


def configure(debugger: mi.Debugger, logs: Sequence[str], options: Options, number: int) -> None:
    if options.sources:
        debugger.console("set cudafault source " + os.pathsep.join(map(os.path.abspath, options.sources)))
        for folder in options.sources:
            debugger.console("directory " + mi.argument(folder))
    if logs:
        debugger.require("fault load " + " ".join(map(mi.argument, logs)))
    if number != 1:
        debugger.require(f"fault select {number}")


def run_to_fault(debugger: mi.Debugger, once: bool = False) -> Result:
    """Also tell gdb where the source was found, since its own `list` doesn't search a tree."""
    result = cast("Result", debugger.require("fault run" + " --once" * once).result)
    shown = [fault["diagnosis"]["source"] for fault in result["faults"] if is_examined(fault)]
    for source in filter(None, shown):
        folder = os.path.dirname(os.path.abspath(source["path"]))
        if folder.isprintable():
            debugger.console("directory " + mi.argument(folder))
    return result


def open_dump(dump: str, logs: Sequence[str], options: Options, number: int) -> tuple[mi.Debugger, Result]:
    """A debugger with the focus on the dump's guilty thread, and the explanation."""
    debugger = dumps.open_dump(dump, options)
    try:
        configure(debugger, logs, options, number)
        return debugger, run_to_fault(debugger)
    except BaseException:
        debugger.close()
        raise


@contextlib.contextmanager
def as_files(paths: Sequence[str]) -> Iterator[list[str]]:
    """Standard input and pipes can be read only once, so they are copied first."""
    with tempfile.TemporaryDirectory(prefix="cudafault-") as folder:
        files = []
        for number, path in enumerate(paths):
            if path != "-" and not os.path.exists(path):
                raise InputError(f"{path}: no such file")
            if path == "-" or Path(path).is_fifo():
                copy = Path(folder, f"{number}", "stdin")
                copy.parent.mkdir()
                with (
                    copy.open("wb") as target,
                    open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as source,
                ):
                    shutil.copyfileobj(source, target)
                path = str(copy)
            files.append(path)
        try:
            yield files
        except InputError as error:
            raise InputError(str(error).replace(folder + os.sep, "input ").replace("/stdin", "")) from None


def sort_files(paths: Sequence[str]) -> tuple[list[str], list[str], list[Notice]]:
    """The logs, the dumps, and what is wrong with the files that are neither."""
    logs: list[str] = []
    found: list[str] = []
    problems = []
    for path in paths:
        try:
            is_dump = dumps.is_dump(path) or path.endswith((".core", ".core.gz", ".core.xz"))
            if is_dump and not dumps.is_dump(path):
                raise InputError(f"{path}: this is not a GPU dump")
            (found if is_dump else logs).append(path)
        except InputError as error:
            problems.append(notice("bad-input", str(error)))
    return logs, found, problems


def explain(paths: Sequence[str], options: Options) -> Result:
    with as_files(paths) as files:
        saved = [result for path in files if (result := load_result(Path(path)))]
        if saved:
            if len(files) > 1:
                raise InputError("a saved result is reopened by itself, not with other files")
            run_commands(None, options.commands, saved[0])
            return saved[0]
        logs, found, problems = sort_files(files)
        report, result = read_logs(logs), None
        check_number(options.fault, report)
        for dump in found:
            try:
                result = _merged(result, _explain_dump(dump, logs, options))
            except InputError as error:
                problems.append(notice("bad-input", str(error)))
            except FaultError as error:
                problems.append(notice("degraded", f"The dump was not read, because {error}.", "cudafault doctor"))
        if result is None:
            if not logs and all(told["category"] == "bad-input" for told in problems):
                raise InputError(problems[0]["message"] or "")
            result = explain_report(report, Sources(options.sources, [os.path.dirname(log) for log in logs]))
            result["notices"] = result["notices"] * bool(logs)
            if report.sites:
                result["faults"].insert(0, result["faults"].pop(options.fault - 1))
            run_commands(None, options.commands, result)
        result["notices"] += problems
        if problems and result["verdict"] == "clean":
            result["verdict"] = "inconclusive"
        return result


def _explain_dump(dump: str, logs: Sequence[str], options: Options) -> Result:
    debugger, result = open_dump(dump, logs, options, options.fault)
    with debugger:
        run_commands(debugger, options.commands, result)
    return result


def _merged(first: Result | None, second: Result) -> Result:
    """Several dumps: for each site, the first that examined a thread."""
    if first is None:
        return second
    faults = {(f["kind"], f["rank"], f["file"], f["line"], f["access"]): f for f in first["faults"]}
    for fault in second["faults"]:
        key = (fault["kind"], fault["rank"], fault["file"], fault["line"], fault["access"])
        if key not in faults:
            first["faults"].append(fault)
        elif not is_examined(faults[key]):
            first["faults"][first["faults"].index(faults[key])] = fault
    first["notices"] += [told for told in second["notices"] if told not in first["notices"]]
    first["verdict"] = "fault" if first["faults"] else first["verdict"]
    if "commands" in second:
        first.setdefault("commands", []).extend(second["commands"])
    return first
