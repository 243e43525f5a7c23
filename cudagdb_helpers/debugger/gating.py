"""As the driver loads the module with the fault in it, hand it a gated copy instead."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import struct
import tempfile
import time
from collections import Counter
from functools import lru_cache
from pathlib import Path

import gdb

from ..diagnosis.execution import key_mask
from ..errors import UnavailableError
from ..sass import elf, fatbin, gate
from ..sass.cubin import Cubin
from ..target import Target
from . import driver, modules, process
from .calls import contained, execute
from .driver import Call, Handler
from .sieve import Sieve

_FROM_MEMORY = ("cuLibraryLoadData", "cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary")
_FROM_FILE = ("cuLibraryLoadFromFile", "cuModuleLoad")
_SEARCH_SECONDS = 15
_PATIENCE = 3  # stops at one function for other modules before it gets a sieve
_MAX_MODULE = 1 << 30


@lru_cache(maxsize=64)
def _file_holds(path: str, needles: tuple[bytes, ...], modified: float) -> bool:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(needle) >= 0 for needle in needles)


def write_table(address: int, table: bytes) -> None:
    words = struct.unpack(f"<{len(table) // 8}Q", table)
    listed = ",".join(f"{word}UL" for word in words)
    contained(lambda: gdb.parse_and_eval(f"*(@global unsigned long (*)[{len(words)}]){address} = {{{listed}}}"))


class Gating:
    def __init__(self, target: Target) -> None:
        self._target, self._needles = target, tuple(target.needles())
        self._wasted = 0.0
        self._files: list[object] = []
        self.forget_driver()
        self.refusal: str | None = None if driver.SUPPORTED_HOST else "this host's calling convention is not known"
        self.warning: str | None = None

    def forget_driver(self) -> None:
        self.misses: Counter[str] = Counter()  #: stops that gated nothing, by driver function
        self._sieves = {name: Sieve() for name in _FROM_MEMORY}

    def libraries_changed(self) -> None:
        for sieve in self._sieves.values():
            sieve.forget_unmapped()

    def handlers(self) -> dict[str, Handler]:
        return dict.fromkeys((*_FROM_MEMORY, *_FROM_FILE), self._loading)

    def _loading(self, call: Call) -> None:
        if self._wasted > _SEARCH_SECONDS:
            self.refusal = "searching the program's modules for the kernel took too long"
            return
        started = time.monotonic()
        try:
            (self._from_file if call.name in _FROM_FILE else self._from_memory)(call)
        except UnavailableError as error:
            self.refusal = str(error)
        except (OSError, struct.error, LookupError, ValueError) as error:
            self.refusal = f"the module could not be read ({error})"
        if call.detour:
            return
        self._wasted += time.monotonic() - started
        self.misses[call.name] += 1
        if self.misses[call.name] == _PATIENCE and call.name in self._sieves:
            with contextlib.suppress(UnavailableError):  # then every load goes on stopping
                self._sieves[call.name].install(call, self._needles)

    def _from_file(self, call: Call) -> None:
        name = call.arguments[1]
        path = contained(lambda: gdb.parse_and_eval(f"(char *){name}").string("utf-8", "surrogateescape"))
        if gated := self._gated(Path(f"/proc/{gdb.selected_inferior().pid}/cwd", path).read_bytes()):
            copy = tempfile.NamedTemporaryFile(prefix="cudafault-", buffering=0)  # noqa: SIM115
            copy.write(gated)
            self._files.append(copy)
            call.copy_in(os.fsencode(copy.name) + b"\0", lambda address: call.set_argument(1, address))

    def _from_memory(self, call: Call) -> None:
        start = call.arguments[1]
        wrapper = process.read(start, 24) if process.read(start, 4) == fatbin.WRAPPER_MAGIC else b""
        start = process.read_word(start + 8) if wrapper else start
        if not self._may_hold_site(start):
            self._sieves[call.name].spare(start)
            return
        head = process.read(start, 16)
        if head.startswith(fatbin.MAGIC):
            size = fatbin.image_size(head)
        elif head.startswith(elf.MAGIC):
            size = elf.image_size(lambda at, count: process.read(start + at, count))
        else:
            raise UnavailableError("the module is PTX, which the driver compiles as it loads")

        def hand_over(copy: int) -> None:
            if wrapper:
                process.write(copy + 8, process.word(copy + len(wrapper)))
            call.set_argument(1, copy)

        if size < _MAX_MODULE and (gated := self._gated(process.read(start, size))):
            call.copy_in(wrapper + gated, hand_over)

    def _may_hold_site(self, address: int) -> bool:
        """Spare the libraries that can't have the kernel, which may hold hundreds of packed modules."""
        library = gdb.solib_name(address)
        if not library or not os.path.isfile(library):
            return True
        compiled_at_run_time = (self._target.record.frame.file or "").endswith((".py", ".cubin.cu"))
        return not compiled_at_run_time and _file_holds(library, self._needles, os.path.getmtime(library))

    def _gated(self, image: bytes) -> bytes | None:
        if not image.startswith(fatbin.MAGIC):
            return self._gated_cubin(image)
        entries = fatbin.split(image)
        devices = {int(number) for number in re.findall(r" sm_(\d+)", execute("info cuda devices"))}
        chosen = sorted({n for device in devices for n in fatbin.runnable(entries, device)})
        if not chosen:
            raise UnavailableError("the module has no machine code for this GPU, so the driver compiles its PTX")
        gated = {n: cubin for n in chosen if (cubin := self._gated_cubin(entries[n].cubin()))}
        return fatbin.join([e.holding(gated[n]) if n in gated else e for n, e in enumerate(entries)]) if gated else None

    def _gated_cubin(self, image: bytes) -> bytes | None:
        # A call that is under way as its hook moves is seen twice.
        if not any(needle in image for needle in self._needles) or gate.TABLE_SYMBOL.encode() in image:
            return None
        cubin, record = Cubin(image), self._target.record
        sites, warning = self._target.locate(cubin)
        if not sites or record.block is None or record.thread is None:
            return None
        gated = gate.add_gates(cubin, sites, gate.Watch(record.block, record.thread, key_mask(record), record.space))
        modules.Ungated(cubin, record, sites, gated.copies)
        self.warning = warning or self.warning
        return gated.image
