"""Finds the source file that a log or a binary names, wherever it has moved."""

from __future__ import annotations

import copy
import os
import re
from functools import cached_property
from typing import Iterable, Iterator
from urllib.parse import quote, unquote

from ..binary.decoding import encoding_of
from ..binary.names import file_name
from ..model.errors import UnavailableError
from .caching import cached_method
from .cpp.reader import CppSource
from .python.reader import PythonSource
from .tree import Source

MAX_SOURCE_BYTES = 4 << 20
_MAX_FOLDERS = 20_000
_MAX_NAMESAKES = 32
# A log may name any path. Only what looks like source is opened, so a log can't get other files shown.
_SUFFIXES = re.compile(r"\.(cu|cuh|c|cc|cpp|cxx|h|hh|hpp|hxx|inl|inc|tcc|ipp|py|f|f90|f95|cuf|jl|rs)$", re.IGNORECASE)


def join_folders(folders: Iterable[str]) -> str:
    """Join folders into a value for `set cudafault source`, with special bytes escaped (a colon is `%3A`)."""
    return join_paths(map(os.path.abspath, folders))


def join_paths(paths: Iterable[str]) -> str:
    return os.pathsep.join(quote(os.fsencode(path)) for path in paths)


def split_folders(setting: str) -> list[str]:
    return [unquote(folder, errors="surrogateescape") for folder in setting.split(os.pathsep) if folder]


def _shared_tail(first: str, other: str) -> int:
    """Count the trailing components that two paths share."""
    same = [a == b for a, b in zip(*(re.split(r"[\\/]+", path)[::-1] for path in (first, other)))]
    return [*same, False].index(False)


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise UnavailableError(f"{path} can't be read ({error.strerror})") from None
    if len(data) > MAX_SOURCE_BYTES:
        raise UnavailableError(f"{path} is larger than {MAX_SOURCE_BYTES >> 20} MiB")
    return re.sub(r"\r\n?", "\n", data.decode(encoding_of(data), "replace"))


class Sources:
    """Finds and parses source files. `trees` are searched first, to any depth; `folders` are not searched below."""

    def __init__(self, trees: Iterable[str] = (), folders: Iterable[str] = ()) -> None:
        self._trees, self._folders = list(trees), [*folders, "."]
        self._opened: dict[tuple[str, int], Source | None] = {}
        self._unread: dict[str, str] = {}  # for each requested path, why a file that fits it was not read
        self._too_large_trees: list[str] = []

    def get(self, path: str | None, size: int = 0, function: str = "", line: int | None = None) -> Source | None:
        """Return the parsed file that a path names, or None if it can't be found or read.

        `size` is its recorded size at compile time; without one, `function` breaks a tie between files of one name. If
        it is too short to have `line`, it is marked as changed.
        """
        if not path or not _SUFFIXES.search(path):
            return None
        if (path, size) not in self._opened:
            self._opened[path, size] = self._open(path, size, function)
        source = self._opened[path, size]
        if source and line and not source.has_line(line):
            source.changed = True
        return source

    def supply(self, path: str, text: str) -> None:
        """Provide the text of a file that no longer exists."""
        self._opened[path, 0] = self._parsed(path, text)

    @cached_method
    def place_of(self, path: str) -> str | None:
        """Return a file's absolute path without reading it, if only one file fits its name."""
        paths = set(map(os.path.abspath, self._candidates(path))) if _SUFFIXES.search(path) else set()
        return paths.pop() if len(paths) == 1 else None

    def search_was_incomplete(self, path: str) -> bool:
        """Return whether `get` failed because of a search limit or an unreadable file."""
        return path in self._unread or bool(self._too_large_trees)

    def why_missing(self, path: str) -> str:
        """Return why `get` failed, as a clause to follow "because"."""
        if not _SUFFIXES.search(path):
            return f"{path} is not named like a source file, and no other file is opened"
        if path in self._unread:
            return self._unread[path]
        if self._too_large_trees:
            return f"{path} is not in the first {_MAX_FOLDERS:,} folders of {self._too_large_trees[0]}; narrow --source"
        if self._trees:
            return f"{path} was not found, nor any {file_name(path)} under {' or '.join(self._trees)}"
        return f"{path} was not found; give its folder with --source"

    @cached_property
    def _files_by_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for tree in self._trees:
            for path in [tree] if os.path.isfile(tree) else self._walk(tree):
                index.setdefault(os.path.basename(path), []).append(path)
        return index

    def _walk(self, tree: str) -> Iterator[str]:
        """Yield a tree's source files, nearest first. Links are followed, but each folder is entered only once."""
        queue, visited = [tree], {os.path.realpath(tree)}
        for number, folder in enumerate(queue):
            if number == _MAX_FOLDERS:
                self._too_large_trees.append(tree)
                return
            _, folders, names = next(os.walk(folder), ("", [], []))
            yield from (os.path.join(folder, name) for name in names if _SUFFIXES.search(name))
            for inner in (os.path.join(folder, name) for name in sorted(folders) if not name.startswith(".")):
                if (real := os.path.realpath(inner)) not in visited:
                    visited.add(real)
                    queue.append(inner)

    def _candidates(self, path: str) -> list[str]:
        parts = [part for part in re.split(r"[\\/]+", path) if part]
        moved = sorted(self._files_by_name.get(parts[-1], []), key=lambda file: -_shared_tail(file, path))
        suffixes = [parts[n:] for n in range(max(0, len(parts) - 8), len(parts))]
        tails = [os.path.join(folder, *suffix) for suffix in suffixes for folder in self._folders]
        return [candidate for candidate in (*moved, path, *tails) if os.path.isfile(candidate)]

    def _texts(self, path: str, candidates: list[str]) -> Iterator[tuple[str, str]]:
        for candidate in candidates:
            try:
                yield candidate, _read(candidate)
            except UnavailableError as error:
                self._unread.setdefault(path, str(error))

    def _open(self, path: str, size: int, function: str) -> Source | None:
        in_trees = self._files_by_name.get(file_name(path), [])
        for first in sorted(self._candidates(path), key=lambda chosen: os.path.getsize(chosen) != size):
            namesakes = [file for file in in_trees if _shared_tail(file, path) == _shared_tail(first, path)]
            tied = namesakes[:_MAX_NAMESAKES] if first in namesakes and not size else [first]
            texts = dict(self._texts(path, list(filter(os.path.isfile, tied))))
            texts = {file: text for file, text in texts.items() if function in text} or texts
            for chosen, text in texts.items():
                source = copy.copy(self._parsed(chosen, text))  # `changed` and `is_ambiguous` depend on the request
                plain = len(text.encode())  # a checkout may have changed only the line ends
                source.changed = size not in (0, os.path.getsize(chosen), plain, plain + text.count("\n"))
                source.is_ambiguous = len(set(texts.values())) > 1
                return source
        return None

    @cached_method
    def _parsed(self, path: str, text: str) -> Source:
        return PythonSource(path, text) if path.endswith(".py") else CppSource(path, text, self._header)

    def _header(self, name: str, includer: str) -> tuple[str, str] | None:
        if not _SUFFIXES.search(name):
            return None
        beside = os.path.normpath(os.path.join(os.path.dirname(includer), name))
        return next(self._texts(name, [beside] if os.path.isfile(beside) else self._candidates(name)), None)
