"""The guide's prompt: completion, history, and telling a paste from typing."""

from __future__ import annotations

import contextlib
import select
from collections.abc import Callable, Iterable

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead

from ..commands import catalog
from ..errors import FaultError
from ..host import mi
from ..render import text
from ..sass.binutils import cache_folder

_OWN_COMMANDS = ("look", "watch", "unwatch", "again", "output", "save", "quit", "help")


def session(debugger: Callable[[], mi.Debugger | None]) -> PromptSession[str]:
    return PromptSession(history=_history(), completer=_Completer(debugger), complete_while_typing=False)


class _Completer(Completer):
    def __init__(self, debugger: Callable[[], mi.Debugger | None]) -> None:
        self._debugger = debugger

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        typed, debugger = document.text_before_cursor.lstrip(), self._debugger()
        known = {
            name for name in (*_OWN_COMMANDS, *(command.name for command in catalog.COMMANDS)) if name.startswith(typed)
        }
        if debugger and debugger.alive and typed:
            with contextlib.suppress(FaultError):
                known.update(debugger.complete(typed))
        start = typed.rfind(" ") + 1
        for line in sorted(known):
            if line == text.plain(line):
                yield Completion(line[start:], start - len(typed))


def _history() -> History:
    with contextlib.suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        (cache_folder() / "history").touch(mode=0o600)
        return FileHistory(cache_folder() / "history")
    return InMemoryHistory()


def more_is_pasted(prompts: PromptSession[str]) -> bool:
    """Whether the line just read was part of a paste, whose other lines must not be taken for commands."""
    terminal = prompts.app.input
    keys = get_typeahead(terminal)
    store_typeahead(terminal, keys)
    with terminal.raw_mode():
        return bool(keys or select.select([terminal.fileno()], [], [], catalog.PASTE_GAP)[0])
