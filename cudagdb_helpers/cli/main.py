"""`cudafault`. Results go to stdout and progress to stderr."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import os
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Callable, Sequence

from ..binary.ownership import Overrides, overridden, spellings
from ..model.errors import FaultError, InputError, internal, start_debug_log
from ..model.results import BAD_INPUT, EXIT_STATUS, Result
from ..model.runs import Dump
from ..render.formats import text
from ..runner.options import Options
from ..toolchain import tools
from ..toolchain.programs import find_tool
from . import interrupts, parser
from .stdin import open_closed_streams, replayable

_INTERRUPTED = 130


def progress(message: str) -> None:
    print(text.plain(message), file=sys.stderr, flush=True)


def _options(arguments: argparse.Namespace, stdin: str | None = None) -> Options:
    from ..runner.gdb.scripts import read_script

    given = vars(arguments)
    try:
        under = shlex.split(given.get("under", ""))
    except ValueError as error:
        raise InputError(f"--under: {error}") from None
    commands = [
        line
        for kind, value in given.get("commands") or ()
        for line in (read_script(value) if kind == "file" else [value])
    ]
    same = {
        name: given[name]
        for name in (
            "cuda_gdb",
            "timeout",
            "fault",
            "report",
            "tool",
            "repeat",
            "max_runs",
            "out",
            "quick",
            "kernel",
            "quarantine",
            "stall",
        )
        if name in given
    }
    return Options(
        given.get("source", ()),
        commands=commands,
        progress=progress,
        under=under,
        gate=not given.get("no_gate"),
        stdin=stdin,
        libraries=given.get("library", ()),
        own=given.get("own", ()),
        **same,
    )


def _overrides(arguments: argparse.Namespace) -> Overrides:
    return Overrides(*(spellings(vars(arguments).get(flag, ())) for flag in ("library", "own")))


def _replayable_stdin(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[str | None]:
    if vars(arguments).get("report") == "-" and not arguments.stdin:
        return contextlib.nullcontext()
    return replayable(arguments.stdin, arguments.timeout, progress)


def _show(result: Result, arguments: argparse.Namespace) -> int:
    from ..render.formats.for_tools import FORMATS

    if arguments.format == "markdown" and "versions" not in result:
        result["versions"] = tools.versions(next(iter(tools.debuggers(arguments.cuda_gdb)), None))
    print(FORMATS[arguments.format](result), flush=True)
    failed = [command for command in result.get("commands", []) if command["error"]]
    if failed and vars(arguments).get("commands"):
        raise InputError(f"`{failed[-1]['command']}` failed: {failed[-1]['error']}")
    return EXIT_STATUS[result["verdict"]]


def _run(arguments: argparse.Namespace) -> int:
    from ..render.result import result_of
    from ..runner.execute import find_program
    from ..runner.run import investigation

    find_program.resolve(arguments.program)
    with _replayable_stdin(arguments) as stdin:
        return _show(result_of(investigation.run(arguments.program, _options(arguments, stdin))), arguments)


def _watch(arguments: argparse.Namespace) -> int:
    """Standard output and the exit status are the job's."""
    from ..runner.watch import job
    from ..runner.watch.command import watch

    for number in arguments.closed_streams:
        os.set_inheritable(number, False)
    options = dataclasses.replace(_options(arguments), progress=_tell_if_possible)
    status = watch(arguments.program, options, arguments.guard, Dump.FULL if arguments.full_dump else Dump.SMALL)
    return job.end_like(_given_up(status))


def _tell_if_possible(message: str) -> None:
    with contextlib.suppress(OSError):  # a job goes on when nobody reads standard error any more
        print(text.lines_to_text(message.split("\n")), file=sys.stderr, flush=True)


def _look(arguments: argparse.Namespace) -> int:
    from ..runner.hang import look_command

    return _show(look_command.look(arguments.job, _options(arguments)), arguments)


def _explain(arguments: argparse.Namespace) -> int:
    from ..runner.watch import explain_folder

    return _show(explain_folder.explain_paths(arguments.files, _options(arguments)), arguments)


