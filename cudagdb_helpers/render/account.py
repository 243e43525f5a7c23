"""Defines what each kind of finding is worded as, before it becomes JSON."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..model.results import Json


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
    byte_offset: int | None = None
    coordinates: tuple[int, ...] | None = None
    values: dict[str, str] = field(default_factory=dict)
    buffer: Json | None = None
