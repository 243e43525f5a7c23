"""Finds where on a thread's path a variable was last assigned.

The source gives the lines that assign it, and the path gives the one that ran last. So this works with no debug
information about variables. Where a line holds both a condition and the assignment, the branch around the assignment
tells whether that ran.
"""

from __future__ import annotations

from typing import Container, Iterable, NamedTuple, Sequence, Tuple

from ...binary.names import file_name
from ...model.errors import InputError, UnavailableError
from ...model.reports import Frame
from ...model.stops import AssignmentDoubt
from ...sass.blocks import Block, Stretch
from ...source.tree import Assignment
from ..variables.evaluator import Scope
from .thread_path import Moment, Position, ThreadPath

_Part = Tuple[int, Stretch]  # with the number of its block


class Assigned(NamedTuple):
    moments: list[Moment]  #: those of the line, in order
    line: int
    doubt: AssignmentDoubt | None


def find(path: ThreadPath, position: Position, innermost: Scope, name: str) -> Assigned:
    """Return the last assignment before a position, or else the call that passed the variable."""
    scope, assignments = _variable(innermost, name)
    file, lines = scope.frame.file, {line for each in assignments for line in each.lines}
    on_line = {line: [each for each in assignments if line in each.lines] for line in lines}
    conditional = (line for line in lines if all(each.is_conditional for each in on_line[line]))
    guarded = {line: _guarded_parts(path.blocks, file, line) for line in conditional}
    stretches = [part for line in lines for part in guarded.get(line) or _parts_on(path.blocks, file, line)]
    if found := path.latest(stretches, _start_of_statement(path, position, file, lines)):
        line = _line_among(path.frames_at(found), file, lines) or 0
        doubt = _doubt(path, file, assignments, on_line[line], guarded.get(line))
        return Assigned(_turn_before(path, found, file, line), line, doubt)
    if scope.is_parameter(name) and not scope.is_kernel:
        caller = scope.snapshot.frames[scope.depth + 1]
        if found := path.latest(_parts_on(path.blocks, caller.file, caller.line or 0), position):
            return Assigned(_turn_before(path, found, caller.file, caller.line or 0), caller.line or 0, None)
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


def _line_among(frames: Iterable[Frame], file: str | None, lines: Container[int | None]) -> int | None:
    name = file_name(file or "")
    return next((frame.line for frame in frames if frame.line in lines and file_name(frame.file or "") == name), None)


def _start_of_statement(path: ThreadPath, position: Position, file: str | None, lines: set[int]) -> Position:
    """Return where the assignment that a position is in began, since it hasn't assigned anything yet."""
    line = _line_among(path.frames_at(position), file, lines)
    turn = _turn_before(path, position, file, line) if line else []
    return turn[0].position if turn else position


def _turn_before(path: ThreadPath, position: Position, file: str | None, line: int) -> list[Moment]:
    """Return the moments on a line that lead up to a position, in order. Of a loop, that is only the last turn."""
    turn: list[Moment] = []
    seen: set[tuple[int, int]] = set()
    for moment in filter(path.line_of, path.before(position)):
        place = moment.block.section, moment.stretch.start
        if not _line_among(moment.frames, file, {line}) or (place in seen and not moment.depth):
            break
        turn.append(moment)
        seen.add(place)
    return turn[::-1]


def _parts_on(blocks: Sequence[Block], file: str | None, line: int, steering: bool = False) -> list[_Part]:
    parts = ((number, part) for number, block in enumerate(blocks) for part in block.stretches)
    return [(n, part) for n, part in parts if _line_among(part.frames, file, {line}) and (steering or part.does_work)]


def _guarded_parts(blocks: Sequence[Block], file: str | None, line: int) -> list[_Part]:
    """Return, for each copy of a line, its last stretch that a branch on the same line can skip."""
    working = _parts_on(blocks, file, line)
    parts = [(number, part) for number, part in working if part.is_predicated]
    for number, last in ((n, part.instructions[-1]) for n, part in _parts_on(blocks, file, line, steering=True)):
        if last.opcode == "BRA" and last.predicate and last.target:
            alongside = ((n, part) for n, part in working if blocks[n].section == blocks[number].section)
            parts += [(n, part) for n, part in alongside if last.offset < part.start < last.target][-1:]
    return parts


def _doubt(
    path: ThreadPath,
    file: str | None,
    assignments: Sequence[Assignment],
    on_line: Sequence[Assignment],
    guarded: list[_Part] | None,
) -> AssignmentDoubt | None:
    if not any(each.is_certain for each in on_line):
        return AssignmentDoubt.MAY_ASSIGN
    if guarded is not None and not guarded:
        return AssignmentDoubt.NO_BRANCH
    frames = {frame for block in path.blocks for part in block.stretches for frame in part.frames}
    others = (each for each in assignments if each not in on_line and not each.is_declaration)
    is_folded = any(not _line_among(frames, file, each.lines) for each in others)
    return AssignmentDoubt.FOLDED if is_folded else None
