"""Picks out the user's own frames in a recorded host stack."""

from __future__ import annotations

import os
import re
from typing import Iterator, Sequence

from ...binary import symbols
from ...binary.names import identifier, parameter_types
from ...binary.ownership import is_installed, own_frames
from ...model.events import HostStack, Launch, NativeFrame, PythonFrame
from ...model.reports import Frame
from ...recorder.timeline import Timeline
from ...source.locate import Sources
from ...source.python.reader import PythonSource
from ...source.tree import Node

_PLUMBING = re.compile(r"_*(?:wrapper__)?device_stub_|_*cuda[A-Z]|_*cudart|libcudart_|_start$|__libc_|_*cu[A-Z]")


def user_frames(stack: HostStack, kernel: str | None = None) -> list[Frame]:
    """Return the user's frames, innermost first: native code, then the Python that called it."""
    native = [frame for frame in stack.native if not is_installed(frame.library)]
    own = own_frames([frame for frame in _symbolized(native) if _is_handwritten(frame, kernel)])
    python = [Frame(frame.function, frame.file, frame.line) for frame in stack.python]
    return own + [frame for frame in python if not is_installed(frame.file)]


def _symbolized(frames: Sequence[NativeFrame]) -> Iterator[Frame]:
    for library in dict.fromkeys(frame.library for frame in frames):
        calls = tuple(frame.offset - 1 for frame in frames if frame.library == library)
        yield from (frame._replace(module=os.path.basename(library)) for frame in symbols.frames_at(library, calls))


def _is_handwritten(frame: Frame, kernel: str | None) -> bool:
    """Return whether a frame is more than launch plumbing or the kernel's host stub, which has the kernel's name."""
    name = identifier(frame.function) if frame.function else ""
    is_stub = kernel is not None and name == identifier(kernel)
    is_generated = (frame.file or "").endswith(".cudafe1.stub.c")
    return bool(name) and not (is_stub or is_generated or _PLUMBING.match(name))


def calling_stack(timeline: Timeline, launch: Launch) -> HostStack:
    """Return the stack that made a launch. A node that was added to a graph has none, so it takes its replay's."""
    return timeline.stack(launch.stack or (launch.replay.stack if launch.replay else 0))


def is_built_in(timeline: Timeline, launch: Launch) -> bool:
    """Return whether a launch is of a C++ kernel, and has only installed libraries in its native stack."""
    native = timeline.stack(launch.stack).native
    return bool(parameter_types(launch.kernel)) and all(is_installed(frame.library) for frame in native)


def user_frame(timeline: Timeline, stack: int, kernel: str | None = None) -> Frame | None:
    """Return the user's innermost frame, preferring one that has a source line."""
    frames = user_frames(timeline.stack(stack), kernel)
    return next((frame for frame in frames if frame.file), next(iter(frames), None))


def own_python_frames(stack: HostStack) -> list[PythonFrame]:
    return [frame for frame in stack.python if not is_installed(frame.file)]


def running_expression(stack: HostStack, sources: Sources) -> tuple[PythonSource, Node] | None:
    """Return the expression that the user's innermost Python frame was evaluating."""
    for frame in own_python_frames(stack)[:1]:
        source = sources.get(frame.file, line=frame.line)
        if isinstance(source, PythonSource) and frame.line and (node := source.running(frame.line, frame.columns)):
            return source, node
    return None
