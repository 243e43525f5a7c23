"""Walks the path that a thread took, backwards by lines and forwards by instructions.

The log has only the blocks that the thread entered. All else follows from the code: the lines in each block, and the
calls that it was in. A library's code counts as a part of the user's line that called it.
"""

from __future__ import annotations

import itertools
from array import array
from typing import Callable, Iterable, Iterator, NamedTuple, Sequence

from ...binary.cubin import Cubin, Function
from ...model.reports import Frame
from ...sass.blocks import Block, Stretch
from ...sass.gate.path_log import EntryKind
from ...sass.instruction import SIZE

_MAX_LOOKED_AHEAD = 2000


class Position(NamedTuple):
    """Names one execution of an instruction. A later one compares as greater."""

    entry: int  #: the place of its block in the log
    offset: int


class Moment(NamedTuple):
    """Holds one execution of a stretch."""

    entry: int
    block: Block
    stretch: Stretch
    callers: tuple[Frame, ...]  #: of the calls that return before the place that the walk began at
    depth: int  #: how many real calls deeper it is than that place

    @property
    def position(self) -> Position:
        return Position(self.entry, self.stretch.start)

    @property
    def frames(self) -> tuple[Frame, ...]:
        return self.stretch.frames + self.callers


class _Call(NamedTuple):
    caller: Function | None
    frames: tuple[Frame, ...]  #: of the call, and of those around it


