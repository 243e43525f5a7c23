"""Declares the arguments of `cudafault`. `--help` and the reference page are made from these declarations.

An argument that is stored under the name of a field of `Options` sets that field.
"""

import argparse
import shlex
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import __version__
from ..model.captures import DEFAULT_LIMIT, MAX_LIMIT
from ..model.errors import InputError
from ..model.events import GuardSide
from ..render.formats.for_tools import FORMATS
from ..runner.gdb.scripts import read_script
from ..runner.options import TOOLS, Options

#: The usage and the summary of each command.
_COMMANDS = {
    "run": ("[OPTIONS] -- PROGRAM [ARGS...]", "Find the fault, stop on it and explain it, unattended."),
    "explain": ("[OPTIONS] FILE...", "Explain logs, GPU dumps and captures, or reopen a saved result. Needs no GPU."),
    "guide": (
        "[OPTIONS] [FILE...] [-- PROGRAM [ARGS...]]",
        "Debug with guidance, from a program, a log, a dump, a capture or nothing.",
    ),
    "watch": (
        "[OPTIONS] -- COMMAND [ARGS...]",
        "Run a job once, with its own terminal and exit status, and explain a fault if one comes.",
    ),
    "replay": ("[OPTIONS] FILE.launch", "Run a captured launch by itself, stop on its fault and explain it."),
    "capture": (
        "--kernel REGEX [--launch N] --out FILE [OPTIONS] -- PROGRAM [ARGS...]",
        "Run a program as far as one launch, and save that launch just before it runs.",
    ),
    "look": ("[OPTIONS] PID|DIR", "Explain where a running job waits, and leave it running."),
    "gdb": ("[--cuda-gdb PATH] [ARGS...]", "Start cuda-gdb with the plugin loaded; ARGS go to cuda-gdb."),
    "plugin-path": ("", "Print the file to `source` in cuda-gdb."),
    "doctor": ("[OPTIONS] [PROGRAM]", "Check the GPU, the tools and a program's build flags."),
    "setup": ("[OPTIONS]", "Fetch a cuda-gdb that has Python, unless one is found."),
    "demo": ("[OPTIONS]", "Show the main job on a bundled fault: live with a GPU, else on a dump."),
}
_QUARANTINE = "with guards, leave freed memory unmapped for a while, to trap a use after free; this is slower"


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def _wrapper_words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise InputError(f"--under: {error}") from None


def _add(commands: Sequence[argparse.ArgumentParser], usage: str, meaning: str, **details: Any) -> None:
    """Add an argument to each of the commands. `usage` is its name, followed by that of its value if it has one."""
    name, _, value = usage.partition(" ")
    for command in commands:
        command.add_argument(name, help=meaning, **details).metavar = value or None


def _add_examining(to: Sequence[argparse.ArgumentParser]) -> None:
    repeatable = {"action": "append", "default": []}
    _add(to, "--source DIR", "look here, to any depth, for moved sources", dest="sources", **repeatable)
    _add(to, "--library PATH", "take the code in this file or folder for a library's", dest="libraries", **repeatable)
    _add(to, "--verbose", "also say how the answer was worked out", action="store_true")
    _add(to, "--own PATH", "take the code in this file or folder for your own", **repeatable)
    meaning = "the deadline for each run and each debugger command (default %(default)s)"
    _add(to, "--timeout SECONDS", meaning, type=float, default=Options.timeout)


def _add_running(to: Sequence[argparse.ArgumentParser]) -> None:
    _add(to, "--tool", "the sanitizer's tool (default memcheck)", choices=TOOLS, default="memcheck")
    meaning = "compare runs with and without this wrapper, such as ncu"
    _add(to, "--under COMMAND", meaning, type=_wrapper_words, default=())
    _add(to, "--repeat N", "run it N times by itself first, and give the failure rate", type=int, default=1)
    _add(
        to,
        "--quick",
        "make only the fast runs: never the whole program under the sanitizer or cuda-gdb",
        action="store_true",
    )
    _add(to, "--kernel REGEX", "the kernels that the sanitizer checks, by mangled name")
    _add(to, "--quarantine", _QUARANTINE, action="store_true")
    _add(to, "--allow-nan", "don't look for NaNs, or for uses of memory that was never written", action="store_true")
    _add(to, "--max-runs N", "run the program at most N times", type=int)
    _add(to, "--stdin FILE", "every run's standard input (default: what is piped in)")
    _add(to, "--out DIR", "keep the logs, the capture and the result here, as they are gathered")


def _add_watching(to: Sequence[argparse.ArgumentParser]) -> None:
    guard = {"dest": "guard", "action": "store_const", "default": GuardSide.NONE}
    meaning = "put unmapped memory after each buffer, so that the GPU traps an overrun"
    _add(to, "--guard", meaning, const=GuardSide.AFTER, **guard)
    _add(to, "--guard-before", "put it before each buffer", const=GuardSide.BEFORE, **guard)
    _add(to, "--quarantine", _QUARANTINE, action="store_true")
    _add(to, "--nan", "scan each launch, and name the one that made a NaN that reaches the host", action="store_true")
    _add(
        to,
        "--full-dump",
        "have the driver write a dump of all GPU memory and abort, in place of the replay",
        action="store_true",
    )
    _add(to, "--out DIR", "keep the capture and the journal here; ranks may share it")


