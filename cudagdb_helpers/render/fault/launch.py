"""The lines about a fault's launch, buffer and root cause. They are made from a result, which may be a saved one."""

from __future__ import annotations

from ...binary.names import short_name
from ...model.kinds import RootKind
from ...model.results import FaultResult, FrameResult, Json, LaunchResult
from ..words import coords, place, tensor_type

_FRAMES_SHOWN, _RANKS_SHOWN = 3, 16


def host_place(frame: FrameResult) -> str:
    function = short_name(frame["function"]) if "(" in (frame["function"] or "") else frame["function"]
    return " in ".join(filter(None, (frame["file"] and place(frame), None if function == "<module>" else function)))


def _origin(launch: LaunchResult, most: int) -> str:
    frames = [launch, *(launch.get("stack") or [])[1:most]] if launch["file"] or launch["function"] else []
    counters = ", ".join(f"{name} = {value}" for name, value in (launch.get("counters") or {}).items())
    return "  <-  ".join(map(host_place, frames)) + f" ({counters})" * bool(counters)


def _launched(launch: LaunchResult, most: int) -> list[str]:
    graph, origin = launch.get("graph"), _origin(launch, most)
    which = [f"launch {launch['number']:,} of this kernel"] if launch.get("number") else []
    if graph:
        replay = f"replay {graph['replay']:,}" if graph["replay"] else "a replay"
        replayed = f", from {host_place(graph['replayed'])}" if graph["replayed"] else ""
        return [f"in {replay} of a graph{replayed}", *[f"captured at {origin}"] * bool(origin), *which]
    return [origin] * bool(origin) + which


def _oddities(launch: LaunchResult) -> list[str]:
    """A stride that equals an odd size is odd for the same reason."""
    odd = [argument for argument in launch.get("arguments") or () if argument.get("remark")]
    odd.sort(key=lambda argument: "stride" in (argument["name"] or ""))
    return [one["remark"] for n, one in enumerate(odd) if all(one["value"] != other["value"] for other in odd[:n])]


def context_rows(fault: FaultResult) -> list[tuple[str, list[str]]]:
    """Each heading with its lines. Results saved before these keys existed have none of them."""
    launch, process, diagnosis = fault["launch"], fault.get("process"), fault["diagnosis"]
    buffer, root, ranks = diagnosis.get("buffer") or {}, diagnosis.get("root"), fault.get("ranks", [])
    more = f" and {len(ranks) - _RANKS_SHOWN:,} more" * (len(ranks) > _RANKS_SHOWN)
    rows = [
        ("launched", _launched(launch, _FRAMES_SHOWN) + _oddities(launch) if launch else []),
        ("test", [process["test"]] if process and process["test"] else []),
        ("ranks", [", ".join(ranks[:_RANKS_SHOWN]) + more] * bool(ranks)),
        *((key, [host_place(buffer[key])]) for key in ("allocated", "freed") if buffer.get(key)),
        ("origin", [root["summary"]] * (root["kind"] != RootKind.WRONG_TYPE) + root.get("details", []) if root else []),
        ("origin", diagnosis.get("candidates") or []),
    ]
    return [row for row in rows if row[1]]


def launch_rows(result: Json) -> list[tuple[str, list[str]]]:
    """For `fault launch`: all that is known."""
    launch, process = result["launch"], result["process"]
    rank = f", rank {result['rank']}" if result["rank"] else ""
    sizes = [
        f"{name} {coords(launch[key])}" for name, key in (("grid", "grid"), ("block", "block_size")) if launch.get(key)
    ]
    sizes += [f"{launch['shared']:,} bytes of dynamic shared memory"] if launch.get("shared") is not None else []
    rows = [
        ("kernel", [short_name(result["kernel"])] * bool(result["kernel"])),
        ("launched", _launched(launch, len(launch.get("stack") or ()))),
        ("process", [f"{process['pid']}{rank}: {' '.join(process['command'])}"] if process else []),
        ("test", [process["test"]] if process and process["test"] else []),
        ("stream", [launch["stream"]] if launch.get("stream") else []),
        ("sizes", [", ".join(sizes)] * bool(sizes)),
        (
            "arguments",
            [_argument(n, one) for n, one in enumerate(launch.get("arguments") or (), 1)] + _oddities(launch),
        ),
    ]
    return [row for row in rows if row[1]]


def _argument(number: int, argument: Json) -> str:
    name, buffer = argument["name"] or f"argument {number}", argument["buffer"]
    text = f"{name}: {argument['size']} bytes" if argument["value"] is None else f"{name} = {argument['value']}"
    if buffer:
        what = " ".join(
            filter(None, (buffer["name"], buffer["dtype"] and tensor_type(buffer["dtype"], buffer["shape"])))
        )
        text += f": {what}" if what else f": byte {argument['offset']:,} of {buffer['size']:,}"
        text += f", allocated at {host_place(buffer['allocated'])}" if buffer["allocated"] else ""
    return text
