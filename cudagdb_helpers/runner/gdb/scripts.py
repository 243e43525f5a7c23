"""Session scripts: plain cuda-gdb command files, run one command at a time."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ...binary.decoding import text_blocks, unpacked
from ...model.errors import InputError
from ...model.results import Result
from .mi import Debugger, DebuggerLostError, Reply

OPENS_BLOCK = re.compile(r"(?:if|while|define|document|commands)\b|python$")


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


def run_commands(debugger: Debugger | None, commands: Iterable[str], result: Result) -> None:
    """Add each command's outcome to the result. As in cuda-gdb, the first failure ends the script."""
    for command in commands:
        try:
            reply = (
                debugger.execute(command) if debugger else Reply(command, "", "there is no stop or dump to run it at")
            )
        except DebuggerLostError as error:
            reply = Reply(command, "", str(error))
        result.setdefault("commands", []).append(reply._asdict())
        if reply.error:
            return
