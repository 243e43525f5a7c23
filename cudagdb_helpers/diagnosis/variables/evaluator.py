"""Evaluates source expressions for one lane. It only reads: assignments, `++` and impure calls are refused."""

from __future__ import annotations

import operator
import struct
from dataclasses import dataclass, replace
from typing import Any, Callable, Iterator

from ...binary.names import identifier
from ...model.errors import UnavailableError, tolerated
from ...source.cpp.reader import CppSource
from ...source.locate import Sources
from ...source.tree import Declared, Definition, Node, Signature, Source, substituted
from . import inline_calls, kernel_params, library_views, values
from .inline_calls import BUILTINS
from .snapshot import Lane, WarpSnapshot
from .struct_layout import Layouts
from .values import FLOAT, INT, INT32, INT64, POINTER, STRUCT, UINT32, NoValueError, Type, Value, WhyNoValue

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "&": operator.and_, "|": operator.or_, "^": operator.xor,
    "<<": lambda a, b: a << (b & 63), ">>": lambda a, b: a >> (b & 63), "//": operator.floordiv, "mod": operator.mod,
    "/": lambda a, b: a / b if isinstance(a + b, float) else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "%": lambda a, b: abs(a) % abs(b) * (1 if a >= 0 else -1),
}  # fmt: skip
_MAX_STEPS = 3000
_MAX_HOPS = 8


def is_builtin(node: Node) -> bool:
    return node.kind == "member" and node.children[0].label in BUILTINS and node.label in ("x", "y", "z")


def is_shared(declared: Declared | None) -> bool:
    return declared is not None and "__shared__" in declared.type


def operands(node: Node) -> Iterator[Node]:
    """Yield the names, members and elements that an expression is made of."""
    if node.kind in ("name", "index", "member") or (node.kind == "unary" and node.label == "*"):
        yield node
    else:
        for child in node.children:
            yield from operands(child)