class ThreadPath:
    def __init__(
        self, cubin: Cubin, blocks: Sequence[Block], entries: array[int], offset: int, is_own: Callable[[Frame], bool]
    ) -> None:
        """The log ends at the stop, which is at `offset` in its last block."""
        self.blocks, self._entries, self._is_own = blocks, entries, is_own
        self._functions = [cubin.function_at(block.section, block.start) for block in blocks]
        self._lines: dict[tuple[Frame, ...], tuple[Frame, ...]] = {}
        self.end = Position(self._block_entry(len(entries) - 1), offset)

    def _block_entry(self, at: int) -> int:
        """Return the place of the last block in the log up to this place, or -1."""
        while at >= 0 and EntryKind.split(self._entries[at])[0] != EntryKind.BLOCK:
            at -= 1
        return at

    def _has_run(self, entry: int, stretch: Stretch) -> bool:
        later = (self._entries[at] for at in range(entry + 1, len(self._entries)))
        marks = itertools.takewhile(lambda value: EntryKind.split(value)[0] != EntryKind.BLOCK, later)
        return EntryKind.PREDICATED.entry(stretch.start) in marks

    def block_at(self, position: Position) -> Block:
        return self.blocks[EntryKind.split(self._entries[position.entry])[1]]

    def frames_at(self, position: Position) -> tuple[Frame, ...]:
        return next(each.frames for each in self.block_at(position).stretches[::-1] if each.start <= position.offset)

    def passes(self, position: Position) -> int:
        """Return which execution of its instruction a position is, counted from 1."""
        return self._entries[: position.entry + 1].count(self._entries[position.entry])

    def before(self, position: Position, skips_turns: bool = False) -> Iterator[Moment]:
        """Yield each stretch that the thread had begun before a position, the latest first.

        With `skips_turns`, most turns of a loop that stays on one line are left out.
        """
        calls: list[_Call] = []
        on_line: dict[int, int] = {}  # the place in the log of each block that has run wholly on the current line
        entry, returned_from, later = position.entry, 0, None
        line: tuple[Frame, ...] = ()
        while entry >= 0:
            number = EntryKind.split(self._entries[entry])[1]
            returned_from += later is not None and self._cross(number, later, calls)
            block, callers = self.blocks[number], calls[-1].frames if calls else ()
            line_after = line
            for stretch in reversed(block.stretches):
                has_begun = entry < position.entry or stretch.start < position.offset
                if has_begun and (not stretch.is_predicated or self._has_run(entry, stretch)):
                    yield (moment := Moment(entry, block, stretch, callers, len(calls) - returned_from))
                    if (own := self.line_of(moment)) and own != line:
                        line, line_after, on_line = own, (), {}
            if skips_turns and number in on_line:
                entry, on_line = self._first_turn(entry, on_line[number]), {}
            if line_after and entry < position.entry:
                on_line[number] = entry
            entry, later = self._block_entry(entry - 1), number

    def _first_turn(self, start: int, end: int) -> int:
        """Return the earliest place of a turn's first block from which the log holds only what that turn does."""
        earlier, turn = self._entries[:start], set(self._entries[start:end])
        since = start - len(list(itertools.takewhile(turn.__contains__, reversed(earlier))))
        return since + self._entries[since : start + 1].index(self._entries[start])

    def latest(self, stretches: Iterable[tuple[int, Stretch]], position: Position) -> Position | None:
        """Return a position just inside the last of these stretches to begin before another. Each has its block."""
        log, found = self._entries[: position.entry + 1].tobytes(), []
        for number, stretch in stretches:
            wanted, end = array("I", [EntryKind.BLOCK.entry(number)]).tobytes(), len(log)
            while (at := log.rfind(wanted, 0, end)) >= 0:
                begun, end = Position(at // len(wanted), stretch.start), at + len(wanted) - 1
                if (
                    not at % len(wanted)
                    and begun < position
                    and (not stretch.is_predicated or self._has_run(begun.entry, stretch))
                ):
                    found.append(begun._replace(offset=stretch.start + 1))
                    break
        return max(found, default=None)

    def _cross(self, earlier: int, later: int, calls: list[_Call]) -> bool:
        """Go back over any call or return between two blocks. Return whether that leaves a call that was under way."""
        last, callee, function = self.blocks[earlier].last, self._functions[earlier], self._functions[later]
        is_other = callee != function
        if function and self.blocks[later].start == function.start and (is_other or last.opcode == "CALL"):
            if calls and calls[-1].caller == callee:
                calls.pop()
                return False
            return not calls and last.opcode == "CALL"
        if is_other or (last.opcode == "RET" and last.offset + SIZE != self.blocks[later].start):
            call = self.blocks[later - 1].stretches[-1].frames
            calls.append(_Call(function, call + (calls[-1].frames if calls else ())))
        return False

    def _own(self, frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
        if frames not in self._lines:
            self._lines[frames] = tuple(frame._replace(function=None) for frame in frames if self._is_own(frame))
        return self._lines[frames]

    def line_of(self, moment: Moment) -> tuple[Frame, ...]:
        """Return the user's frames, which two moments share if they are one step. One that only steers has none."""
        return self._own(moment.frames) if moment.stretch.does_work else ()

    def lines_before(self, position: Position) -> Iterator[list[Moment]]:
        """Yield the moments of each earlier line, the latest line first. The position's own line is left out."""
        with_lines = filter(self.line_of, self.before(position, skips_turns=True))
        current = self._own(self.frames_at(position))
        for n, (line, moments) in enumerate(itertools.groupby(with_lines, self.line_of)):
            if n or (current and line != current):
                yield list(moments)[::-1]

    def after(self, position: Position, section: int, offset: int) -> Position | None:
        """Return the next execution of an instruction, if that comes by the path's end."""
        number = next((n for n, block in enumerate(self.blocks) if block.holds(section, offset)), -1)
        first, wanted = position.entry + (offset <= position.offset), EntryKind.BLOCK.entry(number)
        if number < 0 or wanted not in (rest := self._entries[first:]):
            return None
        found = Position(first + rest.index(wanted), offset)
        return found if found <= self.end else None

    def ends_on_line_of(self, position: Position) -> bool:
        """Return whether all the rest of the path is on a position's line, or in calls that this line makes."""
        moments = self.before(self.end._replace(offset=self.end.offset + 1), skips_turns=True)
        later = itertools.takewhile(lambda moment: moment.position > position, moments)
        line, rest = self._own(self.frames_at(position)), list(itertools.islice(later, _MAX_LOOKED_AHEAD))
        depth = min((moment.depth for moment in rest), default=0)
        lines = {self.line_of(moment)[-len(line) :] for moment in rest if moment.depth == depth}
        return bool(line) and position < self.end and len(rest) < _MAX_LOOKED_AHEAD and lines <= {line, ()}
