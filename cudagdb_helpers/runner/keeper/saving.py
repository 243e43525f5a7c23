"""Writes a held launch into a `.launch` file, within a limit on the bytes of memory that it holds.

Whole arrays go in for as long as they fit, the smallest first, since those hold the indices and the pointers that
decide where a kernel goes. Of a larger one the file gets only the first page, and those that the fault has read.
"""

from collections.abc import Iterable
from dataclasses import replace

from ...capture import archive
from ...capture.replay import ASSERTS, JOURNAL, Replay
from ...model.blocks import merged, overlap
from ...model.captures import PAGE, CapturedLaunch, Piece
from ...model.reports import Allocation
from ...recorder import versions
from .memory import HeldMemory
from .messages import Conclusion

_SHARE_FOR_PAGES = 16  # this fraction of the limit is left for the parts of large arrays
_LARGEST_EXTRA_MODULE = 8 << 20


class Saver:
    def __init__(self, replay: Replay, memory: HeldMemory, writer: archive.Writer, limit: int) -> None:
        """Write all that doesn't depend on the live stop."""
        self._replay, self._memory, self._writer, self._room = replay, memory, writer, limit
        self._pieces: list[Piece] = []
        launch, *writers = replay.capture.launches
        self._add(launch.arrays, spare=limit // _SHARE_FOR_PAGES)
        self._launches = [launch, *(each for each in writers if self._add_whole(each, limit // _SHARE_FOR_PAGES))]
        names = {file for each in self._launches for file in (each.module, *(part.file for part in each.variables))}
        versions.save(replay.folder, versions.of_this_machine(journals=[str(replay.folder / JOURNAL)]))
        for path in (replay.folder / name for name in (*sorted(names), JOURNAL, ASSERTS, versions.FILE)):
            if path.exists():
                writer.add_file(path)

    def _missing(self, blocks: Iterable[Allocation]) -> list[Allocation]:
        held = merged(piece.block for piece in self._pieces)
        return [block for block in blocks if not any(part.holds(*block) for part in held)]

    def _add(self, blocks: Iterable[Allocation], spare: int = 0) -> None:
        for block in sorted(self._missing(blocks), key=lambda block: block.size):
            if block.size <= self._room - spare:
                self._pieces.append(Piece(block, f"memory-{block.start:x}-{block.size}.npy"))
                self._writer.add_array(self._pieces[-1].file, block.size, self._memory.read(block))
                self._room -= block.size

    def _add_whole(self, launch: CapturedLaunch, spare: int) -> bool:
        """Add an earlier launch's arrays, and return whether it was small enough to keep."""
        size, code = sum(block.size for block in self._missing(launch.arrays)), self._replay.folder / launch.module
        if fits := size <= min(spare, self._room - spare) and code.stat().st_size <= _LARGEST_EXTRA_MODULE:
            self._add(launch.arrays)
        return fits

    def finish(self, conclusion: Conclusion) -> int:
        """Complete the file, and return how many bytes of the launch's arrays it lacks."""
        launch = self._launches[0]
        for address in (*conclusion.needed, *(array.start for array in launch.arrays)):
            if self._missing([Allocation(address, 1)]):
                page = Allocation(address - address % PAGE, PAGE)
                self._add(filter(None, (overlap(page, buffer) for buffer in launch.buffers if buffer.holds(address))))
        capture = replace(self._replay.capture, launches=tuple(self._launches), pieces=tuple(self._pieces))
        self._writer.finish(
            replace(capture, site=conclusion.site, nan=conclusion.nan, tool=conclusion.tool), conclusion.result
        )
        return Replay(self._replay.folder, capture).left_out()
