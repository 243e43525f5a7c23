"""Builds the command line for compute-sanitizer, whose flags differ between its versions."""

import re
from pathlib import Path

from ...model.runs import Program, Purpose, RunSpec
from ...toolchain import tools

_PRINT_LIMIT = "1000"
_PLAIN_NAME = re.compile(r"\w+")


def command(path: str, spec: RunSpec, pattern: str | None, log: Path, dump: Path | None) -> list[str]:
    """Return the words that go before the program's. `pattern` is the user's choice of kernels."""
    assert spec.tool
    usage = tools.ask(path, "--help")
    flags = ["--tool", spec.tool, "--log-file", str(log).replace("%", "%%"), "--print-limit", _PRINT_LIMIT]
    flags += ["--target-processes", "all"]
    if "--strip-paths" in usage:
        flags += ["--strip-paths", "no"]
    if spec.tool == "racecheck" and spec.purpose is Purpose.REPLAY:
        flags += ["--racecheck-report", "hazard"]  # this names the threads, but has a record for each byte
    if spec.tool == "memcheck" and spec.settings.padding:
        flags += ["--padding", str(spec.settings.padding)]
    if spec.tool == "memcheck" and "--track-stream-ordered-races" in usage:
        flags += ["--track-stream-ordered-races", "all"]
    return [path, *flags, *_kernel_flags(usage, spec, pattern), *(_dump_flags(usage, dump) if dump else ())]


def for_replay(path: str, tool: str, log: Path, level: str = "warn") -> list[str]:
    spec = RunSpec(Program(()), Purpose.REPLAY, tool=tool)
    return [*command(path, spec, None, log, None), "--print-level", level]


def _kernel_flags(usage: str, spec: RunSpec, pattern: str | None) -> list[str]:
    suspects = [f"kne={name}" for name in spec.kernels if re.fullmatch(r"[\w$.]+", name)]
    flag = "--kernel-name" if "--kernel-name" in usage else "--kernel-regex"
    flags = [word for kernels in suspects or _filters(usage, pattern) for word in (flag, kernels)]
    return [*flags, "--launch-skip", str(spec.skip)] if spec.skip and suspects else flags


def _filters(usage: str, pattern: str | None) -> list[str]:
    """Return the filters for a pattern. An older sanitizer takes only parts of names, or else checks every kernel."""
    if pattern and re.search(r"^ *regex +:", usage, re.MULTILINE):
        return [f"regex={pattern}"]
    parts = pattern.split("|") if pattern else []
    return [f"kns={part}" for part in parts] if all(map(_PLAIN_NAME.fullmatch, parts)) else []


def _dump_flags(usage: str, dump: Path) -> list[str]:
    flags = ["--generate-coredump", "yes"] if "--generate-coredump arg" in usage else ["--generate-coredump"]
    flags += ["--coredump-name", f"{dump}.%p"]
    return [*flags, "--coredump-behavior", "exit"] if "--coredump-behavior" in usage else flags
