"""Undo what terminals, CI systems, mailers and launchers do to a log's lines."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from typing import Iterable, Iterator

MARKER = "========="
MAX_FIELD = 16_384  #: longer lines are cut here before any pattern sees them

_ESCAPES = re.compile(r"(?:\x1b|\^\[|\u241b|\ufffd)\[[0-9;?]{0,40}[A-Za-z]|\x1b\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)")
_INVISIBLE = {0: None, 0xFEFF: None, 0x200B: None, 0xA0: " ", 0x202F: " ", 0x2009: " "}
_TIME = (
    r"\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2} [ \d]\d )?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?\]?"
    r"|\[ {0,8}\d{1,9}\.\d{1,9}\]|#\d{1,4} \d{1,6}\.\d{1,3}"
)
_TAG = (
    r"\[[\w,:./ -]{1,60}\](?!,)(?:<std\w{3}>)?:?|\([^()]{1,80} pid=\d{1,9}[^()]{0,40}\)"
    r"|(?:rank ?|node ?)?\d{1,6}[:>](?= |=|$)|[\w.-]{1,60} {1,30}\|"
)
_PREFIX = re.compile(rf"[ \t]{{0,40}}(?:{_TIME}|({_TAG})|>|//|#(?= )|E(?=  ))")
_SHORT_MARKER = re.compile(r"={4,40} (?=[A-Z]| )")
_JSON_LINE = re.compile(r'^[ \t]{0,40}(?:[\[,] ?)?(\{? ?".*)', re.MULTILINE)
_LOG_KEYS = ("log", "message", "MESSAGE", "msg", "textPayload")
_LEVELS = frozenset({"[INFO]", "[ERROR]", "[WARN]", "[WARNING]", "[DEBUG]", "[stdout]", "[stderr]"})
_WHOLE_WORDS = (" in", " at", " of", " size", " driver", " entry", " point", " kernel", " launch", "block:", "],")
_COMMON_WIDTHS = (60, 64, 70, 72, 76, 78, 79, 80, 100, 120, 132, 160)


@lru_cache(maxsize=4096)
def split_prefix(text: str) -> tuple[str, int]:
    """Which rank or process a line's prefix names, and where the prefix ends."""
    tags, at = [], 0
    for _ in range(8):
        match = _PREFIX.match(text, at)
        if not match:
            break
        if match[1] and match[1].upper() not in _LEVELS and match[1] not in _LEVELS:
            tags.append(re.sub(r"<std\w+>|[ :|>]+$", "", match[1]).rstrip(":"))
        at = match.end()
    return " ".join(tags), at


def _stands_alone(line: str, after: str) -> bool:
    """Whether `after` is plainly a line of its own, and not the rest of `line`."""
    both_prefixed = split_prefix(line[:200])[1] > 0 and split_prefix(after[:200])[1] > 0
    return not after.strip() or MARKER in after or after[:12] == line[:12] or both_prefixed or line.endswith("failed.")


def _wrap_width(lines: list[str]) -> int | None:
    """The column at which a terminal broke these lines, if it did. A mailer breaks at spaces, short of it."""
    width = max(map(len, lines))
    if not 40 <= width <= 300:
        return None
    continued = [(line, after) for line, after in zip(lines, lines[1:]) if not _stands_alone(line, after)]
    full = [(line, after) for line, after in continued if len(line) == width]
    whole = sum(len(line) == width for line in lines) - len(full)
    lost_a_space = sum(line.endswith(_WHOLE_WORDS) and after[0] != " " for line, after in full)
    broken = len(full) - lost_a_space
    at_spaces = lost_a_space + sum(len(line) < width <= len(line) + len(after.split()[0]) for line, after in continued)
    return width if broken > max(whole, at_spaces) and (broken > 1 or width in _COMMON_WIDTHS) else None


def _unwrap(lines: list[str], width: int) -> list[str]:
    joined: list[str] = []
    last = 0
    for line in lines:
        if last == width and MARKER not in line and len(joined[-1]) < MAX_FIELD:
            joined[-1] += line
        else:
            joined.append(line)
        last = len(line)
    return joined


def _texts(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, str):
        if key in _LOG_KEYS or "\n" in value or MARKER in value:
            yield value.rstrip("\r\n").replace("\r\n", "\n")
    elif isinstance(value, (dict, list)):
        for name, inner in value.items() if isinstance(value, dict) else ((key, inner) for inner in value):
            yield from _texts(inner, name)


def _out_of_json(line: re.Match[str]) -> str:
    """The output that a line of a container's log or of a notebook holds. Any other line stays as it is."""
    text = line[1].rstrip(", ")
    for whole in (text, f"{{{text}}}"):
        try:
            texts = list(_texts(json.loads(whole, strict=False)))
        except (ValueError, RecursionError):
            continue
        return "\n".join(texts) if texts else line[0]
    return line[0]


def _lines(blocks: Iterable[str]) -> Iterator[list[str]]:
    width = None
    held: list[str] = []
    for number, block in enumerate(blocks):
        if '\\n"' in block or '{"' in block:
            block = _JSON_LINE.sub(_out_of_json, block)
        if "[" in block and ("\x1b" in block or "^[" in block or not block.isascii()):
            block = _ESCAPES.sub("", block)
        if not block.isascii() or "\0" in block:
            block = block.translate(_INVISIBLE)
        lines = block.rstrip("\n").split("\n")
        if not number:
            width = _wrap_width(lines)
        if width:
            lines, held = held + lines, []
            while lines and len(lines[-1]) == width and len(held) < 200:
                held.insert(0, lines.pop())
            lines = _unwrap(lines, width)
        yield lines
    yield ["".join(held)]


def segments(blocks: Iterable[str]) -> Iterator[tuple[str, bool, str]]:
    """Each piece of text as (rank, whether the sanitizer's marker came before it, text)."""
    for lines in _lines(blocks):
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
