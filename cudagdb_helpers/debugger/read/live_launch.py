"""Captures the launch that the debugger has stopped, by reading its memory through the debugger.

The journal knows the launch's buffers. With no journal, each pointer is taken to reach as far as memory can be read.
"""

from __future__ import annotations

import shutil
from array import array
from pathlib import Path
from typing import Iterable, Sequence

from ...binary import elf
from ...binary.cubin import Cubin
from ...binary.unloading import unloaded
from ...capture.archive import npy_header
from ...capture.reach import JobMemory, Reached
from ...capture.replay import JOURNAL, Replay
from ...diagnosis.variables.snapshot import WarpSnapshot
from ...model.blocks import merged
from ...model.captures import PAGE, Capture, CapturedLaunch, Piece, Variable
from ...model.errors import UnavailableError, tolerated
from ...model.memory import is_device_pointer
from ...model.reports import Allocation
from ...recorder.timeline import Timeline
from ..gdb_api.calls import DebuggerError
from ..gdb_api.lanes import dimensions, read_global
from ..process import Process

MAX_BYTES = 1 << 30
_SEARCHED = 64 << 10  # bytes of each array, for pointers
_CLUSTER_SIZE = 4  # the driver's id for this attribute of a launch


def capture(process: Process, snapshot: WarpSnapshot, folder: Path) -> Replay:
    """Write the launch of the warp in focus into a folder, or raise UnavailableError."""
    if snapshot.code is None or snapshot.kernel is None or not snapshot.kernel.is_kernel:
        raise UnavailableError(snapshot.no_code or "the kernel that this thread is in is not known")
    cubin, timeline, launches = snapshot.code.cubin, process.timeline(), process.launches()
    symbols = [symbol for symbol in _variables(cubin) if symbol.value and symbol.size <= MAX_BYTES]
    values = {Allocation(symbol.value, symbol.size): read_global(symbol.value, symbol.size) for symbol in symbols}
    arguments = _arguments(snapshot)
    if timeline and launches:
        memory = JobMemory(timeline, launches[-1].sequence)
        reached = memory.reached_by(launches[-1], [*values.values()], lambda _, part: read_global(*part), _SEARCHED)
    else:
        reached = _readable_from([arguments, *values.values()], snapshot)
    patch = process.modules.patch_of(cubin)
    module = patch.original if patch else unloaded(cubin, {block.start: data for block, data in values.items()})
    (folder / "module-own.cubin").write_bytes(module.image)
    variables = [Variable(s.name, _save(folder, "variable", b, d)) for s, (b, d) in zip(symbols, values.items())]
    sequence, node = _place_in(timeline, process) if timeline and len(launches) == 1 else (0, 0)
    launch = CapturedLaunch(
        sequence, node, snapshot.kernel.name, "module-own.cubin", snapshot.grid, snapshot.block_size,
        launches[-1].shared if launches else _dynamic_shared(snapshot),
        launches[-1].attributes if launches else _cluster(), arguments, *reached, tuple(variables),
    )  # fmt: skip
    if timeline:
        shutil.copyfile(timeline.path, folder / JOURNAL)
    pieces = [Piece(block, _save(folder, "memory", block, read_global(*block))) for block in _fitting(reached.arrays)]
    host = tuple(snapshot.memory.host)
    return Replay(folder, Capture((launch,), cubin.architecture, None, True, pieces=tuple(pieces), host=host))


def _variables(cubin: Cubin) -> list[elf.Symbol]:
    """Return the `__device__` and `__constant__` variables, without the table of a gate."""
    constants = [symbol for symbol in cubin.symbols if symbol.section == cubin.elf.find(".nv.constant3")]
    named = (symbol for symbol in (*cubin.variables(), *constants) if not symbol.name.startswith("__cudafault"))
    return list({symbol.value: symbol for symbol in named if symbol.size and is_device_pointer(symbol.value)}.values())


def _arguments(snapshot: WarpSnapshot) -> bytes:
    if not snapshot.parameters:
        return b""
    start, end = snapshot.parameters[0].address, snapshot.parameters[-1].address + snapshot.parameters[-1].size
    return b"".join(snapshot.focus.constant(at).to_bytes(4, "little") for at in range(start, end, 4))[: end - start]


def _place_in(timeline: Timeline, process: Process) -> tuple[int, int]:
    (launch,) = process.launches()
    return launch.sequence, timeline.launches_at(launch.sequence).index(launch)


def _dynamic_shared(snapshot: WarpSnapshot) -> int:
    assert snapshot.code and snapshot.kernel
    return max((snapshot.shared_size or 0) - snapshot.code.cubin.static_shared_size(snapshot.kernel), 0)


def _cluster() -> tuple[tuple[int, ...], ...]:
    with tolerated(DebuggerError):
        if max(size := dimensions("clusterDim")) > 1:
            return ((_CLUSTER_SIZE, *size),)
    return ()


def _readable_from(values: Sequence[bytes], snapshot: WarpSnapshot) -> Reached:
    pointers = [word for data in values for word in _pointers_in(data)]
    pages: set[int] = set()
    for pointer in pointers:  # it grows as tables are found
        first = page = pointer - pointer % PAGE
        while page not in pages and len(pages) * PAGE < 4 * MAX_BYTES and snapshot.memory.readable(page):
            pages.add(page)
            page += PAGE
        if page > first:
            start = pointer - pointer % 8
            table = _pointers_in(read_global(start, min(_SEARCHED, page - start)))
            pointers += [word for word in table if word >> 40 == pointer >> 40]
    blocks = [Allocation(page, PAGE) for page in pages]
    return Reached(tuple(merged(blocks)), tuple(sorted(blocks, key=lambda block: _distance(block, pointers))))


def _distance(page: Allocation, pointers: Iterable[int]) -> int:
    return min(page.end - pointer for pointer in pointers if pointer < page.end)


def _pointers_in(data: bytes) -> list[int]:
    return list(filter(is_device_pointer, dict.fromkeys(array("Q", data[: len(data) - len(data) % 8]))))


def _fitting(arrays: Iterable[Allocation]) -> list[Allocation]:
    """Return whole arrays for as long as they fit, the smallest first, since those decide where a thread goes."""
    kept, room = [], MAX_BYTES
    for block in sorted(arrays, key=lambda block: block.size):
        kept.append(block if block.size <= room else block._replace(size=PAGE))
        room -= kept[-1].size
    return kept


def _save(folder: Path, kind: str, block: Allocation, data: bytes) -> str:
    name = f"{kind}-{block.start:x}-{block.size}.npy"
    with (folder / name).open("wb") as file:
        file.writelines((npy_header(len(data)), data))
    return name