@dataclass(eq=False)
class Scope:
    """Evaluates expressions in one frame of one lane.

    A name is the debugger's variable if there is one. Otherwise it is recomputed from the kernel's parameter, the
    caller's argument or its only assignment. `recompute` tries that first, for when the debugger's variables are
    suspect; `wide` also does all arithmetic in 64 bits.
    """

    snapshot: WarpSnapshot
    lane: Lane
    depth: int
    sources: Sources
    recompute: bool = False
    wide: bool = False

    def __post_init__(self) -> None:
        self.frame = self.snapshot.frames[self.depth]
        self.source: Source | None = self.sources.get(self.frame.file, self.frame.file_size, line=self.frame.line)
        self.cpp = self.source if isinstance(self.source, CppSource) else None
        self.position = self.source.start_of((self.frame.line or 0) + 1) - 2 if self.source else 0
        self.shared_starts: dict[str, int] = {}  #: addresses of `__shared__` variables, from the instructions
        self.known: dict[Node, Value] = {}  #: values that override evaluation, for one element of a Triton tile
        self._steps = 0
        self.layouts = Layouts(self.source, self.integer)
        self._raw = values.RawMemory(self.lane.read, self.layouts.fields)

    def like(self, lane: Lane | None = None, **changes: Any) -> Scope:
        """Return a copy of this scope with other values for some of its fields."""
        other = replace(self, lane=lane or self.lane, **changes)
        other.shared_starts = dict(self.shared_starts)
        return other

    def kernel(self) -> Scope:
        return self.like(depth=len(self.snapshot.frames) - 1)

    def nodes(self, *kinds: str) -> list[Node]:
        return self.source.nodes(self.frame.line, *kinds) if self.source else []

    def show(self, node: Node) -> str:
        return self.source.show(node) if self.source else node.label

    def attempt(self, node: Node) -> Value | None:
        """Return an expression's value, or None if it can't be evaluated and read."""
        with tolerated(UnavailableError):
            value = self.evaluate(node)
            value.number()
            return value
        return None

    def integer(self, node: Node) -> int | None:
        with tolerated(UnavailableError):
            return self.evaluate(node).integer()
        return None

    def type_name(self, node: Node) -> str | None:
        """Return the name of an expression's struct type, or None if it is not a struct."""
        with tolerated(UnavailableError, RecursionError):
            type = self._evaluate(node).type
            return type.name if type.kind == STRUCT else None
        return None

    def element(self, call: Node) -> Node | None:
        """Return the `p[i]` or `*p` that a call to an accessor stands for."""
        self._steps = 0
        if (known := library_views.rewritten(call, self.library_view)) and known.kind == "index":
            return known
        return inline_calls.element(self.cpp, call, self.type_name) if self.cpp else None

    def library_view(self, node: Node, hops: int = 0) -> library_views.LibraryView | None:
        """Return the library view that a name refers to, if that is an unchanged parameter of the kernel."""
        types = self.snapshot.library_views
        if not types or node.kind != "name" or hops > _MAX_HOPS or not self.source or self.source.changed:
            return None
        if self.variable(node).changes:
            return None
        if given := self.given(node):
            return given[0].library_view(given[1], hops + 1)
        for declared, address, size in self.kernel_parameters():
            if declared.name == node.label and address in types and self.variable(node).declared == declared:
                with tolerated(UnavailableError):
                    return library_views.decoded(types[address], self.read_parameter(address, size))
        return None

    def filled_in(self, node: Node) -> str | None:
        """Return an expression's text with values in place of its operands."""
        assert self.source
        shown, at = [], node.start
        for operand in sorted(operands(node), key=lambda inner: inner.start):
            value = self.attempt(operand)
            if value is None or operand.start < at or (operand is not node and self.show(operand) == self.show(node)):
                return None
            shown.append((operand, str(value)))
            at = operand.end
        return substituted(self.source.text, node, shown)

    def evaluate(self, node: Node) -> Value:
        self._steps = 0
        try:
            return self._evaluate(node)
        except RecursionError:
            raise NoValueError(WhyNoValue.TOO_LONG) from None

    def _evaluate(self, node: Node) -> Value:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise NoValueError(WhyNoValue.TOO_LONG)
        if node in self.known:
            return self.known[node]
        kind, label, children = node.kind, node.label, node.children
        if kind == "number":
            return values.literal(label)
        if kind == "name":
            return self._name(node)
        if is_builtin(node):
            return Value(UINT32, self.lane.special(f"{BUILTINS[children[0].label]}.{label.upper()}"))
        if kind == "member":
            return self._evaluate(children[0]).member(label)
        if kind in ("index", "call") and (known := library_views.rewritten(node, self.library_view)):
            return self._evaluate(known)
        if kind == "index" and children[1].kind != "tuple":
            return self._subscripted(node)
        if kind == "braces":
            return self._aggregate(label, children)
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
        raise NoValueError(WhyNoValue.SIDE_EFFECTS)

    def _subscripted(self, node: Node) -> Value:
        if self.cpp and inline_calls.temporary(self.cpp, node.children[0], self.type_name, node):
            return self._inlined(node)
        array = self._evaluate(node.children[0])
        return array.item(self._evaluate(node.children[1]).integer()) if array.is_pointer_like else self._inlined(node)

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
        return self._inlined(node)

    def _inlined(self, call: Node) -> Value:
        if self.cpp and not self.cpp.changed and (body := inline_calls.inlined(self.cpp, call, self.type_name)):
            return self._evaluate(body)
        raise NoValueError(WhyNoValue.SIDE_EFFECTS)

    def _aggregate(self, type_name: str, parts: tuple[Node, ...]) -> Value:
        type = values.named_type(type_name)
        fields = self.layouts.fields(type.name)
        if len(fields) != len(parts) or not fields or (self.cpp and self.cpp.has_member(type.name, type.name)):
            raise NoValueError(WhyNoValue.UNKNOWN_TYPE)  # the braces may call a constructor
        given = zip(fields.items(), map(self._evaluate, parts))
        return values.Aggregate(type, {name: self._convert(value, field) for (name, (_, field)), value in given})

    def _unary(self, label: str, value: Value) -> Value:
        if label == "*":
            return value.item(0)
        if label == "&":
            if value.address is None:
                raise NoValueError(WhyNoValue.NO_ADDRESS)
            return values.Pointer(Type(POINTER, "", 8, False, value.type), value.address, self._raw, value.space)
        if label == "!":
            return Value(INT32, not value.number())
        return self._binary(*(("^", Value(INT32, -1)) if label == "~" else (label, Value(INT32, 0))), value)

    def _binary(self, label: str, left: Value, right: Value) -> Value:
        if label in ("+", "-") and left.is_pointer_like != right.is_pointer_like:
            pointer, offset = (left, right) if left.is_pointer_like else (right, left)
            return values.Shifted(pointer, offset.integer() * (1 if label == "+" else -1))
        operands = (left.type,) if label in ("<<", ">>") else (left.type, right.type)
        common = max((INT32, *operands), key=lambda t: (t.kind == FLOAT, t.size or 0, not t.is_signed))
        common = INT64 if common.kind != FLOAT and (self.wide or common.kind != INT) else common
        a, b = Value(common, left.number()).number(), Value(common, right.number()).number()
        if label in values.COMPARISONS:
            return Value(INT32, values.COMPARISONS[label](a, b))
        try:
            result = _ARITHMETIC[label](*((float(a), float(b)) if common.kind == FLOAT else (a, b)))
        except (ArithmeticError, TypeError):
            raise NoValueError(WhyNoValue.NOT_A_NUMBER) from None
        return self._convert(Value(common, result // (left.item_size or 1) if left.is_pointer_like else result), common)

    def _convert(self, value: Value, to: Type) -> Value:
        if to.kind == POINTER:
            return values.Pointer(to, value.integer(), self._raw, value.space)
        if to.kind == INT:
            return Value(INT64 if self.wide else to, value.integer())
        if to.kind == FLOAT and to.size == 4 and abs(value.number()) < 3e38:
            return Value(to, struct.unpack("f", struct.pack("f", value.number()))[0])
        return Value(to, value.number()) if to.kind == FLOAT else value

    def variable(self, node: Node) -> Definition:
        """Return a name's definition. One that was not understood has no value, and counts as changing."""
        definition = self.source.variable(node.label, node.start) if self.source else None
        return definition or Definition(None, None, changes=self.source is not None)

    def is_parameter(self, name: str) -> bool:
        function = self.source.function(self.position) if self.source else None
        return function is not None and any(parameter.name == name for parameter in function.parameters)

    @property
    def is_kernel(self) -> bool:
        return self.depth + 1 == len(self.snapshot.frames)

    def _name(self, node: Node) -> Value:
        if node.label in ("warpSize", "true", "false", "nullptr", "NULL"):
            return Value(INT32, {"warpSize": 32, "true": 1}.get(node.label, 0))
        problems = []
        from_source, from_debugger = [self._from_closure, self._recomputed], [self._from_debugger]
        for lookup in from_source + from_debugger if self.recompute or self.wide else from_debugger + from_source:
            try:
                value = lookup(node)
                if value.type.kind != STRUCT:
                    value.number()
                return value
            except UnavailableError as error:
                problems.append(error)
        raise problems[0]

    def _from_debugger(self, node: Node) -> Value:
        if self.frame.level is None:
            raise NoValueError(WhyNoValue.NO_VARIABLES)
        if self.cpp and self.cpp.is_shadowed(node.label, node.start, self.cpp.start_of(self.frame.line or 0)):
            raise NoValueError(WhyNoValue.NO_DEFINITION)  # the debugger would give the variable that shadows it
        return self.lane.variable(self.frame.level, node.label)

    def _recomputed(self, node: Node) -> Value:
        if self.source and self.source.variable(node.label, node.start) is None:
            raise NoValueError(WhyNoValue.NO_DEFINITION)
        declared, definition, changes = self.variable(node)
        if declared and is_shared(declared) and node.label in self.shared_starts:
            return self._raw.at(self.type_of(declared), self.shared_starts[node.label], "shared")
        if changes or not self.source or self.source.changed:
            raise NoValueError(WhyNoValue.CHANGES)
        if definition:
            return self._as_declared(self._evaluate(definition), declared)
        if declared and (passed := self.argument(node.label)):
            return self._as_declared(passed[0].evaluate(passed[1]), declared)
        for parameter, address, size in self.kernel_parameters():
            if parameter.name == node.label:
                return self._in_parameters(self._parameter_type(parameter, address, size), address)
        raise NoValueError(WhyNoValue.NO_DEFINITION)

    def _from_closure(self, node: Node) -> Value:
        closure = None if self.is_parameter(node.label) else self.closure()
        if closure is None or node.label not in closure.fields:
            raise NoValueError(WhyNoValue.NO_DEFINITION)
        offset, type = closure.fields[node.label]
        return self._in_parameters(type, closure.address + offset)

    def _in_parameters(self, type: Type, address: int) -> Value:
        return values.Stored(type, address, self._raw, self.read_parameter)

    def _as_declared(self, value: Value, declared: Declared | None) -> Value:
        """Convert a value to its declared type, unless that is unknown here, as a template's `T *` is."""
        type = self.type_of(declared) if declared and not declared.dimensions else None
        return self._convert(value, type) if type and (type.item or type).size else value

    def given(self, name: Node) -> tuple[Scope, Node] | None:
        """Return the expression that was assigned or passed to a name, with the scope that it is in."""
        value = self.variable(name).value
        return (self, value) if value else self.argument(name.label)

    def argument(self, name: str) -> tuple[Scope, Node] | None:
        """Return the caller's scope and the expression that it passed for a parameter, if that is unambiguous."""
        function = self.source.function(self.position) if self.source else None
        names = [parameter.name for parameter in function.parameters] if function else []
        if not function or name not in names or self.is_kernel:
            return None
        caller = self.like(depth=self.depth + 1)
        calls = [call for call in caller.nodes("call") if caller._may_call(call, function)]
        at = names.index(name)
        given = {caller.show(call.children[at]): call.children[at] for call in calls if at < len(call.children)}
        return (caller, given.popitem()[1]) if len(given) == 1 else None

    def _may_call(self, call: Node, function: Signature) -> bool:
        if identifier(call.label.lstrip(".")) == function.name:
            return True
        if self.source is None or len(inline_calls.arguments(call)) != len(function.parameters):
            return False
        if function.name != "operator()":  # it may have been called through a pointer
            return function.name.isidentifier() and self.source.is_local(call.label, call.start)
        return self.source.declared(call) is not None

    def kernel_parameters(self) -> Iterator[tuple[Declared, int, int]]:
        """Yield each locatable parameter's declaration, address and size, if this frame is the kernel."""
        function = self.source.function(self.position) if self.source else None
        if function and self.source and self.is_kernel and function.name == identifier(self.frame.function):
            pairs = kernel_params.lined_up(self.source, self.position, self.snapshot.parameters, self.lane)
            yield from ((declared, real.address, real.size) for declared, real in pairs)

    def _parameter_type(self, declared: Declared, address: int, size: int) -> Type:
        if declared.type:
            return self.type_of(declared._replace(type=declared.type + "*" * len(declared.dimensions), dimensions=()))
        is_pointer = kernel_params.is_address(self.lane, address, size)
        return Type(POINTER, "", 8, False, Type(STRUCT, "", None)) if is_pointer else Type(INT, "", size)

    def read_parameter(self, address: int, size: int) -> bytes:
        start = address - address % 4
        words = (self.lane.constant(at).to_bytes(4, "little") for at in range(start, address + size, 4))
        return b"".join(words)[address - start :][:size]

    def type_of(self, declared: Declared) -> Type:
        return self.layouts.type_of(declared)

    def declared_type(self, name: Node) -> Type | None:
        declared = self.variable(name).declared if name.kind == "name" else None
        return self.type_of(declared) if declared and declared.type else None

    def closure(self) -> kernel_params.Closure | None:
        """Return the closure of the lambda that this frame is in."""
        if not self.cpp or self.is_kernel:
            return None
        return kernel_params.closure_of(self.cpp, self.layouts, self.position, self.kernel().kernel_parameters())
