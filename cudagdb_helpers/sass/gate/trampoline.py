"""Emits the part of a gate that is the same for every test: the way in, the vote, the waits and both ways back."""

from __future__ import annotations

import struct
from collections import defaultdict
from typing import NamedTuple, Protocol, Sequence

from ...binary import elf
from ...binary.cubin import Cubin
from ...model.errors import UnavailableError
from ...model.plan_layout import layout
from .. import encode
from ..encode import NOT, RZ, Encoded
from ..instruction import SIZE, Instruction
from ..listing import disassemble
from ..patch import CodePatch
from .scratch import SPILL_OFFSETS, SUSPECT_OFFSET, Lender

_SLEEP_NANOSECONDS = 100_000
_LOW_WORD, _HIGH_WORD = 0x38, 0x39  # relocation types
_IMMOVABLE = frozenset("CALL RET BRX JMP JMX LEPC BPT".split())


class Thread(NamedTuple):
    block: Sequence[int]
    thread: Sequence[int]


class GateTest(Protocol):
    """Decides which lanes are suspect. It may change `key`, `cursor`, `temporary`, `flag` and `low` of its gate."""

    def predicates(self, site: Instruction) -> Sequence[str]:
        """Return the predicates, besides the site's own, without which a lane is not tested."""

    def registers(self, site: Instruction) -> Sequence[str]:
        """Return the registers that the key is made from, which the gate must not borrow."""

    def load_key(self, gate: Gate) -> None:
        """Emit code that puts the 64 bits to be tested in `gate.key`."""

    def check_key(self, gate: Gate) -> None:
        """Emit code that clears `gate.suspect` in harmless lanes, and calls `gate.leave_unless_suspect` after that.

        It starts with `gate.suspect` set in the watched lanes, and `gate.cursor` pointing at the table.
        """


