"""Is the public Python API. It does what the commands do, and returns what their `--json` prints."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from .binary.ownership import overridden
from .diagnosis.explain import pipeline
from .model import progress
from .model.captures import WantedLaunch
from .model.errors import FaultError, InputError
from .model.events import GuardSide
from .model.explanation import Reply
from .model.results import Diagnosis, FaultResult, Result
from .render.formats.for_tools import FORMATS, formatted
from .render.result import result_of
from .reports.reading import read_text
from .runner.gdb.mi import DebuggerLostError
from .runner.options import TOOLS, Options, as_strings
from .runner.replay import capture_command, replay_command
from .runner.run import investigation
from .runner.session import Found, Session, Status, Stopped, Subject
from .runner.watch import command, explain_folder, job
from .runner.watch.command import Watched
from .source.locate import Sources

__all__ = [
    "DebuggerLostError", "Diagnosis", "FaultError", "FaultResult", "Found", "InputError", "Options", "Reply", "Result",
    "Session", "Status", "Stopped", "Subject", "Watched", "capture", "explain", "progress", "read_report", "render",
    "replay", "run", "watch",
]  # fmt: skip
_GUARDS = {None: GuardSide.NONE, "after": GuardSide.AFTER, "before": GuardSide.BEFORE}
_Path = str | os.PathLike[str]
_Guard = Literal["after", "before"] | None


def _guard_side(guard: _Guard) -> GuardSide:
    if guard not in _GUARDS:
        raise InputError('the guard must be "after", "before" or None')
    return _GUARDS[guard]


def read_report(text: str, options: Options | None = None) -> Result:
    """Explain a log that is held in a string. Needs neither a GPU nor a debugger."""
    if not isinstance(text, str):
        raise InputError("give the log as a string; `explain` reads a file")
    options = options or Options()
    with overridden(options.overrides):
        return result_of(pipeline.explain(pipeline.Evidence(Sources(options.sources), read_text(text))))


def explain(*paths: _Path, options: Options | None = None) -> Result:
    """Explain logs and GPU dumps together, or reopen a saved result. Dumps need cuda-gdb, but no GPU."""
    if not paths:
        raise InputError("no file was given")
    options = options or Options()
    with overridden(options.overrides):
        return explain_folder.explain_paths(as_strings(paths), options)


def run(program: Sequence[_Path], options: Options | None = None) -> Result:
    """Find a program's fault, stop on it and explain it. The program may be run several times."""
    options = options or Options()
    with overridden(options.overrides):
        return result_of(investigation.run(as_strings(program), options))


def watch(program: Sequence[_Path], options: Options | None = None, guard: _Guard = None, nan: bool = False) -> Watched:
    """Run a job once, with this process's streams, and explain any fault. Options with a `stall` end a hang."""
    options = options or Options(stall=0)
    with overridden(options.overrides):
        return command.watch(as_strings(program), options, _guard_side(guard), scans=nan, run=job.run_as_child)


def capture(
    program: Sequence[_Path],
    kernel: str,
    out: _Path,
    launch: int = 1,
    options: Options | None = None,
    guard: _Guard = "after",
) -> Path:
    """Run a program as far as a launch of a kernel that matches a regular expression, and save that launch."""
    options, (file,) = options or Options(), as_strings([out])
    options.say(
        capture_command.capture(as_strings(program), options, WantedLaunch(kernel, launch), file, _guard_side(guard))
    )
    return Path(file)


def replay(path: _Path, options: Options | None = None, tool: str | None = None, code: _Path | None = None) -> Result:
    """Run a captured launch, stop on its fault and explain it. `code` is a new build to take the kernel from."""
    options, (file, *others) = options or Options(), as_strings([path, *filter(None, [code])])
    if tool not in (None, *TOOLS):
        raise InputError(f"the tool must be one of {', '.join(TOOLS)}")
    with overridden(options.overrides):
        return result_of(replay_command.replay(file, options, tool, next(iter(others), None)))


def render(result: Result, format: str = "text", verbose: bool = False) -> str:
    """Return a result as text, json, sarif, junit or markdown. With `verbose`, it says how it was worked out."""
    if format not in FORMATS:
        raise InputError(f"the format must be one of {', '.join(FORMATS)}")
    return formatted(result, format, verbose)
