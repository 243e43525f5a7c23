"""Let the driver load modules that can't hold the fault without stopping the program.

cuda-gdb suspends and resumes the GPU at every host breakpoint, which is slow. So a program that loads many
modules gets a little code (sieve.s) in front of the driver's function, and the hook moves to a branch of it that only
a likely module takes. Each driver function calls its implementation through a pointer, and changing that pointer is
the only edit. The code always goes on to the implementation, so it is harmless to leave in place.
"""

from __future__ import annotations

import contextlib
import platform
import re
from typing import Sequence

import gdb

from ..errors import UnavailableError
from . import driver, process
from .calls import contained
from .process import word

CODE = bytes.fromhex(
    "ff25d20000000000575652514150415153415441554989f44d85e40f849200000041813c24b143624675054d8b642408488d1da10000"
    "004883c31048833b00740d4c3b2372f14c3b630873ebeb6a41813c247f454c46755b410fb74c243c85c97451498b5c24284c01e34531"
    "ed837b04017406837b0403750f488b4318480343204c39e84c0f47e84883c340e2df488d1d53040000488b0be31e4c89e74c89ee488d"
    "5308488d1c0aff15320000004885c074e283c801eb0231c0415d415c5b41594158595a5e5f0f8533ffffffff25050000000000000000"
)
_ARRIVAL = 8
_SPARED, _MAX_SPARED = len(CODE) + 16, 63
_THROUGH_POINTER = (b"\xff\x15", b"\xff\x25")  # call and jmp, relative to rip
_PROLOGUE = 24  # instructions


def _dispatch_pointer(function: int) -> int:
    """Where the function keeps the address that it passes its arguments on to."""
    if platform.machine() != "x86_64":
        raise UnavailableError("the sieve is x86-64 code")
    for one in contained(lambda: gdb.selected_inferior().architecture().disassemble(function, count=_PROLOGUE)):
        code = process.read(one["addr"], one["length"])
        if code.startswith(_THROUGH_POINTER):
            return one["addr"] + len(code) + int.from_bytes(code[2:], "little", signed=True)
        if re.search(r"\b(call|jmp|ret|[re]si\b)", one["asm"]):
            break
    raise UnavailableError("this driver doesn't pass its calls through a pointer")


class Sieve:
    """For one driver function."""

    def __init__(self) -> None:
        self._start: int | None = None  # where a likely module passes, with the call's arguments
        self._spared: list[process.Mapping] = []

    def install(self, call: driver.Call, needles: Sequence[bytes]) -> None:
        pointer = _dispatch_pointer(call.address)
        called = process.read(pointer, 8) + word(process.address_of("memmem"))
        listed = b"".join(word(len(needle)) + needle for needle in (*needles, b""))

        def divert(start: int) -> None:
            self._start = start
            process.write(pointer, word(start + _ARRIVAL))
            call.move_hook(start)

        call.copy_in(CODE + called + bytes(16 * (_MAX_SPARED + 1)) + listed, divert, executable=True)

    def spare(self, address: int) -> None:
        """Pass every module in the mapping that holds this address."""
        if self._start is not None and len(self._spared) < _MAX_SPARED:
            self._set_spared(self._spared + [one for one in process.mappings() if one.region.holds(address)])

    def forget_unmapped(self) -> None:
        """Another module may come to lie where an unloaded library did."""
        if self._spared:
            with contextlib.suppress(UnavailableError):  # the program has ended
                self._set_spared([one for one in process.mappings() if one in self._spared])

    def _set_spared(self, spared: list[process.Mapping]) -> None:
        assert self._start is not None
        self._spared = spared
        ranges = b"".join(word(one.region.start) + word(one.region.end) for one in spared)
        process.write(self._start + _SPARED, ranges + word(0))
