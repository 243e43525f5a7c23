"""One expression tree for both languages, and what a source file can be asked."""

from __future__ import annotations

import bisect
import itertools
from dataclasses import dataclass
from typing import Iterable, Iterator, NamedTuple

MAX_HEIGHT = 120  #: of an expression's tree, so that whatever walks one may recurse


@dataclass(frozen=True, eq=False)
class Node:
    """`kind` is name, number, binary, unary, ternary, cast, index, member, call, assign, step, tuple or other.
    In Python it may also be none; axes, for `x[:, None]`; or convert, for `x.to(type)`.

    `label` is the name, literal, operator, type, member or callee.
    """

    kind: str
    label: str
    children: tuple[Node, ...]
    start: int
    end: int

    @property
    def is_lambda(self) -> bool:
        return (self.kind, self.label) == ("other", "[]")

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
    value: Node | None  #: its initializer, or a later assignment that every way to the place goes through
    changes: bool  #: whether anything else may assign it as well


class Formula(NamedTuple):
    """A function that only computes a value. Its nodes may lie in another file."""

    parameters: tuple[Declared, ...]
    variables: tuple[tuple[Declared, Node], ...]
    result: Node
    returns: str


class Construction(NamedTuple):
    """Its nodes may lie in another file."""

    parameters: tuple[Declared, ...]
    members: tuple[tuple[Declared, Node], ...]


class Slot(NamedTuple):
    """Where a variable lies in the functor or the lambda's closure that carries it to the GPU."""

    carrier: object  #: the same for all that one object carries
    order: int


class Condition(NamedTuple):
    condition: Node
    outcome: bool  #: what it must have been for the access to be reached


class Route(NamedTuple):
    """The way to a place."""

    conditions: list[Condition]  #: those that surely held, outermost first
    is_complete: bool  #: nothing else on the way tests anything


class Source:
    python = False

    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        self.lines = text.split("\n")
        self.changed = False  #: known not to be the file that the binary was built from
        self.has_namesake = False  #: another file fits what is known of it just as well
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
        """The expressions of every statement that touches the line."""
        raise NotImplementedError

    def function(self, position: int) -> Signature | None:
        raise NotImplementedError

    def variable(self, name: str, position: int) -> Definition | None:
        """What the source says of a name that is used at a place. None if that was not understood."""
        raise NotImplementedError

    def is_local(self, name: str, position: int) -> bool:
        """Whether a name that is used at a place may be a variable or any parameter of the function around it."""
        found = self.variable(name, position)
        return found is None or bool(found.declared or found.value or found.changes)

    def is_only_stepped(self, name: str, position: int) -> bool:
        """Whether every write to a variable adds to it or subtracts from it, so that a pointer stays in its buffer."""
        return False

    def inputs(self, name: str, position: int) -> list[Node] | None:
        """Every expression that may go into a variable's value, or decide which it gets. None if that is unknown."""
        found = self.variable(name, position)
        return None if found is None or found.changes else [found.value] if found.value else []

    def assigned(self, name: str, position: int) -> list[Node] | None:
        """The expressions that are seen to go into a variable. A function whose source isn't at hand may add more."""
        return None

    def may_change(self, name: str, since: int, until: int) -> bool:
        """Whether a variable may be written on the way from one place in a function to a later one."""
        raise NotImplementedError

    def is_hidden(self, name: str, since: int, until: int) -> bool:
        """Whether the variable that a name means at one place has given way to a namesake by a later one."""
        return False

    def route(self, position: int) -> Route:
        raise NotImplementedError

    def members(self, type_name: str) -> list[Declared] | None:
        """A plain struct's own data members."""
        return None

    def bases(self, type_name: str) -> list[str]:
        """What it inherits from, nearest first, as far as `members` and `formula` follow that."""
        return []

    def aliases(self, type_name: str) -> list[str]:
        """What a `typedef` or `using` outside any function or class makes it, in each #if branch that may apply."""
        return []

    def has_member(self, type_name: str, name: str) -> bool:
        return False

    def formula(self, name: str, arguments: int, type_name: str | None) -> Formula | None:
        """The function that a call on an object of this type, or on none, must be."""
        return None

    def constructor(self, type_name: str, arguments: int) -> Construction | None:
        """How an object is made from this many values, if nothing happens but that its members are given theirs."""
        return None

    def pointers(self, position: int) -> set[str]:
        """The untyped parameters of the function around a place that it is seen to load or store through."""
        return set()

    def constant(self, name: str) -> str | None:
        """The literal that a constant outside any function or class is defined as."""
        return None

    def captures(self, position: int) -> list[Declared] | None:
        """What the lambda around a place may copy from its function, in the closure's order."""
        return None

    def slot(self, name: str, position: int) -> Slot | None:
        """For a name that is used at a place, if it is a member of the class or is copied by the lambda around it."""
        return None

    def allocated(self, line: int) -> str | None:
        """The variable that a line which allocates memory does that for, if there is only one."""
        return None

    def launches(self, kernel: str) -> list[int]:
        """The lines that launch a kernel."""
        return []


def substituted(text: str, span: Node, values: Iterable[tuple[Node, str]]) -> str:
    """A span on one line, with values in place of its operands, which come in order."""
    done, at = "", span.start
    for operand, value in values:
        done += text[at : operand.start]
        follows_operator = done.rstrip()[-1:] not in ("", "(", "[", ",")
        done, at = done + (f"({value})" if value.startswith("-") and follows_operator else value), operand.end
    return " ".join((done + text[at : span.end]).split())
