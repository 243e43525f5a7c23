"""Parses C++ expressions, reading each token once. What it doesn't understand becomes an `other` node."""

from __future__ import annotations

import re

from ...tree import MAX_HEIGHT, Node
from .tokens import ANGLES, CLOSERS, Token, Tokens, is_name

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {operator: level + 2 for level, operators in enumerate(_LEVELS) for operator in operators.split()}
_SPELLED = {"and": "&&", "or": "||", "not": "!"}
ASSIGNMENTS = frozenset("= += -= *= /= %= &= |= ^= <<= >>=".split())
STEPS = ("++", "--")
_PREFIXES = ("-", "+", "!", "~", "*", "&", *STEPS)
_CASTS = ("static_cast", "reinterpret_cast", "const_cast")
UNEVALUATED = ("sizeof", "alignof", "decltype", "noexcept")
_KEYWORDS = frozenset("if else for while do switch case return break continue default goto constexpr new".split())
TYPE_WORD = re.compile(
    r"(?:const|volatile|unsigned|signed|void|bool|char|short|int|long|float|double|half|__half|auto|uint|\w+_t)$"
)
_IN_TYPES = ("*", "&", "::", *ANGLES)
_AFTER_TEMPLATE = ("(", "{", "::", ")", "]", ",", "&&", "||", "?", ":", "==", "!=", "<<<", "")
_MAX_DEPTH = 60
_MAX_CHAIN = 48  #: operators in a row; a longer chain's operands become a flat list


def parse_all(tokens: list[Token]) -> list[Node]:
    """Return every expression among the tokens, whatever lies between them."""
    return _Parser(tokens).items()


def parse(tokens: list[Token]) -> Node | None:
    """Return the tokens as one expression, or None if they are not one or were not fully understood."""
    parser = _Parser(tokens)
    nodes = parser.items()
    return nodes[0] if len(nodes) == 1 and not parser.failed else None


def is_expression_list(tokens: list[Token]) -> bool:
    parser = _Parser(tokens)
    parser.items()
    return not parser.failed


