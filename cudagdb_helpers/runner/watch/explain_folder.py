"""Explains the folder that `cudafault watch` leaves: the first failure first, and ranks with one fault as one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from ...model.errors import FaultError, InputError, tolerated
from ...model.explanation import Explanation
from ...model.findings import Finding
from ...model.kinds import Cause
from ...model.notices import Category, Notice
from ...model.results import Result, joined
from ...model.runs import FailedProcess
from ...recorder.watched_folder import contents_of, folders_in
from ...render.result import result_of
from ...render.session import watching as wording
from ..explain import inputs
from ..gdb import dumps
from ..options import Options
from ..output_folder import RESULT, load_result

_MAX_SITES = 8
_GUARDED_ALIGNMENT = 16


def _site(failure: FailedProcess) -> object:
    """Return a key that is equal for two failures that are known to be the same fault."""
    with tolerated(FaultError):
        if failure.dump and (raised := dumps.raised_in(str(failure.dump))) and raised[0].frames:
            return raised[0].problem, *raised[0].frames
    return id(failure)


def _may_be_caused_by_guards(finding: Finding) -> bool:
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
    if first.is_guarded and any(map(_may_be_caused_by_guards, explanation.findings)):
        return Explanation(notices=(wording.MISALIGNED_UNDER_GUARDS,))
    ranks = tuple(failure.rank or f"pid {failure.pid}" for failure in group) if len(group) > 1 else ()
    return explanation.replacing(explanation.findings[0], replace(explanation.findings[0], ranks=ranks))


def explain(folders: Sequence[Path], options: Options, *more: Notice) -> Result:
    """Explain the folders' faults, and add the results that were saved there for hangs."""
    contents, alike = contents_of(folders), dict[object, list[FailedProcess]]()
    hangs = [hang for folder in folders if (folder / RESULT).is_file() and (hang := load_result(folder))]
    for failure in contents.failures:
        alike.setdefault(_site(failure), []).append(failure)
    whole, notices = Explanation(), []
    for group in list(alike.values())[:_MAX_SITES]:
        whole = whole.followed_by(_explain_alike(group, options))
    if len(contents.failures) > 1:
        notices.append(wording.failed_first(contents.failures, len(alike) - _MAX_SITES))
    has_fault = whole.findings or any(hang["faults"] for hang in hangs)
    if contents.aborted and (not has_fault or contents.has_lost_dump):
        notices.append(wording.aborted(contents.aborted))
    notices += [Notice(Category.BAD_INPUT, problem) for problem in list(contents.unread.values())[:_MAX_SITES]]
    if not (whole.findings or whole.notices or hangs or notices):
        notices.append(wording.NOTHING_WATCHED)
    return joined(result_of(whole.with_notices(*notices, *more)), *hangs)


def explain_paths(paths: Sequence[str], options: Options) -> Result:
    """Explain watched folders, or else logs, dumps and saved results."""
    watched = [folders_in(Path(path)) if Path(path).is_dir() else [] for path in paths]
    return explain(list(chain(*watched)), options) if all(watched) else inputs.explain(paths, options)
