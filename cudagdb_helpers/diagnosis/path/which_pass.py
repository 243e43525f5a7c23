"""Finds a debugger's stop in the logs of a replayed thread's path, by the state that the thread had at the stop."""

from __future__ import annotations

import struct
from array import array
from typing import Iterable, Sequence

from ...binary.cubin import Cubin
from ...model.errors import UnavailableError, tolerated
from ...model.reports import Allocation
from ...sass.blocks import Block
from ...sass.effects import REGISTER, following
from ...sass.gate.path_log import EntryKind, Fingerprint, Score
from ..bounds.classify import STACK_TOP
from ..variables.snapshot import WarpSnapshot

OTHER_PATH = "the launch doesn't take the same path twice: in {}, this thread {}"
_WORD, _MAX_STACK_BYTES = 1 << 32, 256
_FRAMES = 1 << 20  # a pointer into a window lies within this many bytes of its start or of the stack's top


def fingerprint(
    snapshot: WarpSnapshot, section: int, offset: int, blocks: Sequence[Block], windows: Iterable[Allocation]
) -> Fingerprint:
    """Read the thread's registers and its stack. After an exception they have moved on, so none is of use."""
    if snapshot.exception or snapshot.code is None:
        return Fingerprint(section, offset, {})
    lane, registers = snapshot.focus, {}
    written = {name for block in blocks for op in block.instructions for name in op.results}
    for name in sorted(filter(REGISTER.match, written - {"R1"})):
        with tolerated(UnavailableError):
            registers[name] = lane.register(name)
    top = lane.register("R1")
    size, stack = min(max(STACK_TOP - top, 0), _MAX_STACK_BYTES) // 8 * 8, b""
    with tolerated(UnavailableError):
        stack = lane.read(top, size, "local")
    own = [*_addresses_in(snapshot.code.cubin), *(part for window in windows for part in _used_parts(window))]
    portable = {name: value for name, value in registers.items() if not _is_part_of_address(name, registers, own)}
    return Fingerprint(section, offset, portable, top, struct.unpack(f"<{len(stack) // 4}I", stack))


def _addresses_in(cubin: Cubin) -> list[Allocation]:
    """Return where a loaded module's code and variables lie, with as much again around each, for an overrun."""
    placed = [Allocation(symbol.value, symbol.size) for symbol in cubin.symbols if symbol.value >= _WORD]
    return [Allocation(block.start - block.size, 3 * block.size + 1) for block in placed]


def _used_parts(window: Allocation) -> list[Allocation]:
    return [Allocation(window.start, _FRAMES), Allocation(window.start + STACK_TOP - _FRAMES, 2 * _FRAMES)]


def _is_part_of_address(name: str, registers: dict[str, int], ranges: Sequence[Allocation]) -> bool:
    """Return whether a register holds a word of an address that another process would have elsewhere."""
    value, high = registers[name], registers.get(following(name))
    for block in ranges:
        is_low = 0 <= value - block.start % _WORD < block.size and block.start % _WORD >= _FRAMES
        if value == block.start // _WORD or is_low or (high is not None and block.holds(high * _WORD + value)):
            return value >= _FRAMES or high != block.start // _WORD or block.start % _WORD > 0
    return False


def scores_in(entries: Iterable[int]) -> list[Score]:
    """Return the different scores of the passes."""
    parts = map(EntryKind.split, set(entries))
    return [Score.unpacked(value) for kind, value in parts if kind == EntryKind.PASS]


def best_pass(entries: array[int], is_first: bool) -> tuple[int, Score]:
    """Return the place in a log of the pass that is the stop, and its score. `is_first` settles a tie."""
    if not (scores := scores_in(entries)):
        raise UnavailableError(OTHER_PATH.format("a replay", "never comes to this place with the same values"))
    best, entry = min(scores), EntryKind.PASS.entry(min(scores).packed)
    most_equal = min(scores, key=lambda score: (score.differing + score.unwritten, score))
    if best.differing and (best != most_equal or entries.count(entry) > 1):
        raise UnavailableError(OTHER_PATH.format("a replay", "has other values each time that it comes here"))
    if entries.count(entry) > 1 and not is_first:
        raise UnavailableError("the thread comes here several times in the same state, as in a loop that only waits")
    return entries.index(entry), best


def last_pass(entries: array[int], has_faulted: bool) -> tuple[int, Score]:
    """Return the place of the pass that raises an exception, after which the thread logs little or nothing."""
    latest = range(len(entries) - 1, -1 if has_faulted else max(len(entries) - 2, -1), -1)
    place = next((n for n in latest if EntryKind.split(entries[n])[0] == EntryKind.PASS), None)
    if place is None:
        raise UnavailableError(OTHER_PATH.format("a replay", "doesn't fault at this place"))
    return place, Score()


def check_alike(first: array[int], second: array[int]) -> None:
    """Raise UnavailableError unless two logs hold one path. Their scores may differ."""
    passes = EntryKind.PASS.entry(0)
    if first != second and [min(entry, passes) for entry in first] != [min(entry, passes) for entry in second]:
        raise UnavailableError(OTHER_PATH.format("two replays", "takes different branches"))
