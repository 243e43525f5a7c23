"""Undoes what terminals, CI systems, mail programs and launchers do to a log: escapes, prefixes and wrapping."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Iterable, Iterator

from . import api_errors, exports, fields, messages
from .exports import MARKER

_ESCAPES = re.compile(r"(?:\x1b|\^\[|\u241b|\ufffd)\[[0-9;?]{0,40}[A-Za-z]|\x1b\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)")
_INVISIBLE = {0: None, 0xFEFF: None, 0x200B: None, 0xA0: " ", 0x202F: " ", 0x2009: " "}

_SHORT_MARKER = re.compile(r"={4,40} (?=[A-Z]| )")
#: A log collector appends these to a line. Fields of its own, as in `pod=a`, are taken off only the sanitizer's lines.
_SUFFIX = re.compile(r" ?\[repeated \d{1,9}x across cluster\](?: \(Ray dedup.*)?| \(repeated \d{1,9} times\)$", re.M)
_FIELDS_SUFFIX = re.compile(r'\s(?:[\w.]{1,40}=[^\s()<>]{1,200}(?:\s[\w.]{1,40}=.*)?|\{".*\})$')
_RUN_TOGETHER = re.compile(r"\[rank(?<=[.\w]\[rank)\d{1,6}\]:")  # one rank's line starts where another's ends
_ENDS_IN_PLACE = re.compile(r"\.[a-z]{1,4}:\d{1,9}$")
MAX_FIELD = 16_384  #: longer lines are cut here before any pattern sees them
TIME = (
    r"\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2} [ \d]\d )?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?\]?"
    r"|\[ {0,8}\d{1,9}\.\d{1,9}\]|#\d{1,4} \d{1,6}\.\d{1,3}"
)
_NO_TAG = (  # [FAIL], [0,0,0], [3 hazards], and the number of a frame in Julia's stack
    r" {0,4}(?:FAIL|FATAL)|\d{1,10},\d{1,10},\d{1,10}\]|\d[\d,.]{0,20} hazard"
    r"|\d{1,3}\] .{1,120} at (?:\S+\.jl:\d|unknown:|none:|REPL\[|\S{70,}$)"
)
_TAG = (
    rf"\[(?!{_NO_TAG})[\w,:./ -]{{1,60}}\](?!,)(?:<std\w{{3}}>)?:?"
    r"|\([^()]{1,80} pid=\d{1,9}[^()]{0,40}\)"
    r"|(?:rank ?|node ?)?\d{1,6}[:>](?= |=|$)|[\w.-]{1,60} {1,30}\||[\w.-]{1,60} [\w.-]{1,60}\[\d{1,9}\]:"
)
_PREFIX = re.compile(rf"[ \t]{{0,40}}(?:{TIME}|({_TAG})|>|//|#(?= )|E(?=  ))")
_LEVELS = frozenset({"[INFO]", "[ERROR]", "[WARN]", "[WARNING]", "[DEBUG]", "[stdout]", "[stderr]"})
_STARTS_LINE = re.compile(rf"{TIME}|NVRM:|\[rank|\[\d{{1,6}}[,\]]|\d{{1,6}}: ")
_OPENS_MESSAGE = re.compile(r"^[\w.]{1,60}Error: ")
_WHOLE_WORDS = (
    " in", " at", " of", " size", " driver", " entry", " point", " kernel", " launch", "block:", "],",
    " an", " illegal", " memory", " thread:",
)  # fmt: skip
_NEXT_WORDS = re.compile(r"of size |size |bytes|allocation |at 0x|in block |\[\d[\d,.]{0,20} hazard")
_BROKEN_PLACE = re.compile(r"\.\w{1,4}:\d{0,6}\n\d{1,6}\n={9} {5}")
_MAX_WRAPS = 24
_COMMON_WIDTHS = (60, 64, 70, 72, 76, 78, 79, 80, 100, 120, 132, 160)


def _cleaned_lines(blocks: Iterable[str]) -> Iterator[list[str]]:
    width = None
    unfinished: list[str] = []
    for number, block in enumerate(blocks):
        block = exports.unpacked(block)
        if "[" in block and ("\x1b" in block or "^[" in block or not block.isascii()):
            block = _ESCAPES.sub("", block)
        if not block.isascii() or "\0" in block:
            block = block.translate(_INVISIBLE)
        if "repeated " in block:
            block = _SUFFIX.sub("", block)
        block = _RUN_TOGETHER.sub(r"\n\g<0>", block)
        lines = block.rstrip("\n").split("\n")
        if not number:
            width = wrap_width(lines)
        if width:
            lines, unfinished = unfinished + lines, []
            while lines and len(lines[-1]) == width and len(unfinished) < 200:
                unfinished.insert(0, lines.pop())
            lines = unwrap(lines, width)
        elif not number:
            lines = rejoin_words(lines)
        yield lines if number else _with_first_prefix(lines)
    yield ["".join(unfinished)]


def _with_first_prefix(lines: list[str]) -> list[str]:
    """Give a sanitizer's line the prefix of the line after it, if a paste has started somewhere within its own."""
    at = next((n for n, line in enumerate(lines[:-1]) if line.strip(" `")), None)
    if at is None or MARKER not in lines[at + 1]:
        return lines
    (own, marker, text), (prefix, _, after) = lines[at].rpartition(MARKER), lines[at + 1].partition(MARKER)
    text = text.lstrip("= ")[:MAX_FIELD].rstrip()
    is_its_end = prefix.endswith(own) and not own[:1].isdigit()  # rank 1's prefix is not the end of rank 11's
    is_cut = is_its_end and own + marker != prefix + MARKER
    if is_cut and (fields.is_known(text) if after.startswith("  ") else messages.is_known(text)):
        return [f"{prefix}{MARKER} {text}", *lines[at + 1 :]]
    return lines