def _add_replaying(to: Sequence[argparse.ArgumentParser]) -> None:
    _add(to, "file FILE.launch", "a capture, from `watch`, `run --out` or `capture`")
    _add(to, "--tool", "run this tool of the sanitizer first, and stop on what it finds", dest="check", choices=TOOLS)
    _add(to, "--with CODE", "take the kernel from this cubin, library or program, to check a fix", dest="code")
    _add(to, "--export DIR", "run nothing, and write a reproducer that needs only a C compiler and the driver")


def _add_capturing(to: Sequence[argparse.ArgumentParser]) -> None:
    _add(to, "--kernel REGEX", "is searched for in each kernel's name, mangled or not", dest="pattern", required=True)
    _add(to, "--launch N", "take the Nth launch of such kernels in a process (default 1)", type=int, default=1)
    _add(to, "--out FILE", "the file to write", dest="file", required=True)
    guard = {"dest": "guard", "action": "store_const", "default": GuardSide.AFTER}
    _add(
        to,
        "--guard-before",
        "put the unmapped memory before each buffer, not after it",
        const=GuardSide.BEFORE,
        **guard,
    )
    _add(to, "--no-guard", "leave the buffers and the frameworks' pools as they are", const=GuardSide.NONE, **guard)
    _add(to, "--stdin FILE", "the program's standard input (default: what is piped in)")
    _add(to, "--timeout SECONDS", "the deadline for the run (default %(default)s)", type=float, default=Options.timeout)


def _bytes_in(mebibytes: str) -> int:
    if not mebibytes.isdecimal() or int(mebibytes) << 20 > MAX_LIMIT:
        raise InputError(f"--capture-limit takes a whole number of MiB, up to {MAX_LIMIT >> 20:,}")
    return int(mebibytes) << 20


def _add_arguments(commands: dict[str, argparse.ArgumentParser]) -> None:
    run, explain, guide, watch, replay, capture, look, gdb, _, doctor, setup, demo = commands.values()
    _add([run], "--report LOG", "take the fault from this log instead of looking for it")
    _add([run, watch, capture], "program", argparse.SUPPRESS, nargs=argparse.REMAINDER)
    meaning = (
        "a log or dump (also .gz, .xz, or - for standard input), a capture, a saved JSON result or a folder from --out"
    )
    _add([explain], "files FILE", meaning, nargs="+")
    _add([guide], "files FILE", "a log, a dump, a capture, or a folder from `watch` or `--out`", nargs="*")
    _add_watching([watch])
    _add_replaying([replay])
    _add_capturing([capture])
    meaning = "the id of a process, which stands for its descendants too, or the folder of a watched job"
    _add([look], "job PID|DIR", meaning)
    _add([doctor], "program PROGRAM", "also say how this program was built", nargs="*")
    _add([doctor], "--json", "print the checks as JSON", action="store_true")
    _add([setup], "--version X.Y", "fetch this version even so, and print its path")

    examining = [run, explain, guide, watch, replay, look]
    _add([*examining, gdb, doctor, setup, demo], "--cuda-gdb PATH", "the cuda-gdb to use (or set CUDAFAULT_CUDA_GDB)")
    _add_examining(examining)
    meaning = "attach to a job that is quiet for this long, and end it if it hangs; 0 is never (default %(default)s)"
    _add([run, guide], "--stall SECONDS", meaning, type=float, default=Options.stall)
    _add([watch], "--stall SECONDS", meaning, type=float, default=0)

    batch = [run, explain, replay]
    _add(
        [run, explain],
        "--fault N",
        "examine the report's Nth fault, and show it first (default 1)",
        type=int,
        default=1,
    )
    _add([*batch, look], "--format", "what to print (default text)", choices=list(FORMATS), default="text")
    _add([*batch, look], "--json", "the same as --format json", dest="format", action="store_const", const="json")
    commands_at_stop = {"dest": "commands", "default": []}
    meaning = "run this file's commands at the stop"
    _add(batch, "--script FILE", meaning, action="extend", type=read_script, **commands_at_stop)
    _add(batch, "-ex COMMAND", "run this command at the stop", action="append", **commands_at_stop)
    _add_running([run, guide])
    meaning = "evaluate the condition on the host, leaving the GPU code as it is"
    _add([run, guide, replay], "--no-gate", meaning, dest="gate", action="store_false")
    meaning = f"keep at most this much GPU memory in a capture (default {DEFAULT_LIMIT >> 20})"
    _add([run, guide, watch, capture], "--capture-limit MIB", meaning, type=_bytes_in, default=DEFAULT_LIMIT)


def build() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Return the whole parser, and that of each command by its name."""
    parser = _ArgumentParser(
        prog="cudafault",
        description="From a CUDA fault to the guilty thread and index.",
        epilog="Exit status: 0 clean, 1 fault found, 2 bad usage or input, 3 inconclusive or tool-induced.",
    )
    parser.add_argument("--version", action="version", version=f"cudafault {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (usage, summary) in _COMMANDS.items():
        command = commands.add_parser(name, prog=f"cudafault {name}", help=summary, allow_abbrev=False)
        command.usage, command.description = f"cudafault {name} {usage}".strip(), summary
    _add_arguments(dict(commands.choices))
    return parser, dict(commands.choices)
