"""Makes the JSON for the parts that several kinds of result share: frames, source lines, buffers and launches."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from ..model import events
from ..model.context import Argument, Buffer, LaunchFacts, Meaning
from ..model.findings import Finding
from ..model.location import Excerpt
from ..model.reports import Frame
from ..model.results import FrameResult, Json, LaunchResult

_DEFAULT_STREAMS = {events.LEGACY_STREAM: "default", events.PER_THREAD_STREAM: "per-thread default"}


def frame_result(frame: Frame) -> FrameResult:
    return {"function": frame.function, "file": frame.file, "line": frame.line}


def source_result(excerpt: Excerpt | None) -> Json | None:
    if excerpt is None:
        return None
    return {**asdict(excerpt), "lines": [{"number": number, "text": text} for number, text in excerpt.lines]}


def optional_frame(frame: Frame | None) -> FrameResult | None:
    return frame_result(frame) if frame else None


def buffer_result(buffer: Buffer) -> Json:
    tensor = buffer.tensor
    return {
        "name": tensor and tensor.name, "dtype": tensor and tensor.dtype, "shape": tensor and list(tensor.shape),
        "strides": tensor and [stride // (tensor.item_size or 1) for stride in tensor.strides], "size": buffer.size,
        "allocated": optional_frame(buffer.allocated), "freed": optional_frame(buffer.freed),
    }  # fmt: skip


def launch_result(finding: Finding) -> LaunchResult | None:
    """Return the launch. A log's frame stands in for one with no line, except in a graph, where it is the replay's."""
    facts, logged = finding.context.launch, finding.where.launch
    if facts is None:
        return LaunchResult(function=logged.function, file=logged.file, line=logged.line) if logged else None
    own = facts.stack[0] if facts.stack else Frame()
    if logged and not own.line and not facts.in_graph:
        own = logged._replace(function=logged.function or own.function)
    return {
        "function": own.function, "file": own.file, "line": own.line,
        "stack": [frame_result(frame) for frame in facts.stack or ()],
        "number": facts.number,
        "stream": None if facts.stream is None else _DEFAULT_STREAMS.get(facts.stream, hex(facts.stream)),
        "graph": {"replay": facts.replay, "replayed": optional_frame(facts.replayed)} if facts.in_graph else None,
        "grid": facts.grid and list(facts.grid),
        "block_size": facts.block_size and list(facts.block_size),
        "shared": facts.shared,
        "arguments": [_argument(n, argument, facts) for n, argument in enumerate(facts.arguments or (), 1)] or None,
        "counters": dict(facts.counters or ()),
    }  # fmt: skip


def _argument(number: int, argument: Argument, facts: LaunchFacts) -> Json:
    value: Any = argument.value
    if value is not None and argument.meaning is not Meaning.INTEGER:
        value = f"{value:g}" if argument.meaning is Meaning.REAL else hex(value)
    return {
        "name": argument.name, "size": argument.size, "value": value,
        "remark": _remark(number, argument, facts.compared),
        "buffer": argument.buffer and buffer_result(argument.buffer),
        "offset": argument.offset if argument.buffer else None,
    }  # fmt: skip


def _remark(number: int, argument: Argument, compared: int) -> str | None:
    """Say what is odd about an argument, if anything is."""
    oddities = []
    if argument.tile:
        name, size = argument.tile
        oddities.append(f"that is no multiple of {f'{name} = {size}' if name else f'the block size, {size}'}")
    if argument.earlier:
        oddities.append(f"the {compared:,} before it passed {' or '.join(map(str, argument.earlier))}")
    name = argument.name or f"argument {number}"
    return f"{name} is {argument.value}; {', and '.join(oddities)}" if oddities else None
