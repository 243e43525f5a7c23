"""Code locations, in every spelling that the tools have used."""

from __future__ import annotations

import re

from ..model.reports import Coords, Frame

TRIPLE = r"(\d{1,10}), ?(\d{1,10}), ?(\d{1,10})"
HEX = r"0x[0-9a-fA-F]{1,16}"
_OLD = re.compile(rf"({HEX}) in (.+)")
_FILE_FIRST = re.compile(r"((?:[A-Za-z]:)?[^:<]+?):(\d{1,9})(?::(.*))?$")
_OFFSET = re.compile(rf"\+ ?({HEX})(?: in (.+))?$")
_FILE_LINE = re.compile(r"(.+):(\d{1,9})$")
_BRACKETED = re.compile(rf"\[({HEX})\](?: in (.+))?$")
_REPEATED = re.compile(rf" : ({HEX})\)$")
_OLD_HOST = re.compile(rf"(\S+) \((.+) \+ {HEX}\)$")


def block_and_thread(match: re.Match[str]) -> tuple[Coords, Coords]:
    """From a match that starts with two of TRIPLE."""
    x, y, z, thread_x, thread_y, thread_z = map(int, match.groups()[:6])
    return (x, y, z), (thread_x, thread_y, thread_z)


def _named(text: str, offset: int | None, module: str | None = None) -> Frame:
    """`file:line:function`, `function in file:line`, or a function alone."""
    text = text.strip()
    function, found, place = text.rpartition(" in ")
    if found and (match := _FILE_LINE.match(place)):
        return Frame(function.strip() or None, match[1], int(match[2]), offset, module)
    if match := _FILE_FIRST.match(text):
        return Frame(match[3] or None, match[1], int(match[2]), offset, module)
    return Frame(text or None, None, None, offset, module)


def device_frame(text: str) -> Frame:
    text = text.strip()
    if match := _OLD.match(text):
        return _named(match[2], int(match[1], 16))
    if match := _OFFSET.search(text):
        place = _FILE_LINE.match(match[2] or "")
        file, line = (place[1], int(place[2])) if place else (None, None)
        return Frame(text[: match.start()].strip() or None, file, line, int(match[1], 16))
    if match := _BRACKETED.search(text):
        return _named(text[: match.start()], int(match[1], 16))
    if match := _REPEATED.search(text):
        head = text[: match.start()]  # `name (name : 0x50)`
        return _named(head[: head.rfind(" (")] if " (" in head else head, int(match[1], 16))
    return Frame(offset=int(text, 16)) if re.fullmatch(HEX, text) else _named(text, None)


def host_frame(text: str) -> Frame:
    match = _BRACKETED.search(text)
    head, module = (text[: match.start()].strip(), match[2]) if match else (text, None)
    if head.endswith(")") and (old := _OLD_HOST.match(head)):
        return Frame(old[2], module=old[1])
    if module is None and "/" in head and not _FILE_FIRST.match(head) and " in " not in head:
        return Frame(module=head)
    return _named(head, None, module)
