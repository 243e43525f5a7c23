"""C++ tokens, with the macros of the file and of its local headers expanded."""

from __future__ import annotations

import re
from typing import Dict, List, NamedTuple, Optional, Tuple

_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)
    |(?P<directive>^[ \t]*\#(?:\\\n|[^\n])*)
    |(?P<token>R"(?P<tag>\w{0,16})\(.*?(?:\)(?P=tag)"|\Z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n]){1,8}'
      |\.?\d(?:[eEpP][+-]|[\w.'])*|[A-Za-z_$][\w$]*
      |<<<|>>>|<<=|>>=|->|\+\+|--|<<|>>|<=|>=|==|!=|&&|\|\||::|[-+*/%&|^]=|\S)""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
_DEFINE = re.compile(r"\s*#\s*define\s+(\w+)(?:\(([^()]*)\))?(.*)", re.DOTALL)
_IF_UNDEFINED = re.compile(r"\s*#\s*(?:ifndef|if\s*!\s*defined)[\s(]+(\w+)")
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)"', re.MULTILINE)
_MAX_EXPANSION = 20_000
CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Token(NamedTuple):
    text: str
    start: int
    end: int


Macros = Dict[str, Optional[Tuple[Optional[List[str]], List[str]]]]


def is_name(text: str) -> bool:
    return (text[:1].isalpha() and not text.endswith('"')) or text[:1] in ("_", "$")


def tokenize(text: str, macros: Macros) -> list[Token]:
    """The tokens outside comments and directives. Definitions are added to `macros`."""
    tokens, defaults = [], set()
    for match in _TOKEN.finditer(text):
        if match["token"]:
            tokens.append(Token(match["token"], match.start(), match.end()))
        elif match["directive"] and (default := _IF_UNDEFINED.match(match["directive"])):
            defaults.add(default[1])
        elif match["directive"] and (define := _DEFINE.match(match["directive"].replace("\\\n", " "))):
            names = None if define[2] is None else [name.strip() for name in define[2].split(",") if name.strip()]
            macro = (names, [token.text for token in tokenize(define[3].replace("#", " @ "), {})])
            # Whether a default was compiled, or which of two definitions, depends on flags that we don't have.
            certain = macros.get(define[1], macro) == macro and (names is not None or define[1] not in defaults)
            macros[define[1]] = macro if certain and "@" not in macro[1] else None
    return tokens


def pair_up(tokens: list[Token]) -> dict[int, int]:
    """For each bracket's position, its partner's."""
    partners, open_ones = {}, []
    for at, token in enumerate(tokens):
        if token.text in CLOSERS:
            open_ones.append(at)
        elif open_ones and token.text == CLOSERS[tokens[open_ones[-1]].text]:
            partners[at] = open_ones.pop()
            partners[partners[at]] = at
    return partners


def split(tokens: list[Token], separator: str = ",", angles: bool = False) -> list[list[Token]]:
    parts: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        if token.text == separator and not depth:
            parts.append([])
            continue
        depth += (token.text in CLOSERS) - (token.text in CLOSERS.values())
        depth += angles * {"<": 1, ">": -1, ">>": -2, ">>>": -3}.get(token.text, 0)
        parts[-1].append(token)
    return parts


def expand(tokens: list[Token], macros: Macros, active: frozenset[str] = frozenset()) -> list[Token]:
    """A macro's own tokens take the place of the whole call; its arguments keep theirs."""
    if len(active) > 16 or not any(token.text in macros for token in tokens):
        return tokens
    partners, result, at, spent = pair_up(tokens), [], 0, 0
    while at < len(tokens):
        token, last = tokens[at], at
        macro = None if token.text in active or spent > _MAX_EXPANSION * 10 else macros.get(token.text)
        arguments: dict[str, list[Token]] = {}
        if macro and (names := macro[0]) is not None:
            last = partners.get(at + 1, at) if tokens[at + 1 : at + 2] and tokens[at + 1].text == "(" else at
            given = split(tokens[at + 2 : last]) if last > at + 2 else []
            if last <= at or len(given) != len(names):
                macro, last = None, at
            else:
                arguments = {name: expand(part, macros, active) for name, part in zip(names, given)}
        if macro:
            body = [
                new for text in macro[1] for new in arguments.get(text, [Token(text, token.start, tokens[last].end)])
            ]
            body = expand(body[:_MAX_EXPANSION], macros, active | {token.text})[:_MAX_EXPANSION]
            result += body
            spent += len(body) * (1 + 20 * bool(active))
        else:
            result.append(token)
        at = last + 1
    return result
