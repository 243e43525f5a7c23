"""Looks up classes, functions and constants in a C++ file and its headers. An ambiguous name is unknown."""

from __future__ import annotations

import re

from ...caching import cached_method
from ...tree import Construction, Declared, Formula, Node
from ..syntax.declarations import is_constant, parameters
from ..syntax.outline import Holds, Item, Outline
from ..syntax.tokens import split, tokenize
from .pure_functions import construction, formula, return_type

_MAX_BASES = 6


class Catalog:
    def __init__(self, outlines: list[Outline]) -> None:
        self._outlines = outlines

    def _class(self, type_name: str) -> tuple[Outline, Item] | None:
        name = _class_name(type_name)
        classes = [(outline, item) for outline in self._outlines for item in outline.classes.get(name, ())]
        return classes[0] if len(classes) == 1 else None

    @cached_method
    def members(self, type_name: str) -> list[Declared] | None:
        """Return a struct's own data members, with template arguments substituted."""
        definition = self._class(type_name)
        if definition is None or (definition[1].has_colon and not self.bases(type_name)):
            return None
        plain, given = definition[0].plain_members(definition[1]), _template_arguments(*definition, type_name)
        return None if plain is None or given is None else [_substituted(member, given) for member in plain]

    @cached_method
    def bases(self, type_name: str) -> list[str]:
        """Return a class's base, that one's base and so on, or [] if one is unknown or has a shadowed member."""
        chain = [type_name]
        names: set[str] = set()
        while len(chain) <= _MAX_BASES and (definition := self._class(chain[-1])):
            outline, item = definition
            own = outline.member_names(item)
            if names & own:
                break
            if not item.has_colon:
                return chain[1:]
            base, given = outline.only_base(item), _template_arguments(outline, item, chain[-1])
            if base is None or given is None:
                break
            chain.append(_substituted(Declared("", base), given).type)
            names |= own
        return []

    @cached_method
    def aliases(self, type_name: str) -> list[str]:
        mentions = [(outline, item) for outline in self._outlines for item in outline.mentions.get(type_name, ())]
        aliases = [(item, type) for outline, item in mentions if (type := _aliased(outline, item, type_name))]
        is_hidden = self._is_template_parameter(type_name) or any(item.owner for item, _ in aliases)
        return [] if is_hidden else [type for _, type in aliases]

    def has_member(self, type_name: str, name: str) -> bool:
        for outline, owner in self._with_bases(type_name):
            items = [*outline.functions.get(name, ()), *(item for item, _ in outline.declarations(name))]
            if any(item.owner is owner for item in items):
                return True
        return False

    def _with_bases(self, type_name: str) -> list[tuple[Outline, Item]]:
        return list(filter(None, map(self._class, (type_name, *self.bases(type_name)))))

    @cached_method
    def formula(self, name: str, arguments: int, type_name: str | None) -> Formula | None:
        """Return the pure function that a call means. Overloads must agree, as `const` and non-`const` ones do."""
        formulas = [formula(*pair) for pair in self._overloads(name, type_name) if _arity(*pair) == arguments]
        return formulas[0] if all(formulas) and len(set(map(_comparable_form, formulas))) == 1 else None

    def constructor(self, type_name: str, arguments: int) -> Construction | None:
        """Return how an object is built. A struct with no constructor takes one value for each member in turn."""
        definition = self._class(type_name)
        members = definition[0].plain_members(definition[1]) if definition and not definition[1].has_colon else None
        if not members or any(member.dimensions for member in members):
            return None
        if own := self._overloads(_class_name(type_name), type_name):
            fitting = [overload for overload in own if _arity(*overload) == arguments]
            return construction(*fitting[0], members) if len(fitting) == 1 else None
        values = tuple((member, Node("name", member.name, (), 0, 0)) for member in members)
        return Construction(tuple(members), values) if len(members) == arguments else None

    def _overloads(self, name: str, type_name: str | None) -> list[tuple[Outline, Item]]:
        functions = [(outline, item) for outline in self._outlines for item in outline.functions.get(name, ())]
        if type_name:
            owners = [owner for _, owner in self._with_bases(type_name)]
            return [overload for overload in functions if overload[1].owner in owners]
        is_hidden = any(item.owner for _, item in functions)  # inside a class, the name could mean a method
        return [] if is_hidden else [overload for overload in functions if overload[1].holds is Holds.FUNCTION]

    def return_type(self, name: str) -> str | None:
        overloads = self._overloads(name, None)
        types = {None if item.template_names else return_type(outline, item) for outline, item in overloads}
        return types.pop() if len(types) == 1 else None

    def constant(self, name: str) -> str | None:
        declarations = [(outline, *pair) for outline in self._outlines for pair in outline.declarations(name)]
        if len(declarations) != 1 or self._is_template_parameter(name):
            return None
        outline, item, (_, declared, span) = declarations[0]
        if item.owner or not declared or not is_constant(declared) or not span or len(span) != 1:
            return None
        token = outline.tokens.all[span.start]
        return token.text if token.text[0].isdigit() and not token.branch and not token.opaque else None

    def _is_template_parameter(self, name: str) -> bool:
        items = (item for outline in self._outlines for item in outline.items)
        return any(name in scope.template_names for item in items for scope in (item, item.owner) if scope)


def _class_name(type_name: str) -> str:
    return type_name.partition("<")[0].rpartition("::")[2].strip()


def _aliased(outline: Outline, item: Item, name: str) -> str | None:
    words = outline.tokens.words(item.first, item.end - 1)
    if words[:3] == ["using", name, "="]:
        return " ".join(words[3:])
    return " ".join(words[1:-1]) if words[:1] == ["typedef"] and words[-1] == name else None


def _arity(outline: Outline, function: Item) -> int:
    return len(parameters(outline.parameter_tokens(function)))


def _comparable_form(function: Formula | None) -> object:
    assert function
    nodes = (function.result, *(value for _, value in function.variables))
    return function.parameters, tuple((inner.kind, inner.label) for node in nodes for inner in node.walk())


def _template_arguments(outline: Outline, item: Item, type_name: str) -> dict[str, str] | None:
    """Map a class's template parameters to their arguments. Return None unless every one is given."""
    tokens, inside = outline.tokens, type_name.partition("<")[2].rpartition(">")[0]
    if tokens.text(item.first) != "template":
        return None if inside else {}
    end = tokens.after_angles(item.first + 1, item.end) or item.first
    listed = [split(part, "=")[0] for part in split(tokens.all[item.first + 2 : end - 1], angles=True)]
    given = [" ".join(token.text for token in part) for part in split(tokenize(inside), angles=True)]
    if len(listed) != len(given) or not all(listed) or not all(given):
        return None
    return {part[-1].text: argument for part, argument in zip(listed, given)}


def _substituted(member: Declared, given: dict[str, str]) -> Declared:
    def sized(node: Node | None) -> Node | None:
        if node is None or not any(inner.label in given for inner in node.walk()):
            return node
        is_number = node.kind == "name" and given[node.label].isdigit()
        return Node("number", given[node.label], (), node.start, node.end) if is_number else None

    type = re.sub(r"\w+", lambda word: given.get(word[0], word[0]), member.type)
    return Declared(member.name, type, tuple(map(sized, member.dimensions)))
