"""Finds the declaration that a name in a C++ function refers to, what is assigned to it, and what lambdas capture."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field
from typing import Iterator

from ...caching import cached_method
from ...tree import Declared, Definition, Node
from ..syntax.declarations import is_constant, parameters
from ..syntax.expressions import UNEVALUATED, parse
from ..syntax.statements import LOOPS, CodeText, Statement, StatementKind
from ..syntax.tokens import is_name, split
from .symbols import Catalog
from .writes import Effect, effect


@dataclass(eq=False)
class Local:
    """Describes one variable as one function sees it. Its numbers are token positions."""

    scope: range
    declared: Declared | None = None
    initializer: range | None = None
    is_understood: bool = True
    is_outer: bool = False  #: declared outside the function, if anywhere
    writes: list[int] = field(default_factory=list)
    possible_writes: list[int] = field(default_factory=list)  #: uses that may write it, or may shadow it


class Locals:
    def __init__(self, code: CodeText, parameter_positions: range, catalog: Catalog) -> None:
        self.code, self._parameters, self._catalog = code, parameter_positions, catalog

    def find(self, name: str, here: int) -> Local:
        return next(local for local in reversed(self._variables_named(name)) if local.is_outer or here in local.scope)

    def definition(self, local: Local, here: int) -> Definition | None:
        if not local.is_understood or (local.possible_writes and self._may_precede(local.possible_writes[0], here)):
            return None
        assigned = self._latest_assignment(local, here)
        if assigned is None and local.declared and local.declared.dimensions:
            return Definition(local.declared, None, False)
        span = assigned or local.initializer
        value = self._value(span) if span else None
        if span is not None and value is None and not local.writes:
            return None
        return Definition(local.declared, value, bool(local.writes))

    def inputs(self, local: Local) -> list[Node] | None:
        """Return a variable's initializer, the statements that write it, and the conditions around those."""
        code, declared = self.code, local.declared
        if not local.is_understood or local.possible_writes or not all(map(code.is_assigned_at, local.writes)):
            return None
        if declared and declared.dimensions and local.scope.start not in self._parameters:
            return None  # writes to an array's elements are not tracked
        paths = [code.root.path(at) for at in local.writes]
        statements = {*(path[-1] for path in paths), *(outer.condition for path in paths for outer in path)}
        return self._values([local.initializer, *(code.span(statement) for statement in statements if statement)])

    def assigned(self, local: Local) -> list[Node] | None:
        """Return a variable's initializer, the statements that visibly write it, and what setters are given."""
        code, declared = self.code, local.declared
        is_table = declared and declared.dimensions and "*" in declared.type  # writes to its elements are not tracked
        if is_table or not (local.is_understood or local.initializer):
            return None
        spans = [local.initializer, *(code.span(code.root.path(at)[-1]) for at in local.writes)]
        return self._values([*spans, *(span for at in local.possible_writes for span in self._given_with(at))])

    def _given_with(self, at: int) -> list[range]:
        """Return what a call may store in a variable: all of `view.bind(p)`, or the pointers in `bind(view, p)`."""
        code, statement = self.code, self.code.root.path(at)[-1]
        if code.declarators(statement):
            return []
        if statement.first == at and code.text(at + 1) == ".":
            return [code.span(statement)]
        names = (n for n in code.span(statement) if is_name(code.text(n)) and code.text(n - 1) not in (".", "->"))
        return [range(n, n + 1) for n in names if (known := self.find(code.text(n), n).declared) and "*" in known.type]

    def _values(self, spans: list[range | None]) -> list[Node] | None:
        values = [self._value(span) for span in spans if span]
        return list(filter(None, values)) if all(values) else None

    def may_change(self, local: Local, first: int, last: int) -> bool:
        """Return whether a write may run between the tokens `first` and `last`."""
        code, path = self.code, self.code.root.path(last)
        loops = [outer for outer in path if outer.kind in LOOPS]
        for at in (*local.writes, *local.possible_writes):
            is_deferred = any(outer.kind is StatementKind.LAMBDA for outer in code.root.path(at) if outer not in path)
            is_aliased = at in local.writes and code.text(at - 1) not in ("(", ",") and not code.is_assigned_at(at)
            if (is_deferred or is_aliased) and at <= last:
                return True
            if any(loop.holds(at) and not loop.holds(first) for loop in loops):
                return True
            is_step = any(loop.condition and loop.body and loop.condition.end <= at < loop.body.first for loop in loops)
            if first <= at <= last and not is_step:
                return True
        return False

    def _value(self, span: range) -> Node | None:
        tokens = self.code.all[span.start : span.stop]
        if self.code.is_doubtful(span.start, span.stop) or not tokens:
            return None
        return parse(tokens) if len(split(tokens, angles=True)) == 1 else None

    @cached_method
    def _variables_named(self, name: str) -> list[Local]:
        """Return every variable of this name in order of declaration, each with its own writes."""
        code = self.code
        variables = [Local(range(len(code.all)), is_outer=True)]
        visible = variables[:]
        for at in code.uses(name):
            while at not in visible[-1].scope:
                visible.pop()
            statement = code.root.path(at)[-1]
            if local := self._declared_at(at, statement):
                variables.append(local)
                visible.append(local)
            elif statement is not code.root:
                self._note_use(visible[-1], at, statement)
        return variables

    def _declared_at(self, at: int, statement: Statement) -> Local | None:
        code = self.code
        if at in self._parameters:
            return self._parameter(at, self._parameters, len(code.all))
        if statement.kind is StatementKind.LAMBDA:
            if at in (listed := code.lambda_parameters(statement)):
                return self._parameter(at, listed, statement.end)
            is_new = code.text(at + 1) in ("=", "{", "(") or at > code.after(statement.first)
            return Local(range(at, statement.end), is_understood=False) if is_new else None
        declarator = next((decl for decl in code.declarators(statement) if decl.at == at), None)
        if declarator is None or statement.parent is None:
            return None
        parent = statement.parent
        is_understood = declarator.declared is not None and not code.is_doubtful(statement.first, at + 1)
        end = statement.end if statement in (parent.body, parent.otherwise) else parent.end
        if parent.kind is StatementKind.UNKNOWN and parent.parent:  # the unknown macro before it may not open a scope
            end, is_understood = parent.parent.end, False
        local = Local(range(at, end), declarator.declared, declarator.initializer, is_understood)
        if parent.kind is StatementKind.RANGE_LOOP and statement is not parent.body:
            local.writes.append(at)
        return local

    def _parameter(self, at: int, listed: range, end: int) -> Local | None:
        name = self.code.text(at)
        declared = next((p for p in parameters(self.code.all[listed.start : listed.stop]) if p.name == name), None)
        is_understood = declared is not None and bool(declared.type) and not self.code.is_doubtful(at, at + 1)
        return Local(range(at, end), declared, is_understood=is_understood) if declared else None

    def _note_use(self, local: Local, at: int, statement: Statement) -> None:
        declared = local.declared
        if declared and (is_constant(declared) or (declared.dimensions and local.scope.start not in self._parameters)):
            return
        use = effect(self.code, at, self._catalog) if self.code.is_understood(statement) else Effect.UNKNOWN
        if use is Effect.UNKNOWN or (use is Effect.WRITES and self.code.is_doubtful(at, at + 1)):
            local.possible_writes.append(at)
        elif use is Effect.WRITES:
            local.writes.append(at)

    def _may_precede(self, at: int, here: int) -> bool:
        around = self.code.root.path(at)
        if self.code.has_label or any(outer.kind in LOOPS and outer.holds(here) for outer in around):
            return True
        return at < here or any(outer.kind is StatementKind.LAMBDA for outer in self.code.root.path(here))

    def _latest_assignment(self, local: Local, here: int) -> range | None:
        """Return the value's tokens in the last `name = value;` that runs on every path to `here`."""
        code = self.code
        for at in reversed(local.writes[: bisect.bisect_left(local.writes, here)]):
            statement = code.root.path(at)[-1]
            parent = statement.parent
            if statement.first != at or code.text(at + 1) != "=" or statement.end > here or parent is None:
                continue
            in_switch = parent.parent and parent.parent.kind is StatementKind.SWITCH
            in_sequence = parent.kind is StatementKind.BLOCK and not in_switch
            if parent.holds(here) and (in_sequence or statement is parent.setup) and not self.code.has_label:
                return range(at + 2, code.span(statement).stop)
        return None


