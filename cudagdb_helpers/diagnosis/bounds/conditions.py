"""Finds the conditions on the way to an access that test its index."""

from __future__ import annotations

import re
from typing import Iterator, Tuple

from ...model.access import Comparison, ConditionCheck, Operand
from ...model.facts import Fact, WhyMissing, unavailable
from ...source.tree import Condition, Node
from ..access.on_line import SourceAccess
from ..access.site import LaneAccess
from ..variables.evaluator import Scope, is_builtin, operands
from ..variables.values import INT, INT64, Value

_Key = Tuple[str, ...]
_Ordering = Tuple[Node, Node, bool]  #: the lower side, the higher side, and whether they may be equal
_MAX_CONDITIONS = 2
_MAX_INPUTS = 50
_MAX_PARTS = 1000
_LIMITS = re.compile(r"(?:[\w.: ]*[.:] ?)?(?:u?l{0,2}(?:min|max)|minimum|maximum|clamp|where)")
_SEEN_THROUGH = re.compile(rf"{_LIMITS.pattern}|sizeof.*|abs|__ldg|__builtin_expect")  # they use only their arguments
_LITERALS = ("true", "false", "nullptr", "NULL")
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def on_index(expression: SourceAccess | None, access: LaneAccess) -> Fact[tuple[ConditionCheck, ...]]:
    """Return the innermost conditions on the way that test the index, or a variable that goes into it."""
    scope, source, subscript = access.scope, access.scope.source, access.element.written.candidate.subscript
    if not source or not expression or not subscript:
        return Fact()
    route = source.route(expression.node.start)
    conditions = [_spelled_out(scope, Condition(*branch)) for branch in (*route.conditions, *expression.conditions)]
    visible = [branch for branch in conditions if not _uses_shadowed(scope, branch, expression)]
    is_complete, conditions = route.is_complete and len(visible) == len(conditions), visible
    related = _inputs(scope, subscript)
    testing = [branch for branch in conditions if related & set(map(_key, operands(branch.condition)))]
    testing = testing or [branch for branch in conditions if related & _inputs(scope, branch.condition, sizes=False)]
    if not testing and source.changed:
        return unavailable(WhyMissing.SOURCE_CHANGED)
    if not testing:
        may_test = any(_may_test(scope, branch.condition, related) for branch in conditions)
        is_tested = may_test or _is_limited(scope, subscript)
        return Fact(()) if is_complete and not is_tested else unavailable(WhyMissing.NOT_UNDERSTOOD)
    index = access.element.written.index
    known = {} if index is None or subscript.kind == "tuple" else {scope.show(subscript): Value(INT64, index)}
    innermost = testing[-_MAX_CONDITIONS:]
    return Fact(tuple(_check(scope, branch, expression.node, subscript, known) for branch in innermost))


def of_mask(scope: Scope, mask: Node, expression: SourceAccess) -> ConditionCheck:
    """Return a Triton access's mask as a condition that held."""
    subscript = expression.subscript or expression.base
    return _check(scope, _spelled_out(scope, Condition(mask, True)), expression.node, subscript, {})


def operand_values(scope: Scope, condition: Node, known: dict[str, Value] | None = None) -> tuple[Operand, ...]:
    sizes = (node for node in condition.walk() if node.kind == "call" and node.label.startswith("."))
    values = {scope.show(node): _value(scope, node, known or {}) for node in (*operands(condition), *sizes)}
    return tuple(Operand(text, str(value)) for text, value in values.items() if value and text not in _LITERALS)


def is_thread_number(scope: Scope, node: Node | None) -> bool:
    """Return whether an index is just the thread's number in the grid."""
    if node is not None and node.kind == "name" and not scope.variable(node).changes:
        node = scope.variable(node).value
    if node is None or node.kind == "call":
        return node is not None and node.label == "cuda.grid"
    parts = list(operands(node))
    number = scope.lane.block[0] * scope.snapshot.block_size[0] + scope.lane.thread[0]
    return len(parts) == 3 and all(map(is_builtin, parts)) and scope.integer(node) == number


def _value(scope: Scope, node: Node, known: dict[str, Value]) -> Value | None:
    return known.get(scope.show(node)) or scope.attempt(node)


def _spelled_out(scope: Scope, branch: Condition) -> Condition:
    """Replace the `inside` of `if (inside)` with the condition that was assigned to it."""
    variable = scope.variable(branch.condition) if branch.condition.kind == "name" else None
    return Condition(variable.value, branch.outcome) if variable and variable.value and not variable.changes else branch


def _uses_shadowed(scope: Scope, branch: Condition, expression: SourceAccess) -> bool:
    """Return whether the condition tests a variable that another of the same name hides at the access."""
    names = (node for node in branch.condition.walk() if node.kind == "name")
    return any(scope.cpp and scope.cpp.is_shadowed(name.label, name.start, expression.node.start) for name in names)


