"""Stands for a worker, and replaces its process when that can run no more tests."""

import contextlib
import multiprocessing
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from ..model.events import Settings
from ..runner.options import Options
from ..runner.output_folder import tail
from ..runner.suite.checked_process import CheckedProcess
from .messages import Answer, Request

_LAST_OUTPUT, _POLL = 3000, 0.5


class Died(NamedTuple):
    status: int
    output: str  #: the end of what it printed outside the tests


class Remote:
    def __init__(self, config: pytest.Config, settings: Settings, out: Path, shows_output: bool) -> None:
        self._config, self._settings, self._out, self._shows_output = config, settings, out, shows_output
        self._scratch = tempfile.TemporaryDirectory(prefix="cudafault-")
        self._ending: list[CheckedProcess] = []
        self._start()

    def command(self, *more: str) -> list[str]:
        """Return a pytest with the user's arguments and this one's path, that shares no tests out by xdist."""
        config = self._config
        start = f"import sys; sys.path[:] = {sys.path!a}; import pytest; sys.exit(pytest.main())"
        own = ["-n0", "--dist=no"] if hasattr(config.option, "numprocesses") else []
        own += [f"--basetemp={tempfile.mkdtemp(dir=_made(config.option.basetemp))}"] if config.option.basetemp else []
        given = list(map(str, config.invocation_params.args))
        end = given.index("--") if "--" in given else len(given)
        return [sys.executable, "-c", start, *given[:end], *own, *more, *given[end:]]

    def _start(self) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        self._log, self.is_ready, self.has_run = Path(self._scratch.name, "output.txt"), False, False
        with theirs, self._log.open("wb") as log:
            streams = {} if self._shows_output else {"stdout": log, "stderr": log}
            self.checked = CheckedProcess(
                self.command(f"--cudafault-worker={theirs.fileno()}"), self._settings, self._out, Options(),
                stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], cwd=self._config.invocation_params.dir, **streams,
            )  # fmt: skip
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
        self.has_run = True
        with contextlib.suppress(OSError):
            self._connection.send(request)
        return self._receive()

    def retire(self, is_replaced: bool) -> None:
        """Tell the process to end. Its evidence can be read until the next one is waited for."""
        self._connection.close()
        self._ending.append(self.checked)
        if is_replaced:
            self._start()

    def _end_earlier(self) -> None:
        while self._ending:
            self._ending.pop().close()

    def close(self) -> None:
        """End the process, once it has torn down its fixtures if it has any."""
        with self._scratch:
            self._connection.close()
            try:
                self._end_earlier()
            finally:
                self.checked.close(**({} if self.is_ready else {"patience": 0}))


def _made(folder: str) -> str:
    Path(folder).mkdir(parents=True, exist_ok=True)
    return str(Path(folder).absolute())
