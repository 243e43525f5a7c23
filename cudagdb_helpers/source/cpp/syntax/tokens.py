"""C++ text as tokens, and the brackets among them."""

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

#: The `#if` branches around a token that could not be decided, outermost first, each as (which #if, which arm).
Branch = Tuple[Tuple[int, int], ...]


class Token(NamedTuple):
    text: str
    start: int
    end: int
    branch: Branch = ()
    opaque: bool = False  #: it stands for text that isn't known, as a macro does that could not be expanded


def is_name(text: str) -> bool:
    return (text[:1].isalpha() and text[-1] not in "\"'") or text[:1] in ("_", "$")


def is_certain(branch: Branch, compiled: Branch) -> bool:
    """Whether one branch was compiled, given that another was."""
    return branch == compiled[: len(branch)]


def is_excluded(branch: Branch, compiled: Branch) -> bool:
    """Whether one branch was left out, given that another was compiled."""
    return any(one[0] == other[0] and one != other for one, other in zip(branch, compiled))


def scan(text: str) -> Iterator[tuple[str, list[Token]]]:
    """Each directive, with the tokens that follow it. The first has no directive."""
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
    """The tokens outside comments and directives."""
    return [token for _, tokens in scan(text) for token in tokens]


def pair_up(tokens: Sequence[Token]) -> dict[int, int]:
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
    """A run of tokens, to be read by position."""

    def __init__(self, tokens: list[Token]) -> None:
        self.all, self.partners = tokens, pair_up(tokens)

    def text(self, at: int) -> str:
        return self.all[at].text if 0 <= at < len(self.all) else ""

    def words(self, first: int, end: int) -> list[str]:
        return [token.text for token in self.all[first:end]]

    def after(self, at: int) -> int:
        """The position after a token, or after the whole group that it opens."""
        return max(at, self.partners.get(at, at)) + 1

    def inside(self, opening: int) -> list[Token]:
        """Return the tokens between a bracket and its partner."""
        return self.all[opening + 1 : self.after(opening) - 1]

    def top_level(self, first: int, end: int) -> Iterator[int]:
        """The positions in a range, without those inside brackets."""
        while first < end:
            yield first
            first = self.after(first)

    def before_angles(self, end: int) -> int:
        """The position of the name that ends here, whether or not it has template arguments."""
        if self.text(end - 1) in (">", ">>", ">>>"):
            for at in range(end - 2, max(0, end - 100), -1):
                if self.text(at) == "<" and self.after_angles(at, end) == end:
                    return at - 1
        return end - 1

    def after_angles(self, at: int, end: int) -> int | None:
        """The position after the template arguments that open here, if they close."""
        depth = 0
        for inner in self.top_level(at, min(end, at + 1000)):
            depth += ANGLES.get(self.text(inner), 0)
            if depth <= 0 or self.text(inner) == ";":
                return inner + 1 if depth == 0 else None
        return None
