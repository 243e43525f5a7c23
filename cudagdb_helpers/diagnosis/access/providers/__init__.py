"""Find the array behind an access. Each language has a resolver, and the instructions fill in what it leaves open."""

from __future__ import annotations

from typing import Callable

from . import accessor, cpp, library, numba, triton
from .view import ArrayView, Query

#: The first that recognises an access answers for it.
RESOLVERS: tuple[Callable[[Query], ArrayView | None], ...] = (
    triton.resolve,
    numba.resolve,
    library.resolve,
    accessor.resolve,
    cpp.resolve,
)


def resolve(query: Query) -> ArrayView:
    return next(filter(None, (resolver(query) for resolver in RESOLVERS)), ArrayView())
