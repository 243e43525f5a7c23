"""Puts the user's own line first, where the kernel is a library's or a compiler's, or has no lines at all."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import Sequence

from ...binary.names import short_name
from ...binary.ownership import is_installed, is_library
from ...binary.packages import package_of
from ...model.access import AccessFinding, Derivation, PointerName, Step
from ...model.context import BadIndex, ModelLine
from ...model.events import Launch
from ...model.facts import Assumption, Fact
from ...model.findings import Assertion, Finding
from ...model.kinds import Cause
from ...model.lanes import Heading
from ...model.location import Compiler, Excerpt, LibraryKernel
from ...model.reports import Fault, Frame
from ...recorder.timeline import Timeline
from ...source.locate import Sources
from ...source.tree import Node, Source
from ..variables.snapshot import WarpSnapshot
from . import device_frames
from .host_frames import calling_stack, is_built_in, running_expression, user_frames

_GENERATED = re.compile(r"/c[a-z2-7]{51}\.py$")  # Inductor names a file after its hash
_LAUNCHES_FOR_OTHERS = re.compile(r"/lib(?:cudart|cuda|sanitizer-\w+)\.so")
_COMPILES_FOR_OTHERS = re.compile(r"/(?:cupy_backends|triton|numba\w*|jax\w*|cuda/bindings)/|__triton_launcher|libffi")


def callers_of(
    finding: Finding, sources: Sources, timeline: Timeline | None, launches: Sequence[Launch]
) -> list[Frame]:
    """Return the user's host frames that made the launch, innermost first, preferring those with a line."""
    stacks = {tuple(user_frames(calling_stack(timeline, launch), launch.kernel)) for launch in launches if timeline}
    named = list(stacks.pop()) if len(stacks) == 1 else []
    return (
        [frame for frame in named if frame.file and frame.line]
        or device_frames.callers(finding.record, sources)
        or named
    )


def is_foreign(finding: Finding, sources: Sources, timeline: Timeline | None, launches: Sequence[Launch]) -> bool:
    """Return whether the user's own line is to be found on the host."""
    callers, frames = callers_of(finding, sources, timeline, launches), finding.where.frames
    is_recorded = bool(timeline and launches and callers and callers[0].line)
    if not callers or not frames or (finding.cause.value is Cause.ASSERT and not is_recorded):
        return False
    if is_recorded and (finding.excerpt.value is None or _is_generated(finding)):
        assert timeline
        has_lines = any(frame.file for frame in frames)
        if _is_generated(finding) or (not has_lines and (callers[0].file or "").endswith(".py")):
            return True
        if is_built_in(timeline, launches[0]) and (not has_lines or finding.cause.value is Cause.ASSERT):
            return True
    return not device_frames.user_depths(frames, sources, callers)


def _is_generated(finding: Finding) -> bool:
    return bool(_GENERATED.search(finding.where.frames[-1].file or ""))


def is_handwritten_cuda(timeline: Timeline, launch: Launch) -> bool:
    """Return whether a launch's kernel is the user's own, in a language that leaves barriers to its author."""
    stack = timeline.stack(launch.stack)
    binary = next((each.library for each in stack.native if not _LAUNCHES_FOR_OTHERS.search(each.library)), None)
    if binary is None or is_library(launch.kernel, None) or (launch.kernel or "").startswith(("cupy_", "cupyx_")):
        return False
    if not _COMPILES_FOR_OTHERS.search(binary) or not stack.python:
        return not is_installed(binary)
    files = [frame.file or "" for frame in stack.python]
    caller = next((file for file in files if not re.search(r"/(?:numba\w*|cuda)/", file)), None)
    return "triton" not in binary and bool(caller) and not is_installed(caller)


def has_readable_names(finding: Finding) -> bool:
    """Return whether a library's kernel is written in terms that its user can follow, as a Triton kernel is."""
    excerpt = finding.excerpt.value
    return bool(excerpt and excerpt.path.endswith((".py", ".cu")) and not _is_generated(finding))


