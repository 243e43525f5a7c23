"""A cuda-gdb with the plugin in it, driven over MI, with a deadline on every wait.

pygdbmi's parser reads the records. Its controller isn't used: it polls, and can't tell that gdb has died.
"""

from __future__ import annotations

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
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from pygdbmi.gdbmiparser import parse_response

from ...commands import catalog
from ...model.errors import DEBUG_PREFIX, FaultError
from ...model.explanation import Explanation, Reply
from ...render.formats.plugin_text import render_command
from ...render.formats.text import PROGRESS
from ...toolchain import processes, tools
from ...toolchain.quoting import one_line, quoted

_TICK = 0.2
_START_SECONDS = 60
_PATIENCE = 10  # times the timeout, for a command that keeps reporting progress
_EXIT_SECONDS = 8
_IGNORED = re.compile(r"\d*[=*+][a-z-]+(?:,|$)|\(gdb\)|\d*\^(?:running|exit|connected)")


class DebuggerLostError(FaultError):
    """cuda-gdb hung, crashed or can't run the plugin. The session is over."""


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"\x00-\x1f]', lambda match: f"\\{ord(match[0]):03o}", text) + '"'


def argument(path: str | os.PathLike[str]) -> str:
    """A path as one word of a plugin command."""
    return quoted(os.path.abspath(path))


