"""Parses stack frames in every format that the sanitizers have used."""

from __future__ import annotations

import re

from ..model.reports import Coords, Frame

TRIPLE = r"(\d{1,10}), ?(\d{1,10}), ?(\d{1,10})"
HEX = r"0x[0-9a-fA-F]{1,16}"
_OFFSET_FIRST = re.compile(rf"({HEX}) in (.+)")
_FILE_FIRST = re.compile(r"((?:[A-Za-z]:)?[^:<]+?):(\d{1,9})(?::(.*))?$")
_OFFSET = re.compile(rf"\+ ?({HEX})(?: in (.+))?$")
_FILE_LINE = re.compile(r"(.+):(\d{1,9})$")
_BRACKETED = re.compile(rf"\[({HEX})\](?: in (.+))?$")
_REPEATED = re.compile(rf" : ({HEX})\)$")
_MODULE_FIRST = re.compile(rf"(\S+) \((.+) \+ {HEX}\)$")


def block_and_thread(match: re.Match[str]) -> tuple[Coords, Coords]:
    """Return the block and the thread from a match whose first groups are two `TRIPLE`s."""
    x, y, z, thread_x, thread_y, thread_z = map(int, match.groups()[:6])
    return (x, y, z), (thread_x, thread_y, thread_z)


def _parse_location(text: str, offset: int | None, module: str | None = None) -> Frame:
    """Parse `file:line:function`, `function in file:line`, or a function alone."""
    text = text.strip()
    function, separator, place = text.rpartition(" in ")
    if separator and (match := _FILE_LINE.match(place)):
        return Frame(function.strip() or None, match[1], int(match[2]), offset, module)
    if match := _FILE_FIRST.match(text):
        return Frame(match[3] or None, match[1], int(match[2]), offset, module)
    return Frame(text or None, None, None, offset, module)


def device_frame(text: str) -> Frame:
    text = text.strip()
    if match := _OFFSET_FIRST.match(text):
        return _parse_location(match[2], int(match[1], 16))
    if match := _OFFSET.search(text):
        place = _FILE_LINE.match(match[2] or "")
        file, line = (place[1], int(place[2])) if place else (None, None)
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
