"""Implements `cudafault look`, which explains where a running job waits and leaves it running.

It attaches by itself where it can. A job on another host, or one that only its ancestors may trace, is sampled by its
watcher, which is asked through a file in its folder.
"""

import dataclasses
import os
import secrets
import time
from collections.abc import Sequence
from pathlib import Path

from ...model.errors import FaultError, InputError, tolerated
from ...model.explanation import Explanation
from ...model.results import Result, joined, with_versions
from ...recorder import versions
from ...recorder.folder import journals_in
from ...recorder.watched_folder import folders_in
from ...render.formats.text import to_json
from ...render.hang import describe as wording
from ...render.result import result_of
from ...toolchain import processes
from ..options import Options
from ..output_folder import load_result
from . import attach

_ASKED, _ACCEPTED, _ANSWERED = ".asked", ".accepted", ".answered"
_ACCEPT_SECONDS = 5  # seconds for a watcher to take a request
_POLL = 0.1


def look(target: str, options: Options) -> Result:
    """Explain where a process and its descendants wait, or the job that is watched in a folder."""
    is_pid = target.isascii() and target.isdecimal() and not folders_in(Path(target))
    family, folders = _job_of_process(int(target)) if is_pid else _job_in_folder(Path(target))
    watched = [] if family and _may_attach() else folders
    if answers := [answer for folder in watched if (answer := _ask_watcher(folder, options))]:
        return joined(*answers)
    if family:
        return _result(_explain_waits(family, folders, options), folders, options)
    raise InputError(f"{target}: no job is running there; `cudafault explain` reads what a job has left")


def _result(explanation: Explanation, folders: Sequence[Path], options: Options) -> Result:
    journals = [str(path) for folder in folders for path in journals_in(folder)[-1:]]
    return with_versions(result_of(explanation), versions.of_this_machine(options.cuda_gdb, journals))


def _journal_folders(pids: set[int]) -> dict[int, Path]:
    named = {pid: processes.variables_of(pid).get("CUDAFAULT_JOURNALS") for pid in pids}
    return {pid: Path(os.path.realpath(folder)) for pid, folder in named.items() if folder}


def _job_of_process(pid: int) -> tuple[set[int], list[Path]]:
    """Return a process's family and its folders of journals. A watcher's own id stands for its job."""
    if pid not in processes.living():
        raise InputError(f"there is no process {pid}")
    family = processes.with_descendants({pid}) - {os.getpid()}
    recorded = _journal_folders(family)
    watchers = {processes.variables_of(member).get("CUDAFAULT_WATCHER") for member in recorded}
    is_watcher = pid not in recorded and str(pid) in watchers
    return processes.with_descendants(set(recorded)) if is_watcher else family, sorted(set(recorded.values()))


def _job_in_folder(path: Path) -> tuple[set[int], list[Path]]:
    if not path.is_dir():
        raise InputError(f"{path}: this is neither a process's id nor a folder")
    folders = [Path(os.path.realpath(folder)) for folder in folders_in(path)]
    if not folders:
        raise InputError(f"{path}: `cudafault watch` didn't make this folder")
    return _family_in(folders), folders


def _family_in(folders: Sequence[Path]) -> set[int]:
    members = {pid for pid, folder in _journal_folders(processes.living()).items() if folder in folders}
    return processes.with_descendants(members) - {os.getpid()}


def _may_attach() -> bool:
    with tolerated(OSError):
        return not os.geteuid() or Path("/proc/sys/kernel/yama/ptrace_scope").read_text().strip() == "0"
    return True


def _explain_waits(family: set[int], folders: Sequence[Path], options: Options) -> Explanation:
    options.say(wording.ATTACHING)
    job = attach.examine(family, folders, options)
    if not job.members:
        raise FaultError("the job has ended")
    if job.is_suspect:
        return attach.explain_job(job, folders, options)
    return Explanation(notices=tuple(wording.no_hang(job)))


def _ask_watcher(folder: Path, options: Options) -> Result | None:
    """Ask the folder's watcher to sample its job, and return its answer, or None if no watcher takes the request."""
    request = folder / f"look-{secrets.token_hex(4)}{_ASKED}"
    accepted, answer = request.with_suffix(_ACCEPTED), request.with_suffix(_ANSWERED)
    try:
        request.touch(mode=0o600)
        started = time.monotonic()
        while not answer.exists():
            waited = time.monotonic() - started
            if not folder.exists() or (request.exists() and waited > _ACCEPT_SECONDS):
                return None
            if waited > options.timeout:
                raise FaultError(f"the job's watcher has not answered in {options.timeout:g} s")
            time.sleep(_POLL)
        return load_result(answer)
    finally:
        for path in (request, accepted, answer):
            path.unlink(missing_ok=True)


def answer_requests(folder: Path, options: Options) -> None:
    """In a watcher, sample its job for each `cudafault look` that has asked."""
    for request in folder.glob(f"look-*{_ASKED}"):
        accepted, real = request.rename(request.with_suffix(_ACCEPTED)), [Path(os.path.realpath(folder))]
        try:
            explanation = _explain_waits(_family_in(real), real, dataclasses.replace(options, progress=lambda _: None))
        except FaultError as error:
            explanation = Explanation(notices=(wording.not_looked_at(error),))
        accepted.write_text(to_json(_result(explanation, real, options)))
        accepted.rename(accepted.with_suffix(_ANSWERED))
