"""The conditions that let an index through."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple, Tuple

from ...model.access import Comparison, ConditionCheck, Operand
from ...model.facts import Fact, WhyMissing, unavailable
from ...source.tree import Condition, Node
from ..access.on_line import SourceAccess
from ..access.site import LaneAccess
from ..variables.evaluator import Scope, is_builtin, operands
from ..variables.values import INT, INT64, Value

_Essence = Tuple[str, ...]
_MAX_GUARDS = 2
_MAX_INGREDIENTS = 50
_MAX_PARTS = 1000
_LIMITS = re.compile(r"(?:[\w.: ]*[.:] ?)?(?:u?l{0,2}(?:min|max)|minimum|maximum|clamp|where)")
_SEEN_THROUGH = re.compile(rf"{_LIMITS.pattern}|sizeof.*|abs|__ldg|__builtin_expect")  # they use only their arguments
_LITERALS = ("true", "false", "nullptr", "NULL")
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


class _Ordering(NamedTuple):
    low: Node
    high: Node
    allows_equal: bool


def on_index(expression: SourceAccess | None, access: LaneAccess) -> Fact[tuple[ConditionCheck, ...]]:
    """The innermost conditions on the way that test the index, or something that it shares a variable with."""
    scope, source, subscript = access.scope, access.scope.source, access.element.written.candidate.subscript
    if not source or not expression or not subscript:
        return Fact()
    route = source.route(expression.node.start)
    conditions = [_spelled_out(scope, Condition(*guard)) for guard in (*route.conditions, *expression.conditions)]
    seen = [guard for guard in conditions if not _uses_hidden(scope, guard, expression)]
    is_complete, conditions = route.is_complete and len(seen) == len(conditions), seen
    related = _ingredients(scope, subscript)
    testing = [guard for guard in conditions if related & set(map(_essence, operands(guard.condition)))]
    testing = testing or [guard for guard in conditions if related & _ingredients(scope, guard.condition, sizes=False)]
    if not testing and source.changed:
        return unavailable(WhyMissing.SOURCE_CHANGED)
    if not testing:
        is_tested = any(_may_test(scope, guard.condition, related) for guard in conditions) or _is_limited(
            scope, subscript
        )
        return Fact(()) if is_complete and not is_tested else unavailable(WhyMissing.NOT_UNDERSTOOD)
    index = access.element.written.index
    known = {} if index is None or subscript.kind == "tuple" else {scope.show(subscript): Value(INT64, index)}
    return Fact(tuple(_check(scope, guard, expression, subscript, known) for guard in testing[-_MAX_GUARDS:]))


def of_mask(scope: Scope, mask: Node, expression: SourceAccess) -> ConditionCheck:
    return _check(
        scope, _spelled_out(scope, Condition(mask, True)), expression, expression.subscript or expression.base, {}
    )


def operand_values(scope: Scope, condition: Node, known: dict[str, Value] | None = None) -> tuple[Operand, ...]:
    sizes = (node for node in condition.walk() if node.kind == "call" and node.label.startswith("."))
    values = {scope.show(node): _value(scope, node, known or {}) for node in (*operands(condition), *sizes)}
    return tuple(Operand(text, str(value)) for text, value in values.items() if value and text not in _LITERALS)


def is_thread_number(scope: Scope, node: Node | None) -> bool:
    """Whether an index is just the thread's number in the grid."""
    if node is not None and node.kind == "name" and not scope.variable(node).changes:
        node = scope.variable(node).value
    if node is None or node.kind == "call":
        return node is not None and node.label == "cuda.grid"
    parts = list(operands(node))
    value = scope.attempt(node)
    number = scope.lane.block[0] * scope.snapshot.block_size[0] + scope.lane.thread[0]
    return len(parts) == 3 and all(map(is_builtin, parts)) and bool(value and value.integer() == number)


def _value(scope: Scope, node: Node, known: dict[str, Value]) -> Value | None:
    return known.get(scope.show(node)) or scope.attempt(node)


def _spelled_out(scope: Scope, guard: Condition) -> Condition:
    """`if (inside)` as the condition that `inside` holds."""
    variable = scope.variable(guard.condition) if guard.condition.kind == "name" else None
    return Condition(variable.value, guard.outcome) if variable and variable.value and not variable.changes else guard


def _uses_hidden(scope: Scope, guard: Condition, expression: SourceAccess) -> bool:
    """Whether it tests a variable whose name means another at the access."""
    assert scope.source
    names = (node for node in guard.condition.walk() if node.kind == "name")
    return any(scope.source.is_hidden(name.label, name.start, expression.node.start) for name in names)


