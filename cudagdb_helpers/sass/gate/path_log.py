"""Patches a kernel so that one thread logs its path: each block that it enters, and each pass of one instruction.

A debugger's stop doesn't say which pass of its instruction it is. So each pass is compared with the registers that the
stop had, and gets a score. Registers start with a marked value, since one that was never written can't be compared.

Warps that are about to fault are held, so that none ends the kernel before the thread has come that far.
"""

from __future__ import annotations

import enum
import itertools
from collections import defaultdict
from functools import partial
from typing import Callable, Iterable, Mapping, NamedTuple, Sequence

from ...binary.cubin import Cubin
from ...model.captures import PAGE, SCRATCH
from ...model.errors import UnavailableError
from ...model.plan_layout import layout
from ...model.reports import Allocation
from .. import encode
from ..blocks import Block
from ..effects import REGISTER
from ..encode import NOT, PT, STACK_POINTER
from ..instruction import SIZE, Instruction
from ..patch import patchable
from .address import AddressTest
from .module import open_sections
from .scratch import SPILL_OFFSETS
from .section import GatedSection
from .trampoline import Gate, Scratch, Thread

#: The table is in the GPU's memory. The signals and the log are in the host's, where they outlive a fault.
TABLE, SIGNALS = Allocation(SCRATCH, PAGE), SCRATCH + (1 << 30)
LOG = Allocation(SIGNALS + 4096, 16 << 20)
ENTRY_BYTES, MAX_BLOCKS = 4, 20_000
_NEXT_ENTRY = layout.GateTable.passes.offset  # this word of the table points at the log's end
_UNWRITTEN = 0xCAFE_F00D
_KIND_SHIFT, _COUNT_BITS = 30, 9


class EntryKind(enum.IntEnum):
    BLOCK = 1  #: with the block's number
    PREDICATED = 2  #: with the offset of a stretch whose predicate held
    PASS = 3  #: with its Score

    def entry(self, value: int) -> int:
        return self << _KIND_SHIFT | value

    @classmethod
    def split(cls, entry: int) -> tuple[int, int]:
        return divmod(entry, 1 << _KIND_SHIFT)


class Score(NamedTuple):
    """Counts the words in which a pass is unlike the stop. The lowest score is the best."""

    differing: int = 0  #: registers
    unwritten: int = 0  #: registers, which can't be compared
    stack: int = 0

    @property
    def packed(self) -> int:
        return sum(count << _COUNT_BITS * n for n, count in enumerate(reversed(self)))

    @classmethod
    def unpacked(cls, value: int) -> Score:
        return cls(*(value >> _COUNT_BITS * n & (1 << _COUNT_BITS) - 1 for n in (2, 1, 0)))


class Fingerprint(NamedTuple):
    """Holds a thread's state just before an instruction, without what differs from one process to the next."""

    section: int
    offset: int
    registers: Mapping[str, int]
    stack_pointer: int = 0
    stack: Sequence[int] = ()


class Held(NamedTuple):
    """Names the instructions at which warps may fault, and the ranges of masked addresses for which they don't."""

    sites: Sequence[tuple[int, int]] = ()
    test: AddressTest = AddressTest()
    harmless: Sequence[tuple[int, int]] = ()
    even_thread: bool = False  #: the warp that logs is held too, so that its log ends at its fault


def table(held: Held) -> bytes:
    rows = tuple(held.harmless[: layout.TABLE_ROWS - 1])
    filled = layout.GateTable(all_threads=1, signals=SIGNALS, harmless=rows, passes=LOG.start)
    return bytes(filled)