class Debugger:
    def __init__(
        self,
        path: str,
        timeout: float,
        progress: Callable[[str], None],
        program: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        log: Path | None = None,
    ) -> None:
        self.path, self.timeout, self.progress = path, timeout, progress
        self.waiting: Callable[[float], None] = lambda _: None  #: told the seconds waited so far
        self._token = secrets.randbelow(10**8) + 10**8
        self._last_words = ""
        self._busy, self._heard = False, 0.0
        self.cleanup = contextlib.ExitStack()  #: what is to be released with the debugger
        variables = {**os.environ, **(environment or {}), "SHELL": "/bin/sh", "PATH": tools.search_path()}
        command = [
            path,
            "-nx",
            "-q",
            *tools.PYTHON_FLAGS,
            "--interpreter=mi",
            *(["--args", *program] if program else []),
        ]
        try:
            pipe = subprocess.PIPE
            self._process = processes.start(command, stdin=pipe, stdout=pipe, stderr=pipe, env=variables, bufsize=0)
        except OSError as error:
            raise DebuggerLostError(f"{path} could not be started: {error.strerror}") from None
        assert self._process.stdout
        assert self._process.stderr
        self._log = log.open("ab", buffering=0) if log else None
        self._stderr = self._process.stderr.fileno()
        self._buffers = {self._process.stdout.fileno(): b"", self._stderr: b""}
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        load = f"python import runpy; runpy.run_path({str(tools.PLUGIN)!a})"
        reply = self.console(load, min(self.timeout, _START_SECONDS))
        if reply.error:
            raise DebuggerLostError(
                f"{self.path} can't load the plugin: "
                f"{'it has no Python' if 'not supported' in reply.error else reply.error}"
            )
        for setting in (
            "host-charset UTF-8",
            "confirm off",
            "width unlimited",
            "height unlimited",
            "debuginfod enabled off",
            "print thread-events off",
        ):
            self.console("set " + setting)
        for setting in ("quit no", "corefile no"):
            self.console("maint set internal-error " + setting)

    def __enter__(self) -> Debugger:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def close(self) -> None:
        if self.alive and not self._busy:  # asked nicely, it removes its temporary files
            with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
                self._send("-gdb-exit\n")
                self._process.wait(_EXIT_SECONDS)
        processes.end(self._process)
        for stream in (self._process.stdin, self._process.stdout, self._process.stderr, self._log):
            if stream:
                stream.close()
        self.cleanup.close()

    def _send(self, text: str) -> None:
        assert self._process.stdin
        self._process.stdin.write(os.fsencode(text))

    def _lines(self, timeout: float) -> list[str]:
        lines = []
        for descriptor in select.select(list(self._buffers), [], [], timeout)[0]:
            data = os.read(descriptor, 1 << 16)
            if self._log:
                self._log.write(data)
            *whole, self._buffers[descriptor] = (self._buffers[descriptor] + data).split(b"\n")
            if not data:
                del self._buffers[descriptor]
            for line in (raw.decode(errors="replace").rstrip("\r") for raw in whole):
                if descriptor != self._stderr:
                    lines.append(line)
                elif line.startswith(PROGRESS):
                    self._heard = time.monotonic()
                    self.progress(line[len(PROGRESS) :])
                elif line.startswith(DEBUG_PREFIX):
                    print(line, file=sys.stderr)
                elif line.strip() and not self._last_words:
                    self._last_words = line[:200]
        return lines

    def request(self, command: str, timeout: float | None = None) -> tuple[str, str | None, Any]:
        """Send an MI command: its output, its error and its payload.

        A command that runs the program has no closing record of its own, so a second one marks the end.
        """
        self._token += 2
        own, marker = f"{self._token}^", f"{self._token + 1}^"
        output: list[str] = []
        error = payload = None
        started, limit, self._last_words = time.monotonic(), timeout or self.timeout, ""
        self._busy = True
        with contextlib.suppress(OSError, ValueError):
            self._send(f"{self._token}{command}\n{self._token + 1}-gdb-show confirm\n")
        while self._buffers and time.monotonic() < min(max(started, self._heard) + limit, started + _PATIENCE * limit):
            self.waiting(time.monotonic() - started)
            lines = self._lines(_TICK)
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
        raise self._lost(
            round(time.monotonic() - started) if self._heard > started else limit,
            hung=bool(self._buffers) and self.alive,
        )

    def _lost(self, limit: float, hung: bool) -> DebuggerLostError:
        said = self._last_words
        processes.end(self._process)
        code = self._process.returncode
        how = f"was ended by {signal.Signals(-code).name}" if code and code < 0 else f"exited with status {code}"
        return DebuggerLostError(
            f"cuda-gdb gave no answer in {limit:g} s" if hung else f"cuda-gdb {how}{': ' + said if said else ''}"
        )

    def console(self, command: str, timeout: float | None = None) -> Reply:
        output, error, _ = self.request(f"-interpreter-exec console {_quoted(one_line(command))}", timeout)
        if error and output.rstrip().endswith(error.rstrip()):
            output = output.rstrip()[: -len(error.rstrip())]
        return Reply(command, output.rstrip(), error)

    def execute(self, command: str) -> Reply:
        """Any command, or a block that ends in `end`. A plugin command's result comes as both JSON and text."""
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
                    return Reply(command, render_command(declared.name, result), reply.error, result)
        return Reply(command, "", reply.error or "the command gave no result")

    def require(self, command: str) -> Reply:
        reply = self.execute(command)
        if reply.error and reply.result is None:
            raise FaultError(" ".join(reply.error.split()))
        return reply

    def explanation(self, command: str) -> Explanation:
        """Run a plugin command that explains faults, and return its typed result."""
        self.require(command)
        return cast("Explanation", self.fetch("explanation"))

    def fetch(self, function: str, *arguments: int) -> object:
        """Return the value that a function of `commands/handover.py` hands over."""
        with tempfile.TemporaryDirectory(prefix="cudafault-") as folder:
            path = Path(folder, "value")
            call = f"handover.{function}(*{(str(path), *arguments)!a})"
            reply = self.console(f"python from cudagdb_helpers.commands import handover; {call}")
            if reply.error:
                words = " ".join(f"{reply.output} {reply.error}".split())
                raise FaultError(f"cuda-gdb could not read it ({words[-200:]})")
            return pickle.loads(path.read_bytes())

    def complete(self, text: str) -> list[str]:
        payload = self.request(f"-complete {_quoted(text)}", min(self.timeout, 10))[2]
        return list((payload or {}).get("matches", []))


def connect(chosen: str | None, timeout: float, progress: Callable[[str], None], **options: Any) -> Debugger:
    """The first cuda-gdb that can run the plugin."""
    problem = DebuggerLostError("no cuda-gdb was found")
    for path in tools.debuggers(chosen):
        try:
            return Debugger(path, timeout, progress, **options)
        except DebuggerLostError as error:
            problem = error
    raise problem
