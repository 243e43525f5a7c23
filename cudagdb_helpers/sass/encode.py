"""Encodes the few instructions that patches are made of, for sm_75 to sm_120.

Each comes with the text that nvdisasm must give back for it. Scheduling bits don't show in that
text, so every instruction gets the safest ones: wait for all pending results, then the longest stall.
"""

from __future__ import annotations

from typing import NamedTuple

RZ, PT, STACK_POINTER = 255, 7, 1
NOT = 8  #: add to a predicate's number to negate it
_LAST_BARRIER, _NO_BARRIER = 5, 7
_SPECIAL = {"TID": 0x21, "CTAID": 0x25}
_COMPARE = {"LT": 1, "EQ": 2, "NE": 5, "GE": 6}
_REUSE = 0xF << 122
_STALL = 0x1F << 105
_WAIT_ALL = 0x3F << 116


class Encoded(NamedTuple):
    bits: int
    text: str


def _reg(register: int) -> str:
    return "RZ" if register == RZ else f"R{register}"


def _pred(predicate: int) -> str:
    return ("!" if predicate & NOT else "") + ("PT" if predicate & 7 == PT else f"P{predicate & 7}")


def _at(register: int, offset: int) -> str:
    return f"[{_reg(register)}+{offset:#x}]" if offset else f"[{_reg(register)}]"


def _make(text: str, low: int, high: int = 0, barrier: int = _NO_BARRIER) -> Encoded:
    control = _WAIT_ALL | _NO_BARRIER << 113 | barrier << 110 | 15 << 105
    return Encoded(low | PT << 12 | high << 64 | control, text)


def without_reuse(bits: int) -> int:
    """Clear the operand reuse flags, which are a promise about the next instruction that a branch breaks."""
    return bits & ~_REUSE


def displaced(bits: int) -> int:
    """Make an original instruction safe to run next to a different neighbour."""
    return without_reuse(bits) & ~_STALL | 15 << 105


def redirected(bits: int, to: int) -> int:
    """Give an arithmetic instruction another register for its result."""
    return bits & ~(0xFF << 16) | to << 16


def retargeted(bits: int, at: int, to: int, architecture: int) -> int:
    words = (to - at - 16) // 4
    if architecture >= 90:
        bits, words = bits & ~(0xFF << 16) | (words & 0xFF) << 16, words >> 8
    field = (1 << 48) - 1
    return bits & ~(field << 34) | (words & field) << 34


def moved_sync_point(bits: int, distance: int) -> int:
    """Adjust a BSSY that has moved forward by this many bytes, so that it keeps its target."""
    field = 0xFFFFFFFF
    return bits & ~(field << 32) | ((bits >> 32) - distance & field) << 32


def branch(at: int, to: int, architecture: int, predicate: int = PT) -> Encoded:
    bits, text = only_if(predicate, _make(f"BRA {to:#x}", 0x947, PT << 23))
    return Encoded(retargeted(bits, at, to, architecture), text)


def move(to: int, value: int) -> Encoded:
    return _make(f"MOV {_reg(to)}, {value:#x}", 0x802 | to << 16 | value << 32, 0xF << 8)


def move_uniform(to: int, value: int) -> Encoded:
    return _make(f"UMOV UR{to}, {value:#x}", 0x882 | to << 16 | value << 32)


def move_pair(to: int, value: int) -> list[Encoded]:
    return [move(to, value & 0xFFFFFFFF), move(to + 1, value >> 32)]


def copy(to: int, name: str) -> Encoded:
    """Encode a move from a register or a uniform register, given by name."""
    uniform, number = name.startswith("U"), RZ if name == "RZ" else int(name.lstrip("UR"))
    low = (0xC02 if uniform else 0x202) | to << 16 | number << 32
    return _make(f"MOV {_reg(to)}, {name}", low, 0xF << 8 | uniform << 27)


def special(to: int, name: str, axis: int) -> Encoded:
    return _make(f"S2R {_reg(to)}, SR_{name}.{'XYZ'[axis]}", 0x919 | to << 16, _SPECIAL[name] + axis << 8, barrier=0)


def save_predicates(to: int) -> Encoded:
    return _make(f"P2R {_reg(to)}, PR, RZ, 0x7f", 0x803 | to << 16 | RZ << 24 | 0x7F << 32)


def restore_predicates(source: int) -> Encoded:
    return _make(f"R2P PR, {_reg(source)}, 0x7f", 0x804 | source << 24 | 0x7F << 32)


def vote_any(to: int, source: int) -> Encoded:
    return _make(f"VOTE.ANY {_pred(to)}, {_pred(source)}", 0x806 | RZ << 16, 1 << 8 | to << 17 | source << 23)


