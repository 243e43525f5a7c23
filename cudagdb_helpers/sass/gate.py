"""Put a gate in front of an instruction, so that only suspect warps ever reach it.

The instruction before the site becomes a branch to new code at the end of the section. That code
sends a warp back to the site if a watched thread is about to use an address outside a table of
harmless ranges. Every other warp runs a copy of the site and rejoins after it. An ordinary
breakpoint on the site is therefore hit only when it matters, and without a breakpoint both paths do
what the original did. Branches are decided by vote, so a warp never diverges in the gate.

A suspect warp may wait on its way to the site. It waits for as long as the recorder holds it, until a debugger has
attached. Then, unless it has the reported thread, it waits a little more, so that the reported thread comes first.

The table starts with two words, whether every thread is watched and how many naps that wait lasts, and the address
of the recorder's signals. Half-open ranges follow, up to one that ends at 0. recorder/native/gate.c writes it.
"""

from __future__ import annotations

import hashlib
import struct
from typing import NamedTuple, Sequence

from ..binary import elf
from ..binary.cubin import Cubin
from ..model.errors import UnavailableError
from . import encode
from .effects import following
from .encode import NOT, PT, RZ, Encoded
from .instruction import SIZE, Access, Instruction
from .listing import disassemble
from .standby import Disassembler

TABLE_PREFIX = "__cudafault_table_"
TABLE_RANGES = 1022
ROW = struct.Struct("<QQ")
FULL_MASK = (1 << 64) - 1
TABLE_SIZE = ROW.size * (TABLE_RANGES + 2)
_NAP = 100_000  # nanoseconds
_EXECUTABLE = 2
_SCRATCH = 7
_KEY, _CURSOR, _WORD, _SAVED = 0, 2, 4, 6  # their uses: three pairs, and the predicates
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
    table: str  #: its symbol, which no other module or gate shares
    suspect: int  #: at the site, this register is 1 in a suspect lane of a warp that lacks the reported thread


def patchable(cubin: Cubin) -> elf.Elf:
    if cubin.architecture not in _ARCHITECTURES:
        raise UnavailableError(f"gates are not implemented for sm_{cubin.architecture}")
    if cubin.image[16] != _EXECUTABLE:
        raise UnavailableError("the module is linked only as it loads")
    return elf.Elf(cubin.image)


def add_gates(cubin: Cubin, sites: Sequence[tuple[int, int]], watch: Watch, check: Disassembler = disassemble) -> Gated:
    """Gate each (section, offset). Raises UnavailableError, with the reason, where that isn't safe."""
    image = patchable(cubin)
    sections = sorted({section for section, _ in sites})
    scratch = _claim_registers(cubin, image, sections)
    table = TABLE_PREFIX + hashlib.sha256(cubin.image + repr((sites, watch)).encode()).hexdigest()[:16]
    symbol, copies = _add_table(image, table), {}
    for section in sections:
        patch = _Patch(cubin, section, scratch, watch)
        for offset in sorted(offset for home, offset in sites if home == section):
            patch.gate(offset)
        patch.apply(image, symbol, check)
        copies.update({(section, copy): original for copy, original in patch.copies.items()})
    return Gated(image.to_bytes(), copies, table, scratch + _WORD)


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


def _add_table(image: elf.Elf, name: str) -> int:
    home = image.find(".nv.global")
    if home is None:
        home = image.add_section(".nv.global", elf.Section(0, elf.NOBITS, 3, 0, 0, 0, 0, 0, 16, 0))
    section = image.sections[home]
    start = section.size + -section.size % 16
    section.size, section.align = start + TABLE_SIZE, max(section.align, 16)
    return image.add_object(name, home, start, TABLE_SIZE)


def replace_code(cubin: Cubin, image: elf.Elf, section: int, code: bytes) -> None:
    """The functions that ended where the section did grow with it."""
    old_end = cubin.elf.sections[section].size
    image.write(section, 0, code[:old_end])
    image.grow(section, code[old_end:])
    for function in cubin.functions:
        if function.section == section and function.start + function.size == old_end:
            at = function.symbol * elf.SYMBOL.size + 16
            image.write(image.find(".symtab") or 0, at, struct.pack("<Q", len(code) - function.start))


def _predicate(site: Instruction, name: str) -> int:
    if not name.lstrip("!")[1:].isdigit():
        raise UnavailableError(f"`{site}` has a predicate that the gate can't test")
    return int(name[-1]) | NOT * name.startswith("!")


