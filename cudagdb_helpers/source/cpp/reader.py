"""Answers questions about a CUDA C++ file. It outlines the file at once, and parses a function when first asked."""

from __future__ import annotations

import bisect
import itertools
from functools import cached_property

from ..caching import cached_method
from ..tree import Assignment, Declared, Definition, Node, PathConditions, Signature, Source
from .analysis.conditions import Router
from .analysis.symbols import Catalog
from .analysis.variables import Local, Locals, captured, copying_lambda
from .analysis.writes import allocation_targets
from .syntax.declarations import Declarator, is_constant, parameters
from .syntax.expressions import parse, parse_all
from .syntax.outline import Holds, Item, Outline
from .syntax.preprocessor import Include, Preprocessor
from .syntax.statements import CodeText, Statement, StatementKind
from .syntax.tokens import Branch, Token, is_certain, is_excluded, is_name


class _TokenIndex:
    """Maps offsets in the text to token positions, which macros have put out of order."""

    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens
        self._latest_end = list(itertools.accumulate((token.end for token in tokens), max))
        self._earliest_start = list(itertools.accumulate((token.start for token in reversed(tokens)), min))[::-1]

    def last_before(self, position: int) -> int:
        return bisect.bisect_left(self._earliest_start, position) - 1

    def between(self, start: int, end: int) -> range:
        return range(bisect.bisect_right(self._latest_end, start), self.last_before(end) + 1)

    @cached_property
    def _starting(self) -> dict[int, list[int]]:
        positions: dict[int, list[int]] = {}
        for at, token in enumerate(self._tokens):
            positions.setdefault(token.start, []).append(at)
        return positions

    def at(self, position: int) -> list[int]:
        """Return the tokens that start at an offset (one, or all of a macro's), or else the token before it."""
        return self._starting.get(position) or [max(0, self.last_before(position + 1))]


class _Function:
    """Parses one top-level item, on the assumption that a given #if branch was compiled."""

    def __init__(self, outline: Outline, item: Item, compiled: Branch, catalog: Catalog) -> None:
        numbers = [at for at in range(item.first, item.end) if not is_excluded(outline.tokens.all[at].branch, compiled)]
        body = bisect.bisect_left(numbers, item.body) if item.holds in (Holds.FUNCTION, Holds.UNKNOWN) else None
        self.item, self.code = item, CodeText([outline.tokens.all[at] for at in numbers], body, compiled)
        self.places = _TokenIndex(self.code.all)
        self.listed = range(0)
        self.is_understood = item.holds is Holds.DECLARATION
        if item.holds is Holds.FUNCTION and item.header:
            opening = bisect.bisect_left(numbers, item.header.opening)
            self.listed = range(opening + 1, self.code.after(opening) - 1)
            self.is_understood = self.code.text(opening) == "(" and not self.code.is_doubtful(opening, opening + 1)
        self.is_understood &= not any(token.text == "#" for token in self.code.all)
        self.locals, self.router = Locals(self.code, self.listed, catalog), Router(self.code)

    def signature(self, at: int) -> Signature | None:
        code = self.code
        inner = next((outer for outer in reversed(code.root.path(at)) if outer.kind is StatementKind.LAMBDA), None)
        listed = code.lambda_parameters(inner) if inner else self.listed
        if not self.is_understood or code.is_doubtful(listed.start, listed.stop):
            return None
        name = "operator()" if inner else self.item.header.name if self.item.header and self.item.body else None
        return Signature(name, parameters(code.all[listed.start : listed.stop])) if name else None

    def expressions(self, first: int, end: int) -> list[Node]:
        """Return the expressions of the statements that have a token between two offsets in the text."""
        code = self.code
        inside = [at for at in self.places.between(first, end) if code.all[at].start < end and code.all[at].end > first]
        parts: dict[Statement, list[list[Token]]] = {}
        for statement, own in itertools.groupby(inside, lambda at: code.root.path(at)[-1]):
            if statement.kind is StatementKind.UNKNOWN:
                parts.setdefault(statement, []).append([code.all[at] for at in own])
            elif statement.kind is StatementKind.SIMPLE and statement not in parts:
                parts[statement] = []
        parsed = [self._parsed(statement) + _parse_each(loose) for statement, loose in parts.items()]
        return [node for nodes in parsed for node in nodes]

    @cached_method
    def _parsed(self, statement: Statement) -> list[Node]:
        return _parse_each(self.code.operands(statement) if statement.kind is StatementKind.SIMPLE else [])

    def local(self, name: str, position: int) -> Local:
        return self.locals.find(name, self.places.at(position)[-1])


def _parse_each(parts: list[list[Token]]) -> list[Node]:
    return [node for part in parts for node in parse_all(part)]


