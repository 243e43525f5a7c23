"""Undoes what terminals, CI systems, mail programs and launchers do to a log's lines."""

from __future__ import annotations

import json
import re
from typing import Iterable, Iterator

from . import wrapping
from .prefixes import MARKER, MAX_FIELD, split_prefix

_ESCAPES = re.compile(r"(?:\x1b|\^\[|\u241b|\ufffd)\[[0-9;?]{0,40}[A-Za-z]|\x1b\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)")
_INVISIBLE = {0: None, 0xFEFF: None, 0x200B: None, 0xA0: " ", 0x202F: " ", 0x2009: " "}

_SHORT_MARKER = re.compile(r"={4,40} (?=[A-Z]| )")
_JSON_LINE = re.compile(r'^[ \t]{0,40}(?:[\[,] ?)?(\{? ?".*)', re.MULTILINE)
_LOG_KEYS = ("log", "message", "MESSAGE", "msg", "textPayload")


def _output_strings(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, str):
        if key in _LOG_KEYS or "\n" in value or MARKER in value:
            yield value.rstrip("\r\n").replace("\r\n", "\n")
    elif isinstance(value, (dict, list)):
        for name, inner in value.items() if isinstance(value, dict) else ((key, inner) for inner in value):
            yield from _output_strings(inner, name)


def _unpack_json_line(line: re.Match[str]) -> str:
    """Return the program output inside a JSON line of a container's log or a notebook. Other lines are unchanged."""
    text = line[1].rstrip(", ")
    for whole in (text, f"{{{text}}}"):
        try:
            texts = list(_output_strings(json.loads(whole, strict=False)))
        except (ValueError, RecursionError):
            continue
        return "\n".join(texts) if texts else line[0]
    return line[0]


def _cleaned_lines(blocks: Iterable[str]) -> Iterator[list[str]]:
    width = None
    unfinished: list[str] = []
    for number, block in enumerate(blocks):
        if '\\n"' in block or '{"' in block:
            block = _JSON_LINE.sub(_unpack_json_line, block)
        if "[" in block and ("\x1b" in block or "^[" in block or not block.isascii()):
            block = _ESCAPES.sub("", block)
        if not block.isascii() or "\0" in block:
            block = block.translate(_INVISIBLE)
        lines = block.rstrip("\n").split("\n")
        if not number:
            width = wrapping.wrap_width(lines)
        if width:
            lines, unfinished = unfinished + lines, []
            while lines and len(lines[-1]) == width and len(unfinished) < 200:
                unfinished.insert(0, lines.pop())
            lines = wrapping.unwrap(lines, width)
        elif not number:
            lines = wrapping.rejoin_words(lines)
        yield lines
    yield ["".join(unfinished)]


def segments(blocks: Iterable[str]) -> Iterator[tuple[str, bool, str]]:
    """Yield each piece of a log as (rank, whether the sanitizer's marker came before it, text)."""
    for lines in _cleaned_lines(blocks):
        for line in lines:
            before, marker, text = line.partition(MARKER)
            if not before and marker and MARKER not in text:
                yield "", True, text[:MAX_FIELD].strip()
                continue
            rank, at = split_prefix(before[:200])
            before = before[at : at + MAX_FIELD].strip()
            if "====" in before and (short := _SHORT_MARKER.search(before)):  # a marker typed by hand
                before, marker, text = before[: short.start()], MARKER, before[short.end() :]
            if before:
                yield rank, False, before
            if marker:
                for part in text.lstrip("=").split(MARKER):
                    yield rank, True, part[:MAX_FIELD].strip()
