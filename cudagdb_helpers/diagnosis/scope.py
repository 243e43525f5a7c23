"""Evaluate source expressions for one lane. Only reads: calls, assignments and `++` are refused."""

from __future__ import annotations

import operator
import re
import struct
from typing import Any, Callable, Iterator

from ..errors import UnavailableError
from ..names import identifier
from ..source.files import Sources
from ..source.tree import Declared, Node, Source, Variable
from . import values
from .snapshot import Lane, WarpSnapshot
from .values import ARRAY, DOUBLE, FLOAT, INT, INT32, INT64, POINTER, STRUCT, UINT32, Type, Value

BUILTINS = {"threadIdx": "TID", "blockIdx": "CTAID", "blockDim": "NTID", "gridDim": "NCTAID"}
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "&": operator.and_, "|": operator.or_, "^": operator.xor,
    "<<": lambda a, b: a << (b & 63), ">>": lambda a, b: a >> (b & 63), "//": operator.floordiv, "mod": operator.mod,
    "/": lambda a, b: a / b if isinstance(a + b, float) else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "%": lambda a, b: abs(a) % abs(b) * (1 if a >= 0 else -1),
}  # fmt: skip
_MAX_STEPS = 3000


def is_builtin(node: Node) -> bool:
    return node.kind == "member" and node.children[0].label in BUILTINS and node.label in ("x", "y", "z")


