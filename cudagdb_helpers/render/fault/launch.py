"""Lays out a fault's launch, buffer and root cause. It reads a result's JSON, which may be a saved one."""

from __future__ import annotations

import shlex
from typing import List, Optional, Sequence, Tuple

from ...binary.names import short_name
from ...model.kinds import RootCauseKind
from ...model.results import FaultResult, Json, LaunchResult
from ..words import coords, host_place, joined, tensor_type, when

PRIVATE = "That file holds your program's data, so only you can read it."
_FRAMES_SHOWN, _RANKS_SHOWN = 3, 16
#: Headings, each with its lines. Empty lines are not shown, nor is a heading that has no others.
Rows = List[Tuple[str, Sequence[Optional[str]]]]


class Unbroken(str):
    """Marks a line that is to be pasted, and so must not be wrapped."""


def replay_command(path: str) -> str:
    return f"cudafault replay {shlex.quote(path)}"


def context_rows(fault: FaultResult) -> Rows:
    """Return the rows that go under a fault. Older saved results lack some of the keys."""
    launch, process, diagnosis = fault["launch"], fault.get("process"), fault["diagnosis"]
    buffer, cause, ranks = diagnosis.get("buffer") or {}, diagnosis.get("root"), fault.get("ranks", [])
    capture = fault.get("capture")
    made_by = when(buffer.get("made_by") and not buffer.get("name"), f", by {buffer.get('made_by')}")
    more = when(len(ranks) > _RANKS_SHOWN, f" and {len(ranks) - _RANKS_SHOWN:,} more")
    origin = (
        [when(cause["kind"] != RootCauseKind.WRONG_TYPE, cause["summary"]), *cause.get("details", [])] if cause else []
    )
    return [
        ("launched", [*_launched(launch, _FRAMES_SHOWN), *_oddities(launch)] if launch else []),
        ("test", [process["test"]] if process else []),
        ("ranks", [", ".join(ranks[:_RANKS_SHOWN]) + more]),
        ("allocated", [buffer.get("allocated") and host_place(buffer["allocated"]) + made_by]),
        ("freed", [buffer.get("freed") and host_place(buffer["freed"])]),
        ("origin", origin),
        ("origin", diagnosis.get("candidates") or []),
        ("replay", [Unbroken(replay_command(capture)), PRIVATE] if capture else []),
    ]


def launch_rows(result: Json) -> Rows:
    """Return the rows of `fault launch`, which shows all that is known of the launch."""
    launch, process = result["launch"], result["process"]
    rank = when(result["rank"], f", rank {result['rank']}")
    sizes = [f"{key.partition('_')[0]} {coords(launch[key])}" for key in ("grid", "block_size") if launch.get(key)]
    if launch.get("shared") is not None:
        sizes.append(f"{launch['shared']:,} bytes of dynamic shared memory")
    arguments = [_argument(number, argument) for number, argument in enumerate(launch.get("arguments") or (), 1)]
    return [
        ("kernel", [result["kernel"] and short_name(result["kernel"])]),
        ("launched", _launched(launch, None)),
        ("process", [process and f"{process['pid']}{rank}: {' '.join(process['command'])}"]),
        ("test", [process and process["test"]]),
        ("stream", [launch.get("stream")]),
        ("sizes", [", ".join(sizes)]),
        ("arguments", arguments + _oddities(launch)),
    ]


def _launched(launch: LaunchResult, most_frames: int | None) -> list[str]:
    counters = ", ".join(f"{name} = {value}" for name, value in (launch.get("counters") or {}).items())
    stack, counters = "  <-  ".join(_places(launch)[:most_frames]), when(counters, f" ({counters})")
    which = f"launch {launch['number']:,} of this kernel" if launch.get("number") else ""
    if graph := launch.get("graph"):
        replay = f"replay {graph['replay']:,}" if graph["replay"] else "a replay"
        replayed = f", from {host_place(graph['replayed'])}" if graph["replayed"] else ""
        captured = when(stack and "stack" in launch, f"captured at {stack}")  # a log's own frame is the replay's
        return [f"in {replay} of a graph{replayed}{counters}", captured, which]
    return [*_in_backward_pass(launch, stack + counters), which]


def _places(launch: LaunchResult) -> list[str]:
    """Return the launch's own place, which is its innermost frame with a line, and then that frame's callers."""
    if not (launch["file"] or launch["function"]):
        return []
    places, own = [host_place(frame) for frame in launch.get("stack") or ()], host_place(launch)
    return places[places.index(own) :] if own in places else [own, *places[1:]]


def _in_backward_pass(launch: LaunchResult, stack: str) -> list[str]:
    """Put a backward pass around the frames of a launch, which are the forward call's if it has none of its own."""
    forward, backward = launch.get("forward"), launch.get("backward")
    is_own = not forward or (forward["file"], forward["line"]) != (launch["file"], launch["line"])
    of = forward and f"in the backward pass of {host_place(forward) if is_own else stack}"
    return [when(is_own, stack), of or "", f"by backward() at {host_place(backward)}" if backward else ""]


def _oddities(launch: LaunchResult) -> list[str]:
    """Return one remark for each odd value among the arguments. A stride that equals an odd size adds nothing."""
    odd = [argument for argument in launch.get("arguments") or () if argument.get("remark")]
    remarks: dict[object, str] = {}
    for argument in sorted(odd, key=lambda argument: "stride" in (argument["name"] or "")):
        remarks.setdefault(argument["value"], argument["remark"])
    return list(remarks.values())


def _argument(number: int, argument: Json) -> str:
    name, buffer = argument["name"] or f"argument {number}", argument["buffer"]
    text = f"{name}: {argument['size']} bytes" if argument["value"] is None else f"{name} = {argument['value']}"
    if buffer:
        tensor = joined(" ", buffer["name"], buffer["dtype"] and tensor_type(buffer["dtype"], buffer["shape"]))
        text += f": {tensor}" if tensor else f": byte {argument['offset']:,} of {buffer['size']:,}"
        text += f", allocated at {host_place(buffer['allocated'])}" if buffer["allocated"] else ""
    return text
