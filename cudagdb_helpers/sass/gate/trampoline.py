"""Emits the part of a gate that is the same for every test: the way in, the vote, the waits and both ways back."""

from __future__ import annotations

from typing import NamedTuple, Protocol, Sequence

from ...model.errors import UnavailableError
from ...model.plan_layout import layout
from .. import encode
from ..encode import NOT, RZ
from ..instruction import SIZE, Instruction
from .scratch import SPILL_OFFSETS, SUSPECT_OFFSET
from .section import GatedSection

SLEEP_NANOSECONDS = 100_000


class Thread(NamedTuple):
    block: Sequence[int | None]  #: an axis on which the launch has only one value need not be compared
    thread: Sequence[int | None]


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


def _predicate_number(site: Instruction, name: str) -> int:
    number = name.lstrip("!")[1:].replace("T", str(encode.PT))
    if not number.isdigit():
        raise UnavailableError(f"`{site}` has a predicate that the gate can't test")
    return int(number) | (NOT if name.startswith("!") else 0)


class Scratch:
    """Holds the registers and predicates that the code for one site works with."""

    def __init__(self, patch: GatedSection, site: Instruction, test: GateTest | None = None) -> None:
        self.patch, self.site = patch, site
        # Each of these is a pair of registers. The last keeps the program's predicates.
        self.borrowed = patch.lender.pairs(site, test.registers(site) if test else ())
        self.key, self.cursor, self.temporary, self._saved = self.borrowed
        names = filter(None, (site.predicate, *(test.predicates(site) if test else ())))
        self.conditions = [_predicate_number(self.site, name) for name in names]
        # Three predicates: the lane's result, a temporary, and the low words' result in a 64-bit comparison.
        self.suspect, self.flag, self.low = [n for n in range(5) if all(n != c & 7 for c in self.conditions)][:3]

    def borrow(self) -> None:
        self.patch.emit(*map(encode.spill_pair, SPILL_OFFSETS, self.borrowed), encode.save_predicates(self._saved))

    def restore(self) -> None:
        """Give the program its predicates and registers back, and wait until they have arrived."""
        reloads = map(encode.reload_pair, self.borrowed, SPILL_OFFSETS)
        self.patch.emit(encode.restore_predicates(self._saved), *reloads, encode.NOP)

    def load(self, address: int, offset: int) -> None:
        """Emit a load of 64 bits into `temporary`, from the address in a pair of registers plus an offset."""
        self.patch.emit(encode.load_pair(self.temporary, address, offset, self.patch.architecture))

    def compare_with(self, thread: Thread, result: int, only_if: int) -> None:
        """Emit code that sets a predicate in this thread alone. It changes `temporary`."""
        for name, wanted in (("CTAID", thread.block), ("TID", thread.thread)):
            for axis, value in ((axis, value) for axis, value in enumerate(wanted) if value is not None):
                self.patch.emit(encode.special(self.temporary, name, axis), encode.move(self.temporary + 1, value))
                self.patch.emit(encode.compare(result, self.temporary, "EQ", self.temporary + 1, "AND", only_if))
                only_if = result