def lambda_body(tokens: Tokens, at: int, end: int) -> int | None:
    """Return the position of the body's `{`, if a lambda starts here."""
    before = tokens.text(at - 1)
    is_subscript = before in (")", "]", "}") or (is_name(before) and before not in ("return", "else", "do"))
    if tokens.text(at) != "[" or tokens.text(at + 1) == "[" or is_subscript or before[-1:] == '"':
        return None
    angles = 0
    for inner in tokens.top_level(tokens.after(at), min(end, tokens.after(at) + 1000)):
        text = tokens.text(inner)
        angles += ANGLES.get(text, 0)
        if text == "{":
            return inner if inner in tokens.partners else None
        if text in (";", ")", "]", "}") or (text in (",", "=") and angles <= 0):
            break
    return None


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self.tokens, self.at, self.end = Tokens(tokens), 0, len(tokens)
        self.failed, self.depth = False, 0
        self.heights: dict[Node, int] = {}

    def peek(self, ahead: int = 0) -> str:
        text = self.tokens.text(self.at + ahead) if self.at + ahead < self.end else ""
        return _SPELLED.get(text, text)

    def take(self) -> str:
        text = self.peek()
        self.at += bool(text)
        return text

    def node(self, kind: str, label: str, first: int, *children: Node) -> Node:
        used = self.tokens.all[min(first, self.at - 1) : self.at]
        height = 1 + max((self.heights.get(child, 1) for child in children), default=0)
        if height > MAX_HEIGHT:
            kind, label, children, height, self.failed = "other", "", (), 1, True
        node = Node(kind, label, children, min(t.start for t in used), max(t.end for t in used))
        self.heights[node] = height
        return node

    def unknown(self, first: int, *children: Node) -> Node:
        self.failed = True
        return self.node("other", "", first, *children)

    def items(self) -> list[Node]:
        nodes = []
        while self.at < self.end:
            nodes.append(self.expression())
            if self.peek() == ",":
                self.take()
            elif self.peek():
                self.failed = True
        return nodes

    def group(self) -> list[Node]:
        """Parse the expressions in the brackets that open here."""
        outer, close = self.end, self.tokens.partners.get(self.at)
        self.failed |= close is None
        self.at, self.end = self.at + 1, outer if close is None else close
        nodes = self.items()
        self.at, self.end = min(outer, self.end + 1), outer
        return nodes

    def single(self) -> Node:
        first, nodes = self.at, self.group()
        return nodes[0] if len(nodes) == 1 else self.node("other", "", first, *nodes)

    def expression(self, lowest: int = 0) -> Node:
        first = self.at
        self.depth += 1
        left = self.binary_chain(lowest)
        if lowest <= 1 and self.depth < _MAX_DEPTH and self.peek() == "?":
            self.take()
            chosen = self.expression()
            if self.peek() == ":" and self.take():
                left = self.node("ternary", "?", first, left, chosen, self.expression())
            else:
                left = self.unknown(first, left, chosen)
        elif lowest <= 1 and self.depth < _MAX_DEPTH and self.peek() in ASSIGNMENTS:
            left = self.node("assign", self.take(), first, left, self.expression())
        self.depth -= 1
        return left

    def binary_chain(self, lowest: int) -> Node:
        first, left, length = self.at, self.unary(), 0
        beyond = []
        while _PRECEDENCE.get(self.peek(), -1) >= lowest:
            operator, length = self.take(), length + 1
            right = self.expression(_PRECEDENCE[operator] + 1)
            if length <= _MAX_CHAIN:
                left = self.node("binary", operator, first, left, right)
            else:
                beyond.append(right)
        return self.node("other", "", first, left, *beyond) if beyond else left

    def unary(self) -> Node:
        first, text = self.at, self.peek()
        if not text or self.depth > _MAX_DEPTH:
            self.at = min(self.end, self.tokens.after(self.at))
            return self.unknown(first)
        self.depth += 1
        if text in _PREFIXES:
            self.take()
            node = self.node("step" if len(text) == 2 else "unary", text, first, self.unary())
        elif text == "(" and self._is_cast():
            self.at = self.tokens.after(first)
            node = self.node("cast", " ".join(self.tokens.words(first + 1, self.at - 1)), first, self.unary())
        else:
            node = self.postfix(first, self.primary())
        self.depth -= 1
        return node

    def _is_cast(self) -> bool:
        close = self.tokens.partners.get(self.at, 0)
        inside = self.tokens.words(self.at + 1, close) if close < self.at + 20 else []
        after = self.peek(close - self.at + 1)
        if not inside or not after or not is_name(inside[0]) or not all(is_name(t) or t in _IN_TYPES for t in inside):
            return False
        if all(map(TYPE_WORD.match, inside)) or inside[-1] in ("*", "&"):
            return after in ("(", "::", *_PREFIXES) or is_name(after) or _is_literal(after)
        is_one_name = len(inside) == 1 or all(word == "::" for word in inside[1::2])
        return is_one_name and (after == "(" or is_name(after) or _is_literal(after))

    def primary(self) -> Node:
        first, text = self.at, self.peek()
        if text == "(":
            inner = self.single()
            # Parentheses that a macro supplied stand for the macro's whole call.
            from_macro = self.tokens.all[first].end - self.tokens.all[first].start > 1
            return self.node(inner.kind, inner.label, first, *inner.children) if from_macro else inner
        if body := lambda_body(self.tokens, first, self.end):  # its statements are read on their own
            self.at = self.tokens.after(body)
            return self.node("other", "[]", first)
        if text in CLOSERS:
            self.failed |= text == "["
            return self.node("other", "", first, *self.group())
        if (is_name(text) and text not in _KEYWORDS) or (text == "::" and is_name(self.peek(1))):
            return self.name()
        self.take()
        if not _is_literal(text):
            return self.unknown(first)
        while text[-1] == '"' and self.peek()[-1:] == '"':
            self.take()
        return self.node("other" if text[-1] in "\"'" else "number", text, first)

    def name(self) -> Node:
        first = self.at
        self.at += self.peek() == "::"
        text = self.take()
        if text in UNEVALUATED:
            return self.unevaluated(first, text)
        while True:
            arguments = self.template_arguments()
            if arguments is not None and text in _CASTS and self.peek() == "(":
                return self.node("cast", arguments, first, self.single())
            if arguments is not None and self.peek() not in ("(", "<<<"):
                text += f"<{arguments}>"
            if self.peek() != "::" or not is_name(self.peek(1)):
                return self.node("name", text, first)
            self.at += 1 + (self.peek(1) == "template")
            text += "::" + self.take()

    def unevaluated(self, first: int, keyword: str) -> Node:
        self.at += self.peek() == "..."
        if self.peek() != "(":
            self.unary()
            return self.node("other", "", first)
        opening, self.at = self.at, min(self.end, self.tokens.after(self.at))
        return self.node("call", " ".join([keyword, *self.tokens.words(opening + 1, self.at - 1)]), first)

    def template_arguments(self) -> str | None:
        """Consume and return a `<...>` that can't be two comparisons."""
        end = self.tokens.after_angles(self.at, min(self.end, self.at + 60)) if self.peek() == "<" else None
        if end is None or self.peek(end - self.at) not in _AFTER_TEMPLATE:
            return None
        inside = [self.tokens.text(at) for at in self.tokens.top_level(self.at + 1, end - 1)]
        if not all(is_name(text) or text[0].isdigit() or text in (",", "...", *_IN_TYPES) for text in inside):
            return None
        closers = list(self.tokens.text(end - 1)[1:])
        words, self.at = self.tokens.words(self.at + 1, end - 1), end
        return " ".join(words + closers)

    def postfix(self, first: int, node: Node) -> Node:
        for _ in range(MAX_HEIGHT):
            operator = self.peek()
            if operator == "[":
                node = self.node("index", "", first, node, self.single())
            elif operator == "(" or (operator == "{" and node.kind == "name"):
                node = self.call(first, node, self.group())
            elif operator in (".", "->") and is_name(self.peek(1)):
                self.at += 1 + (self.peek(1) == "template")
                owner = node if operator == "." else Node("unary", "*", (node,), node.start, node.end)
                self.heights[owner] = self.heights.get(node, 1) + (owner is not node)
                member = self.take()
                self.template_arguments()
                node = self.node("member", member, first, owner)
            elif operator in STEPS:
                node = self.node("step", self.take(), first, node)
            elif operator == "<<<":
                while self.peek() and self.take() != ">>>":
                    pass
            else:
                break
        return node

    def call(self, first: int, callee: Node, arguments: list[Node]) -> Node:
        if callee.kind != "name":
            inner = callee.children if callee.kind == "member" else (callee,)
            return self.node("call", "." + callee.label, first, *arguments, *inner)
        is_cast = TYPE_WORD.match(callee.label) and len(arguments) == 1
        return self.node("cast" if is_cast else "call", callee.label, first, *arguments)


def _is_literal(text: str) -> bool:
    return text[0].isdigit() or (len(text) > 1 and (text[-1] in "\"'" or (text[0] == "." and text[1].isdigit())))
