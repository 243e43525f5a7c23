"""Leads a section's paths to its gates and back, by moving instructions and branches.

When cuda-gdb suspends the GPU, it takes every warp that is one instruction past a breakpoint to have hit it, and moves
that warp back. A warp that has run a copy of the site, or branched past it, would then run the site when it goes on.
Unless that is harmless, such warps are led around the instruction after the site too.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from ...binary import elf
from ...binary.cubin import Cubin
from ...model.errors import UnavailableError, tolerated
from .. import encode
from ..encode import Encoded
from ..instruction import SIZE, Instruction
from ..listing import disassemble, disassemble_section
from ..patch import CodePatch
from .scratch import Lender

_LOW_WORD, _HIGH_WORD = 0x38, 0x39  # relocation types
_IMMOVABLE = frozenset("CALL RET BRX BRXU JMP JMX LEPC BPT".split())
_CONVERGING = ("BSYNC", "WARPSYNC")  # a warp's lanes meet at these, so each must stay in one place


class GatedSection(CodePatch):
    """Moves a section's instructions out of the way of its gates, and checks the result by disassembling it."""

    def __init__(self, cubin: Cubin, section: int, register_count: int) -> None:
        super().__init__(cubin, section)
        self.listing = disassemble_section(cubin, section)
        self.code = [Encoded(bits, str(original)) for (bits, _), original in zip(self.code, self.listing)]
        self.copies: dict[int, int] = {}  #: the original offset of each copied instruction, by the copy's offset
        self.exits: dict[int, list[int]] = {}  #: the NOP that ends each way out of a gate, by the gate's offset
        self._relocated = {entry.offset // SIZE * SIZE for entry in cubin.elf.relocations(section)}
        self._sites: list[int] = []
        self._originals: dict[int, Encoded] = {}  # of the sites that have been replaced
        self._table_loads: list[int] = []
        self._stack_since = 0  # a kernel has no stack pointer up to this offset
        self._branches_to: dict[int | None, list[int]] = defaultdict(list)  # the places of the branches, by target
        for branch in (op for op in self.listing if op.opcode == "BRA"):
            self._branches_to[branch.target].append(branch.offset // SIZE)
        self.lender = Lender(self.listing, [bits for bits, _ in self.code], register_count)

    def await_stack_pointer(self) -> None:
        """Let gates wait for a kernel's load of its stack pointer, which nothing does if the kernel has no stack."""
        first = next((op for op in self.listing if "R1" in op.results), None)
        if first is None or not first.operands[-1].startswith("c[0x0]"):
            raise UnavailableError("the kernel was written with no stack pointer")
        self._stack_since = first.offset
        if first.opcode == "LDC":
            bits, text = self.code[first.offset // SIZE]
            self.code[first.offset // SIZE] = Encoded(encode.scoreboarded(bits), text)

    def can_be_replaced(self, op: Instruction) -> bool:
        """Return whether code that borrows registers can be put in this instruction's place."""
        if op.offset <= self._stack_since or not self._is_movable(op) or op.offset in self._collective:
            return False
        with tolerated(UnavailableError):
            return not (op.predicate or "").lstrip("!").startswith("U") and bool(self.lender.pairs(op, ()))
        return False

    def can_be_diverted(self, op: Instruction) -> bool:
        """Return whether a gate fits before this instruction, on every path to it."""
        if not self.can_be_replaced(op) or op.opcode in ("BRA", *_CONVERGING) or op is self.listing[-1]:
            return False
        before, after = self.listing[op.offset // SIZE - 1], self.listing[op.offset // SIZE + 1]
        is_entry = op.offset in self._entries
        return not is_entry and self._is_movable(after) and (self._is_movable(before) or not before.falls_through)

    @cached_property
    def _entries(self) -> set[int]:
        return self.cubin.entries(self.section)

    @cached_property
    def _collective(self) -> set[int]:
        """Return the offsets in the sequences that a warp must run with nothing else between."""
        offsets: set[int] = set()
        is_inside = False
        for op in self.listing:
            is_inside = is_inside or "COLLECTIVE" in op.modifiers
            offsets.update([op.offset] if is_inside else ())
            is_inside = is_inside and op.opcode != "ENDCOLLECTIVE"
        return offsets

    def divert(self, site: Instruction) -> None:
        """Make every path to the site lead to whatever is emitted next."""
        before = self.listing[site.offset // SIZE - 1]
        if not site.offset or site.opcode == "BRA" or not self._is_movable(site):
            raise UnavailableError(f"`{site}` can't be copied")
        if before.falls_through and before.offset not in self._sites:
            if not self._is_movable(before):
                raise UnavailableError(f"`{before}`, just before the access, can't be moved")
            self._move(before)
        self._retarget(site.offset, self.end)
        self._sites.append(site.offset)

    def replace(self, site: Instruction) -> None:
        """Make a site a branch to whatever is emitted next, which must do the site's work and then `rejoin_after`."""
        if not site.offset or not self._is_movable(site):
            raise UnavailableError(f"`{site}` can't be moved")
        self._originals[site.offset] = self.code[site.offset // SIZE]
        self._branch_from(site.offset, self.end)
        self.emit(encode.NOP)  # the result of a matrix instruction may still be on its way

    def rejoin_after(self, site: Instruction) -> None:
        self.branch(site.offset + SIZE)

    def emit_redirected(self, site: Instruction, register: int) -> None:
        """Emit a copy of an arithmetic instruction whose result goes to another register."""
        bits = encode.redirected(self._originals.get(site.offset, self.code[site.offset // SIZE]).bits, register)
        bits = encode.scoreboarded(bits) if self.lender.is_awaited_later(site) else bits
        self.emit(Encoded(encode.displaced(bits), str(replace(site, operands=(f"R{register}", *site.operands[1:])))))

    def keep_clear_of_sites(self) -> None:
        """Keep warps that didn't hit a site's breakpoint off the next instruction. Call it when all gates are in."""
        for site in (self.listing[offset // SIZE] for offset in self._sites if offset + SIZE not in self._sites):
            after = Instruction.parse(site.offset + SIZE, self.code[site.offset // SIZE + 1].text)
            can_be_skipped = len(self._branches_to[after.offset]) > 1  # one is the way back from its gate
            if can_be_skipped or not site.is_repeatable:
                self._bypass(after)

    def _bypass(self, original: Instruction) -> None:
        """Send the branches to an instruction through a copy of it, or move it if it must stay in one place."""
        if not self._is_movable(original):
            raise UnavailableError(f"`{original}`, just after the access, can't be moved")
        copy = self.end
        if original.opcode in _CONVERGING:
            self._move(original)
        else:
            self.emit_copy(original)
        if original.falls_through:
            self.rejoin(original.offset + SIZE)
        self._retarget(original.offset, copy)

    def _is_movable(self, op: Instruction) -> bool:
        return not (op.opcode in _IMMOVABLE or "COLLECTIVE" in op.modifiers or op.offset in self._relocated)

    def _move(self, original: Instruction) -> None:
        """Emit a copy of an instruction, and put a branch to it in its place."""
        copy = self.end
        self.emit_copy(original)
        self._branch_from(original.offset, copy)

    def _branch_from(self, offset: int, to: int) -> None:
        n = offset // SIZE
        self.code[n] = encode.branch(offset, to, self.architecture)
        if n:
            self.code[n - 1] = self.code[n - 1]._replace(bits=encode.without_reuse(self.code[n - 1].bits))

    def _retarget(self, old: int, new: int) -> None:
        for n in self._branches_to[old]:
            bits, text = self.code[n]
            if text.endswith(f" {old:#x}"):  # else it has been moved
                bits = encode.retargeted(bits, n * SIZE, new, self.architecture)
                self.code[n] = Encoded(bits, f"{text.rsplit(' ', 1)[0]} {new:#x}")

    def emit_copy(self, original: Instruction) -> None:
        bits, text = self._originals.get(original.offset, self.code[original.offset // SIZE])
        target = Instruction.parse(0, text).target
        if target is not None:
            bits = encode.retargeted(bits, self.end, target, self.architecture)
            self._branches_to[target].append(len(self.code))
        elif original.opcode == "BSSY":
            bits = encode.moved_sync_point(bits, self.end - original.offset)
        self.copies[self.end] = original.offset
        self.emit(Encoded(encode.displaced(bits), text))

    def rejoin(self, offset: int) -> None:
        """Emit a branch back into the kernel, which goes to the gate instead if that place is given one."""
        self._branches_to[offset].append(len(self.code))
        self.branch(offset)

    def emit_table_address(self, pair: int) -> None:
        """Emit two moves, whose values the driver fills in when it loads the module."""
        self._table_loads.append(self.end)
        self.emit(encode.move(pair, 0), encode.move(pair + 1, 0))

    def write_checked(self, image: elf.Elf, table_symbol: int) -> None:
        """Store the code and its relocations, or raise UnavailableError if nvdisasm reads other than what was meant."""
        self.write(image)
        for actual, (_, meant) in zip(disassemble(image.data(self.section), self.architecture), self.code):
            if str(actual) != meant:
                raise UnavailableError(f"the patch disassembles to `{actual}` where `{meant}` was meant")
        name = ".rela" + image.name(self.section)
        relocations = image.find(name)
        if relocations is None:
            symbols = image.find(".symtab") or 0
            relocations = image.add_section(name, elf.Section(0, elf.RELA, 0x40, 0, 0, 0, symbols, self.section, 8, 24))
        for at in self._table_loads:
            for offset, kind in ((at, _LOW_WORD), (at + SIZE, _HIGH_WORD)):
                image.grow(relocations, struct.pack("<QIIq", offset, kind, table_symbol, 0))
