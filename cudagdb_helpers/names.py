"""Function names: shortening them, comparing them, and telling the user's from a library's."""

from __future__ import annotations

import re

_LIBRARY_FUNCTION = re.compile(
    r"(?:thrust|cub|cuda|std|cooperative_groups|nvcuda|__gnu_cxx)::|__(?!main__|nv_dl_|nv_hdl_)[a-z]\w*$"
    r"|atomic(?:Add|Sub|Exch|Min|Max|Inc|Dec|CAS|And|Or|Xor)\w*$"
)
_LIBRARY_PATH = re.compile(
    r"/usr/include/|/targets/[\w-]+/include/|/cuda(?:-[\d.]+)?/(?:bin/\.\./)?include/|CUDA[\\/]v[\d.]+[\\/]|/(?:thrust|cub|cccl)/"
    r"|/(?:site|dist)-packages/(?:triton|numba|numba_cuda|cupy|torch)/"
    r"|(?:^|[\\/])(?:sm_\d+_\w+|device_(?:atomic_)?functions|cuda_(?:fp|bf)\d+|vector_functions|math_functions)\.h(?:pp)?$"
)
_TRANSLATION_UNIT = re.compile(r"(?:_INTERNAL_\w+|tmpxft_\w+|_GLOBAL__N_\w+|<unnamed>|\(anonymous namespace\))::")
_OPERATOR = re.compile(r"operator ?(?:\(\)|\[\]|[-+*/<>=!&|^%]+)")


def _outside_brackets(name: str) -> str:
    kept: list[str] = []
    depth = 0
    for character in name:
        if character in "<[(":
            if character == "(" and not depth and not "".join(kept[-1:]).endswith(":"):
                kept.append("\0")
            depth += 1
        elif character in ">])":
            depth = max(0, depth - 1)
        elif not depth:
            kept.append(character)
    return "".join(kept)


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


def short_name(name: str | None) -> str:
    """`void ns::f<T, 4>(T *)` is `ns::f`."""
    if not name:
        return "an unknown function"
    name = name.rsplit("$", 1)[-1] if name.startswith("$") else name  # a callee in its kernel's section
    name = _TRANSLATION_UNIT.sub("", _demangled_path(name) if name.startswith("_Z") else name)
    operator = _OPERATOR.search(name)
    words = _outside_brackets(_OPERATOR.sub("operator", name)).split("\0")[0].split()
    short = words[-1].lstrip("*&") if words else name
    short = short.replace("operator", operator[0]) if operator and short.endswith("operator") else short
    return re.sub(r"^__main__::|(?<=::)(?:THRUST|CUB)_\w+_NS::", "", short)[:200]


def identifier(name: str | None) -> str:
    """The name without its scopes: the part that every spelling of it shares."""
    return short_name(name).rsplit("::", 1)[-1]


def is_library(function: str | None, file: str | None) -> bool:
    return bool(file and _LIBRARY_PATH.search(file) or function and _LIBRARY_FUNCTION.match(short_name(function)))
