"""Stands for a worker, and replaces its process when that can run no more tests."""

import contextlib
import multiprocessing
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ..model.events import Settings
from ..runner.options import Options
from ..runner.output_folder import tail
from ..runner.suite.checked_process import CheckedProcess
from .messages import Answer, Request

_LAST_OUTPUT, _POLL = 3000, 0.5
_SECONDS_TO_END, _SECONDS_AFTER_INTERRUPT = 300, 10


class Died(NamedTuple):
    status: int
    output: str  #: the end of what it printed outside the tests


class Shared(NamedTuple):
    """Holds what all the workers of a run have in common, under xdist too."""

    out: str
    hash_seed: str  #: so that parameters from a set come in one order


class Remote:
    def __init__(self, config: pytest.Config, settings: Settings, shared: Shared, shows_output: bool) -> None:
        self._config, self._settings, self._shared, self._shows_output = config, settings, shared, shows_output
        self._scratch = tempfile.TemporaryDirectory(prefix="cudafault-")
        self._ending: list[CheckedProcess] = []
        self._start()

    def command(self, *more: str) -> list[str]:
        """Return a pytest with the user's arguments and this one's path, that shares no tests out by xdist."""
        config = self._config
        own_start = f"import sys; sys.path[:], sys.argv[0] = {(sys.path, sys.argv[0])!a}"
        start = f"{own_start}; import pytest; sys.exit(pytest.main())"
        own = ["-n0", "--dist=no"] if hasattr(config.option, "numprocesses") else []
        own += [f"--basetemp={tempfile.mkdtemp(dir=_made(config.option.basetemp))}"] if config.option.basetemp else []
        own += [f"--randomly-seed={seed}"] if (seed := getattr(config.option, "randomly_seed", None)) else []
        given = list(map(str, config.invocation_params.args))
        end = given.index("--") if "--" in given else len(given)
        return [
            "env",
            f"PYTHONHASHSEED={self._shared.hash_seed}",
            sys.executable,
            "-c",
            start,
            *given[:end],
            *own,
            *more,
            *given[end:],
        ]

    def _start(self) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        self._log = Path(self._scratch.name, "output.txt")
        self.is_ready = self.has_run = self._is_busy = False
        with theirs, self._log.open("wb") as log:
            given: dict[str, Any] = {} if self._shows_output else {"stdout": log, "stderr": log}
            given.update(stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], cwd=self._config.invocation_params.dir)
            given.update(env={**os.environ, **_for_coverage(self._config)})
            command = self.command(f"--cudafault-worker={theirs.fileno()}")
            self.checked = CheckedProcess(command, self._settings, Path(self._shared.out), Options(), **given)
        with contextlib.suppress(OSError):
            self._connection.send(getattr(self._config, "workerinput", None))

    def _receive(self) -> Answer | Died:
        process = self.checked.process
        with contextlib.suppress(EOFError, OSError):
            while not self._connection.poll(_POLL) and process.poll() is None:  # a child may hold its end open
                continue
            if self._connection.poll():
                answer: Answer = self._connection.recv()
                return answer
        return Died(process.wait(), tail(self._log, _LAST_OUTPUT))

    def wait_until_ready(self) -> Died | None:
        """Wait until it has collected the tests. Any process that it replaces has torn its fixtures down by then."""
        self._end_earlier()
        answer = None if self.is_ready else self._receive()
        self.is_ready = not isinstance(answer, Died)
        return answer if isinstance(answer, Died) else None

    def run(self, request: Request) -> Answer | Died:
        self.checked.begin()
        self.has_run = self._is_busy = True
        with contextlib.suppress(OSError):
            self._connection.send(request)
        answer = self._receive()
        self._is_busy = False
        return answer

    def retire(self, is_replaced: bool) -> None:
        """Tell the process to end. Its evidence can be read until the next one is waited for."""
        self._connection.close()
        self._ending.append(self.checked)
        if is_replaced:
            self._start()

    def _end_earlier(self) -> None:
        while self._ending:
            self._ending.pop().close(_SECONDS_TO_END)

    def close(self) -> int | None:
        """End the process, once it has torn down any fixtures. Return its status if it has ended as pytest does."""
        with self._scratch:
            self._connection.close()
            if self._is_busy:  # the supervisor was interrupted
                self.checked.process.send_signal(signal.SIGINT)
            patience = _SECONDS_AFTER_INTERRUPT if self._is_busy else _SECONDS_TO_END if self.has_run else 0
            is_current = self.has_run and self.checked not in self._ending
            try:
                self._end_earlier()
            finally:
                self.checked.close(patience)
        return self.checked.process.returncode if is_current else None


def _for_coverage(config: pytest.Config) -> dict[str, str]:
    """Name a worker's file of coverage so that pytest-cov combines it with the supervisor's."""
    controller = getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)
    data_file = controller and controller.cov and os.path.abspath(controller.cov.config.data_file)
    return {"COVERAGE_FILE": f"{data_file}.cudafault-{secrets.token_hex(4)}"} if data_file else {}


def _made(folder: str) -> str:
    Path(folder).mkdir(parents=True, exist_ok=True)
    return str(Path(folder).absolute())
