"""The value of an expression that the user typed, worked out from the source where the debugger has none."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator

from ...model.errors import UnavailableError
from ...model.lanes import Address, Cell
from ...source.cpp.syntax import expressions, tokens
from ...source.tree import Node
from .evaluator import Scope
from .values import INT, NoValueError, Obstacle

_NOT_CALLS = ("sizeof", "alignof")


def has_call(expression: str) -> bool:
    words = spelling(expression)
    called = (word for word, after in zip(words, words[1:]) if after == "(" and word not in _NOT_CALLS)
    return any(tokens.is_name(word) or word[-1] in "]'\"" for word in called)


def spelling(expression: str) -> list[str]:
    """The same for two texts that differ only in their spaces."""
    return [token.text for token in tokens.tokenize(expression)]


def worked_out(scope: Scope, expression: str) -> Cell:
    """In the frame itself, or else in the nearest caller that gives it a meaning. None if there is no value."""
    value = next(filter(None, (frame.attempt(node) for frame, node in _readings(scope, expression))), None)
    if value is None:
        return None
    if value.points:
        return Address(value.integer())
    return value.integer() if value.type.kind == INT else str(value)


def is_harmless(scope: Scope, expression: str) -> bool:
    """Whether the source shows that the calls in an expression only compute a value."""
    return any(not _is_refused(frame, node) for frame, node in _readings(scope, expression))


def _is_refused(scope: Scope, node: Node) -> bool:
    try:
        scope.evaluate(node)
    except UnavailableError as error:
        return isinstance(error, NoValueError) and error.args[0] is Obstacle.SIDE_EFFECTS
    return False


def _readings(scope: Scope, expression: str) -> Iterator[tuple[Scope, Node]]:
    """A name that an inner frame declares hides its callers'. The line's own text comes first, for its macros."""
    frames = [scope, *(scope.like(depth=depth) for depth in range(scope.depth + 1, len(scope.snapshot.frames)))]
    words = spelling(expression)
    for number, frame in enumerate(frames):
        typed = expressions.parse([tokens.Token(word, frame.position, frame.position) for word in words])
        if typed is None or any(_declares(inner, typed) for inner in frames[:number]):
            return
        on_line = (node for top in frame.expressions() for node in top.walk())
        yield frame, next((node for node in on_line if spelling(frame.show(node)) == words), typed)


def _declares(scope: Scope, expression: Node) -> bool:
    """Whether the frame has a variable of its own, not one from outside every function, for one of the names."""
    names = (replace(node, start=scope.position) for node in expression.walk() if node.kind in ("name", "call"))
    return any(scope.source and scope.source.is_local(name.label, name.start) for name in names)
