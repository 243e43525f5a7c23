"""Explains the folder that `cudafault watch` leaves: the first failure first, and ranks with one fault as one."""

from collections.abc import Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

from ...diagnosis.explain import pipeline
from ...diagnosis.launch import which_launch
from ...diagnosis.nan import which_sighting
from ...model.errors import FaultError, InputError, tolerated
from ...model.explanation import Explanation
from ...model.kinds import Cause
from ...model.notices import Category, Notice
from ...model.results import FaultResult, Result, joined
from ...model.runs import FailedProcess, Sighted
from ...recorder import versions
from ...recorder.folder import journals_in
from ...recorder.timeline import Timeline
from ...recorder.watched_folder import Contents, contents_of, folders_in
from ...render.result import result_of
from ...render.session import watching as wording
from ...source.locate import Sources
from ..explain import captures, inputs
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
        if failure.journal and failure.process and not failure.dump:
            kernels = frozenset(launch.kernel for launch in which_launch.suspects(Timeline(failure.journal)))
            return (failure.process.error, kernels) if len(kernels) == 1 else id(failure)
    return id(failure)


def _may_be_caused_by_guards(fault: FaultResult) -> bool:
    """Return whether an access needs more alignment than guards keep, which is that of any plain load or store."""
    return fault["diagnosis"]["cause"] == Cause.MISALIGNED and not 0 < (fault["size"] or 0) <= _GUARDED_ALIGNMENT


def _explain_one(failure: FailedProcess, options: Options, replayed: Explanation | None) -> Result:
    """Explain a failure by the stop on its replay, made just now or saved in its capture, or else by its files."""
    if replayed and replayed.findings:
        return result_of(replayed)
    notices, explanation = list(replayed.notices if replayed else ()), Explanation()
    try:
        if failure.capture:
            return captures.explain(str(failure.capture), options)
    except InputError as error:
        notices.append(Notice(Category.BAD_INPUT, str(error)))
    try:
        explanation = inputs.explain_evidence(failure.files, options)
    except InputError as error:
        notices.append(Notice(Category.BAD_INPUT, str(error)))
    lead = Explanation(notices=() if explanation.findings else (wording.unexplained(failure),))
    return result_of(lead.followed_by(explanation).with_notices(*notices))


def _explain_alike(group: Sequence[FailedProcess], options: Options, replayed: Mapping[str, Explanation]) -> Result:
    """Explain one of several processes that had one fault: the one that was replayed, or else the first."""
    chosen = next((failure for failure in group if failure.capture or failure.pid in replayed), group[0])
    result = _explain_one(chosen, options, replayed.get(chosen.pid))
    if chosen.is_guarded and any(map(_may_be_caused_by_guards, result["faults"])):
        return result_of(Explanation(notices=(wording.MISALIGNED_UNDER_GUARDS,)))
    for fault in result["faults"][:1] if len(group) > 1 else ():
        fault["ranks"] = [failure.rank or f"pid {failure.pid}" for failure in group]
    return result


def first_nan(contents: Contents, has_failed: bool = False) -> Sighted | None:
    """Return the earliest sighting that is a fault, in any of the job's processes."""
    found = (Sighted(path, s) for path in contents.scanned if (s := which_sighting.guilty(Timeline(path), has_failed)))
    return min(found, key=lambda each: (each.sighting.launch or each.sighting.seen).time, default=None)


def of_sighting(sighted: Sighted, options: Options) -> Explanation:
    evidence = pipeline.Evidence(
        Sources(options.sources), timeline=Timeline(sighted.journal), sighting=sighted.sighting
    )
    return pipeline.explain(evidence).with_notices(wording.RUN_FOR_INSTRUCTION)


def explain(
    folders: Sequence[Path], options: Options, more: Sequence[Notice] = (), replayed: Mapping[str, Explanation] = {}
) -> Result:
    """Explain the folders' faults, and add the results that were saved there for hangs and NaNs."""
    contents, alike = contents_of(folders), dict[object, list[FailedProcess]]()
    saved = [result for folder in folders if (folder / RESULT).is_file() and (result := load_result(folder))]
    for failure in contents.failures:
        alike.setdefault(_site(failure) if len(contents.failures) > 1 else None, []).append(failure)
    results = [_explain_alike(group, options, replayed) for group in list(alike.values())[:_MAX_SITES]]
    notices = []
    if len(contents.failures) > 1:
        notices.append(wording.failed_first(contents.failures, len(alike) - _MAX_SITES))
    has_fault = any(result["faults"] for result in (*results, *saved))
    if contents.aborted and (not has_fault or contents.has_lost_dump):
        notices.append(wording.aborted(contents.aborted))
    notices += [Notice(Category.BAD_INPUT, problem) for problem in list(contents.unread.values())[:_MAX_SITES]]
    if not (results or saved or notices):
        notices.append(wording.NOTHING_WATCHED)
    whole = joined(*results, result_of(Explanation(notices=(*notices, *more))), *saved)
    failed_in = [Path(failure.files[0]).parent for failure in contents.failures[:1]]
    noted = next(filter(None, map(versions.load, failed_in or folders)), None)
    return {**whole, "versions": noted} if noted else whole


def note_versions(folder: Path, options: Options) -> None:
    """Save this machine's versions in a watched folder, which may be explained elsewhere."""
    journals = [failure.journal for failure in contents_of([folder]).failures] or map(str, journals_in(folder))
    versions.save(folder, versions.of_this_machine(options.cuda_gdb, islice(journals, _MAX_SITES)))


def explain_paths(paths: Sequence[str], options: Options) -> Result:
    """Explain watched folders, or else logs, dumps and saved results."""
    watched = [folders_in(Path(path)) if Path(path).is_dir() else [] for path in paths]
    return explain(list(chain(*watched)), options) if all(watched) else inputs.explain(paths, options)
