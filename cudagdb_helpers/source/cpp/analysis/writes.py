"""Decides whether one use of a C++ variable changes it, and finds the variable that an allocation writes."""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import Iterator

from ...tree import Node
from ..syntax.declarations import is_constant, reference_places
from ..syntax.expressions import ASSIGNMENTS, STEPS, TYPE_WORD
from ..syntax.statements import CodeText, StatementKind
from ..syntax.tokens import is_name
from .symbols import Catalog

_MAX_LOOK_BACK = 400
#: Keywords, and the functions of CUDA and of C that take no reference.
_TAKES_VALUES = re.compile(
    r"if|while|for|switch|return|else|constexpr|sizeof|decltype|\w+_cast|dim3|assert|printf|mem(?:cpy|set)|malloc|free"
    r"|__[a-z]\w+|atomic[A-Z]\w+|make_\w+\d|tex\w*\dD\w*|surf\dD\w+|cuda[A-Z]\w+|u?l{0,2}(?:min|max|abs)|clamp"
    r"|is(?:nan|inf|finite)|(?:f(?:abs|min|max|ma|mod)|r?sqrt|exp2?|log2?|pow|sin|cos|tanh?|floor|ceil|round|erf)f?"
)


class Effect(Enum):
    READS = auto()
    WRITES = auto()  #: it writes the variable, or hands out a pointer or reference to it
    UNKNOWN = auto()


def effect(code: CodeText, at: int, catalog: Catalog) -> Effect:
    """Return what the use of a name at this token does to the variable itself, not to what it points to."""
    first, end = at, at + 1
    while True:
        if code.text(end) == "." and is_name(code.text(end + 1)):
            end += 2
        elif code.text(first - 1) == "(" and code.text(end) == ")" and not _ends_operand(code.text(first - 2)):
            first, end = first - 1, end + 1
        else:
            break
    before, after = code.text(first - 1), code.text(end)
    if after == "(" and code.text(end - 2) == ".":
        return Effect.READS if catalog.is_const(code.text(end - 1)) else Effect.UNKNOWN
    if after in ("[", "->", "("):
        return Effect.READS
    if after in STEPS or before in STEPS or (after in ASSIGNMENTS and before != "*"):
        return Effect.WRITES
    if before == "&" and _is_address_of(code, first - 1):
        return Effect.WRITES
    if before in ("=", "{", "(") and code.text(first - 3) in ("&", "&&") and _binds_reference(code, first - 2):
        return Effect.WRITES
    return _effect_as_argument(code, first, catalog) if before in ("(", ",") and after in (")", ",") else Effect.READS


def _ends_operand(text: str) -> bool:
    return (is_name(text) and text not in ("return", "else")) or text[:1].isdigit() or text[-1:] in tuple(')]>"')


def _is_address_of(code: CodeText, ampersand: int) -> bool:
    before = code.text(ampersand - 1)
    return not _ends_operand(before) or (before == ")" and code.text(ampersand - 2) == "*")


def _binds_reference(code: CodeText, name: int) -> bool:
    declarators = code.declarators(code.root.path(name)[-1])
    return any(decl.at == name and not (decl.declared and is_constant(decl.declared)) for decl in declarators)


def _effect_as_argument(code: CodeText, at: int, catalog: Catalog) -> Effect:
    opening, place = at - 1, 0
    for _ in range(_MAX_LOOK_BACK):
        if code.text(opening) in ("(", "[", "{", ";", "<<<", ""):
            break
        place += code.text(opening) == ","
        opening = min(opening, code.partners.get(opening, opening)) - 1
    else:
        return Effect.UNKNOWN
    if code.text(opening) != "(" or code.text(opening - 1) == ">>>":  # a kernel takes no references
        return Effect.READS
    callee = code.before_angles(opening)
    name = code.text(callee)
    if name.startswith(('"=', '"+')) or name in ("swap", "tie"):
        return Effect.WRITES
    if not is_name(name):
        return Effect.UNKNOWN if name in (")", "]", ">", ">>") else Effect.READS
    references = None if code.all[callee].opaque else _references(code, callee, catalog)
    if references is None:
        return Effect.READS if _TAKES_VALUES.fullmatch(name) or TYPE_WORD.match(name) else Effect.UNKNOWN
    return Effect.WRITES if place in references else Effect.READS


def _references(code: CodeText, callee: int, catalog: Catalog) -> set[int] | None:
    """Return the argument positions taken by non-const reference, for a function, a lambda or a functor."""
    name = code.text(callee)
    for at in code.uses(name)[:1]:
        value = code.root.path(at + 2)[-1]
        if code.text(at + 1) == "=" and value.kind is StatementKind.LAMBDA:
            listed = code.lambda_parameters(value)
            return reference_places(code.all[listed.start : listed.stop])
        if code.text(at + 1) not in ("(", "<"):
            return catalog.references("operator()")
    return catalog.references(name)


def allocation_targets(statement: Node) -> Iterator[Node]:
    """Yield the `p` of `cudaMalloc(&p, n)` or `p = allocate(n)`."""
    for node in statement.walk():
        if node.kind == "assign" and node.label == "=" and _allocates(node.children[1].uncast):
            if not any(map(_address_of, node.children[1].uncast.children)):  # or else `p` is only the status
                yield node.children[0]
        elif _allocates(node):
            yield from filter(None, map(_address_of, node.children[:1]))


def _allocates(node: Node) -> bool:
    return node.kind == "call" and "alloc" in node.label.lower()


def _address_of(argument: Node) -> Node | None:
    node = argument.uncast
    is_variable = (node.kind, node.label) == ("unary", "&") and node.children[0].kind in ("name", "member")
    return node.children[0] if is_variable else None