class Scope:
    """One frame of one lane.

    A name is the debugger's variable if there is one. Otherwise it is worked out again from the kernel's
    parameter, the caller's argument or its only assignment. `redo` tries those first, for when the
    variables are suspect; `wide` also does all arithmetic in 64 bits.
    """

    def __init__(
        self, snapshot: WarpSnapshot, lane: Lane, depth: int, sources: Sources, redo: bool = False, wide: bool = False
    ) -> None:
        self.snapshot, self.lane, self.depth, self.sources = snapshot, lane, depth, sources
        self.redo, self.wide = redo or wide, wide
        self.frame = snapshot.frames[depth]
        self.source: Source | None = sources.get(self.frame.file, self.frame.file_size)
        self.position = self.source.start_of((self.frame.line or 0) + 1) - 2 if self.source else 0
        self._steps = 0
        self._raw = values.RawMemory(
            lambda space: lambda at, size: lane.read(at, size, space or "generic"), self._layout
        )

    def like(self, lane: Lane | None = None, depth: int | None = None, **modes: bool) -> Scope:
        modes = {"redo": self.redo, "wide": self.wide, **modes}
        return Scope(self.snapshot, lane or self.lane, self.depth if depth is None else depth, self.sources, **modes)

    def expressions(self) -> list[Node]:
        return self.source.expressions(self.frame.line) if self.source and self.frame.line else []

    def show(self, node: Node) -> str:
        return self.source.show(node) if self.source else node.label

    def attempt(self, node: Node) -> Value | None:
        """The value, checked to be readable, or None."""
        try:
            value = self.evaluate(node)
            value.number()
        except UnavailableError:
            return None
        return value

    def evaluate(self, node: Node) -> Value:
        self._steps = 0
        try:
            return self._evaluate(node)
        except RecursionError:
            raise UnavailableError("its definition is too deep to follow") from None

    def _evaluate(self, node: Node) -> Value:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise UnavailableError("its definition is too long to follow")
        kind, label, children = node.kind, node.label, node.children
        if kind == "number":
            return _literal(label)
        if kind == "name":
            return self._name(node)
        if is_builtin(node):
            return Value(UINT32, self.lane.special(f"{BUILTINS[children[0].label]}.{label.upper()}"))
        if kind == "member":
            return self._evaluate(children[0]).member(label)
        if kind == "index" and children[1].kind != "tuple":
            return self._evaluate(children[0]).item(self._evaluate(children[1]).integer())
        if kind == "cast":
            return self._convert(self._evaluate(children[0]), self.type_of(Declared("", label)))
        if kind == "ternary":
            return self._evaluate(children[1 if self._evaluate(children[0]).number() else 2])
        if kind == "unary":
            return self._unary(label, self._evaluate(children[0]))
        if kind == "binary" and label in ("&&", "||"):
            outcomes = (bool(self._evaluate(child).number()) for child in children)
            return Value(INT32, all(outcomes) if label == "&&" else any(outcomes))
        if kind == "binary":
            return self._binary(label, *map(self._evaluate, children))
        if kind == "call":
            return self._pure_call(node)
        raise UnavailableError(f"evaluating {self.show(node)} could have side effects")

    def _pure_call(self, node: Node) -> Value:
        name = node.label.rsplit(":", 1)[-1]
        if name.startswith("sizeof ") and (size := self.type_of(Declared("", name[7:])).size):
            return Value(Type(INT, "size_t", 8, False), size)
        if name in ("min", "max") and len(node.children) == 2:
            return (min if name == "min" else max)(map(self._evaluate, node.children), key=lambda v: v.number())
        if name == "__ldg" and node.children:
            return self._evaluate(node.children[0]).item(0)
        if name == "cuda.grid" and [child.label for child in node.children] == ["1l"]:
            block, size, thread = (self.lane.special(f"{register}.X") for register in ("CTAID", "NTID", "TID"))
            return Value(INT64, block * size + thread)
        raise UnavailableError(f"{node.label.lstrip('.')}() is a call, and calls are never made")

    def _unary(self, label: str, value: Value) -> Value:
        if label == "*":
            return value.item(0)
        if label == "&":
            if value.address is None:
                raise UnavailableError("it is held in a register")
            return values.Pointer(Type(POINTER, "", 8, False, value.type), value.address, self._raw, value.space)
        if label == "!":
            return Value(INT32, not value.number())
        return self._binary(*(("^", Value(INT32, -1)) if label == "~" else (label, Value(INT32, 0))), value)

    def _binary(self, label: str, left: Value, right: Value) -> Value:
        if label in ("+", "-") and left.points != right.points:
            pointer, offset = (left, right) if left.points else (right, left)
            return values.Shifted(pointer, offset.integer() * (1 if label == "+" else -1))
        operands = (left.type,) if label in ("<<", ">>") else (left.type, right.type)
        common = max((INT32, *operands), key=lambda t: (t.kind == FLOAT, t.size or 0, not t.is_signed))
        common = INT64 if common.kind != FLOAT and (self.wide or common.kind != INT) else common
        a, b = Value(common, left.number()).number(), Value(common, right.number()).number()
        if label in _COMPARISONS:
            return Value(INT32, _COMPARISONS[label](a, b))
        try:
            result = _ARITHMETIC[label](*((float(a), float(b)) if common.kind == FLOAT else (a, b)))
        except (ArithmeticError, TypeError):
            raise UnavailableError(f"{left} {label} {right} has no value") from None
        return self._convert(Value(common, result // (left.item_size or 1) if left.points else result), common)

    def _convert(self, value: Value, to: Type) -> Value:
        if to.kind == POINTER:
            return values.Pointer(to, value.integer(), self._raw, value.space)
        if to.kind == INT:
            return Value(INT64 if self.wide else to, value.integer())
        if to.kind == FLOAT and to.size == 4 and abs(value.number()) < 3e38:
            return Value(to, struct.unpack("f", struct.pack("f", value.number()))[0])
        return Value(to, value.number()) if to.kind == FLOAT else value

    # Names

    def variable(self, node: Node) -> Variable:
        return self.source.variable(node.label, node.start) if self.source else Variable(None, None, False)

    def _name(self, node: Node) -> Value:
        if node.label in ("warpSize", "true", "false", "nullptr", "NULL"):
            return Value(INT32, {"warpSize": 32, "true": 1}.get(node.label, 0))
        problem = None
        for way in (self._worked_out, self._debugged) if self.redo else (self._debugged, self._worked_out):
            try:
                value = way(node)
                if value.type.kind != STRUCT:
                    value.number()
                return value
            except UnavailableError as error:
                problem = problem or error
        assert problem
        raise problem

    def _debugged(self, node: Node) -> Value:
        if self.frame.level is None:
            raise UnavailableError("the code was built without -G, so it has no variables")
        return self.lane.variable(self.frame.level, node.label)

    def _worked_out(self, node: Node) -> Value:
        declared, definition, changes = self.variable(node)
        if changes or not self.source or self.source.changed:
            raise UnavailableError(f"{node.label} changes as the kernel runs")
        if definition:
            return self._as_declared(self._evaluate(definition), declared)
        if declared and (passed := self.argument(node.label)):
            return self._as_declared(passed[0].evaluate(passed[1]), declared)
        for parameter, address, size in self.kernel_parameters():
            if parameter.name == node.label:
                return values.Stored(
                    self._parameter_type(parameter, address, size), address, self._raw, self._read_parameter
                )
        raise UnavailableError(f"{node.label} has no definition in sight")

    def _as_declared(self, value: Value, declared: Declared | None) -> Value:
        """A type that isn't known here, such as a template's `T *`, leaves the value as it came."""
        type = self.type_of(declared) if declared and not declared.dimensions else None
        return self._convert(value, type) if type and (type.item or type).size else value

    def argument(self, name: str) -> tuple[Scope, Node] | None:
        """What the caller passed for a parameter, if its line holds just one call that it could be."""
        function = self.source.function(self.position) if self.source else None
        names = [parameter.name for parameter in function.parameters] if function else []
        if not function or name not in names or self.depth + 1 >= len(self.snapshot.frames):
            return None
        caller = self.like(depth=self.depth + 1)
        nodes = (node for top in caller.expressions() for node in top.walk())
        calls = [node for node in nodes if node.kind == "call" and identifier(node.label.lstrip(".")) == function.name]
        at = names.index(name)
        given = {caller.show(call.children[at]): call.children[at] for call in calls if at < len(call.children)}
        return (caller, *given.values()) if len(given) == 1 else None  # type: ignore[return-value]

    def kernel_parameters(self) -> Iterator[tuple[Declared, int, int]]:
        """Each parameter's declaration, address and size, if this frame is the kernel and they line up."""
        function = self.source.function(self.position) if self.source else None
        actual = self.snapshot.parameters
        if not function or not self.source or self.depth + 1 != len(self.snapshot.frames):
            return
        if self.source.python:  # Triton adds two of its own, and drops integers that equal 1
            lined_up = len(actual) - len(function.parameters) == 2 and actual[-1].size == actual[-2].size == 8
        else:
            lined_up = len(actual) == len(function.parameters)
        if lined_up and function.name == identifier(self.frame.function):
            yield from ((declared, real.address, real.size) for declared, real in zip(function.parameters, actual))

    def _parameter_type(self, declared: Declared, address: int, size: int) -> Type:
        if declared.type:
            return self.type_of(declared._replace(type=declared.type + "*" * len(declared.dimensions), dimensions=()))
        is_pointer = size == 8 and self.lane.constant(address + 4) >= 0x100
        return Type(POINTER, "", 8, False, Type(STRUCT, "", None)) if is_pointer else Type(INT, "", size)

    def _read_parameter(self, address: int, size: int) -> bytes:
        start = address - address % 4
        words = (self.lane.constant(at).to_bytes(4, "little") for at in range(start, address + size, 4))
        return b"".join(words)[address - start :][:size]

    def type_of(self, declared: Declared, depth: int = 0) -> Type:
        type = values.named_type(declared.type)
        inner = type.item if type.item and type.item.kind == STRUCT else type
        if (
            inner.kind == STRUCT
            and inner.size is None
            and depth < 4
            and (fields := self._layout(inner.name, depth + 1))
        ):
            end = max(offset + (field.size or 0) for offset, field in fields.values())
            inner = inner._replace(size=end + -end % max(_alignment(field) for _, field in fields.values()))
            type = type._replace(item=inner) if type.item else inner
        for dimension in reversed(declared.dimensions):
            value = self.attempt(dimension) if dimension else None
            length = value.integer() if value else None
            type = Type(
                ARRAY, type.name + "[]", length * type.size if length and type.size else None, False, type, length
            )
        return type

    def _layout(self, name: str, depth: int = 0) -> dict[str, tuple[int, Type]]:
        fields, offset = {}, 0
        for member in (self.source.members(name) if self.source else None) or []:
            type = self.type_of(member, depth + 1)
            if not type.size or type.kind == STRUCT:
                return {}
            offset += -offset % _alignment(type)
            fields[member.name] = (offset, type)
            offset += type.size
        return fields


def _alignment(type: Type) -> int:
    return _alignment(type.item) if type.kind == ARRAY and type.item else type.size or 1


def _literal(text: str) -> Value:
    text = text.replace("'", "").lower()
    try:
        if match := re.fullmatch(r"(0x[0-9a-f]+|0b[01]+|\d+)([ul]*)", text):
            number = int(match[1], 8 if re.match(r"0\d", match[1]) else 0)
            wide = "l" in match[2] or number >> (31 + ("u" in match[2] or "x" in text))
            return Value(
                Type(INT, "", 8 if wide else 4, "u" not in match[2] and (bool(wide) or not number >> 31)), number
            )
        return Value(values.named_type("float") if text.endswith("f") else DOUBLE, float(text.rstrip("fl")))
    except ValueError:
        raise UnavailableError(f"{text} is not a number that this tool reads") from None
