"""Writes launch.txt, which tells the replayer what to do, and reads what the replayer says. See replayer.c."""

from __future__ import annotations

import re
from typing import Collection, Iterator, NamedTuple, Sequence

from ..model.blocks import merged, overlap
from ..model.captures import PAGE, Capture, CapturedLaunch, SharedPages
from ..model.reports import Allocation

NAME = "launch.txt"
_RESERVATION = 32 << 20  # the driver heeds a wish for an address only at a multiple of this
_SAID = re.compile(
    r"^replay: (?:(the kernel ran to its end)|the kernel faulted with error (\d+).*|(.*))$", re.MULTILINE
)


class Source(NamedTuple):
    """Says where a capture's memory is, if that is still on a GPU and not in files."""

    uuid: str = "any"
    pages: Sequence[SharedPages] = ()


class Replayed(NamedTuple):
    """Holds what a run of the replayer reported."""

    finished: int  #: how many kernels ran to their ends
    error: int | None  #: the fault of the next one
    problem: str | None  #: why the next one could not be set up


def pages_of(launch: CapturedLaunch, source: Source) -> list[SharedPages]:
    return [pages for pages in source.pages if any(overlap(pages.block, buffer) for buffer in launch.buffers)]


def text_for(
    capture: Capture, launches: Sequence[CapturedLaunch], source: Source, in_place: Collection[SharedPages] = ()
) -> str:
    """Return a script that runs each launch on the memory as it was captured. Only `in_place` pages keep changes."""
    lines = _opening(capture, launches, source)
    for number, launch in enumerate(launches):
        if number:
            lines.append("unmap")
        lines += _memory_lines(capture, launch, source, in_place)
        if not number or launch.module != launches[number - 1].module:
            lines.append(f"module {launch.module}")
        lines += launch_lines(launch)
    return "\n".join([*lines, ""])


def setting_up(capture: Capture, launch: CapturedLaunch, source: Source) -> list[str]:
    """Return the lines that give a launch its GPU and its memory."""
    return [*_opening(capture, [launch], source), *_memory_lines(capture, launch, source, ())]


def scratch_lines(block: Allocation) -> list[str]:
    """Return the lines that map zeroed memory for a patched kernel's own use."""
    return [f"reserve {block.start} {_RESERVATION}", f"map {block.start} {block.size}"]


def _opening(capture: Capture, launches: Sequence[CapturedLaunch], source: Source) -> list[str]:
    blocks = [buffer for launch in launches for buffer in launch.buffers]
    blocks += [pages.block for launch in launches for pages in pages_of(launch, source)]
    reservations = (f"reserve {block.start:#x} {block.size:#x}" for block in merged(blocks, _RESERVATION))
    return [f"needs {capture.architecture} {source.uuid}", *reservations]


def _memory_lines(
    capture: Capture, launch: CapturedLaunch, source: Source, in_place: Collection[SharedPages]
) -> Iterator[str]:
    for pages in pages_of(launch, source):
        command = "adopt" if pages in in_place else "copy"
        yield f"{command} {pages.block.start:#x} {pages.block.size:#x} {pages.descriptor}"
    mapped = [] if source.pages else merged(launch.buffers, PAGE)
    yield from (f"map {block.start:#x} {block.size:#x}" for block in mapped)
    pieces = (piece for piece in capture.pieces if any(block.holds(*piece.block) for block in mapped))
    yield from (f"fill {piece.block.start:#x} {piece.file}" for piece in pieces)
    yield from (f"buffer {buffer.start:#x} {buffer.size:#x}" for buffer in launch.buffers)


def launch_lines(launch: CapturedLaunch) -> Iterator[str]:
    yield from (f"variable {variable.name} {variable.file}" for variable in launch.variables)
    yield from (f"attribute {' '.join(map(str, attribute))}" for attribute in launch.attributes)
    sizes = " ".join(map(str, (*launch.grid, *launch.block_size, launch.shared)))
    yield f"launch {launch.kernel} {sizes} 0x{launch.arguments.hex()}"


def read_output(output: str) -> Replayed:
    said = _SAID.findall(output)
    error = next((int(code) for _, code, _ in said if code), None)
    return Replayed(sum(bool(row[0]) for row in said), error, next((row[2] for row in said if row[2]), None))