class Gate(Scratch):
    """Emits the gate for one site."""

    def __init__(self, patch: GatedSection, offset: int, test: GateTest, reported: Thread) -> None:
        super().__init__(patch, patch.listing[offset // SIZE], test)
        self._test, self._reported = test, reported
        self._harmless_branches: list[int] = []
        self._branches_to_site: list[int] = []

    def insert(self) -> None:
        patch = self.patch
        patch.divert(self.site)
        exits = patch.exits[patch.end] = []
        self.borrow()
        self._test_lanes()
        # A suspect warp goes back to the site, where the breakpoint is.
        self._wait_for_debugger()
        self._let_reported_thread_go_first()
        for offset in self._branches_to_site:
            patch.branch_here(offset, self.flag)
        patch.emit(encode.spill_pair(SUSPECT_OFFSET, self.temporary))
        self.restore()
        exits.append(patch.end - SIZE)
        patch.branch(self.site.offset)
        # Any other warp runs a copy of it.
        self._admit_harmless()
        exits.append(patch.end - SIZE)
        patch.emit_copy(self.site)
        patch.rejoin(self.site.offset + SIZE)

    def _test_lanes(self) -> None:
        self._test.load_key(self)
        self._select_watched_lanes()
        self._test.check_key(self)

    def _admit_harmless(self) -> None:
        for offset in self._harmless_branches:
            self.patch.branch_here(offset, self.flag | NOT)
        self.restore()

    def _point_at_table(self) -> None:
        self.patch.emit_table_address(self.cursor)

    def go_to_site_if_flag(self) -> None:
        """Emit a branch that takes a warp straight to the site. All its lanes must have the same `flag`."""
        self.patch.emit(encode.move(self.temporary, 0))  # so no lane is marked as suspect
        self._branches_to_site.append(self.patch.reserve_branch())

    def leave_unless_suspect(self) -> None:
        """Emit the vote that sends a warp with no suspect lane to the site's copy."""
        self.patch.emit(encode.vote_any(self.flag, self.suspect))
        self._harmless_branches.append(self.patch.reserve_branch())

    def flag_nonzero(self) -> None:
        """Emit code that sets `flag` to whether `temporary` is not 0."""
        self.patch.emit(
            encode.compare(self.flag, self.temporary, "NE", RZ),
            encode.compare(self.flag, self.temporary + 1, "NE", RZ, "OR", self.flag),
        )

    def _select_watched_lanes(self) -> None:
        """Set `suspect` in the lanes that will run the site: the reported thread's, or all if the table says so."""
        self.compare_with(self._reported, self.suspect, encode.PT)
        self._point_at_table()
        self.load(self.cursor, layout.GateTable.all_threads.offset)
        self.patch.emit(encode.compare(self.suspect, self.temporary, "NE", RZ, "OR", self.suspect))
        self.patch.emit(*(encode.clear(self.suspect, condition ^ NOT) for condition in self.conditions))

    def _wait_for_debugger(self) -> None:
        """Sleep, and tell the recorder so, for as long as it holds suspect warps for a debugger to attach."""
        patch, signals, flag = self.patch, self.key, self.flag
        self._point_at_table()
        self.load(self.cursor, layout.GateTable.signals.offset)
        self.flag_nonzero()
        no_signals = patch.reserve_branch()
        patch.emit(*(encode.copy(signals + n, f"R{self.temporary + n}") for n in range(2)))
        loop = patch.end
        self.load(signals, layout.GateSignals.hold.offset)
        patch.emit(encode.compare(flag, self.temporary, "NE", RZ), encode.vote_any(flag, flag))
        released = patch.reserve_branch()
        patch.emit(encode.store(signals, layout.GateSignals.waiting.offset, self.temporary, patch.architecture))
        patch.emit(encode.sleep(10 * SLEEP_NANOSECONDS))
        patch.branch(loop)
        patch.branch_here(no_signals, flag | NOT)
        patch.branch_here(released, flag | NOT)

    def _let_reported_thread_go_first(self) -> None:
        """Unless the reported thread is suspect in this warp, sleep a while and mark suspect lanes in `temporary`."""
        patch, sleeps, has_reported, temporary = self.patch, self.key, self.low, self.temporary
        self.compare_with(self._reported, has_reported, self.suspect)
        patch.emit(encode.vote_any(has_reported, has_reported), encode.move(sleeps, 0))
        skip = patch.reserve_branch()
        loop = patch.end
        patch.emit(encode.sleep(SLEEP_NANOSECONDS), encode.move(temporary, 1))
        patch.emit(encode.add(sleeps, sleeps, temporary, patch.architecture))
        self.load(self.cursor, layout.GateTable.head_start.offset - 4)  # it is the high word of an aligned pair
        patch.emit(encode.compare(self.flag, sleeps, "LT", temporary + 1), encode.vote_any(self.flag, self.flag))
        patch.branch(loop, self.flag)
        patch.branch_here(skip, has_reported)
        patch.emit(encode.clear(self.suspect, has_reported), encode.move(temporary, 0))
        patch.emit(encode.only_if(self.suspect, encode.move(temporary, self.site.offset)))
