"""Finds the assignment that gives a Python variable its value at a position, through branches and loops."""

from __future__ import annotations

import ast
from typing import Any, Callable, NamedTuple, Sequence, Union

from ..tree import Node
from .triton_calls import written_in

_UPDATES: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}


class Place(NamedTuple):
    """Locates a statement by its index in a block of an outer statement."""

    outer: Any
    block: list[Any]
    number: int

    @property
    def statement(self) -> Any:
        return self.block[self.number]

    @property
    def earlier(self) -> list[Any]:
        return self.block[: self.number]


class Updated(NamedTuple):
    """Describes an update such as `target += amount`."""

    target: Node
    operator: str
    amount: Node


class Chosen(NamedTuple):
    test: Node
    then: ReachingDefinition | None
    otherwise: ReachingDefinition | None


class Counted(NamedTuple):
    """Says that the name is the variable of a `for` loop."""

    over: Node


class Stepped(NamedTuple):
    """Says that each earlier iteration of a loop has made this one update."""

    over: Node
    start: ReachingDefinition | None
    update: Updated


#: A `Node` is the assigned value. A `str` is a name that the function has not assigned: a parameter or a global.
ReachingDefinition = Union[str, Node, Updated, Chosen, Counted, Stepped]


class FunctionSummary(NamedTuple):
    name: str
    parameters: list[str]
    result: Node | None  #: the returned value, if only the last statement returns
    written: set[str]  #: the names that go into the address of a store or an atomic
    calls: list[Node]  #: its calls of plain names


def summary_of(function: ast.FunctionDef, node: Callable[[Any], Node]) -> FunctionSummary:
    parts = list(ast.walk(function))
    returns = [part for part in parts if isinstance(part, ast.Return)]
    result = node(returns[0].value) if returns == function.body[-1:] and returns[0].value else None
    parameters = [part.arg for part in (*function.args.posonlyargs, *function.args.args)]
    calls = [node(call) for call in parts if isinstance(call, ast.Call) and isinstance(call.func, ast.Name)]
    return FunctionSummary(function.name, parameters, result, written_in(function), calls)


def bound_name(node: ast.AST) -> str | None:
    """Return the name that a node binds, if it is a parameter or the target of an assignment or a loop."""
    if isinstance(node, ast.arg):
        return node.arg
    return node.id if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) else None


class Reaching:
    def __init__(self, name: str, node: Callable[[Any], Node]) -> None:
        self._name, self._node = name, node

    def at(self, path: Sequence[Place]) -> ReachingDefinition | None:
        """Return the definition that reaches the end of `path`, which leads from a function's body inwards."""
        definition: ReachingDefinition | None = self._name
        for place in path:
            if isinstance(place.outer, (ast.For, ast.While)) and self._is_bound_in(place.outer):
                definition = self._in_loop(place.outer, definition) if place.block is place.outer.body else None
            definition = self._after(place.earlier, definition)
        return definition

    def _is_bound_in(self, statement: ast.AST) -> bool:
        return any(map(self._is_target, ast.walk(statement)))

    def _is_target(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id == self._name and isinstance(node.ctx, ast.Store)

    def _after(self, statements: Sequence[Any], definition: ReachingDefinition | None) -> ReachingDefinition | None:
        for statement in filter(self._is_bound_in, statements):
            if isinstance(statement, ast.If):
                arms = (self._after(arm, definition) for arm in (statement.body, statement.orelse))
                definition = Chosen(self._node(statement.test), *arms)
            else:
                definition = self._assignment(statement) or self._update(statement)
        return definition

    def _update(self, statement: ast.AST) -> Updated | None:
        if isinstance(statement, ast.AugAssign) and type(statement.op) in _UPDATES:
            return Updated(self._node(statement.target), _UPDATES[type(statement.op)], self._node(statement.value))
        value = statement.value if isinstance(statement, ast.Assign) and self._is_target(statement.targets[0]) else None
        if isinstance(value, ast.BinOp) and type(value.op) in _UPDATES and getattr(value.left, "id", "") == self._name:
            return Updated(self._node(value.left), _UPDATES[type(value.op)], self._node(value.right))
        return None

    def _assignment(self, statement: Any) -> Node | None:
        if not isinstance(statement, (ast.Assign, ast.AnnAssign)) or not statement.value:
            return None
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        pairs = [(target, statement.value) for target in targets]
        for target, value in list(pairs):
            if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
                pairs += zip(target.elts, value.elts)
        return next((self._node(value) for target, value in pairs if self._is_target(target)), None)

    def _in_loop(self, loop: ast.For | ast.While, before: ReachingDefinition | None) -> ReachingDefinition | None:
        """Return the definition that reaches the start of an iteration."""
        if isinstance(loop, ast.While) or any(isinstance(node, ast.Continue) for node in ast.walk(loop)):
            return None
        if self._is_bound_in(loop.target):
            return Counted(self._node(loop.iter)) if self._is_target(loop.target) else None
        updates = [self._update(statement) for statement in loop.body if self._is_bound_in(statement)]
        only = updates[0] if len(updates) == 1 else None
        return Stepped(self._node(loop.iter), before, only) if only and only.operator != "*" else None
