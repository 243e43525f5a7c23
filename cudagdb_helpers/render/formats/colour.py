"""Colours a result's text for a terminal. The text itself holds no control characters, so these are the only ones."""

from __future__ import annotations

import os
import re
from typing import IO

_BOLD, _RED, _GREEN, _CYAN = "1", "1;31", "1;32", "36"
_STYLES = (
    (re.compile(r"\A\S.*(?:\n  \S.*)*(?=\n\n)"), _BOLD),  # the title
    (re.compile(r"(?m)(?<= )\^+(?= |$)|(?<=  )<-(?: faults)?$"), _RED),
    (re.compile(r"(?m)(?<=^  )Next:"), _GREEN),
    (re.compile(r"(?m)(?<=^  )(?:launched|allocated|freed|origin|replay|test|ranks)(?=  )"), _CYAN),
)


def is_terminal(stream: IO[str]) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def for_stream(text: str, stream: IO[str]) -> str:
    """Return the text in colour, if the stream is a terminal and NO_COLOR is not set."""
    for pattern, style in _STYLES if is_terminal(stream) and not os.environ.get("NO_COLOR") else ():
        text = pattern.sub(f"\x1b[{style}m\\g<0>\x1b[0m", text)
    return text
