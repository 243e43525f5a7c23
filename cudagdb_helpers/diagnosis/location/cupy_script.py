"""Maps a kernel that is a string in a CuPy script onto the script's own lines."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterable

from ...binary.names import identifier
from ...model.access import AccessFinding, Step
from ...model.context import Infinity
from ...model.facts import Fact
from ...model.findings import Assertion, Finding
from ...model.reports import Frame
from ...source.locate import Sources
from ...source.python import cupy_strings
from ...source.python.cupy_strings import KernelString
from ...source.python.reader import PythonSource
from .device_frames import Frames


def supply(sources: Sources, frames: Frames, callers: Iterable[Frame]) -> KernelString | None:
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


def in_script(finding: Finding, string: KernelString) -> Finding:
    """Return a finding with its file and line numbers moved from the kernel's string to the script."""
    own, excerpt, payload, shift = finding.where.own, finding.excerpt.value, finding.payload, string.lines_before
    if not (own and own.line and excerpt and excerpt.path.endswith(cupy_strings.TEMPORARY)):
        return finding
    if isinstance(payload, (AccessFinding, Assertion)):
        payload = replace(payload, history=_shifted(payload.history, shift))
    if isinstance(payload, AccessFinding) and payload.conditions.value:
        checks = tuple(replace(check, line=check.line + shift) for check in payload.conditions.value)
        payload = replace(payload, conditions=replace(payload.conditions, value=checks))
    lines = tuple((number + shift, text) for number, text in excerpt.lines)
    mark = excerpt.mark and replace(excerpt.mark, line=excerpt.mark.line + shift)
    excerpt = replace(excerpt, path=string.script, lines=lines, mark=mark)
    where = replace(finding.where, own=own._replace(file=string.script, line=own.line + shift))
    origin, context = finding.context.origin, finding.context
    if isinstance(origin, Infinity) and origin.frame and origin.frame.file == own.file:
        moved = origin.frame._replace(file=string.script, line=(origin.frame.line or 0) + shift)
        context = replace(context, origins=(replace(origin, frame=moved),))
    return replace(finding, where=where, excerpt=Fact(excerpt), payload=payload, context=context)


def _shifted(history: tuple[Step, ...], shift: int) -> tuple[Step, ...]:
    return tuple(replace(step, line=step.line + shift) if step.line and not step.file else step for step in history)
