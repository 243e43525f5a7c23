"""Where an index came from, what let it through, and whether its arithmetic wrapped."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from ..errors import UnavailableError
from ..sass.values import WORD, signed
from ..source.tree import Guard, Node
from .measure import Reading, Site
from .scope import Scope, is_builtin
from .values import INT

_MAX_LINES = 4


class Wrap(NamedTuple):
    got: int
    exact: int
    shown: str


def operands(node: Node) -> Iterator[Node]:
    """The names, members and elements that an expression is made of."""
    if node.kind in ("name", "index", "member") or (node.kind == "unary" and node.label == "*"):
        yield node
    else:
        for child in node.children:
            yield from operands(child)


def filled_in(scope: Scope, node: Node, known: dict[str, int] | None = None) -> str | None:
    """The expression's text with its operands' values in their places."""
    assert scope.source
    text, at = "", node.start
    for operand in sorted(operands(node), key=lambda inner: inner.start):
        value = (known or {}).get(scope.show(operand), scope.attempt(operand))
        if value is None or operand.start < at:
            return None
        text += scope.source.text[at : operand.start] + (f"({value})" if str(value)[0] == "-" and text else str(value))
        at = operand.end
    return " ".join((text + scope.source.text[at : node.end]).split())


def _equation(*sides: str | None) -> str:
    return " = ".join(dict.fromkeys(side for side in sides if side))


def derivation(site: Site, reading: Reading) -> list[str]:
    """One line for the subscript, then one for each variable behind it, nearest first."""
    lines: list[str] = []
    subscript, scope = reading.subscript, reading.scope
    queue: list[tuple[Scope, Node, int | None]] = []
    if (
        subscript
        and subscript.kind not in ("name", "number")
        and not is_builtin(subscript)
        and reading.index is not None
        and scope.source
    ):
        if subscript.kind == "index":
            lines += _loaded(scope, scope.show(subscript), subscript, reading.index)
        elif (filled := filled_in(scope, subscript)) and _agrees(scope, subscript, reading.index):
            lines.append(_equation(scope.show(subscript), filled, str(reading.index)))
    if subscript:
        queue = [(scope, node, reading.index if node is subscript else None) for node in _names(subscript)]
    if reading.array and reading.array.kind == "name" and scope.variable(reading.array).value:
        queue.append((scope, reading.array, None))
    seen = set()
    for scope, node, value in queue:
        if (scope.depth, node.label) not in seen and len(lines) < _MAX_LINES:
            seen.add((scope.depth, node.label))
            line, source = _define(scope, node, value)
            lines += line
            queue += [(source[0], inner, None) for inner in _names(source[1])] if source else []
    if not any("read from" in line for line in lines):
        lines += _loaded_by_instruction(site, reading)
    return lines


def _names(node: Node) -> list[Node]:
    inside = [
        inner
        for operand in operands(node)
        for inner in (operands(operand.children[1]) if operand.kind == "index" else [operand])
    ]
    return [inner for inner in inside if inner.kind == "name"]


def _agrees(scope: Scope, node: Node, number: int) -> bool:
    value = scope.attempt(node)
    return value is not None and value.integer() & WORD == number & WORD


def _define(scope: Scope, node: Node, number: int | None) -> tuple[list[str], tuple[Scope, Node] | None]:
    """The line that explains a variable, and the expression to go on with."""
    assert scope.source
    value = scope.attempt(node)
    number = value.integer() if number is None and value else number
    variable = scope.variable(node)
    shown = None if number is None else hex(number) if value and value.points else str(number)
    passed = scope.argument(node.label) if variable.value is None and not variable.changes else None
    where, definition = passed or (scope, variable.value)
    if definition is None or (definition.kind == "number" and not variable.changes) or not where.source:
        return [], None
    line = where.source.line_of(definition.start)
    if variable.changes and shown is None:
        return [], None
    if variable.changes:
        return [
            f"{_equation(node.label, shown)}; line {line} sets it to {where.show(definition)}, "
            "and it changes as the kernel runs"
        ], None
    evaluated = where.attempt(definition)
    if evaluated and number is not None and not _agrees(where, definition, number):
        return [
            f"{node.label} = {shown}, from {where.show(definition)} on line {line}, whose operands have changed since"
        ], None
    element = definition.children[0] if definition.kind == "cast" else definition
    if element.kind == "index" and (loaded := _loaded(where, node.label, element, number)):
        return [f"{loaded[0]}   (line {line})"], (where, definition)
    filled = filled_in(where, definition) if evaluated and not evaluated.points else None
    return [f"{_equation(node.label, shown, where.show(definition), filled)}   (line {line})"], (where, definition)


def _loaded(scope: Scope, name: str, element: Node, number: int | None) -> list[str]:
    position = scope.attempt(element.children[1])
    if position is None:
        return []
    return [
        f"{_equation(name, None if number is None else str(number))}, "
        f"read from {scope.show(element.children[0])}[{position}]"
    ]


def _loaded_by_instruction(site: Site, reading: Reading) -> list[str]:
    if not site.instruction or not site.access or reading.address is None:
        return []
    recovery, lines = site.recovery(reading.lane), []
    for load in recovery.index_loads(site.instruction, site.access)[:2]:
        access = load.accesses[0]
        roots = [root for root in recovery.roots(load, access) if root.parameter is not None and root.value]
        try:
            address = recovery.address(load, access)
            number = int.from_bytes(reading.lane.read(address, access.size, access.space), "little", signed=True)
        except UnavailableError:
            continue
        if len(roots) == 1 and access.size <= 8 and number != reading.anchor:
            position = (address - (roots[0].value or 0)) // access.size
            lines.append(
                f"The index depends on {number}, read from {site.describe_root(roots[0])}[{position}] "
                "(inferred from the instructions)"
            )
    return lines


def operand_values(scope: Scope, condition: Node, known: dict[str, int]) -> str:
    pairs = {scope.show(node): known.get(scope.show(node), scope.attempt(node)) for node in operands(condition)}
    return ", ".join(f"{name} = {value}" for name, value in pairs.items() if value is not None)


def guards(site: Site, reading: Reading) -> list[str] | None:
    """The conditions on the way that test the index or what it is made of. None if that can't be told."""
    scope, source = reading.scope, reading.scope.source
    if not source or not site.chosen or not reading.subscript:
        return None
    related = _ingredients(scope, reading.subscript)
    known = {scope.show(reading.subscript): reading.index} if reading.index is not None else {}
    lines = []
    for condition, outcome in [*source.guards(site.chosen.node.start), *map(Guard._make, site.chosen.conditions)]:
        if condition.kind == "name" and (definition := scope.variable(condition).value):
            condition = definition
        if related & {scope.show(node) for node in operands(condition)}:
            shown = operand_values(scope, condition, known)
            result = "passed" if outcome else "did not stop it"
            line = source.line_of(condition.start)
            now, why = scope.attempt(condition), ""
            if now and bool(now.number()) != outcome:
                result = "should stop it as things stand"
                why = " Its operands have changed since, or this is not the source that was compiled."
            values = f": {shown}" if shown else ""
            lines.append(f"The guard on line {line} ({scope.show(condition)}) {result}{values}.{why}")
    return lines[-2:]


