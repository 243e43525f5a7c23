"""Demangles, shortens and compares function names."""

from __future__ import annotations

import ctypes
import re
from functools import lru_cache

_TRANSLATION_UNIT = re.compile(r"(?:_INTERNAL_\w+|tmpxft_\w+|_GLOBAL__N_\w+|<unnamed>|\(anonymous namespace\))::")
_OPERATOR = re.compile(r"\boperator(?: ?(?:\(\)|\[\]|[-+*/<>=!&|^%]+)| [A-Za-z_][\w *&]*(?=\(|$))")


def _outside_brackets(name: str) -> str:
    """Return the name without what is in brackets. A NUL marks where each parameter list was."""
    kept, depth = "", 0
    for character in name:
        if character in "<[({":
            kept += "\0" if character == "(" and not depth else ""
            depth += 1
        elif character in ">])}":
            depth = max(0, depth - 1)
        elif not depth:
            kept += character
    return kept


def _demangled_path(name: str) -> str:
    """Return the identifiers at the head of an Itanium name, which is all that display and matching need."""
    match = re.match(r"_ZZ?L?(N?)K?", name)
    assert match
    parts, at = [], match.end()
    while length := re.match(r"L?(\d{1,4})", name[at : at + 6]):
        at += length.end() + int(length[1])
        parts.append(name[at - int(length[1]) : at])
        if not match[1]:
            break
    return "::".join(parts) or name


@lru_cache(maxsize=8192)
def demangle(name: str) -> str:
    """Demangle a name with the C++ runtime. A name that it can't read comes back as it is."""
    name = name.rsplit("$", 1)[-1] if name.startswith("$") else name  # a callee in its kernel's section
    try:
        runtime = ctypes.CDLL("libstdc++.so.6")
        convert, free = runtime["__cxa_demangle"], runtime["free"]
    except (OSError, AttributeError):
        return name
    convert.restype = ctypes.c_void_p
    text = convert(name.encode(errors="replace"), None, None, None) if name.startswith("_Z") else None
    if text:
        name = ctypes.string_at(text).decode(errors="replace")
        free(ctypes.c_void_p(text))
    return name


def short_name(name: str | None) -> str:
    """Return a name without its types and arguments, so that `void ns::f<T, 4>(T *)` becomes `ns::f`."""
    if not name:
        return "an unknown function"
    name = name.rsplit("$", 1)[-1] if name.startswith("$") else name
    name = _TRANSLATION_UNIT.sub("", _demangled_path(name) if name.startswith("_Z") else name)
    operators = _OPERATOR.findall(name)
    marked = _outside_brackets(_OPERATOR.sub("\x01", name[:4096])) if operators else ""
    head, is_operator, _ = marked.rpartition("\x01")
    if is_operator:  # also a lambda's, whose scope has a parameter list and no name
        scopes = re.sub(r"\0(?: const)?", "", head).replace("::::", "::lambda::").split()
        short = (scopes[-1] if head.endswith(":") else "") + re.sub(r" (?!\w)", "", operators[-1])
    else:
        short = "".join(_outside_brackets(name[:4096]).split("\0")[0].split()[-1:]).lstrip("*&") or name
    scopes = re.sub(r"^__main__::|(?<=::)(?:THRUST|CUB)_\w+::", "", short).split("::")
    return "::".join(scopes if len(scopes) <= 3 else [scopes[0], "...", *scopes[-2:]])[:200]


def identifier(name: str | None) -> str:
    """Return the name without its scopes, which is the part that every spelling of it shares."""
    return short_name(name).rsplit("::", 1)[-1]


def stem(name: str | None) -> str:
    """Return the innermost part of the name that its mangled form spells out, which an operator's own name is not."""
    parts = short_name(name).split("::")
    return next((part for part in reversed(parts) if part.isidentifier() and part != "lambda"), parts[-1])


def parameter_types(name: str | None) -> list[str]:
    """Return the parameter types that a mangled name spells out. A C name has none."""
    return list(_last_list(demangle(name or ""), ")"))


def template_arguments(type: str) -> list[str]:
    return list(_last_list(type, ">"))


@lru_cache(maxsize=256)
def _last_list(text: str, closing: str) -> tuple[str, ...]:
    """Return the comma-separated items in the brackets at the end of a text."""
    types, depth = [""], 0
    for character in reversed(text[:-1]) if text.endswith(closing) else ():
        depth += (character in ">)]}") - (character in "<([{")
        if depth < 0:
            return tuple(type.strip() for type in reversed(types) if type)
        if character == "," and not depth:
            types.append("")
        else:
            types[-1] = character + types[-1]
    return ()


def file_name(path: str) -> str:
    return re.split(r"[\\/]", path)[-1]
