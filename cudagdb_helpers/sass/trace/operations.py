"""Computes all that an instruction writes, including comparisons and floating-point results.

A floating-point result may differ from the hardware's in its last bit. The sequences that divide integers allow for
that, and any other index that it changes makes the trace miss its address.
"""

from __future__ import annotations

import math
import operator
import struct
from typing import Callable

from ...model.errors import UnavailableError
from ..arithmetic import WORD, Inputs, compute, signed
from ..effects import PREDICATE

_RELATIONS = {"LT": operator.lt, "LE": operator.le, "GT": operator.gt, "GE": operator.ge, "EQ": operator.eq}
_RELATIONS["NE"] = operator.ne
_JOINS = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}
_ROUNDINGS: dict[str, Callable[[float], int]] = {"TRUNC": math.trunc, "FLOOR": math.floor, "CEIL": math.ceil}
_FUNCTIONS: dict[str, Callable[[float], float]] = {
    "RCP": lambda x: 1 / x, "SQRT": math.sqrt, "RSQ": lambda x: 1 / math.sqrt(x), "EX2": lambda x: 2.0**x,
    "LG2": math.log2,
}  # fmt: skip
_ORDINARY = 2.0**48
_INTEGER_TYPES = ("U8", "S8", "U16", "S16", "U32", "S32", "U64", "S64")


def as_real(bits: int, size: int = 4) -> float:
    return float(struct.unpack({2: "<e", 4: "<f", 8: "<d"}[size], bits.to_bytes(size, "little"))[0])


def _real(inputs: Inputs, operand: str, size: int = 4) -> float:
    name, _, half = operand.strip("-|").partition(".H")
    if not name[:1].isalpha() or name in ("INF", "QNAN"):
        return float(operand.replace("Q", ""))
    bits = inputs.pair(name) if size == 8 else inputs.word(name)
    value = as_real(bits >> 16 * int(half[0]) & 0xFFFF, 2) if half else as_real(bits, size)
    value = abs(value) if "|" in operand else value
    return -value if operand.startswith("-") else value


def _bits(value: float, inputs: Inputs, size: int = 4) -> int:
    """Return a result's bits, rounded as the instruction says."""
    bits = int.from_bytes(struct.pack("<d" if size == 8 else "<f", value), "little")
    error, modifiers = as_real(bits, size) - value, inputs.modifiers
    is_wrong_way = error < 0 if "RP" in modifiers else error > 0 if "RM" in modifiers else False
    if is_wrong_way or ("RZ" in modifiers and error * value > 0):
        return bits - 1 if error * value > 0 else bits + 1
    return bits


def _integer_type(inputs: Inputs) -> tuple[int, bool]:
    name = next((name for name in inputs.modifiers if name in _INTEGER_TYPES), "S32")
    return int(name[1:]), name.startswith("S")


def _integer(inputs: Inputs, operand: str) -> int:
    bits, is_signed = _integer_type(inputs)
    value = (inputs.pair(operand) if bits == 64 else inputs.word(operand)) % (1 << bits)
    return signed(value, bits) if is_signed else value


def _to_real(inputs: Inputs) -> int:
    return _bits(_integer(inputs, inputs.sources[0]), inputs, 8 if "F64" in inputs.modifiers else 4)


def _rounded(inputs: Inputs) -> int:
    rounding = next((_ROUNDINGS[name] for name in inputs.modifiers if name in _ROUNDINGS), round)
    return rounding(_real(inputs, inputs.sources[0], 8 if "F64" in inputs.modifiers else 4))


def _to_integer(inputs: Inputs) -> int:
    bits, is_signed = _integer_type(inputs)
    lowest = -(1 << bits - 1) if is_signed else 0
    return max(lowest, min(_rounded(inputs), lowest + (1 << bits) - 1))


def _converted(inputs: Inputs) -> int:
    to, source = ({"F32": 4, "F64": 8}[name] for name in inputs.modifiers if name[-1].isdigit())
    return _bits(_real(inputs, inputs.sources[0], source), inputs, to)


def _on_reals(function: Callable[..., float], size: int = 4) -> Callable[[Inputs], int]:
    def result(inputs: Inputs) -> int:
        if set(inputs.modifiers) - {"FTZ", "NAN", "RP", "RM", "RZ"}:
            raise ValueError
        return _bits(function(*(_real(inputs, source, size) for source in inputs.sources)), inputs, size)

    return result


def _from_half(inputs: Inputs) -> int:
    if inputs.modifiers != ("F32",):
        raise ValueError
    return _bits(sum(_real(inputs, source) for source in inputs.sources), inputs)


def _chooses(inputs: Inputs) -> int:
    return inputs.word(inputs.instruction.operands[-1])


def _extreme(inputs: Inputs) -> int:
    """Return the lesser or the greater of two numbers. A NaN loses, unless `.NAN` makes it win."""

    def chosen(*values: float) -> float:
        numbers = [value for value in values if not math.isnan(value)]
        is_nan = not numbers or ("NAN" in inputs.modifiers and len(numbers) < len(values))
        return math.nan if is_nan else min(numbers) if _chooses(inputs) else max(numbers)

    return _on_reals(chosen)(inputs)


def _multiplied_high(inputs: Inputs) -> int:
    a, b, addend = inputs.sources
    return inputs.number(a) * inputs.number(b) + inputs.pair(addend) + inputs.carry() >> 32


