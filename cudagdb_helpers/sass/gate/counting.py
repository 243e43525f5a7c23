"""Counts one thread's passes through a gate, so that it can be stopped deep in a loop with no stop before that."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from ...model.plan_layout import layout
from .. import encode
from ..encode import NOT, PT
from ..instruction import Instruction
from .trampoline import Gate, GateTest, Thread


class CountingTest(NamedTuple):
    """Sends a thread's warp to the site from one of its passes on. Until then, any other test of the site decides."""

    thread: Thread
    passes: int  #: counted from 1
    other: GateTest | None = None

    def predicates(self, site: Instruction) -> Sequence[str]:
        return self.other.predicates(site) if self.other else ()

    def registers(self, site: Instruction) -> Sequence[str]:
        return self.other.registers(site) if self.other else ()

    def load_key(self, gate: Gate) -> None:
        if self.other:
            self.other.load_key(gate)

    def check_key(self, gate: Gate) -> None:
        patch, count, is_thread, offset = gate.patch, gate.temporary, gate.low, layout.GateTable.passes.offset
        gate.compare_with(self.thread, is_thread, PT)
        patch.emit(encode.vote_any(gate.flag, is_thread))
        other_warp = patch.reserve_branch()
        gate.load(gate.cursor, offset)
        patch.emit(encode.move(count + 1, 1), encode.add(count, count, count + 1, patch.architecture))
        patch.emit(encode.only_if(is_thread, encode.store(gate.cursor, offset, count, patch.architecture)))
        patch.emit(encode.move(count + 1, self.passes), encode.compare(gate.flag, count, "GE", count + 1))
        gate.go_to_site_if_flag()
        patch.branch_here(other_warp, gate.flag | NOT)
        if self.other:
            self.other.check_key(gate)
        else:
            patch.emit(encode.clear(gate.suspect, PT))
            gate.leave_unless_suspect()
