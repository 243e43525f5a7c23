"""Provides the phrases that sentences are built from, and `Account`, which holds the sentences about one finding."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterable, Sequence

from ..binary.names import file_name, short_name
from ..model.access import Load, PointerName
from ..model.kinds import RootCauseKind
from ..model.lanes import Address
from ..model.reports import Frame
from ..model.results import FrameResult, RootResult


class Aside(str):
    """Marks a sentence that says how the answer was worked out. Only `--verbose` and the JSON have it."""


@dataclass
class Account:
    """Holds the sentences about one finding, and the figures that they quote."""

    label: str | None = None  #: it goes beside the carets under the source line
    details: list[str] = field(default_factory=list)
    inferred: list[str] = field(default_factory=list)  #: the assumptions that the answer rests on
    next: str | None = None
    summary: str = ""
    expression: str | None = None
    index: int | None = None
    length: int | None = None
    coordinates: tuple[int, ...] | None = None
    values: dict[str, str] = field(default_factory=dict)


def when(condition: object, phrase: str) -> str:
    """Return an optional phrase: itself if the condition holds, and otherwise nothing."""
    return phrase if condition else ""


def joined(separator: str, *phrases: str | None) -> str:
    """Join the phrases that are not empty."""
    return separator.join(filter(None, phrases))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{when(number != 1, 's')}"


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


def host_place(frame: Frame | FrameResult) -> str:
    """Return a host frame as "train.py:12 in step"."""
    file, function = (frame.file, frame.function) if isinstance(frame, Frame) else (frame["file"], frame["function"])
    function = short_name(function) if "(" in (function or "") else function
    return joined(" in ", file and place(frame), None if function == "<module>" else function)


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
    """Return whether the name is source text that a subscript can follow."""
    return bool(name and name.text and name.byte is None and not name.is_cast)


def element(name: PointerName | None, index: int) -> str:
    return f"{pointer(name)}[{index}]" if is_spelled(name) else f"element {index} of {pointer(name)}"


def subscripted(name: str | None, place: Sequence[int], kind: str) -> str:
    """Return a tensor's element as `ids[5, 77]`. `kind` describes a tensor that has no name."""
    return f"element {list(place)} of {kind}" if not name else f"{name}{list(place)}" if place else name


def loaded_from(load: Load) -> str:
    tensor, place = load.tensor, load.place
    if tensor and place is not None and (tensor.name or not is_spelled(load.array) or load.array.is_hosts):
        return subscripted(tensor.known_as, place, f"a tensor that is {tensor_type(tensor.dtype, tensor.shape)}")
    if load.member and not is_spelled(load.array):
        return f"byte {load.offset} of {pointer(load.array)}"
    return element(load.array, load.position) + (load.member.path if load.member else "")


def subject(name: PointerName | None) -> str:
    """Return a pointer's name for the start of a sentence. Source text keeps its case."""
    text = pointer(name)
    return text if name and name.text and name.byte is None else capital(text)


def root_result(kind: RootCauseKind, frame: Frame | None, summary: str, *details: str) -> RootResult:
    function, file, line = (frame or Frame())[:3]
    return RootResult(kind=kind.value, function=function, file=file, line=line, summary=summary, details=list(details))
