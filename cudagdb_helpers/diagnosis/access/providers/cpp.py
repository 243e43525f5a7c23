"""C++ pointers and arrays, from the debugger's variables or else from their declarations."""

from __future__ import annotations

from dataclasses import replace

from ....model.facts import Assumption
from ....model.kinds import Space
from ....source.tree import Declared, Node
from ...variables.evaluator import Scope, is_shared
from ...variables.values import ARRAY, Type
from ..on_line import SourceAccess
from ..pointer_chain import leftmost_name, pointer_value, source_name, span_of, trace
from .view import ArrayView, Axis, Origin, Query, axes_of, distance


def resolve(query: Query) -> ArrayView | None:
    scope = _with_shared_start(query)
    if scope:
        view = _from_values(query._replace(scope=scope))
        if view.base is not None:
            return view.inferring(Assumption.SHARED_START_FROM_CODE)
    view = _from_values(query)
    is_row = view.base is None and view.array is not None and view.array.kind == "index"
    view = (is_row and _from_declaration(query.scope, query.access)) or view
    return replace(view, axes=_axes(query.scope, query.access)) if view.shape and view.index is not None else view


def _subscripts(access: SourceAccess) -> list[tuple[Node, Node | None]]:
    """Each array and subscript in `a[i][j]`, outermost first."""
    steps = [(access.base, access.subscript)]
    while steps[0][0].kind == "index":
        steps.insert(0, (steps[0][0].children[0], steps[0][0].children[1]))
    return steps


def _axes(scope: Scope, access: SourceAccess) -> tuple[Axis, ...]:
    return axes_of(scope, [subscript for _, subscript in _subscripts(access)])


def _with_shared_start(query: Query) -> Scope | None:
    """For a pointer into a `__shared__` variable that has no debug information: a scope that can work it out."""
    scope, base = query.scope, query.access.base
    if query.space is not Space.SHARED or base.kind == "index" or pointer_value(scope, base):
        return None
    lineage = trace(scope, base)
    variable = leftmost_name(lineage.first)
    declared = lineage.scope.variable(variable).declared
    if not declared or not is_shared(declared) or (variable is base and query.shared_start is not None):
        return None
    start = _only_shared(lineage.scope, declared) if query.shared_start is None else query.shared_start
    if start is None:
        return None
    scope = scope.like()
    scope.shared_starts[variable.label] = start
    return scope


def _only_shared(scope: Scope, declared: Declared) -> int | None:
    """A variable that fills the kernel's static shared memory starts where that does."""
    code, kernel, size = scope.snapshot.code, scope.snapshot.kernel, scope.type_of(declared).size
    return code.cubin.shared_start(kernel, size) if code and kernel and size else None


def _from_values(query: Query) -> ArrayView:
    scope = query.scope
    array, subscript = _guilty_dimension(scope, query.access)
    base, lineage = pointer_value(scope, array), trace(scope, array)
    declared = scope.variable(array).declared if array.kind == "name" else None
    type = base.type if base else scope.type_of(declared) if declared and declared.type else None
    first = lineage.earliest
    window = (base and base.space) or (base and first and first.space) or None
    view = ArrayView(
        array,
        subscript,
        source_name(scope, array),
        base.integer() if base else None,
        space=Space.SHARED if is_shared(declared) and not base else Space.of(window),
        span=span_of(scope, query.access),
        is_part=query.access.node.kind == "member" or query.access.base.kind == "index",
    )
    if type and type.item:
        is_unsized = type.kind == ARRAY and not type.length and (not declared or "extern" in declared.type)
        view = replace(_with_items(view, type), is_dynamic=is_unsized)
    if base and first:
        item = first.type.item or Type("", "", None)
        origin = Origin(first.integer(), lineage.earliest_name, None, item.size, item.name, lineage.is_whole)
        view = replace(view, origin=origin)
    index = scope.attempt(subscript) if subscript and _can_trust_subscript(query, view) else None
    return replace(view, index=index.integer()) if index else view


def _can_trust_subscript(query: Query, view: ArrayView) -> bool:
    """A variable may have moved on since the address was formed, so the two must agree."""
    if view.base is None:
        return bool(view.extent)
    if view.span is None or query.address is None:
        return view.span is not None
    return 0 <= distance(query.address, view.span.start, view.space or query.space) < view.span.size


def _with_items(view: ArrayView, type: Type) -> ArrayView:
    assert type.item
    shape, strides, level = [], [], type
    while level.kind == ARRAY and level.length and level.item and level.item.size:
        shape.append(level.length)
        strides.append(level.item.size)
        level = level.item
    return replace(
        view,
        item_size=type.item.size,
        item_name=type.item.name,
        extent=type.length or None,
        shape=tuple(shape),
        strides=tuple(strides),
    )


def _guilty_dimension(scope: Scope, access: SourceAccess) -> tuple[Node, Node | None]:
    """In `a[i][j]` or `p[i].v[j]`: the first subscript beyond its array, or else the pointer's."""
    chain = [(access.base, access.subscript)]
    while (base := pointer_value(scope, chain[0][0])) and base.type.kind == ARRAY:
        owner = chain[0][0]
        while owner.kind == "member":
            owner = owner.children[0]
        if owner.kind != "index":
            break
        chain.insert(0, (owner.children[0], owner.children[1]))
    for array, subscript in chain:
        base, index = pointer_value(scope, array), scope.attempt(subscript) if subscript else None
        if base and index and base.type.length and not 0 <= index.integer() < base.type.length:
            return array, subscript
    return chain[0]


def _from_declaration(scope: Scope, access: SourceAccess) -> ArrayView | None:
    """An array of several dimensions with no debug information: its declaration has the lengths."""
    steps = _subscripts(access)
    variable = steps[0][0]
    declared = scope.variable(variable).declared if variable.kind == "name" else None
    if declared is None or len(declared.dimensions) != len(steps):
        return None
    whole = type = scope.type_of(declared)
    for array, subscript in steps:
        assert type.item
        index = scope.attempt(subscript) if subscript else None
        if index and type.length and not 0 <= index.integer() < type.length:
            return _with_items(ArrayView(array, subscript, source_name(scope, array), index=index.integer()), type)
        type = type.item
    flat = _with_items(ArrayView(variable, None, source_name(scope, variable)), whole)
    extent = whole.size // type.size if whole.size and type.size else None
    return replace(flat, item_size=type.size, item_name=type.name, extent=extent).inferring(Assumption.FLAT_ARRAY)
