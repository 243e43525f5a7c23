"""Finds the instructions that can make a NaN or an infinity, and works out what one of them does in a lane."""

from __future__ import annotations

import math
import re
from typing import NamedTuple, Sequence

from ..model.errors import UnavailableError
from ..model.nans import Arithmetic, Operation
from ..model.sightings import Format, Oddity
from .effects import PREDICATE, REGISTER, following
from .flow import ENTRY, Flow
from .instruction import Instruction
from .values import Machine


class FloatType(NamedTuple):
    """Describes how registers hold a type. A NaN or an infinity shows in one word, which is a pair's second."""

    format: Format
    words: int
    infinity: int  #: these two are as in that word, or in each of its halves
    one: int

    @property
    def is_packed(self) -> bool:
        return self.format.width == 2


SINGLE = FloatType(Format.FLOAT32, 1, 0x7F80_0000, 0x3F80_0000)
DOUBLE = FloatType(Format.FLOAT64, 2, 0x7FF0_0000, 0x3FF0_0000)
HIGH_WORD = DOUBLE._replace(words=1)
HALVES = FloatType(Format.FLOAT16, 1, 0x7C00, 0x3C00_3C00)
BRAIN_HALVES = FloatType(Format.BFLOAT16, 1, 0x7F80, 0x3F80_3F80)
_NAMED = {"F32": SINGLE, "F64": DOUBLE, "F16": HALVES, "BF16": BRAIN_HALVES}
_CONSTANTS = {
    Oddity.NAN: {
        **dict.fromkeys(("0x7fffffff", "0x7fc00000", "0xffc00000", "-0x400000", "+QNAN", "-QNAN"), SINGLE),
        **dict.fromkeys(("0x7ff80000", "0xfff80000", "-0x80000"), HIGH_WORD),
    },
    Oddity.INFINITY: {
        **dict.fromkeys(("0x7f800000", "0xff800000", "-0x800000", "+INF", "-INF"), SINGLE),
        **dict.fromkeys(("0x7ff00000", "0xfff00000", "-0x100000"), HIGH_WORD),
    },
}
_OPERAND = re.compile(r"(-?)(\|?)(U?R(?:\d+|Z)|c\[0x0]\[0x[0-9a-f]+])\|?(?:\.(H[01]_H[01]|F32))?\|?$")
_FUNCTIONS = {
    "RSQ": Arithmetic.SQUARE_ROOT, "RSQ64H": Arithmetic.SQUARE_ROOT, "SQRT": Arithmetic.SQUARE_ROOT,
    "LG2": Arithmetic.LOGARITHM, "SIN": Arithmetic.SINE, "COS": Arithmetic.SINE,
}  # fmt: skip


class FloatSite(NamedTuple):
    instruction: Instruction
    result: FloatType
    given: FloatType  #: the type of its operands
    is_constant: bool = False  #: it only moves or chooses a constant

    @property
    def tested(self) -> list[tuple[str, str]]:
        """Return each operand's telling register, with the halves that it uses."""
        operands = filter(None, map(_OPERAND.match, self.instruction.sources))
        named = [(match[3], match[4] or "") for match in operands if REGISTER.match(match[3])]
        is_move = self.is_constant and self.instruction.opcode != "FSEL"
        return [] if is_move else [(following(name, self.given.words - 1), halves) for name, halves in named]


def _arithmetic_type(op: Instruction) -> FloatType | None:
    if op.opcode in ("FADD", "FMUL", "FFMA"):
        return SINGLE
    if op.opcode in ("DADD", "DMUL", "DFMA"):
        return DOUBLE
    if op.opcode == "MUFU" and not any("F16" in modifier for modifier in op.modifiers):
        return HIGH_WORD if op.modifiers[0].endswith("64H") else SINGLE
    is_move = op.operands[1:2] == ("-RZ",)  # of any bits, or else a conversion
    if op.opcode in ("HADD2", "HMUL2", "HFMA2") and not is_move and "F32" not in op.modifiers:
        return BRAIN_HALVES if "BF16_V2" in op.modifiers else HALVES
    return None


def site_of(op: Instruction, oddity: Oddity) -> FloatSite | None:
    """Return the instruction as a site, if it can make this oddity from operands that don't have it."""
    if not op.operands or not re.fullmatch(r"R\d+", op.operands[0]) or "U" in (op.predicate or ""):
        return None
    if type := _arithmetic_type(op):
        return FloatSite(op, type, type)
    is_move = op.opcode in ("MOV", "SEL", "FSEL") or (op.opcode == "IMAD" and "MOV" in op.modifiers)
    if is_move and (type := next(filter(None, map(_CONSTANTS[oddity].get, op.operands)), None)):
        return FloatSite(op, type, type, is_constant=True)
    types = [_NAMED[modifier] for modifier in op.modifiers if modifier in _NAMED]
    if oddity is Oddity.INFINITY and op.opcode in ("F2F", "F2FP") and len(types) == 2:
        return FloatSite(op, types[0], types[1])
    return None


def is_routine(function: str | None) -> bool:
    """Return whether a function is one of the compiler's own, such as that for a division."""
    return (function or "").rpartition("$")[2].startswith(("__cuda_", "__internal_", "__nv_"))


def in_routine(function: str) -> Arithmetic | None:
    """Return the arithmetic that one of the compiler's own routines does for operands that need care."""
    name = function.rpartition("$")[2] if is_routine(function) else ""
    return Arithmetic.DIVIDE if "_div_" in name else Arithmetic.SQUARE_ROOT if "sqrt" in name else None


