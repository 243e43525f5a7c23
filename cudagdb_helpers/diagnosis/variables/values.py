"""Defines typed values as the source sees them. The debugger adds a subclass for real variables."""

from __future__ import annotations

import operator
import re
import struct
from enum import Enum, auto
from typing import Callable, NamedTuple

from ...model.errors import UnavailableError
from ...sass.arithmetic import signed

Read = Callable[[int, int], bytes]
INT, FLOAT, POINTER, ARRAY, STRUCT = "int", "float", "pointer", "array", "struct"


class WhyNoValue(Enum):
    CHANGES = auto()
    NO_ADDRESS = auto()
    NO_DEFINITION = auto()
    NO_VARIABLES = auto()
    NOT_A_NUMBER = auto()
    SIDE_EFFECTS = auto()
    TOO_LONG = auto()
    UNKNOWN_TYPE = auto()


class NoValueError(UnavailableError):
    """Reports that an expression has no value. Its argument is an `WhyNoValue`."""


class Type(NamedTuple):
    kind: str
    name: str
    size: int | None
    is_signed: bool = True
    item: Type | None = None
    length: int | None = None
    alignment: int | None = None  #: None if it equals the size


INT32, UINT32, INT64 = Type(INT, "int", 4), Type(INT, "unsigned", 4, False), Type(INT, "long", 8)
DOUBLE = Type(FLOAT, "double", 8)
COMPARISONS = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
_QUALIFIERS = re.compile(
    r"\b(?:__align__|alignas) ?\([^()]*\)|"
    r"\b(?:const|constexpr|volatile|static|extern|register|inline|struct|signed|__\w+__|__restrict|std "
    r"?::)(?!\w)|@\w+|&"
)
_SIZES = {
    "bool": 1, "char": 1, "short": 2, "int": 4, "": 4, "long": 8, "longlong": 8, "size_t": 8, "ptrdiff_t": 8,
    "ssize_t": 8, "intptr_t": 8, "float": 4, "double": 8, "half": 2, "__half": 2, "__nv_bfloat16": 2,
    "nv_bfloat16": 2,
}  # fmt: skip


def plain_name(text: str) -> str:
    return " ".join(_QUALIFIERS.sub("", text).split())


