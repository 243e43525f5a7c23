"""Runs captured launches with no tool on them, to learn which of them faults and what it writes."""

import subprocess
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ...capture import script
from ...capture.replay import Replay, link_replayer
from ...model.captures import CapturedLaunch, SharedPages
from ...model.events import ILLEGAL_ADDRESS, INVALID_ADDRESS_SPACE
from ...model.reports import Allocation
from .memory import HeldMemory

_SECONDS = 30  # after which a kernel is taken to wait for another, which a replay doesn't have
_LARGEST_CLONE, _COMPARED_BYTES = 256 << 20, 16 << 20
_MAX_RESTARTS = 4


def run(replay: Replay, launches: Sequence[CapturedLaunch], in_place: Collection[SharedPages] = ()) -> str:
    """Run the launches in one process until one faults, and return what was printed on standard error."""
    with tempfile.TemporaryDirectory(dir=replay.folder) as folder, tempfile.TemporaryFile() as output:
        for file in (file for file in replay.folder.iterdir() if file.name.startswith(("module-", "variable-"))):
            Path(folder, file.name).symlink_to(file)
        program = link_replayer(Path(folder), script.text_for(replay.capture, launches, replay.source, in_place))
        try:
            subprocess.run(
                [program], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=output, timeout=_SECONDS,
                pass_fds=replay.descriptors,
            )  # fmt: skip
        except subprocess.TimeoutExpired:
            output.write(f"\nreplay: the kernel had not ended after {_SECONDS} s\n".encode())
        output.seek(0)
        return output.read().decode(errors="replace")


def is_same_fault(replayed: int | None, jobs: int | None) -> bool:
    """Allow for a wild address that fell into a window on shared or local memory, which each process puts elsewhere."""
    return replayed == jobs or {replayed, jobs} == {ILLEGAL_ADDRESS, INVALID_ADDRESS_SPACE}


def faulting(replay: Replay, launches: Sequence[CapturedLaunch], error: int | None) -> Iterator[int]:
    """Yield the place of each launch that has this fault when it runs by itself."""
    start = 0
    for _ in range(_MAX_RESTARTS):
        if start >= len(launches):
            return
        replayed = script.read_output(run(replay, launches[start:]))
        start += replayed.finished + 1
        if is_same_fault(replayed.error, error):
            yield start - 1


def run_and_compare(replay: Replay, memory: HeldMemory) -> tuple[str, list[Allocation]]:
    """Run the capture's launch, and return its output and the arrays whose first bytes it has changed."""
    launch = replay.capture.launch
    originals = script.pages_of(launch, replay.source)
    clones = [memory.clone(pages) for pages in originals if pages.block.size <= _LARGEST_CLONE]
    pages = [*clones, *(pages for pages in originals if pages.block.size > _LARGEST_CLONE)]
    try:
        output = run(Replay(replay.folder, replay.capture, replay.source._replace(pages=pages)), [launch], clones)
        starts = {array: array._replace(size=min(array.size, _COMPARED_BYTES)) for array in launch.arrays}
        return output, [a for a, start in starts.items() if [*memory.read(start)] != [*memory.read(start, pages)]]
    finally:
        for clone in clones:
            memory.release(clone)


def run_in_turn(replay: Replay, launches: Sequence[CapturedLaunch]) -> script.Replayed:
    """Run the launches on the held memory itself, so that each sees what those before it wrote."""
    return script.read_output(run(replay, launches, replay.source.pages))
