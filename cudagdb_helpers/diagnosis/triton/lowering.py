"""Translates a Triton kernel's source into terms, with the constants and types of one launch."""

from __future__ import annotations

import functools
import operator
import re
from dataclasses import dataclass, field, replace
from typing import Callable, NamedTuple, Tuple

from ...binary.names import identifier
from ...source.python.reaching_definitions import Chosen, Counted, FunctionSummary, ReachingDefinition, Stepped, Updated
from ...source.python.reader import PythonSource
from ...source.python.triton_calls import argument, mask_of
from ...source.tree import Node
from ..access.pointer_chain import triton_item
from ..variables.evaluator import Scope
from ..variables.values import NoValueError, WhyNoValue
from . import terms
from .terms import Base, Point, Term

_MAX_TERMS, _MAX_READS, _MAX_CALLS, _MAX_AXES, _MAX_PASSES = 1500, 4096, 32, 6, 1 << 31
_FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "cdiv": lambda a, b: (a + b - 1) // b, "min": min, "minimum": min, "max": max, "maximum": max,
}  # fmt: skip
_HINTS = ("multiple_of", "max_contiguous", "max_constancy", "broadcast_to")
_RANGES = ("range", "static_range")
_SPECIALS = {"program_id": "CTAID", "num_programs": "NCTAID"}
_LANGUAGE = re.compile(r"(?:(?:triton\.language|triton|tl)\.|(?=(?:min|max|range)$))(\w+)")

#: For each axis of an expression, from the last, the axis of the whole tile that it runs along.
Axes = Tuple[int, ...]


class Activation(NamedTuple):
    """Stands for one call of a function."""

    source: PythonSource
    summary: FunctionSummary
    call: Node | None = None
    caller: Activation | None = None

    def written(self) -> set[str]:
        """Return the pointers that it or its callers store through, whose memory may have changed since a load."""
        return self.summary.written | (self.caller.written() if self.caller else set())


@dataclass
class Use:
    """Holds one part of an expression, as it goes into the address or the mask."""

    node: Node
    source: PythonSource
    inputs: list[Use] = field(default_factory=list)  #: its operands; for a name, what its definition is made of
    term: Term = field(init=False)
    definition: ReachingDefinition | None = None  #: how it got its value, if it is a name
    is_initial: bool = False  #: it is a variable as it was before the loop that steps it
    iterations: Term | None = None  #: the loop's earlier iterations, if the loop steps it
    pointer: Term | None = None  #: the address, if it is a load

    def walk(self) -> list[Use]:
        return [self, *(part for use in self.inputs for part in use.walk())]


def builtin(call: Node) -> str | None:
    """Return the name of the called function, if it is Triton's or Python's own."""
    match = _LANGUAGE.fullmatch(call.label) if call.kind == "call" else None
    return match[1] if match else None


def activations(scope: Scope) -> list[Activation]:
    """Return each way in which the kernel calls the access's function. Triton's line table doesn't say which."""
    source = scope.source
    if not isinstance(source, PythonSource) or source.changed or not (summary := source.summary(scope.position)):
        return []
    name = identifier(scope.snapshot.frames[-1].function)
    kernel = summary if summary.name == name else source.summary_named(name)
    calls = [Activation(source, kernel)] if kernel else []
    for caller in calls:
        if len(calls) > _MAX_CALLS:
            return []
        callees = ((call, source.summary_named(call.label)) for call in caller.summary.calls)
        calls += [Activation(source, callee, call, caller) for call, callee in callees if callee]
    return [activation for activation in calls if activation.summary.name == summary.name]


def _converted(term: Term, type: str) -> Term:
    match = re.fullmatch(r"(?:\w+\.)+int(8|16|32|64)", type)
    if match is None:
        raise NoValueError(WhyNoValue.UNKNOWN_TYPE)
    return terms.converted(term, int(match[1]))


