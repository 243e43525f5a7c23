"""Explains files: logs, dumps and saved results, in any mix. No GPU is needed."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ...capture import archive
from ...diagnosis.explain import pipeline
from ...diagnosis.explain.pipeline import Evidence
from ...model.errors import InputError
from ...model.explanation import Explanation
from ...model.kinds import Verdict
from ...model.notices import Category, Caveat, CaveatKind, Notice
from ...model.results import Result
from ...recorder.journal import is_journal
from ...recorder.timeline import Timeline, first_to_fail
from ...render.result import result_of
from ...render.session import runs as wording
from ...render.session.notices import dump_not_read
from ...reports import reading
from ...source.locate import Sources
from ..gdb import dumps
from ..gdb.scripts import run_commands
from ..gdb.session import open_dump
from ..options import Options
from ..output_folder import load_result
from . import captures

T = TypeVar("T")


def check_number(number: int, faults: int) -> None:
    if 0 < faults < number:
        raise InputError(f"there is no fault {number}; the report has {faults}")


@contextlib.contextmanager
def as_files(paths: Sequence[str]) -> Iterator[list[str]]:
    """Give paths that can be read many times, by copying standard input and pipes."""
    with tempfile.TemporaryDirectory(prefix="cudafault-") as folder:
        files = []
        for number, path in enumerate(paths):
            if path != "-" and not os.path.exists(path):
                raise InputError(f"{path}: no such file")
            if path == "-" or Path(path).is_fifo():
                copy = Path(folder, f"{number}", "stdin")
                copy.parent.mkdir()
                with copy.open("wb") as target, open(0 if path == "-" else path, "rb", closefd=path != "-") as source:
                    shutil.copyfileobj(source, target)
                path = str(copy)
            files.append(path)
        try:
            yield files
        except InputError as error:
            raise InputError(str(error).replace(folder + os.sep, "input ").replace("/stdin", "")) from None


def sort_files(paths: Sequence[str]) -> tuple[list[str], list[str], list[Notice]]:
    """Return the logs, the dumps, and what is wrong with the files that are neither."""
    dump_paths, refused = _read_each(paths, lambda path: path if dumps.is_dump(path) else None)
    logs = [path for path in paths if path not in dump_paths and path not in refused]
    return logs, dump_paths, [Notice(Category.BAD_INPUT, str(error)) for error in refused.values()]


def explain(paths: Sequence[str], options: Options) -> Result:
    with as_files(paths) as files:
        saved, damaged = _read_each(files, lambda path: _saved_in(path, options))
        files = [path for path in files if path not in damaged]
        if saved and len(files) > 1:
            raise InputError("a saved result or a capture is reopened by itself, not with other files")
        if saved and not damaged:
            result = saved[0]
            result["faults"] = _chosen_first(result["faults"], options.fault)
            for reply in run_commands(None, options.commands):
                result.setdefault("commands", []).append(reply._asdict())
            return result
        if saved or not files:
            raise next(iter(damaged.values()))
        return result_of(explain_evidence(files, options, list(damaged.values())))


def _saved_in(path: str, options: Options) -> Result | None:
    return captures.explain(path, options) if archive.is_capture(path) else load_result(Path(path))


def _read_each(paths: Sequence[str], read: Callable[[str], T | None]) -> tuple[list[T], dict[str, InputError]]:
    """Return what `read` makes of the files that it recognises, and its error for each that it refuses."""
    contents, refused = [], {}
    for path in paths:
        try:
            contents.append(read(path))
        except InputError as error:
            refused[path] = error
    return [content for content in contents if content is not None], refused


def _chosen_first(faults: Sequence[T], number: int) -> list[T]:
    check_number(number, len(faults))
    return [*faults[number - 1 : number], *faults[: number - 1], *faults[number:]]


def explain_evidence(paths: Sequence[str], options: Options, damaged: Sequence[InputError] = ()) -> Explanation:
    """Explain logs, journals and dumps together. A file that can't be read costs only itself."""
    logs, dump_paths, problems = sort_files(paths)
    timelines, unread = _read_each(logs, lambda path: Timeline(path) if is_journal(path) else None)
    logs = [path for path in logs if path not in unread and not is_journal(path)]
    report, refused = reading.read_files(logs)
    logs = [log for log in logs if log not in refused]
    problems += [Notice(Category.BAD_INPUT, str(error)) for error in (*damaged, *unread.values(), *refused.values())]
    check_number(options.fault, len(report.sites))
    timeline = first_to_fail(timelines) if timelines else None
    evidence = Evidence(Sources(options.sources, report.folders), report, timeline)
    explanation = None
    for dump in dump_paths:
        try:
            explanation = _merged(explanation, _explain_dump(dump, logs, evidence, options), dump)
        except Exception as error:  # a damaged byte can break anything that reads a dump
            problems.append(dump_not_read(error))
    if explanation is None:
        if not (logs or timelines) and all(notice.category is Category.BAD_INPUT for notice in problems):
            raise InputError(problems[0].message)
        # Nothing shows that a journal is from the process of a log's fault.
        explanation = pipeline.explain(replace(evidence, timeline=None) if report.sites else evidence)
        findings = _chosen_first(explanation.findings, options.fault)
        explanation = replace(explanation, findings=tuple(findings), commands=run_commands(None, options.commands))
    if problems or timelines:  # a clean log says nothing of an unread file, or of the run that a journal is from
        return replace(explanation, verdict_if_no_fault=Verdict.INCONCLUSIVE).with_notices(*problems)
    return explanation


def _explain_dump(dump: str, logs: Sequence[str], evidence: Evidence, options: Options) -> Explanation:
    raised, versions = dumps.read_tables(dump)
    exception, has_warp = raised or (None, True)
    if not has_warp:
        evidence = replace(evidence, exception=exception, caveats=(Caveat(CaveatKind.WARP_EXITED),))
        return replace(pipeline.explain(evidence), versions=versions)
    files = [*logs, evidence.timeline.path] if evidence.timeline else logs
    debugger, explanation = open_dump(dump, files, options, options.fault)
    with debugger:
        return replace(explanation, commands=run_commands(debugger, options.commands), versions=versions)


def _merged(first: Explanation | None, second: Explanation, dump: str) -> Explanation:
    """Add another dump's explanation. For each site, the first finding that examined a thread is kept."""
    if first is None:
        return second
    known = {finding.site: finding for finding in first.findings}
    for finding in second.findings:
        if (earlier := known.get(finding.site)) and finding.is_examined:
            is_repeat = earlier.is_examined
            first = first.with_notices(wording.same_site(dump)) if is_repeat else first.replacing(earlier, finding)
    return first.followed_by(replace(second, findings=tuple(f for f in second.findings if f.site not in known)))
