"""Reads C++ pointers and arrays, from the debugger's variables or else from their declarations."""

from __future__ import annotations

from dataclasses import replace

from ....model.facts import Assumption
from ....model.kinds import Space
from ....source.tree import Declared, Node
from ...variables.evaluator import Scope, is_shared
from ...variables.values import ARRAY, Type
from ..base_pointer import NamedPointer
from ..on_line import SourceAccess, without_members
from ..pointer_chain import leftmost_name, pointer_value, source_name, span_of, trace
from ..which_array import Candidate, distance
from .source_array import Query, SourceArray, axes_of


def read(query: Query) -> SourceArray:
    if scope := _with_shared_start(query):
        source = _from_values(scope, query.access, Assumption.SHARED_START_FROM_CODE)
        if source.array.base is not None:
            return source
    source = _from_values(query.scope, query.access)
    is_row = source.array.base is None and query.access.base.kind == "index"
    return (is_row and _from_declaration(query.scope, query.access)) or source


def _subscripts(access: SourceAccess) -> list[tuple[Node, Node | None]]:
    """Return each array and subscript in `a[i][j]`, outermost first."""
    steps = [(access.base, access.subscript)]
    while steps[0][0].kind == "index":
        steps.insert(0, (steps[0][0].children[0], steps[0][0].children[1]))
    return steps


def _with_shared_start(query: Query) -> Scope | None:
    """Return a scope that can evaluate a pointer into a `__shared__` variable that has no debug information."""
    scope, base = query.scope, query.access.base
    if query.space is not Space.SHARED or base.kind == "index" or pointer_value(scope, base):
        return None
    lineage = trace(scope, base)
    variable = leftmost_name(lineage.first)
    declared = lineage.scope.variable(variable).declared
    if not declared or not is_shared(declared) or (variable is base and query.shared_start is not None):
        return None
    start = _start_if_only_shared(lineage.scope, declared) if query.shared_start is None else query.shared_start
    if start is None:
        return None
    scope = scope.like()
    scope.shared_starts[variable.label] = start
    return scope


def _start_if_only_shared(scope: Scope, declared: Declared) -> int | None:
    """Return where the kernel's static shared memory starts, if this variable fills all of it."""
    code, kernel, size = scope.snapshot.code, scope.snapshot.kernel, scope.type_of(declared).size
    return code.cubin.shared_start(kernel, size) if code and kernel and size else None


def _array(scope: Scope, node: Node, subscript: Node | None, type: Type | None) -> Candidate:
    array = Candidate(source_name(scope, node), pointer=node, subscript=subscript)
    if type is None or type.item is None:
        return array
    return replace(array, item_size=type.item.size, item_name=type.item.name, extent=type.length or None)


def _from_values(scope: Scope, access: SourceAccess, *assumptions: Assumption) -> SourceArray:
    node, subscript = _dimension_to_count(scope, access)
    base, lineage = pointer_value(scope, node), trace(scope, node)
    declared = scope.variable(node).declared if node.kind == "name" else None
    type = base.type if base else scope.declared_type(node)
    array = replace(_array(scope, node, subscript, type), base=base.integer() if base else None).assuming(*assumptions)
    first, pointer, space = lineage.earliest, None, Space.SHARED if is_shared(declared) else None
    if base and first:
        pointer = NamedPointer(first.integer(), lineage.earliest_name, first.type.item, None, lineage.is_complete)
        space = Space.of(base.space or first.space)
    is_unsized = type is not None and type.kind == ARRAY and not type.length
    is_dynamic = is_unsized and (not declared or "extern" in declared.type)
    is_part = access.node.kind == "member" or access.base.kind == "index"
    source = SourceArray(array, None, pointer, space, span_of(scope, access), is_part=is_part, is_dynamic=is_dynamic)
    return source._replace(indexed=_indexed(scope, access, source))


def _indexed(scope: Scope, access: SourceAccess, source: SourceArray) -> Candidate | None:
    """Return the array with the subscript's value, if that gives an address or can be compared with a length."""
    array, span = source.array, source.span
    index = scope.integer(array.subscript) if array.subscript else None
    if index is None or not (array.extent if array.base is None else span):
        return None
    axes = axes_of(scope, [subscript for _, subscript in _subscripts(access)]) if array.extent else ()
    indexed = replace(array, stated_index=index, axes=axes)
    if array.base is None or span is None:
        return indexed
    offset = distance(span.start, array.base + index * (array.item_size or 0), source.space)
    return replace(indexed, offset=offset, width=span.size)


def _dimension_to_count(scope: Scope, access: SourceAccess) -> tuple[Node, Node | None]:
    """Return the first array and subscript in `a[i][j]` or `p[i].v[j]` that is out of range, or else the outermost."""
    chain = [(access.base, access.subscript)]
    while (base := pointer_value(scope, chain[0][0])) and base.type.kind == ARRAY:
        owner = without_members(chain[0][0])
        if owner.kind != "index":
            break
        chain.insert(0, (owner.children[0], owner.children[1]))
    for array, subscript in chain:
        base, index = pointer_value(scope, array), scope.integer(subscript) if subscript else None
        if base and index is not None and base.type.length and not 0 <= index < base.type.length:
            return array, subscript
    return chain[0]


def _from_declaration(scope: Scope, access: SourceAccess) -> SourceArray | None:
    """Read an array of several dimensions that has no debug information. Its declaration gives the lengths."""
    steps = _subscripts(access)
    variable = steps[0][0]
    declared = scope.variable(variable).declared if variable.kind == "name" else None
    if declared is None or len(declared.dimensions) != len(steps):
        return None
    whole = type = scope.type_of(declared)
    indexed = row_size = None
    for node, subscript in steps:
        assert type.item
        index = scope.integer(subscript) if subscript else None
        if not indexed and index is not None and type.length and not 0 <= index < type.length:
            axes = axes_of(scope, [subscript for _, subscript in steps])
            indexed = replace(_array(scope, node, subscript, type), stated_index=index, axes=axes)
            row_size = None if type is whole else type.size
        type = type.item
    extent = whole.size // type.size if whole.size and type.size else None
    flat = Candidate(source_name(scope, variable), None, type.size, type.name, extent=extent, pointer=variable)
    return SourceArray(flat.assuming(Assumption.FLAT_ARRAY), indexed, row_size=row_size)
