"""Function names: shortening them, comparing them, and telling the user's from a library's."""

from __future__ import annotations

import ctypes
import re
from functools import lru_cache

_LIBRARY_FUNCTION = re.compile(
    r"(?:thrust|cub|cuda|std|cooperative_groups|nvcuda|__gnu_cxx)::|__(?!main__|nv_dl_|nv_hdl_)[a-z]\w*$"
    r"|atomic(?:Add|Sub|Exch|Min|Max|Inc|Dec|CAS|And|Or|Xor)\w*$"
)
_LIBRARY_PATH = re.compile(
    r"/usr/include/|/targets/[\w-]+/include/|CUDA[\\/]v[\d.]+[\\/]|/(?:thrust|cub|cccl)/"
    r"|(?:/(?:usr/local|usr/lib|opt)/cuda|/cuda[-/][\d.]+|/cuda(?=/bin/))/(?:bin/\.\./)?include/"
    r"|/(?:site|dist)-packages/(?:triton|numba|numba_cuda|cupy|torch)/"
    r"|(?:^|[\\/])(?:sm_\d+_\w+|device_(?:atomic_)?functions|cuda_(?:fp|bf)\d+|vector_functions|math_functions)\.h(?:pp)?$"
)
_TRANSLATION_UNIT = re.compile(r"(?:_INTERNAL_\w+|tmpxft_\w+|_GLOBAL__N_\w+|<unnamed>|\(anonymous namespace\))::")
_OPERATOR = re.compile(r"operator ?(?:\(\)|\[\]|[-+*/<>=!&|^%]+)")


def _outside_brackets(name: str) -> str:
    """The name without what is in brackets. A NUL marks where each parameter list was."""
    kept, depth = "", 0
    for character in name:
        if character in "<[({":
            kept += "\0" * (character == "(" and not depth)
            depth += 1
        elif character in ">])}":
            depth = max(0, depth - 1)
        elif not depth:
            kept += character
    return kept


def _demangled_path(name: str) -> str:
    """The identifiers at the head of an Itanium name, which is all that display and matching need."""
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
    """By the C++ runtime. A name that it can't read comes back as it is."""
    name = name.rsplit("$", 1)[-1] if name.startswith("$") else name  # a callee in its kernel's section
    try:
        convert, free = _runtime()["__cxa_demangle"], _runtime()["free"]
    except (OSError, AttributeError):
        return name
    convert.restype = ctypes.c_void_p
    text = convert(name.encode(errors="replace"), None, None, None) if name.startswith("_Z") else None
    if text:
        name = ctypes.string_at(text).decode(errors="replace")
        free(ctypes.c_void_p(text))
    return name


@lru_cache(maxsize=1)
def _runtime() -> ctypes.CDLL:
    return ctypes.CDLL("libstdc++.so.6")


def short_name(name: str | None) -> str:
    """`void ns::f<T, 4>(T *)` is `ns::f`."""
    if not name:
        return "an unknown function"
    name = name.rsplit("$", 1)[-1] if name.startswith("$") else name
    name = _TRANSLATION_UNIT.sub("", _demangled_path(name) if name.startswith("_Z") else name)
    operators = _OPERATOR.findall(name)
    head, is_operator, _ = (
        _outside_brackets(_OPERATOR.sub("\x01", name[:4096])).rpartition("\x01") if operators else ("", "", "")
    )
    if is_operator:  # also a lambda's, whose scope has a parameter list and no name
        scopes = re.sub(r"\0(?: const)?", "", head).replace("::::", "::lambda::").split()
        short = "".join(scopes[-1:]) * head.endswith(":") + operators[-1].replace(" ", "")
    else:
        short = "".join(_outside_brackets(name[:4096]).split("\0")[0].split()[-1:]).lstrip("*&") or name
    scopes = re.sub(r"^__main__::|(?<=::)(?:THRUST|CUB)_\w+::", "", short).split("::")
    return "::".join(scopes if len(scopes) <= 3 else [scopes[0], "...", *scopes[-2:]])[:200]


def identifier(name: str | None) -> str:
    """The name without its scopes: the part that every spelling of it shares."""
    return short_name(name).rsplit("::", 1)[-1]


def stem(name: str | None) -> str:
    """A part of the name that its mangled form spells out, which an operator's own name is not."""
    parts = short_name(name).split("::")
    return next((part for part in reversed(parts) if part.isidentifier() and part != "lambda"), parts[-1])


def is_library(function: str | None, file: str | None) -> bool:
    if file and _LIBRARY_PATH.search(file):
        return True
    return bool(
        function and not (file or "").endswith((".cu", ".py")) and _LIBRARY_FUNCTION.match(short_name(function))
    )
