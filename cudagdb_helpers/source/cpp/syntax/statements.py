"""Parses the statements of a C++ function into a tree over its tokens."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from ...caching import cached_method
from .declarations import Declarator, after_attributes, declarators
from .expressions import ASSIGNMENTS, STEPS, is_expression_list, lambda_body
from .tokens import Branch, Token, Tokens, is_certain, is_name

_MAX_DEPTH = 120
JUMPS = ("return", "break", "continue", "goto", "throw")
_CONTROL = ("if", "for", "while", "do", "switch", "else", "return", "break", "continue", "goto", "case")
_WITHOUT_EFFECT = ("using", "typedef", "static_assert", "namespace")
_ASSEMBLY = ("asm", "__asm__", "__asm")


class StatementKind(Enum):
    SIMPLE = auto()  #: a declaration, an expression or a jump; also a clause of an `if` or a loop
    BLOCK = auto()
    IF = auto()
    LOOP = auto()  #: `for` or `while`
    RANGE_LOOP = auto()
    DO = auto()
    SWITCH = auto()
    CASE = auto()
    LABEL = auto()
    LAMBDA = auto()
    UNKNOWN = auto()


LOOPS = (StatementKind.LOOP, StatementKind.RANGE_LOOP, StatementKind.DO)


@dataclass(eq=False)
class Statement:
    kind: StatementKind
    first: int
    end: int
    children: list[Statement] = field(default_factory=list)  #: in order; for a simple statement, its lambdas
    parent: Statement | None = field(default=None, repr=False)
    setup: Statement | None = None  #: what precedes the condition in `for (setup; ...)` and `if (setup; ...)`
    condition: Statement | None = None
    body: Statement | None = None
    otherwise: Statement | None = None

    def __post_init__(self) -> None:
        for child in self.children:
            child.parent = self

    def holds(self, at: int) -> bool:
        return self.first <= at < self.end

    @cached_property
    def _firsts(self) -> list[int]:
        return [child.first for child in self.children]

    def path(self, at: int) -> list[Statement]:
        """Return the statements around a token, from this one inwards."""
        path = [self]
        while (n := bisect.bisect_right(path[-1]._firsts, at)) and path[-1].children[n - 1].holds(at):
            path.append(path[-1].children[n - 1])
        return path


class CodeText(Tokens):
    """Holds the tokens and statements of one top-level item, assuming that the #if branch `compiled` was compiled."""

    def __init__(self, tokens: list[Token], body: int | None, compiled: Branch) -> None:
        super().__init__(tokens)
        self.compiled = compiled
        self.root = Statement(StatementKind.BLOCK, 0, len(tokens), _Reader(self).sequence(body or 0, len(tokens)))

    @cached_property
    def _uses(self) -> dict[str, list[int]]:
        uses: dict[str, list[int]] = {}
        for at, token in enumerate(self.all):
            if self.text(at - 1) not in (".", "->", "::"):
                uses.setdefault(token.text, []).append(at)
        return uses

    def uses(self, name: str) -> list[int]:
        """Return the positions where a name stands by itself, and not as a member of something."""
        return self._uses.get(name, [])

    @cached_property
    def has_label(self) -> bool:
        """Return whether a `goto` could arrive somewhere, so that the order of statements proves nothing."""
        statements = [self.root]
        for statement in statements:
            statements += statement.children
        return any(statement.kind is StatementKind.LABEL for statement in statements)

    def is_doubtful(self, first: int, end: int) -> bool:
        """Return whether any of these tokens may not have been compiled."""
        return any(token.branch and not is_certain(token.branch, self.compiled) for token in self.all[first:end])

    def hides_text(self, statement: Statement) -> bool:
        """Return whether a statement uses a macro that could stand for anything."""
        return any(token.opaque for token in self.all[statement.first : statement.end])

    def span(self, simple: Statement) -> range:
        """Return a simple statement's token positions, without its semicolon."""
        return range(simple.first, simple.end - (self.text(simple.end - 1) == ";"))

    @cached_method
    def declarators(self, simple: Statement) -> list[Declarator]:
        is_simple = simple.kind is StatementKind.SIMPLE
        declared = declarators(self, simple.first, self.span(simple).stop) if is_simple else []
        if simple.parent and simple is simple.parent.condition:  # `if (a && b)` declares nothing
            return [decl for decl in declared if self.text(decl.at + 1) in ("=", "{")]
        return declared

    def is_assigned_at(self, at: int) -> bool:
        """Return whether the name at this position is assigned, incremented or decremented."""
        return self.text(at + 1) in (*ASSIGNMENTS, *STEPS) or self.text(at - 1) in STEPS

    def operands(self, simple: Statement) -> list[list[Token]]:
        """Return the parts of a simple statement that are evaluated."""
        keyword, span = self.text(simple.first), self.span(simple)
        if keyword in _WITHOUT_EFFECT:
            return []
        if keyword in _ASSEMBLY:
            constraints = [at for at in span if self.text(at) == "(" and self.text(at - 1)[-1:] == '"']
            return [self.all[at : self.after(at)] for at in constraints]
        if declared := self.declarators(simple):
            values = dict.fromkeys(decl.initializer for decl in declared if decl.initializer)
            if all(decl.declared or decl.initializer for decl in declared):
                return [self.all[value.start : value.stop] for value in values]
        return [self.all[span.start + (keyword in JUMPS) : span.stop]]

    @cached_method
    def is_understood(self, statement: Statement) -> bool:
        """Return whether a statement's own tokens were parsed, regardless of the statements inside it."""
        if statement.kind is not StatementKind.SIMPLE:
            return statement.kind is not StatementKind.UNKNOWN
        return bool(self.declarators(statement)) or all(map(is_expression_list, self.operands(statement)))

    def lambda_parameters(self, statement: Statement) -> range:
        assert statement.body
        for at in self.top_level(self.after(statement.first), statement.body.first):
            if self.text(at) == "->":
                break
            if self.text(at) == "(" and self.text(at - 1) not in ("__attribute__", "noexcept", "requires"):
                return range(at + 1, self.after(at) - 1)
        return range(0)


