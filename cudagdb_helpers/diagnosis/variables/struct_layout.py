"""Computes the sizes and offsets of types that are known only from the source."""

from __future__ import annotations

import re
from typing import Callable, Dict, Iterable, NamedTuple, Tuple

from ...source.cpp.analysis.symbols import Catalog
from ...source.tree import Declared, Node, Source
from .values import ARRAY, STRUCT, Type, named_type

Fields = Dict[str, Tuple[int, Type]]  #: each member's offset and type
_MAX_DEPTH = 6


class Part(NamedTuple):
    path: str  #: such as `view.data` or `rows[2]`
    type: Type


class Layouts:
    def __init__(self, source: Source | None, length_of: Callable[[Node], int | None]) -> None:
        self._catalog, self._length_of = source if isinstance(source, Catalog) else Catalog([]), length_of

    def type_of(self, declared: Declared, depth: int = 0) -> Type:
        type = named_type(declared.type)
        type = type._replace(item=self._sized(type.item, depth)) if type.item else self._sized(type, depth)
        for dimension in reversed(declared.dimensions):
            length = self._length_of(dimension) if dimension else None
            size = length * type.size if length and type.size else None
            type = Type(ARRAY, type.name + "[]", size, False, type, length)
        return type

    def fields(self, type_name: str, depth: int = 0) -> Fields:
        """Return each member's offset and type, or {} unless all of them are known."""
        members = _vector_members(type_name) or self._catalog.members(type_name)
        if members is None or not (bases := self._catalog.bases(type_name)):
            return self.laid_out(members or (), depth)
        inherited = self.fields(bases[0], depth + 1) if depth < _MAX_DEPTH else {}
        return inherited and self.laid_out(members, depth, inherited)

    def laid_out(self, members: Iterable[Declared], depth: int = 0, inherited: Fields | None = None) -> Fields:
        fields = dict(inherited or {})
        offset, padded = (_end(fields), size_of(fields)) if fields else (0, 0)
        for member in members:
            type = self.type_of(member, depth + 1)
            if not type.size or "&" in member.type:
                return {}
            offset += -offset % _alignment(type)
            if offset < padded:  # whether a base's padding is used depends on more than its members' types
                return {}
            fields[member.name] = (offset, type)
            offset += type.size
        return fields

    def member_at(self, fields: Fields, byte: int) -> Part | None:
        """Return the scalar member that starts at a byte offset among these fields."""
        for name, (offset, type) in fields.items():
            if 0 <= byte - offset < (type.size or 0):
                rest = self.part_at(type, byte - offset)
                return rest and Part(name + rest.path, rest.type)
        return None

    def part_at(self, type: Type, byte: int) -> Part | None:
        """Return the number or pointer that starts at a byte of an object, with its path after the object's name."""
        if type.kind == ARRAY and type.item and type.item.size:
            rest = self.part_at(type.item, byte % type.item.size)
            return rest and Part(f"[{byte // type.item.size}]{rest.path}", rest.type)
        if type.kind == STRUCT:
            inner = self.member_at(self.fields(type.name), byte)
            return inner and Part("." + inner.path, inner.type)
        return None if byte else Part("", type)

    def _sized(self, type: Type, depth: int) -> Type:
        needs_size = type.kind == STRUCT and type.size is None and depth < _MAX_DEPTH
        if needs_size and (aliased := self._aliased(type.name, depth)):
            return aliased
        fields = self.fields(type.name, depth) if needs_size else None
        return type._replace(size=size_of(fields), alignment=_struct_alignment(fields)) if fields else type

    def _aliased(self, name: str, depth: int) -> Type | None:
        """Resolve a typedef. If #if branches disagree on the type but not on its size, only the size is known."""
        types = {self.type_of(Declared("", spelling), depth + 1) for spelling in self._catalog.aliases(name)}
        if len(types) == 1:
            return types.pop()
        sizes = {(type.size, _alignment(type)) for type in types}
        return Type(STRUCT, name, sizes.pop()[0], alignment=_alignment(types.pop())) if len(sizes) == 1 else None


def size_of(fields: Fields) -> int:
    return _end(fields) + -_end(fields) % _struct_alignment(fields)


def _end(fields: Fields) -> int:
    return max(offset + (type.size or 0) for offset, type in fields.values())


def _struct_alignment(fields: Fields) -> int:
    return max(_alignment(type) for _, type in fields.values())


def _alignment(type: Type) -> int:
    return _alignment(type.item) if type.kind == ARRAY and type.item else type.alignment or type.size or 1


def _vector_members(type_name: str) -> list[Declared] | None:
    match = re.fullmatch(r"(u?(?:char|short|int|long|longlong)|float|double)([234])", type_name.replace("dim", "uint"))
    return [Declared(axis, match[1]) for axis in "xyzw"[: int(match[2])]] if match else None
