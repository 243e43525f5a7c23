"""Turns a cubin as the driver has loaded it, which is all that a debugger has, into one that can be loaded again."""

from __future__ import annotations

import struct
from typing import Mapping

from . import elf
from .cubin import Cubin

_ALIGNMENT = 256
_VALUE_IN_SYMBOL = 8


def unloaded(cubin: Cubin, values: Mapping[int, bytes]) -> Cubin:
    """Return the module with offsets in place of addresses. `values` has the variables' bytes, by their addresses.

    The driver gives each `__device__` variable an address of its own, so those get new places in their sections.
    """
    image = elf.Elf(cubin.image)
    variables = {symbol.number for symbol in cubin.variables()}
    for symbol in (symbol for symbol in cubin.symbols if 0 < symbol.section < len(image.sections)):
        section = image.sections[symbol.section]
        if symbol.number in variables:
            offset = _append(image, symbol.section, values.get(symbol.value) or bytes(symbol.size))
        else:
            placed = (s.value for s in cubin.symbols if s.section == symbol.section and s.value > section.size)
            offset = max(symbol.value - (section.address or min(placed, default=0)), 0)
        at = symbol.number * elf.SYMBOL.size + _VALUE_IN_SYMBOL
        image.write(image.find(".symtab") or 0, at, struct.pack("<Q", offset))
    for section in image.sections:
        section.address = 0
    return Cubin(image.to_bytes())


def _append(image: elf.Elf, number: int, data: bytes) -> int:
    section = image.sections[number]
    padding = -section.size % _ALIGNMENT
    if section.kind != elf.NOBITS:
        return image.grow(number, bytes(padding) + data) + padding
    section.size += padding + len(data)
    return section.size - len(data)