class Lowering:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._constants = scope, dict(scope.snapshot.inspection.constants)
        typed = scope.snapshot.typed_parameters()
        self._parameters = {name: (type, real.address) for real, (name, type) in typed.items()}
        self._read = functools.lru_cache(None)(self._scope.lane.read)
        self._terms_made = 0

    def use(self, node: Node, where: Activation, axes: Axes = tuple(range(_MAX_AXES))) -> Use:
        self._terms_made += 1
        if self._terms_made > _MAX_TERMS:
            raise NoValueError(WhyNoValue.TOO_LONG)
        use = Use(node, where.source)
        use.term = self._term(use, where, axes)
        return use

    def _input(self, use: Use, node: Node | None, where: Activation, axes: Axes) -> Term:
        if node is None:
            raise NoValueError(WhyNoValue.NO_DEFINITION)
        use.inputs.append(self.use(node, where, axes))
        return use.inputs[-1].term

    def _term(self, use: Use, where: Activation, axes: Axes) -> Term:
        kind, label, children = use.node.kind, use.node.label, use.node.children
        if kind == "number" and label.endswith("l"):
            return terms.constant(int(label[:-1]))
        if kind == "other" and (truth := where.source.show(use.node)) in ("True", "False"):
            return terms.constant(truth == "True")
        if kind == "name":
            return self._defined_by(where.source.reaching_definition(label, use.node.start), use, where, axes)
        if kind == "call":
            return self._call(use, where, axes)
        if kind == "axes" and len(label) <= len(axes):
            return self._input(use, children[0], where, tuple(n for n, mark in zip(axes, label[::-1]) if mark == ":"))
        if kind == "ternary":
            return self._input(use, children[1 if self.use(children[0], where).term.fixed() else 2], where, axes)
        operands = [self._input(use, child, where, axes) for child in children]
        if kind == "convert":
            return _converted(operands[0], label)
        if kind == "binary":
            return functools.reduce(functools.partial(terms.binary, label), operands)
        if kind == "unary" and label == "!":
            return terms.applied(operator.not_, 1, *operands)
        if kind == "unary":
            return terms.applied(operator.neg if label == "-" else operator.invert, operands[0].bits, *operands)
        raise NoValueError(WhyNoValue.UNKNOWN_TYPE)

    # Names

    def _defined_by(self, definition: ReachingDefinition | None, use: Use, where: Activation, axes: Axes) -> Term:
        use.definition = definition
        if isinstance(definition, str):
            return self._given(definition, use, where, axes)
        if isinstance(definition, Node):
            return self._input(use, definition, where, axes)
        if isinstance(definition, Updated):
            operands = [self._input(use, node, where, axes) for node in (definition.target, definition.amount)]
            return terms.binary(definition.operator, *operands)
        if isinstance(definition, Chosen):
            is_taken = self.use(definition.test, where).term.fixed()
            return self._defined_by(definition.then if is_taken else definition.otherwise, use, where, axes)
        if isinstance(definition, Counted):
            span, iterations = self._loop(definition.over, where)
            return terms.applied(lambda n: span[n], 32 if span.stop < 1 << 31 else 64, iterations)
        if isinstance(definition, Stepped):
            return self._stepped(definition, use, where, axes)
        raise NoValueError(WhyNoValue.CHANGES)

    def _given(self, name: str, use: Use, where: Activation, axes: Axes) -> Term:
        if name not in where.summary.parameters:
            raise NoValueError(WhyNoValue.NO_DEFINITION)
        if where.call and where.caller:
            return self._input(
                use, argument(where.call, where.summary.parameters.index(name), name), where.caller, axes
            )
        if name in self._constants:
            return terms.constant(self._constants[name])
        type, address = self._parameters.get(name, ("", 0))
        if (item := triton_item(type)) and item.size:
            base = Base(name, int.from_bytes(self._scope.read_parameter(address, 8), "little"), item.size, item.name)
            return terms.constant(base.address, 64, base)
        if type in ("i32", "i64"):
            data = self._scope.read_parameter(address, int(type[1:]) // 8)
            return terms.constant(int.from_bytes(data, "little", signed=True), 8 * len(data))
        raise NoValueError(WhyNoValue.UNKNOWN_TYPE)

    def _loop(self, over: Node, where: Activation) -> tuple[range, Term]:
        """Return a loop's values, and a term for how many iterations came before this one."""
        given = (argument(over, n, keyword) for n, keyword in enumerate(("arg1", "arg2", "step")))
        first, second, step = (self.use(node, where).term.fixed() if node else None for node in given)
        if builtin(over) not in _RANGES or first is None or step == 0:
            raise NoValueError(WhyNoValue.CHANGES)
        span = range(0, first, step or 1) if second is None else range(first, second, step or 1)
        if not span or span[_MAX_PASSES:]:
            raise NoValueError(WhyNoValue.TOO_LONG)
        return span, terms.unknown((over, where.call), len(span))

    def _stepped(self, definition: Stepped, use: Use, where: Activation, axes: Axes) -> Term:
        start = Use(use.node, use.source, is_initial=True)
        start.term = self._defined_by(definition.start, start, where, axes)
        use.inputs.append(start)
        amount = self._input(use, definition.update.amount, where, axes)
        use.iterations = self._loop(definition.over, where)[1]
        if amount.unknowns & use.iterations.unknowns:
            raise NoValueError(WhyNoValue.CHANGES)
        iterations = terms.converted(use.iterations, max(32, start.term.bits))
        return terms.binary(definition.update.operator, start.term, terms.binary("*", amount, iterations))

    # Calls

    def _call(self, use: Use, where: Activation, axes: Axes) -> Term:
        call, name = use.node, builtin(use.node)
        if name == "load":
            return self._load(use, where, axes)
        if name is None and (summary := where.source.summary_named(call.label)):
            return self._input(use, summary.result, Activation(where.source, summary, call, where), axes)
        if name in _HINTS:
            return self._input(use, argument(call, 0, "input"), where, axes)
        if name in ("cast", "full") and (type := argument(call, 1 + (name == "full"), "dtype")):
            value = argument(call, 1, "value") if name == "full" else argument(call, 0, "input")
            return _converted(self._input(use, value, where, axes), where.source.show(type))
        if name in _SPECIALS and (axis := self._input(use, argument(call, 0, "axis"), where, axes).fixed()) in range(3):
            return terms.constant(self._scope.lane.special(f"{_SPECIALS[name]}.{'XYZ'[axis]}"), 32)
        operands = [self._input(use, child, where, axes) for child in call.children]
        if name == "arange" and len(operands) == 2 and axes:
            return terms.binary("+", operands[0], terms.unknown(axes[0], operands[1].fixed() - operands[0].fixed()))
        if name == "where" and len(operands) == 3:
            return terms.selected(*operands)
        if name in _FUNCTIONS and len(operands) == 2 and not call.label.endswith((".min", ".max")):  # those reduce
            return terms.applied(_FUNCTIONS[name], terms.widest(*operands), *operands)
        raise NoValueError(WhyNoValue.SIDE_EFFECTS)

    def _load(self, use: Use, where: Activation, axes: Axes) -> Term:
        """Return the loaded value. A masked-off element is undefined without `other`, but in practice it is 0."""
        use.pointer = pointer = self._input(use, argument(use.node, 0, "pointer"), where, axes)
        base = pointer.base
        if base is None or not re.fullmatch(r"i\d+|u1", base.item_type):
            raise NoValueError(WhyNoValue.UNKNOWN_TYPE)
        if base.name in where.written():
            raise NoValueError(WhyNoValue.CHANGES)

        def loaded(point: Point) -> int:
            if self._read.cache_info().currsize > _MAX_READS:
                raise NoValueError(WhyNoValue.TOO_LONG)
            return int.from_bytes(self._read(pointer.at(point), base.item_size, "global"), "little", signed=True)

        term = Term(loaded, pointer.unknowns, int(base.item_type[1:]))
        mask, other = mask_of(use.node), argument(use.node, 2, "other")
        if mask is None:
            return term
        is_read = self.use(mask, where, axes).term
        use.pointer = terms.selected(is_read, pointer, replace(pointer, at=lambda _: 0))
        return terms.selected(is_read, term, self.use(other, where, axes).term if other else terms.constant(0))
