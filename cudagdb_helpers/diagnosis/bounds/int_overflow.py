"""Finds whether the arithmetic behind an address wrapped in 32 bits."""

from __future__ import annotations

import re
from dataclasses import replace

from ...model.access import Wrap
from ...model.errors import UnavailableError, tolerated
from ...model.reports import Frame
from ...sass.arithmetic import signed
from ...source.tree import Node
from ..access.pointer_chain import trace
from ..access.site import AccessSite, LaneAccess
from ..variables.evaluator import Scope
from ..variables.values import INT

_MAX_HOPS = 16
_FAR = 1 << 20  # elements
_MAY_HIDE_PRODUCT = re.compile(r"<<|\*=")


def find_wrap(site: AccessSite, access: LaneAccess) -> Wrap | None:
    """Redo the subscript and every offset of the pointer in 64 bits, and return the first that differs.

    Where the source doesn't allow that, redo the instructions. Only if those can't be followed either, and nothing
    that was loaded can be the cause, go by where the access landed.
    """
    scope, expression, written = access.scope, site.expression, access.element.written
    subscripts = dict.fromkeys((written.candidate.subscript, expression.subscript if expression else None))
    terms = [(scope, subscript) for subscript in subscripts if subscript]
    terms += trace(scope, expression.base).offsets if expression else ()
    if wrap := next(filter(None, (_redone(*term) for term in terms)), None):
        is_in_accessor = expression and expression.call and wrap.expression == scope.show(expression.call)
        return with_address_meant(Wrap(wrap.got, wrap.exact) if is_in_accessor else wrap, access)
    if len(terms) == 1 and _arithmetic_of(*terms[0])[1].kind == "index" and scope.integer(terms[0][1]) == written.index:
        return None  # the index is as it was in memory
    wrap = _in_trace(site, access) or _in_code(site, access)
    return wrap or (None if site.trace_of(access) or depends_on_load(site, access) else _by_landing(access))


def depends_on_load(site: AccessSite, access: LaneAccess) -> bool:
    """Return whether the instructions show that a value from memory went into the address."""
    if trace := site.trace_of(access):
        return bool(trace.loads())
    executed = site.executed_by(access.lane)
    return bool(executed and executed.registers.index_loads(executed.instruction, executed.access))


def with_address_meant(wrap: Wrap, access: LaneAccess) -> Wrap:
    """Add the address that the true value gives, if that counts elements and so leads into the buffer."""
    address, item_size = access.address.value, access.element.candidate.item_size
    meant = None if address is None or not item_size else address + (wrap.exact - wrap.got) * item_size
    return replace(wrap, meant=meant) if meant and access.element.measured.holds(meant) else wrap


def _in_trace(site: AccessSite, access: LaneAccess) -> Wrap | None:
    trace, code, wrapped = site.trace_of(access), site.snapshot.code, None
    with tolerated(UnavailableError):
        wrapped = trace and site.operand and access.base_pointer and trace.wrapped(site.operand, access.base_pointer)
    if not (wrapped and code) or not (access.element.measured.holds(wrapped.address) or _is_far_before(access)):
        return None
    op, rows = wrapped.op, code.cubin.lines.chain(code.section, wrapped.op.offset)
    terms = ([str(factor) for factor in term if factor != 1] or ["1"] for term in wrapped.terms if all(term))
    frame = Frame(None, rows[0].file.path, rows[0].line) if rows else Frame(offset=op.offset)
    is_counter = any(op.offset in code.flow.definitions(op.offset, name) for name in op.writes & set(op.sources))
    filled_in = " + ".join(" * ".join(term) for term in terms)
    product = _only_product(site, frame) if len([term for term in wrapped.terms if all(term)]) == 1 else None
    return Wrap(signed(wrapped.exact), wrapped.exact, product, filled_in, frame, None, wrapped.address, is_counter)


def _only_product(site: AccessSite, frame: Frame) -> str | None:
    """Return the text of the line's only multiplication, which a wrapped product on that line must be."""
    source = site.scope.sources.get(frame.file, line=frame.line)
    nodes = source.nodes(frame.line, "binary") if source and not source.changed else []
    products = [node for node in nodes if node.label == "*"]
    if source is None or len(products) != 1 or _MAY_HIDE_PRODUCT.search(source.lines[(frame.line or 1) - 1]):
        return None
    text = source.show(products[0])
    return None if site.expression and site.scope.show(site.expression.node) in text else text


def _in_code(site: AccessSite, access: LaneAccess) -> Wrap | None:
    executed = site.executed_by(access.lane)
    overflow = executed.registers.overflow(executed.instruction, executed.access) if executed else None
    return with_address_meant(Wrap(*overflow), access) if overflow else None


def _is_far_before(access: LaneAccess) -> bool:
    return (access.element.index or 0) < -_FAR


def _by_landing(access: LaneAccess) -> Wrap | None:
    """Take a far negative index for a wrapped one, if the buffer is so large that it has the element 2^32 later."""
    index, length = access.element.index or 0, access.element.length or 0
    is_wrapped = -(1 << 31) <= index < -_FAR and index + (1 << 32) < length
    return with_address_meant(Wrap(index, index + (1 << 32)), access) if is_wrapped else None


def _redone(scope: Scope, node: Node) -> Wrap | None:
    narrow, wide = scope.attempt(node), scope.like(wide=True).attempt(node)
    if not (narrow and wide and narrow.type.kind == INT):
        return None
    got, exact = narrow.integer(), wide.integer()
    got = signed(got, 64) if exact >= 0 else got  # a negative int that was stored in a size_t
    if got == exact or signed(got) != signed(exact):
        return None
    scope, node = _arithmetic_of(scope, node)
    frame = Frame(None, scope.frame.file, scope.source.line_of(node.start)) if scope.source else None
    return Wrap(got, exact, scope.show(node), scope.like(wide=True).filled_in(node), frame)


def _arithmetic_of(scope: Scope, node: Node) -> tuple[Scope, Node]:
    """Return the expression that a name stands for, in this function or a caller."""
    for _ in range(_MAX_HOPS):
        if node.kind != "name" or not (given := scope.given(node)):
            break
        scope, node = given
    return scope, node
