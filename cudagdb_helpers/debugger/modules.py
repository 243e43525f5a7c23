"""The GPU modules that cuda-gdb has loaded. It keeps each as a cubin in a temporary file."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Iterator

import gdb

from ..diagnosis.snapshot import Code
from ..errors import UnavailableError
from ..reports.model import Record
from ..sass import binutils
from ..sass.cubin import Cubin
from ..sass.flow import Flow
from ..sass.gate import TABLE_SYMBOL

_cubins: dict[gdb.Objfile, Cubin] = {}
_codes: dict[tuple[Cubin, int], Code] = {}


class Ungated:
    """What a gated module was before. Analysis uses this, so the gate never shows."""

    known: list[Ungated] = []  # noqa: RUF012

    def __init__(
        self, cubin: Cubin, record: Record, sites: list[tuple[int, int]], copies: dict[tuple[int, int], int]
    ) -> None:
        self.cubin, self.record, self.sites, self.copies = cubin, record, sites, copies
        self.known.append(self)

    @classmethod
    def of(cls, loaded: Cubin) -> Ungated | None:
        if table_address(loaded) is None:
            return None
        names = [function.name for function in loaded.functions]
        return next((old for old in reversed(cls.known) if [f.name for f in old.cubin.functions] == names), None)


def table_address(cubin: Cubin) -> int | None:
    return next((symbol.value for symbol in cubin.symbols[-1:] if symbol.name == TABLE_SYMBOL), None)


def is_module(objfile: gdb.Objfile) -> bool:
    return objfile.is_valid() and os.path.basename(objfile.filename or "").startswith("elf.")


def cubin_of(objfile: gdb.Objfile) -> Cubin | None:
    """With lazy loading, a function has address 0 until it is loaded; then cuda-gdb makes a new objfile."""
    if objfile not in _cubins and is_module(objfile):
        for stale in [old for old in _cubins if not old.is_valid()]:
            del _cubins[stale]
        with contextlib.suppress(OSError, UnavailableError):
            _cubins[objfile] = Cubin(Path(objfile.filename or "").read_bytes())
    return _cubins.get(objfile)


def loaded() -> Iterator[Cubin]:
    for objfile in reversed(gdb.objfiles()):
        if cubin := cubin_of(objfile):
            yield cubin


def forget() -> None:
    _cubins.clear()
    _codes.clear()
    Ungated.known.clear()


def place(pc: int) -> tuple[Cubin, int, int]:
    """The module, section and offset of an address."""
    for cubin in loaded():
        if (section := cubin.section_at(pc)) is not None:
            return cubin, section, pc - cubin.base(section)
    raise UnavailableError(f"no loaded GPU module holds {pc:#x}")


def outside_gate(pc: int) -> int | None:
    """An address as the unpatched program has it. None for the gate's own instructions."""
    try:
        cubin, section, offset = place(pc)
    except UnavailableError:
        return pc
    old = Ungated.of(cubin)
    if old is None or offset < old.cubin.elf.sections[section].size:
        return pc
    return pc - offset + old.copies[section, offset] if (section, offset) in old.copies else None


def code_at(pc: int) -> Code:
    cubin, section, _ = place(pc)
    if (cubin, section) not in _codes:
        old = Ungated.of(cubin)
        listing = binutils.disassemble((old.cubin if old else cubin).elf.data(section), cubin.architecture)
        _codes[cubin, section] = Code(cubin, section, Flow(listing))
    return _codes[cubin, section]
