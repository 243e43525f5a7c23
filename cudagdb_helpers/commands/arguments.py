"""Parse what follows a command's name."""

from __future__ import annotations

import re

from ..model.errors import InputError
from ..model.reports import Coords, Frame, Record
from ..source.cpp.syntax.expressions import ASSIGNMENTS
from ..source.cpp.syntax.tokens import Token, is_name, split, tokenize

_COORDS = r"\(?\s*(\d{1,10}(?:\s*,\s*\d{1,10}){0,2})\s*\)?"
_AT = re.compile(rf"(.+?)\s+block\s*{_COORDS},?\s+thread\s*{_COORDS}")
_HARMLESS_CALLS = ("sizeof", "alignof")


def flag(text: str, name: str) -> tuple[str, bool]:
    """The text without the flag, and whether it was there."""
    rest, found = re.subn(rf"(?:^|\s){name}(?=\s|$)", "", text)
    return rest.strip(), bool(found)


def nothing(text: str, usage: str) -> None:
    if text:
        raise InputError(f"Unexpected {text!r}. Usage: {usage}")


def positive(text: str, usage: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise InputError(f"Expected a number from 1 up, not {text!r}. Usage: {usage}")
    return int(text)


def pure(expression: str, calls: bool = False) -> str:
    """An expression, checked to have no side effects. With `calls`, whoever evaluates it must check those."""
    words = [token.text for token in tokenize(expression)]
    if not words or any(character in expression for character in "\n\r#"):
        raise InputError("Expected an expression, on one line.")
    depth = 0
    for word, after in zip(words, [*words[1:], ""]):
        is_call = after == "(" and (is_name(word) or word[-1] in "]'\"") and word not in _HARMLESS_CALLS
        if word in (*ASSIGNMENTS, "++", "--") or (is_call and not calls) or word.startswith("$_shell"):
            hint = " (== compares)" if word == "=" else ""
            raise InputError(f"{expression.strip()!r} could have side effects{hint}, so it is not evaluated.")
        depth += (word == "(") - (word == ")")
        if depth < 0:
            break
    if depth:
        raise InputError(f"The parentheses in {expression.strip()!r} don't match.")
    return expression.strip()


def expressions(text: str, usage: str, calls: bool = False) -> list[str]:
    """Split at commas, and at spaces that can't be inside one expression."""
    found = []
    for part in filter(None, split(tokenize(text))):
        spaced: list[Token] = []
        for token in part:
            if (
                spaced
                and spaced[-1].end < token.start
                and _ends_operand(spaced[-1].text)
                and (is_name(token.text) or token.text.isdigit())
            ):
                spaced.append(Token(",", 0, 0))
            spaced.append(token)
        found += [pure(text[piece[0].start : piece[-1].end], calls) for piece in split(spaced)]
    if not found:
        raise InputError(f"Give at least one expression. Usage: {usage}")
    return list(dict.fromkeys(found))


def _ends_operand(word: str) -> bool:
    return word == "]" or word[0].isdigit() or (is_name(word) and word not in _HARMLESS_CALLS)


def clause(text: str, keyword: str) -> tuple[str, str | None]:
    """Split off a trailing `if COND` or `until COND`."""
    parts = re.split(rf"(?:^|\s){keyword}(?=[\s(]|$)", text, maxsplit=1)
    return parts[0].strip(), pure(parts[1]) if len(parts) > 1 else None


def index(text: str, usage: str) -> tuple[str, int] | None:
    match = re.fullmatch(r"index\s+(.+?)\s*==?\s*(-?(?:0x[0-9a-fA-F]{1,16}|[0-9]{1,19}))", text)
    if not match:
        nothing(text, usage)
        return None
    return pure(match[1]), int(match[2], 16 if "x" in match[2] else 10)


def _coords(text: str) -> Coords:
    x, y, z = [*map(int, text.split(",")), 0, 0][:3]
    if max(x, y, z) >> 31:
        raise InputError(f"{text} is beyond any grid.")
    return x, y, z


def fault_by_hand(text: str, usage: str) -> Record:
    match = _AT.fullmatch(text)
    if not match:
        raise InputError(f"Usage: {usage}")
    location = match[1].strip("'\"")
    if place := re.fullmatch(r"(.*[^:]):([0-9]{1,9})", location):
        frame = Frame(None, place[1], int(place[2]))
    elif place := re.fullmatch(r"(.+?)\s*\+\s*(0x[0-9a-fA-F]{1,8})", location):
        frame = Frame(place[1], offset=int(place[2], 16))
    else:
        frame = Frame(location)
    block, thread = _coords(match[2]), _coords(match[3])
    return Record(
        headline=f"by hand {block} {thread}", problem="Named by hand", frames=[frame], block=block, thread=thread
    )
