"""Put a gate in front of an instruction, so that only suspect warps ever reach it.

The instruction before the site becomes a branch to new code at the end of the section. That code
sends a warp back to the site if the watched thread is about to use an address outside a table of
harmless ranges. Every other warp runs a copy of the site and rejoins after it. An ordinary
breakpoint on the site is therefore hit only when it matters, and without a breakpoint both paths do
what the original did. Branches are decided by vote, so a warp never diverges in the gate.
"""

from __future__ import annotations

import struct
from typing import Iterable, NamedTuple, Sequence

from ..errors import UnavailableError
from . import binutils, elf, encode
from .cubin import Cubin
from .encode import NOT, PT, RZ, Encoded
from .instruction import SIZE, Access, Instruction, following

TABLE_SYMBOL = "__cudafault_table"
TABLE_RANGES = 62
FULL_MASK = (1 << 64) - 1
_TABLE_SIZE = 16 * (TABLE_RANGES + 2)
_EXECUTABLE = 2
_SCRATCH = 7
_RESERVED = 2  # the hardware keeps a thread's two highest registers
_ARCHITECTURES = range(75, 122)
_LOW_WORD, _HIGH_WORD = 0x38, 0x39  # relocation types
_IMMOVABLE = frozenset("CALL RET BRX JMP JMX LEPC BPT".split())


class Watch(NamedTuple):
    block: Sequence[int]
    thread: Sequence[int]
    mask: int  #: the address bits that are looked up in the table
    space: str | None


class Gated(NamedTuple):
    image: bytes
    copies: dict[tuple[int, int], int]  #: (section, offset of a displaced instruction) -> its original offset


def table(harmless: Iterable[tuple[int, int]], everyone: bool) -> bytes:
    """The table's contents: half-open ranges, and whether all threads are watched or only the one."""
    rows = [(int(everyone), 0), *list(harmless)[:TABLE_RANGES], (0, 0)]
    return b"".join(struct.pack("<QQ", *row) for row in rows)


def add_gates(cubin: Cubin, sites: Sequence[tuple[int, int]], watch: Watch) -> Gated:
    """Gate each (section, offset). Raises UnavailableError, with the reason, where that isn't safe."""
    if cubin.architecture not in _ARCHITECTURES:
        raise UnavailableError(f"gates are not implemented for sm_{cubin.architecture}")
    if cubin.image[16] != _EXECUTABLE:
        raise UnavailableError("the module is linked only as it loads")
    image = elf.Elf(cubin.image)
    sections = sorted({section for section, _ in sites})
    scratch = _claim_registers(cubin, image, sections)
    symbol, copies = _add_table(image), {}
    for section in sections:
        patch = _Patch(cubin, section, scratch, watch)
        for offset in sorted(offset for home, offset in sites if home == section):
            patch.gate(offset)
        patch.apply(image, symbol)
        copies.update({(section, copy): original for copy, original in patch.copies.items()})
    return Gated(image.to_bytes(), copies)


