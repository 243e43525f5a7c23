"""Runs `cudafault`, with results on stdout and progress on stderr. To start quickly, commands import what they need."""

import contextlib
import os
import re
import shutil
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

from ..binary.ownership import overridden
from ..model.captures import WantedLaunch
from ..model.errors import FaultError, InputError, internal, start_debug_log
from ..model.results import BAD_INPUT, EXIT_STATUS, Result
from ..model.runs import Dump
from ..render.formats import colour, text
from ..render.formats.for_tools import formatted
from ..runner.options import Options
from ..toolchain import tools
from ..toolchain.programs import find_tool
from . import interrupts, parser
from .status_line import StatusLine
from .stdin import open_closed_streams, with_replayable_stdin

_INTERRUPTED = 130


def progress(message: str) -> None:
    print(text.plain(message), file=sys.stderr, flush=True)


def _progress_if_possible(message: str) -> None:
    with contextlib.suppress(OSError):  # a watched job goes on when nobody reads standard error any more
        print(colour.for_stream(text.lines_to_text(message.split("\n")), sys.stderr), file=sys.stderr, flush=True)


def _show(result: Result, arguments: Namespace, options: Options) -> int:
    """Print a result, and return its exit status."""
    shown = formatted(result, arguments.format, options.verbose)
    print(colour.for_stream(shown, sys.stdout) if arguments.format == "text" else shown, flush=True)
    failed = [command for command in result.get("commands", []) if command["error"]]
    if failed and options.commands:
        raise InputError(f"`{failed[-1]['command']}` failed: {failed[-1]['error']}")
    return EXIT_STATUS[result["verdict"]]


@contextlib.contextmanager
def _with_status_line(options: Options) -> Iterator[Options]:
    if options.verbose or not colour.is_terminal(sys.stderr):
        yield options
        return
    with StatusLine() as line:
        yield replace(options, progress=line.progress, count_launches=line.count_launches)


def _run(arguments: Namespace, options: Options) -> int:
    from ..render.result import result_of
    from ..runner.execute import find_program
    from ..runner.run import investigation

    find_program.resolve(arguments.program)
    with with_replayable_stdin(options) as options, _with_status_line(options) as options:
        explanation = investigation.run(arguments.program, options)
    return _show(result_of(explanation), arguments, options)


def _watch(arguments: Namespace, options: Options) -> int:
    """Watch a job, leaving standard output and the exit status to it."""
    from ..runner.watch import command, job

    for number in arguments.closed_streams:
        os.set_inheritable(number, False)
    options, dump = replace(options, progress=_progress_if_possible), Dump.FULL if arguments.full_dump else Dump.NONE
    return job.end_like(_ending(command.watch(arguments.program, options, arguments.guard, dump, arguments.nan).status))


def _replay(arguments: Namespace, options: Options) -> int:
    from ..render.result import result_of
    from ..runner.replay import replay_command

    if arguments.export:
        return _say(replay_command.export(arguments.file, options, arguments.export, arguments.code))
    return _show(
        result_of(replay_command.replay(arguments.file, options, arguments.check, arguments.code)), arguments, options
    )


def _capture(arguments: Namespace, options: Options) -> int:
    from ..runner.replay.capture_command import capture

    wanted = WantedLaunch(arguments.pattern, arguments.launch)
    with with_replayable_stdin(options) as options:
        return _say(capture(arguments.program, options, wanted, arguments.file, arguments.guard))


def _say(message: str) -> int:
    print(text.lines_to_text(message.split("\n")))
    return 0


def _look(arguments: Namespace, options: Options) -> int:
    from ..runner.hang.look_command import look

    return _show(look(arguments.job, options), arguments, options)


def _explain(arguments: Namespace, options: Options) -> int:
    from ..runner.watch.explain_folder import explain_paths

    return _show(explain_paths(arguments.files, options), arguments, options)


def _guide(arguments: Namespace, options: Options) -> int:
    from .guide import Guide

    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        remedy = "without one, use `cudafault run -- PROGRAM` or `cudafault explain FILE`"
        raise InputError(f"the guide needs a terminal; {remedy}")
    with with_replayable_stdin(options) as options:
        return Guide(arguments.files, arguments.program, options).start()


