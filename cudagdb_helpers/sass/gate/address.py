"""Tests the address that a site is about to use against the table of harmless ranges."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from ...model.plan_layout import layout
from .. import encode
from ..effects import following
from ..encode import RZ
from ..instruction import Instruction
from .trampoline import Gate

FULL_MASK = (1 << 64) - 1


class AddressTest(NamedTuple):
    """Makes a lane suspect if its masked address is in none of the table's harmless ranges."""

    mask: int = FULL_MASK
    space: str | None = None  #: the memory space of the access to test, where an instruction makes two

    def predicates(self, site: Instruction) -> list[str]:
        access = site.access(self.space)
        return [access.only_if] if access and access.only_if else []

    def registers(self, site: Instruction) -> list[str]:
        access = site.access(self.space)
        return access.registers if access else []

    def load_key(self, gate: Gate) -> None:
        access, temporary, emit = gate.site.access(self.space), gate.temporary, gate.patch.emit
        emit(*encode.move_pair(gate.key, access.displacement & FULL_MASK if access else 0))
        for term in access.terms if access else ():
            high = following(term.register) if term.wide else "RZ"
            emit(encode.copy(temporary, term.register), encode.copy(temporary + 1, high))
            for _ in range(term.scale.bit_length() - 1):
                _add(gate, temporary, temporary, temporary + 1)
            _add(gate, gate.key, temporary, temporary + 1)
        emit(*encode.mask_pair(gate.key, self.mask))

    def check_key(self, gate: Gate) -> None:
        """Emit a loop over the table's rows, which ends when no lane is suspect or a row ends at 0."""
        patch, key, bound, flag = gate.patch, gate.key, gate.temporary, gate.flag
        row_size = ctypes.sizeof(layout.Range)
        row = layout.GateTable.harmless.offset - row_size  # from the cursor, which advances before each load
        loop = patch.end
        gate.leave_unless_suspect()
        patch.emit(encode.move(gate.temporary, row_size))
        _add(gate, gate.cursor, gate.temporary, RZ)
        gate.load(gate.cursor, row + layout.Range.start.offset)
        patch.emit(*encode.compare_pairs(flag, key, "GE", bound, gate.low))
        gate.load(gate.cursor, row + layout.Range.end.offset)
        patch.emit(*encode.compare_pairs(flag, key, "LT", bound, gate.low, only_if=flag))
        patch.emit(encode.clear(gate.suspect, flag))
        gate.flag_nonzero()
        patch.branch(loop, flag)


def _add(gate: Gate, pair: int, low: int, high: int) -> None:
    """Emit a 64-bit addition of two registers, the low word and the high word, to a pair."""
    gate.patch.emit(
        encode.add(pair, pair, low, gate.patch.architecture, carry_out=gate.flag),
        encode.add(pair + 1, pair + 1, high, gate.patch.architecture, carry_in=gate.flag),
    )
