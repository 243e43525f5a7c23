"""Reads the guide's input, with completion and history, and tells a pasted log from typed commands."""

import contextlib
import os
import re
import select
import shlex
from collections.abc import Callable, Iterable

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead

from ..commands import catalog
from ..model.errors import FaultError, tolerated
from ..render.formats import text
from ..runner.gdb.scripts import OPENS_BLOCK
from ..toolchain.programs import cache_folder
from . import screens

_OWN_COMMANDS = ("look", "watch", "unwatch", "again", "output", "save", "quit", "help")
_SHELL = re.compile(r"(?:!|she(?:ll?)?\b)\s*(.*)")
_MAKE = re.compile(r"make?\b(.*)")
_OWN_PROMPT = re.compile(
    r"(?:pi|python-[a-z]+|py|pyt\w{0,3}|gr|gu|guile(?:-repl)?|expr(?:ession)?|compile(?: code)?|actions)$"
    r"|(?:edi?t?|explore|tui|layout)(?: |$)"
)


def without_input(line: str) -> str:
    """Return the command in a form that doesn't wait for the keyboard, which cuda-gdb doesn't have here."""
    shell, make = _SHELL.match(line), _MAKE.match(line)
    if OPENS_BLOCK.match(line):
        raise FaultError("blocks can't be typed here; put it in a file and `source` that")
    if _OWN_PROMPT.match(line) or (shell and not shell[1]):
        raise FaultError(f"`{line}` needs cuda-gdb's own terminal; `cudafault gdb` gives it one")
    script = shell[1] if shell else make and f"make{make[1]}"
    return f"shell exec </dev/null; {script}" if script else line


def session(complete: Callable[[str], list[str]]) -> PromptSession[str]:
    return PromptSession(history=_history(), completer=_Completer(complete), complete_while_typing=False)


class _Completer(Completer):
    def __init__(self, complete: Callable[[str], list[str]]) -> None:
        self._complete = complete

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        typed = document.text_before_cursor.lstrip()
        names = (*_OWN_COMMANDS, *(command.name for command in catalog.COMMANDS))
        known = {name for name in names if name.startswith(typed)}
        known.update(self._complete(typed) if typed else ())
        start = typed.rfind(" ") + 1
        for line in sorted(known):
            if line == text.plain(line):
                yield Completion(line[start:], start - len(typed))


def _history() -> History:
    with tolerated(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        (cache_folder() / "history").touch(mode=0o600)
        return FileHistory(cache_folder() / "history")
    return InMemoryHistory()


def _more_is_pasted(prompts: PromptSession[str]) -> bool:
    """Return whether the line just read was part of a paste, whose other lines must not be taken for commands."""
    terminal = prompts.app.input
    keys = get_typeahead(terminal)
    store_typeahead(terminal, keys)
    with terminal.raw_mode():
        return bool(keys or select.select([terminal.fileno()], [], [], catalog.PASTE_GAP)[0])


def typed_words(answer: str, prompts: PromptSession[str]) -> list[str]:
    """Split an answer into a program's words or the names of files. Return none if it is the start of a log."""
    if "\n" not in answer and "=====" not in answer and not _more_is_pasted(prompts):
        with contextlib.suppress(ValueError):
            return [os.path.expanduser(word) for word in shlex.split(answer)]
    return []


def pasted_log(start: str) -> str:
    """Return the whole of a log, reading the rest of it unless it was pasted in one piece."""
    lines = [start]
    if "\n" not in start:
        screens.say("Paste it, then type `end` on a line of its own.")
        pasting: PromptSession[str] = PromptSession()  # no history: a log is not a command
        with contextlib.suppress(EOFError, KeyboardInterrupt):
            while lines[-1].strip().rsplit("\n", 1)[-1] != "end" or _more_is_pasted(pasting):
                lines.append(pasting.prompt(""))
    return "\n".join(lines)
