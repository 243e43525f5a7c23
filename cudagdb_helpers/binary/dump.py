"""Reads a GPU dump's own tables, as NVIDIA's cudacoredump.h lays them out, without cuda-gdb."""

from __future__ import annotations

import mmap
import struct
from pathlib import Path
from typing import Iterator, NamedTuple

from ..model.errors import UnavailableError, tolerated
from ..model.reports import Frame
from ..model.results import Versions
from . import elf
from .cubin import Cubin

_LOADED_MODULE, _SM_TABLE, _LANE_TABLE = 0x80000007, 0x8000000B, 0x8000000F
_DEVICE_TABLE, _METADATA, _STRINGS = 0x80000009, 0x80000016, 3
_DRIVER = struct.Struct("<8xII")
_SM = struct.Struct("<8xIIQ")
_LANES_EXCEPTION = slice(32, 36)
_EXCEPTIONS = {
    4: "Warp Illegal Instruction",
    5: "Warp Out-of-range Address",
    6: "Warp Misaligned Address",
    7: "Warp Invalid Address Space",
    8: "Warp Invalid PC",
    9: "Warp Hardware Stack Overflow",
    10: "Device Illegal Address",
    12: "Warp Assert",
    14: "Warp Illegal Address",
    30: "Warp MMU Fault",
}


class Raised(NamedTuple):
    name: str
    pc: int | None


class DumpTables:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._sections = elf.section_table(lambda at, count: self._data[at : at + count])

    def _entries(self, kind: int) -> Iterator[bytes]:
        for table in self._sections:
            if table.kind == kind and table.entry_size:
                end = min(table.offset + table.size, len(self._data))
                yield from (self._data[at : at + table.entry_size] for at in range(table.offset, end, table.entry_size))

    def versions(self) -> Versions:
        """Return the GPU's name and the driver's version. Drivers before 565 don't write theirs."""
        tables = (table for table in self._sections if table.kind == _STRINGS)
        strings = next((self._data[table.offset : table.offset + table.size] for table in tables), b"")
        starts = (int.from_bytes(device[:8], "little") for device in self._entries(_DEVICE_TABLE))
        names = dict.fromkeys(strings[start:].partition(b"\0")[0][:100].decode(errors="replace") for start in starts)
        notes = (table.offset for table in self._sections if table.kind == _METADATA and table.size >= _DRIVER.size)
        major, minor = next((_DRIVER.unpack_from(self._data, at) for at in notes), (0, 0))
        return {"GPU": ", ".join(names) or None, "driver": f"{major}.{minor}" if major else None}

    def has_faulting_lane(self) -> bool:
        return any(any(lane[_LANES_EXCEPTION]) for lane in self._entries(_LANE_TABLE))

    def raised(self) -> Raised | None:
        """Return the exception that an SM has kept, even if its warp has exited. Older drivers don't write it."""
        rows = (_SM.unpack_from(entry) for entry in self._entries(_SM_TABLE) if len(entry) >= _SM.size)
        codes = ((code, pc if is_valid and pc else None) for code, is_valid, pc in rows if code)
        exceptions = (Raised(_EXCEPTIONS.get(code, f"Exception {code}"), pc) for code, pc in codes)
        return min(exceptions, key=lambda raised: raised.pc or 1 << 64, default=None)

    def code_in_use(self) -> tuple[bytes, int] | None:
        """Return the code section that the dump's first lane is in, and its architecture."""
        lane = next(self._entries(_LANE_TABLE), None)
        place = self._place(int.from_bytes(lane[:8], "little")) if lane else None
        return (place[0].elf.data(place[1]), place[0].architecture) if place else None

    def _place(self, pc: int) -> tuple[Cubin, int] | None:
        """Return the module and the section that hold an address."""
        for module in (table for table in reversed(self._sections) if table.kind == _LOADED_MODULE):
            with tolerated(UnavailableError, LookupError, struct.error):
                image = self._data[module.offset : module.offset + module.size]
                if _spans(image, pc) and (section := (cubin := Cubin(image)).section_at(pc)) is not None:
                    return cubin, section
        return None

    def frames_at(self, pc: int) -> list[Frame]:
        """Return the frames at an address, with its inlined calls, innermost first."""
        place = self._place(pc)
        if place is None:
            return []
        cubin, section = place
        return cubin.frames_at(section, pc - cubin.base(section))


def _spans(image: bytes, pc: int) -> bool:
    sections = elf.section_table(lambda at, count: image[at : at + count])
    return any(section.address and 0 <= pc - section.address < section.size for section in sections)
