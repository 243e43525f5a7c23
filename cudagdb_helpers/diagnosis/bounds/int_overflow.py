"""Finds whether the arithmetic behind an address wrapped in 32 bits."""

from __future__ import annotations

from ...model.access import Wrap
from ...sass.arithmetic import signed
from ...source.tree import Node
from ..access.pointer_chain import trace
from ..access.site import AccessSite, LaneAccess
from ..variables.evaluator import Scope
from ..variables.values import INT

_MAX_HOPS = 16


def find_wrap(site: AccessSite, access: LaneAccess) -> Wrap | None:
    """Redo the subscript and every offset of the pointer in 64 bits, and return the first that differs.

    Where the source doesn't allow that, redo the instructions.
    """
    scope, expression, written = access.scope, site.expression, access.element.written
    subscripts = dict.fromkeys((written.candidate.subscript, expression.subscript if expression else None))
    terms = [(scope, subscript) for subscript in subscripts if subscript]
    terms += trace(scope, expression.base).offsets if expression else ()
    if wrap := next(filter(None, (_redone(*term) for term in terms)), None):
        is_in_accessor = expression and expression.call and wrap.expression == scope.show(expression.call)
        return Wrap(wrap.got, wrap.exact) if is_in_accessor else wrap
    if len(terms) == 1 and _arithmetic_of(*terms[0])[1].kind == "index" and scope.integer(terms[0][1]) == written.index:
        return None  # the index is as it was in memory
    executed = site.executed_by(access.lane)
    overflow = executed.registers.overflow(executed.instruction, executed.access) if executed else None
    return Wrap(*overflow) if overflow else None


def _redone(scope: Scope, node: Node) -> Wrap | None:
    narrow, wide = scope.attempt(node), scope.like(wide=True).attempt(node)
    if not (narrow and wide and narrow.type.kind == INT):
        return None
    got, exact = narrow.integer(), wide.integer()
    got = signed(got, 64) if exact >= 0 else got  # a negative int that was stored in a size_t
    if got == exact or signed(got) != signed(exact):
        return None
    scope, node = _arithmetic_of(scope, node)
    return Wrap(got, exact, scope.show(node), scope.like(wide=True).filled_in(node))


def _arithmetic_of(scope: Scope, node: Node) -> tuple[Scope, Node]:
    """Return the expression that a name stands for, in this function or a caller."""
    for _ in range(_MAX_HOPS):
        if node.kind != "name" or not (given := scope.given(node)):
            break
        scope, node = given
    return scope, node
