"""Reads the headers that define the data which Python shares with the recorder and the gates."""

from __future__ import annotations

import ast
import ctypes
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

HEADERS = sorted(Path(__file__).parent.glob("*.h"))


def _parse(header: str) -> SimpleNamespace:
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    names: dict[str, Any] = {"uint8_t": ctypes.c_uint8, "uint32_t": ctypes.c_uint32, "uint64_t": ctypes.c_uint64}
    names.update((name, ast.literal_eval(value)) for name, value in re.findall(r"(\w+) = ([\w']+)", code))
    for body, name in re.findall(r"typedef struct {(.*?)} (\w+);", code, re.DOTALL):
        fields = [
            (field, names[kind] * names[length] if length else names[kind])
            for kind, field, length in re.findall(r"(\w+) (\w+)(?:\[(\w+)\])?;", body)
        ]
        # With no slots, a misspelt field is an error and not a new attribute.
        names[name] = type(name, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})
    return SimpleNamespace(**names)


#: The headers' constants, and their structs as ctypes structures, under their C names.
layout = _parse("".join(header.read_text() for header in HEADERS))
