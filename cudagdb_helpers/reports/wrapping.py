"""Rejoins lines that a terminal broke at a column, or that a mail program broke at spaces."""

from __future__ import annotations

import re

from . import api_errors
from .prefixes import MARKER, MAX_FIELD, TIME, split_prefix

_STARTS_LINE = re.compile(rf"{TIME}|NVRM:|\[rank|\[\d{{1,6}}[,\]]|\d{{1,6}}: ")
_OPENS_MESSAGE = re.compile(r"NVRM:|^[\w.]{1,60}Error: ")
_WHOLE_WORDS = (
    " in", " at", " of", " size", " driver", " entry", " point", " kernel", " launch", "block:", "],",
    " an", " illegal", " memory", " thread:",
)  # fmt: skip
_NEXT_WORDS = re.compile(r"of size |size |bytes|allocation |at 0x|in block |\[\d[\d,.]{0,20} hazard")
_BROKEN_PLACE = re.compile(r"\.\w{1,4}:\d{0,6}\n\d{1,6}\n={9} {5}")
_MAX_WRAPS = 24
_COMMON_WIDTHS = (60, 64, 70, 72, 76, 78, 79, 80, 100, 120, 132, 160)


def _stands_alone(line: str, after: str) -> bool:
    """Return whether `after` is plainly a line of its own, and not the rest of `line`."""
    both_prefixed = split_prefix(line[:200])[1] > 0 and split_prefix(after[:200])[1] > 0
    is_whole = line.endswith("failed.") or (line.startswith("[Switching focus") and line.endswith("]"))
    return not after.strip() or MARKER in after or after[:12] == line[:12] or both_prefixed or is_whole


def _lost_a_space(line: str, after: str) -> bool:
    """Return whether the break removed the space between two words, which a terminal would have kept."""
    return " " not in (line[-1], after[0]) and (line.endswith(_WHOLE_WORDS) or bool(_NEXT_WORDS.match(after)))


def wrap_width(lines: list[str]) -> int | None:
    """Return the column at which a terminal broke these lines, or None if it didn't."""
    width = max(map(len, lines))
    if not 40 <= width <= 300:
        return None
    continued = [(line, after) for line, after in zip(lines, lines[1:]) if not _stands_alone(line, after)]
    full = [(line, after) for line, after in continued if len(line) == width]
    whole = sum(len(line) == width for line in lines) - len(full)
    lost_a_space = sum(_lost_a_space(line, after) for line, after in full)
    broken = len(full) - lost_a_space
    at_spaces = lost_a_space + sum(len(line) < width <= len(line) + len(after.split()[0]) for line, after in continued)
    is_convincing = broken > 1 or width in _COMMON_WIDTHS or _breaks_a_line_number(lines, width)
    return width if broken > max(whole, at_spaces) and is_convincing else None


def _breaks_a_line_number(lines: list[str], width: int) -> bool:
    """Return whether a full line of a sanitizer record ends in `file:`, with digits alone on the next line."""
    full = (at for at, line in enumerate(lines) if len(line) == width)
    return any(_BROKEN_PLACE.search("\n".join(lines[at : at + 3])) for at in full)


def unwrap(lines: list[str], width: int) -> list[str]:
    joined: list[str] = []
    last = 0
    for line in lines:
        if last == width and MARKER not in line and len(joined[-1]) < MAX_FIELD:
            joined[-1] += line
        else:
            joined.append(line)
        last = len(line)
    return joined


def rejoin_words(lines: list[str]) -> list[str]:
    """Undo wrapping at spaces, where the parts show that they belong together."""
    longest = max(map(len, lines))
    width = next((width for width in _COMMON_WIDTHS if width >= longest), None)
    joined, at = [], 0
    while width and at < len(lines):
        texts = _possible_joins(lines[at : at + _MAX_WRAPS], width)
        is_field = MARKER in texts[0] or texts[0].startswith(("#0", "The exception was triggered"))
        count = _lines_of_field(texts, lines[at : at + len(texts)], width) if is_field else _lines_of_message(texts)
        joined.append(texts[count - 1])
        at += count
    return joined or lines


def _possible_joins(lines: list[str], width: int) -> list[str]:
    """Return the first line joined with 0, 1, 2... more, while each one's first word would not have fitted."""
    texts = [lines[0]]
    for line, after in zip(lines, lines[1:]):
        has_no_room = after[:1].strip() and len(line.rstrip()) + 1 + len(after.split()[0]) >= width
        if not has_no_room or MARKER in after or after[:12] == lines[0][:12] or _STARTS_LINE.match(after):
            break
        texts.append(texts[-1] + after if _is_broken_mid_word(line, width) else f"{texts[-1].rstrip()} {after}")
    return texts


def _is_broken_mid_word(line: str, width: int) -> bool:
    return len(line) == width and " " not in line


def _lines_of_field(texts: list[str], lines: list[str], width: int) -> int:
    """Count the lines of one sanitizer or cuda-gdb field. It goes on after an open bracket or a word like "in"."""
    for count, (text, line) in enumerate(zip(texts, lines), 1):
        is_open = sum(map(text.count, "(<[")) > sum(map(text.count, ")>]"))
        goes_on = is_open or text.endswith((" ", " void", *_WHOLE_WORDS)) or _is_broken_mid_word(line, width)
        if not goes_on or text.rstrip().endswith(MARKER):
            return count
    return len(texts)


def _lines_of_message(texts: list[str]) -> int:
    """Count the lines of one message: all of an Xid's, or as many as hold the name of a program's error."""
    if len(texts) == 1 or not (_OPENS_MESSAGE.search(texts[0]) or split_prefix(texts[0][:200])[1]):
        return 1
    if "Xid (" in texts[-1]:
        return len(texts)
    names = [api_errors.find(text) if api_errors.is_known(text) else None for text in texts]
    return names.index(names[-1]) + 1
