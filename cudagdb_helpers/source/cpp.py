"""Statements, functions and declarations of a CUDA C++ file."""

from __future__ import annotations

import re
from typing import Iterable

from .expressions import ASSIGNMENTS, parse, parse_all
from .tokens import Macros, Token, expand, is_name, pair_up, split, tokenize
from .tree import Declared, Function, Guard, Node, Source, Variable

_CONTROL = ("if", "for", "while", "switch")
_NOT_TYPES = frozenset("return else do case goto sizeof new delete throw".split())
_AFTER_PARAMETERS = ("const", "noexcept", "override", "mutable")
_MAX_STATEMENT = 2000


def _declared(tokens: list[Token], inherited: str = "") -> Declared | None:
    """`const float *__restrict__ x`, `int tile[4][N]`, and the like."""
    tokens = split(tokens, "=")[0]
    dimensions: list[Node | None] = []
    partners = pair_up(tokens)
    while tokens and tokens[-1].text == "]" and len(tokens) - 1 in partners:
        start = partners[len(tokens) - 1]
        dimensions.insert(0, parse(tokens[start + 1 : -1]))
        tokens = tokens[:start]
    if not tokens or not is_name(tokens[-1].text) or not (inherited or len(tokens) > 1):
        return None
    return Declared(tokens[-1].text, " ".join([inherited, *(t.text for t in tokens[:-1])]).strip(), tuple(dimensions))


def _declarations(tokens: list[Token]) -> list[Declared]:
    """Everything that one statement declares: `int a = 1, *b`."""
    head = split(tokens, "=")[0]
    parts = split(head, angles=True)
    first = _declared(parts[0])
    words = first.type.split() if first else []
    plain = all(is_name(w) or w.isdigit() or w in ("*", "&", "::", "<", ">", ">>", ",", "(", ")") for w in words)
    if not first or not plain or not is_name(words[0]) or words[0] in (*_NOT_TYPES, *_CONTROL):
        return []
    rest = split(tokens[len(parts[0]) :])[1:]
    return [first, *filter(None, (_declared(part, first.type.rstrip("*& ")) for part in rest))]