def at_users_call(
    finding: Finding,
    sources: Sources,
    timeline: Timeline | None = None,
    launches: Sequence[Launch] = (),
    snapshot: WarpSnapshot | None = None,
) -> Finding:
    if not is_foreign(finding, sources, timeline, launches):
        return finding
    callers = callers_of(finding, sources, timeline, launches)
    call = next((frame for frame in callers if not _is_compiled_frame(frame, sources)), callers[0])
    name = _tensor_name(finding)
    lines, argument = snapshot.inspection.model if snapshot else (), _argument_number(finding, launches)
    in_model = _model_line(_with_access(lines, finding.record.access), argument, name, sources)
    library = _library(finding, timeline, launches, snapshot)
    if in_model and not library.compiler:
        library = _with_pallas_line(library, *in_model, timeline)
    lead = in_model if library.compiler else None
    own, excerpt = lead or (call, _call_excerpt(call, name, sources, timeline, launches))
    own = Frame(own.function and short_name(own.function), own.file, own.line)
    finding = finding if has_readable_names(finding) else _without_library_names(finding)
    where = replace(finding.where, own=own, launch=call, library=library)
    return replace(finding, where=where, excerpt=Fact(excerpt), source_doubt=None)


def _tensor_name(finding: Finding) -> str | None:
    if isinstance(finding.payload, BadIndex):
        return finding.payload.name
    return finding.access.tensor.name if finding.access and finding.access.tensor else None


def _is_compiled_frame(frame: Frame, sources: Sources) -> bool:
    """Return whether a frame is of a function that torch.compile has rewritten, which stays on its `def` line."""
    source = sources.get(frame.file, line=frame.line)
    return bool(source and source.python and frame.line and not source.changed and not source.expressions(frame.line))


def python_callers(fault: Fault | None, timeline: Timeline | None, launches: Sequence[Launch]) -> list[Frame]:
    """Return the Python frames that made the launch, from the journal or else from the log."""
    stacks = [timeline.stack(launch.stack) for launch in launches] if timeline else []
    recorded = [Frame(frame.function, frame.file, frame.line) for stack in stacks for frame in stack.python]
    logged = fault.first.host_frames if fault else ()
    return recorded or [frame for frame in logged if (frame.file or "").endswith(".py")]


def _library(
    finding: Finding, timeline: Timeline | None, launches: Sequence[Launch], snapshot: WarpSnapshot | None
) -> LibraryKernel:
    frames, op = finding.where.frames, snapshot.instruction if snapshot else None
    frame = next((frame for frame in (finding.where.own, *frames) if frame and frame.file), None)
    native = timeline.stack(launches[0].stack).native if timeline and launches else ()
    binary = next((each.library for each in native if not _LAUNCHES_FOR_OTHERS.search(each.library)), None)
    path = binary
    if frame and (frame.file or "").endswith(".py"):
        binary, path = None, frame.file
    elif binary and timeline and _COMPILES_FOR_OTHERS.search(binary):  # the kernel is then its caller's
        callers = (each.file for each in timeline.stack(launches[0].stack).python)
        binary, path = None, next((file for file in callers if not _COMPILES_FOR_OTHERS.search(file or "")), None)
    package = package_of(path, timeline.process) if path and timeline else None
    function = (
        snapshot.code.cubin.function_at(snapshot.code.section, op.offset) if snapshot and snapshot.code and op else None
    )
    return LibraryKernel(
        frames[-1].function, package, binary and os.path.normpath(binary), frame,
        finding.excerpt.value if has_readable_names(finding) else None,
        op.offset - function.start if op and function else None, str(op) if op else None,
        Compiler.INDUCTOR if _is_generated(finding) else None, bool(binary and not frame and not is_installed(binary)),
    )  # fmt: skip


def _with_pallas_line(
    library: LibraryKernel, frame: Frame, excerpt: Excerpt | None, timeline: Timeline | None
) -> LibraryKernel:
    """Make the line that was found for a Pallas kernel its library's, unless the user wrote it."""
    if not (frame.file and is_installed(frame.file)):
        return replace(library, compiler=Compiler.XLA)
    package = package_of(frame.file, timeline.process) if timeline else None
    return replace(library, package=package, frame=frame, excerpt=excerpt)


def _with_access(lines: Sequence[ModelLine], access: str | None) -> list[ModelLine]:
    """Leave out the lines that only write if the fault is a read, and those that only read if it is a write."""
    return [line for line in lines if {line.access, access} != {"read", "write"}]


def _argument_number(finding: Finding, launches: Sequence[Launch]) -> int | None:
    """Return which of the launch's arguments is the pointer that the access goes through."""
    pointer = finding.access and finding.access.base_pointer
    if isinstance(finding.payload, BadIndex) and finding.payload.indexed:
        pointer = finding.payload.indexed.address
    places = (enumerate(launch.words.get(at) for at, _ in launch.layout) for launch in launches[:1])
    return next((number for words in places for number, word in words if pointer and word == pointer), None)


