"""Says which threads wait where, as the JSON rows of `waiting` and as their table."""

from __future__ import annotations

from typing import Sequence

from ...model.hangs import Group, HostThread, HostWait, KernelWaits, ThreadGroup, Wait, point_at
from ...model.reports import Frame
from ...model.results import Waiting, frame_result
from ..fault.thread_ranges import region
from ..words import count, place, when

MAX_ROWS = 8
#: Each name can follow "waits at", or stand in a table.
NAMES: dict[str, str] = {
    Wait.ENDLESS_LOOP: "an endless loop",
    Wait.POLL: "a polling loop",
    Wait.GRID: "a grid barrier",
    Wait.MBARRIER: "an mbarrier",
    Wait.NOTHING: "running",
    Wait.CLUSTER: "a cluster barrier",
    Wait.BLOCK: "__syncthreads",
    Wait.WARP: "a warp sync",
    Wait.REJOIN: "the rest of its warp",
    Wait.EARLIER_KERNEL: "the kernel before it",
    Wait.UNKNOWN: "not read",
    HostWait.CUDA: "a CUDA call",
    HostWait.LOCK: "a host lock",
    HostWait.CHILD: "a child process",
    HostWait.PROCESS: "another process",
    HostWait.SIGNAL: "a signal",
    HostWait.OTHER: "host code",
}
_PREPOSITIONS = {
    Wait.NOTHING: "",
    Wait.UNKNOWN: "",
    Wait.POLL: "in ",
    Wait.REJOIN: "waiting for ",
    Wait.EARLIER_KERNEL: "waiting for ",
}


def pattern(group: ThreadGroup) -> str:
    """Return a phrase such as "thread 0 of blocks 6..7"."""
    masks, size = {mask for _, mask in group.masks}, group.block_size
    blocks, union = region("block", {block for block, _ in group.masks}), 0
    for mask in masks:
        union |= mask
    if masks == {(1 << size[0] * size[1] * size[2]) - 1}:
        return f"all of {blocks}"
    threads = region("thread", {point_at(n, size) for n in range(union.bit_length()) if union >> n & 1})
    return f"{threads} of {blocks}" if len(masks) == 1 else f"some of {threads}, in {blocks}"


def at(group: Group) -> str:
    """Return a phrase such as "at __syncthreads (sum.cu:9)"."""
    return _PREPOSITIONS.get(group.wait, "at ") + NAMES[group.wait] + when(group.frame.file, f" ({place(group.frame)})")


def _row(frame: Frame, on: str, threads: int, who: str, rank: str | None) -> Waiting:
    return {"frame": frame_result(frame), "on": on, "threads": threads, "pattern": who, "rank": rank}


def waiting(kernels: Sequence[KernelWaits], rank: str | None = None) -> list[Waiting]:
    groups = (group for kernel in kernels for group in kernel.groups)
    return [_row(group.frame, group.wait.value, group.threads.size, pattern(group.threads), rank) for group in groups]


def host_waiting(threads: Sequence[HostThread], rank: str | None = None) -> list[Waiting]:
    alike: dict[tuple[Frame, HostWait], list[int]] = {}
    for thread in threads:
        named = (frame for frame in (*thread.own, *thread.frames) if frame.function)
        alike.setdefault((next(named, Frame()), thread.wait), []).append(thread.id)
    return [
        _row(frame, wait.value, len(ids), f"host thread {ids[0]}" + when(len(ids) > 1, " and others"), rank)
        for (frame, wait), ids in alike.items()
    ]


def table(rows: Sequence[Waiting], most: int | None = None) -> list[list[str]]:
    has_ranks = len({row.get("rank") for row in rows}) > 1
    cells = [["rank", "threads", "at", "waiting for", "which"]]
    for row in rows[:most]:
        frame = row["frame"]
        where = place(frame) if frame["file"] else (frame["function"] or "?").partition("(")[0][:28]
        name = "nothing" if row["on"] == Wait.NOTHING else NAMES.get(row["on"], row["on"])
        cells.append([row.get("rank") or "?", f"{row['threads']:,}", where, name, row["pattern"] or ""])
    left_out = sum(row["threads"] for row in rows[len(cells) - 1 :])
    more = [[f"and {count(left_out, 'more thread')}: see --json"]] if left_out else []
    return [line if has_ranks else line[1:] for line in cells] + more
