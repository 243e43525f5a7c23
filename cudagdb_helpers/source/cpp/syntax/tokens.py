"""Splits C++ text into tokens, and pairs its brackets."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple, Sequence, Tuple

_TOKEN = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)|\\\n
    |(?P<directive>^[ \t]*\#(?:\\\n|/\*.*?(?:\*/|\Z)|//[^\n]*|"[^"\n]*"|[^\n])*)
    |(?P<token>(?:u8|[uUL])?(?:R"(?P<tag>\w{0,16})\(.*?(?:\)(?P=tag)"|\Z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n]){1,8}')
      |\.?\d(?:[eEpP][+-]|[\w.'])*|[\w$][\w$\u0300-\u036f]*
      |<<<|>>>|<<=|>>=|->|\+\+|--|<<|>>|<=|>=|==|!=|&&|\|\||::|\.\.\.|\#\#|[-+*/%&|^]=|\S)""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
CLOSERS = {"(": ")", "[": "]", "{": "}"}
ANGLES = {"<": 1, ">": -1, ">>": -2, ">>>": -3}

#: Lists the undecided `#if` branches around a token, outermost first, each as (which #if, which arm).
Branch = Tuple[Tuple[int, int], ...]


class Token(NamedTuple):
    text: str
    start: int
    end: int
    branch: Branch = ()
    opaque: bool = False  #: it stands for unknown text, such as a macro that could not be expanded


def is_name(text: str) -> bool:
    return (text[:1].isalpha() and text[-1] not in "\"'") or text[:1] in ("_", "$")


def is_certain(branch: Branch, compiled: Branch) -> bool:
    """Return whether `branch` must have been compiled, given that `compiled` was."""
    return branch == compiled[: len(branch)]


def is_excluded(branch: Branch, compiled: Branch) -> bool:
    """Return whether `branch` must have been left out, given that `compiled` was compiled."""
    return any(arm[0] == other[0] and arm != other for arm, other in zip(branch, compiled))


def scan(text: str) -> Iterator[tuple[str, list[Token]]]:
    """Yield each directive with the tokens that follow it. The first directive is ""."""
    directive = ""
    tokens: list[Token] = []
    for match in _TOKEN.finditer(text):
        if match.lastgroup == "token":
            tokens.append(Token(match[0], *match.span()))
        elif match.lastgroup:
            yield directive, tokens
            directive, tokens = match[0], []
    yield directive, tokens


def tokenize(text: str) -> list[Token]:
    """Return the tokens outside comments and directives."""
    return [token for _, tokens in scan(text) for token in tokens]


def pair_up(tokens: Sequence[Token]) -> dict[int, int]:
    """Map each bracket's position to its partner's."""
    partners, unclosed = {}, []
    for at, token in enumerate(tokens):
        if token.text in CLOSERS:
            unclosed.append(at)
        elif unclosed and token.text == CLOSERS[tokens[unclosed[-1]].text]:
            partners[at] = unclosed.pop()
            partners[partners[at]] = at
    return partners


def split(tokens: list[Token], separator: str = ",", angles: bool = False) -> list[list[Token]]:
    parts: list[list[Token]] = [[]]
    depth = open_angles = 0
    for token in tokens:
        if token.text == separator and not depth and not open_angles:
            parts.append([])
            continue
        depth += (token.text in CLOSERS) - (token.text in CLOSERS.values())
        if angles and not depth:
            open_angles = max(0, open_angles + ANGLES.get(token.text, 0))
        parts[-1].append(token)
    return parts


class Tokens:
    """Gives access to a list of tokens by position."""

    def __init__(self, tokens: list[Token]) -> None:
        self.all, self.partners = tokens, pair_up(tokens)

    def text(self, at: int) -> str:
        return self.all[at].text if 0 <= at < len(self.all) else ""

    def words(self, first: int, end: int) -> list[str]:
        return [token.text for token in self.all[first:end]]

    def after(self, at: int) -> int:
        """Return the position after a token, or after the whole bracketed group that it opens."""
        return max(at, self.partners.get(at, at)) + 1

    def inside(self, opening: int) -> list[Token]:
        """Return the tokens between a bracket and its partner."""
        return self.all[opening + 1 : self.after(opening) - 1]

    def top_level(self, first: int, end: int) -> Iterator[int]:
        """Yield the positions in a range, skipping those inside brackets."""
        while first < end:
            yield first
            first = self.after(first)

    def before_angles(self, end: int) -> int:
        """Return the position of the name that ends here, before its template arguments if it has any."""
        if self.text(end - 1) in (">", ">>", ">>>"):
            for at in range(end - 2, max(0, end - 100), -1):
                if self.text(at) == "<" and self.after_angles(at, end) == end:
                    return at - 1
        return end - 1

    def after_angles(self, at: int, end: int) -> int | None:
        """Return the position after the template arguments that open here, or None if they don't close."""
        depth = 0
        for inner in self.top_level(at, min(end, at + 1000)):
            depth += ANGLES.get(self.text(inner), 0)
            if depth <= 0 or self.text(inner) == ";":
                return inner + 1 if depth == 0 else None
        return None
