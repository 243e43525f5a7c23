"""Walks the path that a thread took, backwards by lines and forwards by instructions.

The log has only the blocks that the thread entered. All else follows from the code: the lines in each block, and the
calls that it was in. A library's code counts as a part of the user's line that called it.
"""

from __future__ import annotations

import itertools
from array import array
from typing import Callable, Iterator, NamedTuple, Sequence

from ...binary.cubin import Cubin, Function
from ...model.reports import Frame
from ...sass.blocks import Block, Stretch
from ...sass.gate.path_log import EntryKind
from ...sass.instruction import SIZE

_MAX_LOOKED_AHEAD = 10_000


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
        self.end = Position(next(self._entered(len(entries) - 1))[0], offset)

    def _entered(self, since: int) -> Iterator[tuple[int, int]]:
        """Yield the place in the log and the number of each block, from this place backwards."""
        for at in range(since, -1, -1):
            kind, value = EntryKind.split(self._entries[at])
            if kind == EntryKind.BLOCK:
                yield at, value

    def _has_run(self, entry: int, stretch: Stretch) -> bool:
        later = (self._entries[at] for at in range(entry + 1, len(self._entries)))
        marks = itertools.takewhile(lambda value: EntryKind.split(value)[0] != EntryKind.BLOCK, later)
        return not stretch.is_predicated or EntryKind.PREDICATED.entry(stretch.start) in marks

    def block_at(self, position: Position) -> Block:
        return self.blocks[EntryKind.split(self._entries[position.entry])[1]]

    def frames_at(self, position: Position) -> tuple[Frame, ...]:
        return next(each.frames for each in self.block_at(position).stretches[::-1] if each.start <= position.offset)

    def passes(self, position: Position) -> int:
        """Return which execution of its instruction a position is, counted from 1."""
        return self._entries[: position.entry + 1].count(self._entries[position.entry])

    def before(self, position: Position) -> Iterator[Moment]:
        """Yield each stretch that the thread had begun before a position, the latest first."""
        calls: list[_Call] = []
        returned_from, later = 0, None
        for entry, number in self._entered(position.entry):
            if later is not None:
                returned_from += self._cross(number, later, calls)
            block, later = self.blocks[number], number
            callers, depth = calls[-1].frames if calls else (), len(calls) - returned_from
            for stretch in reversed(block.stretches):
                if (entry < position.entry or stretch.start < position.offset) and self._has_run(entry, stretch):
                    yield Moment(entry, block, stretch, callers, depth)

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

    def line_of(self, frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
        """Return the user's frames, which two stretches share if they are one step."""
        if frames not in self._lines:
            self._lines[frames] = tuple(frame._replace(function=None) for frame in frames if self._is_own(frame))
        return self._lines[frames]

    def lines_before(self, position: Position) -> Iterator[list[Moment]]:
        """Yield the moments of each earlier line, the latest line first. The position's own line is left out."""
        with_lines = (moment for moment in self.before(position) if self.line_of(moment.frames))
        current = self.line_of(self.frames_at(position))
        for n, (line, moments) in enumerate(itertools.groupby(with_lines, lambda each: self.line_of(each.frames))):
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
        line, moments = (
            self.line_of(self.frames_at(position)),
            self.before(self.end._replace(offset=self.end.offset + 1)),
        )
        rest = list(
            itertools.islice(itertools.takewhile(lambda each: each.position > position, moments), _MAX_LOOKED_AHEAD)
        )
        depth = min((moment.depth for moment in rest), default=0)
        lines = {self.line_of(moment.frames)[-len(line) :] for moment in rest if moment.depth == depth}
        return bool(line) and position < self.end and len(rest) < _MAX_LOOKED_AHEAD and lines <= {line, ()}