def _gdb(words: list[str]) -> int:
    """Become cuda-gdb. The words are its own, except for a leading --cuda-gdb."""
    chosen = None
    if words and words[0].partition("=")[0] == "--cuda-gdb":
        chosen, words = (words[0].partition("=")[2], words[1:]) if "=" in words[0] else ("".join(words[1:2]), words[2:])
    path = tools.debugger_with_python(chosen)
    if path is None:
        raise FaultError("no cuda-gdb with Python was found; `cudafault setup` fetches one")
    command = [path, *tools.PYTHON_FLAGS, "-ix", str(tools.PLUGIN), *words]
    os.execve(path, command, {**os.environ, "PATH": tools.search_path()})


def _plugin_path(arguments: Namespace, options: Options) -> int:
    print(tools.PLUGIN)
    return 0


def _doctor(arguments: Namespace, options: Options) -> int:
    from ..runner.doctor.checks import run_checks

    checks = []
    for check in run_checks(arguments.program, options):
        checks.append(check)
        if not arguments.json:
            print(text.lines_to_text(text.check_lines(*check)), flush=True)
    if arguments.json:
        print(text.to_json({"checks": [check._asdict() for check in checks]}))
    return EXIT_STATUS["clean" if all(check.ok for check in checks) else "inconclusive"]


def _setup(arguments: Namespace, options: Options) -> int:
    from ..toolchain import install

    if arguments.version and not re.fullmatch(r"\d+\.\d+", arguments.version):
        raise InputError("--version takes a version such as 13.2")
    path = None if arguments.version else tools.debugger_with_python(options.cuda_gdb)
    if path and (find_tool("nvdisasm") or shutil.which("nvdisasm", path=os.path.dirname(path))):
        progress("A cuda-gdb with Python is already here.")
    else:
        try:
            path = install.fetch_debugger(arguments.version or install.DEFAULT_VERSION, progress)
        except KeyboardInterrupt:
            os._exit(_INTERRUPTED)  # the downloader's threads panic if Python shuts down under them
    print(path)
    return 0


def _demo(arguments: Namespace, options: Options) -> int:
    from .demo import demo

    return demo(options)


_HANDLERS = {
    "run": _run,
    "watch": _watch,
    "replay": _replay,
    "capture": _capture,
    "look": _look,
    "explain": _explain,
    "guide": _guide,
    "plugin-path": _plugin_path,
    "doctor": _doctor,
    "setup": _setup,
    "demo": _demo,
}


def _parse(words: list[str]) -> tuple[Namespace, Options]:
    program: list[str] = []
    if "--" in words and words[0] in ("run", "watch", "capture", "guide", "doctor"):
        words, program = words[: words.index("--")], words[words.index("--") + 1 :]
    arguments = parser.build()[0].parse_args(words)
    before = vars(arguments).get("program", [])
    arguments.program = [*before, "--", *program] if before and program else before or program
    chosen = {field.name: getattr(arguments, field.name) for field in fields(Options) if field.name in arguments}
    return arguments, Options(progress=progress, **chosen)


def _ending(status: int, problem: object = None) -> int:
    """Print any problem and return the status. An unwritable stream is dropped, or Python would change the status."""
    if problem:
        with contextlib.suppress(OSError):
            progress(f"cudafault: {problem}")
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
        arguments, options = _parse(words)
        arguments.closed_streams = closed_streams
        with interrupts.unwinding_on_signals(arguments.command == "guide"), overridden(options.overrides):
            status = _HANDLERS[arguments.command](arguments, options)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        return _ending(128 + signal.SIGPIPE)
    except (InputError, OSError) as error:
        return _ending(BAD_INPUT, error)
    except FaultError as error:
        return _ending(EXIT_STATUS["inconclusive"], error)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:  # Python's own status for this is 1, which here means that a fault was found
        return _ending(EXIT_STATUS["inconclusive"], internal(error))
