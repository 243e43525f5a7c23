"""Reads the registers, memory and variables of one lane, only while the focus is known to be on it."""

from __future__ import annotations

import itertools
import re
import tempfile
from typing import Callable, Iterator, TypeVar, cast

import gdb

from ...diagnosis.variables import values
from ...diagnosis.variables.snapshot import READABLE
from ...diagnosis.variables.values import Type, Value
from ...model.errors import UnavailableError, tolerated
from ...model.facts import Missing
from ...model.kinds import LaneState
from ...model.reports import Coords
from . import focus, modules
from .calls import DebuggerError, contained, execute, in_either_language, integer, settings

T = TypeVar("T")
_MAX_MEMBERS, _MAX_READ, _MAX_DUMPED = 200, 1 << 15, 16 << 20
_WORD_TYPES = {1: "char", 2: "short", 4: "int", 8: "long"}
_SIZES_AT = ((0, 0xC), (0x360, 0x370))  # of the block and the grid in constant bank 0: before sm_100, and from it
_GRID = r"(?<!\.)(?<!->)\bgridDim\b"  # the built-in, not a member of that name
_INTEGERS = (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_CHAR, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_ENUM)


class Warp:
    """Holds what a warp's lanes share, including which of them has the focus."""

    def __init__(self, at: focus.Focus) -> None:
        self.slot = at.slot
        self.focused: focus.HardwareSlot | None = at.slot
        self.block = at.block
        self.block_size, self.grid = dimensions("blockDim"), grid_size()
        self.constants: dict[int, int] = {}
        self.architecture = 0

    def with_grid(self, expression: str) -> str:
        """Return the expression, with the grid's size written out if cuda-gdb has it wrong."""
        if "gridDim" not in expression or dimensions("gridDim") == self.grid:
            return expression
        for axis, size in zip("xyz", self.grid):
            expression = re.sub(rf"{_GRID}\s*\.\s*{axis}\b", f"{size}u", expression)
        return re.sub(_GRID, "{{{}, {}, {}}}".format(*self.grid), expression)


def dimensions(name: str) -> Coords:
    return integer(f"{name}.x"), integer(f"{name}.y"), integer(f"{name}.z")


def _constants(offset: int) -> Coords:
    x, y, z = (integer(f"*(@global unsigned int *)$_cuda_const_bank(0, {offset + 4 * axis})") for axis in range(3))
    return x, y, z


def constant_pointer(offset: int) -> int:
    return integer(f"*(@global unsigned long *)$_cuda_const_bank(0, {offset})")


def grid_size() -> Coords:
    """Return the grid's size. For a cooperative launch cuda-gdb says one block, so the kernel's constants are read."""
    reported = dimensions("gridDim")
    if reported == (1, 1, 1):
        with tolerated(DebuggerError):
            block = dimensions("blockDim")
            return next((_constants(grid_at) for at, grid_at in _SIZES_AT if _constants(at) == block), reported)
    return reported