def _guide(arguments: argparse.Namespace) -> int:
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError(
            "the guide needs a terminal; without one, use `cudafault run -- PROGRAM` or `cudafault explain FILE`"
        )
    from .guide import Guide

    with _replayable_stdin(arguments) as stdin:
        return Guide(arguments.files, arguments.program, _options(arguments, stdin)).start()


def _gdb(words: list[str]) -> int:
    chosen = None
    if words and words[0].partition("=")[0] == "--cuda-gdb":
        chosen, words = (words[0].partition("=")[2], words[1:]) if "=" in words[0] else ("".join(words[1:2]), words[2:])
    path = tools.debugger_with_python(chosen)
    if path is None:
        raise FaultError("no cuda-gdb with Python was found; `cudafault setup` fetches one")
    os.execve(
        path, [path, *tools.PYTHON_FLAGS, "-ix", str(tools.PLUGIN), *words], {**os.environ, "PATH": tools.search_path()}
    )


def _plugin_path(_: argparse.Namespace) -> int:
    print(tools.PLUGIN)
    return 0


def _doctor(arguments: argparse.Namespace) -> int:
    from ..runner.doctor.checks import run_checks

    checks = []
    for check in run_checks(arguments.program, _options(arguments)):
        checks.append(check._replace(remedy=None) if check.ok else check)
        if not arguments.json:
            print(text.lines_to_text(text.check_lines(*checks[-1])), flush=True)
    if arguments.json:
        print(text.to_json({"checks": [check._asdict() for check in checks]}))
    return EXIT_STATUS["clean" if all(check.ok for check in checks) else "inconclusive"]


def _setup(arguments: argparse.Namespace) -> int:
    from ..toolchain import install

    if arguments.version and not re.fullmatch(r"\d+\.\d+", arguments.version):
        raise InputError("--version takes a version such as 13.2")
    path = None if arguments.version else tools.debugger_with_python(arguments.cuda_gdb)
    if path and (find_tool("nvdisasm") or shutil.which("nvdisasm", path=os.path.dirname(path))):
        progress("A cuda-gdb with Python is already here.")
    else:
        try:
            path = install.fetch_debugger(arguments.version or install.DEFAULT_VERSION, progress)
        except KeyboardInterrupt:
            os._exit(_INTERRUPTED)  # the downloader's threads panic if Python shuts down under them
    print(path)
    return 0


def _demo(arguments: argparse.Namespace) -> int:
    from .demo import demo

    return demo(_options(arguments))


_COMMANDS: dict[str, Callable[[argparse.Namespace], int]] = {
    "run": _run,
    "watch": _watch,
    "look": _look,
    "explain": _explain,
    "guide": _guide,
    "plugin-path": _plugin_path,
    "doctor": _doctor,
    "setup": _setup,
    "demo": _demo,
}


def _parse(words: list[str]) -> argparse.Namespace:
    program: list[str] = []
    if "--" in words and words[0] in ("run", "watch", "guide", "doctor"):
        words, program = words[: words.index("--")], words[words.index("--") + 1 :]
    arguments = parser.build()[0].parse_args(words)
    before = vars(arguments).get("program") or []
    arguments.program = [*before, *["--"] * bool(before and program), *program]
    return arguments


def _given_up(status: int, why: str | None = None) -> int:
    """A stream that can't be written is dropped, or Python would fail on it as it exits, with a status of its own."""
    if why:
        with contextlib.suppress(OSError):
            progress(f"cudafault: {why}")
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return status


def main(words: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if words is None else words) or ["--help"]
    closed_streams = open_closed_streams()
    start_debug_log()
    with contextlib.suppress(AttributeError):
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        if words[0] == "gdb":
            return _gdb(words[1:])
        arguments = _parse(words)
        arguments.closed_streams = closed_streams
        signals = contextlib.nullcontext() if arguments.command == "guide" else interrupts.interrupting_on_signals()
        with signals, overridden(_overrides(arguments)):
            status = _COMMANDS[arguments.command](arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        return _given_up(128 + signal.SIGPIPE)
    except (FaultError, OSError) as error:
        is_input = isinstance(error, (InputError, OSError))
        return _given_up(BAD_INPUT if is_input else EXIT_STATUS["inconclusive"], str(error))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:  # Python's own status for this is 1, which here means that a fault was found
        return _given_up(EXIT_STATUS["inconclusive"], internal(error))