def _parts_of(scope: Scope, expression: Node) -> Iterator[Node | None]:
    """Yield each part of an expression and of its variables' definitions, except subscripts, and None if unknown."""
    assert scope.source
    queue, visited = [expression], set()
    for node in queue:
        yield node if len(queue) < _MAX_PARTS else None
        if len(queue) >= _MAX_PARTS:
            return
        if node.kind == "name" and node.label not in visited:
            visited.add(node.label)
            inputs = scope.source.inputs(node.label, node.start)
            if inputs is None:
                yield None
            queue += inputs or ()
        elif not is_builtin(node):
            queue += node.children[:1] if node.kind == "index" else node.children


def _may_test(scope: Scope, condition: Node, related: set[_Key]) -> bool:
    """Return False only if everything that goes into the condition is in sight, and none goes into the index."""
    for node in _parts_of(scope, condition):
        if node is None or node.kind == "other" or (node.kind, node.label) == ("unary", "&"):
            return True
        if node.kind == "call" and not _SEEN_THROUGH.fullmatch(node.label):
            return True
        if _key(node) in related and not _is_size(node):
            return True
    return False


def _is_limited(scope: Scope, subscript: Node) -> bool:
    """Return whether the index is clamped or chosen by a test, as in `min(i, n)` or `i < n ? i : n`."""
    parts = filter(None, _parts_of(scope, subscript))
    return any(node.kind == "ternary" or (node.kind == "call" and _LIMITS.fullmatch(node.label)) for node in parts)


def _key(node: Node) -> _Key:
    """Return a key that is equal for two uses of an operand, whichever macro spelled them."""
    return tuple(inner.label for inner in node.walk())


def _is_size(node: Node) -> bool:
    return is_builtin(node) and node.children[0].label.endswith("Dim")


def _inputs(scope: Scope, expression: Node, sizes: bool = True) -> set[_Key]:
    """Return the operands of an expression and of their definitions. `sizes` includes blockDim and gridDim."""
    keys: set[_Key] = set()
    queue = list(operands(expression))
    for node in queue:
        if _key(node) not in keys and len(keys) < _MAX_INPUTS and (sizes or not _is_size(node)):
            keys.add(_key(node))
            definition = scope.variable(node).value if node.kind == "name" else None
            queue += operands(definition) if definition else ()
    return keys


def _check(scope: Scope, branch: Condition, access: Node, subscript: Node, known: dict[str, Value]) -> ConditionCheck:
    assert scope.source
    condition, outcome = branch
    line, text = scope.source.line_of(condition.start), scope.show(condition)
    names = dict.fromkeys(node.label for node in condition.walk() if node.kind == "name")
    if changed := tuple(name for name in names if scope.source.may_change(name, condition.start, access.end)):
        return ConditionCheck(line, text, outcome, changed=changed)  # their values now are not the ones that it saw
    current, parts = scope.attempt(condition), {scope.show(node) for node in (subscript, *operands(subscript))}
    is_contradicted = current is not None and bool(current.number()) != outcome
    held = () if is_contradicted else _orderings(condition, outcome)
    comparisons = tuple(filter(None, (_compared(scope, ordering, parts, known) for ordering in held)))
    return ConditionCheck(line, text, outcome, is_contradicted, operand_values(scope, condition, known), comparisons)


def _orderings(node: Node, outcome: bool) -> Iterator[_Ordering]:
    """Yield the comparisons that must each have held for the condition to have this outcome."""
    if node.kind == "unary" and node.label == "!":
        yield from _orderings(node.children[0], not outcome)
    elif node.kind == "binary" and node.label in (("&&", "&") if outcome else ("||", "|")):
        for child in node.children:
            yield from _orderings(child, outcome)
    elif node.kind == "binary" and node.label in _NEGATED:
        operator = node.label if outcome else _NEGATED[node.label]
        low, high = node.children if "<" in operator else node.children[::-1]
        is_last = "=" in operator and (high.kind, high.label) == ("binary", "-") and high.children[1].label == "1"
        yield (low, high.children[0], False) if is_last else (low, high, "=" in operator)


def _compared(scope: Scope, ordering: _Ordering, parts: set[str], known: dict[str, Value]) -> Comparison | None:
    low, high = (scope.show(node) for node in ordering[:2])
    lower, higher = (_value(scope, node, known) for node in ordering[:2])
    if lower and higher and lower.type.kind == higher.type.kind == INT:
        is_of_index = low in parts and high not in parts
        return Comparison(low, lower.integer(), high, higher.integer(), ordering[2], is_of_index)
    return None
