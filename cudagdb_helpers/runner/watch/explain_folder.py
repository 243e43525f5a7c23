"""Explain the folder that `cudafault watch` leaves: the first failure first, and ranks with one fault as one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ...model import results
from ...model.errors import FaultError, InputError, tolerated
from ...model.kinds import Cause
from ...model.reports import notice
from ...model.results import FaultResult, Result
from ...recorder.watched_folder import FailedProcess, contents_of, folders_in
from ...render.formats.text import to_json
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


def keep_hang(folder: Path, result: Result) -> None:
    """A hang leaves no dump, so its explanation is what is kept."""
    (folder / RESULT).write_text(to_json(result) + "\n")


def _hangs_in(folders: Sequence[Path]) -> list[Result]:
    return list(filter(None, (load_result(folder / RESULT) for folder in folders if (folder / RESULT).is_file())))


def _may_be_the_guards_doing(fault: FaultResult) -> bool:
    """Guards keep the alignment that any plain load or store needs, but no more."""
    is_misaligned = fault["diagnosis"]["cause"] == Cause.MISALIGNED.value
    return is_misaligned and not (fault["size"] and fault["size"] <= _GUARDED_ALIGNMENT)


def _explain_alike(group: Sequence[FailedProcess], options: Options) -> Result:
    first = group[0]
    try:
        result = inputs.explain(first.files, options)
    except InputError as error:
        result = results.result("inconclusive", notices=[notice("bad-input", str(error))])
    if not result["faults"]:
        result["notices"].insert(0, wording.unexplained(first))
    if first.is_guarded and any(map(_may_be_the_guards_doing, result["faults"])):
        result = results.result("inconclusive", notices=[wording.MISALIGNED_UNDER_GUARDS])
    if len(group) > 1 and result["faults"]:
        result["faults"][0]["ranks"] = [failure.rank or f"pid {failure.pid}" for failure in group]
    return result


def explain(folders: Sequence[Path], options: Options) -> Result:
    contents, alike = contents_of(folders), dict[object, list[FailedProcess]]()
    for failure in contents.failures:
        alike.setdefault(_site(failure), []).append(failure)
    whole = results.result("inconclusive")
    for result in (
        *(_explain_alike(group, options) for group in list(alike.values())[:_MAX_SITES]),
        *_hangs_in(folders),
    ):
        whole["faults"] += result["faults"]
        whole["notices"] += [told for told in result["notices"] if told not in whole["notices"]]
        if "commands" in result:
            whole.setdefault("commands", []).extend(result["commands"])
    if len(contents.failures) > 1:
        whole["notices"].append(wording.failed_first(contents.failures, len(alike) - _MAX_SITES))
    if contents.aborted and (not whole["faults"] or contents.has_lost_dump):
        whole["notices"].append(wording.aborted(contents.aborted))
    whole["notices"] += [notice("bad-input", problem) for problem in list(contents.unread.values())[:_MAX_SITES]]
    if not (whole["faults"] or whole["notices"]):
        whole["notices"].append(wording.NOTHING_WATCHED)
    whole["verdict"] = "fault" if whole["faults"] else whole["verdict"]
    return whole


def explain_paths(paths: Sequence[str], options: Options) -> Result:
    """Watched folders, or else logs, dumps and saved results."""
    folders = [folders_in(Path(path)) if Path(path).is_dir() else [] for path in paths]
    return (
        explain([one for found in folders for one in found], options)
        if all(folders)
        else inputs.explain(paths, options)
    )
