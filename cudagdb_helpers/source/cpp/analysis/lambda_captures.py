"""Finds the variables that a C++ lambda captures by value."""

from __future__ import annotations

from typing import Iterator

from ...tree import Declared
from ..syntax.expressions import UNEVALUATED, parse
from ..syntax.statements import CodeText, Statement, StatementKind
from ..syntax.tokens import is_name
from .symbols import Catalog
from .variables import Local, Locals


def captured(code: CodeText, variables: Locals, at: int, catalog: Catalog) -> list[Declared] | None:
    """Return the captures in closure order (as listed, then by first use), or None unless all are typed copies."""
    inner = copying_lambda(code, at)
    if inner is None:
        return None
    captures: dict[str, Declared | None] = {}
    for use in _evaluated(code, inner):
        name = code.text(use)
        if is_name(name) and name not in captures and use in code.uses(name):
            local = variables.find(name, use)
            if not local.is_outer and local.scope.start < inner.first:
                captures[name] = _with_type(code, local, catalog)
    return [declared for declared in captures.values() if declared] if all(captures.values()) else None


def _evaluated(code: CodeText, inner: Statement) -> Iterator[int]:
    """Yield a lambda's token positions, skipping `sizeof(...)` and its like, which capture nothing."""
    at = inner.first
    while at < inner.end:
        yield at
        at = code.after(at + 1) if code.text(at) in UNEVALUATED and code.text(at + 1) == "(" else at + 1


def copying_lambda(code: CodeText, at: int) -> Statement | None:
    """Return the lambda around a token, if the host makes it for the GPU and it captures only by value."""
    inner = next((outer for outer in code.root.path(at) if outer.kind is StatementKind.LAMBDA), None)
    if inner is None or code.is_doubtful(inner.first, inner.end) or code.hides_text(inner):
        return None
    specifiers = code.words(inner.first, inner.body.first) if inner.body else []
    if "__device__" not in specifiers or "mutable" in specifiers:
        return None  # it is made on the GPU and is no kernel parameter, or it may change its copies
    listed = code.words(inner.first + 1, code.after(inner.first) - 1)
    return None if "&" in listed or "this" in listed or "=" in listed[1:] else inner


def _with_type(code: CodeText, local: Local, catalog: Catalog) -> Declared | None:
    declared, span = local.declared, local.initializer
    if not declared or not local.is_understood:
        return None
    if "auto" not in declared.type.split():
        return declared._replace(type=declared.type.replace("&", ""))
    value = parse(code.all[span.start : span.stop]) if span else None
    if value is None or value.kind not in ("call", "cast"):
        return None
    type = value.label if value.kind == "cast" else catalog.return_type(value.label)
    return declared._replace(type=type.replace("&", "")) if type else None
