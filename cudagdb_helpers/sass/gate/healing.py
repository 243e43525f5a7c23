"""Patches a kernel so that a table in memory decides which instructions, in which threads, may make a NaN.

Elsewhere the instruction gives 1 in its place. Correct code makes many NaNs that it then drops, so the first is seldom
the guilty one. With this, replays can find the one that reaches the output. It works for infinities too.
"""

from __future__ import annotations

import struct
from typing import NamedTuple, Sequence

from ...binary.cubin import Cubin
from ...model.errors import UnavailableError, tolerated
from ...model.sightings import Oddity
from .. import encode
from ..effects import following
from ..encode import NOT, PT, RZ
from ..floats import FloatSite, site_of
from ..patch import patchable
from .module import open_sections
from .oddity import OddityTest
from .section import GatedSection
from .trampoline import Scratch

MAX_SITES = 20_000
_AXES = [(name, axis) for name in ("CTAID", "TID") for axis in range(3)]
_TABLE = struct.Struct("<8I")


class Healing(NamedTuple):
    image: bytes
    sites: list[tuple[int, FloatSite]]  #: each after its section. Those that only move a constant come last


def table(healed: range, last_thread: Sequence[int] = (0xFFFFFFFE,) * 6) -> bytes:
    """Return a table that heals these sites, and the one before them in threads that are beyond one on any axis."""
    return _TABLE.pack(healed.start, healed.stop, *last_thread)


def with_healing(cubin: Cubin, kernel: str, oddity: Oddity, table_address: int) -> Healing:
    """Patch every site that the kernel can reach, or raise UnavailableError."""
    image = patchable(cubin)
    sections, found = open_sections(cubin, image, cubin.sections_reached_by(kernel)), []
    for number, section in sections.items():
        found += [(number, site) for op in section.listing if (site := site_of(op, oddity))]
    if len(found) > MAX_SITES:
        raise UnavailableError(f"the kernel has more than {MAX_SITES:,} instructions that could have made it")
    sites: list[tuple[int, FloatSite]] = []
    for number, site in sorted(found, key=lambda pair: pair[1].is_constant):
        with tolerated(UnavailableError):
            _insert(sections[number], OddityTest(site, oddity), len(sites), table_address)
            sites.append((number, site))
    for section in sections.values():
        section.write(image)
    return Healing(image.to_bytes(), sites)


def _insert(patch: GatedSection, test: OddityTest, number: int, table_address: int) -> None:
    op, type = test.site.instruction, test.site.result
    work = Scratch(patch, op, test)
    patch.replace(op)
    work.borrow()
    test.load_key(work)
    patch.emit(encode.compare(work.suspect, RZ, "EQ", RZ))
    test.narrow(work)
    _keep_if_healed(work, number, table_address)
    for n in range(type.words):
        patch.emit(encode.only_if(work.suspect, encode.move(work.key + n, type.one * (n == type.words - 1))))
        result = int(following(op.operands[0], n)[1:])
        patch.emit(encode.only_if(next(iter(work.conditions), PT), encode.copy(result, f"R{work.key + n}")))
    work.restore()
    patch.rejoin_after(op)


def _keep_if_healed(work: Scratch, number: int, table_address: int) -> None:
    """Emit code that leaves `suspect` set only in the lanes that the table heals."""
    patch, flag, pair, own = work.patch, work.flag, work.temporary, work.cursor

    def load(offset: int) -> None:
        address = encode.move_pair(pair, table_address + offset)
        patch.emit(*address, encode.only_if(work.suspect, encode.load_pair(pair, pair, 0, patch.architecture)))

    patch.emit(encode.compare(flag, RZ, "NE", RZ))
    for n, (name, axis) in enumerate(_AXES):
        if not n % 2:
            load(8 + 4 * n)
        patch.emit(encode.only_if(work.suspect, encode.special(own, name, axis)))
        patch.emit(encode.compare(flag, pair + n % 2, "LT", own, "OR", flag))
    load(0)
    patch.emit(encode.move(own, number + 1), encode.compare(flag, own, "EQ", pair, "AND", flag))
    patch.emit(
        encode.compare(flag, pair, "LT", own, "OR", flag), encode.compare(flag, pair + 1, "GE", own, "AND", flag)
    )
    patch.emit(encode.clear(work.suspect, flag | NOT))
