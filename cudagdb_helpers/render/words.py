"""The small phrases that sentences are built from."""

from __future__ import annotations

from typing import Iterable

from ..binary.names import file_name
from ..model.access import Load, PointerName
from ..model.lanes import Address
from ..model.reports import Frame
from ..model.results import FrameResult


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def coords(point: Iterable[int]) -> str:
    return f"({','.join(map(str, point))})"


def tensor_type(dtype: str, shape: Iterable[int]) -> str:
    return f"{dtype}{list(shape)}"


def thread_name(block: Iterable[int], thread: Iterable[int]) -> str:
    return f"block {coords(block)}, thread {coords(thread)}"


def process_name(rank: str | None, pid: int | str) -> str:
    return f"rank {rank}" if rank else f"process {pid}"


def place(frame: Frame | FrameResult) -> str:
    file, line = (frame.file, frame.line) if isinstance(frame, Frame) else (frame["file"], frame["line"])
    return f"{file_name(file)}:{line}" if file else "no line information"


def number(value: int) -> str:
    return hex(value) if isinstance(value, Address) else str(value)


def equation(*sides: str | None) -> str:
    return " = ".join(dict.fromkeys(filter(None, sides)))


def pointer(name: PointerName | None) -> str:
    if name is None:
        return "the allocation"
    if name.address is not None:
        return f"the buffer at {name.address:#x}"
    if name.text is None and name.parameter is None:
        return "the pointer that the address was built on"
    whole = name.text or f"kernel parameter {(name.parameter or 0) + 1}"
    return whole if name.byte is None else f"the pointer at byte {name.byte} of {whole}"


def is_spelled(name: PointerName | None) -> bool:
    """Whether the name is source text that a subscript can follow."""
    return bool(name and name.text and name.byte is None and not name.is_cast)


def element(name: PointerName | None, index: int) -> str:
    return f"{pointer(name)}[{index}]" if is_spelled(name) else f"element {index} of {pointer(name)}"


def loaded_from(load: Load) -> str:
    if load.member and not is_spelled(load.array):
        return f"byte {load.offset} of {pointer(load.array)}"
    return element(load.array, load.position) + (load.member.path if load.member else "")


def subject(name: PointerName | None) -> str:
    """A pointer at the start of a sentence. Source text keeps its case."""
    text = pointer(name)
    return text if name and name.text and name.byte is None else text[0].upper() + text[1:]