class GdbLane:
    def __init__(self, warp: Warp, number: int, thread: Coords, state: LaneState, pc: int | None) -> None:
        self.warp, self.number, self.thread, self.state, self.pc = warp, number, thread, state, pc
        self.block = warp.block
        self.why_missing: Missing | None = None
        self._registers: dict[str, int] = {}

    def in_focus(self, action: Callable[[], T]) -> T:
        if self.state not in READABLE:
            raise UnavailableError(self.why_missing.detail if self.why_missing else f"the lane is {self.state}")
        slot = self.warp.slot._replace(lane=self.number)
        if self.warp.focused != slot:
            self.warp.focused = None
            if focus.to_slot(slot).thread != self.thread:
                raise UnavailableError("cuda-gdb put another thread in focus")
            self.warp.focused = slot
        return contained(action)

    def register(self, name: str) -> int:
        if name not in self._registers:
            self._registers[name] = self.in_focus(lambda: int(gdb.newest_frame().read_register(name))) & 0xFFFFFFFF
        return self._registers[name]

    def special(self, name: str) -> int:
        known = {"TID": self.thread, "CTAID": self.block, "NTID": self.warp.block_size, "NCTAID": self.warp.grid}
        family, _, axis = name.partition(".")
        if family in known and axis:
            return known[family]["XYZ".index(axis)]
        if name == "LANEID":
            return self.number
        if name == "CgaCtaId" and not self._in_cluster():
            return 0
        raise UnavailableError(f"the special register {name} can't be read")

    def _in_cluster(self) -> bool:
        with tolerated(DebuggerError):
            return max(self.in_focus(lambda: dimensions("clusterDim"))) > 1
        return False

    def constant(self, address: int) -> int:
        """Return a word of constant bank 0, which holds the launch's sizes and then the kernel's parameters."""
        warp = self.warp
        for at, sizes in zip(_SIZES_AT[warp.architecture >= 100], (warp.block_size, warp.grid)):
            if 0 <= address - at < 12:
                return sizes[(address - at) // 4]
        if address not in warp.constants:
            warp.constants[address] = self.in_focus(lambda: integer(f"*(@parameter unsigned int *){address}"))
        return warp.constants[address]

    def read(self, address: int, size: int, space: str) -> bytes:
        parts = [((address + at) % (1 << 64), min(size - at, _MAX_READ)) for at in range(0, size, _MAX_READ)]
        return self.in_focus(lambda: b"".join(_read(start, length, space) for start, length in parts))

    def variable(self, level: int, name: str) -> Value:
        return self.in_focus(lambda: GdbValue(self, _look_up(level, name)))


def _read(address: int, size: int, space: str) -> bytes:
    word = min(size & -size, 8)
    kind, count = f"@{space} unsigned {_WORD_TYPES[word]}", size // word
    if count == 1:
        return integer(f"*({kind} *){address}UL").to_bytes(word, "little")
    words = in_either_language(lambda: gdb.parse_and_eval(f"*({kind} (*)[{count}]){address}UL"))
    contained(words.fetch_lazy)
    return b"".join(int(words[n]).to_bytes(word, "little") for n in range(count))


def read_global(address: int, size: int) -> bytes:
    """Read any amount of global memory. Only `append` gives a value's bytes without making a number of each."""
    with tempfile.NamedTemporaryFile(prefix="cudafault-") as file:
        with settings({"set max-value-size": "unlimited", "set language": "c"}):
            for at in range(0, size, _MAX_DUMPED):
                part = f"*(@global char (*)[{min(size - at, _MAX_DUMPED)}]){address + at}UL"
                execute(f"append binary value /proc/self/fd/{file.fileno()} {part}")
        return file.read()


def _look_up(level: int, name: str) -> gdb.Value:
    frame: gdb.Frame | None = gdb.newest_frame()
    for _ in range(level):
        frame = frame and frame.older()
    if frame is None:
        raise UnavailableError("this lane has no such frame")
    block, symbol, is_member = frame.block(), None, False
    with tolerated(gdb.error):  # where the class of `this` has no debug information, only the function's own are found
        symbol, is_member = gdb.lookup_symbol(name, block)
    if is_member:
        return frame.read_var("this").dereference()[name]
    # gdb would also find a host variable of the same name.
    if symbol is None or not symbol.symtab or not modules.is_module(symbol.symtab.objfile) or symbol.is_function:
        raise UnavailableError(f"no variable {name} is in scope")
    if symbol.addr_class == gdb.SYMBOL_LOC_TYPEDEF:
        raise UnavailableError(f"{name} is a type")
    frame.select()  # cuda-gdb maps variables to registers by the selected frame, not the one asked about
    try:
        value = symbol.value(frame)
        if value.address is None or value.type.sizeof <= 8:
            value.fetch_lazy()
        return value
    finally:
        gdb.newest_frame().select()


def _type(type: gdb.Type, depth: int = 0) -> Type:
    real, name = type.strip_typedefs(), values.plain_name(str(type))
    if real.code in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_ARRAY):
        item = _type(real.target(), depth + 1) if depth < 8 else None
        if real.code == gdb.TYPE_CODE_PTR:
            return Type(values.POINTER, name, 8, False, item)
        return Type(values.ARRAY, name, real.sizeof, False, item, max(0, real.range()[1] + 1))
    if real.code in _INTEGERS:
        return Type(values.INT, name, real.sizeof, int(gdb.Value(-1).cast(real)) < 0)
    if real.code == gdb.TYPE_CODE_FLT:
        return Type(values.FLOAT, name, real.sizeof)
    return Type(values.STRUCT, values.plain_name(str(real)), real.sizeof)


def _members(value: gdb.Value) -> Iterator[gdb.Value]:
    """Yield a struct's members, and those of its bases and members, except static ones, which have no position."""
    type = value.type.strip_typedefs()
    for field in type.fields() if type.code == gdb.TYPE_CODE_STRUCT else ():
        if hasattr(field, "bitpos"):
            yield value[field]
            yield from _members(value[field])


class GdbValue(Value):
    def __init__(self, lane: GdbLane, value: gdb.Value, space: str | None = None) -> None:
        if value.type.strip_typedefs().code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
            value = value.referenced_value()
        super().__init__(_type(value.type))
        self._lane, self._value = lane, value
        real = value.type.strip_typedefs()
        spelled = str(real.target() if self.type.kind == values.POINTER else value.type)
        named = next((window for window in ("shared", "local") if "@" + window in spelled), None)
        self.space = named or (None if self.type.kind == values.POINTER else space)
        with tolerated(gdb.error):
            self.address = None if value.address is None else int(value.address)

    def number(self) -> float:
        if self.type.kind == values.ARRAY and self.address is not None:
            return self.address
        if self.type.kind in (values.ARRAY, values.STRUCT):
            raise UnavailableError(f"{self.type.name} is not a number")
        return self._lane.in_focus(lambda: float(self._value) if self.type.kind == values.FLOAT else int(self._value))

    def member(self, name: str) -> Value:
        return self._lane.in_focus(lambda: GdbValue(self._lane, self._value[name], self.space))

    def pointers(self) -> list[Value]:
        members = itertools.islice(_members(self._value), _MAX_MEMBERS)
        pointers = (field for field in members if field.type.strip_typedefs().code == gdb.TYPE_CODE_PTR)
        return self._lane.in_focus(lambda: [GdbValue(self._lane, field) for field in pointers])

    def item(self, index: int) -> Value:
        if not self.is_pointer_like:
            return super().item(index)
        if self.type.kind == values.ARRAY and self.address is not None:  # gdb would refuse an index out of range
            return self._lane.in_focus(
                lambda: GdbValue(self._lane, cast(gdb.Value, self._value[0].address)[index], self.space)
            )
        return self._lane.in_focus(lambda: GdbValue(self._lane, self._value[index], self.space))
