"""Picks out the modules that hold a kernel as a program loads them, and offers changed copies of them.

The recorder asks on the link's threads, so this never calls gdb.
"""

from __future__ import annotations

import hashlib
import mmap
import os
import struct
import threading
import time
from pathlib import Path
from typing import Callable, Sequence

from ..binary import elf, fatbin
from ..binary.cubin import Cubin
from ..model.errors import UnavailableError, tolerated
from .link import Offer

_SEARCH_SECONDS = 15
_MAX_PREPARED = 4 << 20


def file_holds(path: str, name_patterns: Sequence[bytes]) -> bool:
    with tolerated(OSError, ValueError), open(path, "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return any(data.find(pattern) >= 0 for pattern in name_patterns)
    return False


class ModuleSearch:
    """Calls `change` once for each cubin that holds a name pattern. It searches only the libraries `wanted`."""

    def __init__(
        self, name_patterns: Sequence[bytes], change: Callable[[Cubin], Offer | None], wanted: Callable[[str], bool]
    ) -> None:
        self.name_patterns, self._change, self._wanted = name_patterns, change, wanted
        self._libraries: dict[tuple[str, float], bool] = {}
        self._cubins: dict[bytes, Offer | None] = {}
        self._lock, self._wasted = threading.Lock(), 0.0
        self.refusal: str | None = None  #: why a module was not changed
        self.for_ptx: Offer | None = None  #: the answer about a module that has no machine code for this GPU

    def may_hold_fault(self, library: str) -> bool:
        """Return whether a library may have the kernel. Ruling one out saves unpacking hundreds of modules."""
        if not os.path.isfile(library):
            return True
        key = library, os.path.getmtime(library)
        if key not in self._libraries:
            self._libraries[key] = self._wanted(library) and file_holds(library, self.name_patterns)
        return self._libraries[key]

    def prepare(self, program: str) -> None:
        """Change a cubin, or a small program's own modules, while the program starts, since nvdisasm is slow."""
        with tolerated(OSError, UnavailableError):
            if program.endswith(".cubin"):
                self.offer(Path(program).read_bytes(), set())
            elif os.path.getsize(program) < _MAX_PREPARED and self.may_hold_fault(program):
                for image in fatbin.embedded_in(program):
                    built_for = {entry.architecture for entry in fatbin.split(image) if entry.is_cubin}
                    if len(built_for) == 1:
                        self.offer(image, built_for)

    def offer(self, image: bytes, architectures: set[int]) -> Offer | None:
        with self._lock:
            if self._wasted > _SEARCH_SECONDS and not image.startswith(elf.MAGIC):
                self.refusal = "searching the program's modules for the kernel took too long"
                return None
            started, offer = time.monotonic(), None
            try:
                offer = self._offer(image, architectures)
            except UnavailableError as error:
                self.refusal = str(error)
            except (OSError, struct.error, LookupError, ValueError) as error:
                self.refusal = f"the module could not be read ({error})"
            self._wasted += 0 if offer else time.monotonic() - started
            return offer

    def refuse(self, reason: str) -> None:
        self.refusal = reason

    def _offer(self, image: bytes, architectures: set[int]) -> Offer | None:
        if image.startswith(elf.MAGIC):
            return self._offer_cubin(image)
        entries = fatbin.split(image) if image.startswith(fatbin.MAGIC) else []
        chosen = fatbin.runnable_on(entries, architectures)
        if not chosen:
            self.refusal = "the module has no machine code for this GPU, and its PTX could not be compiled beforehand"
            return self.for_ptx
        offers = {n: offer for n in chosen if (offer := self._offer_cubin(entries[n].cubin()))}
        changed = {n: entries[n].holding(offer.image) for n, offer in offers.items() if offer.image}
        whole = fatbin.join([changed.get(n, entry) for n, entry in enumerate(entries)]) if changed else b""
        kernels, tables, variables = ({name for offer in offers.values() for name in offer[:3][n]} for n in range(3))
        return Offer(sorted(kernels), sorted(tables), sorted(variables), whole) if offers else None

    def _offer_cubin(self, image: bytes) -> Offer | None:
        key = hashlib.sha256(image).digest()
        if key not in self._cubins:
            holds_pattern = any(pattern in image for pattern in self.name_patterns)
            self._cubins[key] = self._change(Cubin(image)) if holds_pattern else None
        return self._cubins[key]
