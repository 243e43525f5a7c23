"""Finds where on a thread's path a variable was last assigned.

The source gives the lines that assign it, and the path gives the one that ran last. So this works with no debug
information about variables. Where a line holds both a condition and the assignment, the branch around the assignment
tells whether that ran.
"""

from __future__ import annotations

import itertools
from typing import Iterator, NamedTuple, Sequence

from ...model.errors import InputError, UnavailableError
from ...model.reports import Frame
from ...model.stops import AssignmentDoubt
from ...sass.blocks import Block, Stretch
from ...source.tree import Assignment
from ..variables.evaluator import Scope
from .thread_path import Moment, Position, ThreadPath

_CONTROL = frozenset("BRA BSSY BSYNC NOP WARPSYNC".split())


class Assigned(NamedTuple):
    moments: list[Moment]  #: those of the line, in order
    line: int
    doubt: AssignmentDoubt | None


def find(path: ThreadPath, position: Position, innermost: Scope, name: str) -> Assigned:
    """Return the last assignment before a position, or else the call that passed the variable."""
    scope, assignments = _variable(innermost, name)
    file = scope.frame.file
    for moments in _runs(path, position, file, {line for each in assignments for line in each.lines}):
        line = next(frame.line or 0 for frame in moments[0].frames if _is_in(frame, file, assignments))
        on_line = [each for each in assignments if line in each.lines]
        guarded = _guarded_parts(path.blocks, file, line) if all(each.is_conditional for each in on_line) else None
        if not guarded or any(moment.stretch in guarded for moment in moments):
            return Assigned(moments, line, _doubt(path, file, assignments, on_line, guarded))
    if scope.is_parameter(name) and not scope.is_kernel:
        caller = scope.snapshot.frames[scope.depth + 1]
        for moments in _runs(path, position, caller.file, {caller.line or 0}, is_under_way=True):
            return Assigned(moments, caller.line or 0, None)
    if scope.is_parameter(name):
        raise UnavailableError(f"{name} is a parameter, and this thread has run no line that assigns it")
    raise UnavailableError(f"this thread has run no instruction of a line that assigns {name}")


def _variable(innermost: Scope, name: str) -> tuple[Scope, list[Assignment]]:
    scopes = [innermost.like(depth=depth) for depth in range(innermost.depth, len(innermost.snapshot.frames))]
    for scope in scopes:
        if scope.source and scope.source.changed:
            raise UnavailableError("the source file is not the one that was compiled")
        if scope.source and (assignments := scope.source.assignments(name, scope.position)) is not None:
            return scope, assignments
    if not any(scope.source for scope in scopes):
        raise UnavailableError("the source was not found; `set cudafault source DIR` says where it is")
    raise InputError(f"No local variable {name} is known here. Arrays, members and globals can't be followed.")


def _is_in(frame: Frame, file: str | None, assignments: Sequence[Assignment]) -> bool:
    return _is_same_file(frame.file, file) and any(frame.line in each.lines for each in assignments)


def _is_same_file(first: str | None, second: str | None) -> bool:
    return (first or "").rpartition("/")[2] == (second or "").rpartition("/")[2]


def _is_on(frames: Sequence[Frame], file: str | None, lines: set[int]) -> bool:
    return any(frame.line in lines and _is_same_file(frame.file, file) for frame in frames)


def _runs(
    path: ThreadPath, position: Position, file: str | None, lines: set[int], is_under_way: bool = False
) -> Iterator[list[Moment]]:
    """Yield each time that one of these lines ran, the latest first. Each turn of a loop on one line is a time.

    The one that the position is in hasn't assigned anything yet, and is left out unless `is_under_way`.
    """
    is_current = not is_under_way and _is_on(path.frames_at(position), file, lines)
    with_lines = (moment for moment in path.before(position) if path.line_of(moment.frames))

    def line_in(moment: Moment) -> int | None:
        return next((frame.line for frame in moment.frames if _is_on([frame], file, lines)), None)

    own_line = next((frame.line for frame in path.frames_at(position) if _is_on([frame], file, lines)), None)
    for line, moments in itertools.groupby(with_lines, line_in):
        for turn in _turns(moments) if line else ():
            if not (is_current and line == own_line):
                yield turn
            is_current = False
        is_current = False


def _turns(moments: Iterator[Moment]) -> Iterator[list[Moment]]:
    """Cut moments, which go backwards, wherever the line's own code comes round again."""
    turn: list[Moment] = []
    seen: set[tuple[int, int]] = set()
    for moment in moments:
        place = moment.block.section, moment.stretch.start
        if turn and place in seen and moment.depth <= turn[0].depth:
            yield turn[::-1]
            turn, seen = [], set()
        turn.append(moment)
        seen.add(place)
    yield turn[::-1]


def _guarded_parts(blocks: Sequence[Block], file: str | None, line: int) -> list[Stretch]:
    """Return, for each copy of a line, its last stretch that a branch on the same line can skip."""
    on_line = [(block, part) for block in blocks for part in block.stretches if _is_on(part.frames, file, {line})]
    working = [(block, part) for block, part in on_line if any(op.opcode not in _CONTROL for op in part.instructions)]
    parts = [part for _, part in on_line if part.is_predicated]
    for block, last in ((block, part.instructions[-1]) for block, part in on_line):
        if last.opcode == "BRA" and last.predicate and last.target:
            skipped = [p for b, p in working if b.section == block.section and last.offset < p.start < last.target]
            parts += skipped[-1:]
    return parts


def _doubt(
    path: ThreadPath,
    file: str | None,
    assignments: Sequence[Assignment],
    on_line: Sequence[Assignment],
    guarded: list[Stretch] | None,
) -> AssignmentDoubt | None:
    if not any(each.is_certain for each in on_line):
        return AssignmentDoubt.MAY_ASSIGN
    if guarded is not None and not guarded:
        return AssignmentDoubt.NO_BRANCH
    frames = {frame for block in path.blocks for part in block.stretches for frame in part.frames}
    others = (each for each in assignments if each not in on_line and not each.is_declaration)
    is_folded = any(not _is_on(list(frames), file, set(each.lines)) for each in others)
    return AssignmentDoubt.FOLDED if is_folded else None
