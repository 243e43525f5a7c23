"""Is the public Python API, which reads a report, explains a dump or runs a program, and returns what `--json` does."""

import os
from collections.abc import Sequence

from .binary.ownership import overridden
from .diagnosis.explain import pipeline
from .model.errors import FaultError, InputError
from .model.results import Diagnosis, FaultResult, Result
from .render.formats.for_tools import FORMATS, formatted
from .render.result import result_of
from .reports.reading import read_text
from .runner.options import Options
from .runner.run import investigation
from .runner.watch import explain_folder
from .source.locate import Sources

__all__ = [
    "Diagnosis",
    "FaultError",
    "FaultResult",
    "InputError",
    "Options",
    "Result",
    "explain",
    "read_report",
    "render",
    "run",
]


def _as_strings(given: Sequence[str | os.PathLike[str]]) -> list[str]:
    try:
        return [os.fsdecode(word) for word in given]
    except TypeError as error:
        raise InputError(f"each file or argument must be a string or a path: {error}") from None


def read_report(text: str, options: Options | None = None) -> Result:
    """Explain a log that is held in a string. Needs neither a GPU nor a debugger."""
    if not isinstance(text, str):
        raise InputError("give the log as a string; `explain` reads a file")
    options = options or Options()
    with overridden(options.overrides):
        return result_of(pipeline.explain(pipeline.Evidence(Sources(options.sources), read_text(text))))


def explain(*paths: str | os.PathLike[str], options: Options | None = None) -> Result:
    """Explain logs and GPU dumps together, or reopen a saved result. Dumps need cuda-gdb, but no GPU."""
    if not paths:
        raise InputError("no file was given")
    options = options or Options()
    with overridden(options.overrides):
        return explain_folder.explain_paths(_as_strings(paths), options)


def run(program: Sequence[str | os.PathLike[str]], options: Options | None = None) -> Result:
    """Find a program's fault, stop on it and explain it. The program may be run several times."""
    if isinstance(program, (str, os.PathLike)):
        raise InputError("give the program and its arguments as a list")
    options = options or Options()
    with overridden(options.overrides):
        return result_of(investigation.run(_as_strings(program), options))


def render(result: Result, format: str = "text", verbose: bool = False) -> str:
    """Return a result as text, json, sarif, junit or markdown. With `verbose`, it says how it was worked out."""
    if format not in FORMATS:
        raise InputError(f"the format must be one of {', '.join(FORMATS)}")
    return formatted(result, format, verbose)
