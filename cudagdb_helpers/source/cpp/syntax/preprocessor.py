"""Follows preprocessor directives as far as is possible without the compiler's flags.

A branch that the file itself rules out is dropped. One that depends on anything else is kept, and its tokens say so.
"""

from __future__ import annotations

import itertools
import operator
import re
from dataclasses import dataclass
from typing import Callable, Optional, Tuple

from ...tree import Node
from .expressions import parse
from .macros import SOME_CONSTANT, UNKNOWN, Macros
from .tokens import CLOSERS, Branch, Token, is_name, pair_up, scan, tokenize

#: Maps the name in an `#include "..."` and the including file's path to the header's path and text.
Include = Callable[[str, str], Optional[Tuple[str, str]]]

_MAX_NESTING = 32
_MAX_HEADERS = 32
_MAX_HEADER_TEXT = 4 << 20
_DEFINED_IN_DEVICE_CODE = ("__CUDACC__", "__CUDA_ARCH__", "__cplusplus")
_BRACKETS = frozenset((*CLOSERS, *CLOSERS.values()))
_INCLUDE_GUARD_NAME = re.compile(r"_(?:H|HH|HPP|HXX|CUH|INL|INCLUDED|GUARD)_*$", re.IGNORECASE)
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "&": operator.and_, "|": operator.or_,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip


@dataclass
class _Conditional:
    number: int
    outer: Branch | None  #: None inside code that is dropped
    first_token: int = 0  #: where the current arm starts
    arms: int = 0  #: how many arms were kept undecided
    is_settled: bool = False  #: an arm's condition was true, so no later one is compiled
    is_unbalanced: bool = False  #: an arm has left brackets open, or closed ones from before it
    default: str | None = None  #: the name in `#ifndef NAME`


