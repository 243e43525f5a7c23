"""Show a kernel that is a string in a Python script on the script's own lines."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterable, Sequence

from ...binary.names import identifier
from ...model.access import AccessFinding, Step
from ...model.facts import Fact
from ...model.findings import Assertion, Finding
from ...model.location import Excerpt
from ...model.reports import Frame
from ...source.locate import Sources
from ...source.python import cupy_strings
from ...source.python.cupy_strings import Embedded
from ...source.python.reader import PythonSource
from ..variables.snapshot import StackFrame


def supply(sources: Sources, frames: Sequence[Frame | StackFrame], callers: Iterable[Frame]) -> Embedded | None:
    """Stand the string in for the kernel's file, if the scripts that launched it have just one that fits."""
    kernel = frames[-1] if frames else None
    if kernel is None or not kernel.file or not kernel.file.endswith(cupy_strings.TEMPORARY):
        return None
    files = (sources.get(caller.file) for caller in callers)
    scripts = {file for file in files if isinstance(file, PythonSource)}
    name = identifier(kernel.function)
    found = {one for script in scripts for one in cupy_strings.kernels_in(script, name)}
    string = found.pop() if len(found) == 1 else None
    if string:
        sources.supply(kernel.file, string.text)
    return string


def in_script(finding: Finding, string: Embedded) -> Finding:
    own, excerpt = finding.where.own, finding.excerpt.value
    if not (own and own.line and excerpt and excerpt.path.endswith(cupy_strings.TEMPORARY)):
        return finding
    moved = own._replace(file=string.script, line=own.line + string.lines_before)
    payload = finding.payload
    if isinstance(payload, AccessFinding):
        payload = _access(payload, string.lines_before)
    elif isinstance(payload, Assertion):
        payload = replace(payload, history=_steps(payload.history, string.lines_before))
    where = replace(finding.where, own=moved)
    return replace(finding, where=where, excerpt=Fact(_excerpt(excerpt, string)), payload=payload)


def _excerpt(excerpt: Excerpt, string: Embedded) -> Excerpt:
    by, mark = string.lines_before, excerpt.mark
    lines = tuple((number + by, text) for number, text in excerpt.lines)
    return replace(excerpt, path=string.script, lines=lines, mark=mark and replace(mark, line=mark.line + by))


def _access(access: AccessFinding, by: int) -> AccessFinding:
    checks = access.conditions.value
    checks = checks and tuple(replace(check, line=check.line + by) for check in checks)
    return replace(access, history=_steps(access.history, by), conditions=replace(access.conditions, value=checks))


def _steps(history: tuple[Step, ...], by: int) -> tuple[Step, ...]:
    return tuple(replace(step, line=step.line + by) if step.line and not step.file else step for step in history)