def _permuted(inputs: Inputs) -> int:
    low, selectors, high = map(inputs.word, inputs.sources)
    data = (low | high << 32).to_bytes(8, "little")
    picks = (selectors >> 4 * n & 15 for n in range(4))
    return int.from_bytes(bytes(data[pick] if pick < 8 else 255 * (data[pick - 8] >> 7) for pick in picks), "little")


def _extended(inputs: Inputs) -> int:
    value, bits = map(inputs.word, inputs.sources)
    return value % (1 << bits) if "U32" in inputs.modifiers else signed(value, bits)


def _added_and_clamped(inputs: Inputs) -> int:
    a, b, limit = map(inputs.number, inputs.sources)
    total = a + b & WORD if "U32" in inputs.modifiers else signed(a + b)
    return min(total, limit) if _chooses(inputs) else max(total, limit)


def _saved_predicates(inputs: Inputs) -> int:
    _, others, mask = inputs.sources
    kept = [n for n in range(7) if inputs.word(mask) >> n & 1]
    return inputs.word(others) & ~inputs.word(mask) | sum(inputs.word(f"P{n}") << n for n in kept)


_RESULTS: dict[str, Callable[[Inputs], int]] = {
    "IABS": lambda inputs: abs(signed(inputs.word(inputs.sources[0]))),
    "POPC": lambda inputs: bin(inputs.word(inputs.sources[0])).count("1"),
    "PRMT": _permuted, "SGXT": _extended, "VIADDMNMX": _added_and_clamped, "P2R": _saved_predicates,
    "I2F": _to_real, "I2FP": _to_real, "F2I": _to_integer, "F2F": _converted, "HADD2": _from_half,
    "FRND": lambda inputs: _bits(_rounded(inputs), inputs, 8 if "F64" in inputs.modifiers else 4),
    "MUFU": lambda inputs: _bits(_FUNCTIONS[inputs.modifiers[0]](_real(inputs, inputs.sources[0])), inputs),
    "FADD": _on_reals(operator.add), "FMUL": _on_reals(operator.mul), "FFMA": _on_reals(lambda a, b, c: a * b + c),
    "DADD": _on_reals(operator.add, 8), "DMUL": _on_reals(operator.mul, 8),
    "DFMA": _on_reals(lambda a, b, c: a * b + c, 8),
    "FMNMX": _extreme,
    "FSEL": lambda inputs: _bits(_real(inputs, inputs.sources[0 if _chooses(inputs) else 1]), inputs),
}  # fmt: skip
ON_REALS = frozenset("F2I F2F HADD2 FRND MUFU FADD FMUL FFMA DADD DMUL DFMA FMNMX FSETP DSETP".split())


def _holds(inputs: Inputs) -> bool:
    """Return a comparison's own outcome. `.EX` compares high words, and is given the outcome for the low ones."""
    op, relation = inputs.instruction, inputs.modifiers[0]
    if op.operation == "ISETP":
        a, b = (_integer(inputs, operand) for operand in op.operands[2:4])
        return bool(inputs.word(op.operands[5]) if "EX" in op.modifiers and a == b else _RELATIONS[relation](a, b))
    x, y = (_real(inputs, operand, 8 if op.operation == "DSETP" else 4) for operand in op.operands[2:4])
    if math.isnan(x) or math.isnan(y):
        return relation == "NAN" or relation[2:] == "U"
    return relation == "NUM" or (relation != "NAN" and bool(_RELATIONS[relation[:2]](x, y)))


def _predicates(inputs: Inputs) -> dict[str, int]:
    op = inputs.instruction
    if op.operation == "PLOP3":
        row = sum(inputs.word(operand) << 2 - n for n, operand in enumerate(op.operands[2:5]))
        return {op.operands[0]: int(op.operands[5], 16) >> row & 1}
    join, holds = next(_JOINS[name] for name in op.modifiers if name in _JOINS), _holds(inputs)
    other = inputs.word(op.operands[4])
    return {op.operands[1]: join(not holds, other), op.operands[0]: join(holds, other)}


def _needs_slow_division(inputs: Inputs) -> dict[str, int]:
    """Return FCHK's outcome for numbers of ordinary size, which take the division's fast path."""
    predicate, *operands = inputs.instruction.operands
    if not all(1 / _ORDINARY < abs(_real(inputs, operand)) < _ORDINARY for operand in operands):
        raise ValueError
    return {predicate: 0}


def _outputs(inputs: Inputs) -> dict[str, int]:
    op = inputs.instruction
    if op.operation == "FCHK":
        return _needs_slow_division(inputs)
    if op.operation in ("ISETP", "FSETP", "DSETP", "PLOP3"):
        return _predicates(inputs)
    is_high = op.operation == "IMAD" and "HI" in op.modifiers
    result = (_multiplied_high if is_high else _RESULTS.get(op.operation, compute))(inputs)
    written = {register: result >> 32 * n & WORD for n, register in enumerate(op.results)}
    if op.operation == "LOP3":
        return {op.operands[0]: int(result != 0), **written}
    carries = (operand for operand in op.operands[1:3] if PREDICATE.match(operand) and operand in op.writes)
    return {**written, **{carry: int(result >> inputs.bits > n) for n, carry in enumerate(carries)}}


def outputs(inputs: Inputs) -> dict[str, int]:
    """Return the value of each register and predicate that an instruction writes, or raise UnavailableError."""
    try:
        return _outputs(inputs)
    except (ArithmeticError, LookupError, ValueError, StopIteration):
        raise UnavailableError(f"`{inputs.instruction}` can't be redone") from None
