"""One expression tree for both languages, and what a source file can be asked."""

from __future__ import annotations

import bisect
from dataclasses import dataclass
from typing import Iterator, NamedTuple


@dataclass(frozen=True, eq=False)
class Node:
    """`kind` is name, number, binary, unary, ternary, cast, index, member, call, assign, step, tuple or other.

    `label` is the name, literal, operator, type, member or callee.
    """

    kind: str
    label: str
    children: tuple[Node, ...]
    start: int
    end: int

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()


class Declared(NamedTuple):
    name: str
    type: str
    dimensions: tuple[Node | None, ...] = ()


class Function(NamedTuple):
    name: str
    parameters: list[Declared]


class Variable(NamedTuple):
    declared: Declared | None
    value: Node | None  #: the latest plain assignment before the place asked about
    changes: bool  #: whether it is assigned anywhere else as well


class Guard(NamedTuple):
    condition: Node
    outcome: bool  #: what it must have been for the access to be reached


class Source:
    python = False

    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        self.lines = text.split("\n")
        self.changed = False  #: known not to be the file that the binary was built from
        self.has_namesake = False  #: another file fits what is known of it just as well
        self._starts = [0]
        for line in self.lines:
            self._starts.append(self._starts[-1] + len(line) + 1)

    def line_of(self, position: int) -> int:
        return bisect.bisect_right(self._starts, position)

    def start_of(self, line: int) -> int:
        return self._starts[max(0, min(line - 1, len(self._starts) - 1))]

    def show(self, node: Node) -> str:
        return " ".join(self.text[node.start : node.end].split())

    def expressions(self, line: int) -> list[Node]:
        """The expressions of every statement that touches the line."""
        raise NotImplementedError

    def function(self, position: int) -> Function | None:
        raise NotImplementedError

    def variable(self, name: str, position: int) -> Variable:
        raise NotImplementedError

    def guards(self, position: int) -> list[Guard]:
        """The conditions that lead to a place, outermost first."""
        raise NotImplementedError

    def members(self, type_name: str) -> list[Declared] | None:
        """A plain struct's data members."""
        return None

    def launches(self, kernel: str) -> list[int]:
        """The lines that launch a kernel."""
        return []