def captured(code: CodeText, variables: Locals, at: int, catalog: Catalog) -> list[Declared] | None:
    """Return the captures in closure order (as listed, then by first use), or None unless all are typed copies."""
    inner = copying_lambda(code, at)
    if inner is None:
        return None
    captures: dict[str, Declared | None] = {}
    for use in _evaluated(code, inner):
        name = code.text(use)
        if is_name(name) and name not in captures and use in code.uses(name):
            local = variables.find(name, use)
            if not local.is_outer and local.scope.start < inner.first:
                captures[name] = _with_type(code, local, catalog)
    return [declared for declared in captures.values() if declared] if all(captures.values()) else None


def _evaluated(code: CodeText, inner: Statement) -> Iterator[int]:
    """Yield a lambda's token positions, skipping `sizeof(...)` and its like, which capture nothing."""
    at = inner.first
    while at < inner.end:
        yield at
        at = code.after(at + 1) if code.text(at) in UNEVALUATED and code.text(at + 1) == "(" else at + 1


def copying_lambda(code: CodeText, at: int) -> Statement | None:
    """Return the lambda around a token, if the host makes it for the GPU and it captures only by value."""
    inner = next((outer for outer in code.root.path(at) if outer.kind is StatementKind.LAMBDA), None)
    if inner is None or code.is_doubtful(inner.first, inner.end) or code.hides_text(inner):
        return None
    specifiers = code.words(inner.first, inner.body.first) if inner.body else []
    if "__device__" not in specifiers or "mutable" in specifiers:
        return None  # it is made on the GPU and is no kernel parameter, or it may change its copies
    listed = code.words(inner.first + 1, code.after(inner.first) - 1)
    return None if "&" in listed or "this" in listed or "=" in listed[1:] else inner


def _with_type(code: CodeText, local: Local, catalog: Catalog) -> Declared | None:
    declared, span = local.declared, local.initializer
    if not declared or not local.is_understood:
        return None
    if "auto" not in declared.type.split():
        return declared._replace(type=declared.type.replace("&", ""))
    value = parse(code.all[span.start : span.stop]) if span else None
    if value is None or value.kind not in ("call", "cast"):
        return None
    type = value.label if value.kind == "cast" else catalog.return_type(value.label)
    return declared._replace(type=type.replace("&", "")) if type else None
