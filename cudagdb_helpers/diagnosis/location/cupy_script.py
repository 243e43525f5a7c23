"""Maps a kernel that is a string in a CuPy script onto the script's own lines."""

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
    """Use a script's string as the kernel's source file, and return it, if just one in the calling scripts fits."""
    kernel = frames[-1] if frames else None
    if kernel is None or not kernel.file or not kernel.file.endswith(cupy_strings.TEMPORARY):
        return None
    files = (sources.get(caller.file) for caller in callers)
    scripts = {file for file in files if isinstance(file, PythonSource)}
    name = identifier(kernel.function)
    strings = {code for script in scripts for code in cupy_strings.kernels_in(script, name)}
    string = strings.pop() if len(strings) == 1 else None
    if string:
        sources.supply(kernel.file, string.text)
    return string


def in_script(finding: Finding, string: Embedded) -> Finding:
    """Return a finding with its file and line numbers moved from the kernel's string to the script."""
    own, excerpt = finding.where.own, finding.excerpt.value
    if not (own and own.line and excerpt and excerpt.path.endswith(cupy_strings.TEMPORARY)):
        return finding
    moved = own._replace(file=string.script, line=own.line + string.lines_before)
    payload = finding.payload
    if isinstance(payload, AccessFinding):
        payload = _shifted_access(payload, string.lines_before)
    elif isinstance(payload, Assertion):
        payload = replace(payload, history=_shifted(payload.history, string.lines_before))
    where = replace(finding.where, own=moved)
    return replace(finding, where=where, excerpt=Fact(_shifted_excerpt(excerpt, string)), payload=payload)


def _shifted_excerpt(excerpt: Excerpt, string: Embedded) -> Excerpt:
    shift, mark = string.lines_before, excerpt.mark
    lines = tuple((number + shift, text) for number, text in excerpt.lines)
    return replace(excerpt, path=string.script, lines=lines, mark=mark and replace(mark, line=mark.line + shift))


def _shifted_access(access: AccessFinding, shift: int) -> AccessFinding:
    checks = access.conditions.value
    checks = checks and tuple(replace(check, line=check.line + shift) for check in checks)
    return replace(access, history=_shifted(access.history, shift), conditions=replace(access.conditions, value=checks))


def _shifted(history: tuple[Step, ...], shift: int) -> tuple[Step, ...]:
    return tuple(replace(step, line=step.line + shift) if step.line and not step.file else step for step in history)
