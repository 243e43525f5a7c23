"""Drives a cuda-gdb with the plugin in it over MI, with a deadline on every wait.

pygdbmi's parser reads the records. Its controller isn't used: it polls, and can't tell that gdb has died.
"""

import contextlib
import json
import os
import pickle
import re
import secrets
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from pygdbmi.gdbmiparser import parse_response

from ...commands import catalog
from ...model.errors import DEBUG_PREFIX, FaultError
from ...model.explanation import Explanation, Reply, result_in
from ...model.progress import DebuggerStep, ProgressEvent
from ...render.formats.plugin_text import render_command
from ...render.formats.text import PROGRESS
from ...toolchain import processes, tools
from ...toolchain.quoting import one_line

_Progress = Callable[[ProgressEvent], None]
_TICK = 0.2
_START_SECONDS = 60
_MAX_TIMEOUTS = 10  # a command that keeps reporting progress may take this many times the timeout
_EXIT_SECONDS = 8
_PICKLE_PROTOCOL = 4  # the two sides may have different versions of Python
_SETUP = (
    "set host-charset UTF-8",
    "set confirm off",
    "set width unlimited",
    "set height unlimited",
    "set debuginfod enabled off",
    "set print thread-events off",
    "maint set internal-error quit no",
    "maint set internal-error corefile no",
)
_IGNORED = re.compile(r"\d*[=*+][a-z-]+(?:,|$)|\(gdb\)|\d*\^(?:running|exit|connected)")


class DebuggerLostError(FaultError):
    """cuda-gdb hung, crashed or can't run the plugin. The session is over."""


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"\x00-\x1f]', lambda match: f"\\{ord(match[0]):03o}", text) + '"'


