"""Traces where an index came from: the variables behind it, and the loads behind those."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator, NamedTuple

from ...binary.names import demangle, short_name
from ...binary.ownership import own_frames
from ...model.access import Derivation, Load, Member, Step
from ...model.errors import UnavailableError, tolerated
from ...model.facts import Missing
from ...model.kinds import Build
from ...model.lanes import Address
from ...model.memory import NULL_PAGE
from ...model.reports import Frame
from ...sass import load_step
from ...sass.instruction import SIZE, WINDOW_MASK, Instruction
from ...source.tree import Node
from ..access.base_pointer import Owners, named
from ..access.executed import Executed
from ..access.pointer_chain import leftmost_name, source_name
from ..access.site import AccessSite, LaneAccess
from ..access.which_array import Candidate, Measurement, rank
from ..location.device_frames import user_depths
from ..variables.evaluator import Scope, is_builtin, operands
from ..variables.values import INT, STRUCT, Type, Value
from . import loads_debug_build

_MAX_STEPS = 4
_MAX_NAMES = 24
_MAX_LOADS = 2
_WIDEST = 8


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
        steps = [*steps, *dict.fromkeys(_loads_in_code(site, access))]
    executed = site.executed_by(access.lane)
    return tuple(replace(step, load=step.load and _with_step(step.load, executed)) for step in steps)


def of_condition(scope: Scope, condition: Node) -> tuple[Step, ...]:
    return tuple(_follow([_Use(scope, name) for name in _names(condition)], _MAX_STEPS))


def of_value(scope: Scope, node: Node) -> tuple[Step, ...]:
    """Return steps for the value that a statement stores, and for the variables behind it."""
    value = scope.attempt(node)
    is_whole_number = value is not None and value.number() == value.integer()
    return (*(_computed(scope, node, value.integer()) if value and is_whole_number else ()), *of_condition(scope, node))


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


def _loads_in_code(site: AccessSite, access: LaneAccess) -> Iterator[Step]:
    executed = site.executed_by(access.lane)
    if executed is None or access.address.value is None:
        return
    registers = executed.registers
    for instruction in registers.index_loads(executed.instruction, executed.access)[:_MAX_LOADS]:
        try:
            load = _load_by(Executed(registers, instruction, instruction.accesses[0]), access.scope, site.owners)
        except UnavailableError as error:
            yield Step(Derivation.FED, why_missing=Missing.after(error))
            continue
        if load and _is_stored_over(load, instruction, executed):
            load = replace(load, value=None, is_stored_over=True)
        if load and load.value != access.base_pointer:
            yield Step(Derivation.FED, load=replace(load, frame=_frame_of(site, instruction)))


def _is_stored_over(load: Load, loading: Instruction, site: Executed) -> bool:
    """Return whether the lane has written the element since it read it, so that memory now holds another value."""
    between = site.registers.flow.listing[loading.offset // SIZE : site.instruction.offset // SIZE]
    for store, access in ((op, access) for op in between for access in op.accesses if access.direction != "read"):
        with tolerated(UnavailableError):
            if 0 <= (load.address or 0) - Executed(site.registers, store, access).address() < access.size:
                return True
    return False


def _frame_of(site: AccessSite, instruction: Instruction) -> Frame | None:
    code, kernel = site.snapshot.code, site.snapshot.frames[-1].function
    rows = code.cubin.lines.chain(code.section, instruction.offset) if code else ()
    frames = [Frame(demangle(row.function) if row.function else kernel, row.file.path, row.line) for row in rows]
    return next((frame._replace(function=short_name(frame.function)) for frame in own_frames(frames)), None)


def _load_by(executed: Executed, scope: Scope, owners: Owners) -> Load | None:
    """Return the load, if it reads one number through a kernel parameter."""
    size, space = executed.access.size, executed.access.space
    pointer = executed.base_pointer(scope.snapshot.memory)
    if pointer is None or pointer.parameter is None or not pointer.value or size > _WIDEST:
        return None
    start, name, item = owners.named(named(scope, pointer))[:3]
    assert name
    declared = item if item and (item.size or 0) >= size else None
    # Bytes are counted where the load's size is known not to be the element's.
    is_cast = bool(item and not declared and (item.size or executed.scale() not in (None, size)))
    offers = [("declared type", Candidate(name, start, declared.size))] if declared else []
    offers.append(("load's size", Candidate(replace(name, is_cast=name.is_cast or is_cast), start, size)))
    element = rank(offers, Measurement(executed.address(), size))
    array, position = element.candidate, element.index
    assert array.name and array.item_size and position is not None and element.byte_offset is not None
    byte, type = element.byte_offset % array.item_size, declared or Type(INT, "", size)
    member = Member("", byte, size) if is_cast else None
    if type.kind == STRUCT:
        if not (part := scope.layouts.part_at(type, byte)) or (part.type.size or 0) < size:
            return None
        type, member = part.type, Member(part.path, byte, array.item_size)
    load = Load(array.name, position, None, None, type.size, space, None, member)
    data = scope.lane.read(start + load.offset, type.size or size, space)
    value = int.from_bytes(data, "little", signed=type.kind != INT or type.is_signed)
    return replace(load, value=value, address=start + load.offset)


def _with_step(load: Load, executed: Executed | None) -> Load:
    """Add how far the address of the access `executed` moves for each unit of the loaded value."""
    if executed and load.address is not None and load.value is not None:
        with tolerated(UnavailableError):
            return replace(load, step=load_step.step(*executed, load.address, load.value))
    return load
