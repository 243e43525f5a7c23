"""Find the source file that a log or a binary names, wherever it has moved."""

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
    """As one line for `set cudafault source`, in which a colon or any other odd byte of a name is written `%3A`."""
    return join_paths(map(os.path.abspath, folders))


def join_paths(paths: Iterable[str]) -> str:
    return os.pathsep.join(quote(os.fsencode(path)) for path in paths)


def split_folders(setting: str) -> list[str]:
    return [unquote(folder, errors="surrogateescape") for folder in setting.split(os.pathsep) if folder]


def _shared_tail(one: str, other: str) -> int:
    """How many of two paths' last parts are the same."""
    same = [a == b for a, b in zip(*(re.split(r"[\\/]+", path)[::-1] for path in (one, other)))]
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
    """`trees` are searched to any depth, and first. `folders` are only looked into."""

    def __init__(self, trees: Iterable[str] = (), folders: Iterable[str] = ()) -> None:
        self._trees, self._folders = list(trees), [*folders, "."]
        self._found: dict[tuple[str, int], Source | None] = {}
        self._unread: dict[str, str] = {}  # by the path that was asked for, why a file that fits it was not read
        self._too_wide: list[str] = []

    def get(self, path: str | None, size: int = 0, function: str = "", line: int | None = None) -> Source | None:
        """`size` is the file's size when it was compiled, if that was recorded. If not, `function` breaks a tie.

        `line` is one that it is known to have had.
        """
        if not path or not _SUFFIXES.search(path):
            return None
        if (path, size) not in self._found:
            self._found[path, size] = self._open(path, size, function)
        source = self._found[path, size]
        if source and line and not source.has_line(line):
            source.changed = True
        return source

    def supply(self, path: str, text: str) -> None:
        """Give the text of a file that no longer exists."""
        self._found[path, 0] = self._parsed(path, text)

    @cached_method
    def place_of(self, path: str) -> str | None:
        """x"""
        paths = set(map(os.path.abspath, self._candidates(path))) if _SUFFIXES.search(path) else set()
        return paths.pop() if len(paths) == 1 else None

    def is_obstructed(self, path: str) -> bool:
        """Whether `get` gave nothing because of a limit or a file that can't be read."""
        return path in self._unread or bool(self._too_wide)

    def why_missing(self, path: str) -> str:
        """Why `get` gave nothing, as a clause to follow "because"."""
        if not _SUFFIXES.search(path):
            return f"{path} is not named like a source file, and no other file is opened"
        if path in self._unread:
            return self._unread[path]
        if self._too_wide:
            return f"{path} is not in the first {_MAX_FOLDERS:,} folders of {self._too_wide[0]}; narrow --source"
        if self._trees:
            return f"{path} was not found, nor any {file_name(path)} under {' or '.join(self._trees)}"
        return f"{path} was not found; give its folder with --source"

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        """The source files in the trees, by name."""
        index: dict[str, list[str]] = {}
        for tree in self._trees:
            for path in [tree] if os.path.isfile(tree) else self._walk(tree):
                index.setdefault(os.path.basename(path), []).append(path)
        return index

    def _walk(self, tree: str) -> Iterator[str]:
        """Nearest first and through links, with each folder entered once."""
        queue, seen = [tree], {os.path.realpath(tree)}
        for number, folder in enumerate(queue):
            if number == _MAX_FOLDERS:
                self._too_wide.append(tree)
                return
            _, folders, names = next(os.walk(folder), ("", [], []))
            yield from (os.path.join(folder, name) for name in names if _SUFFIXES.search(name))
            for inner in (os.path.join(folder, name) for name in sorted(folders) if not name.startswith(".")):
                if (real := os.path.realpath(inner)) not in seen:
                    seen.add(real)
                    queue.append(inner)

    def _candidates(self, path: str) -> list[str]:
        parts = [part for part in re.split(r"[\\/]+", path) if part]
        moved = sorted(self._index.get(parts[-1], []), key=lambda found: -_shared_tail(found, path))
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
        in_trees = self._index.get(file_name(path), [])
        for first in sorted(self._candidates(path), key=lambda found: os.path.getsize(found) != size):
            namesakes = [one for one in in_trees if _shared_tail(one, path) == _shared_tail(first, path)]
            tied = namesakes[:_MAX_NAMESAKES] if first in namesakes and not size else [first]
            texts = dict(self._texts(path, list(filter(os.path.isfile, tied))))
            texts = {one: text for one, text in texts.items() if function in text} or texts
            for found, text in texts.items():
                source = copy.copy(self._parsed(found, text))  # what is known of it depends on who asks
                plain = len(text.encode())  # a checkout may have changed only the line ends
                source.changed = size not in (0, os.path.getsize(found), plain, plain + text.count("\n"))
                source.has_namesake = len(set(texts.values())) > 1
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
