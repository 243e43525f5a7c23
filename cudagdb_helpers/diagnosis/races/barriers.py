"""Reads from the source where the barriers of a race in shared memory stand, and where another can go."""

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
    start, end = sorted((first.line, second.line))
    lines = [_COMMENT.sub("", line).expandtabs().rstrip() for line in source.lines]
    has_barrier = any(map(_BARRIER.search, lines[start : end - 1]))
    return Race(accesses, has_barrier, _end_of_statement(lines, start, end) if end <= len(lines) else None)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _end_of_statement(lines: list[str], start: int, end: int) -> int:
    """Return the last line of the loop or branch that holds the later line alone, since a barrier can't be in that."""
    level = min((_indent(line) for line in lines[start - 1 : end] if line), default=0)
    for number in range(end + 1, len(lines) + 1) if _indent(lines[end - 1]) > level else ():
        line = lines[number - 1]
        if line and _indent(line) < level + (not line.lstrip().startswith(("}", "else"))):
            break
        end = number if line else end
    return end
