"""Reads from the source whether a barrier already stands between the two lines of a race in shared memory."""

from __future__ import annotations

import re

from ...model.findings import Race
from ...model.reports import RaceAccess, Record
from ...source.locate import Sources

_BARRIER = re.compile(r"\b(?:__syncthreads\w*|syncthreads|sync)\s*\(")
_COMMENT = re.compile(r"//.*|#.*")


def race_of(record: Record, sources: Sources) -> Race:
    accesses = (RaceAccess(record.access, record.frame, record.thread), *record.partners)
    first, second = (access.frame for access in accesses[:2])
    source = sources.get(first.file, line=first.line) if first.file == second.file else None
    if source is None or source.changed or not (first.line and second.line):
        return Race(accesses)
    between = source.lines[min(first.line, second.line) : max(first.line, second.line) - 1]
    return Race(accesses, any(_BARRIER.search(_COMMENT.sub("", line)) for line in between))