def with_operands(listing: Sequence[Instruction], arithmetic: Arithmetic | None) -> list[Instruction]:
    """Return the instructions that see such a routine's operands on the way to it, since it doesn't keep them."""
    if arithmetic is Arithmetic.DIVIDE:
        return [op for op in listing if op.opcode == "FCHK"]
    return [op for op in listing if arithmetic and op.opcode == "MUFU" and op.modifiers[0].startswith("RSQ")]


def operation_in(lane: Machine, op: Instruction, flow: Flow) -> Operation | None:
    """Return the arithmetic by which the lane, which is at the instruction, is about to make a NaN, if it is."""
    if op.predicate and bool(lane.register(op.predicate.lstrip("!")) & 1) == op.predicate.startswith("!"):
        return None
    if op.opcode == "FCHK":
        a, b = (_value(lane, operand, SINGLE, 0) for operand in op.operands[1:])
        return Operation(Arithmetic.DIVIDE, (a, b)) if abs(a) == abs(b) and abs(a) in (0, math.inf) else None
    site = site_of(op, Oddity.NAN)
    if site is None:
        return None
    if site.is_constant or any("QNAN" in operand for operand in op.operands):
        return Operation(Arithmetic.CONSTANT) if _chooses_constant(lane, op) else None
    halves = (_of_values(op, _values(lane, site, half), flow) for half in range(1 + site.given.is_packed))
    return next(filter(None, halves), None)


def _chooses_constant(lane: Machine, op: Instruction) -> bool:
    selector = op.operands[-1]
    if not PREDICATE.match(selector):
        return True
    return bool(lane.register(selector.lstrip("!")) & 1) == selector.startswith("!")  # the constant comes second


def _values(lane: Machine, site: FloatSite, half: int) -> list[float]:
    operands = list(site.instruction.sources)
    if site.given.is_packed:  # a pair of immediates is written as two operands, the high one first
        immediates = [n for n, operand in enumerate(operands) if not _OPERAND.match(operand)]
        operands = [operand for n, operand in enumerate(operands) if n not in immediates[half : half + 1]]
    return [_value(lane, operand, site.given, half) for operand in operands]


def _value(lane: Machine, operand: str, type: FloatType, half: int) -> float:
    if (match := _OPERAND.match(operand)) is None:
        try:
            return float(operand)
        except ValueError:
            raise UnavailableError(f"the operand {operand} is not understood") from None
    sign, absolute, name, halves = match.groups()
    bits = sum(_word(lane, name, n) << 32 * n for n in range(type.words)) << 32 * (type == HIGH_WORD)
    if type.is_packed and halves != "F32":
        bits = bits >> 16 * (int(halves[4 - 3 * half]) if halves else half) & 0xFFFF
    value = (Format.FLOAT32 if halves == "F32" else type.format).value_of(bits)
    return (abs(value) if absolute else value) * (-1 if sign else 1)


def _word(lane: Machine, name: str, number: int) -> int:
    if name.startswith("c"):
        return lane.constant(int(name[len("c[0x0][") : -1], 16) + 4 * number)
    return 0 if name.endswith("RZ") else lane.register(following(name, number))


def _of_values(op: Instruction, values: list[float], flow: Flow) -> Operation | None:
    if any(map(math.isnan, values)):
        return None
    if "FTZ" in op.modifiers or op.opcode == "MUFU":
        values = [value * 0 if abs(value) < 2.0**-126 and "64H" not in op.modifiers[0] else value for value in values]
    if op.opcode == "MUFU":
        function = _FUNCTIONS.get(op.modifiers[0])
        is_outside = math.isinf(values[0]) if function is Arithmetic.SINE else values[0] < 0
        return Operation(function, (values[0],)) if function and is_outside else None
    if "ADD" in op.opcode:
        return _sum(values[0], values[1], [operand.startswith("-") for operand in op.sources])
    if math.isnan(values[0] * values[1]):
        return _product(op, values, flow)
    if "FMA" not in op.opcode:
        return None
    if values[0] < 0 and values[1:] == [math.inf, math.inf] and "+INF" in op.operands:
        return Operation(Arithmetic.LOGARITHM)  # as logf does, once it has scaled its argument
    is_negated = op.sources[0].startswith("-") != op.sources[1].startswith("-"), op.sources[-1].startswith("-")
    return _sum(values[0] * values[1], values[2], is_negated)


def _sum(first: float, second: float, is_negated: Sequence[bool]) -> Operation | None:
    if not math.isnan(first + second):
        return None
    if is_negated[0] == is_negated[1]:
        return Operation(Arithmetic.ADD, (first, second))
    return Operation(Arithmetic.SUBTRACT, (second, -first) if is_negated[0] else (first, -second))


def _product(op: Instruction, values: list[float], flow: Flow) -> Operation:
    """Return a product of 0 and infinity, or the division that it stands for if one factor is a reciprocal."""
    for n, operand in enumerate(op.sources[:2]):
        writers = [flow.at(at) for at in flow.definitions(op.offset, operand.lstrip("-")) - {ENTRY}]
        if writers and all((each.opcode, *each.modifiers[:1]) == ("MUFU", "RCP") for each in writers):
            return Operation(Arithmetic.DIVIDE, (values[1 - n], 1 / values[n] if values[n] else math.inf))
    return Operation(Arithmetic.MULTIPLY, tuple(values[:2]))
