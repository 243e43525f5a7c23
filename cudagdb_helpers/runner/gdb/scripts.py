"""Reads session scripts, which are plain cuda-gdb command files, and runs them one command at a time."""

import re
from collections.abc import Iterable

from ...binary.decoding import text_blocks, unpacked
from ...model.errors import InputError
from ...model.explanation import Reply
from .mi import Debugger, DebuggerLostError

OPENS_BLOCK = re.compile(r"(?:if|while|define|document|commands)\b|python$")
_NO_DEBUGGER = "there is no stop or dump to run it at"


def read_script(path: str) -> list[str]:
    with unpacked(path) as file:
        lines = "".join(text_blocks(file)).replace("\\\n", "").splitlines()
    commands: list[str] = []
    depth, in_python = 0, False
    for line in lines:
        word = line.strip()
        if depth:
            commands[-1] += "\n" + line
        elif word and not word.startswith("#"):
            commands.append(word)
        if word == "end" and depth:
            depth, in_python = depth - 1, False
        elif not in_python and OPENS_BLOCK.match(word):
            depth, in_python = depth + 1, word == "python"
    if depth:
        raise InputError(f"{path}: `{commands[-1].splitlines()[0]}` has no `end`")
    return commands


def run_commands(debugger: Debugger | None, commands: Iterable[str]) -> tuple[Reply, ...]:
    """Return each command's reply. As in cuda-gdb, the first failure ends the script."""
    replies = []
    for command in commands:
        try:
            replies.append(debugger.execute(command) if debugger else Reply(command, "", _NO_DEBUGGER))
        except DebuggerLostError as error:
            replies.append(Reply(command, "", str(error)))
        if replies[-1].error:
            break
    return tuple(replies)