def compare(to: int, a: int, how: str, b: int, join: str = "AND", other: int = PT, low: int | None = None) -> Encoded:
    """Encode `to = (a HOW b) JOIN other`, unsigned. `low` holds the low words' result in a 64-bit comparison."""
    extension, last = ("", "") if low is None else (".EX", f", {_pred(low)}")
    text = f"ISETP.{how}.U32.{join}{extension} {_pred(to)}, PT, {_reg(a)}, {_reg(b)}, {_pred(other)}{last}"
    high = (PT if low is None else low) << 4 | (low is not None) << 8 | (join == "OR") << 10 | _COMPARE[how] << 12
    return _make(text, 0x20C | a << 24 | b << 32, high | to << 17 | PT << 20 | other << 23)


def compare_pairs(to: int, a: int, how: str, b: int, low: int, only_if: int = PT) -> list[Encoded]:
    """Encode `to = (a HOW b) and only_if` for unsigned 64-bit pairs, which overwrites the predicate `low`."""
    return [compare(low, a, how, b), compare(to, a + 1, how, b + 1, "AND", only_if, low)]


def only_if(predicate: int, instruction: Encoded) -> Encoded:
    text = instruction.text if predicate == PT else f"@{_pred(predicate)} {instruction.text}"
    return Encoded(instruction.bits & ~(0xF << 12) | predicate << 12, text)


def clear(predicate: int, when: int) -> Encoded:
    return only_if(when, compare(predicate, RZ, "NE", RZ))


def sleep(nanoseconds: int) -> Encoded:
    return _make(f"NANOSLEEP {nanoseconds:#x}", 0x95D | nanoseconds << 32, PT << 23)


def add(to: int, a: int, b: int, architecture: int, carry_out: int = PT, carry_in: int | None = None) -> Encoded:
    """Encode `to = a + b`."""
    carries = [_pred(carry_out), "PT"]
    if architecture < 100:  # nvdisasm leaves unused carries out
        carries = [name for name in carries if name != "PT"]
    opcode, carries_in = ("IADD3", []) if carry_in is None else ("IADD3.X", [_pred(carry_in), "!PT"])
    operands = [_reg(to), *carries, _reg(a), _reg(b), "RZ", *carries_in]
    high = RZ | (carry_in is not None) << 10 | 0xF << 13 | carry_out << 17 | PT << 20
    high |= (NOT | PT if carry_in is None else carry_in) << 23
    return _make(f"{opcode} {', '.join(operands)}", 0x210 | to << 16 | a << 24 | b << 32, high)


def mask(to: int, value: int) -> Encoded:
    text = f"LOP3.LUT {_reg(to)}, {_reg(to)}, {value:#x}, RZ, 0xc0, !PT"
    return _make(text, 0x812 | to << 16 | to << 24 | value << 32, RZ | 0xC0 << 8 | PT << 17 | (NOT | PT) << 23)


def mask_pair(to: int, value: int) -> list[Encoded]:
    return [mask(to, value & 0xFFFFFFFF), mask(to + 1, value >> 32)]


def load_pair(to: int, address: int, offset: int, architecture: int) -> Encoded:
    """Encode a 64-bit load that skips L1, so that it sees what the debugger wrote."""
    high = 1 << 8 | 5 << 9 | (0xA if architecture >= 80 else 0xB) << 13 | PT << 17 | 1 << 20
    text = f"LDG.E.64.STRONG.SYS {_reg(to)}, {_at(address, offset)}"
    return _make(text, 0x381 | to << 16 | address << 24 | offset << 40, high, barrier=0)


def store(address: int, offset: int, value: int, architecture: int) -> Encoded:
    """Encode a store that the host sees at once. Until it has read its registers, nothing else runs."""
    high = 1 << 8 | 4 << 9 | (0xA if architecture >= 80 else 0xB) << 13 | 1 << 20
    text = f"STG.E.STRONG.SYS {_at(address, offset)}, {_reg(value)}"
    bits, _ = _make(text, 0x386 | address << 24 | value << 32 | offset << 40, high)
    return Encoded(bits & ~(_NO_BARRIER << 113), text)


def spill_pair(offset: int, source: int) -> Encoded:
    """Encode a store of two registers on the stack. Until it has read them, nothing else runs."""
    low = 0x387 | STACK_POINTER << 24 | source << 32 | offset % (1 << 24) << 40
    bits, text = _make(f"STL.64 {_at(STACK_POINTER, offset)}, {_reg(source)}", low, 5 << 9 | 1 << 20)
    return Encoded(bits & ~(_NO_BARRIER << 113), text)


def reload_pair(to: int, offset: int) -> Encoded:
    low = 0x983 | to << 16 | STACK_POINTER << 24 | offset % (1 << 24) << 40
    return _make(f"LDL.64 {_reg(to)}, {_at(STACK_POINTER, offset)}", low, 5 << 9 | 1 << 20, barrier=0)


def is_scoreboarded(bits: int) -> bool:
    """Return whether an instruction signals the arrival of its result, so that a later one can wait for it."""
    return bits >> 110 & 7 != _NO_BARRIER


def scoreboarded(bits: int) -> int:
    """Make a load signal its arrival. Scoreboards count, so sharing one can only make other waits longer."""
    return bits if is_scoreboarded(bits) else bits & ~(_NO_BARRIER << 110) | _LAST_BARRIER << 110 | 2 << 105


NOP = _make("NOP", 0x918)
