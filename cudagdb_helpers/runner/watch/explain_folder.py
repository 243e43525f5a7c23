"""Explain the folder that `cudafault watch` leaves: the first failure first, and ranks with one fault as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...model.errors import FaultError, InputError, tolerated
from ...model.explanation import Explanation
from ...model.findings import Finding
from ...model.kinds import Cause
from ...model.notices import Category, Notice
from ...model.results import Result, joined
from ...model.runs import FailedProcess
from ...recorder.watched_folder import contents_of, folders_in
from ...render.formats.text import to_json
from ...render.result import result_of
from ...render.session import watching as wording
from ..explain import inputs
from ..gdb import dumps
from ..options import Options
from ..output_folder import RESULT, load_result

_MAX_SITES = 8
_GUARDED_ALIGNMENT = 16


def _site(failure: FailedProcess) -> object:
    """What two failures share if they are the same fault. Where that is unknown, they are kept apart."""
    with tolerated(FaultError):
        if failure.dump and (raised := dumps.raised_in(str(failure.dump))) and raised[0].frames:
            return raised[0].problem, *raised[0].frames
    return id(failure)


def keep_hang(folder: Path, explanation: Explanation) -> None:
    """A hang leaves no dump, so its explanation is what is kept."""
    (folder / RESULT).write_text(to_json(result_of(explanation)) + "\n")


def _hangs_in(folders: Sequence[Path]) -> list[Result]:
    return list(filter(None, (load_result(folder / RESULT) for folder in folders if (folder / RESULT).is_file())))


def _may_be_the_guards_doing(finding: Finding) -> bool:
    """Return whether an access needs more alignment than guards keep, which is that of any plain load or store."""
    size = finding.record.size
    return finding.cause.value is Cause.MISALIGNED and not (size and size <= _GUARDED_ALIGNMENT)


def _explain_alike(group: Sequence[FailedProcess], options: Options) -> Explanation:
    """Explain the first of several processes that had one fault."""
    first = group[0]
    try:
        explanation = inputs.explain_evidence(first.files, options)
    except InputError as error:
        explanation = Explanation(notices=(Notice(Category.BAD_INPUT, str(error)),))
    if not explanation.findings:
        return Explanation(notices=(wording.unexplained(first),)).followed_by(explanation)
    if first.is_guarded and any(map(_may_be_the_guards_doing, explanation.findings)):
        return Explanation(notices=(wording.MISALIGNED_UNDER_GUARDS,))
    ranks = tuple(failure.rank or f"pid {failure.pid}" for failure in group) if len(group) > 1 else ()
    return explanation.replacing(explanation.findings[0], replace(explanation.findings[0], ranks=ranks))


def explain(folders: Sequence[Path], options: Options, *more: Notice) -> Result:
    """Explain the folders' faults, and add the results that were saved there for hangs."""
    contents, hangs, alike = contents_of(folders), _hangs_in(folders), dict[object, list[FailedProcess]]()
    for failure in contents.failures:
        alike.setdefault(_site(failure), []).append(failure)
    whole, notices = Explanation(), []
    for group in list(alike.values())[:_MAX_SITES]:
        whole = whole.followed_by(_explain_alike(group, options))
    if len(contents.failures) > 1:
        notices.append(wording.failed_first(contents.failures, len(alike) - _MAX_SITES))
    if contents.aborted and (not (whole.findings or hangs) or contents.has_lost_dump):
        notices.append(wording.aborted(contents.aborted))
    notices += [Notice(Category.BAD_INPUT, problem) for problem in list(contents.unread.values())[:_MAX_SITES]]
    if not (whole.findings or whole.notices or hangs or notices):
        notices.append(wording.NOTHING_WATCHED)
    return joined(result_of(whole.with_notices(*notices, *more)), *hangs)


def explain_paths(paths: Sequence[str], options: Options) -> Result:
    """Watched folders, or else logs, dumps and saved results."""
    folders = [folders_in(Path(path)) if Path(path).is_dir() else [] for path in paths]
    return (
        explain([one for found in folders for one in found], options)
        if all(folders)
        else inputs.explain(paths, options)
    )
