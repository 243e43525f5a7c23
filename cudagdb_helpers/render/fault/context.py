"""A fault's context as keys of its result, and the sentences that it changes."""

from __future__ import annotations

from typing import Any, cast

from ...model import events
from ...model.context import Argument, BadIndex, Buffer, Descriptor, JournalContext, LaunchFacts, Meaning
from ...model.kinds import BAD_INDICES, Cause
from ...model.reports import Frame
from ...model.results import Diagnosis, FaultResult, FrameResult, Json, LaunchResult
from ..words import coords, count
from . import origin
from .fault_json import frame_result, source_result
from .launch import host_place, tensor_type

TILE_COPY = "Out-of-bounds tile copy"
_DEFAULT_STREAMS = {events.LEGACY_STREAM: "default", events.PER_THREAD_STREAM: "per-thread default"}
_CLASSES = ("nll_loss_forward", "nll_loss2d_forward")


def add_context(fault: FaultResult, context: JournalContext) -> None:
    process, diagnosis = context.process, fault["diagnosis"]
    test = context.test and context.test.rsplit(" (", 1)[0]  # pytest adds the phase
    fault["process"] = {"pid": process.pid, "command": list(process.command), "test": test}
    fault["rank"] = process.rank or fault["rank"]
    if context.launch:
        fault["launch"] = launch_result(context.launch, fault["launch"])
    if context.buffer:
        _add_buffer(diagnosis, context.buffer, context.coordinates)
    if context.descriptor:
        _add_descriptor(diagnosis, context.descriptor, context.launch)
    if context.bad_index:
        _add_bad_index(fault, context.bad_index)
    if context.root:
        origin.add_root(diagnosis, context.root)


def _frame(frame: Frame | None) -> FrameResult | None:
    return frame_result(frame) if frame else None


def launch_result(facts: LaunchFacts, from_log: FrameResult | None = None) -> LaunchResult:
    """A log's frame stands in where the program has no line table. For a graph it is the replay's, so it doesn't."""
    stack = [frame_result(frame) for frame in facts.stack or ()]
    own = stack[0] if stack else frame_result(Frame())
    if from_log and not own["line"] and not facts.in_graph:
        own = {**from_log, "function": from_log["function"] or own["function"]}
    return {
        "function": own["function"], "file": own["file"], "line": own["line"],
        "stack": stack,
        "number": facts.number,
        "stream": None if facts.stream is None else _DEFAULT_STREAMS.get(facts.stream, hex(facts.stream)),
        "graph": {"replay": facts.replay, "replayed": _frame(facts.replayed)} if facts.in_graph else None,
        "grid": facts.grid and list(facts.grid),
        "block_size": facts.block_size and list(facts.block_size),
        "shared": facts.shared,
        "arguments": [_argument(n, one, facts) for n, one in enumerate(facts.arguments or (), 1)] or None,
        "counters": dict(facts.counters or ()),
    }  # fmt: skip


def _argument(number: int, argument: Argument, facts: LaunchFacts) -> Json:
    value: Any = argument.value
    if value is not None and argument.meaning is not Meaning.INTEGER:
        value = f"{value:g}" if argument.meaning is Meaning.REAL else hex(value)
    return {
        "name": argument.name, "size": argument.size, "value": value,
        "remark": _remark(number, argument, facts.compared),
        "buffer": argument.buffer and _buffer(argument.buffer), "offset": argument.offset if argument.buffer else None,
    }  # fmt: skip


def _remark(number: int, argument: Argument, compared: int) -> str | None:
    said = []
    if argument.earlier:
        said.append(f"the {compared:,} before it passed {' or '.join(map(str, argument.earlier))}")
    if argument.tile:
        name, size = argument.tile
        said.append(f"that is no multiple of {f'{name} = {size}' if name else f'the block size, {size}'}")
    return f"{argument.name or f'argument {number}'} is {argument.value}; {', and '.join(said[::-1])}" if said else None


