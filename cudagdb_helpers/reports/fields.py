"""Classifies one line of the sanitizer's text, without regard to the lines around it, and parses stack frames."""

from __future__ import annotations

import re
from enum import IntEnum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from ..model.reports import Allocation, Coords, Frame, HostEvent
from . import messages

TRIPLE = r"(\d{1,10}), ?(\d{1,10}), ?(\d{1,10})"
HEX = r"0x[0-9a-fA-F]{1,16}"
_NUMBER = r"\d[\d,.'\u2019 ]{0,30}?"
_TUPLE = r"\( ?(\d{1,10})(?:, ?(\d{1,10}))?(?:, ?(\d{1,10}))? ?\)"
_THREAD = re.compile(rf"by thread {_TUPLE} in block {_TUPLE}")
_ADDRESS = re.compile(rf"(?:Address|Access (?:to|at)) ({HEX})(?: in CTA \d+)?(?: is (.+))?$")
_NEAREST = re.compile(rf"and is .{{1,60}}? nearest allocation at ({HEX}) of size ({_NUMBER}) bytes?")
_ACCESS = re.compile(
    rf"(Invalid|Potential invalid|Uninitialized) __(\w+?)__ (?:memory )?([\w?-]+(?: atomic)?)"
    rf" of size ({_NUMBER})(?: bytes?|(?![\d,.]))"
)
_EXCEPTION = re.compile(
    r"(?:warp |lane )?(?:cluster (?:target block|out.of.range)|out-of-range (?:shared or local )?address"
    r"|illegal (?:instruction|address)|misaligned (?:shared or local )?address"
    r"|invalid (?:pc|address space|managed memory access)|misaligned pc|assert$"
    r"|(?:user |hardware )?stack overflow|trace/breakpoint trap|malloc/free .{0,40}error|unknown error$)",
    re.IGNORECASE,
)
_SEVERITY = re.compile(r"(error|warn|info)(?:ing)?: ?(\([^()]{0,40}\) )?", re.IGNORECASE)
_RATINGS = {"error": "an error", "warn": "a warning", "info": "information only"}
_BARRIER = re.compile(rf"Barrier is located at (?:shared )?address ({HEX})")
_DEADLOCK = re.compile(
    rf"(Deadlock detected in .{{1,80}}?) called by threads starting at {_TUPLE} in block {_TUPLE}.*?"
    rf"barrier address: ({HEX}) at (.+)"
)
_HOST_ACCESS = re.compile(rf"at host access to ({HEX}) of size ({_NUMBER}) bytes?")
_RACE = re.compile(r"(Race reported between|and) (Read|Write) access at (.+?)(?: \[(\d[\d,.]{0,20}) hazards?\])?$")
_HAZARD = re.compile(rf"Potential (\w+) hazard detected at __(\w+?)__ ({HEX}) in block {_TUPLE}")
_HAZARD_THREAD = re.compile(rf"(Read|Write) Thread {_TUPLE}(?: \(block rank \d+\))? at (.+)")
_COMPLETE_FRAME = re.compile(rf"(?:\+{HEX}|:\d+|\]|\)|^at {HEX} in [^\s/\\]*\w)$")
_BUFFER = re.compile(rf"allocation of size ({_NUMBER}) bytes? at ({HEX})")
_OUT_OF_ORDER = {
    "potentially accessed after it is free'd": "Use-after-free",
    "potentially accessed after it is freed": "Use-after-free",
    "potentially accessed before it is allocated": "Use-before-alloc",
}
_OFFSET_FIRST = re.compile(rf"({HEX}) in (.+)")
_FILE_FIRST = re.compile(r"((?:[A-Za-z]:)?[^:<]+?):(\d{1,9})(?::(.*))?$")
_OFFSET = re.compile(rf"\+ ?({HEX})(?: in (.+))?$")
_FILE_LINE = re.compile(r"(.+?\.\w{1,4}):(\d{1,9})[\s\",|]|(.+):(\d{1,9})$")  # a collector may append anything
_BRACKETED = re.compile(rf"\[({HEX})\](?: in (.+))?$")
_REPEATED = re.compile(rf" : ({HEX})\)$")
_MODULE_FIRST = re.compile(rf"(\S+) \((.+) \+ {HEX}\)$")


