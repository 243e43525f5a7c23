"""Works out the values behind a Triton access, but only if the source arrives at the instruction's very address."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Iterator

from ...model.access import AccessFinding, Derivation, Load, PointerName, Step, Wrap
from ...model.errors import UnavailableError, tolerated
from ...model.facts import Fact
from ...model.reports import Frame
from ...sass.arithmetic import signed
from ...source.python.reaching_definitions import Counted, Stepped, Updated
from ...source.python.triton_calls import argument, mask_of
from ...source.tree import Node, substituted
from ..access.site import AccessSite, LaneAccess
from ..bounds import conditions
from ..origin import index_history
from ..variables.evaluator import Scope
from ..variables.values import INT64, NoValueError, Value, WhyNoValue
from .lowering import Activation, Lowering, Use, activations, builtin
from .terms import Term, solutions

_MAX_STEPS, _MAX_LOADS = 5, 2
_MAY_WRAP = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def with_values(described: AccessFinding, site: AccessSite, access: LaneAccess) -> AccessFinding:
    """Add the index's history and the mask to the description of an access."""
    expression, address, scope = site.expression, access.address.value, access.scope
    if expression is None or address is None:
        return described
    with tolerated(UnavailableError, RecursionError):
        elements = [_Element(scope, where, expression.node, address) for where in activations(scope)]
        if len(fitting := [element for element in elements if element.is_pointer_like]) == 1:
            element, mask = fitting[0], fitting[0].mask
            steps = element.steps(expression.subscript if expression.base.kind == "name" else None)
            described = replace(described, history=index_history.with_code(steps, site, access))
            described = replace(described, wrap=_best_wrap(described, element.wrapped()))
            if mask and not described.wrap:
                check = conditions.of_mask(element.scope_for(mask), mask.node, expression)
                outer = (other for other in described.conditions.value or () if other.condition != check.condition)
                described = replace(described, conditions=Fact((*outer, check)))
    return described


def _best_wrap(described: AccessFinding, in_source: Wrap | None) -> Wrap | None:
    """Prefer the source's wrap to the instructions'. By itself, it counts only if it explains a negative index."""
    if in_source and described.wrap:
        return replace(in_source, meant=described.wrap.meant)
    is_negative = in_source and in_source.got < 0 < in_source.exact and (described.index.value or 0) < 0
    return in_source if is_negative else described.wrap