def _buffer(buffer: Buffer) -> Json:
    tensor = buffer.tensor
    return {
        "name": tensor and tensor.name, "dtype": tensor and tensor.dtype, "shape": tensor and list(tensor.shape),
        "strides": tensor and [stride // (tensor.item_size or 1) for stride in tensor.strides], "size": buffer.size,
        "allocated": _frame(buffer.allocated), "freed": _frame(buffer.freed),
    }  # fmt: skip


def _add_buffer(diagnosis: Diagnosis, buffer: Buffer, coordinates: tuple[int, ...] | None) -> None:
    diagnosis["buffer"] = shown = _buffer(buffer)
    if coordinates is None:
        return
    diagnosis["coordinates"] = list(coordinates)
    if diagnosis["cause"] in BAD_INDICES:
        name, flat = shown["name"], diagnosis["label"]
        at = f"[{', '.join(map(str, coordinates))}]"
        kind = tensor_type(shown)
        diagnosis["label"] = f"{name}{at}, but {name} is {kind}" if name else f"element {at} of a tensor that is {kind}"
        diagnosis["details"][:0] = [f"In the kernel's terms: {flat}."] if flat else []


def _add_descriptor(diagnosis: Diagnosis, found: Descriptor, launch: LaunchFacts | None) -> None:
    names = [argument.name for argument in (launch and launch.arguments) or ()]
    holder = dict(enumerate(names)).get(found.parameter) or f"kernel parameter {found.parameter + 1}"
    described = tensor_type({"dtype": found.dtype, "shape": found.extents})
    made = f", made at {host_place(frame_result(found.made))}," if found.made else ""
    tile = f"The warp's latest tile of {coords(found.box)} starts at {coords(found.tile)}." if found.tile else None
    diagnosis["summary"], diagnosis["cause"] = TILE_COPY, Cause.PAST_END.value
    diagnosis["label"] = f"its descriptor has {found.extents[0]} rows, but the buffer holds {found.fitting}"
    diagnosis["details"] = [
        f"The descriptor in {holder}{made} describes {described} at {found.base:#x}, "
        f"with strides of {coords(found.strides)} bytes. Its allocation has {found.buffer.size:,} bytes.",
        tile
        or f"Its tiles are {coords(found.box)}; this one's coordinates are unavailable, because the warp has run on.",
    ]
    diagnosis["inferred"] += [
        "That descriptor is inferred to be the one: no other that the launch was given is too large."
    ]
    diagnosis["buffer"], diagnosis["warp"] = _buffer(found.buffer), None
    diagnosis["coordinates"], diagnosis["length"] = list(found.tile) if found.tile else None, found.fitting
    diagnosis["next"] = (
        f"Check the descriptor's extents and strides: at that stride the buffer has {found.fitting} rows, "
        "and the hardware clips a tile only to the descriptor."
    )


def _add_bad_index(fault: FaultResult, bad: BadIndex) -> None:
    diagnosis, at = fault["diagnosis"], ", ".join(map(str, bad.place))
    element = (
        f"{bad.name}[{at}]"
        if bad.name
        else f"element [{at}] of the {'target' if bad.operator in _CLASSES else 'index'}"
    )
    if "embedding" in bad.operator:
        limit = f"{bad.indexed or 'the table'} has {count(bad.bound, 'row')}"
    elif bad.operator in _CLASSES:
        limit = f"there are {bad.bound:,} classes"
    else:
        limit = f"dimension {bad.dimension} of {bad.indexed or 'the tensor'} has size {bad.bound}"
    table = {"name": bad.indexed, "dtype": bad.dtype, "shape": list(bad.shape), "allocated": None, "freed": None}
    said = [diagnosis["label"]] if diagnosis["label"] else []
    others = f"; {bad.count:,} of its indices are out of range" * (bad.count > 1)
    diagnosis["details"][:0] = [f"{bad.operator.strip('_')} indexes {tensor_type(table)}{others}.", *said]
    diagnosis["label"] = f"{element} is {bad.value}, but {limit}"
    diagnosis["index"], diagnosis["length"], diagnosis["buffer"] = bad.value, bad.bound, table
    diagnosis["next"], diagnosis["source"] = f"Find what put {bad.value} into {element}.", source_result(bad.excerpt)
    if bad.stack:
        fault["user_frame"] = frame_result(bad.stack[0])
        facts = launch_result(LaunchFacts(stack=bad.stack, counters=bad.counters))
        kept = {key: value for key, value in (fault["launch"] or {}).items() if key not in _PLACE_KEYS}
        fault["launch"] = cast("LaunchResult", {**facts, **kept})


_PLACE_KEYS = ("function", "file", "line", "stack", "counters")
