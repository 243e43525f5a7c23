"""A forgiving parser for C++ expressions: it skips what it doesn't understand and keeps the rest."""

from __future__ import annotations

import re

from .tokens import Token, is_name, pair_up
from .tree import Node

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {operator: level + 2 for level, operators in enumerate(_LEVELS) for operator in operators.split()}
ASSIGNMENTS = frozenset("= += -= *= /= %= &= |= ^= <<= >>=".split())
_CASTS = ("static_cast", "reinterpret_cast", "const_cast")
_KEYWORDS = frozenset("if else for while do switch case return break continue default goto constexpr".split())
_TYPE_WORD = re.compile(
    r"(?:const|volatile|unsigned|signed|void|bool|char|short|int|long|float|double|half|__half|auto|uint|\w+_t)$"
)
_MAX_DEPTH = 60


class _NoParseError(Exception):
    pass


def parse_all(tokens: list[Token]) -> list[Node]:
    parser, found = _Parser(tokens), []
    while parser.at < len(tokens):
        start = parser.at
        try:
            parser.depth = 0
            found.append(parser.expression())
        except _NoParseError:
            parser.at = start + 1
    return found


def parse(tokens: list[Token]) -> Node | None:
    """The one expression that these tokens are, if they are one."""
    parser = _Parser(tokens)
    try:
        node = parser.expression()
    except _NoParseError:
        return None
    return node if parser.at == len(tokens) else None


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self.tokens, self.at, self.depth = tokens, 0, 0
        self.partners = pair_up(tokens)

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.at + ahead].text if self.at + ahead < len(self.tokens) else ""

    def take(self, expected: str | None = None) -> str:
        text = self.peek()
        if not text or expected not in (None, text):
            raise _NoParseError
        self.at += 1
        return text

    def node(self, kind: str, label: str, first: int, *children: Node) -> Node:
        used = self.tokens[first : self.at]
        if len(used) > 600:
            raise _NoParseError
        return Node(kind, label, children, min(t.start for t in used), max(t.end for t in used))

    def words(self, start: int, end: int) -> str:
        return " ".join(token.text for token in self.tokens[start:end])

    def expression(self, lowest: int = 0) -> Node:
        first = self.at
        left = self.unary()
        while True:
            operator = self.peek()
            if _PRECEDENCE.get(operator, -1) >= lowest:
                self.take()
                left = self.node("binary", operator, first, left, self.expression(_PRECEDENCE[operator] + 1))
            elif operator == "?" and lowest <= 1:
                self.take()
                chosen = self.expression()
                self.take(":")
                left = self.node("ternary", "?", first, left, chosen, self.expression())
            elif operator in ASSIGNMENTS and lowest <= 1:
                self.take()
                left = self.node("assign", operator, first, left, self.expression())
            else:
                return left

    def unary(self) -> Node:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise _NoParseError
        first, text = self.at, self.peek()
        if text in ("-", "+", "!", "~", "*", "&", "++", "--"):
            self.take()
            node = self.node("step" if len(text) == 2 else "unary", text, first, self.unary())
        elif text == "(" and self._is_cast():
            self.at = self.partners[first] + 1
            node = self.node("cast", self.words(first + 1, self.at - 1), first, self.unary())
        else:
            node = self.postfix(first, self.primary())
        self.depth -= 1
        return node

    def _is_cast(self) -> bool:
        close = self.partners.get(self.at, 0)
        inside = [token.text for token in self.tokens[self.at + 1 : min(close, self.at + 20)]]
        if (
            not inside
            or not is_name(inside[0])
            or not all(is_name(t) or t in ("*", "&", "::", "<", ">") for t in inside)
        ):
            return False
        after = self.peek(close - self.at + 1)
        operand_follows = after == "(" or after[:1].isalnum() or after[:1] == "_"
        in_statement = self.at and self.tokens[self.at - 1].text in _KEYWORDS - {"return", "else"}
        named = all(map(_TYPE_WORD.match, inside)) or inside[-1] in ("*", "&")
        return named or (len(inside) == 1 and operand_follows and not in_statement)

    def primary(self) -> Node:
        first, text = self.at, self.take()
        if text == "(":
            inner = self.expression()
            self.take(")")
            # Parentheses that a macro supplied stand for the macro's whole call.
            from_macro = self.tokens[first].end - self.tokens[first].start > 1
            return self.node(inner.kind, inner.label, first, *inner.children) if from_macro else inner
        if text[0].isdigit() or (text[0] == "." and len(text) > 1):
            return self.node("number", text, first)
        if text[-1] in "\"'" and len(text) > 1:
            return self.node("other", text, first)
        if not is_name(text) or text in _KEYWORDS:
            raise _NoParseError
        if text == "sizeof" and self.at in self.partners:
            self.at = self.partners[self.at] + 1
            return self.node("call", "sizeof " + self.words(first + 2, self.at - 1), first)
        while self.peek() == "::" and is_name(self.peek(1)):
            text += self.take() + self.take()
        close = self._template_end()
        if close:
            arguments, self.at = self.words(self.at + 1, close), close + 1
            if text in _CASTS:
                self.take("(")
                inner = self.expression()
                self.take(")")
                return self.node("cast", arguments, first, inner)
        return self.node("name", text, first)

    def _template_end(self) -> int | None:
        """Where the `<...>` here ends, if it holds only types and numbers and a call follows it."""
        depth = 0
        for at in range(self.at, min(self.at + 40, len(self.tokens) - 1)) if self.peek() == "<" else ():
            text = self.tokens[at].text
            depth += {"<": 1, ">": -1, ">>": -2}.get(text, 0)
            if depth <= 0:
                return at if self.tokens[at + 1].text == "(" else None
            if not (is_name(text) or text.isdigit() or text in ("<", ">", ",", "*", "&", "::")):
                break
        return None

    def postfix(self, first: int, node: Node) -> Node:
        while self.peek() in ("[", "(", ".", "->", "++", "--"):
            operator = self.take()
            if operator == "[":
                index = self.expression()
                self.take("]")
                node = self.node("index", "", first, node, index)
            elif operator == "(":
                arguments = []
                while self.peek() != ")":
                    arguments.append(self.expression())
                    if self.peek() != ")":
                        self.take(",")
                self.take()
                if node.kind == "name" and _TYPE_WORD.match(node.label) and len(arguments) == 1:
                    node = self.node("cast", node.label, first, *arguments)
                elif node.kind == "name":
                    node = self.node("call", node.label, first, *arguments)
                else:
                    node = self.node("call", "." + node.label, first, *arguments, *node.children)
            elif operator in (".", "->"):
                owner = node if operator == "." else Node("unary", "*", (node,), node.start, node.end)
                node = self.node("member", self.take(), first, owner)
            else:
                node = self.node("step", operator, first, node)
        return node