class _Element:
    """Holds the elements of a tile that have one address. A value is known only if they all agree on it."""

    def __init__(self, scope: Scope, where: Activation, call: Node, address: int) -> None:
        lowering, pointer, mask = Lowering(scope), argument(call, 0, "pointer"), mask_of(call)
        if pointer is None:
            raise NoValueError(WhyNoValue.NO_ADDRESS)
        self._scope, self._address = scope, lowering.use(pointer, where)
        self.mask: Use | None = None
        with tolerated(UnavailableError):
            self.mask = lowering.use(mask, where) if mask else None
        self.is_pointer_like = solutions(self._address.term, address, self.mask.term if self.mask else None)

    def _escapes_mask(self, term: Term | None) -> bool:
        return bool(self.mask and term and term.unknowns and not term.unknowns & self.mask.term.unknowns)

    def _agreed(self, *terms: Term | None) -> int | None:
        values = {term.at(point) if term else None for term in terms for point in self.is_pointer_like}
        return values.pop() if len(values) == 1 else None

    def scope_for(self, expression: Use) -> Scope:
        """Return a scope in which the expression's parts have their values, except a name used for two elements."""
        scope, uses = self._scope.like(), expression.walk()
        meanings: dict[Node | str, list[Term]] = {}
        keys = [use.node.label if use.node.kind == "name" else use.node for use in uses]
        for use, key in zip(uses, keys):
            meanings.setdefault(key, []).append(use.term)
        for use, key in zip(uses, keys):
            if not use.term.base and (value := self._agreed(*meanings[key])) is not None:
                scope.known[use.node] = Value(INT64, value)
        return scope

    def steps(self, subscript: Node | None) -> list[Step]:
        """Return steps for the subscript, the nearest variables, and loads however far back they are."""
        steps = list(self._subscript(self._address, subscript))
        queue = list(self._named_parts(self._address))
        for use in queue:
            step = self._step(use)
            steps += [step] if step and step not in steps else []
            if not (use.pointer or (step and step.load)):
                queue += [part for inner in use.inputs for part in self._named_parts(inner)]
        ranked = sorted(steps, key=lambda step: (not step.load, step.link is Derivation.ELEMENT and not step.value))
        kept = ranked[: min(_MAX_LOADS, sum(bool(step.load) for step in steps))]
        kept += [step for step in ranked if not step.load][: _MAX_STEPS - len(kept)]
        return [step for step in steps if step in kept]

    def wrapped(self) -> Wrap | None:
        """Return the innermost sum or product behind the address whose result doesn't fit in its type."""
        for use in reversed(self._address.walk()):
            bits = use.term.bits
            is_narrow = use.node.kind == "binary" and use.node.label in _MAY_WRAP and bits in (8, 16, 32)
            values = [operand.term.at(self.is_pointer_like[0]) for operand in use.inputs] if is_narrow else []
            if values and (exact := _MAY_WRAP[use.node.label](*values)) != signed(exact, bits):
                source, filled_in = use.source, f" {use.node.label} ".join(map(str, values))
                frame = Frame(None, source.path, source.line_of(use.node.start))
                text = source.show(use.node)
                return Wrap(signed(exact, bits), exact, text, filled_in, frame, _widened(use), bits=bits)
        return None

    def _named_parts(self, use: Use) -> Iterator[Use]:
        """Yield the variables and loads in an expression, except on the side of a `tl.where` that is not taken."""
        if use.node.kind == "name" or use.pointer:
            yield use
            return
        test = self._agreed(use.inputs[0].term) if builtin(use.node) == "where" else None
        for inner in use.inputs if test is None else (use.inputs[1 if test else 2], use.inputs[0]):
            yield from self._named_parts(inner)

    def _subscript(self, address: Use, subscript: Node | None) -> Iterator[Step]:
        """Yield the step for the `i + j` of `p + i + j`."""
        base = address
        while base.node.kind == "binary":
            base = base.inputs[0]
        start, end = (self._agreed(use.term) for use in (base, address))
        if subscript and subscript.kind == "binary" and base.term.base and start is not None and end is not None:
            text, filled_in = address.source.show(subscript), self._filled_in(address, subscript)
            if _is_balanced(text) and filled_in:
                yield Step(Derivation.COMPUTED, text, (end - start) // base.term.base.item_size, filled_in=filled_in)

    def _step(self, use: Use) -> Step | None:
        source, definition, name = use.source, use.definition, use.source.show(use.node)
        value = None if use.term.base else self._agreed(use.term)
        if isinstance(definition, Stepped):
            return self._stepped(use, definition)
        if value is None and not use.term.base:
            return None
        if use.pointer:
            step = self._with_load(Step(Derivation.COMPUTED, name, value), use)
            return step if step.load else None
        if isinstance(definition, Counted):
            step = Step(Derivation.ELEMENT, name, value, source.show(definition.over))
            return replace(step, line=source.line_of(definition.over.start))
        if isinstance(definition, Updated):
            return self._updated(use, definition, value)
        if not use.inputs or (given := use.inputs[0]).node.kind == "number" or given.source.show(given.node) == name:
            return None
        link = Derivation.ELEMENT if builtin(given.node) == "arange" else Derivation.DEFINED
        step = Step(link, name, value, given.source.show(given.node), self._filled_in(given, given.node))
        is_reduced = given.node.kind == "binary" and given.node.label in ("mod", "&")
        step = replace(step, is_reduced=is_reduced, escapes_mask=self._escapes_mask(use.term))
        step = replace(self._with_load(step, _unconverted(given)), line=given.source.line_of(given.node.start))
        return replace(step, link=Derivation.INITIAL) if use.is_initial else step

    def _stepped(self, use: Use, definition: Stepped) -> Step | None:
        iterations, amount = self._agreed(use.iterations), self._agreed(use.inputs[1].term)
        if iterations is None or amount is None:
            return None
        name, update = use.node.label, definition.update
        statement = f"{name} {update.operator}= {use.source.show(update.amount)}"
        step = Step(Derivation.STEPPED, name, definition=statement, filled_in=str(amount), iterations=iterations)
        line = use.source.line_of(update.amount.start)
        return replace(step, escapes_mask=self._escapes_mask(use.iterations), line=line)

    def _updated(self, use: Use, definition: Updated, value: int | None) -> Step:
        name, amount = use.node.label, self._agreed(use.inputs[1].term)
        statement = f"{name} {definition.operator}= {use.source.show(definition.amount)}"
        step = Step(Derivation.UPDATED, name, value, statement, None if amount is None else str(amount))
        return replace(step, line=use.source.line_of(definition.amount.start))

    def _with_load(self, step: Step, use: Use) -> Step:
        """Add the load that a part is, unless the element is masked off and so has no address."""
        addresses = {use.pointer.at(point) for point in self.is_pointer_like} if use.pointer else {0}
        address, value, base = min(addresses), self._agreed(use.term), use.pointer and use.pointer.base
        if not address or value is None or not base:
            return step
        summary = use.source.summary(use.node.start)
        frame = Frame(summary and summary.name, use.source.path, use.source.line_of(use.node.start))
        position = (address - base.address) // base.item_size
        load = Load(PointerName(base.name), position, value, address, base.item_size, "global", frame)
        return replace(step, load=load, readers=len(addresses))

    def _filled_in(self, use: Use, span: Node) -> str | None:
        """Return a part of the expression with values in place of its operands. Pointers keep their names."""
        shown = []
        for operand in _operands(use):
            if operand.term.base or not span.start <= operand.node.start < span.end:
                continue
            value = self._agreed(operand.term)
            if value is None:
                return None
            shown.append((operand.node, str(value)))
        filled_in = substituted(use.source.text, span, shown)
        return filled_in if _is_balanced(filled_in) else None


def _widened(use: Use) -> str | None:
    """Return a sum or a product with its first operand that is not a constant converted to 64 bits."""
    operand = next(operand.node for operand in use.inputs if operand.term.bits)
    text = use.source.show(operand)
    converted = f"({text}).to(tl.int64)" if operand.kind in ("binary", "unary", "ternary") else f"{text}.to(tl.int64)"
    whole = substituted(use.source.text, use.node, [(operand, converted)])
    return whole if _is_balanced(whole) else converted


def _is_balanced(text: str) -> bool:
    depths = [text.count("(", 0, end) - text.count(")", 0, end) for end in range(len(text) + 1)]
    return min(depths) == depths[-1] == 0


def _unconverted(use: Use) -> Use:
    return _unconverted(use.inputs[0]) if use.node.kind in ("convert", "axes") else use


def _operands(use: Use) -> Iterator[Use]:
    if use.node.kind in ("binary", "unary"):
        for inner in use.inputs:
            yield from _operands(inner)
    elif use.node.kind != "number":
        yield use