def _claim_registers(cubin: Cubin, image: elf.Elf, sections: list[int]) -> int:
    """Give every kernel that can reach a gate some more registers. Returns the first."""
    counts = cubin.register_counts()
    kernels = {kernel for section in sections for kernel in cubin.kernels_reaching(section)}
    if not kernels or any(kernel.symbol not in counts for kernel in kernels):
        raise UnavailableError("the module doesn't record its register counts")
    first = max(counts[kernel.symbol][0] for kernel in kernels)
    first += first % 2
    needed = first + _SCRATCH + _RESERVED
    for kernel in kernels:
        count, at = counts[kernel.symbol]
        bound = cubin.max_threads(kernel)
        # A block has 65,536 registers, dealt to warps in fours. With no bound, protect the common sizes.
        limits = [65536 // (bound + -bound % 128) // 8 * 8] if bound else [64, 128]
        if needed > 255 or any(count <= limit < needed for limit in limits):
            raise UnavailableError(f"the kernel uses {count} registers, and {needed} could make its launch fail")
        image.write(image.find(".nv.info") or 0, at, struct.pack("<I", needed))
        text = image.sections[kernel.section]
        if text.info >> 24:
            text.info = text.info & 0xFFFFFF | needed << 24
    return first


def _add_table(image: elf.Elf) -> int:
    home = image.find(".nv.global")
    if home is None:
        home = image.add_section(".nv.global", elf.Section(0, elf.NOBITS, 3, 0, 0, 0, 0, 0, 16, 0))
    section = image.sections[home]
    start = section.size + -section.size % 16
    section.size, section.align = start + _TABLE_SIZE, max(section.align, 16)
    return image.add_object(TABLE_SYMBOL, home, start, _TABLE_SIZE)


class _Patch:
    """The changes to one code section."""

    def __init__(self, cubin: Cubin, section: int, scratch: int, watch: Watch) -> None:
        self.cubin, self.section, self.watch = cubin, section, watch
        self.architecture = cubin.architecture
        self.key, self.cursor, self.word, self.saved = scratch, scratch + 2, scratch + 4, scratch + 6
        code = cubin.elf.data(section)
        self.listing = binutils.disassemble(code, self.architecture)
        self.code = [
            Encoded(int.from_bytes(code[one.offset : one.offset + SIZE], "little"), str(one)) for one in self.listing
        ]
        self.relocated = {entry.offset // SIZE * SIZE for entry in cubin.elf.relocations(section)}
        self.table_loads: list[int] = []
        self.copies: dict[int, int] = {}
        if any(one.opcode == "USETMAXREG" for one in self.listing):
            raise UnavailableError("the kernel changes its register count as it runs")

    @property
    def end(self) -> int:
        return len(self.code) * SIZE

    def gate(self, offset: int) -> None:
        site = self.listing[offset // SIZE]
        before = self.listing[offset // SIZE - 1]
        if not offset or site.opcode in (*_IMMOVABLE, "BRA") or offset in self.relocated:
            raise UnavailableError(f"`{site}` can't be copied")
        if site.guard and not site.guard.lstrip("!")[1:].isdigit():
            raise UnavailableError(f"`{site}` has a predicate that the gate can't test")
        if before.falls_through and before.offset not in self.copies.values():  # else it is a site itself
            if before.opcode in _IMMOVABLE or before.offset in self.relocated:
                raise UnavailableError(f"`{before}`, just before the access, can't be moved")
            entry = self.end
            self._copy(before)
            self.code[before.offset // SIZE] = encode.branch(before.offset, entry, self.architecture)
            if before.offset:
                bits, text = self.code[before.offset // SIZE - 1]
                self.code[before.offset // SIZE - 1] = Encoded(encode.without_reuse(bits), text)
        self._jump(offset, self.end)
        self._test(site)

    def _copy(self, original: Instruction) -> None:
        bits, text = self.code[original.offset // SIZE]
        target = Instruction.parse(0, text).target
        if target is not None:
            bits = encode.retargeted(bits, self.end, target, self.architecture)
        elif original.opcode == "BSSY":
            bits = encode.moved_sync_point(bits, self.end - original.offset)
        self.copies[self.end] = original.offset
        self.code.append(Encoded(encode.displaced(bits), text))

    def _jump(self, old: int, new: int) -> None:
        """Make every branch to `old` go to `new`."""
        for n, (bits, text) in enumerate(self.code):
            if text.endswith(f" {old:#x}") and Instruction.parse(0, text).opcode == "BRA":
                bits = encode.retargeted(bits, n * SIZE, new, self.architecture)
                self.code[n] = Encoded(bits, f"{text.rsplit(' ', 1)[0]} {new:#x}")

    def _branch(self, to: int, guard: int = PT) -> None:
        self.code.append(encode.branch(self.end, to, self.architecture, guard))

    def _test(self, site: Instruction) -> None:
        guard = int(site.guard[-1]) | NOT * site.guard.startswith("!") if site.guard else PT
        suspect, flag, low = [n for n in range(4) if n != guard & 7][:3]
        key, cursor, word, architecture = self.key, self.cursor, self.word, self.architecture
        self.code += [encode.save_predicates(self.saved), *self._key(site.access(self.watch.space), flag)]
        joined = PT
        for name, wanted in (("CTAID", self.watch.block), ("TID", self.watch.thread)):
            for axis, value in enumerate(wanted):
                self.code += [encode.special(word, name, axis), encode.move(word + 1, value)]
                self.code.append(encode.compare(suspect, word, "EQ", word + 1, "AND", joined))
                joined = suspect
        self.table_loads.append(self.end)
        self.code += [
            encode.move(cursor, 0),
            encode.move(cursor + 1, 0),
            encode.load_pair(word, cursor, 0, architecture),
            encode.compare(suspect, word, "NE", RZ, "OR", suspect),
            *([encode.clear(suspect, guard ^ NOT)] if site.guard else []),
        ]
        loop = self.end
        next_range = [
            encode.move(word, 16),
            *self._add(cursor, word, RZ, flag),
            encode.load_pair(word, cursor, 0, architecture),
            encode.compare(low, key, "GE", word),
            encode.compare(flag, key + 1, "GE", word + 1, low=low),
            encode.load_pair(word, cursor, 8, architecture),
            encode.compare(low, key, "LT", word),
            encode.compare(flag, key + 1, "LT", word + 1, "AND", flag, low=low),
            encode.clear(suspect, flag),
            encode.compare(flag, word, "NE", RZ),
            encode.compare(flag, word + 1, "NE", RZ, "OR", flag),
        ]
        self.code.append(encode.vote_any(flag, suspect))
        self._branch(self.end + (len(next_range) + 4) * SIZE, flag | NOT)
        self.code += next_range
        self._branch(loop, flag)
        self.code.append(encode.restore_predicates(self.saved))
        self._branch(site.offset)
        self.code.append(encode.restore_predicates(self.saved))
        self._copy(site)
        self._branch(site.offset + SIZE)

    def _add(self, pair: int, low: int, high: int, carry: int) -> list[Encoded]:
        return [
            encode.add(pair, pair, low, self.architecture, carry_out=carry),
            encode.add(pair + 1, pair + 1, high, self.architecture, carry_in=carry),
        ]

    def _key(self, access: Access | None, carry: int) -> list[Encoded]:
        """Work out the address that the site will use, and mask it."""
        key, word = self.key, self.word
        start = access.displacement & FULL_MASK if access else 0
        code = [encode.move(key, start & 0xFFFFFFFF), encode.move(key + 1, start >> 32)]
        for term in access.terms if access else ():
            high = following(term.register) if term.wide else "RZ"
            code += [encode.copy(word, term.register), encode.copy(word + 1, high)]
            code += self._add(word, word, word + 1, carry) * (term.scale.bit_length() - 1)
            code += self._add(key, word, word + 1, carry)
        return [*code, encode.mask(key, self.watch.mask & 0xFFFFFFFF), encode.mask(key + 1, self.watch.mask >> 32)]

    def apply(self, image: elf.Elf, table_symbol: int) -> None:
        # Instruction prefetch reads ahead, so a section ends in padding, as the compiler's do.
        self.code += [encode.nop()] * (8 + -len(self.code) % 8)
        code = b"".join(bits.to_bytes(SIZE, "little") for bits, _ in self.code)
        for got, (_, wanted) in zip(binutils.disassemble(code, self.architecture), self.code):
            if str(got) != wanted:
                raise UnavailableError(f"the patch disassembles to `{got}` where `{wanted}` was meant")
        old_end = len(self.listing) * SIZE
        image.write(self.section, 0, code[:old_end])
        image.grow(self.section, code[old_end:])
        for function in self.cubin.functions:
            if function.section == self.section and function.start + function.size == old_end:
                at = function.symbol * elf.SYMBOL.size + 16
                image.write(image.find(".symtab") or 0, at, struct.pack("<Q", self.end - function.start))
        name = ".rela" + image.name(self.section)
        home = image.find(name)
        if home is None:
            link = image.find(".symtab") or 0
            home = image.add_section(name, elf.Section(0, elf.RELA, 0x40, 0, 0, 0, link, self.section, 8, 24))
        for at in self.table_loads:
            for offset, kind in ((at, _LOW_WORD), (at + SIZE, _HIGH_WORD)):
                image.grow(home, struct.pack("<QIIq", offset, kind, table_symbol, 0))
