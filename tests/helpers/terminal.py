"""Drive a program in a real pseudo-terminal and read its screen."""

import os
import signal
import time

import pexpect
import pyte

from helpers.paths import ROOT
from helpers.running import CUDAFAULT


def _heed_signals():
    """A run under nohup, or in the background of a script, would hand these on as ignored."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


class Terminal:
    def __init__(self, *words, command=CUDAFAULT, cwd=None, **variables):
        environment = {**os.environ, "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "", **variables}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), environment.get("PYTHONPATH")]))
        self.screen = pyte.HistoryScreen(80, 40, history=5000)
        self.stream, self.raw = pyte.ByteStream(self.screen), b""
        program, *arguments = map(str, [*command, *words])
        self.child = pexpect.spawn(
            program, arguments, env=environment, dimensions=(40, 80), cwd=cwd, preexec_fn=_heed_signals
        )
        self.screen.write_process_input = self.child.send
        self._seen = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.text)
        self.child.close(force=True)

    @property
    def lines(self):
        scrolled = ["".join(line[x].data for x in range(80)) for line in self.screen.history.top]
        return [line.rstrip() for line in (*scrolled, *self.screen.display)]

    @property
    def text(self):
        return "\n".join(self.lines).rstrip()

    def expect(self, words, timeout=90):
        """Wait for text below the line where the last input was typed. Returns all that came since."""
        deadline = time.monotonic() + timeout
        while words not in (fresh := "\n".join(self.lines[self._seen :])):
            assert time.monotonic() < deadline, f"never saw {words!r}"
            try:
                data = self.child.read_nonblocking(65536, 0.2)
            except pexpect.TIMEOUT:
                continue
            self.raw += data
            self.stream.feed(data)
        return fresh

    def type(self, keys, same_line=False):
        self._seen = len(self.screen.history.top) + self.screen.cursor.y + (not same_line)
        self.child.send(keys)

    def enter(self, line="", until="] >"):
        self.type(line + "\r")
        return self.expect(until)

    def finish(self, line="quit"):
        self.type(line + "\r")
        self.child.expect(pexpect.EOF, timeout=30)
        self.child.close()
        return self.child.exitstatus
