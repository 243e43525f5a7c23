"""Evaluates an expression that the user typed from the source, for when the debugger has no value for it."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator

from ...model.errors import UnavailableError
from ...model.lanes import Address, Cell
from ...source.cpp.syntax import expressions, tokens
from ...source.tree import Node
from .evaluator import Scope
from .values import INT, NoValueError, WhyNoValue

_NOT_CALLS = ("sizeof", "alignof")


def has_call(expression: str) -> bool:
    words = spelling(expression)
    called = (word for word, after in zip(words, words[1:]) if after == "(" and word not in _NOT_CALLS)
    return any(tokens.is_name(word) or word[-1] in "]'\"" for word in called)


def spelling(expression: str) -> list[str]:
    """Return an expression's tokens, so that two texts can be compared regardless of spaces."""
    return [token.text for token in tokens.tokenize(expression)]


def worked_out(scope: Scope, expression: str) -> Cell:
    """Evaluate an expression in this frame, or else in the nearest caller where it has a value, or return None."""
    value = next(filter(None, (frame.attempt(node) for frame, node in interpretations(scope, expression))), None)
    if value is None:
        return None
    if value.is_pointer_like:
        return Address(value.integer())
    return value.integer() if value.type.kind == INT else str(value)


def is_harmless(scope: Scope, expression: str) -> bool:
    """Return whether the source shows that the calls in an expression have no side effects."""
    return any(not _is_refused(frame, node) for frame, node in interpretations(scope, expression))


def _is_refused(scope: Scope, node: Node) -> bool:
    try:
        scope.evaluate(node)
    except UnavailableError as error:
        return isinstance(error, NoValueError) and error.args[0] is WhyNoValue.SIDE_EFFECTS
    return False


def interpretations(scope: Scope, expression: str) -> Iterator[tuple[Scope, Node]]:
    """Yield each frame that an expression could be meant in, with its tree there. Inner names shadow outer ones.

    If the frame's line contains the same text, that tree is used, since its macros have been expanded.
    """
    frames = [scope, *(scope.like(depth=depth) for depth in range(scope.depth + 1, len(scope.snapshot.frames)))]
    words = spelling(expression)
    for number, frame in enumerate(frames):
        typed = expressions.parse([tokens.Token(word, frame.position, frame.position) for word in words])
        if typed is None or any(_declares(inner, typed) for inner in frames[:number]):
            return
        yield frame, next((node for node in frame.nodes() if spelling(frame.show(node)) == words), typed)


def _declares(scope: Scope, expression: Node) -> bool:
    """Return whether a frame has a local variable or a parameter for one of the expression's names."""
    names = (replace(node, start=scope.position) for node in expression.walk() if node.kind in ("name", "call"))
    return any(scope.source and scope.source.is_local(name.label, name.start) for name in names)
