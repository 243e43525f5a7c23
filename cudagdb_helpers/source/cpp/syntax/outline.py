"""Outlines a C++ file: its functions, its classes, and what is declared outside any function."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from ...caching import cached_method
from ...tree import Declared
from .declarations import ATTRIBUTES, Declarator, after_attributes, declarators
from .tokens import Token, Tokens, is_name, split

_NOT_FUNCTIONS = ATTRIBUTES | set("decltype noexcept throw requires sizeof explicit void int static_assert".split())
_CLASS_KEYS = ("struct", "class", "union")
_CHANGE_LAYOUT = ("virtual", "alignas", "__align__", "__attribute__", "no_unique_address", *_CLASS_KEYS)
_NOT_DATA = ("static", "using", "typedef", "static_assert", "friend", ";")
_ACCESS = ("public", "private", "protected")
_MAX_NESTING = 100


class Holds(Enum):
    """Says what kind of thing an Item is."""

    FUNCTION = auto()
    CLASS = auto()
    NAMESPACE = auto()
    DECLARATION = auto()  #: anything that ends with a semicolon
    UNKNOWN = auto()  #: braces after something that was not understood


class Header(NamedTuple):
    """Gives a function's name and the position of its parameter list."""

    name: str
    opening: int


@dataclass(eq=False)
class Item:
    """Describes one definition or declaration outside any function. Its numbers are token positions."""

    first: int
    owner: Item | None  #: the class that it is a member of
    holds: Holds = Holds.DECLARATION
    end: int = 0
    body: int = 0  #: the opening brace
    header: Header | None = None
    class_key: int | None = None
    has_colon: bool = False  #: a colon starts its base classes or its member initializers
    template_names: set[str] = field(default_factory=set)  #: every name in its `template <...>`


class Outline:
    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = Tokens(tokens)
        self.items: list[Item] = []  #: in order, without the classes and namespaces that hold them
        self.classes: dict[str, list[Item]] = {}
        self.functions: dict[str, list[Item]] = {}  #: definitions and prototypes
        self.mentions: dict[str, list[Item]] = {}  #: the declarations that may declare each name
        self._read(0, len(tokens), None, 0)

    def _read(self, at: int, end: int, owner: Item | None, depth: int) -> None:
        while at < end:
            if self.tokens.text(at) in _ACCESS and self.tokens.text(at + 1) == ":":
                at += 2
                continue
            item = _ItemReader(self.tokens, Item(at, owner), end).read()
            at = item.end
            if item.holds is Holds.CLASS:
                self.classes.setdefault(self._class_name(item), []).append(item)
            if item.holds in (Holds.CLASS, Holds.NAMESPACE) and depth < _MAX_NESTING:
                self._read(item.body + 1, at - 1, item if item.holds is Holds.CLASS else owner, depth + 1)
            else:
                self._add(item)

    def _add(self, item: Item) -> None:
        self.items.append(item)
        if item.header:
            self.functions.setdefault(item.header.name, []).append(item)
        if item.holds is Holds.DECLARATION:
            for name in filter(is_name, {self.tokens.text(at) for at in self.tokens.top_level(item.first, item.end)}):
                self.mentions.setdefault(name, []).append(item)

    @cached_method
    def declarations(self, name: str) -> list[tuple[Item, Declarator]]:
        """Return the variables of this name that are declared outside any function."""
        declared = ((item, decl) for item in self.mentions.get(name, ()) for decl in self._declarators(item))
        return [(item, declarator) for item, declarator in declared if self.tokens.text(declarator.at) == name]

    def parameter_tokens(self, function: Item) -> list[Token]:
        return self.tokens.inside(function.header.opening) if function.header else []

    def _declarators(self, item: Item) -> list[Declarator]:
        return [] if item.header else declarators(self.tokens, item.first, item.end - 1)

    def plain_members(self, owner: Item) -> list[Declared] | None:
        """Return a struct's own data members, if only their types and its base decide its layout."""
        tokens = self.tokens.all[owner.first : owner.end + 1]
        words = {token.text for token in tokens[: owner.body - owner.first]}
        is_varied = len({token.branch for token in tokens[:-1]}) > 1 or any(token.opaque for token in tokens)
        if is_varied or (owner.has_colon and not self.only_base(owner)) or words & {"union"}:
            return None
        if any(token.text in _CHANGE_LAYOUT for token in tokens[(owner.class_key or 0) - owner.first + 1 :]):
            return None
        members = []
        for item in self.items:
            if item.owner is owner and not item.header and self.tokens.text(item.first) not in _NOT_DATA:
                declared_here = [decl.declared for decl in self._declarators(item)]
                if not declared_here or not all(declared_here):
                    return None
                members += [declared for declared in declared_here if declared]
        return members

    def only_base(self, owner: Item) -> str | None:
        """Return a class's base as it is written, if it has just one and that isn't virtual."""
        head = split(self.tokens.all[owner.class_key or 0 : owner.body], ":") if owner.has_colon else []
        bases = split(head[1], angles=True) if len(head) == 2 else []
        words = [token.text for token in bases[0] if token.text not in _ACCESS] if len(bases) == 1 else []
        return None if "virtual" in words or "..." in words else " ".join(words) or None

    @cached_method
    def member_names(self, owner: Item) -> set[str]:
        items = [item for item in self.items if item.owner is owner]
        functions = {item.header.name for item in items if item.header}
        return functions | {self.tokens.text(decl.at) for item in items for decl in self._declarators(item)}

    def _class_name(self, item: Item) -> str:
        name = self.tokens.text(after_attributes(self.tokens, (item.class_key or 0) + 1))
        return name if is_name(name) else self.tokens.text(item.end)  # `typedef struct { ... } Name`