def _ingredients(scope: Scope, subscript: Node) -> set[str]:
    found: set[str] = set()
    queue = list(operands(subscript))
    for node in queue:
        if scope.show(node) not in found and len(found) < 50:
            found.add(scope.show(node))
            definition = scope.variable(node).value if node.kind == "name" else None
            queue += operands(definition) if definition and definition.kind != "index" else ()
    return found


def is_thread_number(scope: Scope, node: Node | None) -> bool:
    """Whether an index is just the thread's number in the grid."""
    if node is not None and node.kind == "name" and not scope.variable(node).changes:
        node = scope.variable(node).value
    if node is None or node.kind == "call":
        return node is not None and node.label == "cuda.grid"
    parts = list(operands(node))
    return len(parts) == 3 and all(map(is_builtin, parts))


def wrapped(site: Site, reading: Reading) -> Wrap | None:
    """Redo the index in 64 bits, from the source if it allows and from the instructions if not."""
    scope, subscript = reading.scope, reading.subscript
    candidates = [subscript] if subscript else []
    if reading.array and reading.array.kind == "name" and (definition := scope.variable(reading.array).value):
        candidates += definition.children[1:] if definition.kind == "binary" else ()
    for node in candidates:
        narrow, wide = scope.attempt(node), scope.like(wide=True).attempt(node)
        if not (narrow and wide and narrow.type.kind == INT):
            continue
        got, exact = narrow.integer(), wide.integer()
        if got != exact and signed(got) == signed(exact):
            while node.kind == "name" and (definition := scope.variable(node).value):
                node = definition
            return Wrap(got, exact, _equation(scope.show(node), filled_in(scope.like(wide=True), node)))
    found = (
        site.recovery(reading.lane).overflow(site.instruction, site.access)
        if site.instruction and site.access
        else None
    )
    return Wrap(*found, "The index arithmetic") if found else None