class _Reader:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens, self.depth = tokens, 0

    def sequence(self, at: int, end: int) -> list[Statement]:
        statements = []
        while at < end:
            statements.append(self.statement(at, end))
            at = max(at + 1, statements[-1].end)
        return statements

    def statement(self, at: int, end: int) -> Statement:
        at = min(end, after_attributes(self.tokens, at))
        if at == end or self.depth > _MAX_DEPTH:
            return Statement(StatementKind.UNKNOWN, at, self._end_of_unread(at, end))
        self.depth += 1
        statement = self._compound(at, end) or self._label(at, end) or self._simple(at, end)
        self.depth -= 1
        return statement

    def _end_of_unread(self, at: int, end: int) -> int:
        tokens = self.tokens
        ends = (tokens.after(n) for n in tokens.top_level(at, end) if tokens.text(n) in (";", "{"))
        return next((after for after in ends if tokens.text(after) not in ("else", ";")), end)

    def _compound(self, at: int, end: int) -> Statement | None:
        tokens, keyword = self.tokens, self.tokens.text(at)
        if keyword == "{":
            close = tokens.partners.get(at)
            if close is None:
                return Statement(StatementKind.UNKNOWN, at, end, self.sequence(at + 1, end))
            return Statement(StatementKind.BLOCK, at, close + 1, self.sequence(at + 1, close))
        if keyword == "do":
            return self._do(at, end)
        opening = at + 1 + (tokens.text(at + 1) == "constexpr")
        if keyword in ("if", "for", "while", "switch") and tokens.text(opening) == "(" and opening in tokens.partners:
            return self._controlled(at, opening, end)
        return None

    def _do(self, at: int, end: int) -> Statement:
        body = self.statement(at + 1, end)
        close = self.tokens.partners.get(body.end + 1, 0)
        if self.tokens.words(body.end, body.end + 2) != ["while", "("] or not close:
            return Statement(StatementKind.UNKNOWN, at, body.end, [body])
        condition = self._clause(body.end + 2, close)
        after = close + 1 + (self.tokens.text(close + 1) == ";")
        return Statement(StatementKind.DO, at, after, [body, condition], condition=condition, body=body)

    def _controlled(self, at: int, opening: int, end: int) -> Statement:
        tokens, keyword, close = self.tokens, self.tokens.text(at), self.tokens.partners[opening]
        inside = list(tokens.top_level(opening + 1, close))
        cuts = [n for n in inside if tokens.text(n) == ";"]
        kind = {"if": StatementKind.IF, "switch": StatementKind.SWITCH}.get(keyword, StatementKind.LOOP)
        if keyword == "for" and len(cuts) < 2:
            colons = [n for n in inside if tokens.text(n) == ":" and n > max(cuts, default=0)]
            kind, cuts = StatementKind.RANGE_LOOP if colons else StatementKind.UNKNOWN, cuts + colons[:1]
        elif len(cuts) > 1 + (keyword == "for"):
            kind = StatementKind.UNKNOWN
        clauses = [self._clause(start + 1, stop) for start, stop in zip([opening, *cuts], [*cuts, close])]
        body = self.statement(close + 1, end)
        has_else = keyword == "if" and body.end < end and tokens.text(body.end) == "else"
        otherwise = self.statement(body.end + 1, end) if has_else else None
        children = [*clauses, body, *filter(None, [otherwise])]
        statement = Statement(kind, at, children[-1].end, children, body=body, otherwise=otherwise)
        if kind in (StatementKind.IF, StatementKind.LOOP, StatementKind.SWITCH):
            statement.setup, statement.condition = clauses[:2] if cuts else (None, clauses[0])
        return statement

    def _label(self, at: int, end: int) -> Statement | None:
        tokens, keyword = self.tokens, self.tokens.text(at)
        if keyword == "case":
            stop = next((n for n in tokens.top_level(at, end) if tokens.text(n) in (":", ";")), end - 1)
            return Statement(StatementKind.CASE, at, stop + 1)
        if is_name(keyword) and tokens.text(at + 1) == ":":
            return Statement(StatementKind.CASE if keyword == "default" else StatementKind.LABEL, at, at + 2)
        return None

    def _simple(self, at: int, end: int) -> Statement:
        """Parse up to a semicolon. An undefined macro may instead be followed by a statement that it controls."""
        tokens = self.tokens
        after_macro = tokens.after(at + 1) if tokens.text(at + 1) == "(" else at + 1
        follows_call = after_macro > at + 1 and tokens.text(at) not in (*JUMPS, "decltype", "typeof", "__typeof__")
        following = tokens.text(after_macro) if after_macro < end else ""
        is_controlled = following in _CONTROL or (follows_call and (following == "{" or is_name(following)))
        if is_controlled or tokens.text(at) in ("else", "try"):
            body = self.statement(after_macro if is_controlled else at + 1, end)
            return Statement(StatementKind.UNKNOWN, at, body.end, [body])
        semicolon = next((n for n in tokens.top_level(at, end) if tokens.text(n) == ";"), None)
        stop = end if semicolon is None else semicolon + 1
        class_keys = (n for n in tokens.top_level(at, stop) if tokens.text(n) in ("struct", "class", "union"))
        if any("{" in tokens.words(n + 1, n + 5) for n in class_keys):  # a local class
            return Statement(StatementKind.UNKNOWN, at, stop)
        clause = self._clause(at, stop)
        return Statement(StatementKind.UNKNOWN, at, end, [clause]) if semicolon is None else clause

    def _clause(self, first: int, end: int) -> Statement:
        lambdas, at = [], first
        while at < end:
            brace = lambda_body(self.tokens, at, end) if self.tokens.text(at) == "[" else None
            if brace:
                body = self.statement(brace, self.tokens.after(brace))
                lambdas.append(Statement(StatementKind.LAMBDA, at, body.end, [body], body=body))
            at = lambdas[-1].end if brace else at + 1
        return Statement(StatementKind.SIMPLE, first, end, lambdas)
