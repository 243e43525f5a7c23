"""Tests the value that a register holds just before a site runs."""

from __future__ import annotations

from typing import NamedTuple

from ...model.errors import UnavailableError
from .. import encode
from ..effects import REGISTER, following
from ..instruction import Instruction
from .trampoline import Gate


class ValueClass(NamedTuple):
    """Holds the 32-bit or 64-bit values for which `lowest <= value & mask <= highest`, compared as unsigned."""

    bits: int
    mask: int
    lowest: int
    highest: int

    @classmethod
    def equal_to(cls, value: int, bits: int) -> ValueClass:
        mask = (1 << bits) - 1
        return cls(bits, mask, value & mask, value & mask)


FLOAT_NAN = ValueClass(32, 0x7FFF_FFFF, 0x7F80_0001, 0x7FFF_FFFF)
DOUBLE_NAN = ValueClass(64, 0x7FFF_FFFF_FFFF_FFFF, 0x7FF0_0000_0000_0001, 0x7FFF_FFFF_FFFF_FFFF)


class ValueTest(NamedTuple):
    """Makes a lane suspect if a register holds one of a class of values."""

    register: str  #: such as `R4` or `UR6`; for 64 bits, the next register is the high word
    values: ValueClass

    def predicates(self, site: Instruction) -> list[str]:
        return []

    def registers(self, site: Instruction) -> list[str]:
        return [following(self.register, n) for n in range(self.values.bits // 32)]

    def load_key(self, gate: Gate) -> None:
        high = following(self.register) if self.values.bits == 64 else "RZ"
        match = REGISTER.match(self.register)
        if not match or (match[1] == "R" and int(match[2]) + self.values.bits // 32 > gate.patch.lender.usable):
            raise UnavailableError(f"{self.register} is not one of the kernel's registers")
        gate.patch.emit(encode.copy(gate.key, self.register), encode.copy(gate.key + 1, high))
        gate.patch.emit(*encode.mask_pair(gate.key, self.values.mask))

    def check_key(self, gate: Gate) -> None:
        key, bound = gate.key, gate.temporary
        for limit, smaller, larger in ((self.values.lowest, key, bound), (self.values.highest, bound, key)):
            gate.patch.emit(*encode.move_pair(bound, limit))
            gate.patch.emit(*encode.compare_pairs(gate.flag, smaller, "LT", larger, gate.low))
            gate.patch.emit(encode.clear(gate.suspect, gate.flag))
        gate.leave_unless_suspect()
