"""Parses what a C++ statement or a parameter list declares."""

from __future__ import annotations

from typing import NamedTuple

from ...tree import Declared
from .expressions import parse
from .tokens import Token, Tokens, is_name, split

#: The parentheses after these words are not a parameter list, and say nothing about the type.
ATTRIBUTES = frozenset(
    "alignas __align__ __builtin_align__ __attribute__ __declspec __launch_bounds__ __cluster_dims__ __maxnreg__"
    " _Pragma __pragma".split()
)
_TYPE_OPERATORS = ("decltype", "typeof", "__typeof__")
_NOT_TYPES = frozenset(
    "return else do case goto sizeof new delete throw if for while switch using typedef namespace asm __asm__ __asm"
    " not and or operator template friend".split()
)
_QUALIFIERS = frozenset("const volatile __restrict__ __restrict restrict struct class enum union typename".split())
_BASIC_TYPES = frozenset("void bool char short int long float double signed unsigned auto".split())
_POINTERS = ("*", "&", "&&")


class Declarator(NamedTuple):
    at: int  #: the name's position
    declared: Declared | None  #: None if its type has a form that isn't read, as in `float (*rows)[4]`
    initializer: range | None = None  #: the positions of what follows `=`, or of what its brackets hold


def is_constant(declared: Declared) -> bool:
    """Return whether the variable itself can't be assigned, whatever it points to."""
    own = declared.type.rpartition("*")[2]
    return "constexpr" in declared.type.split() or "const" in own.partition("<")[0].split()


def after_attributes(tokens: Tokens, at: int) -> int:
    while True:
        if tokens.text(at) == tokens.text(at + 1) == "[":
            at = tokens.after(at)
        elif tokens.text(at) in ATTRIBUTES and tokens.text(at + 1) == "(":
            at = tokens.after(at + 1)
        else:
            return at


def declarators(tokens: Tokens, first: int, end: int) -> list[Declarator]:
    """Return everything that a statement declares, as in `int a = 1, *b`, or [] if it is not a declaration."""
    pieces, at = _type_and_name(tokens, first, end)
    words = [tokens.text(piece.start) for piece in pieces]
    if not words or words[0] in _POINTERS or _NOT_TYPES.intersection(words):
        return []
    if "auto" in words and words[-1] in ("auto", *_POINTERS) and tokens.text(at) == "[":
        return _structured_bindings(tokens, at, end)
    if tokens.text(at) == "(" and tokens.text(at + 1) in _POINTERS and tokens.text(tokens.after(at)) in ("[", "("):
        inner = tokens.after(at) - 2
        if all(word in (*_POINTERS, *_QUALIFIERS) for word in tokens.words(at + 1, inner)):
            return [Declarator(inner, None)] if is_name(tokens.text(inner)) else []
    if len(words) < 2 or words[-2] == "::" or set(words[:-1]) <= {"::", *_QUALIFIERS}:
        return []
    shared = pieces[: next((n for n, word in enumerate(words) if word in _POINTERS), -1)]
    parsed = []
    while declarator := _declarator(tokens, pieces, at, end):
        parsed.append(declarator[0])
        if declarator[1] >= end:
            return parsed
        own, at = _type_and_name(tokens, declarator[1] + 1, end)
        pieces = shared + own if own else []
    return []


def _type_and_name(tokens: Tokens, at: int, end: int) -> tuple[list[range], int]:
    """Return the words of a type and the name after it, each with its template arguments, and where they end."""
    pieces: list[range] = []
    while (at := after_attributes(tokens, at)) < end:
        text, after = tokens.text(at), at + 1
        if text in _TYPE_OPERATORS and tokens.text(after) == "(":
            after = tokens.after(after)
        elif is_name(text) and tokens.text(after) == "<":
            after = tokens.after_angles(after, end) or after
        elif not is_name(text) and text not in ("::", "...", *_POINTERS):
            break
        pieces.append(range(at, after))
        at = after
    return pieces, at


def _declarator(tokens: Tokens, pieces: list[range], at: int, end: int) -> tuple[Declarator, int] | None:
    """Parse the declarator whose name is the last piece. Return it with the position of the comma after it."""
    name = tokens.text(pieces[-1].start) if pieces and len(pieces[-1]) == 1 else ""
    if not is_name(name) or name in _BASIC_TYPES or name in _QUALIFIERS:
        return None
    dimensions = []
    while (at := after_attributes(tokens, at)) < end and tokens.text(at) == "[":
        dimensions.append(parse(tokens.inside(at)))
        at = tokens.after(at)
    initializer = None
    if at < end and tokens.text(at) == "=":
        initializer = range(at + 1, _next_comma(tokens, at + 1, end))
        at = initializer.stop
        if tokens.text(initializer.start) == "{" and tokens.after(initializer.start) == at:
            initializer = initializer[1:-1]
    elif at < end and tokens.text(at) in ("{", "("):
        initializer = range(at + 1, tokens.after(at) - 1)
        at = tokens.after(at)
    if at < end and tokens.text(at) != ",":
        return None
    type = " ".join(tokens.text(n) for piece in pieces[:-1] for n in piece)
    return Declarator(pieces[-1].start, Declared(name, type, tuple(dimensions)), initializer), at


def _next_comma(tokens: Tokens, at: int, end: int) -> int:
    while at < end and tokens.text(at) != ",":
        closed = tokens.after_angles(at, min(end, at + 60)) if tokens.text(at) == "<" else None
        at = closed if closed and "=" not in tokens.words(at, closed) else tokens.after(at)
    return min(at, end)


def _structured_bindings(tokens: Tokens, opening: int, end: int) -> list[Declarator]:
    after = tokens.after(opening)
    initializer = range(after + (tokens.text(after) == "="), end)
    return [Declarator(at, None, initializer) for at in range(opening + 1, after - 1) if is_name(tokens.text(at))]


def parameters(listed: list[Token]) -> list[Declared]:
    """Parse a parameter list. A name or a type that is missing or not understood is ""."""
    parsed = []
    for part in split(listed, angles=True) if [token.text for token in listed] not in ([], ["void"]) else ():
        tokens = Tokens(part)
        first = next(iter(declarators(tokens, 0, len(part))), None)
        is_read = first and (first.initializer is None or "=" in tokens.words(0, first.initializer.start))
        declared = first.declared if first and is_read else None
        parsed.append(declared or Declared(tokens.text(first.at) if first else "", ""))
    return parsed


def reference_places(listed: list[Token]) -> set[int]:
    positions: set[int] = set()
    for place, (declared, part) in enumerate(zip(parameters(listed), split(listed, angles=True))):
        if any(token.text in ("&", "&&") for token in split(part, "=")[0]):
            type = declared.type or " ".join(token.text for token in part)
            if not is_constant(declared._replace(type=type)):
                positions.update(range(place, place + (64 if "..." in type else 1)))
    return positions
