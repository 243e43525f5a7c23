"""Tests whether a site makes a NaN or an infinity, by running a copy of it whose result goes to borrowed registers."""

from __future__ import annotations

from typing import NamedTuple

from ...model.sightings import Oddity
from .. import encode
from ..effects import following
from ..encode import NOT, RZ
from ..floats import SINGLE, FloatSite, FloatType
from ..instruction import Instruction
from .trampoline import Gate, Scratch

_MAGNITUDE, _HALF = 0x7FFF_FFFF, 0x7FFF


def _flag_odd(work: Scratch, register: str, type: FloatType, halves: str, oddity: Oddity, or_nan: bool) -> None:
    """Emit code that sets `flag` to whether a register has the oddity, in any of the halves that are used."""
    shifts = {"H0_H0": [0], "H1_H1": [16]}.get(halves, [0, 16])
    fields = [(_HALF << shift, type.infinity << shift) for shift in shifts]
    if halves == "F32" or not type.is_packed:
        fields = [(_MAGNITUDE, (SINGLE if type.is_packed else type).infinity)]
    value, bound = work.temporary, work.temporary + 1
    for n, (mask, infinity) in enumerate(fields):
        work.patch.emit(encode.copy(value, register), encode.mask(value, mask))
        work.patch.emit(encode.move(bound, infinity + (oddity is Oddity.NAN)))
        joined = ("OR", work.flag) if n else ("AND", encode.PT)
        work.patch.emit(encode.compare(work.flag, value, "GE" if or_nan else "EQ", bound, *joined))


class OddityTest(NamedTuple):
    """Makes a lane suspect if its result has the oddity, and no operand in a register has it or is a NaN."""

    site: FloatSite
    oddity: Oddity

    def predicates(self, site: Instruction) -> list[str]:
        return []

    def registers(self, site: Instruction) -> list[str]:
        named = (operand.strip("-|").partition(".")[0].strip("|") for operand in site.operands)
        return [following(name, n) for name in named for n in range(2)]

    def load_key(self, gate: Scratch) -> None:
        gate.patch.emit_redirected(self.site.instruction, gate.key)

    def narrow(self, work: Scratch) -> None:
        """Emit code that clears `suspect` in the lanes that don't make the oddity."""
        site, oddity = self.site, self.oddity
        _flag_odd(work, f"R{work.key + site.result.words - 1}", site.result, "", oddity, oddity is Oddity.NAN)
        work.patch.emit(encode.clear(work.suspect, work.flag | NOT))
        for register, halves in site.tested:
            _flag_odd(work, register, site.given, halves, oddity, or_nan=True)
            work.patch.emit(encode.clear(work.suspect, work.flag))

    def check_key(self, gate: Gate) -> None:
        self.narrow(gate)
        gate.leave_unless_suspect()


class DivisionTest:
    """Makes a lane suspect at a division's range check if each operand in a register is 0 or infinite."""

    def predicates(self, site: Instruction) -> list[str]:
        return []

    def registers(self, site: Instruction) -> list[str]:
        names = (operand.strip("-|") for operand in site.operands[1:])
        return [name for name in names if name.startswith(("R", "UR")) and not name.endswith("Z")]

    def load_key(self, gate: Scratch) -> None:
        pass

    def check_key(self, gate: Gate) -> None:
        for register in self.registers(gate.site):
            _flag_odd(gate, register, SINGLE, "", Oddity.INFINITY, or_nan=False)
            gate.patch.emit(encode.compare(gate.flag, gate.temporary, "EQ", RZ, "OR", gate.flag))
            gate.patch.emit(encode.clear(gate.suspect, gate.flag | NOT))
        gate.leave_unless_suspect()

    def __repr__(self) -> str:
        return type(self).__name__  # a gated module is named after its tests
