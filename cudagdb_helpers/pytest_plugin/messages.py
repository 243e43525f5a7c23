"""Defines what the supervisor and a worker send each other."""

from typing import Any, NamedTuple

import pytest


def key_of(item: pytest.Item) -> str:
    """Return a name for a test that both processes give it. xdist changes a test's id in its own workers."""
    return "::".join(node.name for node in item.listchain()[1:])


class Request(NamedTuple):
    test: str
    following: str | None  #: the fixtures that this one needs are kept


class Warned(NamedTuple):
    message: str
    category: str
    file: str
    line: int


class Answer(NamedTuple):
    """Says how a test went. A first one with no reports says that the tests have been collected."""

    reports: list[dict[str, Any]]
    warnings: list[Warned]
    free_bytes: int = 0  #: on the GPU, or 0 if that is unknown
    exit: tuple[str, int | None] | None = None  #: the reason and the status, if the test has called `pytest.exit`
    should_stop: str | bool = False  #: the session's, which a test or a plugin may set
