"""Single runs of the program: by itself, under a wrapper, under the sanitizer or under the debugger."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .. import pools
from ..errors import FaultError, InputError
from ..reports import messages, reading
from ..reports.model import Report
from ..results import Json
from ..sass.elf import MAGIC
from . import mi, processes, tools
from .evidence import RESERVE, Evidence
from .options import Options

PADDING = 4096
_PRINT_LIMIT = "1000"
_DISK_FULL = "the disk was filling up"
_HARMLESS_SIGNALS = " ".join(["SIGPIPE SIGUSR1 SIGUSR2 SIGHUP SIGPWR SIGXCPU", *(f"SIG{n}" for n in range(34, 65))])
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


class OutOfRunsError(FaultError):
    pass


@dataclass
class Run:
    name: str
    seconds: float
    status: int
    ended_early: str | None
    output: Path
    report: Report = field(default_factory=Report)
    logs: list[str] = field(default_factory=list)  #: the files that hold its faults
    dumps: list[Path] = field(default_factory=list)

    @property
    def crash(self) -> str | None:
        """The signal that the host code died of, whether we saw it or a shell did."""
        return next((one.name for one in _CRASHES if self.status in (-one, 128 + one)), None)

    @property
    def saw_gpu_error(self) -> bool:
        return bool(self.dumps or self.report.sites or messages.late_errors(self.report))

    @property
    def failed(self) -> bool:
        return not self.ended_early and (self.status != 0 or self.saw_gpu_error)

    @property
    def outcome(self) -> str:
        if self.ended_early:
            return f"ended early: {self.ended_early}"
        if self.report.sites or self.dumps:
            return "found a fault" if self.report.sites else "a GPU exception"
        if self.report.has("tool-failure"):
            return "the sanitizer checked nothing"
        how = self.crash or (f"signal {-self.status}" if self.status < 0 else f"exit status {self.status}")
        checked = ", 0 errors in device code" * bool(self.report.starts)
        return (f"failed: {how}{', with a CUDA error' * self.saw_gpu_error}" if self.failed else "passed") + checked


def resolve(program: Sequence[str]) -> list[str]:
    if not program:
        raise InputError("no program was given; put it after --")
    path = shutil.which(program[0])
    if path is None:
        exists = os.path.exists(program[0])
        hint = f" (did you mean ./{program[0]}?)" if exists and os.sep not in program[0] else ""
        raise InputError(
            f"{program[0]}: {'not an executable file' if exists and not hint else 'no such program'}{hint}"
        )
    return [path, *program[1:]]


def _through_interpreter(program: Sequence[str]) -> list[str]:
    """cuda-gdb loads only ELF files, so a script is named after its `#!` line."""
    with open(program[0], "rb") as file:
        first = file.readline(1024)
    if first.startswith(MAGIC):
        return list(program)
    words = os.fsdecode(first[2:]).strip().split(None, 1) if first.startswith(b"#!") else ["/bin/sh"]
    if words[1:] and os.path.basename(words[0]) == "env" and (named := shutil.which(words[1])):
        return [*_through_interpreter([named]), *program]
    return [*words, *program]


class Runner:
    def __init__(self, program: Sequence[str], options: Options, evidence: Evidence) -> None:
        self.program, self.options, self.evidence = program, options, evidence
        self.history: list[Json] = []
        self.hidden = False  #: runs are made with padding and without pools

    @property
    def runs_left(self) -> float:
        return float("inf") if self.options.max_runs is None else self.options.max_runs - len(self.history)

    def announce(self, name: str, why: str) -> None:
        if self.runs_left < 1:
            raise OutOfRunsError(f"the limit of {self.options.max_runs} run(s) was reached before: {name}")
        self.options.progress(f"Run {len(self.history) + 1}: {name}, {why}.")

    def record(self, name: str, seconds: float, outcome: str) -> None:
        self.history.append({"name": name, "seconds": round(seconds, 2), "outcome": outcome})
        self.options.progress(f"  {outcome} ({seconds:.1f} s)")

    @property
    def _environment(self) -> dict[str, str]:
        return pools.environment(os.environ.get("PYTHONPATH")) if self.hidden else {}

    def _run(
        self,
        name: str,
        why: str,
        command: Sequence[str],
        variables: Mapping[str, str],
        log: Path | None,
        dump: Path | None,
    ) -> Run:
        self.announce(name, why)
        output, started = self.evidence.new("output.txt"), time.monotonic()
        with output.open("ab") as sink, open(self.options.stdin or os.devnull, "rb") as source:
            try:
                process = processes.start(
                    command, stdin=source, stdout=sink, stderr=subprocess.STDOUT, env={**os.environ, **variables}
                )
            except OSError as error:
                raise InputError(f"{command[0]}: {error.strerror}") from None
            early = processes.finish(
                process, self.options.timeout, lambda: _DISK_FULL if self.evidence.free_bytes() < RESERVE else None
            )
        run = Run(name, time.monotonic() - started, process.returncode, early, output)
        for path in filter(None, (log, output)):
            before = run.report.faults
            with contextlib.suppress(InputError):  # the program may print nothing, or binary data
                reading.read_file(str(path), run.report)
                if run.report.faults != before:
                    run.logs.append(str(path))
        for path in sorted(dump.parent.glob(dump.name + "*"), key=os.path.getmtime) if dump else ():
            path.chmod(0o600)
            if early == _DISK_FULL or not path.stat().st_size:
                path.unlink()
            else:
                run.dumps.append(path)
        self.record(name, run.seconds, run.outcome)
        return run

    def native(self, why: str, wrapper: Sequence[str] = (), memory: bool = True) -> Run:
        """With the driver set to write a dump if a kernel raises an exception."""
        dump = self.evidence.new("driver.core")
        memory = memory and self.evidence.free_bytes() > 4 * RESERVE
        variables = {
            **self._environment,
            "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1",
            "CUDA_ENABLE_CPU_COREDUMP_ON_EXCEPTION": "0",
            "CUDA_COREDUMP_FILE": f"{dump}.%p",
            **({} if memory else {"CUDA_COREDUMP_GENERATION_FLAGS": "skip_global_memory"}),
        }
        name = f"under {os.path.basename(wrapper[0])}" if wrapper else "the program alone"
        run = self._run(name, why, [*wrapper, *self.program], variables, None, dump)
        return (
            self.native("with a smaller dump", wrapper, memory=False)
            if memory and run.ended_early == _DISK_FULL
            else run
        )

    def sanitized(self, tool: str, why: str, with_dump: bool = False) -> Run:
        path = tools.sanitizer()
        assert path
        usage, log = tools.ask(path, "--help"), self.evidence.new(f"{tool}.log")
        dump = self.evidence.new("sanitizer.core") if with_dump else None
        flags = [
            "--tool",
            tool,
            "--log-file",
            str(log).replace("%", "%%"),
            "--print-limit",
            _PRINT_LIMIT,
            "--target-processes",
            "all",
        ]
        flags += ["--strip-paths", "no"] * ("--strip-paths" in usage)
        flags += ["--padding", str(PADDING)] * (self.hidden and tool == "memcheck")
        if dump:
            flags += [
                "--generate-coredump",
                *["yes"] * ("--generate-coredump arg" in usage),
                "--coredump-name",
                f"{dump}.%p",
            ]
            flags += ["--coredump-behavior", "exit"] * ("--coredump-behavior" in usage)
        name = tool + " with padding and no pools" * self.hidden + ", writing a dump" * with_dump
        return self._run(name, why, [path, *flags, *self.program], self._environment, log, dump)

    def debugger(self) -> mi.Debugger:
        """Ready to run the program, whose input and output are files, so that they never mix with MI's."""
        options, output = self.options, self.evidence.new("output.txt")
        log = self.evidence.new("cuda-gdb.mi")
        redirect = f"<{shlex.quote(os.path.abspath(options.stdin or os.devnull))} >>{shlex.quote(str(output))} 2>&1"
        restore = "".join(
            f"export {name}={shlex.quote(os.environ[name])}\n" for name in ("SHELL",) if name in os.environ
        )
        wrapper = self.evidence.new("start.sh")
        wrapper.write_bytes(os.fsencode(f'{restore}exec "$@" {redirect}\n'))
        program = _through_interpreter(self.program)
        debugger = mi.connect(
            options.cuda_gdb, options.timeout, options.progress, program=program, environment=self._environment, log=log
        )
        debugger.console(f"set exec-wrapper /bin/sh {shlex.quote(str(wrapper))}")
        debugger.console(f"handle {_HARMLESS_SIGNALS} nostop noprint pass")
        debugger.console(f"set cudafault padding {PADDING * self.hidden}")
        debugger.console(f"set cudafault gate {'on' if options.gate else 'off'}")
        return debugger