class Debugger(contextlib.AbstractContextManager["Debugger"]):
    def __init__(
        self,
        path: str,
        timeout: float,
        progress: _Progress,
        program: Sequence[str] = (),
        log: Path | None = None,
        descriptors: Sequence[int] = (),
        **variables: str,
    ) -> None:
        self.timeout, self.progress = timeout, progress
        self.waiting: Callable[[float], None] = lambda _: None  #: is called with the seconds waited so far
        self.cleanup = contextlib.ExitStack()  #: what is to be released with the debugger
        self._token = secrets.randbelow(10**8) + 10**8
        self._first_error = ""  # the first line on stderr during the latest command
        self._busy, self._last_progress = False, 0.0
        command = [path, "-nx", "-q", *tools.PYTHON_FLAGS, "--interpreter=mi"]
        command += ["--args", *program] if program else []
        variables, pipe = {**os.environ, **variables, "SHELL": "/bin/sh", "PATH": tools.search_path()}, subprocess.PIPE
        try:
            self.process = processes.start(
                command, stdin=pipe, stdout=pipe, stderr=pipe, env=variables, bufsize=0, pass_fds=descriptors
            )
        except OSError as error:
            raise DebuggerLostError(f"{path} could not be started: {error.strerror}") from None
        streams = filter(None, (self.process.stdin, self.process.stdout, self.process.stderr))
        self._stdin, stdout, self._stderr = (self.cleanup.enter_context(stream) for stream in streams)
        self._log = self.cleanup.enter_context(log.open("ab", buffering=0)) if log else None
        self._buffers = {stdout: b"", self._stderr: b""}  # the unfinished line of each stream that is still open
        try:
            self._load_plugin(path)
        except BaseException:
            self.close()
            raise

    def _load_plugin(self, path: str) -> None:
        load = f"python import runpy; runpy.run_path({str(tools.PLUGIN)!a})"
        if error := self.console(load, min(self.timeout, _START_SECONDS)).error:
            problem = "it has no Python" if "not supported" in error else error
            raise DebuggerLostError(f"{path} can't load the plugin: {problem}")
        for command in _SETUP:
            self.console(command)

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def close(self) -> None:
        if self.alive and not self._busy:  # if it exits by itself, it removes its temporary files
            with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
                self._stdin.write(b"-gdb-exit\n")
                self.process.wait(_EXIT_SECONDS)
        processes.end(self.process)
        self._buffers.clear()
        self.cleanup.close()

    def _read_lines(self) -> list[str]:
        """Return the lines that arrive on stdout within a moment, and deal with those on stderr."""
        lines = []
        for stream in select.select(list(self._buffers), [], [], _TICK)[0]:
            data = stream.read(1 << 16)
            if self._log:
                self._log.write(data)
            *whole, self._buffers[stream] = (self._buffers[stream] + data).split(b"\n")
            if not data:
                del self._buffers[stream]
            for line in (raw.decode(errors="replace").rstrip("\r") for raw in whole):
                if stream != self._stderr:
                    lines.append(line)
                elif line.startswith(PROGRESS):
                    self._last_progress = time.monotonic()
                    self.progress(DebuggerStep(line[len(PROGRESS) :]))
                elif line.startswith(DEBUG_PREFIX):
                    print(line, file=sys.stderr)
                elif line.strip() and not self._first_error:
                    self._first_error = line[:200]
        return lines

    def _request(self, command: str, timeout: float | None = None) -> tuple[str, str | None, Any]:
        """Send an MI command, and return its output, its error and its payload.

        A command that runs the program has no closing record of its own, so a second one marks the end.
        """
        self._token += 2
        own, marker = f"{self._token}^", f"{self._token + 1}^"
        output: list[str] = []
        error = payload = None
        started, limit, self._first_error = time.monotonic(), timeout or self.timeout, ""
        self._busy = True
        with contextlib.suppress(OSError, ValueError):
            self._stdin.write(os.fsencode(f"{self._token}{command}\n{self._token + 1}-gdb-show confirm\n"))
        latest = started + _MAX_TIMEOUTS * limit
        while self._buffers and time.monotonic() < min(max(started, self._last_progress) + limit, latest):
            self.waiting(time.monotonic() - started)
            lines = self._read_lines()
            if not lines and not self.alive:
                break
            for line in lines:
                if marker in line:
                    self._busy = False
                    return "".join(output) + line[: line.index(marker)], error, payload
                if line.startswith((own + "error", own + "done")):
                    payload = parse_response(line)["payload"]
                    error = payload["msg"] if line.startswith(own + "error") else error
                elif line.startswith(('~"', '&"', '@"')) and line.endswith('"'):
                    output.append(parse_response(line)["payload"])
                elif not _IGNORED.match(line):
                    output.append(line + "\n")
        is_hung, seconds = self._buffers and self.alive, time.monotonic() - started
        processes.end(self.process)
        if is_hung:
            waited = round(seconds) if self._last_progress > started else limit
            raise DebuggerLostError(f"cuda-gdb gave no answer in {waited:g} s")
        code = self.process.returncode
        how = f"was ended by {signal.Signals(-code).name}" if code and code < 0 else f"exited with status {code}"
        raise DebuggerLostError(f"cuda-gdb {how}: {self._first_error}" if self._first_error else f"cuda-gdb {how}")

    def console(self, command: str, timeout: float | None = None) -> Reply:
        output, error, _ = self._request(f"-interpreter-exec console {_quoted(one_line(command))}", timeout)
        if error and output.rstrip().endswith(error.rstrip()):
            output = output.rstrip()[: -len(error.rstrip())]
        return Reply(command, output.rstrip(), error)

    def execute(self, command: str) -> Reply:
        """Run a command, or a block that ends in `end`. A plugin command's result comes as both JSON and text."""
        declared = catalog.find(command)
        if "\n" in command:
            with tempfile.NamedTemporaryFile("w", prefix="cudafault-", suffix=".gdb", buffering=1) as block:
                block.write(command + "\n")
                return self.console(f"source {block.name}")._replace(command=command)
        if declared is None:
            return self.console(command)
        if declared.name == "fault paste":
            return Reply(command, "", "`fault paste` needs cuda-gdb's own terminal; use `fault load FILE`.")
        reply = self.console(command + " --json")
        for line in reversed(reply.output.splitlines()):
            if line.startswith('{"'):
                with contextlib.suppress(ValueError):
                    result = json.loads(line)
                    shown = render_command(declared.name, result, "--verbose" in command.split())
                    return Reply(command, shown, reply.error, result)
        return Reply(command, "", reply.error or "the command gave no result")

    def explanation(self, command: str) -> Explanation:
        """Run a plugin command that explains faults, and return its typed result."""
        result_in(self.execute(command))
        return cast("Explanation", self.fetch("explanation"))

    def fetch(self, function: str, *arguments: int) -> object:
        """Return the value that a function of `commands/handover.py` hands over."""
        return pickle.loads(self._trade(function, b"", arguments))

    def give(self, function: str, value: object) -> None:
        """Hand a value to a function of `commands/handover.py`."""
        self._trade(function, pickle.dumps(value, _PICKLE_PROTOCOL), ())

    def _trade(self, function: str, given: bytes, arguments: Sequence[int]) -> bytes:
        with tempfile.TemporaryDirectory(prefix="cudafault-") as folder:
            (path := Path(folder, "value")).write_bytes(given)
            call = f"handover.{function}(*{(str(path), *arguments)!a})"
            reply = self.console(f"python from cudagdb_helpers.commands import handover; {call}")
            if reply.error:
                words = " ".join(f"{reply.output} {reply.error}".split())
                raise FaultError(f"cuda-gdb could not read it ({words[-200:]})")
            return path.read_bytes()

    def complete(self, text: str) -> list[str]:
        payload = self._request(f"-complete {_quoted(text)}", min(self.timeout, 10))[2]
        return list((payload or {}).get("matches", []))


def connect(chosen: str | None, timeout: float, progress: _Progress, **options: Any) -> Debugger:
    """Start the first cuda-gdb that can run the plugin."""
    problem = DebuggerLostError("no cuda-gdb was found")
    for path in tools.debuggers(chosen):
        try:
            return Debugger(path, timeout, progress, **options)
        except DebuggerLostError as error:
            problem = error
    raise problem
