"""Works out which registers an instruction writes. An opcode that isn't listed may write any that it could reach."""

from __future__ import annotations

import re
from typing import Sequence

REGISTER = re.compile(r"(U?R)(\d+)$")
PREDICATE = re.compile(r"!?U?P[0-6T]$")
_MAX_REGISTERS = 256

_WRITE_NOTHING = frozenset(
    "BRA BRX BRXU JMP JMX CALL RET EXIT BAR BSSY BSYNC BREAK WARPSYNC NANOSLEEP NOP YIELD BPT KILL R2B ST STG STS STL"
    " STSM RED REDG LDGSTS CCTL MEMBAR ERRBAR CGAERRBAR FENCE DEPBAR LDGDEPBAR WARPGROUP ENDCOLLECTIVE UBLKCP UTMALDG"
    " UTMASTG UTMAREDG UTMAPF UTMACMDFLUSH ARRIVES".split()
)
_WRITE_PREDICATES = frozenset("ISETP FSETP DSETP HSETP2 PSETP PLOP3 FCHK".split())
#: These write one word, or more where a modifier gives the width.
_WRITE_WORDS = frozenset(
    "MOV MOV32I MOVM SEL PRMT SHFL S2R S2UR R2UR P2R B2R BMOV VOTE VOTEU MATCH REDUX CREDUX QSPC LD LDG LDS LDL LDC"
    " LDCU ATOM ATOMG ATOMS IADD IADD3 IADD32I VIADD IMAD IMUL LEA LOP LOP3 SHF SHL SHR IABS IMNMX VIMNMX VIMNMX3"
    " VIADDMNMX VABSDIFF VABSDIFF4 IDP POPC FLO BREV BMSK SGXT FADD FMUL FFMA FMNMX FMNMX3 FSEL FSET FSWZADD MUFU"
    " HADD2 HMUL2 HFMA2 HMNMX2 HSET2 I2I I2IP I2FP F2FP F2IP F2F I2F F2I FRND".split()
)
_WRITE_PAIRS = frozenset("DADD DMUL DFMA DMNMX FADD2 FMUL2 FFMA2 CS2R CS2UR LEPC".split())
#: These write at most this many words. The exact width doesn't matter, since none is ever computed again.
_WRITE_AT_MOST = {"LDSM": 4, "HMMA": 4, "IMMA": 4, "BMMA": 4, "QMMA": 4, "DMMA": 8, "HGMMA": 128, "IGMMA": 128}
_KNOWN = _WRITE_NOTHING | _WRITE_PREDICATES | _WRITE_WORDS | _WRITE_PAIRS | set(_WRITE_AT_MOST)
_FIXED = frozenset({"RZ", "URZ", "PT", "UPT"})
_WIDE_TYPES = frozenset({"F64", "S64", "U64"})


def following(register: str, count: int = 1) -> str:
    match = REGISTER.match(register)
    return f"{match[1]}{int(match[2]) + count}" if match else register


def without_uniform(opcode: str) -> str:
    """Return the opcode without the U that marks its variant for uniform registers."""
    return opcode[1:] if opcode.startswith("U") and opcode[1:] in _KNOWN else opcode


def written_by(operation: str, modifiers: Sequence[str], operands: Sequence[str]) -> frozenset[str]:
    """Return every register and predicate that an instruction may change."""
    if operation in _WRITE_NOTHING:
        return frozenset()
    if operation == "SYNCS" and {"PHASECHK", "ARRIVE", "EXCH"} & set(modifiers):  # a predicate, or the old state
        return frozenset((operands[0], following(operands[0]))) - _FIXED
    if operation not in _KNOWN:
        return _within_reach(operands[:1] if operation == "R2P" else operands)
    return frozenset((*results_of(operation, modifiers, operands), *_predicates(operation, operands))) - _FIXED


def _within_reach(operands: Sequence[str]) -> frozenset[str]:
    """Return every predicate that the operands name, and every register from a named one upwards."""
    names = {operand for operand in operands if PREDICATE.match(operand)}
    for operand in operands:
        if match := REGISTER.match(operand.partition(".")[0]):
            names.update(f"{match[1]}{number}" for number in range(int(match[2]), _MAX_REGISTERS))
        elif operand in ("PR", "UPR"):
            names.update(f"{operand[:-1]}{number}" for number in range(7))
    return frozenset(names)


def results_of(operation: str, modifiers: Sequence[str], operands: Sequence[str]) -> tuple[str, ...]:
    """Return the registers that receive an instruction's main result, low word first."""
    if operation not in _KNOWN or operation in _WRITE_NOTHING or operation in _WRITE_PREDICATES:
        return ()
    targets = [operand.partition(".")[0] for operand in operands if not PREDICATE.match(operand)]
    if "256" in modifiers:  # two runs of four, with the upper half named first
        return tuple(following(target, n) for target in reversed(targets[:2]) for n in range(4))
    if not targets or not REGISTER.match(targets[0]):
        return ()
    return tuple(following(targets[0], n) for n in range(_width(operation, modifiers)))


def _width(operation: str, modifiers: Sequence[str]) -> int:
    """Return the result's width in 32-bit words."""
    if operation in _WRITE_AT_MOST:
        return _WRITE_AT_MOST[operation]
    if operation in _WRITE_PAIRS:
        return 1 if "32" in modifiers else 2
    if "128" in modifiers or "F32x4" in modifiers:
        return 4
    if operation == "F2F":  # the result's type comes before the source's
        return 2 if next((name for name in modifiers if name[1:].isdigit()), "") == "F64" else 1
    # A conversion's other type is its source's, and the types of a shift or a match are those of its inputs.
    wide = {"I2F": {"F64"}, "F2I": {"S64", "U64"}, "SHF": set(), "MATCH": set()}.get(operation, _WIDE_TYPES)
    return 2 if any(name in wide or name in ("64", "WIDE", "F32x2") for name in modifiers) else 1


def _predicates(operation: str, operands: Sequence[str]) -> list[str]:
    """Return the predicates that are written, which stand first or just after the result."""
    if operation in ("VOTE", "VOTEU"):
        return [operand for operand in operands[:-1] if PREDICATE.match(operand)]
    written = []
    for number, operand in enumerate(operands[: 2 if operation in _WRITE_PREDICATES else 3]):
        if PREDICATE.match(operand):
            written.append(operand)
        elif number:
            break
    return written
