"""The dumps of a watched job whose user has set the driver's dump variables. Those settings stand."""

from __future__ import annotations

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
    found = [path for path in glob.glob(pattern) if os.path.isfile(path)]
    newest = max(found, key=os.path.getmtime, default=None)
    return newest if newest and os.stat(newest).st_mtime_ns > process.started - _CLOCK_SLACK else None


def link_into(folder: Path, variables: Mapping[str, str]) -> None:
    """Give each such dump a name in the folder, where it is sure which process wrote it."""
    name = variables.get("CUDA_COREDUMP_FILE") or _DEFAULT_NAME
    failed = [one for one in listing_of(folder).processes.values() if one.error or one.ending.is_abort]
    for process in failed if "%p" in name or len(failed) == 1 else ():
        with tolerated(OSError):
            if dump := _written_by(process, name):
                (folder / f"{DUMP}.{process.pid}").symlink_to(os.path.abspath(dump))
