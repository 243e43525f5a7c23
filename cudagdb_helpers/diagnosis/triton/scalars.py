"""Works out, from a Triton kernel's source, the integers that are the same for a whole tile."""

from __future__ import annotations

from ...model.errors import UnavailableError, tolerated
from ...source.python.triton_calls import is_call, mask_of
from ...source.tree import Node
from ..variables.evaluator import Scope
from .lowering import Lowering, Use, activations


def _uses(scope: Scope, node: Node) -> list[Use]:
    """Return every part of an expression and of the definitions behind it, if the function is called only once."""
    with tolerated(UnavailableError, RecursionError):
        if len(calls := activations(scope)) == 1:
            return Lowering(scope).use(node, calls[0]).walk()
    return []


def value_of(scope: Scope, name: str) -> int | None:
    """Return a variable's value as the scope's line finds it."""
    for use in _uses(scope, Node("name", name, (), scope.position, scope.position))[:1]:
        with tolerated(UnavailableError):
            return None if use.term.base else use.term.fixed()
    return None


def loaded_for_mask(scope: Scope, line: int) -> list[tuple[int, int]]:
    """Return the address and the value of each such integer in memory that a mask on this line depends on."""
    calls = (node for node in (scope.source.nodes(line, "call") if scope.source else ()) if is_call(node))
    masks = filter(None, (mask_of(call) for call in calls if call.label.endswith((".load", ".store"))))
    conditions = [*masks, *(call.children[0] for call in _selections(scope, line))]
    loaded = []
    for use in (use for condition in conditions for use in _uses(scope, condition)):
        with tolerated(UnavailableError):
            loaded += [(use.pointer.fixed(), use.term.fixed())] if use.pointer else []
    return list(dict.fromkeys(pair for pair in loaded if pair[0]))


def _selections(scope: Scope, line: int) -> list[Node]:
    calls = scope.source.nodes(line, "call") if scope.source else []
    return [call for call in calls if call.label.endswith(".where") and call.children]
