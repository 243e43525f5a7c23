"""Takes passwords, tokens and keys out of a command line or a line of output, since results are passed on.

A secret is known by the name before it, by its place in a URL, by its looks, or by being the value of a variable in our
own environment that is named as one. Hiding a harmless value costs little, so each rule errs that way.
"""

from __future__ import annotations

import functools
import os
import re
from typing import Sequence

HIDDEN = "***"
_NAME = (
    r"(?:token(?!s|i[sz])|secret|passw(?:or)?d|passphrase|credentials?|cookie|webhook|authorization|jwt"
    r"|(?:(?<!mon)(?<!hot)key|api.?keys|(?<!by)(?<!com)pass|(?<![a-z])(?:auth|pwd|pw|pat|sig|dsn))(?![a-z]))"
)
_SECRET_NAME = re.compile(_NAME, re.IGNORECASE)
_SECRET_FLAG = re.compile(rf"(?:-[\w.-]{{0,64}}|[\w.]{{1,64}}[._]){_NAME}[\w-]{{0,64}}", re.IGNORECASE)
_SECRET_SETTING = re.compile(rf"[\w.-]{{0,64}}{_NAME}[\w.-]{{0,64}}=(?P<secret>.+)", re.IGNORECASE | re.DOTALL)
_VALUE = r"""(?P<secret>(?<=")[^"]+|(?<=')[^']+|[^\s"']+)"""
_RULES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"\b(?:bearer|basic) +{_VALUE}",
        rf"""{_NAME}[\w.-]{{0,64}}["']?(?:=| ?: *)["']?{_VALUE}""",
        rf"""(?<!\w)-[\w.-]{{0,64}}{_NAME}[\w.-]{{0,64}}(?: +|["'], *)["']?(?!-){_VALUE}""",
        r"(?<![\w.-])[\w.-]{1,64}:(?!//)(?P<secret>[^\s@:]{1,256})@(?!sha256)",
        r"://(?P<secret>[^\s/]{1,512})@",
        r"""://[^\s?]{1,512}\?(?P<secret>[^\s"']+)""",
        r"(?<![\w/.-])(?P<secret>(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-)[\w-]{8,})(?![\w./-])",
    )
]
_RUN = re.compile(r"[A-Za-z0-9+]{20,}=*|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b")
_SHORTEST = 6  # a shorter value would be found by chance in other words


def _is_random(run: str) -> bool:
    """Return whether a long run of letters and digits is neither a number nor words written together."""
    pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", run)
    is_hexadecimal = len(pieces) > 1 and re.fullmatch("[0-9a-fA-F-]+", run)
    return bool(is_hexadecimal) or len(run) < 4 * len(pieces)


def _secrets_in(text: str) -> list[str]:
    matched = [match["secret"] for rule in _RULES for match in rule.finditer(text)]
    return matched + list(filter(_is_random, _RUN.findall(text)))


def _hide_match(match: re.Match[str]) -> str:
    start, end = match.span("secret")
    return match.string[match.start() : start] + HIDDEN + match.string[end : match.end()]


def _after_flags(command: Sequence[str]) -> list[int]:
    """Return the places of the words that are values of a flag such as `--token`, or a user's password."""
    places: list[int] = []
    for at, (before, word) in enumerate(zip(command, command[1:]), 1):
        is_first = _SECRET_FLAG.fullmatch(before) and not word.startswith("--")
        is_further = at - 1 in places and not re.match(r"-|.*[=/]|.*\.\w{1,4}$", word)  # not a flag, setting or file
        if is_first or is_further or (before in ("-u", "--user") and ":" in word and not word.endswith(".py")):
            places.append(at)
    return places


def hidden_in(text: str, command: Sequence[str] = ()) -> str:
    """Return the text without its secrets, or those of the command that printed it."""
    known = [value for name, value in os.environ.items() if _SECRET_NAME.search(name) and not value.startswith("/")]
    known += [command[at] for at in _after_flags(command)] + [part for word in command for part in _secrets_in(word)]
    for secret in sorted((value for value in known if len(value) >= _SHORTEST), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    for rule in _RULES:
        text = rule.sub(_hide_match, text)
    return _RUN.sub(lambda match: HIDDEN if _is_random(match[0]) else match[0], text)


def hidden_in_command(command: Sequence[str]) -> list[str]:
    """Return the command's words without their secrets. The result is the same if this is done twice."""
    values = _after_flags(command)
    return [HIDDEN if at in values else _hidden_in_word(word) for at, word in enumerate(command)]


@functools.lru_cache(maxsize=4096)  # a job's journals are read again and again
def _hidden_in_word(word: str) -> str:
    setting = _SECRET_SETTING.fullmatch(word)
    return _hide_match(setting) if setting else hidden_in(word)