def with_path_log(
    cubin: Cubin, kernel: str, blocks: Sequence[Block], thread: Thread, stop: Fingerprint, held: Held
) -> bytes:
    """Return the patched module, or raise UnavailableError."""
    if len(blocks) > MAX_BLOCKS:
        raise UnavailableError(f"the kernel has more than {MAX_BLOCKS:,} branches")
    image = patchable(cubin)
    patches = open_sections(cubin, image, cubin.sections_reached_by(kernel))
    work: dict[tuple[int, Instruction], list[Callable[[GatedSection, Instruction], None]]] = defaultdict(list)
    entry = next(f.section for f in cubin.functions if f.name == kernel)
    for number, block in enumerate(blocks):
        patch = patches[block.section]
        has_stop = block.holds(stop.section, stop.offset)
        first = next(filter(patch.can_be_replaced, block.instructions if block.does_work or has_stop else ()), None)
        if first and (block.section, block.start) == (entry, 0):
            work[entry, first].append(partial(_mark_unwritten, registers=stop.registers))
        if first:
            work[block.section, first].append(partial(_log, thread=thread, entry=EntryKind.BLOCK.entry(number)))
        for stretch in (stretch for stretch in block.stretches if stretch.is_predicated):
            for op in itertools.islice(filter(patch.can_be_replaced, stretch.instructions), 1):
                marker = EntryKind.PREDICATED.entry(stretch.start)
                work[block.section, op].append(partial(_log, thread=thread, entry=marker, if_it_runs=True))
        if has_stop:
            op, state = _nearest_to(stop, block, patch)
            work[block.section, op].append(partial(_log_score, thread=thread, stop=state))
    for section, offset in held.sites:
        if section in patches and patches[section].can_be_replaced(op := patches[section].listing[offset // SIZE]):
            work[section, op].append(
                lambda patch, op: _Hold(patch, op.offset, held.test, thread).hold(held.even_thread)
            )
    for (section, op), emitters in work.items():
        patches[section].replace(op)
        for emit in emitters:
            emit(patches[section], op)
        patches[section].emit_copy(op)
        patches[section].rejoin_after(op)
    for patch in patches.values():
        patch.write(image)
    return image.to_bytes()


def _nearest_to(stop: Fingerprint, block: Block, patch: GatedSection) -> tuple[Instruction, Fingerprint]:
    """Return the instruction at which to compare, and the part of the state that is the same there."""
    by_distance = sorted(block.instructions, key=lambda op: (op.offset > stop.offset, abs(op.offset - stop.offset)))
    site = next(filter(patch.can_be_replaced, by_distance), None)
    if site is None:
        raise UnavailableError(f"no probe fits beside `{by_distance[0]}`; `warp stepi` moves on")
    first, last = sorted((site.offset, stop.offset))
    written = {name for op in block.instructions if first <= op.offset < last for name in op.writes}
    kept = {name: value for name, value in stop.registers.items() if name not in written}
    return site, stop._replace(registers={name: kept[name] for name in _usable(kept, patch)})


def _usable(names: Iterable[str], patch: GatedSection) -> list[str]:
    numbers = {name: REGISTER.match(name) for name in names}
    return [name for name, m in numbers.items() if m and (m[1] == "UR" or int(m[2]) < patch.lender.lendable)]


def _mark_unwritten(patch: GatedSection, site: Instruction, registers: Iterable[str]) -> None:
    written = {name for op in patch.listing[: site.offset // SIZE] for name in op.writes}
    for name in (name for name in _usable(registers, patch) if name not in written):
        move = encode.move_uniform if name.startswith("U") else encode.move
        patch.emit(move(int(name.lstrip("UR")), _UNWRITTEN))


def _begin(patch: GatedSection, site: Instruction, thread: Thread) -> tuple[Scratch, int]:
    """Emit the way in, which sets `suspect` in the thread. Return the branch that takes other warps straight out."""
    work = Scratch(patch, site)
    work.borrow()
    work.compare_with(thread, work.suspect, PT)
    patch.emit(encode.vote_any(work.flag, work.suspect))
    return work, patch.reserve_branch()


def _append_and_end(work: Scratch, *ways_out: int) -> None:
    """Emit code that adds `key` to the log if `suspect` is set and there is room, and then the way out."""
    patch, end, number, writes = work.patch, work.temporary, work.key + 1, work.suspect
    patch.emit(*encode.move_pair(work.cursor, TABLE.start))
    work.load(work.cursor, _NEXT_ENTRY)
    patch.emit(encode.move(number, LOG.end & 0xFFFFFFFF), encode.compare(writes, end, "LT", number, "AND", writes))
    patch.emit(encode.only_if(writes, encode.store(end, 0, work.key, patch.architecture)))
    patch.emit(encode.move(number, ENTRY_BYTES), encode.add(end, end, number, patch.architecture))
    patch.emit(encode.only_if(writes, encode.store(work.cursor, _NEXT_ENTRY, end, patch.architecture)))
    for branch in ways_out:
        patch.branch_here(branch, work.flag | NOT)
    work.restore()


def _log(patch: GatedSection, site: Instruction, thread: Thread, entry: int, if_it_runs: bool = False) -> None:
    work, other_warps = _begin(patch, site, thread)
    patch.emit(*(encode.clear(work.suspect, condition ^ NOT) for condition in work.conditions if if_it_runs))
    patch.emit(encode.move(work.key, entry))
    _append_and_end(work, other_warps)


def _log_score(patch: GatedSection, site: Instruction, thread: Thread, stop: Fingerprint) -> None:
    """Emit code that logs the score of a pass, unless that has another address than the stop."""
    work, other_warps = _begin(patch, site, thread)
    wanted, marked, differs, is_marked = work.cursor, work.cursor + 1, work.flag, work.low
    access = patch.listing[stop.offset // SIZE].access()
    for name in (name for name in (access.registers if access else ()) if name in stop.registers):
        own = _programs_value(work, name)
        patch.emit(encode.move(wanted, stop.registers[name]))
        patch.emit(encode.compare(work.suspect, own, "EQ", wanted, "AND", work.suspect))
    patch.emit(encode.vote_any(work.flag, work.suspect))
    other_address = patch.reserve_branch()
    patch.emit(encode.move(work.key, EntryKind.PASS.entry(0)), encode.move(marked, _UNWRITTEN))
    for name, value in stop.registers.items():
        own = _programs_value(work, name)
        patch.emit(encode.move(wanted, value), encode.compare(is_marked, own, "EQ", marked))
        patch.emit(encode.compare(differs, own, "NE", wanted, "AND", is_marked | NOT))
        _count(work, is_marked, Score(unwritten=1))
        _count(work, differs, Score(differing=1))
    _compare_stack(work, stop)
    _append_and_end(work, other_warps, other_address)


def _compare_stack(work: Scratch, stop: Fingerprint) -> None:
    emit, wanted, differs, is_same_depth = work.patch.emit, work.cursor, work.flag, work.low
    emit(encode.move(wanted, stop.stack_pointer), encode.compare(is_same_depth, STACK_POINTER, "EQ", wanted))
    for n, value in enumerate(stop.stack):
        if not n % 2:
            emit(encode.only_if(is_same_depth, encode.reload_pair(work.temporary, 4 * n)))
        emit(encode.move(wanted, value))
        emit(encode.compare(differs, work.temporary + n % 2, "NE", wanted, "OR", is_same_depth | NOT))
        _count(work, differs, Score(stack=1))


def _count(work: Scratch, if_so: int, score: Score) -> None:
    addition = encode.add(work.key, work.key, work.key + 1, work.patch.architecture)
    work.patch.emit(encode.move(work.key + 1, score.packed), encode.only_if(if_so, addition))


def _programs_value(work: Scratch, name: str) -> int:
    """Return a register that has the program's value of this one, which may be uniform or borrowed."""
    number = int(name.lstrip("UR"))
    if name.startswith("U"):
        work.patch.emit(encode.copy(work.temporary, name))
        return work.temporary
    if (pair := number - number % 2) not in work.borrowed:
        return number
    work.patch.emit(encode.reload_pair(work.temporary, SPILL_OFFSETS[work.borrowed.index(pair)]))
    return work.temporary + number % 2


class _Hold(Gate):
    """Keeps a suspect warp from its access for as long as the host says so."""

    def hold(self, even_thread: bool) -> None:
        self.borrow()
        if not even_thread:
            self.compare_with(self._reported, self.flag, PT)
            self.patch.emit(encode.vote_any(self.flag, self.flag))
            threads_warp = self.patch.reserve_branch()
        self._test_lanes()
        self._wait_for_debugger()
        if not even_thread:
            self.patch.branch_here(threads_warp, self.flag)
        self._admit_harmless()

    def _point_at_table(self) -> None:
        self.patch.emit(*encode.move_pair(self.cursor, TABLE.start))
