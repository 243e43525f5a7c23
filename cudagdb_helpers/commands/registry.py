"""Registers the catalog's commands with gdb. Their code is imported on first use, to keep start-up quick."""

from __future__ import annotations

import re
import textwrap
from typing import Any

import gdb

from . import catalog

_registered: list[object] = []
_KINDS = {
    bool: gdb.PARAM_BOOLEAN,
    type(None): gdb.PARAM_AUTO_BOOLEAN,
    int: gdb.PARAM_ZUINTEGER,
    str: gdb.PARAM_STRING_NOESCAPE,
}


class _Group(gdb.Command):
    def __init__(self, name: str, summary: str) -> None:
        self.__doc__, self._help = summary, f"help {name}"
        super().__init__(name, gdb.COMMAND_USER, gdb.COMPLETE_NONE if " " in name else gdb.COMPLETE_COMMAND, True)

    def invoke(self, argument: str, from_tty: bool) -> None:
        if argument.strip():
            raise gdb.GdbError(f"Unknown subcommand {argument.split()[0]!r}; `{self._help}` lists them.")
        gdb.execute(self._help)


class _Command(gdb.Command):
    def __init__(self, declared: catalog.Command) -> None:
        self._declared = declared
        details, example = textwrap.fill(declared.details, 78), f"{declared.name} {declared.example}".strip()
        self.__doc__ = f"{declared.summary}\nUsage: {declared.usage}\n\n{details}\n\nExample: {example}"
        super().__init__(declared.name, gdb.COMMAND_USER)

    def invoke(self, argument: str, from_tty: bool) -> None:
        from .dispatch import dispatch

        if "[N" not in self._declared.syntax:
            self.dont_repeat()
        dispatch(self._declared, argument, from_tty)

    def complete(self, text: str, word: str | None) -> Any:
        last, arguments = text.rsplit(" ", 1)[-1], self._declared.usage[len(self._declared.name) :].strip()
        if arguments.startswith(("FILE", "EXPR", "[EXPR", "[N|VARIABLE")) and not last.startswith("-"):
            return gdb.COMPLETE_FILENAME if arguments.startswith("FILE") else gdb.COMPLETE_EXPRESSION
        start = len(last) - len(word or "")
        return [keyword[start:] for keyword in re.findall("[a-z-]+", arguments) if keyword.startswith(last)]


class _GdbSetting(gdb.Parameter):
    def __init__(self, declared: catalog.Setting) -> None:
        self.set_doc, self.show_doc = f"Set {declared.summary}.", f"Show {declared.summary}."
        self.__doc__ = f"Default: {'auto' if declared.default is None else repr(declared.default)}."
        super().__init__(f"cudafault {declared.name}", gdb.COMMAND_BREAKPOINTS, _KINDS[type(declared.default)])
        self.value = declared.default


def register() -> None:
    if _registered:
        return
    _registered.extend(_Group(name, summary) for name, summary in catalog.GROUPS.items())
    _registered.extend(map(_Command, catalog.COMMANDS))
    _registered.extend(map(_GdbSetting, catalog.SETTINGS))