class CppSource(Catalog, Source):
    def __init__(self, path: str, text: str, include: Include = lambda name, beside: None) -> None:
        Source.__init__(self, path, text)
        preprocessor = Preprocessor(include)
        self._outline = Outline(preprocessor.read(path, text))
        self._headers = Outline(preprocessor.header_tokens)
        self._tokens = self._outline.tokens.all
        self._places = _TokenIndex(self._tokens)
        self._firsts = [item.first for item in self._outline.items]
        Catalog.__init__(self, [self._outline, self._headers])

    def _function_around(self, at: int) -> _Function | None:
        before = bisect.bisect_right(self._firsts, at)
        item = self._outline.items[before - 1] if before else None
        return self._parse_item(item, self._tokens[at].branch) if item and at < item.end else None

    @cached_method
    def _parse_item(self, item: Item, compiled: Branch) -> _Function:
        return _Function(self._outline, item, compiled, self)

    def _function_at(self, position: int) -> _Function | None:
        function = self._function_around(self._places.last_before(position + 1))
        return function if function and function.is_understood else None

    @cached_method
    def expressions(self, line: int) -> list[Node]:
        first, end = self.start_of(line), self.start_of(line + 1)
        functions = filter(None, dict.fromkeys(map(self._function_around, self._places.between(first, end))))
        return [node for function in functions for node in function.expressions(first, end)]

    def function(self, position: int) -> Signature | None:
        function = self._function_at(position)
        return function.signature(function.places.at(position)[-1]) if function else None

    def route(self, position: int) -> PathConditions:
        function = self._function_at(position)
        if function is None or self.function(position) is None:
            return PathConditions([], False)
        places = function.places.at(position)
        first, last = function.router.route(places[0]), function.router.route(places[-1])
        inside = {function.code.root.path(at)[-1] for at in places}  # a macro may hold several statements
        return last if len(inside) == 1 else PathConditions(first.conditions, False)

    def is_local(self, name: str, position: int) -> bool:
        function = self._function_at(position)
        return bool(function and (not function.local(name, position).is_outer or name in function.item.template_names))

    def is_only_stepped(self, name: str, position: int) -> bool:
        """Return whether every write to a variable adds or subtracts, so that a pointer keeps its base."""
        function = self._function_at(position)
        if function is None or self.variable(name, position) is None:
            return False
        local, text = function.local(name, position), function.code.text
        steps = (text(at + 1) in ("+=", "-=", "++", "--") or text(at - 1) in ("++", "--") for at in local.writes)
        return not local.is_outer and all(steps)

    def inputs(self, name: str, position: int) -> list[Node] | None:
        function = self._function_at(position)
        if function is None or (local := function.local(name, position)).is_outer:
            return super().inputs(name, position)
        return function.locals.inputs(local)

    def assigned(self, name: str, position: int) -> list[Node] | None:
        """Return the expressions visibly assigned to a variable. A function with no source here may assign more."""
        function = self._function_at(position)
        return function.locals.assigned(function.local(name, position)) if function else None

    def assignments(self, name: str, position: int) -> list[Assignment] | None:
        function = self._function_at(position)
        if function is None or (local := function.local(name, position)).is_outer:
            return None
        if local.declared and local.declared.dimensions:
            return None
        declaration = [local.scope.start] if local.initializer else []
        return [
            self._assignment(function.code, local, at) for at in (*declaration, *local.writes, *local.possible_writes)
        ]

    def _assignment(self, code: CodeText, local: Local, at: int) -> Assignment:
        def line(token: int) -> int:
            return self.line_of(code.all[token].start)

        path, is_declaration = code.root.path(at), at == local.scope.start
        arms = [outer for outer, inner in zip(path, path[1:]) if inner in (outer.body, outer.otherwise)]
        on_line = [arm for arm in arms if arm.condition and line(arm.condition.end) == line(at)]
        is_certain = (is_declaration or code.is_assigned_at(at)) and not any(arm.otherwise for arm in on_line)
        lines = range(line(path[-1].first), line(path[-1].end - 1) + 1)
        return Assignment(lines, is_declaration, bool(on_line) and is_certain, is_certain)

    def may_change(self, name: str, since: int, until: int) -> bool:
        if not (function := self._function_at(since)):
            return True
        first, last = function.places.at(since)[0], function.places.last_before(until)
        return function.locals.may_change(function.locals.find(name, first), first, last)

    def is_shadowed(self, name: str, since: int, until: int) -> bool:
        """Return whether the variable that a name means at `since` is shadowed by another at `until`."""
        function = self._function_at(since)
        if function is None or until <= since or function is not self._function_at(until):
            return False
        return function.local(name, until).scope.start > function.places.at(since)[-1]

    @cached_method
    def variable(self, name: str, position: int) -> Definition | None:
        if not (function := self._function_at(position)):
            return None
        places = function.places.at(position)
        here = next((at for at in reversed(places) if function.code.text(at) == name), places[-1])
        if function.code.text(here) == name and function.code.all[here].opaque:
            return None
        local = function.locals.find(name, here)
        inner = function.locals.definition(local, here)
        if not local.is_outer or inner is None:
            return inner
        outer = self._outer_definition(function, name)
        return outer and Definition(outer.declared, inner.value or outer.value, inner.changes or outer.changes)

    def _outer_definition(self, function: _Function, name: str) -> Definition | None:
        """Return the definition of a member or a global. Namespaces aren't told apart, so there must be just one."""
        declarations = self._declarations(function, name)
        if not declarations:
            return Definition(None, None, False)
        return self._declared_outside(*declarations[0], function.code.compiled) if len(declarations) == 1 else None

    def _declarations(self, function: _Function, name: str) -> list[tuple[Outline, Item, Declarator]]:
        """Return the declarations outside a function that a name in it may refer to."""
        around = [function.item]
        while around[-1].owner:
            around.append(around[-1].owner)
        if any(name in item.template_names for item in around):
            return []
        visible = [
            (outline, item, declarator)
            for outline in self._outlines
            for item, declarator in outline.declarations(name)
            if not is_excluded(outline.tokens.all[declarator.at].branch, function.code.compiled)
        ]
        qualifier = self._class_qualifier(function.item)
        named = [item for outline in self._outlines for item in outline.classes.get(qualifier, ())]
        members = [entry for entry in visible if entry[1].owner in (*around, *named)]
        may_inherit = qualifier or any(item.has_colon for item in around[1:])
        return members or [entry for entry in visible if entry[1].owner is None or may_inherit]

    def _class_qualifier(self, function: Item) -> str:
        tokens, header = self._outline.tokens, function.header
        is_qualified = header and tokens.text(header.opening - 2) == "::"
        return tokens.text(tokens.before_angles(header.opening - 2)) if header and is_qualified else ""

    def _declared_outside(self, outline: Outline, item: Item, where: Declarator, compiled: Branch) -> Definition | None:
        _, declared, span = where
        if not declared or not all(is_certain(t.branch, compiled) for t in outline.tokens.all[item.first : item.end]):
            return None
        is_default = item.owner is not None and "static" not in declared.type.split()
        if span is None or is_default or declared.dimensions or not is_constant(declared):
            return Definition(declared, None, "const" not in declared.type)
        value = parse(outline.tokens.all[span.start : span.stop])
        if value and outline is self._headers:  # its text is in another file, so only a number can be shown
            value = Node("number", value.label, (), 0, 0) if value.kind == "number" else None
        return Definition(declared, value, False) if value else None

    @cached_method
    def captures(self, position: int) -> list[Declared] | None:
        """Return the variables that the lambda around a position may capture by value, in the closure's order."""
        function = self._function_at(position)
        return captured(function.code, function.locals, function.places.at(position)[-1], self) if function else None

    def is_carried(self, name: str, position: int) -> bool:
        """Return whether a name comes to the GPU inside an object: as a class's member, or a lambda's copy."""
        if not (function := self._function_at(position)):
            return False
        at = function.places.at(position)[-1]
        if not (local := function.locals.find(name, at)).is_outer:
            inner = copying_lambda(function.code, at)
            return inner is not None and local.scope.start < inner.first
        declarations = self._declarations(function, name)
        return len(declarations) == 1 and bool(declarations[0][1].owner)

    def allocated(self, line: int) -> str | None:
        """Return the variable that a line allocates memory for, if there is only one."""
        near = self._places.between(self.start_of(line), self.start_of(line + 1))
        names = {self._tokens[at].text for at in near if self._is_declared_by(at)}
        names |= {self.show(node) for top in self.expressions(line) for node in allocation_targets(top)}
        return names.pop() if len(names) == 1 else None

    def _is_declared_by(self, at: int) -> bool:
        """Return whether this token is the name in a local declaration that has an initializer."""
        token, function = self._tokens[at], self._function_around(at)
        if not function or not is_name(token.text) or self._outline.tokens.text(at + 1) not in ("(", "{", "="):
            return False
        here = function.places.at(token.start)[-1]
        local = function.locals.find(token.text, here)
        return not local.is_outer and local.scope.start == here

    @cached_method
    def launches(self, kernel: str) -> list[int]:
        tokens, starts = self._outline.tokens, []
        for at, token in enumerate(tokens.all):
            if token.text == "<<<" and (name := tokens.all[tokens.before_angles(at)]).text == kernel:
                starts.append(name.start)
            elif token.text.startswith("cudaLaunch"):  # the kernel is among its arguments
                arguments = itertools.takewhile(lambda word: word != ";", tokens.words(at + 1, at + 40))
                starts += [token.start for word in arguments if word == kernel]
        return list(map(self.line_of, starts))
