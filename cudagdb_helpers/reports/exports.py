"""Takes a program's output out of the JSON that a container runtime, a log service or a notebook has put it in."""

from __future__ import annotations

import json
import re
from typing import Iterator, NamedTuple

from . import api_errors, endings

MARKER = "========="
_JSON_LINE = re.compile(r'[ \t]{0,40}(?:[\[,] ?)?(\{? ?".*)')
_TEXT_KEYS = frozenset({"log", "message", "@message", "msg", "textpayload", "_raw", "line", "body", "content", "text"})
_TIME_KEYS = frozenset({"time", "timestamp", "@timestamp", "_time", "ts", "date"})
_MAY_HAVE_JSON = re.compile(r'\\n"|\{"|": "')


class _Entry(NamedTuple):
    text: str
    time: str = ""


def _entries(value: object, key: str = "", time: str = "") -> Iterator[_Entry]:
    if isinstance(value, dict):
        time = next((str(inner) for name, inner in value.items() if name.lower() in _TIME_KEYS), time)
        for name, inner in value.items():
            yield from _entries(inner, name, time)
    elif isinstance(value, list) and key == "values":  # Loki's pairs of a time and a line
        pairs = (pair for pair in value if isinstance(pair, list) and len(pair) > 1)
        yield from (entry for pair in pairs for entry in _entries(pair[1], "log", str(pair[0])))
    elif isinstance(value, list):
        for inner in value:
            yield from _entries(inner, key, time)
    elif isinstance(value, str) and (key.lower() in _TEXT_KEYS or _is_output(value)):
        nested = _parsed(value) if value.startswith('{"') else []
        yield from (
            _Entry(entry.text, time) for entry in nested or [_Entry(value.rstrip("\r\n").replace("\r\n", "\n"))]
        )


def _is_output(text: str) -> bool:
    """Return whether a string must be read, whatever its key is."""
    return (
        "\n" in text
        or MARKER in text
        or (" " in text and bool(api_errors.find(text[:2000]) or endings.recognise(text)))
    )


def _parsed(*spellings: str) -> list[_Entry]:
    for text in spellings:
        try:
            return list(_entries(json.loads(text, strict=False)))
        except (ValueError, RecursionError):
            continue
    return []


def _in_line(line: str) -> list[_Entry]:
    """Return the output in a line that is an object, some of an array, or one member of an object."""
    match = _JSON_LINE.match(line)
    text = match[1].rstrip(", ") if match else ""
    return (_parsed(text, f"{{{text}}}", f"[{text}") if text else []) or [_Entry(line)]


def unpacked(block: str) -> str:
    """Return a block of lines with any JSON replaced by the output in it, oldest first. Other lines are unchanged."""
    if not _MAY_HAVE_JSON.search(block):
        return block
    entries = _parsed(block) or [entry for line in block.rstrip("\n").split("\n") for entry in _in_line(line)]
    times = [(len(entry.time), entry.time) for entry in entries]
    is_newest_first = entries[-1].time and times[0] != times[-1] and times == sorted(times, reverse=True)
    return "\n".join(entry.text for entry in (reversed(entries) if is_newest_first else entries))
