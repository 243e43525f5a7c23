"""The host side of the program being debugged: its memory, and the selected thread's registers."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Iterator, NamedTuple

import gdb

from ..reports.model import Allocation
from .calls import contained, integer

WORD = 1 << 64


def register(name: str) -> int:
    return contained(lambda: int(gdb.newest_frame().read_register(name))) % WORD


def set_registers(values: dict[str, int]) -> None:
    for name, value in values.items():
        contained(lambda: gdb.newest_frame().select())  # a change of stack pointer can select another
        contained(lambda: gdb.parse_and_eval(f"${name} = {value % WORD:#x}"))  # noqa: B023


def read(address: int, size: int) -> bytes:
    return contained(lambda: bytes(gdb.selected_inferior().read_memory(address, size)))


def read_word(address: int) -> int:
    return int.from_bytes(read(address, 8), "little")


def write(address: int, data: bytes) -> None:
    contained(lambda: gdb.selected_inferior().write_memory(address, data))


def word(value: int) -> bytes:
    return value.to_bytes(8, "little")


def address_of(function: str) -> int:
    return integer(f"(unsigned long)&{function}")


class Mapping(NamedTuple):
    region: Allocation
    mode: str  #: as in "r-xp"
    source: str  #: the offset, device, inode and path


def mappings() -> Iterator[Mapping]:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{gdb.selected_inferior().pid}/maps").read_text(errors="replace").splitlines():
            span, mode, source = line.split(maxsplit=2)
            start, end = (int(edge, 16) for edge in span.split("-"))
            yield Mapping(Allocation(start, end - start), mode, source)
