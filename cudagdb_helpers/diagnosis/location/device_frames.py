"""Locates a fault in the source: the user's own frame, the launch, and the lines to show."""

from __future__ import annotations

import re
from typing import Iterable, Sequence, Union

from ...binary.names import file_name, identifier, short_name
from ...binary.ownership import has_overrides, is_assigned, named_callers, own_frames
from ...model.kinds import Kind
from ...model.location import Excerpt, FaultLocation, Mark
from ...model.reports import Frame, Record
from ...source.locate import Sources
from ...source.tree import Node, Source
from ..variables.snapshot import StackFrame

Frames = Sequence[Union[Frame, StackFrame]]  #: innermost first
_MAX_LINES_AFTER = 16
_GRAPH_LAUNCH = re.compile(r"cu(?:da)?GraphLaunch")


def user_depth(frames: Frames, sources: Sources | None = None) -> int:
    """Return the index of the innermost frame in the user's own code, preferring one with a file, or else 0."""
    own = user_depths(frames, sources)
    own = [n for n in own if not _is_implicit_copy(frames[n], sources)] or own
    return next((n for n in own if frames[n].file), own[0] if own else 0)


def _is_implicit_copy(frame: Frame | StackFrame, sources: Sources | None) -> bool:
    """Return whether a frame is a copy constructor or an assignment that the compiler wrote, at its class's line."""
    *scopes, name = short_name(frame.function).split("::")
    source = sources.get(frame.file) if sources and scopes and name in (scopes[-1], "operator=") else None
    text = source.lines[frame.line - 1] if source and frame.line and source.has_line(frame.line) else ""
    return bool(re.search(r"\b(?:struct|class|union)\b", text)) and not re.search(rf"{re.escape(name)}\s*\(", text)


def user_depths(frames: Frames, sources: Sources | None, callers: Frames = ()) -> list[int]:
    placed = [_with_real_path(frame, sources) for frame in frames]
    own = own_frames(placed, [_with_real_path(frame, sources) for frame in callers])
    return [n for n, frame in enumerate(placed) if frame in own]


def _with_real_path(frame: Frame | StackFrame, sources: Sources | None) -> Frame:
    """Return a frame with its file's real path, if the log gave no folder or the user has classified that path."""
    is_bare = frame.file and file_name(frame.file) == frame.file
    path = sources.place_of(frame.file) if sources and frame.file and (is_bare or has_overrides()) else None
    return Frame(frame.function, path if path and (is_bare or is_assigned(path)) else frame.file, frame.line)


def locate(record: Record, stack: Frames, sources: Sources, depth: int | None = None) -> FaultLocation:
    """Return a fault's location from the debugger's stack or the record's. The record's spelling of a file is kept."""
    frames = tuple(Frame(frame.function, frame.file, frame.line) for frame in stack)
    if not frames:
        return FaultLocation(record.frame, None, (), None)
    depth = user_depth(frames, sources) if depth is None else depth
    innermost, own = frames[0], frames[depth]
    if record.frame.file or not innermost.file or record.kind == Kind.ASSERT:
        innermost = record.frame if record.frames else own
    printed = (frame.file for frame in record.frames if file_name(frame.file or "") == file_name(own.file or "?"))
    shortened = Frame(own.function and short_name(own.function), next(printed, own.file), own.line)
    users = shortened if depth in user_depths(frames, sources) else None
    listed = next((frame.listed_line for frame in stack if isinstance(frame, StackFrame) and frame.listed_line), None)
    launch, launchers = _launch(record, frames[-1], sources), named_callers(record.host_frames, frames[-1].function)
    in_graph = any(_GRAPH_LAUNCH.match(frame.function or "") for frame in record.host_frames)
    return FaultLocation(innermost, users, frames, launch, None, tuple(launchers), in_graph, listed)


def callers(record: Record, sources: Sources, kernel: Frame | None = None) -> list[Frame]:
    """Return the record's host frames that are the user's own and have a line, without the kernel's stub."""
    name = identifier((kernel or (record.frames or [Frame()])[-1]).function)
    own = (record.host_frames[n] for n in user_depths(record.host_frames, sources))
    written = (frame for frame in own if frame.file and not (frame.function or "").startswith("__"))
    return [frame for frame in written if identifier(frame.function) != name]


def _launch(record: Record, kernel: Frame, sources: Sources) -> Frame | None:
    """Return the host line that launched the kernel: from the record, or else the source's only launch of it."""
    if own := callers(record, sources, kernel):
        return own[0]
    source = sources.get(kernel.file)
    lines = source.launches(identifier(kernel.function)) if source and not source.changed else []
    return Frame(None, kernel.file, lines[0]) if len(lines) == 1 else None


def call_to(nodes: Iterable[Node], callee: Frame | StackFrame) -> Node | None:
    """Return the call to `callee` among these nodes, if there is just one."""
    calls = (node for node in nodes if node.kind == "call")
    named = [call for call in calls if call.label and identifier(call.label.lstrip(".")) == identifier(callee.function)]
    return named[0] if len(named) == 1 else None


def excerpt(source: Source, line: int, marked: Node | None = None, earliest: int | None = None) -> Excerpt | None:
    """Return the source lines to show, with `marked` underlined. They start at `earliest` if that is near."""
    if line < 1 or not source.has_line(line):
        return None
    mark = None
    first = last = line
    if marked:
        at = source.line_of(marked.start)
        start = source.start_of(at)
        mark = Mark(at, marked.start - start, min(marked.end - start, len(source.lines[at - 1])))
        first, last = min(line, at), min(max(line, source.line_of(marked.end)), line + _MAX_LINES_AFTER)
    if earliest and 0 < first - earliest <= 3:
        first = earliest
    lines = tuple((n, source.lines[n - 1][:2000]) for n in range(max(first, line - 4), last + 1))
    return Excerpt(source.path, lines, mark, source.changed)


def excerpt_at(frame: Frame | None, sources: Sources) -> Excerpt | None:
    source = sources.get(frame.file) if frame else None
    return excerpt(source, frame.line or 0) if source and frame else None
