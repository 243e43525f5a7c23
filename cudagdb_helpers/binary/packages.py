"""Finds the installed Python package that a file belongs to."""

from __future__ import annotations

import os
import re
import socket
from pathlib import Path

from ..model.errors import tolerated
from ..model.events import ProcessFacts
from ..model.location import Package

_INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/(([^/.]+).*)")


def package_of(path: str, job: ProcessFacts) -> Package | None:
    """Return the package of a job's file. One that was installed since, or on another host, may be another version."""
    installed_before = job.started / 1e9 if job.host == socket.gethostname() else 0
    match = _INSTALLED.fullmatch(os.path.normpath(path))
    if match is None:
        return None
    folder, inside, top = match.groups()
    with tolerated(OSError):
        records = Path(folder).glob("*.dist-info/RECORD")
        for record in sorted(records, key=lambda record: not record.parent.name.lower().startswith(top.lower())):
            if f"\n{inside},".encode() in b"\n" + record.read_bytes():
                name, _, version = record.parent.stem.partition("-")
                return Package(name.replace("_", "-"), version if record.stat().st_mtime < installed_before else None)
    return Package(top, None)