class _ItemReader:
    def __init__(self, tokens: Tokens, item: Item, end: int) -> None:
        self.tokens, self.item, self.end = tokens, item, end
        self._is_past_header = self._has_value = self._is_namespace = self._has_unclosed_angle = False

    def read(self) -> Item:
        tokens, item, at = self.tokens, self.item, self.item.first
        while at < self.end and tokens.text(at) != ";":
            holds = self._opens(at) if tokens.text(at) == "{" else None
            if holds:
                item.holds, item.body = holds, at
                item.end = tokens.after(at)
                if at not in tokens.partners and holds is not Holds.NAMESPACE:
                    item.holds, item.end = Holds.UNKNOWN, self.end
                return item
            at = tokens.after(at) if self._has_value else self._note(at)
        item.end = min(self.end, at + 1)
        return item

    def _note(self, at: int) -> int:
        """Record what this token says about the item, and return the position of the next one that matters."""
        tokens, item = self.tokens, self.item
        text, before = tokens.text(at), tokens.text(at - 1) if at > item.first else ""
        if text == "operator":
            return self._operator(at)
        if text == "<" and is_name(before):
            return self._angles(at)
        if text == "(" and is_name(before):
            self._parameters(before, at)
        elif text in _CLASS_KEYS and before != "enum" and not self._is_past_header:
            item.class_key, item.header = at, None
        elif text in (":", "->") or (text == "requires" and item.header and not _is_macro_like(item.header.name)):
            self._is_past_header = True
            item.has_colon |= text == ":"
        self._has_value |= text in ("=", "enum")
        self._is_namespace |= text == "namespace"
        return tokens.after(at)

    def _angles(self, at: int) -> int:
        tokens, before = self.tokens, self.tokens.text(at - 1)
        after = tokens.after_angles(at, self.end)
        if after is None:
            self._has_unclosed_angle = True
            return at + 1
        if before == "template":
            self.item.template_names.update(filter(is_name, tokens.words(at, after)))
        elif tokens.text(after) == "(":
            self._parameters(before, after)
        return after

    def _operator(self, at: int) -> int:
        tokens = self.tokens
        start = at + (3 if tokens.text(at + 1) == "(" else 1)
        opening = next((n for n in range(start, min(self.end, start + 30)) if tokens.text(n) == "("), None)
        if opening is None or ";" in tokens.words(at, opening):
            return at + 1
        self._parameters("operator" + "".join(tokens.words(at + 1, opening)), opening)
        return tokens.after(opening)

    def _parameters(self, name: str, opening: int) -> None:
        """Consider a name before parentheses as the function's. The last that doesn't look like a macro wins."""
        item = self.item
        follows_class_key = self.tokens.text(opening - 2) in _CLASS_KEYS
        is_worse = item.header and _is_macro_like(name) and not _is_macro_like(item.header.name)
        if not (self._is_past_header or name in _NOT_FUNCTIONS or follows_class_key or is_worse):
            item.header = Header(name, opening)

    def _opens(self, brace: int) -> Holds | None:
        """Return what kind of body these braces are, or None if they are only part of the item."""
        tokens, item, before = self.tokens, self.item, self.tokens.text(brace - 1)
        if self._is_namespace or (before[-1:] == '"' and tokens.text(brace - 2) == "extern"):
            return Holds.NAMESPACE
        if self._has_unclosed_angle:
            return Holds.UNKNOWN
        is_requirement = "requires" in (before, tokens.text(tokens.partners.get(brace - 1, 0) - 1))
        if self._has_value or (is_requirement and tokens.text(tokens.after(brace)) in ("{", "&&", "||")):
            return None
        if item.header:
            return None if item.has_colon and before not in (")", "}", "...") else Holds.FUNCTION
        if item.class_key is not None:
            return Holds.CLASS
        return None if tokens.text(tokens.after(brace)) in (";", ",") and before != ")" else Holds.UNKNOWN


def _is_macro_like(name: str) -> bool:
    return name.isupper() and len(name) > 2