def named_type(text: str) -> Type:
    """Parse a type's name. A type that isn't built in comes back as a struct of unknown size."""
    name = plain_name(text)
    if name.endswith("*"):
        return Type(POINTER, name, 8, False, named_type(name[:-1]))
    if fixed := re.fullmatch(r"(u?)int(8|16|32|64)_t", name):
        return Type(INT, name, int(fixed[2]) // 8, not fixed[1])
    if re.fullmatch(r"\w+ ?:: ?(?:half|bfloat16)(?:_t)?", name, re.IGNORECASE):
        return Type(STRUCT, name, 2)
    core = re.sub(r"unsigned|^u(?=int|char|short|long)| |(?<=\w) int$", "", name)
    if name and core in _SIZES:
        kind = FLOAT if core in ("float", "double") else STRUCT if "half" in core or "bfloat" in core else INT
        return Type(kind, name, _SIZES[core], not name.startswith(("u", "size_t", "bool")))
    core = "int3" if core == "dim3" else core
    if core[-1:] in ("2", "3", "4") and core[:-1] in _SIZES:
        part, size = _SIZES[core[:-1]], _SIZES[core[:-1]] * int(core[-1])
        return Type(STRUCT, name, size, alignment=part if core[-1] == "3" else min(size, 16))
    return Type(STRUCT, name, None)


class Value:
    """Holds a number, and is the base class of objects in memory."""

    address: int | None = None
    space: str | None = None  #: `shared` or `local` if addresses are offsets into that window

    def __init__(self, type: Type, number: float = 0) -> None:
        self.type, self._number = type, number

    def number(self) -> float:
        if self.type.kind == INT and self.type.size:
            bits = 8 * self.type.size
            return signed(int(self._number), bits) if self.type.is_signed else int(self._number) % (1 << bits)
        return self._number

    def integer(self) -> int:
        number = self.number()
        if number != number or abs(number) == float("inf"):
            raise NoValueError(WhyNoValue.NOT_A_NUMBER)
        return int(number)

    def member(self, name: str) -> Value:
        raise NoValueError(WhyNoValue.UNKNOWN_TYPE)

    def item(self, index: int) -> Value:
        raise NoValueError(WhyNoValue.SIDE_EFFECTS)

    def pointers(self) -> list[Value]:
        """Return the pointers among an object's members, at any depth, if debug information lists them."""
        return []

    @property
    def is_pointer_like(self) -> bool:
        return self.type.kind in (POINTER, ARRAY)

    @property
    def item_size(self) -> int | None:
        return self.type.item.size if self.type.item else None

    def __str__(self) -> str:
        if self.is_pointer_like:
            return hex(self.integer())
        return f"{self.number():.9g}" if self.type.kind == FLOAT else str(self.integer())


class Shifted(Value):
    """Represents `pointer + n`."""

    def __init__(self, pointer: Value, by: int) -> None:
        if not pointer.item_size:
            raise NoValueError(WhyNoValue.UNKNOWN_TYPE)
        super().__init__(Type(POINTER, "", 8, False, pointer.type.item), pointer.integer() + by * pointer.item_size)
        self._pointer, self._by, self.space = pointer, by, pointer.space

    def item(self, index: int) -> Value:
        return self._pointer.item(self._by + index)


class Aggregate(Value):
    """Represents a struct that was built from braces."""

    def __init__(self, type: Type, members: dict[str, Value]) -> None:
        super().__init__(type)
        self._members = members

    def number(self) -> float:
        raise NoValueError(WhyNoValue.NOT_A_NUMBER)

    def member(self, name: str) -> Value:
        return self._members.get(name) or super().member(name)


class Pointer(Value):
    """Represents a pointer whose type comes from the source, not from debug information."""

    def __init__(self, type: Type, number: int, memory: RawMemory, space: str | None = None) -> None:
        super().__init__(type, number)
        self._memory, self.space = memory, space

    def item(self, index: int) -> Value:
        if self.type.item is None or not (self.item_size or not index):
            raise NoValueError(WhyNoValue.UNKNOWN_TYPE)
        return self._memory.at(self.type.item, self.integer() + index * (self.item_size or 0), self.space)


class RawMemory(NamedTuple):
    read: Callable[[int, int, str], bytes]
    layout: Callable[[str], dict[str, tuple[int, Type]]]

    def at(self, type: Type, address: int, space: str | None) -> Stored:
        return Stored(type, address, self, lambda at, size: self.read(at, size, space or "generic"), space)


class Stored(Value):
    """Represents an object in memory or among the kernel's parameters, with a type from the source."""

    def __init__(self, type: Type, address: int, memory: RawMemory, read: Read, space: str | None = None) -> None:
        super().__init__(type)
        self.address: int = address
        self._memory, self._read, self.space = memory, read, space if type.kind != POINTER else None

    def number(self) -> float:
        if self.type.kind == ARRAY:
            return self.address
        if self.type.kind == STRUCT or not self.type.size:
            raise NoValueError(WhyNoValue.NOT_A_NUMBER)
        data = self._read(self.address, self.type.size)
        if self.type.kind == FLOAT:
            return float(struct.unpack("<f" if len(data) == 4 else "<d", data)[0])
        return int.from_bytes(data, "little", signed=self.type.is_signed)

    def item(self, index: int) -> Value:
        if not self.is_pointer_like:
            return super().item(index)
        if self.type.kind == ARRAY and self.type.item and self.item_size:  # its elements are in the same memory
            return Stored(self.type.item, self.address + index * self.item_size, self._memory, self._read, self.space)
        return Pointer(self.type, self.integer(), self._memory, self.space).item(index)

    def member(self, name: str) -> Value:
        field = self._memory.layout(self.type.name).get(name)
        if field is None:
            return super().member(name)
        return Stored(field[1], self.address + field[0], self._memory, self._read, self.space)


def literal(text: str) -> Value:
    text = text.replace("'", "").lower()
    try:
        if match := re.fullmatch(r"(0x[0-9a-f]+|0b[01]+|\d+)([ul]*)", text):
            number = int(match[1], 8 if re.match(r"0\d", match[1]) else 0)
            wide = "l" in match[2] or number >> (31 + ("u" in match[2] or "x" in text))
            is_signed = "u" not in match[2] and (bool(wide) or not number >> 31)
            return Value(Type(INT, "", 8 if wide else 4, is_signed), number)
        return Value(named_type("float") if text.endswith("f") else DOUBLE, float(text.rstrip("fl")))
    except ValueError:
        raise NoValueError(WhyNoValue.NOT_A_NUMBER) from None
