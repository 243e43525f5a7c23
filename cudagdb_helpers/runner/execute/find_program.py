"""Finds and starts the program that the user names, as a shell would."""

import contextlib
import errno
import os
import shutil
from collections.abc import Callable, Sequence
from subprocess import Popen

from ...binary.elf import MAGIC
from ...model.errors import InputError


def resolve(program: Sequence[str]) -> list[str]:
    if not program:
        raise InputError("no program was given; put it after --")
    if path := shutil.which(program[0]):
        return [path, *program[1:]]
    if os.path.exists(program[0]) and os.sep in program[0]:
        raise InputError(f"{program[0]}: not an executable file")
    hint = f" (did you mean ./{program[0]}?)" if os.path.exists(program[0]) else ""
    raise InputError(f"{program[0]}: no such program{hint}")


def start_command(command: Sequence[str], start: Callable[[Sequence[str]], Popen[bytes]]) -> Popen[bytes]:
    """Start a command as a shell would: a file that the system can't execute is a script with no `#!` line."""
    try:
        return start(command)
    except OSError as error:
        with contextlib.suppress(OSError), open(shutil.which(command[0]) or command[0], "rb") as file:
            if error.errno == errno.ENOEXEC and b"\0" not in file.readline(1024):
                return start(["/bin/sh", file.name, *command[1:]])
        raise InputError(f"{command[0]}: {error.strerror}") from None


def through_interpreter(program: Sequence[str]) -> list[str]:
    """Return the command with a script's interpreter in front, since cuda-gdb loads only ELF files."""
    with open(program[0], "rb") as file:
        first = file.readline(1024)
    if first.startswith(MAGIC):
        return list(program)
    words = os.fsdecode(first[2:]).strip().split(None, 1) if first.startswith(b"#!") else ["/bin/sh"]
    if words[1:] and os.path.basename(words[0]) == "env" and (named := shutil.which(words[1])):
        return [*through_interpreter([named]), *program]
    return [*words, *program]
