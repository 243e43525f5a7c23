"""Defines one expression tree for C++ and Python, and the questions that a file in either language can answer.

A `position` is an offset into the file's text.
"""

from __future__ import annotations

import bisect
import itertools
from dataclasses import dataclass
from typing import Iterable, Iterator, NamedTuple

MAX_HEIGHT = 120  #: limits an expression tree, so that code that walks one may recurse


@dataclass(frozen=True, eq=False)
class Node:
    """Holds one expression. `label` is its name, literal, operator, type, member or callee.

    `kind` is name, number, binary, unary, ternary, cast, index, member, call, assign, step (`++` or `--`), tuple or
    other. In Python it may also be none; axes, for `x[:, None]`; or convert, for `x.to(type)`.
    """

    kind: str
    label: str
    children: tuple[Node, ...]
    start: int
    end: int

    @property
    def is_lambda(self) -> bool:
        return (self.kind, self.label) == ("other", "[]")

    @property
    def uncast(self) -> Node:
        return self.children[0].uncast if self.kind == "cast" else self

    def in_place(self, kind: str, label: str, *children: Node) -> Node:
        """Return a new node that stands for the same text as this one."""
        return Node(kind, label, children, self.start, self.end)

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()


class Declared(NamedTuple):
    name: str
    type: str
    dimensions: tuple[Node | None, ...] = ()


class Signature(NamedTuple):
    name: str
    parameters: list[Declared]


class Definition(NamedTuple):
    declared: Declared | None
    value: Node | None  #: its initializer, or a later assignment that runs on every path to the use
    changes: bool  #: whether anything else may assign it as well


class Assignment(NamedTuple):
    """Describes a statement that assigns a variable."""

    lines: range
    is_declaration: bool = False
    is_conditional: bool = False  #: a condition on its own line decides whether it runs
    is_certain: bool = True  #: otherwise the line may run and leave the variable as it is


class PureFunction(NamedTuple):
    """Describes a function that only computes a value. Its nodes may be from another file."""

    parameters: tuple[Declared, ...]
    variables: tuple[tuple[Declared, Node], ...]
    result: Node
    returns: str


class Constructor(NamedTuple):
    """Describes a constructor that only initializes members. Its nodes may be from another file."""

    parameters: tuple[Declared, ...]
    members: tuple[tuple[Declared, Node], ...]


class Condition(NamedTuple):
    condition: Node
    outcome: bool  #: what it must have been for the access to be reached


class PathConditions(NamedTuple):
    """Lists the conditions that a thread passes on its way to a position."""

    conditions: list[Condition]  #: those that certainly held, outermost first
    is_complete: bool  #: there are no other conditions on the way


class Source:
    python = False

    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        self.lines = text.split("\n")
        self.changed = False  #: known not to be the file that the binary was built from
        self.is_ambiguous = False  #: a different file with the same name fits just as well
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self.lines)]
        self._cache: dict[object, object] = {}  # made now, so that copies share what `cached_method` keeps in it

    def has_line(self, line: int) -> bool:
        return line <= len(self.lines) - (not self.lines[-1])

    def line_of(self, position: int) -> int:
        return bisect.bisect_right(self._starts, position)

    def start_of(self, line: int) -> int:
        return self._starts[max(0, min(line - 1, len(self._starts) - 1))]

    def show(self, node: Node) -> str:
        return " ".join(self.text[node.start : node.end].split())

    def expressions(self, line: int) -> list[Node]:
        """Return the expressions of every statement that touches a line."""
        raise NotImplementedError

    def nodes(self, line: int | None, *kinds: str) -> list[Node]:
        """Return every part of a line's expressions, or only the parts of these kinds."""
        tops = self.expressions(line) if line else ()
        return [node for top in tops for node in top.walk() if not kinds or node.kind in kinds]

    def function(self, position: int) -> Signature | None:
        raise NotImplementedError

    def variable(self, name: str, position: int) -> Definition | None:
        """Return the declaration and value of a name used at a position, or None if they were not understood."""
        raise NotImplementedError

    def declared(self, name: Node) -> Declared | None:
        definition = self.variable(name.label, name.start)
        return definition.declared if definition else None

    def is_local(self, name: str, position: int) -> bool:
        """Return whether a name used at a position may be a local variable, a parameter or a template parameter."""
        definition = self.variable(name, position)
        return definition is None or bool(definition.declared or definition.value or definition.changes)

    def inputs(self, name: str, position: int) -> list[Node] | None:
        """Return every expression that may feed a variable or choose its value, or None if that is unknown."""
        definition = self.variable(name, position)
        return None if definition is None or definition.changes else [definition.value] if definition.value else []

    def assignments(self, name: str, position: int) -> list[Assignment] | None:
        """Return the statements that may assign a name, or None if it is not a local variable that is no array."""
        raise NotImplementedError

    def may_change(self, name: str, since: int, until: int) -> bool:
        """Return whether a variable may be written between two positions in a function."""
        raise NotImplementedError

    def route(self, position: int) -> PathConditions:
        raise NotImplementedError

    def launches(self, kernel: str) -> list[int]:
        return []


def substituted(text: str, span: Node, values: Iterable[tuple[Node, str]]) -> str:
    """Return an expression's text on one line, with values in place of its operands. `values` is in text order."""
    done, at = "", span.start
    for operand, value in values:
        done += text[at : operand.start]
        follows_operator = done.rstrip()[-1:] not in ("", "(", "[", ",")
        done, at = done + (f"({value})" if value.startswith("-") and follows_operator else value), operand.end
    return " ".join((done + text[at : span.end]).split())