def _behind(scope: Scope, expression: Node) -> Iterator[Node | None]:
    """Every part of an expression and of its variables' inputs, but for subscripts. None stands for what is unknown."""
    assert scope.source
    queue, seen = [expression], set()
    for node in queue:
        yield node if len(queue) < _MAX_PARTS else None
        if len(queue) >= _MAX_PARTS:
            return
        if node.kind == "name" and node.label not in seen:
            seen.add(node.label)
            inputs = scope.source.inputs(node.label, node.start)
            yield from [None] * (inputs is None)
            queue += inputs or ()
        elif not is_builtin(node):
            queue += node.children[:1] if node.kind == "index" else node.children


def _may_test(scope: Scope, condition: Node, related: set[_Essence]) -> bool:
    """False only if all that the condition rests on is in sight, and none of it goes into the index."""
    for node in _behind(scope, condition):
        if node is None or node.kind == "other" or (node.kind, node.label) == ("unary", "&"):
            return True
        if node.kind == "call" and not _SEEN_THROUGH.fullmatch(node.label):
            return True
        if _essence(node) in related and not _is_size(node):
            return True
    return False


def _is_limited(scope: Scope, subscript: Node) -> bool:
    """Whether the index is made by a test, as in `i < n ? i : n` or `min(i, n)`."""
    parts = filter(None, _behind(scope, subscript))
    return any(node.kind == "ternary" or (node.kind == "call" and _LIMITS.fullmatch(node.label)) for node in parts)


def _essence(node: Node) -> _Essence:
    """What an operand is, whatever macro spelled it."""
    return tuple(inner.label for inner in node.walk())


def _is_size(node: Node) -> bool:
    return is_builtin(node) and node.children[0].label.endswith("Dim")


def _ingredients(scope: Scope, expression: Node, sizes: bool = True) -> set[_Essence]:
    """The operands of an expression and of their definitions; `sizes` includes blockDim and gridDim."""
    found: set[_Essence] = set()
    queue = list(operands(expression))
    for node in queue:
        if _essence(node) not in found and len(found) < _MAX_INGREDIENTS and (sizes or not _is_size(node)):
            found.add(_essence(node))
            definition = scope.variable(node).value if node.kind == "name" else None
            queue += operands(definition) if definition else ()
    return found


def _check(
    scope: Scope, guard: Condition, expression: SourceAccess, subscript: Node, known: dict[str, Value]
) -> ConditionCheck:
    assert scope.source
    condition, outcome = guard
    line, names = (
        scope.source.line_of(condition.start),
        (node.label for node in condition.walk() if node.kind == "name"),
    )
    changed = [
        name for name in dict.fromkeys(names) if scope.source.may_change(name, condition.start, expression.node.end)
    ]
    if changed:  # their values now are not the ones that it saw
        return ConditionCheck(line, scope.show(condition), outcome, changed=tuple(changed))
    now, parts = scope.attempt(condition), {scope.show(node) for node in (subscript, *operands(subscript))}
    is_contradicted = now is not None and bool(now.number()) != outcome
    held = _orderings(condition, outcome)
    return ConditionCheck(
        line,
        scope.show(condition),
        outcome,
        is_contradicted,
        operand_values(scope, condition, known),
        () if is_contradicted else tuple(filter(None, (_compared(scope, one, parts, known) for one in held))),
    )


def _orderings(node: Node, outcome: bool) -> Iterator[_Ordering]:
    """Those that must each have held for the condition to come out this way."""
    if node.kind == "unary" and node.label == "!":
        yield from _orderings(node.children[0], not outcome)
    elif node.kind == "binary" and node.label in (("&&", "&") if outcome else ("||", "|")):
        for child in node.children:
            yield from _orderings(child, outcome)
    elif node.kind == "binary" and node.label in _NEGATED:
        operator = node.label if outcome else _NEGATED[node.label]
        low, high = node.children if "<" in operator else node.children[::-1]
        is_last = "=" in operator and (high.kind, high.label) == ("binary", "-") and high.children[1].label == "1"
        yield _Ordering(low, high.children[0], False) if is_last else _Ordering(low, high, "=" in operator)


def _compared(scope: Scope, ordering: _Ordering, parts: set[str], known: dict[str, Value]) -> Comparison | None:
    low, high = (scope.show(node) for node in ordering[:2])
    lower, higher = (_value(scope, node, known) for node in ordering[:2])
    if lower and higher and lower.type.kind == higher.type.kind == INT:
        is_of_index = low in parts and high not in parts
        return Comparison(low, lower.integer(), high, higher.integer(), ordering.allows_equal, is_of_index)
    return None
