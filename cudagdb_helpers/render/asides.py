"""Keeps one screen about the bug, by leaving out the sentences that only say how the answer was worked out.

A result has every sentence in its place, and lists those ones under `asides`. So a saved one can be shown both ways.
"""

from __future__ import annotations

from typing import Any, Iterator, TypeVar

from .words import Aside

T = TypeVar("T")


def asides_in(part: object) -> Iterator[Aside]:
    if isinstance(part, Aside):
        yield part
    elif isinstance(part, (dict, list)):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from asides_in(inner)


def concise(result: T) -> T:
    """Return a result without its asides. A command's answer that has none comes back as it is."""
    asides = result.get("asides") if isinstance(result, dict) else None
    return _without(result, set(asides)) if asides else result


def _without(part: Any, asides: set[str]) -> Any:
    def is_aside(value: object) -> bool:
        text = value.get("message") if isinstance(value, dict) else value
        return isinstance(text, str) and text in asides

    if isinstance(part, list):
        return [_without(inner, asides) for inner in part if not is_aside(inner)]
    if isinstance(part, dict):
        return {key: None if is_aside(inner) else _without(inner, asides) for key, inner in part.items()}
    return part
