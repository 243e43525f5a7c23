"""Reads the GPU modules that cuda-gdb has loaded, each of which it keeps as a cubin in a temporary file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterator, Mapping

import gdb

from ...binary.cubin import Cubin
from ...diagnosis.stop.target import Patch
from ...diagnosis.variables.snapshot import Code
from ...model.errors import UnavailableError, tolerated
from ...sass.flow import Flow
from ...sass.listing import disassemble


def is_module(objfile: gdb.Objfile) -> bool:
    return objfile.is_valid() and os.path.basename(objfile.filename or "").startswith("elf.")


class Modules:
    """Reads each module when it is first needed, and keeps it for as long as its objfile."""

    def __init__(self, patches: Mapping[str, Patch]) -> None:
        self._patches = patches
        self._cubins: dict[gdb.Objfile, Cubin] = {}
        self._codes: dict[tuple[Cubin, int], Code] = {}

    def cubin_of(self, objfile: gdb.Objfile) -> Cubin | None:
        """Return an objfile's cubin. A lazily loaded function has address 0 here, and later gets a new objfile."""
        if objfile not in self._cubins and is_module(objfile):
            with tolerated(OSError, UnavailableError):
                self._cubins[objfile] = Cubin(Path(objfile.filename or "").read_bytes())
        return self._cubins.get(objfile)

    def known(self) -> list[Cubin]:
        """Return the modules that have been read, the newest first."""
        self._cubins = {objfile: cubin for objfile, cubin in self._cubins.items() if objfile.is_valid()}
        return list(self._cubins.values())[::-1]

    def _all(self) -> Iterator[Cubin]:
        yield from self.known()
        unread = [objfile for objfile in reversed(gdb.objfiles()) if objfile not in self._cubins]
        yield from filter(None, map(self.cubin_of, unread))

    def patch_of(self, cubin: Cubin) -> Patch | None:
        """Return a gated module's patch. It is recognised by its last symbol, the table, whose name is unique."""
        return self._patches.get(cubin.symbols[-1].name) if cubin.symbols else None

    def tables(self) -> list[int]:
        return [cubin.symbols[-1].value for cubin in self.known() if self.patch_of(cubin) and cubin.symbols[-1].value]

    def place(self, pc: int) -> tuple[Cubin, int, int]:
        """Return the module, section and offset of an address."""
        for cubin in self._all():
            if (section := cubin.section_at(pc)) is not None:
                return cubin, section, pc - cubin.base(section)
        raise UnavailableError(f"no loaded GPU module holds {pc:#x}")

    def outside_gate(self, pc: int) -> int | None:
        """Return the address as the unpatched program has it, or None for one of a gate's own instructions."""
        with tolerated(UnavailableError):
            cubin, section, offset = self.place(pc)
            patch = self.patch_of(cubin)
            if patch and offset >= patch.original.elf.sections[section].size:
                original = patch.gated.copies.get((section, offset))
                return None if original is None else pc - offset + original
        return pc

    def exits_of_gate(self, pc: int) -> list[int]:
        """Return the addresses at which a warp leaves the gate that starts here, or none if no gate does."""
        cubin, section, offset = self.place(pc)
        patch = self.patch_of(cubin)
        return [pc - offset + end for end in patch.gated.exits.get((section, offset), ())] if patch else []

    def code_at(self, pc: int) -> Code:
        cubin, section, _ = self.place(pc)
        if (cubin, section) not in self._codes:
            patch = self.patch_of(cubin)
            listing = disassemble((patch.original if patch else cubin).elf.data(section), cubin.architecture)
            self._codes[cubin, section] = Code(cubin, section, Flow(listing))
        return self._codes[cubin, section]
