"""Sets up the plugin in a cuda-gdb, and takes it to the fault in a program or a dump."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ...model.explanation import Explanation
from ...source.locate import join_folders, join_paths
from ..options import Options
from . import dumps, mi


def _add_directory(debugger: mi.Debugger, folder: str) -> None:
    """For gdb's own `list`, which can't be given every name."""
    folder = os.path.abspath(folder)
    if folder.isprintable() and os.pathsep not in folder:
        debugger.console("directory " + mi.argument(folder))


def configure(debugger: mi.Debugger, logs: Sequence[str], options: Options, number: int) -> None:
    if options.sources:
        debugger.console("set cudafault source " + join_folders(options.sources))
        for folder in options.sources:
            _add_directory(debugger, folder)
    for setting, paths in zip(("library", "own"), options.overrides, strict=True):
        if paths:
            debugger.console(f"set cudafault {setting} {join_paths(paths)}")
    if logs:
        debugger.require("fault load " + " ".join(map(mi.argument, logs)))
    if number != 1:
        debugger.require(f"fault select {number}")


def run_to_fault(debugger: mi.Debugger, once: bool = False) -> Explanation:
    """Run `fault run`, and tell gdb where the source was found, since its own `list` doesn't search a tree."""
    explanation = debugger.explanation("fault run --once" if once else "fault run")
    if explanation.examined and (excerpt := explanation.examined.excerpt.value):
        _add_directory(debugger, os.path.dirname(excerpt.path))
    return explanation


def open_dump(dump: str, logs: Sequence[str], options: Options, number: int) -> tuple[mi.Debugger, Explanation]:
    """A debugger with the focus on the dump's guilty thread, and the explanation."""
    debugger = dumps.open_dump(dump, options)
    try:
        configure(debugger, logs, options, number)
        return debugger, run_to_fault(debugger)
    except BaseException:
        debugger.close()
        raise