class CppSource(Source):
    def __init__(self, path: str, text: str, headers: Iterable[str] = ()) -> None:
        super().__init__(path, text)
        macros: Macros = {}
        self._header_tokens = [token for header in headers for token in tokenize(header, macros)]
        self._tokens = expand(tokenize(text, macros), macros)
        self._partners = pair_up(self._tokens)
        self._variables: dict[tuple[str, int], Variable] = {}
        self._positions: dict[int, int] = {}
        self._functions: dict[int, Function | None] = {}
        self._references: dict[str, set[int]] = {}
        self._expressions: dict[int, list[Node]] = {}

    def _text(self, at: int) -> str:
        return self._tokens[at].text if 0 <= at < len(self._tokens) else ""

    def _token_at(self, position: int) -> int:
        if position not in self._positions:
            after = (at for at, token in enumerate(self._tokens) if token.end > position)
            self._positions[position] = next(after, len(self._tokens))
        return self._positions[position]

    def _statement(self, first: int, last: int) -> tuple[int, int]:
        """Widen a range of tokens to the semicolons or braces around it."""
        start, end = first, last
        while start > max(0, first - _MAX_STATEMENT) and self._text(start - 1) not in (";", "{", "}"):
            start -= 1
        while end < last + _MAX_STATEMENT and self._text(end) not in (";", "{", "}", ""):
            end += 1
        return start, end

    def expressions(self, line: int) -> list[Node]:
        if line not in self._expressions:
            self._expressions[line] = self._parse_line(line)
        return self._expressions[line]

    def _parse_line(self, line: int) -> list[Node]:
        low, high = self.start_of(line), self.start_of(line + 1)
        inside = [at for at, token in enumerate(self._tokens) if token.start < high and token.end > low]
        if not inside:
            return []
        start, end = self._statement(inside[0], inside[-1])
        found = []
        for part in split(self._tokens[start : min(end, start + 2 * _MAX_STATEMENT)], ";"):
            declared = {declaration.name for declaration in _declarations(part)}
            for node in parse_all(part):  # `float *p = q` and `int a[4]` only look like accesses
                target = node.children[0] if node.kind == "assign" else node
                if not any(inner.kind == "name" and inner.label in declared for inner in target.walk()):
                    found.append(node)
                elif node.kind == "assign":
                    found.append(node.children[1])
        return found

    def _body(self, at: int) -> tuple[int, int] | None:
        """The enclosing function: the positions of its parameter list's `)` and its body's `{`."""
        for brace in sorted(n for n, end in self._partners.items() if n <= at <= end and self._text(n) == "{"):
            close = brace - 1
            while self._text(close) in _AFTER_PARAMETERS:
                close -= 1
            if self._text(close) == ")" and close in self._partners:
                return close, brace
        following = next((n for n in range(at, at + 300) if self._text(n) in ("{", ";", "}", "")), at)
        return self._body(following) if following > at and self._text(following) == "{" else None

    def function(self, position: int) -> Function | None:
        if position not in self._functions:
            self._functions[position] = self._find_function(position)
        return self._functions[position]

    def _find_function(self, position: int) -> Function | None:
        body = self._body(self._token_at(position))
        if body is None:
            return None
        start = self._partners[body[0]]
        parts = split(self._tokens[start + 1 : body[0]], angles=True)
        name = "operator()" if self._text(start - 3) == "operator" else self._text(start - 1)
        return Function(name, [_declared(part) or Declared("", "") for part in parts if part])

    def variable(self, name: str, position: int) -> Variable:
        if (name, position) not in self._variables:
            self._variables[name, position] = self._find_variable(name, self._token_at(position))
        return self._variables[name, position]

    def _find_variable(self, name: str, here: int) -> Variable:
        body = self._body(here)
        first, last = (body[1], self._partners[body[1]]) if body else (here, here)
        uses = [
            at
            for at, token in enumerate(self._tokens[:last])
            if token.text == name and self._text(at - 1) not in (".", "->")
        ]
        function = self.function(self._tokens[first].start) if body else None
        declared = next((p for p in function.parameters if p.name == name), None) if function else None
        is_parameter, declared_at = declared is not None, first
        for at in reversed([at for at in uses if at <= here]):
            if (at > first or not is_parameter) and self._is_visible(at, here) and (found := self._declaration(at)):
                declared, declared_at, is_parameter = found, at, False
                break
        writes = [at for at in uses if at >= declared_at and self._is_written(at, declared_at)]
        writes = [at for at in writes if at == declared_at or not self._declaration(at)]  # namesakes in inner blocks
        plain = [at for at in writes if self._text(at + 1) == "=" and at < here]
        value = None
        if plain:
            end = self._statement(plain[-1], plain[-1])[1]
            value = parse(split(self._tokens[plain[-1] + 2 : end])[0])
        elif declared is None:
            return self._constant_in_header(name)
        mutable_global = declared is not None and declared_at < first and "const" not in declared.type
        return Variable(declared, value, mutable_global or len(writes) > (not is_parameter and plain == [declared_at]))

    def _constant_in_header(self, name: str) -> Variable:
        tokens = self._header_tokens
        for at, token in enumerate(tokens[:-3]):
            after = [later.text for later in tokens[at + 1 : at + 4]] if token.text == name else []
            if after[::2] == ["=", ";"] and any("const" in before.text for before in tokens[max(0, at - 3) : at]):
                return Variable(Declared(name, tokens[at - 1].text), Node("number", after[1], (), 0, 0), False)
        return Variable(None, None, False)

    def _is_visible(self, at: int, here: int) -> bool:
        while at > 0 and not (self._text(at) == "{" and at in self._partners):
            at = self._partners.get(at, at) - 1 if self._text(at) == "}" else at - 1
        return at <= 0 or self._partners[at] >= here

    def _is_written(self, at: int, declared_at: int) -> bool:
        before, after = self._text(at - 1), self._text(at + 1)
        if at != declared_at and before == "*" and after in ASSIGNMENTS:
            return False  # a write through the pointer
        escapes = before == "&" and self._text(at - 2) in ("(", ",", "=") and after in (")", ",", ";")
        escapes = escapes or self._is_bound(at)
        return after in (*ASSIGNMENTS, "++", "--") or (before in ("++", "--") and after != "[") or escapes

    def _is_bound(self, at: int) -> bool:
        """Whether a reference that could change it is bound to this use of a name: `int &r = i`, or `bump(i)`."""
        before, after = self._text(at - 1), self._text(at + 1)
        if before == "=" and after in (";", ",") and self._text(at - 3) in ("&", "&&"):
            return "const" not in (self._text(at - 4), self._text(at - 5))
        if before not in ("(", ",") or after not in (")", ","):
            return False
        opening, position = at - 1, 0
        while opening > 0 and self._text(opening) not in ("(", "[", "{", ";"):
            position += self._text(opening) == ","
            opening = min(opening, self._partners.get(opening, opening)) - 1
        callee = opening - 1
        if self._text(callee) == ">":  # explicit template arguments
            callee = next((n - 1 for n in range(callee, max(0, callee - 40), -1) if self._text(n) == "<"), callee)
        name = self._text(callee)
        is_asm_output = name.startswith(('"=', '"+'))
        return is_asm_output or name in ("swap", "tie") or position in self._reference_parameters(name)

    def _reference_parameters(self, function: str) -> set[int]:
        """The places at which any declaration of a function takes a reference that is not const."""
        if function in self._references:
            return self._references[function]
        found = self._references[function] = set()
        for tokens in (self._header_tokens, self._tokens) if is_name(function) else ():
            for at in (
                n for n, token in enumerate(tokens[:-1]) if token.text == function and tokens[n + 1].text == "("
            ):
                listed = tokens[at + 1 : at + 300]
                for position, part in enumerate(split(listed[1 : pair_up(listed).get(0, 0)], angles=True)):
                    words = [token.text for token in split(part, "=")[0]]
                    is_reference = len(words) > 2 and words[-2] in ("&", "&&") and is_name(words[-1])
                    found |= {position} if is_reference and ("const" not in words or words[-3] == "*") else set()
        return found

    def _declaration(self, at: int) -> Declared | None:
        if self._text(at + 1) not in ("=", ";", ",", "["):
            return None
        start, end = self._statement(at, at)
        start = max((n + 2 for n in range(start, at) if self._text(n) == "for"), default=start)
        depth = sum((self._text(n) in "([") - (self._text(n) in ")]") for n in range(start, at))
        declares = self._text(at - 1) in (",", "*", "&", ">") or is_name(self._text(at - 1))
        found = _declarations(self._tokens[start:end]) if declares and not depth else []
        return next((declared for declared in found if declared.name == self._text(at)), None)

    def guards(self, position: int) -> list[Guard]:
        here = self._token_at(position)
        body = self._body(here)
        found: list[Guard] = []
        if body:
            try:
                self._walk(body[1], here, found)
            except RecursionError:
                return []
        return found

    def _walk(self, at: int, here: int, guards: list[Guard]) -> int:
        """Pass over the statement at `at`, noting the conditions on the way to `here`. Returns its end."""
        text = self._text(at)
        if text == "{" and at in self._partners:
            inner = at + 1
            while inner <= here < self._partners[at]:
                inner = self._walk(inner, here, guards)
            return self._partners[at] + 1
        opening = at + 1 + (self._text(at + 1) == "constexpr")
        if text in ("do", "else"):
            return self._walk(at + 1, here, guards)
        if text not in _CONTROL or opening not in self._partners:
            while self._text(at) not in (";", "}", ""):
                at = max(at, self._partners.get(at, at)) + 1
            return at + 1
        start = self._partners[opening] + 1
        clauses = split(self._tokens[opening + 1 : start - 1], ";")
        condition = parse(clauses[1] if len(clauses) == 3 else clauses[0]) if text != "switch" else None
        inner_guards: list[Guard] = []
        end = then_end = self._walk(start, here, inner_guards)
        if start <= here < end:
            guards += [Guard(condition, True), *inner_guards] if condition else inner_guards
        leaves = text == "if" and self._leaves(start, end)
        if text == "if" and self._text(end) == "else":
            inner_guards = []
            end = self._walk(end + 1, here, inner_guards)
        if condition and (then_end <= here < end or (leaves and here >= end)):
            guards += [Guard(condition, False), *(inner_guards if here < end else [])]
        return end

    def _leaves(self, start: int, end: int) -> bool:
        last = end - 2 if self._text(end - 1) == "}" else end - 1
        return self._text(max(start, self._statement(last, last)[0])) in ("return", "continue", "break")

    def members(self, type_name: str) -> list[Declared] | None:
        tokens = self._header_tokens + self._tokens
        for at, token in enumerate(tokens[:-2]):
            if token.text == "struct" and tokens[at + 1].text == type_name and tokens[at + 2].text == "{":
                end = next((n for n in range(at + 3, len(tokens)) if tokens[n].text in "{}(:"), at)
                if tokens[end].text != "}":
                    return None  # methods, bit-fields or nested types: the layout is not plain
                parts = [_declarations(part) for part in split(tokens[at + 3 : end], ";") if part]
                return (
                    [member for part in parts for member in part if "static" not in member.type] if all(parts) else None
                )
        return None

    def launches(self, kernel: str) -> list[int]:
        pattern = re.compile(rf"\b{re.escape(kernel)}\s*(?:<[^;(){{}}]{{0,200}}?>)?\s*<<<")
        return [self.line_of(match.start()) for match in pattern.finditer(self.text)]