class GatedSection(CodePatch):
    """Moves a section's instructions out of the way of its gates, and checks the result by disassembling it."""

    def __init__(self, cubin: Cubin, section: int, register_count: int) -> None:
        super().__init__(cubin, section)
        self.listing = disassemble(cubin.elf.data(section), self.architecture)
        self.code = [Encoded(bits, str(original)) for (bits, _), original in zip(self.code, self.listing)]
        self.copies: dict[int, int] = {}  #: the original offset of each copied instruction, by the copy's offset
        self._relocated = {entry.offset // SIZE * SIZE for entry in cubin.elf.relocations(section)}
        self._table_loads: list[int] = []
        self._branches_to: dict[int | None, list[int]] = defaultdict(list)  # the places of the branches, by target
        for branch in (op for op in self.listing if op.opcode == "BRA"):
            self._branches_to[branch.target].append(branch.offset // SIZE)
        self.lender = Lender(self.listing, [bits for bits, _ in self.code], register_count)

    def await_stack_pointer(self) -> None:
        """Let gates wait for a kernel's load of its stack pointer, which nothing does if the kernel has no stack."""
        first = next((op for op in self.listing if "R1" in op.results), None)
        if first is None or not first.operands[-1].startswith("c[0x0]"):
            raise UnavailableError("the kernel was written with no stack pointer")
        if first.opcode == "LDC":
            bits, text = self.code[first.offset // SIZE]
            self.code[first.offset // SIZE] = Encoded(encode.scoreboarded(bits), text)

    def divert(self, site: Instruction) -> None:
        """Make every path to the site lead to whatever is emitted next."""
        before = self.listing[site.offset // SIZE - 1]
        if not site.offset or site.opcode in (*_IMMOVABLE, "BRA") or site.offset in self._relocated:
            raise UnavailableError(f"`{site}` can't be copied")
        if before.falls_through and before.offset not in self.copies.values():  # else it is a site itself
            if before.opcode in _IMMOVABLE or before.offset in self._relocated:
                raise UnavailableError(f"`{before}`, just before the access, can't be moved")
            entry = self.end
            self.emit_copy(before)
            self.code[before.offset // SIZE] = encode.branch(before.offset, entry, self.architecture)
            if before.offset:
                bits, text = self.code[before.offset // SIZE - 1]
                self.code[before.offset // SIZE - 1] = Encoded(encode.without_reuse(bits), text)
        for n in self._branches_to[site.offset]:
            bits, text = self.code[n]
            if text.endswith(f" {site.offset:#x}"):  # else it has been moved
                bits = encode.retargeted(bits, n * SIZE, self.end, self.architecture)
                self.code[n] = Encoded(bits, f"{text.rsplit(' ', 1)[0]} {self.end:#x}")

    def emit_copy(self, original: Instruction) -> None:
        bits, text = self.code[original.offset // SIZE]
        target = Instruction.parse(0, text).target
        if target is not None:
            bits = encode.retargeted(bits, self.end, target, self.architecture)
            self._branches_to[target].append(len(self.code))
        elif original.opcode == "BSSY":
            bits = encode.moved_sync_point(bits, self.end - original.offset)
        self.copies[self.end] = original.offset
        self.emit(Encoded(encode.displaced(bits), text))

    def rejoin(self, offset: int) -> None:
        """Emit a branch back into the kernel, which goes to the gate instead if that place is given one."""
        self._branches_to[offset].append(len(self.code))
        self.branch(offset)

    def emit_table_address(self, pair: int) -> None:
        """Emit two moves, whose values the driver fills in when it loads the module."""
        self._table_loads.append(self.end)
        self.emit(encode.move(pair, 0), encode.move(pair + 1, 0))

    def write_checked(self, image: elf.Elf, table_symbol: int) -> None:
        """Store the code and its relocations, or raise UnavailableError if nvdisasm reads other than what was meant."""
        self.write(image)
        for actual, (_, meant) in zip(disassemble(image.data(self.section), self.architecture), self.code):
            if str(actual) != meant:
                raise UnavailableError(f"the patch disassembles to `{actual}` where `{meant}` was meant")
        name = ".rela" + image.name(self.section)
        relocations = image.find(name)
        if relocations is None:
            symbols = image.find(".symtab") or 0
            relocations = image.add_section(name, elf.Section(0, elf.RELA, 0x40, 0, 0, 0, symbols, self.section, 8, 24))
        for at in self._table_loads:
            for offset, kind in ((at, _LOW_WORD), (at + SIZE, _HIGH_WORD)):
                image.grow(relocations, struct.pack("<QIIq", offset, kind, table_symbol, 0))


def _predicate_number(site: Instruction, name: str) -> int:
    number = name.lstrip("!")[1:].replace("T", str(encode.PT))
    if not number.isdigit():
        raise UnavailableError(f"`{site}` has a predicate that the gate can't test")
    return int(number) | (NOT if name.startswith("!") else 0)


class Gate:
    """Emits the gate for one site."""

    def __init__(self, patch: GatedSection, offset: int, test: GateTest, reported: Thread) -> None:
        self.patch, self.site, self._test, self._reported = patch, patch.listing[offset // SIZE], test, reported
        # Each of these is a pair of registers. The last keeps the program's predicates.
        self._borrowed = patch.lender.pairs(self.site, test.registers(self.site))
        self.key, self.cursor, self.temporary, self._saved = self._borrowed
        names = filter(None, (self.site.predicate, *test.predicates(self.site)))
        self._conditions = [_predicate_number(self.site, name) for name in names]
        # Three predicates: the lane's result, a temporary, and the low words' result in a 64-bit comparison.
        self.suspect, self.flag, self.low = [n for n in range(5) if all(n != c & 7 for c in self._conditions)][:3]
        self._harmless_branches: list[int] = []

    def insert(self) -> None:
        patch = self.patch
        patch.divert(self.site)
        patch.emit(*map(encode.spill_pair, SPILL_OFFSETS, self._borrowed), encode.save_predicates(self._saved))
        self._test.load_key(self)
        self._select_watched_lanes()
        self._test.check_key(self)
        # A suspect warp goes back to the site, where the breakpoint is.
        self._wait_for_debugger()
        self._let_reported_thread_go_first()
        patch.emit(encode.spill_pair(SUSPECT_OFFSET, self.temporary))
        self._restore()
        patch.branch(self.site.offset)
        # Any other warp runs a copy of it.
        for offset in self._harmless_branches:
            patch.branch_here(offset, self.flag | NOT)
        self._restore()
        patch.emit_copy(self.site)
        patch.rejoin(self.site.offset + SIZE)

    def _restore(self) -> None:
        """Give the program its predicates and registers back, and wait until they have arrived."""
        reloads = map(encode.reload_pair, self._borrowed, SPILL_OFFSETS)
        self.patch.emit(encode.restore_predicates(self._saved), *reloads, encode.NOP)

    def leave_unless_suspect(self) -> None:
        """Emit the vote that sends a warp with no suspect lane to the site's copy."""
        self.patch.emit(encode.vote_any(self.flag, self.suspect))
        self._harmless_branches.append(self.patch.reserve_branch())

    def load(self, address: int, offset: int) -> None:
        """Emit a load of 64 bits into `temporary`, from the address in a pair of registers plus an offset."""
        self.patch.emit(encode.load_pair(self.temporary, address, offset, self.patch.architecture))

    def flag_nonzero(self) -> None:
        """Emit code that sets `flag` to whether `temporary` is not 0."""
        self.patch.emit(
            encode.compare(self.flag, self.temporary, "NE", RZ),
            encode.compare(self.flag, self.temporary + 1, "NE", RZ, "OR", self.flag),
        )

    def _select_watched_lanes(self) -> None:
        """Set `suspect` in the lanes that will run the site: the reported thread's, or all if the table says so."""
        self._compare_with_reported(self.suspect, encode.PT)
        self.patch.emit_table_address(self.cursor)
        self.load(self.cursor, layout.GateTable.all_threads.offset)
        self.patch.emit(encode.compare(self.suspect, self.temporary, "NE", RZ, "OR", self.suspect))
        self.patch.emit(*(encode.clear(self.suspect, condition ^ NOT) for condition in self._conditions))

    def _compare_with_reported(self, result: int, only_if: int) -> None:
        for name, wanted in (("CTAID", self._reported.block), ("TID", self._reported.thread)):
            for axis, value in enumerate(wanted):
                self.patch.emit(encode.special(self.temporary, name, axis), encode.move(self.temporary + 1, value))
                self.patch.emit(encode.compare(result, self.temporary, "EQ", self.temporary + 1, "AND", only_if))
                only_if = result

    def _wait_for_debugger(self) -> None:
        """Sleep, and tell the recorder so, for as long as it holds suspect warps for a debugger to attach."""
        patch, signals, flag = self.patch, self.key, self.flag
        patch.emit_table_address(self.cursor)
        self.load(self.cursor, layout.GateTable.signals.offset)
        self.flag_nonzero()
        no_signals = patch.reserve_branch()
        patch.emit(*(encode.copy(signals + n, f"R{self.temporary + n}") for n in range(2)))
        loop = patch.end
        self.load(signals, layout.GateSignals.hold.offset)
        patch.emit(encode.compare(flag, self.temporary, "NE", RZ), encode.vote_any(flag, flag))
        released = patch.reserve_branch()
        patch.emit(encode.store(signals, layout.GateSignals.waiting.offset, self.temporary, patch.architecture))
        patch.emit(encode.sleep(10 * _SLEEP_NANOSECONDS))
        patch.branch(loop)
        patch.branch_here(no_signals, flag | NOT)
        patch.branch_here(released, flag | NOT)

    def _let_reported_thread_go_first(self) -> None:
        """Unless the reported thread is suspect in this warp, sleep a while and mark suspect lanes in `temporary`."""
        patch, sleeps, has_reported, temporary = self.patch, self.key, self.low, self.temporary
        self._compare_with_reported(has_reported, self.suspect)
        patch.emit(encode.vote_any(has_reported, has_reported), encode.move(sleeps, 0))
        skip = patch.reserve_branch()
        loop = patch.end
        patch.emit(encode.sleep(_SLEEP_NANOSECONDS), encode.move(temporary, 1))
        patch.emit(encode.add(sleeps, sleeps, temporary, patch.architecture))
        self.load(self.cursor, layout.GateTable.head_start.offset - 4)  # it is the high word of an aligned pair
        patch.emit(encode.compare(self.flag, sleeps, "LT", temporary + 1), encode.vote_any(self.flag, self.flag))
        patch.branch(loop, self.flag)
        patch.branch_here(skip, has_reported)
        patch.emit(encode.clear(self.suspect, has_reported), encode.move(temporary, 0))
        patch.emit(encode.only_if(self.suspect, encode.move(temporary, 1)))
