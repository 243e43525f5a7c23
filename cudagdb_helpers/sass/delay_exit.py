"""Makes a kernel's warps wait for their last stores before they exit.

While a dump or a debugger is waiting for exceptions, the GPU drops an exception whose warp has already exited.
"""

from typing import Iterable

from ..binary.cubin import Cubin
from . import encode
from .instruction import SIZE
from .patch import CodePatch, patchable

_OPERATION = (1 << 105) - 1 & ~(0xF << 12)  # an instruction's bits without its predicate and its scheduling


def with_delayed_exits(cubin: Cubin, sections: Iterable[int]) -> bytes:
    """Return the cubin's image with each EXIT in these sections replaced by a branch to a memory barrier and exit."""
    image, ending = patchable(cubin), encode.EXIT_AFTER_ERRORS
    for section in sections:
        patch = CodePatch(cubin, section)
        for n, (bits, _) in enumerate(patch.code):
            if not (bits ^ ending[-1].bits) & _OPERATION:
                patch.branch_here(n * SIZE, predicate=bits >> 12 & 0xF)
        patch.emit(*ending)
        patch.write(image)
    return image.to_bytes()
