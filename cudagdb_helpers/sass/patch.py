"""Changes one code section of a cubin: replaces instructions, appends new ones, and writes the result back."""

from __future__ import annotations

import struct

from ..binary import elf
from ..binary.cubin import Cubin
from ..model.errors import UnavailableError
from . import encode
from .encode import PT, Encoded
from .instruction import SIZE

_EXECUTABLE = 2
_ARCHITECTURES = range(75, 122)


def patchable(cubin: Cubin) -> elf.Elf:
    """Return a copy of the cubin's ELF image to edit, or raise UnavailableError if it can't be patched."""
    if cubin.architecture not in _ARCHITECTURES:
        raise UnavailableError(f"gates are not implemented for sm_{cubin.architecture}")
    if cubin.image[16] != _EXECUTABLE:
        raise UnavailableError("the module is linked only as it loads")
    return elf.Elf(cubin.image)


class CodePatch:
    """Holds a section's instructions while they are edited. No original instruction changes its offset."""

    def __init__(self, cubin: Cubin, section: int) -> None:
        self.cubin, self.section, self.architecture = cubin, section, cubin.architecture
        data = cubin.elf.data(section)
        self.code = [Encoded(int.from_bytes(data[at : at + SIZE], "little"), "") for at in range(0, len(data), SIZE)]

    @property
    def end(self) -> int:
        return len(self.code) * SIZE

    def emit(self, *instructions: Encoded) -> None:
        self.code += instructions

    def branch(self, to: int, predicate: int = PT) -> None:
        self.emit(encode.branch(self.end, to, self.architecture, predicate))

    def reserve_branch(self) -> int:
        """Leave room for a forward branch, and return its offset for `branch_here`."""
        self.emit(encode.NOP)
        return self.end - SIZE

    def branch_here(self, offset: int, predicate: int = PT) -> None:
        """Replace the instruction at an offset by a branch to whatever is emitted next."""
        self.code[offset // SIZE] = encode.branch(offset, self.end, self.architecture, predicate)

    def write(self, image: elf.Elf) -> None:
        """Store the code in the image. The functions that ended where the section did grow with it."""
        # Instruction prefetch reads ahead, so a section ends in padding, as the compiler's do.
        self.code += [encode.NOP] * (8 + -len(self.code) % 8)
        data = b"".join(bits.to_bytes(SIZE, "little") for bits, _ in self.code)
        old_end = self.cubin.elf.sections[self.section].size
        image.write(self.section, 0, data[:old_end])
        image.grow(self.section, data[old_end:])
        for function in self.cubin.functions:
            if function.section == self.section and function.start + function.size == old_end:
                size_at = function.symbol * elf.SYMBOL.size + 16
                image.write(image.find(".symtab") or 0, size_at, struct.pack("<Q", len(data) - function.start))
