"""Reads from a kernel's name what its pointers point to."""

from __future__ import annotations

import re

from ...binary.names import parameter_types
from ...model.sightings import Format

_POINTEES = {
    r"double[1-4]?|(?:\w+::)*complex<double>": Format.FLOAT64,
    r"float[1-4]?|(?:\w+::)*complex<float>": Format.FLOAT32,
    r"__nv_bfloat162?|c10::BFloat16|cutlass::bfloat16_t": Format.BFLOAT16,
    r"__half2?|c10::Half|cutlass::half_t": Format.FLOAT16,
    r"__nv_fp8(?:x[24])?_e4m3|c10::Float8_e4m3fn": Format.FLOAT8_E4M3FN,
    r"__nv_fp8(?:x[24])?_e5m2|c10::Float8_e5m2": Format.FLOAT8_E5M2,
    r"(?:unsigned )?int|u?int[1-4]": Format.INT32,
    r"(?:unsigned )?long(?: long)?": Format.INT64,
    r"void|(?:unsigned |signed )?char": Format.UNTYPED,
}
_QUALIFIER = re.compile(r" ?\b(?:const|volatile|restrict|__restrict)\b")


def pointee_formats(kernel: str) -> list[Format]:
    """Return a format for each parameter. CuPy spells out the arrays' types in the names of its own kernels."""
    if match := re.fullmatch(r"cupy_\w+?__(\w+)", kernel):
        return [Format.of(dtype) if dtype[-1:].isdigit() else Format.UNTYPED for dtype in match[1].split("_")]
    return [_format_behind(_QUALIFIER.sub("", type).strip()) for type in parameter_types(kernel)]


def _format_behind(type: str) -> Format:
    if not type.endswith("*"):
        return Format.UNTYPED
    return next((format for names, format in _POINTEES.items() if re.fullmatch(names, type[:-1])), Format.OTHER)
