"""Finds the dumps of a watched job whose user has set the driver's dump variables, which are left as they are."""

import glob
import os
import re
from collections.abc import Mapping
from pathlib import Path

from ...model.errors import tolerated
from ...model.events import ProcessFacts
from ...recorder.folder import listing_of
from ...recorder.watched_folder import DUMP

_SETTING = re.compile(r"CUDA_\w*COREDUMP\w*|CUDA_DEVICE_WAITS_ON_EXCEPTION")
_DEFAULT_NAME = "core_%t_%h_%p.nvcudmp"
_CLOCK_SLACK = 10**9  # nanoseconds, since files are dated coarsely


def are_set(variables: Mapping[str, str]) -> bool:
    return any(map(_SETTING.fullmatch, variables))


def _written_by(process: ProcessFacts, name: str) -> str | None:
    fields = {"%p": str(process.pid), "%h": glob.escape(process.host or "*"), "%t": "[0-9]*"}
    pattern = re.sub("%[pht]", lambda field: fields[field[0]], glob.escape(name))
    newest = max(filter(os.path.isfile, glob.glob(pattern)), key=os.path.getmtime, default=None)
    return newest if newest and os.stat(newest).st_mtime_ns > process.started - _CLOCK_SLACK else None


def link_into(folder: Path, variables: Mapping[str, str]) -> None:
    """Link each such dump into the folder, if it is certain which process wrote it."""
    name = variables.get("CUDA_COREDUMP_FILE") or _DEFAULT_NAME
    failed = [process for process in listing_of(folder).processes.values() if process.error or process.ending.is_abort]
    for process in failed if "%p" in name or len(failed) == 1 else ():
        with tolerated(OSError):
            if dump := _written_by(process, name):
                (folder / f"{DUMP}.{process.pid}").symlink_to(os.path.abspath(dump))
