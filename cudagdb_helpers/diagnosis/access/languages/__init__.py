"""Reads what an expression says of its array, with one reader for each language or kind of view."""

from __future__ import annotations

from typing import Callable, Collection

from . import accessor, cpp, python
from .source_array import Query, SourceArray

#: The first reader that recognises an expression answers for it.
READERS: dict[str, Callable[[Query], SourceArray | None]] = {
    "triton": python.read_triton,
    "numba": python.read_numba,
    "library view": accessor.read_library_view,
    "accessor": accessor.read,
    "c++": cpp.read,
}


def read(query: Query, disabled: Collection[str]) -> SourceArray:
    answers = (reader(query) for name, reader in READERS.items() if name not in disabled)
    return next(filter(None, answers), SourceArray())
