"""The chain of calls that leads to an instruction, which a warp that has raised an exception has left behind."""

from __future__ import annotations

import os
from typing import Iterator

import gdb

from ...binary.names import demangle
from ...diagnosis.variables.snapshot import StackFrame
from ...model.errors import UnavailableError, tolerated
from ...model.kinds import Build
from ...sass.instruction import SIZE
from ..process import Process
from .calls import DebuggerError, contained

_MAX_FRAMES = 32


def gdb_frames() -> Iterator[gdb.Frame]:
    with tolerated(DebuggerError):
        frame: gdb.Frame | None = contained(gdb.newest_frame)
        for _ in range(_MAX_FRAMES):
            if frame is None:
                return
            yield frame
            frame = contained(frame.older)


def leading_to(process: Process, stack: list[gdb.Frame], subject_pc: int) -> list[StackFrame]:
    """gdb's frames where there are variables; the line table's chain of inlined calls where there are none."""
    found, skipped = _left_behind(process, stack, subject_pc)
    for level, frame in list(enumerate(stack))[skipped:]:
        with tolerated(UnavailableError):
            pc = contained(frame.pc)
            is_newest = pc == contained(stack[0].pc)
            chain, build = from_line_table(process, pc - SIZE if not is_newest else pc if found else subject_pc)
            if build != Build.DEBUG:
                found += chain if frame.type() != gdb.INLINE_FRAME else []
            else:
                described = _from_gdb(frame, level, chain)
                found.append(described._replace(line=chain[0].line) if not found and described.file else described)
    return found


def _left_behind(process: Process, stack: list[gdb.Frame], subject_pc: int) -> tuple[list[StackFrame], int]:
    """With -G, the frames of the function that the instruction is in, and how many of gdb's they stand in for.

    Each has variables only if the warp is still in it.
    """
    with tolerated(UnavailableError, IndexError):
        (row, *_), build = from_line_table(process, subject_pc)
        if build != Build.DEBUG or subject_pc == contained(stack[0].pc):
            return [], 0
        levels = {_function_block(contained(frame.block)): n for n, frame in reversed(list(enumerate(stack)))}
        blocks = list(_function_blocks(contained(lambda: gdb.block_for_pc(subject_pc))))
        found, file, line = [], row.file, row.line
        for block in blocks:
            function = block.function
            assert function
            size = row.file_size if file == row.file else 0
            found.append(StackFrame(function.name, file, line, levels.get(_function_block(block)), size))
            file, line = contained(function.symtab.fullname), function.line  # of the call, for an inlined function
        if not found:
            return [row], 0
        return found, 0 if found[-1].level is None else found[-1].level + 1
    return [], 0


def _function_blocks(block: gdb.Block | None) -> Iterator[gdb.Block]:
    """Each inlined function around a place, then the real one."""
    while block:
        if block.function:
            yield block
        block = block.superblock


def _function_block(block: gdb.Block) -> tuple[int, int, str] | None:
    """What tells one copy of a function from all others."""
    return next(((one.start, one.end, str(one.function)) for one in _function_blocks(block)), None)


def from_line_table(process: Process, pc: int) -> tuple[list[StackFrame], str]:
    cubin, section, offset = process.modules.place(pc)
    function = cubin.function_at(section, offset)
    name = demangle(function.name) if function else None
    chain = [
        StackFrame(demangle(row.function) if row.function else name, row.file.path, row.line, None, row.file.size)
        for row in cubin.lines.chain(section, offset)
    ]
    return chain or [StackFrame(name, None, None)], cubin.build


def _from_gdb(frame: gdb.Frame, level: int, chain: list[StackFrame]) -> StackFrame:
    where = contained(frame.find_sal)
    file = contained(where.symtab.fullname) if where.symtab else None
    sizes = (other.file_size for other in chain if os.path.basename(other.file or "") == os.path.basename(file or "?"))
    return StackFrame(contained(frame.name) or chain[-1].function, file, where.line or None, level, next(sizes, 0))