class _Patch:
    """The changes to one code section."""

    def __init__(self, cubin: Cubin, section: int, scratch: int, watch: Watch) -> None:
        self.cubin, self.section, self.watch = cubin, section, watch
        self.architecture = cubin.architecture
        self.key, self.cursor, self.word, self.saved = (scratch + n for n in (_KEY, _CURSOR, _WORD, _SAVED))
        code = cubin.elf.data(section)
        self.listing = disassemble(code, self.architecture)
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
        access = site.access(self.watch.space)
        conditions = [_predicate(site, name) for name in (site.guard, access and access.only_if) if name]
        suspect, flag, low = [n for n in range(5) if all(n != taken & 7 for taken in conditions)][:3]
        self.code += [encode.save_predicates(self.saved), *self._key(access, flag), *self._is_reported(suspect)]
        self._point_at_table()
        self.code += [self._load(self.cursor, 0), encode.compare(suspect, self.word, "NE", RZ, "OR", suspect)]
        self.code += [encode.clear(suspect, condition ^ NOT) for condition in conditions]
        loop = self.end
        self.code.append(encode.vote_any(flag, suspect))
        to_copy = self._reserve()
        self.code += self._try_next_range(suspect, flag, low)
        self._branch(loop, flag)
        self._wait_for_debugger(flag)
        self._give_way(suspect, flag, low)
        self.code.append(encode.restore_predicates(self.saved))
        self._branch(site.offset)
        self._land(to_copy, flag | NOT)
        self.code.append(encode.restore_predicates(self.saved))
        self._copy(site)
        self._branch(site.offset + SIZE)

    def _reserve(self) -> int:
        """Room for a branch forward, which `_land` fills in."""
        self.code.append(encode.nop())
        return self.end - SIZE

    def _land(self, reserved: int, guard: int) -> None:
        self.code[reserved // SIZE] = encode.branch(reserved, self.end, self.architecture, guard)

    def _point_at_table(self) -> None:
        self.table_loads.append(self.end)
        self.code += [encode.move(self.cursor, 0), encode.move(self.cursor + 1, 0)]

    def _load(self, address: int, offset: int) -> Encoded:
        return encode.load_pair(self.word, address, offset, self.architecture)

    def _is_nonzero(self, flag: int) -> list[Encoded]:
        return [encode.compare(flag, self.word, "NE", RZ), encode.compare(flag, self.word + 1, "NE", RZ, "OR", flag)]

    def _is_reported(self, result: int, joined: int = PT) -> list[Encoded]:
        code = []
        for name, wanted in (("CTAID", self.watch.block), ("TID", self.watch.thread)):
            for axis, value in enumerate(wanted):
                code += [encode.special(self.word, name, axis), encode.move(self.word + 1, value)]
                code.append(encode.compare(result, self.word, "EQ", self.word + 1, "AND", joined))
                joined = result
        return code

    def _try_next_range(self, suspect: int, flag: int, low: int) -> list[Encoded]:
        """Clears the lanes whose key is in it. `flag` ends false at the end of the table."""
        key, word = self.key, self.word
        return [
            encode.move(word, ROW.size),
            *self._add(self.cursor, word, RZ, flag),
            self._load(self.cursor, 0),
            encode.compare(low, key, "GE", word),
            encode.compare(flag, key + 1, "GE", word + 1, low=low),
            self._load(self.cursor, 8),
            encode.compare(low, key, "LT", word),
            encode.compare(flag, key + 1, "LT", word + 1, "AND", flag, low=low),
            encode.clear(suspect, flag),
            *self._is_nonzero(flag),
        ]

    def _wait_for_debugger(self, flag: int) -> None:
        """While the first of the recorder's signals is set, raise the second."""
        signals = self.key
        self._point_at_table()
        self.code += [self._load(self.cursor, 8), *self._is_nonzero(flag)]
        no_signals = self._reserve()
        self.code += [encode.copy(signals + n, f"R{self.word + n}") for n in range(2)]
        loop = self.end
        self.code += [self._load(signals, 0), encode.compare(flag, self.word, "NE", RZ), encode.vote_any(flag, flag)]
        released = self._reserve()
        self.code += [encode.store(signals, 8, self.word, self.architecture), encode.sleep(10 * _NAP)]
        self._branch(loop)
        self._land(no_signals, flag | NOT)
        self._land(released, flag | NOT)

    def _give_way(self, suspect: int, flag: int, reported: int) -> None:
        naps = self.key
        self.code += [*self._is_reported(reported, suspect), encode.vote_any(reported, reported), encode.move(naps, 0)]
        has_reported = self._reserve()
        loop = self.end
        self.code += [
            encode.sleep(_NAP),
            encode.move(self.word, 1),
            encode.add(naps, naps, self.word, self.architecture),
        ]
        self.code += [self._load(self.cursor, 0), encode.compare(flag, naps, "LT", self.word + 1)]
        self.code.append(encode.vote_any(flag, flag))
        self._branch(loop, flag)
        self._land(has_reported, reported)
        self.code += [encode.clear(suspect, reported), encode.move(self.word, 0)]
        self.code.append(encode.only_if(suspect, encode.move(self.word, 1)))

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

    def apply(self, image: elf.Elf, table_symbol: int, check: Disassembler) -> None:
        # Instruction prefetch reads ahead, so a section ends in padding, as the compiler's do.
        self.code += [encode.nop()] * (8 + -len(self.code) % 8)
        code = b"".join(bits.to_bytes(SIZE, "little") for bits, _ in self.code)
        for got, (_, wanted) in zip(check(code, self.architecture), self.code):
            if str(got) != wanted:
                raise UnavailableError(f"the patch disassembles to `{got}` where `{wanted}` was meant")
        replace_code(self.cubin, image, self.section, code)
        name = ".rela" + image.name(self.section)
        home = image.find(name)
        if home is None:
            link = image.find(".symtab") or 0
            home = image.add_section(name, elf.Section(0, elf.RELA, 0x40, 0, 0, 0, link, self.section, 8, 24))
        for at in self.table_loads:
            for offset, kind in ((at, _LOW_WORD), (at + SIZE, _HIGH_WORD)):
                image.grow(home, struct.pack("<QIIq", offset, kind, table_symbol, 0))