class Part(IntEnum):
    HEADER = auto()
    PLACE = auto()
    THREAD = auto()
    ADDRESS = auto()
    ALLOCATION = auto()
    DEVICE_FRAME = auto()
    HOST_STACK = auto()
    HOST_FRAME = auto()
    MODULE = auto()  #: of the host frame on the line before
    RACE = auto()
    HAZARD_THREAD = auto()
    BLANK = auto()
    FILLER = auto()  #: belongs to a record, but says nothing
    MESSAGE = auto()  #: is not part of any known record


class Field(NamedTuple):
    part: Part
    value: Any = None
    is_complete: bool = True  #: False if the line may go on in the next one


def number(text: str) -> int:
    """Parse a whole number whose digits may be grouped in any locale's way."""
    return int(text) if text.isdigit() else int(re.sub(r"\D", "", text))


def _coords(x: str, y: str | None, z: str | None) -> Coords:
    return int(x), int(y or 0), int(z or 0)


def header(text: str) -> dict[str, Any] | None:
    """Return the fields of the Record that this line starts, or None if it starts none."""
    if match := _ACCESS.match(text):
        access = next((word for word in ("atomic", "read", "write") if word in match[3]), None)
        kind = "initcheck" if match[1] == "Uninitialized" else "memcheck"
        return {"kind": kind, "headline": match[0], "space": match[2], "access": access, "size": number(match[4])}
    if text.startswith("Barrier error"):
        return {"kind": "synccheck", "headline": text, "problem": text.partition(". ")[2].rstrip(".") or None}
    if match := _DEADLOCK.match(text):
        where = {"thread": _coords(*match.groups()[1:4]), "block": _coords(*match.groups()[4:7]), "address": match[8]}
        return {
            "kind": "synccheck",
            "headline": match[1],
            "problem": match[1],
            "frames": [device_frame(match[9])],
            **where,
        }
    if name := next(filter(text.startswith, messages.HOST_SIDE), None):
        buffer = _BUFFER.search(text)
        allocation = buffer and _allocation(buffer[2], buffer[1])
        copy = _HOST_ACCESS.search(text)
        accessed = {"address": copy[1], "size": number(copy[2])} if copy else {}
        return {
            "kind": messages.HOST_SIDE[name],
            "headline": name,
            "problem": name,
            "allocation": allocation,
            **accessed,
        }
    if _EXCEPTION.match(text):
        return {"kind": "assert" if "assert" in text.lower() else "memcheck", "headline": text, "problem": text}
    return None


def classify(text: str) -> Field:
    """Return which part of a record a line is, with its value. Lines that repeat for every thread are cached."""
    if match := _THREAD.match(text):
        x, y, z, block_x, block_y, block_z = match.groups()
        return Field(Part.THREAD, (_coords(x, y, z), _coords(block_x, block_y, block_z)))
    if match := _ADDRESS.match(text):
        is_complete = match[2] is None or match[2].endswith(("bounds", "misaligned", "d"))
        return Field(Part.ADDRESS, (match[1], _OUT_OF_ORDER.get(match[2], match[2])), is_complete)
    if match := _NEAREST.match(text):
        return Field(Part.ALLOCATION, _allocation(match[1], match[2]))
    return _classify_repeating(text)


@lru_cache(maxsize=256)
def _allocation(start: str, size: str) -> Allocation:
    return Allocation(int(start, 16), number(size))


@lru_cache(maxsize=1024)
def _classify_repeating(text: str) -> Field:
    if not text:
        return Field(Part.BLANK)
    if text.startswith("at "):
        is_complete = text.count("(") == text.count(")") and _COMPLETE_FRAME.search(text)
        return Field(Part.PLACE, device_frame(text[3:]), bool(is_complete))
    if text.startswith("Device Frame"):
        return Field(Part.DEVICE_FRAME, device_frame(text[13:]), bool(_COMPLETE_FRAME.search(text)))
    if text.startswith("Host Frame"):
        return Field(Part.HOST_FRAME, host_frame(text[11:].strip()), "[0x" in text or text[-1].isdigit())
    if text.startswith("Saved host"):
        return Field(Part.HOST_STACK, host_event(text), text.endswith(("time", "error")))
    if match := _BARRIER.match(text):
        return Field(Part.ADDRESS, (match[1], None))
    if text.startswith("in "):
        return Field(Part.MODULE, text[3:])
    if text == "at" or text.startswith(("by thread", "and is", "Address", "Access to", "Access at")):
        return Field(Part.FILLER, is_complete=False)
    return _classify_header(text)


