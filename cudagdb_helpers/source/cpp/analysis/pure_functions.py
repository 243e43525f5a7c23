"""Reads C++ functions that only compute a value, such as a view's `operator()`, and functions' return types."""

from __future__ import annotations

import re

from ...tree import Construction, Declared, Formula, Node
from ..syntax.declarations import declarators, parameters
from ..syntax.expressions import ASSIGNMENTS, parse
from ..syntax.outline import Holds, Item, Outline
from ..syntax.tokens import Tokens, split

_MAX_TOKENS = 600
_CHECK = re.compile(r"\w*assert\w*$", re.IGNORECASE)
_SPECIFIER = re.compile(r"__\w+__$|[A-Z][A-Z0-9_]{3,}$|(?:static|inline|constexpr|friend)$")


def formula(outline: Outline, item: Item) -> Formula | None:
    """Return a function as a Formula, if it has only asserts, initialized variables and one `return`, and is pure."""
    tokens = outline.tokens
    if item.holds is not Holds.FUNCTION or not item.header or item.end - item.first > _MAX_TOKENS:
        return None
    whole, opening = tokens.all[item.first : item.end], item.header.opening
    if any(token.opaque or token.branch != whole[0].branch for token in whole[opening - item.first :]):
        return None
    if "virtual" in tokens.words(item.first, opening) or tokens.text(opening - 2) == "::":
        return None
    *earlier, last = [part for part in split(tokens.all[item.body + 1 : item.end - 1], ";") if part] or [[]]
    result = parse(last[1:]) if len(last) > 1 and last[0].text == "return" else None
    variables = [_variables(Tokens(part)) for part in earlier]
    if result is None or None in variables:
        return None
    defined = tuple(variable for group in variables for variable in group or ())
    if any(map(_writes, (result, *(value for _, value in defined)))):
        return None
    return Formula(tuple(parameters(tokens.inside(opening))), defined, result, return_type(outline, item))


def construction(outline: Outline, item: Item, members: list[Declared]) -> Construction | None:
    """Return a constructor as a Construction, if its body is empty and each initializer has one value."""
    tokens = outline.tokens
    if item.holds is not Holds.FUNCTION or not item.header or not item.has_colon or item.end != item.body + 2:
        return None
    opening, by_name, given = item.header.opening, {member.name: member for member in members}, []
    colon = next(at for at in range(tokens.after(opening), item.body + 1) if tokens.text(at) in (":", "{"))
    for part in split(tokens.all[colon + 1 : item.body]):
        value = parse(part[2:-1]) if len(part) > 3 and part[0].text in by_name else None
        if value is None or _writes(value):
            return None
        given.append((by_name[part[0].text], value))
    return Construction(tuple(parameters(tokens.inside(opening))), tuple(given))


def _variables(statement: Tokens) -> list[tuple[Declared, Node]] | None:
    if _CHECK.match(statement.text(0)) and statement.after(1) == len(statement.all):
        return []
    variables = []
    for decl in declarators(statement, 0, len(statement.all)):
        value = parse(statement.all[decl.initializer.start : decl.initializer.stop]) if decl.initializer else None
        if not decl.declared or decl.declared.dimensions or value is None:
            return None
        variables.append((decl.declared, value))
    return variables or None


def _writes(node: Node) -> bool:
    return any(inner.kind == "step" or inner.label in ASSIGNMENTS for inner in node.walk())


def return_type(outline: Outline, item: Item) -> str:
    """Return the type that is written before a function's name."""
    assert item.header
    tokens, first = outline.tokens, item.first
    if tokens.text(first) == "template":
        first = tokens.after_angles(first + 1, item.end) or first
    words = tokens.words(first, item.header.opening)
    words = words[: words.index("operator")] if "operator" in words else words[:-1]
    return " ".join(word for word in words if not _SPECIFIER.match(word))
