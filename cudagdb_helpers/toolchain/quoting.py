"""Makes a name, path or value safe to put into a gdb command."""

import re

from ..model.errors import InputError


def one_line(text: str) -> str:
    """Return the text, or raise InputError if it has a line break, at which gdb ends a command even in quotes."""
    if re.search(r"[\n\r\0]", text):
        raise InputError(f"{text!a} has a line break in it, which cuda-gdb can't be given; rename it")
    return text


def quoted(word: str) -> str:
    """Quote the text as one word of a command that splits its arguments."""
    return '"' + re.sub(r'["\\]', r"\\\g<0>", one_line(word)) + '"'