def _model_line(
    lines: Sequence[ModelLine], argument: int | None, tensor: str | None, sources: Sources
) -> tuple[Frame, Excerpt | None] | None:
    """Return the line of a compiled model that made the access, if only one can have."""
    given = [line.frame for line in lines if argument is not None and line.argument == argument]
    subscripts = {line.frame: _subscripts(line.frame, sources) for line in lines if line.indexes}
    naming = [frame for frame, bases in subscripts.items() if tensor and tensor.rpartition(".")[2] in bases]
    indexing = [line.frame for line in lines if line.indexes and None in (line.argument, argument)]
    choices = [given] if given else [naming, indexing if subscripts else [line.frame for line in lines]]
    frames = next((frames for frames in map(set, choices) if len(frames) == 1), None)
    if not frames or not (source := sources.get((frame := frames.pop()).file, line=frame.line)):
        return None
    marked = subscripts.get(frame, {}).get((tensor or "").rpartition(".")[2])
    return frame, device_frames.excerpt(source, frame.line or 0, marked)


def _subscripts(frame: Frame, sources: Sources) -> dict[str, Node]:
    """Return the subscripts on a line, by the last part of the name that they follow."""
    source = sources.get(frame.file, line=frame.line)
    return {node.children[0].label: node for node in source.nodes(frame.line, "index")} if source else {}


def _call_excerpt(
    call: Frame, tensor: str | None, sources: Sources, timeline: Timeline | None, launches: Sequence[Launch]
) -> Excerpt | None:
    """Return the user's line, with the tensor marked if the call names it once, and otherwise the call."""
    source = sources.get(call.file, line=call.line)
    if not (source and call.line):
        return None
    running = running_expression(calling_stack(timeline, launches[0]), sources) if timeline and launches else None
    marked = running[1] if running and running[0].path == source.path else _main_call(source, call.line)
    text = source.text[marked.start : marked.end] if marked else ""
    uses = list(re.finditer(rf"(?<![\w.]){re.escape(tensor)}\b(?!\s*=[^=])", text)) if tensor else []
    if marked and len(uses) == 1 and source.line_of(marked.start + uses[0].start()) == call.line:
        marked = Node("name", "", (), marked.start + uses[0].start(), marked.start + uses[0].end())
    return device_frames.excerpt(source, call.line, marked)


def _main_call(source: Source, line: int) -> Node | None:
    """Return the line's only call or, in C++, the one with the most arguments and not a check around it."""
    calls = source.nodes(line, "call")
    most = [call for call in calls if source.python or len(call.children) == max(len(each.children) for each in calls)]
    return most[0] if len(most) == 1 else None


def _plain_headings(columns: tuple[str | Heading, ...]) -> tuple[str | Heading, ...]:
    """Replace the library's source text in the headings with "index" and, for the last, "access"."""
    indices = (Heading.INDEX if isinstance(column, str) else column for column in columns[:-1])
    return (*indices, Heading.ACCESS) if columns else ()


def _without_library_names(finding: Finding) -> Finding:
    """Drop the library's variables and conditions, which mean nothing at the user's line. Keep its loads."""
    lanes = finding.lanes and replace(finding.lanes, columns=_plain_headings(finding.lanes.columns))
    payload = _bare_access(finding.access) if finding.access else finding.payload
    if isinstance(payload, Assertion):
        payload = Assertion(history=_only_loads(payload.history))
    return replace(finding, lanes=lanes, candidates=(), payload=payload)


def _only_loads(history: tuple[Step, ...]) -> tuple[Step, ...]:
    return tuple(Step(Derivation.FED, load=step.load) if step.name else step for step in history if step.load)


def _bare_access(access: AccessFinding) -> AccessFinding:
    unnamed = {Assumption.COUNTED_FROM_PARAMETER: Assumption.COUNTED_FROM_BASE}
    index = replace(access.index, assumptions=tuple(unnamed.get(each, each) for each in access.index.assumptions))
    array, history = replace(access.array, view=None), _only_loads(access.history)
    if array.base is not None and not (array.name and array.name.is_hosts):
        array = replace(array, name=PointerName(address=array.base))
    wrap = access.wrap and replace(access.wrap, expression=None, widened=None)
    bare = replace(access, array=array, index=index, history=history, conditions=Fact(), lacks_mask=False, wrap=wrap)
    return replace(bare, subscript=None, derived=None, coordinates=(), dimension=None)
