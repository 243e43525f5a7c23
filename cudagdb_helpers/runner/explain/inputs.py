"""Explain files: logs, dumps and saved results, in any mix. No GPU is needed."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar, cast

from ...model.errors import InputError
from ...model.reports import Notice, Report, notice
from ...model.results import Result, is_examined
from ...recorder.journal import is_journal
from ...recorder.timeline import Timeline, first_to_fail
from ...render.fault.fault_json import explain_report
from ...render.session import runs as wording
from ...render.session.notices import dump_not_read
from ...render.session.warpless import explain_without_warp
from ...reports import reading
from ...source.locate import Sources, join_folders, join_paths
from ..gdb import dumps, mi
from ..gdb.scripts import run_commands
from ..options import Options
from ..output_folder import load_result

T = TypeVar("T")


def read_logs(logs: Sequence[str]) -> Report:
    report = Report()
    for log in logs:
        reading.read_file(log, report)
    return report


def check_number(number: int, report: Report) -> None:
    _check_range(number, len(report.sites))


def _check_range(number: int, faults: int) -> None:
    if 0 < faults < number:
        raise InputError(f"there is no fault {number}; the report has {faults}")


def _add_directory(debugger: mi.Debugger, folder: str) -> None:
    """For gdb's own `list`, which can't be given every name."""
    folder = os.path.abspath(folder)
    if folder.isprintable() and os.pathsep not in folder:
        debugger.console("directory " + mi.argument(folder))


def configure(debugger: mi.Debugger, logs: Sequence[str], options: Options, number: int) -> None:
    if options.sources:
        debugger.console("set cudafault source " + join_folders(options.sources))
        for folder in options.sources:
            _add_directory(debugger, folder)
    for setting, paths in zip(("library", "own"), options.overrides, strict=True):
        if paths:
            debugger.console(f"set cudafault {setting} {join_paths(paths)}")
    if logs:
        debugger.require("fault load " + " ".join(map(mi.argument, logs)))
    if number != 1:
        debugger.require(f"fault select {number}")


def run_to_fault(debugger: mi.Debugger, once: bool = False) -> Result:
    """Also tell gdb where the source was found, since its own `list` doesn't search a tree."""
    result = cast("Result", debugger.require("fault run" + " --once" * once).result)
    shown = [fault["diagnosis"]["source"] for fault in result["faults"] if is_examined(fault)]
    for source in filter(None, shown):
        _add_directory(debugger, os.path.dirname(source["path"]))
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
        saved, damaged = _each(files, lambda path: load_result(Path(path)))
        files = [path for path in files if path not in damaged]
        if saved and len(files) > 1:
            raise InputError("a saved result is reopened by itself, not with other files")
        if saved and not damaged:
            return _without_debugger(saved[0], options)
        if saved or not files:
            raise next(iter(damaged.values()))
        return _explain_evidence(files, list(damaged.values()), options)


def _each(paths: Sequence[str], read: Callable[[str], T | None]) -> tuple[list[T], dict[str, InputError]]:
    """What the files hold, and what is wrong with those that can't be read."""
    found, refused = [], {}
    for path in paths:
        try:
            found.append(read(path))
        except InputError as error:
            refused[path] = error
    return [one for one in found if one is not None], refused


def _without_debugger(result: Result, options: Options) -> Result:
    faults = result["faults"]
    _check_range(options.fault, len(faults))
    if faults:
        faults.insert(0, faults.pop(options.fault - 1))
    run_commands(None, options.commands, result)
    return result


def _explain_evidence(paths: Sequence[str], damaged: list[InputError], options: Options) -> Result:
    """A file that is no use costs only itself."""
    logs, found, problems = sort_files(paths)
    timelines, unread = _each(logs, lambda path: Timeline(path) if is_journal(path) else None)
    timeline = first_to_fail(timelines) if timelines else None
    logs = [path for path in logs if path not in unread and not is_journal(path)]
    report, refused = reading.read_files(logs)
    logs = [log for log in logs if log not in refused]
    problems += [notice("bad-input", str(error)) for error in (*damaged, *unread.values(), *refused.values())]
    check_number(options.fault, report)
    result = None
    for dump in found:
        try:
            result = _merged(result, _explain_dump(dump, logs, timeline, options), dump)
        except Exception as error:  # a damaged byte can break anything that reads a dump
            problems.append(dump_not_read(error))
    if result is None and timeline and not report.sites:
        result = explain_without_warp(None, timeline, Sources(options.sources))
    if result is None:
        if not logs and all(told["category"] == "bad-input" for told in problems):
            raise InputError(problems[0]["message"] or "")
        result = _without_debugger(explain_report(report, Sources(options.sources, report.folders)), options)
    result["notices"] += problems
    if problems and result["verdict"] == "clean":
        result["verdict"] = "inconclusive"
    return result


def _explain_dump(dump: str, logs: Sequence[str], timeline: Timeline | None, options: Options) -> Result:
    raised, has_warp = dumps.raised_in(dump) or (None, True)
    if not has_warp:
        result = explain_without_warp(raised, timeline, Sources(options.sources))
        result["notices"].append(wording.WARP_GONE)
        return result
    with tempfile.TemporaryDirectory(prefix="cudafault-") as folder:
        paths = [*logs, *([timeline.path] if timeline else [])]
        named = [_plainly_named(path, Path(folder, f"input-{n}")) for n, path in enumerate(paths, 1)]
        debugger, result = open_dump(dump, named, options, options.fault)
        with debugger:
            run_commands(debugger, options.commands, result)
    return result


def _plainly_named(path: str, link: Path) -> str:
    """cuda-gdb can't be given a name with a line break, or one that is not text."""
    if path.isprintable():
        return path
    link.symlink_to(Path(path).resolve())
    return str(link)


def _merged(first: Result | None, second: Result, dump: str) -> Result:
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
        elif is_examined(fault):
            first["notices"].append(wording.same_site(dump))
    first["notices"] += [told for told in second["notices"] if told not in first["notices"]]
    first["verdict"] = "fault" if first["faults"] else first["verdict"]
    if "commands" in second:
        first.setdefault("commands", []).extend(second["commands"])
    return first
