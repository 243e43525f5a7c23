"""Rebuilds the chain of calls that leads to an instruction, even after a warp with an exception has moved past it."""

from __future__ import annotations

import os
from typing import Iterator

import gdb

from ...binary.names import demangle
from ...diagnosis.variables.snapshot import StackFrame
from ...model.errors import UnavailableError, tolerated
from ...model.kinds import Build
from ...sass.instruction import SIZE
from ..gdb_api.calls import DebuggerError, contained
from ..process import Process


def gdb_frames(most: int = 32) -> Iterator[gdb.Frame]:
    with tolerated(DebuggerError):
        frame: gdb.Frame | None = contained(gdb.newest_frame)
        for _ in range(most):
            if frame is None:
                return
            yield frame
            frame = contained(frame.older)


def leading_to(process: Process, stack: list[gdb.Frame], site_pc: int) -> list[StackFrame]:
    """Return the frames at the site: gdb's in a -G build, and otherwise the line table's chain of inlined calls."""
    frames, skipped = _frames_moved_past(process, stack, site_pc)
    for level, frame in list(enumerate(stack))[skipped:]:
        with tolerated(UnavailableError):
            pc = contained(frame.pc)
            is_newest = pc == contained(stack[0].pc)
            chain, build = from_line_table(process, pc - SIZE if not is_newest else pc if frames else site_pc)
            if build != Build.DEBUG:
                frames += chain if frame.type() != gdb.INLINE_FRAME else []
            else:
                described = _from_gdb(frame, level, chain)
                frames.append(described._replace(line=chain[0].line) if not frames and described.file else described)
    return frames


def _frames_moved_past(process: Process, stack: list[gdb.Frame], site_pc: int) -> tuple[list[StackFrame], int]:
    """Return the site's frames in a -G build once the warp has moved on, and how many of gdb's frames they replace.

    Each has variables only if the warp is still in it.
    """
    with tolerated(UnavailableError, IndexError):
        (row, *_), build = from_line_table(process, site_pc)
        if build != Build.DEBUG or site_pc == contained(stack[0].pc):
            return [], 0
        levels = {_function_key(contained(frame.block)): n for n, frame in reversed(list(enumerate(stack)))}
        blocks = list(_function_blocks(contained(lambda: gdb.block_for_pc(site_pc))))
        frames, file, line = [], row.file, row.line
        for block in blocks:
            function = block.function
            assert function
            size = row.file_size if file == row.file else 0
            frames.append(StackFrame(function.name, file, line, levels.get(_function_key(block)), size))
            file, line = contained(function.symtab.fullname), function.line  # of the call, for an inlined function
        if not frames:
            return [row], 0
        return frames, 0 if frames[-1].level is None else frames[-1].level + 1
    return [], 0


def _function_blocks(block: gdb.Block | None) -> Iterator[gdb.Block]:
    """Yield the block of each inlined function around a place, then the real function's."""
    while block:
        if block.function:
            yield block
        block = block.superblock


def _function_key(block: gdb.Block) -> tuple[int, int, str] | None:
    """Return a key that tells one inlined copy of a function from all others."""
    return next(((function.start, function.end, str(function.function)) for function in _function_blocks(block)), None)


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