class Preprocessor:
    def __init__(self, include: Include) -> None:
        self.header_tokens: list[Token] = []
        self._include, self._macros = include, Macros()
        self._included: set[str] = set()
        self._header_text_left = _MAX_HEADER_TEXT
        self._numbers = itertools.count()
        for name in _DEFINED_IN_DEVICE_CODE:
            self._macros.set(name, SOME_CONSTANT, ())

    def read(self, path: str, text: str, branch: Branch | None = ()) -> list[Token]:
        """Return a file's own tokens, and add those of its headers to `header_tokens`."""
        result: list[Token] = []
        stack: list[_Conditional] = []
        pieces = [(tokenize(directive.replace("#", "", 1)), tokens) for directive, tokens in scan(text)]
        include_guard = _include_guard(pieces)
        for number, (words, tokens) in enumerate(pieces):
            keyword = words[0].text if words else ""
            if keyword in ("if", "ifdef", "ifndef"):
                stack.append(_Conditional(next(self._numbers), branch, default=_tested_for_absence(words)))
                branch = self._enter(stack[-1], number == include_guard or self._decide(words, branch), result)
            elif keyword in ("elif", "elifdef", "elifndef", "else") and stack:
                _balance(stack[-1], result)
                stack[-1].default = None
                branch = self._enter(stack[-1], self._decide(words, stack[-1].outer), result)
            elif keyword == "endif" and stack:
                _balance(stack[-1], result)
                branch = stack.pop().outer
            elif branch is not None and len(words) > 1:
                self._apply_directive(words, path, branch, stack[-1] if stack else None)
            if branch is not None:
                result += self._macros.expand([Token(*token[:3], branch) for token in tokens] if branch else tokens)
        return result

    def _enter(self, conditional: _Conditional, holds: bool | None, result: list[Token]) -> Branch | None:
        """Start an arm of an #if. Return the branch that its tokens are in, or None if they are dropped."""
        conditional.first_token = len(result)
        if conditional.outer is None or conditional.is_settled or holds is False:
            return None
        conditional.is_settled = bool(holds)
        if holds and not conditional.arms:
            return conditional.outer
        conditional.arms += 1
        return (*conditional.outer[:_MAX_NESTING], (conditional.number, conditional.arms))

    def _apply_directive(self, words: list[Token], path: str, branch: Branch, within: _Conditional | None) -> None:
        keyword, name = words[0].text, words[1].text
        if keyword == "define":
            if within and within.default == name and within.outer is not None and within.arms:
                self._define_default(words, within.outer)
            self._macros.define(words[1:], branch)
        elif keyword == "undef":
            self._macros.set(name, None, branch)
        elif keyword == "include" and name.startswith('"') and len(self._included) < _MAX_HEADERS:
            header = self._include(name.strip('"'), path)
            if header and header[0] not in self._included and len(header[1]) <= self._header_text_left:
                self._included.add(header[0])
                self._header_text_left -= len(header[1])
                tokens = self.read(*header, branch)
                self.header_tokens += tokens

    def _define_default(self, words: list[Token], outer: Branch) -> None:
        """Handle `#ifndef N`, `#define N 4`. A compiler flag may have set N, unless N takes arguments."""
        if len(words) > 2 and words[2].text == "(" and words[2].start == words[1].end:
            self._macros.define(words[1:], outer)
        else:
            has_names = any(is_name(word.text) for word in words[2:])
            self._macros.set(words[1].text, UNKNOWN if has_names else SOME_CONSTANT, outer)

    def _decide(self, words: list[Token], branch: Branch | None) -> bool | None:
        keyword = words[0].text
        if branch is None or keyword == "else":
            return True
        if keyword.endswith("def"):
            defined = self._macros.is_defined(words[-1].text, branch)
            return None if defined is None else defined != keyword.endswith("ndef")
        condition = parse(self._macros.expand(self._without_defined(words[1:], branch)))
        value = _value(condition) if condition else None
        return None if value is None else bool(value)

    def _without_defined(self, words: list[Token], branch: Branch) -> list[Token]:
        result, at = [], 0
        while at < len(words):
            word, at = words[at]._replace(branch=branch), at + 1
            if word.text == "defined" and at + 1 <= len(words):
                operand = words[at : at + (3 if words[at].text == "(" else 1)]
                defined = self._macros.is_defined(operand[len(operand) // 2].text, branch)
                word, at = word._replace(text="defined" if defined is None else str(int(defined))), at + len(operand)
            result.append(word)
        return result


def _value(node: Node) -> int | None:
    """Return a condition's value, or None if it depends on a name."""
    values = [_value(child) for child in node.children]
    if node.kind == "number":
        match = re.fullmatch(r"(0x[0-9a-f]{1,15}|[1-9]\d{0,17}|0)l*", node.label.lower())
        return int(match[1], 0) if match else None
    if node.kind == "binary" and node.label in ("&&", "||"):
        deciding = node.label == "||"
        if any(value is not None and bool(value) == deciding for value in values):
            return deciding
        return None if None in values else not deciding
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return None
    if node.kind == "unary" and node.label == "!":
        return not known[0]
    return _OPERATORS[node.label](*known) if node.kind == "binary" and node.label in _OPERATORS else None


def _tested_for_absence(words: list[Token]) -> str | None:
    texts = [word.text for word in words if word.text not in "()"]
    return texts[-1] if texts[:-1] in (["ifndef"], ["if", "!", "defined"]) else None


def _include_guard(pieces: list[tuple[list[Token], list[Token]]]) -> int | None:
    """Return the index of the `#ifndef` that keeps the file from being read twice."""
    number = next((n for n, (words, tokens) in enumerate(pieces) if tokens or _tested_for_absence(words)), 0)
    name = _tested_for_absence(pieces[number][0])
    following = [[word.text for word in words] for words, _ in pieces[number + 1 : number + 3]]
    if not name or len(following) < 2 or following[0][:2] != ["define", name]:
        return None
    is_lone_default = following[1] == ["endif"] and not pieces[number + 1][1]
    has_value = len(following[0]) > 2 and not _INCLUDE_GUARD_NAME.search(name)
    return None if is_lone_default or has_value else number


def _balance(conditional: _Conditional, result: list[Token]) -> None:
    """Let only the first arm's unpaired brackets count, so that brackets in the rest of the file still pair up."""
    if not conditional.arms or len(conditional.outer or ()) >= _MAX_NESTING:
        return
    arm = result[conditional.first_token :]
    partners = pair_up(arm)
    unpaired = [at for at, token in enumerate(arm) if token.text in _BRACKETS and at not in partners]
    for at in unpaired if conditional.is_unbalanced else ():
        result[conditional.first_token + at] = arm[at]._replace(text="#", opaque=True)
    conditional.is_unbalanced |= bool(unpaired)
