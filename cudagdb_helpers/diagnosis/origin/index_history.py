"""Traces where an index came from: the variables behind it, and the loads behind those."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator, NamedTuple

from ...binary.names import short_name
from ...model.access import Derivation, Load, Real, Step
from ...model.kinds import Build
from ...model.lanes import Address
from ...model.memory import NULL_PAGE
from ...model.reports import Frame
from ...sass.instruction import WINDOW_MASK
from ...source.tree import Node
from ..access.pointer_chain import leftmost_name, source_name
from ..access.site import AccessSite, LaneAccess
from ..location.device_frames import user_depths
from ..variables.evaluator import Scope, is_builtin, operands
from ..variables.values import INT, Value
from . import loads_debug_build, loads_in_code

_MAX_STEPS = 4
_MAX_NAMES = 24


class _Use(NamedTuple):
    scope: Scope
    name: Node
    value: int | None = None  #: if it is known better than the scope knows it
    is_of_pointer: bool = False  #: it went into the subscripted pointer, not the index


def of_index(site: AccessSite, access: LaneAccess) -> tuple[Step, ...]:
    """Return a step for the subscript, then one for each variable behind it, nearest first."""
    scope, written, index = access.scope, access.element.written.candidate, access.element.written.index
    subscript = written.subscript
    steps = list(_computed(scope, subscript, index)) if subscript and index is not None else []
    if subscript and subscript.kind == "tuple":
        steps = [step for axis in written.axes for step in _computed(scope, axis.node, axis.value)]
    uses = [_Use(scope, name, index if name is subscript else None) for name in _names(subscript)]
    array = written.pointer
    if site.expression and site.expression.is_reference:  # binding it read nothing, but its subscript is the index
        bound = scope.variable(site.expression.base)
        uses += [] if bound.changes else [_Use(scope, name) for name in _names(bound.value)]
    elif array is None and site.expression:  # the index counts from another pointer, but these went into it
        array = leftmost_name(site.expression.base)
        subscripts = [node.children[1] for node in site.expression.node.walk() if node.kind == "index"]
        uses += [_Use(scope, name) for inner in reversed(subscripts) for name in _names(inner)]
    if array and array.kind == "name" and scope.variable(array).value:
        uses.append(_Use(scope, array, is_of_pointer=array is written.pointer))
    steps = [*steps, *_follow(uses, _MAX_STEPS - len(steps)), *_loads_among(scope, subscript)]
    shown = with_code(steps, site, access)
    return loads_debug_build.completed(shown, site, access) if site.snapshot.build is Build.DEBUG else shown


def with_code(steps: list[Step], site: AccessSite, access: LaneAccess) -> tuple[Step, ...]:
    """Add what the instructions show: the loads, if the source gave none, and how far each moves the address."""
    if not any(step.load for step in steps):
        steps = [*steps, *dict.fromkeys(loads_in_code.of_access(site, access))]
    return tuple(replace(step, load=step.load and loads_in_code.with_step(step.load, site, access)) for step in steps)


def of_condition(scope: Scope, condition: Node) -> tuple[Step, ...]:
    return tuple(_follow([_Use(scope, name) for name in _names(condition)], _MAX_STEPS))


def of_value(scope: Scope, node: Node) -> tuple[Step, ...]:
    """Return steps for the value that a statement stores, and for the variables behind it."""
    value = scope.attempt(node)
    is_whole_number = value is not None and value.number() == value.integer()
    computed = _computed(scope, node, value.integer()) if value and is_whole_number else ()
    return tuple(dict.fromkeys((*computed, *_loads_among(scope, node), *of_condition(scope, node))))


def operands_of(scope: Scope, node: Node, hops: int = _MAX_STEPS) -> list[Load]:
    """Return the elements that a value is computed from, without those that only say where to read another."""
    loads = []
    for operand in operands(node):
        if operand.kind == "index":
            loads.append(_load(scope, operand, scope.integer(operand)))
        elif operand.kind == "name" and hops:
            step, further = _explain(_Use(scope, operand))
            given = scope.given(operand) if further else None
            loads += [step.load] if step and step.load else operands_of(*given, hops - 1) if given else []
    return list(filter(None, loads))


def _computed(scope: Scope, subscript: Node, index: int) -> Iterator[Step]:
    if subscript.kind == "index":
        if load := _load(scope, subscript, index):
            yield Step(Derivation.COMPUTED, scope.show(subscript), index, load=load)
    elif subscript.kind not in ("name", "number") and not is_builtin(subscript):
        filled_in = scope.filled_in(subscript)
        if filled_in and _gives(scope, subscript, index):
            is_reduced = _is_reduced(subscript)
            yield Step(Derivation.COMPUTED, scope.show(subscript), index, filled_in=filled_in, is_reduced=is_reduced)


def _is_reduced(node: Node) -> bool:
    return node.uncast.kind == "binary" and node.uncast.label in ("%", "&")


def _loads_among(scope: Scope, subscript: Node | None) -> Iterator[Step]:
    """Yield the elements that are operands of a subscript, as `rows[i]` is in `rows[i] * width`."""
    for operand in operands(subscript) if subscript and subscript.kind != "index" else ():
        if operand.kind == "index" and (value := scope.integer(operand)) is not None:
            exact = scope.evaluate(operand).number()
            value = value if exact == value else Real.of(exact)
            yield from (step for step in _computed(scope, operand, value) if step.load and step.load.address)


def _follow(uses: list[_Use], most: int) -> list[Step]:
    """Return steps for the nearest `most` variables, and beyond those only for a first load."""
    steps: list[Step] = []
    visited: set[tuple[int, str]] = set()
    for use in uses:  # grows as definitions bring in more names
        key = (use.scope.depth, use.name.label)
        has_room = len(steps) < most
        if key not in visited and (has_room or (len(visited) < _MAX_NAMES and not any(step.load for step in steps))):
            visited.add(key)
            step, further = _explain(use)
            step = replace(step, is_of_pointer=use.is_of_pointer) if step and (has_room or step.load) else None
            steps += [replace(step, file=None) if step.file == uses[0].scope.frame.file else step] if step else []
            uses += [inner._replace(is_of_pointer=use.is_of_pointer) for inner in further]
    return steps


def _names(node: Node | None) -> list[Node]:
    """Return the variables in an expression, and in the subscripts of its operands."""
    parts = (operands(part.children[1]) if part.kind == "index" else [part] for part in operands(node)) if node else ()
    return [inner for part in parts for inner in part if inner.kind == "name"]


def _gives(scope: Scope, node: Node, number: int) -> bool:
    """Return whether an expression has this value, ignoring signedness and the base of a window."""
    value = scope.attempt(node)
    if value is None:
        return False
    modulus = WINDOW_MASK + 1 if value.is_pointer_like and value.space else 1 << 8 * max(4, value.type.size or 0)
    return not (value.integer() - number) % modulus


def _explain(use: _Use) -> tuple[Step | None, list[_Use]]:
    """Return the step for a variable, and the variables to explain next."""
    scope, name, number = use.scope, use.name, use.value
    if value := scope.attempt(name):
        number = value.integer() if number is None else number
        number = Address(number) if value.is_pointer_like else number
    variable = scope.variable(name)
    if variable.changes:
        return (_changing(scope, name, number, variable.value) if variable.value and number is not None else None), []
    where, definition = scope.given(name) or (scope, None)
    is_users = where.depth in user_depths(scope.snapshot.frames, scope.sources)
    if definition is None or definition.kind == "number" or not is_users:
        return None, []
    if definition.kind == "name" and definition.label == name.label and where is not scope:
        return None, [_Use(where, definition, number)]  # it is the caller's variable of the same name
    step = _assigned(Derivation.DEFINED, name, number, where, definition)
    evaluated = where.attempt(definition)
    if evaluated and number is not None and not _gives(where, definition, number):
        type = scope.declared_type(name)
        if not (type and type.kind == INT and Value(type, evaluated.integer()).integer() == number):
            return replace(step, link=Derivation.OUTDATED, load=None), []
        step = replace(step, link=Derivation.NARROWED, load=None, wide_value=evaluated.integer())
    if evaluated and not evaluated.is_pointer_like:
        step = replace(step, filled_in=where.filled_in(definition))
    return step, [_Use(where, inner) for inner in _names(definition)]


def _assigned(link: Derivation, name: Node, number: int | None, scope: Scope, definition: Node) -> Step:
    assert scope.source
    element = definition.children[0] if definition.kind == "cast" else definition
    load = _load(scope, element, number) if element.kind == "index" else None
    line = scope.source.line_of(definition.start)
    step = Step(link, name.label, number, scope.show(definition), None, line, load, scope.frame.file)
    return replace(step, is_reduced=_is_reduced(definition))


def _changing(scope: Scope, name: Node, number: int, definition: Node) -> Step:
    """Return the step for a variable that may have been written since. A load counts if it gives the value."""
    step = _assigned(Derivation.STARTED, name, number, scope, definition)
    is_matched = step.load and _gives(scope, definition, number)
    return replace(step, link=Derivation.MATCHED) if is_matched else replace(step, load=None)


def _load(scope: Scope, element: Node, number: int | None) -> Load | None:
    """Return where an element was read from, unless its subscript has since moved to one with another value."""
    position, value = scope.attempt(element.children[1]), scope.attempt(element)
    is_whole_number = value is not None and value.number() == value.integer()
    if position is None or (is_whole_number and number is not None and not _gives(scope, element, number)):
        return None
    assert scope.source
    frame = Frame(short_name(scope.frame.function), scope.frame.file, scope.source.line_of(element.start))
    load = Load(source_name(scope, element.children[0]), position.integer(), number, None, frame=frame)
    if value is None:
        return load
    size = value.type.size if value.type.kind == INT else None
    read = value.integer() if is_whole_number else None
    address = None if value.space is None and (value.address or 0) < NULL_PAGE else value.address  # in a parameter
    return replace(load, value=read, address=address, size=size, space=value.space or load.space)