def _field(text: str) -> str:
    text = text[:MAX_FIELD].strip()
    may_have_suffix = text.endswith("}") or ("=" in text and not _ENDS_IN_PLACE.search(text[-100:]))
    return _FIELDS_SUFFIX.sub("", text).rstrip() if may_have_suffix else text


def segments(blocks: Iterable[str]) -> Iterator[tuple[str, bool, str]]:
    """Yield each piece of a log as (rank, whether the sanitizer's marker came before it, text)."""
    for lines in _cleaned_lines(blocks):
        for line in lines:
            before, marker, text = line.partition(MARKER)
            if not before and marker and MARKER not in text:
                yield "", True, _field(text)
                continue
            rank, at = split_prefix(before[:200])
            before = before[at : at + MAX_FIELD].strip()
            if "====" in before and (short := _SHORT_MARKER.search(before)):  # a marker typed by hand
                before, marker, text = before[: short.start()], MARKER, before[short.end() :]
            if before:
                yield rank, False, before
            if marker:
                for part in text.lstrip("=").split(MARKER):
                    yield rank, True, _field(part)


@lru_cache(maxsize=4096)
def split_prefix(text: str) -> tuple[str, int]:
    """Return the rank or process that a line's prefix names, and the position where the prefix ends."""
    tags, at = [], 0
    for _ in range(8):
        if not (match := _PREFIX.match(text, at)):
            break
        if match[1] and match[1].upper() not in _LEVELS and match[1] not in _LEVELS:
            tags.append(re.sub(r"<std\w+>|[ :|>]+$", "", match[1]).rstrip(":"))
        at = match.end()
    return " ".join(tags), at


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
    """Count the lines of one message: as many as hold the name of a program's error."""
    if len(texts) == 1 or not (_OPENS_MESSAGE.search(texts[0]) or split_prefix(texts[0][:200])[1]):
        return 1
    names = [api_errors.find(text) if api_errors.is_known(text) else None for text in texts]
    return names.index(names[-1]) + 1
