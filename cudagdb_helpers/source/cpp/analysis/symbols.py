"""Looks up classes, functions and constants in a C++ file and its headers. An ambiguous name is unknown."""

from __future__ import annotations

import re

from ...caching import cached_method
from ...tree import Constructor, Declared, Node, PureFunction
from ..syntax.declarations import declarators, is_constant, parameters, reference_places
from ..syntax.expressions import ASSIGNMENTS, parse
from ..syntax.outline import Holds, Item, Outline
from ..syntax.tokens import Tokens, split, tokenize

_MAX_BASES = 6
_CONST_METHODS = ("size", "stride", "extent", "data", "data_handle")  # const methods of libraries' views
_MAX_TOKENS = 600
_CHECK = re.compile(r"\w*assert\w*$", re.IGNORECASE)
_SPECIFIER = re.compile(r"__\w+__$|[A-Z][A-Z0-9_]{3,}$|(?:static|inline|constexpr|friend)$")


class Catalog:
    def __init__(self, outlines: list[Outline]) -> None:
        self._outlines = outlines

    def _class(self, type_name: str) -> tuple[Outline, Item] | None:
        name = _class_name(type_name)
        classes = [(outline, item) for outline in self._outlines for item in outline.classes.get(name, ())]
        return classes[0] if len(classes) == 1 else None

    @cached_method
    def members(self, type_name: str) -> list[Declared] | None:
        """Return a plain struct's own data members, with template arguments substituted."""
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
        """Return the types that a global `typedef` or `using` gives a name, one for each #if branch that may apply."""
        mentions = [(outline, item) for outline in self._outlines for item in outline.mentions.get(type_name, ())]
        aliases = [(item, type) for outline, item in mentions if (type := _aliased(outline, item, type_name))]
        is_shadowed = self._is_template_parameter(type_name) or any(item.owner for item, _ in aliases)
        return [] if is_shadowed else [type for _, type in aliases]

    def has_member(self, type_name: str, name: str) -> bool:
        return any(name in outline.member_names(owner) for outline, owner in self._with_bases(type_name))

    def _with_bases(self, type_name: str) -> list[tuple[Outline, Item]]:
        return list(filter(None, map(self._class, (type_name, *self.bases(type_name)))))

    @cached_method
    def formula(self, name: str, arguments: int, type_name: str | None) -> PureFunction | None:
        """Return the pure function that a call means. Overloads must agree, as `const` and non-`const` ones do."""
        formulas = [_pure_function(*pair) for pair in self._overloads(name, type_name) if _arity(*pair) == arguments]
        return formulas[0] if all(formulas) and len(set(map(_comparable_form, formulas))) == 1 else None

    def constructor(self, type_name: str, arguments: int) -> Constructor | None:
        """Return how an object is built. A struct with no constructor takes one value for each member in turn."""
        definition = self._class(type_name)
        members = definition[0].plain_members(definition[1]) if definition and not definition[1].has_colon else None
        if not members or any(member.dimensions for member in members):
            return None
        if own := self._overloads(_class_name(type_name), type_name):
            fitting = [overload for overload in own if _arity(*overload) == arguments]
            return _constructor(*fitting[0], members) if len(fitting) == 1 else None
        values = tuple((member, Node("name", member.name, (), 0, 0)) for member in members)
        return Constructor(tuple(members), values) if len(members) == arguments else None

    def _functions(self, name: str) -> list[tuple[Outline, Item]]:
        return [(outline, item) for outline in self._outlines for item in outline.functions.get(name, ())]

    @cached_method
    def references(self, function: str) -> set[int] | None:
        """Return the argument positions that any overload takes by non-const reference, or None if it is undeclared."""
        lists = [outline.parameter_tokens(item) for outline, item in self._functions(function)]
        return {place for listed in lists for place in reference_places(listed)} if lists else None

    def is_const(self, method: str) -> bool:
        lists = ((outline.tokens, item.header.opening) for outline, item in self._functions(method) if item.header)
        qualifiers = {tokens.text(tokens.after(opening)) for tokens, opening in lists}
        return qualifiers == {"const"} or (not qualifiers and method in _CONST_METHODS)

    def _overloads(self, name: str, type_name: str | None) -> list[tuple[Outline, Item]]:
        functions = self._functions(name)
        if type_name:
            owners = [owner for _, owner in self._with_bases(type_name)]
            return [overload for overload in functions if overload[1].owner in owners]
        is_shadowed = any(item.owner for _, item in functions)  # inside a class, the name could mean a method
        return [] if is_shadowed else [overload for overload in functions if overload[1].holds is Holds.FUNCTION]

    def return_type(self, name: str) -> str | None:
        overloads = self._overloads(name, None)
        types = {None if item.template_names else return_type(outline, item) for outline, item in overloads}
        return types.pop() if len(types) == 1 else None

    def constant(self, name: str) -> str | None:
        """Return the literal that a global constant is defined as."""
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


def _comparable_form(function: PureFunction | None) -> object:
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
        return node.in_place("number", given[node.label]) if is_number else None

    type = re.sub(r"\w+", lambda word: given.get(word[0], word[0]), member.type)
    return Declared(member.name, type, tuple(map(sized, member.dimensions)))


def _pure_function(outline: Outline, item: Item) -> PureFunction | None:
    """Return a function's parts, if it has only asserts, initialized variables and one `return`, and is pure."""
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
    return PureFunction(tuple(parameters(tokens.inside(opening))), defined, result, return_type(outline, item))


def _constructor(outline: Outline, item: Item, members: list[Declared]) -> Constructor | None:
    """Return a constructor's parts, if its body is empty and each initializer has one value."""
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
    return Constructor(tuple(parameters(tokens.inside(opening))), tuple(given))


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
