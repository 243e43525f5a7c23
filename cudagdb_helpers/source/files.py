"""Find the source file that a log or a binary names, wherever it has moved."""

from __future__ import annotations

import os
import re
from typing import Iterable

from ..reports.decoding import encoding_of
from .cpp import CppSource
from .python import PythonSource
from .tokens import INCLUDE
from .tree import Source

MAX_SOURCE_BYTES = 4 << 20
_MAX_FOLDERS = 20_000
_MAX_HEADERS = _MAX_NAMESAKES = 32
# A log may name any path. Only what looks like source is opened, so a log can't get other files shown.
_SUFFIXES = re.compile(r"\.(cu|cuh|c|cc|cpp|cxx|h|hh|hpp|hxx|inl|inc|tcc|ipp|py|f|f90|f95|cuf|jl|rs)$", re.IGNORECASE)


def file_name(path: str) -> str:
    return re.split(r"[\\/]", path)[-1]


def _shared_tail(one: str, other: str) -> int:
    """How many of two paths' last parts are the same."""
    same = [a == b for a, b in zip(*(re.split(r"[\\/]+", path)[::-1] for path in (one, other)))]
    return [*same, False].index(False)


def _read(path: str) -> str | None:
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > MAX_SOURCE_BYTES:
            return None
        with open(path, "rb") as file:
            data = file.read()
    except (OSError, ValueError):
        return None
    return re.sub(r"\r\n?", "\n", data.decode(encoding_of(data), "replace"))


class Sources:
    """`trees` are searched to any depth, and first. `folders` are only looked into."""

    def __init__(self, trees: Iterable[str] = (), folders: Iterable[str] = ()) -> None:
        self._trees, self._folders = list(trees), [*folders, "."]
        self._found: dict[tuple[str, int], Source | None] = {}
        self._index: dict[str, list[str]] | None = None

    def get(self, path: str | None, size: int = 0, function: str = "") -> Source | None:
        """`size` is the file's size when it was compiled, if that was recorded. If not, `function` breaks a tie."""
        if not path or not _SUFFIXES.search(path):
            return None
        if (path, size) not in self._found:
            self._found[path, size] = self._open(path, size, function)
        return self._found[path, size]

    def _candidates(self, path: str) -> list[str]:
        parts = [part for part in re.split(r"[\\/]+", path) if part]
        if self._index is None:
            self._index = {}
            for tree in self._trees:
                for _, (folder, folders, names) in zip(range(_MAX_FOLDERS), os.walk(tree)):
                    folders[:] = sorted(name for name in folders if not name.startswith("."))
                    for name in filter(_SUFFIXES.search, names):
                        self._index.setdefault(name, []).append(os.path.join(folder, name))

        moved = sorted(self._index.get(parts[-1], []), key=lambda found: -_shared_tail(found, path))
        tails = [
            os.path.join(folder, *parts[n:])
            for n in range(max(0, len(parts) - 8), len(parts))
            for folder in self._folders
        ]
        return [
            candidate for candidate in (*moved, path, *tails) if "\0" not in candidate and os.path.isfile(candidate)
        ]

    def _open(self, path: str, size: int, function: str) -> Source | None:
        candidates = sorted(self._candidates(path), key=lambda found: os.path.getsize(found) != size)
        for first in candidates:
            in_trees = (self._index or {}).get(file_name(path), [])
            namesakes = [one for one in in_trees if _shared_tail(one, path) == _shared_tail(first, path)]
            tied = namesakes[:_MAX_NAMESAKES] if first in namesakes and not size else [first]
            texts = {one: text for one in tied if (text := _read(one)) is not None}
            texts = {one: text for one, text in texts.items() if function in text} or texts
            if not texts:
                continue
            candidate, text = next(iter(texts.items()))
            is_python = candidate.endswith(".py")
            source = (
                PythonSource(candidate, text)
                if is_python
                else CppSource(candidate, text, self._headers(candidate, text))
            )
            plain = len(text.encode())  # a checkout may have changed only the line ends
            source.changed = size not in (0, os.path.getsize(candidate), plain, plain + text.count("\n"))
            source.has_namesake = len(set(texts.values())) > 1
            return source
        return None

    def _headers(self, path: str, text: str) -> list[str]:
        names = INCLUDE.findall(text)
        texts: list[str] = []
        for name in names:
            beside = os.path.join(os.path.dirname(path), name)
            found = filter(None, map(_read, [beside, *self._candidates(name)])) if _SUFFIXES.search(name) else iter(())
            if (header := next(found, None)) and len(texts) < _MAX_HEADERS:
                texts.append(header)
                names += [inner for inner in INCLUDE.findall(header) if inner not in names]
        return texts
