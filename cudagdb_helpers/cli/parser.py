"""The shell command's arguments, declared once: `--help` and the reference page come from here."""

from __future__ import annotations

import argparse
from typing import NoReturn

from .. import __version__
from ..model.errors import InputError
from ..model.events import GuardSide
from ..runner.options import TOOLS, Options

FORMATS = ("text", "json", "sarif", "junit", "markdown")


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def _debugger(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cuda-gdb", metavar="PATH", help="the cuda-gdb to use (or set CUDAFAULT_CUDA_GDB)")


def _examining(parser: argparse.ArgumentParser) -> None:
    _debugger(parser)
    parser.add_argument(
        "--source", metavar="DIR", action="append", default=[], help="look here, to any depth, for moved sources"
    )
    for flag, whose in (("--library", "a library's"), ("--own", "your own")):
        parser.add_argument(
            flag, metavar="PATH", action="append", default=[], help=f"take the code in this file or folder for {whose}"
        )
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=float,
        default=Options.timeout,
        help="the deadline for each run and each debugger command (default %(default)s)",
    )


def _format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=FORMATS, default="text", help="what to print (default text)")
    parser.add_argument("--json", dest="format", action="store_const", const="json", help="the same as --format json")


def _batch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fault",
        metavar="N",
        type=int,
        default=1,
        help="examine the report's Nth fault, and show it first (default 1)",
    )
    _format(parser)
    parser.add_argument(
        "--script",
        metavar="FILE",
        dest="commands",
        action="append",
        type=lambda path: ("file", path),
        help="run this file's commands at the stop",
    )
    parser.add_argument(
        "-ex",
        metavar="COMMAND",
        dest="commands",
        action="append",
        type=lambda line: ("line", line),
        help="run this command at the stop",
    )


def _quarantine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--quarantine",
        action="store_true",
        help="with guards, leave freed memory unmapped for a while, to trap a use after free; this is slower",
    )


def _stall(parser: argparse.ArgumentParser, default: float) -> None:
    parser.add_argument(
        "--stall",
        metavar="SECONDS",
        type=float,
        default=default,
        help="attach to a job that is quiet for this long, and end it if it hangs; 0 is never (default %(default)s)",
    )


def _running(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tool", choices=TOOLS, default="memcheck", help="the sanitizer's tool (default memcheck)")
    parser.add_argument(
        "--under", metavar="COMMAND", default="", help="compare runs with and without this wrapper, such as ncu"
    )
    parser.add_argument(
        "--repeat", metavar="N", type=int, default=1, help="run it N times by itself first, and give the failure rate"
    )
    parser.add_argument("--quick", action="store_true", help="make only the fast runs: no sanitizer and no live stop")
    parser.add_argument("--kernel", metavar="REGEX", help="the kernels that the sanitizer checks, by mangled name")
    _quarantine(parser)
    parser.add_argument("--max-runs", metavar="N", type=int, help="run the program at most N times")
    parser.add_argument(
        "--no-gate", action="store_true", help="evaluate the condition on the host, leaving the GPU code as it is"
    )
    parser.add_argument("--stdin", metavar="FILE", help="every run's standard input (default: what is piped in)")
    parser.add_argument("--out", metavar="DIR", help="keep the logs, dumps and result here, as they are gathered")


def _watching(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.add_argument(
        "--guard",
        dest="guard",
        action="store_const",
        const=GuardSide.AFTER,
        default=GuardSide.NONE,
        help="put unmapped memory after each buffer, so that the GPU traps an overrun",
    )
    parser.add_argument(
        "--guard-before", dest="guard", action="store_const", const=GuardSide.BEFORE, help="put it before each buffer"
    )
    _quarantine(parser)
    parser.add_argument("--full-dump", action="store_true", help="include global memory, which can take gigabytes")
    parser.add_argument("--out", metavar="DIR", help="keep the dump and the journal here; ranks may share it")


def build() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = _ArgumentParser(
        prog="cudafault",
        description="From a CUDA fault to the guilty thread and index.",
        epilog="Exit status: 0 clean, 1 fault found, 2 bad usage or input, 3 inconclusive or tool-induced.",
    )
    parser.add_argument("--version", action="version", version=f"cudafault {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, usage: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            prog=f"cudafault {name}",
            usage=f"cudafault {name} {usage}".strip(),
            help=summary,
            description=summary,
            allow_abbrev=False,
        )

    run = command("run", "[OPTIONS] -- PROGRAM [ARGS...]", "Find the fault, stop on it and explain it, unattended.")
    run.add_argument("--report", metavar="LOG", help="take the fault from this log instead of looking for it")
    run.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    explain = command(
        "explain", "[OPTIONS] FILE...", "Explain logs and GPU dumps, or reopen a saved result. Needs no GPU."
    )
    explain.add_argument(
        "files",
        metavar="FILE",
        nargs="+",
        help="a log or dump (also .gz, .xz, or - for standard input), a saved JSON result or a folder from --out",
    )
    guide = command(
        "guide",
        "[OPTIONS] [FILE...] [-- PROGRAM [ARGS...]]",
        "Debug with guidance, from a program, a log, a dump or nothing.",
    )
    guide.add_argument("files", metavar="FILE", nargs="*", help="a log, a dump, or a folder from `watch` or `--out`")
    watch = command(
        "watch",
        "[OPTIONS] -- COMMAND [ARGS...]",
        "Run a job once, with its own terminal and exit status, and explain a fault if one comes.",
    )
    _watching(watch)
    look = command("look", "[OPTIONS] PID|DIR", "Explain where a running job waits, and leave it running.")
    look.add_argument(
        "job",
        metavar="PID|DIR",
        help="the id of a process, which stands for its descendants too, or the folder of a watched job",
    )
    for one in (run, explain, guide, watch, look):
        _examining(one)
    for one, stall in ((run, Options.stall), (guide, Options.stall), (watch, 0)):
        _stall(one, stall)
    _format(look)
    for one in (run, explain):
        _batch(one)
    for one in (run, guide):
        _running(one)
    _debugger(
        command("gdb", "[--cuda-gdb PATH] [ARGS...]", "Start cuda-gdb with the plugin loaded; ARGS go to cuda-gdb.")
    )
    command("plugin-path", "", "Print the file to `source` in cuda-gdb.")
    doctor = command("doctor", "[OPTIONS] [PROGRAM]", "Check the GPU, the tools and a program's build flags.")
    doctor.add_argument("program", metavar="PROGRAM", nargs="*", help="also say how this program was built")
    doctor.add_argument("--json", action="store_true", help="print the checks as JSON")
    setup = command("setup", "[OPTIONS]", "Fetch a cuda-gdb that has Python, unless one is found.")
    setup.add_argument("--version", metavar="X.Y", help="fetch this version even so, and print its path")
    for one in (
        doctor,
        setup,
        command("demo", "[OPTIONS]", "Show the main job on a bundled fault: live with a GPU, else on a dump."),
    ):
        _debugger(one)
    return parser, dict(commands.choices)
