"""Parses what follows the name of a plugin command."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from ..model.errors import InputError
from ..model.reports import Coords, Frame, Record
from ..source.cpp.syntax.expressions import ASSIGNMENTS
from ..source.cpp.syntax.tokens import Token, is_name, split, tokenize
from .catalog import Command

_COORDS = r"\(?\s*(\d{1,10}(?:\s*,\s*\d{1,10}){0,2})\s*\)?"
_AT = re.compile(rf"(.+?)\s+block\s*{_COORDS},?\s+thread\s*{_COORDS}")
_INDEX = re.compile(r"index\s+(.+?)\s*==?\s*(-?(?:0x[0-9a-fA-F]{1,16}|[0-9]{1,19}))")
_HARMLESS_CALLS = ("sizeof", "alignof")


@dataclass
class Arguments:
    """Holds what was typed after a command. Flags and clauses are taken out first, and then the rest is read."""

    command: Command
    text: str
    from_tty: bool

    def usage_error(self, problem: str = "") -> InputError:
        return InputError(f"{problem} Usage: {self.command.usage}".lstrip())

    def take_flag(self, name: str) -> bool:
        rest, times = re.subn(rf"(?:^|\s){name}(?=\s|$)", "", self.text)
        self.text = rest.strip()
        return bool(times)

    def take_number(self, flag: str) -> int | None:
        """Take out a flag and the number after it, and return the number."""
        match = re.search(rf"(?:^|\s){flag}(?:\s+(\S+)|$)", self.text)
        if match is None:
            return None
        self.text = (self.text[: match.start()] + self.text[match.end() :]).strip()
        return replace(self, text=match[1] or "").number()

    def take_clause(self, keyword: str) -> str | None:
        """Take out a trailing `if COND` or `until COND`, and return the condition."""
        rest, *condition = re.split(rf"(?:^|\s){keyword}(?=[\s(]|$)", self.text, maxsplit=1)
        self.text = rest.strip()
        return _without_side_effects(condition[0]) if condition else None

    def expect_nothing(self) -> None:
        if self.text:
            raise self.usage_error(f"Unexpected {self.text!r}.")

    def number(self) -> int:
        if not re.fullmatch(r"[1-9][0-9]{0,8}", self.text):
            raise self.usage_error(f"Expected a number from 1 up, not {self.text!r}.")
        return int(self.text)

    def index(self) -> tuple[str, int] | None:
        """Return the expression and the value of `index EXPR=VALUE`, if that was given."""
        if match := _INDEX.fullmatch(self.text):
            return _without_side_effects(match[1]), int(match[2], 16 if "x" in match[2] else 10)
        self.expect_nothing()
        return None

    def expressions(self, allow_calls: bool = False) -> list[str]:
        """Split the text at commas, and at spaces that can't be inside one expression."""
        tokens: list[Token] = []
        for token in tokenize(self.text):
            if tokens and _starts_another_expression(tokens[-1], token):
                tokens.append(Token(",", 0, 0))
            tokens.append(token)
        pieces = [self.text[piece[0].start : piece[-1].end] for piece in split(tokens) if piece]
        if not pieces:
            raise self.usage_error("Give at least one expression.")
        return list(dict.fromkeys(_without_side_effects(piece, allow_calls) for piece in pieces))

    def fault_by_hand(self) -> Record:
        match = _AT.fullmatch(self.text)
        if not match:
            raise self.usage_error()
        frame, block, thread = _frame(match[1].strip("'\"")), _coords(match[2]), _coords(match[3])
        headline = f"by hand {block} {thread}"
        return Record(headline=headline, problem="Named by hand", frames=[frame], block=block, thread=thread)


def _without_side_effects(expression: str, allow_calls: bool = False) -> str:
    """Return an expression, or refuse it if it could have side effects. The caller checks any allowed calls."""
    words = [token.text for token in tokenize(expression)]
    if not words or any(character in expression for character in "\n\r#"):
        raise InputError("Expected an expression, on one line.")
    depth = 0
    for word, after in zip(words, [*words[1:], ""]):
        is_call = after == "(" and (is_name(word) or word[-1] in "]'\"") and word not in _HARMLESS_CALLS
        if word in (*ASSIGNMENTS, "++", "--") or (is_call and not allow_calls) or word.startswith("$_shell"):
            hint = " (== compares)" if word == "=" else ""
            raise InputError(f"{expression.strip()!r} could have side effects{hint}, so it is not evaluated.")
        depth += (word == "(") - (word == ")")
        if depth < 0:
            break
    if depth:
        raise InputError(f"The parentheses in {expression.strip()!r} don't match.")
    return expression.strip()


def _starts_another_expression(before: Token, token: Token) -> bool:
    word = before.text
    ends_operand = word == "]" or word[0].isdigit() or (is_name(word) and word not in _HARMLESS_CALLS)
    return ends_operand and before.end < token.start and (is_name(token.text) or token.text.isdigit())


def _coords(text: str) -> Coords:
    x, y, z = [*map(int, text.split(",")), 0, 0][:3]
    if max(x, y, z) >> 31:
        raise InputError(f"{text} is beyond any grid.")
    return x, y, z


def _frame(location: str) -> Frame:
    if match := re.fullmatch(r"(.*[^:]):([0-9]{1,9})", location):
        return Frame(None, match[1], int(match[2]))
    if match := re.fullmatch(r"(.+?)\s*\+\s*(0x[0-9a-fA-F]{1,8})", location):
        return Frame(match[1], offset=int(match[2], 16))
    return Frame(location)