def is_known(text: str) -> bool:
    """Return whether a line is one that the sanitizer prints, going by its words alone."""
    part = classify(text).part
    return messages.is_known(text) if part is Part.MESSAGE else part not in (Part.FILLER, Part.MODULE, Part.BLANK)


def host_event(heading: str) -> HostEvent:
    """Return what the host was doing in the backtrace that has this heading."""
    words = heading.lower()
    if "free" in words or "dealloc" in words:
        return HostEvent.FREED
    return HostEvent.ALLOCATED if "alloc" in words else HostEvent.USED


def rating_in(text: str) -> str | None:
    """Return how serious the tool calls a record, by the word that starts its first line."""
    severity = _SEVERITY.match(text)
    return severity and f"{_RATINGS[severity[1].lower()]} {severity[2] or ''}".strip()


def _classify_header(text: str) -> Field:
    severity = _SEVERITY.match(text)
    plain = text[severity.end() :] if severity else text
    rating = rating_in(text)
    if fields := header(plain):
        return Field(Part.HEADER, {**fields, "rating": rating})
    if match := _RACE.match(plain):
        racing = match[1] != "and", match[2].lower(), device_frame(match[3]), number(match[4] or "1"), rating
        return Field(Part.RACE, racing, bool(_COMPLETE_FRAME.search(text)))
    if match := _HAZARD.match(plain):
        fields = {"kind": "racecheck", "headline": f"{match[1]} hazard", "space": match[2], "address": match[3]}
        return Field(Part.HEADER, {**fields, "rating": rating, "block": _coords(*match.groups()[3:])})
    if match := _HAZARD_THREAD.match(plain):
        return Field(Part.HAZARD_THREAD, (match[1].lower(), _coords(*match.groups()[1:4]), device_frame(match[5])))
    return Field(Part.MESSAGE, text, messages.is_whole(text))


def block_and_thread(match: re.Match[str]) -> tuple[Coords, Coords]:
    """Return the block and the thread from a match whose first groups are two `TRIPLE`s."""
    x, y, z, thread_x, thread_y, thread_z = map(int, match.groups()[:6])
    return (x, y, z), (thread_x, thread_y, thread_z)


def _file_and_line(text: str) -> tuple[str | None, int | None]:
    match = _FILE_LINE.match(text)
    return (match[1] or match[3], int(match[2] or match[4])) if match else (None, None)


def _parse_location(text: str, offset: int | None, module: str | None = None) -> Frame:
    """Parse `file:line:function`, `function in file:line`, or a function alone."""
    text = text.strip()
    function, separator, place = text.rpartition(" in ")
    file, line = _file_and_line(place if separator else "")
    if file:
        return Frame(function.strip() or None, file, line, offset, module)
    if match := _FILE_FIRST.match(text):
        return Frame(match[3] or None, match[1], int(match[2]), offset, module)
    return Frame(text or None, None, None, offset, module)


def device_frame(text: str) -> Frame:
    text = text.strip()
    if match := _OFFSET_FIRST.match(text):
        return _parse_location(match[2], int(match[1], 16))
    if match := _OFFSET.search(text):
        file, line = _file_and_line(match[2] or "")
        return Frame(text[: match.start()].strip() or None, file, line, int(match[1], 16))
    if match := _BRACKETED.search(text):
        return _parse_location(text[: match.start()], int(match[1], 16))
    if match := _REPEATED.search(text):
        head = text[: match.start()]  # `name (name : 0x50)`
        return _parse_location(head[: head.rfind(" (")] if " (" in head else head, int(match[1], 16))
    return Frame(offset=int(text, 16)) if re.fullmatch(HEX, text) else _parse_location(text, None)


def host_frame(text: str) -> Frame:
    match = _BRACKETED.search(text)
    head, module = (text[: match.start()].strip(), match[2]) if match else (text, None)
    if head.endswith(")") and (old := _MODULE_FIRST.match(head)):
        return Frame(old[2], module=old[1])
    if module is None and "/" in head and not _FILE_FIRST.match(head) and " in " not in head:
        return Frame(module=head)
    return _parse_location(head, None, module)
