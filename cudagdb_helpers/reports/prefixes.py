"""Strips what stands before a log line's text: times, ranks and quote marks."""

from __future__ import annotations

import re
from functools import lru_cache

MARKER = "========="
MAX_FIELD = 16_384  #: longer lines are cut here before any pattern sees them

TIME = (
    r"\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2} [ \d]\d )?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?\]?"
    r"|\[ {0,8}\d{1,9}\.\d{1,9}\]|#\d{1,4} \d{1,6}\.\d{1,3}"
)
_NO_TAG = (
    r" {0,4}(?:FAIL|FATAL)|\d{1,10},\d{1,10},\d{1,10}\]|\d[\d,.]{0,20} hazard"  # `[FAIL]`, `[0,0,0]`, `[3 hazards]`
)
_TAG = (
    rf"\[(?!{_NO_TAG})[\w,:./ -]{{1,60}}\](?!,)(?:<std\w{{3}}>)?:?"
    r"|\([^()]{1,80} pid=\d{1,9}[^()]{0,40}\)"
    r"|(?:rank ?|node ?)?\d{1,6}[:>](?= |=|$)|[\w.-]{1,60} {1,30}\|"
)
_PREFIX = re.compile(rf"[ \t]{{0,40}}(?:{TIME}|({_TAG})|>|//|#(?= )|E(?=  ))")
_LEVELS = frozenset({"[INFO]", "[ERROR]", "[WARN]", "[WARNING]", "[DEBUG]", "[stdout]", "[stderr]"})


@lru_cache(maxsize=4096)
def split_prefix(text: str) -> tuple[str, int]:
    """Return the rank or process that a line's prefix names, and the position where the prefix ends."""
    tags, at = [], 0
    for _ in range(8):
        match = _PREFIX.match(text, at)
        if not match:
            break
        if match[1] and match[1].upper() not in _LEVELS and match[1] not in _LEVELS:
            tags.append(re.sub(r"<std\w+>|[ :|>]+$", "", match[1]).rstrip(":"))
        at = match.end()
    return " ".join(tags), at
